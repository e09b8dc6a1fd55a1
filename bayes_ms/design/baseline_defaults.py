"""States whatever a baseline leaves to the data: cuts, knots, strata and priors."""

from dataclasses import replace
from functools import cache
from typing import Any

import numpy as np
import pandas as pd

from bayes_ms.data.histories import Histories, Readings
from bayes_ms.data.labels import label
from bayes_ms.design.factors import (
    Baselines,
    Factor,
    SharedFactor,
    by_transition,
    put_together,
    shared_factors,
    sides,
    take_apart,
)
from bayes_ms.design.prior_choice import check_keys, choose
from bayes_ms.design.shapes import Shape, slope_scale, state_shape
from bayes_ms.errors import ModelError
from bayes_ms.numerics.bases import Splines
from bayes_ms.numerics.pieces import Crossings
from bayes_ms.spec.baselines import Baseline, Cox, Surface
from bayes_ms.spec.priors import Prior
from bayes_ms.spec.sharing import Group
from bayes_ms.spec.time_functions import Constant, Flexible, Linear, TimeFunction, Weibull

LOG_RATE_SD = 2.5
SMOOTHING = Prior("HalfNormal", sigma=1)
INTERACTION_SMOOTHING = Prior("HalfNormal", sigma=0.2)


def at_risk_on(
    data: Histories, transitions: tuple[int, ...], clock: str
) -> tuple[Readings, np.ndarray, np.ndarray]:
    """Each transition's intervals in turn: their readings, events and transitions."""
    at_risk = [data.at_risk([k]) for k in transitions]
    positions = np.concatenate(at_risk)
    transition = np.repeat(transitions, [len(rows) for rows in at_risk])
    is_event = data.rows["destination"].to_numpy()[positions] == data.graph.destination[transition]
    return data.readings(clock, positions), is_event, transition


def state_baselines(baseline: Baselines, data: Histories) -> dict[str, Baseline]:
    graph = data.graph
    specs = by_transition(baseline, graph)
    addends = [take_apart(spec, graph, k) for k, spec in enumerate(specs)]
    shared = shared_factors(addends, graph)
    _check_prior_keys(shared, data)

    @cache
    def levels(column: str | None) -> tuple[str, ...] | None:
        if column is None:
            return None
        users = [k for k, spec in enumerate(specs) if getattr(spec, "strata", None) == column]
        for factor, _, group in shared:
            users += group.transitions * (sides(factor)[0].strata == column)
        values = data.values([column], data.at_risk(users), [column])[column]
        return tuple(label(level) for level in pd.Categorical(values).categories)

    stated = [[list(product) for product in products] for products in addends]
    for factor, leading, group in shared:
        share = 1 / len(addends[group.transitions[0]])
        own = [
            replace(
                _state(side, group, data, share if leading and i == 0 else None),
                levels=side.levels or levels(side.strata),
            )
            for i, side in enumerate(sides(factor))
        ]
        new: Factor = own[0]
        if isinstance(factor, Surface):
            smoothing = choose(factor.smoothing, [group.label], INTERACTION_SMOOTHING)
            new = Surface(own[0], own[1], smoothing=smoothing)
        for product, given in (p for k in group.transitions for p in zip(stated[k], addends[k])):  # noqa: B905
            for i in range(len(given)):
                if given[i] == factor and leading == (i == 0):
                    product[i] = new

    def whole(k: int, spec: Baseline) -> Baseline:
        if not isinstance(spec, Cox):
            return put_together(stated[k])
        span = state_shape(Constant(), *at_risk_on(data, (k,), spec.clock)[:2]).span
        return replace(spec, span=span, levels=levels(spec.strata))

    return {graph.transitions[k]: whole(k, spec) for k, spec in enumerate(specs)}


def _check_prior_keys(shared: list[SharedFactor], data: Histories) -> None:
    for factor, _, _ in shared:
        groups = [own.group for own in shared if own.factor == factor]
        later = [data.graph.transitions[k] for group in groups for k in group.transitions[1:]]
        for spec in (factor, *sides(factor)):
            for name in ("prior", "smoothing", "slope_prior"):
                check_keys(getattr(spec, name, None), [g.label for g in groups], "baseline group")
            check_keys(getattr(spec, "ratio_prior", None), later, "transition with a ratio")


def _state(spec: TimeFunction, group: Group, data: Histories, share: float | None) -> TimeFunction:
    """`share` is the part of the rate that a leading factor can expect; None for the others."""
    clock = "time" if isinstance(spec, Constant) else spec.clock
    readings, is_event, transition = at_risk_on(data, group.transitions, clock)
    spec = state_shape(spec, readings, is_event)
    shape, names = Shape(spec), tuple(data.graph.transitions[k] for k in group.transitions)
    cuts = shape.basis.edges[1:-1] if isinstance(shape.basis, Splines) else np.empty(0)
    crossings = Crossings.of(readings.start, readings.stop, cuts, readings.tolerance)
    member = np.searchsorted(group.transitions, transition)
    exposures = crossings.exposure(member, len(names)) / readings.rate
    counts = np.zeros(exposures.shape)
    np.add.at(counts, (member[is_event], crossings.last[is_event]), 1)

    def typical_log_rate(members: slice) -> float:
        """The mean crude log rate of the pieces that have events, or that of half an event."""
        events, exposure = counts[members].sum(axis=0), exposures[members].sum(axis=0)
        if (seen := (events > 0) & (exposure > 0)).any():
            return float(np.log(events[seen] / exposure[seen]).mean())
        follow_up = exposure.sum() or (data.rows["stop"] - data.rows["start"]).sum()
        return float(np.log(0.5 / follow_up))

    def normal(mu: float) -> Prior:
        return Prior("Normal", mu=mu, sigma=LOG_RATE_SD)

    stated: dict[str, Any] = dict(by={group.label: names}, on=None)
    level = typical_log_rate(slice(1 if spec.proportional else None))
    if share is not None:
        stated["prior"] = choose(spec.prior, [group.label], normal(level + np.log(share)))
    elif isinstance(spec, Flexible) and not spec.smooth and not spec.proportional:
        stated["prior"] = choose(spec.prior, [group.label], normal(0))
    elif spec.prior is not None or spec.proportional or isinstance(spec, Constant):
        raise ModelError(
            "A product has one level, which belongs to its first factor. Put a Constant, or the "
            "factor with prior= or proportional=, first."
        )
    if isinstance(spec, Flexible) and spec.smooth:
        stated["smoothing"] = choose(spec.smoothing, [group.label], SMOOTHING)
    if isinstance(spec, Linear):
        sigma = LOG_RATE_SD / slope_scale(spec, readings, is_event)
        default = Prior("Normal", sigma=sigma)
        if isinstance(spec, Weibull):
            default = Prior("TruncatedNormal", sigma=sigma, lower=-1)
        stated["slope_prior"] = choose(spec.slope_prior, [group.label], default)
        if isinstance(spec, Weibull) and stated["slope_prior"].support[0] < -1:
            raise ModelError(
                "A Weibull shape is positive, so slope_prior= must stay above -1, as "
                "Prior('TruncatedNormal', sigma=1, lower=-1) does."
            )
    if spec.proportional:
        stated["ratio_prior"] = {
            name: choose(
                spec.ratio_prior, [name], normal(typical_log_rate(slice(i, i + 1)) - level)
            )
            for i, name in enumerate(names)
            if i
        }
    return replace(spec, **stated)
