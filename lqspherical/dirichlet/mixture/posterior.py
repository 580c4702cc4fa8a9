"""The posterior of a Dirichlet process mixture, by Gibbs sampling."""

import math
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import ArrayLike

from lqspherical.data.arguments import read_count, read_probability, validate_result_size
from lqspherical.data.directions import read_directions, read_p
from lqspherical.data.labels import format_labels
from lqspherical.data.reference import Reference
from lqspherical.data.results import as_dataset
from lqspherical.data.seeds import create_data_seeded_rng
from lqspherical.data.tables import as_frame, read_table
from lqspherical.dirichlet.mixture.partition import summarise_partitions
from lqspherical.dirichlet.mixture.truncation import MAX_KERNEL_COUNT, check_truncation, truncation
from lqspherical.dirichlet.mixture.validation import read_kernel_exponent, validate_mixture_rows
from lqspherical.dirichlet.rows import Rows, get_theta_coords, read_rows
from lqspherical.exceptions import NotConverged
from lqspherical.numerics.parallel import map_in_threads
from lqspherical.postprocessing import summary
from lqspherical.postprocessing.posterior import render_html
from lqspherical.typing import Array, MissingPolicy, Seed, TableLike

if TYPE_CHECKING:  # importing them imports Numba, which is left to the first run
    from lqspherical.dirichlet.mixture.chains import MixtureDraws
    from lqspherical.dirichlet.mixture.density import Mixture

#: The run behind every method but ``sample``. Its seed is fixed, so that they agree and repeat.
SUMMARY_CHAIN_COUNT = 4
SUMMARY_DRAW_COUNT = 1000
SUMMARY_SEED = 0
#: Evenly spaced draws of that run. The error of a density's mean is about 3% of its posterior sd.
DENSITY_DRAW_COUNT = 1000
PARTITION_DRAW_COUNT = 100
#: Points of a density in one task, which holds 16 MB.
POINTS_PER_TASK = 2048
#: ``check_marginal`` allows for the reference's Monte Carlo error, which is small beside that of
#: NUTS at this length. A longer run would take memory for the kernels' draws.
MAX_REFERENCE_DRAW_COUNT = 10_000


