"""The generators with closed forms. Every formula is written to hold at q = ∞ too."""

from dataclasses import dataclass
from typing import ClassVar, Self

import numpy as np
import pytensor.tensor as pt

from lqspherical.generators.base import Generator
from lqspherical.numerics.graphs import (
    Tensor,
    as_float,
    evaluate,
    fold_constants,
    is_fixed,
    switch_on_infinite_q,
)
from lqspherical.numerics.noise import Noise, SamplerNoise
from lqspherical.typing import TensorLike

#: exp overflows a little above this.
MAX_LOG_POWER = 690.0
_LOG_2 = np.log(2)


def _log_integral(k: Tensor, q: Tensor) -> Tensor:
    """log ∫ r^(k−1) exp(−r^q) dr, which is infinite unless k > 0."""
    return fold_constants(pt.switch(k > 0, pt.gammaln(1 + k / q) - pt.log(pt.abs(k)), np.inf))


def _scaled_softplus(x: Tensor, shift: Tensor, q: Tensor) -> Tensor:
    """log(1 + exp(q·x + shift)) / q."""
    return switch_on_infinite_q(q, lambda q: pt.softplus(q * x + shift) / q, pt.maximum(x, 0))


def _log_in_ball(log_r: Tensor) -> Tensor:
    """The log of the indicator of r ≤ 1."""
    return pt.switch(log_r <= 0, as_float(0), -np.inf)


@dataclass(frozen=True, eq=False, repr=False)
class Independent(Generator):
    """Independent exponential power errors.

    g(r) ∝ exp(−r^q / 2), so r^q ~ Gamma(n/q, rate ½). At q = ∞, r ~ Beta(n, 1).
    """

    regular_at_centre = increasing = True

    def suits_log_radius(self, q: float) -> bool:
        return q < np.inf

    def log_g(self, log_r: Tensor, n: Tensor, q: Tensor) -> Tensor:
        # The density is 0 long before the cap, which keeps a mixture's gradient finite.
        kernel = switch_on_infinite_q(
            q, lambda q: -pt.exp(pt.minimum(q * log_r, MAX_LOG_POWER)) / 2, _log_in_ball(log_r)
        )
        return kernel - fold_constants(_log_integral(n, q) + n / q * _LOG_2)

    def log_radius(self, noise: Noise, n: Tensor, q: Tensor) -> Tensor:
        return noise.log_gamma_root(n, q) + fold_constants(_LOG_2 / q)

    def log_moment(self, order: float, n: Tensor, q: Tensor) -> Tensor:
        return _log_integral(n + order, q) - _log_integral(n, q) + order / q * _LOG_2

    # Where the sampler's map is linear, its own inverse and slope make smaller graphs.

    def to_sampler(self, log_r: Tensor, n: Tensor, q: Tensor) -> Tensor:
        if not SamplerNoise.is_nearly_normal(n, q):
            return super().to_sampler(log_r, n, q)
        _, slope = SamplerNoise.linearize(n, q)
        return (log_r - self.typical_log_radius(n, q)) / slope

    def log_jacobian(self, z: Tensor, n: Tensor, q: Tensor) -> Tensor:
        if not SamplerNoise.is_nearly_normal(n, q):
            return super().log_jacobian(z, n, q)
        _, slope = SamplerNoise.linearize(n, q)
        return fold_constants(pt.log(slope))


@dataclass(frozen=True, eq=False, repr=False)
class StudentT(Generator):
    """Heavy tails for the whole vector; the multivariate Student t at q=2.

    g(r) ∝ (1 + r^q / ν)^(−(n+ν)/q), so r^q / ν ~ BetaPrime(n/q, ν/q). At q = ∞,
    g(r) ∝ max(1, r)^−(n+ν). Moments of order below ν exist.

    One radius widens all the errors together, so this does not resist outliers. For errors that
    are each Student t on their own, as in most software, use ``models.independent_t``.
    """

    nu: Tensor
    bounds: ClassVar = {"nu": (0, np.inf)}
    regular_at_centre = increasing = True

    def suits_log_radius(self, q: float) -> bool:
        return True

    def log_g(self, log_r: Tensor, n: Tensor, q: Tensor) -> Tensor:
        nu = self.nu
        log_beta = _log_integral(n, q) + _log_integral(nu, q) - _log_integral(n + nu, q)
        return -(n + nu) * _scaled_softplus(log_r, -pt.log(nu), q) - log_beta - n / q * pt.log(nu)

    def log_radius(self, noise: Noise, n: Tensor, q: Tensor) -> Tensor:
        ratio = noise.log_gamma_root(n, q) + noise.log_gamma_root(self.nu, q, sign=-1)
        return ratio + pt.log(self.nu) / q

    def log_moment(self, order: float, n: Tensor, q: Tensor) -> Tensor:
        log_numerator = _log_integral(n + order, q) + _log_integral(self.nu - order, q)
        log_denominator = _log_integral(n, q) + _log_integral(self.nu, q)
        return log_numerator - log_denominator + order / q * pt.log(self.nu)


