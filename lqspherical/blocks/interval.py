"""Rounded and censored responses, as parts of a model."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt

from lqspherical.blocks.data import add_dim
from lqspherical.blocks.priors import variable
from lqspherical.coordinates import Missing
from lqspherical.coordinates.interval import REFERENCE_Q, Bounded, approximate_interval_posterior
from lqspherical.data.design import Design
from lqspherical.data.roles import Role, record_role
from lqspherical.marginal.interval import ties
from lqspherical.marginal.limits import MIN_Q
from lqspherical.norms import Imputed, Lq
from lqspherical.numerics.graphs import NUMPY_MODE, Tensor, as_float, get_fixed_value
from lqspherical.typing import Distribution, IndexArray, PriorLike, TensorLike

#: Above this q, the bounds confine τ so steeply that NUTS needs coordinates that follow them. It is
#: a tuning value.
MAX_SMOOTH_Q = 8.0
_Q_DRAW_COUNT = 400


def validate_exact_response(design: Design, q: TensorLike) -> None:
    """Raise ``TiedDataError`` if rounding or a pile-up would make intervals cover under 90%.

    ``q`` is the likelihood's exponent: a number, or a PyMC variable. A design with a
    ``resolution`` always passes, as does q=2 without censoring.
    """
    exponents = get_fixed_value(q)
    if exponents is None:
        draws = pm.draw(q, _Q_DRAW_COUNT, random_seed=0, mode=NUMPY_MODE)
        exponents = np.maximum(draws, MIN_Q)
    ties.validate_exact_response(design, exponents)


def response_bounds(design: Design, *, dims: str | None = None) -> tuple[Tensor, Tensor]:
    """The bounds of a rounded or censored response, as the data ``y_lower`` and ``y_upper``."""
    if design.bounds is None:
        raise ValueError("design has no bounds. Give resolution or censor_limits to read_design.")
    model = pm.modelcontext(None)
    lower = pt.constant(design.bounds.lower, name=model.name_for(f"{design.response}_lower"))
    upper = pt.constant(design.bounds.upper, name=model.name_for(f"{design.response}_upper"))
    model.register_data_var(lower, dims=(dims,))
    model.register_data_var(upper, dims=(dims,))
    return lower, upper


def interval_errors(design: Design, mu: Tensor, q: Tensor, prior: PriorLike = None) -> Tensor:
    """The ``errors`` of a ``JeffreysScale`` for an ``IntervalCensored`` likelihood.

    They only choose how NUTS moves. For large q they are the distances from ``mu`` to the
    intervals, which confine τ. Otherwise they are a fixed sample of the errors' estimated size.
    """
    from scipy.stats import gennorm

    assert design.bounds is not None
    bounds = design.bounds.select_rows(design.is_observed)
    exponent = get_fixed_value(q)
    if exponent is not None and exponent > MAX_SMOOTH_Q:
        locations = (mu + pt.zeros(len(design.y)))[np.flatnonzero(design.is_observed)]
        return locations - pt.clip(locations, bounds.lower, bounds.upper)

    exponent = REFERENCE_Q if exponent is None else float(exponent)
    count = int(np.isfinite(bounds.upper - bounds.lower).sum())
    sample = gennorm.ppf((np.arange(count) + 0.75) / (count + 1), exponent)
    return as_float(sample / np.abs(sample).mean() * _estimate_mean_error(design, q, prior))


def predict_missing(design: Design, dist: Distribution) -> None:
    """Add the missing responses as ``y_missing``, for errors that are independent given ``dist``.

    They are quantiles of ``dist`` at uniform levels, so they do not affect the other variables.
    """
    rows = np.flatnonzero(~design.is_observed)
    if not len(rows):
        return
    name = f"{design.response}_missing"
    dim = _add_row_dim("missing", design, rows)
    levels = pm.Uniform(f"{name}_level", dims=dim)
    record_role(levels, Role.MISSING_RESPONSE)
    quantiles = pm.icdf(
        dist, pt.full(len(design.y), as_float(0.5))[rows].set(levels), warn_rvs=False
    )
    record_role(pm.Deterministic(name, quantiles[rows], dims=dim), Role.MISSING_RESPONSE)


def impute_within_bounds(
    design: Design, mu: Tensor, q: Tensor, prior: PriorLike = None, *, dims: str | None = None
) -> Lq:
    """Make each rounded or censored response an unknown within its bounds, in ``y_latent``.

    Missing responses become ``y_missing``. Returns the norm v_q of the errors with those unknowns
    filled in, for the likelihood to use. ``prior`` is that of the coefficients, and serves only to
    choose coordinates.
    """
    response_bounds(design, dims=dims)
    assert design.bounds is not None
    mu = mu + pt.zeros(len(design.y))
    scale = as_float(_estimate_mean_error(design, q, prior))

    rows = np.flatnonzero(design.is_observed & ~design.bounds.is_exact)
    bounds = design.bounds.select_rows(rows)
    latent = variable(
        f"{design.response}_latent",
        pm.Flat.dist(),
        dims=_add_row_dim("latent", design, rows),
        coordinates=Bounded(bounds.lower, bounds.upper, mu[rows], scale, data_bound=True),
    )
    record_role(latent, Role.MISSING_RESPONSE)

    missing_rows = np.flatnonzero(~design.is_observed)
    if len(missing_rows):
        scales = 2 * scale * pt.ones(len(missing_rows))
        missing = variable(
            f"{design.response}_missing",
            pm.Flat.dist(),
            dims=_add_row_dim("missing", design, missing_rows),
            coordinates=Missing(mu[missing_rows], scales, as_float(0.3), data_bound=True),
        )
        record_role(missing, Role.MISSING_RESPONSE)
        latent = pt.concatenate([latent, missing])
        rows = np.r_[rows, missing_rows]
    return Imputed(Lq(), tuple(rows.tolist()), latent - mu[rows])


def _estimate_mean_error(design: Design, q: Tensor, prior: PriorLike) -> float:
    """The mean absolute error at the posterior's mode."""
    origin = approximate_interval_posterior(design, q, prior).target.origin
    return float(np.exp(-origin[design.X.shape[1]]))


def _add_row_dim(name: str, design: Design, rows: IndexArray) -> str:
    return add_dim(pm.modelcontext(None).name_for(name), design.rows[rows])
