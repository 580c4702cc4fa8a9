"""The Dirichlet process prior DP(c G), truncated where the rest of the stick is negligible."""

import math
import threading
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import pytensor.tensor as pt
from pymc.distributions.shape_utils import change_dist_size
from pymc.pytensorf import collect_default_updates, compile, reseed_rngs
from pytensor.graph import ancestors
from pytensor.tensor.shape import Shape
from pytensor.tensor.variable import TensorVariable

from lqspherical.data.arguments import is_distribution, read_distribution, read_number
from lqspherical.numerics.graphs import get_shape
from lqspherical.typing import Array, Distribution

#: The fraction of the mass that truncation may leave to the last atom. It is a hundredth of the
#: median solver's tolerance.
STICK_TRUNCATION_MASS = 1e-8
#: The prior needs about 18 atoms per unit of concentration, in every draw.
MAX_CONCENTRATION = 10_000


@dataclass(frozen=True)
class ProcessPrior:
    """A concentration c > 0 and a base G on k dimensions."""

    concentration: float
    base: TensorVariable
    k: int
    _lock: threading.Lock = field(default_factory=threading.Lock, repr=False)

    @property
    def atom_count(self) -> int:
        """The number of atoms that almost always leave under ``STICK_TRUNCATION_MASS``.

        The number of breaks that it takes is Poisson, and this is 5 sd above its mean.
        """
        mean = -self.concentration * math.log(STICK_TRUNCATION_MASS)
        return math.ceil(mean + 5 * math.sqrt(mean)) + 3

    def compute_median_atom_count(self, row_count: float) -> int:
        """Return the number of atoms that leave ``STICK_TRUNCATION_MASS`` of all mass on average.

        That is enough for a median, on which each atom has a bounded influence.
        """
        c = self.concentration
        log_ratio = math.log(c) - math.log((c + row_count) * STICK_TRUNCATION_MASS)
        return 1 + max(1, math.ceil(log_ratio / math.log1p(1 / c)))

    def build_atoms(self, size: int | TensorVariable) -> TensorVariable:
        """Return ``size`` independent draws from the base, as one random variable."""
        return change_dist_size(self.base, (size,), expand=True)

    def draw(self, rng: np.random.Generator, draws: int, atom_count: int) -> tuple[Array, Array]:
        """Draw masses over (draw, atom) that sum to a Gamma(c) weight, and atoms; thread-safe."""
        arrival_times = rng.standard_exponential((draws, atom_count - 1)).cumsum(axis=1)
        remainders = np.zeros((draws, atom_count + 1))
        remainders[:, 0] = rng.standard_gamma(self.concentration, draws)
        remainders[:, 1:-1] = remainders[:, :1] * np.exp(-arrival_times / self.concentration)
        with self._lock:
            self._sampler.seed(rng)
            atoms = np.array(self._sampler(draws * atom_count)[0], dtype=float, order="C")
        if not np.isfinite(atoms).all():
            raise ValueError("base gave draws that are not finite; check its parameters.")
        return -np.diff(remainders), atoms.reshape(draws, atom_count, self.k)

    @cached_property
    def _sampler(self) -> ForwardSampler:
        size = pt.lscalar()
        return ForwardSampler([self.build_atoms(size)], [size])


class ForwardSampler:
    """Draws of random variables, run by NumPy: compiling them would take longer than it saves."""

    def __init__(
        self, variables: list[TensorVariable], inputs: Sequence[TensorVariable] = ()
    ) -> None:
        self.streams = list(collect_default_updates(variables))
        self.function = compile(list(inputs), variables, mode="FAST_COMPILE")

    def seed(self, rng: np.random.Generator) -> None:
        """Restart the random streams from ``rng``."""
        reseed_rngs(self.streams, int(rng.integers(2**63)))

    def __call__(self, *inputs: int) -> list[Array]:
        return self.function(*inputs)


def read_process_prior(
    concentration: float, base: Distribution | None, k: int
) -> ProcessPrior | None:
    """Read DP(concentration * base). ``None`` stands for its limit, the Bayesian bootstrap."""
    concentration = read_number(concentration, "concentration")
    if not 0 <= concentration <= MAX_CONCENTRATION:
        raise ValueError(
            f"concentration must be from 0 to {MAX_CONCENTRATION:,}, not {concentration:g}."
        )
    if base is None:
        if concentration > 0:
            raise ValueError(
                "A positive concentration needs a base: your prior guess at the distribution of "
                "one row, such as base=pm.MvNormal.dist(mean, cov)."
            )
        return None
    base = read_distribution(base, "base")
    shape = get_shape(base)
    if shape != (k,) and (shape, k) != ((), 1):
        raise ValueError(f"base must have the shape of one row, ({k},), but has shape {shape}.")
    prior = ProcessPrior(concentration, base, k)
    if _shares_randomness(base, prior.build_atoms(2)):
        raise ValueError("base must have fixed parameters, but some are random variables.")
    return prior if concentration > 0 else None


def _shares_randomness(base: TensorVariable, atoms: TensorVariable) -> bool:
    """Resizing copies a mixture's components, but all atoms would share a random parameter."""
    shapes = [v for v in ancestors([atoms]) if v.owner and isinstance(v.owner.op, Shape)]
    return any(map(is_distribution, set(ancestors([base])) & set(ancestors([atoms], shapes))))
