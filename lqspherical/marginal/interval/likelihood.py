"""The interval likelihood of (β, log τ) at many points, under independent errors."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from lqspherical.marginal.interval.data import IntervalRows
from lqspherical.numerics.blas import limit_blas_threads
from lqspherical.numerics.lq import BLOCK_NUMBERS
from lqspherical.numerics.parallel import map_in_threads
from lqspherical.typing import Array

#: With fewer points in a block, the product with X is limited by memory bandwidth.
_MIN_BLOCK_SIZE = 4
#: Up to this ν, so many terms give the Student tail to 1e-9 (tests/marginal/interval).
_MAX_POLYNOMIAL_NU = 30
_STUDENT_TERM_COUNT = 20


@dataclass(frozen=True)
class StudentFamily:
    """Independent Student-t errors with ``nu`` degrees of freedom and the scale 1/τ."""

    nu: float

    def compute_log_density(self, z: Array) -> Array:
        from scipy.special import betaln

        log_constant = betaln(0.5, self.nu / 2) + np.log(self.nu) / 2
        return -(self.nu + 1) / 2 * np.log1p(z**2 / self.nu) - log_constant

    def compute_tail(self, z: Array) -> Array:
        """P(Z > |z|), which is s^ν·P(√(1 − s²)) for s² = ν / (ν + z²) and a smooth function P.

        A polynomial replaces P, which is several times as fast as ``stdtr``.
        """
        from scipy.special import stdtr

        if self.nu > _MAX_POLYNOMIAL_NU:
            return stdtr(self.nu, -np.abs(z))
        ratios = np.minimum(z**2 / self.nu, np.finfo(float).max)
        squared_sines = 1 / (1 + ratios)
        positions = 2 * np.sqrt(ratios * squared_sines) - 1
        total = np.zeros_like(z)
        for coefficient in self._tail_coefficients:  # Horner's rule, in place
            total *= positions
            total += coefficient
        return total * squared_sines ** (self.nu / 2)

    @cached_property
    def _tail_coefficients(self) -> Array:
        """P is a hypergeometric function (DLMF, equation 8.17.7). The highest power is first."""
        from scipy.special import beta, hyp2f1

        nodes = np.polynomial.chebyshev.chebpts1(_STUDENT_TERM_COUNT)
        half_nu = self.nu / 2
        values = hyp2f1(half_nu, 0.5, half_nu + 1, 1 - ((nodes + 1) / 2) ** 2)
        return np.linalg.solve(np.vander(nodes), values / (self.nu * beta(half_nu, 0.5)))


class LikelihoodValues(NamedTuple):
    """Arrays over points. The gradients are valid only if they were requested."""

    log_likelihood: Array
    log_tau_gradient: Array
    beta_gradient: Array


class IntervalLikelihood:
    """The likelihood of ``rows``, under exponential power errors or under ``student``."""

    def __init__(self, rows: IntervalRows, student: StudentFamily | None = None) -> None:
        self.rows = rows
        self._student = student
        # Subtracting a fit first preserves the digits of responses with a large offset.
        self._origin = rows.least_squares.coefficients
        self._lower = rows.lower - rows.X @ self._origin
        self._upper = rows.upper - rows.X @ self._origin
        self._widths = rows.upper - rows.lower
        self._exact_count = int(rows.is_exact.sum())
        self._transposed_X = np.ascontiguousarray(rows.X.T)

    @limit_blas_threads()
    def evaluate(
        self, beta: Array, log_tau: Array, reciprocal_q: Array, *, with_gradient: bool = False
    ) -> LikelihoodValues:
        """Evaluate each row of ``beta``, in blocks that fit the processor's cache."""
        block_size = max(BLOCK_NUMBERS // len(self._lower), _MIN_BLOCK_SIZE)

        @np.errstate(all="ignore")
        def evaluate_block(index: int) -> LikelihoodValues:
            block = slice(index * block_size, (index + 1) * block_size)
            locations = (beta[block] - self._origin) @ self._transposed_X
            if self._student is None:
                sums = self._evaluate_power(locations, log_tau[block], reciprocal_q[block])
            else:
                sums = self._evaluate_student(
                    locations, log_tau[block], with_gradient=with_gradient
                )
            values, log_tau_gradient = sums
            gradient = locations @ self.rows.X if with_gradient else np.empty((len(values), 0))
            return LikelihoodValues(values, log_tau_gradient, gradient)

        blocks = map_in_threads(evaluate_block, -(-len(beta) // block_size))
        return LikelihoodValues(*map(np.concatenate, zip(*blocks, strict=True)))

    def _evaluate_power(
        self, locations: Array, log_tau: Array, reciprocal_q: Array
    ) -> tuple[Array, Array]:
        """The log likelihood and its derivative in log τ. ``locations`` becomes its gradient."""
        from lqspherical.marginal.interval import kernel

        if np.ptp(reciprocal_q) == 0:
            series = np.tile(kernel.compute_series(reciprocal_q[:1]), (len(locations), 1))
        else:
            series = kernel.compute_series(reciprocal_q)
        rows = kernel.KernelRows(
            self._lower, self._upper, self._widths, self.rows.counts, self._exact_count
        )
        points = kernel.KernelPoints(locations, log_tau.copy(), reciprocal_q.copy(), series)
        return kernel.evaluate_log_likelihood(rows, points)

    def _evaluate_student(
        self, locations: Array, log_tau: Array, *, with_gradient: bool
    ) -> tuple[Array, Array]:
        """As ``_evaluate_power``. The tails are polynomial, so the CDF does not underflow."""
        assert self._student is not None
        student = self._student
        split = self._exact_count
        counts = self.rows.counts
        tau = np.exp(log_tau)[:, None]
        errors = (self._lower[:split] - locations[:, :split]) * tau
        lower = (self._lower[split:] - locations[:, split:]) * tau
        upper = (self._upper[split:] - locations[:, split:]) * tau

        # Reflect each interval about 0, so that far >= |near|.
        near = np.maximum(lower, -upper)
        near_tail = student.compute_tail(near)
        far_tail = student.compute_tail(np.maximum(upper, -lower))
        probabilities = np.where(near > 0, near_tail, 1 - near_tail) - far_tail
        values = (student.compute_log_density(errors) + log_tau[:, None]) @ counts[:split]
        values += np.log(probabilities) @ counts[split:]
        if not with_gradient:
            return values, np.full(len(values), np.nan)

        scores = (student.nu + 1) * errors / (student.nu + errors**2)
        lower_ratio = np.exp(student.compute_log_density(lower)) / probabilities
        upper_ratio = np.exp(student.compute_log_density(upper)) / probabilities
        scale_terms = np.nan_to_num(upper * upper_ratio) - np.nan_to_num(lower * lower_ratio)
        locations[:, :split] = scores
        locations[:, split:] = lower_ratio - upper_ratio
        locations *= tau * counts
        return values, (1 - scores * errors) @ counts[:split] + scale_terms @ counts[split:]
