"""Observed against expected events, calibration, and shared against separate effects."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.lines import Line2D

from bayes_ms.display import number
from bayes_ms.plots.probabilities import MOST_CURVES, MOST_PANELS, add_legend, label_panels, parts
from bayes_ms.plots.style import GREY, colour, literal, log_scale, panels, with_unit


def events(
    table: pd.DataFrame, periods: Sequence[str], clock: str, unit: str | None, ax: Any = None
) -> np.ndarray:
    """`table` is indexed by transition, period and any group, as `EventCheck.summary` is."""
    transitions = parts(table, "transition", MOST_PANELS)
    groups = [name for name, _ in parts(table, "group", MOST_CURVES)]
    axes = panels(ax, len(transitions), (3.6, 3.2))
    for panel, (transition, rows) in zip(axes, transitions, strict=True):
        for group, own in parts(rows, "group", MOST_CURVES):
            i = groups.index(group)
            x = pd.Index(periods).get_indexer(own.index.get_level_values("period"))
            at = x + 0.6 * (i - (len(groups) - 1) / 2) / len(groups)
            ends = (own[end] / own["expected"] for end in ("lower", "upper"))
            panel.vlines(at, *ends, color=colour(i), alpha=0.3, lw=6)
            panel.plot(at, own["ratio"], "o", color=colour(i), ms=4)
        panel.axhline(1, color=GREY, lw=0.8, zorder=0)
        panel.set_xticks(range(len(periods)), periods, rotation=30, ha="right", fontsize="small")
        panel.set_xlim(-0.5, len(periods) - 0.5)
        panel.set_title(literal(transition), fontsize="medium")
    label_panels(axes, with_unit(clock, unit), "Observed / expected events")
    handles = [
        Line2D([], [], color=colour(i), marker="o", ls="", label=literal(group or "data"))
        for i, group in enumerate(groups)
    ]
    band = Line2D([], [], color=GREY, alpha=0.4, lw=6, label="range under the model")
    add_legend(axes, [*handles, band], ax is None)
    return axes


def calibration(table: pd.DataFrame, unit: str | None, ax: Any = None) -> np.ndarray:
    """`table` is indexed by time, state and bin, and has `predicted` and `observed`."""
    states = parts(table, "state", MOST_PANELS)
    times = [time for time, _ in parts(table, "time", MOST_CURVES)]
    axes = panels(ax, len(states), (3.3, 3.3))
    for panel, (state, rows) in zip(axes, states, strict=True):
        for i, (_, own) in enumerate(parts(rows, "time", MOST_CURVES)):
            panel.plot(own["predicted"], own["observed"], "o-", color=colour(i), ms=4, lw=1)
        top = min(1.08 * max(rows["predicted"].max(), rows["observed"].max(), 0.01), 1.02)
        panel.axline((0, 0), slope=1, color=GREY, lw=0.8, zorder=0)
        panel.set(xlim=(0, top), ylim=(0, top))
        panel.set_title(literal(state), fontsize="medium")
    label_panels(axes, "Predicted probability", "Observed share")
    handles = [
        Line2D([], [], color=colour(i), marker="o", label=f"at {number(time)} {unit or ''}")
        for i, time in enumerate(times)
    ]
    add_legend(axes, handles, ax is None)
    return axes


def sharing(table: pd.DataFrame, ax: Any = None) -> np.ndarray:
    """Hazard ratios indexed by term, source and transition. `shared` marks a source's own row."""
    terms = parts(table, "term", MOST_PANELS)
    height = 1.2 + 0.3 * max(len(rows) for _, rows in terms)
    axes = panels(ax, len(terms), (4.2, height))
    for panel, (term, rows) in zip(axes, terms, strict=True):
        y, shared = -np.arange(len(rows)), rows["shared"].to_numpy()
        sources = rows.index.get_level_values("source")
        for i in np.flatnonzero(shared).tolist():
            span, own = y[sources == sources[i]], rows.iloc[i]
            ends = [span.min() - 0.4, span.max() + 0.4]
            panel.fill_betweenx(ends, own["lower"], own["upper"], color=colour(1), alpha=0.15, lw=0)
        for chosen, shade, marker in ((shared, colour(1), "D"), (~shared, colour(0), "o")):
            panel.hlines(y[chosen], rows["lower"][chosen], rows["upper"][chosen], color=shade)
            panel.plot(rows["estimate"][chosen], y[chosen], marker, color=shade, ms=5)
        panel.axvline(1, color=GREY, lw=0.8, zorder=0)
        panel.set_yticks(y, [literal(name) for name in rows.index.get_level_values("transition")])
        panel.set_title(literal(term), fontsize="medium")
        if max(rows["upper"].max(), 1) > 2 * min(rows["lower"].min(), 1):
            log_scale(panel, "x")
    label_panels(axes, "Hazard ratio", "")
    handles = [
        Line2D([], [], color=colour(1), marker="D", label="shared within the source state"),
        Line2D([], [], color=colour(0), marker="o", label="destination-specific"),
    ]
    add_legend(axes, handles, ax is None)
    return axes
