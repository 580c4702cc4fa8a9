"""Post-processing of stored draws, given the PyMC model or the posterior that produced them."""

from lqspherical.model_results.effects import estimate_effects, estimate_means, test_terms
from lqspherical.model_results.pointwise import pointwise_log_likelihood, replicate
from lqspherical.model_results.predict import predict
from lqspherical.model_results.scale import recover_scale
from lqspherical.model_results.tables import fitted, residual_sd, residuals

__all__ = [
    "estimate_effects",
    "estimate_means",
    "fitted",
    "pointwise_log_likelihood",
    "predict",
    "recover_scale",
    "replicate",
    "residual_sd",
    "residuals",
    "test_terms",
]
