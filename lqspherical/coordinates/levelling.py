"""Coordinates for one coefficient whose posterior has narrow modes that NUTS cannot move between.

For a density p with CDF F, the map z = Φ⁻¹(F(μ)) makes z standard normal, and has the derivative
dz/dμ = p(μ) / φ(z). ``Levelling`` interpolates the log of that derivative linearly. In a cell that
starts at the knot (μ₀, z₀), with log dz/dμ = a + b·(μ − μ₀),

    z = z₀ + e^a·expm1(b·(μ − μ₀)) / b,

which has a closed-form inverse. So the map and its Jacobian are exact for any knots.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
import pytensor.tensor as pt

from lqspherical.coordinates.base import Coordinates
from lqspherical.numerics.graphs import Tensor, as_float
from lqspherical.typing import Array

#: The posterior mass beyond each end knot, where the map continues linearly.
TAIL_PROBABILITY = 1e-6
#: Limits on the size of the table, which trade the flatness of the density in z against the time
#: to build it. They are tuning values.
MAX_CUSP_COUNT = 2000
HALF_INTERVAL_KNOT_BUDGET = 8000
MIN_KNOTS_PER_HALF_INTERVAL = 3
MAX_KNOTS_PER_HALF_INTERVAL = 400
#: The least dz/dμ, times the range of the knots. It keeps z strictly increasing in floating point.
MIN_RELATIVE_SLOPE = 1e-6
#: exp underflows below about this.
MIN_LOG_DENSITY = -700
#: Modes more than this far below the highest log density have no mass that matters.
MAX_LOG_DENSITY_DROP = 25
#: Stands for a rate b of 0, for which expm1(b·x) / b is x to rounding error.
_ZERO_RATE = 1e-100


class _Cells(NamedTuple):
    """μ₀, z₀, a and b of the module's docstring, for each cell and both tails."""

    knot: Array
    z: Array
    log_slope: Array
    rate: Array


@dataclass(frozen=True, eq=False, repr=False)
class Levelling(Coordinates):
    """A bijection of the real line that makes one multimodal density nearly standard normal.

    It expands the modes and contracts the regions of low density between them. log dz/dμ is
    ``log_slopes`` at ``knots`` and linear between them, so the map and its Jacobian are exact
    whether or not they suit the model.
    """

    knots: Array
    log_slopes: Array
    shape: tuple[int, ...] = ()

    @classmethod
    def from_log_density(
        cls,
        log_density: Callable[[Array], Array],
        cusps: Array,
        *,
        q: float,
        shape: tuple[int, ...],
    ) -> Self:
        """For a density with sorted ``cusps``, of which the ends are its extreme quantiles."""
        from scipy.integrate import cumulative_trapezoid
        from scipy.special import ndtri

        # Equal steps in the q-th power of the distance from a cusp are equal in the log density.
        knot_count = np.clip(
            HALF_INTERVAL_KNOT_BUDGET // len(cusps),
            MIN_KNOTS_PER_HALF_INTERVAL,
            MAX_KNOTS_PER_HALF_INTERVAL,
        )
        left_fractions = np.linspace(0, 1, knot_count) ** (1 / q) / 2
        fractions = np.r_[left_fractions, 1 - left_fractions]
        knots = np.unique(cusps[:-1, None] + np.diff(cusps)[:, None] * fractions)

        log_densities = log_density(knots[:, None])
        log_densities = np.maximum(log_densities - log_densities.max(), MIN_LOG_DENSITY)
        masses = cumulative_trapezoid(np.exp(log_densities), knots, initial=0)
        z = ndtri(TAIL_PROBABILITY + (1 - 2 * TAIL_PROBABILITY) * masses / masses[-1])
        log_normal_densities = -(z**2 + np.log(2 * np.pi)) / 2
        log_slopes = log_densities - np.log(masses[-1]) - log_normal_densities
        min_log_slope = np.log(MIN_RELATIVE_SLOPE / np.ptp(knots))
        return cls(knots, np.maximum(log_slopes, min_log_slope), shape)

    @cached_property
    def _cells(self) -> _Cells:
        widths = np.diff(self.knots)
        log_slope_changes = np.diff(self.log_slopes)
        log_slope_changes[log_slope_changes == 0] = _ZERO_RATE
        mean_slopes = np.exp(self.log_slopes[:-1]) * np.expm1(log_slope_changes) / log_slope_changes
        z = np.cumulative_sum(widths * mean_slopes, include_initial=True)
        z -= z[-1] / 2
        tail_rate = _ZERO_RATE / np.ptp(self.knots)
        return _Cells(
            knot=np.r_[self.knots[0], self.knots],
            z=np.r_[z[0], z],
            log_slope=np.r_[self.log_slopes[0], self.log_slopes],
            rate=np.r_[tail_rate, log_slope_changes / widths, tail_rate],
        )

    def _look_up_cell(self, edges: Array, value: Tensor) -> list[Tensor]:
        """The fields of the cell that contains ``value``, where ``edges`` is ``knot`` or ``z``."""
        index = pt.searchsorted(as_float(edges[1:]), value)
        cell = as_float(np.column_stack(self._cells))[index]
        return [cell[..., column] for column in range(len(_Cells._fields))]

    def start(self) -> Tensor:
        median = np.interp(0, self._cells.z[1:], self.knots)
        return as_float(np.full(self.shape, median))

    def to_sampler(self, value: Tensor) -> Tensor:
        knot, knot_z, log_slope, rate = self._look_up_cell(self._cells.knot, value)
        return knot_z + pt.exp(log_slope) * pt.expm1(rate * (value - knot)) / rate

    def _invert(self, z: Tensor) -> tuple[Tensor, Tensor]:
        """μ and log dμ/dz."""
        knot, knot_z, log_slope, rate = self._look_up_cell(self._cells.z, z)
        log_slope_change = pt.log1p(rate * (z - knot_z) * pt.exp(-log_slope))
        return knot + log_slope_change / rate, -log_slope - log_slope_change

    def from_sampler(self, z: Tensor) -> Tensor:
        value, _ = self._invert(z)
        return value

    def log_jacobian(self, z: Tensor) -> Tensor:
        _, log_derivative = self._invert(z)
        return log_derivative.sum()


def compute_barrier_depth(log_densities: Array) -> float:
    """The greatest depth of a log density on a grid, below the lower of the modes around it."""
    relevant = np.flatnonzero(log_densities > np.nanmax(log_densities) - MAX_LOG_DENSITY_DROP)
    values = log_densities[relevant[0] : relevant[-1] + 1]
    left_maxima = np.maximum.accumulate(values)
    right_maxima = np.maximum.accumulate(values[::-1])[::-1]
    return float(np.max(np.minimum(left_maxima, right_maxima) - values))
