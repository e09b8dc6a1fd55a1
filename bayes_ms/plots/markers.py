"""Markers: their trajectories, their checks, and what they do to an intensity."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from scipy import special

from bayes_ms.plots.style import GREY, colour, ink, literal, log_scale, panels, with_unit

MOST_POINTS = 5_000  # beyond which they only overlap


class Path(NamedTuple):
    """A trajectory's table by time, and the measurements that go with it."""

    title: str
    marker: str
    table: pd.DataFrame
    times: np.ndarray
    values: np.ndarray


def _band(ax: Axes, table: pd.DataFrame, i: int, label: str | None = None) -> None:
    ax.fill_between(
        table.index, table["lower"], table["upper"], color=colour(i), alpha=0.22, linewidth=0
    )
    ax.plot(table.index, table["estimate"], color=colour(i), label=label)


def _points(ax: Axes, x: np.ndarray, y: np.ndarray) -> None:
    step, few = 1 + len(x) // MOST_POINTS, len(x) < 100
    ax.scatter(
        x[::step],
        y[::step],
        s=16 if few else 4,
        color=ink() if few else GREY,
        alpha=1 if few else 0.35,
        linewidths=0,
    )


def paths(
    shown: Sequence[Path], unit: str | None, ax: Any, landmark: float | None = None
) -> np.ndarray:
    axes = panels(ax, len(shown), (3.8, 3.2))
    for own, path in zip(axes, shown, strict=True):
        _points(own, path.times, path.values)
        _band(own, path.table, 0)
        if landmark is not None:
            own.axvline(landmark, color=GREY, linestyle=":")
        own.set(xlabel=with_unit("time", unit), ylabel=literal(path.marker))
        own.set_title(literal(path.title), fontsize=10)
    for marker in {path.marker for path in shown}:
        alike = [own for own, path in zip(axes, shown, strict=True) if path.marker == marker]
        limits = np.array([own.get_ylim() for own in alike])
        for own in alike:
            own.set_ylim(limits.min(), limits.max())
    return axes


def association(
    table: pd.DataFrame, marker: str, reference: float, unit: str | None, ax: Any
) -> np.ndarray:
    axes = panels(ax, 3, (3.8, 3.2))
    labels = {
        "marker": ("Marker, m(t)", marker, reference),
        "association": ("Association, alpha(t)", f"Log hazard ratio for +1 in {marker}", 0),
        "multiplier": ("Both together", f"exp(alpha(t) * (m(t) {-reference:+.3g}))", 1),
    }
    for own, (quantity, (title, ylabel, neutral)) in zip(axes, labels.items(), strict=True):
        curves: Any = table.xs(quantity).groupby("group", sort=False)
        for i, (group, rows) in enumerate(curves):
            _band(own, rows.droplevel("group"), 6 if quantity == "marker" else i, literal(group))
        own.axhline(neutral, color=GREY, linewidth=0.8, zorder=0)
        own.set(xlabel=with_unit("time", unit), ylabel=literal(ylabel))
        own.set_title(title, fontsize=10)
        own.legend(fontsize=8)
    log_scale(axes[2], "y")
    return axes


def checks(
    residuals: pd.DataFrame, repeats: pd.DataFrame, marker: str, unit: str | None, ax: Any
) -> np.ndarray:
    axes = by_time, normal, quantiles = panels(ax, 3, (3.8, 3.2))
    values = residuals["residual"].to_numpy()
    _points(by_time, residuals.index.get_level_values("time").to_numpy(), values)
    by_time.axhline(0, color=colour(0))
    by_time.set(xlabel=with_unit("time", unit), ylabel="Residual, in residual SDs")
    _points(normal, special.ndtri((np.arange(len(values)) + 0.5) / len(values)), np.sort(values))
    normal.axline((0, 0), slope=values.std(), color=colour(0))
    normal.set(xlabel="Normal quantile", ylabel="Residual")
    for i, (quantile, rows) in enumerate(repeats.groupby("quantile")):
        own = rows.droplevel("quantile")
        _band(quantiles, own, i, f"{quantile:.0%}")
        quantiles.plot(own.index, own["observed"], "o", color=colour(i), markersize=4)
    quantiles.set(xlabel=with_unit("time", unit), ylabel=literal(marker))
    quantiles.set_title("Quantiles: observed and repeated", fontsize=10)
    quantiles.margins(y=0.15)
    quantiles.legend(fontsize=8, loc="upper center", ncols=3)
    return axes
