"""Coordinates for a linear model's coefficients, from an approximation of their posterior."""

import dataclasses

import numpy as np
import pytensor.tensor as pt

from lqspherical.coordinates.base import Coordinates
from lqspherical.coordinates.interval import whiten_interval_posterior
from lqspherical.coordinates.levelling import (
    MAX_CUSP_COUNT,
    TAIL_PROBABILITY,
    Levelling,
    compute_barrier_depth,
)
from lqspherical.coordinates.maps import Whitening
from lqspherical.coordinates.pilot_run import (
    find_multimodal_exponents,
    get_cached_pilot_run,
    read_model_exponent,
    validate_no_separated_modes,
)
from lqspherical.data.design import Design
from lqspherical.data.roles import Role
from lqspherical.marginal.solver import Solver
from lqspherical.marginal.target import Target
from lqspherical.norms import Lq
from lqspherical.numerics.graphs import Tensor, as_float, evaluate, is_fixed
from lqspherical.priors import read_prior
from lqspherical.typing import Array, PriorLike, TensorLike

#: The log-density barrier between two modes from which ``Levelling`` is used at q ≥ 1. A tuning
#: value: NUTS crosses a lower one unaided, and the graph of ``Whitening`` is smaller.
MIN_LEVELLED_BARRIER_DEPTH = 0.5
#: The normal scores of the quantiles that locate the modes which a prior creates.
_PRIOR_KNOT_SCORES = np.linspace(-4, 4, 161)


def whitening(
    design: Design, q: TensorLike = 2, prior: PriorLike = None, v: Lq | None = None
) -> Coordinates:
    """Coordinates in which NUTS can sample the coefficients of a linear model.

    They make the posterior approximately spherical and, if there is one coefficient, remove the
    barriers between its modes. They never change the posterior.

    Parameters
    ----------
    design
        The data, from [`read_design`][lqspherical.read_design].
    q
        The likelihood's exponent: a number, or a PyMC variable.
    prior
        The coefficients' prior, as the models take it.
    v
        The likelihood's norm, if that is not v_q.

    Raises
    ------
    ImproperPosteriorError
        If the posterior has no finite integral.
    MultimodalPosteriorError
        If it has modes between which NUTS would not move.

    Examples
    --------
    >>> design = lq.read_design(lq.datasets.darwin())
    >>> with pm.Model():
    ...     mu = pm.Normal("mu", 0, 50, transform=lq.whitening(design, q=0.5))
    """
    if design.bounds is not None:
        coordinates = whiten_interval_posterior(design, q, prior)
        return dataclasses.replace(coordinates, role=Role.COEFFICIENTS)
    return _whiten_exact_posterior(design, q, prior, v)


def _whiten_exact_posterior(
    design: Design, q: TensorLike, prior: PriorLike, v: Lq | None
) -> Coordinates:
    coefficient_prior = read_prior(prior, design)
    design.require_proper(flat_prior=coefficient_prior is None)
    exponent = read_model_exponent(q)
    if isinstance(exponent, float):
        exponents = [exponent]
    else:
        exponents = find_multimodal_exponents(design, exponent, coefficient_prior) or [2.0]
    initial_v = v.at_start(len(design.y)) if v else None
    if initial_v and initial_v.is_linear:
        design = _whiten_design(design, initial_v)
    targets = [Target(design, value, coefficient_prior) for value in exponents]
    target = targets[0]

    coordinates: Coordinates | None = None
    if target.d == 1 and v is None:
        coordinates = _build_levelling(targets)
    if coordinates is None:
        coordinates = _build_whitening(target, v, initial_v)
    coordinates = dataclasses.replace(coordinates, role=Role.COEFFICIENTS)
    if isinstance(coordinates, Levelling) or target.q < 1:
        mutable_data = tuple(x for x in design.tensors.values() if not is_fixed(x))
        return dataclasses.replace(coordinates, data_bound=True, mutable_data=mutable_data)
    return coordinates


