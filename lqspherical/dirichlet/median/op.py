"""The weighted spatial median as a PyTensor Op."""

from collections.abc import Sequence

import numpy as np
import pytensor.tensor as pt
from pytensor.gradient import disconnected_grad
from pytensor.graph import Variable
from pytensor.tensor.variable import TensorVariable

from lqspherical.data.directions import compute_dual_norm, read_directions, read_p
from lqspherical.data.tables import as_frame, read_matrix, read_weights
from lqspherical.dirichlet.median.frames import Frame
from lqspherical.dirichlet.median.kernel import validate_dimension
from lqspherical.numerics.callbacks import PythonOp
from lqspherical.numerics.graphs import assert_data_unchanged
from lqspherical.typing import Array, TableLike, TensorLike, VectorLike

#: For p < 2 a tied coordinate has infinite curvature. This floor gives it a huge finite one.
MIN_RELATIVE_COORDINATE = 1e-30
#: Added to the Hessian's diagonal, in proportion, so that collinear rows leave it invertible.
RELATIVE_DAMPING = 1e-12
#: Rows whose distances from the median agree to this relative tolerance are equally near.
DISTANCE_TOLERANCE = 1e-9
#: Added to squared norms, so that the ratio of two zero norms is 1 and has a finite gradient.
MIN_SQUARED_NORM = 1e-100


def weighted_median(
    x: TableLike,
    weights: VectorLike,
    *,
    p: float = 2,
    u: TensorLike | None = None,
    frame: Frame | None = None,
) -> TensorVariable:
    """[`spatial_median`][lqspherical.spatial_median] for PyTensor graphs, with its gradient.

    The gradient, in ``x``, ``weights`` and ``u``, is that of the implicit equation
    Σ wᵢ (∇‖xᵢ − θ‖ₚ + u) = 0. Where the median equals a row, it moves with that row alone.

    Parameters
    ----------
    x : tensor_like, shape (n, k)
        The points.
    weights : tensor_like, shape (n,)
        Their weights, on any scale.
    p : float
        The norm, with 1 ≤ p < ∞.
    u : tensor_like, shape (k,) or (m, k), optional
        The direction of a quantile, or of several. A single one may be random, unless there is a
        ``frame``.
    frame : Frame, optional
        From [`affine_frame`][lqspherical.affine_frame], for the affine equivariant median.

    Examples
    --------
    >>> import pytensor.tensor as pt
    >>> import lqspherical as lq
    >>> weights = pt.dvector("weights")
    >>> lq.weighted_median([[0, 0], [5, 0], [0, 7]], weights).eval({weights: [1, 1, 2.5]})
    array([0., 7.])
    """
    if not isinstance(weights, Variable):
        aligned_with = weights if isinstance(x, Variable) else x
        weights = read_weights(weights, aligned_with, "weights")
    points = x if isinstance(x, Variable) else pt.constant(read_matrix(x, "x"))
    p = read_p(p)
    op = WeightedMedian(p, frame.nu if frame else None)
    if points.ndim != 2:
        raise ValueError(f"x must have the dimensions (row, column), but has {points.ndim}.")
    k = len(frame.origin) if frame else points.type.shape[1]
    if k is not None:
        validate_dimension(k, p)
    if not frame and u is None:
        return op(points, weights, pt.zeros(points.shape[1]))
    if not frame and isinstance(u, Variable) and u.ndim < 2:
        return op(points, weights, pt.atleast_1d(u))

    values = as_frame(u, "u") if isinstance(u, Variable) and u.ndim == 2 else u
    directions = read_directions(values, k or np.asarray(values).shape[-1], p)
    if frame:
        points = frame.express(points)
        directions = frame.turn(directions, p)
    if directions.ndim == 2:
        theta = pt.stack([op(points, weights, direction) for direction in directions])
    else:
        theta = op(points, weights, directions)
    if frame:
        theta = frame.restore(theta)
    return assert_data_unchanged(theta, u=u) if isinstance(u, Variable) else theta


