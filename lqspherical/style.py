"""What all plots share. Colour is never the only cue: line styles go with it."""

import math
from typing import Any

import numpy as np

from lqspherical.typing import Axes, AxesArray

# Okabe and Ito's palette for colour-blind readers, without the yellow that projectors lose.
COLORS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000")
LINESTYLES = ("-", "--", "-.", ":", (0, (6, 1)), (0, (3, 1, 1, 1, 1, 1)), (0, (1, 3)))
MAX_PANEL_COLUMNS = 4
MIN_FIGURE_INCHES = 5


def get_line_style(index: int) -> dict[str, Any]:
    """The keyword arguments of the line with this index."""
    index %= len(COLORS)
    return {"color": COLORS[index], "linestyle": LINESTYLES[index], "linewidth": 2}


def get_axes(ax: Axes | None) -> Axes:
    """The caller's axes, or new ones."""
    if ax is None:
        import matplotlib.pyplot as plt

        _, ax = plt.subplots(figsize=(6, 4), layout="constrained")
    return ax


def create_panel_grid(
    count: int, panel_inches: tuple[float, float] = (3, 2.4), label_inches: float = 0
) -> Axes | AxesArray:
    """A new figure's axes: one, or an array of ``count``. ``label_inches`` widens the figure."""
    import matplotlib.pyplot as plt

    row_count = math.ceil(count / MAX_PANEL_COLUMNS)
    column_count = math.ceil(count / row_count)
    width = label_inches + max(panel_inches[0] * column_count, MIN_FIGURE_INCHES)
    figure = plt.figure(figsize=(width, 0.6 + panel_inches[1] * row_count), layout="constrained")
    panels = [figure.add_subplot(row_count, column_count, i + 1) for i in range(count)]
    return panels[0] if count == 1 else np.array(panels)


def escape_mathtext(text: object) -> str:
    """A user's label, which Matplotlib must not read as mathtext."""
    return str(text).replace("$", r"\$")
