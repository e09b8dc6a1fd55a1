"""What a prediction returns: labelled draws, with their summaries, contrasts and plots."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from bayes_ms.data.labels import label
from bayes_ms.display import Printable, Section, in_order, number
from bayes_ms.errors import ModelError, counted, unknown
from bayes_ms.predict.arguments import interval_ends

DRAWS = ("chain", "draw")
TITLES = {
    "occupancy": "Probability of being in the state",
    "time_in_state": "Expected time in the state",
    "ever_entered": "Probability of ever entering",
    "visits": "Expected number of stays",
    "exit_risk": "Risk of leaving by the transition",
    "transitions": "Expected number of transitions",
}
_ROWS_SHOWN = 30


def summarise(values: xr.DataArray, level: float = 0.95) -> pd.DataFrame:
    """The mean, SD and equal-tailed interval over draws; without draws, the estimate alone."""
    ends = interval_ends(level)
    dims = [dim for dim in values.dims if dim not in DRAWS]
    index = pd.MultiIndex.from_product([values.indexes[dim] for dim in dims], names=dims)
    flat = values.transpose(..., *dims).to_numpy().reshape(-1, len(index))
    table = pd.DataFrame({"estimate": flat.mean(axis=0)}, index=index)
    if "draw" in values.dims:
        table["se"] = flat.std(axis=0, ddof=min(1, len(flat) - 1))
        table["lower"], table["upper"] = np.quantile(flat, ends, axis=0)
    if "extrapolated" in values.coords and values["extrapolated"].any():
        beyond = values["time"].to_numpy()[values["extrapolated"].to_numpy()]
        table["extrapolated"] = index.get_level_values("time").isin(beyond)
    return in_order(table)


@dataclass(frozen=True, eq=False, repr=False)
class Quantities(Printable):
    """The quantities of a prediction, or contrasts of them. `dataset` holds them all."""

    dataset: xr.Dataset
    title: str
    neutral: float | None = None

    @property
    def occupancy(self) -> xr.DataArray:
        """The probability of being in each state at each time."""
        return self.dataset["occupancy"]

    @property
    def time_in_state(self) -> xr.DataArray:
        """The expected time in each state between the start and each time: the restricted mean."""
        return self.dataset["time_in_state"]

    @property
    def ever_entered(self) -> xr.DataArray:
        """The probability of having been in each state since the start: cumulative incidence."""
        return self.dataset["ever_entered"]

    @property
    def visits(self) -> xr.DataArray:
        """The expected number of stays in each state, counting the one under way at the start."""
        return self.dataset["visits"]

    @property
    def exit_risk(self) -> xr.DataArray:
        """The probability that the stay under way at the start has ended by each transition."""
        return self.dataset["exit_risk"]

    @property
    def transitions(self) -> xr.DataArray:
        """The expected number of each transition since the start."""
        return self.dataset["transitions"]

    @property
    def error(self) -> float:
        """The solver's estimated bound on its error in a probability; 0 where it is exact."""
        return float(self.dataset.attrs["error"])

    def _quantity(self, name: str) -> xr.DataArray:
        if name not in TITLES:
            raise ModelError(unknown("quantity", name, TITLES))
        return self.dataset[name]

    def summary(self, quantity: str = "occupancy", *, level: float = 0.95) -> pd.DataFrame:
        """A table of one quantity: its mean over draws, SD and equal-tailed interval."""
        return summarise(self._quantity(quantity), level)

    def plot(
        self,
        quantity: str = "occupancy",
        *,
        kind: str = "curves",
        states: Sequence[object] | str | None = None,
        level: float = 0.95,
        ax: Any = None,
    ) -> np.ndarray:
        """Plot a quantity against time, and return the axes.

        `kind="curves"` has a panel for each state, with a curve and band for each profile.
        `kind="stacked"` has a panel for each profile. `states` picks and orders the states, or the
        transitions.
        """
        from bayes_ms.plots import probabilities

        if kind not in ("curves", "stacked"):
            raise ModelError(unknown("kind of plot", kind, ["curves", "stacked"]))
        if kind == "stacked" and self.neutral is not None:
            raise ModelError("Contrasts do not stack. Use kind='curves'.")
        values = Quantities._quantity(self, quantity)
        last = str(values.dims[-1])
        if states is not None:
            chosen = [label(s) for s in ([states] if isinstance(states, str) else states)]
            for name in set(chosen) - set(values.indexes[last]):
                raise ModelError(unknown(last, name, values.indexes[last]))
            values = values.sel({last: chosen})
        elif quantity == "exit_risk":
            values = values.sel({last: (values != (self.neutral or 0)).any(values.dims[:-1])})
        unit, title = self.dataset.attrs["unit"], TITLES[quantity]
        if self.neutral is not None:
            title = f"{'Ratio' if self.neutral else 'Difference'}: {title.lower()}"
        if quantity == "time_in_state" and unit and not self.neutral:
            title += f" ({unit})"
        table = summarise(values, level)
        if kind == "stacked":
            return probabilities.stacked(table, title, unit, ax)
        return probabilities.curves(table, title, unit, self.neutral, ax)

    def _sections(self) -> list[Section]:
        sizes, attrs = self.dataset.sizes, self.dataset.attrs
        rows = str(self.occupancy.dims[-3])
        draws = sizes.get("chain", 0) * sizes.get("draw", 0)
        lines = [
            f"From time {number(attrs['start'])}; {counted(sizes[rows], rows)}, "
            f"{counted(sizes['time'], 'time')}, {counted(draws, 'draw') if draws else 'no draws'}.",
            f"Estimated numerical error under {self.error:.1g}."
            if self.error
            else "Solved exactly.",
            *([f"Extrapolated. {attrs['beyond']}"] if attrs["beyond"] else []),
            f"Quantities: {', '.join(TITLES)}.",
        ]
        each = min(sizes["time"], max(_ROWS_SHOWN // sizes[rows], 3))
        shown = np.linspace(0, sizes["time"] - 1, each).round().astype(int)
        mean = self.occupancy[..., :_ROWS_SHOWN, shown, :].mean(DRAWS if draws else ())
        index = pd.MultiIndex.from_product([mean.indexes[rows], mean.indexes["time"]])
        table = pd.DataFrame(mean.to_numpy().reshape(len(index), -1), index, mean.indexes["state"])
        more = sizes[rows] * sizes["time"] > _ROWS_SHOWN
        note = ["The rest, with intervals, is in summary()."] if more else []
        return [(self.title, lines), ("Occupancy", [table.head(_ROWS_SHOWN), *note])]


@dataclass(frozen=True, eq=False, repr=False)
class Prediction(Quantities):
    """Predicted quantities, each a DataArray (chain, draw, profile, time, state or transition).

    Point estimates have no chain and draw. A standardised one has `scenario` for `profile`.
    """

    from_state: Callable[[str], xr.DataArray] | None = field(default=None, kw_only=True)

    @cached_property
    def transition_matrix(self) -> xr.DataArray:
        """P(start, time), with the dimensions `source` and `state`. Computed when first used."""
        assert self.from_state is not None
        states = self.dataset.indexes["state"]
        rows = xr.concat([self.from_state(state) for state in states], states.rename("source"))
        return rows.transpose(..., "source", "state").rename("transition_matrix")

    def _quantity(self, name: str) -> xr.DataArray:
        return self.transition_matrix if name == "transition_matrix" else super()._quantity(name)

    def difference(self, first: object = None, second: object = None) -> Quantities:
        """`first` minus `second`, draw by draw. By default, each of the others minus the first.

        Name them by their labels, or for scenarios of one covariate by its values.
        """
        return self._contrast(first, second, "-")

    def ratio(self, first: object = None, second: object = None) -> Quantities:
        """`first` over `second`, as for `difference`. It is NaN where `second` is 0."""
        return self._contrast(first, second, "/")

    def _contrast(self, first: object, second: object, sign: str) -> Quantities:
        dim = str(self.occupancy.dims[-3])
        labels = self.dataset.indexes[dim]
        if len(labels) < 2:
            raise ModelError(f"A contrast needs two {dim}s, but this prediction has one.")
        base = 0 if second is None else self._position(second, dim)
        others = [i for i in range(len(labels)) if i != base]
        others = others if first is None else [self._position(first, dim)]
        plain = self.dataset.drop_vars([dim, "value"], errors="ignore")
        a, b = plain.isel({dim: others}), plain.isel({dim: base})
        result = (a - b if sign == "-" else a / b.where(b > 0)).rename({dim: "contrast"})
        result = result.assign_coords(
            contrast=[f"{labels[i]} {sign} {labels[base]}" for i in others]
        )
        title = "Differences" if sign == "-" else "Ratios"
        return Quantities(result.assign_attrs(self.dataset.attrs), title, float(sign == "/"))

    def _position(self, name: object, dim: str) -> int:
        for coordinate in (dim, "value"):
            if coordinate in self.dataset.coords:
                known = [label(value) for value in self.dataset[coordinate].to_numpy()]
                if label(name) in known:
                    return known.index(label(name))
        raise ModelError(unknown(dim, name, self.dataset.indexes[dim]))
