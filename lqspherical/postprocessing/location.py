"""The posterior of the location μ, such as Xβ, in a set of rows."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from lqspherical.numerics.draw_blocks import Block, map_draw_blocks
from lqspherical.postprocessing.coefficients import Coefficients
from lqspherical.postprocessing.table import build_table, summarize_draws
from lqspherical.typing import Array


@dataclass(frozen=True)
class Location(ABC):
    """μ in the rows that are labelled ``rows``."""

    rows: pd.Index

    @abstractmethod
    def evaluate(self, block: Block) -> Array:
        """Return μ with the shape (draw, row), or (draw, 1) if all rows share it."""

    @abstractmethod
    def summarize(self, prob: float) -> pd.DataFrame:
        """Return the summary table, with a row for each row."""

    @property
    @abstractmethod
    def column_count(self) -> int:
        """The number of columns of ``as_matrix``."""

    @abstractmethod
    def as_matrix(self) -> Array:
        """Return a matrix whose rows stand for those of μ, and combine linearly as they do."""

    @abstractmethod
    def get_column_ranges(self) -> Array:
        """Return the range of each column of ``as_matrix``, or a typical one for all."""

    @abstractmethod
    def summarize_rows(
        self, matrix: Array, index: pd.Index, prob: float, *, is_mean: bool = False
    ) -> pd.DataFrame:
        """Summarize linear combinations of rows of ``as_matrix``.

        ``is_mean`` says that they are averages of μ, which must increase with the quantile level.
        """


@dataclass(frozen=True)
class LinearLocation(Location):
    """μ = ``matrix``·β."""

    matrix: Array
    coefficients: Coefficients

    def evaluate(self, block: Block) -> Array:
        return self.coefficients.draws[block, 0] @ self._columns

    def summarize(self, prob: float) -> pd.DataFrame:
        return self.summarize_rows(self.matrix, self.rows, prob, is_mean=True)

    @property
    def column_count(self) -> int:
        return self.matrix.shape[1]

    def as_matrix(self) -> Array:
        return self.matrix

    def get_column_ranges(self) -> Array:
        return np.ptp(self.matrix, axis=0)

    def summarize_rows(
        self, matrix: Array, index: pd.Index, prob: float, *, is_mean: bool = False
    ) -> pd.DataFrame:
        return self.coefficients.summarize_linear(matrix, index, prob, sort_levels=is_mean)

    @cached_property
    def _columns(self) -> Array:
        return np.ascontiguousarray(self.matrix.T)


@dataclass(frozen=True)
class SampledLocation(Location):
    """Any other μ, which ``function`` computes from a block of the draws."""

    function: Callable[[Block], Array]
    draw_count: int
    values_per_draw: int
    tail_index: float

    def evaluate(self, block: Block) -> Array:
        return self.function(block)

    def summarize(self, prob: float) -> pd.DataFrame:
        draws = self._evaluate_all()
        summary = summarize_draws(draws.T[None], prob)
        summary = summary.select_rows(np.arange(len(self.rows)) % draws.shape[1])
        return build_table(summary, self.rows, tail_index=self.tail_index)

    @property
    def column_count(self) -> int:
        return self.draw_count

    def as_matrix(self) -> Array:
        return np.broadcast_to(self._evaluate_all().T, (len(self.rows), self.draw_count))

    def get_column_ranges(self) -> Array:
        return np.ptp(self.function(slice(1)), axis=1)

    def summarize_rows(
        self, matrix: Array, index: pd.Index, prob: float, *, is_mean: bool = False
    ) -> pd.DataFrame:
        return build_table(summarize_draws(matrix, prob), index, tail_index=self.tail_index)

    def _evaluate_all(self) -> Array:
        return map_draw_blocks(
            self.function,
            draw_count=self.draw_count,
            column_count=self.function(slice(1)).shape[1],
            values_per_draw=self.values_per_draw,
        )
