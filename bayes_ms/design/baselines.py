"""Lays out stated baselines: the parameters of each term, and where its weights are in theta."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import partial
from itertools import product
from typing import Any

import numpy as np

from bayes_ms.data.graph import StateGraph
from bayes_ms.design.factors import SharedFactor, sides
from bayes_ms.design.intensities import ClockReadings
from bayes_ms.design.parameters import ParameterList
from bayes_ms.design.shapes import Shape, Weighted, declare_walk
from bayes_ms.numerics.sparse import Band
from bayes_ms.spec.baselines import Surface
from bayes_ms.spec.families import FAMILIES
from bayes_ms.spec.priors import Prior
from bayes_ms.spec.sharing import Group
from bayes_ms.spec.time_functions import TimeFunction


@dataclass(frozen=True, eq=False)
class Term:
    """One part of a log baseline: a shape, or the interaction of two under the prior `smoothing`.

    `starts` has the position in theta of its weights, by transition and then by stratum. It is
    `alone` if it is the whole baseline, and so needs no clock in its name.
    """

    shapes: tuple[Shape, ...]
    group: Group
    leading: bool
    alone: bool
    smoothing: Prior | None = None
    starts: dict[int, list[int]] = field(default_factory=dict)

    @property
    def spec(self) -> TimeFunction:
        return self.shapes[0].spec

    @property
    def labels(self) -> list[str]:
        return [" x ".join(both) for both in product(*(shape.labels for shape in self.shapes))]

    def name(self, owner: str, stratum: str | None) -> str:
        clocks = " x ".join(shape.clock or "constant" for shape in self.shapes)
        parts = [owner, stratum and f"{self.spec.strata} = {stratum}", not self.alone and clocks]
        return ", ".join(part for part in parts if part)

    def start(self, transition: int, stratum: int) -> int:
        return self.starts[transition][stratum if self.spec.strata else 0]

    def at(self, transition: int, stratum: int, readings: ClockReadings, n: int) -> Band:
        band = self.shapes[0].at(readings, n)
        for shape in self.shapes[1:]:
            band = band.times(shape.at(readings, n), shape.basis.size)
        return band.shifted(self.start(transition, stratum))

    def declare(self, parameters: ParameterList, graph: StateGraph) -> None:
        """Add this term's parameters, and its weights for each transition and stratum to theta."""
        first = graph.transitions[self.group.transitions[0]]
        ratio_priors: Any = self.leading and self.spec.ratio_prior
        ratios = {
            name: parameters.stated(
                "baseline_log_ratio", self.name(f"{name} / {first}", None), prior
            )
            for name, prior in (ratio_priors or {}).items()
        }
        for stratum in self.spec.levels or (None,):
            curve = self._curve(parameters, self.name(self.group.label, stratum))
            for k in self.group.transitions:
                (elements, weights), name = curve, graph.transitions[k]
                if name in ratios:
                    elements = [*elements, ratios[name]]
                    weights = np.c_[weights, self.shapes[0].basis.constant]
                labels = [f"{self.name(name, stratum)} {text}".strip() for text in self.labels]
                start = parameters.output("log_baseline", labels, elements, weights)
                self.starts.setdefault(k, []).append(start)

    def _curve(self, parameters: ParameterList, name: str) -> Weighted:
        if self.smoothing is not None:
            (sd, weights), (other_sd, other_weights) = (shape.walk() for shape in self.shapes)
            steps = product(*(shape.labels[1:] for shape in self.shapes))
            labels = [f"{name} {a} x {b}" for a, b in steps]
            relative_sd = np.kron(sd, other_sd)
            elements = declare_walk(
                parameters, "baseline", name, labels, relative_sd, self.smoothing
            )
            return elements, np.kron(weights, other_weights)
        (shape,) = self.shapes
        spec: Any = shape.spec
        variation = spec.smoothing if shape.walks else getattr(spec, "slope_prior", None)
        if not self.leading:
            return shape.declare(parameters, "baseline", name, variation or spec.prior)
        logged = FAMILIES[spec.prior.family].positive
        role = "baseline_rate" if logged else "baseline_level"
        level = partial(parameters.stated, role, prior=spec.prior, logged=logged)
        return shape.declare(parameters, "baseline", name, variation, level)


def terms_of(shared: SharedFactor, alone: bool) -> Iterator[Term]:
    factor, leading, group = shared
    shapes = tuple(Shape(side) for side in sides(factor))
    for i, shape in enumerate(shapes):
        yield Term((shape,), group, leading and i == 0, alone and len(shapes) == 1)
    if isinstance(factor, Surface) and all(shape.basis.size > 1 for shape in shapes):
        smoothing: Any = factor.smoothing
        yield Term(shapes, group, False, False, smoothing)
