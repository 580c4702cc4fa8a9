"""Adjusted means, effects and tests of terms, from a model's draws."""

from collections.abc import Hashable

import pandas as pd
from numpy.typing import ArrayLike

from lqspherical.data.arguments import read_probability
from lqspherical.model_results.sources import ModelLike, read_location_model
from lqspherical.postprocessing.effects import (
    ByLike,
    Comparison,
    summarize_effects,
    summarize_means,
)
from lqspherical.postprocessing.term_tests import tabulate_term_tests
from lqspherical.typing import Draws


def estimate_means(
    idata: Draws, model: ModelLike, by: ByLike = None, prob: float = 0.95
) -> pd.DataFrame:
    """The table of [`summary`][lqspherical.summary] for adjusted means.

    Each is the fit averaged over the data's rows, after the predictors in ``by`` have been set to
    the same values in all of them.

    Parameters
    ----------
    idata
        Posterior draws.
    model
        Their PyMC model, or the posterior that they were drawn from.
    by
        A predictor or a list of them, for every combination of their values; a dict from
        predictors to the values to combine; or a DataFrame of combinations.
    prob
        The probability of the equal-tailed credible interval.

    Examples
    --------
    >>> formula, iris = "petal_length ~ sepal_length + species", lq.datasets.iris()
    >>> idata = lq.MarginalPosterior(formula, iris).sample(random_seed=1)
    >>> model = lq.models.regression(formula, iris)
    >>> lq.estimate_means(idata, model, "species")["median"].round(1).to_dict()
    {'setosa': 2.0, 'versicolor': 4.2, 'virginica': 5.1}
    """
    prob = read_probability(prob, "prob")
    return summarize_means(read_location_model(idata, model), by, prob)


def estimate_effects(
    idata: Draws,
    model: ModelLike,
    variable: Hashable,
    by: ByLike = None,
    prob: float = 0.95,
    *,
    values: ArrayLike | None = None,
    comparison: Comparison = "reference",
) -> pd.DataFrame:
    """The table of [`summary`][lqspherical.summary] for the average effect of one predictor.

    That is the slope for a numeric predictor, and the differences between levels for a factor.

    Parameters
    ----------
    idata
        Posterior draws.
    model
        Their PyMC model, or the posterior that they were drawn from.
    variable
        The predictor, by its name in the data.
    by
        A column of the data or a list of them, to average within each group of rows; or a dict or
        DataFrame of predictors' values, at which to average over all rows.
    prob
        The probability of the equal-tailed credible interval.
    values
        The values of ``variable`` to compare, in place of its slope or of all its levels.
    comparison
        ``"reference"`` compares each level with the first, and ``"pairwise"`` every pair.

    Examples
    --------
    >>> formula, iris = "petal_length ~ sepal_length * species", lq.datasets.iris()
    >>> idata = lq.MarginalPosterior(formula, iris).sample(random_seed=1)
    >>> model = lq.models.regression(formula, iris)
    >>> lq.estimate_effects(idata, model, "sepal_length")["median"].round(1).item()
    0.5
    """
    prob = read_probability(prob, "prob")
    fitted_model = read_location_model(idata, model)
    return summarize_effects(fitted_model, variable, by, prob, values=values, comparison=comparison)


def test_terms(idata: Draws, model: ModelLike) -> pd.DataFrame:
    """For each term of the formula, the posterior tail probability of all its coefficients being 0.

    Parameters
    ----------
    idata
        Posterior draws.
    model
        Their PyMC model, or the posterior that they were drawn from.

    Returns
    -------
    DataFrame
        By term: ``df``, the number of its coefficients, and ``tail_probability``, the posterior
        mass outside the credible ellipsoid that passes through 0.

    Examples
    --------
    >>> formula, iris = "petal_length ~ sepal_length + species", lq.datasets.iris()
    >>> idata = lq.MarginalPosterior(formula, iris).sample(random_seed=1)
    >>> lq.test_terms(idata, lq.models.regression(formula, iris))["df"].to_dict()
    {'sepal_length': 1, 'species': 2}
    """
    return tabulate_term_tests(read_location_model(idata, model))


# pytest would otherwise collect this function from any test module that imports it.
test_terms.__test__ = False  # type: ignore[attr-defined]
