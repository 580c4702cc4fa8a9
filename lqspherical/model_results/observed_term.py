"""The observed variable of a PyMC model, as the graphs from which its ``ErrorModel`` is built."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pytensor.tensor as pt
import xarray as xr
from pymc.distributions.censored import CensoredRV
from pymc.model.core import BaseModel
from pytensor.tensor.random.basic import LaplaceRV, NormalRV, StudentTRV

from lqspherical.data.seeds import create_data_seeded_rng
from lqspherical.distributions.exponential_power import ExponentialPowerRV
from lqspherical.error_models.base import UNIT_SCALES, ErrorScales, Parameter, as_parameter
from lqspherical.error_models.bounded import BoundedErrors
from lqspherical.error_models.independent import (
    ExponentialPowerErrors,
    IndependentErrors,
    StudentTErrors,
)
from lqspherical.error_models.spherical import LeaveOneOutNorms, SphericalErrors, draw_log_scale
from lqspherical.graph.collapse import collapse
from lqspherical.graph.interval import IntervalLikelihood, find_interval_likelihood
from lqspherical.graph.likelihood import Likelihood, find_likelihoods, get_only_likelihood
from lqspherical.graph.variables import find_free_variables
from lqspherical.model_results.evaluation import GraphEvaluator, evaluate_over_draws
from lqspherical.norms import Imputed, Lq
from lqspherical.numerics.draw_blocks import Block
from lqspherical.numerics.graphs import Tensor, as_float, evaluate, get_fixed_value
from lqspherical.postprocessing.fitted_model import Evaluation
from lqspherical.postprocessing.response import Coarsening, infer_coarsening
from lqspherical.typing import Array

type ErrorEvaluator = Callable[[Block], Evaluation]
#: The class of independent errors, called with the whitened errors, their scales and their shape.
type ErrorFamily = Callable[[Array, ErrorScales, Parameter], IndependentErrors]


@dataclass(frozen=True)
class ObservedTerm(ABC):
    """The variable ``name`` of ``model``, with its value ``observed`` and its location ``mu``."""

    model: BaseModel
    name: str
    observed: Tensor
    mu: Tensor

    @cached_property
    def values(self) -> Array:
        return evaluate(self.observed).astype(float)

    @property
    def values_per_draw(self) -> int:
        return len(self.values)

    def get_coarsening(self) -> Coarsening | None:
        return None

    def get_exponent(self) -> Tensor | None:
        """Return q, if the errors have one."""
        return None

    @abstractmethod
    def get_row_parameters(self) -> list[Tensor]:
        """Return the graphs, other than μ, that may have a value for each row."""

    @abstractmethod
    def build_scale_graphs(self, row_parameters: Sequence[Tensor]) -> list[Tensor]:
        """Return the fields of ``ErrorScales`` at these values of the row parameters."""

    @abstractmethod
    def build_error_evaluator(self, posterior: xr.Dataset) -> ErrorEvaluator:
        """Return the function that gives each error conditional on the others."""


@dataclass(frozen=True)
class SphericalTerm(ObservedTerm):
    """One l_q-spherical vector, whose scale has been integrated out."""

    likelihood: Likelihood

    @property
    def norm(self) -> Lq:
        return self.likelihood.base

    @property
    def values_per_draw(self) -> int:
        return self.likelihood.width

    def get_exponent(self) -> Tensor:
        return self.likelihood.q

    def get_row_parameters(self) -> list[Tensor]:
        return list(self.norm.parameters)

    def build_scale_graphs(self, row_parameters: Sequence[Tensor]) -> list[Tensor]:
        if type(self.norm) is Lq:
            return []
        norm = self.norm.with_parameters(row_parameters)
        one = pt.constant(np.ones(1))
        if get_fixed_value(norm.positive_share()) == 0.5:
            return [norm.color(one)]
        return [norm.color(one), -norm.color(-one)]

    def build_error_evaluator(self, posterior: xr.Dataset) -> ErrorEvaluator:
        if not self.norm.separable:
            return self._build_correlated_evaluator(posterior)

        is_missing = np.isnan(self.values)
        imputed = pt.constant(0.0)
        if is_missing.any() and isinstance(self.likelihood.v, Imputed):
            imputed = self.likelihood.v.errors
        scale_graphs = self.build_scale_graphs(self.get_row_parameters())
        graphs = [self.mu, self.likelihood.q, imputed, *scale_graphs]
        evaluator = GraphEvaluator(self.model, posterior, graphs)

        def evaluate_block(block: Block) -> Evaluation:
            location, q, imputed_errors, *scale_values = evaluator.evaluate_rows(block)
            errors = self.values - location
            if is_missing.any():
                errors[:, is_missing] = imputed_errors
            scales = ErrorScales(*scale_values)
            return Evaluation(
                location, SphericalErrors(scales.whiten(errors), scales, as_parameter(q))
            )

        return evaluate_block

    def build_innovation_evaluator(self, posterior: xr.Dataset) -> ErrorEvaluator:
        """Return the function that gives the whitened errors A⁻¹e of correlated errors e."""
        graphs = [self.mu, self.likelihood.q, self.norm.whiten(self.likelihood.errors)]
        evaluator = GraphEvaluator(self.model, posterior, graphs)

        def evaluate_block(block: Block) -> Evaluation:
            location, q, innovations = evaluator.evaluate_rows(block)
            return Evaluation(location, SphericalErrors(innovations, UNIT_SCALES, as_parameter(q)))

        return evaluate_block

    def _build_correlated_evaluator(self, posterior: xr.Dataset) -> ErrorEvaluator:
        """At q=2, v² = v₋ᵢ² + uᵢ², where uᵢ = (Pe)ᵢ / √Pᵢᵢ and P is the precision matrix."""
        norm = self.norm
        q = self.likelihood.q
        errors = self.likelihood.errors
        row_count = pt.constant(self.likelihood.n, dtype="int64")
        scale = norm.precision_diagonal(row_count) ** -0.5
        argument = errors.copy()  # a node of its own, so that only the norm is differentiated
        whitened = pt.grad(pt.sum(norm.whiten(argument) ** 2) / 2, argument) * scale
        log_norm = norm.log_v(errors, q)
        log_ratios = pt.log1p(-((whitened / pt.exp(log_norm)) ** 2)) / 2
        # That subtraction may cancel for the largest uᵢ, whose v₋ᵢ is computed directly.
        is_largest = pt.eq(pt.arange(row_count), pt.abs(whitened).argmax())
        direct_log_ratio = norm.log_v(errors - is_largest * whitened * scale, q) - log_norm
        log_ratios = pt.switch(is_largest, direct_log_ratio, log_ratios)
        graphs = [self.mu, whitened, scale, log_norm, log_ratios]
        evaluator = GraphEvaluator(self.model, posterior, graphs)

        def evaluate_block(block: Block) -> Evaluation:
            location, values, scales, *norms = evaluator.evaluate_rows(block)
            return Evaluation(
                location,
                SphericalErrors(values, ErrorScales(scales), 2.0, LeaveOneOutNorms(*norms)),
            )

        return evaluate_block


@dataclass(frozen=True)
class IndependentTerm(ObservedTerm):
    """Errors that are independent given their ``scale`` and their ``shape``, which is ν or q."""

    family: ErrorFamily
    scale: Tensor
    shape: Tensor
    coarsening: Coarsening | None = None

    def get_coarsening(self) -> Coarsening | None:
        return self.coarsening

    def get_exponent(self) -> Tensor | None:
        return self.shape if self.family is ExponentialPowerErrors else None

    def get_row_parameters(self) -> list[Tensor]:
        return [self.scale]

    def build_scale_graphs(self, row_parameters: Sequence[Tensor]) -> list[Tensor]:
        return list(row_parameters)

    def build_error_evaluator(self, posterior: xr.Dataset) -> ErrorEvaluator:
        evaluator = GraphEvaluator(self.model, posterior, [self.mu, self.scale, self.shape])

        def evaluate_block(block: Block) -> Evaluation:
            location, scale, shape = evaluator.evaluate_rows(block)
            return self._build_evaluation(location, scale, shape)

        return evaluate_block

    def _build_evaluation(self, location: Array, scale: Array, shape: Array) -> Evaluation:
        scales = ErrorScales(scale)
        errors = self.family(scales.whiten(self.values - location), scales, as_parameter(shape))
        if self.coarsening is None:
            return Evaluation(location, errors)
        lower = self.coarsening.lower
        upper = self.coarsening.upper
        return Evaluation(location, BoundedErrors.from_bounds(errors, location, lower, upper))


@dataclass(frozen=True)
class LatentTerm(IndependentTerm):
    """Bounded responses whose latent values are variables of the model, under any generator.

    ``scale`` is the l_q norm of the completed errors. The scale of independent errors, under which
    the posterior is the same, is drawn given that norm.
    """

    def get_row_parameters(self) -> list[Tensor]:
        return []

    def build_error_evaluator(self, posterior: xr.Dataset) -> ErrorEvaluator:
        row_count = len(self.values)
        norm, q = evaluate_over_draws(self.model, posterior, [self.scale, self.shape], row_count)
        q = q.reshape(-1, 1)
        rng = create_data_seeded_rng(0, norm)
        scale = np.exp(draw_log_scale(rng, np.log(norm).reshape(-1, 1), row_count, q))
        evaluator = GraphEvaluator(self.model, posterior, [self.mu])

        def evaluate_block(block: Block) -> Evaluation:
            return self._build_evaluation(evaluator.evaluate_rows(block)[0], scale[block], q[block])

        return evaluate_block


def read_observed_term(model: BaseModel, *, integrate_scale: bool) -> ObservedTerm:
    """Find the model's one observed vector.

    With ``integrate_scale``, an l_q-spherical one must meet the conditions of the theorem.
    Without it, only the term's location is valid.
    """
    interval_likelihood = find_interval_likelihood(model)
    if interval_likelihood is not None:
        return _read_interval_term(model, interval_likelihood)
    if not find_likelihoods(model):
        terms = [_read_independent_term(model, rv) for rv in model.observed_RVs]
        supported = [term for term in terms if term is not None]
        if len(supported) == 1:
            return supported[0]
    if integrate_scale:
        model = collapse(model)
    likelihood = get_only_likelihood(model)
    return SphericalTerm(model, likelihood.name, likelihood.observed, likelihood.mu, likelihood)


def _read_interval_term(model: BaseModel, likelihood: IntervalLikelihood) -> IndependentTerm:
    coarsening = infer_coarsening(
        evaluate(likelihood.observed), evaluate(likelihood.lower), evaluate(likelihood.upper)
    )
    fields = (model, likelihood.name, likelihood.observed, likelihood.mu)
    q: Tensor = likelihood.q
    inv_scale: Tensor = likelihood.inv_scale
    if likelihood.nu is not None:
        scale = 1 / inv_scale
        return IndependentTerm(*fields, StudentTErrors, scale, likelihood.nu, coarsening)
    if likelihood.errors is not None:
        norm = pt.exp(Lq().log_v(likelihood.errors, q))
        return LatentTerm(*fields, ExponentialPowerErrors, norm, q, coarsening)
    scale = ExponentialPowerErrors.compute_scales(inv_scale, q).positive
    return IndependentTerm(*fields, ExponentialPowerErrors, scale, q, coarsening)


def _read_independent_term(model: BaseModel, rv: Tensor) -> IndependentTerm | None:
    """Read independent errors, censored or not. Each ``case`` maps a PyMC family to ours."""
    is_censored = isinstance(rv.owner.op, CensoredRV)
    node = rv.owner.inputs[0].owner if is_censored else rv.owner

    family: ErrorFamily = ExponentialPowerErrors
    match node.op:
        case StudentTRV():
            family = StudentTErrors
            shape, mu, scale = node.op.dist_params(node)
        case ExponentialPowerRV():
            mu, inv_scale, shape = node.op.arguments(node.inputs)
            scale = ExponentialPowerErrors.compute_scales(inv_scale, shape).positive
        case NormalRV():
            mu, sigma = node.op.dist_params(node)
            shape = as_float(2)
            scale = np.sqrt(2) * sigma
        case LaplaceRV():
            mu, scale = node.op.dist_params(node)
            shape = as_float(1)
        case _:
            return None
    if family is ExponentialPowerErrors and not is_censored:
        return None  # these are read as one l_q-spherical vector, if the theorem holds
    if rv.ndim != 1 or not all(shape.type.broadcastable):
        return None

    observed = model.rvs_to_values[rv]
    term = IndependentTerm(model, rv.name, observed, mu, family, scale, shape.squeeze())
    if not is_censored:
        return term
    limits = rv.owner.inputs[1:]
    if find_free_variables(model, limits):
        raise ValueError(f"The censoring limits of {rv.name} must be fixed, but are variables.")
    return replace(term, coarsening=_build_censoring(term.values, *map(evaluate, limits)))


def _build_censoring(values: Array, lower_limit: Array, upper_limit: Array) -> Coarsening:
    return Coarsening(
        lower=np.where(values <= lower_limit, -np.inf, values),
        upper=np.where(values >= upper_limit, np.inf, values),
        lower_limit=lower_limit,
        upper_limit=upper_limit,
    )
