"""The arrays of a design, from its aligned inputs."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from lqspherical.data.categories import read_clusters, read_groups
from lqspherical.data.columns import Columns
from lqspherical.data.formula import MAX_COLUMNS, Terms, fit_terms, validate_finite_terms
from lqspherical.data.inputs import GROUPING_ARGUMENTS, Inputs, evaluate_grouping_formula
from lqspherical.data.missing import DROP_REMEDY, is_missing, validate_complete, warn_dropped_rows
from lqspherical.data.response import Response, evaluate_response
from lqspherical.data.tables import read_table, read_weights
from lqspherical.exceptions import LimitExceededError
from lqspherical.typing import Array

WEIGHT_ARGUMENTS = ("counts", "weights")


def read_response(inputs: Inputs, name: str, *, multivariate: bool) -> Response:
    """Read the response from a formula's left side, or from a vector or table."""
    if inputs.response is None:
        table = read_table(inputs.values["y"], name, allow_missing=True)
        if not multivariate and len(table.columns) != 1:
            raise ValueError(f"{name} must be one vector, but its shape is {table.values.shape}.")
        if np.isnan(table.values).all():
            raise ValueError(f"{name} has too few observed values: all are missing.")
        return Response(table, ~np.isnan(table.values))

    if not multivariate and len(inputs.response.values) != 1:
        raise ValueError(
            f"The formula has {len(inputs.response.values)} responses, but this function takes "
            "one. Fit each separately, or all with MultivariateMedianPosterior."
        )
    response = evaluate_response(inputs.response, inputs.data)
    if multivariate:  # A single response is validated later, since its bounds may replace it.
        values = np.where(response.is_observed, response.table.values, 0)
        validate_finite_terms(replace(response.table, values=values))
    return response


def read_predictors(inputs: Inputs) -> tuple[Array, Columns | None]:
    """Read the design matrix and its columns. Without predictors it is a column of ones."""
    terms = None
    if "X" in inputs.expressions:
        terms = fit_terms(inputs.expressions["X"], inputs.data, "X")
        table = terms.table
    elif "X" in inputs.values:
        table = read_table(inputs.values["X"], "X")
    else:
        return np.ones((len(inputs.data), 1)), None
    if len(table.columns) > MAX_COLUMNS:
        raise LimitExceededError(
            f"X has {len(table.columns):,} columns, past the limit of {MAX_COLUMNS:,}."
        )
    return table.values, Columns(table.columns, terms)


def read_further_inputs(inputs: Inputs) -> tuple[dict[str, Any], dict[str, Terms]]:
    """Evaluate each input other than y and X as a pandas object, and collect the formulas."""
    values = {name: x.copy() for name, x in inputs.values.items() if name not in ("y", "X")}
    terms = {}
    for name, expression in inputs.expressions.items():
        if name in GROUPING_ARGUMENTS:
            values[name] = evaluate_grouping_formula(expression, inputs.data)
        elif name != "X":
            terms[name] = fit_terms(expression, inputs.data, name)
            table = terms[name].table
            frame = pd.DataFrame(table.values, table.index, table.columns)
            values[name] = frame.drop(columns="Intercept", errors="ignore")
    return values, terms


def read_row_attributes(extras: dict[str, Any], frame: pd.DataFrame) -> dict[str, Any]:
    """Read the design's ``counts``, ``weights``, ``cluster`` and ``groups``, where given."""
    attributes: dict[str, Any] = {}
    for name in WEIGHT_ARGUMENTS:
        if name in extras:
            for _, column in pd.DataFrame(extras[name]).items():
                validate_complete(is_missing(column), name, DROP_REMEDY)
            attributes[name] = read_weights(extras[name], frame, name, whole=name == "counts")
    if len(attributes) == 2 and not (attributes["weights"][attributes["counts"] > 0]).any():
        raise ValueError("No row has both a positive count and a positive weight.")
    if "cluster" in extras:
        attributes["cluster"] = read_clusters(extras["cluster"], "cluster")
    if "by" in extras:
        attributes["groups"] = read_groups(extras["by"], "by")
    return attributes


def drop_unweighted_levels(inputs: Inputs) -> Inputs:
    """Drop the rows of zero weight if a level of a factor has no others, with a warning.

    Such rows do not affect a fit, but their level would get a coefficient that nothing determines.
    """
    is_weighted = any(name in inputs.values | inputs.expressions for name in WEIGHT_ARGUMENTS)
    if "X" not in inputs.expressions or not is_weighted:
        return inputs
    extras, _ = read_further_inputs(inputs)
    weights = {name: extras[name] for name in WEIGHT_ARGUMENTS if name in extras}
    has_weight = np.ones(len(inputs.data), dtype=bool)
    for values in read_row_attributes(weights, inputs.data).values():
        has_weight &= values > 0
    if has_weight.all():
        return inputs
    weighted_inputs = inputs.select_rows(has_weight)
    column_count = read_predictors(inputs)[0].shape[1]
    if read_predictors(weighted_inputs)[0].shape[1] == column_count:
        return inputs
    cause = f"zero {' or '.join(weights)}, which a level of a factor has in all its rows"
    warn_dropped_rows(inputs.data.index, ~has_weight, cause)
    return weighted_inputs
