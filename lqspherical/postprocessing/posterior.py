"""The base class of the posteriors of a linear model."""

from collections.abc import Hashable, Sequence
from functools import cached_property
from html import escape

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import ArrayLike

from lqspherical.data.arguments import read_probability
from lqspherical.data.design import Design
from lqspherical.data.labels import format_labels
from lqspherical.data.seeds import create_data_seeded_rng
from lqspherical.exceptions import NotConverged, UnsupportedDataError
from lqspherical.numerics.multivariate_t import MultivariateT
from lqspherical.postprocessing.calibration import Calibration
from lqspherical.postprocessing.coefficients import (
    FEATURE_DIM,
    LEVEL_DIM,
    MAX_MONTE_CARLO_PROB,
    Coefficients,
    estimate_solver_error,
)
from lqspherical.postprocessing.effects import (
    ByLike,
    Comparison,
    summarize_effects,
    summarize_means,
)
from lqspherical.postprocessing.expressions import ContrastLike
from lqspherical.postprocessing.fitted_model import summarize_fitted
from lqspherical.postprocessing.linear_model import LinearFittedModel
from lqspherical.postprocessing.provenance import ModelDescription, validate_provenance
from lqspherical.postprocessing.stored_draws import get_coefficient_names, read_coefficients
from lqspherical.postprocessing.table import MarginalDistribution
from lqspherical.postprocessing.term_tests import tabulate_term_tests
from lqspherical.typing import Array, Draws, TableLike

MAX_HTML_ROWS = 100


