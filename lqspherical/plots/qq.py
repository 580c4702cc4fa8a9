"""A quantile-quantile plot of the residuals."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from lqspherical.data.arguments import read_count, read_probability
from lqspherical.data.seeds import create_data_seeded_rng
from lqspherical.error_models.base import ErrorScales
from lqspherical.marginal.linear import LinearPosterior
from lqspherical.model_results.sources import ModelLike, read_error_model
from lqspherical.postprocessing.fitted_model import FittedModel
from lqspherical.postprocessing.posterior import Posterior
from lqspherical.postprocessing.table import get_quantile_levels
from lqspherical.style import COLORS, escape_mathtext, get_axes
from lqspherical.typing import Array, Axes, Draws

#: Tuning values: the number of errors (draws times rows) that are simulated for the band, which
#: trades its smoothness against time, and the most values that one block of draws may need.
SIMULATED_VALUE_COUNT = 3e5
VALUES_PER_BLOCK = 10**6
#: The margin above the first label and the distance between labels, as fractions of the axes.
LABEL_MARGIN = 0.04
LABEL_SPACING = 0.06


class ResidualSample(NamedTuple):
    """The observed residuals and sorted simulated ones, each with the shape (draw, row)."""

    observed: Array
    simulated: Array


def plot_qq(
    fit: Posterior | Draws,
    model: ModelLike | None = None,
    *,
    prob: float = 0.95,
    labels: int = 3,
    ax: Axes | None = None,
) -> Axes:
    """The sorted residuals against those that the fitted distribution of the errors would give.

    Points that leave the band at both ends call for heavier tails, which is a smaller q. For
    correlated or unequal errors, the residuals are first made independent and alike. A rounded
    or censored response gets a random quantile of its error within its bounds.

    Parameters
    ----------
    fit
        A ``MarginalPosterior`` or ``QPosterior``, or posterior draws.
    model
        For draws, their PyMC model or the posterior that they were drawn from.
    prob
        The probability with which each sorted residual lies within the band, under the model.
    labels
        The number of the largest residuals to name by their rows' labels.
    ax
        The axes to draw on; by default, new ones.

    Examples
    --------
    >>> ax = lq.plots.plot_qq(lq.MarginalPosterior(lq.datasets.darwin(), q=1), labels=2)
    >>> ax.get_ylabel(), len(ax.texts)
    ('residual of height_difference', 2)
    """
    prob = read_probability(prob, "prob")
    label_count = read_count(labels, "labels", minimum=0)
    if model is None and isinstance(fit, LinearPosterior):
        fitted_model: FittedModel = fit.as_fitted_model()
    elif model is None or isinstance(fit, Posterior):
        raise TypeError("fit must be a MarginalPosterior or a QPosterior, or draws with a model.")
    else:
        fitted_model = read_error_model(fit, model, "A Q–Q plot")

    response = fitted_model.response
    sample = _sample_residuals(fitted_model)
    expected, lower, upper = np.quantile(sample.simulated, get_quantile_levels(prob), axis=0)
    residuals = pd.Series(np.median(sample.observed, axis=0), response.rows[response.observed])
    residuals = residuals.sort_values()

    ax = get_axes(ax)
    band_label = f"{100 * prob:g}% band"
    ax.fill_between(
        expected, lower, upper, facecolor=(COLORS[5], 0.35), linewidth=0, label=band_label
    )
    ax.plot(expected, expected, color=COLORS[0], linewidth=1)
    ax.scatter(expected, residuals, s=14, color="black", zorder=3)
    _label_largest(ax, expected, residuals, label_count)
    ax.set(
        xlabel="expected under the fitted distribution",
        ylabel=f"residual of {escape_mathtext(response.label)}",
    )
    ax.legend(frameon=False, loc="upper left")
    return ax


def _sample_residuals(model: FittedModel) -> ResidualSample:
    response = model.response
    positions = model.thin_draws(SIMULATED_VALUE_COUNT)
    block_count = min(
        len(positions), len(positions) * model.values_per_draw // VALUES_PER_BLOCK + 1
    )
    rng = create_data_seeded_rng(0, response.values)
    uniforms = rng.random(len(response.values))
    observed = []
    simulated = []
    for block in np.array_split(positions, block_count):
        errors = model.evaluate_innovations(block).errors
        # The median scale puts the residuals in the data's units, for a typical row.
        sides = [side for side in errors.scales if side is not None]
        scales = ErrorScales(*(np.median(np.atleast_2d(x), 1, keepdims=True) for x in sides))
        observed.append(scales.color(errors.impute_whitened(uniforms))[:, response.observed])
        simulated.append(np.sort(errors.draw_errors(rng, response.observed_count, scales)))
    return ResidualSample(np.concatenate(observed), np.concatenate(simulated))


def _label_largest(ax: Axes, expected: Array, residuals: pd.Series, count: int) -> None:
    """Name rows in two columns, in the empty space beside each end of the line."""
    values = residuals.to_numpy()
    ranks = np.argsort(-np.abs(values))[:count]
    for rank in ranks:
        if values[rank] > 0:
            position = (0.65, 1 - LABEL_MARGIN - LABEL_SPACING * np.sum(ranks > rank))
            alignment = "right"
        else:
            position = (0.35, LABEL_MARGIN + LABEL_SPACING * np.sum(ranks < rank))
            alignment = "left"
        ax.annotate(
            escape_mathtext(residuals.index.astype(str)[rank]),
            (expected[rank], values[rank]),
            xytext=position,
            textcoords="axes fraction",
            ha=alignment,
            va="center",
            fontsize="small",
            arrowprops={"arrowstyle": "-", "color": "0.6", "linewidth": 0.6},
        )
