"""Pictures of what does move the posterior: the exponent q, and a single observation."""

import dataclasses
from collections.abc import Hashable, Sequence

import numpy as np

from lqspherical.data.arguments import read_probability
from lqspherical.data.design import Design
from lqspherical.data.reader import read_design
from lqspherical.data.tables import read_vector
from lqspherical.marginal.exponent import read_exponents
from lqspherical.marginal.posterior import MarginalPosterior
from lqspherical.marginal.q_posterior import QPosterior
from lqspherical.plots.curves import (
    compute_marginal_curve,
    compute_plot_range,
    format_q,
    select_coefficient,
)
from lqspherical.style import COLORS, escape_mathtext, get_axes, get_line_style
from lqspherical.typing import Array, Axes, MissingPolicy, PriorLike, TableLike, VectorLike


def plot_q_sensitivity(
    y: str | VectorLike | Design,
    X: TableLike | None = None,
    *,
    data: TableLike | None = None,
    missing: MissingPolicy = None,
    q: float | Sequence[float] = (1, 2, 4, np.inf),
    coef: Hashable | None = None,
    prior: PriorLike = None,
    ax: Axes | None = None,
) -> Axes:
    """The posterior density of μ, or of one coefficient, at several q.

    The curves are exact for one coefficient, and histograms of 100,000 draws for more.

    Parameters
    ----------
    y
        A formula, a response, or a sample alone.
    X
        The formula's data, or the design matrix.
    data
        The formula's data, if they are not given as ``X``.
    missing
        ``"drop"`` leaves out incomplete rows, and reports them.
    q
        The exponents to compare.
    coef
        In a regression, the name of the coefficient to show.
    prior
        The prior of μ or β, as for [`MarginalPosterior`][lqspherical.MarginalPosterior].
    ax
        The axes to draw on; by default, new ones.

    Examples
    --------
    >>> ax = lq.plots.plot_q_sensitivity(lq.datasets.darwin(), q=[1, np.inf])
    >>> [line.get_label() for line in ax.lines]
    ['q = 1', 'q = ∞']
    """
    design = read_design(y, X, data=data, missing=missing)
    column, xlabel = select_coefficient(design, coef)
    posteriors = [MarginalPosterior(design, q=value, prior=prior) for value in read_exponents(q)]
    ranges = np.array([compute_plot_range(posterior, column) for posterior in posteriors])
    ax = get_axes(ax)
    for index, posterior in enumerate(posteriors):
        curve = compute_marginal_curve(posterior, column, np.array([ranges.min(), ranges.max()]))
        ax.plot(*curve, label=f"q = {format_q(posterior.q)}", **get_line_style(index))
    ax.set(xlabel=xlabel, ylabel="posterior density", ylim=(0, None))
    ax.legend(frameon=False, handlelength=3)
    return ax


def plot_q_posterior(fit: QPosterior, *, ax: Axes | None = None) -> Axes:
    """The prior and posterior of q.

    A continuous prior is drawn as a density of 1/q, on an axis that is marked in q, so that
    q = ∞ is in view and areas are probabilities. A list of values is drawn as bars.

    Parameters
    ----------
    fit
        A [`QPosterior`][lqspherical.QPosterior].
    ax
        The axes to draw on; by default, new ones.

    Examples
    --------
    >>> fit = lq.QPosterior(lq.datasets.darwin(), q=[1, 2, np.inf])
    >>> lq.plots.plot_q_posterior(fit).get_ylabel()
    'probability'
    """
    if not isinstance(fit, QPosterior):
        raise TypeError(f"fit must be a QPosterior, not a {type(fit).__name__}.")
    ax = get_axes(ax)
    if fit.is_continuous:
        _draw_q_densities(ax, fit)
    else:
        table = fit.table
        positions = np.arange(len(table))
        ax.bar(positions, table["posterior"], color=COLORS[5], label="posterior")
        ax.bar(positions, 1 / len(table), fill=False, linestyle="--", linewidth=2, label="prior")
        ax.set_xticks(positions, [format_q(q) for q in table.index])
        ax.set(xlabel="q", ylabel="probability")
    ax.set_title(escape_mathtext(fit.design.label))
    ax.legend(frameon=False)
    return ax


