"""The ``FittedModel`` of a PyMC model and its draws."""

from collections.abc import Callable
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import pytensor.tensor as pt
import xarray as xr
from pymc.model.core import BaseModel

from lqspherical.data.arguments import validate_result_size
from lqspherical.data.design import Design
from lqspherical.data.results import read_posterior, strip_model_prefix
from lqspherical.error_models.base import ErrorScales
from lqspherical.exceptions import UnsupportedDataError
from lqspherical.model_results.evaluation import (
    GraphEvaluator,
    compile_shared_function,
    count_draws,
    match_matrix_product,
    read_rv_draws,
)
from lqspherical.model_results.new_rows import RowAppender, is_keyed_by_data
from lqspherical.model_results.observed_term import ErrorEvaluator, ObservedTerm, SphericalTerm
from lqspherical.norms import AR1, Linear, Lq, PanelAR1
from lqspherical.numerics.draw_blocks import Block
from lqspherical.numerics.graphs import Tensor, evaluate, get_fixed_value, is_fixed
from lqspherical.postprocessing.coefficients import Coefficients
from lqspherical.postprocessing.fitted_model import Evaluation, FittedModel, NewRows
from lqspherical.postprocessing.location import LinearLocation, Location, SampledLocation
from lqspherical.postprocessing.provenance import ModelDescription, validate_provenance
from lqspherical.postprocessing.response import Response
from lqspherical.postprocessing.stored_draws import read_tail_indexes
from lqspherical.typing import Array, Draws, IndexArray, TableLike

type ErrorSampler = Callable[[Block, np.random.Generator], Array]


