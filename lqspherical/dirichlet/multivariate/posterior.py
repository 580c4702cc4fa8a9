"""The Bayesian bootstrap posterior of a median regression with several responses."""

from functools import cached_property

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import ArrayLike

from lqspherical.data.design import Design
from lqspherical.data.directions import read_directions, read_p
from lqspherical.data.reader import read_design
from lqspherical.data.results import SAMPLE_DIMS
from lqspherical.dirichlet import dominant_axis
from lqspherical.dirichlet.median.calibration import build_record, build_record_coords
from lqspherical.dirichlet.multivariate.frames import ResidualFrame, build_residual_frame
from lqspherical.dirichlet.multivariate.functional import MedianRegression, is_separable
from lqspherical.dirichlet.multivariate.solve import (
    clip_gross_outliers,
    measure_columns,
    solve_median_regression,
    validate_problem_size,
)
from lqspherical.dirichlet.posterior import FunctionalPosterior
from lqspherical.dirichlet.whitening import CollinearityError, whiten
from lqspherical.exceptions import InsufficientDataError, UnsupportedDataError
from lqspherical.postprocessing.calibration import Assessment
from lqspherical.postprocessing.coefficients import FEATURE_DIM
from lqspherical.typing import (
    Array,
    ColumnLike,
    GroupsLike,
    IndexArray,
    MissingPolicy,
    Seed,
    TableLike,
)

#: The largest ratio of two responses' spreads without ``affine``. The solver's least smoothing
#: width is 1e-13 of the larger one, which is then 1e-4 of the smaller one.
MAX_SPREAD_RATIO = 1e9
#: From this ratio of the residuals' spreads, a summary in a notebook suggests ``affine=True``. It
#: is a tuning value; ``benchmarks/multivariate_coverage.py`` shows the loss of power.
MIN_NOTED_SPREAD_RATIO = 10


