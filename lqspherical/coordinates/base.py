"""The interface of a change of coordinates."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import ClassVar, Self

import pymc as pm
from pymc.logprob.transforms import Transform
from pytensor.graph.traversal import ancestors

from lqspherical.data.roles import Role
from lqspherical.numerics.graphs import Parametrized, Tensor


@dataclass(frozen=True, eq=False, repr=False)
class Coordinates(Parametrized, Transform):
    """A map from the sampler's z to a variable, and an initial point for chains.

    Its ``parameters`` may depend on the model's other variables. PyMC then needs them to be the
    last inputs of the variable, where ``lq.blocks.variable`` puts them.

    Attributes
    ----------
    data_bound
        The map is valid for its own data alone: on other data a sampler would miss part of the
        posterior.
    mutable_data
        The ``pm.Data`` to which it is bound in that way.
    role
        The role of a variable in these coordinates, if they imply one.
    """

    name: ClassVar[str] = "whitened"
    #: The range of the map is the prior's support, and not the whole real line.
    includes_bounds: ClassVar[bool] = False

    data_bound: bool = field(default=False, kw_only=True)
    mutable_data: tuple[Tensor, ...] = field(default=(), kw_only=True)
    role: Role | None = field(default=None, kw_only=True)

    def start(self) -> Tensor:
        """The variable's initial value."""
        raise NotImplementedError

    def to_sampler(self, value: Tensor) -> Tensor:
        """The inverse of ``from_sampler``."""
        raise NotImplementedError

    def from_sampler(self, z: Tensor) -> Tensor:
        """The variable's value at the sampler's point z."""
        raise NotImplementedError

    def log_jacobian(self, z: Tensor) -> Tensor:
        """log |det| of the Jacobian of ``from_sampler``."""
        raise NotImplementedError

    def forward(self, value: Tensor, *inputs: Tensor) -> Tensor:
        return self._bind_inputs(inputs).to_sampler(value)

    def backward(self, value: Tensor, *inputs: Tensor) -> Tensor:
        return self._bind_inputs(inputs).from_sampler(value)

    def log_jac_det(self, value: Tensor, *inputs: Tensor) -> Tensor:
        return self._bind_inputs(inputs).log_jacobian(value)

    def _bind_inputs(self, inputs: Sequence[Tensor]) -> Self:
        """A copy with the current parameters, which follow a node's generator and size."""
        if not self.parameters:
            return self
        parameters = inputs[2:][-len(self.parameters) :]
        if [x.ndim for x in parameters] != [x.ndim for x in self.parameters]:
            raise ValueError(
                "These coordinates depend on other variables, so they cannot be a transform=. "
                "Pass them to lq.blocks.variable as coordinates=."
            )
        return self.with_parameters(parameters)


def find_data_bound_coordinates(graphs: Sequence[Tensor]) -> dict[Tensor, Coordinates]:
    """The current model's variables in ``graphs`` that have data-bound coordinates, with those."""
    transforms = pm.modelcontext(None).root.rvs_to_transforms
    result = {}
    for variable in ancestors(graphs):
        transform = transforms.get(variable)
        for step in getattr(transform, "transform_list", [transform]):
            if isinstance(step, Coordinates) and step.data_bound:
                result[variable] = step
    return result
