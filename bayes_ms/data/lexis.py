"""Events and exposure on the plane of two clocks."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from bayes_ms import limits
from bayes_ms.data.graph import Transition
from bayes_ms.data.overlap import WEAK, clock_overlap
from bayes_ms.display import Printable, Section, number
from bayes_ms.errors import DataError, listing
from bayes_ms.numerics.cells import split

if TYPE_CHECKING:
    from bayes_ms.data.histories import Histories, Readings

SPARSE = 5  # a cell with exposure and fewer events than this is sparse
_BANDS = 8
_SEGMENTS = 2_000_000  # the most that are held at once


@dataclass(frozen=True, eq=False, repr=False)
class Lexis(Printable):
    """Events and exposure by transition and two clocks.

    Attributes
    ----------
    table
        `events`, `exposure` and `rate` of every cell, empty ones too, indexed by the transition and
        a band (a, b] of each clock. Exposure is in the data's unit.
    overlap
        By transition, from 0 (the clocks coincide) to 1 (either says nothing of the other).
    cuts, units, spans
        By clock: the interior cuts, the unit, and the least and greatest reading at risk.
    """

    table: pd.DataFrame
    overlap: pd.Series
    cuts: dict[str, np.ndarray]
    units: dict[str, str | None]
    spans: dict[str, tuple[float, float]]
    unit: str | None

    def summary(self) -> pd.DataFrame:
        """By transition: events, how many cells are empty or sparse, and the overlap."""
        events, empty = self.table["events"], self.table["exposure"] == 0
        cells = dict(events=events, cells=1, empty=empty, sparse=~empty & (events < SPARSE))
        return pd.DataFrame(cells).groupby(level=0, sort=False).sum().assign(overlap=self.overlap)

    def plot(self, ax: Any = None) -> np.ndarray:
        """One panel for each transition: crude rates, with empty and sparse cells marked."""
        from bayes_ms.plots.lexis import lexis_planes

        shape = (len(self.overlap), *(len(cuts) + 1 for cuts in self.cuts.values()))
        events, rate = (self.table[name].to_numpy().reshape(shape) for name in ("events", "rate"))
        titles = [f"{name} (overlap {value:.2f})" for name, value in self.overlap.items()]
        clocks = [(c, self.units[c], self.cuts[c], self.spans[c]) for c in self.cuts]
        return lexis_planes(titles, clocks, events, rate, self.unit, SPARSE, ax)

    def _sections(self) -> list[Section]:
        cuts = [
            f"{clock}{f' ({unit})' if unit else ''} is cut at "
            f"{listing(map(number, self.cuts[clock]), quote=False, most=12) or 'no point'}."
            for clock, unit in self.units.items()
        ]
        key = f"Empty cells have no exposure; sparse ones have fewer than {SPARSE} events."
        verdicts = [
            f"{name}: the clocks coincide, so they cannot be told apart."
            if value == 0
            else f"{name}: the clocks nearly coincide, so they are hard to tell apart."
            for name, value in self.overlap.items()
            if value < WEAK
        ]
        title = f"Lexis table: {' by '.join(self.cuts)}"
        return [(title, [*cuts, self.summary(), key]), ("Overlap", verdicts)]


def lexis(
    self: "Histories",
    a: str,
    b: str,
    cuts: Mapping[str, Sequence[float]] | Sequence[Sequence[float]] | None = None,
    *,
    on: str | Iterable[Transition] | None = None,
) -> Lexis:
    """Tabulate events and exact exposure by transition and by bands of the clocks `a` and `b`.

    Parameters
    ----------
    cuts
        The interior cuts, as a dict by clock or as one list for each clock. Bands are (a, b], and
        the outer ones are open. A clock without cuts gets about eight bands at round readings.
    on
        The transitions to tabulate. By default, all of them.
    """
    if a == b:
        raise DataError(f"A Lexis table needs two different clocks. Known: {listing(self.clocks)}.")
    graph = self.graph
    named = graph.transitions if on is None else [on] if isinstance(on, str) else on
    transitions = list(dict.fromkeys(graph.transition_index(name) for name in named))
    positions = self.at_risk(transitions)
    if not len(positions):
        raise DataError("Nobody is ever at risk of those transitions.")
    readings = {clock: self.readings(clock, positions) for clock in (a, b)}
    spans = {c: (float(r.start.min()), float(r.stop.max())) for c, r in readings.items()}
    given = _stated_cuts(cuts, a, b)
    chosen = {c: given[c] if c in given else _round_cuts(*spans[c]) for c in (a, b)}
    n_cells = (len(chosen[a]) + 1) * (len(chosen[b]) + 1)
    limits.check_memory("The Lexis table", 8 * n_cells * len(transitions), "Use fewer cuts.")

    rows = self.rows.iloc[positions]
    source, destination = rows["source"].to_numpy(), rows["destination"].to_numpy()
    exposure, last_cell = _exposure(rows, list(readings.values()), list(chosen.values()))
    events = [
        np.bincount(
            last_cell[(source == graph.source[k]) & (destination == graph.destination[k])],
            minlength=n_cells,
        )
        for k in transitions
    ]
    at_risk = np.concatenate(
        [exposure.get(graph.source[k], np.zeros(n_cells)) for k in transitions]
    )
    names = pd.Index([graph.transitions[k] for k in transitions], name="transition")
    bands = [pd.IntervalIndex.from_breaks([-np.inf, *chosen[c], np.inf], name=c) for c in (a, b)]
    table = pd.DataFrame(
        dict(events=np.concatenate(events), exposure=at_risk),
        index=pd.MultiIndex.from_product([names, *bands]),
    )
    table["rate"] = table["events"] / table["exposure"].where(at_risk > 0)
    overlap = [
        clock_overlap(self, [k], a, b) if graph.source[k] in exposure else np.nan
        for k in transitions
    ]
    units = {clock: self.clock_unit(clock) for clock in (a, b)}
    return Lexis(table, pd.Series(overlap, names, name="overlap"), chosen, units, spans, self.unit)


def _exposure(
    rows: pd.DataFrame, readings: list["Readings"], cuts: list[np.ndarray]
) -> tuple[dict[int, np.ndarray], np.ndarray]:
    """The exposure in each cell by source state, and the cell in which each row ends."""
    shape = tuple(len(own) + 1 for own in cuts)
    length = rows["stop"].to_numpy() - rows["start"].to_numpy()
    exposure, last_cell = {}, np.zeros(len(rows), dtype=int)
    for state, members in rows.groupby("source").indices.items():
        total = exposure[int(state)] = np.zeros(np.prod(shape))  # type: ignore[call-overload]
        for chunk in np.array_split(members, 1 + len(members) * sum(shape) // _SEGMENTS):
            parts = split(
                [clock.start[chunk] for clock in readings],
                [clock.stop[chunk] for clock in readings],
                cuts,
                [clock.tolerance for clock in readings],
            )
            cell = np.ravel_multi_index(parts.pieces, shape)
            total += np.bincount(
                cell, (parts.end - parts.begin) * length[chunk][parts.row], len(total)
            )
            last_cell[chunk] = cell[parts.is_last]
    return exposure, last_cell


def _stated_cuts(cuts: Any, a: str, b: str) -> dict[str, np.ndarray]:
    if cuts is None:
        return {}
    if not isinstance(cuts, Mapping) and len(cuts) == 2:
        cuts = dict(zip((a, b), cuts, strict=True))
    if (
        not isinstance(cuts, Mapping)
        or set(cuts) - {a, b}
        or any(np.ndim(c) != 1 for c in cuts.values())
    ):
        raise DataError(f"Give a list of cuts by clock, as in cuts={{{a!r}: [...], {b!r}: [...]}}.")
    stated = {}
    for clock, own in cuts.items():
        limits.check_size("cuts", len(own), limits.CUTS, "Use fewer cuts.")
        stated[clock] = values = np.asarray(own)
        if (
            values.dtype.kind not in "iuf"
            or not np.isfinite(values).all()
            or (np.diff(values) <= 0).any()
        ):
            raise DataError(f"The cuts of {clock!r} must be finite numbers in increasing order.")
    return {clock: values.astype(float) for clock, values in stated.items()}


def _round_cuts(low: float, high: float) -> np.ndarray:
    if high <= low:
        return np.array([])
    rough = (high - low) / _BANDS
    widths = 10 ** np.floor(np.log10(rough)) * np.array([1, 2, 5, 10])
    width = widths[np.argmin(np.abs(np.log(widths / rough)))]
    cuts = np.arange(np.floor(low / width), high / width) * width
    cuts = np.array([float(f"{cut:.12g}") for cut in cuts])
    return np.asarray(cuts[(cuts > low + width / 10) & (cuts < high - width / 10)])
