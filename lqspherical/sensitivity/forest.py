"""The forest plot of a ``Sensitivity``."""

import math
import textwrap
from typing import Any

import numpy as np
import pandas as pd

from lqspherical.style import COLORS, escape_mathtext
from lqspherical.typing import Axes, AxesArray

MAX_PANEL_COUNT = 40
MAX_COLUMN_COUNT = 4
#: A panel is 2.4 inches wide, which holds this many characters of its title.
TITLE_WIDTH = 24
MAX_TITLE_LINE_COUNT = 4


def draw_forest(
    table: pd.DataFrame, signs: pd.DataFrame, caption: str, ax: Axes | AxesArray | None
) -> AxesArray:
    """A panel for each row of ``signs``. A new figure gets the ``caption``."""
    if len(signs) > MAX_PANEL_COUNT:
        raise ValueError(f"Choose at most {MAX_PANEL_COUNT} coefficients to draw, with coef=.")
    titles = [_wrap_title(str(name)) for name in signs.index]
    if ax is None:
        title_line_count = max(title.count("\n") for title in titles) + 1
        line_count = len(table.index.unique("assumption")) + title_line_count
        panels = _create_panels(len(signs), line_count)
        caption = textwrap.fill(caption, TITLE_WIDTH * max(min(len(signs), MAX_COLUMN_COUNT), 2))
        panels[0].figure.supxlabel(escape_mathtext(caption), fontsize="medium")
    else:
        panels = np.ravel(np.array(ax, object))
    if len(panels) != len(signs):
        raise ValueError(f"ax must hold {len(signs)} axes, not {len(panels)}.")
    for panel, title, (name, verdict) in zip(panels, titles, signs.iterrows(), strict=True):
        _draw_panel(panel, table.xs(name), verdict["reverses_under"])
        panel.set_title(escape_mathtext(title), fontsize="medium")
    return panels


def _wrap_title(name: str) -> str:
    """Wrap a name. A very long one loses its middle, since names tend to differ at the end."""
    lines = textwrap.wrap(name, TITLE_WIDTH)
    if len(lines) > MAX_TITLE_LINE_COUNT:
        lines = [lines[0] + "…", *lines[1 - MAX_TITLE_LINE_COUNT :]]
    return "\n".join(lines)


def _create_panels(panel_count: int, line_count: int) -> AxesArray:
    import matplotlib.pyplot as plt

    row_count = math.ceil(panel_count / MAX_COLUMN_COUNT)
    column_count = math.ceil(panel_count / row_count)
    size = (2 + 2.4 * max(column_count, 1.7), 0.3 + row_count * (0.5 + 0.23 * line_count))
    _, grid = plt.subplots(
        row_count, column_count, figsize=size, sharey=True, squeeze=False, layout="constrained"
    )
    for unused in grid.flat[panel_count:]:
        unused.remove()
    return grid.flat[:panel_count]


def _draw_panel(ax: Axes, intervals: pd.DataFrame, reversals: list[str]) -> None:
    ax.axvline(0, color="0.4", linewidth=1)
    for position, (label, row) in enumerate(intervals.iterrows()):
        if not np.isfinite(row["lower"]):
            ax.text(
                0.5,
                position,
                "no interval" if np.isnan(row["lower"]) else "unbounded",
                transform=ax.get_yaxis_transform(),
                ha="center",
                va="center",
                style="italic",
                fontsize="small",
                bbox={"facecolor": "white", "edgecolor": "none", "pad": 1},
            )
            continue
        if label in reversals:
            style: dict[str, Any] = {"color": COLORS[1], "marker": "D"}
        elif row["lower"] > 0 or row["upper"] < 0:
            style = {"color": COLORS[0], "marker": "o"}
        else:
            style = {"color": "0.45", "marker": "o", "markerfacecolor": "white"}
        ax.hlines(position, row["lower"], row["upper"], color=style["color"], linewidth=2)
        ax.plot(row["median"], position, **style)
    ax.set_yticks(range(len(intervals)), intervals.index)
    ax.set_ylim(len(intervals) - 0.5, -0.5)
    ax.locator_params("x", nbins=3)
    ax.ticklabel_format(axis="x", scilimits=(-3, 5))
