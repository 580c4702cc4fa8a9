"""Chains with a known distribution and a chosen ESS: stationary AR(1) in a Gaussian copula."""

from dataclasses import dataclass

import numpy as np
from scipy import signal, special

import lqspherical as lq
from lqspherical.data.reference import Reference
from lqspherical.data.results import as_dataset


@dataclass(frozen=True)
class KnownDistribution:
    """A multivariate t (normal if df is None) whose correlations are 0.5.

    The faults: the first coordinate is shifted or scaled, or some of its draws are moved far
    out, or the first pair's correlation differs.
    """

    d: int
    df: float | None = None
    shift: float = 0
    scale: float = 1
    correlation: float = 0.5
    outliers: tuple[int, float] = (0, 0)  # how many draws are moved, and to about where

    def draw_chains(self, chains, draws, rho, rng):
        noise = rng.standard_normal((chains, draws, self.d + 1))
        noise[:, 1:] *= np.sqrt(1 - rho**2)
        z = signal.lfilter([1], [1, -rho], noise, axis=1)
        covariance = (np.eye(self.d) + 1) / 2
        if self.d > 1:
            covariance[0, 1] = covariance[1, 0] = self.correlation
        x = z[..., 1:] @ np.linalg.cholesky(covariance).T
        if self.df:
            x /= np.sqrt(special.chdtri(self.df, special.ndtr(z[..., :1])) / self.df)
        x[..., 0] = self.shift + self.scale * x[..., 0]
        count, offset = self.outliers
        moved = np.unravel_index(rng.choice(chains * draws, count, replace=False), (chains, draws))
        x[..., 0][moved] += offset
        return x

    def as_reference(self, size, rng):
        return Reference(as_dataset({"x": self.draw_chains(1, size, 0, rng)}, {"x": ["i"]}))


def get_verdict(distribution, rho, ess, seed):
    rng = np.random.default_rng(seed)
    draws = distribution.draw_chains(4, round(ess / 4 * (1 + rho) / (1 - rho)), rho, rng)
    return lq.check_marginal(
        {"x": draws}, KnownDistribution(distribution.d, distribution.df), random_seed=rng
    ).verdict
