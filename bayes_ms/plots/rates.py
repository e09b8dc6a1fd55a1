"""Intensities with their bands."""

import textwrap
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from bayes_ms.plots.style import colour, literal, log_scale, panels, with_unit


def rate_curves(
    table: pd.DataFrame,
    unit: str | None,
    clock_units: Mapping[str, str | None],
    level: float,
    log: bool,
    ax: Any,
) -> np.ndarray:
    """`table` is that of `intensities`. Rows with a `start` hold from there to their time."""
    by_panel = table.groupby(["transition", "clock"], sort=False)
    axes = panels(ax, by_panel.ngroups, (3.8, 3.2))
    per = f"per {unit.removesuffix('s')}" if unit else "per unit of time"
    # Among many panels, what they have in common is said once.
    brief = len(axes) > 4 and table["at"].nunique() == 1
    for own, ((transition, clock), rows) in zip(axes, by_panel, strict=True):
        strata = rows.groupby(rows["stratum"] if "stratum" in rows else rows["clock"], sort=False)
        for i, (stratum, curve) in enumerate(strata):
            time, values = (
                curve["time"].to_numpy(),
                curve[["estimate", "lower", "upper"]].to_numpy(),
            )
            if "start" in curve and curve["start"].notna().all():
                time, values = np.c_[curve["start"], time].ravel(), values.repeat(2, axis=0)
            own.fill_between(time, *values.T[1:], color=colour(i), alpha=0.22, linewidth=0)
            own.plot(time, values[:, 0], color=colour(i), label=literal(stratum))
        if strata.ngroups > 1:
            own.legend(fontsize=8)
        if log and rows["estimate"].notna().any():
            log_scale(own, "y")
        elif not log:
            own.set_ylim(bottom=0)
        first, at = own is axes[0] or not brief, rows["at"].iloc[0]
        held = textwrap.fill(f"at {at}", 46) if at and first else ""
        scale = ", log scale" * ("start" in rows and _spread_out(own, rows["start"], rows["time"]))
        own.set_title(literal(transition), fontsize=10, pad=6 + 9 * len(held.splitlines()))
        own.text(
            0.5, 1.015, literal(held), transform=own.transAxes, ha="center", va="bottom", fontsize=7
        )
        own.set(
            xlabel=with_unit(str(clock), clock_units[str(clock)]) + scale,
            ylabel=f"Rate {per}" + f", {100 * level:g}% interval" * first,
        )
    return axes


def _spread_out(ax: Axes, starts: pd.Series, ends: pd.Series) -> bool:
    """Use a log axis if most pieces would otherwise be too narrow to see."""
    if not (starts.min() >= 0 and 0 < ends.median() < ends.max() / 20):
        return False
    ax.set_xscale("symlog", linthresh=10 ** np.floor(np.log10(ends[ends > 0].min())), linscale=0.4)
    ax.set_xlim(starts.min(), ends.max())
    ax.xaxis.set_major_formatter("{x:g}")
    return True
