"""A process whose intensities are stated, for teaching and for the design of studies."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from numbers import Real
from typing import Any, Self

import numpy as np
import pandas as pd

from bayes_ms.data.clocks import BUILT_IN, Clock, ClockDefinition, read_clocks
from bayes_ms.data.graph import StateGraph, Transition
from bayes_ms.data.labels import label, labelled
from bayes_ms.data.table import Table
from bayes_ms.data.time import unit_name
from bayes_ms.data.values import UnreadableError, as_numbers
from bayes_ms.design.intensities import ClockReadings, Intensities
from bayes_ms.display import Printable, Section, number
from bayes_ms.errors import DataError, ModelError, listing, unknown
from bayes_ms.predict.predictor import Predictor
from bayes_ms.predict.stated import Rate, as_rate

type Ratio = float | Mapping[Any, float]


@dataclass(frozen=True, eq=False)
class _StatedTransition:
    """`ratios` has, by column, the hazard ratio for one unit or else one for each level."""

    rate: Rate
    ratios: Mapping[str, Ratio]
    proportional = True

    @property
    def breaks(self) -> Mapping[str, np.ndarray]:
        return self.rate.breaks

    @property
    def span(self) -> Mapping[str, tuple[float, float]]:
        return dict.fromkeys(self.breaks, (-np.inf, np.inf))

    @property
    def stepwise(self) -> bool:
        return self.rate.stepwise

    @property
    def columns(self) -> tuple[str, ...]:
        return tuple(self.ratios)

    def covariates(self, frame: pd.DataFrame) -> np.ndarray:
        """Each column's term of the log hazard ratio, so that every coefficient is 1."""
        terms = np.empty((len(frame), len(self.ratios)))
        for i, (name, ratio) in enumerate(self.ratios.items()):
            if isinstance(ratio, Mapping):
                codes, found = labelled(frame[name])
                if unseen := [level for level in found if level not in ratio]:
                    raise DataError(
                        f"{name!r} has no level {listing(unseen)} in this process. "
                        f"Known: {listing(ratio, most=20)}."
                    )
                terms[:, i] = np.log([ratio[level] for level in found])[codes]
                continue
            try:
                terms[:, i] = as_numbers(frame[name]) * np.log(ratio)
            except UnreadableError:
                raise DataError(
                    f"{name!r} must be a number. For a factor, give a hazard ratio for each level."
                ) from None
        return terms

    def strata(self, frame: pd.DataFrame) -> np.ndarray:
        return np.zeros(len(frame), dtype=int)

    def baseline(self, stratum: int, readings: ClockReadings) -> np.ndarray:
        return np.broadcast_to(self.rate.at(readings), (1, len(next(iter(readings.values())))))

    def coefficients(self, readings: ClockReadings) -> np.ndarray:
        return np.ones((1, len(self.ratios), 1))


@dataclass(frozen=True, eq=False)
class _StatedIntensities:
    graph: StateGraph
    unit: str | None
    clocks: Mapping[str, ClockDefinition]
    transitions: Sequence[_StatedTransition]
    frailty_root: np.ndarray | None
    follow_up = (-np.inf, np.inf)
    draw_shape = ()

    def take(self, draws: np.ndarray) -> Self:
        return self


