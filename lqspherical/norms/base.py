"""The l_q norm, which is also the interface of every other norm."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar, Self

import numpy as np
import pytensor.tensor as pt

from lqspherical.data.arguments import read_exponent
from lqspherical.exceptions import LimitExceededError, UnsupportedDataError
from lqspherical.norms.log_lq import LogLq, log_lq
from lqspherical.numerics.graphs import (
    Parametrized,
    Tensor,
    as_float,
    evaluate_at_initial_point,
    fold_constants,
    get_fixed_value,
)
from lqspherical.numerics.noise import RandomNoise
from lqspherical.typing import Array, TensorLike


@dataclass(frozen=True, eq=False, repr=False)
class Lq(Parametrized):
    """The l_q norm itself, and the base class of the others, which are v_q(whiten(e))."""

    #: ``whiten`` treats each entry on its own.
    separable: ClassVar[bool] = True
    #: ``whiten`` is a matrix.
    is_linear: ClassVar[bool] = True
    #: The largest length of a vector that the norm accepts.
    max_row_count: ClassVar[float] = np.inf

    def whiten(self, e: Tensor) -> Tensor:
        """Map errors to exchangeable ones."""
        return e

    def color(self, u: Tensor) -> Tensor:
        """The inverse of ``whiten``."""
        return u

    def squared_lengths(self, vectors: Array) -> Tensor:
        """The squared Euclidean length of each fixed row, once it is whitened."""
        return pt.sum(self.whiten(as_float(vectors)) ** 2, axis=-1)

    def log_scales(self, n: Tensor) -> Tensor:
        """For each row, the log of its factor in the volume of {v ≤ 1}."""
        return pt.zeros((n,))

    def positive_share(self) -> Tensor:
        """The probability that a whitened error is positive."""
        return as_float(0.5)

    def log_v(self, e: Tensor, q: Tensor) -> Tensor:
        """log v(e), along the last axis."""
        whitened = self.whiten(e)
        fixed_q = get_fixed_value(q)
        if whitened.ndim == 1 and fixed_q is not None and fixed_q.ndim == 0:
            return LogLq(float(fixed_q))(whitened)
        return log_lq(whitened, q)

    def log_c(self, n: Tensor, q: Tensor) -> Tensor:
        """The log of the constant c, which is c_q / |det A|."""
        size = as_float(n)
        log_c_q = pt.gammaln(1 + size / q) - pt.log(size) - size * pt.gammaln(1 + 1 / q)
        log_c_q = fold_constants(log_c_q - size * np.log(2))
        if type(self).log_scales is Lq.log_scales:  # Omitting the sum of zeros keeps a constant.
            return log_c_q
        return log_c_q - self.log_scales(n).sum(axis=-1)

    def innovations(self, noise: RandomNoise, q: Tensor) -> Tensor:
        """Independent whitened errors, with density proportional to exp(−|u|^q)."""
        positive_probability = self.positive_share()
        is_symmetric = np.all(get_fixed_value(positive_probability) == 0.5)
        if is_symmetric and np.all(get_fixed_value(q) == 2):
            return noise.normal() * np.sqrt(0.5)
        return noise.exponential_power(
            pt.shape_padright(q), pt.shape_padright(positive_probability)
        )

    def forecast(self, e: Tensor, u: Tensor, innovations: Tensor) -> Tensor:
        """The errors that follow ``e``, whose whitened values are ``u``."""
        return self.color(pt.concatenate([u, innovations], axis=-1))[..., u.shape[-1] :]

    def precision_diagonal(self, n: Tensor) -> Tensor:
        """The diagonal of (AAᵀ)⁻¹, for a linear ``whiten`` that is not separable."""
        raise NotImplementedError

    def verify(self, n: int, parameters: Sequence[Array]) -> None:
        """Raise ``ValueError`` if these parameter values are invalid for vectors of length n."""

    def at_start(self, n: int) -> Self:
        """This norm at the model's initial point, verified for vectors of length n."""
        if n > self.max_row_count:
            raise LimitExceededError(
                f"{self.label} is limited to {self.max_row_count:,} rows, not {n:,}."
            )
        values = evaluate_at_initial_point(self.parameters)
        self.verify(n, values)
        return self.with_parameters([as_float(value) for value in values])

    def require_conditionals(self, q: Tensor, operation: str) -> None:
        """Reject ``operation`` unless the distribution of one row given the others is known."""
        if not self.separable and get_fixed_value(q) != 2:
            raise UnsupportedDataError(f"{operation} under a non-diagonal A needs q=2.")


def read_norm(v: Lq | None) -> Lq:
    """Read the argument ``v``, whose default is the l_q norm."""
    if v is not None and not isinstance(v, Lq):
        raise TypeError(f"v must come from lq.norms, such as lq.norms.Homogeneous(f), not {v!r}.")
    return Lq() if v is None else v


def read_q(q: TensorLike) -> Tensor:
    """q as a tensor, which may be infinite, random, or one for each of several vectors."""
    tensor = as_float(q)
    value = get_fixed_value(tensor)
    if value is not None:
        read_exponent(value.min())
    return tensor
