"""The prior of one kernel, compiled. ``models.dp_mixture`` states the same prior in PyMC.

In the whitened coordinates of ``frame.py``, independently for columns j and m < j:

    positionⱼ ~ Logistic(0, 1)                    μⱼ = sinh(positionⱼ)
    widthⱼ    ~ Gamma(WIDTH_SHAPE, width_rate)    σⱼ = min_widthⱼ + cosh(positionⱼ) · widthⱼ
    shearⱼₘ   ~ Normal(0, SHEAR_SD)               Tⱼⱼ = 1 / σⱼ,  Tⱼₘ = shearⱼₘ / σₘ

A kernel's width grows with its distance from the centre, so wide kernels can cover a long tail.
The gamma's light upper tail keeps them from reaching across the median, where they would bias θ.
Importing this module imports Numba.
"""

import math
from typing import NamedTuple

import numpy as np

from lqspherical.numerics.numba_utils import compiled
from lqspherical.typing import Array

#: Tuning values, chosen on small runs of benchmarks/mixture_coverage.py and mixture_density.py.
#: Wider or more sheared kernels fit a density with fewer kernels, but bias θ on skewed data.
WIDTH_SHAPE = 4
CENTRAL_KERNEL_SD = 1 / 3
SHEAR_SD = 0.4


class BaseMeasure(NamedTuple):
    """The hyperparameters that depend on q and on the data."""

    width_rate: float
    min_width: Array  # (k,)


def build_base_measure(q: float, min_width: Array) -> BaseMeasure:
    """The prior under which a kernel at the origin has the same mean sd for every ``q``."""
    standard_sd = 2 ** (1 / q) * math.sqrt(math.gamma(3 / q) / math.gamma(1 / q))
    return BaseMeasure(WIDTH_SHAPE * standard_sd / CENTRAL_KERNEL_SD, min_width)


@compiled
def draw_kernel(base: BaseMeasure, mu: Array, tau: Array, rng: np.random.Generator) -> None:
    """Overwrite one kernel's ``mu`` and ``tau`` with a draw from the prior."""
    for j in range(len(mu)):
        uniform = rng.random()
        exp_position = uniform / (1 - uniform)
        mu[j] = (exp_position - 1 / exp_position) / 2
        cosh_position = (exp_position + 1 / exp_position) / 2
        width = rng.standard_gamma(float(WIDTH_SHAPE)) / base.width_rate
        tau[j, j] = 1 / (base.min_width[j] + cosh_position * width)
        for m in range(j):
            tau[j, m] = SHEAR_SD * rng.standard_normal() * tau[m, m]


@compiled
def compute_log_prior(base: BaseMeasure, mu: Array, tau: Array) -> float:
    """The log prior density of ``mu`` and the diagonal of ``tau``, up to a constant.

    It includes the Jacobian of the shears. Add ``compute_shear_log_prior`` for the joint density.
    """
    k = len(mu)
    log_density = 0.0
    for j in range(k):
        sigma = 1 / tau[j, j]
        cosh_position = math.sqrt(1 + mu[j] * mu[j])
        width = (sigma - base.min_width[j]) / cosh_position
        if width <= 0:
            return -np.inf
        mu_density = 1 / (cosh_position * (1 + cosh_position))
        width_factor = width ** (WIDTH_SHAPE - 1)
        log_density += math.log(mu_density * width_factor / cosh_position)
        log_density -= base.width_rate * width
        # |d width / dTⱼⱼ| = σⱼ² / cosh(positionⱼ), and |d shear / dT| = σⱼ for each entry below.
        log_density += (k + 1 - j) * math.log(sigma)
    return log_density


@compiled
def compute_shear_log_prior(tau: Array) -> float:
    """The log prior density of the shears, up to a constant."""
    square_sum = 0.0
    for m in range(len(tau) - 1):
        column_sum = 0.0
        for j in range(m + 1, len(tau)):
            column_sum += tau[j, m] ** 2
        square_sum += column_sum / tau[m, m] ** 2
    return -square_sum / (2 * SHEAR_SD**2)
