"""The Bayesian bootstrap posterior of the MM regression functional."""

from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from lqspherical.data.design import Design
from lqspherical.data.labels import format_labels
from lqspherical.data.reader import read_design
from lqspherical.dirichlet.mm.constants import MM_TUNING_CONSTANT
from lqspherical.dirichlet.posterior import FunctionalPosterior, RegressionFunctional
from lqspherical.typing import ColumnLike, GroupsLike, MissingPolicy, TableLike, VectorLike

if TYPE_CHECKING:
    from lqspherical.dirichlet.mm.calibration import MMCalibration

#: The chance that normal errors give any outlier at all, by Bonferroni's bound.
OUTLIER_FAMILY_LEVEL = 0.05


class MMPosterior(FunctionalPosterior):
    """The posterior of a regression that resists outliers, including those with leverage.

    The rows are a sample from an unknown distribution P, and β(P) is the MM regression: a minimum
    of Tukey's bisquare loss, which is bounded, so that a row far from the fit has no influence.
    Up to half of the rows can be arbitrary. The estimate is that of R's ``robustbase::lmrob``, and
    a draw repeats its last step under the random weights of the Bayesian bootstrap. Rows that the
    estimate rejects stay rejected in every draw.

    A coefficient that too few rows or clusters determine gets NaN and a reason in place of an
    interval. So does one that rows remote in X determine, if the other rows contradict them.
    ``estimate`` and ``residuals`` work there too.

    Parameters
    ----------
    y
        A formula such as ``"y ~ a + b"``, or the response. Alone, it is a sample whose location is
        called ``mu``.
    X
        The formula's data, or the design matrix, which is used as given.
    weights
        Survey weights, or the name of their column. Only their ratios matter.
    cluster
        A label for each row, or the name of their column. The rows of a cluster may be dependent.
    data
        The formula's data, if they are not given as ``X``.
    missing
        ``"drop"`` omits the rows with a missing value, and warns of them. Otherwise they are an
        error, in the response too.

    Raises
    ------
    InsufficientDataError
        If there are at most two rows per coefficient.
    UnsupportedDataError
        If over half of the rows lie exactly on one fit.

    Examples
    --------
    >>> fit = lq.MMPosterior("log_light ~ log_temperature", lq.datasets.stars())
    >>> fit.estimate().round(3).to_dict()
    {'Intercept': -4.969, 'log_temperature': 2.253}
    >>> fit.residuals().query("is_outlier").index.tolist()
    [10, 19, 29, 33]
    """

    def __init__(
        self,
        y: str | VectorLike | Design,
        X: TableLike | None = None,
        *,
        weights: ColumnLike | None = None,
        cluster: GroupsLike | None = None,
        data: TableLike | None = None,
        missing: MissingPolicy = None,
    ) -> None:
        from lqspherical.dirichlet.mm.calibration import WeightedFit

        design = read_design(
            y, X, data=data, missing=missing, allow_missing=False, weights=weights, cluster=cluster
        )
        super().__init__(design)
        self._fit = WeightedFit(self.distinct.y, self.distinct.X, self.row_weights)
        self._functional = self._fit.functional

    @property
    def functional(self) -> RegressionFunctional:
        """The solver for the distinct rows."""
        return self._functional

    @property
    def constants(self) -> dict[str, float]:
        """The numbers that are stored with draws, to distinguish them from another fit's."""
        return {"bisquare_constant": MM_TUNING_CONSTANT}

    @property
    def scale(self) -> float:
        """The S-scale: a robust measure of the errors, which is their sd if they are normal."""
        return self._functional.scale

    @property
    def outlier_threshold(self) -> float:
        """The size of a standardized residual beyond which ``residuals`` reports an outlier.

        Normal errors exceed it in any row with a probability of about 5%. It is at most 4.685,
        where a row's weight is 0.
        """
        from scipy.special import stdtrit

        degrees_of_freedom = self._fit.sample_size - self.design.X.shape[1]
        level = OUTLIER_FAMILY_LEVEL / (2 * len(self.design.y))
        return float(min(-stdtrit(degrees_of_freedom, level), MM_TUNING_CONSTANT))

    def residuals(self) -> pd.DataFrame:
        """A table of the rows: which are outliers, and which have leverage.

        Returns
        -------
        DataFrame
            The ``observed`` and ``fitted`` values, the ``residual``, and that divided by ``scale``
            as ``standardized``. ``weight`` is the row's weight in the fit, from 1 down to 0.
            ``leverage`` is its hat value, from 0 to 1, among the rows that are neither rejected
            nor remote in X, so that a group cannot mask it. ``is_outlier`` marks a
            ``standardized`` beyond ``outlier_threshold``.

        Examples
        --------
        >>> fit = lq.MMPosterior("log_light ~ log_temperature", lq.datasets.stars())
        >>> fit.residuals().loc[[0, 33], ["standardized", "leverage", "is_outlier"]].round(1)
            standardized  leverage  is_outlier
        0            0.7       0.0       False
        33           7.2       0.7        True
        """
        from lqspherical.dirichlet.mm.estimate import compute_robustness_weights
        from lqspherical.dirichlet.mm.leverage import compute_leverage, find_bulk_rows

        design = self.design
        fitted = design.X @ self._functional.estimate[0]
        standardized = (design.y - fitted) / self.scale
        weights = compute_robustness_weights(standardized)
        survey_weights = np.ones(len(fitted))
        if design.weights is not None:
            survey_weights = design.weights / design.weights.max()
        conditioned_X = design.X @ self._functional.regression.transform
        bulk_weights = weights * find_bulk_rows(design.X)
        leverage = compute_leverage(conditioned_X, survey_weights, bulk_weights)
        columns = {
            "observed": design.y,
            "fitted": fitted,
            "residual": design.y - fitted,
            "standardized": standardized,
            "weight": weights,
            "leverage": leverage,
            "is_outlier": np.abs(standardized) > self.outlier_threshold,
        }
        return pd.DataFrame(columns, design.rows)

    def _describe_fit(self) -> str:
        return f"bisquare loss, scale {self.scale:.3g}"

    def _list_notes(self) -> list[str]:
        residuals = self.design.y - self.design.X @ self._functional.estimate[0]
        is_outlier = np.abs(residuals) > self.outlier_threshold * self.scale
        if not is_outlier.any():
            return super()._list_notes()
        outliers = format_labels(self.design.rows[is_outlier])
        return [*super()._list_notes(), f"Outliers: rows {outliers}."]

    @cached_property
    def _calibration(self) -> MMCalibration:
        from lqspherical.dirichlet.mm.calibration import MMCalibration

        return MMCalibration(self._fit, self.design.rows[self.distinct_positions])
