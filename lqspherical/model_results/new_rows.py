"""Appending new rows to the data of a model's graphs."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pytensor.tensor as pt
import xarray as xr
from pymc.model.core import BaseModel
from pytensor.graph.traversal import ancestors, toposort
from pytensor.tensor.subtensor import AdvancedSubtensor, get_idx_list

from lqspherical.data.design import Columns, get_row_labels
from lqspherical.data.labels import flatten_labels, format_labels
from lqspherical.data.roles import ROLES_VARIABLE
from lqspherical.data.tables import Table, validate_same_rows
from lqspherical.graph.variables import find_free_variables
from lqspherical.model_results.evaluation import GraphEvaluator, match_matrix_product
from lqspherical.numerics.graphs import Tensor, evaluate
from lqspherical.postprocessing.linear_model import MISSING_NEW_ROWS_REMEDY
from lqspherical.typing import Array, TableLike

#: Appending rows may change the order of a sum, but not its first nine digits.
UNCHANGED_TOLERANCE = 1e-9
_NOT_EXTENSIBLE = (
    "The model cannot be extended to new rows. Every array with a row for each observation must "
    "be a pm.Data."
)


class ExtendedGraphs(NamedTuple):
    """Graphs over the observed rows and then the new ones, which are labelled ``new_rows``."""

    graphs: list[Tensor]
    new_rows: pd.Index


@dataclass(frozen=True)
class RowAppender:
    """Extends the graphs of ``model``, which has ``row_count`` observations.

    ``original`` is the user's model, whose data know their columns; ``model`` may be a rewritten
    copy of it.
    """

    model: BaseModel
    original: BaseModel
    posterior: xr.Dataset
    row_count: int

    def append_rows(
        self, graphs: list[Tensor], rows: TableLike | None, name: str, size: int
    ) -> ExtendedGraphs:
        """Append ``rows``, the argument ``name``; or ``size`` rows, if no data vary by row."""
        tables = _read_tables(self.find_row_data(graphs), rows, name)
        labels = pd.RangeIndex(size)
        if tables:
            labels = get_row_labels(next(iter(tables.values())).index)
        replacements = {
            self.model[key]: _append_to_data(self.model[key], table, name)
            for key, table in tables.items()
        }
        extended = _rebuild_graphs(self.model, graphs, replacements)
        self._validate_group_indexes(extended, list(replacements.values()), name)
        self._validate_extension(graphs, extended, self.row_count + len(labels))
        return ExtendedGraphs(extended, labels)

    def slice_new_rows(self, graph: Tensor, new_row_count: int) -> Tensor:
        """Return the new rows of an extended vector, which may have one value for all rows."""
        product = match_matrix_product(self.model, graph)
        if product:
            return pt.dot(product.matrix[self.row_count :], product.variable)
        if all(graph.type.broadcastable):
            return graph
        return (graph + pt.zeros(self.row_count + new_row_count))[self.row_count :]

    def find_row_data(self, graphs: Sequence[Tensor]) -> dict[str, Columns]:
        """Return the reader of each of these graphs' data that has a row for every observation."""
        used = set(ancestors(graphs, blockers=self.model.free_RVs))
        return {
            data.name: self._get_columns(data)
            for data in self.model.data_vars
            if data in used and not data.name.endswith(ROLES_VARIABLE)
            if evaluate(data).shape[:1] == (self.row_count,)
        }

    def _get_columns(self, data: Tensor) -> Columns:
        columns = getattr(self.original[data.name], "columns", None)
        if columns:
            return columns
        if data.ndim == 1:
            return Columns(pd.Index([data.name]))
        dims = self.model.named_vars_to_dims.get(data.name, ())
        names = self.model.coords.get(dims[1]) if len(dims) == 2 else None
        if names is None:
            return Columns(pd.RangeIndex(evaluate(data)[0].size))
        return Columns(flatten_labels(pd.Index(names)))

    @np.errstate(all="ignore")
    def _evaluate_first_draw(self, graphs: list[Tensor]) -> list[Array]:
        first_draw = self.posterior.isel(chain=[0], draw=[0])
        return [value[0] for value in GraphEvaluator(self.model, first_draw, graphs)(slice(1))]

    def _validate_group_indexes(self, graphs: list[Tensor], data: list[Tensor], name: str) -> None:
        """Reject an index of a group that the model lacks. NumPy would read −1 as the last one."""
        for node in toposort(graphs, blockers=self.model.free_RVs):
            if not isinstance(node.op, AdvancedSubtensor):
                continue
            for axis, index in enumerate(get_idx_list(node.inputs, node.op.idx_list)):
                if isinstance(index, slice) or index.dtype == "bool" or index.ndim == 0:
                    continue
                sources = [x.name for x in data if x in ancestors([index])]
                if not sources or find_free_variables(self.model, [index]):
                    continue
                old_groups, new_groups = np.split(evaluate(index), [self.row_count])
                group_count = self._evaluate_first_draw([node.inputs[0]])[0].shape[axis]
                lowest = -group_count if old_groups.min() < 0 else 0
                unknown = np.unique(new_groups[(new_groups < lowest) | (new_groups >= group_count)])
                if len(unknown):
                    raise ValueError(
                        f"{name} has a new group: {format_labels(sources)} gives the index "
                        f"{format_labels(unknown)}, but the model's groups are 0 to "
                        f"{group_count - 1}. To predict for a new group, give the model one more "
                        "group with no observations and sample it again, or use Bambi with "
                        "lq.bambi_family."
                    )

    def _validate_extension(
        self, graphs: list[Tensor], extended: list[Tensor], length: int
    ) -> None:
        """The new rows must reach every graph, and must not change its observed rows."""
        old_values = self._evaluate_first_draw(graphs)
        try:
            new_values = self._evaluate_first_draw(extended)
        except (ValueError, AssertionError, IndexError) as error:
            # The same draws have just served the original graphs, so this is a mismatch of shapes
            # inside PyTensor or NumPy.
            raise ValueError(_NOT_EXTENSIBLE) from error
        for old, new in zip(old_values, new_values, strict=True):
            if old.size > 1 and set(new.shape) != {length}:
                raise ValueError(_NOT_EXTENSIBLE)
            observed_part = new[(slice(self.row_count),) * new.ndim]
            tolerance = UNCHANGED_TOLERANCE * np.abs(old).max()
            if not np.allclose(observed_part, old, rtol=UNCHANGED_TOLERANCE, atol=tolerance):
                raise ValueError(
                    "New rows change the model for the observed ones, as centering in the graph "
                    "does."
                )
            if new.ndim == 2 and np.triu(new, 1).any():
                raise ValueError("Prediction needs a lower-triangular A.")


