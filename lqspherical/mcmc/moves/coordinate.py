"""A move for q < 1 under a flat prior, where the posterior is too rough for a gradient to help.

It is Metropolis-within-Gibbs (Tierney, 1994) along fixed directions in β. An update changes each
residual by one product, and touches only the rows that its direction changes. The proposal along a
direction is a histogram of the chains, so it has the shape of any narrow modes.

The order of the updates is a palindrome, which makes the sweep reversible for the approximate
density that it uses. The sweep is therefore a proposal, which the kernel tests against the exact
density (Liu, 2001, section 9.4).
"""

from collections.abc import Callable

import numpy as np

from lqspherical.mcmc.moves.base import ChainState, Move, Proposal
from lqspherical.mcmc.moves.coordinate_kernel import (
    Histograms,
    SparseRates,
    SweepChains,
    SweepDensity,
    run_sweep,
)
from lqspherical.numerics.multivariate_t import MultivariateT
from lqspherical.numerics.quadratic_form import Exponents
from lqspherical.numerics.residual_norm import (
    ResidualNormEvaluator,
    find_changed_rows,
    map_point_blocks,
)
from lqspherical.typing import Array

# These are tuning values, which trade the time of a proposal for its autocorrelation.
#: A sweep passes over the directions about 1.25/q² times, within this range.
PASS_COUNT_RANGE = (2, 5)
#: An eigenvector that the sparse directions cover with less than this weight is a direction too.
MIN_COVERAGE = 0.4
#: A histogram has knots at these quantiles of the draws, and at these multiples of their sd.
QUANTILE_LEVELS = np.linspace(0, 1, 21)
STANDARD_KNOTS = np.sinh(np.linspace(-4, 4, 32))
#: A direction that changes more of the rows stores them all. It then needs one power for each row,
#: where a sparse direction needs the old power and the new.
MAX_INDEXED_ROW_FRACTION = 0.5
#: The approximate cost of a proposal, in density evaluations.
COST = 3