class WeightedMedian(PythonOp):
    """(x, weights, u) -> theta. With ``nu``, in the frame of the rows' own Student t scatter."""

    __props__ = ("p", "nu")
    gufunc_signature = "(n,k),(n),(k)->(k)"

    def __init__(self, p: float, nu: float | None = None) -> None:
        self.p = p
        self.nu = nu

    def compute(self, *inputs: Array) -> list[Array]:
        from lqspherical.dirichlet.median.kernel.solve import solve, solve_refitted

        x, weights, u = inputs
        if (len(weights), len(u)) != x.shape:
            raise ValueError(
                "weights must have one entry for each row of x, and u for each column."
            )
        if not _is_finite_input(x, weights) or np.isnan(u).any():
            return [np.full(len(u), np.nan)]
        if u.any() and compute_dual_norm(u, self.p) >= 1:
            raise ValueError("u must lie inside the unit ball of the dual norm.")
        weights /= weights.max()
        if self.nu is None:
            return [solve(x, weights, u, self.p)]
        return [solve_refitted(x, weights[None], x[None, :0], u[None], self.nu)[0, 0]]

    def pullback(
        self,
        inputs: Sequence[TensorVariable],
        outputs: Sequence[TensorVariable],
        cotangents: Sequence[TensorVariable],
    ) -> list[TensorVariable]:
        """Differentiate the equation Σ wᵢ (∇‖xᵢ − θ‖ₚ + u) = 0."""
        [cotangent] = cotangents
        if self.nu is not None:
            x, weights, u = (value.copy() for value in inputs)
            theta = _linearize_refitted_median(x, weights, u, self.nu)
            return pt.grad(None, [x, weights, u], known_grads={theta: cotangent})
        x, weights, u = inputs
        residuals = x - outputs[0]
        distances = pt.where(weights[:, None] > 0, abs(residuals), np.inf)
        if self.p == 1:
            x_gradient = _compute_nearest_fractions(distances) * cotangent
            return [x_gradient, weights.zeros_like(), u.zeros_like()]

        p = self.p
        largest = abs(residuals).max(axis=1, keepdims=True)
        scaled = pt.where(largest > 0, residuals / pt.where(largest > 0, largest, 1), 1)
        norms = (abs(scaled) ** p).sum(axis=1, keepdims=True) ** (1 / p)
        diagonals = pt.maximum(abs(scaled) / norms, MIN_RELATIVE_COORDINATE) ** (p - 2)
        gradients = diagonals * scaled / norms
        hessian_weights = (p - 1) * weights[:, None] / pt.where(largest > 0, largest * norms, 1)
        diagonal = (hessian_weights * diagonals).sum(axis=0)
        hessian = pt.diag(diagonal * (1 + RELATIVE_DAMPING) + np.finfo(float).tiny)
        hessian -= (hessian_weights * gradients).T @ gradients
        adjoint = pt.linalg.solve(hessian, cotangent)
        smooth = [
            hessian_weights * (diagonals * adjoint - gradients * (gradients @ adjoint)[:, None]),
            (gradients + u) @ adjoint,
            weights.sum() * adjoint,
        ]
        row_distances = distances.max(axis=1, keepdims=True)
        is_on_row = pt.eq(row_distances.min(), 0) | pt.eq(x.shape[1], 1)
        on_row = [_compute_nearest_fractions(row_distances) * cotangent, 0, 0]
        return [pt.where(is_on_row, *pair) for pair in zip(on_row, smooth, strict=True)]


def _compute_nearest_fractions(distances: TensorVariable) -> TensorVariable:
    """Return each row's part in the median: 1 for a row that equals it, ½ for a segment's ends."""
    is_nearest = distances <= distances.min(axis=0) * (1 + DISTANCE_TOLERANCE)
    return is_nearest / is_nearest.sum(axis=0)


def _is_finite_input(x: Array, weights: Array) -> bool:
    """Input that is not finite gives NaN, as with any Op: a sampler takes it for a divergence."""
    if weights.min() < 0 or not weights.any():
        raise ValueError("weights must not be negative, nor all zero.")
    return bool(np.isfinite(x).all() and np.isfinite(weights).all())


class WeightedScatter(PythonOp):
    """(x, weights) -> the origin, edges and ν of the frame that ``WeightedMedian`` refits."""

    __props__ = ("nu",)
    gufunc_signature = "(n,k),(n)->(k),(k,k),()"

    def __init__(self, nu: float) -> None:
        self.nu = nu

    def compute(self, *inputs: Array) -> list[Array]:
        from lqspherical.dirichlet.median.kernel.solve import fit_scatter

        x, weights = inputs
        if not _is_finite_input(x, weights):
            return [x[0] * np.nan, np.eye(x.shape[1]), np.array(self.nu)]
        return [part[0] for part in fit_scatter(x, weights[None], x[None, :0], self.nu)[1:]]


def _linearize_refitted_median(
    x: TensorVariable, weights: TensorVariable, u: TensorVariable, min_nu: float
) -> TensorVariable:
    """The refitted median, written so that its gradient includes the scatter's response.

    With y = (z, 1) for whitened rows z, the fit solves (ν + k) Σ w y y' / (ν + |z|²) = I. One
    Newton step for that equation has the value zero, and the gradient of the fit.
    """
    origin, edges, nu = map(disconnected_grad, WeightedScatter(min_nu)(x, weights))
    whitener = pt.linalg.inv(edges)
    k = x.shape[1]
    z = (x - origin) @ whitener
    identity = pt.eye(k + 1).ravel()
    y = pt.concatenate([z, pt.ones((x.shape[0], 1))], axis=1)
    denominators = nu + (z**2).sum(axis=1)
    products = (y[:, :, None] * y[:, None]).reshape((x.shape[0], -1))
    influence = (nu + k) * weights / weights.sum() / denominators
    jacobian = pt.eye(identity.size) - (products.T * (influence / denominators)) @ products
    jacobian += pt.eq(nu, 1) * pt.outer(identity, identity)  # at ν = 1 the scale is undetermined
    step = pt.linalg.solve(disconnected_grad(jacobian), influence @ products - identity)
    half_step = step.reshape((k + 1, k + 1))[:k, :k] / 2

    direction = u @ whitener - u @ whitener @ half_step
    direction *= pt.sqrt((u @ u + MIN_SQUARED_NORM) / (direction @ direction + MIN_SQUARED_NORM))
    theta = WeightedMedian(2.0)(z - z @ half_step, weights, direction)
    return origin + (theta + theta @ half_step) @ edges
