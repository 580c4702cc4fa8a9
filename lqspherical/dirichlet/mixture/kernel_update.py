"""Metropolis updates of one kernel, given its rows. Importing this module imports Numba.

The conditional posterior is conjugate for no q but 2, so each move is a Metropolis step. A move
changes only coordinate j of the residuals e = T(y − μ):

    location   μ ← μ − δ T⁻¹[:, j]       eⱼ ← eⱼ + δ
    shear      T[j] ← T[j] + δ T[m]      eⱼ ← eⱼ + δ eₘ,  m < j
    scale      T[j] ← e^δ T[j]           eⱼ ← e^δ eⱼ

The Fisher information is diagonal in these directions and known, so no step size is adapted, and
a move costs at most one pass over one coordinate. δ has the bimodal distribution of Yang and
Rodríguez (2013), PNAS 110, 19307-19312, which avoids steps near zero.
"""

import math

import numpy as np

from lqspherical.dirichlet.mixture.base_measure import (
    SHEAR_SD,
    WIDTH_SHAPE,
    BaseMeasure,
    compute_log_prior,
    compute_shear_log_prior,
)
from lqspherical.numerics.numba_utils import compiled, vectorised
from lqspherical.numerics.powers import compute_power
from lqspherical.typing import Array

#: The proposal's modes and its sd, in posterior sds: Yang and Rodríguez's values for a normal.
PROPOSAL_MODE = 0.95
PROPOSAL_SD = 2.3
#: Cycles through the moves in each sweep. A tuning value: more cycles lower the autocorrelation
#: of a sweep, and raise its cost.
CYCLE_COUNT = 2


@compiled
def draw_step(information: float, rng: np.random.Generator) -> float:
    """A symmetric step for a parameter whose posterior precision is about ``information``."""
    mode = math.copysign(PROPOSAL_MODE, rng.random() - 0.5)
    step = mode + math.sqrt(1 - PROPOSAL_MODE**2) * rng.standard_normal()
    return PROPOSAL_SD * step / math.sqrt(information)


@vectorised
def compute_loss(residuals: Array, j: int, m: int, step: float, q: float) -> float:
    """Σᵢ |residuals[j, i] + step · residuals[m, i]|^q / 2."""
    total = 0.0
    if q == 2:
        for i in range(residuals.shape[1]):
            total += (residuals[j, i] + step * residuals[m, i]) ** 2
    else:
        for i in range(residuals.shape[1]):
            total += compute_power(abs(residuals[j, i] + step * residuals[m, i]), q)
    return total / 2


@compiled
def update_kernel(
    residuals: Array,
    mu: Array,
    tau: Array,
    base: BaseMeasure,
    q: float,
    rng: np.random.Generator,
) -> None:
    """Update one kernel's ``mu`` and ``tau`` in place, and its ``residuals`` with them.

    ``residuals`` has shape (k + 1, row). Its last coordinate is 1, which makes a location move
    a shear move with m = k.
    """
    k = len(mu)
    row_count = residuals.shape[1]
    # For one row, E ψ(e)² where ψ = q |e|^(q-1) / 2, and E e².
    location_information = q * q * 2 ** (-2 / q) * math.gamma(2 - 1 / q) / math.gamma(1 / q)
    variance = 2 ** (2 / q) * math.gamma(3 / q) / math.gamma(1 / q)
    shear_information = row_count * location_information * variance + SHEAR_SD**-2
    log_prior = compute_log_prior(base, mu, tau)
    shear_log_prior = compute_shear_log_prior(tau)
    saved = np.empty((2, k))
    direction = np.empty(k)

    for j in range(k):
        loss = compute_loss(residuals, j, j, 0.0, q)
        for move in range(CYCLE_COUNT * (j + 2)):
            for column in range(k):
                saved[0, column] = mu[column]
                saved[1, column] = tau[j, column]
            m = move % (j + 2)
            log_ratio = 0.0
            if m < j:  # shear
                step = draw_step(shear_information, rng)
                for column in range(m + 1):
                    tau[j, column] += step * tau[m, column]
                new_loss = compute_loss(residuals, j, m, step, q)
            elif m == j:  # scale
                log_factor = draw_step(q * row_count + WIDTH_SHAPE, rng)
                step = math.expm1(log_factor)
                for column in range(j + 1):
                    tau[j, column] *= 1 + step
                new_loss = loss * math.exp(q * log_factor)
                # The likelihood's determinant, and the Jacobian of scaling j + 1 entries.
                log_ratio = (row_count + j + 1) * log_factor
            else:  # location
                m = k
                step = draw_step((row_count + 0.5) * location_information, rng)
                for row in range(j, k):  # forward substitution for T · direction = step · 1ⱼ
                    total = step if row == j else 0.0
                    for column in range(j, row):
                        total -= tau[row, column] * direction[column]
                    direction[row] = total / tau[row, row]
                    mu[row] -= direction[row]
                new_loss = compute_loss(residuals, j, m, step, q)

            new_log_prior = log_prior
            if m >= j:
                new_log_prior = compute_log_prior(base, mu, tau)
            new_shear_log_prior = compute_shear_log_prior(tau)
            log_ratio += new_log_prior - log_prior + new_shear_log_prior - shear_log_prior
            log_ratio += loss - new_loss
            if -rng.standard_exponential() < log_ratio:
                log_prior = new_log_prior
                shear_log_prior = new_shear_log_prior
                loss = new_loss
                for i in range(row_count):
                    residuals[j, i] += step * residuals[m, i]
            else:
                for column in range(k):
                    mu[column] = saved[0, column]
                    tau[j, column] = saved[1, column]
