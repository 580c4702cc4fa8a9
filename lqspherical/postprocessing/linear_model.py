"""The ``FittedModel`` of a design and the posterior of its coefficients."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pandas as pd

from lqspherical.data.design import Design, get_row_labels
from lqspherical.error_models.base import UNIT_SCALES, as_parameter
from lqspherical.error_models.bounded import BoundedErrors
from lqspherical.error_models.independent import ExponentialPowerErrors
from lqspherical.error_models.spherical import SphericalErrors, draw_spherical_errors
from lqspherical.numerics.draw_blocks import Block
from lqspherical.postprocessing.coefficients import Coefficients
from lqspherical.postprocessing.fitted_model import (
    Evaluation,
    FittedModel,
    LeaveOneOutFit,
    NewRows,
)
from lqspherical.postprocessing.location import LinearLocation
from lqspherical.postprocessing.response import Response
from lqspherical.typing import Array, TableLike

NO_ERROR_DISTRIBUTION_MESSAGE = (
    "{operation} needs a distribution for the errors, and the Bayesian bootstrap assumes none. Use "
    "fitted(), at levels such as 0.05 and 0.95 for a band that holds new responses; or "
    "models.asymmetric, which assumes a distribution."
)
MISSING_NEW_ROWS_REMEDY = (
    "To draw the observed rows again, for ArviZ's predictive checks, use lq.replicate."
)


class LinearDraws(NamedTuple):
    """Draws of β, of shape (draw, coef), with the exponent of each.

    ``tau`` is drawn only for rounded or censored responses, from which it cannot be integrated
    out. It is the inverse scale of independent exponential power errors.
    """

    beta: Array
    q: Array
    tau: Array | None = None


class LinearFittedModel(FittedModel):
    """μ = Xβ, with no distribution for the errors."""

    def __init__(self, design: Design, coefficients: Coefficients) -> None:
        self._design = design
        self.coefficients = coefficients

    @property
    def design(self) -> Design:
        return self._design

    @cached_property
    def response(self) -> Response:
        return Response.from_design(self.design)

    @property
    def draw_count(self) -> int:
        return len(self.coefficients.draws)

    @property
    def tail_index(self) -> float:
        return self.coefficients.tail_index

    def get_predictors(self) -> pd.DataFrame:
        if self.design.columns is None:
            return pd.DataFrame(index=self.design.rows)
        return self.design.raw_predictors

    def get_location(self, new: TableLike | None = None, name: str = "new") -> LinearLocation:
        if new is None:
            return LinearLocation(self.design.rows, self.design.X, self.coefficients)
        if self.design.columns is None:
            raise ValueError(
                f"{name} is for a regression, and this is a sample without predictors."
            )
        table = self.design.columns.read(new, name)
        return LinearLocation(get_row_labels(table.index), table.values, self.coefficients)

    def evaluate_errors(self, block: Block) -> Evaluation:
        raise ValueError(NO_ERROR_DISTRIBUTION_MESSAGE.format(operation="This"))

    def read_new_rows(self, X_new: TableLike | None, size: int) -> NewRows:
        raise ValueError(NO_ERROR_DISTRIBUTION_MESSAGE.format(operation="Prediction"))


@dataclass(frozen=True)
class SphericalSource:
    """What a posterior with l_q-spherical errors supplies to its fitted model.

    Attributes
    ----------
    get_draws
        Returns the draws of the fitted model.
    compute_log_norm
        Returns log v_q(y − Xβ) from β and q, faster than from the errors.
    refit_without
        From a row's position and a number of draws, returns draws of the posterior without that
        row, and the row's log predictive density.
    is_least_squares
        Whether q=2 and the prior is flat.
    """

    get_draws: Callable[[], LinearDraws]
    compute_log_norm: Callable[[Array, Array], Array]
    refit_without: Callable[[int, int], tuple[LinearDraws, float]]
    is_least_squares: bool


class SphericalFittedModel(LinearFittedModel):
    """μ = Xβ with l_q-spherical errors. Missing responses are integrated out."""

    def __init__(self, design: Design, coefficients: Coefficients, source: SphericalSource) -> None:
        super().__init__(design, coefficients)
        self._source = source

    @cached_property
    def draws(self) -> LinearDraws:
        return self._source.get_draws()

    @cached_property
    def response(self) -> Response:
        is_observed = ~np.isnan(self.design.y)
        if is_observed.all():
            return Response.from_design(self.design)
        return Response.from_design(self.design.select_rows(is_observed))

    @property
    def is_least_squares(self) -> bool:
        return self._source.is_least_squares

    def with_draws(self, draws: LinearDraws) -> SphericalFittedModel:
        """Return the same model at other draws, from which alone it is then summarized."""
        coefficients = Coefficients(
            self.coefficients.names, lambda: draws.beta[:, None], tail_index=self.tail_index
        )
        source = replace(self._source, get_draws=lambda: draws)
        return SphericalFittedModel(self.design, coefficients, source)

    def evaluate_errors(self, block: Block) -> Evaluation:
        location = self._observed_location.evaluate(block)
        errors = self.response.values - location
        q = as_parameter(self.draws.q[block])
        coarsening = self.response.coarsening
        if self.draws.tau is None or coarsening is None:
            return Evaluation(location, SphericalErrors(errors, UNIT_SCALES, q))
        latent = self._build_independent_errors(errors, self.draws.tau, block)
        bounded = BoundedErrors.from_bounds(latent, location, coarsening.lower, coarsening.upper)
        return Evaluation(location, bounded)

    def read_new_rows(self, X_new: TableLike | None, size: int) -> NewRows:
        return self.extend_rows(self.locate_new_rows(X_new, size))

    def locate_new_rows(self, X_new: TableLike | None, size: int) -> LinearLocation:
        """Return μ in the rows to predict."""
        if X_new is not None:
            return self.get_location(X_new, "X_new")
        if self.design.columns:
            raise ValueError(f"X_new is needed for a regression. {MISSING_NEW_ROWS_REMEDY}")
        return LinearLocation(pd.RangeIndex(size), np.ones((size, 1)), self.coefficients)

    def extend_rows(self, location: LinearLocation) -> NewRows:
        """Return rows to predict at this location."""
        beta, q, tau = self.draws
        size = len(location.rows)
        if tau is not None:

            def draw_independent(block: Block, rng: np.random.Generator) -> Array:
                no_errors = np.empty((len(beta[block]), 0))
                errors = self._build_independent_errors(no_errors, tau, block)
                return errors.draw_errors(rng, size, errors.scales)

            return NewRows(location, draw_independent, values_per_draw=size)

        log_norm = self._source.compute_log_norm(beta, q)[:, None]
        row_count = len(self.response.values)

        def draw_spherical(block: Block, rng: np.random.Generator) -> Array:
            return draw_spherical_errors(
                rng, log_norm[block], row_count=row_count, q=as_parameter(q[block]), size=size
            )

        return NewRows(location, draw_spherical, values_per_draw=size)

    def leave_out(self, row: int, draw_count: int) -> LeaveOneOutFit:
        design_row = np.flatnonzero(~np.isnan(self.design.y))[row]
        draws, log_predictive = self._source.refit_without(design_row, draw_count)
        return LeaveOneOutFit(self.with_draws(draws), log_predictive)

    @cached_property
    def _observed_location(self) -> LinearLocation:
        return LinearLocation(self.response.rows, self.design.observed[1], self.coefficients)

    def _build_independent_errors(
        self, errors: Array, tau: Array, block: Block
    ) -> ExponentialPowerErrors:
        q = as_parameter(self.draws.q[block])
        scales = ExponentialPowerErrors.compute_scales(tau[block, None], q)
        return ExponentialPowerErrors(scales.whiten(errors), scales, q)
