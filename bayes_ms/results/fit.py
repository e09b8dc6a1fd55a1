"""Draws from the posterior, or from the prior."""

from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from bayes_ms.data.histories import Histories
from bayes_ms.design.effects import coefficient_label
from bayes_ms.design.fitted import FittedIntensities
from bayes_ms.design.frailties import PARTIAL, SD
from bayes_ms.display import Printable, Section
from bayes_ms.errors import ModelError
from bayes_ms.results.assessing import Assessing
from bayes_ms.results.convergence import Convergence
from bayes_ms.results.description import size_text
from bayes_ms.results.dynamic import Dynamic
from bayes_ms.results.markers import correlation_table
from bayes_ms.results.rates import Rates
from bayes_ms.results.ratios import Ratios
from bayes_ms.results.values import Draws

if TYPE_CHECKING:
    import xarray as xr

    from bayes_ms.model import Model

POOLED = ("pooled_common", "pooled_source", "spread_between_sources", "spread_within_source")


class Sampled(Ratios, Rates, Dynamic, Printable):
    """Draws in one group of `idata`, an xarray DataTree that ArviZ takes as it is."""

    _group: str

    def __init__(self, model: "Model", idata: "xr.DataTree") -> None:
        self.model, self.idata = model, idata

    def pooling(self, *, level: float = 0.95, interval: str = "eti") -> pd.DataFrame:
        """The upper levels of pooled effects: means over all and by source state, and spreads."""
        if POOLED[0] not in self.idata[self._group]:
            raise ModelError("No effect has by='pooled'.")
        tables = {name: self._table(name, level, interval) for name in POOLED}
        return pd.concat(tables, names=["quantity", "label"])

    def frailty_spreads(self, *, level: float = 0.95, interval: str = "eti") -> pd.DataFrame:
        """The standard deviations of the log frailties, and their correlations."""
        frailties, tables = self._layout.frailties, {"sd": self._frailty_table(SD, level, interval)}
        tables |= correlation_table(frailties.covariances, self._frailty_root, level, interval)
        return pd.concat(tables, names=["quantity", "label"])

    def frailties(self, *, level: float = 0.95, interval: str = "eti") -> pd.DataFrame:
        """Each cluster's log frailty."""
        return self._frailty_table("frailty", level, interval)

    def _frailty_table(self, name: str, level: float, interval: str) -> pd.DataFrame:
        if not self._layout.frailties.blocks:
            raise ModelError("The model has no Frailty.")
        return self._table(name, level, interval)

    def _table(self, name: str, level: float, interval: str) -> pd.DataFrame:
        labels = pd.Index(self.model.design.parameters.labels[name], name="label")
        return Draws(self._flat(name).T).table(level, interval).set_axis(labels)

    def _flat(self, *names: str) -> np.ndarray:
        """These quantities side by side, with a row for each draw."""
        group = self.idata[self._group]
        n = group.sizes["chain"] * group.sizes["draw"]
        return np.hstack(
            [np.empty((n, 0)), *(group[name].to_numpy().reshape(n, -1) for name in names)]
        )

    @cached_property
    def _theta(self) -> Draws:
        return Draws(np.ascontiguousarray(self._flat(*self._layout.parameters.structure.theta).T))

    @property
    def _frailty_root(self) -> np.ndarray:
        names = [name for name in (SD, PARTIAL) if name in self._layout.parameters.labels]
        return self._layout.frailties.root({name: self._flat(name) for name in names})

    def _upper_level(self, term: str, group: str) -> Draws | None:
        label = coefficient_label(term, group)
        for name in POOLED[:2]:
            if label in (labels := self._layout.parameters.labels.get(name, [])):
                return Draws(self._flat(name).T[[labels.index(label)]])
        return None

    def _intensities(self) -> FittedIntensities:
        group, layout, more = self.idata[self._group], self._layout, dict[str, Any]()
        theta = self._theta.values.T
        if layout.frailties.blocks:
            more["frailty_root"] = layout.frailties.by_transition(self._frailty_root)
            if any(transition.cox for transition in layout.transitions):
                theta = np.hstack([theta, self._flat("frailty")])
        shape, seed = (group.sizes["chain"], group.sizes["draw"]), int(group.attrs["random_seed"])
        return self._fitted(theta, shape, seed, **more)

    def _summary(self) -> list[Section]:
        layout = self._layout
        return [
            (
                "Hazard ratios, with 95% equal-tailed intervals",
                [self.hazard_ratios()] if layout.effects else [],
            ),
            ("Markers", [self.marker_parameters()] if layout.markers else []),
            ("Frailties", [self.frailty_spreads()] if layout.frailties.blocks else []),
        ]

    def _size(self) -> str:
        sizes = self.idata[self._group].sizes
        return f"{sizes['chain']} x {sizes['draw']:,} draws"


class PriorDraws(Sampled):
    """What `Model.prior()` returns: the tables, plots and predictions of a fit, before the data."""

    _group = "prior"

    def _intensities(self) -> FittedIntensities:
        if any(transition.cox for transition in self._layout.transitions):
            raise ModelError(
                "A Cox baseline has no prior to predict from. Use Piecewise or Spline."
            )
        return super()._intensities()

    def _sections(self) -> list[Section]:
        return [("Prior", [self._size()]), *self._summary()]


class Fit(Assessing, Sampled):
    """What `Model.fit()` returns.

    Attributes
    ----------
    idata
        The draws, as an xarray DataTree that ArviZ takes as it is.
    notes
        What rests on the prior, and any settings that the fit raised by itself.
    """

    _group = "posterior"

    def __init__(self, model: "Model", idata: "xr.DataTree", notes: list[str]) -> None:
        super().__init__(model, idata)
        self.notes = notes

    @cached_property
    def convergence(self) -> Convergence:
        """Effective sample sizes, R-hats and divergences; `.ok` says whether all is well."""
        return Convergence.of(self.idata)

    def _coefficient_columns(self, at: np.ndarray) -> dict[str, np.ndarray]:
        labels = np.array(self._layout.theta_labels, dtype=object)[at]
        table = self.convergence.table.reindex([("coefficient", text) for text in labels])
        return {str(name): column.to_numpy() for name, column in table.items()}

    def _subjects(self, use: str) -> Histories:
        """The data, for a `use` that a fit saved without them refuses by name."""
        return self.model.data

    def _data_text(self) -> str:
        return size_text(self.model.data)

    def _sections(self) -> list[Section]:
        head = (f"Fit: {self._data_text()}; {self._size()}", [str(self.convergence)])
        return [head, *self._summary(), ("Notes", self.notes)]
