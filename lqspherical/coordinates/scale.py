"""Coordinates for the parameters of the errors' scale."""

from collections.abc import Callable

import numpy as np

from lqspherical.coordinates.levelling import compute_barrier_depth
from lqspherical.coordinates.maps import Radial, Whitening
from lqspherical.coordinates.pilot_run import get_cached_pilot_run, validate_no_separated_modes
from lqspherical.data.arguments import read_exponent
from lqspherical.data.design import Design
from lqspherical.exceptions import UnsupportedDataError
from lqspherical.generators import FromLogG, Generator
from lqspherical.generators.named import read_generator
from lqspherical.marginal.target import Target
from lqspherical.norms import Lq
from lqspherical.norms.base import read_norm, read_q
from lqspherical.numerics.graphs import Tensor, as_float, evaluate, get_fixed_value
from lqspherical.priors import CoefficientPrior
from lqspherical.typing import Array, Distribution, TensorLike

#: Above this q, the density of the radius has a steep upper edge, which NUTS finds only if the
#: coordinates were built from the observed errors. A tuning value.
MAX_SMOOTH_RADIUS_Q = 4
#: NUTS in log τ needs a density that is positive for |log r| below this, and no log-density barrier
#: deeper than the second value. Both are tuning values, which err on the side of rejection.
MIN_LOG_RADIUS_RANGE = 10
MAX_PLAIN_BARRIER_DEPTH = 5
#: Log scales are clipped to this size during optimization, so that their exponentials are finite.
MAX_LOG_SCALE = 100
#: The optimizer's tolerance, in posterior sds. The mode only centers the coordinates.
MODE_TOLERANCE = 0.05
_LOG_RADIUS_GRID = np.linspace(-30, 30, 1201)


def radial(
    errors: TensorLike, q: TensorLike = 2, g: Generator | None = None, v: Lq | None = None
) -> Radial:
    """Coordinates for τ through the radius of ``errors``, under the likelihood's q, g and v."""
    errors = as_float(errors)
    q = read_q(q)
    if errors.ndim not in (1, 2) or q.ndim != 0:
        raise ValueError("errors must be a vector, or a matrix of them, with one q.")
    n = as_float(errors.type.shape[-1] or errors.shape[-1])
    g = read_generator(g, n)
    fixed_q = get_fixed_value(q)
    is_smooth = fixed_q is not None and fixed_q <= MAX_SMOOTH_RADIUS_Q
    is_unrestricted = is_smooth and g.suits_log_radius(fixed_q)
    return Radial(errors, n, q, g.for_sampler(n, q), read_norm(v), data_bound=not is_unrestricted)


def radial_if_needed(errors: TensorLike, q: TensorLike, g: Generator | None) -> Radial | None:
    """``radial`` if g bounds τ or gives it two modes; otherwise ``None``, for PyMC's default."""
    coordinates = radial(errors, q, g)
    return coordinates if coordinates.data_bound else None


def require_plain(design: Design, q: float, log_g: Callable[[Tensor], Tensor] | None) -> None:
    """Raise ``UnsupportedDataError`` if NUTS cannot sample a location model in μ and log τ."""
    q = read_exponent(q)
    target = Target(design, q, None)
    validate_no_separated_modes(target, get_cached_pilot_run(target))
    if log_g is None:
        if q == np.inf:
            raise UnsupportedDataError(
                "At q=∞ the default g bounds τ. Give log_g, or use models.location."
            )
        return
    n = len(design.y)
    FromLogG(log_g).in_dimension(as_float(n))  # raises unless g can be normalized
    with np.errstate(all="ignore"):
        log_densities = evaluate(log_g(as_float(np.exp(_LOG_RADIUS_GRID)))) + n * _LOG_RADIUS_GRID
    is_central = np.abs(_LOG_RADIUS_GRID) < MIN_LOG_RADIUS_RANGE
    is_bounded = not np.all(log_densities[is_central] > -np.inf)
    if is_bounded or compute_barrier_depth(log_densities) > MAX_PLAIN_BARRIER_DEPTH:
        raise UnsupportedDataError(
            "log_g makes the radius bounded or gives it separate modes, which NUTS cannot sample "
            "in log τ. Use models.location with g=lq.generators.FromLogG(log_g)."
        )


def log_scale_whitening(design: Design, Z: Array, prior: Distribution) -> Whitening:
    """Coordinates for η in errors of scale exp(Zη), centered on its mode under normal errors.

    ``Z`` has centered columns, and ``prior`` is the unnamed distribution of η.

    Notes
    -----
    With β and τ integrated out, and W = diag(exp(−Zη)), the posterior of η is proportional to
    p(η)·|W|·|XᵀW²X|^(−1/2)·‖e‖^−(n−d), where e is the residual of Wy on WX. Both factors are on
    the diagonal of the R factor of W[X y]. The Fisher information of η is 2ZᵀZ.
    """
    from scipy.optimize import minimize

    design.require_proper(flat_prior=False)
    eta_prior = CoefficientPrior(prior, Z.shape[1], "eta")
    y, X = design.observed
    Z = Z[~np.isnan(design.y)]
    fit = design.least_squares
    rows = np.column_stack([fit.q_factor, y - X @ fit.coefficients])
    residual_df = len(y) - fit.q_factor.shape[1]

    # The quantiles at one normal sd on either side of the median.
    prior_draws = eta_prior.to_unconstrained(eta_prior.draws)
    lower, center, upper = np.quantile(prior_draws, [0.16, 0.5, 0.84], axis=0)
    precision_root = np.diag(2 / (upper - lower))
    if not eta_prior.transform:  # The Fisher information is that of η, not of a transform of it.
        precision_root = np.vstack([precision_root, np.sqrt(2) * Z])
    scale = np.linalg.inv(np.linalg.qr(precision_root, mode="r"))

    def compute_negative_log_posterior(z: Array) -> float:
        unconstrained = (center + scale @ z)[None]
        eta = eta_prior.from_unconstrained(unconstrained)
        log_scales = np.clip(Z @ eta[0], -MAX_LOG_SCALE, MAX_LOG_SCALE)
        r_factor = np.linalg.qr(rows * np.exp(-log_scales)[:, None], mode="r")
        log_diagonal = np.log(np.abs(np.diag(r_factor)))
        log_likelihood = (
            -log_scales.sum() - log_diagonal[:-1].sum() - residual_df * log_diagonal[-1]
        )
        log_prior = eta_prior.log_density(eta).sum() + eta_prior.log_slopes(unconstrained).sum()
        return -(log_likelihood + log_prior)

    with np.errstate(all="ignore"):
        result = minimize(compute_negative_log_posterior, np.zeros(len(center)), tol=MODE_TOLERANCE)
    return Whitening(center + scale @ result.x, scale)
