"""Curves of states or transitions against time: with bands, or stacked."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.patches import Patch

from bayes_ms.plots.style import GREY, colour, literal, one_axes, panels, with_unit

MOST_PANELS = 40
MOST_CURVES = 12


def parts(table: pd.DataFrame, level: Any, most: int) -> list[tuple[Any, pd.DataFrame]]:
    """The table by one level of its index, in its own order; whole, if it has no such level."""
    if level not in table.index.names:
        return [("", table)]
    groups = list(table.groupby(level=level, sort=False))
    if len(groups) > most:
        raise ValueError(
            f"A plot shows at most {most} of {level!r}, not {len(groups):,}. Choose some, or "
            "average over profiles with standardise()."
        )
    return groups


def label_panels(axes: np.ndarray, x: str, y: str) -> None:
    """Label every horizontal axis, and the vertical ones that begin a row."""
    for ax in axes:
        ax.set_xlabel(x)
        place = ax.get_subplotspec()
        if place is None or place.is_first_col() or ax is axes[0]:
            ax.set_ylabel(y)
        ax.spines[["top", "right"]].set_visible(False)


def add_legend(axes: np.ndarray, handles: list[Any], own_figure: bool) -> None:
    """Under a figure that the plot made, and otherwise inside the first axes."""
    if own_figure and handles:
        rows = -(-len(handles) // min(2 * len(axes) + 2, 6))
        columns, figure = -(-len(handles) // rows), axes[0].figure
        # matplotlib fills columns first, but people read rows.
        handles = [own for column in range(columns) for own in handles[column::columns]]
        figure.set_figheight(figure.get_figheight() + 0.25 * -(-len(handles) // columns))
        figure.legend(handles=handles, loc="outside lower center", ncols=columns, frameon=False)
    elif handles:
        axes[0].legend(handles=handles, frameon=False, fontsize="small")


def _in_time_order(table: pd.DataFrame) -> tuple[np.ndarray, pd.DataFrame]:
    times = table.index.get_level_values("time").to_numpy()
    order = np.argsort(times)
    return times[order], table.iloc[order]


def _shade_extrapolation(ax: Axes, table: pd.DataFrame) -> list[Patch]:
    if "extrapolated" not in table:
        return []
    times, beyond = table.index.get_level_values("time"), table["extrapolated"].to_numpy()
    edge = times.min() if beyond.all() else times[~beyond].max()
    style: dict[str, Any] = dict(facecolor="none", edgecolor=GREY, hatch="//", lw=0, alpha=0.5)
    ax.axvspan(edge, times.max(), **style)
    return [Patch(label="beyond the data", **style)]


def curves(
    table: pd.DataFrame,
    title: str,
    unit: str | None,
    neutral: float | None = None,
    ax: Any = None,
    *,
    clock: str = "time",
) -> np.ndarray:
    """`table` is indexed by any profile, time, and state. It has `estimate`, and may have `lower`
    and `upper`, `observed` and `extrapolated`."""
    by_state = parts(table, table.index.names[-1], MOST_PANELS)
    level = table.index.names[0] if table.index.nlevels > 2 else "no profiles"
    names = [name for name, _ in parts(table, level, MOST_CURVES)]
    axes, shaded = panels(ax, len(by_state)), []
    for panel, (state, rows) in zip(axes, by_state, strict=True):
        for i, (_, profile) in enumerate(parts(rows, level, MOST_CURVES)):
            times, own = _in_time_order(profile)
            sparse = len(times) < 8
            if "lower" in own and len(times) > 1:
                panel.fill_between(
                    times, own["lower"], own["upper"], color=colour(i), alpha=0.22, lw=0
                )
            elif "lower" in own:
                panel.vlines(times, own["lower"], own["upper"], color=colour(i))
            if "observed" in own:
                panel.plot(times, own["observed"], color=colour(i), lw=1.5, marker="o" * sparse)
            else:
                panel.plot(times, own["estimate"], color=colour(i), lw=1.7, marker="o" * sparse)
        if neutral is None:
            panel.set_ylim(bottom=0)
        else:
            panel.axhline(neutral, color=GREY, lw=0.8, zorder=0)
        shaded = _shade_extrapolation(panel, rows)
        panel.set_title(literal(state), fontsize="medium")
    label_panels(axes, with_unit(clock, unit), literal(title).replace(": ", ":\n"))
    handles: list[Any] = []
    if len(names) > 1 or level == "contrast":
        handles = [Line2D([], [], color=colour(i), label=literal(n)) for i, n in enumerate(names)]
    if "observed" in table:
        shade = GREY if handles else colour(0)
        handles.append(Line2D([], [], color=shade, label="data"))
        handles.append(Patch(color=shade, alpha=0.25, lw=0, label="repeats under the model"))
    add_legend(axes, handles + shaded, ax is None)
    return axes


def stacked(table: pd.DataFrame, title: str, unit: str | None, ax: Any = None) -> np.ndarray:
    """The estimates of the states piled up, with a panel for each profile."""
    profiles = parts(table, table.index.names[0], MOST_PANELS)
    alone = len(profiles) == 1 and ax is None
    axes = (
        np.array([one_axes(None, (5.5, 3.6))]) if alone else panels(ax, len(profiles), (3.8, 3.2))
    )
    handles: list[Any] = []
    for panel, (profile, rows) in zip(axes, profiles, strict=True):
        states = parts(rows, table.index.names[-1], MOST_PANELS)
        layers = [_in_time_order(own) for _, own in states]
        times, heights = layers[0][0], [own["estimate"].to_numpy() for _, own in layers]
        if len(times) < 2:
            raise ValueError("A stacked plot needs a prediction at several times.")
        handles = panel.stackplot(
            times,
            *heights,
            labels=[literal(state) for state, _ in states],
            colors=[colour(i) for i in range(len(states))],
            edgecolor="white",
            lw=0.5,
            alpha=0.9,
        )
        handles = [*handles, *_shade_extrapolation(panel, rows)]
        panel.margins(0)
        if len(profiles) > 1:
            panel.set_title(literal(profile), fontsize="medium")
    label_panels(axes, with_unit("time", unit), literal(title))
    add_legend(axes, handles, ax is None)
    return axes