class Posterior:
    """The tables that every posterior of a linear model offers.

    A subclass sets ``design`` and implements ``_draw_coefficients``. The other hooks are optional.
    """

    design: Design

    def _draw_coefficients(self, rng: np.random.Generator) -> Array:
        """Draw as many coefficients as a table needs, with the shape (draw, [level,] coef).

        It is called once. With several responses, they take the axis of the levels.
        """
        raise NotImplementedError

    @property
    def _levels(self) -> Sequence[float] | Array | None:
        """The quantile levels of the draws, in any order, if there are several."""
        return None

    @property
    def _tail_index(self) -> float:
        """The order below which moments exist."""
        return np.inf

    @property
    def _marginals(self) -> Sequence[MarginalDistribution] | None:
        """Each coefficient's distribution, if that is known better than from the draws."""
        return None

    @property
    def _student(self) -> MultivariateT | None:
        """The joint distribution, if it is exactly a Student t."""
        return None

    @property
    def _calibration(self) -> Calibration | None:
        """The small-sample correction, which a bootstrap posterior supplies."""
        return None

    def _list_notes(self) -> list[str]:
        """Return the sentences to show beside the summary."""
        if len(self.design.dropped):
            return [f"The incomplete rows {format_labels(self.design.dropped)} were dropped."]
        return []

    def _read_prob(self, prob: float) -> float:
        return read_probability(prob, "prob")

    @property
    def _names(self) -> pd.Index:
        return get_coefficient_names(self.design)

    @cached_property
    def _draws(self) -> Array:
        """The shape is (draw, level, coef). The seed is fixed, so that tables are reproducible."""
        draws = self._draw_coefficients(create_data_seeded_rng(0, self.design.y, self.design.X))
        return draws.reshape(len(draws), -1, self.design.X.shape[1])

    @property
    def _coefficients(self) -> Coefficients:
        design = self.design
        levels = None
        if self._levels is not None:
            levels = pd.Index(self._levels, name=LEVEL_DIM)
        elif design.y.ndim == 2:
            levels = pd.Index(design.features, name=FEATURE_DIM)
        calibration = self._calibration
        return Coefficients(
            self._names,
            lambda: self._draws,
            levels=levels,
            tail_index=self._tail_index,
            student=self._student,
            get_marginals=lambda: self._marginals,
            calibration=calibration,
            solver_error=estimate_solver_error(design.y, design.X) if calibration else 0.0,
            max_prob=MAX_MONTE_CARLO_PROB,
        )

    def as_fitted_model(self, idata: Draws | None = None) -> LinearFittedModel:
        """The input of post-processing, at this posterior's own draws or those of ``idata``."""
        if idata is None:
            return LinearFittedModel(self.design, self._coefficients)
        return LinearFittedModel(self.design, self._read_stored_coefficients(idata))

    def _read_stored_coefficients(self, idata: Draws) -> Coefficients:
        design = self.design
        q = getattr(self, "q", None)
        numbers = getattr(self, "constants", {} if q is None else {"q": q})
        constants = {name: xr.DataArray(value) for name, value in numbers.items()}
        constants["X"] = xr.DataArray(design.X, {"coef": self._names}, ("obs", "coef"))
        variable_names = ["q"] if q is None else []
        description = ModelDescription(design.response, design.y, constants, variable_names)
        validate_provenance(idata, description)
        return read_coefficients(idata, design, design.variable, self._calibration)

    def summary(self, prob: float = 0.95) -> pd.DataFrame:
        """A table of the coefficients.

        Parameters
        ----------
        prob
            The probability of the equal-tailed credible interval.

        Returns
        -------
        DataFrame
            The posterior ``mean``, ``sd`` and ``median``, the interval's ``lower`` and ``upper``
            limits, and ``p_positive``, the probability of a value above zero. A mean or sd that
            does not exist is NaN. Several levels or responses add an outer index. A bootstrap's
            row that the data do not support is NaN, and has a ``reason``.

        Examples
        --------
        >>> fit = lq.MarginalPosterior("stack_loss ~ air_flow", lq.datasets.stackloss())
        >>> fit.summary().round(2)
                    mean    sd  median  lower  upper  p_positive
        Intercept -44.13  6.46  -44.13 -56.91 -31.35         0.0
        air_flow    1.02  0.11    1.02   0.81   1.23         1.0
        """
        return self._coefficients.summarize(self._read_prob(prob))

    def contrast(self, expression: ContrastLike, prob: float = 0.95) -> pd.DataFrame:
        """The same table as ``summary`` for a function of the coefficients.

        Parameters
        ----------
        expression
            Text such as ``"a - 2 * b"``, a list of such texts, or a dict from names to weights.
            Names are written as ``summary`` shows them. Unnamed columns are ``beta[0]`` and so on,
            and a coefficient at one of several levels is ``a[0.9]``. A function that is not
            linear, such as ``"a / b"`` or ``"exp(a)"``, may have no mean or sd, and gets NaN there.
        prob
            The probability of the equal-tailed credible interval.

        Examples
        --------
        >>> data = lq.datasets.stackloss()
        >>> fit = lq.MarginalPosterior("stack_loss ~ air_flow + water_temp", data)
        >>> fit.contrast("water_temp - air_flow")[["median", "lower", "upper"]].round(2)
                               median  lower  upper
        water_temp - air_flow    0.62  -0.37   1.62
        """
        return self._coefficients.contrast(expression, self._read_prob(prob))

    def fitted(self, new: TableLike | None = None, prob: float = 0.95) -> pd.DataFrame:
        """The same table as ``summary`` for the regression line Xβ, with a row for each row of X.

        The interval is for the line, and not for a new response. Fits at several levels are sorted
        within each draw, so that they never cross.

        Parameters
        ----------
        new
            New rows: a DataFrame for the formula, or an array. By default, the rows of the data.
        prob
            The probability of the equal-tailed credible interval.

        Examples
        --------
        >>> fit = lq.MarginalPosterior("stack_loss ~ air_flow", lq.datasets.stackloss())
        >>> fit.fitted({"air_flow": [55, 75]})[["median", "lower", "upper"]].round(1)
        stack_loss  median  lower  upper
        0             12.0    9.8   14.2
        1             32.4   28.8   36.0
        """
        return summarize_fitted(self.as_fitted_model(), new, self._read_prob(prob))

    def estimate_means(self, by: ByLike = None, prob: float = 0.95) -> pd.DataFrame:
        """The same table as ``summary`` for adjusted means.

        Each is the fit averaged over the data's rows with their survey weights, after the
        predictors in ``by`` have been set to the same values in all of them. The table's heading
        is the response as the formula writes it, which is its scale.

        Parameters
        ----------
        by
            A predictor or a list of them, for every combination of their values; a dict from
            predictors to the values to combine; or a DataFrame of combinations.
        prob
            The probability of the equal-tailed credible interval.

        Examples
        --------
        >>> fit = lq.MarginalPosterior("petal_length ~ sepal_length + species", lq.datasets.iris())
        >>> fit.estimate_means("species")["mean"].round(2).to_dict()
        {'setosa': 1.99, 'versicolor': 4.2, 'virginica': 5.08}
        """
        return summarize_means(self.as_fitted_model(), by, self._read_prob(prob))

    def estimate_effects(
        self,
        variable: Hashable,
        by: ByLike = None,
        prob: float = 0.95,
        *,
        values: ArrayLike | None = None,
        comparison: Comparison = "reference",
    ) -> pd.DataFrame:
        """The same table as ``summary`` for the average effect of one predictor.

        That is the slope for a numeric predictor, and the differences between levels for a factor.
        It follows the predictor through interactions, splines and transformations, and is averaged
        over the data's rows with their survey weights. The table's heading is the response as the
        formula writes it, which is its scale.

        Parameters
        ----------
        variable
            The predictor, by its name in the data.
        by
            A column of the data or a list of them, to average within each group of rows; or a dict
            or DataFrame of predictors' values, at which to average over all rows.
        prob
            The probability of the equal-tailed credible interval.
        values
            The values of ``variable`` to compare, in place of its slope or of all its levels.
        comparison
            ``"reference"`` compares each level with the first, and ``"pairwise"`` every pair.

        Examples
        --------
        >>> fit = lq.MarginalPosterior("petal_length ~ sepal_length * species", lq.datasets.iris())
        >>> fit.estimate_effects("sepal_length", by="species")["mean"].round(2).tolist()
        [0.13, 0.69, 0.75]
        """
        prob = self._read_prob(prob)
        model = self.as_fitted_model()
        return summarize_effects(model, variable, by, prob, values=values, comparison=comparison)

    def test_terms(self) -> pd.DataFrame:
        """For each term of the formula, the tail probability of all its coefficients being 0.

        Returns
        -------
        DataFrame
            By term: ``df``, the number of its coefficients, and ``tail_probability``, the posterior
            mass outside the credible ellipsoid that passes through 0. At q=2 under a flat prior it
            is the p-value of the term's F test. Several responses are tested together.

        Examples
        --------
        >>> fit = lq.MarginalPosterior("stack_loss ~ .", lq.datasets.stackloss())
        >>> fit.test_terms()["tail_probability"].round(3).to_dict()
        {'air_flow': 0.0, 'water_temp': 0.003, 'acid_conc': 0.344}
        """
        return tabulate_term_tests(self.as_fitted_model())

    def _repr_html_(self) -> str:
        try:
            summary = self.summary()
            notes = ["The intervals have probability 95%.", *self._list_notes()]
        except (UnsupportedDataError, NotConverged) as error:
            return render_html(repr(self), None, [f"There is no summary. {error}"])
        if (summary["sd"].isna() & summary["median"].notna()).any():
            notes.append("NaN marks a mean or sd that does not exist: the tails are too heavy.")
        return render_html(repr(self), summary, notes)


def render_html(title: str, table: pd.DataFrame | None, notes: Sequence[str]) -> str:
    """Render a table for a notebook, with the user's labels read neither as HTML nor as TeX."""
    heading = f"<p><b>{escape(title.removeprefix('<').removesuffix('>'))}</b></p>"
    body = ""
    if table is not None:
        body = table.to_html(float_format="{:.4g}".format, max_rows=MAX_HTML_ROWS)
    footer = "".join(f"<p>{escape(note)}</p>" for note in notes)
    return f'<div class="tex2jax_ignore mathjax_ignore">{heading}{body}{footer}</div>'
