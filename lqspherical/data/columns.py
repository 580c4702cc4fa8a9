"""The columns of a design matrix, and the conversion of new rows to them."""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass

import numpy as np
import pandas as pd

from lqspherical.data.containers import as_frame
from lqspherical.data.formula import Terms
from lqspherical.data.labels import flatten_labels, format_labels
from lqspherical.data.tables import Table, read_table
from lqspherical.typing import IndexArray, TableLike


@dataclass(frozen=True)
class Columns:
    """The columns of a matrix. New rows get them by a formula, by name, or by position."""

    names: pd.Index
    formula: Terms | None = None

    @property
    def variables(self) -> list[Hashable]:
        """The labels of the data's columns from which the matrix is built."""
        if self.formula is None:
            return list(self.names)
        return list(self.formula.expression.columns.values())

    @property
    def terms(self) -> dict[Hashable, IndexArray]:
        """The positions of each term's columns. Without a formula, each column is a term."""
        if self.formula is None:
            return {name: np.array([position]) for position, name in enumerate(self.names)}
        positions = self.names.get_indexer(self.formula.table.columns)
        terms: dict[Hashable, IndexArray] = {}
        for term, indices in self.formula.spec.term_indices.items():
            code = ":".join(factor.expr for factor in term.factors)
            name = "Intercept" if code == "1" else self.formula.expression.restore_names(code)
            term_positions = positions[indices]
            if (term_positions >= 0).any():
                terms[name] = term_positions[term_positions >= 0]
        return terms

    def read(self, rows: TableLike, name: str) -> Table:
        """Build the matrix for new rows."""
        frame = self.frame(rows, name)
        if self.formula is None:
            return read_table(frame, name)
        table = self.formula.read(frame, name)
        positions = table.columns.get_indexer(self.names)
        return Table(table.values[:, positions], self.names, table.index)

    def frame(self, rows: TableLike, name: str) -> pd.DataFrame:
        """Label new rows with the data's column names. One row may be a Series or a dict."""
        has_names = self.formula is not None or not isinstance(self.names, pd.RangeIndex)
        if isinstance(rows, pd.Series) and has_names and set(self.variables) <= set(rows.index):
            rows = rows.to_frame().T.infer_objects()
        elif isinstance(rows, Mapping) and all(np.ndim(value) == 0 for value in rows.values()):
            rows = pd.DataFrame([rows])
        frame = as_frame(rows, name)
        if self.formula is not None:
            return frame

        labels = flatten_labels(frame.columns)
        missing_labels = self.names.difference(labels, sort=False)
        has_labels = not isinstance(labels, pd.RangeIndex)
        if missing_labels.empty and (has_labels or isinstance(rows, pd.DataFrame | Mapping)):
            frame = frame.set_axis(labels, axis=1)[self.names]
        elif has_labels and has_names:
            raise ValueError(
                f"{name} lacks the columns {format_labels(missing_labels)}: it has "
                f"{format_labels(labels)}."
            )
        if frame.shape[1] != len(self.names):
            raise ValueError(
                f"{name} must have a row for each new observation and {len(self.names)} columns, "
                f"but its shape is {frame.shape}."
            )
        return frame.set_axis(self.names, axis=1)
