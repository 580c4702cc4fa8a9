"""The fit of a regression along one predictor, over the data."""

from collections.abc import Hashable
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from lqspherical.data.arguments import read_probability
from lqspherical.model_results.sources import ModelLike, read_location_model
from lqspherical.postprocessing.coefficients import FEATURE_DIM
from lqspherical.postprocessing.effects import (
    compute_adjusted_means,
    compute_group_means,
    read_groups,
)
from lqspherical.postprocessing.fitted_model import FittedModel
from lqspherical.postprocessing.posterior import Posterior
from lqspherical.postprocessing.predictors import Predictors
from lqspherical.style import COLORS, LINESTYLES, escape_mathtext, get_axes
from lqspherical.typing import Array, Axes, BoolArray, Draws

#: The points of a curve, which are enough to look smooth at the width of a page.
GRID_SIZE = 100
#: A numeric ``by`` with more values than there are colors is shown at its quartiles.
QUARTILES = (0.25, 0.5, 0.75)
#: The most curves for the levels of ``by``: each has its own pair of a color and a line style.
MAX_GROUPS = 3 * len(COLORS)
#: The fraction of the space between two levels of a factor that its groups take.
DODGE_WIDTH = 0.6
#: The fraction of a group's space over which its points are spread.
JITTER_FRACTION = 0.7
#: Above this many points, they are drawn as an image, to keep a vector figure small.
MAX_VECTOR_POINTS = 5000
#: Labels of more characters than this in all overlap on a default figure, and so are rotated.
MAX_HORIZONTAL_LABEL_LENGTH = 60


class Curve(NamedTuple):
    """One group: its label, the mask of its rows in the data, and the x at which it is drawn."""

    label: str
    is_member: BoolArray
    grid: pd.Index


def plot_fit(
    fit: Posterior | Draws,
    model: ModelLike | None = None,
    *,
    x: Hashable | None = None,
    by: Hashable | None = None,
    prob: float = 0.95,
    response: Hashable | None = None,
    ax: Axes | None = None,
) -> Axes:
    """The posterior median of the fit along one predictor, with its band, over the data.

    The other predictors are averaged over the data's rows, as in ``estimate_means``. The band is
    pointwise, and is for the fit and not for a new response.

    Parameters
    ----------
    fit
        The posterior of a regression, or posterior draws.
    model
        For draws, their PyMC model or the posterior that they were drawn from.
    x
        The predictor on the horizontal axis: numbers, dates or a factor. It may be left out if
        there is only one. For a column that is not a predictor, such as a date, the fitted values
        are averaged over the rows that share each of its values.
    by
        A second predictor, with a curve for each level; or, if it is numeric and has many values,
        for each quartile.
    prob
        The probability of the equal-tailed credible band.
    response
        The response to draw, if the fit has several.
    ax
        The axes to draw on; by default, new ones.

    Examples
    --------
    >>> fit = lq.MarginalPosterior("petal_length ~ sepal_length * species", lq.datasets.iris())
    >>> ax = lq.plots.plot_fit(fit, x="sepal_length", by="species")
    >>> ax.get_xlabel(), ax.get_ylabel(), len(ax.lines)
    ('sepal_length', 'petal_length', 3)
    """
    prob = read_probability(prob, "prob")
    if model is None and isinstance(fit, Posterior):
        fitted_model: FittedModel = fit.as_fitted_model()
    elif isinstance(fit, Posterior):
        raise TypeError("model is only for draws. Pass the predictor by keyword, as x=.")
    elif model is None:
        raise TypeError("fit must be the posterior of a regression, or draws with a model.")
    else:
        fitted_model = read_location_model(fit, model)

    predictors = Predictors.read(fitted_model)
    x = _read_axis_variable(predictors, x, by)
    observed, response_label = _read_response(fitted_model, response)
    observed = observed[predictors.frame.index]
    curves = _list_curves(predictors, x, by)
    means = _compute_means(fitted_model, predictors, curves, x, by)
    table = predictors.location.summarize_rows(means, pd.RangeIndex(len(means)), prob, is_mean=True)
    if table.index.names[0] == FEATURE_DIM:
        table = table.loc[response]

    ax = get_axes(ax)
    first_line = len(ax.lines)
    factor_levels = predictors.get_levels(x) if predictors.is_factor(x) else None
    ends = np.cumsum([len(curve.grid) for curve in curves])
    row_positions = table.index.get_level_values(-1)
    jitter = np.zeros(len(observed))
    if factor_levels is not None:
        width = JITTER_FRACTION * DODGE_WIDTH / len(curves)
        jitter = width * (np.random.default_rng(0).random(len(observed)) - 0.5)
    has_groups = not all(curve.is_member.all() for curve in curves)
    if not has_groups:
        positions = _to_axis(predictors.data[x], factor_levels, jitter)
        _draw_points(ax, positions, observed, "0.4", len(observed))
    for index, curve in enumerate(curves):
        offset = DODGE_WIDTH * ((index + 0.5) / len(curves) - 0.5)
        if has_groups:
            positions = _to_axis(predictors.data[x], factor_levels, offset + jitter)[
                curve.is_member
            ]
            color = COLORS[index % len(COLORS)]
            _draw_points(ax, positions, observed[curve.is_member], color, len(observed))
        is_curve = (row_positions >= ends[index] - len(curve.grid)) & (row_positions < ends[index])
        positions = _to_axis(curve.grid, factor_levels, offset)
        _draw_curve(ax, positions, table[is_curve], curve.label, index, factor_levels is not None)

    if factor_levels is not None:
        _label_factor_axis(ax, factor_levels)
    elif predictors.data[x].dtype.kind not in "iuf":
        _format_date_axis(ax)
    ax.set(xlabel=escape_mathtext(x), ylabel=escape_mathtext(response_label))
    lines = ax.lines[first_line:]
    if len(lines) > 1:
        # Explicit labels keep one that starts with an underscore, which Matplotlib would omit.
        title = None if by is None else escape_mathtext(by)
        ax.legend(lines, [str(line.get_label()) for line in lines], title=title, frameon=False)
    return ax


