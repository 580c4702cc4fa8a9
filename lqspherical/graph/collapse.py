"""Integration of τ out of a user's model, after validating the conditions of the theorem."""

from dataclasses import dataclass

import pymc as pm
import pytensor.tensor as pt
from pymc.distributions.continuous import FlatRV
from pymc.logprob.transforms import LogTransform
from pymc.model.core import BaseModel
from pymc.model.fgraph import ModelDeterministic, ModelFreeRV, ModelObservedRV, model_observed_rv
from pytensor.graph.fg import FunctionGraph
from pytensor.graph.op import Op
from pytensor.graph.replace import graph_replace
from pytensor.graph.traversal import ancestors

from lqspherical.coordinates import Radial
from lqspherical.data.labels import format_labels
from lqspherical.distributions.priors import JeffreysScaleRV
from lqspherical.distributions.spherical import LqMarginal
from lqspherical.exceptions import TheoremError
from lqspherical.graph.likelihood import Likelihood
from lqspherical.graph.scale_power import depends_on, find_scale_power
from lqspherical.graph.variables import convert_to_graph, convert_to_model, is_model
from lqspherical.norms import Diagonal
from lqspherical.numerics.graphs import Tensor


@dataclass(frozen=True)
class Scale:
    """A variable s for which τ is proportional to s^power, or to exp(s)^power if ``is_log``."""

    name: str
    power: float
    is_log: bool

    @property
    def neutral(self) -> float:
        """The value of s at which its factor in τ is 1."""
        return 0.0 if self.is_log else 1.0


def collapse(model: BaseModel) -> pm.Model:
    """Return a copy of ``model`` with τ integrated out, which is the same under every g.

    The model needs an observed ``LqSpherical``, or ``ExponentialPower``, ``pm.Normal`` or
    ``pm.Laplace`` errors; μ may be anything.
    The scale may be written as any power of a ``JeffreysScale``, or as the exponential of a
    ``pm.Flat``, times any factor. Deterministics that depend on τ are omitted.

    Raises
    ------
    TheoremError
        If τ's prior is not 1/τ, τ is used elsewhere, or several vectors share it.

    Examples
    --------
    >>> with pm.Model() as model:
    ...     mu = pm.Normal("mu", 0, 50)
    ...     sigma = lq.JeffreysScale("sigma")
    ...     _ = lq.ExponentialPower("x", mu=mu, sigma=sigma, q=1, observed=lq.datasets.darwin())
    >>> lq.collapse(model).free_RVs
    [mu]
    """
    collapsed, _ = collapse_with_scales(model)
    return collapsed


def collapse_with_scales(model: BaseModel) -> tuple[pm.Model, list[Scale]]:
    """The collapsed model, and the variables that were integrated out."""
    if not is_model(model):
        raise TypeError(f"model must be a PyMC model, not a {type(model).__name__}.")
    if not model.observed_RVs:
        raise TheoremError(
            "The model observes no variable, so it has no errors whose scale could be integrated "
            "out. models.quantile and models.expectile assume no error distribution: use "
            "models.asymmetric."
        )
    fgraph = convert_to_graph(model)
    names = [x.name for x in _get_outputs(fgraph, ModelObservedRV) if _read_likelihood(x)]
    if not names:
        raise TheoremError(
            "The model has no observed LqSpherical or ExponentialPower variable, nor a Normal or "
            "Laplace one whose scale has the prior 1/σ. Other errors, such as independent "
            "Student-t or censored ones, have no l_q-spherical density."
        )
    scales = [_integrate_out_scale(fgraph, name) for name in names]
    return convert_to_model(fgraph, model), [scale for scale in scales if scale]


def _get_outputs(fgraph: FunctionGraph, op_type: type[Op]) -> list[Tensor]:
    return [x for x in fgraph.outputs if x.owner and isinstance(x.owner.op, op_type)]


def _get_rv_op(model_variable: Tensor) -> Op:
    """The Op of the distribution within a ``ModelFreeRV`` or ``ModelObservedRV``."""
    return model_variable.owner.inputs[0].owner.op


def _read_likelihood(observed_rv: Tensor) -> Likelihood | None:
    return Likelihood.from_variable(observed_rv.name, *observed_rv.owner.inputs)


