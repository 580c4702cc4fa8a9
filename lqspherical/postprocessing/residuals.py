"""Residuals with their leave-one-out tail probabilities, and the errors' standard deviation.

Weights of 1 / p(yᵢ | y₋ᵢ, θ) turn posterior draws into draws of the posterior without row i
(Gelfand, Dey and Chang, 1992). A tail probability is the weighted mean of its conditional value.
"""

from typing import NamedTuple

import numpy as np
import pandas as pd

from lqspherical.data.design import Design
from lqspherical.data.seeds import create_data_seeded_rng
from lqspherical.exceptions import NotConverged, UnsupportedDataError
from lqspherical.numerics.draw_blocks import map_draw_blocks, simulate_draw_blocks
from lqspherical.numerics.parallel import track_progress
from lqspherical.postprocessing.fitted_model import FittedModel
from lqspherical.postprocessing.prediction import TAIL_INDEX_DRAWS
from lqspherical.postprocessing.response import label_response_scale
from lqspherical.postprocessing.table import (
    SummaryRows,
    build_table,
    summarize_draws,
    summarize_marginal,
)
from lqspherical.typing import Array, BoolArray, IndexArray

#: A tail probability is reported as reliable if its relative Monte Carlo error is below this.
MAX_RELATIVE_ERROR = 0.05
#: Tuning values that trade time for accuracy: the most rows that are fitted again, and the number
#: of errors (draws times rows) in the importance sample and in each half of a pooled sample.
MAX_REFITS = 20
IMPORTANCE_SAMPLE_VALUES = 4e6
POOLED_SAMPLE_VALUES = 2e6
#: A leverage within this of 1 is 1 up to rounding: the row alone determines a coefficient.
LEVERAGE_TOLERANCE = 1e-12
#: Subtracting down to this fraction of a sum of squares would lose six digits or more.
MIN_REMAINING_SQUARES = 1e-6


class Conditionals(NamedTuple):
    """Each response's distribution given the others, in arrays of shape (draw, observed row)."""

    location: Array
    log_density: Array
    lower_tail: Array
    upper_tail: Array


class TailEstimates(NamedTuple):
    """For each observed row: its fitted value and its two-sided tail probability."""

    fitted: Array
    tail_probability: Array
    is_reliable: BoolArray


def tabulate_residuals(model: FittedModel) -> pd.DataFrame:
    """Return the table that ``residuals`` documents."""
    response = model.response
    if model.is_least_squares and model.design:
        estimates = _compute_studentized_tails(model.design)
    else:
        estimates = _estimate_tails(model)
    observed = response.values[response.observed]
    columns = {
        "observed": observed,
        "fitted": estimates.fitted,
        "residual": observed - estimates.fitted,
        "tail_probability": np.minimum(estimates.tail_probability, 1),
        "reliable": estimates.is_reliable,
    }
    if model.has_correlated_errors:
        columns["innovation"] = _compute_median_innovations(model)
    table = pd.DataFrame(columns, response.rows[response.observed])
    return label_response_scale(table, model.design)


def summarize_residual_sd(model: FittedModel, prob: float) -> pd.DataFrame:
    """Return the summary table of the errors' standard deviation."""
    if model.is_least_squares and model.design:
        table = _summarize_least_squares_sd(model.design, prob)
        return label_response_scale(table, model.design)

    def draw_sd(block: slice, rng: np.random.Generator) -> Array:
        errors = model.evaluate_innovations(block).errors
        sd = errors.draw_sd(rng)
        if np.any(errors.scales.positive_probability != 0.5) or sd.shape[1] > 1:
            raise ValueError("These errors are skewed or unequal, and have no one sd.")
        return sd

    draws = simulate_draw_blocks(
        draw_sd,
        create_data_seeded_rng(0, model.response.values),
        draw_count=model.draw_count,
        column_count=1,
        values_per_draw=model.values_per_draw,
    )
    errors = model.evaluate_innovations(slice(TAIL_INDEX_DRAWS)).errors
    tail_index = min(model.scale_tail_index, errors.sd_tail_index)
    table = build_table(summarize_draws(draws.T, prob), ["residual_sd"], tail_index=tail_index)
    return label_response_scale(table, model.design)


def _summarize_least_squares_sd(design: Design, prob: float) -> pd.DataFrame:
    """RSS / σ² is chi-squared with n − d degrees of freedom."""
    from scipy.stats import gengamma

    row_count, coefficient_count = design.observed[1].shape
    df = row_count - coefficient_count
    scale = np.hypot.reduce(design.least_squares.residuals, keepdims=True) / np.sqrt(2)
    values = summarize_marginal(gengamma(df / 2, -2), scale, 0, prob=prob, tail_index=df)
    return build_table(SummaryRows.from_values(values), ["residual_sd"], tail_index=df)


