"""How often a method's regions cover the truth, by simulation."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from lqspherical.data.arguments import read_count, read_probability
from lqspherical.data.labels import format_labels
from lqspherical.data.tables import read_vector
from lqspherical.numerics.parallel import track_progress
from lqspherical.style import COLORS, escape_mathtext, get_axes
from lqspherical.typing import Axes, Seed

type Simulate = Callable[[np.random.Generator], tuple[Any, Any]]
type Fit = Callable[[Any, float, np.random.Generator], Any]
type Scores = dict[Any, tuple[bool, float]]  # for each quantity: was it covered, and the size


@dataclass(frozen=True, eq=False, repr=False)
class CoverageStudy:
    """The result of ``coverage_study``.

    Attributes
    ----------
    table
        One row a quantity: its ``coverage``, the Monte Carlo standard error ``mcse``, an exact 95%
        interval from ``lower`` to ``upper``, and the ``median_size`` (a length or a volume).
    prob
        The coverage that the regions should have.
    runs
        The number of simulated data sets.
    """

    table: pd.DataFrame
    prob: float
    runs: int

    def plot(self, ax: Axes | None = None) -> Axes:
        """Each coverage with its 95% interval, against the nominal level."""
        ax = get_axes(ax)
        table = self.table
        rows = np.arange(len(table))
        errors = [table["coverage"] - table["lower"], table["upper"] - table["coverage"]]
        ax.errorbar(table["coverage"], rows, xerr=errors, fmt="o", capsize=4, color=COLORS[0])
        ax.axvline(self.prob, color="black", linestyle="--", label=f"nominal {self.prob:g}")
        ax.set_yticks(rows, [escape_mathtext(name) for name in table.index])
        ax.set(xlabel=f"coverage in {self.runs:,} runs", ylim=(len(rows) - 0.5, -0.5))
        ax.legend()
        return ax

    @property
    def _title(self) -> str:
        return f"Coverage of {100 * self.prob:g}% regions in {self.runs:,} runs"

    def __repr__(self) -> str:
        return f"{self._title}\n{self.table.to_string(float_format='{:.3g}'.format)}"

    def _repr_html_(self) -> str:
        return f"<p>{self._title}</p>{self.table.to_html(float_format='{:.3g}'.format)}"


def coverage_study(
    simulate: Simulate,
    fit: Fit,
    *,
    prob: float = 0.95,
    runs: int = 1000,
    random_seed: Seed = None,
    n_jobs: int | None = None,
    progressbar: bool = True,
) -> CoverageStudy:
    """Simulate data sets, fit each, and count how often the region holds the truth.

    Parameters
    ----------
    simulate : callable
        ``simulate(rng)`` returns ``(data, truth)``.
    fit : callable
        ``fit(data, prob, rng)`` returns one of:

        - an ellipsoid, or anything with ``contains(truth)`` and ``volume``;
        - a DataFrame of intervals, with one row a quantity and the columns ``lower`` and
          ``upper``. A truth that is a Series or a dict is matched by name, any other by position;
        - a dict of those, to compare methods on the same data sets.
    prob : float
        The probability to ask of ``fit``.
    runs : int
        The number of data sets. A thousand measure a coverage of 0.95 to ±0.007.
    random_seed : int or Generator, optional
        If both functions draw only from ``rng``, the seed fixes the result on any backend.
    n_jobs : int, optional
        Processes, as in joblib; -1 uses every core. The default follows
        ``joblib.parallel_config``, which is how to run on a Dask cluster.
    progressbar : bool
        Whether to show progress.

    Examples
    --------
    >>> import lqspherical as lq
    >>> def simulate(rng):
    ...     return rng.standard_t(3, size=(100, 2)), [0, 0]
    >>> def fit(x, prob, rng):
    ...     idata = lq.sample_spatial_median(x, chains=1, random_seed=rng)
    ...     return lq.credible_ellipsoid(idata, prob)
    >>> study = lq.coverage_study(simulate, fit, runs=100, random_seed=1, progressbar=False)
    >>> list(study.table)
    ['coverage', 'mcse', 'lower', 'upper', 'median_size']
    """
    from joblib import Parallel, delayed
    from scipy.stats import binomtest

    prob = read_probability(prob, "prob")
    runs = read_count(runs, "runs")
    entropy = np.random.default_rng(random_seed).integers(2**63, size=2).tolist()
    results = Parallel(n_jobs, return_as="generator")(
        delayed(_run_once)(simulate, fit, prob, entropy, run) for run in range(runs)
    )
    scores: list[Scores] = list(track_progress(results, runs, "Simulating", show=progressbar))
    if any(score.keys() != scores[0].keys() for score in scores):
        raise ValueError("fit must return the same quantities in every run.")

    rows = []
    for name in scores[0]:
        covered, sizes = zip(*(score[name] for score in scores), strict=True)
        rate = sum(covered) / runs
        standard_error = np.sqrt(rate * (1 - rate) / runs)
        interval = binomtest(sum(covered), runs).proportion_ci()
        rows.append([rate, standard_error, *interval, np.median(sizes)])
    columns = ["coverage", "mcse", "lower", "upper", "median_size"]
    return CoverageStudy(pd.DataFrame(rows, list(scores[0]), columns), prob, runs)


def _run_once(simulate: Simulate, fit: Fit, prob: float, entropy: list[int], run: int) -> Scores:
    data_rng, fit_rng = np.random.default_rng([*entropy, run]).spawn(2)
    try:
        simulated = simulate(data_rng)
        if not isinstance(simulated, tuple) or len(simulated) != 2:
            raise TypeError("simulate must return the pair (data, truth).")
        return _score_region(fit(simulated[0], prob, fit_rng), simulated[1])
    except Exception as error:  # Skipping the runs that fail would bias the coverage.
        error.add_note(f"This happened in run {run} of the coverage study.")
        raise


def _score_region(region: Any, truth: Any) -> Scores:
    if isinstance(region, Mapping):
        scores = {}
        for method, part in region.items():
            for name, score in _score_region(part, truth).items():
                label = f"{method}: {name}" if isinstance(part, pd.DataFrame) else method
                scores[label] = score
        return scores
    if isinstance(truth, Mapping):
        truth = pd.Series(truth)
    if isinstance(region, pd.DataFrame) and {"lower", "upper"} <= set(region):
        return _score_intervals(region, truth)
    if hasattr(region, "contains") and hasattr(region, "volume"):
        return {"region": (bool(region.contains(truth)), region.volume)}
    raise TypeError(
        "fit must return an ellipsoid, a DataFrame with the columns lower and upper, or a dict of "
        f"those, not this {type(region).__name__}."
    )


def _score_intervals(intervals: pd.DataFrame, truth: Any) -> Scores:
    names = intervals.index
    lower, upper = intervals[["lower", "upper"]].to_numpy(float).T
    if names.has_duplicates or not (lower <= upper).all():
        raise ValueError("fit must return intervals with distinct names and lower <= upper.")
    if isinstance(truth, pd.Series):
        missing = names.difference(truth.index)
        if len(missing):
            raise ValueError(f"The truth has no value for {format_labels(missing)}.")
        truth = truth.loc[names]
    values = read_vector(np.atleast_1d(truth), "truth")
    if len(values) != len(names):
        raise ValueError(f"The truth has {len(values)} values, for {len(names)} intervals.")
    covered = ((lower <= values) & (values <= upper)).tolist()
    return dict(zip(names, zip(covered, upper - lower, strict=True), strict=True))
