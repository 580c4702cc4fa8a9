"""A quantile or expectile regression across its levels."""

import math
from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from lqspherical.data.labels import format_labels
from lqspherical.dirichlet.median.drawing import AxesGrid
from lqspherical.dirichlet.regression import BootstrapPosterior
from lqspherical.style import COLORS, escape_mathtext, get_axes, get_line_style
from lqspherical.typing import Axes

MAX_PANELS = 30
GRID_POINT_COUNT = 100
#: A predictor with up to this many values may be a factor in the formula, so only they are used.
MAX_DISCRETE_VALUES = 20
#: More points are rasterized, which keeps a vector file small.
MAX_VECTOR_POINTS = 5000
UNSUPPORTED_LABEL = "estimate, no interval"


def plot_quantile_coefficients(
    posterior: BootstrapPosterior,
    *,
    coef: Hashable | Sequence[Hashable] | None = None,
    prob: float = 0.95,
    ax: Axes | AxesGrid | None = None,
) -> AxesGrid:
    """Each coefficient's posterior median across the levels, with its pointwise band.

    A slope that changes with the level means that its predictor changes the spread or the shape of
    the response, and not only its center. Where too few rows or clusters determine a coefficient,
    its point estimate is an open circle with no band.

    Parameters
    ----------
    posterior
        A ``BootstrapPosterior`` with several levels.
    coef
        The name of a coefficient, or a list of them. By default, all.
    prob
        The probability of the band at each level.
    ax
        One Matplotlib axes for each coefficient.

    Returns
    -------
    ndarray of Axes

    Examples
    --------
    >>> engel, levels = lq.datasets.engel(), [0.1, 0.3, 0.5, 0.7, 0.9]
    >>> fit = lq.BootstrapPosterior("foodexp ~ income", engel, level=levels)
    >>> [ax.get_title() for ax in lq.plots.plot_quantile_coefficients(fit)]
    ['Intercept', 'income']
    """
    _validate_posterior(posterior)
    if posterior.level.size < 2:
        raise ValueError("posterior needs several levels, such as level=[0.1, 0.5, 0.9].")
    all_names = list(posterior.coords.get("coef", ["mu"]))
    names = all_names
    if coef is not None:
        names = np.atleast_1d(np.array(coef, dtype=object)).tolist()
    unknown = [name for name in names if name not in all_names]
    if unknown:
        raise ValueError(
            f"coef names {format_labels(unknown)}, but the coefficients are "
            f"{format_labels(all_names)}."
        )
    if not 0 < len(names) <= MAX_PANELS:
        raise ValueError(f"Choose from 1 to {MAX_PANELS} coefficients with coef, not {len(names)}.")
    table = posterior.summary(prob)
    estimates = pd.DataFrame(posterior.estimate()).sort_index()
    panels = _get_panels(len(names), ax)
    legend_entries: dict[str, Any] = {}
    for name, panel in zip(names, panels, strict=True):
        _draw_coefficient(panel, table.xs(name, level=1).sort_index(), estimates[name], prob)
        panel.set(title=escape_mathtext(name), xlabel=f"level of the {_describe_loss(posterior)}")
        handles, labels = panel.get_legend_handles_labels()
        legend_entries |= dict(zip(labels, handles, strict=True))
    panels[0].set_ylabel(f"coefficient for {escape_mathtext(posterior.design.label)}")
    panels[0].legend(legend_entries.values(), legend_entries)
    return panels


def _draw_coefficient(panel: Axes, rows: pd.DataFrame, estimates: pd.Series, prob: float) -> None:
    limits = (rows.index, rows["lower"], rows["upper"])
    label = f"{100 * prob:g}% band"
    panel.fill_between(*limits, color=COLORS[5], alpha=0.45, linewidth=0, label=label)
    panel.plot(rows["median"], marker="o", markersize=4, label="median", **get_line_style(0))
    is_unsupported = rows["lower"].isna()
    if is_unsupported.any():
        panel.vlines(*limits, color=COLORS[5])  # a level between two gaps has a band of no width
        panel.plot(estimates[is_unsupported], "o", color="0.4", mfc="none", label=UNSUPPORTED_LABEL)
    if rows["lower"].min() < 0 < rows["upper"].max():
        panel.axhline(0, color="black", linewidth=0.8)