@dataclass(frozen=True, eq=False, repr=False)
class Kotz(Generator):
    """A shell about the centre when m > 0, a pole there when m < 0.

    g(r) ∝ r^m exp(−r^s / 2), so r^s ~ Gamma((n+m)/s, rate ½). It needs m > −n.
    """

    m: Tensor
    s: Tensor
    bounds: ClassVar = {"m": (-np.inf, np.inf), "s": (0, np.inf)}
    increasing = True

    def in_dimension(self, n: Tensor) -> Self:
        if is_fixed(self.m) and np.any(evaluate(n + self.m) <= 0):
            raise ValueError(f"m must exceed −n = {-evaluate(n)}, or g cannot be normalised.")
        return self

    def suits_log_radius(self, q: float) -> bool:
        return True

    def log_g(self, log_r: Tensor, n: Tensor, q: Tensor) -> Tensor:
        return self.m * log_r + Independent().log_g(log_r, n + self.m, self.s)

    def log_radius(self, noise: Noise, n: Tensor, q: Tensor) -> Tensor:
        return Independent().log_radius(noise, n + self.m, self.s)

    def log_moment(self, order: float, n: Tensor, q: Tensor) -> Tensor:
        return Independent().log_moment(order, n + self.m, self.s)


@dataclass(frozen=True, eq=False, repr=False)
class PearsonII(Generator):
    """Bounded support; uniform on the unit ball when m=0 or q = ∞.

    g(r) ∝ (1 − r^q)^m on r < 1, so r^q ~ Beta(n/q, m+1). It needs m > −1.
    """

    m: Tensor
    bounds: ClassVar = {"m": (-1, np.inf)}
    regular_at_centre = increasing = True

    def _log_integral(self, k: Tensor, q: Tensor) -> Tensor:
        return _log_integral(k, q) + pt.gammaln(self.m + 1) - pt.gammaln(k / q + self.m + 1)

    def log_g(self, log_r: Tensor, n: Tensor, q: Tensor) -> Tensor:
        inside = pt.switch(log_r < 0, log_r, -1.0)
        kernel = switch_on_infinite_q(q, lambda q: self.m * pt.log1mexp(q * inside), as_float(0))
        return kernel + _log_in_ball(log_r) - self._log_integral(n, q)

    def log_radius(self, noise: Noise, n: Tensor, q: Tensor) -> Tensor:
        log_root = noise.log_gamma_root(n, q)
        log_second_gamma = -noise.log_gamma_root(self.m + 1, as_float(1), sign=-1)
        return -_scaled_softplus(-log_root, log_second_gamma, q)

    def log_moment(self, order: float, n: Tensor, q: Tensor) -> Tensor:
        return self._log_integral(n + order, q) - self._log_integral(n, q)


@dataclass(frozen=True, eq=False, repr=False)
class Contaminated(Generator):
    """``Independent``, with the whole vector ``k`` times wider with probability ``eps``.

    The radius has two modes, and NUTS cannot cross between them. So the sampler gets two
    coordinates: one for the uncontaminated radius, and a normal one that picks the mode.
    """

    eps: Tensor
    k: Tensor
    bounds: ClassVar = {"eps": (0, 1), "k": (0, np.inf)}
    regular_at_centre = increasing = True

    def log_g(self, log_r: Tensor, n: Tensor, q: Tensor) -> Tensor:
        log_k = pt.log(self.k)
        clean = pt.log1p(-self.eps) + Independent().log_g(log_r, n, q)
        wide = pt.log(self.eps) + Independent().log_g(log_r - log_k, n, q) - n * log_k
        return pt.logaddexp(clean, wide)

    def log_radius(self, noise: Noise, n: Tensor, q: Tensor) -> Tensor:
        return Independent().log_radius(noise, n, q) + noise.coin(self.eps) * pt.log(self.k)

    def log_moment(self, order: float, n: Tensor, q: Tensor) -> Tensor:
        return Independent().log_moment(order, n, q) + pt.log1p(self.eps * (self.k**order - 1))

    def from_sampler(self, z: Tensor, n: Tensor, q: Tensor) -> Tensor:
        wide = pt.erfc(z[1] / np.sqrt(2)) / 2 < self.eps
        return Independent().from_sampler(z[0], n, q) + wide * pt.log(self.k)

    def to_sampler(self, log_r: Tensor, n: Tensor, q: Tensor) -> Tensor:
        clean = Independent().to_sampler(log_r, n, q)
        wide = Independent().to_sampler(log_r - pt.log(self.k), n, q)
        is_wide = pt.abs(wide) < pt.abs(clean)
        tail = pt.switch(is_wide, self.eps / 2, (1 + self.eps) / 2)
        return pt.stack([pt.switch(is_wide, wide, clean), np.sqrt(2) * pt.erfcinv(2 * tail)])

    def log_jacobian(self, z: Tensor, n: Tensor, q: Tensor) -> Tensor:
        # The map is many to one. In place of a Jacobian stands the density of z over that of
        # log r, which leaves the distribution of r unchanged under any further terms.
        clean = Independent()
        clean_log_r = clean.from_sampler(z[0], n, q)
        clean_logp = clean.log_g(clean_log_r, n, q) + n * clean_log_r
        selector_logp = -(z[1] ** 2 + np.log(2 * np.pi)) / 2
        z_logp = clean_logp + clean.log_jacobian(z[0], n, q) + selector_logp
        log_r = self.from_sampler(z, n, q)
        return z_logp - self.log_g(log_r, n, q) - n * log_r


def read_generator(g: Generator | None, n: TensorLike) -> Generator:
    """Read the argument ``g``, for vectors of length ``n``."""
    if g is None:
        g = Independent()
    if not isinstance(g, Generator):
        raise TypeError(f"g must be a generator, such as lq.generators.StudentT(nu=3), not {g!r}.")
    return g.in_dimension(as_float(n))
