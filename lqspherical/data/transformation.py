"""A formula's response as a function of the raw response: its values, direction and Jacobian."""

from collections.abc import Collection, Hashable
from dataclasses import dataclass
from typing import NoReturn

import numpy as np
import pandas as pd

from lqspherical.data.formula import Terms
from lqspherical.data.labels import format_labels
from lqspherical.exceptions import UnsupportedDataError
from lqspherical.typing import Array

#: The first difference step, relative to the value. It is near the cube root of the machine
#: epsilon, which minimizes the error of a central difference.
RELATIVE_STEP = 1e-5
#: The later steps, relative to the range of the raw response, down to its rounding error.
RANGE_STEPS = tuple(10.0**-exponent for exponent in range(2, 15))
#: A change below this fraction of the value has under seven correct digits. A tuning value.
MIN_RELATIVE_CHANGE = 1e-9
#: If the one-sided differences agree to this fraction, their mean has about its square as error.
LINEARITY_TOLERANCE = 1e-4
#: Derivatives with respect to two columns are equal within this fraction. A tuning value.
DERIVATIVE_TOLERANCE = 1e-5


@dataclass(frozen=True, eq=False)
class ResponseTransformation:
    """A computed response such as ``np.log(y)``, on rows whose response is not missing.

    Attributes
    ----------
    terms
        The left side of the formula.
    columns
        Its input columns in these rows, under their aliases.
    rows
        The labels of these rows.
    raw_aliases
        The candidates for the raw response: the numeric columns that are not also predictors.
    """

    terms: Terms
    columns: pd.DataFrame
    rows: pd.Index
    raw_aliases: list[str]

    @classmethod
    def from_rows(
        cls, terms: Terms, rows: pd.DataFrame, predictors: Collection[Hashable]
    ) -> ResponseTransformation:
        labels = terms.expression.columns
        aliases = [alias for alias in labels if labels[alias] not in predictors] or list(labels)
        raw_aliases = [alias for alias in aliases if terms.data[alias].dtype.kind == "f"]
        return cls(terms, terms.select_columns(rows, "data"), rows.index, raw_aliases)

    @property
    def raw_values(self) -> Array:
        """The values of the first candidate for the raw response."""
        return self.columns[self.raw_aliases[0]].to_numpy(float)

    def evaluate(self, raw_values: Array, alias: str | None = None) -> Array:
        """Evaluate the response with ``raw_values`` in place of the raw response."""
        columns = self.columns.assign(**{alias or self.raw_aliases[0]: raw_values})
        return self.terms.evaluate(columns)[:, 0]

    def compute_directions(self, purpose: str) -> Array:
        """Compute +1 in the rows where the response increases with the raw response, or -1.

        ``purpose`` starts the message of an error.
        """
        self._validate_row_wise(purpose)
        if len(self.raw_aliases) > 1:
            self._raise_ambiguous(purpose)
        raw_values = self.raw_values
        step = RELATIVE_STEP * np.where(raw_values == 0, np.ptp(raw_values) or 1, abs(raw_values))
        values = self.evaluate(raw_values)
        with np.errstate(invalid="ignore"):
            forward = self.evaluate(raw_values + step) - values
            backward = values - self.evaluate(raw_values - step)
        directions = np.sign(np.where(np.isnan(forward), backward, forward))
        is_defined = np.isfinite(values) & ~np.isnan(directions)
        if (directions[is_defined] == 0).any() or not is_defined.any():
            rows = format_labels(self.rows[~is_defined | (directions == 0)])
            self._raise(purpose, f"it is flat or undefined in rows {rows}")
        self._validate_monotonic(directions[is_defined], purpose)
        return np.where(is_defined, directions, directions[is_defined][0])

    def compute_log_jacobian(self) -> Array:
        """Compute log |d response / d raw response| in each row.

        With several candidates for the raw response, as in ``I(y - x)``, all must give one result.
        """
        purpose = "A density cannot be converted to the scale of the data"
        self._validate_row_wise(purpose)
        derivatives = np.array([self._differentiate(alias) for alias in self.raw_aliases])
        magnitudes = np.abs(derivatives)
        if not np.allclose(
            magnitudes, magnitudes[0], rtol=DERIVATIVE_TOLERANCE, atol=0, equal_nan=True
        ):
            self._raise_ambiguous(purpose)
        is_undefined = np.isnan(derivatives[0])
        if is_undefined.any():
            rows = format_labels(self.rows[is_undefined])
            self._raise(purpose, f"it is flat or has no derivative in rows {rows}")
        self._validate_monotonic(np.sign(derivatives[0]), purpose)
        return np.log(magnitudes[0])

    def _differentiate(self, alias: str) -> Array:
        """Central differences, at each row's first step over which the function is linear."""
        x = self.columns[alias].to_numpy(float)
        values = self.evaluate(x, alias)
        min_change = MIN_RELATIVE_CHANGE * np.maximum(np.abs(values), np.median(np.abs(values)))
        data_range = np.ptp(x) or 1.0
        steps = [RELATIVE_STEP * np.abs(x), *(data_range * step for step in RANGE_STEPS)]
        derivatives = np.full(len(x), np.nan)
        for step in steps:
            above = x + step
            below = x - step
            with np.errstate(all="ignore"):
                forward = (self.evaluate(above, alias) - values) / (above - x)
                backward = (self.evaluate(below, alias) - values) / (below - x)
                is_resolved = np.abs(forward) * step > min_change
                is_linear = np.abs(forward - backward) < LINEARITY_TOLERANCE * np.abs(forward)
                is_accepted = np.isnan(derivatives) & is_linear & is_resolved
                derivatives[is_accepted] = (forward + backward)[is_accepted] / 2
            if not np.isnan(derivatives).any():
                break
        return derivatives

    def _validate_row_wise(self, purpose: str) -> None:
        if not self.raw_aliases:
            self._raise(purpose, "it is not a function of a numeric column")
        values = np.ma.masked_invalid(self.terms.table.values[:, 0])
        for position in {values.argmin(), values.argmax()}:
            row = self.terms.data.iloc[[position]]
            if self.terms.find_row_dependent_term(row, self.terms.evaluate(row)):
                self._raise(
                    purpose,
                    "its value in one row depends on the other rows, unlike center(y) or scale(y)",
                )

    def _validate_monotonic(self, directions: Array, purpose: str) -> None:
        if self.columns.shape[1] == 1 and np.ptp(directions):
            self._raise(purpose, "it increases in some rows and decreases in others")

    def _raise_ambiguous(self, purpose: str) -> NoReturn:
        labels = [self.terms.expression.columns[alias] for alias in self.raw_aliases]
        self._raise(purpose, f"any of {format_labels(labels)} could be the raw response")

    def _raise(self, purpose: str, cause: str) -> NoReturn:
        raise UnsupportedDataError(
            f"{purpose} for the response {self.terms.table.columns[0]}, because {cause}. To work "
            "on its own scale, compute it as a column, and use that as the response."
        )
