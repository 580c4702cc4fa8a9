"""The errors for heavily tied responses that are treated as exact at q < 1.

The evidence of tied values grows without bound as q → 0 (Fernández and Steel, 1998). The remedy is
to model the rounding. ``local_modes.is_heavily_tied`` is the definition of heavy ties.
"""

import numpy as np

from lqspherical.data.design import Design
from lqspherical.exceptions import MultimodalPosteriorError
from lqspherical.marginal.exponent import ReciprocalQPrior
from lqspherical.marginal.local_modes import LocalModes
from lqspherical.marginal.target import REFERENCE_Q, Target
from lqspherical.numerics.blas import limit_blas_threads
from lqspherical.numerics.lq import log_c_reciprocal_q
from lqspherical.numerics.quadratic_form import Exponents
from lqspherical.priors import CoefficientPrior
from lqspherical.typing import Array, Distribution

#: Heavily tied data at q < 1 are integrated for at most this many coefficients.
MAX_TIED_COEFFICIENTS = 2
#: A sampled q may be below 1 with this probability. It then seldom falls far enough below 1 for
#: the tied modes to be narrow. It is a tuning value.
MAX_SMALL_Q_PROBABILITY = 0.05
#: The tied fit matters if its approximate posterior odds exceed e^−6, or 0.25%. It is a tuning
#: value, which leaves a margin for the error of ``_approximate_log_masses``.
MIN_LOG_ODDS = -6
#: A continuous prior of 1/q is divided into this many cells.
CELL_COUNT = 12
#: The log radii, in typical residuals, at which the density is evaluated and then integrated.
LOG_RADII = np.linspace(-20, 6, 14)
FINE_LOG_RADII = np.linspace(-20, 6, 300)
DIRECTION_COUNT = 4

REMEDY = "Pass resolution= with the step to which the response was rounded, such as 1 for counts."


def validate_ties(target: Target, local_modes: LocalModes | None, q: Exponents) -> None:
    """Raise ``MultimodalPosteriorError`` for heavy ties at q < 1 with too many coefficients.

    ``q`` is a number, or posterior draws.
    """
    if local_modes is None or not local_modes.is_heavily_tied:
        return
    if np.mean(q < 1) > MAX_SMALL_Q_PROBABILITY and target.d > MAX_TIED_COEFFICIENTS:
        raise MultimodalPosteriorError(
            f"{local_modes.zero_residual_count:.0f} of the {target.n} rows lie exactly on one fit. "
            f"At q < 1 such ties make narrow, separate modes, which can be integrated "
            f"for at most {MAX_TIED_COEFFICIENTS} coefficients, and there are {target.d}. {REMEDY}"
        )


@limit_blas_threads()
def validate_q_posterior_under_ties(
    design: Design,
    q: ReciprocalQPrior | Distribution | Array | None,
    prior: CoefficientPrior | None = None,
) -> LocalModes | None:
    """Raise ``MultimodalPosteriorError`` if ties concentrate the posterior at the lowest q.

    ``q`` is its prior, ``None`` for the default one, or an array of values. The result is the local
    modes at the lowest q, if that is below 1.
    """
    reciprocal_q, prior_masses = _discretize_prior(q)
    min_q = 1 / reciprocal_q[-1]
    if min_q >= 1 or len(reciprocal_q) == 1:
        return None
    target = Target(design, min_q, prior)
    local_modes = target.local_modes
    if local_modes is None or not local_modes.is_heavily_tied:
        return local_modes

    tied = _approximate_log_masses(target, local_modes.modes[0], reciprocal_q)
    smooth = _approximate_log_masses(target, target.replace_q(REFERENCE_Q).start, reciprocal_q)
    log_prior = np.log(prior_masses.clip(1e-300))
    log_odds = np.logaddexp.reduce(tied + log_prior) - np.logaddexp.reduce(smooth + log_prior)
    is_rising_at_bound = tied[-1] > tied[-2]
    if is_rising_at_bound and log_odds > MIN_LOG_ODDS:
        raise MultimodalPosteriorError(
            f"Ties concentrate the posterior of q at its lowest value, {min_q:g}: "
            f"{local_modes.zero_residual_count:.0f} of the {target.n} rows lie exactly on one "
            f"fit. The posterior then describes the rounding, and not the population. {REMEDY}"
        )
    return local_modes


def _discretize_prior(q: ReciprocalQPrior | Distribution | Array | None) -> tuple[Array, Array]:
    """Increasing values of 1/q that end at its upper bound, and their prior masses."""
    if isinstance(q, np.ndarray):
        return np.sort(1 / q), np.ones(len(q))
    q_prior = q if isinstance(q, ReciprocalQPrior) else ReciprocalQPrior(q)
    edges = np.linspace(q_prior.low, q_prior.high, CELL_COUNT + 1)
    return edges[1:], np.diff(q_prior.distribution.cdf(edges))


# If the likelihood were spherical about the center, falling by exp(−D(r)) at the radius r, its
# integral would be proportional to L(center) · ∫ r^d exp(−D(r)) d log r. D is averaged over a few
# directions, and log D is interpolated in log r, in which it is nearly linear.
@np.errstate(all="ignore")
def _approximate_log_masses(target: Target, center: Array, reciprocal_q: Array) -> Array:
    """The log integral of the likelihood about ``center`` at each 1/q, up to one constant."""
    evaluator = target.norm_evaluator
    directions = np.random.default_rng(0).standard_normal((DIRECTION_COUNT, target.d))
    directions /= np.linalg.norm(directions, axis=1)[:, None]
    directions = np.vstack([directions, -directions]) @ evaluator.from_orthonormal
    radii = np.r_[0, np.exp(LOG_RADII)]
    points = (center + radii[:, None, None] * directions).reshape(-1, target.d)
    log_masses = []
    for value in reciprocal_q:
        log_norms = evaluator.log_norm(points, 1 / value).reshape(len(radii), -1).mean(axis=1)
        decreases = np.maximum(target.n * (log_norms[1:] - log_norms[0]), 1e-9)
        fine_decreases = np.exp(np.interp(FINE_LOG_RADII, LOG_RADII, np.log(decreases)))
        log_volume = np.logaddexp.reduce(target.d * FINE_LOG_RADII - fine_decreases)
        log_likelihood = log_c_reciprocal_q(target.n, value) - target.n * log_norms[0]
        log_masses.append(log_likelihood + log_volume)
    return np.array(log_masses)
