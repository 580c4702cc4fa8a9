"""Credible ellipsoids."""

import math
from collections.abc import Hashable
from dataclasses import dataclass, replace
from itertools import combinations, product
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import ArrayLike

from lqspherical.data.arguments import read_number, read_probability
from lqspherical.data.labels import format_labels, validate_same_labels
from lqspherical.data.results import SAMPLE_DIMS, read_posterior
from lqspherical.dirichlet.median.calibration import combine_records, read_records
from lqspherical.dirichlet.median.drawing import AxesGrid, build_pair_grid, draw_ellipse
from lqspherical.exceptions import InsufficientDataError, UnsupportedDataError
from lqspherical.postprocessing.hotelling import (
    compute_mahalanobis_distances,
    compute_normal_tail_probability,
    compute_radius_factor,
    compute_tail_fraction,
    describe_insufficient_degrees,
    is_singular,
)
from lqspherical.typing import Array, Axes, BoolArray, Draws

OUTLINE_POINT_COUNT = 201


@dataclass(frozen=True, eq=False, repr=False)
class Ellipsoid:
    """The region (θ − m)ᵀ S⁻¹ (θ − m) ≤ r².

    Attributes
    ----------
    center : ndarray, shape (k,)
        m.
    cov : ndarray, shape (k, k)
        S.
    radius : float
        r, not squared.
    prob : float
        Its nominal probability. A projection's is larger.
    labels : Index
        The names of the coordinates.
    draws : ndarray, shape (draws, k), or None
        The draws behind it. ``None`` stands for a normal distribution with mean m, covariance S.
    scale, degrees_of_freedom : float
        The small-sample correction that ``radius`` includes: 1 and infinity if there is none.
    """

    center: Array
    cov: Array
    radius: float
    prob: float
    labels: pd.Index
    draws: Array | None = None
    scale: float = 1.0
    degrees_of_freedom: float = math.inf

    @property
    def axes(self) -> Array:
        """The principal axes as unit columns, longest first, each with its largest entry > 0."""
        axes = self._compute_principal_axes()[0]
        return axes * np.sign(axes[np.abs(axes).argmax(axis=0), np.arange(len(axes))])

    @property
    def half_lengths(self) -> Array:
        """The distance from the center to the surface along each of ``axes``."""
        return self.radius * self._compute_principal_axes()[1]

    @property
    def volume(self) -> float:
        """The volume: an area for two coordinates, and a length for one."""
        k = len(self.center)
        log_ball = k / 2 * math.log(math.pi) - math.lgamma(k / 2 + 1)
        return float(np.exp(log_ball + np.log(self.radius * np.diag(self._cholesky_factor)).sum()))

    @property
    def _cholesky_factor(self) -> Array:
        return np.linalg.cholesky(self.cov)

    def _compute_principal_axes(self) -> tuple[Array, Array]:
        """Axes and sds. Taking the widest coordinate first keeps short axes from rounding to 0."""
        order = np.argsort(-np.diag(self.cov))
        axes, sds, _ = np.linalg.svd(np.linalg.cholesky(self.cov[np.ix_(order, order)]))
        return axes[np.argsort(order)], sds

    def contains(self, point: ArrayLike) -> bool | BoolArray:
        """Whether a point is inside; for an array of shape (..., k), whether each one is."""
        inside = self._compute_distance(point) <= self.radius
        return inside if inside.ndim else bool(inside)

    def tail_probability(self, point: ArrayLike) -> float | Array:
        """One minus the probability of the smallest ellipsoid that contains a point.

        It serves as a p-value for θ = point, and includes the small-sample correction. Zero means
        less than one over the number of draws.

        Parameters
        ----------
        point : array_like, shape (..., k)
            The point. The number 0 stands for the origin.

        Examples
        --------
        >>> import lqspherical as lq
        >>> idata = lq.sample_spatial_median(lq.datasets.iris(), by="species", random_seed=1)
        >>> theta = idata.posterior["theta"]
        >>> gap = theta.sel(group="virginica") - theta.sel(group="versicolor")
        >>> lq.credible_ellipsoid(gap).tail_probability(0)
        0.0
        """
        distance = self._compute_distance(point)
        k = len(self.center)
        if self.draws is None:
            probability = compute_normal_tail_probability(distance, k, self.degrees_of_freedom)
        else:
            probability = compute_tail_fraction(
                distance, self._compute_distance(self.draws), k, self.scale, self.degrees_of_freedom
            )
        return probability if distance.ndim else float(probability)

    def _compute_distance(self, point: ArrayLike) -> Array:
        k = len(self.center)
        if isinstance(point, xr.DataArray) and point.ndim:
            validate_same_labels(point.get_index(point.dims[-1]), self.labels, "point")
        elif isinstance(point, pd.Series | pd.DataFrame):
            validate_same_labels(point.axes[-1], self.labels, "point")
        point = np.asarray(point, dtype=float)
        point = np.zeros(k) if point.shape == () and point == 0 else np.atleast_1d(point)
        if point.shape[-1] != k or np.isnan(point).any():
            raise ValueError(f"point must have {k} coordinates, none missing.")
        return compute_mahalanobis_distances(point - self.center, self._cholesky_factor)

    def project(self, *coordinates: Hashable) -> Ellipsoid:
        """The projection on the named coordinates. Integers that are not names are positions."""
        labels = self.labels.tolist()
        positions: list[Any] = []
        for name in coordinates:
            if name not in labels and name not in range(len(labels)):
                raise ValueError(f"There is no coordinate {name!r}, only {format_labels(labels)}.")
            positions.append(labels.index(name) if name in labels else name)
        if len(set(positions)) < max(len(positions), 1):
            raise ValueError("Name one or more coordinates, each once.")
        return replace(
            self,
            center=self.center[positions],
            cov=self.cov[np.ix_(positions, positions)],
            labels=self.labels[positions],
            draws=None if self.draws is None else self.draws[:, positions],
        )

    def outline(self) -> Array:
        """Points around an ellipse, of shape (201, 2)."""
        if len(self.center) != 2:
            raise ValueError("Only an ellipse has an outline: use .project(first, second).")
        angles = np.linspace(0, 2 * np.pi, OUTLINE_POINT_COUNT)
        return (
            self.center + self.radius * (self._cholesky_factor @ [np.cos(angles), np.sin(angles)]).T
        )

    def plot(self, ax: Axes | AxesGrid | None = None, **line: object) -> Axes | AxesGrid:
        """Draw the ellipse or, with more coordinates, a grid of its projections on each pair.

        Returns the axes or the grid; pass that as ``ax`` to add another ellipsoid. Other keywords
        go to ``Axes.plot``.
        """
        grid = build_pair_grid(self.labels, ax)
        for i, j in combinations(range(len(self.labels)), 2):
            projection = self.project(*self.labels[[i, j]])
            draw_ellipse(grid[j - 1, i], projection.outline(), projection.center, **line)
        return grid.item() if grid.size == 1 else grid

    def _summarize(self) -> tuple[str, pd.DataFrame]:
        names = [f"axis {i + 1}" for i in range(len(self.center))]
        table = pd.DataFrame(self.axes, self.labels, names)
        table.insert(0, "center", self.center)
        lengths = ", ".join(f"{length:.3g}" for length in self.half_lengths)
        correction = "no small-sample correction"
        if math.isfinite(self.degrees_of_freedom):
            correction = f"{self.degrees_of_freedom:,.0f} degrees of freedom"
        return f"{100 * self.prob:g}% ellipsoid with half-lengths {lengths} ({correction})", table

    def __repr__(self) -> str:
        return "{}\n{}".format(*self._summarize())

    def _repr_html_(self) -> str:
        title, table = self._summarize()
        return f"<p>{title}</p>{table.to_html(max_rows=20, max_cols=12)}"


