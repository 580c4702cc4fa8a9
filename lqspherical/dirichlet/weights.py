"""The distribution of the weights that a draw of P gives to the rows.

Each observation gets an independent Exp(1) weight, times its survey weight. The observations of
one cluster share their Exp(1). This is the Bayesian bootstrap (Rubin, 1981), without its
normalization.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Self

import numpy as np
import pandas as pd

from lqspherical.data.design import Design
from lqspherical.typing import Array, BoolArray, IndexArray


@dataclass(frozen=True, eq=False)
class RowWeights:
    """The distribution of the rows' weights.

    Attributes
    ----------
    counts
        The number of observations in each row.
    survey
        The survey weight of each of those observations, scaled to a mean of one.
    cluster
        The index of each row's cluster, or ``None`` if the observations are independent.
    cluster_names
        The label of each cluster index.
    """

    counts: Array
    survey: Array
    cluster: IndexArray | None = None
    cluster_names: pd.Index = field(default_factory=lambda: pd.Index([]), repr=False)

    @classmethod
    def from_design(cls, design: Design) -> Self:
        """Return the weights that the design's counts, survey weights and clusters define."""
        counts = np.ones(len(design.y)) if design.counts is None else design.counts
        survey = np.ones(len(design.y))
        if design.weights is not None:
            survey = design.weights / design.weights.max()  # the sum must not overflow
            total = counts @ survey
            if total == 0:
                raise ValueError("No row has both a positive count and a positive weight.")
            survey *= counts.sum() / total
        if design.cluster is None:
            return cls(counts, survey)
        return cls(counts, survey, design.cluster.codes, design.cluster.labels)

    @cached_property
    def mean(self) -> Array:
        """Each row's expected weight, which is its weight in the point estimate."""
        return self.counts * self.survey

    @property
    def is_unscaled(self) -> bool:
        """Whether there are neither survey weights nor clusters."""
        return self.cluster is None and bool((self.survey == 1).all())

    @cached_property
    def is_clustered(self) -> bool:
        """Whether some cluster has more than one observation with positive weight."""
        if self.cluster is None:
            return False
        return bool(np.bincount(self.cluster, self.counts * (self.survey > 0)).max() > 1)

    @property
    def effective_row_count(self) -> float:
        """The number of equally weighted observations that would be as precise (Kish, 1965)."""
        return float(self.mean.sum() ** 2 / (self.mean @ self.survey))

    @property
    def effective_size(self) -> float:
        """The same number for the independent units, which are the clusters if there are any."""
        if self.cluster is None:
            return self.effective_row_count
        totals = np.bincount(self.cluster, self.mean)
        return float(totals.sum() ** 2 / (totals @ totals))

    def take(self, rows: IndexArray | BoolArray) -> RowWeights:
        """Return the weights of the selected rows."""
        cluster = None if self.cluster is None else self.cluster[rows]
        return RowWeights(self.counts[rows], self.survey[rows], cluster, self.cluster_names)

    def merge_duplicates(self, values: Array) -> tuple[IndexArray, RowWeights]:
        """Return the positions of the distinct rows of ``values``, and their weights.

        Rows of zero weight are dropped. Equal rows with the same survey weight and cluster are
        merged, and their counts are added.
        """
        keys = []
        if np.ptp(self.survey) > 0:
            keys.append(self.survey)
        if self.cluster is not None:
            keys.append(self.cluster.astype(float))
        if keys:
            values = np.column_stack([values, *keys])
        positions, counts = find_distinct_rows(values, self.counts * (self.survey > 0))
        return positions, replace(self.take(positions), counts=counts)

    def draw(self, rng: np.random.Generator, size: int) -> Array:
        """Draw weights over (draw, row), whose expectation is ``mean``."""
        if self.cluster is not None:
            cluster_weights = rng.standard_exponential((size, len(self.cluster_names)))
            return cluster_weights.take(self.cluster, axis=1) * self.mean
        weights = rng.standard_exponential((size, len(self.counts)))
        repeated = self._repeated_rows
        weights[:, repeated] += rng.standard_gamma(self.counts[repeated] - 1, (size, len(repeated)))
        if self._multipliers is not None:
            weights *= self._multipliers
        return weights

    @cached_property
    def _repeated_rows(self) -> IndexArray:
        return np.flatnonzero(self.counts > 1)

    @cached_property
    def _multipliers(self) -> Array | None:
        if self.is_unscaled and self.counts.all():
            return None
        return self.survey * (self.counts > 0)


def concatenate_row_weights(parts: Sequence[RowWeights]) -> RowWeights:
    """Concatenate the weights of several subsets of one table's rows."""
    if len(parts) == 1:
        return parts[0]
    clusters = [part.cluster for part in parts if part.cluster is not None]
    return RowWeights(
        np.concatenate([part.counts for part in parts]),
        np.concatenate([part.survey for part in parts]),
        np.concatenate(clusters) if clusters else None,
        parts[0].cluster_names,
    )


def find_distinct_rows(x: Array, weights: Array) -> tuple[IndexArray, Array]:
    """Return each distinct row's first position with positive weight, and its total weight.

    The order of appearance is kept. Sorting would let a change of coordinates change the draws.
    """
    positions = np.flatnonzero(weights)
    if np.diff(np.sort(x[:, 0])).all():
        return positions, weights[positions]
    rows = np.ascontiguousarray(x[positions] + 0.0)  # -0.0 becomes 0.0
    keys = rows.view(f"V{rows.itemsize * x.shape[1]}").ravel()
    _, first, inverse = np.unique(keys, return_index=True, return_inverse=True)
    order = np.argsort(first)
    return positions[first[order]], np.bincount(inverse, weights[positions])[order]
