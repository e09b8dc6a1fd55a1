"""A fit without its subjects: what it keeps of them, and what takes its model's place."""

from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any, NoReturn, Self

import numpy as np

from bayes_ms.data.clocks import ClockDefinition
from bayes_ms.data.graph import StateGraph
from bayes_ms.data.histories import Histories
from bayes_ms.design.fitted import FittedIntensities
from bayes_ms.design.layout import Layout, TransitionLayout
from bayes_ms.design.marker_data import with_visits
from bayes_ms.design.shapes import Shape
from bayes_ms.display import Printable, Section
from bayes_ms.errors import DataError, ModelError
from bayes_ms.results.description import describe, size_text
from bayes_ms.results.fit import Fit
from bayes_ms.results.ratios import Ratio
from bayes_ms.spec.sharing import Group

BINS = 50


def refuse(what: str) -> NoReturn:
    raise ModelError(
        f"{what} needs the subjects' data, and this fit was saved with data=False. Use a file "
        "that was saved with them."
    )


@dataclass(frozen=True, eq=False)
class Aggregates:
    """The counts and ranges that tables and predictions need. It stands in for `Histories`.

    `pieces` has the events and exposure by (transition, stratum, clock). For varying effects,
    `events` has a histogram and `quartiles` the quartiles of event times, by (transitions, clock).
    """

    graph: StateGraph
    unit: str | None
    clock_definitions: dict[str, ClockDefinition]
    follow_up: tuple[float, float]
    refinement: int
    size: str
    pieces: dict[tuple[int, int, str], dict[str, np.ndarray]]
    events: dict[tuple[tuple[int, ...], str], tuple[np.ndarray, np.ndarray]]
    quartiles: dict[tuple[tuple[int, ...], str], np.ndarray]

    @classmethod
    def of(cls, fit: Fit) -> Self:
        data, layout = fit.model.data, fit._layout
        if any(own.cox for own in layout.transitions):
            raise ModelError(
                "A Cox baseline cannot be saved with data=False: it jumps at the subjects' own "
                "event times, by amounts that depend on who was at risk. Use Piecewise or Spline."
            )
        pieces, events, quartiles = {}, {}, {}
        for transition, stratum, _ in fit._curves({}):
            for clock in filter(transition.is_stepwise, data.clocks):
                try:
                    about = fit._default_times(
                        transition, stratum, clock, fit._span(transition, clock)
                    )
                except DataError:  # a clock that the model does not use, and the data cannot read
                    continue
                pieces[transition.index, stratum, clock] = about
        for effect in layout.effects:
            for group, shape in zip(effect.groups, effect.shapes, strict=True):
                reaches = [group.transitions, *((k,) for k in group.transitions)]
                for reach in reaches if shape.clock else ():
                    ratio, key = Ratio("", Group("", reach, ""), "", []), (reach, shape.spec.clock)
                    events[key] = np.histogram(fit._events(ratio, shape), BINS, shape.spec.span)
                    quartiles[key] = fit._event_quartiles(ratio, shape)
        whole = fit._intensities()
        return cls(
            data.graph,
            data.unit,
            data.clock_definitions,
            whole.follow_up,
            whole.refinement,
            size_text(data),
            pieces,
            events,
            quartiles,
        )

    @property
    def clocks(self) -> tuple[str, ...]:
        return tuple(self.clock_definitions)

    def clock_unit(self, clock: str) -> str | None:
        return self.clock_definitions[clock].unit

    def clock_origin(self, clock: str) -> str:
        return self.clock_definitions[clock].origin


class ModelWithoutData(Printable):
    """The frozen model. `replace(data=...)` makes a whole `Model` of it on other data."""

    _is_extended = False

    def __init__(self, kind: Any, data: Aggregates, effects: Any, baseline: Any) -> None:
        self._kind, self.data, self.effects, self.baseline = kind, data, effects, baseline
        layout = Layout(data.graph, effects, baseline)
        self.design = SimpleNamespace(layout=layout, parameters=layout.parameters, curves=())

    def replace(self, *, data: Histories | None = None, visits: Any = None, **changes: Any) -> Any:
        if data is None:
            refuse("A model with other terms")
        if (data.graph, data.unit) != (self.data.graph, self.data.unit):
            raise ModelError(
                f"The new data must have the same graph, and time in {self.data.unit}."
            )
        stated = dict(effects=with_visits(self.effects, visits), baseline=self.baseline)
        return self._kind(data, **stated | changes)

    def fit(self, *arguments: Any, **options: Any) -> NoReturn:
        refuse("Refitting")

    mle = freeze = fit

    def prior(self, *arguments: Any, **options: Any) -> NoReturn:
        refuse("Drawing from the prior")

    def _sections(self) -> list[Section]:
        return describe(self.design.layout, self.data, self.data.size)  # type: ignore[arg-type]


class FitWithoutData(Fit):
    """A fit that was saved with `data=False`. It gives tables and predictions."""

    model: Any

    def frailties(self, **options: Any) -> NoReturn:
        refuse("Each cluster's frailty")

    def _subjects(self, use: str) -> NoReturn:
        refuse(use)

    def _cohort(self) -> None:
        return None

    def _data_text(self) -> str:
        return f"{self.model.data.size} (not held)"

    def _fitted(self, theta: np.ndarray, shape: tuple[int, ...], seed: Any, **more: Any) -> Any:
        data: Aggregates = self.model.data
        about = self._layout, data.unit, data.clock_definitions, data.follow_up
        draws = np.arange(len(theta))
        return FittedIntensities(*about, shape, draws, theta, refinement=data.refinement, **more)

    def _default_times(
        self, transition: TransitionLayout, stratum: int, clock: str, span: tuple[float, float]
    ) -> dict[str, Any]:
        if not transition.is_stepwise(clock):
            return super()._default_times(transition, stratum, clock, span)
        key = transition.index, stratum, clock
        return dict(self.model.data.pieces.get(key) or refuse(f"A table along {clock!r}"))

    def _events(self, ratio: Ratio, shape: Shape) -> np.ndarray:
        counts, edges = self.model.data.events[ratio.group.transitions, shape.spec.clock]
        return np.repeat((edges[:-1] + edges[1:]) / 2, counts)

    def _event_quartiles(self, ratio: Ratio, shape: Shape) -> np.ndarray:
        return np.asarray(self.model.data.quartiles[ratio.group.transitions, shape.spec.clock])
