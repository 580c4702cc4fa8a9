"""Gibbs chains, run on threads until θ has converged. Importing this module imports Numba."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from lqspherical.data.arguments import validate_result_size
from lqspherical.dirichlet.mixture.base_measure import WIDTH_SHAPE, build_base_measure
from lqspherical.dirichlet.mixture.density import Mixture, split_into_tiles
from lqspherical.dirichlet.mixture.frame import estimate_frame
from lqspherical.dirichlet.mixture.gibbs import Target, run_sweeps
from lqspherical.dirichlet.mixture.theta import ThetaSolver
from lqspherical.dirichlet.rows import estimate_location_and_scale
from lqspherical.exceptions import NotConverged
from lqspherical.numerics.parallel import map_in_threads, track_progress
from lqspherical.typing import Array, IndexArray

#: The criteria of Vehtari and others (2021), Bayesian Analysis 16, 667-718, and a run that is long
#: enough to apply them. A smaller request is cut from a run of this size.
MAX_RHAT = 1.01
MIN_ESS = 400
MIN_CHAIN_COUNT = 4
MIN_DRAW_COUNT = 250

#: Tuning values for each chain, which trade time against the chance of a longer run.
WARMUP_DRAW_COUNT = 10
WARMUP_THINNING = 50
INITIAL_SWEEP_COUNT = 2_000
MIN_THINNING = 2
#: A chain does not run past either limit, the second of which is some minutes of computation.
#: An operation is one row × kernel × column.
MAX_SWEEP_COUNT = 600_000
MAX_OPERATION_COUNT = 100_000_000_000

#: A new cluster can form only in an empty kernel, so chains mix slowly when few are empty. If more
#: than this fraction have rows after the warm-up, the kernels are multiplied by the factor.
MAX_OCCUPIED_FRACTION = 0.75
KERNEL_GROWTH_FACTOR = 1.5

#: The operations of one task, about 0.1 s, and its atoms' coordinates. Ctrl-C acts between tasks.
TASK_OPERATION_COUNT = 30_000_000
TASK_ATOM_VALUE_COUNT = 2_000_000


class MixtureDraws(NamedTuple):
    """Draws in the data's units, over (draw, ...) or (chain, draw, ...)."""

    weights: Array
    mu: Array
    tau: Array
    cluster_count: IndexArray
    theta: Array  # (..., direction, k)


class Chain(NamedTuple):
    """A chain's current mixture in whitened coordinates, and its random stream."""

    state: Mixture
    rng: np.random.Generator