def plot_quantile_curves(
    posterior: BootstrapPosterior,
    x: Hashable | None = None,
    *,
    at: Mapping[Hashable, object] | None = None,
    prob: float = 0.95,
    ax: Axes | None = None,
) -> Axes:
    """The fitted curve of each level along one predictor, with pointwise bands, over the data.

    A band is the uncertainty of its curve. New responses fall between the curves. Where too few
    rows or clusters determine a fitted value, the point estimate is a thin line with no band.

    Parameters
    ----------
    posterior
        A ``BootstrapPosterior`` of a regression.
    x
        The name of a numeric predictor in the data. It may be left out if there is only one.
    at
        Values for the other predictors. By default each is held at its median or, if it is
        not a number, at its mode.
    prob
        The probability of each band.
    ax
        The Matplotlib axes to draw on.

    Examples
    --------
    >>> fit = lq.BootstrapPosterior("foodexp ~ income", lq.datasets.engel(), level=[0.1, 0.5, 0.9])
    >>> ax = lq.plots.plot_quantile_curves(fit)
    >>> ax.get_xlabel(), ax.get_ylabel()
    ('income', 'foodexp')
    """
    _validate_posterior(posterior)
    design = posterior.design
    predictors = design.raw_predictors
    is_constant = predictors.nunique() == 1
    varying = predictors.loc[:, ~is_constant]
    numeric = list(varying.select_dtypes("number"))
    if x is None and len(numeric) == 1:
        x = numeric[0]
    if not np.isscalar(x) or x not in numeric:
        raise ValueError(
            f"x must name a numeric predictor, and there are: {format_labels(numeric)}."
        )
    settings = {name: _get_typical_value(varying[name]) for name in varying if name != x}
    unknown = [name for name in at or {} if name not in settings]
    if unknown:
        raise ValueError(
            f"at names {format_labels(unknown)}, but the others are "
            f"{format_labels(list(settings))}."
        )
    settings |= dict(at or {})

    x_values = varying[x].to_numpy(float)
    grid = np.unique(x_values)
    if len(grid) > MAX_DISCRETE_VALUES:
        grid = np.linspace(grid[0], grid[-1], GRID_POINT_COUNT)
    new_rows = pd.DataFrame({x: grid} | settings | dict(predictors.loc[:, is_constant].iloc[0]))
    table = posterior.fitted(new_rows, prob)
    assert design.columns is not None
    X = design.columns.read(new_rows, "at").values
    estimates = np.sort(posterior.functional.estimate @ X.T, axis=0)

    ax = get_axes(ax)
    opacity = min(0.7, 30 / math.sqrt(len(x_values)))
    is_dense = len(x_values) > MAX_VECTOR_POINTS
    ax.scatter(x_values, design.y, s=10, c="0.45", lw=0, alpha=opacity, rasterized=is_dense)
    levels = np.sort(posterior.level.ravel())
    for index, (level, estimate) in enumerate(zip(levels[::-1], estimates[::-1], strict=True)):
        rows = table.loc[level] if posterior.level.ndim else table
        style = get_line_style(index)
        ax.fill_between(grid, rows["lower"], rows["upper"], color=style["color"], alpha=0.2, lw=0)
        ax.plot(grid, rows["median"], label=f"{level:g}", **style)
        is_unsupported = rows["lower"].isna().to_numpy()
        if is_unsupported.any():
            ax.plot(grid, np.where(is_unsupported, estimate, np.nan), lw=0.6, color=style["color"])
    if table["lower"].isna().any():
        ax.plot([], [], lw=0.6, color="0.4", label=UNSUPPORTED_LABEL)
    ax.legend(title=f"{_describe_loss(posterior)}, with {100 * prob:g}% band")
    ax.set(xlabel=escape_mathtext(x), ylabel=escape_mathtext(design.label))
    if settings:
        text = ", ".join(f"{name} = {_format_value(value)}" for name, value in settings.items())
        ax.set_title(escape_mathtext(f"Curves at {text}"), fontsize="medium", wrap=True)
    return ax


def _validate_posterior(posterior: object) -> None:
    if not isinstance(posterior, BootstrapPosterior):
        raise TypeError(
            f"posterior must be a BootstrapPosterior, not a {type(posterior).__name__}."
        )


def _describe_loss(posterior: BootstrapPosterior) -> str:
    return {1.0: "quantile", 2.0: "expectile"}.get(posterior.q, f"fit at q={posterior.q:g}")


def _get_typical_value(column: pd.Series) -> object:
    if column.dtype.kind in "iuf":
        return column.quantile(0.5, interpolation="lower")
    return column.mode().iloc[0]


def _format_value(value: object) -> str:
    return f"{value:.4g}" if isinstance(value, float) else str(value)


def _get_panels(count: int, ax: Axes | AxesGrid | None) -> AxesGrid:
    """Return the caller's axes, or a new grid of them, as a flat array."""
    if ax is not None:
        panels = np.array(ax, dtype=object).ravel()
        if len(panels) != count:
            raise ValueError(f"ax must hold {count} axes, one a coefficient, not {len(panels)}.")
        return panels
    import matplotlib.pyplot as plt

    column_count = min(count, 3 if count <= 9 else 5)
    row_count = math.ceil(count / column_count)
    figure = plt.figure(figsize=(3.6 * column_count, 3 * row_count), layout="constrained")
    return np.array([figure.add_subplot(row_count, column_count, i + 1) for i in range(count)])
