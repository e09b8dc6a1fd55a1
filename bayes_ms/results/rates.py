"""Intensities along their clocks."""

from collections.abc import Iterator, Mapping, Sequence
from functools import reduce
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from bayes_ms.data.graph import Transition
from bayes_ms.design.layout import TransitionLayout
from bayes_ms.design.shapes import Shape
from bayes_ms.display import in_order
from bayes_ms.errors import ModelError, listing, unknown
from bayes_ms.numerics.pieces import Crossings
from bayes_ms.numerics.sparse import selection
from bayes_ms.results.base import Result, checked_times
from bayes_ms.results.description import reference_text
from bayes_ms.results.ratios import curve_times, shown
from bayes_ms.results.values import Draws, Values, ratio_table
from bayes_ms.spec.sharing import positions
from bayes_ms.spec.time_functions import Piecewise, Weibull

type At = Mapping[str, Any]


class Rates(Result):
    def intensities(
        self,
        times: ArrayLike | None = None,
        *,
        on: Sequence[Transition] | None = None,
        clock: str | None = None,
        at: At | None = None,
        level: float = 0.95,
        interval: str = "eti",
        extrapolate: bool = False,
    ) -> pd.DataFrame:
        """Events per unit of time along each clock, by (transition, clock, time).

        Parameters
        ----------
        times
            Readings of the clock. By default the end of each piece, with the piece's events and
            exposure, or a fine grid where the intensity is smooth.
        on
            The transitions; by default all.
        clock
            The clock to go along; by default each of a transition's in turn.
        at
            Covariate values, a stratum, and readings of the other clocks. By default the
            reference, every stratum, and the median over the events. The column `at` states them.
        """
        used = dict.fromkeys(name for own in self._layout.transitions for name in own.shapes)
        if times is not None and clock is None and len(used) > 1:
            raise ModelError(f"Say which clock the times are on, with clock=: {listing(used)}.")
        if times is not None or clock is not None:
            clock = self._checked_clock(clock or next(iter(used), "time"))
        tables, chosen = [], positions(self._layout.graph, on)
        curves = [own for own in self._curves(at or {}) if own[0].index in chosen]
        if not curves:
            raise ModelError("on= lists no transition with an intensity. See cox_baseline().")
        for transition, stratum, index in curves:
            for name in [clock] if clock else transition.shapes or ["time"]:
                span = self._span(transition, name)
                if times is not None:
                    about = dict(time=checked_times(times, name, span, extrapolate))
                else:
                    about = self._default_times(transition, stratum, name, span)
                values, text = self._log_rate(
                    transition, stratum, name, about["time"], at or {}, extrapolate
                )
                table = values.table(level, interval, exp=True)
                tables.append(table.assign(**index, clock=name, **about, at=text))
        return _indexed(tables, "clock", "time")

    def rate_ratio(
        self,
        clock: str,
        first: float,
        second: float,
        *,
        at: At | None = None,
        level: float = 0.95,
        interval: str = "eti",
    ) -> pd.DataFrame:
        """The intensity at the first reading of a clock over that at the second, by transition.

        Other clocks and covariates are held `at` stated values, as in `intensities`.
        """
        tables = []
        for transition, stratum, index in self._curves(at or {}):
            if self._checked_clock(clock) in transition.shapes:
                times = checked_times([first, second], clock, self._span(transition, clock), False)
                values, text = self._log_rate(transition, stratum, clock, times, at or {}, False)
                table = ratio_table(values.mapped(np.array([[1.0, -1.0]])), level, interval)
                tables.append(
                    table.assign(**index, per=f"{clock} {shown(first)} vs {shown(second)}", at=text)
                )
        if not tables:
            raise ModelError(f"No intensity in this model depends on the clock {clock!r}.")
        return _indexed(tables)

    def baseline_parameters(self, *, level: float = 0.95, interval: str = "eti") -> pd.DataFrame:
        """The weights of the log baselines' time functions, such as a Gompertz slope.

        The parts of an additive baseline are left out: only their sum is identified.
        """
        layout = self._layout
        at = [
            start + i
            for own in layout.transitions
            for term in (own.terms if len(own.addends) == 1 else ())
            for start in term.starts[own.index]
            for i in range(len(term.labels))
        ]
        table: pd.DataFrame = self._theta.mapped(selection(at, layout.n_theta)).table(
            level, interval
        )
        return table.set_axis(pd.Index(layout.theta_labels, name="parameter")[at])

    def cox_baseline(self, times: ArrayLike | None = None, *, level: float = 0.95) -> pd.DataFrame:
        """The cumulative intensity of each Cox baseline at the reference, by (transition, time).

        By default it is given at the event times. It has an interval if it comes from draws.
        """
        fitted, tables = self._intensities(), []
        if fitted.jumps is None:
            raise ModelError("No transition has a Cox baseline with events. Use intensities().")
        for key, instants in fitted.jumps.times.items():
            transition = self._layout.transitions[key[0]]
            assert transition.cox is not None
            readings = np.unique(instants)
            if times is not None:
                readings = checked_times(times, transition.cox.clock, transition.cox.span, False)
            totals = np.pad(fitted.jumps.sizes(key, fitted.draws).cumsum(axis=1), ((0, 0), (1, 0)))
            reached = totals[
                :, np.searchsorted(instants, readings + 1e-10 * np.abs(readings), "right")
            ]
            table = (
                Draws(reached.T).table(level)
                if fitted.draw_shape
                else pd.DataFrame(dict(estimate=reached[0]))
            )
            tables.append(table.assign(**self._index(transition, key[1]), time=readings))
        return _indexed(tables, "time")

    def plot_intensities(
        self,
        *,
        on: Sequence[Transition] | None = None,
        clock: str | None = None,
        at: At | None = None,
        level: float = 0.95,
        log: bool = True,
        ax: Any = None,
    ) -> np.ndarray:
        """`intensities` with bands: one panel for each transition and clock."""
        from bayes_ms.plots.rates import rate_curves

        data, table = self.model.data, self.intensities(on=on, clock=clock, at=at, level=level)
        units = {name: data.clock_unit(name) for name in data.clocks}
        return rate_curves(table.reset_index(), data.unit, units, level, log, ax)

    def _checked_clock(self, clock: str) -> str:
        if clock not in self.model.data.clocks:
            raise ModelError(unknown("clock", clock, self.model.data.clocks))
        return clock

    def _index(self, transition: TransitionLayout, stratum: int) -> dict[str, str]:
        index = dict(transition=self._layout.graph.transitions[transition.index])
        if any(own.stratification[0] for own in self._layout.transitions):
            column, levels = transition.stratification
            index["stratum"] = f"{column} = {levels[stratum]}" if column else "all"
        return index

    def _curves(self, at: At) -> Iterator[tuple[TransitionLayout, int, dict[str, str]]]:
        layout = self._layout
        others = {
            name for own in layout.transitions for name in (*own.shapes, own.stratification[0])
        }
        layout.check_columns({name: value for name, value in at.items() if name not in others})
        if all(own.cox for own in layout.transitions):
            raise ModelError("A Cox baseline has jumps, not an intensity. Use cox_baseline().")
        for transition in (own for own in layout.transitions if not own.cox):
            column, levels = transition.stratification
            strata = transition.strata(pd.DataFrame([at])) if column in at else range(len(levels))
            yield from ((transition, s, self._index(transition, s)) for s in strata)

    def _span(self, transition: TransitionLayout, clock: str) -> tuple[float, float]:
        shapes = transition.shapes.get(clock) or [
            *(
                term.shapes[0]
                for term in transition.terms
                if clock == "time" and not term.shapes[0].clock
            ),
            *(shape for own in self._layout.transitions for shape in own.shapes.get(clock, ())),
        ]
        return (shapes and shapes[0].spec.span) or self._intensities().follow_up

    def _default_times(
        self, transition: TransitionLayout, stratum: int, clock: str, span: tuple[float, float]
    ) -> dict[str, Any]:
        shapes, breaks = transition.shapes.get(clock, []), transition.breaks(clock)
        if not transition.is_stepwise(clock):
            steps = np.concatenate([[], *(s.basis.breaks for s in shapes if s.basis.stepwise)])
            times = curve_times(
                span, np.r_[steps, transition.breaks(clock, 4)] if _is_spline(shapes) else steps
            )
            return dict(
                time=times[1:] if any(isinstance(s.spec, Weibull) for s in shapes) else times
            )
        pieces = Shape(Piecewise(clock, cuts=breaks.tolist(), span=span))
        edges: np.ndarray = pieces.basis.edges  # type: ignore[union-attr]
        events, exposure = np.zeros((2, len(edges) - 1))
        for curve in self.model.design.curves:
            if (curve.transition, curve.stratum) == (transition, stratum):
                own = self.model.data.readings(clock, curve.positions)
                crossings = Crossings.of(own.start, own.stop, breaks, own.tolerance)
                events[:] = np.bincount(crossings.last[curve.is_event], minlength=len(events))
                exposure = crossings.exposure()[0] / own.rate
        return dict(time=edges[1:], start=edges[:-1], events=events.astype(int), exposure=exposure)

    def _log_rate(
        self,
        transition: TransitionLayout,
        stratum: int,
        clock: str,
        times: np.ndarray,
        at: At,
        extrapolate: bool,
    ) -> tuple[Values, str]:
        """The log intensity along one clock, and words for where everything else is held."""
        held = {
            name: checked_times(
                at.get(name, shapes[0].spec.centre), name, self._span(transition, name), extrapolate
            )[0]
            for name, shapes in transition.shapes.items()
            if name != clock
        }
        readings = {clock: times} | {name: np.full(len(times), own) for name, own in held.items()}
        rows, texts = [np.empty(0)], [f"{name} = {shown(own)}" for name, own in held.items()]
        for coding in (effect.coding for effect, _ in transition.effects):
            if at.keys() & set(coding.formula.columns):
                rows.append(coding.profile(at))
                texts += [
                    f"{n} = {shown(at.get(n, coding.typical[n]))}" for n in coding.formula.columns
                ]
            else:
                rows.append(np.zeros(len(coding.labels)))
                texts.append(reference_text(coding))
        texts += [f"{effect.feature} at its reference" for effect, _ in transition.associations]
        ratio = transition.log_ratio_map(np.tile(np.concatenate(rows), (len(times), 1)), readings)
        maps = transition.baseline_maps(stratum, readings, len(times))
        addends = [self._theta.mapped(own + ratio) for own in maps]
        return reduce(lambda a, b: a.logaddexp(b), addends), ", ".join(dict.fromkeys(texts))


def _is_spline(shapes: list[Shape]) -> bool:
    return any(getattr(shape.spec, "degree", 0) for shape in shapes)


def _indexed(tables: list[pd.DataFrame], *levels: str) -> pd.DataFrame:
    table = pd.concat(tables)
    names = [name for name in ("transition", "stratum", *levels) if name in table]
    return in_order(table.set_index(names))