def _draw_q_densities(ax: Axes, fit: QPosterior) -> None:
    from matplotlib.ticker import FuncFormatter, MaxNLocator

    curves = fit.inverse_density
    for index, name in enumerate(["posterior", "prior"]):
        ax.plot(curves.index, curves[name], label=name, **get_line_style(index))
    ax.xaxis.set_major_locator(MaxNLocator(5, steps=[1, 2.5, 5, 10]))
    ax.xaxis.set_major_formatter(FuncFormatter(lambda x, _: format_q(1 / x if x > 0 else np.inf)))
    ax.set(xlabel="q, spaced evenly in 1/q", ylabel="density of 1/q", ylim=(0, None))
    # Show the whole prior, unless the posterior would be lost in it.
    support = curves.index[curves["posterior"] > 1e-6 * curves["posterior"].max()]
    margin = 2 * (support[-1] - support[0])
    left = min(curves.index[-1], support[-1] + margin)
    right = max(curves.index[0], support[0] - margin)
    padding = 0.02 * (left - right)
    ax.set_xlim(left + padding, right - padding)


def plot_influence(
    y: str | VectorLike | Design,
    X: TableLike | None = None,
    *,
    data: TableLike | None = None,
    missing: MissingPolicy = None,
    row: Hashable | None = None,
    values: VectorLike | None = None,
    q: float | Sequence[float] = (1, 2),
    coef: Hashable | None = None,
    prob: float = 0.9,
    prior: PriorLike = None,
    ax: Axes | None = None,
) -> Axes:
    """The posterior median and credible interval, as one response moves and the rest stay.

    Each point is one posterior, which can take a second with several coefficients.

    Parameters
    ----------
    y
        A formula, a response, or a sample alone.
    X
        The formula's data, or the design matrix.
    data
        The formula's data, if they are not given as ``X``.
    missing
        ``"drop"`` leaves out incomplete rows, and reports them.
    row
        The label of the row that moves; by default the one with the largest least-squares residual.
    values
        Where to put it. By default, from one range of the data below them to one above.
    q
        The exponents to compare.
    coef
        In a regression, the name of the coefficient to show.
    prob
        The probability of the bands.
    prior
        The prior of μ or β, as for [`MarginalPosterior`][lqspherical.MarginalPosterior].
    ax
        The axes to draw on; by default, new ones.

    Examples
    --------
    >>> lq.plots.plot_influence(lq.datasets.darwin()).get_xlabel()
    'height_difference in row 1'
    """
    design = read_design(y, X, data=data, missing=missing)
    prob = read_probability(prob, "prob")
    design.require_proper(flat_prior=prior is None)
    column, ylabel = select_coefficient(design, coef)
    row_index = _select_row(design, row)
    if values is None:
        lowest = np.nanmin(design.y)
        highest = np.nanmax(design.y)
        point_count = 13 if design.columns else 61
        values = np.linspace(2 * lowest - highest, 2 * highest - lowest, point_count)
    responses = np.sort(read_vector(values, "values"))

    def summarize(response: float, exponent: float) -> Array:
        modified = design.y.copy()
        modified[row_index] = response
        modified_design = dataclasses.replace(design, y=modified)
        posterior = MarginalPosterior(modified_design, q=exponent, prior=prior)
        interval = np.atleast_2d(posterior.interval(prob))[column]
        return np.r_[np.atleast_1d(posterior.median())[column], interval]

    curves = {
        exponent: np.transpose([summarize(response, exponent) for response in responses])
        for exponent in read_exponents(q)
    }
    ax = get_axes(ax)
    for index, (exponent, (median, lower, upper)) in enumerate(curves.items()):
        style = get_line_style(index)
        ax.plot(responses, median, label=f"q = {format_q(exponent)}", **style)
        ax.fill_between(
            responses,
            lower,
            upper,
            facecolor=(style["color"], 0.15),
            edgecolor=style["color"],
            linestyle=style["linestyle"],
            linewidth=0.8,
        )
    if not np.isnan(design.y[row_index]):
        ax.axvline(design.y[row_index], color="0.3", linewidth=1, label="as observed")
    xlabel = escape_mathtext(f"{design.label} in row {design.rows[row_index]}")
    ax.set(xlabel=xlabel, ylabel=ylabel)
    ax.legend(title=f"median, {100 * prob:g}% interval", handlelength=3)
    return ax


def _select_row(design: Design, row: Hashable | None) -> int:
    if row is None:
        residuals = design.y - design.X @ design.least_squares.coefficients
        return int(np.nanargmax(np.abs(residuals)))
    if row not in design.rows:
        raise ValueError(f"row must be the label of a row of the data, not {row!r}.")
    return design.rows.get_loc(row)
