"""The interface between a posterior and ``check_marginal``."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Protocol, runtime_checkable

import numpy as np
import xarray as xr

from lqspherical.typing import Array


@dataclass(frozen=True)
class Reference:
    """A distribution, represented by draws.

    Attributes
    ----------
    draws
        Variables over (chain, draw, ...), named and labelled as in the posterior.
    exact
        The draws are the quantiles at (i + 0.5) / size, and carry no Monte Carlo error.
    joint
        The draws show the dependence, and not only the margins.
    densities
        Exact densities of scalar variables, by name, for the plot.
    """

    draws: xr.Dataset
    exact: bool = False
    joint: bool = True
    densities: Mapping[str, Callable[[Array], Array | float]] = field(default_factory=dict)


@runtime_checkable
class SupportsReference(Protocol):
    """A posterior against which draws can be checked."""

    def as_reference(self, size: int, rng: np.random.Generator) -> Reference: ...
