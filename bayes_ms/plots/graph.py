"""The state graph, with a count on each transition."""

from collections.abc import Sequence
from typing import cast

import numpy as np
from matplotlib.axes import Axes
from matplotlib.patches import ConnectionStyle, FancyArrowPatch, Patch
from matplotlib.path import Path

from bayes_ms.plots import style

_BENDS = (0.0, 0.12, -0.12, 0.25, -0.25, 0.4, -0.4, 0.6, -0.6)
_ALONG = np.linspace(0, 1, 41)[:, None]
_INCHES = (2.3, 1.7)  # between neighbouring states


def state_graph(
    states: Sequence[str],
    source: np.ndarray,
    destination: np.ndarray,
    events: np.ndarray,
    ax: Axes | None = None,
) -> Axes:
    """Draw states from left to right. `source` and `destination` are positions in `states`."""
    pairs = list(zip(source.tolist(), destination.tolist(), strict=True))
    place = _places(len(states), pairs)
    curves = _curves(place, pairs)
    drawn = np.vstack([place, *(_points(curve) for curve in curves)])
    low, high = drawn.min(axis=0) - (0.45, 0.3), drawn.max(axis=0) + np.array([0.45, 0.3])
    width, height = np.minimum((high - low) * _INCHES, 30)
    ax = style.one_axes(ax, (max(width, 3.0), height + 0.4))
    ax.set(xlim=(low[0], high[0]), ylim=(low[1], high[1]), title="Events by transition")
    ax.set_axis_off()

    boxes: list[Patch | None] = []
    for i, state in enumerate(states):
        fill = "#DCEBF5" if i in source else "#E4E4E4"
        box = dict(boxstyle="round,pad=0.55", facecolor=fill, edgecolor="#444444")
        x, y = place[i]
        # Boxes are drawn first, because an arrow is cut at a box's outline as last drawn.
        text = ax.text(
            x, y, style.literal(state), ha="center", va="center", bbox=box, zorder=1, color="k"
        )
        boxes.append(text.get_bbox_patch())
    for (g, h), curve, n, (x, y) in zip(pairs, curves, events, _spots(curves, place), strict=True):
        arrow = _arrow(curve, boxes[g], boxes[h], ax)
        arrow.set(color=style.colour(0) if n else style.GREY, linestyle="-" if n else ":", zorder=2)
        ax.add_patch(arrow)
        box = dict(boxstyle="round,pad=0.15", facecolor="white", edgecolor="none")
        ax.text(x, y, f"{n:,}", ha="center", va="center", fontsize=9, bbox=box, zorder=3, color="k")
    return ax


def _arrow(curve: np.ndarray, leaves: Patch | None, enters: Patch | None, ax: Axes) -> Patch:
    """An arrow along a cubic curve, from the edge of one box to that of another."""

    def connect(start: np.ndarray, end: np.ndarray, **_: object) -> Path:
        points = ax.transData.transform(_points(curve, np.linspace(0, 1, 400)[:, None]))
        outside = np.ones(len(points), dtype=bool)
        for box in filter(None, (leaves, enters)):
            low, high = box.get_window_extent().padded(1).get_points()
            outside &= ((points < low) | (points > high)).any(axis=1)
        if outside.sum() < 3:
            outside[:] = True
        # The part of a cubic curve between two of its points is the cubic with their tangents.
        i, j = np.flatnonzero(outside)[[0, -1]]
        tangent = np.gradient(points, axis=0) * (j - i) / 3
        part = [points[i], points[i] + tangent[i], points[j] - tangent[j], points[j]]
        return Path(part, [Path.MOVETO, *[Path.CURVE4] * 3])

    return FancyArrowPatch(
        tuple(curve[0]),
        tuple(curve[-1]),
        connectionstyle=cast(ConnectionStyle, connect),
        arrowstyle="-|>",
        mutation_scale=14,
        linewidth=1.2,
    )


def _places(n: int, pairs: list[tuple[int, int]]) -> np.ndarray:
    """Columns by the longest way to each state that does not close a cycle."""
    reaches = np.eye(n, dtype=bool)
    forward = []
    for g, h in pairs:
        if not reaches[h, g]:
            reaches |= np.outer(reaches[:, g], reaches[h])
            forward.append((g, h))
    column = np.zeros(n, dtype=int)
    for g, h in sorted(forward, key=lambda pair: reaches[:, pair[0]].sum()):
        column[h] = max(column[h], column[g] + 1)
    place = np.column_stack([column, np.zeros(n)])
    for c in np.unique(column):
        size = (column == c).sum()
        place[column == c, 1] = ((size - 1) / 2 - np.arange(size)) * (1.6 if size == 2 else 0.8)
    # Raise a lone state that a transition passes over, which gives illness-death its triangle.
    if len(np.unique(column)) == n:
        for g, h in forward:
            place[(column > column[g]) & (column < column[h]) & (column % 2 == 1), 1] = 0.9
    return place


def _points(curve: np.ndarray, t: np.ndarray = _ALONG) -> np.ndarray:
    weights = np.hstack([(1 - t) ** 3, 3 * t * (1 - t) ** 2, 3 * t**2 * (1 - t), t**3])
    return np.asarray(weights @ curve)


def _distance(points: np.ndarray, others: np.ndarray) -> np.ndarray:
    """From each point to the nearest of the others, in inches."""
    gaps = (points[:, None] - others) * _INCHES
    return np.asarray(np.linalg.norm(gaps, axis=2).min(axis=1, initial=np.inf))


def _curves(place: np.ndarray, pairs: list[tuple[int, int]]) -> list[np.ndarray]:
    """The straightest curve for each transition that keeps clear of the other states."""
    curves = []
    for g, h in pairs:
        if g == h:
            side = 1 if place[g, 1] >= place[:, 1].mean() else -1
            curves.append(place[g] + np.array([[0, 0], [-0.35, 0.55], [0.35, 0.55], [0, 0]]) * side)
            continue
        (dx, dy), others = place[h] - place[g], np.delete(place, [g, h], axis=0)
        straight = np.linspace(place[g], place[h], 4)
        left = np.outer([0, 2 / 3, 2 / 3, 0], [-dy, dx])
        bends = [bend for bend in _BENDS if bend > 0 or (h, g) not in pairs]
        options = [straight + bend * left for bend in bends]
        curves.append(max(options, key=lambda c: min(_distance(_points(c), others).min(), 0.5)))
    return curves


def _spots(curves: list[np.ndarray], place: np.ndarray) -> list[np.ndarray]:
    """Where each count stands: near the middle of its curve, and away from everything else."""
    lines = [_points(curve) for curve in curves]
    spots: list[np.ndarray] = []
    for i, line in enumerate(lines):
        others = np.vstack([place, *spots, *lines[:i], *lines[i + 1 :]])
        room = np.minimum(_distance(line, others), 0.3) - 0.2 * np.abs(_ALONG[:, 0] - 0.5)
        spots.append(line[10 + np.argmax(room[10:-10])])
    return spots
