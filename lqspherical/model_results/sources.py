"""Building the ``FittedModel`` of draws and the model or posterior that they came from."""

from pymc.model.core import BaseModel

from lqspherical.data.results import read_group, strip_model_prefix
from lqspherical.marginal.linear import LinearPosterior
from lqspherical.model_results.graph_model import GraphFittedModel, find_designs, read_constants
from lqspherical.model_results.observed_term import SphericalTerm, read_observed_term
from lqspherical.norms import Homogeneous
from lqspherical.postprocessing.fitted_model import FittedModel
from lqspherical.postprocessing.linear_model import NO_ERROR_DISTRIBUTION_MESSAGE, LinearFittedModel
from lqspherical.postprocessing.posterior import Posterior
from lqspherical.postprocessing.provenance import ModelDescription, validate_provenance
from lqspherical.postprocessing.stored_draws import read_coefficients
from lqspherical.typing import Draws

#: What draws came from: a PyMC model, or a posterior such as ``MarginalPosterior``.
type ModelLike = BaseModel | Posterior


def read_location_model(idata: Draws, model: ModelLike) -> FittedModel:
    """Return a fitted model of which only the location is used, so the theorem need not hold."""
    if isinstance(model, Posterior):
        return model.as_fitted_model(idata)
    _validate_model_type(model)
    if find_designs(model) and not any(rv.ndim == 1 for rv in model.observed_RVs):
        return _read_regression_without_likelihood(idata, model)
    if not (model.observed_RVs or model.potentials):
        raise ValueError("model has no predictors, so it has no fitted line. Use lq.summary.")
    return GraphFittedModel(idata, model, read_observed_term(model, integrate_scale=False))


def read_error_model(
    idata: Draws, model: ModelLike, operation: str, *, needs_conditionals: bool = False
) -> FittedModel:
    """Return a fitted model that has a distribution for its errors.

    ``operation`` names the caller's job in error messages. ``needs_conditionals`` says that it
    needs each error given the others, for which the innovations of correlated errors do not serve.
    """
    if _is_bootstrap(idata, model):
        raise ValueError(NO_ERROR_DISTRIBUTION_MESSAGE.format(operation=operation))
    if isinstance(model, Posterior):
        return model.as_fitted_model(idata)
    _validate_model_type(model)
    term = read_observed_term(model, integrate_scale=True)
    fitted_model = GraphFittedModel(idata, model, term)
    if isinstance(term, SphericalTerm) and (
        needs_conditionals or isinstance(term.norm, Homogeneous)
    ):
        term.norm.require_conditionals(term.likelihood.q, operation)
    return fitted_model


def _validate_model_type(model: object) -> None:
    if not isinstance(model, BaseModel):
        raise TypeError(
            "model must be a PyMC model, or a posterior such as MarginalPosterior, not a "
            f"{type(model).__name__}. For Bambi, pass what lq.from_bambi(idata, model) returns."
        )


def _is_bootstrap(idata: Draws, model: ModelLike) -> bool:
    if "bootstrap" in read_group(idata, "constant_data"):
        return True
    if isinstance(model, Posterior):
        return not isinstance(model, LinearPosterior)
    return isinstance(model, BaseModel) and not model.observed_RVs and bool(find_designs(model))


def _read_regression_without_likelihood(idata: Draws, model: BaseModel) -> LinearFittedModel:
    designs = find_designs(model)
    if len(designs) > 1:
        raise ValueError("model holds several regressions. Pass the nested one that you mean.")
    [(name, design)] = designs.items()
    prefix = name.removesuffix(strip_model_prefix(name))
    description = ModelDescription(
        prefix + design.response, design.y, read_constants(model), model.named_vars
    )
    validate_provenance(idata, description)
    return LinearFittedModel(design, read_coefficients(idata, design, prefix + "beta"))
