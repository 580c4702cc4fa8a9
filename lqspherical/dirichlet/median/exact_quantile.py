"""The exact posterior of a univariate quantile under a Dirichlet process."""

from collections.abc import Callable

import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt
from numpy.typing import ArrayLike, NDArray
from pymc.pytensorf import compile

from lqspherical.data.arguments import read_probability
from lqspherical.data.directions import read_directions
from lqspherical.data.labels import validate_same_labels
from lqspherical.data.reference import Reference
from lqspherical.data.results import as_dataset
from lqspherical.dirichlet.prior import ProcessPrior, read_process_prior
from lqspherical.dirichlet.rows import Rows, describe_unsupported_median, read_rows
from lqspherical.exceptions import InsufficientDataError
from lqspherical.typing import Array, ColumnLike, Distribution, MissingPolicy, TableLike

#: Bisection visits the largest floats. Clipping them here keeps their squares finite.
MAX_CDF_ARGUMENT = 1e150


class ExactQuantilePosterior:
    """The exact posterior of each column's median or quantile, from the Beta distribution.

    It is the posterior of ``theta`` for one column, and of each of its coordinates at ``p=1``. With
    α = (1 + u) / 2, P(θ ≤ t) = P(F(t) ≥ α), where the unknown CDF has the posterior
    F(t) ~ Beta(c G(t) + #{xᵢ ≤ t}, c (1 − G(t)) + #{xᵢ > t}).

    The posterior has an atom at every data value. Pass it to
    [`check_marginal`][lqspherical.check_marginal] to check a sampler.

    Parameters
    ----------
    x : array_like or DataFrame, shape (n, k)
        One row an observation.
    concentration : float
        c, the number of observations that the prior is worth. Zero is the Bayesian bootstrap.
    base : unnamed PyMC distribution, optional
        G. Its margins need a known CDF: an ``MvNormal``, or univariate distributions with one
        entry a column.
    u : array_like, shape (k,), optional
        2α − 1, for each column's α quantile.
    counts : column name or array_like of int, optional
        How many times each row was observed.
    missing : "drop", optional
        Drop and report incomplete rows. By default they are an error.

    Examples
    --------
    >>> import lqspherical as lq
    >>> lq.ExactQuantilePosterior(lq.datasets.faithful()).interval(0.95)
                lower   upper
    eruptions   3.833   4.117
    waiting    73.000  77.000
    """

    def __init__(
        self,
        x: TableLike | Rows,
        *,
        concentration: float = 0,
        base: Distribution | None = None,
        u: ArrayLike | None = None,
        counts: ColumnLike | None = None,
        missing: MissingPolicy = None,
    ) -> None:
        rows = read_rows(x, counts=counts, missing=missing)
        if rows.groups or not rows.weights.is_unscaled:
            raise ValueError(
                "ExactQuantilePosterior is for one group, with no survey weights or clusters."
            )
        k = len(rows.columns)
        prior = read_process_prior(concentration, base, k)
        direction = read_directions(u, k, 1, rows.columns)
        if direction.ndim > 1:
            raise ValueError(f"u must be a single direction, not {len(direction)}.")
        order = np.argsort(rows.values, axis=0)
        self.columns = rows.columns
        self._level = (1 + direction) / 2
        self._sorted = np.take_along_axis(rows.values, order, axis=0)
        self._cumulative_counts = np.vstack(
            [np.zeros(k), rows.weights.counts[order].cumsum(axis=0)]
        )
        self._concentration = prior.concentration if prior else 0.0
        self._base_cdf = _compile_marginal_cdf(prior) if prior else None
        self._reasons = rows.assess_median(
            p=1, u=np.diag(direction), concentration=concentration
        ).reasons

    def __repr__(self) -> str:
        if all(self._reasons):
            return f"ExactQuantilePosterior with no reliable interval. {self._reasons[0]}"
        return f"ExactQuantilePosterior with the 95% intervals\n{self.interval()}"

    def cdf(self, t: ArrayLike) -> Array:
        """P(θⱼ ≤ tⱼ) for each column j.

        For one column the result has the shape of ``t``, or one entry for a number. For several,
        the last axis of ``t`` has one entry a column, or one for all.
        """
        if isinstance(t, pd.Series | pd.DataFrame) and len(self.columns) > 1:
            validate_same_labels(t.axes[-1], self.columns, "t")
        t = np.atleast_1d(np.asarray(t, dtype=float))
        k = len(self.columns)
        if np.isnan(t).any():
            raise ValueError("t has missing values (NaN).")
        if k == 1:
            return self._cdf(t[..., None])[..., 0]
        if t.shape[-1] not in (1, k):
            raise ValueError(
                f"t must have one entry for each of {k} columns, not {t.shape[-1]}. For the same "
                "points in every column, pass them as a column: np.c_[t]."
            )
        return self._cdf(t + np.zeros(k))

    def _cdf(self, t: Array) -> Array:
        from scipy.special import betainc

        below = np.empty_like(t)
        for j, values in enumerate(self._sorted.T):
            below[..., j] = self._cumulative_counts[
                np.searchsorted(values, t[..., j], side="right"), j
            ]
        above = self._cumulative_counts[-1] - below
        if self._base_cdf:
            mass = self._base_cdf(t.reshape(-1, t.shape[-1])).reshape(t.shape)
            below += self._concentration * mass
            above += self._concentration * (1 - mass)
        return betainc(above, below, 1 - self._level)

    def ppf(self, prob: ArrayLike) -> Array:
        """The least t with ``cdf(t) >= prob``, of shape ``(*prob.shape, k)``."""
        prob = np.asarray(prob, dtype=float)[..., None]
        if not ((prob > 0) & (prob < 1)).all():
            raise ValueError("prob must lie strictly between 0 and 1.")
        levels = prob.reshape(-1, 1)
        k = len(self.columns)
        steps = [np.searchsorted(cdf[:-1], levels[:, 0]) for cdf in self.cdf(self._sorted).T]
        t = self._sorted[np.column_stack(steps), np.arange(k)]
        on_data = (self.cdf(np.nextafter(t, -np.inf)) < levels) & (levels <= self.cdf(t))
        between = ~on_data.all(axis=1)
        if between.any():
            t[between] = self._bisect(levels[between])
        return t.reshape(*prob.shape[:-1], k)

    def _bisect(self, prob: Array) -> Array:
        """Bisect the floats by their rank, which finds any atom exactly in 64 steps."""
        high = np.full((len(prob), len(self.columns)), np.inf).view(np.int64)
        low = -high
        for _ in range(64):
            middle = (low >> 1) + (high >> 1) + (low & high & 1)
            is_upper_bound = self.cdf(_convert_rank_to_float(middle)) >= prob
            low = np.where(is_upper_bound, low, middle)
            high = np.where(is_upper_bound, middle, high)
        return _convert_rank_to_float(high)

    def interval(self, prob: float = 0.95) -> pd.DataFrame:
        """Equal-tailed intervals, one row a column. Atoms make them hold at least ``prob``.

        A column whose quantile too few rows determine gets NaN and a ``reason``. If every column
        does, this raises ``InsufficientDataError``.
        """
        tail = (1 - read_probability(prob, "prob")) / 2
        if all(self._reasons):
            raise InsufficientDataError(describe_unsupported_median(self._reasons[0]))
        table = pd.DataFrame(self.ppf([tail, 1 - tail]).T, self.columns, ["lower", "upper"])
        if any(self._reasons):
            table.loc[np.array(self._reasons) != ""] = np.nan
            table["reason"] = self._reasons
        return table

    def as_reference(self, size: int, rng: np.random.Generator) -> Reference:
        """The posterior in the form that ``check_marginal`` takes."""
        theta = self.ppf((np.arange(size) + 0.5) / size)[None]
        draws = as_dataset({"theta": theta}, {"theta": ["feature"]}, {"feature": self.columns})
        return Reference(draws, exact=True, joint=False)


def _convert_rank_to_float(rank: NDArray[np.int64]) -> Array:
    return np.copysign(np.abs(rank).view(np.float64), rank)


def _compile_marginal_cdf(prior: ProcessPrior) -> Callable[[Array], Array]:
    margins = prior.base
    t = pt.dmatrix("t")
    if isinstance(margins.owner.op, pm.MvNormal):
        mean, cov = margins.owner.op.dist_params(margins.owner)
        margins = pm.Normal.dist(mean, pt.sqrt(pt.diagonal(cov)))
    try:
        if margins.owner.op.ndim_supp > 0:
            raise NotImplementedError
        function = compile([t], pt.exp(pm.logcdf(margins, t)), mode="FAST_COMPILE")
    except NotImplementedError:
        raise ValueError(
            "base needs margins with a known CDF: an MvNormal, or univariate distributions."
        ) from None
    quiet_function = np.errstate(all="ignore")(function)  # a CDF may overflow on its way to 0 or 1
    return lambda t: quiet_function(np.clip(t, -MAX_CDF_ARGUMENT, MAX_CDF_ARGUMENT))