class GibbsSampler:
    """The sampler for the rows ``x``, which have been validated."""

    def __init__(
        self,
        x: Array,
        directions: Array,
        *,
        q: float,
        p: float,
        concentration: float,
        cores: int | None = None,
        progressbar: bool = True,
    ) -> None:
        centre, spread = estimate_location_and_scale(x)
        frame = estimate_frame((x - centre) / spread)
        # The chains work on the whitened rows y, where x = origin + axes · y.
        self._origin = centre + spread * frame.origin
        self._axes = spread[:, None] * frame.axes
        self._inverse_axes = frame.inverse_axes / spread
        y = (x - self._origin) @ self._inverse_axes.T
        base = build_base_measure(q, frame.min_width)
        self._target = Target(y, split_into_tiles(y), base, concentration, q)
        self._solve_theta = ThetaSolver(x, directions, q=q, p=p)
        self._cores = cores
        self._progressbar = progressbar

    def warm_up(
        self, generators: Sequence[np.random.Generator], *, kernel_count: int, max_kernel_count: int
    ) -> list[Chain]:
        """Start a chain for each generator, and add kernels until enough stay empty."""
        chains = [
            Chain(draw_initial_mixture(self._target, kernel_count, rng), rng) for rng in generators
        ]
        while True:
            draws = self.run_chains(chains, draw_count=WARMUP_DRAW_COUNT, thinning=WARMUP_THINNING)
            occupied_count = draws.cluster_count[:, WARMUP_DRAW_COUNT // 2 :].mean()
            is_sufficient = occupied_count <= MAX_OCCUPIED_FRACTION * kernel_count
            if is_sufficient or kernel_count >= max_kernel_count:
                return chains
            kernel_count = min(round(KERNEL_GROWTH_FACTOR * kernel_count), max_kernel_count)
            chains = [Chain(_add_empty_kernels(state, kernel_count), rng) for state, rng in chains]

    def run_chains(
        self, chains: Sequence[Chain], *, draw_count: int, thinning: int
    ) -> MixtureDraws:
        """Advance each chain by ``draw_count * thinning`` sweeps."""
        size_by_time = TASK_OPERATION_COUNT // (self._count_operations(chains[0]) * thinning)
        size_by_memory = TASK_ATOM_VALUE_COUNT // (2 * self._solve_theta.nodes.size)
        block_size = max(1, min(size_by_time, size_by_memory))

        def run_block(start: int) -> MixtureDraws:
            size = min(block_size, draw_count - start)
            by_chain = map_in_threads(
                lambda index: self._advance_chain(chains[index], size, thinning),
                len(chains),
                self._cores,
            )
            return MixtureDraws(*map(np.stack, zip(*by_chain, strict=True)))

        starts = range(0, draw_count, block_size)
        description = f"Sampling {draw_count * thinning:,} sweeps"
        blocks = map(run_block, starts)
        return _join_runs(track_progress(blocks, len(starts), description, show=self._progressbar))

    def run_until_converged(self, chains: Sequence[Chain], draw_count: int) -> MixtureDraws:
        """Run the chains with twice the thinning each time, until θ has converged in one run.

        Earlier runs count as warm-up. A chain may take as long as they did to leave its first
        partition of the rows, and draws from there would keep R-hat high.
        """
        draws_per_chain = max(draw_count, MIN_DRAW_COUNT)
        values_per_draw = sum(values.size for values in chains[0].state)
        validate_result_size(chains=len(chains), draws=draws_per_chain, values=values_per_draw)
        operations_per_sweep = self._count_operations(chains[0])
        max_sweep_count = min(MAX_SWEEP_COUNT, MAX_OPERATION_COUNT // operations_per_sweep)

        thinning = max(MIN_THINNING, INITIAL_SWEEP_COUNT // draws_per_chain)
        sweep_count = 0
        while True:
            draws = self.run_chains(chains, draw_count=draws_per_chain, thinning=thinning)
            rhat, ess = diagnose_convergence(draws.theta)
            if rhat <= MAX_RHAT and ess >= MIN_ESS:
                return draws
            sweep_count += draws_per_chain * thinning
            thinning *= 2
            if sweep_count + draws_per_chain * thinning > max_sweep_count:
                raise NotConverged(
                    f"theta did not converge in {sweep_count:,} sweeps of each chain: R-hat is "
                    f"{rhat:.3f} and the ESS is {ess:.0f}, where at most {MAX_RHAT} and at least "
                    f"{MIN_ESS} are required. The chains move too slowly between partitions of "
                    "the rows. Use sample_spatial_median."
                )

    def _count_operations(self, chain: Chain) -> int:
        return self._target.tiles.size * len(chain.state.weights)

    def _advance_chain(self, chain: Chain, draw_count: int, thinning: int) -> MixtureDraws:
        whitened = Mixture(*(np.empty((draw_count, *values.shape)) for values in chain.state))
        cluster_count = np.empty(draw_count, np.intp)
        run_sweeps(self._target, chain.state, thinning, whitened, cluster_count, chain.rng)
        mu = self._origin + whitened.mu @ self._axes.T
        draws = Mixture(whitened.weights, mu, whitened.tau @ self._inverse_axes)
        return MixtureDraws(*draws, cluster_count, self._solve_theta(draws))


def draw_initial_mixture(target: Target, kernel_count: int, rng: np.random.Generator) -> Mixture:
    """Equal weights for half of the kernels, which are centred on random rows.

    A sweep empties a kernel far more easily than it fills one, so a chain starts with many.
    """
    y = target.rows
    occupied_count = max(2, kernel_count // 2)
    mu = y[rng.integers(len(y), size=occupied_count)]
    # Small steps would take long to reach a distant outlier, so one kernel starts there.
    mu[0] = y[np.abs(y).max(axis=1).argmax()]
    sigma = target.base.min_width + np.hypot(1, mu) * WIDTH_SHAPE / target.base.width_rate
    weights = np.full(occupied_count, 1 / occupied_count)
    occupied = Mixture(weights, mu, np.eye(y.shape[1]) / sigma[:, None, :])
    return _add_empty_kernels(occupied, kernel_count)


def diagnose_convergence(theta: Array) -> tuple[float, float]:
    """The largest R-hat and the smallest bulk ESS among draws over (chain, draw, ...)."""
    import arviz as az

    rhat = az.rhat(theta, chain_axis=0, draw_axis=1)
    ess = az.ess(theta, chain_axis=0, draw_axis=1)
    return float(np.max(rhat)), float(np.min(ess))


def _add_empty_kernels(state: Mixture, kernel_count: int) -> Mixture:
    """The new kernels are copies with no weight, which the next sweep redraws from the prior."""
    weights = np.pad(state.weights, (0, kernel_count - len(state.weights)))
    indexes = np.arange(kernel_count) % len(state.weights)
    return Mixture(weights, state.mu[indexes], state.tau[indexes])


def _join_runs(runs: Iterable[MixtureDraws]) -> MixtureDraws:
    return MixtureDraws(*(np.concatenate(parts, axis=1) for parts in zip(*runs, strict=True)))