def _evaluate_conditionals(model: FittedModel, positions: IndexArray) -> Conditionals:
    response = model.response
    evaluate = model.evaluate_errors if model.has_conditionals() else model.evaluate_innovations
    field_count = len(Conditionals._fields)

    def evaluate_block(block: slice) -> Array:
        location, errors = evaluate(positions[block])
        fields = [location, errors.conditional_logp(), *errors.compute_conditional_tails()]
        return np.hstack([field[:, response.observed] for field in np.broadcast_arrays(*fields)])

    stacked = map_draw_blocks(
        evaluate_block,
        draw_count=len(positions),
        column_count=field_count * response.observed_count,
        values_per_draw=model.values_per_draw,
    )
    return Conditionals(*np.hsplit(stacked, field_count))


def _compute_median_innovations(model: FittedModel) -> Array:
    positions = model.thin_draws(IMPORTANCE_SAMPLE_VALUES)
    innovations = map_draw_blocks(
        lambda block: model.evaluate_innovations(positions[block]).errors.whitened,
        draw_count=len(positions),
        column_count=len(model.response.values),
        values_per_draw=model.values_per_draw,
    )
    return np.median(innovations[:, model.response.observed], axis=0)


def _estimate_tails(model: FittedModel) -> TailEstimates:
    conditionals = _evaluate_conditionals(model, model.thin_draws(IMPORTANCE_SAMPLE_VALUES))
    weights = np.exp(conditionals.log_density.min(axis=0) - conditionals.log_density)
    weights /= weights.sum(axis=0)
    relative_errors = np.sqrt(np.maximum(np.sum(weights**2, axis=0) - 1 / len(weights), 0))
    if model.design:
        # No weights can remove a row that alone determines a coefficient.
        leverage = np.sum(model.design.least_squares.q_factor**2, axis=1)
        relative_errors[leverage > 1 - LEVERAGE_TOLERANCE] = np.inf
    lower_tail = np.sum(weights * conditionals.lower_tail, axis=0)
    upper_tail = np.sum(weights * conditionals.upper_tail, axis=0)
    estimates = TailEstimates(
        fitted=np.median(conditionals.location, axis=0),
        tail_probability=2 * np.minimum(lower_tail, upper_tail),
        is_reliable=relative_errors < MAX_RELATIVE_ERROR,
    )
    refit_count = min(MAX_REFITS, np.count_nonzero(~estimates.is_reliable))
    _refine_by_refitting(model, np.argsort(-relative_errors)[:refit_count], estimates)
    return estimates


def _refine_by_refitting(model: FittedModel, rows: IndexArray, estimates: TailEstimates) -> None:
    """Update the estimates of these rows in place, from fits without each of them.

    The draws of such a fit seldom reach the coefficients under which an outlier is least
    surprising, and those of the full posterior do. So the two samples are pooled, by multiple
    importance sampling with the balance heuristic (Veach and Guibas, 1995).
    """
    positions = model.thin_draws(POOLED_SAMPLE_VALUES)
    full = None
    for row in track_progress(rows, len(rows), "Leaving out influential rows"):
        try:
            refit = model.leave_out(row, len(positions))
        except UnsupportedDataError, NotConverged:
            estimates.tail_probability[row] = np.nan
            continue
        if refit is None:
            return
        full = full or _evaluate_conditionals(model, positions)
        reduced = _evaluate_conditionals(refit.model, np.arange(len(positions)))
        pooled = Conditionals(
            *(np.r_[a[:, row], b[:, row]] for a, b in zip(full, reduced, strict=True))
        )
        weights = np.exp(-np.logaddexp(0, pooled.log_density - refit.log_predictive))
        lower_tail = np.average(pooled.lower_tail, weights=weights)
        upper_tail = np.average(pooled.upper_tail, weights=weights)
        estimates.tail_probability[row] = 2 * min(lower_tail, upper_tail)
        estimates.is_reliable[row] = True


def _compute_studentized_tails(design: Design) -> TailEstimates:
    """Use the externally studentized residual, a Student t with n − d − 1 degrees of freedom."""
    from scipy.special import stdtr

    y, X = design.observed
    fit = design.least_squares
    df = len(y) - X.shape[1] - 1
    residuals = fit.residuals / np.abs(fit.residuals).max()
    variance_factors = 1 - np.vecdot(fit.q_factor, fit.q_factor)
    is_defined = (variance_factors > LEVERAGE_TOLERANCE) & (df > 0)
    deleted_residuals = residuals / np.where(is_defined, variance_factors, np.nan)

    total_squares = residuals @ residuals
    remaining_squares = total_squares - residuals * deleted_residuals
    for row in np.flatnonzero(remaining_squares < MIN_REMAINING_SQUARES * total_squares):
        refitted = residuals + fit.q_factor @ fit.q_factor[row] * deleted_residuals[row]
        remaining_squares[row] = np.sum(np.delete(refitted, row) ** 2)

    with np.errstate(divide="ignore"):
        statistics = deleted_residuals * np.sqrt(df * variance_factors / remaining_squares)
    return TailEstimates(y - fit.residuals, 2 * stdtr(df, -np.abs(statistics)), is_defined)
