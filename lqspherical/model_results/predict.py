"""New responses given the observed ones, from a model's draws."""

import xarray as xr

from lqspherical.data.arguments import read_count
from lqspherical.data.results import SAMPLE_DIMS, read_posterior, with_group
from lqspherical.data.seeds import create_data_seeded_rng
from lqspherical.model_results.sources import ModelLike, read_error_model
from lqspherical.postprocessing.prediction import build_predictions
from lqspherical.typing import Draws, Seed, TableLike


def predict(
    idata: Draws,
    model: ModelLike,
    X_new: TableLike | None = None,
    *,
    size: int = 1,
    steps: int | None = None,
    random_seed: Seed = None,
) -> xr.DataTree:
    """Draw new responses given the observed ones. The result is the same under every generator.

    ``pm.sample_posterior_predictive`` draws a new independent vector instead, which does depend
    on the generator. With correlated errors, the new rows follow the observed ones in time.

    Parameters
    ----------
    idata
        Posterior draws.
    model
        Their PyMC model, joint or collapsed, or the posterior that they were drawn from.
    X_new
        The new rows: a DataFrame for the formula, or an array. If the model has several
        ``pm.Data`` with a row for each observation, a DataFrame with a column for each, or a dict
        from their names to their new rows.
    size
        The number of new values, for a model with no predictors.
    steps
        In place of ``X_new``, forecast this many steps of a series whose only predictor is time.
    random_seed
        An integer or a NumPy ``Generator``.

    Returns
    -------
    DataTree
        A new tree, with the group ``predictions``. They are on the scale of the response as the
        formula writes it, which their attribute ``long_name`` gives, and are neither rounded nor
        censored.

    Examples
    --------
    >>> fit = lq.MarginalPosterior("stack_loss ~ air_flow", lq.datasets.stackloss(), q=1)
    >>> idata = fit.sample(random_seed=1)
    >>> lq.predict(idata, fit, pd.DataFrame({"air_flow": [55, 75]})).predictions["y"].shape
    (4, 1000, 2)
    """
    size = read_count(size, "size")
    if sum([X_new is not None, steps is not None, size != 1]) > 1:
        raise ValueError("Give only one of X_new, size and steps.")
    if steps is not None:
        size = read_count(steps, "steps")

    fitted_model = read_error_model(idata, model, "Prediction")
    design = fitted_model.design
    if steps is not None and design and design.columns:
        X_new = design.next_rows(size)
    new_rows = fitted_model.read_new_rows(X_new, size)
    first_location = new_rows.location.evaluate(slice(1))
    rng = create_data_seeded_rng(random_seed, fitted_model.response.values, first_location)

    samples = read_posterior(idata)[list(SAMPLE_DIMS)]
    predictions = build_predictions(fitted_model, new_rows, rng, chains=samples.sizes["chain"])
    return with_group(idata, "predictions", predictions.assign_coords(samples.coords))
