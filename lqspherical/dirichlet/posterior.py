"""The base class of Bayesian bootstrap posteriors of a regression functional."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from functools import cached_property
from typing import Protocol

import numpy as np
import pandas as pd
import pytensor.tensor as pt
import xarray as xr

from lqspherical.data.arguments import read_count, validate_result_size
from lqspherical.data.design import Design
from lqspherical.data.results import as_dataset, build_result_tree
from lqspherical.dirichlet.calibration import InfluenceCalibration
from lqspherical.dirichlet.functional import Functional, solve_draws
from lqspherical.dirichlet.influence import Linearization
from lqspherical.dirichlet.rows import Rows, read_rows
from lqspherical.dirichlet.weights import RowWeights
from lqspherical.dirichlet.whitening import CollinearityError, whiten
from lqspherical.exceptions import InsufficientDataError
from lqspherical.postprocessing.calibration import Assessment
from lqspherical.postprocessing.posterior import Posterior
from lqspherical.typing import Array, BoolArray, Seed

#: The number of draws behind a table. A mean's Monte Carlo error is then 0.01 sd.
SUMMARY_DRAW_COUNT = 10_000


class RegressionFunctional(Functional, Protocol):
    """A ``Functional`` whose ``solve`` returns coefficients over (draw, level, coef)."""

    @property
    def estimate(self) -> Array:
        """The coefficients over (level, coef) under the expected weights."""

    def linearize(self) -> Sequence[Linearization]:
        """Return the first-order behavior of the fit at each level."""


class FunctionalPosterior(Posterior, ABC):
    """The Bayesian bootstrap posterior of a regression functional.

    A subclass reads its design, and supplies ``functional``, ``constants`` and ``_describe_fit``.
    It inherits the sampler, the tables and their small-sample correction.

    Attributes
    ----------
    design : Design
        The data.
    distinct : Whitened
        The distinct rows of positive weight, which are what ``functional`` fits.
    distinct_positions : ndarray of int
        Their positions in ``design``.
    row_weights : RowWeights
        The distribution of their weights.
    """

    def __init__(self, design: Design) -> None:
        self.design = design
        keys = [design.y, design.X]
        if design.bounds is not None:
            keys += [design.bounds.lower, design.bounds.upper]
        all_weights = RowWeights.from_design(design)
        positions, self.row_weights = all_weights.merge_duplicates(np.column_stack(keys))
        self.distinct_positions = positions
        rows = slice(None) if len(positions) == len(design.y) else positions  # a slice is no copy
        try:
            self.distinct = whiten(design.y[rows], design.X[rows], self.row_weights.mean)
        except CollinearityError as error:
            raise CollinearityError(self._names.tolist()[error.args[0]]) from None

    @property
    @abstractmethod
    def functional(self) -> RegressionFunctional:
        """The solver for the rows of ``distinct``."""

    @property
    @abstractmethod
    def constants(self) -> dict[str, float]:
        """The numbers that are stored with draws, to distinguish them from another fit's."""

    @abstractmethod
    def _describe_fit(self) -> str:
        """Return the functional's settings, for ``repr``."""

    def _describe_remedies(self) -> list[str]:
        """Return the calls that do give intervals for these data, as sentences."""
        return []

    def __repr__(self) -> str:
        row_count, coefficient_count = self.design.X.shape
        sample = f"{row_count:,} rows"
        if self.row_weights.cluster is not None:
            sample += f" in {len(self.row_weights.cluster_names):,} clusters"
        noun = "coefficient" if coefficient_count == 1 else "coefficients"
        return (
            f"<{type(self).__name__} of {self.design.label}: {self._describe_fit()}, {sample}, "
            f"{coefficient_count} {noun}>"
        )

    @property
    def coords(self) -> dict[str, pd.Index | Array]:
        """The dimensions of a draw: ``level`` if there are several, then ``coef`` if there is X."""
        coords: dict[str, pd.Index | Array] = {}
        if self._levels is not None:
            coords["level"] = np.asarray(self._levels)
        if self.design.columns:
            coords["coef"] = self._names
        return coords

    @property
    def rows(self) -> Rows:
        """The rows (y, X) with their weights and clusters, for ``dirichlet_process_posterior``."""
        design = self.design
        tensors = design.tensors
        weights = tensors.get("weights", design.weights)
        cluster = tensors.get("cluster")
        if cluster is None and design.cluster is not None:
            cluster = design.cluster.labels[design.cluster.codes].to_numpy()
        if tensors.keys() & {"y", "X"}:  # the model then follows pm.set_data
            parts = [pt.as_tensor(tensors.get("y", design.y)), tensors.get("X", design.X)]
            values = pt.concatenate([x if x.ndim == 2 else x[:, None] for x in parts], axis=1)
        else:
            values = pd.DataFrame(np.column_stack([design.y, design.X]), design.rows)
        return read_rows(values, counts=design.counts, weights=weights, cluster=cluster)

    @property
    def is_supported(self) -> BoolArray:
        """Whether each coefficient has an interval, over the dimensions of ``coords``."""
        return np.reshape(self._assessment.reasons, self._shape) == ""

    @property
    def interval_correction(self) -> dict[str, Array]:
        """The small-sample correction over ``coords``, by the names under which it is stored."""
        name = self.design.variable
        assessment = self._assessment
        return {
            f"{name}_interval_scale": assessment.scale.reshape(self._shape),
            f"{name}_degrees_of_freedom": assessment.degrees_of_freedom.reshape(self._shape),
        }

    def estimate(self) -> pd.Series | pd.DataFrame | float:
        """The fit to the data under their expected weights.

        It is a Series over the coefficients, or a DataFrame with a row for each level. A sample
        without predictors gives a number, or a Series over the levels.
        """
        coefficients = self.functional.estimate.copy()
        if self._levels is not None:
            table = pd.DataFrame(coefficients, pd.Index(self._levels, name="level"), self._names)
            return table if self.design.columns else table["mu"]
        if self.design.columns:
            return pd.Series(coefficients[0], self._names, name="estimate")
        return float(coefficients.item())

    def require_support(self) -> None:
        """Raise ``InsufficientDataError``, with the cause, if no coefficient has an interval."""
        if self.is_supported.any():
            return
        sentences = [
            f"No coefficient has a reliable interval ({self._describe_fit()}).",
            f"For {self._names.tolist()[-1]!r}: {self._assessment.reasons[-1]}",
            *self._describe_remedies(),
            f"{type(self).__name__}(...).estimate() gives the point estimate.",
        ]
        raise InsufficientDataError(" ".join(sentences))

    def sample(
        self,
        draws: int = 1000,
        *,
        chains: int = 4,
        random_seed: Seed = None,
        cores: int | None = None,
        progressbar: bool = True,
    ) -> xr.DataTree:
        """Exact, independent draws of ``beta`` over (chain, draw, [level,] coef).

        The draws of a coefficient that has no reliable interval are NaN. ``lq.summary`` gives the
        reason, and applies the small-sample correction, which is stored with the draws.

        Parameters
        ----------
        draws
            The number of draws in each chain.
        chains
            The number of chains. They only give ArviZ its usual shape.
        random_seed
            The same seed gives the same draws on any number of cores.
        cores
            The number of threads; by default all cores, or ``NUMBA_NUM_THREADS``.
        progressbar
            Whether to show a bar once the run has lasted a second.

        Examples
        --------
        >>> fit = lq.BootstrapPosterior("foodexp ~ income", lq.datasets.engel(), level=0.9)
        >>> fit.sample(500, random_seed=1).posterior["beta"].shape
        (4, 500, 2)
        """
        values = self._solve_draws(chains, draws, random_seed, cores, progressbar)
        values = values.reshape(*values.shape[:2], *self._shape)
        values[:, :, ~self.is_supported] = np.nan
        name = self.design.variable
        dims = list(self.coords)
        posterior = as_dataset({name: values}, {name: dims}, self.coords)
        stored = {key: (dims, value) for key, value in self.interval_correction.items()}
        if not self.is_supported.all():
            stored[f"{name}_reason"] = dims, np.reshape(self._assessment.reasons, self._shape)
        if self._levels is not None:
            stored["level"] = ["level"], np.asarray(self._levels)
        return build_result_tree(posterior, self.design, **self.constants, **stored, bootstrap=True)

    def _solve_draws(
        self, chains: int, draws: int, random_seed: Seed, cores: int | None, progressbar: bool
    ) -> Array:
        """Return draws over (chain, draw, level, coef)."""
        validate_result_size(
            chains=read_count(chains, "chains"),
            draws=read_count(draws, "draws"),
            coefficients=int(np.prod(self._shape)),
        )
        self.require_support()
        return solve_draws(
            self.functional,
            self.row_weights,
            (self.distinct.y, self.distinct.X),
            chains=chains,
            draws=draws,
            random_seed=random_seed,
            cores=cores,
            progressbar=progressbar,
        )

    def _draw_coefficients(self, rng: np.random.Generator) -> Array:
        return self._solve_draws(1, SUMMARY_DRAW_COUNT, rng, cores=None, progressbar=True)[0]

    @property
    def _shape(self) -> tuple[int, ...]:
        return tuple(len(labels) for labels in self.coords.values())

    @cached_property
    def _calibration(self) -> InfluenceCalibration:
        return InfluenceCalibration(self.distinct, self.row_weights, self.functional.linearize())

    @cached_property
    def _assessment(self) -> Assessment:
        """The assessment of each coefficient, in the order (level, coef)."""
        shape = self.functional.estimate.shape
        return self._calibration.assess(np.eye(int(np.prod(shape))).reshape(-1, *shape))
