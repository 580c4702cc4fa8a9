"""The interface of a generator, and the sampler's coordinate that follows from it."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar, Self

import pytensor.tensor as pt

from lqspherical.generators.table import RadiusTable
from lqspherical.numerics.graphs import (
    Parametrized,
    Tensor,
    as_float,
    compute_log_jacobian,
    fold_constants,
    invert,
    is_fixed,
)
from lqspherical.numerics.noise import Noise, SamplerNoise


@dataclass(frozen=True, eq=False, repr=False)
class Generator(Parametrized):
    """A distribution of the radius in n dimensions. A subclass defines the first three methods."""

    #: g(0) is finite and positive, so that chains can start at the centre.
    regular_at_centre: ClassVar[bool] = False
    #: ``log_radius`` increases in every source of noise that it uses.
    increasing: ClassVar[bool] = False

    def log_g(self, log_r: Tensor, n: Tensor, q: Tensor) -> Tensor:
        """log(g(r) / c), which is log(p(r) / r^(n−1)) for the density p of the radius."""
        raise NotImplementedError

    def log_radius(self, noise: Noise, n: Tensor, q: Tensor) -> Tensor:
        """log r, built from ``noise``."""
        raise NotImplementedError

    def log_moment(self, order: float, n: Tensor, q: Tensor) -> Tensor:
        """log E r^order, which is infinite if the moment does not exist."""
        raise NotImplementedError

    def in_dimension(self, n: Tensor) -> Self:
        """This generator, validated and normalized for vectors of length n."""
        return self

    @property
    def core_ndims(self) -> tuple[int, ...]:
        """Vector parameters belong to one distribution, unless they make ``log_g`` a vector too."""
        ndims = tuple(x.ndim for x in self.parameters)
        is_batch = any(ndims) and self.log_g(as_float(0), as_float(2), as_float(2)).ndim
        return (0,) * len(ndims) if is_batch else ndims

    def suits_log_radius(self, q: float) -> bool:
        """Whether log r is known to have one mode and no bounds."""
        return False

    def for_sampler(self, n: Tensor, q: Tensor) -> Generator:
        """The same distribution, in a form whose ``from_sampler`` is a bijection."""
        noise = SamplerNoise(pt.dscalar())
        self.log_radius(noise, n, q)
        if self.increasing or noise.call_count == 1:
            return self
        if not all(map(is_fixed, (*self.parameters, n, q))):
            raise ValueError(
                f"{self.label} mixes several sources of noise, so its parameters and q must be "
                "fixed. Or use lq.JeffreysScale with no errors=, which samples log τ."
            )
        vectorized_log_g = pt.vectorize(lambda log_r: self.log_g(log_r, n, q), "()->()")
        return _Tabulated(self, RadiusTable(lambda log_r: vectorized_log_g(log_r) + n * log_r))

    def typical_log_radius(self, n: Tensor, q: Tensor) -> Tensor:
        """log r at z = 0, which is near its median."""
        return fold_constants(self.log_radius(SamplerNoise(as_float(0)), n, q))

    def from_sampler(self, z: Tensor, n: Tensor, q: Tensor) -> Tensor:
        """log r at the sampler's coordinate z."""
        return self.log_radius(SamplerNoise(z), n, q)

    def to_sampler(self, log_r: Tensor, n: Tensor, q: Tensor) -> Tensor:
        """The inverse of ``from_sampler``, by interpolation. Only initial points use it."""
        return invert(lambda z: self.from_sampler(z, n, q), log_r)

    def log_jacobian(self, z: Tensor, n: Tensor, q: Tensor) -> Tensor:
        """log |d log r / dz|."""
        return compute_log_jacobian(lambda z: self.from_sampler(z, n, q), z)


@dataclass(frozen=True, eq=False, repr=False)
class _Tabulated(Generator):
    """``source``, with the quantile function of its radius as the sampler's coordinate."""

    source: Generator
    table: RadiusTable

    @property
    def label(self) -> str:
        return self.source.label

    @property
    def parameters(self) -> tuple[Tensor, ...]:
        return self.source.parameters

    def with_parameters(self, parameters: Sequence[Tensor]) -> Self:
        return self

    def log_radius(self, noise: Noise, n: Tensor, q: Tensor) -> Tensor:
        return self.table.quantile(noise.normal())

    def log_jacobian(self, z: Tensor, n: Tensor, q: Tensor) -> Tensor:
        return self.table.log_jacobian(z)
