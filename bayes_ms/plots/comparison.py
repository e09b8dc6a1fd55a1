"""Models side by side: their scores, their answers, and a prior beside its posterior."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from bayes_ms.plots.style import GREY, colour, ink, literal, log_scale, panels

MOST_PANELS = 40
SHADES = dict(above=colour(1), below=colour(0), unclear=GREY)


def elpd_differences(table: pd.DataFrame, parts: pd.DataFrame, ax: Any) -> np.ndarray:
    names, transitions = list(table.index), list(parts.index.unique("transition"))
    height = 1.3 + max(0.4 * len(names), len(transitions) * (0.15 + 0.1 * len(names)))
    whole, split = axes = panels(ax, 2, (4.6, height))
    for i, name in enumerate(names):
        style = dict(fmt="o", color=colour(i - 1) if i else ink(), markersize=5)
        whole.errorbar(table["elpd_diff"].iloc[i], i, xerr=table["dse"].iloc[i], **style)
        if i:
            own, shift = parts.loc[name], 0.7 * (i / len(names) - 0.5)
            y = np.arange(len(own)) + shift
            split.errorbar(own["elpd_diff"], y, xerr=own["dse"], **style)
    for panel, labels, title in ((whole, names, "In all"), (split, transitions, "By transition")):
        _rows(panel, labels)
        panel.axvline(0, color=GREY, linewidth=0.8, zorder=0)
        panel.set(xlabel=literal(f"elpd less that of {names[0]}, ± 1 SE"), title=title)
    return axes


def sensitivity_panels(
    table: pd.DataFrame, tipping: pd.DataFrame, names: list[Any], grid: bool, ax: Any
) -> np.ndarray:
    """The first of `names` is the model as fitted. On a `grid`, the others are numbers."""
    keys = table.droplevel(0).index
    distinct = keys.unique()
    _check_panels(len(distinct), "Narrow the study with term= or quantity=.")
    size = (3.8, 3.0 if grid else 1.4 + 0.3 * len(names))
    axes = panels(ax, len(distinct), size)
    for panel, key in zip(axes, distinct, strict=True):
        own = table[keys.isin([key])]
        own, null = own.set_axis(own.index.get_level_values(0)), own["null"].iloc[0]
        if grid:
            _along_grid(panel, own, names[0], tipping["at"][tipping.index.isin([key])])
        else:
            for name, row in zip(own.index, own.to_dict("records"), strict=True):
                y, shade = names.index(name), SHADES.get(row["conclusion"], colour(0))
                panel.plot([row["lower"], row["upper"]], [y, y], color=shade)
                face = shade if row["converged"] else "none"
                panel.plot(row["estimate"], y, "o", color=shade, markerfacecolor=face)
            _rows(panel, names)
            panel.set_xlabel(_axis(null) + "\n(grey if it holds the line)" * (not np.isnan(null)))
        if not np.isnan(null):
            (panel.axhline if grid else panel.axvline)(null, color=ink(), linewidth=0.8, zorder=0)
        if null == 1 and (own["lower"] > 0).all():
            log_scale(panel, "y" if grid else "x")
        panel.set_title(_title(key), fontsize=10)
    if grid:
        axes[0].legend(fontsize=8)
    return axes


def _along_grid(panel: Axes, table: pd.DataFrame, fitted: Any, tips: pd.Series) -> None:
    own = table.drop(index=fitted, errors="ignore").sort_index()
    x = own.index.to_numpy(float)
    panel.fill_between(x, own["lower"], own["upper"], color=colour(0), alpha=0.2, linewidth=0)
    panel.plot(x, own["estimate"], "o-", color=colour(0), markersize=4)
    for estimate in table["estimate"][table.index.isin([fitted])]:
        panel.axhline(estimate, color=GREY, linestyle=":", label=literal(fitted))
    for at in tips:
        panel.axvline(at, color=colour(1), linestyle="--")
        place = dict(xycoords=panel.get_xaxis_transform(), color=colour(1), fontsize=8)
        panel.annotate(f" tips at {at:.3g}", (at, 0.03), **place)  # type: ignore[arg-type]
    if len(x) and x[0] > 0 and x[-1] > 10 * x[0]:
        log_scale(panel, "x")
    panel.set(xlabel="Alternative", ylabel=_axis(table["null"].iloc[0]))


def _axis(null: float) -> str:
    return f"{'Ratio' if null == 1 else 'Estimate'}, with its interval"


def prior_and_posterior(prior: pd.DataFrame, posterior: pd.DataFrame, ax: Any) -> np.ndarray:
    """Each table has a row of draws for each parameter."""
    _check_panels(len(prior), "Name fewer parameters.")
    axes = panels(ax, len(prior), (3.4, 2.4))
    for i, (panel, key) in enumerate(zip(axes, prior.index, strict=True)):
        before, after = prior.iloc[i].to_numpy(), posterior.iloc[i].to_numpy()
        ends = np.r_[np.quantile(before, [0.005, 0.995]), np.quantile(after, [0.001, 0.999])]
        for draws, name, shade in ((before, "prior", GREY), (after, "posterior", colour(0))):
            low, high = np.quantile(draws, [0.001, 0.999]).clip(ends.min(), ends.max())
            counts, edges = np.histogram(draws, 30, (low, high))
            density = counts / len(draws) / np.diff(edges)
            panel.stairs(density, edges, fill=True, color=shade, alpha=0.6, label=name)
        panel.set(yticks=[], xlabel=literal(key[0].replace("_", " ")))
        panel.set_title(literal(key[1]), fontsize=10)
    axes[0].legend(fontsize=8)
    return axes


def _rows(panel: Axes, labels: Sequence[object]) -> None:
    panel.set_yticks(range(len(labels)), [literal(text) for text in labels])
    panel.set_ylim(len(labels) - 0.5, -0.5)


def _title(key: object) -> str:
    return literal(" | ".join(map(str, key)) if isinstance(key, tuple) else key)


def _check_panels(n: int, remedy: str) -> None:
    if n > MOST_PANELS:
        raise ValueError(f"{n:,} panels is past the limit of {MOST_PANELS}. {remedy}")
