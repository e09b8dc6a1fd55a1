"""A time function with every default stated: its basis, and the parameters of its weights."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np

from bayes_ms.data.histories import Readings
from bayes_ms.data.time import RELATIVE_TOLERANCE
from bayes_ms.design.cuts import choose_cuts, piece_edges
from bayes_ms.design.intensities import ClockReadings
from bayes_ms.design.parameters import Element, ParameterList
from bayes_ms.display import number
from bayes_ms.errors import ModelError
from bayes_ms.numerics.bases import Basis, Line, Splines
from bayes_ms.numerics.sparse import Band
from bayes_ms.spec.priors import Prior
from bayes_ms.spec.time_functions import (
    Constant,
    Flexible,
    Linear,
    Piecewise,
    Spline,
    TimeFunction,
    Weibull,
)

MOST_SPLINE_PIECES = 5

type Weighted = tuple[list[int], np.ndarray]  # elements, and the weights that give values from them


def state_shape[T: TimeFunction](spec: T, readings: Readings, is_event: np.ndarray) -> T:
    """Fill in the span, centre, cuts and knots from the intervals at risk."""
    low, high = (readings.start.min(), readings.stop.max()) if len(is_event) else (0.0, 1.0)
    span = spec.span or (float(low), float(high if high > low else low + 1))
    times = readings.stop[is_event]
    if isinstance(spec, Weibull) and (low < 0 or (times == 0).any()):
        found = "readings below zero" if low < 0 else "events at zero"
        raise ModelError(
            f"A Weibull baseline has no finite intensity at or before zero, but the clock "
            f"{spec.clock!r} has {found}. Use Piecewise, Spline or Gompertz."
        )
    middle = np.median(times) if len(times) else np.mean(span)
    stated: dict[str, Any] = dict(span=span, centre=_given(spec.centre, float(middle)))

    def points(given: Any, pieces: int | None, **options: int) -> list[float]:
        if given is None:
            return list(choose_cuts(readings, is_event, pieces, **options))
        # People list 0 as the first edge. The piece before it could hold only events at entry.
        return [point for point in given if point != 0 or low < 0]

    if isinstance(spec, Piecewise):
        stated |= dict(cuts=points(spec.cuts, spec.pieces), pieces=None)
    if isinstance(spec, Spline):
        degree = _given(spec.degree, min(3, (spec.df or 4) - 1))
        knots = points(spec.knots, spec.df and spec.df - degree, most=MOST_SPLINE_PIECES)
        stated |= dict(knots=knots, degree=degree, df=None)
    return replace(spec, **stated)


def slope_scale(spec: TimeFunction, readings: Readings, is_event: np.ndarray) -> float:
    """A large but ordinary distance along a line: the spread of the events, or of the exits."""
    for times in (readings.stop[is_event], readings.stop):
        distances = Shape(spec).at({spec.clock: times[times != 0]}).values[:, -1]
        if len(distances) >= 10 and np.ptp(distances) > 0:
            return float(distances.std())
    low, high = spec.span or (0, 1)
    return 1.0 if isinstance(spec, Weibull) else (high - low) / 4


def _given[T](value: T | None, default: T) -> T:
    return default if value is None else value


@dataclass(frozen=True, eq=False)
class Shape:
    spec: TimeFunction

    @cached_property
    def basis(self) -> Basis:
        spec: Any = self.spec
        span = spec.span or (0.0, 1.0)
        if isinstance(spec, Linear):
            return Line(span, spec.centre or 0.0, log=isinstance(spec, Weibull))
        points = getattr(spec, "cuts", None) or getattr(spec, "knots", None) or ()
        return Splines(piece_edges(np.array(points), span), getattr(spec, "degree", 0))

    @property
    def clock(self) -> str | None:
        return None if isinstance(self.spec, Constant) else self.spec.clock

    @property
    def walks(self) -> bool:
        return isinstance(self.spec, Flexible) and self.spec.smooth and self.basis.size > 1

    @cached_property
    def labels(self) -> list[str]:
        """What each weight of the basis is."""
        if self.clock is None:
            return [""]
        if isinstance(self.basis, Line):
            slope = "shape - 1" if self.basis.log else "slope"
            return [f"at {number(self.basis.centre)}", slope]
        if not self.basis.stepwise:
            return [f"spline {i + 1}" for i in range(self.basis.size)]
        texts = [number(edge) for edge in self.basis.edges]
        if len(set(texts)) < len(texts):
            texts = [f"{edge:.12g}" for edge in self.basis.edges]
        return [f"({a}, {b}]" for a, b in pairwise(texts)]

    def at(self, readings: ClockReadings, n: int = 1) -> Band:
        """The basis at the readings of its clock; a constant is repeated n times."""
        if self.clock is None:
            return self.basis.at(np.zeros(n))
        return self.basis.at(np.asarray(readings[self.clock], dtype=float), self._tolerance)

    @cached_property
    def _tolerance(self) -> float:
        sizes = np.abs([self.spec.centre or 0.0, *self.basis.breaks])
        return RELATIVE_TOLERANCE * float(max(sizes[0], np.median(sizes)))

    def walk(self) -> tuple[np.ndarray, np.ndarray]:
        """Each step's standard deviation relative to a typical one's, and the centred weights."""
        assert isinstance(self.basis, Splines)
        distances = np.diff(self.basis.positions)
        walked = np.tri(self.basis.size, self.basis.size - 1, k=-1)
        return np.sqrt(distances / np.exp(np.log(distances).mean())), walked - walked.mean(axis=0)

    def declare(
        self,
        parameters: ParameterList,
        role: str,
        name: str,
        variation: Prior | None,
        level: Callable[[str], int] | None = None,
    ) -> Weighted:
        """Add the parameters of one curve. Without a `level`, it only departs from another's.

        `variation` is the prior of a line's slope or of a walk's scale. If the weights are
        independent, it is that of their distance from the first, or None to give each a level.
        """
        size, labels = self.basis.size, [f"{name} {label}".strip() for label in self.labels]
        if variation is None:
            return (
                ([level(text) for text in labels], np.eye(size))
                if level
                else ([], np.zeros((size, 0)))
            )
        if self.walks:
            relative_sd, weights = self.walk()
            elements = declare_walk(parameters, role, name, labels[1:], relative_sd, variation)
        else:
            kind = "slope" if isinstance(self.basis, Line) else "change"
            elements = [parameters.stated(f"{role}_{kind}", t, variation) for t in labels[1:]]
            weights = np.eye(size)[:, 1:]
        if level is None:
            return elements, weights
        return [level(name), *elements], np.c_[self.basis.constant, weights]


def declare_walk(
    parameters: ParameterList,
    role: str,
    name: str,
    labels: list[str],
    relative_sd: np.ndarray,
    smoothing: Prior,
) -> list[int]:
    scale = parameters.scale(f"{role}_smoothing", name, smoothing)
    return [
        parameters.add(Element(f"{role}_step", text, "walk", None, dict(sigma=(scale, sd))))
        for text, sd in zip(labels, relative_sd, strict=True)
    ]
