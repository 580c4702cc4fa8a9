"""The public methods of a posterior of μ or β, whether q is fixed or averaged over."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Self

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import ArrayLike

from lqspherical.data.arguments import read_count, read_probability, validate_result_size
from lqspherical.data.design import Design
from lqspherical.data.reference import Reference
from lqspherical.data.results import SAMPLE_DIMS, as_dataset, build_result_tree, read_posterior
from lqspherical.data.roles import Role
from lqspherical.data.seeds import create_data_seeded_rng
from lqspherical.marginal.integral import IntegrationResult
from lqspherical.postprocessing.coefficients import MAX_MONTE_CARLO_PROB
from lqspherical.postprocessing.linear_model import (
    LinearDraws,
    SphericalFittedModel,
    SphericalSource,
)
from lqspherical.postprocessing.location import LinearLocation
from lqspherical.postprocessing.posterior import Posterior
from lqspherical.postprocessing.prediction import build_predictions, draw_responses
from lqspherical.postprocessing.residuals import summarize_residual_sd, tabulate_residuals
from lqspherical.postprocessing.stored_draws import read_variable_draws
from lqspherical.postprocessing.table import MarginalDistribution
from lqspherical.typing import Array, Draws, Seed, TableLike

#: The number of draws behind a table is this many divided by the number of rows, within the range
#: below. The Monte Carlo error of a 95% limit is then between 4% and 1.5% of the posterior sd.
SUMMARY_VALUE_COUNT = 4e7
MIN_SUMMARY_DRAWS = 4000
MAX_SUMMARY_DRAWS = 40_000


class LinearPosterior(Posterior):
    """The posterior of a linear model with l_q-spherical errors.

    A subclass implements ``_integral``, ``_tail_index``, ``_draw``, ``_log_norm`` and ``_refit``.
    A location model returns plain numbers, and a regression returns pandas objects.
    """

    @property
    def _integral(self) -> IntegrationResult:
        raise NotImplementedError

    @property
    def _tail_index(self) -> float:
        raise NotImplementedError

    def _draw(self, size: int, rng: np.random.Generator) -> tuple[Array, ...]:
        """Return the fields of ``LinearDraws``."""
        raise NotImplementedError

    def _log_norm(self, beta: Array, q: Array) -> Array:
        """Return log v_q(y − Xβ) at each draw."""
        raise NotImplementedError

    def _refit(self, design: Design) -> Self:
        """Return the posterior with the same q and prior, on other data."""
        raise NotImplementedError

    @property
    def _marginals(self) -> Sequence[MarginalDistribution]:
        return self._integral.margins

    @cached_property
    def _summary_sample(self) -> LinearDraws:
        size = np.clip(
            SUMMARY_VALUE_COUNT / len(self.design.y), MIN_SUMMARY_DRAWS, MAX_SUMMARY_DRAWS
        )
        rng = create_data_seeded_rng(0, self.design.y, self.design.X)
        return LinearDraws(*self._draw(int(size), rng))

    def _draw_coefficients(self, rng: np.random.Generator) -> Array:
        return self._summary_sample.beta

    def _read_prob(self, prob: float) -> float:
        prob = read_probability(prob, "prob")
        if prob > MAX_MONTE_CARLO_PROB and self.method == "Monte Carlo":
            self._coefficients.validate_monte_carlo_prob(prob)
        return prob

    def as_fitted_model(self, idata: Draws | None = None) -> SphericalFittedModel:
        """The input of post-processing, at this posterior's own draws or those of ``idata``."""
        source = SphericalSource(
            get_draws=lambda: self._summary_sample,
            compute_log_norm=self._log_norm,
            refit_without=self._refit_without,
            is_least_squares=self._student is not None,
        )
        if idata is None:
            return SphericalFittedModel(self.design, self._coefficients, source)

        coefficients = self._read_stored_coefficients(idata)
        posterior = read_posterior(idata)
        beta = coefficients.draws[:, 0]
        if hasattr(self, "q"):
            q = np.full(len(beta), self.q)
        else:
            q = read_variable_draws(posterior, "q", {}, ())

        def read_draws() -> LinearDraws:
            if self.design.bounds is None:
                return LinearDraws(beta, q)
            return LinearDraws(beta, q, read_variable_draws(posterior, "tau", {}, ()))

        return SphericalFittedModel(
            self.design, coefficients, replace(source, get_draws=read_draws)
        )

    def _refit_without(self, row: int, draw_count: int) -> tuple[LinearDraws, float]:
        """The row's predictive density is the ratio of the two marginal likelihoods."""
        design = self.design.select_rows(np.arange(len(self.design.y)) != row)
        reduced = self._refit(design)
        draws = LinearDraws(*reduced._draw(draw_count, create_data_seeded_rng(0, design.y)))
        return draws, self.log_evidence() - reduced.log_evidence()

    @property
    def method(self) -> str:
        """``"closed form"``, ``"quadrature"`` or ``"Monte Carlo"``."""
        return self._integral.method

    @property
    def error(self) -> float:
        """The largest error of the log evidence, and of the means and sds in units of the sd.

        For Monte Carlo it is a standard error.
        """
        return self._integral.error

    def log_evidence(self) -> float:
        """The log marginal likelihood, taking the constants of the improper priors as 1.

        It compares across q for one response and design. To compare transformations of the
        response, or designs under a flat prior, use leave-one-out.
        """
        return self._integral.log_evidence

    def mean(self) -> float | pd.Series:
        """The posterior mean. It is an error if there is none."""
        self._validate_moment(1, "mean")
        return self._label_values([marginal.mean() for marginal in self._marginals], "mean")

    def median(self) -> float | pd.Series:
        """The posterior median of each coefficient, which always exists."""
        medians = [marginal.ppf(np.array([0.5]))[0] for marginal in self._marginals]
        return self._label_values(medians, "median")

    def std(self) -> float | pd.Series:
        """The posterior standard deviation; under a flat prior, infinite unless n − d > 2."""
        if self._tail_index <= 2 and self.design.least_squares.inverse_r is not None:
            return self._label_values([np.inf] * len(self._names), "std")
        self._validate_moment(2, "variance")
        return self._label_values([marginal.std() for marginal in self._marginals], "std")

    def _validate_moment(self, order: int, name: str) -> None:
        if self._tail_index > order:
            return
        if self.design.least_squares.inverse_r is None:
            cause = f"may be too heavy for a {name}: where X is collinear they are the prior's"
        else:
            cause = f"are too heavy for a {name}: a flat prior needs n − d > {order}"
        raise ValueError(f"The posterior's tails {cause}. Use interval().")

    def interval(self, prob: float = 0.95) -> pd.Series | pd.DataFrame:
        """Equal-tailed credible limits, labelled ``lower`` and ``upper``."""
        tail = (1 - self._read_prob(prob)) / 2
        limits = [marginal.ppf(np.array([tail, 1 - tail])) for marginal in self._marginals]
        table = pd.DataFrame(limits, self._names, ["lower", "upper"])
        return table if self.design.columns else table.iloc[0]

    def cdf(self, x: ArrayLike) -> float | Array:
        """P(μ ≤ x), when there is one coefficient."""
        points = read_points(x, "x")
        return _apply_elementwise(self._get_only_marginal("cdf").cdf, points)

    def ppf(self, p: ArrayLike) -> float | Array:
        """The inverse of ``cdf``."""
        levels = read_levels(p)
        return _apply_elementwise(self._get_only_marginal("ppf").ppf, levels)

    def _get_only_marginal(self, method_name: str) -> MarginalDistribution:
        if len(self._names) > 1:
            raise ValueError(
                f"{method_name} needs one coefficient, and there are {len(self._names)}. "
                "Use interval()."
            )
        return self._marginals[0]

    def residual_sd(self, prob: float = 0.95) -> pd.DataFrame:
        """The same table as ``summary`` for the errors' standard deviation, in the data's units.

        It is the spread of further errors like the observed ones, and so is the same under every
        generator.

        Parameters
        ----------
        prob
            The probability of the equal-tailed credible interval.

        Examples
        --------
        >>> lq.MarginalPosterior(lq.datasets.darwin()).residual_sd()["median"].round(1).item()
        38.7
        """
        prob = read_probability(prob, "prob")
        if self._student is None:
            self._coefficients.validate_monte_carlo_prob(prob)
        return summarize_residual_sd(self.as_fitted_model(), prob)

    def residuals(self) -> pd.DataFrame:
        """Each row's residual, and how surprising its response is to a fit that leaves it out.

        Returns
        -------
        DataFrame
            By row label: the ``observed`` response, the posterior median ``fitted`` to it, their
            difference ``residual``, and ``tail_probability``, which is twice the smaller tail of
            the response's predictive distribution given all the other rows. At q=2 that is the
            p-value of the studentized residual. ``reliable`` is false if its Monte Carlo error is
            over 5%, or if it is NaN because that row alone determines a coefficient.

        Examples
        --------
        >>> fit = lq.MarginalPosterior(lq.datasets.newcomb(), q=1)
        >>> fit.residuals().nsmallest(2, "tail_probability")["observed"].tolist()
        [-44.0, -2.0]
        """
        return tabulate_residuals(self.as_fitted_model())

    def sample(
        self, draws: int = 1000, *, chains: int = 4, random_seed: Seed = None
    ) -> xr.DataTree:
        """Posterior draws, with no compilation and no tuning.

        They are independent where there is one coefficient or q=2, and nearly so elsewhere.
        Missing responses get their predictive draws, as ``y_missing`` (``x_missing``). With
        rounded or censored responses there is also ``tau``, that of independent errors.

        Parameters
        ----------
        draws
            The number of draws in each chain.
        chains
            The number of chains.
        random_seed
            An integer or a NumPy ``Generator``.

        Returns
        -------
        DataTree
            The groups ``posterior``, ``observed_data`` and ``constant_data``.
        """
        design = self.design
        is_missing = np.isnan(design.y)
        shape = _read_sample_shape(chains, draws, len(self._names) + is_missing.sum())
        rng = create_data_seeded_rng(random_seed, design.y, design.X)
        sample = LinearDraws(*self._draw(shape[0] * shape[1], rng))
        posterior = self._build_dataset(sample.beta, sample.q, shape)
        posterior.attrs["tail_index"] = self._tail_index
        if sample.tau is not None:
            posterior["tau"] = SAMPLE_DIMS, sample.tau.reshape(shape)

        missing_name = f"{design.response}_missing"
        if is_missing.any():
            model = self.as_fitted_model().with_draws(sample)
            rows = design.rows[is_missing]
            location = LinearLocation(rows, design.X[is_missing], model.coefficients)
            values = draw_responses(model, model.extend_rows(location), rng).reshape(*shape, -1)
            posterior.update(
                as_dataset({missing_name: values}, {missing_name: ["missing"]}, {"missing": rows})
            )

        roles = {
            design.variable: Role.COEFFICIENTS,
            "q": Role.EXPONENT,
            "tau": Role.SCALE,
            missing_name: Role.MISSING_RESPONSE,
        }
        for name, variable in posterior.items():
            variable.attrs["role"] = roles[str(name)].value
        constants = {} if "q" in posterior else {"q": sample.q[0]}
        return build_result_tree(posterior, design, **constants)

    def predict(
        self,
        X_new: TableLike | None = None,
        draws: int = 1000,
        *,
        chains: int = 4,
        random_seed: Seed = None,
    ) -> xr.DataTree:
        """Draws of new responses given the observed ones, which are the same under every generator.

        Parameters
        ----------
        X_new
            The new rows: a DataFrame for the formula, or an array. A location model takes none,
            and predicts one value.
        draws
            The number of draws in each chain.
        chains
            The number of chains.
        random_seed
            An integer or a NumPy ``Generator``.

        Returns
        -------
        DataTree
            The group ``predictions``. They are on the scale of the response as the formula writes
            it, which their attribute ``long_name`` gives, and are neither rounded nor censored.
        """
        design = self.design
        template = self.as_fitted_model()
        location = template.locate_new_rows(X_new, size=1)
        shape = _read_sample_shape(chains, draws, sum(location.matrix.shape))
        rng = create_data_seeded_rng(random_seed, design.y, design.X, location.matrix)
        model = template.with_draws(LinearDraws(*self._draw(shape[0] * shape[1], rng)))
        new_rows = model.extend_rows(replace(location, coefficients=model.coefficients))
        predictions = build_predictions(model, new_rows, rng, chains=shape[0])
        return xr.DataTree.from_dict({"predictions": predictions})

    def as_reference(self, size: int, rng: np.random.Generator) -> Reference:
        """This distribution, for ``check_marginal``."""
        sample = LinearDraws(*self._draw(size, rng))
        return Reference(self._build_dataset(sample.beta, sample.q, (1, size)))

    def _build_dataset(self, beta: Array, q: Array, shape: tuple[int, int]) -> xr.Dataset:
        """Label the draws, in chains of this shape."""
        if not self.design.columns:
            return as_dataset({"mu": beta.reshape(shape)})
        coords = {"coef": self._names}
        return as_dataset({"beta": beta.reshape(*shape, -1)}, {"beta": ["coef"]}, coords)

    def _label_values(self, values: Sequence[float] | Array, name: str) -> float | pd.Series:
        """Return a Series by coefficient, or one number for a location model."""
        if self.design.columns:
            return pd.Series(values, self._names, name=name)
        return float(values[0])


def read_points(x: ArrayLike, name: str) -> Array:
    """Read the points, of any shape, at which to evaluate a function."""
    points = np.array(x, dtype=float)
    if np.isnan(points).any():
        raise ValueError(f"{name} has missing values (NaN).")
    return points


def read_levels(p: ArrayLike) -> Array:
    """Read the probabilities, of any shape, at which to evaluate a quantile function."""
    levels = read_points(p, "p")
    if np.any((levels <= 0) | (levels >= 1)):
        raise ValueError("p must lie strictly between 0 and 1.")
    return levels


def _apply_elementwise(function: Callable[[Array], Array], points: Array) -> float | Array:
    return function(points.ravel()).reshape(points.shape)[()]


def _read_sample_shape(chains: int, draws: int, values_per_draw: int) -> tuple[int, int]:
    chains = read_count(chains, "chains")
    draws = read_count(draws, "draws")
    validate_result_size(chains=chains, draws=draws, values=values_per_draw)
    return chains, draws
