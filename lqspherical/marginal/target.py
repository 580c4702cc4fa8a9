"""The unnormalized posterior p(β) · c_q · v_q(y − Xβ)^−n, at many points at once."""

import dataclasses
from functools import cached_property

import numpy as np

from lqspherical.data.design import Columns, Design
from lqspherical.marginal.local_modes import LocalModes, find_local_modes
from lqspherical.numerics.blas import limit_blas_threads
from lqspherical.numerics.lq import compute_row_log_norms, log_c_q
from lqspherical.numerics.multivariate_t import MultivariateT
from lqspherical.numerics.residual_norm import ResidualNormEvaluator
from lqspherical.priors import CoefficientPrior
from lqspherical.typing import Array

#: The q of a target that serves every q. At q=2 it would keep only sufficient statistics.
REFERENCE_Q = 1.5
#: The degrees of freedom of a t that stands for a prior: the least with a finite variance.
PRIOR_DF = 3

# These are tuning values for the starting point and the first approximation, which the samplers
# and the quadrature rules then correct.
#: For q > 2 and fewer rows, least squares is within a few posterior sds of the mode.
MIN_REWEIGHTED_ROW_COUNT = 100
MAX_IRLS_ITERATIONS = 30
#: For q > 2, the power rises from 2 by this factor at each iteration, up to about 1,200.
CONTINUATION_RATIO = 1.4
CONTINUATION_STEPS = 19
#: The scale of the first approximation is calibrated on this many random directions, in turns.
CALIBRATION_DIRECTIONS = 16
CALIBRATION_ITERATIONS = 4


class Target:
    """The posterior of a linear model at one q. Arrays of points have the shape (count, d).

    Attributes
    ----------
    y, X, n, d
        The observed rows, and the shape of ``X``.
    is_flat
        Which coefficients have a flat prior.
    log_c
        log c_q.
    """

    @limit_blas_threads()
    def __init__(self, design: Design, q: float, prior: CoefficientPrior | None) -> None:
        design.require_proper(flat_prior=prior is None)
        self.design = design
        self.q = q
        self.prior = prior
        self.y, self.X = design.observed
        self.n, self.d = self.X.shape
        self.least_squares = design.least_squares
        self.log_c = log_c_q(self.n, q)
        self.is_flat = np.ones(self.d, bool) if prior is None else prior.flat
        if prior is not None and prior.flat.any():
            assert design.columns
            columns = Columns(design.columns.names[prior.flat])
            flat_design = dataclasses.replace(design, X=design.X[:, prior.flat], columns=columns)
            flat_design.require_proper(flat_prior=True)

    def replace_q(self, q: float) -> Target:
        return Target(self.design, float(q), self.prior)

    @property
    def is_student(self) -> bool:
        return self.q == 2 and self.prior is None

    @cached_property
    def tail_index(self) -> float:
        """Moments exist of every order below this."""
        index = self.n - int(self.is_flat.sum()) if self.is_flat.any() else np.inf
        if self.prior is None or self.least_squares.inverse_r is not None:
            return min(index, self.n + 0.5)
        return min(index, self.prior.tail_index(self.least_squares.null_space))

    @property
    def moment_order(self) -> int:
        """The highest order, up to 2, of a moment that exists."""
        return sum(self.tail_index > order for order in (1, 2))

    @cached_property
    def start(self) -> Array:
        """An approximate l_q fit, which resists gross outliers when q is small."""
        fit = self.least_squares
        beta = fit.coefficients
        is_close = self.q == 2 or (self.q > 2 and self.n < MIN_REWEIGHTED_ROW_COUNT)
        if is_close or fit.inverse_r is None:
            return beta
        # A gross outlier leaves few digits in the least-squares residuals, so q < 2 takes 2 passes.
        for _ in range(2 if self.q < 2 else 1):
            beta = beta + fit.inverse_r @ _run_irls(self.y - self.X @ beta, fit.q_factor, self.q)
        return beta

    @cached_property
    def norm_evaluator(self) -> ResidualNormEvaluator:
        return ResidualNormEvaluator.from_design(self.design, self.start, squares_only=self.q == 2)

    @cached_property
    def local_modes(self) -> LocalModes | None:
        """The likelihood's highest local modes, if q < 1."""
        if self.q >= 1 or not self.X.any():
            return None
        return find_local_modes(self.norm_evaluator, self.y, self.X, self.q)

    def log_norm(self, beta: Array) -> Array:
        """log v_q(y − Xβ)."""
        return self.norm_evaluator.log_norm(beta, self.q)

    def log_density(self, beta: Array) -> Array:
        log_likelihood = self.log_c - self.n * self.log_norm(beta)
        if self.prior is None:
            return log_likelihood
        return log_likelihood + self.prior.log_density(beta)

    def to_unconstrained(self, beta: Array) -> Array:
        return beta if self.prior is None else self.prior.to_unconstrained(beta)

    def from_unconstrained(self, points: Array) -> Array:
        return points if self.prior is None else self.prior.from_unconstrained(points)

    def log_jacobian(self, points: Array) -> Array:
        """The log determinant of the Jacobian of ``from_unconstrained``."""
        if self.prior is None:
            return np.zeros(len(points))
        return self.prior.log_slopes(points).sum(axis=1)

    def log_unconstrained_density(self, points: Array) -> Array:
        return self.log_density(self.from_unconstrained(points)) + self.log_jacobian(points)

    @cached_property
    def student(self) -> MultivariateT:
        """The posterior at q=2 under a flat prior; at other q, an approximation of its shape."""
        inverse_r = self.least_squares.inverse_r
        assert inverse_r is not None
        power = min(self.q, 2)
        df = self.n - self.d
        log_norm = compute_row_log_norms(np.abs(self.y - self.X @ self.start)[None], power)[0]
        error_scale = np.exp(log_norm - np.log(df) / power)
        return MultivariateT(self.start, error_scale * inverse_r, df)

    def approximate_likelihood(self, rng: np.random.Generator) -> MultivariateT | None:
        """A t near the posterior under a flat prior, or ``None`` if that is improper."""
        if self.least_squares.inverse_r is None or self.n <= self.d:
            return None
        scale = self.student.scale
        if self.q > 2:
            scale = scale @ self._compute_curvature_correction()

        # For a normal distribution, a draw lowers the log density by d/2 on average.
        offsets = rng.standard_normal((CALIBRATION_DIRECTIONS, self.d)) @ scale.T
        offsets = np.vstack([np.zeros(self.d), offsets])
        expected_decrease = self.d / np.sqrt(min(self.q, 2))
        factor = 1.0
        for _ in range(CALIBRATION_ITERATIONS):
            log_norms = self.log_norm(self.start + factor * offsets)
            decrease = self.n * np.mean(log_norms[1:] - log_norms[0])
            # The decrease grows as a power of the factor, between the first and the second.
            factor *= np.clip(decrease / expected_decrease, 0.2, 10) ** -0.6
        return MultivariateT(self.start, factor * scale, min(self.n - self.d, 6 + 2 * self.d))

    def _compute_curvature_correction(self) -> Array:
        """For q > 2, the root of the inverse Hessian of v_q relative to that of least squares."""
        basis = self.least_squares.q_factor
        magnitudes = np.abs(self.y - self.X @ self.start)
        power = min(self.q, 2 + self.n / self.d)  # a higher one would leave under d active rows
        weights = (magnitudes / magnitudes.max()) ** (power - 2)
        weights *= (power - 1) * (magnitudes @ magnitudes) / (weights @ magnitudes**2)
        precision = (basis.T * (weights + self.d / self.n)) @ basis
        return np.linalg.inv(np.linalg.cholesky(precision)).T

    def approximate_prior(self, rng: np.random.Generator) -> MultivariateT:
        """A t near the prior, in unconstrained coordinates.

        Coefficients with a flat prior are drawn given the others, about as they would be at q=2.
        """
        assert self.prior is not None
        fit = self.least_squares
        draws = self.prior.draws.copy()
        if self.is_flat.any():
            basis, triangle = np.linalg.qr(fit.r_factor[:, self.is_flat])
            discrepancies = fit.r_factor @ (fit.coefficients - draws).T
            projections = basis.T @ discrepancies
            excess_squares = np.sum((discrepancies - basis @ projections) ** 2, axis=0)
            error_scales = np.sqrt((np.sum(fit.residuals**2) + excess_squares) / self.n)
            noise = error_scales * rng.standard_t(PRIOR_DF, projections.shape)
            draws[:, self.is_flat] = np.linalg.solve(triangle, projections + noise).T
        return MultivariateT.fit(self.to_unconstrained(draws), PRIOR_DF)


