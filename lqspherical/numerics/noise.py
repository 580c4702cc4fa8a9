"""The standard random variables from which radii and directions are built.

A generator defines its radius once, in terms of a noise. ``RandomNoise`` turns that definition
into draws, and ``SamplerNoise`` into a change of variable for NUTS.
"""

from functools import partial
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.raise_op import CheckAndRaise

from lqspherical.numerics.graphs import Tensor, as_float, fold_constants, get_fixed_value

#: Above this shape, the log of a gamma variable is near enough to normal for NUTS. A tuning value.
MIN_NORMAL_SHAPE = 3
#: sigmoid(1.7·z) is within 0.01 of the normal CDF.
LOGISTIC_SCALE = 1.7
#: Replaces q = ∞ where 0·log q must be 0.
_MAX_FINITE_Q = 1e300


class RandomNoise:
    """Independent draws of one shape. ``rng`` is the stream's state after the last of them."""

    def __init__(self, rng: Any, size: Any) -> None:
        self.rng = rng
        self.size = size

    def draw(self, op: Any, *parameters: Any) -> Tensor:
        self.rng, value = op(*parameters, size=self.size, rng=self.rng, return_next_rng=True)
        return value

    def log_gamma_root(self, k: Tensor, q: Tensor, *, sign: int = 1) -> Tensor:
        """``sign`` times the log of Gamma(k/q)^(1/q).

        Gamma(a) underflows for small a, so this uses Gamma(a) = Gamma(1 + a)·U^(1/a).
        """
        return sign * (pt.log(self.gamma(1 + k / q)) / q - self.draw(pt.random.exponential) / k)

    def exponential_power(self, q: Tensor, positive_probability: Tensor | float = 0.5) -> Tensor:
        """Values whose size has a density proportional to exp(−u^q): U·Gamma(1 + 1/q)^(1/q)."""
        # One uniform variable gives both the sign and U.
        signed = positive_probability - self.uniform()
        side_probability = pt.switch(signed > 0, positive_probability, 1 - positive_probability)
        return self.gamma(1 + 1 / q) ** (1 / q) * signed / side_probability

    def gamma(self, shape: Tensor) -> Tensor:
        return self.draw(partial(pt.random.gamma, scale=1.0), shape)

    def uniform(self) -> Tensor:
        return self.draw(pt.random.uniform)

    def normal(self) -> Tensor:
        return self.draw(pt.random.normal)

    def coin(self, probability: Tensor) -> Tensor:
        return self.uniform() < probability

    def raise_on_draw(self, message: str) -> Tensor:
        """A value that raises when it is drawn, or is NaN under JAX, which drops such checks."""
        draws = self.uniform()
        return CheckAndRaise(NotImplementedError, message)(draws, pt.all(draws < 0)) * np.nan


class SamplerNoise:
    """Approximate quantile functions of the noises, at one normal score ``z``.

    They need not be exact: any smooth increasing map is a valid change of variable. ``call_count``
    is the number of noises that were requested.
    """

    def __init__(self, z: Tensor) -> None:
        self.z = z
        self.call_count = 0

    def log_gamma_root(self, k: Tensor, q: Tensor, *, sign: int = 1) -> Tensor:
        intercept, slope = self.linearize(k, q)
        linear = fold_constants(sign * intercept) + slope * self.normal()
        if self.is_nearly_normal(k, q):
            return linear
        # For small k/q the log has a long left tail and a steep right edge. The log of a
        # uniform variable, written as a log sigmoid, has both.
        return linear - sign * pt.softplus(-sign * self.z) / k

    @staticmethod
    def linearize(k: Tensor, q: Tensor) -> tuple[Tensor, Tensor]:
        """The intercept and slope in z of the linear term of ``log_gamma_root``."""
        shape = fold_constants(1 + k / q)
        slope = fold_constants(1 / (pt.sqrt(shape) * q))
        intercept = pt.log(shape) / q - slope * pt.log1p(pt.minimum(q, _MAX_FINITE_Q) / k)
        return fold_constants(intercept), slope

    @staticmethod
    def is_nearly_normal(k: Tensor, q: Tensor) -> bool:
        ratio = get_fixed_value(fold_constants(k / q))
        return ratio is not None and bool(np.all(ratio > MIN_NORMAL_SHAPE))

    def normal(self) -> Tensor:
        self.call_count += 1
        return self.z

    def uniform(self) -> Tensor:
        return pt.sigmoid(LOGISTIC_SCALE * self.normal())

    def gamma(self, shape: Tensor) -> Tensor:
        return pt.exp(self.log_gamma_root(as_float(shape), as_float(1)))

    def coin(self, probability: Tensor) -> Tensor:
        self.call_count += 1
        return probability > 0.5


type Noise = RandomNoise | SamplerNoise
