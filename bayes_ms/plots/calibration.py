"""Ranks from simulation-based calibration."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from bayes_ms.plots.style import GREY, colour, literal, panels

SIZE = (3.2, 2.5)


def rank_ecdfs(
    shares: np.ndarray, curves: Mapping[Any, np.ndarray], band: Sequence[np.ndarray], ax: Any
) -> np.ndarray:
    axes = panels(ax, len(curves), SIZE)
    for panel, (key, curve) in zip(axes, curves.items(), strict=True):
        inside = ((band[0] <= curve) & (curve <= band[1])).all()
        panel.fill_between(shares, *band, color=GREY, alpha=0.25, linewidth=0)
        panel.plot(shares, curve, color=colour(0 if inside else 1))
        _label(panel, key)
    axes[0].set_ylabel("ECDF less uniform")
    return axes


def rank_histograms(
    counts: Mapping[Any, np.ndarray], band: tuple[float, float], ax: Any
) -> np.ndarray:
    axes = panels(ax, len(counts), SIZE)
    for panel, (key, own) in zip(axes, counts.items(), strict=True):
        panel.axhspan(*band, color=GREY, alpha=0.25, linewidth=0)
        panel.stairs(own, np.linspace(0, 1, len(own) + 1), fill=True, color=colour(0), alpha=0.7)
        _label(panel, key)
    axes[0].set_ylabel("Replications")
    return axes


def _label(panel: Axes, key: tuple[str, str]) -> None:
    panel.set(xlim=(0, 1), xlabel="Rank of the truth, as a share")
    panel.set_title(literal(f"{key[0].replace('_', ' ')}\n{key[1]}"), fontsize=9)
