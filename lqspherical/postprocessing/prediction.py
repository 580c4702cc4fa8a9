"""Predictive draws and pointwise log likelihoods of a fitted model."""

import numpy as np
import xarray as xr

from lqspherical.data.results import as_dataset
from lqspherical.numerics.draw_blocks import map_draw_blocks, simulate_draw_blocks
from lqspherical.postprocessing.fitted_model import FittedModel, NewRows
from lqspherical.typing import Array

#: The draws at which an error model is asked for its tail index. More than one shows whether its
#: shape is random, and these are enough for a chain that rejects most of its proposals.
TAIL_INDEX_DRAWS = 20


def draw_responses(model: FittedModel, new_rows: NewRows, rng: np.random.Generator) -> Array:
    """Draw new responses given the observed ones, with the shape (draw, new row)."""

    def draw_block(block: slice, block_rng: np.random.Generator) -> Array:
        responses = new_rows.draw_errors(block, block_rng)
        responses += new_rows.location.evaluate(block)
        return responses

    return simulate_draw_blocks(
        draw_block,
        rng,
        draw_count=model.draw_count,
        column_count=len(new_rows.location.rows),
        values_per_draw=new_rows.values_per_draw,
    )


def build_predictions(
    model: FittedModel, new_rows: NewRows, rng: np.random.Generator, *, chains: int
) -> xr.Dataset:
    """Draw the group ``predictions``."""
    name = model.response.name
    rows = new_rows.location.rows
    values = draw_responses(model, new_rows, rng).reshape(chains, -1, len(rows))
    dataset = as_dataset({name: values}, {name: ["obs"]}, {"obs": rows})
    dataset[name].attrs["long_name"] = model.response.label
    errors = model.evaluate_innovations(slice(TAIL_INDEX_DRAWS)).errors
    return dataset.assign_attrs(tail_index=float(min(model.tail_index, errors.tail_index)))


def compute_log_likelihood(model: FittedModel) -> Array:
    """Return each response's log density given the others, with the shape (draw, observed row).

    The density is that of the data before any transformation in the formula.
    """
    response = model.response
    log_jacobian = np.zeros(1)
    if response.design:
        log_jacobian = response.design.log_jacobian()[~np.isnan(response.design.y)]
    is_transformed = log_jacobian.any()

    def compute_block(block: slice) -> Array:
        terms = model.evaluate_errors(block).errors.conditional_logp()[:, response.observed]
        return terms + log_jacobian if is_transformed else terms

    return map_draw_blocks(
        compute_block,
        draw_count=model.draw_count,
        column_count=response.observed_count,
        values_per_draw=model.values_per_draw,
    )


def draw_replicates(model: FittedModel, rng: np.random.Generator) -> Array:
    """Draw each observed response again given the others, with the shape (draw, observed row)."""
    response = model.response

    def draw_block(block: slice, block_rng: np.random.Generator) -> Array:
        shifts = model.evaluate_errors(block).errors.draw_replicate_shifts(block_rng)
        return response.coarsen(response.values + shifts)[:, response.observed]

    return simulate_draw_blocks(
        draw_block,
        rng,
        draw_count=model.draw_count,
        column_count=response.observed_count,
        values_per_draw=model.values_per_draw,
    )
