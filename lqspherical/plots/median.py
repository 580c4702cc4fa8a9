"""Plots of spatial medians and geometric quantiles."""

import math
from collections.abc import Sequence
from dataclasses import replace
from itertools import combinations
from typing import Any

import numpy as np

from lqspherical.data.arguments import read_probability
from lqspherical.data.directions import compute_dual_norm, read_p
from lqspherical.data.labels import format_labels
from lqspherical.data.seeds import create_data_seeded_rng
from lqspherical.dirichlet.median import (
    Affine,
    Ellipsoid,
    Rows,
    affine_frame,
    credible_ellipsoid,
    read_rows,
    sample_spatial_median,
)
from lqspherical.dirichlet.median.drawing import AxesGrid, build_pair_grid, draw_ellipse
from lqspherical.exceptions import UnsupportedDataError
from lqspherical.postprocessing.calibration import Assessment
from lqspherical.postprocessing.table import COLUMNS, summarize_draws
from lqspherical.style import escape_mathtext, get_axes, get_line_style
from lqspherical.typing import Array, Axes, GroupsLike, Seed, TableLike

MARKERS = "os^DvPX"
MAX_POINTS = 2_000  # drawn behind a region; the fit uses all
MAX_INSETS = 5  # beside one panel
MIN_MAGNIFICATION = 2
INSET_FILL_FRACTION = 0.9
DIRECTION_COUNT = 72
ROW_OPTIONS = ("counts", "weights", "cluster", "missing")


def plot_median_pairs(
    x: TableLike | Rows,
    by: GroupsLike | None = None,
    *,
    prob: float = 0.95,
    show_data: bool = True,
    random_seed: Seed = None,
    ax: Axes | AxesGrid | None = None,
    **options: object,
) -> Axes | AxesGrid:
    """Credible ellipses for the median of each pair of columns, in each group.

    Each pair is fitted separately, as in the figures of Bhattacharya and Ghosal: the median of two
    columns is not the projection of the median of all. Where the ellipses are small beside the
    spread of the rows, each also gets a magnified inset, on a scale that the panel's groups share.

    Parameters
    ----------
    x : array_like or DataFrame
        One row an observation.
    by : column name or array_like, optional
        Each row's group.
    prob : float
        The posterior probability of each ellipse.
    show_data : bool
        Draw the rows behind the ellipses.
    random_seed : int or Generator, optional
        Fixes the draws.
    ax : array of Axes, shape (k - 1, k - 1), optional
        Where to draw.
    **options
        Passed to [`sample_spatial_median`][lqspherical.sample_spatial_median]. One
        two-dimensional ``base`` serves every pair.

    Returns
    -------
    The grid of axes, or the one Axes if there are two columns.

    Examples
    --------
    >>> import lqspherical as lq
    >>> lq.plots.plot_median_pairs(lq.datasets.iris(), by="species", random_seed=1).shape
    (3, 3)
    """
    rows, sampler_options = _read_options(x, options, by)
    groups = rows.groups or {"median": np.arange(len(rows.values))}
    grid = build_pair_grid(rows.columns, ax, width=3.6)
    rng = create_data_seeded_rng(random_seed, rows.values)
    regions_by_panel: dict[Axes, list[Ellipsoid]] = {}
    for i, j in combinations(range(len(rows.columns)), 2):
        pair = replace(rows, values=rows.values[:, [i, j]], columns=rows.columns[[i, j]])
        theta = sample_spatial_median(pair, random_seed=rng, **sampler_options).posterior["theta"]
        panel = grid[j - 1, i]
        regions_by_panel[panel] = []
        for index, (group, members) in enumerate(groups.items()):
            try:
                region = credible_ellipsoid(theta[:, :, index] if rows.groups else theta, prob)
            except UnsupportedDataError as error:
                error.add_note(f"This happened for {group} in {format_labels(pair.columns)}.")
                raise
            style = get_line_style(index) | {"linewidth": 1.4}
            if show_data:
                marker = MARKERS[index % len(MARKERS)]
                _draw_rows(panel, pair.values[members], str(style["color"]), marker)
            label = escape_mathtext(group)
            draw_ellipse(panel, region.outline(), region.center, label=label, **style)
            regions_by_panel[panel].append(region)
    for panel, regions in regions_by_panel.items():  # only now are the shared limits final
        _add_insets(panel, regions)
    handles = [line for line in grid[0, 0].lines if len(line.get_xdata()) > 1][-len(groups) :]
    grid[0, -1].legend(
        handles,
        [escape_mathtext(group) for group in groups],
        title=f"{100 * prob:g}% credible ellipse",
        loc="best" if grid.size == 1 else "center",
    )
    return grid.item() if grid.size == 1 else grid


