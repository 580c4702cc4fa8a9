"""Whether the local modes of the likelihood divide a posterior's mass."""

from typing import NamedTuple

import numpy as np

from lqspherical.marginal.local_modes import LocalModes
from lqspherical.mcmc.density import LogDensity
from lqspherical.typing import Array

#: A gradient sampler crosses a barrier of this depth in the log density in about e^−6, or 0.25%,
#: of its trajectories: ten times in the 4,000 draws of ``pm.sample``.
MIN_BARRIER_DEPTH = 6.0

# These are tuning values.
#: Modes are separated if more than this fraction of pairs of draws have a barrier between them.
MAX_BARRIER_FRACTION = 0.03
#: The log density is evaluated at this many points on the segment between two draws.
PATH_POINT_COUNT = 5


class ModeDiagnosis(NamedTuple):
    """``is_heavily_tied`` is a property of the data, and ``is_separated`` one of the posterior."""

    is_heavily_tied: bool = False
    is_separated: bool = False

    @property
    def has_narrow_modes(self) -> bool:
        """Whether a method that ignores the modes could give a wrong result."""
        return self.is_heavily_tied or self.is_separated


def diagnose_modes(
    local_modes: LocalModes | None, log_likelihood: LogDensity, draws: Array
) -> ModeDiagnosis:
    """Test the segments between pairs of approximate ``draws`` of β for barriers.

    Shallow barriers add up over the dimensions, so a whole segment must have one that is deeper by
    d. Each pair is also tested along the one edge on which it is farthest apart, relative to the
    width of the densest quarter of the draws.
    """
    if local_modes is None:
        return ModeDiagnosis()
    draw_count, d = draws.shape
    coordinates = local_modes.to_edge_coordinates(draws)
    differences = np.roll(coordinates, draw_count // 2 + 1, axis=0) - coordinates
    ordered = np.sort(coordinates, axis=0)
    quarter = draw_count // 4
    widths = np.min(ordered[quarter:] - ordered[:-quarter], axis=0) + 1e-300
    is_farthest = np.abs(differences / widths).argmax(axis=1)[:, None] == np.arange(d)

    def has_barriers(steps: Array, min_depth: float) -> bool:
        paths = np.linspace(draws, draws + steps @ local_modes.edges, PATH_POINT_COUNT)
        log_densities = log_likelihood(paths.reshape(-1, d)).reshape(PATH_POINT_COUNT, -1)
        return bool(
            np.mean(compute_barrier_depths(log_densities) > min_depth) > MAX_BARRIER_FRACTION
        )

    is_separated = has_barriers(differences * is_farthest, MIN_BARRIER_DEPTH)
    is_separated = is_separated or has_barriers(differences, MIN_BARRIER_DEPTH + d)
    return ModeDiagnosis(local_modes.is_heavily_tied, is_separated)


def compute_barrier_depths(log_densities: Array) -> Array:
    """How far each path, along the first axis, falls below the lower of its two ends."""
    return log_densities[[0, -1]].min(axis=0) - log_densities.min(axis=0)


def compute_max_barrier_depth(log_densities: Array) -> float:
    """The deepest barrier between any two points of one path."""
    highest_before = np.maximum.accumulate(log_densities)
    highest_after = np.maximum.accumulate(log_densities[::-1])[::-1]
    return float(np.max(np.minimum(highest_before, highest_after) - log_densities))