def _read_axis_variable(
    predictors: Predictors, x: Hashable | None, by: Hashable | None
) -> Hashable:
    if by is not None:
        predictors.get_column(by, "by")
    if x is None:
        candidates: list[Hashable] = [name for name in predictors.frame.columns if name != by]
        if len(candidates) != 1:
            raise ValueError(f"x must name the predictor for the horizontal axis: {candidates}.")
        [x] = candidates
    predictors.get_column(x, "x")
    if x == by:
        raise ValueError(f"x and by must differ, but both are {x!r}.")
    if by is not None and x in predictors.frame.columns:
        predictors.validate_predictor(by, "by")
    return x


def _read_response(model: FittedModel, response: Hashable | None) -> tuple[Array, Hashable]:
    """Return the response in every row of the predictors, and its label."""
    design = model.design
    if design is not None and design.features is not None:
        if response not in design.features:
            raise ValueError(
                f"response must be one of {design.features.tolist()}, not {response!r}."
            )
        return design.y[:, design.features.get_loc(response)], response
    if response is not None:
        raise ValueError("response is for a fit of several responses, and this has one.")
    if design is not None and len(design.y) == len(model.get_predictors()):
        return design.y, design.label
    return model.response.values, model.response.label


def _list_curves(predictors: Predictors, x: Hashable, by: Hashable | None) -> list[Curve]:
    all_rows = np.full(len(predictors.data), True)
    if by is None:
        return [Curve("", all_rows, _build_grid(predictors, x, all_rows))]
    curves = []
    levels = _get_group_values(predictors, x, by)
    is_grouped = predictors.data[by].isin(levels).all()
    for level in levels:
        is_member = (predictors.data[by] == level).to_numpy(bool) if is_grouped else all_rows
        label = f"{level:.4g}" if isinstance(level, float) else str(level)
        curves.append(Curve(label, is_member, _build_grid(predictors, x, is_member)))
    return curves


