"""Bands for new responses."""

from collections.abc import Sequence

import numpy as np
import xarray as xr

from lqspherical.data.arguments import read_probability
from lqspherical.data.results import SAMPLE_DIMS
from lqspherical.data.tables import as_frame, read_vector, validate_same_rows
from lqspherical.style import COLORS, escape_mathtext, get_axes, get_line_style
from lqspherical.typing import Axes, VectorLike


def plot_predictive(
    idata: xr.DataTree,
    x_new: VectorLike,
    *,
    x: VectorLike | None = None,
    y: VectorLike | None = None,
    prob: float | Sequence[float] = (0.5, 0.9),
    ax: Axes | None = None,
) -> Axes:
    """The predictive median along one predictor, with pointwise equal-tailed bands.

    Parameters
    ----------
    idata
        The result of ``lq.predict``, or of a posterior's ``predict``.
    x_new
        The position of each new row on the horizontal axis.
    x
        The observed values of the predictor, to draw as points.
    y
        The observed responses, on the scale of the predictions.
    prob
        The probability of each band.
    ax
        The axes to draw on; by default, new ones.

    Examples
    --------
    >>> data, new = lq.datasets.stackloss(), pd.DataFrame({"air_flow": range(50, 81)})
    >>> idata = lq.MarginalPosterior("stack_loss ~ air_flow", data).predict(new, random_seed=1)
    >>> ax = lq.plots.plot_predictive(idata, new.air_flow, x=data.air_flow, y=data.stack_loss)
    >>> ax.get_xlabel(), ax.get_ylabel()
    ('air_flow', 'stack_loss')
    """
    if not isinstance(idata, xr.DataTree) or "predictions" not in idata.children:
        raise ValueError("idata has no group 'predictions'. Make it with lq.predict.")
    variables = list(idata.children["predictions"].to_dataset().values())
    if len(variables) != 1:
        raise ValueError(f"idata must predict one variable, not {len(variables)}.")
    [variable] = variables
    positions = read_vector(x_new, "x_new")
    draws = variable.transpose(*SAMPLE_DIMS, ...).to_numpy()
    if draws.shape[2:] != positions.shape:
        raise ValueError(
            f"x_new has {len(positions)} rows, but a draw has shape {draws.shape[2:]}."
        )
    if len(positions) < 2:
        raise ValueError("x_new must have two rows or more, to make a band.")
    if (x is None) != (y is None):
        raise ValueError("x and y go together: give both or neither.")
    validate_same_rows(x=x, y=y)
    probs = sorted((read_probability(value, "prob") for value in np.ravel(prob)), reverse=True)

    ax = get_axes(ax)
    order = np.argsort(positions)
    for index, mass in enumerate(probs):
        band = np.quantile(draws, [(1 - mass) / 2, (1 + mass) / 2], axis=(0, 1))[:, order]
        shade = (COLORS[5], 0.7 * (index + 1) / len(probs))
        label = f"{100 * mass:g}% band"
        ax.fill_between(positions[order], *band, facecolor=shade, linewidth=0, label=label)
    ax.plot(
        positions[order], np.median(draws, axis=(0, 1))[order], label="median", **get_line_style(0)
    )
    if x is not None:
        points = read_vector(x, "x"), read_vector(y, "y", allow_missing=True)
        ax.scatter(*points, s=14, color="black", label="observed", zorder=3)
    ax.set(
        xlabel=_get_axis_label(x_new, _get_axis_label(x, "x")),
        ylabel=_get_axis_label(y, escape_mathtext(variable.attrs.get("long_name", variable.name))),
    )
    ax.legend(frameon=False)
    return ax


def _get_axis_label(values: VectorLike | None, default: str) -> str:
    name = None if values is None else as_frame(values, default).columns[0]
    return escape_mathtext(name) if isinstance(name, str) else default
