"""Norms for errors A ε, which are correlated or of unequal scale."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import ClassVar, Self

import numpy as np
import pytensor
import pytensor.tensor as pt

from lqspherical.norms.base import Lq
from lqspherical.numerics.graphs import Tensor, as_float
from lqspherical.typing import Array, IndexArray, TensorLike

#: Above this condition number of A with equilibrated rows, a solve keeps under three digits.
MAX_CONDITION_NUMBER = 1e13


@dataclass(frozen=True, eq=False, repr=False)
class Diagonal(Lq):
    """Errors A ε with A = diag(``scales``): heteroscedasticity, in O(n)."""

    scales: Tensor
    bounds: ClassVar = {"scales": (0, np.inf)}
    core_ndims = (1,)

    def whiten(self, e: Tensor) -> Tensor:
        return e / self.scales

    def color(self, u: Tensor) -> Tensor:
        return u * self.scales

    def squared_lengths(self, vectors: Array) -> Tensor:
        return pt.dot(as_float(vectors**2), 1 / self.scales**2)

    def log_scales(self, n: Tensor) -> Tensor:
        return pt.log(self.scales) + pt.zeros((n,))

    def verify(self, n: int, parameters: Sequence[Array]) -> None:
        [scales] = parameters
        if scales.shape != (n,) or not np.all(scales > 0):
            raise ValueError(f"A's diagonal must be {n} positive numbers, not {scales.round(3)}.")


@dataclass(frozen=True, eq=False, repr=False)
class AR1(Lq):
    """Errors e_t = ρ e_(t−1) + ε_t, with e_1 = ε_1 / √(1 − ρ²), in O(n)."""

    rho: Tensor
    bounds: ClassVar = {"rho": (-1, 1)}
    separable = False

    def whiten(self, e: Tensor) -> Tensor:
        rho = pt.shape_padright(self.rho)
        first = e[..., :1] * pt.sqrt(1 - rho**2)
        return pt.concatenate([first, e[..., 1:] - rho * e[..., :-1]], axis=-1)

    def color(self, u: Tensor) -> Tensor:
        # The e_0 for which ρ·e_0 + u_1 is the stationary first value, u_1 / √(1 − ρ²).
        factor = self.rho / (pt.sqrt(1 - self.rho**2) + 1 - self.rho**2)
        previous_error = u[..., 0] * factor
        return self.forecast(previous_error[..., None], u, u)

    def forecast(self, e: Tensor, u: Tensor, innovations: Tensor) -> Tensor:
        errors = pytensor.scan(
            lambda innovation, last, rho: rho * last + innovation,
            sequences=pt.moveaxis(innovations, -1, 0),
            outputs_info=e[..., -1] + pt.zeros_like(innovations[..., 0]),
            non_sequences=self.rho,
            return_updates=False,
        )
        return pt.moveaxis(errors, 0, -1)

    def squared_lengths(self, vectors: Array) -> Tensor:
        return self._sum_squares(vectors[:, :-1], vectors[:, 1:], vectors[:, [0, -1]])

    def _sum_squares(self, earlier: Array, later: Array, ends: Array) -> Tensor:
        """Sum the squared innovations, from consecutive errors and each series' first and last."""
        # A sum of three terms that are never negative, so that nothing cancels as |ρ| → 1.
        differences = later - earlier
        sums = later + earlier
        end_squares = np.vecdot(ends, ends)
        difference_weight = (1 + self.rho) / 2
        sum_weight = (1 - self.rho) / 2
        return (
            difference_weight**2 * np.vecdot(differences, differences)
            + sum_weight**2 * np.vecdot(sums, sums)
            + difference_weight * sum_weight * (2 * end_squares)
        )

    def log_scales(self, n: Tensor) -> Tensor:
        return pt.eq(pt.arange(n), 0) * pt.shape_padright(-pt.log1p(-(self.rho**2)) / 2)

    def precision_diagonal(self, n: Tensor) -> Tensor:
        row = pt.arange(n)
        return 1 + ((row > 0) & (row < n - 1)) * pt.shape_padright(self.rho) ** 2