class GraphFittedModel(FittedModel):
    """The observed ``term`` of ``model``, at draws that are not known to be of another model."""

    def __init__(self, idata: Draws, model: BaseModel, term: ObservedTerm) -> None:
        self.term = term
        self._model = model
        self._idata = idata
        self._posterior = read_posterior(idata)
        self._appender = RowAppender(term.model, model, self._posterior, len(term.values))

        constants = read_constants(model)
        q = term.get_exponent()
        if q is not None and is_fixed(q):
            prefix = term.name.removesuffix(strip_model_prefix(term.name))
            constants.setdefault(prefix + "q", xr.DataArray(evaluate(q)))
        variable_names = [rv.name for rv in model.unobserved_RVs]
        validate_provenance(
            idata, ModelDescription(term.name, term.values, constants, variable_names)
        )

    @cached_property
    def design(self) -> Design | None:
        observed = self.term.values[~np.isnan(self.term.values)]
        designs = find_designs(self._model).values()
        return next((x for x in designs if np.array_equal(x.observed[0], observed)), None)

    @cached_property
    def response(self) -> Response:
        term = self.term
        dims = term.model.named_vars_to_dims.get(term.name, ())
        dim = dims[0] if len(dims) == 1 and dims[0] else f"{term.name}_dim_0"
        labels = term.model.coords.get(dim)
        rows = pd.RangeIndex(len(term.values)) if labels is None else pd.Index(np.array(labels))
        return Response(term.name, term.values, rows, self.design, dim, term.get_coarsening())

    @property
    def draw_count(self) -> int:
        return count_draws(self._posterior)

    @cached_property
    def tail_index(self) -> float:
        return read_tail_indexes(self._idata).min()

    @property
    def scale_tail_index(self) -> float:
        return read_tail_indexes(self._idata).max()

    @property
    def values_per_draw(self) -> int:
        return self.term.values_per_draw

    @property
    def has_correlated_errors(self) -> bool:
        return self._correlated_term is not None

    def has_conditionals(self) -> bool:
        term = self._correlated_term
        return term is None or get_fixed_value(term.likelihood.q) == 2

    def get_predictors(self) -> pd.DataFrame:
        predictors = pd.DataFrame(index=pd.RangeIndex(len(self.term.values)))
        for name, columns in self._appender.find_row_data([self.term.mu]).items():
            data = self._model[name]
            if columns.formula and self.design and self.design.frame is not None:
                frame = self.design.frame[list(columns.variables)]
            else:
                frame = pd.DataFrame(
                    evaluate(data).reshape(len(predictors), -1), None, columns.names
                )
            predictors[frame.columns] = frame.reset_index(drop=True)
        return predictors

    def get_location(self, new: TableLike | None = None, name: str = "new") -> Location:
        if new is None:
            return self._build_location(self.term.mu, self.response.rows)
        [mu], rows = self._appender.append_rows([self.term.mu], new, name, size=1)
        return self._build_location(self._appender.slice_new_rows(mu, len(rows)), rows)

    def evaluate_errors(self, block: Block) -> Evaluation:
        return self._error_evaluator(block)

    def evaluate_innovations(self, block: Block) -> Evaluation:
        return self._innovation_evaluator(block)

    def read_new_rows(self, X_new: TableLike | None, size: int) -> NewRows:
        graphs = [self.term.mu, *self.term.get_row_parameters()]
        [mu, *parameters], rows = self._appender.append_rows(graphs, X_new, "X_new", size)
        location = self._build_location(self._appender.slice_new_rows(mu, len(rows)), rows)
        term = self._correlated_term
        if term is None:
            sampler = self._build_independent_sampler(parameters, len(rows))
            return NewRows(location, sampler, self.values_per_draw)

        norm = term.norm
        if isinstance(norm, PanelAR1):
            norm, steps_ahead = self._continue_series(norm, X_new)
        else:
            steps_ahead = self._find_steps_ahead(term, X_new, len(rows))
        validate_result_size(draws=self.draw_count, steps=int(steps_ahead.max()))
        length = len(term.values) + int(steps_ahead.max())
        values_per_draw = length**2 if isinstance(term.norm, Linear) else length
        forecaster = self._build_forecaster(term, norm, parameters, steps_ahead)
        return NewRows(location, forecaster, values_per_draw)

    @property
    def _correlated_term(self) -> SphericalTerm | None:
        if isinstance(self.term, SphericalTerm) and not self.term.norm.separable:
            return self.term
        return None

    @cached_property
    def _error_evaluator(self) -> ErrorEvaluator:
        return self.term.build_error_evaluator(self._posterior)

    @cached_property
    def _innovation_evaluator(self) -> ErrorEvaluator:
        if self._correlated_term is None:
            return self._error_evaluator
        return self._correlated_term.build_innovation_evaluator(self._posterior)

    def _build_location(self, mu: Tensor, rows: pd.Index) -> Location:
        model = self.term.model
        product = match_matrix_product(model, mu)
        if product:
            draws = read_rv_draws(model, self._posterior, product.variable)
            names = pd.RangeIndex(draws.shape[1])
            coefficients = Coefficients(names, lambda: draws[:, None], tail_index=self.tail_index)
            return LinearLocation(rows, product.matrix, coefficients)
        evaluator = GraphEvaluator(model, self._posterior, [mu])
        return SampledLocation(
            rows,
            lambda block: evaluator.evaluate_rows(block)[0],
            draw_count=self.draw_count,
            values_per_draw=len(self.term.values) + len(rows),
            tail_index=self.tail_index,
        )

    def _build_independent_sampler(self, parameters: list[Tensor], size: int) -> ErrorSampler:
        graphs = self.term.build_scale_graphs(parameters)
        graphs = [self._appender.slice_new_rows(graph, size) for graph in graphs]
        evaluator = GraphEvaluator(self.term.model, self._posterior, graphs)
        evaluate_errors = self._error_evaluator

        def draw_errors(block: Block, rng: np.random.Generator) -> Array:
            errors = evaluate_errors(block).errors
            scales = ErrorScales(*evaluator.evaluate_rows(block)) if graphs else errors.scales
            return errors.draw_errors(rng, size, scales)

        return draw_errors

    def _build_forecaster(
        self, term: SphericalTerm, norm: Lq, parameters: list[Tensor], steps_ahead: IndexArray
    ) -> ErrorSampler:
        """New innovations continue the observed ones, and the norm turns them into errors."""
        evaluator = GraphEvaluator(
            term.model, self._posterior, [term.likelihood.errors, *parameters]
        )
        evaluate_innovations = self._innovation_evaluator
        series = pt.dmatrices("errors", "innovations", "new_innovations")
        batches = [pt.tensor(dtype=x.dtype, shape=(None, *x.type.shape)) for x in parameters]
        graph = norm.with_parameters(batches).forecast(*series)
        forecast = compile_shared_function([*series, *batches], [graph])

        def draw_errors(block: Block, rng: np.random.Generator) -> Array:
            errors, *parameter_values = evaluator(block)
            innovations = evaluate_innovations(block).errors
            new_innovations = innovations.draw_errors(rng, int(steps_ahead.max()))
            [path] = forecast(errors, innovations.whitened, new_innovations, *parameter_values)
            return path[:, steps_ahead - 1]

        return draw_errors

    def _continue_series(self, norm: PanelAR1, X_new: Any) -> tuple[PanelAR1, IndexArray]:
        """Return the norm with every step up to the new rows, and their positions among those."""
        design = self.design
        if design is None or design.columns is None or design.panel is None:
            raise ValueError(
                "Forecasts under PanelAR1 need lq.blocks.predictors(design), with a design from "
                "lq.read_design(..., group=)."
            )
        rows = X_new["X"] if is_keyed_by_data(X_new, "X", design.columns) else X_new
        groups, steps = design.panel.locate_new_rows(design.columns.frame(rows, "X_new"), X_new)
        validate_result_size(draws=self.draw_count, steps=int(steps.max()))
        return replace(norm, groups=design.panel.groups.codes).append_steps(groups, steps)

    def _find_steps_ahead(self, term: SphericalTerm, X_new: Any, size: int) -> IndexArray:
        """Return how many steps after the last observed row each new row lies."""
        design = self.design
        consecutive = np.arange(1, size + 1)
        if design is None or design.columns is None or X_new is None:
            return consecutive
        if is_keyed_by_data(X_new, "X", design.columns):
            X_new = X_new["X"]
        if isinstance(term.norm, AR1):
            return design.steps_ahead(X_new)
        try:
            design.require_consecutive()
        except UnsupportedDataError:  # a matrix may correlate rows that are not a time series
            return consecutive
        if not np.array_equal(design.steps_ahead(X_new), consecutive):
            raise ValueError(
                "Under your own matrix A, X_new must hold every step after the last row, in order, "
                "up to the last one to predict."
            )
        return consecutive


def find_designs(model: BaseModel) -> dict[str, Design]:
    """Return the design behind each of the model's matrices of predictors that has one."""
    return {data.name: data.design for data in model.data_vars if getattr(data, "design", None)}


def read_constants(model: BaseModel) -> dict[str, xr.DataArray]:
    """Return the model's data, with the labels of a matrix's columns."""
    constants = {}
    for data in model.data_vars:
        values = evaluate(data)
        dims = model.named_vars_to_dims.get(data.name, ())
        labels = model.coords.get(dims[1]) if len(dims) == 2 else None
        if labels is None:
            constants[data.name] = xr.DataArray(values)
        else:
            constants[data.name] = xr.DataArray(values, {dims[1]: list(labels)}, ("", dims[1]))
    return constants
