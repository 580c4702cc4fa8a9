"""Norms that weigh errors by their sign, and norms that the user defines."""

import dataclasses
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import ClassVar, Self

import numpy as np
import pytensor.tensor as pt

from lqspherical.data.arguments import read_exponent, read_probability
from lqspherical.exceptions import UnsupportedDataError
from lqspherical.norms.base import Lq
from lqspherical.numerics.graphs import Tensor, as_float, evaluate, get_fixed_value, is_fixed
from lqspherical.numerics.noise import RandomNoise
from lqspherical.typing import Array, TensorLike

#: At this q, the weights of the level 0.9 differ by only 2%.
MAX_ASYMMETRIC_Q = 100
#: The multiples of a vector at which homogeneity is tested, and the relative tolerance.
HOMOGENEITY_FACTORS = np.array([1, 1e-6, 3, 1e6])
HOMOGENEITY_TOLERANCE = 1e-6
#: One error, in sds of the others, at which the exponent of v is measured. Ties matter within a
#: fraction of an sd, and a smaller error would be lost in rounding at q=8.
EXPONENT_TEST_ERROR = 0.2


@dataclass(frozen=True, eq=False, repr=False)
class Asymmetric(Lq):
    """Positive errors are multiplied by ``above``, and negative ones by ``below``.

    With above^q = α and below^q = 1 − α, the fit is the α-quantile at q=1 and the
    α-expectile at q=2.
    """

    above: Tensor
    below: Tensor
    bounds: ClassVar = {"above": (0, np.inf), "below": (0, np.inf)}
    is_linear = False

    @classmethod
    def at_level(cls, level: float, q: TensorLike) -> Self:
        """The norm with above^q = ``level`` and below^q = 1 − ``level``."""
        if isinstance(q, pt.TensorVariable):
            q = get_fixed_value(q)
            if q is None:
                raise ValueError("q must be a fixed number, since it decides what the level means.")
        level = read_probability(level, "level")
        q = read_exponent(q)
        if q > MAX_ASYMMETRIC_Q:
            raise ValueError(
                f"q must be at most {MAX_ASYMMETRIC_Q} for a level, not {q:g}: as q grows the fit "
                "tends to the mid-range at every level. Use q=1 for a quantile, or q=2 for an "
                "expectile."
            )
        return cls(level ** (1 / q), (1 - level) ** (1 / q))

    def _get_weights(self, e: Tensor) -> Tensor:
        return pt.switch(e > 0, pt.shape_padright(self.above), pt.shape_padright(self.below))

    def whiten(self, e: Tensor) -> Tensor:
        return e * self._get_weights(e)

    def color(self, u: Tensor) -> Tensor:
        return u / self._get_weights(u)

    def log_scales(self, n: Tensor) -> Tensor:
        return pt.shape_padright(pt.log((1 / self.above + 1 / self.below) / 2)) + pt.zeros((n,))

    def positive_share(self) -> Tensor:
        return self.below / (self.above + self.below)


@dataclass(frozen=True, eq=False, repr=False)
class Homogeneous(Lq):
    """Your own v: any positive function with v(a·e) = a·v(e) for a > 0.

    Such a distribution has a density but no draws, predictions, missing values or leave-one-out.

    Parameters
    ----------
    v
        ``v(e, *arguments)`` maps a PyTensor vector to a scalar.
    arguments
        Every model variable that ``v`` uses.
    log_volume
        ``log_volume(n, *arguments)`` is the log of the volume of {v ≤ 1}. It is needed when
        there are arguments. Without it the density is off by a constant, which no posterior
        depends on.
    """

    v: Callable[..., Tensor]
    arguments: Sequence[TensorLike] = ()
    log_volume: Callable[..., Tensor] | None = None
    separable = is_linear = False

    def __post_init__(self) -> None:
        if self.log_volume is None and not all(map(is_fixed, self.parameters)):
            raise ValueError("log_volume is needed, since the volume depends on v's arguments.")

    @property
    def parameters(self) -> tuple[Tensor, ...]:
        return tuple(as_float(argument) for argument in self.arguments)

    @property
    def core_ndims(self) -> tuple[int, ...]:
        return tuple(argument.ndim for argument in self.parameters)

    def with_parameters(self, parameters: Sequence[Tensor]) -> Self:
        return dataclasses.replace(self, arguments=tuple(parameters))

    def log_v(self, e: Tensor, q: Tensor) -> Tensor:
        return pt.log(pt.vectorize(lambda e: self.v(e, *self.parameters), "(n)->()")(e))

    def log_c(self, n: Tensor, q: Tensor) -> Tensor:
        size = as_float(n)
        if self.log_volume is None:
            return -pt.log(size)
        return -pt.log(size) - self.log_volume(size, *self.parameters)

    def innovations(self, noise: RandomNoise, q: Tensor) -> Tensor:
        return noise.raise_on_draw("A Homogeneous v has no draws: its direction cannot be sampled.")

    def require_conditionals(self, q: Tensor, operation: str) -> None:
        raise UnsupportedDataError(f"{operation} has no formula under your own v.")

    def estimate_exponent(self, n: int) -> float:
        """The q for which v grows as |eᵢ|^q from eᵢ = 0: 1 at a kink, and 2 if it is smooth.

        It is ∞ if v does not grow there.
        """
        self.at_start(n)  # validates v
        errors = np.tile(np.random.default_rng(0).normal(size=n), (5, 1))
        errors[:, n // 2] = EXPONENT_TEST_ERROR * np.array([0, -0.5, 0.5, -1, 1])
        values = evaluate(pt.stack([self.v(as_float(row), *self.parameters) for row in errors]))
        near, far = values[1:].reshape(2, 2).mean(axis=1) / values[0] - 1
        if not far > near > np.finfo(float).eps:
            return np.inf
        return round(float(np.log2(far / near)), 1)

    def verify(self, n: int, parameters: Sequence[Array]) -> None:
        errors = np.random.default_rng(0).normal(size=n)
        arguments = [as_float(x) for x in parameters]
        factors = np.r_[HOMOGENEITY_FACTORS, -HOMOGENEITY_FACTORS]
        values = pt.stack([self.v(as_float(factor * errors), *arguments) for factor in factors])
        if values.ndim != 1 or not is_fixed(values):
            raise ValueError("v must return a scalar, and get model variables through arguments=.")
        ratios = evaluate(values).reshape(2, -1) / HOMOGENEITY_FACTORS
        is_homogeneous = np.allclose(ratios, ratios[:, :1], rtol=HOMOGENEITY_TOLERANCE, atol=0)
        if not (is_homogeneous and np.all(ratios > 0)):
            raise ValueError("v must be positive, with v(a * e) = a * v(e) for every a > 0.")
