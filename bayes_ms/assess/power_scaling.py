"""What one fit can tell of its priors: power-scaling, and the prior beside the posterior."""

import warnings
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
import xarray as xr
from arviz_stats import psense
from scipy import stats

from bayes_ms.assess.subject_likelihood import (
    is_partial,
    total_log_likelihood,
)
from bayes_ms.design.parameters import HORSESHOE_SCALES
from bayes_ms.errors import ModelError, listing, unknown
from bayes_ms.spec.families import FAMILIES

if TYPE_CHECKING:
    from bayes_ms.results.fit import Fit, Sampled

DRAWS = ("chain", "draw")
THRESHOLD = 0.05  # ArviZ's


def log_prior(fit: "Fit") -> xr.Dataset:
    """The log density of each stated prior at the top of its hierarchy."""
    parameters, posterior, densities = fit._layout.parameters, fit.idata["posterior"], {}
    for variable in parameters.structure.variables:
        # The horseshoe's local scales are a fixed part of it, as a walk's steps are of the walk.
        if not variable.inputs and variable.name != HORSESHOE_SCALES[1]:
            stated = {a: parameters.arguments[f"{variable.name}.{a}"] for a in variable.arguments}
            name, arguments = FAMILIES[variable.family].scipy(**stated)
            draws = posterior.to_dataset()[variable.name]
            values = getattr(stats, name).logpdf(draws.to_numpy(), **arguments)
            densities[variable.name] = draws.copy(data=values)
    return xr.Dataset(densities)


def with_log_densities(fit: "Fit") -> xr.DataTree:
    tree = fit.idata.copy()
    tree["log_prior"] = log_prior(fit)
    if not is_partial(fit._layout):
        tree["log_likelihood"] = fit.log_likelihood().to_dataset()
    return tree


def power_scale(fit: "Fit", quantity: Any, priors: str | Sequence[str] | None) -> pd.DataFrame:
    densities, posterior = log_prior(fit), fit.idata["posterior"]
    chosen = list(densities) if priors is None else [priors] if isinstance(priors, str) else priors
    for name in set(chosen) - set(densities):
        raise ModelError(unknown("top-level prior", name, densities))
    if not len(chosen):
        raise ModelError(f"priors= names none of {listing(densities, most=20)}.")
    shape = tuple(posterior.sizes[dim] for dim in DRAWS)
    values, index = _flattened(quantity, shape)
    usable = np.isfinite(values).all(axis=(0, 1))
    usable[usable] = np.ptp(values[..., usable], axis=(0, 1)) > 0
    totals = dict(
        prior=sum(densities[name].to_numpy().sum(axis=-1) for name in chosen),
        likelihood=total_log_likelihood(fit).reshape(shape),
    )
    table = pd.DataFrame(dict(estimate=values.mean(axis=(0, 1)), prior=0.0, likelihood=0.0), index)
    for group, total in totals.items():
        if usable.any() and np.ptp(total) > 0:
            groups = {
                "posterior": xr.Dataset(dict(value=((*DRAWS, "row"), values[..., usable]))),
                f"log_{group}": xr.Dataset(dict(total=(DRAWS, total))),
            }
            with warnings.catch_warnings():
                warnings.filterwarnings("ignore", "DataTree.ds is deprecated")  # within ArviZ
                found = psense(xr.DataTree.from_dict(groups), group=group)
            table.loc[usable, group] = found["value"].to_numpy()
    table.loc[~np.isfinite(table["estimate"]), list(totals)] = np.nan
    by_prior, by_data = (table[group] >= THRESHOLD for group in totals)
    causes = ["informative prior; possible conflict", "rests on the prior"]
    return table.assign(diagnosis=np.select([by_prior & by_data, by_prior], causes, ""))


def _flattened(quantity: Any, shape: tuple[int, ...]) -> tuple[np.ndarray, pd.Index]:
    """Draws as (chain, draw, row), and the rows' labels."""
    if isinstance(quantity, Mapping) and quantity:
        arrays, indexes = zip(*(_flattened(own, shape) for own in quantity.values()), strict=True)
        keys = [
            (name, ", ".join(map(str, row)) if isinstance(row, tuple) else str(row))
            for name, index in zip(quantity, indexes, strict=True)
            for row in index
        ]
        index = pd.MultiIndex.from_tuples(keys, names=["quantity", "label"])
        return np.concatenate(arrays, axis=-1), index
    if not isinstance(quantity, xr.DataArray) or tuple(map(quantity.sizes.get, DRAWS)) != shape:
        raise ModelError(
            f"A quantity is a DataArray with all of this fit's {shape[0]} x {shape[1]:,} draws, "
            "such as fit.contrast_draws(...), or the occupancy of a prediction made without draws=."
        )
    ordered = quantity.transpose(*DRAWS, ...)
    one = ordered.isel(dict.fromkeys(DRAWS, 0), drop=True)
    if one.ndim > 1:
        labels = [one.get_index(dim).to_flat_index() for dim in one.dims]
        rows: pd.Index = pd.MultiIndex.from_product(labels, names=one.dims)
    else:
        alone: Any = [quantity.name or "value"]
        rows = one.get_index(one.dims[0]) if one.ndim else pd.Index(alone)
    return ordered.to_numpy().reshape(*shape, -1), rows


def labelled_draws(result: "Sampled", names: str | Sequence[str] | None) -> pd.DataFrame:
    """A row of draws for each (quantity, label). A name is a quantity, a label or a term."""
    parameters = result.model.design.parameters
    labels, main = parameters.labels, [own.name for own in parameters.structure.quantities]
    if names is None:
        names = "coefficient" if "coefficient" in labels else "log_baseline"
    tables = []
    for name in [names] if isinstance(names, str) else names:
        found = (
            {name: labels[name]} if name in labels else _named(name, {q: labels[q] for q in main})
        )
        if not found:
            raise ModelError(unknown("parameter", name, [*labels, *labels.get("coefficient", ())]))
        for quantity, chosen in found.items():
            index = pd.MultiIndex.from_product(
                [[quantity], labels[quantity]], names=["quantity", "label"]
            )
            table = pd.DataFrame(result._flat(quantity).T, index)
            tables.append(table[index.get_level_values("label").isin(chosen)])
    return pd.concat(tables)


def _named(name: str, labels: dict[str, list[str]]) -> dict[str, list[str]]:
    starts = f"{name} | ", f"{name}["
    found = {
        quantity: [
            t for t in own if t == name or (quantity == "coefficient" and t.startswith(starts))
        ]
        for quantity, own in labels.items()
    }
    return {quantity: own for quantity, own in found.items() if own}
