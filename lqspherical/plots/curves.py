"""Posterior densities as curves, and the styles, panels and labels that go with them."""

from collections.abc import Hashable
from typing import Any

import numpy as np

from lqspherical.data.design import Design
from lqspherical.data.labels import format_labels
from lqspherical.marginal.posterior import MarginalPosterior
from lqspherical.style import escape_mathtext
from lqspherical.typing import Array, Axes, AxesArray

#: A curve covers this much of the mass, and at most so many interquartile ranges beyond them.
PLOTTED_PROBABILITY = 0.998
MAX_RANGE_IN_IQRS = 5
HISTOGRAM_DRAWS_PER_CHAIN = 25_000
GRID_POINT_COUNT = 300
#: With more rows, the cusps of the density at the data are too small to see.
MAX_PLOTTED_CUSPS = 500


def get_row_of_axes(ax: Axes | AxesArray | None, count: int, inches: tuple[float, float]) -> Any:
    """The caller's ``count`` axes, or a new row of panels of this size."""
    if ax is None:
        import matplotlib.pyplot as plt

        _, ax = plt.subplots(1, count, figsize=(count * inches[0], inches[1]), layout="constrained")
    panels = np.ravel(np.array(ax, dtype=object))
    if len(panels) != count:
        raise ValueError(f"ax must hold {count} axes, not {len(panels)}.")
    return panels


def format_q(q: float) -> str:
    return "∞" if q == np.inf else f"{q:.3g}"


def select_coefficient(design: Design, coef: Hashable | None) -> tuple[int, str]:
    """The index of the coefficient to draw, and its axis label."""
    if design.columns is None:
        if coef is not None:
            raise ValueError("coef is for a regression, and this is a sample without predictors.")
        return 0, f"μ, the location of {escape_mathtext(design.label)}"
    names = list(design.columns.names)
    if coef is None and len(names) == 1:
        coef = names[0]
    if coef not in names:
        raise ValueError(f"coef must be one of {format_labels(names)}, not {coef!r}.")
    return names.index(coef), f"coefficient of {escape_mathtext(coef)}"


def compute_plot_range(posterior: MarginalPosterior, column: int) -> Array:
    """The range that has nearly all the mass, unless the tails are very heavy."""
    limits = np.atleast_2d(posterior.interval(PLOTTED_PROBABILITY))[column]
    lower_quartile, upper_quartile = np.atleast_2d(posterior.interval(0.5))[column]
    margin = MAX_RANGE_IN_IQRS * (upper_quartile - lower_quartile)
    return np.clip(limits, lower_quartile - margin, upper_quartile + margin)


def compute_marginal_curve(
    posterior: MarginalPosterior, column: int, limits: Array
) -> tuple[Array, Array]:
    """One coefficient's density: exact if it is the only one, and otherwise a histogram."""
    y, X = posterior.design.observed
    own_limits = compute_plot_range(posterior, column)
    if X.shape[1] > 1:
        draws = posterior.sample(HISTOGRAM_DRAWS_PER_CHAIN, random_seed=0)
        beta = draws["posterior"]["beta"].to_numpy()
        return compute_histogram_curve(beta[..., column], own_limits)

    # A narrow posterior needs its own grid, and for q ≤ 1 the density has cusps at the data.
    grids = [np.linspace(lower, upper, GRID_POINT_COUNT) for lower, upper in (limits, own_limits)]
    if len(y) <= MAX_PLOTTED_CUSPS:
        is_nonzero = X[:, 0] != 0
        grids.append(y[is_nonzero] / X[is_nonzero, 0])
    grid = np.unique(np.concatenate(grids))
    grid = grid[(limits[0] <= grid) & (grid <= limits[1])]
    return grid, np.ravel(posterior.pdf(grid[:, None]))


def compute_histogram_curve(draws: Array, limits: Array) -> tuple[Array, Array]:
    """Bin centers and densities. Draws beyond the limits still count in the total."""
    bin_count = int(np.clip(1.5 * draws.size ** (1 / 3), 10, 80))
    counts, edges = np.histogram(draws, bin_count, (limits[0], limits[1]))
    return (edges[1:] + edges[:-1]) / 2, counts / (draws.size * np.diff(edges))
