"""The theorem in one picture."""

from collections.abc import Hashable, Mapping

import numpy as np

from lqspherical.checks.matching import align_draws
from lqspherical.data.results import read_posterior
from lqspherical.marginal.posterior import MarginalPosterior
from lqspherical.plots.curves import (
    compute_histogram_curve,
    compute_marginal_curve,
    compute_plot_range,
    format_q,
    get_row_of_axes,
    select_coefficient,
)
from lqspherical.style import escape_mathtext, get_line_style
from lqspherical.typing import Array, Axes, AxesArray, Draws


def plot_theorem(
    fits: Mapping[Hashable, Draws],
    reference: MarginalPosterior,
    *,
    coef: Hashable | None = None,
    ax: AxesArray | None = None,
) -> AxesArray:
    """Each fit's posterior of μ over the closed form, beside its posterior of τ.

    The lines are histograms of the draws, so a fit that breaks the theorem leaves the curve.

    Parameters
    ----------
    fits
        A dict from labels to draws, each with ``tau`` and with ``mu`` or ``beta``.
    reference
        The [`MarginalPosterior`][lqspherical.MarginalPosterior] of the same data.
    coef
        In a regression, the name of the coefficient to show.
    ax
        Two Matplotlib axes; new ones by default.

    Returns
    -------
    The array of axes.

    Examples
    --------
    >>> x = lq.datasets.darwin()
    >>> exact = lq.MarginalPosterior(x, q=1)
    >>> fit = lq.recover_scale(exact.sample(), lq.models.location(x, q=1))  # or pm.sample
    >>> lq.plots.plot_theorem({"independent": fit}, exact)[0].get_xlabel()
    'μ, the location of height_difference'
    """
    if not isinstance(fits, Mapping) or hasattr(fits, "dims") or not fits:
        raise ValueError("fits must be a dict from labels to draws, with at least one entry.")
    if not isinstance(reference, MarginalPosterior):
        raise TypeError(f"reference must be a MarginalPosterior, not a {type(reference).__name__}.")
    column, xlabel = select_coefficient(reference.design, coef)
    draws = [_read_fit(fit, label, reference, column) for label, fit in fits.items()]
    ranges = np.array(
        [compute_plot_range(reference, column), *(np.quantile(x, [0.01, 0.99]) for x, _ in draws)]
    )
    limits = np.array([ranges.min(), ranges.max()])

    panels = get_row_of_axes(ax, 2, inches=(4.8, 3.9))
    left, right = panels
    kind = "exact" if reference.design.X.shape[1] == 1 else "reference"
    curve = compute_marginal_curve(reference, column, limits)
    handles = [left.fill_between(*curve, facecolor="0.87", edgecolor="black", linewidth=1)]
    for index, (location, log_tau) in enumerate(draws):
        handles += left.plot(*compute_histogram_curve(location, limits), **get_line_style(index))
        centres, density = compute_histogram_curve(log_tau, np.quantile(log_tau, [0.001, 0.999]))
        right.plot(np.exp(centres), density, **get_line_style(index))
    left.set(xlabel=xlabel, ylabel="posterior density", yticks=[], ylim=(0, None))
    right.set(xlabel="τ, the inverse scale", ylabel="posterior density of log τ")
    _set_log_axis(right)
    right.set(yticks=[], ylim=(0, right.get_ylim()[1] * (1.1 + 0.13 * min(len(fits), 6))))
    left.legend(handles[:1], [f"{kind}, q = {format_q(reference.q)}"], frameon=False)
    right.legend(
        handles[1:], map(escape_mathtext, fits), frameon=False, loc="upper left", handlelength=3
    )
    return panels


def _set_log_axis(ax: Axes) -> None:
    """Matplotlib's own labels run into each other when the range is about one decade."""
    from matplotlib.ticker import LogLocator, MaxNLocator, NullFormatter

    ax.set_xscale("log")
    low, high = ax.get_xlim()
    ticks = LogLocator(subs=(1, 2, 5) if high < 100 * low else (1,))
    ax.xaxis.set_major_locator(ticks if high > 6 * low else MaxNLocator(4))
    ax.xaxis.set_major_formatter("{x:g}")
    ax.xaxis.set_minor_formatter(NullFormatter())


def _read_fit(
    fit: Draws, label: Hashable, reference: MarginalPosterior, column: int
) -> tuple[Array, Array]:
    """The draws of one coefficient, and of log τ."""
    posterior = read_posterior(fit)
    name = reference.design.variable
    if name not in posterior:
        raise ValueError(f"fits[{label!r}] has no variable {name!r}.")
    if "tau" not in posterior or not (posterior["tau"] > 0).all():
        raise ValueError(
            f"fits[{label!r}] needs a positive variable 'tau'. lq.recover_scale adds it to the "
            "draws of a collapsed model."
        )
    template = reference.sample(1, chains=1, random_seed=0)["posterior"].to_dataset()[name]
    return align_draws(posterior, name, template)[column], np.log(posterior["tau"].to_numpy())