def is_keyed_by_data(rows: Any, key: str, columns: Columns) -> bool:
    """Return whether ``rows[key]`` is the new rows of that data, and not a formula's column."""
    if not (isinstance(rows, Mapping) and key in rows):
        return False
    return not columns.formula or isinstance(rows[key], Mapping) or np.ndim(rows[key]) == 2


def _read_tables(readers: dict[str, Columns], rows: Any, name: str) -> dict[str, Table]:
    if rows is None and readers:
        raise ValueError(
            f"{name} is needed, with new rows for {format_labels(list(readers))}. "
            f"{MISSING_NEW_ROWS_REMEDY}"
        )
    if rows is None:
        return {}
    if not readers:
        raise ValueError(
            f"{name} is given, but the model holds no predictors in pm.Data. For a sample alone, "
            "leave it out; for Bambi, use the Bambi model's own predict."
        )

    if all(is_keyed_by_data(rows, key, columns) for key, columns in readers.items()):
        tables = {
            key: columns.read(_name_vector(rows[key], columns), name)
            for key, columns in readers.items()
        }
        validate_same_rows(**{f"{name}[{key!r}]": table.values for key, table in tables.items()})
        labelled = [key for key in readers if hasattr(rows[key], "iloc")]
        validate_same_rows(**{f"{name}[{key!r}]": rows[key] for key in labelled})
        return tables

    is_table = isinstance(rows, Mapping | pd.Series) or hasattr(rows, "columns")
    if len(readers) > 1 and not (is_table and _can_share_table(list(readers.values()))):
        raise ValueError(f"{name} must be a dict with the keys {format_labels(sorted(readers))}.")
    return {key: columns.read(rows, name) for key, columns in readers.items()}


def _can_share_table(readers: list[Columns]) -> bool:
    """Each must select its columns by name, and no name may stand for two things (X and log X)."""
    plain = [columns.names for columns in readers if not columns.formula]
    names = [name for index in plain for name in index]
    has_names = not any(isinstance(index, pd.RangeIndex) for index in plain)
    return has_names and len(set(names)) == len(names)


def _name_vector(values: Any, columns: Columns) -> Any:
    """A vector that is given under its data's name needs no name of its own."""
    is_vector = not isinstance(values, Mapping) and np.ndim(values) <= 1
    if is_vector and not columns.formula and len(columns.names) == 1:
        return pd.Series(values).to_frame(columns.names[0])
    return values


def _append_to_data(data: Tensor, table: Table, name: str) -> Tensor:
    old = evaluate(data)
    new = table.values.reshape(-1, *old.shape[1:])
    if old.dtype.kind != "f" and np.any(new % 1):
        raise ValueError(
            f"{data.name} holds integers, but {name} has fractions. Make it float in pm.Data."
        )
    # Small or unsigned integers would overflow.
    dtype = old.dtype if np.all(new.astype(old.dtype) == new) else np.int64
    return pt.constant(np.concatenate([old, new]).astype(dtype), name=data.name)


def _rebuild_graphs(
    model: BaseModel, graphs: list[Tensor], replacements: dict[Tensor, Tensor]
) -> list[Tensor]:
    """Like ``graph_replace``, but static shapes may change, and free variables are kept."""
    rebuilt = dict(replacements)
    for node in toposort(graphs, blockers=model.free_RVs):
        if not any(x in rebuilt for x in node.inputs):
            continue
        try:
            outputs = node.op.make_node(*(rebuilt.get(x, x) for x in node.inputs)).outputs
        except (TypeError, ValueError) as error:  # PyTensor's, for static shapes that differ
            raise ValueError(_NOT_EXTENSIBLE) from error
        rebuilt.update(zip(node.outputs, outputs, strict=True))
    return [rebuilt.get(graph, graph) for graph in graphs]
