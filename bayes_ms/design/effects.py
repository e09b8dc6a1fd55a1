"""Lays out a stated `Effect`: its parameters, and where its coefficients are in theta."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from bayes_ms.data.graph import StateGraph
from bayes_ms.design.formulas import Coding
from bayes_ms.design.intensities import ClockReadings
from bayes_ms.design.markers import FeatureCoding
from bayes_ms.design.parameters import HORSESHOE_SCALES, Element, ParameterList
from bayes_ms.design.shapes import Shape
from bayes_ms.numerics.sparse import Band
from bayes_ms.spec.effects import Effect
from bayes_ms.spec.markers import Feature
from bayes_ms.spec.priors import Horseshoe, Prior
from bayes_ms.spec.sharing import all_label, make_groups, positions
from bayes_ms.spec.time_functions import Constant

COEFFICIENT_SD = 2.5  # of the default prior, for a difference of one `Coding.unit`

type Level = Callable[[str], int]


def coefficient_label(term: str, group: str) -> str:
    return f"{term} | {group}"


class EffectLayout:
    """`shapes` has each group's time function. `starts` is by design column and then by group."""

    def __init__(self, effect: Effect, graph: StateGraph) -> None:
        self.effect, self.graph = effect, graph
        self.feature = effect.formula if isinstance(effect.formula, Feature) else None
        self.coding: Coding = FeatureCoding(self.feature) if self.feature else effect.coding  # type: ignore[assignment]
        self.groups = make_groups(graph, effect.by, positions(graph, effect.on))
        varying: Any = effect.varying or {}
        self.shapes = [Shape(varying.get(group.label, Constant())) for group in self.groups]
        self.starts = np.zeros((len(self.coding.labels), len(self.groups)), dtype=int)

    def group_of(self, transition: int) -> int | None:
        return next((g for g, own in enumerate(self.groups) if transition in own.transitions), None)

    def at(self, group: int, readings: ClockReadings, n: int) -> list[Band]:
        """For each column, the weights on theta that give its coefficient at n readings."""
        band = self.shapes[group].at(readings, n)
        return [band.shifted(start) for start in self.starts[:, group]]

    def declare(self, parameters: ParameterList) -> None:
        """Add this effect's parameters, and its coefficients to theta."""
        prior: Any = self.effect.prior
        shrunk = self._horseshoe(parameters, prior) if isinstance(prior, Horseshoe) else []
        for c, term in enumerate(self.coding.labels):
            pooled = self._pooled(parameters, term) if self.effect.by == "pooled" else []
            for g, (group, shape) in enumerate(zip(self.groups, self.shapes, strict=True)):
                spec: Any = shape.spec
                by_term = spec.smoothing if shape.walks else getattr(spec, "slope_prior", None)
                variation = by_term and by_term[term]
                if shrunk or pooled:
                    level = shrunk[c] if shrunk else pooled[g]
                    if shape.basis.size > 1 and variation is None:
                        variation = Prior("Normal", sigma=COEFFICIENT_SD / self.coding.unit[c])
                else:
                    level = partial(
                        parameters.stated, "coefficient", prior=prior[term, group.label]
                    )
                name = coefficient_label(term, group.label)
                curve = shape.declare(parameters, "coefficient", name, variation, level)
                labels = [f"{name} {text}".strip() for text in shape.labels]
                self.starts[c, g] = parameters.output("coefficient", labels, *curve)

    def _pooled(self, parameters: ParameterList, term: str) -> list[Level]:
        """For each transition, what adds its coefficient below those of its source and of all."""
        priors: Any = self.effect.prior
        spreads: Any = self.effect.spread
        top = coefficient_label(term, all_label(self.graph))
        common = parameters.add(Element("pooled_common", top, "common", priors[term]))
        between, within = (
            parameters.scale(role, term, spreads[term])
            for role in ("spread_between_sources", "spread_within_source")
        )

        def nested(role: str, parent: int, spread: int, label: str) -> int:
            inputs = dict(mu=(parent, 1.0), sigma=(spread, 1.0))
            return parameters.add(Element(role, label, "nested", None, inputs))

        states = [self.graph.pairs[group.transitions[0]][0] for group in self.groups]
        sources = {
            state: nested("pooled_source", common, between, coefficient_label(term, state))
            for state in dict.fromkeys(states)
        }
        return [partial(nested, "pooled_transition", sources[state], within) for state in states]

    def _horseshoe(self, parameters: ParameterList, prior: Horseshoe) -> list[Level]:
        """For each column, what adds one of its coefficients."""
        overall, local, slab = HORSESHOE_SCALES
        half_df = prior.slab_df / 2
        shared = coefficient_label(self.coding.labels[0], self.groups[0].label)
        shared += ", ..." * (self.starts.size > 1)
        tau = parameters.scale(overall, shared, Prior("HalfCauchy", beta=prior.global_scale or 1))
        c_squared = parameters.scale(
            slab, shared, Prior("InverseGamma", alpha=half_df, beta=half_df * prior.slab_scale**2)
        )

        def shrunk(sd: float, label: str) -> int:
            own = parameters.scale(local, label, Prior("HalfCauchy", beta=1))
            inputs = dict(overall=(tau, 1 / sd), local=(own, 1.0), slab=(c_squared, 1 / sd**2))
            return parameters.add(Element("horseshoe", label, "horseshoe", None, inputs))

        return [partial(shrunk, sd) for sd in np.asarray(self.coding.sd)]
