"""The prior of a vector of coefficients: one PyTensor graph, with a compiled NumPy view."""

import copy
import threading
from collections.abc import Callable, Hashable, Mapping, Sequence
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.distributions.continuous import FlatRV
from pymc.distributions.shape_utils import change_dist_size
from pymc.distributions.transforms import _default_transform
from pymc.logprob.transforms import Transform

from lqspherical.data.arguments import is_distribution, read_distribution
from lqspherical.data.design import Design
from lqspherical.data.labels import format_labels
from lqspherical.numerics.graphs import (
    NUMPY_MODE,
    Tensor,
    compile_batch_function,
    depends_on_model,
    get_shape,
)
from lqspherical.typing import Array, Distribution, PriorLike

#: The number of stored prior draws. A tuning value: a mode with 1% of the mass gets 20 of them.
PRIOR_DRAW_COUNT = 2000
#: Two distances, in multiples of the prior's range, between which the tail's slope is measured.
TAIL_DISTANCES = (1e20, 1e40)
# A compiled function stores its inputs in itself, so calls from several threads are serialized.
_LOCK = threading.RLock()


class _Block(NamedTuple):
    """Consecutive coefficients, and their distribution."""

    columns: slice
    distribution: Distribution


class CoefficientPrior:
    """The prior of ``size`` coefficients.

    ``logp`` and ``transform`` build graphs, for PyMC models. The other methods evaluate those
    graphs on arrays of shape (point, size). The unconstrained space is that of PyMC's default
    transforms.

    Parameters
    ----------
    dist
        One distribution, which is repeated if it is scalar; or a mapping with a distribution for
        each coefficient, in order. ``None`` is flat.
    size
        The number of coefficients.
    name
        The name of the argument, for error messages.

    Attributes
    ----------
    joint_distribution
        The distribution of the vector; ``None`` if the prior is flat or ``dist`` is a mapping.
    marginal_distributions
        The distribution of each coefficient, or ``None`` where it is flat. Empty if the whole
        prior is flat or ``dist`` is not a mapping.
    flat
        Which coefficients have a flat prior.
    draws
        ``PRIOR_DRAW_COUNT`` draws with a fixed seed, which are 0 where the prior is flat. There
        are none if the whole prior is flat.
    transform
        The map to the unconstrained space; ``None`` if the support is unbounded.
    """

    def __init__(self, dist: PriorLike, size: int, name: str = "prior") -> None:
        self.joint_distribution: Distribution | None = None
        self.marginal_distributions: list[Distribution | None] = []
        self._blocks: list[_Block] = []
        if isinstance(dist, Mapping):
            self._read_marginals(dist, name)
        elif dist is not None:
            self.joint_distribution = _read_block_distribution(dist, size, name)
            self._blocks.append(_Block(slice(None), self.joint_distribution))

        self.flat = np.ones(size, dtype=bool)
        for block in self._blocks:
            self.flat[block.columns] = False
        self.draws = _draw_blocks(self._blocks, size, name)
        bounded = [block for block in self._blocks if _get_default_transform(block.distribution)]
        self.transform = BlockwiseTransform(bounded) if bounded else None
        self._functions: dict[str, Callable[..., list[Array]]] = {}

    @classmethod
    def from_labels(cls, dist: PriorLike, labels: Sequence[Hashable], name: str = "prior") -> Self:
        """The prior of labelled coefficients. ``pm.Flat`` and omitted labels are flat."""
        if isinstance(dist, Mapping):
            unknown = [label for label in dist if label not in labels]
            if unknown:
                raise ValueError(
                    f"{name} names {format_labels(unknown)}, but the coefficients are "
                    f"{format_labels(labels)}."
                )
            dist = {label: dist.get(label) for label in labels}
        elif is_flat(dist):
            dist = None
        return cls(dist, len(labels), name)

    def _read_marginals(self, dists: Mapping[Hashable, Distribution | None], name: str) -> None:
        marginals = []
        for index, (label, dist) in enumerate(dists.items()):
            marginal = None
            if not is_flat(dist):
                marginal = _read_block_distribution(dist, 1, f"{name}[{label!r}]")
                self._blocks.append(_Block(slice(index, index + 1), marginal))
            marginals.append(marginal)
        if self._blocks:
            self.marginal_distributions = marginals

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_functions": {}}  # They are closures, which pickle cannot store.

    # The graph. The first four members make the prior a part of a ``CompositeRV``.

    @property
    def parameters(self) -> tuple[Tensor, ...]:
        """The joint distribution is an input of the model's variable, which PyMC can then draw."""
        return () if self.joint_distribution is None else (self.joint_distribution,)

    @property
    def core_ndims(self) -> tuple[int, ...]:
        return tuple(x.ndim for x in self.parameters)

    def with_parameters(self, parameters: Sequence[Tensor]) -> Self:
        if not parameters:
            return self
        prior = copy.copy(self)
        [prior.joint_distribution] = parameters
        prior._blocks = [_Block(slice(None), prior.joint_distribution)]
        return prior

    @property
    def label(self) -> str:
        if self.joint_distribution is not None:
            return getattr(self.joint_distribution.owner.op, "_print_name", ["Unknown"])[0]
        return "Product" if self.marginal_distributions else "Flat"

    def logp(self, x: Tensor) -> Tensor:
        """The log density of the coefficients along the last axis of ``x``; 0 if it is flat."""
        terms = []
        for columns, distribution in self._blocks:
            term = pm.logp(distribution, x[..., columns], warn_rvs=False)
            if term.ndim == x.ndim:  # a univariate distribution
                term = term.sum(axis=-1)
            terms.append(term)
        if not terms:
            return pt.zeros(tuple(x.shape)[:-1], dtype="float64")
        return pt.add(*terms)

    def _build_unconstrained_gradient(self, z: Tensor, likelihood_gradient: Tensor) -> Tensor:
        x = z
        log_jacobian = 0
        if self.transform:
            x = self.transform.backward(z)
            log_jacobian = self.transform.log_jac_det(z).sum()
        other_terms = (x * likelihood_gradient).sum() + log_jacobian
        try:
            return pt.grad(self.logp(x).sum() + other_terms, z)
        except NotImplementedError, TypeError:
            # PyTensor cannot differentiate this prior. MCMC is exact with any gradient.
            return pt.grad(other_terms, z)

    # The NumPy view

    def _evaluate(self, key: str, build_graph: Callable[..., Tensor], *arrays: Array) -> Array:
        with _LOCK:
            if key not in self._functions:
                inputs = [pt.dmatrix() for _ in arrays]
                self._functions[key] = compile_batch_function(
                    inputs, [build_graph(*inputs)], values_per_item=len(self.flat)
                )
            [result] = self._functions[key](*arrays)
        return result

    def log_density(self, x: Array) -> Array:
        """``logp`` at each point."""
        return self._evaluate("logp", self.logp, x)

    def to_unconstrained(self, x: Array) -> Array:
        if not self.transform:
            return x
        return self._evaluate("forward", self.transform.forward, x)

    def from_unconstrained(self, z: Array) -> Array:
        if not self.transform:
            return z
        return self._evaluate("backward", self.transform.backward, z)

    def log_slopes(self, z: Array) -> Array:
        """The log of each diagonal entry of the Jacobian of ``from_unconstrained``."""
        if not self.transform:
            return np.zeros_like(z)
        return self._evaluate("log_jacobian", self.transform.log_jac_det, z)

    def unconstrained_gradient(self, z: Array, likelihood_gradient: Array) -> Array:
        """The gradient in z of a log posterior, given that of its log-likelihood in x."""
        gradient = self._evaluate(
            "gradient", self._build_unconstrained_gradient, z, likelihood_gradient
        )
        return np.nan_to_num(gradient)

    @cached_property
    def bounds(self) -> Array:
        """The limits of the support, with shape (2, size)."""
        return self.from_unconstrained(np.outer([-np.inf, np.inf], np.ones(len(self.flat))))

    def tail_index(self, null_space: Array) -> float:
        """An order below which moments exist, if the likelihood is constant along ``null_space``.

        A density that decays as r^−a in k dimensions has moments of order below a − k. The result
        is exact if ``null_space`` has one row. For more, it is a bound from the axes.
        """
        directions = null_space
        if len(null_space) > 1:
            directions = np.eye(len(self.flat))[~self.flat]
        steps = np.concatenate([directions, -directions])
        steps = steps * np.ptp(self.draws) / np.abs(directions).max()
        center = np.median(self.draws, axis=0)
        near_distance, far_distance = TAIL_DISTANCES
        near = self.log_density(center + steps * near_distance)
        far = self.log_density(center + steps * far_distance)
        has_tail = np.isfinite(far)
        decay_rates = (near[has_tail] - far[has_tail]) / np.log(far_distance / near_distance)
        joint = self.joint_distribution
        is_multivariate = joint is not None and joint.owner.op.ndim_supp > 0
        dimension = len(null_space) if is_multivariate else 1
        return round(float(decay_rates.min(initial=np.inf)) - dimension, 6)


