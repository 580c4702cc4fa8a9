"""The norm p of a spatial median, and the direction u of a geometric quantile."""

from typing import Any

import numpy as np
import pandas as pd

from lqspherical.data.arguments import read_number
from lqspherical.data.labels import validate_same_labels
from lqspherical.data.tables import read_table
from lqspherical.typing import Array


def read_p(p: Any) -> float:
    """Read the p of a median's norm."""
    p = read_number(p, "p")
    if not 1 <= p < np.inf:
        raise ValueError(f"p must be at least 1 and finite, not {p:g}.")
    return p


def compute_dual_norm(u: Array, p: float) -> Array:
    """The norm that is dual to l_p, over the last axis."""
    max_norm = np.abs(u).max(axis=-1)
    if p == 1:
        return max_norm
    # Scaling prevents underflow when the dual exponent is large.
    scaled = u / np.where(max_norm > 0, max_norm, 1)[..., None]
    return max_norm * np.linalg.norm(scaled, p / (p - 1), axis=-1)


def read_directions(u: Any, k: int, p: float, columns: Any = None) -> Array:
    """Read a quantile's direction as shape (k,), or several as (m, k). ``None`` is the median."""
    if u is None or (np.isscalar(u) and u == 0):
        return np.zeros(k)
    if isinstance(u, dict):
        u = pd.Series(u)
    values = read_table([u] if np.isscalar(u) else u, "u").values
    if np.ndim(u) < 2 and (k > 1 or values.size == 1):
        values = values[:, 0]
    if values.shape[-1] != k:
        raise ValueError(f"u must have one entry for each of {k} columns, not {values.shape[-1]}.")
    if k > 1 and columns is not None and isinstance(u, pd.Series | pd.DataFrame):
        validate_same_labels(u.axes[-1], columns, "u")
    dual_norm = compute_dual_norm(values, p).max()
    if dual_norm >= 1:
        raise ValueError(
            f"u must lie inside the unit ball of the norm dual to l_{p:g}, "
            f"but its dual norm is {dual_norm:g}."
        )
    return values
