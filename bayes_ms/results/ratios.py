"""Coefficients, hazard ratios and contrasts."""

from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from bayes_ms.data.graph import Transition
from bayes_ms.design.baseline_defaults import at_risk_on
from bayes_ms.design.effects import EffectLayout
from bayes_ms.design.shapes import Shape
from bayes_ms.display import in_order, number
from bayes_ms.errors import ModelError, listing, unknown
from bayes_ms.numerics.bases import Splines
from bayes_ms.numerics.sparse import selection, summed
from bayes_ms.results.base import CURVE_POINTS, Result, checked_times
from bayes_ms.results.values import Values, contrast_table, ratio_table
from bayes_ms.results.wald import COMBINATION, CONTRAST
from bayes_ms.spec.sharing import Group, make_groups, positions

if TYPE_CHECKING:
    from matplotlib.axes import Axes

FEW_EVENTS = 5
NEARBY = 0.1  # the share of a clock's span, on either side, within which events support a curve

type Delta = float | Mapping[str, float]


class Ratio(NamedTuple):
    """A log hazard ratio. Each of `parts` is an effect, a group in it and a design difference."""

    term: str
    group: Group
    per: str
    parts: list[tuple[EffectLayout, int, np.ndarray]]

    @property
    def shape(self) -> Shape | None:
        """The time function along which it changes, if any."""
        shapes = [shape for effect, g, _ in self.parts if (shape := effect.shapes[g]).clock]
        if len({shape.clock for shape in shapes}) > 1:
            raise ModelError(f"{self.term} changes along several clocks. Compare one at a time.")
        return next(iter(shapes), None)


