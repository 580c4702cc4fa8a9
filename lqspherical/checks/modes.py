"""Models with narrow modes that any sampler could miss, and their direct posterior."""

import numpy as np
import pymc as pm
import pytensor.scalar as ps
import pytensor.tensor as pt
from pymc.distributions.continuous import FlatRV
from pymc.distributions.shape_utils import change_dist_size
from pymc.distributions.transforms import _default_transform
from pytensor.graph.traversal import ancestors
from pytensor.tensor.random.op import RandomVariable

from lqspherical.coordinates.base import Coordinates
from lqspherical.distributions.priors import PriorRV
from lqspherical.graph.likelihood import Likelihood, find_likelihoods
from lqspherical.graph.linear_forms import LinearForm, build_unlabelled_design, extract_linear_form
from lqspherical.graph.variables import find_free_variables
from lqspherical.marginal.interval.ties import declare_exact
from lqspherical.marginal.posterior import MarginalPosterior
from lqspherical.marginal.q_posterior import QPosterior
from lqspherical.norms import Lq
from lqspherical.numerics.graphs import NUMPY_MODE, Tensor, evaluate, get_shape, is_fixed
from lqspherical.typing import Array, Distribution, PriorLike

#: One distribution, one for each entry, or ``None`` for a flat prior.
type _VariablePrior = Distribution | list[Distribution | None] | None

#: Parts of the class names of PyMC's Ops whose density can have any shape.
ARBITRARY_DENSITY_NAMES = ("Mixture", "Interpolated", "CustomDist", "CustomSymbolicDist")
#: Below this q, the mode at an exact fit of d rows can outweigh the rest, even with no ties.
MIN_UNIMODAL_Q = 0.5
#: At q < 1, a value that occurs more often than this may be a narrow mode. A tuning value: a lower
#: one only sends more models to the direct posterior, or to an inconclusive verdict.
MAX_TIE_COUNT = 3
#: The number of prior draws whose minimum stands for the lower bound of q.
Q_DRAW_COUNT = 1000


def describe_multimodality_risk(model: pm.Model) -> str | None:
    """Describe why a collapsed model may have modes too narrow to be found by chance, if it may."""
    for rv in model.free_RVs:
        other_rvs = set(model.free_RVs) - {rv}
        op_names = (type(x.owner.op).__name__ for x in ancestors([rv], other_rvs) if x.owner)
        if any(part in name for name in op_names for part in ARBITRARY_DENSITY_NAMES):
            return f"The prior of {rv.name} is a mixture or has a shape of its own"
    for potential in model.potentials:
        if any(_is_exponential(x) for x in ancestors([potential], blockers=model.free_RVs)):
            return f"The potential {potential.name} may be a mixture"
    for likelihood in find_likelihoods(model):
        min_q = _estimate_lower_bound(likelihood.q)
        if min_q < MIN_UNIMODAL_Q:
            return f"q may be below {MIN_UNIMODAL_Q}"
        observed = evaluate(likelihood.observed)
        _, counts = np.unique(observed[~np.isnan(observed)], return_counts=True)
        if min_q < 1 and counts.max() > MAX_TIE_COUNT:
            return f"{likelihood.name} has tied values and q may be below 1"
    return None


def _is_exponential(x: Tensor) -> bool:
    """Whether ``x`` is an exponential, or an Op such as ``LogSumExp`` that contains some."""
    op = x.owner.op if x.owner else None
    scalar_op = getattr(op, "scalar_op", None)
    return "Exp" in type(op).__name__ or isinstance(scalar_op, ps.Exp | ps.math.Softplus)


def _estimate_lower_bound(q: Tensor) -> float:
    if is_fixed(q):
        return float(evaluate(q))
    try:
        return float(pm.draw(q, Q_DRAW_COUNT, random_seed=0, mode=NUMPY_MODE).min())
    except NotImplementedError:  # an improper prior
        return 0.0


