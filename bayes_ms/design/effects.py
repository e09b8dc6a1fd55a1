"""An `Effect` on particular data: its columns, groups and priors."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pandas as pd

from bayes_ms import limits
from bayes_ms.data.histories import Histories
from bayes_ms.data.problems import Problems
from bayes_ms.design.formulas import Coding, ParsedFormula
from bayes_ms.design.parameters import HORSESHOE_SCALES, Element, ParameterList
from bayes_ms.design.prior_choice import Stated, check_keys, choose
from bayes_ms.errors import ModelError, listing
from bayes_ms.spec.effects import Effect
from bayes_ms.spec.priors import Horseshoe, Prior
from bayes_ms.spec.sharing import Group, all_label, make_groups, positions

# Standard deviations of default priors, for a difference of one `Coding.unit`.
COEFFICIENT_SD = 2.5
SPREAD_SD = 0.5


def coefficient_label(term: str, group: str) -> str:
    return f"{term} | {group}"


@dataclass(frozen=True, eq=False)
class EffectDesign:
    """`effect` has every default stated. Coefficients are ordered by column, then by group.

    `matrix` has one row for each distinct set of covariate values, and `pattern` gives the row of
    each interval of the data (-1 where the effect cannot act).
    """

    effect: Effect
    groups: list[Group]
    matrix: np.ndarray
    pattern: np.ndarray

    @property
    def coding(self) -> Coding:
        coding: Coding = self.effect.coding
        return coding

    @property
    def index(self) -> list[tuple[str, str]]:
        return [(term, group.label) for term in self.coding.labels for group in self.groups]

    def coefficients_on(self, transition: int) -> np.ndarray | None:
        """The positions, among this effect's, of the coefficients that act on a transition."""
        for g, group in enumerate(self.groups):
            if transition in group.transitions:
                return g + len(self.groups) * np.arange(self.matrix.shape[1])
        return None

    @classmethod
    def of(cls, effect: Effect, data: Histories) -> Self:
        groups = make_groups(data.graph, effect.by, positions(data.graph, effect.on))
        affected = [k for group in groups for k in group.transitions]
        at_risk = data.at_risk(affected)
        if not len(at_risk):
            raise ModelError(f"Nobody is ever at risk of the transitions of {effect.formula!r}.")
        formula = ParsedFormula.of(effect.formula, data.columns)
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
        n_events = int(data.summary()["events"].iloc[affected].sum())
        stated = _stated_priors(effect, coding, groups, n_events, all_label(data.graph))
        return cls(replace(effect, coding=coding, **stated), groups, matrix, pattern)

    def declare(self, parameters: ParameterList, data: Histories) -> None:
        """Add this effect's parameters, and its coefficients to theta."""
        labels = [coefficient_label(*key) for key in self.index]
        prior: Any = self.effect.prior
        if isinstance(prior, Horseshoe):
            elements = self._horseshoe(parameters, prior, labels)
        elif self.effect.by == "pooled":
            elements = [
                i for term in self.coding.labels for i in self._pooled(parameters, term, data)
            ]
        else:
            pairs = zip(labels, self.index, strict=True)
            elements = [parameters.stated("coefficient", text, prior[key]) for text, key in pairs]
        for text, element in zip(labels, elements, strict=True):
            parameters.output("coefficient", [text], [element], [[1]])

    def _pooled(self, parameters: ParameterList, term: str, data: Histories) -> list[int]:
        graph = data.graph
        priors: Any = self.effect.prior
        spreads: Any = self.effect.spread
        top = coefficient_label(term, all_label(graph))
        common = parameters.add(Element("pooled_common", top, "common", priors[term]))
        between, within = (
            parameters.scale(role, term, spreads[term])
            for role in ("spread_between_sources", "spread_within_source")
        )

        def nested(role: str, group: str, parent: int, spread: int) -> int:
            inputs = dict(mu=(parent, 1.0), sigma=(spread, 1.0))
            return parameters.add(
                Element(role, coefficient_label(term, group), "nested", None, inputs)
            )

        states = [graph.pairs[group.transitions[0]][0] for group in self.groups]
        sources = {s: nested("pooled_source", s, common, between) for s in dict.fromkeys(states)}
        return [
            nested("pooled_transition", group.label, sources[state], within)
            for group, state in zip(self.groups, states, strict=True)
        ]

    def _horseshoe(
        self, parameters: ParameterList, prior: Horseshoe, labels: list[str]
    ) -> list[int]:
        overall, local, slab = HORSESHOE_SCALES
        half_df = prior.slab_df / 2
        shared = labels[0] + ", ..." * (len(labels) > 1)
        tau = parameters.scale(overall, shared, Prior("HalfCauchy", beta=prior.global_scale or 1))
        c_squared = parameters.scale(
            slab, shared, Prior("InverseGamma", alpha=half_df, beta=half_df * prior.slab_scale**2)
        )
        elements = []
        for text, sd in zip(labels, np.repeat(self.coding.sd, len(self.groups)), strict=True):
            own = parameters.scale(local, text, Prior("HalfCauchy", beta=1))
            inputs = dict(overall=(tau, 1 / sd), local=(own, 1.0), slab=(c_squared, 1 / sd**2))
            elements.append(parameters.add(Element("horseshoe", text, "horseshoe", None, inputs)))
        return elements


