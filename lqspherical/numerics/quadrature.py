"""A univariate distribution from its unnormalized log density, by adaptive Chebyshev panels.

Each panel is integrated by Clenshaw-Curtis quadrature (Trefethen, 2013, ch. 19), and bisected while
the last terms of its Chebyshev series are too large. A panel covers x = anchor + sign·t⁴ for a
range of t. The fourth power smooths a cusp at the anchor, and the density receives the offset from
the anchor separately, so it can resolve modes far narrower than the spacing of floats there.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.polynomial import chebyshev

from lqspherical.exceptions import NotConverged
from lqspherical.typing import Array

#: A function of (anchor, offset).
type LogDensity = Callable[[Array, Array], Array]

DEGREE = 20
_NODES = chebyshev.chebpts2(DEGREE + 1)
_TO_SERIES = np.linalg.inv(chebyshev.chebvander(_NODES, DEGREE)).T
_TO_INTEGRAL = chebyshev.chebint(_TO_SERIES, lbnd=-1, axis=1)
_WEIGHTS = _TO_INTEGRAL.sum(axis=1)

MAX_REFINEMENTS = 250
MAX_PANELS = 400_000
#: If the log density differs by more between adjacent nodes, a mode may lie unresolved there.
MAX_LOG_DENSITY_JUMP = 4
MAX_NEWTON_ITERATIONS = 60
QUANTILE_TOLERANCE = 1e-14
#: The values of t / tail_scale^(1/4) that delimit the panels of a tail.
_TAIL_EDGES = np.r_[0, np.geomspace(1, 1e4, 9)]


class ChebyshevDistribution:
    """The distribution with density proportional to ``exp(log_density(anchor, offset))``.

    Parameters
    ----------
    breaks
        The limits of the support, and every cusp and mode between them.
    tail_scale
        If given, the support extends past both limits by 1e16 times this length.
    order
        Moments up to this order are resolved too.
    tolerance
        The error allowed in each panel, as a fraction of the total mass.
    """

    def __init__(
        self,
        log_density: LogDensity,
        breaks: Array,
        *,
        tail_scale: float | None = None,
        order: int = 0,
        tolerance: float = 1e-11,
    ) -> None:
        panels = _build_initial_panels(np.unique(breaks), tail_scale)
        log_values = _evaluate_at_nodes(log_density, panels)
        for _ in range(MAX_REFINEMENTS):
            log_maximum = log_values.max()
            if not np.isfinite(log_maximum) or len(panels) > MAX_PANELS:
                break
            anchor, sign, start, stop = panels.T[:, :, None]
            t = _get_nodes(panels)
            relative_logs = log_values - log_maximum
            # The density with respect to the panel's own coordinate, which runs over [−1, 1].
            values = np.exp(relative_logs) * 2 * t**3 * (stop - start)
            masses = values * _WEIGHTS
            origin = float(anchor[masses.sum(axis=1).argmax(), 0])
            x = (anchor - origin) + sign * t**4
            total = masses.sum() + 1e-290  # a narrow mode at an anchor may have no mass yet
            masses /= total

            errors = _estimate_panel_errors(values, relative_logs, t**4) / total
            if errors.max() < 1:
                moment_terms = np.abs(x - np.sum(masses * x)) ** order
                errors *= np.maximum(1, moment_terms.max(axis=1) / np.sum(masses * moment_terms))
            is_inaccurate = errors > tolerance
            if not is_inaccurate.any():
                self.log_total = float(log_maximum + np.log(total))
                self._origin = origin
                self._x = x.ravel()
                self._masses = masses.ravel()
                self._tabulate_cdf(panels, values / total)
                return

            halves = np.repeat(panels[is_inaccurate], 2, axis=0)
            halves[::2, 3] = halves[1::2, 2] = panels[is_inaccurate, 2:].mean(axis=1)
            panels = np.concatenate([panels[~is_inaccurate], halves])
            new_log_values = _evaluate_at_nodes(log_density, halves)
            log_values = np.concatenate([log_values[~is_inaccurate], new_log_values])
        raise NotConverged("The quadrature did not converge: the density is too sharply peaked.")

    def _tabulate_cdf(self, panels: Array, values: Array) -> None:
        anchor, sign, start, _ = panels.T
        order = np.lexsort((sign * start, sign, anchor))
        self._panels = panels[order]
        anchor, sign, start, stop = self._panels.T
        # From here on, a panel's coordinate increases with x.
        values = np.where(sign[:, None] > 0, values[order], values[order, ::-1])
        self._density_series = values @ _TO_SERIES
        self._cdf_series = values @ _TO_INTEGRAL
        self._mass_below = np.concatenate([[0], np.cumsum(values @ _WEIGHTS)])
        # The imaginary part is the rounding error, which orders edges that round to one float.
        offset = sign * np.where(sign > 0, start, stop) ** 4
        rounded_edges = anchor + offset
        self._left_edges = rounded_edges + 1j * (offset - (rounded_edges - anchor))

    def mean(self) -> float:
        return self._origin + float(self._masses @ self._x)

    def std(self) -> float:
        return float(np.sqrt(self._masses @ (self._x - self._masses @ self._x) ** 2))

    def gauss_rule(self, count: int) -> tuple[Array, Array]:
        """The nodes and weights that are exact for this distribution's moments below 2·count.

        They come from the Lanczos process, with each orthogonalization done twice.
        """
        x = (self._x - self._masses @ self._x) / self.std()
        basis = np.empty((count, len(x)))
        vector = np.sqrt(self._masses)
        for k in range(count):
            for _ in range(2):
                vector = vector - (basis[:k] @ vector) @ basis[:k]
            basis[k] = vector / np.linalg.norm(vector)
            vector = x * basis[k]
        nodes, eigenvectors = np.linalg.eigh((basis * x) @ basis.T)
        return self.mean() + self.std() * nodes, eigenvectors[0] ** 2

    def cdf(self, x: Array) -> Array:
        index = np.maximum(np.searchsorted(self._left_edges, x, side="right") - 1, 0)
        anchor, sign, start, stop = self._panels[index].T
        t = np.maximum(sign * (x - anchor), 0) ** 0.25
        position = np.clip(sign * (2 * t - start - stop) / (stop - start), -1, 1)
        mass_inside = _evaluate_series(position, self._cdf_series[index])
        return np.clip(self._mass_below[index] + mass_inside, 0, 1)

    def ppf(self, p: Array) -> Array:
        """By Newton's method within a panel, with bisection where a step leaves the bracket."""
        index = np.clip(np.searchsorted(self._mass_below, p) - 1, 0, len(self._panels) - 1)
        target = np.minimum(p, self._mass_below[-1]) - self._mass_below[index]
        position = np.zeros_like(p)
        lower = -np.ones_like(p)
        upper = np.ones_like(p)
        active = np.arange(len(p))
        for _ in range(MAX_NEWTON_ITERATIONS):
            panel = index[active]
            excess = _evaluate_series(position[active], self._cdf_series[panel]) - target[active]
            is_unsolved = np.abs(excess) > QUANTILE_TOLERANCE * self._mass_below[panel + 1]
            active = active[is_unsolved]
            if not len(active):
                break
            excess = excess[is_unsolved]
            current = position[active]
            upper[active[excess > 0]] = current[excess > 0]
            lower[active[excess < 0]] = current[excess < 0]
            density = _evaluate_series(current, self._density_series[index[active]])
            with np.errstate(all="ignore"):
                newton = current - excess / density
            is_inside = (newton > lower[active]) & (newton < upper[active])
            position[active] = np.where(is_inside, newton, (lower[active] + upper[active]) / 2)
        anchor, sign, start, stop = self._panels[index].T
        t = (start + stop + sign * position * (stop - start)) / 2
        return anchor + sign * t**4


