"""Whether draws can be trusted, in the user's terms."""

import json
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import pandas as pd

from bayes_ms.errors import INTERRUPTED, counted, listing
from bayes_ms.numerics.mixing import ess_and_r_hat

if TYPE_CHECKING:
    import xarray as xr

LEAST_ESS = 400
MOST_R_HAT = 1.01
# The parts of an additive baseline are neither identified nor reported. Their sum stands for them.
SUMMED, STANDS_FOR = "log_summed_baseline", "stands_for"
# Everything that a table can show, but for single frailties.
REPORTED = (
    "log_baseline",
    SUMMED,
    "coefficient",
    "baseline_smoothing",
    "coefficient_smoothing",
    "pooled_common",
    "pooled_source",
    "spread_between_sources",
    "spread_within_source",
    "horseshoe_global",
    "frailty_sd",
    "frailty_partial",
    "marker_coefficient",
    "marker_sigma",
    "marker_sd",
    "marker_partial",
)


@dataclass(frozen=True, eq=False)
class Convergence:
    """`table` has the bulk effective sample size and R-hat, by (quantity, label)."""

    table: pd.DataFrame
    divergences: int
    interrupted: bool = False

    @classmethod
    def of(cls, idata: "xr.DataTree") -> Self:
        posterior = idata["posterior"]
        arrays: dict[str, Any] = {n: posterior[n] for n in REPORTED if n in posterior}
        if SUMMED in arrays:
            parts = tuple(json.loads(arrays[SUMMED].attrs[STANDS_FOR]))
            for name in arrays.keys() & {"log_baseline", "baseline_smoothing"}:
                labels = arrays[name][arrays[name].dims[-1]].values.tolist()
                arrays[name] = arrays[name][..., [not text.startswith(parts) for text in labels]]
        keys = [
            (name, text)
            for name, own in arrays.items()
            for text in own[own.dims[-1]].values.tolist()
        ]
        values = np.concatenate([own.to_numpy() for own in arrays.values()], axis=-1).transpose(
            2, 0, 1
        )
        values = np.ascontiguousarray(values)
        ess, r_hat = ess_and_r_hat(values)
        moves = np.ptp(values, axis=(1, 2)) > 0
        index = pd.MultiIndex.from_tuples(keys, names=["quantity", "label"])
        table = pd.DataFrame(dict(ess_bulk=ess, r_hat=r_hat), index)
        statistics = idata.children.get("sample_stats", idata)
        diverging, interrupted = statistics.get("diverging"), INTERRUPTED in statistics.attrs
        divergences = 0 if diverging is None else int(diverging.sum())
        # A weight that is zero by construction has nothing to converge to.
        return cls(table[moves | (values[:, 0, 0] != 0)], divergences, interrupted)

    @property
    def least_ess(self) -> float:
        return float(self.table["ess_bulk"].fillna(0).min())

    @property
    def most_r_hat(self) -> float:
        return float(self.table["r_hat"].fillna(np.inf).max())

    @property
    def mixed(self) -> bool:
        return self.least_ess >= LEAST_ESS and self.most_r_hat <= MOST_R_HAT

    @property
    def ok(self) -> bool:
        return self.mixed and not (self.divergences or self.interrupted)

    def __str__(self) -> str:
        figures = (
            f"least effective sample size {self.least_ess:,.0f}, greatest R-hat "
            f"{self.most_r_hat:.3f}, {counted(self.divergences, 'divergence')}"
        )
        if self.ok:
            return f"Converged: {figures}."
        if self.interrupted:
            return f"Incomplete: sampling was interrupted. Of the draws so far: {figures}."
        text = f"Not converged: {figures}."
        if not self.mixed:
            table = self.table.sort_values("ess_bulk")
            poor = table[~((table["ess_bulk"] >= LEAST_ESS) & (table["r_hat"] <= MOST_R_HAT))]
            names = [f"{quantity.replace('_', ' ')} [{text}]" for quantity, text in poor.index]
            text += f" Poorly sampled: {listing(names, quote=False)}. Raise draws=."
        if self.divergences:
            text += " Divergences can bias the estimates. Raise target_accept=, up to 0.999."
        return text + " If it persists, use tighter priors, or share more between transitions."
