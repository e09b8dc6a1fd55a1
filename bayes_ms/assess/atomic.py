"""Writes a netCDF file so that it is either whole or as it was."""

import os
import uuid
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import xarray as xr

ENGINE = "h5netcdf"


def write_tree(tree: "xr.DataTree", path: Path) -> None:
    partial = path.with_name(f".{uuid.uuid4().hex}.partial")
    try:
        tree.to_netcdf(partial, engine="h5netcdf")
        with partial.open("r+b") as file:
            os.fsync(file.fileno())
        if path.exists():
            partial.chmod(path.stat().st_mode)
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def read_tree(path: Path) -> "xr.DataTree":
    """The whole file, in memory. The file is closed."""
    import xarray as xr

    with xr.open_datatree(path, engine=ENGINE) as tree:
        return tree.load()
