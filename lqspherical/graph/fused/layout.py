"""The data of a linear model, in the memory layout that ``LogNorm`` reads."""

from functools import lru_cache
from typing import NamedTuple

import numpy as np
import pytensor.tensor as pt

from lqspherical.exceptions import UnsupportedDataError
from lqspherical.graph.fused.smoothing import compute_cusp_width, compute_ridge_width
from lqspherical.graph.linear_forms import build_unlabelled_design
from lqspherical.marginal.target import Target
from lqspherical.norms.log_lq import MAX_UNSCALED_Q
from lqspherical.numerics.graphs import Tensor, as_float
from lqspherical.typing import Array

#: A tuning value: long enough to vectorize, and short enough for a tile to stay in the L1 cache.
ROWS_PER_TILE = 256


class Layout(NamedTuple):
    """The constant inputs of ``LogNorm``. Both are C-contiguous.

    Attributes
    ----------
    tiles
        Shape (tile, d + 1, row), padded with zeros. The columns are those of X and then the
        residuals at a center, each scaled to at most 1. For q > ``MAX_UNSCALED_Q`` the rows are
        in decreasing order of the residual's size.
    scaling_parameters
        Shape (2, d + 1). The first row is the center, then the log of the residuals' scale. The
        second is the factor that converts each coefficient to the tiles' units, then the
        smoothing width.
    """

    tiles: Tensor
    scaling_parameters: Tensor


def build_layout(y: Array, X: Array, q: float) -> Layout | None:
    """Arrange the data. ``None`` if X is collinear or fits y exactly, and so has no center."""
    return _build_cached_layout(y.tobytes(), X.tobytes(), q)


@lru_cache(maxsize=2)  # One call of pm.sample rewrites several graphs of the same data.
def _build_cached_layout(y_bytes: bytes, X_bytes: bytes, q: float) -> Layout | None:
    y = np.frombuffer(y_bytes)
    X = np.frombuffer(X_bytes).reshape(len(y), -1)
    try:
        center = Target(build_unlabelled_design(y, X), q, None).start
    except UnsupportedDataError:
        return None
    residuals = y - X @ center
    residual_scale = np.abs(residuals).max()
    column_scales = np.abs(X).max(axis=0)
    residuals /= residual_scale
    X = X / column_scales

    smoothing_width = 0.0
    if q == np.inf:
        smoothing_width = compute_ridge_width(len(y))
    elif q < 1 and X.shape[1] > 1:  # For one coefficient, Levelling cancels the exact cusps.
        smoothing_width = compute_cusp_width(residuals, X, q)

    rows = np.column_stack([X, residuals])
    if q == 2:  # The Euclidean norm is invariant under rotation, which leaves d + 1 rows.
        rows = np.linalg.qr(rows, mode="r")
    elif q > MAX_UNSCALED_Q:
        rows = rows[np.argsort(-np.abs(residuals))]
    scaling_parameters = [
        np.append(center, np.log(residual_scale)),
        np.append(column_scales / residual_scale, smoothing_width),
    ]
    return Layout(pt.constant(_split_into_tiles(rows)), as_float(scaling_parameters))


def _split_into_tiles(rows: Array) -> Array:
    tile_length = min(len(rows), ROWS_PER_TILE)
    padded = np.pad(rows, [(0, -len(rows) % tile_length), (0, 0)])
    tiles = padded.reshape(-1, tile_length, rows.shape[1]).transpose(0, 2, 1)
    return np.ascontiguousarray(tiles)
