"""The one input of all post-processing.

``LinearFittedModel`` implements it for a posterior, and ``model_results.GraphFittedModel`` for
the draws of a PyMC model.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pandas as pd

from lqspherical.data.arguments import validate_result_size
from lqspherical.data.design import Design
from lqspherical.error_models.base import ErrorModel
from lqspherical.numerics.draw_blocks import Block
from lqspherical.postprocessing.location import Location
from lqspherical.postprocessing.response import Response, label_response_scale
from lqspherical.typing import Array, IndexArray, TableLike

#: The range of the number of draws in a thinned sample. The minimum keeps a median's Monte Carlo
#: error under 0.09 sd, and the maximum brings it to 0.009 sd.
MIN_THINNED_DRAWS = 200
MAX_THINNED_DRAWS = 20_000
#: The most arrays of shape (thinned draw, row) that a caller holds at once.
THINNED_ARRAY_COUNT = 4


class Evaluation(NamedTuple):
    """The location, of shape (draw, row) or (draw, 1), and the errors at a block of draws."""

    location: Array
    errors: ErrorModel


class NewRows(NamedTuple):
    """Rows to predict. ``draw_errors(block, rng)`` draws their errors given the observed ones."""

    location: Location
    draw_errors: Callable[[Block, np.random.Generator], Array]
    values_per_draw: int


class LeaveOneOutFit(NamedTuple):
    """The model at draws of the posterior without one row, and the row's log predictive density."""

    model: FittedModel
    log_predictive: float


class FittedModel(ABC):
    """A response with the posterior of its location and, if the model has one, of its errors."""

    @property
    @abstractmethod
    def response(self) -> Response:
        """The response in the rows of ``evaluate_errors``."""

    @property
    @abstractmethod
    def design(self) -> Design | None:
        """The data, if they were read by ``read_design``."""

    @property
    @abstractmethod
    def draw_count(self) -> int:
        """The number of draws, over all chains."""

    @property
    @abstractmethod
    def tail_index(self) -> float:
        """The order below which the moments of the location are known to exist."""

    @property
    def scale_tail_index(self) -> float:
        """The order below which the moments of the errors' scale are known to exist."""
        return self.tail_index

    @property
    def values_per_draw(self) -> int:
        """The size of the largest array that ``evaluate_errors`` needs for one draw."""
        return len(self.response.values)

    @property
    def is_least_squares(self) -> bool:
        """Whether q=2 and the prior is flat, so that closed forms apply."""
        return False

    @property
    def has_correlated_errors(self) -> bool:
        return False

    @abstractmethod
    def get_predictors(self) -> pd.DataFrame:
        """Return the variables from which the location is computed, in the form of new rows."""

    @abstractmethod
    def get_location(self, new: TableLike | None = None, name: str = "new") -> Location:
        """Return μ in new rows, or in those of the data. ``name`` is the argument's, for errors."""

    @abstractmethod
    def evaluate_errors(self, block: Block) -> Evaluation:
        """Return the errors, each conditional on the others."""

    def evaluate_innovations(self, block: Block) -> Evaluation:
        """Return the errors after their correlation has been removed."""
        return self.evaluate_errors(block)

    def has_conditionals(self) -> bool:
        """Return whether ``evaluate_errors`` is available, and not only the innovations."""
        return True

    @abstractmethod
    def read_new_rows(self, X_new: TableLike | None, size: int) -> NewRows:
        """Read the rows to predict, which are ``size`` rows if the model has no predictors."""

    def leave_out(self, row: int, draw_count: int) -> LeaveOneOutFit | None:
        """Fit again without the observed row at this position; ``None`` if that is impossible.

        Raises ``UnsupportedDataError`` or ``NotConverged`` if the other rows have no posterior.
        """
        return None

    def thin_draws(self, value_count: float) -> IndexArray:
        """Return evenly spaced draws whose errors number about ``value_count`` in all."""
        row_count = len(self.response.values)
        target = int(np.clip(value_count / row_count, MIN_THINNED_DRAWS, MAX_THINNED_DRAWS))
        count = min(self.draw_count, target)
        validate_result_size(draws=count, observations=row_count, arrays=THINNED_ARRAY_COUNT)
        return np.arange(count) * self.draw_count // count


def summarize_fitted(model: FittedModel, new: TableLike | None, prob: float) -> pd.DataFrame:
    """Summarize the location in new rows, or in those of the data."""
    return label_response_scale(model.get_location(new).summarize(prob), model.design)
