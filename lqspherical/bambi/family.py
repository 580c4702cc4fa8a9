"""A Bambi family with exponential power errors."""

from copy import copy
from functools import partial
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
import pymc as pm

from lqspherical.bambi.validation import validate_no_exact_fit, validate_ties
from lqspherical.data.arguments import read_exponent
from lqspherical.distributions.exponential_power import ExponentialPower
from lqspherical.distributions.priors import JeffreysScale, JeffreysScaleRV
from lqspherical.exceptions import LimitExceededError
from lqspherical.numerics.graphs import Tensor
from lqspherical.typing import Array, TensorLike

if TYPE_CHECKING:
    import bambi as bmb

# An alias is evaluated lazily, so signatures can name these without importing Bambi.
type BambiFamily = bmb.Family
type BambiPrior = bmb.Prior

#: Bambi samples in log σ and unwhitened coefficients. A tuning value: above it, the gradient near
#: the largest residuals is too steep for NUTS in those coordinates.
MAX_Q = 10
#: The degrees of freedom of Bambi's own half-Student prior for σ.
SCALE_PRIOR_DF = 4


# Bambi tells the kind of a response to ``get_data``, and not to the hook that validates it. So the
# kind goes from one to the other as the type of the array.
class _WeightedResponse(np.ndarray):
    """The columns are the values and their weights."""


class _CensoredResponse(np.ndarray):
    """The first column has the values, and the last has a status, which is 0 for an exact value."""


class _ResponseDistribution:
    """``ExponentialPower`` with the positional parameters that Bambi's ``weighted()`` passes."""

    def __new__(cls, name: str, **kwargs: Any) -> Tensor:
        return ExponentialPower(name, **kwargs)

    @classmethod
    def dist(cls, mu: TensorLike, sigma: TensorLike, q: TensorLike, **kwargs: Any) -> Tensor:
        return ExponentialPower.dist(mu, sigma=sigma, q=q, **kwargs)


def bambi_family(q: float | BambiPrior = 2, *, resolution: Literal[0] | None = None) -> BambiFamily:
    """A Bambi family with exponential power errors, whose sd ``sigma`` has the prior 1/σ.

    Under that prior, the posterior of everything but ``sigma`` is the same for every generator.
    Bambi scales its other default priors to the data, as it does for its Gaussian family.

    Parameters
    ----------
    q
        The exponent, from 1 to 10; or a ``bambi.Prior`` for it, which should keep to that range.
    resolution
        0 declares tied responses exact. Without it, ties that would make the intervals too narrow
        raise ``TiedDataError`` when the model is built.

    Examples
    --------
    >>> import bambi as bmb
    >>> family = lq.bambi_family(q=1)
    >>> bmb.Model("stack_loss ~ air_flow", lq.datasets.stackloss(), family=family).family.name
    'exponential_power'
    """
    try:
        import bambi
        from bambi.families.univariate import Gaussian
    except ImportError as error:
        raise ImportError("bambi_family needs Bambi: pip install bambi") from error

    if resolution not in (None, 0):
        raise ValueError(
            f"resolution must be None or 0, not {resolution!r}, since this family treats the "
            "responses as exact. models.regression accepts rounded responses."
        )
    if not isinstance(q, bambi.Prior):
        q = read_exponent(q)
        if not 1 <= q <= MAX_Q:
            raise LimitExceededError(
                f"q must lie between 1 and {MAX_Q} in Bambi, not {q:g}: outside that range the "
                "posterior has narrow modes or steep gradients, which Bambi's sampler cannot "
                "traverse. Without group effects, use lq.MarginalPosterior."
            )
    likelihood = bambi.Likelihood(
        "ExponentialPower", ["mu", "sigma", "q"], parent="mu", dist=_ResponseDistribution
    )
    # Bambi scales its priors to the response only for an instance of its Gaussian family.
    family = Gaussian("exponential_power", likelihood, {"mu": "identity", "sigma": "log"})
    sigma = bambi.Prior("JeffreysScale", auto_scale=False, dist=JeffreysScale)
    family.set_default_priors({"sigma": sigma, "q": copy(q)})
    family.get_data = _get_response
    family.transform_backend_kwargs = partial(_prepare_response, is_exact=resolution == 0)
    return family


def _get_response(response: bmb.terms.ResponseTerm) -> Array:
    """Bambi's hook for the response's array."""
    if response.is_weighted:
        return response.term.data.view(_WeightedResponse)
    if response.is_censored:
        return response.term.data.view(_CensoredResponse)
    return response.term.data


def _prepare_response(arguments: dict[str, Any], *, is_exact: bool) -> dict[str, Any]:
    """Bambi's hook before it builds the response."""
    # Further columns hold a weight or a censoring status, or the two limits of truncation.
    response = np.asarray(arguments["observed"], dtype=float)
    y, *other_columns = response.reshape(len(response), -1).T
    _prepare_scale(arguments["sigma"], arguments["mu"], y, other_columns)
    if not is_exact:
        counts = _count_exact_observations(arguments["observed"])
        validate_ties(arguments["mu"], arguments["q"], y, counts)
    return arguments | {"observed": np.asarray(arguments["observed"])}


def _count_exact_observations(response: Array) -> Array:
    """Each row's weight, or 0 if it is censored."""
    if isinstance(response, _WeightedResponse):
        return np.asarray(response[:, 1], float)
    if isinstance(response, _CensoredResponse):
        return np.asarray(response[:, -1] == 0, float)
    return np.ones(len(response))


def _prepare_scale(sigma: Tensor, mu: Tensor, y: Array, other_columns: list[Array]) -> None:
    """Make the prior 1/σ safe to sample."""
    model = pm.modelcontext(None)
    is_free = any(sigma is rv for rv in model.free_RVs)
    if not (is_free and isinstance(sigma.owner.op, JeffreysScaleRV)):
        return
    validate_no_exact_fit(mu, y)
    if len(other_columns) == 2:
        _bound_scale_under_truncation(sigma, *other_columns)
    # From σ = 1, data in large units are so improbable that the sampler cannot move. The 1 allows
    # for PyMC's jitter of each coefficient's initial value.
    model.set_initval(sigma, np.ptp(y) + 1)


def _bound_scale_under_truncation(sigma: Tensor, lower: Array, upper: Array) -> None:
    """Make the posterior proper if every row is truncated on both sides.

    The likelihood then tends to a positive constant as σ → ∞, where 1/σ has infinite mass. So the
    prior is multiplied by a half-Student density, whose scale is the widest interval.
    """
    widths = upper - lower
    if np.isfinite(widths).all():
        tail = pm.HalfStudentT.dist(nu=SCALE_PRIOR_DF, sigma=widths.max())
        pm.Potential(f"{sigma.name}_tail", pm.logp(tail, sigma, warn_rvs=False))
