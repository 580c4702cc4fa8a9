"""Fitted values and residuals, from a model's draws."""

import pandas as pd

from lqspherical.data.arguments import read_probability
from lqspherical.model_results.sources import ModelLike, read_error_model, read_location_model
from lqspherical.postprocessing.fitted_model import summarize_fitted
from lqspherical.postprocessing.residuals import summarize_residual_sd, tabulate_residuals
from lqspherical.typing import Draws, TableLike


def fitted(
    idata: Draws, model: ModelLike, new: TableLike | None = None, prob: float = 0.95
) -> pd.DataFrame:
    """The table of [`summary`][lqspherical.summary] for the location μ, such as Xβ, in each row.

    The interval is for μ, and not for a new response. Fits at several levels are sorted within
    each draw, so that they never cross.

    Parameters
    ----------
    idata
        Posterior draws.
    model
        Their PyMC model, or the posterior that they were drawn from.
    new
        New rows, as for [`predict`][lqspherical.predict]. By default, the rows of the data.
    prob
        The probability of the equal-tailed credible interval.

    Examples
    --------
    >>> formula, data = "stack_loss ~ air_flow", lq.datasets.stackloss()
    >>> idata = lq.MarginalPosterior(formula, data).sample(random_seed=1)
    >>> model = lq.models.regression(formula, data)
    >>> lq.fitted(idata, model, {"air_flow": [55, 75]})["median"].round().tolist()
    [12.0, 32.0]
    """
    prob = read_probability(prob, "prob")
    return summarize_fitted(read_location_model(idata, model), new, prob)


def residuals(idata: Draws, model: ModelLike) -> pd.DataFrame:
    """Each row's residual, and how surprising its response is to a fit that leaves it out.

    Parameters
    ----------
    idata
        Posterior draws.
    model
        Their PyMC model, joint or collapsed, or the posterior that they were drawn from.

    Returns
    -------
    DataFrame
        By row label: the ``observed`` response, the posterior median ``fitted`` to it, their
        difference ``residual``, and ``tail_probability``, which is twice the smaller tail of the
        response's predictive distribution given all the other rows. ``reliable`` is false for a
        row that moves the posterior too far for these draws to show the fit without it. Such a
        row deserves a look in any case; a posterior's own ``residuals`` fits again without it.
        Correlated errors add the posterior median of each ``innovation``, and at q ≠ 2 the tail
        probability is that of the innovation given the other innovations.

    Examples
    --------
    >>> x = lq.datasets.darwin()
    >>> idata = lq.MarginalPosterior(x).sample(random_seed=1)
    >>> table = lq.residuals(idata, lq.models.location(x))
    >>> table.nsmallest(1, "tail_probability")["observed"].item()
    -67.0
    """
    return tabulate_residuals(read_error_model(idata, model, "A tail probability"))


def residual_sd(idata: Draws, model: ModelLike, prob: float = 0.95) -> pd.DataFrame:
    """The table of [`summary`][lqspherical.summary] for the errors' standard deviation.

    It is the spread of further errors like the observed ones, and so is the same under every
    generator. For errors A·ε, as in ``ar1`` and ``heteroscedastic``, it is that of ε.

    Parameters
    ----------
    idata
        Posterior draws.
    model
        Their PyMC model, joint or collapsed, or the posterior that they were drawn from.
    prob
        The probability of the equal-tailed credible interval.

    Examples
    --------
    >>> x = lq.datasets.darwin()
    >>> idata = lq.MarginalPosterior(x).sample(random_seed=1)
    >>> lq.residual_sd(idata, lq.models.location(x))["median"].round(-1).item()
    40.0
    """
    prob = read_probability(prob, "prob")
    return summarize_residual_sd(read_error_model(idata, model, "The errors' sd"), prob)
