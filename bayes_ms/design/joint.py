"""Builds the part of the likelihood that has markers."""

from dataclasses import replace

import numpy as np
from scipy import sparse

from bayes_ms.design.curves import Curve
from bayes_ms.design.exposure import ExposureBuilder
from bayes_ms.design.marker_data import MarkerData
from bayes_ms.numerics.joint import Joint
from bayes_ms.numerics.quadrature import Grid, subdivided
from bayes_ms.numerics.sparse import Matrix, selection

ORDER = 3  # every subject pays for every node, so there are fewer than where rows merge


class JointBuilder(ExposureBuilder):
    """Puts the rows that stay longest first, so that the cells of one clock can share a panel."""

    def __init__(self, markers: MarkerData, n_theta: int, n_shared: int, refinement: int) -> None:
        super().__init__(n_theta, refinement)
        self.markers, self._n_subjects = markers, len(markers.subjects)
        self._events = sparse.csr_array((markers.layout.n_latent * self._n_subjects, n_shared))
        self._steps, self._exposures = list[tuple[int, ...]](), [np.empty(0)]
        self._n_exposures = self._first_step = 0
        self._open: tuple[Curve, np.ndarray] | None = None

    def add(self, curve: Curve) -> None:
        transition, n_latent = curve.transition, self.markers.layout.n_latent
        subjects = curve.subjects[curve.is_event]
        at_events = transition.latent_map(curve.at_events, len(subjects))
        places = (subjects[:, None] + self._n_subjects * np.arange(n_latent)).ravel()
        self._events += selection(places, self._events.shape[0]).T @ at_events

        rows = np.flatnonzero(curve.lengths > 0)
        if len(rows):
            rows = rows[np.argsort(-curve.readings["time"].stop[rows], kind="stable")]
            each = replace(
                curve,
                x=curve.x[curve.pattern],
                offsets=curve.offsets[:0],
                pattern=np.arange(len(curve.pattern)),
            )
            self._add_split(
                each, rows, {clock: self._grid(curve, rows, clock) for clock in curve.readings}
            )
            self._close()

    def finish(self) -> Joint:  # type: ignore[override]
        fields, loadings = self.panels.fields(self._node_maps), self.markers.loadings
        steps = np.array(self._steps, dtype=np.int64).reshape(-1, 4) + np.array(
            [0, self._n_nodes, 0, 0]
        )
        used = np.any(loadings, axis=0)
        used[-1, -1] = True  # so that the pairs show how many latent covariates there are
        return Joint(
            **fields | dict(tags=fields["tags"] - self._n_nodes),
            steps=steps,
            exposures=np.concatenate(self._exposures),
            mixing=self._mixing.matrix(self._n_rates, self._n_nodes),
            events=sparse.csr_array(self._events),
            pairs=np.array(np.nonzero(used), dtype=np.int64),
            loadings=np.ascontiguousarray(loadings[:, used].T),
            sums=self.markers.sums,
        )

    def _grid(self, curve: Curve, rows: np.ndarray, clock: str) -> Grid:
        grid = super()._grid(curve, rows, clock)
        if clock != "time":
            return replace(grid, order=min(grid.order, ORDER))
        # Cells that are short already are not cut again.
        longest = np.diff(self.markers.layout.breaks)[0]
        parts = np.ceil(np.diff(grid.edges) / longest - 1e-9).astype(int)
        return replace(
            grid,
            edges=subdivided(grid.edges, parts * (self.refinement if grid.order == 1 else 1)),
            order=ORDER,
        )

    def _moving_clocks(self, curve: Curve) -> set[str | None]:
        return set(curve.readings)

    def _coefficients(self, curve: Curve, readings: dict[str, np.ndarray], n: int) -> Matrix:
        return curve.transition.joint_map(readings, n)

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
        if self._open is None or not np.array_equal(self._open[1][: len(patterns)], patterns):
            self._close()
            self._open = curve, patterns
        self._steps.append((len(patterns), first_x, self._n_rates, self._n_exposures))
        self._exposures.append(exposure.ravel())
        self._n_exposures += len(patterns)
        self._mixing.add([self._n_rates], nodes.ravel(), np.ones((1, nodes.size)))
        self._n_rates += 1

    def _close(self) -> None:
        if self._open is not None:
            (curve, rows), n_steps = self._open, len(self._steps) - self._first_step
            self.panels.add(
                curve.x[rows], 0, curve.subjects[rows], np.empty(0), self._first_step, n_steps
            )
        self._open, self._first_step = None, len(self._steps)
