"""The Bayesian bootstrap posterior of a quantile, expectile or other l_q regression."""

from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike

from lqspherical.data.design import Design
from lqspherical.data.labels import format_labels
from lqspherical.data.reader import read_design
from lqspherical.dirichlet.posterior import FunctionalPosterior, RegressionFunctional
from lqspherical.dirichlet.regression.functional import LqRegression, RoundedLqRegression
from lqspherical.dirichlet.regression.loss import read_levels, read_power
from lqspherical.typing import Array, ColumnLike, GroupsLike, MissingPolicy, TableLike, VectorLike


class BootstrapPosterior(FunctionalPosterior):
    """The posterior of a quantile or expectile regression that assumes no error distribution.

    The rows are a sample from an unknown distribution P, and β(P) minimizes E[a(e)·|e|^q] with
    e = y − xβ, where a is ``level`` for e > 0 and 1 − ``level`` otherwise. Under a Dirichlet
    process prior of zero concentration, a draw of P gives each row an Exp(1) weight: this is the
    Bayesian bootstrap.

    The tables' intervals are corrected for small samples. A coefficient, contrast or fitted value
    that too few rows, clusters or events determine gets NaN and a reason. If that holds for every
    coefficient, the tables and ``sample`` raise ``InsufficientDataError``; ``estimate`` does not.

    Parameters
    ----------
    y
        A formula such as ``"y ~ a + b"``, or the response. Without ``X`` it is a sample, whose
        quantile or expectile is called ``mu``.
    X
        The formula's data, or the design matrix, which is used as given.
    q
        The power of the loss, at least 1 and finite. 1 gives quantiles, and 2 gives expectiles,
        which at level 0.5 are least squares.
    level
        A number between 0 and 1, or a list of them. All levels share each draw of P, so that
        contrasts between them have the correct spread.
    weights
        Survey weights, or the name of their column. Only their ratios matter.
    cluster
        A label for each row, or the name of their column. The rows of a cluster may be dependent.
        Several columns give their joint clusters, which is not multi-way clustering.
    resolution
        The step to which the response was rounded: a number, a column's name or an array. Each
        row's weight is then spread uniformly over its rounding cell, which gives a quantile of the
        interpolated distribution. By default the quantile is that of the recorded values.
    data
        The formula's data, if they are not given as ``X``.
    missing
        ``"drop"`` leaves out the rows with a missing value, and warns of them. Otherwise they are
        an error, in the response too: there is no error distribution to impute it from.

    Examples
    --------
    >>> fit = lq.BootstrapPosterior("foodexp ~ income", lq.datasets.engel(), level=[0.1, 0.9])
    >>> fit.estimate()["income"].round(3).to_dict()
    {0.1: 0.402, 0.9: 0.686}
    >>> fit.contrast("income[0.9] - income[0.1]")[["median", "p_positive"]].round(1)
                               median  p_positive
    income[0.9] - income[0.1]     0.3         1.0
    """

    def __init__(
        self,
        y: str | VectorLike | Design,
        X: TableLike | None = None,
        *,
        q: float = 1,
        level: ArrayLike = 0.5,
        weights: ColumnLike | None = None,
        cluster: GroupsLike | None = None,
        resolution: ColumnLike | None = None,
        data: TableLike | None = None,
        missing: MissingPolicy = None,
    ) -> None:
        self.q = read_power(q)
        self.level = read_levels(level)
        design = read_design(
            y,
            X,
            data=data,
            missing=missing,
            allow_missing=False,
            weights=weights,
            cluster=cluster,
            resolution=resolution,
            allow_bounds="rounding",
        )
        if design.bounds is not None:
            is_unbounded = ~np.isfinite(design.bounds.upper - design.bounds.lower)
            if is_unbounded.any():
                raise ValueError(
                    f"resolution gives {design.label} an infinite rounding cell in rows "
                    f"{format_labels(design.rows[is_unbounded])}, over which no weight can be "
                    "spread uniformly. Fit the response without its transformation."
                )
        super().__init__(design)

    @property
    def constants(self) -> dict[str, float]:
        """The numbers that are stored with draws, to distinguish them from another fit's."""
        if self.level.ndim:
            return {"q": self.q}
        return {"q": self.q, "level": float(self.level)}

    @cached_property
    def functional(self) -> RegressionFunctional:
        """The solver for the distinct rows."""
        levels = self.level.ravel()
        if self.design.bounds is None:
            return LqRegression(self.distinct, self.q, levels, float(self.row_weights.mean.sum()))
        bounds = self.design.bounds.select_rows(self.distinct_positions)
        return RoundedLqRegression(self.distinct, bounds, self.q, levels)

    @property
    def _levels(self) -> Array | None:
        return self.level if self.level.ndim else None

    def _describe_fit(self) -> str:
        return f"q={self.q:g}, level " + ", ".join(f"{level:g}" for level in self.level.flat)

    def _describe_remedies(self) -> list[str]:
        remedies = []
        is_median = self.q == 1 and (self.level == 0.5).all()
        if not is_median and BootstrapPosterior(self.design).is_supported.any():
            remedies.append("The median regression, with q=1 and level=0.5, has intervals.")
        row_count, coefficient_count = self.design.X.shape
        is_plain = self.row_weights.is_unscaled and self.design.bounds is None
        has_ties = len(np.unique(self.design.y)) < row_count / 2
        if self.design.columns and is_plain and not has_ties and row_count > coefficient_count:
            remedies.append("models.asymmetric gives intervals by assuming an error distribution.")
        return remedies
