"""Comparison of draws with reference draws, through bounded statistics and their standard errors.

Every quantity is replaced by its normal score under the reference, clipped at ±3. So no moment
need exist, and a difference of means is a shift in standard deviations. The false alarm rate and
the power under these constants are measured by benchmarks/check_calibration.py.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from lqspherical.checks.diagnostics import compute_duplication_factor, compute_outlier_p_value
from lqspherical.checks.scores import compute_effective_sizes, compute_normal_scores
from lqspherical.numerics.multivariate_t import MultivariateT
from lqspherical.typing import Array

#: The fraction of correct samplers that disagree, split evenly between the families of statistics.
FALSE_ALARM_RATE = 0.006
#: The additional false alarm rate of the test for outlying draws.
OUTLIER_ALARM_RATE = 0.001
#: With fewer effective draws, a standard error is too uncertain for a test.
MIN_TESTABLE_ESS = 50
#: A statistic's ESS is at most this multiple of its quantity's, since a series with few excursions
#: appears more independent than it is.
MAX_ESS_RATIO = 2
#: A standard error is estimated with this many degrees of freedom for each effective draw.
DEGREES_OF_FREEDOM_PER_DRAW = 1 / 3
REFERENCE_BATCH_COUNT = 100
#: A quantity has atoms if the fraction of distinct values among its reference draws is below this.
MIN_DISTINCT_FRACTION = 0.1
#: The multivariate t that decorrelates the quantities is fitted to at most this many draws.
MAX_FIT_DRAWS = 8000
MAX_FIT_DEGREES_OF_FREEDOM = 8

NORMAL_QUANTILE_95 = 1.645
NORMAL_QUANTILE_75 = 0.6745

# Labels in a report's table.
DISTANCE_QUANTITY = "distance from the centre"
OUTLIER_STATISTIC = "wild draws"


class Statistics(NamedTuple):
    """One statistic of several quantities, at the sampler's draws and then the reference's."""

    family: str
    quantities: list[str]
    name: str
    values: Array  # (quantity, draw)
    bulk_ess: Array | float  # of the quantities on which the values depend


def compare_draws(
    draws: Array, reference: Array, names: Sequence[str], *, exact: bool, joint: bool
) -> tuple[pd.DataFrame, Array]:
    """A table with a row for each statistic, and the bulk ESS of each quantity.

    ``draws`` is over (quantity, chain, draw), and ``reference`` over (quantity, draw).
    """
    from scipy.special import stdtrit

    flat_draws = draws.reshape(len(draws), -1)
    draw_count = flat_draws.shape[1]
    duplication = compute_duplication_factor(draws, reference)
    own_scores = compute_normal_scores(flat_draws, reference_start=0)
    bulk_ess = compute_effective_sizes(own_scores.reshape(draws.shape)) / duplication
    has_atoms = any(len(np.unique(row)) < MIN_DISTINCT_FRACTION * len(row) for row in reference)

    pooled = np.hstack([flat_draws, reference])
    blocks = []
    for statistics in _generate_statistics(pooled, draw_count, list(names), bulk_ess, joint):
        sample_values = statistics.values[:, :draw_count]
        reference_values = statistics.values[:, draw_count:]
        ess = compute_effective_sizes(sample_values.reshape(-1, *draws.shape[1:])) / duplication
        ess = np.minimum(ess, MAX_ESS_RATIO * statistics.bulk_ess)

        # The reference's variance is right if the sampler is, but atoms make some events rare.
        variance = reference_values.var(axis=1)
        if has_atoms:
            variance = np.maximum(variance, sample_values.var(axis=1))
        squared_error = variance / ess
        if not exact:
            squared_error += _estimate_variance_of_mean(reference_values)
        blocks.append(
            {
                "quantity": np.array(statistics.quantities),
                "statistic": np.full(len(ess), statistics.name),
                "family": np.full(len(ess), statistics.family),
                "draws": sample_values.mean(axis=1),
                "reference": reference_values.mean(axis=1),
                "se": np.maximum(np.sqrt(squared_error), 1 / reference_values.shape[1]),
                "ess": ess,
            }
        )
    table = pd.DataFrame({key: np.concatenate([x[key] for x in blocks]) for key in blocks[0]})

    families = table.pop("family")
    family_sizes = families.map(families.value_counts())
    significance = FALSE_ALARM_RATE / families.nunique() / family_sizes
    table["z"] = (table["draws"] - table["reference"]) / table["se"]
    table["limit"] = -stdtrit(DEGREES_OF_FREEDOM_PER_DRAW * table["ess"], significance / 2)
    outlier_rows = _build_outlier_rows(draws, reference, names, bulk_ess, exact)
    table = pd.concat([table, outlier_rows], ignore_index=True)
    table["disagrees"] = (table["z"].abs() > table["limit"]) & (table["ess"] >= MIN_TESTABLE_ESS)
    return table, bulk_ess


def _estimate_variance_of_mean(values: Array) -> Array:
    """For each row, by batch means."""
    length = values.shape[1] - values.shape[1] % REFERENCE_BATCH_COUNT
    means = values[:, :length].reshape(len(values), REFERENCE_BATCH_COUNT, -1).mean(axis=2)
    return means.var(axis=1, ddof=1) / REFERENCE_BATCH_COUNT


def _build_outlier_rows(
    draws: Array, reference: Array, names: Sequence[str], ess: Array, exact: bool
) -> pd.DataFrame:
    """The fraction of draws outside the reference's range, with its p-value as a normal score."""
    from scipy.special import ndtri

    pairs = zip(draws, reference, strict=True)
    fractions, p_values = np.transpose([compute_outlier_p_value(*x, exact=exact) for x in pairs])
    return pd.DataFrame(
        {
            "quantity": names,
            "statistic": OUTLIER_STATISTIC,
            "draws": fractions,
            "reference": 2 / reference.shape[1],
            "ess": ess,
            "z": np.abs(ndtri(np.clip(p_values, 1e-300, 0.5))),
            "limit": -ndtri(OUTLIER_ALARM_RATE / len(names)),
        }
    )