class Process(Predictor, Printable):
    """A multistate process with stated intensities. It predicts and simulates as a fit does.

    Parameters
    ----------
    intensities
        For each transition: a number, `Steps`, a `Curve` or a function whose arguments are named
        after clocks, or a sum or product of these.
    hazard_ratios
        For each covariate: one ratio for all transitions, or a dict by transition or by source
        state. A ratio is for one unit of the covariate, measured from 0. For a factor, give in its
        place a dict of ratios by level, inside the dict by transition or state.
    clocks
        Further clocks, each with the column of `newdata` that holds its reading at time 0.
    frailty
        The standard deviation of a normal log frailty, which all of a subject's transitions share.
    unit
        The unit of time.

    Examples
    --------
    >>> process = Process({"well->ill": 0.2, "well->dead": 0.1}, hazard_ratios={"trt": 0.5})
    >>> p = process.predict({"trt": [0, 1]}, times=[1, 5])
    """

    _stated: _StatedIntensities

    def __init__(
        self,
        intensities: Mapping[Transition, Any],
        *,
        hazard_ratios: Mapping[str, Any] | None = None,
        clocks: Mapping[str, str | Clock] | None = None,
        frailty: float = 0.0,
        unit: str | None = None,
    ) -> None:
        if not isinstance(intensities, Mapping):
            raise ModelError("A Process takes a dict of intensities, such as {'well->ill': 0.2}.")
        self.graph, self.unit, self.frailty = StateGraph(intensities), unit_name(unit), frailty
        definitions = _definitions(clocks or {}, self.unit)
        rates = [as_rate(given) for given in intensities.values()]
        for clock in (clock for rate in rates for clock in rate.breaks):
            if clock not in (known := [*BUILT_IN, *definitions]):
                raise ModelError(
                    unknown("clock", clock, known) + " Declare it with clocks=. The arguments of "
                    "a function must be named after the clocks that it takes."
                )
        if not isinstance(frailty, Real) or not 0 <= frailty < np.inf:
            raise ModelError(f"frailty is a standard deviation, from 0 up, not {frailty!r}.")
        ratios = _ratios_by_transition(self.graph, hazard_ratios or {})
        transitions = [_StatedTransition(*own) for own in zip(rates, ratios, strict=True)]
        root = np.full((1, len(rates), 1), float(frailty)) if frailty else None
        self._stated = _StatedIntensities(self.graph, self.unit, definitions, transitions, root)

    def _intensities(self) -> Intensities:
        return self._stated

    def _sections(self) -> list[Section]:
        named = list(zip(self.graph.transitions, self._stated.transitions, strict=True))
        ratios = [
            f"{name}: " + "; ".join(f"{column} {_text(r)}" for column, r in own.ratios.items())
            for name, own in named
            if own.ratios
        ]
        per = f", per {self.unit[:-1]}" if self.unit else ""
        shared = f"Shared by all transitions; SD of its log {number(self.frailty)}"
        return [
            (f"Process: intensities{per}", [f"{name}: {own.rate!r}" for name, own in named]),
            ("Hazard ratios", ratios),
            ("Clocks", [f"{name}: {clock.origin}" for name, clock in self._stated.clocks.items()]),
            ("Frailty", [shared] if self.frailty else []),
        ]


def _text(ratio: Ratio) -> str:
    if isinstance(ratio, Mapping):
        return ", ".join(f"{level}: {number(value)}" for level, value in ratio.items())
    return f"{number(ratio)} per unit"


def _definitions(clocks: Mapping[str, str | Clock], unit: str | None) -> dict[str, ClockDefinition]:
    """The clocks as a reader would define them."""
    if not clocks:
        return {}
    if not all(isinstance(clock, str | Clock) for clock in clocks.values()):
        raise ModelError("Give each clock of a Process as a column's name, or as a bms.Clock.")
    columns = [clock if isinstance(clock, str) else clock.column for clock in clocks.values()]
    table = Table(pd.DataFrame(dict.fromkeys(columns, (0.0,))), None, columns, unit)
    return {name: c.definition for name, c in read_clocks(table, clocks, np.zeros(1), None).items()}


def _ratios_by_transition(graph: StateGraph, given: Mapping[str, Any]) -> list[dict[str, Ratio]]:
    ratios: list[dict[str, Ratio]] = [{} for _ in graph.transitions]
    for column, stated in given.items():
        if not isinstance(stated, Mapping):
            stated = dict.fromkeys(graph.transitions, stated)
        for where, ratio in stated.items():
            if label(where) in graph.states:
                ks = np.flatnonzero(graph.source == graph.state_index(where)).tolist()
            else:
                ks = [graph.transition_index(where if isinstance(where, tuple) else label(where))]
            if not ks or any(column in ratios[k] for k in ks):
                fault = "repeats a transition" if ks else "has no exit"
                raise ModelError(f"In the hazard ratios of {column!r}, {where!r} {fault}.")
            values = list(ratio.values()) if isinstance(ratio, Mapping) else [ratio]
            if not all(isinstance(value, Real) and 0 < float(value) < np.inf for value in values):
                raise ModelError(f"Hazard ratios of {column!r} must be positive, not {ratio!r}.")
            if isinstance(ratio, Mapping):
                ratio = {label(level): value for level, value in ratio.items()}
            for k in ks:
                ratios[k][column] = ratio
    return ratios
