"""Puts draws into the form that ArviZ reads."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import xarray as xr

from bayes_ms.design.model_design import OBSERVED, Design


def draws_tree(
    design: Design, group: str, variables: Mapping[str, np.ndarray], seed: int, **others: xr.Dataset
) -> xr.DataTree:
    """`variables` are (chain, draw, size) each. The quantities that follow from them are added."""
    chains, draws = next(iter(variables.values())).shape[:2]
    flat = {name: own.reshape(chains * draws, -1) for name, own in variables.items()}
    values = design.quantities(flat)
    dims, coords = design.dims_and_coords()

    def dataset(arrays: Mapping[str, np.ndarray], leading: Mapping[str, Any]) -> xr.Dataset:
        shape = [len(own) for own in leading.values()]
        return xr.Dataset(
            {n: ((*leading, dims[n]), own.reshape(*shape, -1)) for n, own in arrays.items()},
            {**leading, **{dims[name]: coords[dims[name]] for name in arrays}},
        )

    groups = {
        group: dataset(values | flat, dict(chain=np.arange(chains), draw=np.arange(draws))),
        "observed_data": dataset({OBSERVED: design.data.summary()["events"].to_numpy()}, {}),
    }
    groups[group].attrs["random_seed"] = seed
    return xr.DataTree.from_dict(groups | others)
