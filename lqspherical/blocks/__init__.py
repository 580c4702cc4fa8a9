"""The pieces from which the collection's models are built. Call them inside ``pm.Model``."""

from lqspherical.blocks.data import add_dim, column_dim, dims, predictors, response
from lqspherical.blocks.errors import impute, observe
from lqspherical.blocks.exact import validate_unrounded_response
from lqspherical.blocks.interval import (
    impute_within_bounds,
    interval_errors,
    predict_missing,
    response_bounds,
    validate_exact_response,
)
from lqspherical.blocks.priors import coefficients, constant, exponent, variable
from lqspherical.blocks.student import degrees_of_freedom

__all__ = [
    "add_dim",
    "coefficients",
    "column_dim",
    "constant",
    "degrees_of_freedom",
    "dims",
    "exponent",
    "impute",
    "impute_within_bounds",
    "interval_errors",
    "observe",
    "predict_missing",
    "predictors",
    "response",
    "response_bounds",
    "validate_exact_response",
    "validate_unrounded_response",
    "variable",
]
