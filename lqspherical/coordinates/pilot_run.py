"""A pilot run on a linear model's posterior, to reject modes between which NUTS cannot move."""

from contextlib import suppress
from functools import lru_cache

import numpy as np

from lqspherical.data.arguments import is_distribution
from lqspherical.data.design import Design
from lqspherical.exceptions import ImproperPosteriorError, MultimodalPosteriorError
from lqspherical.graph.linear_forms import build_unlabelled_design, extract_linear_form
from lqspherical.marginal.averaging import ContinuousQAverage
from lqspherical.marginal.exponent import ReciprocalQPrior
from lqspherical.marginal.pilot import PilotRun, run_pilot
from lqspherical.marginal.target import Target
from lqspherical.marginal.ties import validate_q_posterior_under_ties
from lqspherical.numerics.graphs import Tensor, as_float, depends_on_model, evaluate, is_data
from lqspherical.priors import CoefficientPrior
from lqspherical.typing import Array, Distribution, TensorLike

#: The posterior quantiles of an unknown q whose conditional posteriors the coordinates must suit.
#: A tuning value: the median, and about one and two normal sds on either side.
EXPONENT_LEVELS = np.array([0.02, 0.15, 0.5, 0.85, 0.98])
#: The joint sampler of β and q starts from this q. Any value other than 2 would do.
INITIAL_Q = 1.5


def get_cached_pilot_run(target: Target) -> PilotRun:
    """The pilot run. It is cached under a flat prior, for which several callers request it."""
    if target.prior:
        return run_pilot(target)
    return _run_flat_prior_pilot(target.y.tobytes(), target.X.tobytes(), target.q)


@lru_cache(maxsize=2)
def _run_flat_prior_pilot(y_bytes: bytes, X_bytes: bytes, q: float) -> PilotRun:
    y = np.frombuffer(y_bytes)
    X = np.frombuffer(X_bytes).reshape(len(y), -1)
    return run_pilot(Target(build_unlabelled_design(y, X), q, None))


def validate_no_separated_modes(target: Target, pilot_run: PilotRun) -> None:
    """Raise ``MultimodalPosteriorError`` if NUTS would not move between the posterior's modes."""
    if not pilot_run.separated:
        return
    causes = []
    remedies = []
    if target.q < 1:
        causes.append(f"tied values at q={target.q:.2g}")
        remedies.append(
            "If the responses are rounded, pass resolution= to models.location, models.regression "
            "or MarginalPosterior. If they are exact, use q ≥ 1."
        )
    if target.prior:
        causes.append("the prior")
        remedies.append(
            "If the prior is the cause, use MarginalPosterior or a wide unimodal prior."
        )
    if target.d == 1:
        remedies.append("For one coefficient, the coordinates of lq.whitening join the modes.")
    raise MultimodalPosteriorError(
        f"The posterior has separate modes, caused by {' or '.join(causes)}. NUTS cannot move "
        f"between them, and would report one as the whole posterior. {' '.join(remedies)}"
    )


def read_model_exponent(q: TensorLike) -> float | Distribution | None:
    """The value of a likelihood's q, or an unnamed copy of its prior; otherwise ``None``."""
    q = as_float(q)
    if q.ndim != 0:
        return None
    if is_data(q):
        return float(evaluate(q))
    if not is_distribution(q) or depends_on_model(q):
        return None
    prior = q.owner.clone().outputs[q.index]
    prior.name = None
    return prior


def find_multimodal_exponents(
    design: Design, q_prior: Distribution | None, prior: CoefficientPrior | None
) -> list[float]:
    """Increasing posterior quantiles of q, if ties separate the modes at the lowest; else none."""
    y, _ = design.observed
    if q_prior is None or len(np.unique(y)) == len(y):
        return []
    reciprocal_q_prior = ReciprocalQPrior(q_prior)
    if reciprocal_q_prior.high <= 1:
        return []
    local_modes = validate_q_posterior_under_ties(design, reciprocal_q_prior, prior)
    average = ContinuousQAverage(Target(design, INITIAL_Q, prior), reciprocal_q_prior, local_modes)
    exponents = average.approximate_q_quantiles(EXPONENT_LEVELS).tolist()
    if exponents[0] < 1 and get_cached_pilot_run(Target(design, exponents[0], prior)).separated:
        return exponents
    return []


def validate_linear_likelihood(observed: Array, mu: Tensor, exponent: float | Distribution) -> None:
    """Reject separated modes of the likelihood alone, if ``mu`` is a linear form."""
    if observed.ndim != 1 or (isinstance(exponent, float) and exponent >= 1):
        return
    form = extract_linear_form(mu, mutable=True)
    if form is None or not form.terms:
        return
    row_counts = {len(matrix) for matrix in form.terms.values() if matrix.ndim == 2}
    if not {*row_counts, form.offset.size} <= {1, len(observed)}:
        return  # Mutable data with unequal lengths, which PyTensor reports when it evaluates them.
    X = select_independent_columns(form.build_matrix(len(observed)))
    if not 0 < X.shape[1] < np.sum(~np.isnan(observed)):
        return
    design = build_unlabelled_design(observed - form.offset, X)
    # The model's priors, which are not considered here, decide whether its posterior is proper.
    with suppress(ImproperPosteriorError):
        if isinstance(exponent, float):
            exponents = [exponent]
        else:
            exponents = find_multimodal_exponents(design, exponent, None)
        if exponents:
            target = Target(design, exponents[0], None)
            validate_no_separated_modes(target, get_cached_pilot_run(target))


def select_independent_columns(X: Array) -> Array:
    """A basis of the column space of X among its scaled columns, by QR with column pivoting."""
    from scipy.linalg import qr

    X = X / np.maximum(np.abs(X).max(axis=0), np.finfo(float).tiny)
    _, pivots = qr(X, mode="r", pivoting=True)
    return X[:, pivots[: np.linalg.matrix_rank(X)]]