def distinct_rows(codes: list[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    """Number the distinct rows of these columns of codes, and find the first of each."""
    joined = codes[0]
    for column in codes[1:]:
        joined = pd.factorize(joined)[0] * (column.max(initial=0) + 1) + column
    numbers, distinct = pd.factorize(joined)
    first = np.empty(len(distinct), dtype=int)
    first[numbers[::-1]] = np.arange(len(numbers))[::-1]
    return numbers, first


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
    effect: Effect, coding: Coding, groups: list[Group], n_events: int, everything: str
) -> dict[str, Any]:
    given = effect.prior
    if isinstance(given, Horseshoe):
        return dict(prior=_stated_horseshoe(given, len(coding.labels) * len(groups), n_events))
    columns = list(zip(coding.labels, coding.terms, coding.unit, strict=True))
    terms = [*coding.labels, *coding.terms]

    def by_column(stated: Stated, family: str, sd: float, group: str) -> dict[str, Prior]:
        return {
            name: choose(
                stated,
                [(name, group), (term, group), name, term, group],
                Prior(family, sigma=sd / unit),
            )
            for name, term, unit in columns
        }

    if effect.by == "pooled":
        check_keys(given, terms, "term")
        check_keys(effect.spread, terms, "term")
        return dict(
            prior=by_column(given, "Normal", COEFFICIENT_SD, everything),
            spread=by_column(effect.spread, "HalfNormal", SPREAD_SD, everything),
        )
    names = [group.label for group in groups]
    check_keys(given, [*names, *terms, *((t, g) for t in terms for g in names)], "group or term")
    if isinstance(given, Mapping) and (both := given.keys() & set(names) & set(terms)):
        raise ModelError(
            f"{listing(both)} is both a term and a group. Key priors by (term, group)."
        )
    chosen = {group: by_column(given, "Normal", COEFFICIENT_SD, group) for group in names}
    return dict(prior={(t, g): chosen[g][t] for t in coding.labels for g in names})


def _stated_horseshoe(prior: Horseshoe, n_coefficients: int, n_events: int) -> Horseshoe:
    if prior.global_scale is not None:
        return prior
    expected = n_coefficients / 5 if prior.expected is None else prior.expected
    if expected >= n_coefficients:
        raise ModelError(f"expected= must be less than the effect's {n_coefficients} coefficients.")
    scale = expected / (n_coefficients - expected) / np.sqrt(max(n_events, 1))
    return replace(prior, expected=None, global_scale=float(scale))
