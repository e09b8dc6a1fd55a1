"""Whether one model's log intensities are all among another's, over the time at risk."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse

from bayes_ms.assess.guard import subject_numbers
from bayes_ms.data.timelines import keyed
from bayes_ms.design.curves import Curve
from bayes_ms.design.model_design import Design
from bayes_ms.errors import ModelError
from bayes_ms.numerics.cells import split
from bayes_ms.numerics.sparse import Matrix, selection, summed

if TYPE_CHECKING:
    from bayes_ms.results.mle import MLE

UNEXPLAINED = 1e-9  # the share of a column's sum of squares that rounding can leave
CHUNK = 200_000


class Side(NamedTuple):
    """One model on one transition. Intervals are in order of their `subject`, then of time."""

    design: Design
    curves: list[Curve]
    positions: np.ndarray
    subject: np.ndarray

    @classmethod
    def of(cls, design: Design, name: str, ids: pd.Index) -> "Side":
        k = design.data.graph.transition_index(name)
        positions = design.data.at_risk([k])
        subject = subject_numbers(design.data, ids)[positions]
        order = np.argsort(subject, kind="stable")
        curves = [curve for curve in design.curves if curve.transition.index == k]
        return cls(design, curves, positions[order], subject[order])

    def column(self, name: str) -> np.ndarray:
        return np.asarray(self.design.data.rows[name].to_numpy()[self.positions])


def outside(smaller: "MLE", larger: "MLE") -> tuple[list[str], list[str]]:
    """The parameters of each model whose columns the other cannot reproduce.

    Both designs are read at every event, and once in each stretch on which neither has a break.
    """
    designs, maps = zip(
        *((m.model.design, m._linear.matrix) for m in (smaller, larger)), strict=True
    )
    sizes, ids = [own.shape[1] for own in maps], designs[0].data.ids
    by_transition = []
    for name in designs[0].data.graph.transitions:
        sides = [Side.of(design, name, ids) for design in designs]
        if sides[0].curves:
            by_transition.append(_products(name, sides, maps, sum(sizes)))
    # A transition's own further columns, which a Cox baseline absorbs, are projected out.
    n = sum(sizes)
    total = sum(own[:n, :n] for own in by_transition)
    left = sum(own[:n, :n] - _explained(own[n:, n:], own[n:, :n]) for own in by_transition)
    scale = np.sqrt(np.where(np.diag(total) > 0, np.diag(total), 1))
    gram, parts = left / scale / scale[:, None], (slice(sizes[0]), slice(sizes[0], n))
    found = []
    for mle, own, other in zip((smaller, larger), parts, parts[::-1], strict=True):
        rest = np.diag(gram[own, own] - _explained(gram[other, other], gram[other, own], 1.0))
        labels = mle.model.design.parameters.labels
        names = [text for variable in mle._linear.slices for text in labels[variable]]
        found.append([text for text, share in zip(names, rest, strict=True) if share > UNEXPLAINED])
    return found[0], found[1]


def _explained(gram: np.ndarray, cross: np.ndarray, size: float | None = None) -> np.ndarray:
    """The products of some columns' projections on others, whose own products are `gram`."""
    values, axes = np.linalg.eigh(gram)
    kept = values > 1e-12 * (size or values.max(initial=0))
    loadings = axes[:, kept].T @ cross / np.sqrt(values[kept])[:, None]
    return np.asarray(loadings.T @ loadings)


def _products(name: str, sides: list[Side], maps: tuple[Matrix, ...], n: int) -> np.ndarray:
    transitions = [side.curves[0].transition for side in sides]
    if len({len(own.addends) for own in transitions}) > 1:
        raise ModelError(
            f"The baselines of {name} add different numbers of parts. A part that is zero lies on "
            "the boundary, where the chi-squared reference fails. Use information_criteria or "
            "compare."
        )
    total: np.ndarray | float = 0.0
    for rows, times in _points(sides):
        both = [_log_rates(side, own, times) for side, own in zip(sides, rows, strict=True)]
        free = _absorbed(sides, rows, times)
        for ours, theirs in zip(*both, strict=True):
            joined = sparse.hstack([ours @ maps[0], theirs @ maps[1], *free], format="csr")
            total = total + (joined.T @ joined).toarray()
    return np.asarray(total) if np.ndim(total) else np.zeros((n, n))


