"""Quasi-Monte Carlo points that stand for a kernel, or for a whole mixture."""

import math

import numpy as np
import pytensor.tensor as pt
from pytensor.tensor.variable import TensorVariable

from lqspherical.data.arguments import read_count
from lqspherical.dirichlet.mixture.validation import read_kernel_exponent
from lqspherical.exceptions import LimitExceededError
from lqspherical.numerics.callbacks import PythonOp
from lqspherical.typing import Array

#: Nodes × columns of one kernel. A mixture of 200 kernels then holds about 0.5 GB.
MAX_NODE_VALUES = 2**18


def kernel_nodes(k: int, q: float, nodes: int) -> Array:
    """Equally weighted points that stand for ``LqSpherical`` with mu = 0 and tau = 1.

    They are a Sobol sequence and its mirror image, so a kernel's own median is exact.

    Parameters
    ----------
    k : int
        The number of columns.
    q : float
        The kernel's exponent, from 1 to 4.
    nodes : int
        The number of points, a power of two.

    Examples
    --------
    >>> import lqspherical as lq
    >>> float(lq.kernel_nodes(3, 2, 4096).std().round(2))
    1.0
    """
    half = build_sobol_nodes(k, read_kernel_exponent(q), _read_node_count(nodes, k) // 2)
    return np.vstack([half, -half])


def mixture_atoms(
    weights: TensorVariable, mu: TensorVariable, tau: TensorVariable, *, q: float, nodes: int
) -> tuple[TensorVariable, TensorVariable]:
    """Points and masses that stand for an [`LqMixture`][lqspherical.LqMixture].

    Each kernel takes a run of one Sobol sequence, of a length in proportion to its weight, and
    the run's mirror image. The results have no gradient.

    Parameters
    ----------
    weights : tensor, shape (m,)
        The kernels' weights.
    mu : tensor, shape (m, k)
        Their centres. The shape must be static.
    tau : tensor, shape (m, k, k)
        Their lower triangular inverse scale matrices.
    q : float
        Their exponent, from 1 to 4.
    nodes : int
        The least mean number of points for each kernel, a power of two.

    Examples
    --------
    >>> import lqspherical as lq
    >>> weights, mu = pt.constant([0.25, 0.75]), pt.constant([[0.0], [8.0]])
    >>> atoms, masses = lq.mixture_atoms(weights, mu, pt.ones((2, 1, 1)), q=2, nodes=64)
    >>> (masses @ atoms).eval(mode="FAST_COMPILE")
    array([6.])
    """
    kernel_count, k = mu.type.shape
    if kernel_count is None or k is None:
        raise ValueError(f"mu must have a static shape, not {mu.type.shape}: use pt.specify_shape.")
    weights = pt.specify_shape(weights, (kernel_count,))
    tau = pt.specify_shape(tau, (kernel_count, k, k))
    pair_count = round_up_to_power_of_two(kernel_count * _read_node_count(nodes, k) // 2)
    standard_nodes = build_sobol_nodes(k, read_kernel_exponent(q), pair_count)

    atoms, masses = _Atoms()(weights, mu, tau, np.vstack([standard_nodes, -standard_nodes]))
    return atoms, masses


class _Atoms(PythonOp):
    """(weights, mu, tau, standard nodes and their mirror images) -> atoms and masses."""

    __props__ = ()
    gufunc_signature = "(m),(m,k),(m,k,k),(n,k)->(n,k),(n)"

    def compute(self, *inputs: Array) -> list[Array]:
        from lqspherical.dirichlet.mixture.atoms import compute_atoms
        from lqspherical.dirichlet.mixture.density import Mixture

        weights, mu, tau, nodes = inputs
        draws = Mixture(weights[None], mu[None], tau[None])
        atoms, masses = compute_atoms(draws, nodes[: len(nodes) // 2])
        return [atoms[0], masses[0]]


def build_sobol_nodes(k: int, q: float, count: int) -> Array:
    """The first ``count`` points of a fixed Sobol sequence, mapped to a standard kernel."""
    from scipy.stats import gennorm, qmc

    return gennorm.ppf(qmc.Sobol(k, rng=0).random(count), q, scale=2 ** (1 / q))


def round_up_to_power_of_two(count: int) -> int:
    return 2 ** math.ceil(math.log2(count))


def _read_node_count(nodes: int, k: int) -> int:
    nodes = read_count(nodes, "nodes", minimum=2)
    if nodes.bit_count() != 1:
        raise ValueError(f"nodes must be a power of two, not {nodes}.")
    if nodes * k > MAX_NODE_VALUES:
        raise LimitExceededError(
            f"{nodes:,} nodes × {k} columns is past the limit of {MAX_NODE_VALUES:,}."
        )
    return nodes
