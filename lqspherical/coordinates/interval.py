"""Coordinates for models of rounded or censored responses."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np
import pytensor.tensor as pt

from lqspherical.coordinates.base import Coordinates
from lqspherical.coordinates.maps import Whitening
from lqspherical.data.design import Design
from lqspherical.exceptions import MultimodalPosteriorError
from lqspherical.marginal.interval.approximation import NormalApproximation
from lqspherical.marginal.interval.likelihood import IntervalLikelihood
from lqspherical.marginal.interval.modes import MAX_BARRIER_DEPTH, compute_barrier_depth, find_modes
from lqspherical.marginal.interval.solver import read_problem
from lqspherical.marginal.interval.ties import validate_declared_resolution
from lqspherical.numerics.graphs import Tensor, as_float, get_fixed_value, is_fixed
from lqspherical.numerics.multivariate_t import MultivariateT
from lqspherical.priors import read_prior
from lqspherical.typing import Array, BoolArray, PriorLike, TensorLike

#: The exponent at which coordinates are chosen if q is unknown. They affect only the speed.
REFERENCE_Q = 1.5


def approximate_interval_posterior(
    design: Design, q: TensorLike, prior: PriorLike
) -> NormalApproximation:
    """The normal approximation from which coordinates are chosen.

    Raises ``UnsupportedDataError`` if the posterior is improper or has separate modes.
    """
    fixed_q = get_fixed_value(q)
    exponent = REFERENCE_Q if fixed_q is None else float(fixed_q)
    validate_declared_resolution(design, exponent)
    problem = read_problem(design, read_prior(prior, design))
    modes = find_modes(IntervalLikelihood(problem.rows), problem.prior, exponent)
    if any(compute_barrier_depth(modes[0], mode) > MAX_BARRIER_DEPTH for mode in modes[1:]):
        raise MultimodalPosteriorError(
            f"At q={exponent:g} the posterior has {len(modes)} separate modes, between which NUTS "
            "cannot move. Use MarginalPosterior with the same arguments, or q >= 1."
        )
    return modes[0]


def whiten_interval_posterior(design: Design, q: TensorLike, prior: PriorLike) -> Whitening:
    """``lq.whitening`` for a design with bounds."""
    approximation = approximate_interval_posterior(design, q, prior)
    d = design.X.shape[1]
    normal = MultivariateT.of(approximation.target.origin[:d], approximation.scale[:d].T, np.inf)
    # The bounds are constants, so the model must not be sampled after pm.set_data.
    mutable_data = tuple(x for x in design.tensors.values() if not is_fixed(x))
    if design.columns is None:
        center = normal.centre[0]
        scale = abs(normal.scale[0, 0])
        return Whitening(center, scale, data_bound=True, mutable_data=mutable_data)
    return Whitening(normal.centre, normal.scale, data_bound=True, mutable_data=mutable_data)


@dataclass(frozen=True, eq=False, repr=False)
class Bounded(Coordinates):
    """Latent responses, each of which has at least one finite bound.

    Between two bounds the map is logistic. Above a lower bound l alone it is

        l + scale · softplus(z + softplus((location − l) / scale)),

    which follows ``location`` where that is far above l, and is mirrored for an upper bound.
    """

    lower: Array
    upper: Array
    location: Tensor
    scale: Tensor

    includes_bounds = True
    bounds: ClassVar = {"location": (-np.inf, np.inf), "scale": (0, np.inf)}
    core_ndims = (1, 0)

    @property
    def _is_two_sided(self) -> BoolArray:
        return np.isfinite(self.upper - self.lower)

    @property
    def _anchor(self) -> Tensor:
        return as_float(np.where(np.isfinite(self.lower), self.lower, self.upper))

    @property
    def _unit(self) -> Tensor:
        """The signed length that multiplies the logistic or the softplus function."""
        signs = np.where(np.isfinite(self.lower), 1.0, -1.0)
        return pt.switch(self._is_two_sided, self.upper - self.lower, self.scale * signs)

    @property
    def _shift(self) -> Tensor:
        shift = pt.softplus((self.location - self._anchor) / self._unit)
        return pt.switch(self._is_two_sided, 0.0, shift)

    def start(self) -> Tensor:
        return self.from_sampler(pt.zeros(len(self.lower)))

    def to_sampler(self, value: Tensor) -> Tensor:
        distance = (value - self._anchor) / self._unit
        one_sided = distance + pt.log1mexp(-distance) - self._shift
        return pt.switch(self._is_two_sided, pt.log(distance) - pt.log1p(-distance), one_sided)

    def from_sampler(self, z: Tensor) -> Tensor:
        distance = pt.switch(self._is_two_sided, pt.sigmoid(z), pt.softplus(z + self._shift))
        return self._anchor + self._unit * distance

    def log_jacobian(self, z: Tensor) -> Tensor:
        log_slopes = -pt.softplus(-z - self._shift) - self._is_two_sided * pt.softplus(z)
        return pt.sum(log_slopes + pt.log(pt.abs(self._unit)))
