"""Coordinate systems in which a median is found, before it is mapped back.

The affine ones are the transformation and retransformation of Bhattacharya and Ghosal.
"""

from dataclasses import dataclass, replace

import numpy as np
from pytensor.tensor.variable import TensorVariable

from lqspherical.data.directions import compute_dual_norm, read_p
from lqspherical.dirichlet.median.kernel import validate_dimension
from lqspherical.dirichlet.rows import Affine, Rows, estimate_location_and_scale, read_rows
from lqspherical.dirichlet.weights import RowWeights, find_distinct_rows
from lqspherical.exceptions import UnsupportedDataError
from lqspherical.typing import Array, ColumnLike, IndexArray, MissingPolicy, TableLike

#: Scores this close count as equal, so that rounding error never selects the frame.
SCORE_TOLERANCE = 1e-6
# The search for a frame of rows. These tuning values trade its time against the frame's regularity.
CANDIDATE_ROW_COUNT = 256
MAX_START_COUNT = 128
MAX_SEARCH_OPERATIONS = 10**7
#: A prime stride, which spreads the first edges' far ends over the candidates.
START_STRIDE = 37
#: A candidate whose squared distance from the edges' span is below this fraction is in that span.
MIN_RELATIVE_SQUARED_DISTANCE = 1e-18
#: Up to this number of columns, projecting on the rows' span saves less than it costs; tuned.
MAX_UNPROJECTED_DIMENSION = 64
#: The initial scatter fit is the Cauchy one, to a hundredth of each draw's tolerance.
INITIAL_NU = 1.0
SCATTER_TOLERANCE = 1e-9


@dataclass(frozen=True)
class Frame:
    """Coordinates z with ``x = origin + z @ edges``.

    Attributes
    ----------
    origin : ndarray, shape (k,)
        The point whose coordinates are zero.
    edges : ndarray, shape (k, k)
        The basis vectors, one a row.
    inverse : ndarray, shape (k, k)
        A right inverse of ``edges``.
    counts : ndarray, shape (n,)
        How often each row still counts, once the frame has used up its own.
    nu : float or None
        For a frame that is fitted again under each draw's weights, its degrees of freedom.
    """

    origin: Array
    edges: Array
    inverse: Array
    counts: Array
    nu: float | None = None

    def express[T: (Array, TensorVariable)](self, x: T) -> T:
        """The coordinates of points, which may be symbolic."""
        return (x - self.origin) @ self.inverse

    def restore[T: (Array, TensorVariable)](self, z: T) -> T:
        """The points with coordinates ``z``, which may be symbolic."""
        return z @ self.edges + self.origin

    def turn(self, u: Array, p: float) -> Array:
        """Quantile directions in this frame, with their lengths in the dual norm kept."""
        transformed = u @ self.inverse
        length = compute_dual_norm(transformed, p)
        return transformed * (compute_dual_norm(u, p) / np.where(length > 0, length, 1))[..., None]


def affine_frame(
    x: TableLike | Rows,
    *,
    p: float = 2,
    affine: Affine = True,
    counts: ColumnLike | None = None,
    weights: ColumnLike | None = None,
    missing: MissingPolicy = None,
) -> Frame:
    """Coordinates in which the rows are spherical.

    A median that is found in them follows any invertible linear map of the data. Pass the frame
    to [`weighted_median`][lqspherical.weighted_median].

    Parameters
    ----------
    x : array_like or DataFrame, shape (n, k)
        One row an observation.
    p : float
        The median's norm.
    affine : True or "rows"
        At p = 2, ``True`` takes a square root of a robust scatter matrix, which the median fits
        again under its own weights. At other p, or with ``"rows"``, the frame is k + 1 rows whose
        differences are nearly orthonormal under that matrix, and they are used up.
    counts : column name or array_like of int, optional
        How many times each row was observed.
    weights : column name or array_like, optional
        Survey weights, on any scale.
    missing : "drop", optional
        Drop and report incomplete rows. By default they are an error.

    Examples
    --------
    >>> import lqspherical as lq
    >>> float(lq.affine_frame(lq.datasets.faithful(), affine="rows").counts.sum())
    269.0
    """
    rows = read_rows(x, counts=counts, weights=weights, missing=missing)
    if not _is_affine(affine):
        raise ValueError("affine must be True or 'rows' to make a frame.")
    return _build_affine_frame(rows.values, rows.weights, read_p(p), affine)


def select_frame(
    x: Array, row_weights: RowWeights, u: Array, p: float, affine: Affine, *, has_base: bool = False
) -> Frame | None:
    """Return the frame that a solve needs, if any."""
    n, k = x.shape
    if _is_affine(affine):
        return _build_affine_frame(x, row_weights, p, affine)
    span_dimension = n + u.size // k
    if p == 2 and not has_base and k > max(span_dimension, MAX_UNPROJECTED_DIMENSION):
        validate_dimension(span_dimension, p)  # the median lies in the span of x and u
        origin = np.median(x, axis=0)
        basis = np.linalg.qr(np.vstack([x - origin, u]).T).Q
        return Frame(origin, basis.T, basis, row_weights.counts)
    validate_dimension(k, p)
    return None


def _is_affine(affine: Affine) -> bool:
    if not isinstance(affine, bool | np.bool_) and affine != "rows":
        raise ValueError(f"affine must be False, True or 'rows', not {affine!r}.")
    return bool(affine)


