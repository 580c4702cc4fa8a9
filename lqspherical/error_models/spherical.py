"""One l_q-spherical vector with its scale integrated out under the prior 1/τ.

Its density is c_q(n)·v^−n, where v is the l_q norm of the n whitened errors, under every
generator (Osiewalski and Steel, equation 16). With v₋ᵢ the norm without row i,

    p(uᵢ | u₋ᵢ) = c_q(n)·v^−n / (c_q(n − 1)·v₋ᵢ^−(n−1)),

and (v₋ᵢ / v)^q has the distribution Beta((n − 1)/q, 1/q). New errors are drawn under the
generator of independent errors: first the scale given v, then the errors given the scale.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from lqspherical.error_models.base import ErrorModel, Parameter
from lqspherical.error_models.exponential_power import (
    MAX_FINITE_Q,
    compute_log_sd,
    draw_exponential_power,
)
from lqspherical.typing import Array

#: Below this log argument, the first term of the beta CDF's series has a relative error of 2e-9.
BETA_SERIES_LOG_ARGUMENT = -20
#: Subtracting a power that is over this fraction of the sum would lose three digits or more.
DOMINANT_POWER_FRACTION = 0.999
#: A sum of powers above this has lost no term that matters to underflow.
MIN_POWER_SUM = 1e-250
#: Up to this q, the powers of ordinary data fit in a float, so rescaling is tried second.
MAX_UNSCALED_Q = 8


class LeaveOneOutNorms(NamedTuple):
    """log v, with the shape (draw, 1), and log(v₋ᵢ / v) for each row."""

    log_norm: Array
    log_ratios: Array


class Powers(NamedTuple):
    """|u|^q in an arbitrary unit, their sum in that unit, and log v."""

    values: Array
    total: Array
    log_norm: Array


@dataclass(frozen=True)
class SphericalErrors(ErrorModel):
    """l_q-spherical errors.

    Attributes
    ----------
    q
        The exponent.
    norms
        For correlated errors, whose norms do not follow from ``whitened``.
    """

    q: Parameter
    norms: LeaveOneOutNorms | None = None

    @property
    def row_count(self) -> int:
        return self.whitened.shape[1]

    @property
    def tail_index(self) -> float:
        return self.row_count

    def conditional_logp(self) -> Array:
        log_norm, log_ratios = self._compute_leave_one_out_norms(factor=self.row_count - 1)
        log_ratios += self._log_constant - log_norm - np.log(self.scales.total)
        return log_ratios

    @np.errstate(all="ignore")
    def compute_exceedance_probability(self) -> Array:
        from scipy.special import betainc

        n = self.row_count
        q = np.minimum(self.q, MAX_FINITE_Q)
        log_norm, log_ratios = self._compute_leave_one_out_norms()
        log_size = np.log(np.abs(self.whitened)) - log_norm

        # The beta argument rounds to 0 or 1 at either end, where the series' first term is used.
        is_large = q * log_ratios < BETA_SERIES_LOG_ARGUMENT
        is_small = (q * log_size < BETA_SERIES_LOG_ARGUMENT - np.log(n)) | (log_ratios == 0)
        if_large = np.exp((n - 1) * log_ratios + self._log_constant) / (n - 1)
        if_small = -np.expm1(log_size + self._log_constant)
        argument = np.where(is_large | is_small, 1, np.exp(q * log_ratios))
        otherwise = betainc((n - 1) / q, 1 / q, argument)
        return np.where(is_large, if_large, np.where(is_small, if_small, otherwise))

    def draw_whitened(
        self, rng: np.random.Generator, size: int, positive_probability: Parameter
    ) -> Array:
        return draw_spherical_errors(
            rng,
            self._compute_log_norm(),
            row_count=self.row_count,
            q=self.q,
            size=size,
            positive_probability=positive_probability,
        )

    def redraw_whitened(self, rng: np.random.Generator) -> Array:
        log_norm, log_ratios = self._compute_leave_one_out_norms()
        errors = draw_spherical_errors(
            rng,
            log_norm,
            row_count=self.row_count - 1,
            q=self.q,
            size=self.row_count,
            positive_probability=self.scales.positive_probability,
        )
        return np.exp(log_ratios) * errors

    def draw_sd(self, rng: np.random.Generator) -> Array:
        log_scale = draw_log_scale(rng, self._compute_log_norm(), self.row_count, self.q)
        return np.exp(log_scale + compute_log_sd(self.q))

    @property
    def _log_constant(self) -> Array:
        """log(2·c_q(n) / c_q(n − 1))."""
        from scipy.special import gammaln

        n = self.row_count
        q = self.q
        return gammaln(1 + n / q) - gammaln(1 + (n - 1) / q) - gammaln(1 + 1 / q) + np.log1p(-1 / n)

    def _compute_log_norm(self) -> Array:
        if self.norms:
            return self.norms.log_norm
        if np.all(self.q == 2):
            total = np.vecdot(self.whitened, self.whitened)[:, None]
            if _is_representable(total):
                return np.log(total) / 2
        return _compute_powers(self.whitened, self.q).log_norm

    def _compute_leave_one_out_norms(self, *, factor: float = 1) -> LeaveOneOutNorms:
        """Use v₋ᵢ^q = v^q − |uᵢ|^q. The log ratios are a new array, multiplied by ``factor``."""
        if self.norms:
            return LeaveOneOutNorms(self.norms.log_norm, factor * self.norms.log_ratios)

        log_ratios, total, log_norm = _compute_powers(self.whitened, self.q)
        dominated = np.flatnonzero(log_ratios.max(axis=1) > DOMINANT_POWER_FRACTION * total[:, 0])
        dominant_rows = log_ratios[dominated].argmax(axis=1)
        log_ratios *= -1 / total
        log_ratios[dominated, dominant_rows] = 0
        np.log1p(log_ratios, out=log_ratios)
        log_ratios *= factor / self.q

        if len(dominated):  # the subtraction would cancel, so sum the other rows directly
            others = self.whitened[dominated]
            others[np.arange(len(others)), dominant_rows] = 0
            q = self.q[dominated] if isinstance(self.q, np.ndarray) else self.q
            differences = _compute_powers(others, q).log_norm - log_norm[dominated]
            log_ratios[dominated, dominant_rows] = factor * differences[:, 0]
        return LeaveOneOutNorms(log_norm, log_ratios)


def draw_spherical_errors(
    rng: np.random.Generator,
    log_norm: Array,
    *,
    row_count: int,
    q: Parameter,
    size: int,
    positive_probability: Parameter = 0.5,
) -> Array:
    """Draw ``size`` more entries of a vector whose first ``row_count`` have this log norm."""
    return draw_exponential_power(
        rng,
        q,
        (len(log_norm), size),
        positive_probability=positive_probability,
        log_scale=draw_log_scale(rng, log_norm, row_count, q),
    )


def draw_log_scale(
    rng: np.random.Generator, log_norm: Array, row_count: int, q: Parameter
) -> Array:
    """Draw log s for errors with density ∝ exp(−|u/s|^q), from (v/s)^q ~ Gamma(n/q)."""
    # Gamma(n/q)^(1/q) underflows at large q. It is distributed as Gamma(1 + n/q)^(1/q) · U^(1/n).
    gamma = rng.standard_gamma(1 + row_count / q, log_norm.shape)
    return log_norm - np.log(gamma) / q + rng.standard_exponential(log_norm.shape) / row_count


@np.errstate(all="ignore")
def _compute_powers(values: Array, q: Parameter) -> Powers:
    if np.ndim(q) == 0 and q <= MAX_UNSCALED_Q:
        powers = np.square(values) if q == 2 else np.abs(values)
        if q not in (1, 2):
            np.power(powers, q, out=powers)
        total = powers @ np.ones((values.shape[1], 1))
        if _is_representable(total):
            return Powers(powers, total, np.log(total) / q)

    largest = np.abs(values).max(axis=1, keepdims=True)
    powers = np.abs(values / np.maximum(largest, np.finfo(float).tiny)) ** q
    total = np.maximum(powers.sum(axis=1, keepdims=True), 1)
    return Powers(powers, total, np.log(largest) + np.log(total) / q)


def _is_representable(total: Array) -> bool:
    return bool(total.min() > MIN_POWER_SUM and total.max() < np.inf)
