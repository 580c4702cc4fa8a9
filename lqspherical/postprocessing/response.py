"""The observed response of a fitted model."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
import pandas as pd

from lqspherical.data.design import Design
from lqspherical.typing import Array, BoolArray

#: Widths that agree within this fraction differ only by the rounding error of the bounds.
STEP_TOLERANCE = 1e-6


class Coarsening(NamedTuple):
    """How rounding and censoring turn a latent response into the recorded one.

    Attributes
    ----------
    lower, upper
        The bounds of each latent response, which are equal where it is exactly known.
    lower_limit, upper_limit
        A response beyond a limit is recorded as that limit.
    step
        The step to which each response is rounded; 0 if none is known on this scale.
    """

    lower: Array
    upper: Array
    lower_limit: Array | float = -np.inf
    upper_limit: Array | float = np.inf
    step: Array | float = 0.0


@dataclass(frozen=True)
class Response:
    """A response vector.

    Attributes
    ----------
    name
        The name of the observed variable.
    values
        NaN where the response is missing.
    rows
        The row labels.
    design
        The design that it came from, if there is one.
    dim
        The name of the rows' dimension.
    coarsening
        ``None`` if every response is exactly known.
    """

    name: str
    values: Array
    rows: pd.Index
    design: Design | None = None
    dim: str = "obs"
    coarsening: Coarsening | None = None

    @classmethod
    def from_design(cls, design: Design) -> Self:
        coarsening = None
        if design.bounds is not None:
            coarsening = infer_coarsening(design.y, design.bounds.lower, design.bounds.upper)
        return cls(design.response, design.y, design.rows, design, coarsening=coarsening)

    @property
    def label(self) -> str:
        """The response as the formula writes it."""
        return self.design.label if self.design else self.name

    @cached_property
    def observed(self) -> BoolArray | slice:
        """The index that selects the rows whose response is not missing."""
        is_missing = np.isnan(self.values)
        return ~is_missing if is_missing.any() else slice(None)

    @property
    def observed_count(self) -> int:
        return len(self.values[self.observed])

    def coarsen(self, latent: Array) -> Array:
        """Round and censor latent responses of shape (draw, row), as the observed ones were."""
        if self.coarsening is None:
            return latent
        lower, upper, lower_limit, upper_limit, step = self.coarsening
        recorded = latent
        if np.any(step):
            step_counts = np.round((latent - self.values) / np.where(step > 0, step, 1))
            recorded = np.where(step > 0, self.values + step * step_counts, latent)
        recorded = np.clip(recorded, lower_limit, upper_limit)
        return np.where((lower < latent) & (latent < upper), self.values, recorded)


def infer_coarsening(values: Array, lower: Array, upper: Array) -> Coarsening:
    """Infer the limits and the step from the bounds, on the scale of the response.

    The extreme response is a limit if it is censored. A finite interval that is centered on its
    response is a rounding cell, and a censored row has the step that all such cells share.
    """
    is_observed = ~np.isnan(values)
    lowest = values[is_observed].min()
    highest = values[is_observed].max()
    has_lower_limit = np.isneginf(lower[values == lowest]).all()
    has_upper_limit = np.isposinf(upper[values == highest]).all()

    is_finite = np.isfinite(lower) & np.isfinite(upper)
    widths = np.where(is_finite, upper - lower, 0)
    offsets = np.where(is_finite, values - lower, 0)
    step = np.where(np.abs(2 * offsets - widths) <= STEP_TOLERANCE * widths, widths, 0)
    if is_finite.any() and np.ptp(step[is_finite]) <= STEP_TOLERANCE * step.max():
        step = np.full(len(values), step.max())
    return Coarsening(
        lower,
        upper,
        lower_limit=lowest if has_lower_limit else -np.inf,
        upper_limit=highest if has_upper_limit else np.inf,
        step=step,
    )


def label_response_scale(table: pd.DataFrame, design: Design | None) -> pd.DataFrame:
    """Head a table with the response as the formula writes it, which is the table's scale."""
    if design is None or design.label == design.response:
        return table
    return table.rename_axis(columns=design.label)