class Ratios(Result):
    def coefficients(self, *, level: float = 0.95, interval: str = "eti") -> pd.DataFrame:
        """Log hazard ratios for one unit of each term, by (term, group).

        An effect that varies with time has a row for each weight of its time function.
        """
        index, at, applies_to = self._coefficient_rows()
        values = self._theta.mapped(selection(at, self._layout.n_theta))
        table: pd.DataFrame = values.table(level, interval)
        table = table.assign(**values.evidence(), **self._coefficient_columns(at))
        return in_order(table.assign(applies_to=applies_to).set_axis(index))

    def hazard_ratios(
        self,
        terms: str | Sequence[str] | None = None,
        *,
        on: Sequence[Transition] | None = None,
        delta: Delta = 1,
        at: Mapping[str, Any] | None = None,
        versus: Mapping[str, Any] | None = None,
        times: ArrayLike | None = None,
        level: float = 0.95,
        interval: str = "eti",
        extrapolate: bool = False,
    ) -> pd.DataFrame:
        """Ratios of intensities, by (term, group). They are not ratios of probabilities.

        Parameters
        ----------
        terms, on
            Only these terms of the formulas, and only what acts on these transitions.
        delta
            The difference in a numeric term that its ratio is for: one number, or a dict by term.
        at, versus
            In place of one row for each term, the ratio between two sets of covariate values,
            as a spline or an interaction needs. Covariates left out are at their references.
        times
            Readings of each varying effect's own clock. They add the index level `time`, and a
            band that holds at all times at once. Without them, a varying effect has a row for
            each piece, or for each quartile of its events.
        level, interval
            The interval's probability, and for draws its kind: "eti" (equal tails) or "hdi".
        extrapolate
            Whether `times` may lie beyond the data.
        """
        values, keys, about = [], [], []
        rows = self._ratio_rows(terms, on, delta, at, versus, times, extrapolate)
        for ratio, readings, index in rows:
            values.append(self._log_ratio(ratio, readings))
            bands = {} if times is None else self._along(ratio, readings, level)
            own = bands | dict(per=ratio.per, applies_to=ratio.group.applies_to) | index
            keys = list(index)
            about.append({name: np.broadcast_to(v, len(readings)) for name, v in own.items()})
        columns = {name: np.concatenate([own[name] for own in about]) for name in about[0]}
        table = ratio_table(values[0].joined(*values[1:]), level, interval)
        return in_order(table.assign(**columns).set_index(keys))

    def contrast(
        self,
        term: str,
        first: str,
        second: str,
        *,
        time: float | tuple[float, float] | None = None,
        delta: float = 1,
        level: float = 0.95,
        interval: str = "eti",
    ) -> pd.DataFrame:
        """A term's coefficient in the first group less that in the second, and the ratio of ratios.

        A transition stands for the group that it is in. An effect that varies needs a `time`; a
        pair gives the first and the second each their own, as in `("ill", "ill", time=(3, 1))`.
        """
        difference = self._difference(term, first, second, time, delta)
        return contrast_table(difference, level, interval, CONTRAST)

    def combination(
        self,
        weights: Mapping[tuple[str, str], float],
        *,
        level: float = 0.95,
        interval: str = "eti",
    ) -> pd.DataFrame:
        """A weighted sum of rows of `coefficients()`, keyed (term, group), and its exponential."""
        index, at, _ = self._coefficient_rows()
        row = np.zeros((1, self._layout.n_theta))
        for key, weight in weights.items():
            if key not in list(index):
                raise ModelError(unknown("coefficient", key, index))
            row[0, at[list(index).index(key)]] = weight
        return contrast_table(self._theta.mapped(row), level, interval, COMBINATION)

    def plot_hazard_ratios(
        self,
        terms: str | Sequence[str] | None = None,
        *,
        level: float = 0.95,
        ax: "Axes | None" = None,
        **options: Any,
    ) -> "Axes":
        """A forest plot of `hazard_ratios`, whose arguments it takes."""
        from bayes_ms.plots.ratios import forest

        return forest(self.hazard_ratios(terms, level=level, **options), level, ax)

    def plot_varying(
        self, term: str | None = None, *, delta: Delta = 1, level: float = 0.95, ax: Any = None
    ) -> np.ndarray:
        """Each varying hazard ratio along its clock, over the event times that support it."""
        from bayes_ms.plots.ratios import RatioCurve, ratio_curves

        curves = []
        for ratio in self._ratios(delta, None, None):
            if (shape := ratio.shape) and (term is None or ratio.term in self._columns(term)):
                times = curve_times(
                    shape.spec.span, shape.basis.breaks if shape.basis.stepwise else []
                )
                table = ratio_table(self._log_ratio(ratio, times), level, "eti")
                table = table.assign(time=times, **self._along(ratio, times, level))
                unit = self.model.data.clock_unit(shape.spec.clock)
                title = f"{ratio.per}\n{ratio.group.applies_to}"
                few = table["events_nearby"].to_numpy() < FEW_EVENTS
                curves.append(
                    RatioCurve(
                        title, shape.spec.clock, unit, table, self._events(ratio, shape), few
                    )
                )
        if not curves:
            raise ModelError(f"No effect{f' of {term!r}' if term else ''} has varying=.")
        return ratio_curves(curves, level, ax)

    def _ratio_rows(
        self,
        terms: str | Sequence[str] | None = None,
        on: Sequence[Transition] | None = None,
        delta: Delta = 1,
        at: Mapping[str, Any] | None = None,
        versus: Mapping[str, Any] | None = None,
        times: ArrayLike | None = None,
        extrapolate: bool = False,
    ) -> Iterator[tuple[Ratio, np.ndarray, dict[str, Any]]]:
        """Each ratio, the readings at which it is reported, and the index of those rows."""
        reach = set(positions(self._layout.graph, on))
        ratios = [r for r in self._ratios(delta, at, versus) if reach & set(r.group.transitions)]
        if terms is not None:
            if at is not None:
                raise ModelError("at= and versus= say which terms are compared. Leave terms out.")
            columns = [
                c for t in ([terms] if isinstance(terms, str) else terms) for c in self._columns(t)
            ]
            ratios = [ratio for ratio in ratios if ratio.term in columns]
        if not ratios:
            raise ModelError("None of those terms acts on those transitions.")
        for ratio in ratios:
            shape, index = ratio.shape, dict[str, Any](term=ratio.term, group=ratio.group.label)
            if times is not None:
                clock, span = (shape.spec.clock, shape.spec.span) if shape else ("time", None)
                index["time"] = readings = checked_times(times, clock, span, extrapolate)
            elif shape:
                readings, names = self._landmarks(ratio, shape)
                index["term"] = [f"{ratio.term}, {shape.clock} {name}" for name in names]
            else:
                readings = np.zeros(1)
            yield ratio, readings, index

    def _difference(self, term: str, first: str, second: str, time: Any, delta: float) -> Values:
        times = time if isinstance(time, tuple | list) else (time, time)
        a, b = (self._coefficient(term, g, t) for g, t in zip((first, second), times, strict=True))
        difference = (a - b).mapped(np.array([[delta]]))
        if difference.table(0.5)["se"].iloc[0] == 0:
            raise ModelError(f"{first!r} and {second!r} share one coefficient of {term!r}.")
        return difference

    def _coefficient_columns(self, at: np.ndarray) -> dict[str, np.ndarray]:
        """Further columns about the elements of theta at these positions."""
        return {}

    def _coefficient_rows(self) -> tuple[pd.MultiIndex, np.ndarray, list[str]]:
        rows = [
            (f"{term}, {shape.clock} {text}" if text else term, group, effect.starts[c, g] + i)
            for effect in self._layout.effects
            for c, term in enumerate(effect.coding.labels)
            for g, (group, shape) in enumerate(zip(effect.groups, effect.shapes, strict=True))
            for i, text in enumerate(shape.labels)
        ]
        keys = [(term, group.label) for term, group, _ in rows]
        index = pd.MultiIndex.from_tuples(keys, names=["term", "group"])
        return (
            index,
            np.array([at for *_, at in rows], dtype=int),
            [g.applies_to for _, g, _ in rows],
        )

    def _ratios(
        self, delta: Delta, at: Mapping[str, Any] | None, versus: Mapping[str, Any] | None
    ) -> Iterator[Ratio]:
        if not self._layout.effects:
            raise ModelError("The model has no effects, so it has no hazard ratios.")
        if at is not None or versus is not None:
            if not at or not versus or delta != 1:
                raise ModelError("Give both at= and versus=, and no delta= beside them.")
            yield from self._between(at, versus)
            return
        by_term = delta if isinstance(delta, Mapping) else {}
        deltas = {column: own for term, own in by_term.items() for column in self._columns(term)}
        for effect in self._layout.effects:
            units, labels = np.eye(len(effect.coding.labels)), effect.coding.labels
            for term, unit, (numeric, text) in zip(
                labels, units, effect.coding.differences(), strict=True
            ):
                if numeric is None and term in deltas:
                    raise ModelError(f"{term!r} compares two levels, so it takes no delta.")
                step = deltas.get(term, 1) if isinstance(delta, Mapping) or not numeric else delta
                per = f"{step:+.4g} in {numeric}{text}" if numeric else text
                for g, group in enumerate(effect.groups):
                    yield Ratio(term, group, per, [(effect, g, step * unit)])

    def _between(self, at: Mapping[str, Any], versus: Mapping[str, Any]) -> Iterator[Ratio]:
        layout, names = self._layout, [*dict.fromkeys([*at, *versus])]
        layout.check_columns({**at, **versus})
        involved = [e for e in layout.effects if set(names) & set(e.coding.formula.columns)]
        moved = {e: e.coding.profile(at) - e.coding.profile(versus) for e in involved}
        groups = involved[0].groups
        if len(involved) > 1:
            groups = make_groups(layout.graph, "transition", positions(layout.graph, None))
        columns = dict.fromkeys(name for e in involved for name in e.coding.formula.columns)
        ours, theirs = (
            {name: {**layout.typical, **own}[name] for name in columns} for own in (at, versus)
        )
        changed = [name for name in columns if ours[name] != theirs[name]]
        term = ", ".join(f"{n} {shown(ours[n])} vs {shown(theirs[n])}" for n in changed)
        held = ", ".join(f"{n} = {shown(ours[n])}" for n in columns if n not in changed)
        for group in groups:
            acting = ((effect, effect.group_of(group.transitions[0])) for effect in involved)
            if parts := [(effect, g, moved[effect]) for effect, g in acting if g is not None]:
                yield Ratio(term, group, f"{term} at {held}" if held else term, parts)

    def _log_ratio(self, ratio: Ratio, times: np.ndarray) -> Values:
        readings = {shape.spec.clock: times} if (shape := ratio.shape) else {}
        bands = [
            band._replace(values=weight * band.values)
            for effect, g, weights in ratio.parts
            for band, weight in zip(effect.at(g, readings, len(times)), weights, strict=True)
            if weight
        ]
        return self._theta.mapped(summed(bands, len(times), self._layout.n_theta))

    def _along(self, ratio: Ratio, times: np.ndarray, level: float) -> dict[str, Any]:
        """The band that holds over the whole span, whichever times are shown, and its support."""
        shape, n = ratio.shape, len(times)
        span = curve_times(shape.spec.span, shape.basis.breaks) if shape else np.empty(0)
        lower, upper = self._log_ratio(ratio, np.r_[times, span]).band(level)
        with np.errstate(over="ignore"):
            band = dict(band_lower=np.exp(lower[:n]), band_upper=np.exp(upper[:n]))
        if shape is None:
            return band | dict(events_nearby=np.nan, clock="constant")
        events, reach = self._events(ratio, shape), NEARBY * np.ptp(span)
        nearby = np.searchsorted(events, times + reach, "right") - np.searchsorted(
            events, times - reach
        )
        return band | dict(events_nearby=nearby, clock=shape.clock)

    def _events(self, ratio: Ratio, shape: Shape) -> np.ndarray:
        readings, is_event, _ = at_risk_on(
            self.model.data, ratio.group.transitions, shape.spec.clock
        )
        return np.sort(readings.stop[is_event])

    def _landmarks(self, ratio: Ratio, shape: Shape) -> tuple[np.ndarray, list[str]]:
        if isinstance(shape.basis, Splines) and shape.basis.stepwise:
            return shape.basis.positions, shape.labels
        times = self._event_quartiles(ratio, shape)
        return times, [number(time) for time in times]

    def _event_quartiles(self, ratio: Ratio, shape: Shape) -> np.ndarray:
        events = self._events(ratio, shape)
        return np.unique(
            np.quantile(events if len(events) else shape.spec.span or 0, [0.25, 0.5, 0.75])
        )

    def _columns(self, term: str) -> list[str]:
        """The design columns that a name stands for: itself, or those of a formula's term."""
        named = [
            pair
            for e in self._layout.effects
            for pair in zip(e.coding.labels, e.coding.terms, strict=True)
        ]
        if not (columns := [*dict.fromkeys(label for label, own in named if term in (label, own))]):
            raise ModelError(unknown("term", term, dict(named)))
        return columns

    def _coefficient(self, term: str, group: str, time: float | None) -> Values:
        column, *others = self._columns(term)
        if others:
            raise ModelError(
                f"{term!r} has several coefficients. Name one: {listing([column, *others])}."
            )
        ratios = [ratio for ratio in self._ratios(1, None, None) if ratio.term == column]
        names = self._layout.graph.transitions
        known = {names[k]: ratio for ratio in ratios for k in ratio.group.transitions}
        known |= {ratio.group.label: ratio for ratio in ratios}
        if str(group) not in known:
            if (upper := self._upper_level(column, str(group))) is not None:
                return upper
            raise ModelError(unknown(f"group of {term!r}", group, known))
        if (shape := known[str(group)].shape) is None:
            return self._log_ratio(known[str(group)], np.zeros(1))
        if time is None:
            raise ModelError(f"{term!r} varies along {shape.clock!r}. Say when, with time=.")
        times = checked_times(time, shape.spec.clock, shape.spec.span, False)
        return self._log_ratio(known[str(group)], times)

    def _upper_level(self, term: str, group: str) -> Values | None:
        """A pooled effect's mean in a source state, or over all."""
        return None


def curve_times(span: tuple[float, float] | None, breaks: ArrayLike) -> np.ndarray:
    """Readings across a span, with both sides of each break."""
    low, high = span or (0.0, 1.0)
    inside = np.array([b for b in np.asarray(breaks) if low < b < high])
    return np.unique(
        np.r_[np.linspace(low, high, CURVE_POINTS), inside, inside + 1e-6 * (high - low)]
    )


def shown(value: object) -> str:
    return number(value) if isinstance(value, float) else str(value)
