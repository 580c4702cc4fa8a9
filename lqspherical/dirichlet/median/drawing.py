"""Ellipses on a grid of pairs of coordinates."""

from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from lqspherical.style import escape_mathtext, get_axes, get_line_style
from lqspherical.typing import Array, Axes

#: An array of Matplotlib axes.
type AxesGrid = NDArray[np.object_]

MAX_COLUMNS = 10
PANEL_ASPECT_RATIO = 0.8


def build_pair_grid(labels: pd.Index, ax: Axes | AxesGrid | None, width: float = 2.6) -> AxesGrid:
    """Return a lower triangle of axes, ``width`` inches each: the pair (i, j) is at [j - 1, i]."""
    import matplotlib.pyplot as plt

    if not 2 <= len(labels) <= MAX_COLUMNS:
        raise ValueError(f"A plot of pairs takes 2 to {MAX_COLUMNS} columns, not {len(labels)}.")
    size = len(labels) - 1
    if ax is None and size > 1:
        figure_size = (width * size, PANEL_ASPECT_RATIO * width * size)
        _, ax = plt.subplots(
            size, size, figsize=figure_size, sharex="col", sharey="row", layout="constrained"
        )
    grid = np.atleast_2d(np.array(get_axes(None) if ax is None else ax, dtype=object))
    if grid.shape != (size, size):
        raise ValueError(f"ax must be a {size} × {size} grid, but has shape {grid.shape}.")
    for i in range(size):
        grid[-1, i].set_xlabel(escape_mathtext(labels[i]))
        grid[i, 0].set_ylabel(escape_mathtext(labels[i + 1]))
        for unused in grid[i, i + 1 :]:
            unused.set_axis_off()
    return grid


def draw_ellipse(ax: Axes, outline: Array, center: Array, **line: object) -> None:
    """Draw an outline with a cross at its center, in the next style unless ``line`` gives one."""
    style: dict[str, Any] = get_line_style(len(ax.lines) // 2) | line
    [drawn] = ax.plot(*outline.T, **style)
    ax.plot(*center, "+", color=drawn.get_color())
