"""The sizes and exponents that the numerical methods accept."""

from lqspherical.exceptions import LimitExceededError

#: Below this q the mass concentrates at the fits through d rows, and only d=1 can be integrated.
MIN_Q = 0.25
#: The range of q in which the posterior is close to normal, so that Hamiltonian moves scale well.
SMOOTH_Q_RANGE = (1.0, 4.0)
#: The documented limits on d, inside ``SMOOTH_Q_RANGE`` and outside it. They are tuning values:
#: beyond them, warm-up tends to exhaust its evaluations after minutes of computation.
MAX_SMOOTH_COEFFICIENTS = 300
MAX_COEFFICIENTS = 60


def validate_limits(coefficient_count: int, min_q: float, max_q: float) -> None:
    """Raise ``LimitExceededError`` unless every q in [``min_q``, ``max_q``] can be integrated."""
    if coefficient_count > 1 and min_q < MIN_Q:
        raise LimitExceededError(
            f"q must be at least {MIN_Q} with more than one coefficient, got q={min_q:g}: the "
            f"posterior then consists of modes too narrow to integrate. Use q={MIN_Q}, or mode()."
        )
    lower, upper = SMOOTH_Q_RANGE
    is_smooth = lower <= min_q and max_q <= upper
    limit = MAX_SMOOTH_COEFFICIENTS if is_smooth else MAX_COEFFICIENTS
    if coefficient_count <= limit:
        return

    if coefficient_count > MAX_SMOOTH_COEFFICIENTS:
        remedy = "Use pm.sample(model=lq.models.regression(...)) with the same arguments"
    elif min_q == max_q:
        remedy = f"Use MarginalPosterior(..., q={min(max(min_q, lower), upper):g})"
    else:
        remedy = f"Use QPosterior(..., q=pm.Uniform.dist({lower:g}, {upper:g}))"
    raise LimitExceededError(
        f"The design has {coefficient_count} coefficients. Monte Carlo integration is limited to "
        f"{MAX_COEFFICIENTS}, or to {MAX_SMOOTH_COEFFICIENTS} for q between {lower:g} and "
        f"{upper:g}. {remedy}."
    )