class MultivariateMedianPosterior(FunctionalPosterior):
    """The posterior of a spatial-median regression of several responses: a robust MANCOVA.

    The rows are a sample from an unknown distribution P, and B(P) minimizes E[‖e‖ₚ + ⟨u, e⟩] with
    e = y − Bᵀx. Under a Dirichlet process prior of zero concentration, a draw of P gives each row
    an Exp(1) weight. With an intercept alone B is the spatial median, and with one response it is
    a quantile regression.

    The tables have a row for each response and coefficient, and are corrected for small samples as
    those of [`BootstrapPosterior`][lqspherical.BootstrapPosterior] are. In a contrast, ``x[a]`` is
    the coefficient of ``x`` for the response ``a``. ``test_terms`` tests all responses jointly.

    Parameters
    ----------
    y
        A formula such as ``"c(a, b) ~ x"``, or a table with a column for each response.
    X
        The formula's data, or the design matrix, which is used as given.
    p
        The norm, with 1 ≤ p < ∞. At 1 each response gets its own median regression.
    u
        The direction of a geometric quantile, with an entry for each response. It lies inside the
        unit ball of the dual norm. By default it is zero, which gives the median.
    affine
        Make B follow any invertible linear map of the responses. Use it when they have unrelated
        units, or are strongly correlated.
    weights
        Survey weights, or the name of their column. Only their ratios matter.
    cluster
        A label for each row, or the name of their column. The rows of a cluster may be dependent.
    data
        The formula's data, if they are not given as ``X``.
    missing
        ``"drop"`` leaves out the rows with a missing value, and warns of them. Otherwise they are
        an error.

    Examples
    --------
    >>> formula = "c(sepal_length, sepal_width) ~ species"
    >>> fit = lq.MultivariateMedianPosterior(formula, lq.datasets.iris())
    >>> fit.estimate().loc["Intercept"].round(1).to_dict()
    {'sepal_length': 5.0, 'sepal_width': 3.4}
    """

    def __init__(
        self,
        y: str | TableLike | Design,
        X: TableLike | None = None,
        *,
        p: float = 2,
        u: ArrayLike | None = None,
        affine: bool = False,
        weights: ColumnLike | None = None,
        cluster: GroupsLike | None = None,
        data: TableLike | None = None,
        missing: MissingPolicy = None,
    ) -> None:
        self.p = read_p(p)
        if not isinstance(affine, bool | np.bool_):
            raise ValueError(f"affine must be True or False, not {affine!r}.")
        self.affine = bool(affine)
        design = read_design(
            y,
            X,
            data=data,
            missing=missing,
            allow_missing=False,
            multivariate=True,
            weights=weights,
            cluster=cluster,
        )
        assert design.features is not None
        self.features = design.features
        k = len(self.features)
        self.u = read_directions(u, k, self.p, self.features)
        if self.u.ndim > 1:
            raise ValueError(f"u must be one direction, not {len(self.u)}. Fit each separately.")
        if k > 1 and (self.affine or self.p > 1):
            validate_problem_size(k, design.X.shape[1])
        super().__init__(design)
        if k > 1:
            self._validate_response_rank()
        if self._depends_on_units:
            self._validate_response_spreads()

    @property
    def constants(self) -> dict[str, float]:
        """The numbers that are stored with draws, to distinguish them from another fit's."""
        direction = {f"u_{position}": float(value) for position, value in enumerate(self.u)}
        return {"p": self.p, "affine": float(self.affine), **direction}

    @cached_property
    def frame(self) -> ResidualFrame | None:
        """With ``affine``, the coordinates of the residuals, for ``weighted_median_fit``."""
        if not self.affine or len(self.features) == 1:  # one quantile is equivariant already
            return None
        return build_residual_frame(self.distinct, self.row_weights, self.p)

    @cached_property
    def functional(self) -> MedianRegression:
        """The solver for the distinct rows."""
        return MedianRegression(self.distinct, self.u, self.p, self.frame, self.row_weights)

    @property
    def coords(self) -> dict[str, pd.Index | Array]:
        """The dimensions of ``is_supported``: ``feature``, then ``coef`` if there is X."""
        return {FEATURE_DIM: self.features, **super().coords}

    def estimate(self) -> pd.DataFrame:
        """The fit to the data: a row for each coefficient, and a column for each response."""
        return pd.DataFrame(self.functional.estimate.T, self._names, self.features, copy=True)

    def sample(
        self,
        draws: int = 1000,
        *,
        chains: int = 4,
        random_seed: Seed = None,
        cores: int | None = None,
        progressbar: bool = True,
    ) -> xr.DataTree:
        """Exact, independent draws of ``beta`` over (chain, draw, coef, feature).

        The draws of a coefficient that has no reliable interval are NaN. Their coordinates hold
        the small-sample correction for ``lq.credible_ellipsoid``. The arguments are those of
        ``BootstrapPosterior.sample``.

        Examples
        --------
        >>> formula = "c(sepal_length, sepal_width) ~ species"
        >>> fit = lq.MultivariateMedianPosterior(formula, lq.datasets.iris())
        >>> beta = fit.sample(random_seed=1).posterior["beta"]
        >>> beta.shape
        (4, 1000, 3, 2)
        >>> lq.credible_ellipsoid(beta.isel(coef=1)).contains(0)
        False
        """
        tree = super().sample(
            draws, chains=chains, random_seed=random_seed, cores=cores, progressbar=progressbar
        )
        name = self.design.variable
        posterior = tree["posterior"].to_dataset().transpose(*SAMPLE_DIMS, ..., FEATURE_DIM)
        values = posterior[name].to_numpy()
        scale, degrees = self.interval_correction.values()
        row_dims = posterior[name].dims[2:-1]
        # Selection keeps each row's own correction. Arithmetic on two rows drops it, and leaves
        # the record, which holds the largest correction.
        record = build_record(
            values, scale[self.is_supported].max(), degrees[self.is_supported].min()
        )
        coords = build_record_coords([record], record.reference_draws.tobytes())
        coords["interval_scale"] = xr.Variable(row_dims, scale.max(axis=0))
        coords["degrees_of_freedom"] = xr.Variable(row_dims, degrees.min(axis=0))
        tree["posterior"] = xr.DataTree(posterior.assign_coords(coords))
        return tree

    @property
    def _depends_on_units(self) -> bool:
        """Whether rescaling one response changes the fit of the others."""
        return not (self.affine or is_separable(len(self.features), self.p))

    @cached_property
    def _assessment(self) -> Assessment:
        assessment = super()._assessment
        if (
            self._depends_on_units
            and not all(assessment.reasons)
            and self._has_dominant_axis_bias()
        ):
            return assessment._replace(reasons=[dominant_axis.REASON] * len(assessment.reasons))
        return assessment

    def _has_dominant_axis_bias(self) -> bool:
        data = self.distinct

        def refit(y: Array, positions: IndexArray) -> Array:
            u = np.append(self.u, 0)
            return solve_median_regression(y, data.X[positions], data.weights[positions], u, self.p)

        functional = self.functional
        return dominant_axis.has_dominant_axis_bias(
            dominant_axis.MedianFit(
                data.y, data.X, self.row_weights, functional.estimate, functional, refit
            )
        )

    def _describe_fit(self) -> str:
        settings = [f"k={len(self.features)}", f"p={self.p:g}"]
        if self.u.any():
            settings.append("u=(" + ", ".join(f"{value:g}" for value in self.u) + ")")
        if self.affine:
            settings.append("affine")
        return ", ".join(settings)

    def _list_notes(self) -> list[str]:
        notes = super()._list_notes()
        if not self._depends_on_units:
            return notes
        data = self.distinct
        _, spreads = measure_columns(data.y - data.X @ self.functional.estimate.T)
        if spreads.max() > MIN_NOTED_SPREAD_RATIO * spreads.min():
            notes.append(
                f"The residuals of {self.features.tolist()[spreads.argmax()]!r} dominate the norm, "
                "so the other responses' intervals are wide. Consider affine=True."
            )
        return notes

    def _validate_response_rank(self) -> None:
        data = self.distinct
        row_count, column_count = data.X.shape
        min_row_count = column_count + len(self.features)
        if row_count < min_row_count:
            raise InsufficientDataError(
                f"y has {len(self.features)} responses and X has {column_count} columns, which "
                f"requires {min_row_count} distinct rows, but there are {row_count}."
            )
        try:
            whiten(data.y, np.hstack([data.X, clip_gross_outliers(data.y)]), data.weights)
        except CollinearityError as error:
            name = self.features.tolist()[error.args[0] - column_count]
            raise ValueError(
                f"y has collinear responses: {name!r} is constant, or a linear combination of the "
                "predictors and the responses before it. Drop it."
            ) from None

    def _validate_response_spreads(self) -> None:
        _, spreads = measure_columns(self.distinct.y)
        if spreads.max() / MAX_SPREAD_RATIO > spreads.min() > 0:
            names = self.features.tolist()
            raise UnsupportedDataError(
                f"y has responses whose spreads differ by more than {MAX_SPREAD_RATIO:g} times, so "
                f"{names[spreads.argmin()]!r} is lost in the rounding error of "
                f"{names[spreads.argmax()]!r}. Use affine=True."
            )
