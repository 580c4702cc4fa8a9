"""Generators from the user's distribution of the radius, or function g."""

import copy
import dataclasses
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.distributions.distribution import support_point
from pytensor.raise_op import Assert
from pytensor.tensor.random.op import RandomVariable

from lqspherical.data.arguments import read_distribution
from lqspherical.generators.base import Generator
from lqspherical.generators.table import RadiusTable
from lqspherical.numerics.graphs import (
    NUMPY_MODE,
    Tensor,
    as_float,
    depends_on_model,
    evaluate,
    is_fixed,
)
from lqspherical.numerics.noise import Noise, RandomNoise
from lqspherical.typing import Distribution

#: Draws that are added to the table's grid, so that it resolves a very narrow distribution.
GRID_DRAW_COUNT = 50
#: The tolerance on the log of the tabulated mass. It is well above the quadrature's error.
LOG_MASS_TOLERANCE = 1e-6


class _Normalization(NamedTuple):
    """The distribution of the radius for vectors of one length."""

    dimension: float
    table: RadiusTable


@dataclass(frozen=True, eq=False, repr=False)
class FromLogG(Generator):
    """g(r) ∝ exp(``fn(r)``), normalized numerically. A divergent integral is an error.

    ``fn`` maps a PyTensor tensor elementwise. The radius must lie within e^±170.
    """

    fn: Callable[[Tensor], Tensor]
    _normalization: _Normalization | None = None

    def in_dimension(self, n: Tensor) -> Self:
        dimension = float(evaluate(n))
        if self._normalization and self._normalization.dimension == dimension:
            return self
        if not is_fixed(self.fn(as_float(1))):
            raise ValueError("fn must depend on r alone. For random parameters use FromRadius.")
        table = RadiusTable(lambda log_r: self.fn(pt.exp(log_r)) + dimension * log_r)
        return dataclasses.replace(self, _normalization=_Normalization(dimension, table))

    @property
    def _table(self) -> RadiusTable:
        assert self._normalization, "in_dimension must be called first"
        return self._normalization.table

    def log_g(self, log_r: Tensor, n: Tensor, q: Tensor) -> Tensor:
        assert self._normalization, "in_dimension must be called first"
        dimension, table = self._normalization
        check = Assert("FromLogG was normalized for another n; build the model again.")
        return self.fn(pt.exp(log_r)) - check(as_float(table.log_total), pt.eq(n, dimension))

    def log_radius(self, noise: Noise, n: Tensor, q: Tensor) -> Tensor:
        return self._table.quantile(noise.normal())

    def log_jacobian(self, z: Tensor, n: Tensor, q: Tensor) -> Tensor:
        return self._table.log_jacobian(z)

    def log_moment(self, order: float, n: Tensor, q: Tensor) -> Tensor:
        return self._table.log_moment(order)


@dataclass(frozen=True, eq=False, repr=False)
class FromRadius(Generator):
    """The radius follows ``dist``, a positive unnamed PyMC distribution.

    Its parameters may be model variables if it is a plain family such as ``pm.Gamma``.
    """

    dist: Distribution
    _table: RadiusTable | None = None

    def __post_init__(self) -> None:
        dist = read_distribution(self.dist, "dist")
        if dist.ndim != 0 or dist.dtype != "float64":
            raise ValueError("dist must be a continuous distribution of one number.")
        if depends_on_model(dist):
            if not isinstance(dist.owner.op, RandomVariable):
                raise ValueError("dist can have random parameters only if it is a plain family.")
        elif self._table is None:
            draws = pm.draw(dist, GRID_DRAW_COUNT, random_seed=0, mode=NUMPY_MODE)
            table = RadiusTable(
                lambda log_r: pm.logp(dist, pt.exp(log_r)) + log_r, np.log(draws[draws > 0])
            )
            if draws.min() < 0 or abs(table.log_total) > LOG_MASS_TOLERANCE:
                raise ValueError("dist must put all its mass on positive numbers, within e^±170.")
            object.__setattr__(self, "_table", table)

    @property
    def core_ndims(self) -> tuple[int, ...]:
        return (0,) * len(self.parameters)

    @property
    def parameters(self) -> tuple[Tensor, ...]:
        return () if self._table else tuple(self.dist.owner.op.dist_params(self.dist.owner))

    def with_parameters(self, parameters: Sequence[Tensor]) -> Self:
        if self._table:
            return self
        rng, size, *_ = self.dist.owner.inputs
        rebuilt = copy.copy(self)
        dist = self.dist.owner.op.make_node(rng, size, *parameters).outputs[1]
        object.__setattr__(rebuilt, "dist", dist)
        return rebuilt

    def log_g(self, log_r: Tensor, n: Tensor, q: Tensor) -> Tensor:
        return pm.logp(self.dist, pt.exp(log_r), warn_rvs=False) - (n - 1) * log_r

    def log_radius(self, noise: Noise, n: Tensor, q: Tensor) -> Tensor:
        if self._table:
            return self._table.quantile(noise.normal())
        if isinstance(noise, RandomNoise):
            return pt.log(noise.draw(self.dist.owner.op, *self.parameters))
        return pt.log(support_point(self.dist)) + noise.normal()

    def log_jacobian(self, z: Tensor, n: Tensor, q: Tensor) -> Tensor:
        return self._table.log_jacobian(z) if self._table else as_float(0)

    def log_moment(self, order: float, n: Tensor, q: Tensor) -> Tensor:
        if not self._table:
            raise ValueError("g has random parameters, so its moments are not numbers.")
        return self._table.log_moment(order)
