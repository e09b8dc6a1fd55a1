"""Hazard ratios: as a forest, and along a clock."""

import re
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection

from bayes_ms.plots.style import GREY, colour, ink, literal, log_scale, one_axes, panels, with_unit

MOST_TICKS = 2_000  # of a rug, beyond which they only overlap


class RatioCurve(NamedTuple):
    title: str
    clock: str
    unit: str | None
    table: pd.DataFrame
    events: np.ndarray
    unsupported: np.ndarray


def forest(table: pd.DataFrame, level: float, ax: Axes | None) -> Axes:
    """One line for each row of `hazard_ratios`, under a heading for each term."""
    rows = table.reset_index()
    if "time" in rows:
        rows["applies_to"] += [f", at {time:g}" for time in rows["time"]]
    by_term = rows.groupby("term", sort=False)
    ax = one_axes(ax, (7.5, 1.0 + 0.23 * (len(rows) + 1.3 * by_term.ngroups)))
    groups, ticks, headings, y = list(dict.fromkeys(rows["group"])), dict[float, str](), [], 0.0
    for term, own in by_term:
        per = own["per"].iloc[0]
        headings.append(len(ticks))
        name = re.sub(r"\[T\..*?\]", "", str(term))  # `per` gives the levels
        says_it = re.search(rf"(?<!\w){re.escape(name)}(?!\w)", per)
        ticks[y] = literal(per if says_it else f"{name}: {per}")
        for row in own.to_dict("records"):
            y += 1
            ticks[y] = literal(row["applies_to"])
            shade = colour(groups.index(row["group"]) if len(groups) <= 7 else 0)
            ax.plot([row["lower"], row["upper"]], [y, y], color=shade)
            ax.plot(row["estimate"], y, "o", color=shade, markersize=5)
        y += 1.3
    ax.set_yticks(list(ticks), list(ticks.values()))
    for i in headings:
        ax.get_yticklabels()[i].set_fontweight("bold")
    ax.axvline(1, color=GREY, linewidth=0.8, zorder=0)
    ax.tick_params(axis="y", length=0, labelsize=9)
    ax.set(ylim=(y - 0.5, -0.8), xlabel=f"Hazard ratio, with {100 * level:g}% interval")
    log_scale(ax, "x")
    return ax


def ratio_curves(curves: Sequence[RatioCurve], level: float, ax: Any) -> np.ndarray:
    axes = panels(ax, len(curves), (4.2, 3.4))
    for own, curve in zip(axes, curves, strict=True):
        table, time = curve.table, curve.table["time"]
        for prefix, alpha, name in (("band_", 0.13, "simultaneous"), ("", 0.25, "pointwise")):
            limits = table[f"{prefix}lower"], table[f"{prefix}upper"]
            own.fill_between(
                time,
                *limits,
                color=colour(0),
                alpha=alpha,
                linewidth=0,
                label=f"{100 * level:g}% {name}",
            )
        own.plot(time, table["estimate"], color=colour(0))
        own.axhline(1, color=GREY, linewidth=0.8, zorder=0)
        own.margins(y=0.12)  # room for the legend and the events
        log_scale(own, "y")
        height = own.get_xaxis_transform()
        own.fill_between(
            time, 0, 1, where=curve.unsupported, transform=height, facecolor="none",
            edgecolor=GREY, alpha=0.3, hatch="////", linewidth=0, label="few events",
        )  # fmt: skip
        events = curve.events[:: 1 + len(curve.events) // MOST_TICKS]
        rug = LineCollection(
            [[(t, 0), (t, 0.04)] for t in events],
            transform=height,
            color=ink(),
            alpha=0.4,
            linewidth=0.6,
        )
        own.add_collection(rug, autolim=False)
        own.set(xlabel=with_unit(curve.clock, curve.unit), ylabel="Hazard ratio")
        own.set_title(literal(curve.title), fontsize=10)
    axes[0].legend(fontsize=7, loc="upper center", ncols=3, columnspacing=0.8, handlelength=1)
    return axes