def _points(sides: list[Side]) -> Iterator[tuple[list[np.ndarray], np.ndarray]]:
    """Each side's intervals, and times in them."""
    events = []
    for side in sides:
        to = side.design.data.graph.destination[side.curves[0].transition.index]
        events.append(np.flatnonzero(side.column("destination") == to))
    if len(events[0]):
        yield events, sides[0].column("stop")[events[0]]
    edges = np.unique(np.concatenate([own for side in sides for own in _edges(side)]))
    lengths = np.diff(edges.imag)
    wide = (np.diff(edges.real) == 0) & (lengths > 1e-8 * np.abs(edges.imag).mean())
    shares = np.random.default_rng(0).uniform(0.1, 0.9, wide.sum())
    keys = edges[:-1][wide] + 1j * shares * lengths[wide]
    stops = [keyed(side.subject, side.column("stop")) for side in sides]
    rows = [np.minimum(np.searchsorted(own, keys), len(own) - 1) for own in stops]
    inside = np.flatnonzero(sides[0].column("start")[rows[0]] < keys.imag)
    for first in range(0, len(inside), CHUNK):
        chosen = inside[first : first + CHUNK]
        yield [own[chosen] for own in rows], keys.imag[chosen]


def _edges(side: Side) -> Iterator[np.ndarray]:
    start, stop, transition = side.column("start"), side.column("stop"), side.curves[0].transition
    yield from (keyed(side.subject, start), keyed(side.subject, stop))
    for clock in transition.shapes:
        own = side.design.data.readings(clock, side.positions)
        parts = split([own.start], [own.stop], [transition.breaks(clock)], [own.tolerance])
        row = parts.row
        yield keyed(side.subject[row], start[row] + parts.end * (stop - start)[row])


def _located(side: Side, rows: np.ndarray, times: np.ndarray) -> Iterator[tuple]:
    """For each stratum: its curve, the points in it, their intervals and the clocks' readings."""
    positions, before = side.positions[rows], side.column("stop")[rows] - times
    for curve in side.curves:
        chosen = np.flatnonzero(np.isin(positions, curve.positions))
        at = np.searchsorted(curve.positions, positions[chosen])
        readings = {c: r.stop[at] - r.rate * before[chosen] for c, r in curve.readings.items()}
        yield curve, chosen, at, readings


def _log_rates(side: Side, rows: np.ndarray, times: np.ndarray) -> list[Matrix]:
    """For each addend, the weights on theta that give its log at the points."""
    by_stratum = []
    for curve, chosen, at, readings in _located(side, rows, times):
        if len(chosen):
            ratio = curve.transition.log_ratio_map(curve.x[curve.pattern[at]], readings)
            baselines = curve.transition.baseline_maps(curve.stratum, readings, len(at))
            placed = selection(chosen, len(rows)).T
            by_stratum.append([placed @ own for own in [b + ratio for b in baselines] or [ratio]])
    return [sum(own) for own in zip(*by_stratum, strict=True)]


def _absorbed(sides: list[Side], rows: list[np.ndarray], times: np.ndarray) -> list[Matrix]:
    """Functions of a Cox baseline's clock by which two codings of the same effects can differ."""
    columns = []
    for side, own in zip(sides, rows, strict=True):
        if cox := (transition := side.curves[0].transition).cox:
            for _, chosen, _, readings in _located(side, own, times):
                n, placed = len(chosen), selection(chosen, len(own)).T
                columns.append(placed @ sparse.csr_array(np.ones((n, 1))))
                columns += [
                    placed @ summed([shape.at(readings, n)], n, shape.basis.size)
                    for shape in transition.shapes[cox.clock]
                ]
    return columns