def _read_options(
    x: TableLike | Rows, options: dict[str, Any], by: GroupsLike | None = None
) -> tuple[Rows, dict[str, Any]]:
    """Read the rows with the options that describe them, and return the other options."""
    rows = read_rows(x, by=by, **{name: options[name] for name in ROW_OPTIONS if name in options})
    return rows, {name: value for name, value in options.items() if name not in ROW_OPTIONS}


def _add_insets(panel: Axes, regions: list[Ellipsoid]) -> None:
    """Add a column of magnified ellipses at the panel's right, unless they would be no larger."""
    side = 1 / max(len(regions), 2)
    spans = np.ptp([panel.get_xlim(), panel.get_ylim()], axis=1)
    largest = max((np.ptp(region.outline(), axis=0) / spans).max() for region in regions)
    zoom = math.floor(2 * INSET_FILL_FRACTION * side / largest) / 2
    if zoom < MIN_MAGNIFICATION or len(regions) > MAX_INSETS:
        return
    for index, region in enumerate(regions):
        inset = panel.inset_axes((1.01, 1 - side * (index + 1), side, side))
        draw_ellipse(inset, region.outline(), region.center, **get_line_style(index))
        xlim, ylim = region.center[:, None] + np.outer(spans * side / zoom, [-0.5, 0.5])
        inset.set(xlim=xlim, ylim=ylim, xticks=[], yticks=[], facecolor="0.96")
        inset.spines[:].set_color("white")
        inset.text(0.04, 0.96, f"×{zoom:g}", transform=inset.transAxes, va="top", size="small")


def plot_quantile_contours(
    x: TableLike | Rows,
    levels: Sequence[float] = (0.25, 0.5, 0.75),
    *,
    prob: float = 0.95,
    p: float = 2,
    affine: Affine = True,
    ax: Axes | None = None,
    **options: object,
) -> Axes:
    """Contours of the geometric quantiles of two columns, with pointwise credible bands.

    A contour joins the posterior medians of the quantiles whose ``u`` has the given length in the
    dual norm. A level is not the fraction of the data inside its contour.

    Parameters
    ----------
    x : array_like or DataFrame, shape (n, 2)
        One row an observation.
    levels : sequence of float
        Lengths of ``u``, between 0 and 1.
    prob : float
        The probability of the band across the contour, for each direction by itself.
    p : float
        The norm, with 1 ≤ p < ∞.
    affine : bool or "rows"
        Whether the contours follow any linear map of the data. With ``False`` they are nearly
        round in the data's units, so they leave the data if the columns' spreads differ.
    ax : Axes, optional
        Where to draw.
    **options
        Passed to [`sample_spatial_median`][lqspherical.sample_spatial_median].

    Examples
    --------
    >>> import lqspherical as lq
    >>> lq.plots.plot_quantile_contours(lq.datasets.faithful()).get_xlabel()
    'eruptions'
    """
    rows, sampler_options = _read_options(x, options)
    prob = read_probability(prob, "prob")
    if len(rows.columns) != 2:
        raise ValueError(f"x must have two columns, not {len(rows.columns)}.")
    levels = [read_probability(level, "levels") for level in np.atleast_1d(levels)]
    directions = _build_directions(rows, read_p(p), affine)
    u = np.concatenate([level * directions for level in levels])
    sampler_options.setdefault("chains", 1)
    idata = sample_spatial_median(rows, p=p, u=u, affine=affine, **sampler_options)
    theta = idata["posterior"]["theta"].to_numpy().reshape(-1, len(levels), DIRECTION_COUNT, 2)
    scale, degrees_of_freedom, _ = rows.assess_median(
        p=p,
        u=u[::DIRECTION_COUNT],
        affine=affine,
        concentration=sampler_options.get("concentration", 0),
    )

    ax = get_axes(ax)
    _draw_rows(ax, rows.values, "0.4", "o")
    for index, level in enumerate(levels):
        style = get_line_style(index)
        if np.isnan(theta[:, index]).any():
            ax.plot([], [], label=f"|u| = {level:g}: too few rows", **style)
            continue
        correction = Assessment(
            np.full(DIRECTION_COUNT, scale[index]),
            np.full(DIRECTION_COUNT, degrees_of_freedom[index]),
            [""] * DIRECTION_COUNT,
        )
        contour, inner, outer = _compute_band(theta[:, index], prob, correction)
        _shade_between(ax, inner, outer, style["color"])
        ax.plot(*np.vstack([contour, contour[0]]).T, label=f"|u| = {level:g}", **style)
    ax.set(xlabel=escape_mathtext(rows.columns[0]), ylabel=escape_mathtext(rows.columns[1]))
    ax.legend(title=f"{100 * prob:g}% bands")
    return ax


