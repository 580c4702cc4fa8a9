"""The posterior under each assumption, or the reason why a design has none."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np

from lqspherical.data.design import Design
from lqspherical.data.reader import read_design
from lqspherical.data.rounding import infer_censor_limits, infer_resolution
from lqspherical.dirichlet.mm import MMPosterior
from lqspherical.dirichlet.regression import BootstrapPosterior
from lqspherical.exceptions import TiedDataError, UnsupportedDataError
from lqspherical.marginal.interval.ties import validate_exact_response
from lqspherical.marginal.posterior import MarginalPosterior
from lqspherical.marginal.q_posterior import QPosterior
from lqspherical.postprocessing.posterior import Posterior
from lqspherical.student.posterior import StudentPosterior

ONE_ROW_OUT = "q = 2, one row out"
#: MM regression uses rounded values as they are recorded if its scale is at least this many steps.
#: Rounding then adds at most a third to the variance, and almost no bias (Sheppard's corrections).
MIN_SCALE_IN_STEPS = 0.5
#: A response with at most this many steps is taken for a rating scale, such as 0 to 10. Its end
#: points are often its most frequent values, which is no sign of censoring.
MAX_RATING_STEP_COUNT = 10


@dataclass(frozen=True)
class Methods:
    """The fits of one design. One that cannot honor it raises ``UnsupportedDataError``."""

    design: Design

    def list_fits(
        self, exponents: Sequence[float], nu: float
    ) -> dict[str, Callable[[], Posterior]]:
        """The fit under each assumption, by its label."""
        fits: dict[str, Callable[[], Posterior]] = {}
        for q in exponents:
            label = f"q = {q:g}".replace("inf", "∞")
            fits[label] = partial(self.fit_likelihood, partial(MarginalPosterior, q=q))
        fits["averaged over q"] = partial(self.fit_likelihood, QPosterior)
        fits[f"Student t, ν = {nu:g}"] = partial(self.fit_likelihood, partial(_fit_student, nu=nu))
        fits["no error law, median"] = self._fit_median
        fits["no error law, mean"] = partial(_fit_bootstrap, self.design, q=2)
        fits["no error law, MM"] = self._fit_mm
        return fits

    @cached_property
    def inferred_resolution(self) -> float:
        """The rounding step of the responses that have no bounds; 0 if ``resolution`` was given."""
        design = self.design
        if design.resolution is not None:
            return 0.0
        if design.bounds is None:
            return infer_resolution(design.raw_response)
        return infer_resolution(design.raw_response[design.bounds.is_exact])

    @cached_property
    def _suspected_limits(self) -> tuple[float | None, float | None] | None:
        """The undeclared limits at which the response accumulates, unless it is a rating."""
        values = self.design.raw_response
        is_rating = np.ptp(values) <= MAX_RATING_STEP_COUNT * self.inferred_resolution
        if self.design.has_declared_bounds or is_rating:
            return None
        limits = infer_censor_limits(values)
        return None if limits == (None, None) else limits

    def fit_likelihood(self, fit: Callable[[Design], Posterior]) -> Posterior:
        """Fit the exact responses, or their rounding cells if ties would narrow the intervals."""
        self.design.validate_unweighted()
        try:
            return fit(self.design)
        except TiedDataError as error:
            if self._suspected_limits:
                raise TiedDataError(
                    f"{self.design.label} accumulates at a limit, and treating those ties as exact "
                    f"would make the intervals too narrow. Pass censor_limits="
                    f"{self._suspected_limits} if it is censored there, or resolution=0 if not."
                ) from error
            if not self.inferred_resolution:
                raise
        return fit(self._rounded_design)

    @cached_property
    def _rounded_design(self) -> Design:
        return read_design(self.design, resolution=self.inferred_resolution, allow_bounds=True)

    def _fit_median(self) -> Posterior:
        if self.inferred_resolution and self.design.bounds is None and not self._suspected_limits:
            try:
                validate_exact_response(self.design, 1.0)
            except TiedDataError:
                return _fit_bootstrap(self._rounded_design, q=1)
        return _fit_bootstrap(self.design, q=1)

    def _fit_mm(self) -> Posterior:
        design = self.design
        if design.bounds is None:
            return MMPosterior(design)
        _validate_finite_bounds(design)
        posterior = MMPosterior(replace(design, bounds=None, resolution=None, censoring=None))
        step = np.median(design.bounds.upper - design.bounds.lower)
        if posterior.scale < MIN_SCALE_IN_STEPS * step:
            raise UnsupportedDataError(
                f"MM regression cannot use rounding cells, and their width of {step:.3g} is large "
                f"beside its scale of {posterior.scale:.3g}."
            )
        return posterior


def _fit_student(design: Design, nu: float) -> Posterior:
    validate_exact_response(design, nu=nu)
    return StudentPosterior(design, nu)


def _fit_bootstrap(design: Design, q: float) -> Posterior:
    _validate_finite_bounds(design)
    return BootstrapPosterior(design, q=q)


def has_censoring(design: Design) -> bool:
    """Whether some response is known only to lie beyond a limit or within a stated interval."""
    if design.bounds is None:
        return False
    return design.censoring is not None or bool(design.bounds.is_censored.any())


def _validate_finite_bounds(design: Design) -> None:
    if has_censoring(design):
        raise UnsupportedDataError(
            "Without an error distribution, nothing says where a censored response lies."
        )
