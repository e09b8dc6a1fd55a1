"""Crude rates on the plane of two clocks."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.collections import PatchCollection
from matplotlib.colors import LogNorm
from matplotlib.patches import Patch, Rectangle

from bayes_ms.plots import style

# A clock's name, unit, interior cuts, and least and greatest reading.
type ClockAxis = tuple[str, str | None, np.ndarray, tuple[float, float]]

_MOST_LABELLED = 14  # bands along one side; past this the counts would not fit
_EMPTY = "#BBBBBB"


def lexis_planes(
    titles: Sequence[str],
    clocks: Sequence[ClockAxis],
    events: np.ndarray,
    rates: np.ndarray,
    unit: str | None,
    sparse: int,
    ax: Any = None,
) -> np.ndarray:
    """`events` and `rates` are by panel and by band of each clock. An empty cell's rate is NaN."""
    axes = style.panels(ax, len(titles), (4.6, 3.9))
    edges = [_edges(cuts, *span) for _, _, cuts, span in clocks]
    for panel, title, counts, rate in zip(axes, titles, events, rates, strict=True):
        _plane(panel, edges, counts, rate, sparse, unit)
        x, y = (style.with_unit(name, own) for name, own, _, _ in clocks)
        panel.set(title=style.literal(title), xlabel=x, ylabel=y)
        panel.locator_params(axis="x", nbins=5, steps=[1, 2, 5, 10])
        panel.ticklabel_format(useOffset=False)
    key = [
        Patch(facecolor=_EMPTY, label="no exposure"),
        Patch(
            facecolor="white", edgecolor=style.GREY, hatch="////", label=f"under {sparse} events"
        ),
    ]
    hint = "Numbers count events" if max(events.shape[1:]) <= _MOST_LABELLED else None
    if ax is None:
        axes[0].figure.legend(
            handles=key, loc="outside lower center", ncols=2, title=hint, frameon=False
        )
    else:
        axes[0].legend(handles=key, fontsize=7)
    return axes


def _edges(cuts: np.ndarray, low: float, high: float) -> np.ndarray:
    """The cuts, with the open outer bands closed where the data end."""
    margin = (high - low) / 25 or 1.0
    if len(cuts):
        low, high = min(low, cuts[0] - margin), max(high, cuts[-1] + margin)
    return np.array([low, *cuts, max(high, low + margin)])


def _plane(
    ax: Axes,
    edges: list[np.ndarray],
    events: np.ndarray,
    rate: np.ndarray,
    sparse: int,
    unit: str | None,
) -> None:
    x, y = edges
    # A sparse cell's rate is mostly noise, and would take up the whole scale.
    seen = rate[(rate > 0) & (events >= min(sparse, events.max()))]
    low, high = (seen.min() / 1.5, seen.max() * 1.1) if len(seen) else (0.1, 1)
    norm = LogNorm(low, high)
    colours = colormaps["YlOrRd"].with_extremes(bad=_EMPTY, under="white")
    shown = np.where(rate == 0, np.finfo(float).tiny, rate.clip(low, high))
    mesh = ax.pcolormesh(x, y, shown.T, cmap=colours, norm=norm)
    if len(seen):
        per = f"per {unit.removesuffix('s')}" if unit else "per unit of time"
        bar = ax.figure.colorbar(mesh, ax=ax, label=f"events {per}")
        style.log_scale(bar.ax, "y")
    few = [
        Rectangle((x[i], y[j]), x[i + 1] - x[i], y[j + 1] - y[j])
        for i, j in np.argwhere(~np.isnan(rate) & (events < sparse))
    ]
    hatching = PatchCollection(few, hatch="////", facecolor="none", edgecolor=style.GREY, lw=0)
    ax.add_collection(hatching, autolim=False)
    if max(events.shape) <= _MOST_LABELLED:
        for i, j in np.argwhere(~np.isnan(rate) | (events > 0)):
            dark = rate[i, j] > 0 and norm(rate[i, j]) > 0.65
            place = (x[i] + x[i + 1]) / 2, (y[j] + y[j + 1]) / 2
            ink = "white" if dark else "black"
            ax.text(*place, str(events[i, j]), ha="center", va="center", fontsize=7, color=ink)
