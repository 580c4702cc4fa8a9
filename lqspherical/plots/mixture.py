"""The density and the clusters of a Dirichlet process mixture."""

import numpy as np
import pandas as pd

from lqspherical.data.arguments import read_probability
from lqspherical.data.rounding import infer_resolution
from lqspherical.dirichlet.mixture.posterior import MixturePosterior
from lqspherical.style import COLORS, escape_mathtext, get_axes
from lqspherical.typing import Array, Axes

#: Grid points along each axis, for one column and for two.
CURVE_POINT_COUNT = 400
CONTOUR_POINT_COUNT = 80
#: The view holds the rows within this many interquartile ranges of the quartiles, so that an
#: outlier does not shrink the rest to a point. It has this fraction of their range on each side.
MAX_IQR_MULTIPLE = 10
MARGIN_FRACTION = 0.1
#: The fractions of the rows that the contours enclose.
CONTOUR_FRACTIONS = (0.95, 0.8, 0.5, 0.2)
#: Rows that are drawn as points. The fit uses all of them.
MAX_POINT_COUNT = 2_000
MARKERS = "os^DvPX"


def plot_mixture(fit: MixturePosterior, *, prob: float = 0.95, ax: Axes | None = None) -> Axes:
    """The posterior mean density of a mixture of one or two columns, with the rows by cluster.

    One column gets a curve with a pointwise credible band, over a histogram. Two get contours that
    enclose 20%, 50%, 80% and 95% of the rows. The legend counts any distant rows out of view.

    Parameters
    ----------
    fit : MixturePosterior
        The posterior.
    prob : float
        The probability of the band.
    ax : Axes, optional
        Where to draw.

    Examples
    --------
    >>> lq.plots.plot_mixture(lq.MixturePosterior(lq.datasets.galaxies())).get_xlabel()
    'velocity'
    """
    if not isinstance(fit, MixturePosterior):
        raise TypeError(f"fit must be a MixturePosterior, not a {type(fit).__name__}.")
    prob = read_probability(prob, "prob")
    x = fit.rows.values
    labels = [escape_mathtext(label) for label in fit.rows.columns]
    if len(labels) > 2:
        raise ValueError(
            f"plot_mixture shows one or two columns, but fit has {len(labels)}. "
            "Fit a MixturePosterior to two of them."
        )
    clusters = fit.assign_clusters().to_numpy()
    lower, upper = _compute_view_limits(x)

    ax = get_axes(ax)
    if len(labels) == 1:
        _draw_curve(ax, fit, np.linspace(lower[0], upper[0], CURVE_POINT_COUNT), prob)
        ax.set(xlabel=labels[0], ylabel="density")
        points = np.column_stack([x, np.zeros(len(x))])
    else:
        _draw_contours(ax, fit, np.linspace(lower, upper, CONTOUR_POINT_COUNT).T)
        ax.set(xlabel=labels[0], ylabel=labels[1])
        points = x

    is_visible = np.all((lower <= x) & (x <= upper), axis=1)
    _draw_clusters(ax, points[is_visible], clusters[is_visible])
    hidden_count = np.count_nonzero(~is_visible)
    ax.legend(title=f"rows out of view: {hidden_count}" if hidden_count else None, fontsize="small")
    return ax


def _compute_view_limits(x: Array) -> tuple[Array, Array]:
    first_quartile, third_quartile = np.quantile(x, [0.25, 0.75], axis=0)
    max_distance = MAX_IQR_MULTIPLE * (third_quartile - first_quartile)
    is_near = (first_quartile - max_distance <= x) & (x <= third_quartile + max_distance)
    lower = x.min(axis=0, where=is_near, initial=np.inf)
    upper = x.max(axis=0, where=is_near, initial=-np.inf)
    margin = MARGIN_FRACTION * (upper - lower)
    return lower - margin, upper + margin


def _draw_curve(ax: Axes, fit: MixturePosterior, grid: Array, prob: float) -> None:
    x = fit.rows.values[:, 0]
    edges = _compute_bin_edges(x, grid[0], grid[-1])
    # The bars are fractions of all the rows, so they stay comparable if some are out of view.
    bar_densities = np.histogram(x, edges)[0] / (len(x) * np.diff(edges))
    ax.stairs(bar_densities, edges, fill=True, color="0.88")
    density = fit.pdf(grid, prob)
    band_label = f"{100 * prob:g}% band"
    ax.fill_between(grid, density["lower"], density["upper"], alpha=0.25, lw=0, label=band_label)
    ax.plot(grid, density["mean"], color="black", label="posterior mean")
    ax.set_xlim(grid[0], grid[-1])


def _draw_contours(ax: Axes, fit: MixturePosterior, grids: Array) -> None:
    mesh = np.stack(np.meshgrid(*grids), axis=-1)
    density = fit.pdf(mesh.reshape(-1, 2))["mean"].to_numpy().reshape(mesh.shape[:2])
    row_densities = fit.pdf(_thin_rows(fit.rows.values))["mean"]
    levels = pd.Series(
        CONTOUR_FRACTIONS, np.quantile(row_densities, 1 - np.array(CONTOUR_FRACTIONS))
    )
    levels = levels[~levels.index.duplicated()]
    contours = ax.contour(*grids, density, levels=levels.index, colors="0.25", linewidths=1)
    ax.clabel(contours, fmt=levels.map("{:.0%}".format).to_dict(), fontsize="small")


def _draw_clusters(ax: Axes, points: Array, clusters: Array) -> None:
    """The largest clusters have a style each, and the rest share the last."""
    points = _thin_rows(points)
    last_style = len(MARKERS) - 1
    styles = np.minimum(_thin_rows(clusters), last_style)
    for style in np.unique(styles):
        ax.scatter(
            points[styles == style, 0],
            points[styles == style, 1],
            s=12,
            color=COLORS[style],
            marker=MARKERS[style],
            alpha=0.7,
            linewidths=0,
            clip_on=False,
            zorder=3,
            label=f"cluster {style}" if style < last_style else "other clusters",
        )


def _thin_rows(values: Array) -> Array:
    return values[:: 1 + (len(values) - 1) // MAX_POINT_COUNT]


def _compute_bin_edges(x: Array, start: float, end: float) -> Array:
    """For rounded values each bin holds whole cells, or the bars would alternate in height."""
    width = (end - start) / np.clip(3 * np.sqrt(len(x)), 10, 100)
    step = infer_resolution(x)
    if step > 0:
        width = step * np.ceil(width / step)
        start -= (start - x[0] + step / 2) % step
    return np.arange(start, end + width, width)