class BlockwiseTransform(Transform):
    """Each block's default transform, under the parameters of that block's distribution."""

    name = "unbounded"
    ndim_supp = 0

    def __init__(self, blocks: list[_Block]) -> None:
        self.blocks = blocks

    def _apply(self, method: str, value: Tensor, default: Tensor) -> Tensor:
        """Apply a method to each block, and use ``default`` for the other coefficients."""
        vector = pt.atleast_1d(value)
        result = pt.atleast_1d(default)
        for columns, distribution in self.blocks:
            function = getattr(_get_default_transform(distribution), method)
            block_result = function(vector[..., columns], *distribution.owner.inputs)
            result = (
                block_result if columns == slice(None) else result[..., columns].set(block_result)
            )
        return result if value.ndim else result[0]

    def forward(self, value: Tensor, *inputs: Tensor) -> Tensor:
        return self._apply("forward", value, default=value)

    def backward(self, value: Tensor, *inputs: Tensor) -> Tensor:
        return self._apply("backward", value, default=value)

    def log_jac_det(self, value: Tensor, *inputs: Tensor) -> Tensor:
        return self._apply("log_jac_det", value, default=pt.zeros_like(value))


def read_prior(prior: PriorLike | CoefficientPrior, design: Design) -> CoefficientPrior | None:
    """Read the ``prior`` argument of a posterior or a model; ``None`` if it is flat."""
    if not isinstance(prior, CoefficientPrior):
        labels = list(design.columns.names) if design.columns else [design.variable]
        prior = CoefficientPrior.from_labels(prior, labels)
    return None if prior.flat.all() else prior