# Iteratively reweighted least squares, with the weights |r|^(q−2). For q > 2 the power rises by
# continuation, and the step is Newton's with a line search (Burrus, Barreto and Selesnick, 1994).
def _run_irls(residuals: Array, basis: Array, q: float) -> Array:
    """Approximate l_q coefficients of ``residuals`` on the orthonormal ``basis``."""
    if q < 2:
        powers = np.full(MAX_IRLS_ITERATIONS, q)
    else:
        powers = np.minimum(2 * CONTINUATION_RATIO ** np.arange(1, CONTINUATION_STEPS + 1), q)
    coefficients = np.zeros(basis.shape[1])
    for power in powers:
        magnitudes = np.abs(residuals)
        min_magnitude = np.median(magnitudes) / 10 + magnitudes.max() * 1e-30
        magnitudes = np.maximum(magnitudes, min_magnitude)
        reference = min_magnitude if q < 2 else magnitudes.max()  # so that the weights are ≤ 1
        weighted_basis = basis.T * (magnitudes / reference) ** (power - 2)
        step = np.linalg.lstsq(weighted_basis @ basis, weighted_basis @ residuals, rcond=1e-10)[0]
        if q > 2:
            lengths = 2.0 ** np.arange(-5, 3) / (power - 1)
            trial_magnitudes = np.abs(residuals - np.outer(lengths, basis @ step))
            step *= lengths[compute_row_log_norms(trial_magnitudes, power).argmin()]
        coefficients += step
        residuals = residuals - basis @ step
        if power == q and np.abs(step).max() < 5 * min_magnitude:  # under a standard error
            break
    return coefficients