class MixturePosterior:
    """The posterior of ``models.dp_mixture``: a smooth density, its clusters, and its median.

    The rows are a sample from a Dirichlet process mixture of l_q-spherical kernels, each with its
    own centre, scales and correlations. ``theta`` is the spatial median of the whole mixture. A
    blocked Gibbs sampler runs until ``theta`` has converged, or raises ``NotConverged``. Every
    result is in the data's units. The methods other than ``sample`` share one run, of a fixed seed.

    Parameters
    ----------
    x : array_like or DataFrame, shape (n, k)
        One row an observation. A vector is a single column. Rounded values are accepted, but not
        atoms, such as a large fraction of zeros.
    q : float
        The kernels' exponent, from 1 to 4. At 2 they are normal.
    concentration : float
        Larger values favour more kernels.
    components : int, optional
        The number of kernels: by default 20, or more if ``concentration`` or the data need them.
        With a fixed number, a run warns if it is too small.
    p : float
        The median's norm, with 1 ≤ p < ∞.
    u : array_like, shape (k,) or (m, k), optional
        The direction of a quantile, or of several, as in
        [`spatial_median`][lqspherical.spatial_median].
    missing : "drop", optional
        Drop and report incomplete rows. By default they raise an error.

    Attributes
    ----------
    rows : Rows
        The data, as read by [`read_rows`][lqspherical.read_rows].

    Examples
    --------
    >>> fit = lq.MixturePosterior(lq.datasets.faithful())
    >>> fit.summary().loc["theta[eruptions]", ["lower", "upper"]].round(1).tolist()
    [3.9, 4.2]
    """

    def __init__(
        self,
        x: TableLike | Rows,
        *,
        q: float = 2,
        concentration: float = 2,
        components: int | None = None,
        p: float = 2,
        u: ArrayLike | None = None,
        missing: MissingPolicy = None,
    ) -> None:
        self.rows = read_rows(x, missing=missing)
        self.q = read_kernel_exponent(q)
        self.p = read_p(p)
        self._kernel_count = truncation(concentration, components)
        self._max_kernel_count = MAX_KERNEL_COUNT if components is None else self._kernel_count
        self.concentration = float(concentration)
        columns = self.rows.columns
        self._theta_coords = get_theta_coords(columns, u, self.p)
        self._directions = np.atleast_2d(read_directions(u, len(columns), self.p))
        validate_mixture_rows(self.rows)

    def __repr__(self) -> str:
        row_count, k = self.rows.values.shape
        return (
            f"<MixturePosterior: n={row_count}, k={k}, q={self.q:g}, "
            f"concentration={self.concentration:g}>"
        )

    def _repr_html_(self) -> str:
        try:
            table = self.summary()
        except NotConverged as error:
            return render_html(repr(self), None, [f"There is no summary. {error}"])
        return render_html(repr(self), table, ["The intervals have probability 95%."])

    @property
    def interval_correction(self) -> dict[str, float]:
        """Hotelling's small-sample correction of ``theta``, by the names under which it is stored.

        Without it, 95% ellipsoids for four skewed columns cover 89%.
        """
        degrees_of_freedom = len(self.rows.values) - 1.0
        return {"theta_interval_scale": 1.0, "theta_degrees_of_freedom": degrees_of_freedom}

    def sample(
        self,
        draws: int = 1000,
        *,
        chains: int = 4,
        random_seed: Seed = None,
        cores: int | None = None,
        progressbar: bool = True,
    ) -> xr.DataTree:
        """Posterior draws, thinned until ``theta`` has an R-hat of at most 1.01 and an ESS of 400.

        A request for under 4 chains of 250 draws is cut from a run of that size.

        Parameters
        ----------
        draws : int
            The number of draws in each chain.
        chains : int
            The number of chains.
        random_seed : int or Generator, optional
            The same seed and data give the same draws, on any number of cores.
        cores : int, optional
            Threads to use; by default all, or ``NUMBA_NUM_THREADS``.
        progressbar : bool
            Show a bar if the run lasts more than a second.

        Returns
        -------
        DataTree
            ``posterior`` has ``theta``, and ``cluster_count``, the number of kernels that have
            rows. ``kernels`` has each draw's ``weights``, ``mu`` and ``inv_scale``, the arguments
            of [`LqMixture`][lqspherical.LqMixture]. The kernels' order changes between draws.
        """
        if cores is not None:
            cores = read_count(cores, "cores")
        run = self._run_chains(
            create_data_seeded_rng(random_seed, self.rows.values),
            chain_count=read_count(chains, "chains"),
            draw_count=read_count(draws, "draws"),
            cores=cores,
            progressbar=progressbar,
        )
        return self._build_tree(run)

    def summary(self, prob: float = 0.95) -> pd.DataFrame:
        """The table of [`summary`][lqspherical.summary], for ``theta`` and ``cluster_count``.

        Parameters
        ----------
        prob : float
            The probability of the equal-tailed credible interval.
        """
        prob = read_probability(prob, "prob")
        return summary(self._build_tree(self._summary_run), prob)

    def pdf(self, points: TableLike, prob: float = 0.95) -> pd.DataFrame:
        """The density at each point, with a pointwise credible band.

        Parameters
        ----------
        points : array_like or DataFrame, shape (m, k)
            The points. A frame's columns are matched by name. A vector is m points if k is 1,
            and otherwise one point.
        prob : float
            The probability of each point's equal-tailed credible interval.

        Returns
        -------
        DataFrame
            The posterior ``mean``, which is the predictive density, and the band's ``lower`` and
            ``upper`` limits.
        """
        from lqspherical.dirichlet.mixture.density import compute_log_densities, split_into_tiles

        prob = read_probability(prob, "prob")
        values, index = self._read_points(points)
        mixtures = self._select_mixtures(DENSITY_DRAW_COUNT)

        def summarise_block(block_index: int) -> Array:
            block = values[block_index * POINTS_PER_TASK :][:POINTS_PER_TASK]
            log_densities = compute_log_densities(split_into_tiles(block), mixtures, self.q)
            densities = np.exp(log_densities[: len(block)])
            densities.sort()  # faster than NumPy's selection of the quantiles from unsorted values
            limits = np.quantile(densities, [(1 - prob) / 2, (1 + prob) / 2], axis=1)
            return np.column_stack([densities.mean(axis=1), *limits])

        blocks = map_in_threads(summarise_block, math.ceil(len(values) / POINTS_PER_TASK))
        return pd.DataFrame(np.vstack(list(blocks)), index, ["mean", "lower", "upper"])

    def predict(
        self, draws: int = 1000, *, chains: int = 4, random_seed: Seed = None
    ) -> xr.DataTree:
        """Independent draws of a new row, from the predictive density.

        Parameters
        ----------
        draws : int
            The number of draws in each chain.
        chains : int
            The number of chains.
        random_seed : int or Generator, optional
            Fixes the draws.

        Returns
        -------
        DataTree
            ``predictions["x"]``, over chain, draw and feature.
        """
        k = len(self.rows.columns)
        shape = (read_count(chains, "chains"), read_count(draws, "draws"))
        validate_result_size(chains=shape[0], draws=shape[1], values=k * k)
        rng = create_data_seeded_rng(random_seed, self.rows.values)
        weights, mu, tau = self._select_mixtures(SUMMARY_CHAIN_COUNT * SUMMARY_DRAW_COUNT)

        # The predictive density is one mixture of all the draws' kernels.
        kernels = rng.choice(weights.size, size=shape, p=weights.ravel() / weights.sum())
        # An exponential power variable is uniform on ±(2G)^(1/q), where G ~ Gamma(1 + 1/q).
        half_widths = (2 * rng.gamma(1 + 1 / self.q, size=(*shape, k))) ** (1 / self.q)
        residuals = rng.uniform(-half_widths, half_widths)
        offsets = np.linalg.solve(tau.reshape(-1, k, k)[kernels], residuals[..., None])[..., 0]
        values = mu.reshape(-1, k)[kernels] + offsets
        predictions = as_dataset({"x": values}, {"x": ["feature"]}, {"feature": self.rows.columns})
        return xr.DataTree.from_dict({"predictions": predictions})

    def assign_clusters(self) -> pd.Series:
        """Each row's cluster, numbered from 0 in order of decreasing size.

        The partition minimises the posterior mean of the variation of information, a distance
        between partitions. Kernels that overlap are merged, so there are usually fewer clusters
        than ``cluster_count``.
        """
        from lqspherical.dirichlet.mixture.density import Mixture, split_into_tiles
        from lqspherical.dirichlet.mixture.gibbs import draw_labels

        rng = np.random.default_rng(SUMMARY_SEED)
        tiles = split_into_tiles(self.rows.values)
        mixtures = zip(*self._select_mixtures(PARTITION_DRAW_COUNT), strict=True)
        label_draws = np.empty((PARTITION_DRAW_COUNT, len(self.rows.values)), np.intp)
        for parameters, labels in zip(mixtures, label_draws, strict=True):
            draw_labels(tiles, Mixture(*parameters), self.q, labels, rng)
        return pd.Series(summarise_partitions(label_draws), self.rows.index, name="cluster")

    def as_reference(self, size: int, rng: np.random.Generator) -> Reference:
        """Draws of ``theta``, for ``check_marginal``."""
        draw_count = math.ceil(min(size, MAX_REFERENCE_DRAW_COUNT) / SUMMARY_CHAIN_COUNT)
        run = self._run_chains(rng, chain_count=SUMMARY_CHAIN_COUNT, draw_count=draw_count)
        return Reference(self._build_posterior(run)[["theta"]])

    @cached_property
    def _summary_run(self) -> MixtureDraws:
        rng = create_data_seeded_rng(SUMMARY_SEED, self.rows.values)
        return self._run_chains(rng, chain_count=SUMMARY_CHAIN_COUNT, draw_count=SUMMARY_DRAW_COUNT)

    def _run_chains(
        self,
        rng: np.random.Generator,
        *,
        chain_count: int,
        draw_count: int,
        cores: int | None = None,
        progressbar: bool = True,
    ) -> MixtureDraws:
        from lqspherical.dirichlet.mixture.chains import MIN_CHAIN_COUNT, GibbsSampler, MixtureDraws

        validate_result_size(chains=chain_count, draws=draw_count, values=self._directions.size)
        sampler = GibbsSampler(
            self.rows.values,
            self._directions,
            q=self.q,
            p=self.p,
            concentration=self.concentration,
            cores=cores,
            progressbar=progressbar,
        )
        chains = sampler.warm_up(
            rng.spawn(max(chain_count, MIN_CHAIN_COUNT)),
            kernel_count=self._kernel_count,
            max_kernel_count=self._max_kernel_count,
        )
        run = sampler.run_until_converged(chains, draw_count)
        check_truncation({"weights": run.weights})
        return MixtureDraws._make(values[:chain_count, :draw_count] for values in run)

    def _select_mixtures(self, count: int) -> Mixture:
        """``count`` evenly spaced draws of the shared run."""
        from lqspherical.dirichlet.mixture.density import Mixture

        run = self._summary_run
        step = run.cluster_count.size // count
        return Mixture(*(np.concatenate(x[:, ::step]) for x in (run.weights, run.mu, run.tau)))

    def _build_posterior(self, run: MixtureDraws) -> xr.Dataset:
        shape = (*run.cluster_count.shape, *map(len, self._theta_coords.values()))
        variables: dict[str, Any] = {
            "theta": run.theta.reshape(shape),
            "cluster_count": run.cluster_count,
        }
        return as_dataset(variables, {"theta": list(self._theta_coords)}, self._theta_coords)

    def _build_tree(self, run: MixtureDraws) -> xr.DataTree:
        variables: dict[str, Any] = {"weights": run.weights, "mu": run.mu, "inv_scale": run.tau}
        dims = {
            "weights": ["kernel"],
            "mu": ["kernel", "feature"],
            "inv_scale": ["kernel", "residual", "feature"],
        }
        kernels = as_dataset(variables, dims, {"feature": self.rows.columns})
        groups = {
            "posterior": self._build_posterior(run),
            "kernels": kernels,
            "constant_data": xr.Dataset(self.interval_correction),
        }
        return xr.DataTree.from_dict(groups)

    def _read_points(self, points: TableLike) -> tuple[Array, pd.Index]:
        """Points of shape (m, k), and their labels."""
        columns = self.rows.columns
        frame = as_frame([points] if np.isscalar(points) else points, "points")
        if len(columns) > 1 and frame.shape[1] == 1 and np.asarray(points).ndim == 1:
            frame = frame.T
        if _are_names(columns) and _are_names(frame.columns):
            if not columns.isin(frame.columns).all():
                raise ValueError(
                    f"points must have the columns {format_labels(columns)}, "
                    f"not {format_labels(frame.columns)}."
                )
            frame = frame[columns]
        if frame.shape[1] != len(columns):
            raise ValueError(f"points must have {len(columns)} columns, not {frame.shape[1]}.")
        table = read_table(frame, "points")
        return table.values, table.index


def _are_names(labels: pd.Index) -> bool:
    """Whether the labels are other than positions."""
    return not labels.equals(pd.RangeIndex(len(labels)))
