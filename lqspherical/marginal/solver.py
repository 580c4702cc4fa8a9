"""The selection of an integration method for the posterior at one q."""

from functools import cached_property
from typing import Protocol

import numpy as np

from lqspherical.exceptions import NotConverged
from lqspherical.marginal.chains import PosteriorSampler
from lqspherical.marginal.closed_form import has_closed_form, integrate_closed_form
from lqspherical.marginal.integral import IntegrationResult, Method
from lqspherical.marginal.limits import validate_limits
from lqspherical.marginal.mode import find_mode
from lqspherical.marginal.monte_carlo import EVALUATION_OVERHEAD_ROWS
from lqspherical.marginal.quadrature_1d import integrate_line
from lqspherical.marginal.quadrature_2d import integrate_plane
from lqspherical.marginal.target import Target
from lqspherical.numerics.multivariate_t import MultivariateT
from lqspherical.typing import Array

MAX_QUADRATURE_DIMENSION = 2
#: The residuals that a reference sample may evaluate: a tuning value, of about one second.
REFERENCE_RESIDUAL_BUDGET = 2e8
#: A reference sample is never cut below this fraction of the requested size.
MIN_REFERENCE_FRACTION = 0.2


class IntegralSolver(Protocol):
    """What a mixture over q needs of the posterior at one q. Nothing is computed until read."""

    @property
    def integral(self) -> IntegrationResult:
        """The evidence, and the marginal distribution of each coefficient."""

    @property
    def tail_index(self) -> float:
        """Moments exist of every order below this."""


class PosteriorSolver(IntegralSolver, Protocol):
    """What ``MarginalPosterior`` needs of a posterior at one q.

    Arrays of coefficients have the shape (point_count, d).
    """

    @property
    def student(self) -> MultivariateT | None:
        """The joint posterior, if it is exactly a multivariate t."""

    def log_density(self, beta: Array) -> Array:
        """The unnormalized log density, whose integral is the evidence."""

    def log_norm(self, beta: Array) -> Array:
        """log v_q(y − Xβ) over the observed rows."""

    def find_mode(self) -> Array:
        """The coefficients that maximize ``log_density``."""

    def draw(self, size: int, rng: np.random.Generator) -> Array:
        """Independent or nearly independent draws of the coefficients."""

    def limit_reference_size(self, size: int) -> int:
        """The number of draws to give ``check_marginal``, when it requests ``size``."""


def list_methods(target: Target) -> list[Method]:
    """The methods that apply to ``target``, the most accurate first."""
    methods: list[Method] = []
    if has_closed_form(target):
        methods.append("closed form")
    if target.d <= MAX_QUADRATURE_DIMENSION:
        methods.append("quadrature")
    methods.append("Monte Carlo")
    return methods


def select_method(target: Target, method: Method | None = None) -> Method:
    """Return ``method`` if it applies to ``target``, or by default the most accurate that does."""
    methods = list_methods(target)
    if method is None:
        return methods[0]
    if method not in methods:
        raise ValueError(
            f"method must be None or one of {methods} for d={target.d}, q={target.q:g} and this "
            f"prior, got {method!r}."
        )
    return method


class Solver:
    """The ``PosteriorSolver`` for exactly observed responses.

    Parameters
    ----------
    target
        The unnormalized posterior.
    method
        Overrides ``select_method``.
    coarse
        Whether one coefficient on many rows is integrated to 1e-5 instead of 1e-8.
    """

    def __init__(
        self, target: Target, *, method: Method | None = None, coarse: bool = False
    ) -> None:
        self.target = target
        self.sampler = PosteriorSampler(target)
        self._method = select_method(target, method)
        self._is_method_forced = method is not None
        self._is_coarse = coarse

    @cached_property
    def integral(self) -> IntegrationResult:
        if self._method == "closed form":
            return integrate_closed_form(self.target)
        if self._method == "Monte Carlo":
            return self.sampler.integrate()
        if self.target.d == 1:
            return integrate_line(self.target, coarse=self._is_coarse)
        result = integrate_plane(self.sampler)
        if result is not None:
            return result
        if self._is_method_forced:
            raise NotConverged(
                "Quadrature cannot resolve this posterior of two coefficients at "
                f"q={self.target.q:g}. Use method=None, which then selects Monte Carlo."
            )
        return self.sampler.integrate()

    @property
    def tail_index(self) -> float:
        return self.target.tail_index

    @property
    def student(self) -> MultivariateT | None:
        if self._method == "closed form" and self.target.is_student:
            return self.target.student
        return None

    def validate_limits(self) -> None:
        """Raise ``LimitExceededError`` now if ``integral`` would raise it."""
        if self._method != "closed form":
            validate_limits(self.target.d, self.target.q, self.target.q)

    def log_density(self, beta: Array) -> Array:
        return self.target.log_density(beta)

    def log_norm(self, beta: Array) -> Array:
        return self.target.log_norm(beta)

    def find_mode(self) -> Array:
        return find_mode(self.sampler)

    def draw(self, size: int, rng: np.random.Generator) -> Array:
        if self.student is not None:
            return self.student.draw(size, rng)
        if self.target.d == 1 and self._method != "Monte Carlo":
            levels = rng.uniform(np.finfo(float).tiny, 1, size)
            return self.integral.margins[0].ppf(levels)[:, None]
        beta, _ = self.sampler.draw(size, rng)
        return beta

    def limit_reference_size(self, size: int) -> int:
        if self.student is not None:
            return size
        # Each MCMC draw costs O(n). The check allows for the error of a smaller sample.
        kernel_cost = self.sampler.converged_sampler.kernel.cost
        evaluations_per_draw = self.sampler.converged_sampler.thinning * kernel_cost
        row_count = self.target.n + EVALUATION_OVERHEAD_ROWS
        affordable_size = REFERENCE_RESIDUAL_BUDGET / (evaluations_per_draw * row_count)
        return int(np.clip(affordable_size, MIN_REFERENCE_FRACTION * size, size))
