"""Builds the integrated intensity. Intervals with equal covariates merge, and on one clock with
constant coefficients none is split at a cut."""

from collections.abc import Iterable
from dataclasses import replace

import numpy as np
import pandas as pd

from bayes_ms.design.curves import Curve
from bayes_ms.design.panels import Panels
from bayes_ms.numerics.cells import split
from bayes_ms.numerics.likelihood import Exposure
from bayes_ms.numerics.pieces import Crossings
from bayes_ms.numerics.quadrature import SMOOTH_ORDER, Grid, mean_weights
from bayes_ms.numerics.sparse import Entries, Matrix, selection

EXP_COST = 6  # an exponential costs about as much as this many columns


class ExposureBuilder:
    """`refinement` divides the cells of whatever is not stepwise into so many parts."""

    def __init__(self, n_theta: int, refinement: int) -> None:
        self.refinement, self.panels = refinement, Panels(n_theta)
        self._node_maps: list[Matrix] = []
        self._mixing = Entries()
        self._n_nodes = self._n_rates = 0

    def finish(self) -> Exposure:
        mixing = self._mixing.matrix(self._n_rates, self._n_nodes)
        return Exposure(**self.panels.fields(self._node_maps), mixing=mixing)

    def add(self, curve: Curve) -> None:
        rows = np.flatnonzero(curve.lengths > 0)
        if not len(rows):
            return
        transition = curve.transition
        grids = {clock: self._grid(curve, rows, clock) for clock in curve.readings}
        if len(grids) == 1 and not transition.varying_shapes:
            self._add_whole(curve, rows, *grids.popitem())
        else:
            self._add_split(curve, rows, grids)

    def _grid(self, curve: Curve, rows: np.ndarray, clock: str) -> Grid:
        own, breaks = curve.readings[clock], curve.transition.breaks(clock, self.refinement)
        order = 1 if curve.transition.is_stepwise(clock) else SMOOTH_ORDER
        low, high = own.start[rows].min(), own.stop[rows].max()
        return Grid.covering(low, high, breaks, order, own.tolerance)

    def _moving_clocks(self, curve: Curve) -> set[str | None]:
        """The clocks along which the coefficients change within a cell."""
        return {s.clock for s in curve.transition.varying_shapes if not s.basis.stepwise}

    def _coefficients(self, curve: Curve, readings: dict[str, np.ndarray], n: int) -> Matrix:
        return curve.transition.coefficient_map(readings, n)

    def _add_whole(self, curve: Curve, rows: np.ndarray, clock: str, grid: Grid) -> None:
        own, pattern, order = curve.readings[clock], curve.pattern[rows], grid.order
        start, stop, n_cells = own.start[rows], own.stop[rows], len(grid.nodes)
        crossings = Crossings.of(start, stop, grid.cuts, grid.tolerance)

        def weights(cell: np.ndarray, begin: np.ndarray, length: np.ndarray) -> np.ndarray:
            means = mean_weights([grid], [cell], [begin], [begin + length])
            return np.asarray(means.T * length / own.rate)

        head = weights(crossings.first, start, crossings.head)
        tail = weights(crossings.last, stop - crossings.tail, crossings.tail)
        whole = weights(np.arange(n_cells), grid.edges[:-1], np.diff(grid.edges))
        nodes = self._nodes(curve, {clock: grid.nodes.ravel()}, grid.nodes.size)
        first_x = self.panels.linear(curve.transition.coefficient_map({}, 1))
        tags, (n_patterns, n_x) = self.panels.tags(curve), curve.x.shape

        merged_cost = n_patterns * (n_x + grid.nodes.size + EXP_COST)
        if merged_cost <= len(rows) * (n_x + 2 * order + 1 + EXP_COST):
            by_node = [
                replace(crossings, head=h, tail=t, widths=w).exposure(pattern, n_patterns)
                for h, t, w in zip(head, tail, whole, strict=True)
            ]
            exposure = np.stack(by_node, axis=-1).reshape(n_patterns, -1).T
            self._panel(curve, np.arange(n_patterns), first_x, tags, exposure, nodes)
            return
        # Intervals with the same first and last cell differ only in the time that they spend there.
        for route, alike in _grouped(crossings.first * n_cells + crossings.last):
            first, last = divmod(route, n_cells)
            crossed = nodes[:, first * order : (last + 1) * order]
            mixing = np.zeros((2 * order + 1, crossed.shape[1]))
            mixing[:order, :order] = mixing[order:-1, -order:] = np.eye(order)
            mixing[-1, order:-order] = whole[:, first + 1 : last].T.ravel()
            used = (order, 2 * order, 2 * order + 1)[min(last - first, 2)]
            exposure = np.vstack([head[:, alike], tail[:, alike], np.ones(len(alike))])[:used]
            self._panel(curve, pattern[alike], first_x, tags, exposure, crossed, mixing[:used])

    def _add_split(self, curve: Curve, rows: np.ndarray, by_clock: dict[str, Grid]) -> None:
        """Each cell of the clocks' joint grid gets a panel for each value of the coefficients."""
        grids = list(by_clock.values())
        starts = [curve.readings[clock].start[rows] for clock in by_clock]
        stops = [curve.readings[clock].stop[rows] for clock in by_clock]
        segments = split(starts, stops, [g.cuts for g in grids], [g.tolerance for g in grids])
        sizes, orders = [len(g.nodes) for g in grids], [g.order for g in grids]
        cells = list(_grouped(np.ravel_multi_index(segments.pieces, sizes)))
        pieces = np.unravel_index([cell for cell, _ in cells], sizes)
        within = np.indices(orders).reshape(len(grids), -1)
        readings = {
            clock: grid.nodes[piece[:, None], node]
            for (clock, grid), piece, node in zip(by_clock.items(), pieces, within, strict=True)
        }
        n_within = within.shape[1]
        nodes = self._nodes(
            curve, {c: r.ravel() for c, r in readings.items()}, len(cells) * n_within
        )

        smooth = self._moving_clocks(curve)
        moving = within * np.array([clock in smooth for clock in by_clock])[:, None]
        sharing = [own for _, own in _grouped(np.ravel_multi_index(tuple(moving), orders))]
        at_first = {c: r[:, [own[0] for own in sharing]].ravel() for c, r in readings.items()}
        n_sets = len(cells) * len(sharing) if smooth or curve.transition.varying_shapes else 1
        coefficients = self._coefficients(curve, at_first, n_sets)
        first_x, n_x = self.panels.linear(coefficients), coefficients.shape[0] // n_sets
        tags = self.panels.tags(curve)

        for c, (_, own) in enumerate(cells):
            row, begin, end = segments.row[own], segments.begin[own], segments.end[own]
            begins, ends = (
                [a[row] + share * (b[row] - a[row]) for a, b in zip(starts, stops, strict=True)]
                for share in (begin, end)
            )
            means = mean_weights(grids, [piece[c] for piece in pieces], begins, ends)
            number, patterns = pd.factorize(curve.pattern[rows[row]])
            lengths = (end - begin) * curve.lengths[rows[row]]
            exposure = (selection(number, len(patterns), lengths).T @ means).T
            for s, chosen in enumerate(sharing):
                own_x = first_x + (c * len(sharing) + s) % n_sets * n_x
                own_nodes = nodes[:, c * n_within + chosen]
                self._panel(curve, patterns, own_x, tags, exposure[chosen], own_nodes)

    def _nodes(self, curve: Curve, readings: dict[str, np.ndarray], n: int) -> np.ndarray:
        """Add the log baseline at n readings, and give their positions: (addends, n)."""
        maps = curve.transition.baseline_maps(curve.stratum, readings, n)
        self._node_maps += maps
        self._n_nodes += len(maps) * n
        return np.arange(self._n_nodes - len(maps) * n, self._n_nodes).reshape(len(maps), n)

    def _panel(
        self,
        curve: Curve,
        patterns: np.ndarray,
        first_x: int,
        tags: np.ndarray | None,
        exposure: np.ndarray,
        nodes: np.ndarray,
        mixing: np.ndarray | None = None,
    ) -> None:
        n_rates, own_tags = len(exposure), None if tags is None else tags[patterns]
        self.panels.add(curve.x[patterns], first_x, own_tags, exposure, self._n_rates, n_rates)
        for addend in nodes:
            rates = self._n_rates + np.arange(n_rates)
            self._mixing.add(rates, addend, np.eye(n_rates) if mixing is None else mixing)
        self._n_rates += n_rates


def _grouped(keys: np.ndarray) -> Iterable[tuple[int, np.ndarray]]:
    """Each distinct key, with the positions that have it."""
    groups: dict[int, np.ndarray] = pd.Series(keys).groupby(keys).indices  # type: ignore[assignment]
    return groups.items()
