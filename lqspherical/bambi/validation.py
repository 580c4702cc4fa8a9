"""Tests of a response against the effects that Bambi has built for its mean."""

import math
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.graph.replace import graph_replace

from lqspherical.blocks import validate_exact_response
from lqspherical.coordinates.pilot_run import select_independent_columns
from lqspherical.data.rounding import infer_resolution
from lqspherical.exceptions import ImproperPosteriorError, TiedDataError
from lqspherical.graph.linear_forms import build_unlabelled_design
from lqspherical.graph.variables import find_free_variables
from lqspherical.numerics.graphs import NUMPY_MODE, Tensor, as_float, get_fixed_value, get_shape
from lqspherical.typing import Array, IndexArray, TensorLike

if TYPE_CHECKING:
    from scipy.sparse.linalg import LinearOperator

#: Residuals below this fraction of the response's range are 0, within the accuracy of LSMR.
EXACT_FIT_TOLERANCE = 1e-7
LSMR_TOLERANCE = 1e-14
LSMR_MAX_ITERATIONS = 2000
#: Ties are counted on a fit of all effects if rows × effects² is below this, which takes about a
#: second. Otherwise they are counted about one location, which errs on the side of rejection.
MAX_TIE_FIT_OPERATIONS = 2e8
#: Rows are repeated by their weights up to this total, which bounds the time of the test for ties.
#: Beyond it, each repetition stands for several observations.
MAX_EXPANDED_ROW_COUNT = 100_000


def validate_ties(mu: Tensor, q: TensorLike, y: Array, counts: Array) -> None:
    """Apply the test for ties to a regression in which every effect is a coefficient.

    Each row stands for ``counts`` exact observations, which need not be whole numbers.
    """
    if get_fixed_value(as_float(q)) == 2:
        return
    multiplicity = max(counts.sum() / max(len(y), MAX_EXPANDED_ROW_COUNT), 1)
    rows = _expand_counts(counts / multiplicity)
    if len(rows) == 0 or not infer_resolution(y[rows]):
        return
    effect_count = _count_effects(mu)
    X = np.ones((len(rows), 1))
    if 0 < max(len(y), len(rows)) * effect_count**2 < MAX_TIE_FIT_OPERATIONS:
        jacobian = _build_jacobian(mu, len(y))
        columns = [jacobian.matvec(direction) for direction in np.eye(effect_count)]
        X = select_independent_columns(np.column_stack(columns)[rows])
    design = replace(build_unlabelled_design(y[rows], X), counts=np.full(len(rows), multiplicity))
    try:
        validate_exact_response(design, as_float(q))
    except TiedDataError as error:
        raise TiedDataError(
            "The response has so many tied values that 95% intervals would cover under 90%. If "
            "they are exact, pass resolution=0 to bambi_family. If they are rounded, use q=2."
        ) from error


def _expand_counts(counts: Array) -> IndexArray:
    """Repeat each row's index by its count. Rounding the running total preserves the sum."""
    totals = np.cumsum(counts)
    return np.repeat(np.arange(len(counts)), np.diff(totals.round(), prepend=0).astype(int))


def validate_no_exact_fit(mu: Tensor, y: Array) -> None:
    """Reject effects that can fit every row, for then the posterior has infinite mass at σ = 0."""
    from scipy.sparse.linalg import lsmr

    if _count_effects(mu) < len(y):
        return
    jacobian = _build_jacobian(mu, len(y))
    centered = y - y.mean()
    solution, *_ = lsmr(
        jacobian,
        centered,
        atol=LSMR_TOLERANCE,
        btol=LSMR_TOLERANCE,
        conlim=0,
        maxiter=LSMR_MAX_ITERATIONS,
    )
    residuals = centered - jacobian @ solution
    if np.abs(residuals).max() <= EXACT_FIT_TOLERANCE * np.abs(centered).max():
        raise ImproperPosteriorError(
            "The posterior is improper under sigma's prior 1/σ: the effects can fit every row "
            "exactly, as an intercept for each row can, or a slope for each group of two rows. "
            "Drop a group effect, or give sigma a proper prior."
        )


def _build_jacobian(mu: Tensor, row_count: int) -> LinearOperator:
    """The Jacobian of ``mu`` in the model's variables."""
    from scipy.sparse.linalg import LinearOperator

    effects = find_free_variables(pm.modelcontext(None), [mu])
    shapes = [get_shape(effect) for effect in effects]
    effect_count = _count_effects(mu)

    # The possible values of μ are the column space of its Jacobian J at any generic point.
    point = [pt.constant(np.ones(shape)).copy() for shape in shapes]
    mu = graph_replace(mu, dict(zip(effects, point, strict=True)))
    row_vector = pt.dvector()
    column_vector = pt.dvector()
    gradients = pt.grad((mu * row_vector).sum(), point)
    transposed_product = pt.concatenate([gradient.ravel() for gradient in gradients])
    product = pt.grad(transposed_product @ column_vector, row_vector)
    product = graph_replace(product, {row_vector: pt.ones(row_count)}, strict=False)
    return LinearOperator(
        (row_count, effect_count),
        matvec=pm.compile([column_vector], product, mode=NUMPY_MODE),
        rmatvec=pm.compile([row_vector], transposed_product, mode=NUMPY_MODE),
        dtype=float,
    )


def _count_effects(mu: Tensor) -> int:
    effects = find_free_variables(pm.modelcontext(None), [mu])
    return sum(math.prod(get_shape(effect)) for effect in effects)