def _build_directions(rows: Rows, p: float, affine: Affine) -> Array:
    """Return unit directions, evenly spaced in the frame where the median is found."""
    angles = np.linspace(0, 2 * np.pi, DIRECTION_COUNT, endpoint=False)
    u = np.column_stack([np.cos(angles), np.sin(angles)])
    if affine:
        u = u @ affine_frame(rows, p=p, affine=affine).edges
    return u / compute_dual_norm(u, p)[:, None]


def _compute_band(theta: Array, prob: float, correction: Assessment) -> tuple[Array, Array, Array]:
    """Return a closed contour from draws over (draw, direction, 2), and its band's two edges."""
    contour = np.median(theta, axis=0)
    spans = np.ptp(contour, axis=0)
    spans[spans == 0] = 1  # normals are taken as they appear on the page, in units of the spans
    tangents = (np.roll(contour, -1, axis=0) - np.roll(contour, 1, axis=0)) / spans
    angles = np.arctan2(-tangents[:, 0], tangents[:, 1])
    normals = np.column_stack([np.cos(angles), np.sin(angles)])
    offsets = ((theta - contour) / spans * normals).sum(axis=-1)
    summary = summarize_draws(offsets.T, prob, assessment=correction).values
    inner = contour + summary[:, [COLUMNS.index("lower")]] * normals * spans
    outer = contour + summary[:, [COLUMNS.index("upper")]] * normals * spans
    return contour, inner, outer


def _shade_between(ax: Axes, inner: Array, outer: Array, color: str) -> None:
    """Fill between closed curves that may cross: triangles that all turn one way fill evenly."""
    from matplotlib.patches import PathPatch
    from matplotlib.path import Path

    strip = np.stack([inner, outer], axis=1).reshape(-1, 2)
    triangles = np.stack([np.roll(strip, shift, axis=0) for shift in range(3)], axis=1)
    clockwise = np.linalg.det(np.diff(triangles, axis=1)) < 0
    triangles[clockwise] = triangles[clockwise, ::-1]
    path = Path.make_compound_path_from_polys(triangles)
    ax.add_patch(PathPatch(path, facecolor=color, alpha=0.25, linewidth=0))


def _draw_rows(ax: Axes, rows: Array, color: str, marker: str) -> None:
    shown = rows[:: math.ceil(len(rows) / MAX_POINTS)]
    ax.scatter(shown[:, 0], shown[:, 1], s=10, color=color, marker=marker, alpha=0.3, linewidth=0)
