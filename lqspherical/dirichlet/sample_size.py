"""The sample-size rule of the Bayesian bootstrap, for the median and the regressions alike.

A draw only reweights the observed rows. With few of them the posterior is too narrow, which a
Student t correction repairs. With too few, no interval within the range of the data can cover.
``benchmarks/bootstrap_coverage.py`` measures the coverage at each limit.
"""

import math

import numpy as np

from lqspherical.dirichlet.influence import Diagnostics, Linearization
from lqspherical.dirichlet.weights import RowWeights

#: An interval for a quantile cannot cover it if all rows fall on one side of it. This bounds the
#: probability of that event by its value for the median of five rows.
MAX_ONE_SIDED_PROBABILITY = 2 / 2**5
MIN_ROW_COUNT = 5
#: The expected number of rows beyond a quantile, among those that determine one function and one
#: more.
MIN_TAIL_ROW_COUNT = 2.0
#: Those of the mean of three clusters.
MIN_DEGREES_OF_FREEDOM = 2.0
#: The least number of clusters for a median. For other quantiles it grows as the inverse square
#: root of the tail probability.
MIN_MEDIAN_CLUSTER_COUNT = 7.0
#: The largest bias of a quantile, in standard deviations.
MAX_RELATIVE_BIAS = 1.2
#: The largest fraction of a variance that may come from clusters that are fitted exactly.
MAX_UNIDENTIFIED_FRACTION = 0.01
#: The least number of responses that differ from a tied value, for a smooth loss. An effective
#: number is rounded to the nearest integer.
MIN_EVENT_COUNT = 5
#: A count that equals its limit must pass, whatever its rounding error.
COUNT_TOLERANCE = 1e-6


def describe_insufficient_sample(row_weights: RowWeights, linearization: Linearization) -> str:
    """Return the reason why no function of this fit has an interval, or an empty string."""
    tail = linearization.tail_probability
    min_rows = max(MIN_ROW_COUNT, math.log(MAX_ONE_SIDED_PROBABILITY) / math.log1p(-tail))
    if row_weights.effective_row_count + COUNT_TOLERANCE < min_rows:
        return _describe_count("rows", row_weights.effective_row_count, min_rows)
    min_clusters = (1 - linearization.smoothness) * MIN_MEDIAN_CLUSTER_COUNT / math.sqrt(2 * tail)
    if row_weights.is_clustered and row_weights.effective_size + COUNT_TOLERANCE < min_clusters:
        return _describe_count("clusters", row_weights.effective_size, min_clusters)
    return ""


def describe_insufficient_functions(
    diagnostics: Diagnostics, linearization: Linearization, *, is_clustered: bool
) -> list[str]:
    """Return the reason why each function has no interval, or an empty string if it has one.

    Of several reasons, the last one below is the most specific, and replaces the others.
    """
    reasons = [""] * len(diagnostics.row_counts)
    for index in np.flatnonzero(diagnostics.relative_biases > MAX_RELATIVE_BIAS):
        reasons[index] = (
            "Too few rows lie beyond the fit for this number of coefficients, which biases it by "
            f"about {diagnostics.relative_biases[index]:.1f} sd."
        )
    for index in np.flatnonzero(diagnostics.event_counts.round() < MIN_EVENT_COUNT):
        reasons[index] = (
            f"Too few events determine it: all but about {diagnostics.event_counts[index]:.0f} of "
            f"its rows have the same response, and an interval requires {MIN_EVENT_COUNT} others."
        )

    degrees = diagnostics.degrees_of_freedom + COUNT_TOLERANCE
    min_degrees = MIN_DEGREES_OF_FREEDOM * linearization.smoothness
    unit = "rows"
    if is_clustered:
        min_degrees = MIN_DEGREES_OF_FREEDOM
        unit = "clusters"
    for index in np.flatnonzero(degrees < min_degrees):
        reasons[index] = (
            f"Too few {unit} determine it: its variance has {math.floor(10 * degrees[index]) / 10} "
            f"degrees of freedom, and an interval requires {min_degrees:.2g}."
        )

    min_rows = max(MIN_ROW_COUNT, MIN_TAIL_ROW_COUNT / linearization.tail_probability - 1)
    for index in np.flatnonzero(diagnostics.row_counts + COUNT_TOLERANCE < min_rows):
        reasons[index] = _describe_count("rows", diagnostics.row_counts[index], min_rows)
    if is_clustered:
        for index in np.flatnonzero(diagnostics.unidentified_fractions > MAX_UNIDENTIFIED_FRACTION):
            reasons[index] = (
                "It depends on a cluster's own effect, as a dummy for one cluster does, and "
                "weights on whole clusters cannot measure that uncertainty."
            )
    return reasons


def _describe_count(unit: str, count: float, min_count: float) -> str:
    return (
        f"Too few {unit} determine it: their effective number is "
        f"{max(1, int(count + COUNT_TOLERANCE)):,}, and an interval requires "
        f"{math.ceil(min_count - COUNT_TOLERANCE):,}."
    )
