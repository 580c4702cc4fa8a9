"""Validation of scalar arguments and of unnamed distributions."""

import numbers
from typing import Any

import numpy as np
import pytensor
import xarray as xr
from pymc.distributions.distribution import SymbolicRandomVariable
from pymc.util import check_dist_not_registered
from pytensor.tensor.random.op import RandomVariable
from pytensor.tensor.variable import TensorVariable

from lqspherical.exceptions import LimitExceededError

#: The documented limit on the number of float64 values in one result, which is 2 GB.
MAX_RESULT_SIZE = 250_000_000


def read_number(value: Any, name: str) -> float:
    """Read one real number, which may be infinite."""
    if isinstance(value, np.ndarray | xr.DataArray) and value.ndim == 0:
        value = value.item()
    if isinstance(value, bool) or not isinstance(value, numbers.Real):
        raise TypeError(f"{name} must be a number, not {value!r}.")
    if np.isnan(float(value)):
        raise ValueError(f"{name} must be a number, not NaN.")
    return float(value)


def read_exponent(q: Any) -> float:
    """Read a fixed q."""
    exponent = read_number(q, "q")
    if exponent <= 0:
        raise ValueError(f"q must be positive (np.inf is allowed), not {exponent:g}.")
    return exponent


def read_probability(value: Any, name: str) -> float:
    """Read a number strictly between 0 and 1."""
    probability = read_number(value, name)
    if not 0 < probability < 1:
        raise ValueError(f"{name} must lie strictly between 0 and 1, not {probability:g}.")
    return probability


def read_count(value: Any, name: str, *, minimum: int = 1) -> int:
    """Read an integer of at least ``minimum``."""
    count = read_number(value, name)
    if not count.is_integer() or count < minimum:
        raise ValueError(f"{name} must be a whole number of at least {minimum}, not {value!r}.")
    return int(count)


def validate_result_size(**sizes: int) -> None:
    """Raise if the product of ``sizes`` exceeds ``MAX_RESULT_SIZE``."""
    if np.prod(list(sizes.values()), dtype=float) > MAX_RESULT_SIZE:
        request = " × ".join(f"{size:,} {name}" for name, size in sizes.items())
        raise LimitExceededError(
            f"{request} is past the limit of {MAX_RESULT_SIZE:,} values in one result."
        )


def is_distribution(value: Any) -> bool:
    """Whether ``value`` is a PyMC distribution, named or not."""
    if not isinstance(value, TensorVariable) or value.owner is None:
        return False
    return isinstance(value.owner.op, RandomVariable | SymbolicRandomVariable)


def validate_float64() -> None:
    """Reject single precision, in which a norm to the power −n loses most of its digits."""
    if pytensor.config.floatX != "float64":
        raise ValueError(
            f"lqspherical needs double precision, but pytensor.config.floatX is "
            f'{pytensor.config.floatX!r}. Set it to "float64" before building the model.'
        )


def read_distribution(dist: Any, name: str) -> TensorVariable:
    """Read an unnamed PyMC distribution."""
    validate_float64()
    requirement = f"{name} must be an unnamed PyMC distribution, such as pm.Normal.dist(0, 10)"
    if not is_distribution(dist):
        raise TypeError(f"{requirement}, not a {type(dist).__name__}.")
    try:
        check_dist_not_registered(dist)
    except ValueError as error:
        raise ValueError(f"{requirement}, but {dist.name!r} belongs to a model.") from error
    return dist