def credible_ellipsoid(
    idata: Draws | xr.DataArray,
    prob: float = 0.95,
    *,
    var_name: str = "theta",
    degrees_of_freedom: float | None = None,
) -> Ellipsoid:
    """A credible ellipsoid from posterior draws, corrected for small samples.

    It has the draws' mean and covariance. Its radius is the ``prob`` quantile of their Mahalanobis
    distances, as in Bhattacharya and Ghosal, times Hotelling's correction for a covariance that
    was estimated from few rows or clusters.

    Parameters
    ----------
    idata : DataTree or DataArray
        Posterior draws. From a tree, choose one group or quantile first, with ``idata.sel``. A
        DataArray over (chain, draw, ...), such as a difference of medians, is taken whole: all
        its entries make one vector.
    prob : float
        The posterior probability of the region.
    var_name : str
        The variable of a tree, a vector or a scalar.
    degrees_of_freedom : float, optional
        Those of the covariance. By default they come from the sample sizes that are stored with
        the draws, and draws without them get no correction. An array that was taken out of a
        ``pm.sample`` result has none: pass the number of rows or clusters minus one. ``np.inf``
        gives the paper's uncorrected region, which holds exactly ``prob`` of the draws.

    Raises
    ------
    InsufficientDataError
        If there are too few rows or clusters for a region in this many dimensions.

    Examples
    --------
    >>> import lqspherical as lq
    >>> idata = lq.sample_spatial_median(lq.datasets.faithful(), random_seed=1)
    >>> region = lq.credible_ellipsoid(idata, prob=0.95)
    >>> region.contains([4.1, 75]), region.contains([3.5, 71])
    (True, False)
    """
    prob = read_probability(prob, "prob")
    variable = idata if isinstance(idata, xr.DataArray) else _get_vector(idata, var_name)
    if not set(SAMPLE_DIMS) <= set(variable.dims):
        raise ValueError(f"idata must have the dimensions chain and draw, not {variable.dims}.")
    variable = variable.transpose(*SAMPLE_DIMS, ...)
    var_name = str(variable.name or var_name)
    if not variable.size:
        raise ValueError(f"{var_name} is empty, as a difference is if its labels do not match.")
    indexes = [variable.get_index(dim) for dim in variable.dims[2:]] or [pd.Index([var_name])]
    labels = indexes[0].rename(None)
    if len(indexes) > 1:
        labels = pd.Index([", ".join(map(str, entry)) for entry in product(*indexes)])
    draws = np.array(variable, dtype=float).reshape(-1, len(labels))
    _validate_draws(draws, labels, prob, var_name)

    center = draws[0] + (draws - draws[0]).mean(axis=0)  # exact for a constant coordinate
    cov = np.atleast_2d(np.cov(draws - center, rowvar=False))
    _validate_nonsingular(cov, center, labels)
    whitened_draws = (draws - center) @ np.linalg.inv(np.linalg.cholesky(cov)).T
    if degrees_of_freedom is None:
        scale, degrees = combine_records(read_records(variable, idata), whitened_draws)
    else:
        scale = 1.0
        degrees = read_number(degrees_of_freedom, "degrees_of_freedom")
    reason = describe_insufficient_degrees(len(labels), degrees)
    if reason:
        raise InsufficientDataError(
            f"{reason} Select fewer coordinates, as with .sel(feature=...)."
        )
    radius = np.quantile(np.linalg.norm(whitened_draws, axis=1), prob)
    radius *= compute_radius_factor(prob, len(labels), scale, degrees)
    return Ellipsoid(center, cov, float(radius), prob, labels, draws, scale, degrees)


