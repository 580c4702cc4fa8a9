"""A norm for a vector with missing values."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from lqspherical.norms.base import Lq
from lqspherical.numerics.graphs import Tensor


@dataclass(frozen=True, eq=False, repr=False)
class Imputed(Lq):
    """``base``, for a vector whose errors in ``rows`` are not observed but are variables."""

    base: Lq
    rows: tuple[int, ...]
    errors: Tensor

    @property
    def parameters(self) -> tuple[Tensor, ...]:
        return (self.errors, *self.base.parameters)

    @property
    def core_ndims(self) -> tuple[int, ...]:
        return (1, *self.base.core_ndims)

    def with_parameters(self, parameters: Sequence[Tensor]) -> Self:
        errors, *others = parameters
        return type(self)(self.base.with_parameters(others), self.rows, errors)

    def conditions(self) -> list[Tensor]:
        return self.base.conditions()

    @property
    def label(self) -> str:
        return self.base.label

    def complete(self, e: Tensor) -> Tensor:
        """``e`` with the imputed errors in ``rows``."""
        return e[..., np.array(self.rows)].set(self.errors)

    def whiten(self, e: Tensor) -> Tensor:
        return self.base.whiten(self.complete(e))

    def color(self, u: Tensor) -> Tensor:
        return self.base.color(u)

    def log_scales(self, n: Tensor) -> Tensor:
        return self.base.log_scales(n)

    def positive_share(self) -> Tensor:
        return self.base.positive_share()
