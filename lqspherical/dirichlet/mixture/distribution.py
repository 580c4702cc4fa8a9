"""The likelihood of ``models.dp_mixture``, as a PyMC distribution."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.tensor.variable import TensorVariable

from lqspherical.dirichlet.mixture.validation import read_kernel_exponent
from lqspherical.numerics.callbacks import PythonOp
from lqspherical.typing import Array, TensorLike

#: That of ``pm.Mixture``.
WEIGHT_SUM_TOLERANCE = 1e-5


class LqMixture:
    """A finite mixture of l_q-spherical kernels, each under its own linear map.

    With probability wₕ, the entries of Tₕ(x − μₕ) are independent ``ExponentialPower`` variables
    with mu = 0 and inv_scale = 1. At q=2, kernel h is normal with the precision matrix TₕᵀTₕ.

    Parameters
    ----------
    name : str
        The variable's name.
    weights : tensor_like, shape (m,)
        The weights wₕ, which sum to one.
    mu : tensor_like, shape (m, k)
        The centres μₕ.
    inv_scale : tensor_like, shape (m, k, k)
        The matrices Tₕ, lower triangular with a positive diagonal. Entries above it are ignored.
    q : float
        The exponent, from 1 to 4.
    **kwargs
        Passed to PyMC: ``observed``, ``dims`` or ``shape``.

    Examples
    --------
    >>> with pm.Model():
    ...     x = lq.LqMixture("x", [0.5, 0.5], [[0.0], [2.0]], np.ones((2, 1, 1)))
    >>> pm.logp(x, [1.0]).exp().eval(mode="FAST_COMPILE").round(4).item()
    0.242
    """

    def __new__(
        cls,
        name: str,
        weights: TensorLike,
        mu: TensorLike,
        inv_scale: TensorLike,
        *,
        q: float = 2,
        **kwargs: Any,
    ) -> Any:
        q = read_kernel_exponent(q)
        return pm.CustomDist(
            name,
            pt.as_tensor(weights, ndim=1),
            pt.as_tensor(mu, ndim=2),
            pt.as_tensor(inv_scale, ndim=3),
            dist=partial(_draw_values, q=q),
            logp=partial(_compute_logp, q=q),
            signature="(m),(m,k),(m,k,k)->(k)",
            class_name="LqMixture",
            **kwargs,
        )


def _draw_values(
    weights: TensorVariable,
    mu: TensorVariable,
    inv_scale: TensorVariable,
    size: TensorVariable,
    *,
    q: float,
) -> TensorVariable:
    kernel = pm.Categorical.dist(weights, size=size)
    shape = (*kernel.shape, mu.shape[-1])
    # An exponential power variable is uniform on ±(2G)^(1/q), where G ~ Gamma(1 + 1/q).
    half_widths = (2 * pm.Gamma.dist(1 + 1 / q, 1, size=shape)) ** (1 / q)
    residuals = half_widths * pm.Uniform.dist(-1, 1, size=shape)
    scale = pt.linalg.inv(pt.tril(inv_scale))
    return mu[kernel] + (scale[kernel] * residuals[..., None, :]).sum(axis=-1)


def _compute_logp(value: TensorVariable, *parameters: TensorVariable, q: float) -> TensorVariable:
    if value.ndim == 2:
        return _LogDensity(q)(value, *parameters)
    points = value.reshape((-1, value.shape[-1]))
    return _LogDensity(q)(points, *parameters).reshape(value.shape[:-1])


class _LogDensity(PythonOp):
    """(points, weights, mu, inv_scale) -> each point's log density.

    A graph of array operations would hold rows × kernels × columns numbers several times over,
    and take several times as long both to compile and to differentiate.
    """

    __props__ = ("q",)
    gufunc_signature = "(n,k),(m),(m,k),(m,k,k)->(n)"

    def __init__(self, q: float) -> None:
        self.q = q

    def compute(self, *inputs: Array) -> list[Array]:
        from lqspherical.dirichlet.mixture import density

        points, weights, mu, tau = inputs
        _validate_shapes(points, weights, mu, tau)
        is_simplex = weights.min() >= 0 and abs(weights.sum() - 1) < WEIGHT_SUM_TOLERANCE
        if not (is_simplex and tau.diagonal(axis1=1, axis2=2).min() > 0):
            return [np.full(len(points), -np.inf)]
        draws = density.Mixture(weights[None], mu[None], tau[None])
        tiles = density.split_into_tiles(points)
        return [density.compute_log_densities(tiles, draws, self.q)[: len(points), 0]]

    def pullback(
        self,
        inputs: Sequence[TensorVariable],
        outputs: Sequence[TensorVariable],
        cotangents: Sequence[TensorVariable],
    ) -> list[TensorVariable]:
        return _LogDensityPullback(self.q)(*inputs, *cotangents)


class _LogDensityPullback(PythonOp):
    __props__ = ("q",)
    gufunc_signature = "(n,k),(m),(m,k),(m,k,k),(n)->(n,k),(m),(m,k),(m,k,k)"

    def __init__(self, q: float) -> None:
        self.q = q

    def compute(self, *inputs: Array) -> list[Array]:
        from lqspherical.dirichlet.mixture import density

        points, weights, mu, tau, cotangents = inputs
        _validate_shapes(points, weights, mu, tau)
        tile_gradient, *gradients = density.compute_gradients(
            density.split_into_tiles(points),
            density.split_into_tiles(cotangents[:, None]),
            density.Mixture(weights, mu, tau),
            self.q,
        )
        return [np.concatenate(tile_gradient.mT)[: len(points)], *gradients]


def _validate_shapes(points: Array, weights: Array, mu: Array, tau: Array) -> None:
    """The compiled code does not check its indexes."""
    k = points.shape[1]
    if mu.shape != (len(weights), k) or tau.shape != (len(weights), k, k):
        raise ValueError(
            f"With {len(weights)} weights and {k} columns, mu and inv_scale must have the shapes "
            f"{(len(weights), k)} and {(len(weights), k, k)}, not {mu.shape} and {tau.shape}."
        )