def _build_affine_frame(x: Array, row_weights: RowWeights, p: float, affine: Affine) -> Frame:
    """Return the affine frame that the estimate, the draws and the model share."""
    counts = row_weights.counts
    if x.shape[1] == 1 and affine != "rows":  # a quantile on a line is equivariant already
        return Frame(np.zeros(1), np.eye(1), np.eye(1), counts)
    validate_dimension(x.shape[1], 2)
    positions, totals = find_distinct_rows(x, row_weights.mean)
    scatter = _fit_scatter_frame(x[positions], totals)
    if p == 2 and affine != "rows":
        return replace(scatter, counts=counts)

    vertices = positions[_find_regular_simplex(scatter.express(x[positions]))]
    remaining = counts.copy()
    remaining[vertices] = np.maximum(remaining[vertices] - 1, 0)
    if not (remaining * row_weights.survey).any():
        raise UnsupportedDataError(
            f"x has no rows left once the affine frame has used {len(vertices)}."
        )
    edges = x[vertices[1:]] - x[vertices[0]]
    inverse = scatter.inverse @ np.linalg.inv(edges @ scatter.inverse)
    return Frame(x[vertices[0]], edges, inverse, remaining)


def _fit_scatter_frame(x: Array, weights: Array) -> Frame:
    """Return a robust, affine equivariant center, and edges in which the rows are spherical.

    This is the Cauchy maximum likelihood fit, which is Tyler's shape of the rows (x, 1) and needs
    no separate center. It does not exist if too many rows share a hyperplane, as rounded data
    can; the Student t fit with more degrees of freedom then replaces it.
    """
    from lqspherical.dirichlet.median.kernel.solve import fit_scatter

    location, scale = estimate_location_and_scale(x)
    standardized = (x - location) / scale
    _validate_full_rank(standardized, (np.abs(location) / scale).max())
    no_atoms = standardized[None, :0]
    _, [origin], [edges], [nu] = fit_scatter(
        standardized, weights[None], no_atoms, INITIAL_NU, SCATTER_TOLERANCE
    )
    inverse = np.linalg.inv(edges) / scale[:, None]
    return Frame(location + scale * origin, edges * scale, inverse, weights, float(nu))


def _validate_full_rank(standardized: Array, relative_offset: float) -> None:
    augmented = np.column_stack([standardized, np.ones(len(standardized))])
    augmented /= np.abs(augmented).max(axis=1, keepdims=True)  # so that no outlier dominates
    rounding = 16 * np.finfo(float).eps * (1 + relative_offset)
    if np.linalg.matrix_rank(augmented, rtol=rounding) < augmented.shape[1]:
        raise UnsupportedDataError(
            f"An affine median needs rows that span all {standardized.shape[1]} dimensions, but "
            "those of x lie in a hyperplane: too few rows, or a redundant column."
        )


def _find_regular_simplex(z: Array) -> IndexArray:
    """Return k + 1 whitened rows whose differences M bring (trace / k) / det^(1/k) of MᵀM near 1.

    This is a greedy search from many first edges. It uses only lengths and angles, and takes the
    rows in order of their distance from the center, so neither coordinates nor row order affect it.
    """
    n, k = z.shape
    radii = np.linalg.norm(z, axis=1)
    order = np.argsort(radii)
    ranks = np.cumsum(np.diff(radii[order], prepend=0) > SCORE_TOLERANCE)
    order = order[np.lexsort((order, ranks))]
    candidate_count = min(n, max(CANDIDATE_ROW_COUNT, 2 * k))
    candidates = order[np.linspace(0, n - 1, candidate_count).astype(int)]
    start_count = np.clip(MAX_SEARCH_OPERATIONS // (candidate_count * k * k), 1, MAX_START_COUNT)
    starts = np.arange(start_count)
    origins = starts * candidate_count // start_count
    offsets = 1 + starts * START_STRIDE % (candidate_count - 1)
    vertices = [origins, (origins + offsets) % candidate_count]

    # Over (start, candidate, k): each difference, less its projection on the edges so far.
    residuals = z[candidates] - z[candidates[origins], None]
    squared_lengths = np.einsum("sck,sck->sc", residuals, residuals)
    squared_distances = squared_lengths
    trace = np.zeros((start_count, 1))
    log_det = np.zeros((start_count, 1))
    for edge_count in range(1, k + 1):
        is_valid = squared_distances > MIN_RELATIVE_SQUARED_DISTANCE * squared_lengths
        safe_distances = np.where(is_valid, squared_distances, 1)
        log_dets = log_det + np.log(safe_distances)
        log_traces = np.log(np.where(is_valid, trace + squared_lengths, 1))
        scores = np.where(is_valid, log_traces - log_dets / edge_count, np.inf)
        if edge_count > 1:
            vertices.append(_find_first_minimum(scores))
        selected = (starts, vertices[-1])
        if np.isinf(scores[selected]).all():  # no candidate lies off a hyperplane
            raise UnsupportedDataError(
                "Nearly all rows of x lie in a hyperplane: no frame of rows fits."
            )
        trace = trace + squared_lengths[selected][:, None]
        log_det = log_dets[selected][:, None]
        log_det[np.isinf(scores[selected])] = -np.inf
        edge = residuals[selected] / np.sqrt(safe_distances[selected])[:, None]
        residuals = residuals - (residuals @ edge[:, :, None]) * edge[:, None]
        squared_distances = np.einsum("sck,sck->sc", residuals, residuals)
    return candidates[np.array(vertices)[:, _find_first_minimum(scores[selected])]]


def _find_first_minimum(scores: Array) -> IndexArray:
    return np.argmax(scores <= scores.min(axis=-1, keepdims=True) + SCORE_TOLERANCE, axis=-1)
