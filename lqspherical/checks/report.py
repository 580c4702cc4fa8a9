"""The result of a check, for a terminal, a notebook and a plot."""

import html
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Literal

import numpy as np
import pandas as pd

from lqspherical.style import COLORS, create_panel_grid, escape_mathtext
from lqspherical.typing import Array, Axes, AxesArray

type Verdict = Literal["agrees", "disagrees", "inconclusive"]

DISPLAYED_ROW_COUNT = 6
MAX_PANELS = 12
BIN_COUNT = 45
#: A panel extends at most this many interquartile ranges beyond the quartiles.
MAX_RANGE_IN_IQRS = 4
VERDICT_COLORS = {"agrees": COLORS[0], "disagrees": COLORS[1], "inconclusive": COLORS[4]}


@dataclass(frozen=True, repr=False)
class Report:
    """What [`check_marginal`][lqspherical.check_marginal] found.

    Attributes
    ----------
    verdict
        ``"agrees"``, ``"disagrees"`` or ``"inconclusive"``.
    reason
        Which quantity disagrees and by how much, or why no verdict can be given.
    table
        A row for each statistic: its mean in the ``draws`` and in the ``reference``, the ``se``
        of their difference, the ``ess``, ``z``, the ``limit`` for z, and whether it ``disagrees``.
    ess
        The least effective sample size of any quantity.
    samples
        For each quantity, its draws and the reference's.
    """

    verdict: Verdict
    reason: str
    table: pd.DataFrame = field(default_factory=pd.DataFrame)
    ess: float = np.nan
    samples: Mapping[str, tuple[Array, Array]] = field(default_factory=dict)
    _densities: Mapping[str, Callable[[Array], Array | float]] = field(default_factory=dict)

    def _get_largest_differences(self) -> pd.DataFrame:
        rows = sort_by_significance(self.table).head(DISPLAYED_ROW_COUNT)
        return rows.round({"z": 1, "limit": 1}).round(3).astype({"ess": int})

    def _format_caption(self) -> str:
        return f"The largest differences, of {len(self.table)} comparisons:"

    def __repr__(self) -> str:
        text = f"{self.verdict.upper()}: {self.reason}"
        if self.table.empty:
            return text
        table = self._get_largest_differences().to_string(index=False)
        return f"{text}\n{self._format_caption()}\n{table}"

    def _repr_html_(self) -> str:
        details = ""
        if not self.table.empty:
            table = self._get_largest_differences().to_html(index=False, border=0)
            details = f"<p>{self._format_caption()}</p>{table}"
        # The two classes keep MathJax from reading dollar signs in users' labels.
        return (
            '<div class="tex2jax_ignore mathjax_ignore" style="padding-left: 0.8em; '
            f'border-left: 5px solid {VERDICT_COLORS[self.verdict]}">'
            f"<p><b>{self.verdict.capitalize()}.</b> {html.escape(self.reason)}</p>{details}</div>"
        )

    def plot(self, ax: Axes | AxesArray | None = None) -> Axes | AxesArray:
        """Lay the draws over the reference's density, and return the axes.

        Parameters
        ----------
        ax
            One axes or several. Where there are more quantities than axes (twelve by default),
            those that differ most are shown.
        """
        if not self.samples:
            raise ValueError(f"There is nothing to plot. {self.reason}")
        if ax is None:
            ax = create_panel_grid(min(len(self.samples), MAX_PANELS))
        panels = np.ravel(np.array(ax, dtype=object))
        ranked = sort_by_significance(self.table).drop_duplicates("quantity").set_index("quantity")
        selected = [name for name in ranked.index if name in self.samples][: len(panels)]
        names = [name for name in self.samples if name in selected]
        for panel, name in zip(panels, names, strict=False):
            self._draw_quantity(panel, name)
            disagrees = ranked.loc[name, "disagrees"]
            verdict = "disagrees" if disagrees else self.verdict
            if disagrees or verdict != "disagrees" or len(panels) == 1:
                panel.set_title(verdict, color=VERDICT_COLORS[verdict])
        panels[0].legend(frameon=False, fontsize="small")
        return ax

    def _draw_quantity(self, ax: Axes, name: str) -> None:
        draws, reference = self.samples[name]
        ranges = np.array([_compute_plot_range(draws), _compute_plot_range(reference)])
        edges = np.histogram_bin_edges(ranges, BIN_COUNT)
        ax.stairs(_compute_density(draws, edges), edges, fill=True, color=COLORS[5], label="draws")
        if name in self._densities:
            grid = np.linspace(ranges.min(), ranges.max(), 600)
            ax.plot(grid, self._densities[name](grid), color="black", label="exact")
        else:
            centers = (edges[1:] + edges[:-1]) / 2
            ax.plot(centers, _compute_density(reference, edges), color="black", label="reference")
        ax.set(xlabel=escape_mathtext(name), yticks=[])


def sort_by_significance(table: pd.DataFrame) -> pd.DataFrame:
    """The rows that disagree first, and each group by decreasing |z| / limit."""
    return table.iloc[np.lexsort((-table["z"].abs() / table["limit"], ~table["disagrees"]))]


def _compute_plot_range(values: Array) -> tuple[float, float]:
    lower, lower_quartile, upper_quartile, upper = np.quantile(values, [0.002, 0.25, 0.75, 0.998])
    margin = MAX_RANGE_IN_IQRS * (upper_quartile - lower_quartile) or np.inf
    return max(lower, lower_quartile - margin), min(upper, upper_quartile + margin)


def _compute_density(values: Array, edges: Array) -> Array:
    """Values outside ``edges`` still count in the total."""
    return np.histogram(values, edges)[0] / (values.size * np.diff(edges))