def _get_vector(idata: Draws, var_name: str) -> xr.DataArray:
    posterior = read_posterior(idata)
    if var_name not in posterior.data_vars:
        raise ValueError(
            f"var_name must be one of {format_labels(list(posterior))}, not {var_name!r}."
        )
    variable = posterior[var_name]
    if variable.ndim > 3:
        raise ValueError(
            f"{var_name} has the dimensions {variable.dims[2:]}, but an ellipsoid is for a vector. "
            f"Select one, as in idata.isel({variable.dims[2]}=0), or pass "
            f"idata.posterior[{var_name!r}] for one region around them all."
        )
    return variable


def _validate_draws(draws: Array, labels: pd.Index, prob: float, var_name: str) -> None:
    is_withheld = np.isnan(draws).all(axis=0)
    if is_withheld.any():
        raise InsufficientDataError(
            f"{var_name} is NaN for {format_labels(labels[is_withheld])}, which too few rows or "
            "clusters determine. Select the others with .sel(...)."
        )
    if not np.isfinite(draws).all():
        raise ValueError(f"{var_name} has draws that are not finite.")
    min_draws = max(len(labels) + 1, math.ceil(round(1 / (1 - prob), 9)))
    if len(draws) < min_draws:
        raise ValueError(f"This ellipsoid needs at least {min_draws} draws, not {len(draws)}.")


def _validate_nonsingular(cov: Array, center: Array, labels: pd.Index) -> None:
    is_constant = np.sqrt(np.diag(cov)) <= np.spacing(np.abs(center))
    if is_constant.any():
        cause = (
            f"every draw has the same {format_labels(labels[is_constant])}, as when most rows are "
            "tied or a group is compared with itself"
        )
    elif is_singular(cov):
        cause = "they lie in a hyperplane, as with redundant columns or fewer rows than columns"
    else:
        return
    raise UnsupportedDataError(
        f"The draws have a singular covariance: {cause}. Select fewer coordinates with "
        "idata.sel(feature=[...])."
    )
