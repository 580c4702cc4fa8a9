"""The marginal posterior of μ or β at one q."""

from collections.abc import Sequence
from typing import Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from lqspherical.data.arguments import is_distribution, read_exponent
from lqspherical.data.design import Design
from lqspherical.data.reader import read_design
from lqspherical.data.reference import Reference
from lqspherical.exceptions import UnsupportedDataError
from lqspherical.marginal.integral import IntegrationResult, Method
from lqspherical.marginal.interval.solver import IntervalSolver, read_problem
from lqspherical.marginal.interval.ties import (
    declare_exact,
    validate_declared_resolution,
    validate_exact_response,
)
from lqspherical.marginal.linear import LinearPosterior, read_points
from lqspherical.marginal.solver import PosteriorSolver, Solver
from lqspherical.marginal.target import Target
from lqspherical.numerics.lq import compute_row_log_norms
from lqspherical.numerics.multivariate_t import MultivariateT
from lqspherical.priors import read_prior
from lqspherical.typing import Array, ColumnLike, MissingPolicy, PriorLike, TableLike, VectorLike


class MarginalPosterior(LinearPosterior):
    """The posterior of a location μ or of coefficients β, with the scale integrated out.

    It is proportional to p(β)·v_q(y − Xβ)^−n, where v_q is the l_q norm, and is the same under
    every density generator g (Osiewalski and Steel, equation 16). It is integrated in closed form
    where there is one, by quadrature for one or two coefficients, and otherwise by Monte Carlo.
    The attributes ``method`` and ``error`` give the method and its accuracy.

    For rounded or censored responses it is the integral of that density over their bounds, which is
    also the same under every generator. It is found by Monte Carlo.

    Parameters
    ----------
    y
        A formula, a response, or a sample alone. NaN in the response is missing data.
    X
        The formula's table, or the response's design matrix, which is used as given.
    q
        The exponent, in (0, ∞].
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
    method
        ``"closed form"``, ``"quadrature"`` or ``"Monte Carlo"``. By default, the first of these
        that applies.

    Examples
    --------
    >>> posterior = lq.MarginalPosterior(lq.datasets.darwin(), q=1)
    >>> round(posterior.mean(), 3), round(posterior.std(), 3), posterior.mode()
    (24.657, 7.631, 24.0)
    """

    def __init__(
        self,
        y: str | VectorLike | Design,
        X: TableLike | None = None,
        *,
        q: float = 2,
        prior: PriorLike = None,
        data: TableLike | None = None,
        missing: MissingPolicy = None,
        resolution: ColumnLike | None = None,
        censor_limits: Sequence[float | None] | None = None,
        method: Method | None = None,
    ) -> None:
        if is_distribution(q):
            raise TypeError("q must be a number. For a prior on q, use QPosterior.")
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
        self.q = read_exponent(q)
        self._prior = read_prior(prior, self.design)
        self._requested_method = method
        self._solver = self._create_solver()

    def _create_solver(self) -> PosteriorSolver | IntervalSolver:
        validate_exact_response(self.design, self.q)
        if self.design.bounds is None:
            target = Target(self.design, self.q, self._prior)
            return Solver(target, method=self._requested_method)
        if self._requested_method not in (None, "Monte Carlo"):
            raise ValueError(
                "method must be None or 'Monte Carlo' for rounded or censored responses, got "
                f"{self._requested_method!r}."
            )
        validate_declared_resolution(self.design, self.q)
        return IntervalSolver(read_problem(self.design, self._prior), self.q)

    def _refit(self, design: Design) -> Self:
        design = declare_exact(design)
        return type(self)(design, q=self.q, prior=self._prior, method=self._requested_method)

    def __repr__(self) -> str:
        if self._prior is None:
            prior_kind = "flat"
        elif self._prior.flat.any():
            prior_kind = "partly flat"
        else:
            prior_kind = "proper"
        n, d = self.design.observed[1].shape
        sizes = f"n={n}, d={d}, q={self.q:g}"
        return f"<MarginalPosterior of {self.design.variable}: {sizes}, {prior_kind} prior>"

    def mode(self) -> float | pd.Series:
        """The l_q fit under a flat prior: least absolute deviations at q=1, minimax at q = ∞.

        For q < 1 and d > 1 it searches all fits through d rows, up to C(n, d)·(n + 10d²) = 2e9.
        For rounded or censored responses it is the β of the joint mode with log τ, which under a
        flat prior is the maximum likelihood estimate, and it needs 1 ≤ q < ∞.
        """
        return self._label_values(self._solver.find_mode(), "mode")

    def logpdf(self, x: ArrayLike | pd.Series | pd.DataFrame) -> float | Array:
        """The log density at values of μ, or at vectors β along the last axis."""
        points = self._read_coefficients(x)
        beta = points.reshape(-1, points.shape[-1])
        log_densities = np.full(len(beta), -np.inf)
        is_finite = np.isfinite(beta).all(axis=1)
        if is_finite.any():
            log_evidence = self.log_evidence()
            log_densities[is_finite] = self._solver.log_density(beta[is_finite]) - log_evidence
        return log_densities.reshape(points.shape[:-1])[()]

    def pdf(self, x: ArrayLike | pd.Series | pd.DataFrame) -> float | Array:
        """The density; see ``logpdf``."""
        return np.exp(self.logpdf(x))

    def _read_coefficients(self, x: ArrayLike | pd.Series | pd.DataFrame) -> Array:
        """Read ``x`` as an array of shape (..., d). Pandas objects are matched by name."""
        columns = self.design.columns
        d = self.design.X.shape[1]
        if columns and d > 1 and isinstance(x, pd.Series | pd.DataFrame):
            frame = x.to_frame().T if isinstance(x, pd.Series) else x
            x = columns.read(frame, "x").values.reshape(*x.shape[:-1], d)
        points = read_points(x, "x")
        if d == 1 and (not columns or points.shape[-1:] != (1,)):
            points = points[..., None]
        if points.shape[-1:] != (d,):
            raise ValueError(f"x has shape {points.shape}, but its last axis must have length {d}.")
        return points

    def as_reference(self, size: int, rng: np.random.Generator) -> Reference:
        """This posterior, for ``check_marginal``: exact quantiles if d=1, and otherwise draws."""
        if self.design.X.shape[1] > 1:
            return super().as_reference(self._solver.limit_reference_size(size), rng)
        if self.method == "Monte Carlo":
            return super().as_reference(size, rng)
        quantiles = self.ppf((np.arange(size) + 0.5) / size)
        draws = self._build_dataset(np.asarray(quantiles), np.full(size, self.q), (1, size))
        return Reference(draws, exact=True, densities={self.design.variable: self.pdf})

    def log_norm(self, beta: Array, missing: Array | None = None) -> Array:
        """log v_q(y − Xβ) for each row of ``beta``, with the missing responses in ``missing``."""
        log_norms = self._log_norm(beta, np.full(len(beta), self.q))
        if missing is None:
            return log_norms
        # The observed rows enter as one residual of size v_q, which is the unit here.
        X_missing = self.design.X[np.isnan(self.design.y)]
        relative_residuals = np.abs(missing - beta @ X_missing.T) * np.exp(-log_norms)[:, None]
        magnitudes = np.column_stack([np.ones(len(beta)), relative_residuals])
        return log_norms + compute_row_log_norms(magnitudes, self.q)

    @property
    def _integral(self) -> IntegrationResult:
        return self._solver.integral

    @property
    def _student(self) -> MultivariateT | None:
        return self._solver.student

    @property
    def _tail_index(self) -> float:
        return self._solver.tail_index

    def _draw(self, size: int, rng: np.random.Generator) -> tuple[Array, ...]:
        if isinstance(self._solver, IntervalSolver):
            return self._solver.draw_with_scale(size, rng)
        return self._solver.draw(size, rng), np.full(size, self.q)

    def _log_norm(self, beta: Array, q: Array) -> Array:
        if isinstance(self._solver, IntervalSolver):
            raise UnsupportedDataError(
                "Rounded or censored responses do not determine the norm of the residuals, so τ "
                "cannot be checked under g. Leave g out, which checks the coefficients."
            )
        return self._solver.log_norm(beta)