@dataclass(frozen=True, eq=False, repr=False)
class PanelAR1(AR1):
    """``AR1`` errors within each of several series, which share ρ and are not correlated.

    ``groups`` has the label of each row's series. Series may interleave, and each is in time order.
    """

    groups: IndexArray

    @cached_property
    def _previous_rows(self) -> IndexArray:
        """The position of each row's predecessor in its series, or −1 for a first row."""
        order = np.argsort(self.groups, kind="stable")
        sorted_groups = np.asarray(self.groups)[order]
        is_same_series = sorted_groups[1:] == sorted_groups[:-1]
        previous_rows = np.full(len(order), -1)
        previous_rows[order[1:][is_same_series]] = order[:-1][is_same_series]
        return previous_rows

    @property
    def _is_first(self) -> Array:
        return (self._previous_rows < 0).astype(float)

    @property
    def _is_last(self) -> Array:
        return np.isin(np.arange(len(self.groups)), self._previous_rows, invert=True).astype(float)

    def _build_diagonal(self) -> Tensor:
        """The diagonal of A⁻¹."""
        return pt.where(self._is_first, pt.sqrt(1 - pt.shape_padright(self.rho) ** 2), 1.0)

    def whiten(self, e: Tensor) -> Tensor:
        previous_errors = e[..., self._previous_rows.clip(0)] * (1 - self._is_first)
        return e * self._build_diagonal() - pt.shape_padright(self.rho) * previous_errors

    def color(self, u: Tensor) -> Tensor:
        # Recursive doubling: after step j, each error holds its 2ʲ latest innovations.
        errors = u / self._build_diagonal()
        factor = pt.shape_padright(self.rho)
        ancestors = self._previous_rows
        while (ancestors >= 0).any():
            errors = errors + factor * errors[..., ancestors.clip(0)] * (ancestors >= 0)
            factor = factor**2
            ancestors = np.where(ancestors >= 0, ancestors[ancestors], -1)
        return errors

    def forecast(self, e: Tensor, u: Tensor, innovations: Tensor) -> Tensor:
        """The errors of the last rows of ``groups``, which ``append_steps`` has added."""
        return Lq.forecast(self, e, u, innovations)

    def append_steps(self, groups: IndexArray, steps: IndexArray) -> tuple[Self, IndexArray]:
        """Continue each series of ``groups`` as far as its ``steps``.

        Returns the norm of all the rows, and each step's position among the added rows, from 1.
        """
        labels, codes = np.unique(groups, return_inverse=True)
        lengths = np.zeros(len(labels), np.intp)
        np.maximum.at(lengths, codes, steps)
        extended = replace(self, groups=np.concatenate([self.groups, labels.repeat(lengths)]))
        return extended, (lengths.cumsum() - lengths)[codes] + steps

    def squared_lengths(self, vectors: Array) -> Tensor:
        later = np.flatnonzero(self._previous_rows >= 0)
        ends = np.r_[np.flatnonzero(self._is_first), np.flatnonzero(self._is_last)]
        return self._sum_squares(
            vectors[:, self._previous_rows[later]], vectors[:, later], vectors[:, ends]
        )

    def log_scales(self, n: Tensor) -> Tensor:
        return self._is_first * pt.shape_padright(-pt.log1p(-(self.rho**2)) / 2)

    def precision_diagonal(self, n: Tensor) -> Tensor:
        return 1 + (1 - self._is_first - self._is_last) * pt.shape_padright(self.rho) ** 2

    def verify(self, n: int, parameters: Sequence[Array]) -> None:
        if np.shape(self.groups) != (n,):
            raise ValueError(f"groups must have {n} labels, but has shape {np.shape(self.groups)}.")


@dataclass(frozen=True, eq=False, repr=False)
class Linear(Lq):
    """Errors A ε for any nonsingular matrix, in O(n³).

    For q ≠ 2 the distribution depends on A itself, and not only on AAᵀ.
    """

    A: Tensor
    bounds: ClassVar = {"A": (-np.inf, np.inf)}
    core_ndims = (2,)
    max_row_count = 2000  # Each gradient then takes about 10¹⁰ operations.
    separable = False

    def whiten(self, e: Tensor) -> Tensor:
        return pt.linalg.solve(self.A, e, b_ndim=1)

    def color(self, u: Tensor) -> Tensor:
        return (self.A @ u[..., None])[..., 0]

    def log_scales(self, n: Tensor) -> Tensor:
        return pt.shape_padright(pt.linalg.slogdet(self.A)[1]) / n + pt.zeros((n,))

    def precision_diagonal(self, n: Tensor) -> Tensor:
        return pt.sum(pt.linalg.inv(self.A) ** 2, axis=-2)

    def verify(self, n: int, parameters: Sequence[Array]) -> None:
        [A] = parameters
        if A.shape != (n, n):
            raise ValueError(f"A has shape {A.shape}, but there are {n} observations.")
        row_scales = np.abs(A).max(axis=1, keepdims=True) + np.finfo(float).tiny
        if not np.linalg.cond(A / row_scales) < MAX_CONDITION_NUMBER:
            raise ValueError("A is singular, or not finite, at the centre of the prior of eta.")


def from_matrix(A: TensorLike) -> Lq:
    """``Linear`` for a matrix, and ``Diagonal`` for a vector."""
    A = as_float(A)
    if A.ndim not in (1, 2):
        raise ValueError(f"A must be a matrix or a vector, but has {A.ndim} dimensions.")
    return Diagonal(A) if A.ndim == 1 else Linear(A)