def _get_group_values(predictors: Predictors, x: Hashable, by: Hashable) -> pd.Index:
    levels = predictors.get_levels(by)
    is_continuous = not predictors.is_factor(by) and len(levels) > len(COLORS)
    if is_continuous and x in predictors.frame.columns:
        return pd.Index(predictors.data[by].quantile(QUARTILES, "nearest").unique(), name=by)
    if len(levels) > MAX_GROUPS:
        raise ValueError(f"by has {len(levels):,} levels, and a plot can show {MAX_GROUPS}.")
    return levels


def _build_grid(predictors: Predictors, x: Hashable, is_member: BoolArray) -> pd.Index:
    """A curve spans its own group's data, so that it does not extrapolate."""
    levels = predictors.get_levels(x)
    present = levels[levels.isin(predictors.data[x][is_member])]
    if predictors.is_factor(x) or x not in predictors.frame.columns:
        return present
    if present.dtype.kind in "iuf":
        return pd.Index(np.linspace(present[0], present[-1], GRID_SIZE), name=x)
    return present[np.unique(np.linspace(0, len(present) - 1, 4 * GRID_SIZE).round().astype(int))]


def _compute_means(
    model: FittedModel,
    predictors: Predictors,
    curves: list[Curve],
    x: Hashable,
    by: Hashable | None,
) -> Array:
    if x not in predictors.frame.columns:
        names = [x] if by is None else [by, x]
        return compute_group_means(model, predictors, read_groups(predictors, names))
    settings = pd.concat([curve.grid.to_frame() for curve in curves], ignore_index=True)
    if by is not None:
        sizes = [len(curve.grid) for curve in curves]
        settings[by] = _get_group_values(predictors, x, by).repeat(sizes)
    return compute_adjusted_means(model, predictors, settings)


def _to_axis(
    values: pd.Series | pd.Index, factor_levels: pd.Index | None, offset: float | Array
) -> np.ndarray:
    if factor_levels is not None:
        return factor_levels.get_indexer(values) + offset
    index = pd.Index(values)
    return (index.to_timestamp() if isinstance(index, pd.PeriodIndex) else index).to_numpy()


def _draw_points(ax: Axes, x: np.ndarray, y: Array, color: str, total_count: int) -> None:
    opacity = np.clip(8 / np.sqrt(total_count), 0.05, 0.5)  # fainter where they would overlap
    is_rasterized = total_count > MAX_VECTOR_POINTS
    ax.scatter(x, y, s=14, color=color, alpha=opacity, linewidth=0, rasterized=is_rasterized)


def _draw_curve(
    ax: Axes, positions: np.ndarray, table: pd.DataFrame, label: str, index: int, is_factor: bool
) -> None:
    """Draw one group, at each quantile level in ``table``."""
    color = COLORS[index % len(COLORS)]
    parts = [(label, table)]
    if table.index.nlevels > 1:
        by_level = table.groupby(level=0)
        parts = [(f"{label}, level {level:g}".removeprefix(", "), x) for level, x in by_level]
    options: dict[str, Any]
    for part_index, (name, part) in enumerate(parts):
        style = LINESTYLES[(part_index + index // len(COLORS)) % len(LINESTYLES)]
        if is_factor:
            ax.vlines(positions, part["lower"], part["upper"], color="black", zorder=3)
            marker = "os^Dv<>"[part_index % len(LINESTYLES)]
            options = {
                "marker": marker,
                "linestyle": "",
                "markersize": 5,
                "markeredgecolor": "black",
            }
        else:
            shade = (color, 0.2)
            ax.fill_between(positions, part["lower"], part["upper"], facecolor=shade, linewidth=0)
            options = {"linestyle": style}
        ax.plot(
            positions, part["median"], color=color, zorder=4, label=escape_mathtext(name), **options
        )


def _label_factor_axis(ax: Axes, levels: pd.Index) -> None:
    labels = [escape_mathtext(level) for level in levels]
    is_crowded = max(map(len, labels)) * len(labels) > MAX_HORIZONTAL_LABEL_LENGTH
    ax.set_xticks(range(len(labels)), labels, rotation=90 if is_crowded else 0)
    ax.set_xlim(-0.5, len(labels) - 0.5)


def _format_date_axis(ax: Axes) -> None:
    from matplotlib.dates import ConciseDateFormatter

    ax.xaxis.set_major_formatter(ConciseDateFormatter(ax.xaxis.get_major_locator()))