def _generate_statistics(
    pooled: Array, draw_count: int, names: list[str], ess: Array, joint: bool
) -> Iterator[Statistics]:
    """``pooled`` has ``draw_count`` draws of the sampler, and then the reference's."""
    scores = compute_normal_scores(pooled, reference_start=draw_count)
    yield Statistics("margins", names, "location", scores, ess)
    yield Statistics("margins", names, "spread", scores**2, ess)
    events = {
        "lower tail": scores < -NORMAL_QUANTILE_95,
        "upper tail": scores > NORMAL_QUANTILE_95,
        "central half": np.abs(scores) < NORMAL_QUANTILE_75,
        "upper half": scores > 0,
    }
    for name, event in events.items():
        yield Statistics("shape", names, name, event.astype(float), ess)
    if len(names) == 1 or not joint:
        return

    for i, name in enumerate(names[:-1]):
        pairs = [f"{name} & {other}" for other in names[i + 1 :]]
        pair_ess = np.minimum(ess[i], ess[i + 1 :])
        yield Statistics("dependence", pairs, "product", scores[i] * scores[i + 1 :], pair_ess)

    # Correlations barely detect an error in a direction of small variance, or in tail dependence.
    stride = 1 + pooled.shape[1] // MAX_FIT_DRAWS
    try:
        fit = MultivariateT.fit(pooled[:, draw_count::stride].T, MAX_FIT_DEGREES_OF_FREEDOM)
    except np.linalg.LinAlgError:  # a quantity is constant under the reference
        return
    whitened = fit.whiten(pooled.T)
    conditional_residuals = (whitened @ fit.inverse_scale).T
    squared_distances = np.sum(whitened**2, axis=1)
    derived = np.vstack([conditional_residuals, squared_distances])
    scores = compute_normal_scores(derived, reference_start=draw_count)
    labels = [*(f"{name} given the others" for name in names), DISTANCE_QUANTITY]
    yield Statistics("dependence", labels, "location", scores, ess.min())
    yield Statistics("dependence", labels, "spread", scores**2, ess.min())
