"""The correction of MM intervals, which includes a comparison without the rows remote in X.

A group of remote rows can be fitted, and not rejected, if tilting the line toward it costs the
other rows little. A missing-value code does this to a slope that is small beside the errors: the
slope becomes 0, with a tiny variance. No equivariant estimate can tell such rows from good leverage
points. So where remote rows supply nearly all of a function's precision, its interval must also
hold if they are arbitrary.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from lqspherical.data.labels import format_labels
from lqspherical.data.least_squares import fit_least_squares
from lqspherical.data.seeds import create_data_seeded_rng
from lqspherical.dirichlet.calibration import InfluenceCalibration
from lqspherical.dirichlet.mm.estimate import MMFunctional, fit_mm
from lqspherical.dirichlet.mm.leverage import compute_leverage, find_bulk_rows
from lqspherical.dirichlet.weights import RowWeights
from lqspherical.dirichlet.whitening import whiten
from lqspherical.exceptions import UnsupportedDataError
from lqspherical.postprocessing.calibration import Assessment
from lqspherical.typing import Array, BoolArray

#: Remote rows dominate a function if its sd is this many times larger without them, so that they
#: supply 8/9 of its precision. A tuning value: a lognormal predictor gives about 1.5.
MIN_SD_RATIO = 3.0
#: The two fits conflict if they differ by this many sds, which chance does 0.3% of the time.
MIN_CONFLICT_DISTANCE = 3.0
#: Each sd then has a relative error of 3%. The batches bound the memory of the weights.
BATCH_COUNT = 10
BATCH_DRAW_COUNT = 50
NORMAL_QUANTILE = 1.96
#: The mean curvature is 0.76 under normal errors, and near 0 in a group whose spread is several
#: scales. The loss then has many local minima, and draws stay in one. The study "spread" of
#: benchmarks/mm_coverage.py checks this limit.
MIN_MEAN_CURVATURE = 0.35


@dataclass(frozen=True)
class WeightedFit:
    """An MM fit to distinct rows, and the distribution of their weights."""

    y: Array
    X: Array
    row_weights: RowWeights

    @property
    def sample_size(self) -> float:
        """The number of equally weighted rows that would be as precise."""
        means = self.row_weights.mean
        return float(means.sum() ** 2 / (means @ self.row_weights.survey))

    @cached_property
    def functional(self) -> MMFunctional:
        return fit_mm(self.y, self.X, self.row_weights.mean, sample_size=self.sample_size)

    def compute_sds(self, weights: Array) -> Array:
        """The posterior sd of each function ``weights`` · β."""
        return np.linalg.norm(weights @ self._covariance_root.T, axis=1)

    @cached_property
    def _covariance_root(self) -> Array:
        rng = create_data_seeded_rng(0, self.y)
        batches = [
            self.functional.solve(self.row_weights.draw(rng, BATCH_DRAW_COUNT))[:, 0]
            for _ in range(BATCH_COUNT)
        ]
        draws = np.vstack(batches)
        return np.linalg.qr(draws - draws.mean(axis=0), mode="r") / np.sqrt(len(draws))


class AcceptedRowCalibration(InfluenceCalibration):
    """The usual correction, from the rows that the fit accepts."""

    def __init__(self, fit: WeightedFit) -> None:
        # A rejected row has no influence, and an extreme one would ruin the conditioning.
        is_accepted = fit.functional.robustness_weights > 0
        accepted = whiten(fit.y, fit.X * is_accepted[:, None], fit.row_weights.mean)
        super().__init__(accepted, fit.row_weights, fit.functional.linearize())


class MMCalibration(AcceptedRowCalibration):
    """Where remote rows dominate a function, its interval spans that of the other rows.

    If the two fits conflict, it has no interval. ``labels`` name the rows of ``fit``.
    """

    def __init__(self, fit: WeightedFit, labels: pd.Index) -> None:
        super().__init__(fit)
        self._fit = fit
        is_bulk = find_bulk_rows(fit.X)
        is_suspect = ~is_bulk & (fit.functional.robustness_weights > 0)
        self._is_counted = is_bulk | is_suspect
        self._suspect_labels = labels[is_suspect]
        self._bulk = _fit_bulk(fit, is_bulk) if is_suspect.any() else None

    def assess(self, weights: Array) -> Assessment:
        assessment = self._compare_with_bulk(weights)[0]
        with np.errstate(invalid="ignore"):  # A constant function has no influence.
            curvatures = self._fit.functional.compute_mean_curvatures(
                weights[:, 0], self._is_counted
            )
        reasons = list(assessment.reasons)
        for index in np.flatnonzero(curvatures < MIN_MEAN_CURVATURE):
            reasons[index] = reasons[index] or (
                "The rows that determine it are spread much more widely than the others, so the "
                "loss has no clear minimum. Use BootstrapPosterior, or fit those rows separately."
            )
        return assessment._replace(reasons=reasons)

    def find_conflicts(self, weights: Array) -> BoolArray:
        """Which functions, with weights over (function, 1, coef), have conflicting fits."""
        return self._compare_with_bulk(weights)[1]

    @np.errstate(divide="ignore", invalid="ignore")
    def _compare_with_bulk(self, weights: Array) -> tuple[Assessment, BoolArray]:
        own = super().assess(weights)
        if self._bulk is None:
            return own, np.zeros(len(weights), bool)
        functions = weights[:, 0]
        other = AcceptedRowCalibration(self._bulk).assess(weights)
        sds = self._fit.compute_sds(functions)
        bulk_sds = self._bulk.compute_sds(functions) * other.scale
        changes = functions @ (self._bulk.functional.estimate - self._fit.functional.estimate)[0]
        is_dominated = bulk_sds > MIN_SD_RATIO * sds * own.scale
        is_dominated &= np.equal(other.reasons, "")
        is_conflicting = is_dominated & (np.abs(changes) > MIN_CONFLICT_DISTANCE * bulk_sds)
        reasons = list(own.reasons)
        for index in np.flatnonzero(is_conflicting):
            reasons[index] = (
                f"There are conflicting fits. Rows {format_labels(self._suspect_labels)} are "
                f"remote in X and determine it; without them it changes by {changes[index]:+.3g}, "
                f"with an sd of {bulk_sds[index]:.2g}. Check them for missing-value codes, and fit "
                "the other rows."
            )
        spanning_scales = (bulk_sds + np.abs(changes) / NORMAL_QUANTILE) / sds
        scale = np.where(is_dominated & (sds > 0), spanning_scales, own.scale)
        degrees = np.where(is_dominated, other.degrees_of_freedom, own.degrees_of_freedom)
        return Assessment(scale, degrees, reasons), is_conflicting


def _fit_bulk(fit: WeightedFit, is_bulk: BoolArray) -> WeightedFit | None:
    """The fit without remote rows; ``None`` if those dominate no function, or if it has none."""
    functional = fit.functional
    weights = functional.robustness_weights
    columns = functional.regression.arrays.columns
    leverage = compute_leverage(columns.T, fit.row_weights.mean, weights * is_bulk)[~is_bulk]
    # Σ w·h / (1 − h) over the remote rows bounds their precision relative to that of the others.
    odds = leverage / np.maximum(1 - leverage, np.finfo(float).eps)
    if 1 + weights[~is_bulk] @ odds < MIN_SD_RATIO**2:
        return None
    bulk = WeightedFit(fit.y[is_bulk], fit.X[is_bulk], fit.row_weights.take(is_bulk))
    if fit_least_squares(bulk.y, bulk.X).inverse_r is None:
        return None
    try:
        _ = bulk.functional
    except UnsupportedDataError:  # too few rows remain, or most of them lie on one fit
        return None
    return bulk
