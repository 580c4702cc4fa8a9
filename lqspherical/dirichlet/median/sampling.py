"""Exact draws from the Dirichlet process posterior of the spatial median."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import ArrayLike

from lqspherical.data.arguments import read_count, validate_result_size
from lqspherical.data.directions import read_directions, read_p
from lqspherical.data.results import as_dataset
from lqspherical.data.seeds import create_data_seeded_rng
from lqspherical.dirichlet.functional import solve_draws
from lqspherical.dirichlet.median.calibration import (
    MAX_RECORDED_SAMPLES,
    build_record,
    build_record_coords,
    merge_records,
)
from lqspherical.dirichlet.median.frames import select_frame
from lqspherical.dirichlet.prior import ProcessPrior, read_process_prior
from lqspherical.dirichlet.rows import (
    Affine,
    Rows,
    describe_unsupported_median,
    get_theta_coords,
    read_rows,
)
from lqspherical.dirichlet.weights import RowWeights, concatenate_row_weights
from lqspherical.exceptions import InsufficientDataError, UnsupportedDataError
from lqspherical.typing import (
    Array,
    ColumnLike,
    Distribution,
    GroupsLike,
    MissingPolicy,
    Seed,
    TableLike,
)


def sample_spatial_median(
    x: TableLike | Rows,
    *,
    by: GroupsLike | None = None,
    draws: int = 1000,
    chains: int = 4,
    concentration: float = 0,
    base: Distribution | None = None,
    p: float = 2,
    u: ArrayLike | None = None,
    affine: Affine = False,
    counts: ColumnLike | None = None,
    weights: ColumnLike | None = None,
    cluster: GroupsLike | None = None,
    missing: MissingPolicy = None,
    random_seed: Seed = None,
    cores: int | None = None,
    progressbar: bool = True,
) -> xr.DataTree:
    """Independent posterior draws of the spatial median, or of geometric quantiles.

    The rows are a sample from an unknown distribution P, with the Dirichlet prior DP(cG). Each
    draw takes a P from the posterior, DP(cG + Σ δ(xᵢ)), and finds the θ that minimizes the mean of
    ‖X − θ‖ₚ + ⟨u, X − θ⟩ under it (Bhattacharya and Ghosal).

    Parameters
    ----------
    x : array_like or DataFrame, shape (n, k)
        One row an observation. Column names label the result.
    by : column name or array_like, optional
        Each row's group. Every group has its own P and its own θ.
    draws : int
        Draws in each chain. All are independent, so there is no tuning.
    chains : int
        The number of chains.
    concentration : float
        c, the number of observations that the prior is worth. Zero is the Bayesian bootstrap.
    base : unnamed PyMC distribution, optional
        G, with the shape of one row. A positive ``concentration`` needs it.
    p : float
        The norm, with 1 ≤ p < ∞.
    u : array_like, shape (k,) or (m, k), optional
        The direction of a quantile, as in [`spatial_median`][lqspherical.spatial_median]. Several
        share each draw of P, so their joint posterior is correct.
    affine : bool or "rows"
        Make θ follow any invertible linear map of the data; see
        [`affine_frame`][lqspherical.affine_frame].
    counts : column name or array_like of int, optional
        How many times each row was observed.
    weights : column name or array_like, optional
        Survey weights, on any scale: how much of the population each observation stands for.
    cluster : column name or array_like, optional
        Labels of independent clusters, within which rows may be dependent. A cluster may span
        groups, as a subject does in a paired design. Several columns give their joint clusters,
        which is not multi-way clustering.
    missing : "drop", optional
        Drop and report incomplete rows. By default they are an error.
    random_seed : int or Generator, optional
        The same seed and data give the same draws, on any number of cores.
    cores : int, optional
        Threads to use; by default all, or ``NUMBA_NUM_THREADS``.
    progressbar : bool
        Show a bar if the run lasts more than a second.

    Returns
    -------
    DataTree
        ``posterior["theta"]`` over chain, draw, ``group`` if there is ``by``, ``direction`` if
        there are several ``u``, and ``feature``. The draws are NaN for a group or direction that
        too few rows or clusters determine. Coordinates named ``sample_...`` record each sample's
        size, for the small-sample correction in ``credible_ellipsoid``.

    Raises
    ------
    InsufficientDataError
        If no group or direction has enough rows or clusters for a reliable interval.

    Examples
    --------
    >>> import lqspherical as lq
    >>> idata = lq.sample_spatial_median(lq.datasets.iris(), by="species", random_seed=1)
    >>> idata.posterior["theta"].sel(group="setosa").mean(("chain", "draw")).values.round(1)
    array([5. , 3.4, 1.5, 0.2])
    """
    rows = read_rows(x, by=by, counts=counts, weights=weights, cluster=cluster, missing=missing)
    k = len(rows.columns)
    p = read_p(p)
    prior = read_process_prior(concentration, base, k)
    coords = get_theta_coords(rows.columns, u, p)
    if rows.groups:
        coords = {"group": pd.Index(list(rows.groups), tupleize_cols=False)} | coords
    sizes = [len(labels) for labels in coords.values()]
    chains = read_count(chains, "chains")
    draws = read_count(draws, "draws")
    validate_result_size(chains=chains, draws=draws, values=int(np.prod(sizes)))
    directions = np.atleast_2d(read_directions(u, k, p))

    parts = rows.split()
    assessments = [
        part.assess_median(p=p, u=directions, affine=affine, concentration=concentration)
        for part in parts
    ]
    # Each of these is over (group, direction).
    scale, degrees_of_freedom, reasons = map(np.array, zip(*assessments, strict=True))
    is_supported = reasons == ""
    if not is_supported.any():
        raise InsufficientDataError(describe_unsupported_median(reasons[0, 0]))

    medians = []
    for name, part in zip(rows.groups or [None], parts, strict=True):
        try:
            medians.append(SpatialMedian(part, prior, directions, p, affine))
        except UnsupportedDataError as error:
            if rows.groups:
                raise type(error)(f"In the group {name!r}: {error}") from None
            raise
    data = tuple(median.x for median in medians)
    theta = solve_draws(
        GroupedMedians(medians),
        concatenate_row_weights([median.row_weights for median in medians]),
        data,
        chains=chains,
        draws=draws,
        random_seed=random_seed,
        cores=cores,
        progressbar=progressbar,
    )
    theta[:, :, ~is_supported] = np.nan

    records = []
    for group in np.flatnonzero(is_supported.any(axis=1)):
        valid = is_supported[group]
        correction = scale[group, valid].max(), degrees_of_freedom[group, valid].min()
        records.append(build_record(theta[:, :, group, valid], *correction))
    is_independent = not _do_clusters_span_groups(parts)
    if len(records) > MAX_RECORDED_SAMPLES or not is_independent:
        records = [merge_records(records, is_independent=is_independent)]
    settings = [p, concentration, bool(affine), affine == "rows"]
    all_weights = rows.weights.mean.astype("f4")
    key = create_data_seeded_rng(0, *data, all_weights, directions, settings).bytes(16)

    dims = list(coords)
    posterior = as_dataset({"theta": theta.reshape(chains, draws, *sizes)}, {"theta": dims}, coords)
    posterior = posterior.assign_coords(build_record_coords(records, key))
    stored = {"theta_interval_scale": scale, "theta_degrees_of_freedom": degrees_of_freedom}
    if not is_supported.all():
        stored["theta_reason"] = reasons
    constants = xr.Dataset(
        {name: (dims[:-1], values.reshape(sizes[:-1])) for name, values in stored.items()},
        {dim: posterior[dim].variable for dim in dims[:-1]},
    )
    return xr.DataTree.from_dict({"posterior": posterior, "constant_data": constants})


def _do_clusters_span_groups(parts: Sequence[Rows]) -> bool:
    clusters = [np.unique(x.weights.cluster) for x in parts if x.weights.cluster is not None]
    return bool(clusters) and bool(np.bincount(np.concatenate(clusters)).max() > 1)


class SpatialMedian:
    """The geometric quantiles of one sample, as a ``Functional``.

    Attributes
    ----------
    x
        The distinct rows.
    row_weights
        The distribution of their weights. Placeholders for the prior's atoms follow them, since
        appending those columns to each block would copy it.
    """

    def __init__(
        self, rows: Rows, prior: ProcessPrior | None, directions: Array, p: float, affine: Affine
    ) -> None:
        from lqspherical.dirichlet.median.kernel.solve import build_solver

        row_weights = rows.weights
        k = len(rows.columns)
        self._prior = prior
        self._atom_count = prior.compute_median_atom_count(row_weights.counts.sum()) if prior else 0
        validate_result_size(atoms=self._atom_count, columns=k)
        self._frame = select_frame(
            rows.values, row_weights, directions, p, affine, has_base=prior is not None
        )
        nu = None
        if self._frame:
            row_weights = replace(row_weights, counts=self._frame.counts)
            directions = self._frame.turn(directions, p)
            nu = self._frame.nu
        positions, row_weights = row_weights.merge_duplicates(rows.values)
        self.x = rows.values[positions]
        points = self._frame.express(self.x) if self._frame else self.x
        self._solve_block = build_solver(points, row_weights.mean, directions, p, nu)
        self._dimension = directions.shape[1]
        # A frame that is refitted in each draw holds its own copy of the rows.
        self.values_per_draw = len(self.x) * (k if nu else 1) + self._atom_count * k
        self.row_weights: RowWeights = row_weights
        if prior:
            placeholders = row_weights.take(np.zeros(self._atom_count, np.intp))
            placeholders = replace(placeholders, counts=np.ones(self._atom_count))
            self.row_weights = concatenate_row_weights([row_weights, placeholders])

    def solve(self, weights: Array, rng: np.random.Generator) -> Array:
        """Return theta over (draw, direction, feature)."""
        atoms = np.empty((len(weights), 0, self._dimension))
        if self._prior:
            weights[:, len(self.x) :], atoms = self._prior.draw(rng, len(weights), self._atom_count)
            if self._frame:
                atoms = self._frame.express(atoms)
        theta = self._solve_block(weights, atoms)
        return self._frame.restore(theta) if self._frame else theta


class GroupedMedians:
    """The medians of several groups, as one ``Functional`` of their concatenated weights."""

    def __init__(self, medians: Sequence[SpatialMedian]) -> None:
        self._medians = medians
        self._boundaries = np.cumsum([len(median.row_weights.counts) for median in medians])[:-1]
        self.values_per_draw = sum(median.values_per_draw for median in medians)

    def solve(self, weights: Array, rng: np.random.Generator) -> Array:
        """Return theta over (draw, group, direction, feature)."""
        parts = zip(self._medians, np.split(weights, self._boundaries, axis=1), strict=True)
        return np.stack([one.solve(np.ascontiguousarray(part), rng) for one, part in parts], axis=1)
