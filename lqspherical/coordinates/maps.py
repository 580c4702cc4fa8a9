"""The smooth changes of coordinates: for coefficients, for τ, and for missing values."""

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar, Self

import numpy as np
import pytensor.tensor as pt

from lqspherical.coordinates.base import Coordinates
from lqspherical.generators import Generator
from lqspherical.norms import Lq
from lqspherical.numerics.graphs import Tensor, as_float, compute_log_jacobian, invert
from lqspherical.typing import Array

#: A tuning value: the map is linear to 3% within 3 sds, and exponential in the far tails.
SINH_SCALE = 8.0
_REAL_LINE = (-np.inf, np.inf)


@dataclass(frozen=True, eq=False, repr=False)
class Whitening(Coordinates):
    """``centre + scale @ (8·sinh(z / 8))``, for a number or an upper-triangular ``scale``.

    The sinh shortens heavy tails. Its Jacobian also matters at q = 1 and ∞, where the density is
    constant on some regions: nutpie aborts at a gradient with an entry of 0. ``log_widening`` is
    the log of a further scale for each coordinate, which depends on other variables.
    """

    centre: Array
    scale: Array
    log_widening: Tensor | None = None

    @property
    def parameters(self) -> tuple[Tensor, ...]:
        return () if self.log_widening is None else (self.log_widening,)

    @property
    def core_ndims(self) -> tuple[int, ...]:
        return tuple(x.ndim for x in self.parameters)

    def with_parameters(self, parameters: Sequence[Tensor]) -> Self:
        return dataclasses.replace(self, log_widening=parameters[0]) if parameters else self

    def start(self) -> Tensor:
        return as_float(self.centre)

    def to_sampler(self, value: Tensor) -> Tensor:
        inverse = np.linalg.inv(self.scale) if np.ndim(self.scale) else 1 / self.scale
        sinh_z = pt.dot(as_float(inverse / SINH_SCALE), value - self.start())
        if self.log_widening is not None:
            sinh_z = sinh_z / pt.exp(self.log_widening)
        return SINH_SCALE * pt.arcsinh(sinh_z)

    def from_sampler(self, z: Tensor) -> Tensor:
        sinh_z = pt.sinh(z / SINH_SCALE)
        if self.log_widening is not None:
            sinh_z = sinh_z * pt.exp(self.log_widening)
        return self.start() + pt.dot(as_float(self.scale * SINH_SCALE), sinh_z)

    def log_jacobian(self, z: Tensor) -> Tensor:
        log_det = np.log(np.abs(np.diag(np.atleast_2d(self.scale)))).sum()
        log_derivatives = pt.log(pt.cosh(z / SINH_SCALE))
        if self.log_widening is not None:
            log_derivatives = log_derivatives + self.log_widening
        return log_derivatives.sum() + as_float(log_det)


@dataclass(frozen=True, eq=False, repr=False)
class Radial(Coordinates):
    """τ = r / v(``errors``), with the generator's own coordinate for the radius r.

    Under the prior 1/τ the radius is independent of the location, and it stays where g is positive.
    If ``errors`` holds several vectors that share τ, r is the largest of their radii.
    """

    errors: Tensor
    n: Tensor
    q: Tensor
    g: Generator
    v: Lq

    name: ClassVar[str] = "radius"
    includes_bounds = True

    @property
    def parameters(self) -> tuple[Tensor, ...]:
        return (self.errors, self.n, self.q, *self.g.parameters, *self.v.parameters)

    @property
    def core_ndims(self) -> tuple[int, ...]:
        return tuple(x.ndim for x in self.parameters)

    def with_parameters(self, parameters: Sequence[Tensor]) -> Self:
        errors, n, q, *others = parameters
        g_parameter_count = len(self.g.parameters)
        g = self.g.with_parameters(others[:g_parameter_count])
        v = self.v.with_parameters(others[g_parameter_count:])
        return dataclasses.replace(self, errors=errors, n=n, q=q, g=g, v=v)

    @property
    def _log_v(self) -> Tensor:
        log_v = self.v.log_v(self.errors, self.q)
        return log_v[log_v.argmax()] if log_v.ndim else log_v

    def start(self) -> Tensor:
        return pt.exp(self.g.typical_log_radius(self.n, self.q) - self._log_v)

    def to_sampler(self, value: Tensor) -> Tensor:
        return self.g.to_sampler(pt.log(value) + self._log_v, self.n, self.q)

    def from_sampler(self, z: Tensor) -> Tensor:
        return pt.exp(self.g.from_sampler(z, self.n, self.q) - self._log_v)

    def log_jacobian(self, z: Tensor) -> Tensor:
        log_tau = self.g.from_sampler(z, self.n, self.q) - self._log_v
        return log_tau + self.g.log_jacobian(z, self.n, self.q)


@dataclass(frozen=True, eq=False, repr=False)
class Missing(Coordinates):
    """A missing value, as a multiple of the errors' ``scale`` from its ``location``.

    The standardized error is tanh(z / 2) + ``slope``·z. For large q its density is nearly uniform
    with steep edges, which tanh maps to a smooth density of z.
    """

    location: Tensor
    scale: Tensor
    slope: Tensor

    bounds: ClassVar = {"location": _REAL_LINE, "scale": _REAL_LINE, "slope": _REAL_LINE}
    core_ndims = (1, 1, 0)

    def _compute_error(self, z: Tensor) -> Tensor:
        return pt.tanh(z / 2) + z * self.slope

    def start(self) -> Tensor:
        return self.location

    def to_sampler(self, value: Tensor) -> Tensor:
        return invert(self._compute_error, (value - self.location) / self.scale)

    def from_sampler(self, z: Tensor) -> Tensor:
        return self.location + self.scale * self._compute_error(z)

    def log_jacobian(self, z: Tensor) -> Tensor:
        return pt.sum(pt.log(self.scale) + compute_log_jacobian(self._compute_error, z))
