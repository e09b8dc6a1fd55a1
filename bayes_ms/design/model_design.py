"""A whole model on particular data. Theta is the layout's, followed by any frailties."""

from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from bayes_ms.data.histories import Histories
from bayes_ms.design.baseline_defaults import state_baselines
from bayes_ms.design.curves import Curve, distinct_rows
from bayes_ms.design.effect_defaults import EffectRows
from bayes_ms.design.factors import Baselines
from bayes_ms.design.frailties import STANDARD, Clusters, frailties_of, state_frailty
from bayes_ms.design.layout import Layout
from bayes_ms.spec.effects import Effect, Frailty

if TYPE_CHECKING:
    from bayes_ms.design.assembly import Assembly

OBSERVED = "events"
DIMS = {
    OBSERVED: "transition",
    "coefficient": "effect",
    "log_baseline": "piece",
    "baseline_step": "step",
    "frailty": "cluster",
    STANDARD: "cluster",
}

type Offsets = Callable[[int, np.ndarray], list[np.ndarray]]


class Design:
    def __init__(
        self, data: Histories, effects: Sequence[Effect | Frailty], baseline: Baselines
    ) -> None:
        self.data = data
        stated_baseline = state_baselines(baseline, data)
        rows = [EffectRows.of(effect, data) for effect in effects if isinstance(effect, Effect)]
        frailties = [state_frailty(e, data.graph) for e in effects if isinstance(e, Frailty)]
        self.layout = Layout(
            data.graph, [*(own.effect for own in rows), *frailties], stated_baseline
        )
        self.rows = dict(zip(self.layout.effects, rows, strict=True))
        self.clusters = Clusters(self.layout.frailties, data, self.layout.n_theta)
        self.n_theta = self.layout.n_theta + len(self.clusters.labels)
        self.parameters = self.layout.parameters
        if frailties:
            self.parameters = self.clusters.added_to(self.parameters)

    @cached_property
    def curves(self) -> list[Curve]:
        return list(self.curves_with(self.clusters.offsets))

    def assemble(self, refinement: int = 1) -> "Assembly":
        from bayes_ms.design.assembly import Assembly  # brings in Numba

        return Assembly(self.curves, self.data, self.n_theta, refinement)

    def curves_with(self, offsets: Offsets) -> Iterator[Curve]:
        """`offsets` gives, for a transition and intervals, elements of theta that they add."""
        data = self.data
        start, stop, destination = (
            data.rows[c].to_numpy() for c in ("start", "stop", "destination")
        )
        for k, transition in enumerate(self.layout.transitions):
            at_risk, column = data.at_risk([k]), transition.stratification[0]
            strata = transition.strata(
                data.values([column] if column else [], at_risk, [column or ""])
            )
            acting = [self.rows[effect] for effect, _ in transition.effects]
            for stratum in np.flatnonzero(np.bincount(strata)):
                positions = at_risk[strata == stratum]
                patterns = [rows.pattern[positions] for rows in acting]
                own_offsets = np.array(offsets(k, positions), dtype=int).reshape(-1, len(positions))
                pattern, first = distinct_rows([*patterns, *own_offsets] or [positions * 0])
                blocks = [rows.matrix[p[first]] for rows, p in zip(acting, patterns, strict=True)]
                yield Curve(
                    transition,
                    int(stratum),
                    positions,
                    destination[positions] == data.graph.destination[k],
                    (stop - start)[positions],
                    {
                        clock: data.readings(clock, positions)
                        for clock in transition.shapes or ["time"]
                    },
                    np.hstack([np.empty((len(first), 0)), *blocks]),
                    own_offsets.T[first],
                    pattern,
                )

    def dims_and_coords(self) -> tuple[dict[str, str], dict[str, list[str]]]:
        """The one labelled dimension of each variable, each quantity and the observed counts."""
        labels = self.parameters.labels | {OBSERVED: list(self.data.graph.transitions)}
        dims = {name: DIMS.get(name, f"{name}_dim") for name in labels}
        return dims, {dims[name]: own for name, own in labels.items()}

    def quantities(self, draws: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
        """What follows from the variables' draws, which are (draws, size) each."""
        values = self.parameters.evaluate(draws)
        if self.clusters.labels:
            root, maps = self.layout.frailties.root(values), self.parameters.maps
            values["frailty"] = frailties_of(
                root, draws[STANDARD], lambda name, x: x @ maps[name].T
            )
        return values