def _build_initial_panels(breaks: Array, tail_scale: float | None) -> Array:
    """Rows of (anchor, sign, first t, last t): two for each gap, and widening ones in the tails."""
    midpoints = (np.diff(breaks) / 2) ** 0.25
    parts: list[tuple[Any, ...]] = [(breaks[:-1], 1, 0, midpoints), (breaks[1:], -1, 0, midpoints)]
    if tail_scale is not None:
        edges = tail_scale**0.25 * _TAIL_EDGES
        parts += [(breaks[0], -1, edges[:-1], edges[1:]), (breaks[-1], 1, edges[:-1], edges[1:])]
    return np.concatenate([np.column_stack(np.broadcast_arrays(*part)) for part in parts])


def _get_nodes(panels: Array) -> Array:
    start = panels[:, 2:3]
    stop = panels[:, 3:4]
    return start + (stop - start) * (_NODES + 1) / 2


def _evaluate_at_nodes(log_density: LogDensity, panels: Array) -> Array:
    offsets = panels[:, 1:2] * _get_nodes(panels) ** 4
    log_values = log_density(np.repeat(panels[:, 0], len(_NODES)), offsets.ravel())
    # An integrable pole at a node counts as 0; its neighbors then cause the panel to be refined.
    return np.where(np.isfinite(log_values), log_values, -np.inf).reshape(offsets.shape)


def _estimate_panel_errors(values: Array, log_values: Array, offsets: Array) -> Array:
    """The last terms of each series, plus a bound on the mass between nodes with a jump."""
    higher = np.maximum(log_values[:, 1:], log_values[:, :-1])
    lower = np.minimum(log_values[:, 1:], log_values[:, :-1])
    is_jump = higher > lower + MAX_LOG_DENSITY_JUMP
    unresolved_mass = np.sum(np.exp(higher) * np.diff(offsets) * is_jump, axis=1)
    return np.abs(values @ _TO_SERIES[:, -2:]).sum(axis=1) + unresolved_mass


def _evaluate_series(x: Array, series: Array) -> Array:
    """Each row of ``series`` at its own entry of ``x``."""
    return np.asarray(chebyshev.chebval(x, np.ascontiguousarray(series.T), tensor=False), float)