class CoordinateMetropolisMove(Move):
    """Coordinates after the first d, such as that of q, are left fixed.

    Parameters
    ----------
    evaluator
        The rows from which the approximate density is computed.
    draws
        Approximate draws, from which the histograms are made.
    preconditioner
        A t fitted to them.
    sparse_directions
        Rows of directions in β that each change few residuals, as the level of a factor does.
    get_q
        Returns the q of each point.
    dtype
        The precision of the residuals. A narrow mode may need double precision, which is slower.
    """

    def __init__(
        self,
        evaluator: ResidualNormEvaluator,
        draws: Array,
        preconditioner: MultivariateT,
        sparse_directions: Array,
        get_q: Callable[[Array], Exponents],
        dtype: type[np.floating],
    ) -> None:
        d = len(evaluator.origin)
        self._evaluator = evaluator
        self._get_q = get_q
        self._origin = preconditioner.centre

        axes = _select_axes(evaluator, preconditioner, sparse_directions)
        beta_directions = axes @ preconditioner.scale[:d, :d].T
        self._directions = np.pad(beta_directions, ((0, 0), (0, draws.shape[1] - d)))
        self._to_positions = (axes @ preconditioner.inverse_scale[:d]).T
        orthonormal_directions = beta_directions @ evaluator.to_orthonormal
        self._augmented_directions = np.pad(orthonormal_directions, ((0, 0), (1, 0)))

        rates = self._augmented_directions @ evaluator.columns
        self._sparse_rates = _compress_rates(rates, evaluator.counts, dtype)
        self._columns = evaluator.columns.T.astype(dtype, "C")
        self._histograms = _build_histograms((draws - self._origin) @ self._to_positions)
        pass_count = int(np.clip(1.25 / np.median(get_q(draws)) ** 2, *PASS_COUNT_RANGE))
        if draws.shape[1] > d:  # the update of q doubles the exact evaluations in each step
            pass_count *= 2
        first_half = np.resize(np.arange(len(axes)), pass_count * len(axes) // 2 + 1)
        self._order = np.concatenate([first_half, first_half[-2::-1]])

    def propose(self, state: ChainState, rng: np.random.Generator) -> Proposal:
        evaluator = self._evaluator
        points = state.points
        chain_count = len(points)
        direction_count = len(self._directions)
        augmented = evaluator.to_augmented(points[:, : len(evaluator.origin)])
        q = np.full(chain_count, self._get_q(points), float)
        half_gradients, curvature = self._expand_quadratic_form(augmented, q)
        factor = state.density.get_auxiliary_factor()

        features = [
            (points - self._origin) @ self._to_positions,
            half_gradients @ self._augmented_directions.T,
            (points - factor.center) @ factor.matrix,
        ]
        feature_rates = [
            self._directions @ self._to_positions,
            self._augmented_directions @ curvature @ self._augmented_directions.T,
            self._directions @ factor.matrix,
        ]
        density = SweepDensity(
            feature_rates=np.hstack(feature_rates),
            n=float(state.density.inverse_temperature * evaluator.n),
            factor_df=float(factor.df),
            factor_power=float(factor.power),
        )
        quadratic_terms = np.vecdot(half_gradients, augmented)
        update_count = len(self._order)
        uniform_draws = rng.random((update_count, 2, chain_count))

        def sweep(block: slice) -> Array:
            chains = SweepChains(
                residuals=self._columns @ augmented[block].T.astype(self._columns.dtype),
                features=np.vstack([part[block].T for part in features]).copy("C"),
                quadratic_terms=quadratic_terms[block],
                q=q[block].astype(np.float32),
                uniform_draws=uniform_draws[..., block].copy(),
            )
            displacements, log_ratios = run_sweep(
                chains, self._order, self._sparse_rates, self._histograms, density
            )
            return np.column_stack([displacements.T, log_ratios])

        mean_row_count = self._sparse_rates.starts[direction_count] // direction_count
        results = map_point_blocks(
            sweep, chain_count, row_count=mean_row_count, pass_count=update_count
        )
        return Proposal(points + results[:, :-1] @ self._directions, results[:, -1])

    def get_cost(self, step_size: float) -> int:
        return COST

    def _expand_quadratic_form(self, augmented: Array, q: Array) -> tuple[Array, Array]:
        """M·a for each chain, and M at the central q.

        The chains share the curvature M[1:, 1:]. The constant and linear terms follow their own q.
        """
        form = self._evaluator.quadratic_form
        if form is None:
            return np.zeros_like(augmented), np.zeros((augmented.shape[1],) * 2)
        [central_matrix] = form.compute_matrices(form.q_range.center)
        first_rows = form.q_range.compute_basis(q) @ form.coefficients[:, 0]
        half_gradients = first_rows + augmented[:, 1:] @ central_matrix[1:]
        half_gradients[:, 0] = np.vecdot(first_rows, augmented)
        return half_gradients, central_matrix


def _select_axes(
    evaluator: ResidualNormEvaluator, preconditioner: MultivariateT, sparse_directions: Array
) -> Array:
    """Whitened unit vectors: the sparse directions, and a basis of what they leave uncovered.

    A row of high leverage makes a long tail, so that basis is rotated to align with such rows.
    """
    d = len(evaluator.origin)
    sparse_axes = sparse_directions @ preconditioner.inverse_scale[:d, :d].T
    sparse_axes /= np.linalg.norm(sparse_axes, axis=1)[:, None]
    coverage, eigenvectors = np.linalg.eigh(sparse_axes.T @ sparse_axes)
    dense_axes = eigenvectors.T[coverage < MIN_COVERAGE]

    dense_directions = dense_axes @ preconditioner.scale[:d, :d].T
    rates = dense_directions @ evaluator.to_orthonormal @ evaluator.columns[1:]
    leverages = evaluator.counts * np.sum(rates**2, axis=0)
    _, rotation = np.linalg.eigh((rates * leverages) @ rates.T)
    return np.vstack([sparse_axes, rotation.T @ dense_axes])


def _compress_rates(rates: Array, counts: Array, dtype: type[np.floating]) -> SparseRates:
    is_stored = find_changed_rows(rates)
    is_stored[is_stored.mean(axis=1) > MAX_INDEXED_ROW_FRACTION] = True
    is_stored = np.vstack([is_stored, np.ones(len(counts), bool)])
    rates = np.vstack([rates, np.zeros(len(counts))])
    directions, rows = np.nonzero(is_stored)
    return SparseRates(
        starts=np.searchsorted(directions, np.arange(len(rates) + 1)),
        rows=rows.astype(np.uint32),
        rates=rates[is_stored].astype(dtype),
        counts=counts[rows].astype(np.float32),
    )


def _build_histograms(positions: Array) -> Histograms:
    """For each column, a mixture of its empirical distribution, a logistic and heavy tails."""
    all_knots = []
    all_levels = []
    for values in positions.T:
        quantiles = np.sort(values)[(QUANTILE_LEVELS * (len(values) - 1)).astype(int)]
        mean = values.mean()
        sd = values.std()
        knots = np.union1d(quantiles, mean + sd * STANDARD_KNOTS)
        z = (knots - mean) / sd
        empirical = np.interp(knots, quantiles, QUANTILE_LEVELS)
        logistic = 0.5 * np.tanh(0.85 * z)  # within 0.01 of the normal CDF, up to a constant
        heavy_tails = 0.005 * np.arcsinh(z)
        levels = empirical + logistic + heavy_tails
        all_knots.append(knots)
        all_levels.append((levels - levels[0]) / (levels[-1] - levels[0]))
    starts = np.cumsum([0, *map(len, all_knots)])
    return Histograms(starts, np.concatenate(all_knots), np.concatenate(all_levels))
