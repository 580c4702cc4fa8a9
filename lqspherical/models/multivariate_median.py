"""Spatial-median regression of several responses, by the Bayesian bootstrap."""

import numpy as np
import pymc as pm
from numpy.typing import ArrayLike

import lqspherical as lq
from lqspherical.typing import ColumnLike, GroupsLike, MissingPolicy, TableLike


def multivariate_median(
    y: str | TableLike,
    X: TableLike | None = None,
    *,
    p: float = 2,
    u: ArrayLike | None = None,
    affine: bool = False,
    weights: ColumnLike | None = None,
    cluster: GroupsLike | None = None,
    data: TableLike | None = None,
    missing: MissingPolicy = None,
    name: str = "",
) -> pm.Model:
    """[`MultivariateMedianPosterior`][lqspherical.MultivariateMedianPosterior] as a PyMC model.

    The rows are a sample from an unknown distribution P, and ``beta`` minimizes the mean of
    ‖e‖ₚ + ⟨u, e⟩ under P, where e = y − X·``beta``. The model states the posterior of P directly,
    and ``pm.sample()`` draws it exactly, so there is no likelihood and nothing to predict from.
    A coefficient that too few rows or clusters determine is NaN. Give a ``name`` to nest the model.

    Examples
    --------
    >>> formula = "c(sepal_length, sepal_width) ~ species"
    >>> model = lq.models.multivariate_median(formula, lq.datasets.iris())
    >>> model.free_RVs, model.deterministics
    ([weights], [beta])
    """
    posterior = lq.MultivariateMedianPosterior(
        y, X, p=p, u=u, affine=affine, weights=weights, cluster=cluster, data=data, missing=missing
    )
    posterior.require_support()
    k = len(posterior.features)
    with pm.Model(name) as model:
        dims = [lq.blocks.add_dim(dim, labels) for dim, labels in posterior.coords.items()]
        for key, value in posterior.constants.items():
            lq.blocks.constant(key, value)
        rows, probabilities = lq.dirichlet_process_posterior(posterior.rows)
        beta = lq.weighted_median_fit(
            rows[:, :k], rows[:, k:], probabilities, p=p, u=posterior.u, frame=posterior.frame
        )
        if posterior.design.columns:
            lq.blocks.predictors(posterior.design)  # so that lq.fitted can read new rows
        else:
            beta = beta[0]
        if not posterior.is_supported.all():
            beta = pm.math.where(posterior.is_supported.T, beta, np.nan)
        pm.Deterministic(posterior.design.variable, beta, dims=dims[::-1])
        for key, values in posterior.interval_correction.items():  # lq.summary applies it
            pm.Data(key, values, dims=dims)
    return model
