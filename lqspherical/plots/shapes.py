"""Pictures of l_q-spherical distributions in the plane: q sets the shape, and g the radius."""

from collections.abc import Hashable, Mapping, Sequence

import numpy as np
import pymc as pm

from lqspherical.data.arguments import read_count
from lqspherical.distributions.spherical import LqSpherical, Radius
from lqspherical.generators import Generator
from lqspherical.marginal.exponent import read_exponents
from lqspherical.numerics.graphs import NUMPY_MODE
from lqspherical.numerics.lq import v_q
from lqspherical.plots.curves import format_q, get_row_of_axes
from lqspherical.style import COLORS, escape_mathtext, get_axes, get_line_style
from lqspherical.typing import Axes, AxesArray, Seed

type Generators = Sequence[Generator] | Mapping[Hashable, Generator]

MEDIAN_DRAW_COUNT = 20_000


def plot_isodensity(
    q: float | Sequence[float] = (0.5, 1, 2, 4, np.inf), *, ax: Axes | None = None
) -> Axes:
    """The curves v_q(τ(x − μ)) = 1, on which the density is constant, for two entries.

    This is Figure 1 of Osiewalski and Steel (1992).

    Parameters
    ----------
    q
        One exponent or several, in (0, ∞].
    ax
        A Matplotlib axes; a new one by default.

    Examples
    --------
    >>> len(lq.plots.plot_isodensity([1, 2]).lines)
    2
    """
    exponents = read_exponents(q)
    ax = get_axes(ax)
    angles = np.linspace(0, 2 * np.pi, 721)
    # Rounding makes the zeros exact, so that the curves reach their cusps when q is small.
    directions = np.column_stack([np.cos(angles), np.sin(angles)]).round(14)
    for index, exponent in enumerate(exponents):
        curve = directions / v_q(directions, exponent)[:, None]
        ax.plot(*curve.T, label=f"q = {format_q(exponent)}", **get_line_style(index))
    ax.set(aspect="equal", xlabel="τ(x₁ − μ₁)", ylabel="τ(x₂ − μ₂)")
    ax.set(xticks=[-1, 0, 1], yticks=[-1, 0, 1])
    ax.legend(loc="center left", bbox_to_anchor=(1, 0.5), frameon=False)
    return ax


def plot_generators(
    generators: Generators,
    *,
    q: float = 2,
    draws: int = 1500,
    random_seed: Seed = None,
    ax: Axes | AxesArray | None = None,
) -> AxesArray:
    """Draws of a vector with two entries and μ = 0, in a panel for each generator.

    Each cloud is divided by its median radius, and the panels have the same axes. So the clouds
    differ in their tails, and not merely in their scale.

    Parameters
    ----------
    generators
        A list of generators, or a dict from titles to generators.
    q
        The exponent, in (0, ∞].
    draws
        The number of points in a panel.
    random_seed
        An integer or a NumPy generator.
    ax
        One Matplotlib axes for each generator; new ones by default.

    Returns
    -------
    The array of axes.

    Examples
    --------
    >>> g = lq.generators
    >>> lq.plots.plot_generators([g.Independent(), g.StudentT(nu=3)], q=1)[1].get_title()
    'StudentT(nu=3)'
    """
    labeled = _label_generators(generators)
    shape = (read_count(draws, "draws"), 2)
    rng = np.random.default_rng(random_seed)
    panels = get_row_of_axes(ax, len(labeled), inches=(2.5, 2.7))
    for panel, (title, g) in zip(panels, labeled, strict=True):
        points = pm.draw(LqSpherical.dist(q=q, g=g, shape=shape), random_seed=rng, mode=NUMPY_MODE)
        points /= np.median(v_q(points, q))
        panel.scatter(*points.T, s=6, color=COLORS[0], alpha=0.5, linewidth=0)
        panel.set(aspect="equal", xlim=(-5, 5), ylim=(-5, 5), xlabel="x₁ / median radius")
        panel.set(xticks=[-4, 0, 4], yticks=[-4, 0, 4])
        panel.set_title(title, fontsize="medium")
    panels[0].set_ylabel("x₂ / median radius")
    return panels


def plot_radius(
    generators: Generators,
    *,
    n: int = 2,
    q: float = 2,
    ax: Axes | AxesArray | None = None,
) -> AxesArray:
    """Each generator g(r), beside the density of the radius, which is proportional to rⁿ⁻¹·g(r).

    Each distribution is scaled to have a median radius of 1. g is on a log scale, relative to g(1).

    Parameters
    ----------
    generators
        A list of generators, or a dict from labels to generators.
    n
        The length of the vector.
    q
        The exponent, in (0, ∞].
    ax
        Two Matplotlib axes; new ones by default.

    Returns
    -------
    The array of axes.

    Examples
    --------
    >>> lq.plots.plot_radius([lq.generators.StudentT(nu=3)], n=5, q=1)[0].get_yscale()
    'log'
    """
    labeled = _label_generators(generators)
    r = np.arange(1, 501) / 100
    panels = get_row_of_axes(ax, 2, inches=(4.8, 3.4))
    left, right = panels
    for index, (label, g) in enumerate(labeled):
        radii = Radius.dist(n, q, g, size=MEDIAN_DRAW_COUNT)
        median = np.median(pm.draw(radii, random_seed=0, mode=NUMPY_MODE))
        density = median * np.exp(pm.logp(Radius.dist(n, q, g), median * r).eval(mode=NUMPY_MODE))
        g_values = density / r ** (n - 1)
        left.semilogy(r, g_values / g_values[r == 1], **get_line_style(index))
        right.plot(r, density, label=label, **get_line_style(index))
    left.set(ylabel="g(r) / g(1)", ylim=(1e-4, 1e2))
    right.set(ylabel="density of the radius", ylim=(0, None))
    for panel in panels:
        panel.set(xlabel="r / median radius", xlim=(0, r[-1]))
    right.legend(frameon=False, handlelength=3)
    return panels


def _label_generators(generators: Generators) -> list[tuple[str, Generator]]:
    if not isinstance(generators, Sequence | Mapping) or not generators:
        raise ValueError(f"generators must be a list or dict of one or more, not {generators!r}.")
    values = generators.values() if isinstance(generators, Mapping) else generators
    return list(zip(map(escape_mathtext, generators), values, strict=True))
