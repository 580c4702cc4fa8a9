"""Several samplers' runs against one reference, in one table and one picture."""

import html
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from pymc.model.core import BaseModel

from lqspherical.checks.marginal import DEFAULT_SEED, check_runs
from lqspherical.checks.report import VERDICT_COLORS, Report
from lqspherical.data.reference import SupportsReference
from lqspherical.data.results import read_posterior
from lqspherical.generators import Generator
from lqspherical.style import create_panel_grid, escape_mathtext
from lqspherical.typing import Array, Axes, AxesArray, Draws, Seed

QUANTILE_LEVELS = [0.05, 0.25, 0.5, 0.75, 0.95]
VERDICT_MARKERS = {"agrees": "o", "disagrees": "X", "inconclusive": "s"}
MAX_PANELS = 4


@dataclass(frozen=True, eq=False, repr=False)
class SamplerComparison:
    """What [`compare_samplers`][lqspherical.compare_samplers] found.

    Attributes
    ----------
    table
        A row for each run. It has the ``verdict``; the ``worst_error``, which is the largest error
        in a 5%, 25%, 50%, 75% or 95% quantile, in the reference's standard deviations; the
        ``quantity`` that has this error; and the least effective sample size, ``ess``.
    reports
        Each run's full report, as [`check_marginal`][lqspherical.check_marginal] gives it.
    """

    table: pd.DataFrame
    reports: Mapping[str, Report]

    def _round_table(self) -> pd.DataFrame:
        return self.table.round({"worst_error": 2, "ess": 0}).astype({"ess": "Int64"})

    def _format_reasons(self) -> list[str]:
        return [f"{name}: {x.reason}" for name, x in self.reports.items() if x.verdict != "agrees"]

    def __repr__(self) -> str:
        return "\n".join([self._round_table().to_string(), *self._format_reasons()])

    def _repr_html_(self) -> str:
        reasons = "".join(f"<p>{html.escape(reason)}</p>" for reason in self._format_reasons())
        table = self._round_table().to_html(border=0)
        return f'<div class="tex2jax_ignore mathjax_ignore">{table}{reasons}</div>'

    def plot(self, ax: Axes | AxesArray | None = None) -> Axes | AxesArray:
        """Draw each run's median, central half and 90% interval over the reference's.

        Parameters
        ----------
        ax
            One axes or several. Where there are more quantities than axes (four by default), those
            with the largest errors are shown.

        Returns
        -------
        The axes.
        """
        errors = pd.DataFrame(map(_compute_errors, self.reports.values())).max()
        if errors.empty:
            raise ValueError(f"There is nothing to plot. {' '.join(self._format_reasons())}")
        if ax is None:
            ax = create_panel_grid(
                min(len(errors), MAX_PANELS),
                panel_inches=(3, 1 + 0.45 * len(self.reports)),
                label_inches=1.5,
            )
        panels = np.ravel(np.array(ax, dtype=object))
        selected = errors.index[errors.index.isin(errors.nlargest(len(panels)).index)]
        labels = [
            f"{escape_mathtext(name)}: {report.verdict}" for name, report in self.reports.items()
        ]
        for panel, quantity in zip(panels, selected, strict=False):
            self._draw_quantity(panel, quantity)
            panel.set_yticks(
                range(len(labels)), labels if panel is panels[0] else [""] * len(labels)
            )
        panels[0].set_title("grey: the reference", loc="left", fontsize="medium")
        return ax

    def _draw_quantity(self, ax: Axes, quantity: str) -> None:
        for row, report in enumerate(self.reports.values()):
            if quantity not in report.samples:
                continue
            draws, reference = report.samples[quantity]
            quantiles = np.quantile(draws, QUANTILE_LEVELS)
            color = VERDICT_COLORS[report.verdict]
            ax.hlines([row, row], quantiles[:2], quantiles[:2:-1], color=color, linewidth=[1.5, 4])
            ax.plot(
                quantiles[2], row, VERDICT_MARKERS[report.verdict], color=color, mec="white", ms=10
            )
        quantiles = np.quantile(reference, QUANTILE_LEVELS)
        for low, high in zip(quantiles[:2], quantiles[:2:-1], strict=True):
            ax.axvspan(low, high, color="black", alpha=0.1, linewidth=0, zorder=0)
        ax.axvline(quantiles[2], color="grey", linewidth=1, zorder=0)
        ax.set(xlabel=escape_mathtext(quantity), ylim=(len(self.reports) - 0.5, -0.5))
        ax.locator_params(axis="x", nbins=4)


def compare_samplers(
    runs: Mapping[str, Draws],
    reference: SupportsReference | BaseModel,
    *,
    g: Generator | None = None,
    var_names: Sequence[str] | Mapping[str, Sequence[str]] | None = None,
    random_seed: Seed = DEFAULT_SEED,
) -> SamplerComparison:
    """Check several samplers' draws against one reference, which is built once.

    Parameters
    ----------
    runs
        Draws by name, each as [`check_marginal`][lqspherical.check_marginal] takes them. They may
        differ in their numbers of chains and draws, as NUTS, Metropolis, SMC and ADVI do.
    reference
        A posterior in closed form, or a PyMC model, as for ``check_marginal``.
    g
        With a ``MarginalPosterior``: also check the draws of ``tau`` under this generator.
    var_names
        The variables that stand for the reference's, if their names differ: one list for all the
        runs, or a dict with a list for some of them.
    random_seed
        For the reference's own draws. The default makes a comparison repeatable.

    Examples
    --------
    >>> x = lq.datasets.darwin()
    >>> runs = {f"q={q}": lq.MarginalPosterior(x, q=q).sample(random_seed=1) for q in (1, 2)}
    >>> lq.compare_samplers(runs, lq.MarginalPosterior(x, q=1)).table["verdict"].to_dict()
    {'q=1': 'agrees', 'q=2': 'disagrees'}
    """
    if not isinstance(runs, dict) or not runs:
        raise TypeError('runs must be a dict of draws by name, such as {"NUTS": idata}.')
    names = var_names if isinstance(var_names, Mapping) else dict.fromkeys(runs, var_names)
    unknown = names.keys() - runs.keys()
    if unknown:
        raise ValueError(f"var_names has {sorted(unknown)}, which are not among the runs.")
    pairs = [(read_posterior(idata), names.get(name)) for name, idata in runs.items()]
    reports = dict(zip(runs, check_runs(pairs, reference, g, random_seed), strict=True))
    table = pd.DataFrame([_summarize_report(report) for report in reports.values()], list(runs))
    return SamplerComparison(table, reports)


def _summarize_report(report: Report) -> dict[str, Any]:
    row = {"verdict": report.verdict, "worst_error": np.nan, "quantity": None, "ess": np.nan}
    errors = _compute_errors(report)
    if errors.notna().any():
        row |= {"worst_error": errors.max(), "quantity": errors.idxmax(), "ess": report.ess}
    return row


def _compute_errors(report: Report) -> pd.Series:
    errors = {name: _compute_quantile_error(*pair) for name, pair in report.samples.items()}
    return pd.Series(errors, dtype=float)


def _compute_quantile_error(draws: Array, reference: Array) -> float:
    """The largest error of a quantile, in units of half the width of the central 68%."""
    scale = np.ptp(np.quantile(reference, [0.1587, 0.8413])) / 2 or reference.std() or np.nan
    errors = np.quantile(draws, QUANTILE_LEVELS) - np.quantile(reference, QUANTILE_LEVELS)
    return float(np.abs(errors).max() / scale)