def _integrate_out_scale(fgraph: FunctionGraph, name: str) -> Scale | None:
    """Collapse the observed variable ``name`` in place. ``None`` if it is collapsed already."""
    [observed_rv] = (x for x in _get_outputs(fgraph, ModelObservedRV) if x.name == name)
    likelihood = _read_likelihood(observed_rv)
    assert likelihood
    if likelihood.g is None:
        return None
    variable, scale = _find_scale(fgraph, likelihood)
    shape_parameters = (likelihood.mu, likelihood.q, *likelihood.v.parameters)
    if any(depends_on(x, variable) for x in shape_parameters):
        raise TheoremError(f"{scale.name} is used elsewhere: in the location or shape of {name}.")
    if any(depends_on(x, variable) for x in likelihood.g.parameters):
        raise TheoremError(f"{scale.name} is used elsewhere: in the generator of {name}.")

    v = likelihood.v
    if not all(likelihood.inv_scale.type.broadcastable):
        neutral_value = pt.constant(scale.neutral, dtype=variable.dtype)
        v = Diagonal(1 / graph_replace(likelihood.inv_scale, {variable: neutral_value}))
    observed = likelihood.observed
    length = observed.type.shape[0] or observed.shape[0]
    marginal = LqMarginal.dist(likelihood.mu, likelihood.q, v=v, shape=(length,))
    marginal.owner.op.guard = getattr(_get_rv_op(observed_rv), "guard", None)
    if observed_rv.ndim == 1:
        replacement = model_observed_rv(marginal, observed, name, *observed_rv.owner.op.dims)
    else:
        original_shape = observed_rv.owner.inputs[1].shape
        replacement = model_observed_rv(marginal, observed, name).reshape(original_shape)
    fgraph.replace(observed_rv, replacement, import_missing=True)

    dependents = [x for x in fgraph.outputs if x is not variable and depends_on(x, variable)]
    _validate_dependents(dependents, scale_name=scale.name, observed_name=name)
    for x in (*dependents, variable):
        fgraph.remove_output(fgraph.outputs.index(x))
    return scale


def _validate_dependents(dependents: list[Tensor], *, scale_name: str, observed_name: str) -> None:
    """Only deterministics may still depend on the scale."""
    imputed_name = observed_name.removesuffix("_observed") + "_unobserved"
    if any(x.name == imputed_name for x in dependents):
        raise TheoremError(
            f"PyMC imputes {observed_name} with τ. Use lq.blocks.observe for missing data."
        )
    vector_names = [
        x.name
        for x in dependents
        if isinstance(x.owner.op, ModelObservedRV) and _read_likelihood(x)
    ]
    if vector_names:
        raise TheoremError(
            f"Several independent vectors share {scale_name}: "
            f"{format_labels([observed_name, *vector_names])}. The theorem is for one vector."
        )
    other_names = [x.name for x in dependents if not isinstance(x.owner.op, ModelDeterministic)]
    if other_names:
        raise TheoremError(f"{scale_name} is used elsewhere: in {format_labels(other_names)}.")


def _find_scale(fgraph: FunctionGraph, likelihood: Likelihood) -> tuple[Tensor, Scale]:
    """The variable that gives τ the prior 1/τ, and its relation to τ."""
    free_rvs = _get_outputs(fgraph, ModelFreeRV)
    parents = [x for x in ancestors([likelihood.inv_scale], blockers=free_rvs) if x in free_rvs]
    for parent in parents:
        op = _get_rv_op(parent)
        if parent.ndim != 0 or not isinstance(op, FlatRV | JeffreysScaleRV):
            continue
        is_log = isinstance(op, FlatRV)
        power = find_scale_power(likelihood.inv_scale, parent, scale_is_log=is_log)
        if not power:
            continue
        transform = parent.owner.op.transform
        if transform and (is_log or not isinstance(transform, LogTransform | Radial)):
            raise TheoremError(f"The prior of τ is not 1/τ: a transform bounds {parent.name}.")
        return parent, Scale(parent.name, power, is_log)

    priors = ", ".join(f"{x.name} ~ {_get_rv_op(x)._print_name[0]}" for x in parents)
    cause = f"it is built from {priors}" if parents else "it is fixed"
    raise TheoremError(
        f"The prior of τ in {likelihood.name} is not 1/τ: {cause}. The theorem needs τ to be "
        "proportional to a power of one JeffreysScale, or to the exponential of one pm.Flat."
    )
