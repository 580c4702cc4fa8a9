"""Whether a Markov chain can move between the modes, and a description of those it cannot."""

import numpy as np

from lqspherical.data.labels import format_labels
from lqspherical.exceptions import MultimodalPosteriorError
from lqspherical.student.importance import ModeMixture
from lqspherical.student.modes import Mode
from lqspherical.student.target import StudentTarget
from lqspherical.typing import BoolArray

#: A chain that misses this mass gives 95% intervals that hold at least 93% of the posterior.
MAX_UNREACHABLE_MASS = 0.02
#: A chain enters a mode of mass m behind a log-density barrier b about m·exp(−b) times per draw.
#: At this rate, 4,000 draws enter it four times.
MIN_ENTRY_RATE = 1e-3
#: A barrier this low is crossed within about 20 draws, so it separates nothing.
MIN_BARRIER_DEPTH = 3.0
#: A barrier is measured on the segment between two modes, at the best of these changes of log σ.
PATH_FRACTIONS = np.linspace(0, 1, 19)[1:-1]
LOG_SCALE_OFFSETS = np.array([0, 0.05, 0.1, 0.2, 0.4, 0.7, 1, 1.5, 2, 3, 5])
#: A row counts as rejected beyond this many scales, where its weight at ν=3 is a ninth of the most.
OUTLIER_DISTANCE = 5.0
MAX_DESCRIBED_MODE_COUNT = 4
MAX_DESCRIBED_COEFFICIENT_COUNT = 2


def find_reachable_modes(mixture: ModeMixture) -> BoolArray:
    """Which modes a chain visits, if it starts at the mode with the most mass."""
    masses = mixture.masses
    is_reached = np.arange(len(masses)) == masses.argmax()
    is_negligible = masses < MAX_UNREACHABLE_MASS / (2 * len(masses))
    max_depths = np.log(np.maximum(masses / MIN_ENTRY_RATE, np.exp(MIN_BARRIER_DEPTH)))
    queue = [masses.argmax()]
    while queue:
        origin = mixture.modes[queue.pop()]
        for index in np.flatnonzero(~is_reached & ~is_negligible):
            depth = _compute_barrier_depth(mixture.target, origin, mixture.modes[index])
            if depth <= max_depths[index]:
                is_reached[index] = True
                queue.append(index)
    return is_reached


def _compute_barrier_depth(target: StudentTarget, first: Mode, second: Mode) -> float:
    path = first.point + np.outer(PATH_FRACTIONS, second.point - first.point)
    points = np.repeat(path, len(LOG_SCALE_OFFSETS), axis=0)
    points[:, target.coefficient_count] += np.tile(LOG_SCALE_OFFSETS, len(path))
    objectives = target.compute_objective(points).reshape(len(path), -1).max(axis=1)
    return float(min(first.objective, second.objective) - objectives.min())


def validate_connected_modes(mixture: ModeMixture, remedy: str) -> None:
    """Raise ``MultimodalPosteriorError`` if one Markov chain would miss part of the posterior."""
    is_reached = find_reachable_modes(mixture)
    if mixture.masses[~is_reached].sum() <= MAX_UNREACHABLE_MASS:
        return
    order = np.argsort(-mixture.masses)
    shown = [order[0], *order[~is_reached[order]]][:MAX_DESCRIBED_MODE_COUNT]
    raise MultimodalPosteriorError(
        "The posterior has separated modes, and a Markov chain would stay in one of them. "
        f"{describe_modes(mixture, shown)} {remedy}"
    )


def describe_modes(mixture: ModeMixture, indices: list[int]) -> str:
    """A sentence for each mode: its mass, the coefficients that differ most, and its outliers."""
    target = mixture.target
    design = target.design
    names = design.columns.names if design.columns else [design.variable]
    rows = design.rows[~np.isnan(design.y)]
    points = np.array([mixture.modes[index].point for index in indices])
    differences = np.ptp(points, axis=0) / mixture.modes[indices[0]].shape.margin_scales
    columns = np.argsort(-differences[: len(names)])[:MAX_DESCRIBED_COEFFICIENT_COUNT]
    sentences = []
    for index, point, beta in zip(indices, points, target.get_coefficients(points), strict=True):
        values = ", ".join(f"{names[j]} = {beta[j]:.3g}" for j in sorted(columns))
        outliers = rows[np.abs(target.standardize_residuals(point)) > OUTLIER_DISTANCE]
        rejected = f"rows {format_labels(outliers)}" if len(outliers) else "no row"
        sentences.append(
            f"A mode with {mixture.masses[index]:.0%} of the mass has {values}, and rejects "
            f"{rejected}."
        )
    return " ".join(sentences)
