"""The saved file: the groups of `idata`, and one more that states the model and its data."""

import hashlib
import json
import os
from importlib.metadata import version
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from formulaic import ModelSpec
from formulaic.parser.types import Factor

from bayes_ms.assess.atomic import read_tree, write_tree
from bayes_ms.assess.many_fits import ADDED_TERMS
from bayes_ms.design.formulas import Coding, ParsedFormula
from bayes_ms.design.marker_data import with_visits
from bayes_ms.design.trajectories import Trajectory
from bayes_ms.model import Model
from bayes_ms.results.convergence import SUMMED
from bayes_ms.results.fit import Fit
from bayes_ms.spec.effects import Effect
from bayes_ms.spec.markers import Marker
from bayes_ms.storage.formulas import unknown_code
from bayes_ms.storage.records import Encoder, decode
from bayes_ms.storage.stand_in import Aggregates, FitWithoutData, ModelWithoutData

if TYPE_CHECKING:
    import xarray as xr

FORMAT_VERSION = 1
GROUP = "bayes_ms"


class FileError(ValueError):
    """The file is damaged, foreign, too new, or not to be trusted."""


def save(fit: Fit, path: str | os.PathLike[str], with_data: bool) -> None:
    import xarray as xr

    target, layout = Path(path).expanduser(), fit._layout
    if target.is_dir() or not target.parent.is_dir():
        raise FileNotFoundError(f"{str(path)!r} must name a file in a folder that exists.")
    tree, data = fit.idata.copy(), fit.model.data
    if not with_data and not isinstance(data, Aggregates):
        tree, data = _without_subjects(fit), Aggregates.of(fit)  # type: ignore[assignment]
    notes = list(dict.fromkeys(fit.notes + [ADDED_TERMS] * fit.model._is_extended))
    effects = layout.stated_effects
    if isinstance(data, Aggregates):
        effects = tuple(with_visits(effects, None))
    stated = dict(effects=effects, baseline=layout.stated_baseline)
    encoder = Encoder()
    text = json.dumps(encoder(dict(data=data, notes=notes, **stated)), separators=(",", ":"))
    arrays = encoder.arrays | dict(record=np.frombuffer(text.encode(), np.uint8))
    tree[GROUP] = xr.Dataset({name: (f"{name}_dim", own) for name, own in arrays.items()})
    tree[GROUP].attrs = dict(
        format_version=FORMAT_VERSION,
        holds_subject_data="no" if isinstance(data, Aggregates) else "yes",
        checksum=_checksum(tree),
        **{f"{name}_version": version(name) for name in ("bayes_ms", "formulaic")},
    )
    for node in tree.subtree:
        node.attrs = {name: _attribute(own) for name, own in node.attrs.items() if own is not None}
    write_tree(tree, target)


def load(path: str | os.PathLike[str], *, trusted: bool = False) -> Fit:
    """Open a file that `Fit.save` wrote. Its model is frozen.

    Formulas are Python, so each is first checked to call only known transforms. `trusted=True`
    skips that check, and so lets the file run any code.
    """
    source, name = Path(path).expanduser(), repr(str(path))
    if not source.is_file():
        raise FileNotFoundError(f"There is no file {name}.")
    try:
        tree = read_tree(source)
    except PermissionError:
        raise
    except Exception as error:
        raise FileError(f"{name} is damaged, or is not a netCDF-4 file: {error}") from error
    if GROUP not in tree.children or "format_version" not in tree[GROUP].attrs:
        raise FileError(
            f"{name} was not written by Fit.save. If it holds draws of a model's pymc_model, open "
            "it with ArviZ and pass them to model.fit_from."
        )
    try:
        return _restored(tree, name, trusted)
    except FileError:
        raise
    except Exception as error:
        raise FileError(f"{name} is damaged: {type(error).__name__}: {error}") from error


def _restored(tree: "xr.DataTree", name: str, trusted: bool) -> Fit:
    own = tree[GROUP]
    if (found := int(own.attrs["format_version"])) > FORMAT_VERSION:
        raise FileError(
            f"{name} has format version {found}, from bayes_ms {own.attrs.get('bayes_ms_version')}."
            f" This bayes_ms reads up to version {FORMAT_VERSION}. Upgrade it."
        )
    if own.attrs["checksum"] != _checksum(tree):
        raise FileError(f"{name} is damaged, or was changed: it does not match its checksum.")
    formulas: list[Effect] = []

    def inspect(made: object) -> None:
        if isinstance(made, Effect) and isinstance(made.formula, str):
            formulas.append(made)
        # Without its state, a marker's text would be evaluated as it is.
        if isinstance(made, Marker) and not isinstance(made.coding, Trajectory):
            raise TypeError("A marker's state must be a record.")
        if isinstance(made, Coding) and not isinstance(made.spec, ModelSpec):
            raise TypeError("A formula's state must be a record.")
        if isinstance(made, Factor) and not trusted and (code := unknown_code(made)):
            raise FileError(
                f"A formula in {name} uses {code!r}, which is not a known transform and could run "
                "any code. If you trust the file's source, pass trusted=True."
            )

    record = decode(json.loads(own["record"].to_numpy().tobytes()), own.to_dataset(), inspect)
    data, effects, baseline = record["data"], record["effects"], record["baseline"]
    # Text in place of an effect would be evaluated as it is.
    if any(isinstance(e, str) for e in effects) or not isinstance(effects, tuple):
        raise TypeError("The effects must be records.")
    for effect in formulas:
        columns = effect.coding.formula.columns if isinstance(data, Aggregates) else data.columns
        for term in ParsedFormula.of(str(effect.formula), columns).terms:
            for factor in term.factors:
                inspect(factor)
    idata = tree.drop_nodes(GROUP)
    if isinstance(data, Aggregates):
        model: Any = ModelWithoutData(Model, data, effects, baseline)
        fit: Fit = FitWithoutData(model, idata, record["notes"])
    else:
        fit = Fit(Model(data, effects, baseline), idata, record["notes"])
    posterior = idata["posterior"].to_dataset()
    for quantity, labels in fit.model.design.parameters.labels.items():
        if posterior[quantity][posterior[quantity].dims[-1]].to_numpy().tolist() != labels:
            raise FileError(f"In {name}, the draws of {quantity!r} do not match the model.")
    return fit


def _without_subjects(fit: Fit) -> "xr.DataTree":
    """Only what is known to be of no one subject: so no frailties, and nothing a user added."""
    import xarray as xr

    idata, names = fit.idata, list(fit._layout.parameters.labels)
    names += [SUMMED] * (SUMMED in idata["posterior"])
    groups = {n: idata[n].to_dataset() for n in ("sample_stats", "observed_data") if n in idata}
    if "observed_data" in groups:
        groups["observed_data"] = groups["observed_data"][["events"]]
    return xr.DataTree.from_dict(dict(posterior=idata["posterior"].to_dataset()[names]) | groups)


def _attribute(value: object) -> object:
    plain = isinstance(value, str | int | float | np.number | np.ndarray)
    return value if plain and not isinstance(value, bool) else json.dumps(value, default=str)


def _checksum(tree: "xr.DataTree") -> str:
    digest = hashlib.sha256()
    for group in (GROUP, "posterior"):
        for name in sorted(map(str, tree[group].data_vars)):
            if (values := tree[group][name].to_numpy()).dtype.kind in "iuf":
                digest.update(np.ascontiguousarray(values, values.dtype.newbyteorder("<")).data)
    return digest.hexdigest()
