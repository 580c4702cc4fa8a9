"""The variables from which a fitted model computes its location, and how they enter it."""

import re
from collections.abc import Collection, Hashable, Iterator
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
import pandas as pd

from lqspherical.data.columns import Columns
from lqspherical.data.labels import format_labels
from lqspherical.postprocessing.fitted_model import FittedModel
from lqspherical.postprocessing.location import LinearLocation, Location
from lqspherical.typing import Array, BoolArray, IndexArray


class Dependence(NamedTuple):
    """How the columns of a design matrix depend on some of the predictors.

    Attributes
    ----------
    is_changed
        Whether each column depends on them.
    is_mixed
        Whether it depends both on them and on other predictors.
    interacting
        Those other predictors.
    is_product
        Whether every such column is a function of them times a function of the others.
    """

    is_changed: BoolArray
    is_mixed: BoolArray
    interacting: list[Hashable]
    is_product: bool


@dataclass(frozen=True)
class Predictors:
    """The rows of a fitted model's data that have a response.

    Attributes
    ----------
    frame
        The predictors, indexed by position.
    data
        The same rows of every known column, including those that the model does not use.
    weights
        Each row's survey weight.
    columns
        The design's columns if the location is Xβ, and otherwise ``None``.
    location
        The location in the data's rows.
    """

    frame: pd.DataFrame
    data: pd.DataFrame
    weights: Array
    columns: Columns | None
    location: Location

    @classmethod
    def read(cls, model: FittedModel) -> Self:
        frame = model.get_predictors().reset_index(drop=True)
        if frame.columns.empty:
            raise ValueError(
                "The model has no predictors. In your own PyMC model, each must be a pm.Data; for "
                "Bambi, use bambi.interpret."
            )
        design = model.design
        data = frame
        weights = np.ones(len(frame))
        is_observed = np.full(len(frame), True)
        if design is not None and len(design.y) == len(frame):
            is_observed = design.is_observed
            if design.weights is not None:
                weights = design.weights
            if design.frame is not None:
                others = design.frame.drop(columns=frame.columns, errors="ignore")
                data = pd.concat([frame, others.reset_index(drop=True)], axis=1)

        location = model.get_location()
        columns = design.columns if design and isinstance(location, LinearLocation) else None
        return cls(frame[is_observed], data[is_observed], weights[is_observed], columns, location)

    def validate_predictor(self, variable: Hashable, argument: str) -> None:
        if not isinstance(variable, Hashable) or variable not in self.frame.columns:
            raise ValueError(
                f"{argument} names {variable!r}, which is not among the model's predictors, "
                f"{format_labels(self.frame.columns)}."
            )

    def get_column(self, variable: Hashable, argument: str) -> pd.Series:
        """Return a complete column of the data, which need not be a predictor."""
        if not isinstance(variable, Hashable) or variable not in self.data.columns:
            raise ValueError(
                f"{argument} names {variable!r}, which is not among the data's columns, "
                f"{format_labels(self.data.columns)}."
            )
        column = self.data[variable]
        if column.isna().any():
            raise ValueError(
                f"{argument} names {variable!r}, which has no value in {column.isna().sum():,} of "
                f"the {len(column):,} rows. Fill those in, with a label such as 'unknown'."
            )
        return column

    def is_factor(self, variable: Hashable) -> bool:
        """Return whether a column holds labels, or the formula treats it so."""
        column = self.data[variable]
        is_quantity = column.dtype.kind in "iufmM" or isinstance(column.dtype, pd.PeriodDtype)
        if column.dtype == object:
            is_quantity = pd.api.types.infer_dtype(column) not in ("string", "boolean", "mixed")
        return not is_quantity or self._find_formula_levels(variable) is not None

    def get_levels(self, variable: Hashable) -> pd.Index:
        """Return a column's distinct values, in the formula's order if it has one."""
        observed = pd.Index(pd.factorize(self.data[variable], sort=True)[1].tolist())
        declared = self._find_formula_levels(variable)
        if declared is None:
            return observed.rename(variable)
        return observed[np.argsort(declared.get_indexer(observed), kind="stable")].rename(variable)

    def analyze_dependence(self, variables: Collection[Hashable]) -> Dependence:
        """Find how the columns of ``location.as_matrix`` depend on these variables."""
        column_count = self.location.column_count
        others = [name for name in self.frame.columns if name not in variables]
        if self.columns is None:
            everything = np.full(column_count, True)
            return Dependence(everything, everything, others, is_product=False)

        is_changed = np.full(column_count, False)
        is_mixed = np.full(column_count, False)
        interacting: set[Hashable] = set()
        is_product = True
        for positions, factors in self._list_term_factors(self.columns):
            used = set().union(*factors)
            if used.isdisjoint(variables):
                continue
            interacting |= used
            is_changed[positions] = True
            is_mixed[positions] = not used.isdisjoint(others)
            is_product &= all(x.isdisjoint(variables) or x.isdisjoint(others) for x in factors)
        return Dependence(is_changed, is_mixed, [x for x in others if x in interacting], is_product)

    @staticmethod
    def _list_term_factors(columns: Columns) -> Iterator[tuple[IndexArray, list[set[Hashable]]]]:
        """Yield the positions of each term's columns, and the variables of each of its factors."""
        formula = columns.formula
        if formula is None:
            yield from ((positions, [{name}]) for name, positions in columns.terms.items())
            return
        positions = columns.names.get_indexer(formula.table.columns)
        for term, indices in formula.spec.term_indices.items():
            expressions = [formula.expression.with_code(factor.expr) for factor in term.factors]
            yield positions[indices], [set(x.columns.values()) for x in expressions]

    def _find_formula_levels(self, variable: Hashable) -> pd.Index | None:
        formula = self.columns.formula if self.columns else None
        if formula is None:
            return None
        aliases = [alias for alias, name in formula.expression.columns.items() if name == variable]
        for code, (_, state) in formula.spec.encoder_state.items():
            is_variable = any(re.match(rf"{x}$|C\({x}\s*[,)]", code) for x in aliases)
            if is_variable and "categories" in state:
                return pd.Index(list(state["categories"]))
        return None
