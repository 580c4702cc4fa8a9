"""The sample spatial median."""

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from lqspherical.data.directions import read_directions, read_p
from lqspherical.data.tables import read_matrix
from lqspherical.dirichlet.median.frames import select_frame
from lqspherical.dirichlet.rows import Affine, Rows, get_theta_coords, read_rows
from lqspherical.dirichlet.weights import RowWeights
from lqspherical.typing import Array, ColumnLike, GroupsLike, MissingPolicy, TableLike

#: The floor on the weight of one observation, which keeps the rescaled weights finite.
MIN_UNIT_WEIGHT = 1e-200


def spatial_median(
    x: TableLike | Rows,
    *,
    by: GroupsLike | None = None,
    weights: ColumnLike | None = None,
    p: float = 2,
    u: ArrayLike | None = None,
    affine: Affine = False,
    missing: MissingPolicy = None,
) -> pd.Series | pd.DataFrame | Array:
    """The spatial median of the rows of ``x``, or a geometric quantile.

    It is the θ that minimizes Σ wᵢ (‖xᵢ − θ‖ₚ + ⟨u, xᵢ − θ⟩), to within 1e-6 of the data's
    spread. If a whole segment attains the minimum, its midpoint is returned, as by ``np.median``.

    Parameters
    ----------
    x : array_like or DataFrame, shape (n, k)
        One row an observation. A vector is a single column.
    by : column name or array_like, optional
        Each row's group. Every group gets its own median.
    weights : column name or array_like, optional
        Non-negative weights, on any scale.
    p : float
        The norm, with 1 ≤ p < ∞. ``p=1`` gives each column's own median.
    u : array_like, shape (k,) or (m, k), optional
        The direction of a quantile, or of several, inside the unit ball of the dual norm. For one
        column, ``u = 2 * alpha - 1`` gives the ``alpha`` quantile.
    affine : bool or "rows"
        Make the answer follow any invertible linear map of the data. Use it when the columns have
        unrelated units; see [`affine_frame`][lqspherical.affine_frame].
    missing : "drop", optional
        Drop and report incomplete rows. By default they are an error.

    Returns
    -------
    Series, DataFrame or ndarray
        A Series over the columns, or a DataFrame with a row for each group and direction. If the
        columns have no names and there are no groups, an array of shape (k,) or (m, k).

    Examples
    --------
    >>> import lqspherical as lq
    >>> lq.spatial_median(lq.datasets.faithful()).round(2)
    eruptions     4.14
    waiting      75.89
    Name: theta, dtype: float64
    >>> lq.spatial_median([[0, 0], [5, 0], [0, 7]], weights=[1, 1, 2.5])
    array([0., 7.])
    """
    p = read_p(p)
    if isinstance(x, np.ndarray) and by is None and weights is None and missing is None:
        values = read_matrix(x, "x")  # reading labels would take longer than a small solve
        n, k = values.shape
        return estimate_median(values, np.ones(n), read_directions(u, k, p), p, affine)

    rows = read_rows(x, by=by, weights=weights, missing=missing)
    k = len(rows.columns)
    coords = get_theta_coords(rows.columns, u, p)
    directions = read_directions(u, k, p)
    thetas = [
        estimate_median(part.values, part.weights.mean, directions, p, affine)
        for part in rows.split()
    ]
    if not rows.groups and rows.columns.equals(pd.RangeIndex(k)):
        return thetas[0]
    del coords["feature"]
    if rows.groups:
        coords = {"group": pd.Index(list(rows.groups), tupleize_cols=False)} | coords
    if not coords:
        return pd.Series(thetas[0], rows.columns, name="theta")
    index = pd.MultiIndex.from_product(list(coords.values()), names=list(coords))
    labels = index if len(coords) > 1 else index.get_level_values(0)
    return pd.DataFrame(np.reshape(thetas, (-1, k)), labels, rows.columns)


def estimate_median(x: Array, weights: Array, u: Array, p: float, affine: Affine = False) -> Array:
    """Return ``spatial_median`` of input that has been validated."""
    from lqspherical.dirichlet.median.kernel.solve import solve

    if affine:  # a frame of rows consumes one observation of each, which is the least weight
        weights = weights / max(weights[weights > 0].min(), MIN_UNIT_WEIGHT)
    frame = select_frame(x, RowWeights(weights, np.ones(len(x))), u, p, affine)
    if frame:
        x = frame.express(x)
        weights = frame.counts
        u = frame.turn(u, p)
    if u.ndim == 1:
        theta = solve(x, weights, u, p)
    else:
        theta = np.array([solve(x, weights, direction, p) for direction in u])
    return frame.restore(theta) if frame else theta
