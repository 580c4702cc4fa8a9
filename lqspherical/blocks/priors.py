"""Unnamed distributions and constants, as variables of a model."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from numpy.typing import ArrayLike
from pymc.distributions.shape_utils import change_dist_size, convert_dims
from pymc.distributions.transforms import Interval
from pytensor.graph.basic import clone_get_equiv
from pytensor.graph.traversal import ancestors
from pytensor.tensor.random.type import RandomType

from lqspherical.blocks.data import dims as add_dims
from lqspherical.coordinates import Coordinates, Whitening, whitening
from lqspherical.data.arguments import is_distribution, read_distribution, read_exponent
from lqspherical.data.design import Design
from lqspherical.data.roles import Role, record_role
from lqspherical.distributions.priors import PriorRV
from lqspherical.exceptions import LimitExceededError
from lqspherical.marginal.exponent import read_q_prior
from lqspherical.marginal.limits import MIN_Q
from lqspherical.norms import Lq
from lqspherical.numerics.graphs import (
    Tensor,
    as_float,
    assert_data_unchanged,
    depends_on_model,
    find_mutable_data,
    get_shape,
)
from lqspherical.priors import CoefficientPrior
from lqspherical.typing import Distribution, PriorLike, TensorLike


def variable(
    name: str,
    dist: PriorLike,
    *,
    dims: str | None = None,
    coordinates: Coordinates | None = None,
    units: ArrayLike | None = None,
    role: Role | str | None = None,
    **kwargs: Any,
) -> Tensor:
    """Add a variable whose prior is a copy of ``dist``, so that ``dist`` can be used again.

    Parameters
    ----------
    name
        The variable's name.
    dist
        An unnamed PyMC distribution; a scalar one is repeated along ``dims``. Or a dict from
        labels of ``dims`` to distributions, in which omitted labels are flat.
    dims
        The variable's dimension, if it is a vector.
    coordinates
        NUTS's coordinates, as from [`whitening`][lqspherical.whitening]. They never change the
        prior.
    units
        In place of ``coordinates``: a vector is sampled as a multiple of these.
    role
        What the variable means to summaries, such as ``"coefficients"``. By default it is the role
        that ``coordinates`` imply.
    """
    model = pm.modelcontext(None)
    description = f"The prior of {name}"
    labels = list(model.coords[dims]) if dims else [name]
    shape = (len(labels),) if dims else ()
    if role is None and coordinates:
        role = coordinates.role
    if units is not None:
        kwargs["transform"] = Whitening(np.zeros(np.shape(units)), np.diag(units))

    if isinstance(dist, Mapping):
        prior = CoefficientPrior.from_labels(dist, labels, description)
        identity = Whitening(np.zeros(shape), np.eye(len(labels)) if dims else np.array(1.0))
        rv = _build_prior_rv(prior, coordinates or identity, shape)
    else:
        rv = read_distribution(dist, description)
        if dims and rv.ndim == 0:
            rv = change_dist_size(rv, shape)
        if (dims or coordinates) and get_shape(rv) != shape:
            raise ValueError(
                f"{description} has shape {get_shape(rv)}, but must have shape {shape}."
            )
        rv = _copy_distribution(rv)
        if coordinates and depends_on_model(rv):
            kwargs["transform"] = coordinates
        elif coordinates:
            prior = CoefficientPrior.from_labels(rv, labels, description)
            rv = _build_prior_rv(prior, coordinates, shape)
    rv = model.register_rv(rv, name, dims=convert_dims(dims), **kwargs)
    if role is not None:
        record_role(rv, Role(role))
    return rv


def _copy_distribution(dist: Distribution) -> Distribution:
    """A copy with its own random generators, which shares the model's variables and data."""
    named = [x for x in ancestors(dist.owner.inputs) if x.name and isinstance(x, pt.TensorVariable)]
    replacements = {x: x for x in named}
    for x in ancestors([dist], blockers=named):
        if isinstance(x.type, RandomType) and not x.owner:
            replacements[x] = pt.random.shared_rng(seed=None)
    clones = clone_get_equiv(
        list(replacements), [dist], copy_inputs=False, copy_orphans=False, memo=replacements
    )
    return clones[dist]


def _build_prior_rv(
    prior: CoefficientPrior, coordinates: Coordinates, shape: tuple[int, ...]
) -> Tensor:
    """A variable that raises if the data change to which its coordinates are bound."""
    data = {" or ".join(find_mutable_data([x])): x for x in coordinates.mutable_data}
    zeros = assert_data_unchanged(as_float(np.zeros(shape)), **data)
    return PriorRV.rv_op(zeros, prior, coordinates)


def exponent(q: float | Distribution) -> Tensor:
    """The exponent ``q``: fixed data if given a number, or a variable if given a distribution.

    Either way it is at least 0.25.
    """
    if is_distribution(q):
        _, lower, upper = read_q_prior(q)
        transform = Interval(lower, upper if upper < np.inf else None)
        return variable("q", q, role=Role.EXPONENT, default_transform=transform)
    value = read_exponent(q)
    if value < MIN_Q:
        raise LimitExceededError(
            f"q must be at least {MIN_Q} for NUTS, not {value:g}: below that the posterior has a "
            "narrow mode at every exact fit. MarginalPosterior has no such limit for a location."
        )
    fixed_q = constant("q", value)
    record_role(fixed_q, Role.EXPONENT)
    return fixed_q


def constant(name: str, value: float) -> Tensor:
    """A number as data of the model, so that stored draws record it."""
    model = pm.modelcontext(None)
    tensor = pt.constant(np.array(value, float), name=model.name_for(name))
    if tensor.name not in model.root.named_vars:
        model.register_data_var(tensor)
    return tensor


def coefficients(
    design: Design, *, q: TensorLike = 2, prior: PriorLike = None, v: Lq | None = None
) -> Tensor:
    """The variable ``beta``, or ``mu`` for a location, in the coordinates of ``lq.whitening``.

    ``prior`` is as the models take it. ``q`` and ``v`` serve only to choose the coordinates.
    """
    coordinates = whitening(design, q, prior, v)
    if prior is None:
        prior = pm.Flat.dist()
    dim = None
    if design.columns:
        _, dim = add_dims(design)
    return variable(design.variable, prior, dims=dim, coordinates=coordinates)