def is_flat(dist: object) -> bool:
    """Whether ``dist`` is ``None`` or ``pm.Flat``."""
    if dist is None:
        return True
    return is_distribution(dist) and isinstance(pt.as_tensor(dist).owner.op, FlatRV)


def _read_block_distribution(dist: object, size: int, name: str) -> Distribution:
    distribution = read_distribution(dist, name)
    if depends_on_model(distribution):
        raise ValueError(f"{name} must have fixed parameters, not a model's variables.")
    # A multivariate transform, such as that of a Dirichlet, removes dimensions.
    is_degenerate = getattr(_get_default_transform(distribution), "ndim_supp", 0)
    if not distribution.dtype.startswith("float") or is_degenerate:
        raise ValueError(f"{name} must be continuous, with a density in all its dimensions.")
    shape = get_shape(distribution)
    if shape not in ((), (size,)):
        raise ValueError(f"{name} has shape {shape}, but must be a scalar or have {size} values.")
    if shape or size == 1:
        return distribution
    return change_dist_size(distribution, size)


def _draw_blocks(blocks: list[_Block], size: int, name: str) -> Array:
    if not blocks:
        return np.zeros((0, size))
    batches = [change_dist_size(dist, PRIOR_DRAW_COUNT, expand=True) for _, dist in blocks]
    try:
        block_draws = pm.draw(batches, random_seed=0, mode=NUMPY_MODE)
    except NotImplementedError as error:
        raise ValueError(f"{name} must be proper; None stands for a flat prior.") from error
    draws = np.zeros((PRIOR_DRAW_COUNT, size))
    for block, values in zip(blocks, block_draws, strict=True):
        draws[:, block.columns] = values.reshape(PRIOR_DRAW_COUNT, -1)
    return draws


def _get_default_transform(dist: Distribution) -> Transform | None:
    return _default_transform(dist.owner.op, dist)
