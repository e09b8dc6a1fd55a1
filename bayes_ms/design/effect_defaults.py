"""An `Effect` on particular data: its design rows, and whatever it leaves to the data."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pandas as pd

from bayes_ms import limits
from bayes_ms.data.histories import Histories
from bayes_ms.data.problems import Problems
from bayes_ms.design.baseline_defaults import at_risk_on
from bayes_ms.design.effects import COEFFICIENT_SD
from bayes_ms.design.formulas import Coding, ParsedFormula
from bayes_ms.design.patterns import distinct_rows
from bayes_ms.design.prior_choice import Stated, check_keys, choose
from bayes_ms.design.shapes import slope_scale, state_shape
from bayes_ms.errors import ModelError, listing
from bayes_ms.spec.effects import Effect
from bayes_ms.spec.priors import Horseshoe, Prior
from bayes_ms.spec.sharing import Group, make_groups, positions
from bayes_ms.spec.time_functions import Constant, Flexible, Linear, TimeFunction

# Standard deviations of default priors, for a difference of one `Coding.unit`.
SPREAD_SD = 0.5
STEP_SD = 0.5
SLOPE_SD = 1.0


@dataclass(frozen=True, eq=False)
class EffectRows:
    """`effect` has every default stated.

    `matrix` has one row for each distinct set of covariate values, and `pattern` gives the row of
    each interval of the data (-1 where the effect cannot act).
    """

    effect: Effect
    matrix: np.ndarray
    pattern: np.ndarray

    @classmethod
    def of(cls, effect: Effect, data: Histories) -> Self:
        groups = make_groups(data.graph, effect.by, positions(data.graph, effect.on))
        affected = [k for group in groups for k in group.transitions]
        at_risk = data.at_risk(affected)
        if not len(at_risk):
            if effect.coding is not None:
                none = np.empty((0, len(effect.coding.labels)))
                return cls(effect, none, np.full(len(data.rows), -1))
            raise ModelError(f"Nobody is ever at risk of the transitions of {effect.formula!r}.")
        formula = ParsedFormula.of(str(effect.formula), data.columns)
        values = data.values(formula.columns, at_risk, formula.factors)
        subject = data.rows["subject"].to_numpy()[at_risk]
        own_pattern, first = distinct_rows([pd.factorize(values[name])[0] for name in values])
        _check_width(formula, values, len(groups))

        coding = effect.coding
        if coding is None:
            # Each subject's values count once, so that splitting an interval changes nothing.
            once = distinct_rows([subject, own_pattern])[1]
            coding = Coding.learn(
                formula, values.iloc[once].reset_index(drop=True), effect.reference
            )
        if not coding.labels:
            raise ModelError(
                f"{effect.formula!r} has a single level, so there is nothing to compare."
            )
        matrix = coding.matrix(values.iloc[first].reset_index(drop=True))
        _check_finite(coding, matrix, own_pattern, subject, data, values.iloc[first])
        pattern = np.full(len(data.rows), -1)
        pattern[at_risk] = own_pattern
        return cls(replace(state_effect(effect, coding, data), coding=coding), matrix, pattern)


def state_effect(effect: Effect, coding: Any, data: Histories) -> Effect:
    groups = make_groups(data.graph, effect.by, positions(data.graph, effect.on))
    affected = [k for group in groups for k in group.transitions]
    n_events = int(data.summary()["events"].iloc[affected].sum())
    stated = _stated_priors(effect, coding, groups, n_events)
    if effect.varying is not None:
        stated["varying"] = _stated_varying(effect.varying, coding, groups, data)
    return replace(effect, **stated)


def _stated_varying(
    varying: Any, coding: Coding, groups: list[Group], data: Histories
) -> dict[str, TimeFunction]:
    if not isinstance(varying, Mapping):
        varying = {group.label: varying for group in groups}
    check_keys(varying, [group.label for group in groups], "group", "varying=")
    stated = {}
    for group in groups:
        if isinstance(spec := varying.get(group.label, Constant()), Constant):
            continue
        readings, is_event, _ = at_risk_on(data, group.transitions, spec.clock)
        spec = state_shape(spec, readings, is_event)
        if isinstance(spec, Linear):
            sd = SLOPE_SD / slope_scale(spec, readings, is_event)
            spec = replace(spec, slope_prior=_by_term(spec.slope_prior, coding, "Normal", sd))
        elif isinstance(spec, Flexible) and spec.smooth:
            spec = replace(spec, smoothing=_by_term(spec.smoothing, coding, "HalfNormal", STEP_SD))
        stated[group.label] = spec
    return stated


def _by_column(
    stated: Stated, coding: Coding, family: str, sd: float, group: str | None = None
) -> dict[str, Prior]:
    return {
        name: choose(
            stated,
            [(name, group), (term, group), name, term, group],
            Prior(family, sigma=sd / unit),
        )
        for name, term, unit in zip(coding.labels, coding.terms, coding.unit, strict=True)
    }


def _by_term(stated: Stated, coding: Coding, family: str, sd: float) -> dict[str, Prior]:
    check_keys(stated, [*coding.labels, *coding.terms], "term")
    return _by_column(stated, coding, family, sd)


def _check_width(formula: ParsedFormula, values: pd.DataFrame, n_groups: int) -> None:
    """Refuse a factor with too many levels before its columns are made."""
    for name in values.columns:
        if name in formula.factors or isinstance(values[name].dtype, pd.CategoricalDtype):
            n_levels = values[name].nunique()
            remedy = f"The factor {name!r} has {n_levels:,} levels. Merge them."
            limits.check_size("parameters", n_levels * n_groups, limits.PARAMETERS, remedy)
            limits.check_memory("The design matrix", n_levels * len(values), remedy)


def _check_finite(
    coding: Coding,
    matrix: np.ndarray,
    pattern: np.ndarray,
    subject: np.ndarray,
    data: Histories,
    values: pd.DataFrame,
) -> None:
    if np.isfinite(matrix).all():
        return
    # One bad value spoils the centre, and with it the whole column.
    uncentred = replace(coding, centre=np.zeros(matrix.shape[1]), anchors={}).matrix(values)
    bad = ~np.isfinite(uncentred)
    problems = Problems(data.all_ids)
    problems.add(
        f"The term {listing(np.array(coding.labels)[bad.any(axis=0)].tolist())} is not finite",
        subject[bad.any(axis=1)[pattern]],
        "Change the transform, or correct the values.",
    )
    problems.raise_faults()


def _stated_priors(
    effect: Effect, coding: Coding, groups: list[Group], n_events: int
) -> dict[str, Any]:
    given = effect.prior
    if isinstance(given, Horseshoe):
        return dict(prior=_stated_horseshoe(given, len(coding.labels) * len(groups), n_events))
    if effect.by == "pooled":
        return dict(
            prior=_by_term(given, coding, "Normal", COEFFICIENT_SD),
            spread=_by_term(effect.spread, coding, "HalfNormal", SPREAD_SD),
        )
    terms = [*coding.labels, *coding.terms]
    names = [group.label for group in groups]
    check_keys(given, [*names, *terms, *((t, g) for t in terms for g in names)], "group or term")
    if isinstance(given, Mapping) and (both := given.keys() & set(names) & set(terms)):
        raise ModelError(
            f"{listing(both)} is both a term and a group. Key priors by (term, group)."
        )
    chosen = {group: _by_column(given, coding, "Normal", COEFFICIENT_SD, group) for group in names}
    return dict(prior={(t, g): chosen[g][t] for t in coding.labels for g in names})


def _stated_horseshoe(prior: Horseshoe, n_coefficients: int, n_events: int) -> Horseshoe:
    if prior.global_scale is not None:
        return prior
    expected = n_coefficients / 5 if prior.expected is None else prior.expected
    if expected >= n_coefficients:
        raise ModelError(f"expected= must be less than the effect's {n_coefficients} coefficients.")
    scale = expected / (n_coefficients - expected) / np.sqrt(max(n_events, 1))
    return replace(prior, expected=None, global_scale=float(scale))
