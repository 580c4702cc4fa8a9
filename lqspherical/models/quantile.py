"""Quantile and expectile regression of an unknown distribution, by the Bayesian bootstrap."""

import numpy as np
import pymc as pm
from numpy.typing import ArrayLike

import lqspherical as lq
from lqspherical.typing import ColumnLike, GroupsLike, MissingPolicy, TableLike, VectorLike


def quantile(
    y: str | VectorLike,
    X: TableLike | None = None,
    *,
    level: ArrayLike = 0.5,
    q: float = 1,
    weights: ColumnLike | None = None,
    cluster: GroupsLike | None = None,
    data: TableLike | None = None,
    missing: MissingPolicy = None,
    name: str = "",
) -> pm.Model:
    """The posterior of [`BootstrapPosterior`][lqspherical.BootstrapPosterior], with its arguments.

    The rows are a sample from an unknown distribution P, and X·``beta`` is the ``level`` quantile
    under P. The model states the posterior of P directly, and ``pm.sample()`` draws it exactly.
    There is thus no error distribution to predict from, no likelihood for
    ``pm.compute_log_likelihood``, and no work for NUTS or NumPyro until you add one. A coefficient
    that too few rows or clusters determine is NaN. Give a ``name`` to nest it in another model.

    Examples
    --------
    >>> model = lq.models.quantile("foodexp ~ income", lq.datasets.engel(), level=0.9)
    >>> model.free_RVs, model.deterministics
    ([weights], [beta])
    """
    posterior = lq.BootstrapPosterior(
        y, X, q=q, level=level, weights=weights, cluster=cluster, data=data, missing=missing
    )
    posterior.require_support()
    with pm.Model(name) as model:
        dims = [lq.blocks.add_dim(dim, labels) for dim, labels in posterior.coords.items()]
        for key, value in posterior.constants.items():
            lq.blocks.constant(key, value)
        rows, probabilities = lq.dirichlet_process_posterior(posterior.rows)
        beta = lq.weighted_fit(rows[:, 0], rows[:, 1:], probabilities, q=q, level=level)
        if posterior.design.columns:
            lq.blocks.predictors(posterior.design)  # so that lq.fitted can read new rows
        else:
            beta = beta[..., 0]
        if not posterior.is_supported.all():
            beta = pm.math.where(posterior.is_supported, beta, np.nan)
        pm.Deterministic(posterior.design.variable, beta, dims=dims)
        for key, values in posterior.interval_correction.items():  # lq.summary applies it
            pm.Data(key, values, dims=dims)
    return model


def expectile(
    y: str | VectorLike,
    X: TableLike | None = None,
    *,
    level: ArrayLike = 0.5,
    weights: ColumnLike | None = None,
    cluster: GroupsLike | None = None,
    data: TableLike | None = None,
    missing: MissingPolicy = None,
    name: str = "",
) -> pm.Model:
    """``quantile`` at q=2, where X·``beta`` is the ``level`` expectile: at 0.5, the mean.

    Examples
    --------
    >>> lq.models.expectile("foodexp ~ income", lq.datasets.engel()).deterministics
    [beta]
    """
    return quantile(
        y,
        X,
        level=level,
        q=2,
        weights=weights,
        cluster=cluster,
        data=data,
        missing=missing,
        name=name,
    )