def draw_from_closed_form(
    model: pm.Model, size: int, rng: np.random.Generator
) -> dict[str, Array] | None:
    """Draws of all but the missing values, if a direct posterior equals the collapsed model."""
    likelihoods = find_likelihoods(model)
    if len(likelihoods) != 1 or len(model.observed_RVs) != 1 or model.potentials:
        return None
    [likelihood] = likelihoods
    form = extract_linear_form(likelihood.mu, mutable=True)
    if form is None or not _has_direct_posterior(model, likelihood, form):
        return None

    column_counts = [matrix.shape[-1] for matrix in form.terms.values()]
    priors = [_get_prior(rv) for rv in form.terms]
    prior: PriorLike = priors[0]
    if len(priors) > 1 or isinstance(prior, list):
        marginals = []
        for variable_prior, column_count in zip(priors, column_counts, strict=True):
            marginals.extend(_split_into_marginals(variable_prior, column_count))
        if len(marginals) != sum(column_counts):
            return None
        prior = dict(enumerate(marginals))

    y = evaluate(likelihood.observed) - form.offset
    # The reference is the posterior of the model as written, in which tied values are exact.
    design = declare_exact(build_unlabelled_design(y, form.build_matrix(likelihood.n)))
    posterior: QPosterior | MarginalPosterior
    if likelihood.q in model.free_RVs:
        posterior = QPosterior(design, q=_get_prior(likelihood.q), prior=prior)
    else:
        posterior = MarginalPosterior(design, q=float(evaluate(likelihood.q)), prior=prior)
    draws = posterior.sample(size, chains=1, random_seed=rng)["posterior"]

    blocks = np.split(draws["beta"].to_numpy()[0], np.cumsum(column_counts)[:-1], axis=1)
    result = {
        rv.name: block.reshape(size, *get_shape(rv))
        for rv, block in zip(form.terms, blocks, strict=True)
    }
    if likelihood.q in model.free_RVs:
        result[likelihood.q.name] = draws["q"].to_numpy()[0]
    return result


def _has_direct_posterior(model: pm.Model, likelihood: Likelihood, form: LinearForm) -> bool:
    """Whether the norm is l_q, and the variables are just coefficients, q and missing values."""
    if type(likelihood.base) is not Lq:
        return False
    variables = set(form.terms)
    if likelihood.q in model.free_RVs:
        variables.add(likelihood.q)
    elif find_free_variables(model, [likelihood.q]):
        return False
    imputed = set(find_free_variables(model, likelihood.v.parameters))
    if not variables <= set(model.free_RVs) <= variables | imputed:
        return False
    return not any(_has_constraining_transform(model, rv) for rv in form.terms)


def _has_constraining_transform(model: pm.Model, rv: Tensor) -> bool:
    """Whether a user's transform, such as an ordering, changes the variable's prior."""
    transform = model.rvs_to_transforms[rv]
    default_type = type(_default_transform(rv.owner.op, rv))
    return transform is not None and not isinstance(transform, Coordinates | default_type)


def _get_prior(rv: Tensor) -> _VariablePrior:
    """The prior of a model's variable, unnamed."""
    op = rv.owner.op
    if isinstance(op, FlatRV):
        return None
    if not isinstance(op, PriorRV):
        return change_dist_size(rv, get_shape(rv))
    _, prior, _ = op.arguments(rv.owner.inputs)
    if prior.joint_distribution is not None:
        return prior.joint_distribution
    return prior.marginal_distributions or None


def _split_into_marginals(prior: _VariablePrior, size: int) -> list[Distribution | None]:
    """The distribution of each entry of a variable; an empty list if they are not independent."""
    if prior is None:
        return [None] * size
    if isinstance(prior, list):
        return prior
    if size == 1:
        return [prior]
    op = prior.owner.op
    if not isinstance(op, RandomVariable) or op.ndim_supp:
        return []
    parameters = [pt.broadcast_to(x, (size,)) for x in op.dist_params(prior.owner)]
    marginals = []
    for index in range(size):
        rng = pt.random.shared_rng(seed=None)
        _, marginal = op(*(x[index] for x in parameters), rng=rng, return_next_rng=True)
        marginals.append(marginal)
    return marginals
