"""The coordinates in which the mixture's prior is stated, so that it is free of units."""

from typing import NamedTuple

import numpy as np
from pytensor.tensor.variable import TensorVariable

from lqspherical.dirichlet.mixture.validation import count_distinct_values, validate_mixture_rows
from lqspherical.dirichlet.rows import Rows, estimate_location_and_scale
from lqspherical.numerics.callbacks import PythonOp
from lqspherical.typing import Array

type Values = Array | TensorVariable


class MixtureFrame(NamedTuple):
    """The map z = origin + axes · y from whitened rows y to standardised rows z."""

    origin: Values  # (k,)
    axes: Values  # (k, k), lower triangular
    inverse_axes: Values
    min_width: Values  # (k,): the least width of a kernel in each coordinate of y


def standardise(rows: Rows) -> tuple[Values, Values, Values]:
    """The values as z = (x − centre) / spread, with each column's median and robust sd.

    Parameters
    ----------
    rows : Rows
        From [`read_rows`][lqspherical.read_rows]. For ``pm.Data`` the results are tensors that
        follow it.

    Examples
    --------
    >>> import lqspherical as lq
    >>> z, centre, spread = lq.standardise(lq.read_rows([1, 2, 4]))
    >>> centre
    array([2.])
    """
    x = rows.values
    centre, spread = estimate_location_and_scale(x)
    if rows.tensors:
        x = rows.as_tensor()
        centre, spread = _LocationAndScale()(x)
    return (x - centre) / spread, centre, spread


def mixture_frame(rows: Rows) -> MixtureFrame:
    """Coordinates y in which the rows are roughly uncorrelated, with median 0 and robust sd 1.

    It raises an error for rows that have no density: atoms, and constant or collinear columns.

    Parameters
    ----------
    rows : Rows
        From [`read_rows`][lqspherical.read_rows]. For ``pm.Data`` the results are tensors that
        follow it.

    Returns
    -------
    MixtureFrame
        The rows of [`standardise`][lqspherical.standardise] are ``origin + y @ axes.T``, and
        ``inverse_axes`` is the inverse of the lower triangular ``axes``. ``min_width`` is about
        half of the step to which each column was rounded, in units of y, or 0 if it has no ties.

    Examples
    --------
    >>> import lqspherical as lq
    >>> lq.mixture_frame(lq.read_rows(lq.datasets.faithful())).axes.round(1)
    array([[1. , 0. ],
           [0.7, 0.5]])
    """
    validate_mixture_rows(rows)
    z = standardise(rows)[0]
    if isinstance(z, TensorVariable):
        return MixtureFrame(*_Frame()(z))
    return estimate_frame(z)


def estimate_frame(z: Array) -> MixtureFrame:
    """The frame of standardised rows that have been validated."""
    # One step towards the Cauchy scatter matrix, so that each row has a bounded influence.
    weights = 1 / (z.shape[1] + np.vecdot(z, z))
    root = np.linalg.cholesky(np.atleast_2d(np.cov(z.T, aweights=weights)))
    centre, spread = estimate_location_and_scale(np.linalg.solve(root, z.T).T)
    axes = root * spread

    # A kernel's width is the scale of one column given the earlier ones. If that is at least half
    # of a grid's step, the kernel's density sums over the grid to under 1.09 / step for any q in
    # [1, 4]. So the likelihood gains almost nothing from kernels that are centred on ties.
    resolution = np.array([_estimate_resolution(column) for column in z.T])
    min_width = resolution / 2 / np.diag(axes)
    return MixtureFrame(root @ centre, axes, np.tril(np.linalg.inv(axes)), min_width)


def _estimate_resolution(column: Array) -> float:
    """The rows' median distance to the nearest different value, times the fraction that are tied.

    It is about the grid's step for coarsely rounded values, and 0 if there are no ties.
    """
    values, counts = count_distinct_values(column)
    gaps = np.diff(values, prepend=-np.inf, append=np.inf)
    median_gap = np.median(np.repeat(np.minimum(gaps[:-1], gaps[1:]), counts))
    return float(median_gap * counts[counts > 1].sum() / len(column))


class _LocationAndScale(PythonOp):
    __props__ = ()
    gufunc_signature = "(n,k)->(k),(k)"

    def compute(self, *inputs: Array) -> tuple[Array, Array]:
        return estimate_location_and_scale(*inputs)


class _Frame(PythonOp):
    __props__ = ()
    gufunc_signature = "(n,k)->(k),(k,k),(k,k),(k)"

    def compute(self, *inputs: Array) -> MixtureFrame:
        return estimate_frame(*inputs)
