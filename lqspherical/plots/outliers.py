"""The residuals of a robust regression against the rows' leverage."""

from typing import Any

import numpy as np

from lqspherical.data.arguments import read_count
from lqspherical.dirichlet.mm import MMPosterior
from lqspherical.style import COLORS, escape_mathtext, get_axes
from lqspherical.typing import Array, Axes

#: A leverage is high beyond this multiple of its mean, d/n. It is a common rule of thumb.
HIGH_LEVERAGE_MULTIPLE = 3
#: In fractions of each axis. Points within the first distance share a label, and
#: a label within the second distance of an earlier one is omitted, since they would overlap.
JOINED_DISTANCE = (0.05, 0.07)
OVERLAP_DISTANCE = (0.22, 0.045)
MAX_JOINED_LABEL_COUNT = 4


def plot_outliers(fit: MMPosterior, *, labels: int = 15, ax: Axes | None = None) -> Axes:
    """Each row's standardized residual against its leverage, both from an MM regression.

    Rows beyond the horizontal lines are outliers. Rows to the right of the vertical line have over
    three times the mean leverage. A row that is both is a *bad leverage point*, which misleads
    least squares, quantile regression and Student errors alike.

    Parameters
    ----------
    fit
        An [`MMPosterior`][lqspherical.MMPosterior].
    labels
        The most rows to name: the largest outliers, then the rows with the most leverage.
    ax
        The axes to draw on; by default, new ones.

    Examples
    --------
    >>> fit = lq.MMPosterior("log_light ~ log_temperature", lq.datasets.stars())
    >>> lq.plots.plot_outliers(fit).get_xlabel()
    'leverage'
    """
    if not isinstance(fit, MMPosterior):
        raise TypeError(f"fit must be an MMPosterior, not a {type(fit).__name__}.")
    label_count = read_count(labels, "labels", minimum=0)
    table = fit.residuals()
    row_count, coefficient_count = fit.design.X.shape
    leverage_threshold = HIGH_LEVERAGE_MULTIPLE * coefficient_count / row_count
    has_leverage = table["leverage"] > leverage_threshold
    is_outlier = table["is_outlier"]
    kinds = [
        ("regular", ~is_outlier & ~has_leverage, "0.55", "."),
        ("good leverage point", ~is_outlier & has_leverage, COLORS[0], "s"),
        ("vertical outlier", is_outlier & ~has_leverage, COLORS[4], "^"),
        ("bad leverage point", is_outlier & has_leverage, COLORS[1], "X"),
    ]
    ax = get_axes(ax)
    for name, is_member, color, marker in kinds:
        if is_member.any():
            members = table[is_member]
            ax.scatter(
                members["leverage"], members["standardized"], color=color, marker=marker, label=name
            )
    line_style: dict[str, Any] = {"color": "0.4", "linewidth": 1, "linestyle": "--"}
    ax.axhline(fit.outlier_threshold, **line_style)
    ax.axhline(-fit.outlier_threshold, **line_style)
    if leverage_threshold < 1:
        ax.axvline(leverage_threshold, **line_style)
    if table["standardized"].abs().max() > 10 * fit.outlier_threshold:
        ax.set_yscale("symlog", linthresh=10)
    ax.margins(y=0.08)
    ax.set(
        xlabel="leverage", ylabel=f"standardized residual of {escape_mathtext(fit.design.label)}"
    )
    ax.set_xlim(left=0)
    ax.legend(frameon=False, loc="lower center", bbox_to_anchor=(0.5, 1), ncols=2)

    priorities = table["standardized"].abs().where(is_outlier, table["leverage"])
    named = table.loc[priorities[is_outlier | has_leverage].nlargest(label_count).index]
    _annotate(ax, named[["leverage", "standardized"]].to_numpy(), list(named.index))
    return ax


def _annotate(ax: Axes, points: Array, names: list[object]) -> None:
    ax.autoscale_view()
    positions = (ax.transScale + ax.transLimits).transform(points)
    is_pending = np.ones(len(points), bool)
    while is_pending.any():
        first = is_pending.argmax()
        distances = np.abs(positions - positions[first])
        is_near = is_pending & (distances < JOINED_DISTANCE).all(axis=1)
        is_pending &= ~is_near & ~(distances < OVERLAP_DISTANCE).all(axis=1)
        members = [escape_mathtext(names[index]) for index in np.flatnonzero(is_near)]
        text = ", ".join(members[:MAX_JOINED_LABEL_COUNT])
        if len(members) > MAX_JOINED_LABEL_COUNT:
            text += ", …"
        is_right = positions[first, 0] > 0.6
        ax.annotate(
            text,
            tuple(points[first]),
            xytext=(-4 if is_right else 4, 5),
            textcoords="offset points",
            ha="right" if is_right else "left",
            fontsize="small",
        )
