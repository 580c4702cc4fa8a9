"""The posterior of q, and of μ or β averaged over q: the analysis of Box and Tiao (1973, ch. 3)."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import ArrayLike

from lqspherical.data.arguments import is_distribution
from lqspherical.data.design import Design
from lqspherical.data.reader import read_design
from lqspherical.data.results import SAMPLE_DIMS
from lqspherical.marginal.averaging import ContinuousQAverage, QSolver, create_discrete_average
from lqspherical.marginal.exponent import ReciprocalQPrior, read_exponents
from lqspherical.marginal.integral import IntegrationResult
from lqspherical.marginal.interval.averaging import (
    ContinuousIntervalAverage,
    DiscreteIntervalAverage,
)
from lqspherical.marginal.interval.solver import read_problem
from lqspherical.marginal.interval.ties import (
    declare_exact,
    validate_declared_resolution,
    validate_exact_response,
)
from lqspherical.marginal.limits import validate_limits
from lqspherical.marginal.linear import LinearPosterior, read_levels, read_points
from lqspherical.marginal.q_distribution import ContinuousQDistribution
from lqspherical.marginal.target import REFERENCE_Q, Target
from lqspherical.marginal.ties import validate_q_posterior_under_ties
from lqspherical.priors import read_prior
from lqspherical.typing import (
    Array,
    ColumnLike,
    Distribution,
    MissingPolicy,
    PriorLike,
    TableLike,
    VectorLike,
)


class QPosterior(LinearPosterior):
    """The posterior of the exponent q, and that of μ or β averaged over q.

    ``summary``, ``mean``, ``interval``, ``sample`` and the like are as for
    [`MarginalPosterior`][lqspherical.MarginalPosterior], averaged over q. ``table``, ``at_bound``
    and the methods whose names start with ``q_`` describe q. If tied responses concentrate the
    posterior at the lowest q, it raises ``MultimodalPosteriorError``.

    Parameters
    ----------
    y
        A formula, a response, or a sample alone. NaN in the response is missing data.
    X
        The formula's table, or the response's design matrix, which is used as given.
    q
        The prior of q: an unnamed PyMC distribution, which is truncated to q ≥ 0.25, or a list of
        equally likely values. By default 1/q is uniform on (0, 2).
    prior
        An unnamed PyMC distribution for μ or β, or a dict of them by the coefficients' names.
        ``None`` is flat, as are the coefficients that a dict leaves out.
    data
        The formula's table, by keyword.
    missing
        ``"drop"`` leaves out incomplete rows, and reports them.
    resolution
        The step to which the response was rounded: a number, a column's name or an array. 0
        declares exact values. Without it, ties that would make the intervals too narrow raise
        ``TiedDataError``.
    censor_limits
        The pair (lower, upper), of which either may be ``None``. A response at or beyond a limit is
        known only to lie beyond it.

    Examples
    --------
    >>> fit = lq.QPosterior(lq.datasets.darwin(), q=[1, 2, np.inf])
    >>> fit.table["posterior"].round(2).tolist()
    [0.71, 0.25, 0.04]
    """

    def __init__(
        self,
        y: str | VectorLike | Design,
        X: TableLike | None = None,
        *,
        q: Distribution | ArrayLike | None = None,
        prior: PriorLike = None,
        data: TableLike | None = None,
        missing: MissingPolicy = None,
        resolution: ColumnLike | None = None,
        censor_limits: Sequence[float | None] | None = None,
    ) -> None:
        self.design = read_design(
            y,
            X,
            data=data,
            missing=missing,
            resolution=resolution,
            censor_limits=censor_limits,
            allow_bounds=True,
        )
        self.design.validate_unweighted()
        self.is_continuous = q is None or is_distribution(q)
        self._q: Any = q
        self._prior = read_prior(prior, self.design)
        self._solver = self._create_solver()

    def _create_solver(self) -> QSolver | ContinuousIntervalAverage | DiscreteIntervalAverage:
        q = ReciprocalQPrior(self._q) if self.is_continuous else np.unique(read_exponents(self._q))
        validate_exact_response(self.design, q)
        if self.design.bounds is not None:
            validate_declared_resolution(self.design, q)
            problem = read_problem(self.design, self._prior)
            if isinstance(q, ReciprocalQPrior):
                return ContinuousIntervalAverage(problem, q)
            return DiscreteIntervalAverage(problem, q)

        target = Target(self.design, REFERENCE_Q, self._prior)
        if isinstance(q, ReciprocalQPrior):
            validate_limits(target.d, q.min_q, q.max_q)
            local_modes = validate_q_posterior_under_ties(self.design, q, self._prior)
            return ContinuousQAverage(target, q, local_modes)
        average = create_discrete_average(target, q)
        validate_q_posterior_under_ties(self.design, q, self._prior)
        return average

    def _refit(self, design: Design) -> Self:
        return type(self)(declare_exact(design), q=self._q, prior=self._prior)

    @cached_property
    def table(self) -> pd.DataFrame:
        """The ``log_evidence``, its ``error`` and the ``posterior`` weight at each of some q.

        Under a continuous prior these q are the nodes of a Gauss rule for the posterior.
        """
        return pd.DataFrame(self._solver.compute_table()._asdict()).set_index("q")

    @property
    def inverse_density(self) -> pd.DataFrame:
        """Under a continuous prior, the ``prior`` and ``posterior`` density of 1/q on a grid."""
        distribution = self._solver.q_distribution
        if not isinstance(distribution, ContinuousQDistribution):
            raise ValueError("q is a list of values, and has no density. Use table.")
        return distribution.densities.copy()

    @cached_property
    def at_bound(self) -> float | None:
        """The bound of q's prior at which the posterior concentrates, or ``None``.

        The density of 1/q there is over half its maximum, and over twice the prior's. For a list
        of values, the first or last has a probability over 0.9.
        """
        return self._solver.q_distribution.find_active_bound()

    def q_cdf(self, q: ArrayLike) -> float | Array:
        """The posterior probability that the exponent is at most ``q``."""
        points = read_points(q, "q")
        return self._solver.q_distribution.cdf(points.ravel()).reshape(points.shape)[()]

    def q_ppf(self, p: ArrayLike) -> float | Array:
        """The posterior quantiles of q."""
        levels = read_levels(p)
        return self._solver.q_distribution.ppf(levels.ravel()).reshape(levels.shape)[()]

    def __repr__(self) -> str:
        lower, median, upper = self._solver.q_distribution.ppf(np.array([0.025, 0.5, 0.975]))
        description = f"median q {median:.3g}, 95% interval ({lower:.3g}, {upper:.3g})"
        if self.at_bound is not None:
            description += f", concentrated at its prior's bound {self.at_bound:g}"
        return f"<QPosterior: {description}>"

    def _list_notes(self) -> list[str]:
        notes = super()._list_notes()
        if self.at_bound is not None:
            notes.append(
                f"The posterior of q concentrates at its prior's bound, {self.at_bound:g}, so the "
                "errors may have a shape that the prior of q excludes."
            )
        return notes

    @property
    def _integral(self) -> IntegrationResult:
        return self._solver.integral

    @property
    def _tail_index(self) -> float:
        return self._solver.tail_index

    def _draw(self, size: int, rng: np.random.Generator) -> tuple[Array, ...]:
        if isinstance(self._solver, ContinuousIntervalAverage | DiscreteIntervalAverage):
            return self._solver.draw_with_scale(size, rng)
        return self._solver.draw(size, rng)

    def _log_norm(self, beta: Array, q: Array) -> Array:
        assert not isinstance(self._solver, ContinuousIntervalAverage | DiscreteIntervalAverage)
        return self._solver.log_norm(beta, q)

    def _build_dataset(self, beta: Array, q: Array, shape: tuple[int, int]) -> xr.Dataset:
        return super()._build_dataset(beta, q, shape).assign(q=(SAMPLE_DIMS, q.reshape(shape)))
