"""What all plots share: colours, literal text, and the axes to draw on."""

import math
from collections.abc import Sequence
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import FuncFormatter, LogLocator, MaxNLocator, NullFormatter

# Okabe and Ito's palette, which colour-blind readers can tell apart.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#777777", "#F0E442")
GREY = "#888888"


def colour(i: int) -> str:
    return COLOURS[i % len(COLOURS)]


def ink() -> Any:
    """Black, or white under a dark style."""
    return plt.rcParams["text.color"]


def literal(text: object) -> str:
    """A user's text, which matplotlib must not read as mathematics or as a hidden label."""
    escaped = str(text).replace("$", r"\$")
    return f" {escaped}" if escaped.startswith("_") else escaped


def with_unit(name: str, unit: str | None) -> str:
    return literal(f"{name} ({unit})" if unit else name)


def one_axes(ax: Axes | None, size: tuple[float, float]) -> Axes:
    return plt.subplots(figsize=size, layout="constrained")[1] if ax is None else ax


def panels(
    ax: Axes | Sequence[Axes] | np.ndarray | None, n: int, size: tuple[float, float] = (3.6, 2.9)
) -> np.ndarray:
    """A flat array of n axes: those given, or else a new figure's, each of this size."""
    if ax is not None:
        given = np.asarray(ax, dtype=object).ravel()
        if len(given) < n:
            raise ValueError(f"This plot has {n} panels, but ax= holds {len(given)}.")
        return given[:n]
    rows = math.ceil(n / 4)
    columns = math.ceil(n / rows)
    figure = plt.figure(figsize=(max(size[0] * columns, 5), size[1] * rows), layout="constrained")
    return np.array([figure.add_subplot(rows, columns, i + 1) for i in range(n)])


def log_scale(ax: Axes, axis: str) -> None:
    """A log scale for what is drawn so far, labelled in plain numbers."""
    getattr(ax, f"set_{axis}scale")("log")
    low, high = getattr(ax, f"get_{axis}lim")()
    ticks = getattr(ax, f"{axis}axis")
    marks = (1,) if high > 300 * low else (1, 2, 5) if high > 12 * low else (1, 1.5, 2, 3, 5, 7)
    ticks.set_major_locator(
        LogLocator(subs=marks) if high > 3 * low else MaxNLocator(5, steps=[1, 2, 5])
    )
    ticks.set_major_formatter(FuncFormatter(lambda value, _: f"{value:g}"))
    ticks.set_minor_formatter(NullFormatter())
