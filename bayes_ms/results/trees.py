"""Puts draws into the form that ArviZ reads."""

import json
from collections.abc import Mapping
from itertools import product
from typing import Any

import numpy as np
import xarray as xr

from bayes_ms.design.layout import Layout, TransitionLayout
from bayes_ms.design.model_design import OBSERVED, Design
from bayes_ms.results.convergence import STANDS_FOR, SUMMED


def draws_tree(
    design: Design, group: str, variables: Mapping[str, np.ndarray], seed: int, **others: xr.Dataset
) -> xr.DataTree:
    """`variables` are (chain, draw, size) each. The quantities that follow from them are added."""
    chains, draws = next(iter(variables.values())).shape[:2]
    flat = {name: own.reshape(chains * draws, -1) for name, own in variables.items()}
    values = design.quantities(flat)
    dims, coords = design.dims_and_coords()
    if sums := [own for own in design.layout.transitions if len(own.addends) > 1]:
        dims[SUMMED] = f"{SUMMED}_dim"
        coords[dims[SUMMED]], values[SUMMED] = _summed_rates(
            design.layout, sums, values["log_baseline"]
        )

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
    if sums:
        terms = [term for own in sums for term in own.terms]
        owners = [*design.layout.graph.transitions, *(term.group.label for term in terms)]
        names = {
            t.name(owner, stratum)
            for t in terms
            for owner in owners
            for stratum in t.spec.levels or (None,)
        }
        groups[group][SUMMED].attrs[STANDS_FOR] = json.dumps(sorted(names))
    return xr.DataTree.from_dict(groups | others)


def _summed_rates(
    layout: Layout, transitions: list[TransitionLayout], log_baseline: np.ndarray
) -> tuple[list[str], np.ndarray]:
    """The log of each additive baseline along each clock, with the others at their centres."""
    labels, values = [], []
    for own in transitions:
        shapes, levels = own.baseline_shapes, own.stratification[1]
        for shape, stratum in product(shapes, range(len(levels))):
            times = getattr(shape.basis, "positions", shape.spec.span or ())
            readings = {s.spec.clock: np.full(len(times), s.spec.centre) for s in shapes}
            maps = own.baseline_maps(
                stratum, readings | {shape.spec.clock: np.array(times)}, len(times)
            )
            values.append(
                np.logaddexp.reduce([log_baseline @ m[:, : log_baseline.shape[1]].T for m in maps])
            )
            name = ", ".join(
                filter(None, (layout.graph.transitions[own.index], levels[stratum], shape.clock))
            )
            labels += [f"{name} {time:.6g}" for time in times]
    return labels, np.hstack(values)
