"""The truncation of the stick-breaking prior to a finite number of kernels."""

import math
import warnings

import numpy as np

from lqspherical.data.arguments import read_count, read_number
from lqspherical.data.results import read_group, read_posterior
from lqspherical.exceptions import LimitExceededError
from lqspherical.typing import Draws

#: Mean weights of the last kernel, which stands in for all later ones: the prior weight that the
#: default truncation attains, and the weight that draws a warning. Both are tuning values, which
#: trade the error of the truncation against a cost that is linear in the number of kernels.
TARGET_TRUNCATION_MASS = 0.002
MAX_TRUNCATION_MASS = 0.01
MIN_DEFAULT_KERNEL_COUNT = 20
MAX_KERNEL_COUNT = 200


def truncation(concentration: float, components: int | None) -> int:
    """The number of kernels: ``components`` or, by default, enough for this concentration.

    Parameters
    ----------
    concentration : float
        The concentration of the Dirichlet process.
    components : int or None
        The user's choice. It warns if that leaves the last kernel over 1% of the prior weight.

    Examples
    --------
    >>> import lqspherical as lq
    >>> lq.truncation(5, None)
    36
    """
    concentration = read_number(concentration, "concentration")
    if not 0 < concentration < np.inf:
        raise ValueError(f"concentration must be positive and finite, not {concentration:g}.")
    # The last of m kernels has the prior mean weight exp(-decay_rate * (m - 1)).
    decay_rate = math.log1p(1 / concentration)
    required_count = 1 + math.ceil(-math.log(TARGET_TRUNCATION_MASS) / decay_rate)
    default_count = max(MIN_DEFAULT_KERNEL_COUNT, required_count)
    kernel_count = default_count
    if components is not None:
        kernel_count = read_count(components, "components", minimum=2)
    if kernel_count > MAX_KERNEL_COUNT:
        raise LimitExceededError(
            f"{kernel_count:,} kernels is past the limit of {MAX_KERNEL_COUNT}: "
            "lower concentration or components."
        )
    last_weight = math.exp(-decay_rate * (kernel_count - 1))
    _warn_if_truncation_is_short(last_weight, "prior", default_count, stacklevel=4)
    return kernel_count


def check_truncation(idata: Draws, *, var_name: str = "weights") -> float:
    """The posterior mean weight of a mixture's last kernel. Warns above 1%.

    That kernel stands in for all later ones, so a large weight means that the data need more.

    Parameters
    ----------
    idata : DataTree
        Draws of ``models.dp_mixture`` or of a ``MixturePosterior``.
    var_name : str
        The kernels' weights, such as ``"name::weights"`` for a model with a name.

    Examples
    --------
    >>> import lqspherical as lq
    >>> lq.check_truncation({"weights": [[[0.7, 0.299, 0.001]]]})
    0.001
    """
    posterior = read_group(idata, "kernels") or read_posterior(idata)
    if var_name not in posterior:
        raise ValueError(f"idata has no variable {var_name!r}: pass the draws of a dp_mixture.")
    weights = posterior[var_name].to_numpy()
    last_weight = float(weights[..., -1].mean())
    suggested_count = min(2 * weights.shape[-1], MAX_KERNEL_COUNT)
    _warn_if_truncation_is_short(last_weight, "posterior", suggested_count, stacklevel=3)
    return last_weight


def _warn_if_truncation_is_short(
    last_weight: float, distribution: str, suggested_count: int, *, stacklevel: int
) -> None:
    if last_weight > MAX_TRUNCATION_MASS:
        warnings.warn(
            f"The truncation is too short: the last kernel has a {distribution} mean weight of "
            f"{last_weight:.1%}. Try components={suggested_count}.",
            stacklevel=stacklevel,
        )