def _build_whitening(target: Target, v: Lq | None, initial_v: Lq | None) -> Whitening:
    pilot_run = get_cached_pilot_run(target)
    validate_no_separated_modes(target, pilot_run)
    center = pilot_run.approximation.centre
    scale = pilot_run.approximation.scale
    log_conditional_scale = None
    if v and initial_v and not target.prior:
        log_conditional_scale = _build_log_conditional_scale(target.design, scale, v, initial_v)
    if target.design.columns:
        return Whitening(center, scale, log_conditional_scale)
    if log_conditional_scale is not None:
        log_conditional_scale = log_conditional_scale[0]
    return Whitening(center[0], abs(scale[0, 0]), log_conditional_scale)


def _build_levelling(targets: list[Target]) -> Levelling | None:
    """Level an equal mixture of posteriors of one coefficient, in increasing order of q.

    The result is ``None`` if they have neither cusps nor separated modes, or too many cusps.
    """
    from scipy.special import logsumexp, ndtr

    target = targets[0]
    if target.q >= 1 and not target.prior:
        return None
    integrals = [Solver(each).integral for each in targets]

    def log_density(z: Array) -> Array:
        terms = [
            each.log_unconstrained_density(z) - integral.log_evidence
            for each, integral in zip(targets, integrals, strict=True)
        ]
        return logsumexp(terms, axis=0)

    scores = _PRIOR_KNOT_SCORES if target.prior else _PRIOR_KNOT_SCORES[:1]
    levels = np.r_[TAIL_PROBABILITY, ndtr(scores), 1 - TAIL_PROBABILITY]
    points = np.concatenate([integral.margins[0].ppf(levels) for integral in integrals])
    if target.q < 1:
        x = target.X[:, 0]
        exact_fits = target.y[x != 0] / x[x != 0]
        is_inside = (points.min() < exact_fits) & (exact_fits < points.max())
        points = np.r_[points, exact_fits[is_inside]]
    cusps = np.unique(target.to_unconstrained(points[:, None]))
    cusps = cusps[np.isfinite(cusps)]  # A bound of the prior maps to infinity.
    if not 2 <= len(cusps) <= MAX_CUSP_COUNT:
        return None
    if target.q >= 1:
        midpoints = (cusps[1:] + cusps[:-1]) / 2
        grid = np.sort(np.r_[cusps, midpoints])
        if compute_barrier_depth(log_density(grid[:, None])) < MIN_LEVELLED_BARRIER_DEPTH:
            return None
    shape = (1,) if target.design.columns else ()
    return Levelling.from_log_density(log_density, cusps, q=min(target.q, 1), shape=shape)


def _whiten_design(design: Design, v: Lq) -> Design:
    """The equivalent regression with exchangeable errors. Missing responses stay missing."""
    is_missing = np.isnan(design.y)
    filled = np.where(is_missing, design.X @ design.least_squares.coefficients, design.y)
    whitened = evaluate(v.whiten(as_float(np.vstack([filled, design.X.T]))))
    y = np.where(is_missing, np.nan, whitened[0])
    return dataclasses.replace(design, y=y, X=np.ascontiguousarray(whitened[1:].T))


def _build_log_conditional_scale(
    whitened: Design, scale: Array, v: Lq, initial_v: Lq
) -> Tensor | None:
    """The log of each coordinate's conditional sd under ``v``, over that under ``initial_v``.

    At q=2 that sd is proportional to ‖A⁻¹e‖ / ‖A⁻¹x‖, for the residuals e and the coordinate's
    column x. Without this factor the posterior is a funnel, as when ρ → 1 under ``AR1``.
    """
    if not v.is_linear or all(map(is_fixed, v.parameters)):
        return None
    residuals = np.nan_to_num(whitened.y - whitened.X @ whitened.least_squares.coefficients)
    vectors = np.vstack([residuals, (whitened.X @ scale).T])
    vectors /= np.hypot.reduce(vectors, axis=1, keepdims=True)
    original_vectors = evaluate(initial_v.color(as_float(vectors)))
    log_squared_lengths = pt.log(v.squared_lengths(original_vectors))
    return (log_squared_lengths[0] - log_squared_lengths[1:]) / 2
