"""The weighted median regression of several responses, as a PyTensor Op."""

from collections.abc import Sequence

import numpy as np
import pytensor.tensor as pt
from numpy.typing import ArrayLike
from pytensor.graph import Variable
from pytensor.tensor.variable import TensorVariable

from lqspherical.data.directions import read_directions, read_p
from lqspherical.data.tables import read_matrix, read_vector, validate_same_rows
from lqspherical.dirichlet.median.op import WeightedScatter
from lqspherical.dirichlet.multivariate.frames import ResidualFrame
from lqspherical.dirichlet.multivariate.functional import is_separable
from lqspherical.dirichlet.multivariate.solve import (
    FINAL_SMOOTHING,
    measure_columns,
    solve_median_regression,
    validate_problem_size,
)
from lqspherical.dirichlet.regression.op import weighted_fit
from lqspherical.dirichlet.whitening import whiten
from lqspherical.numerics.callbacks import PythonOp
from lqspherical.typing import Array, TableLike, VectorLike


def weighted_median_fit(
    y: TableLike,
    X: TableLike,
    weights: VectorLike,
    *,
    p: float = 2,
    u: ArrayLike | None = None,
    frame: ResidualFrame | None = None,
) -> TensorVariable:
    """The median regression of several responses under given weights, for PyTensor graphs.

    It is the B of shape (d, k) that minimizes Σ wᵢ·(‖eᵢ‖ₚ + ⟨u, eᵢ⟩) with e = y − XB. It is
    differentiable in ``y``, ``X`` and ``weights``, unless there is a ``frame`` at p=2.

    Parameters
    ----------
    y : tensor_like, shape (n, k)
        The responses. A tensor must have a static number of columns, unless ``u`` is given.
    X : tensor_like, shape (n, d)
        The design matrix.
    weights : tensor_like, shape (n,)
        The rows' weights, on any scale.
    p : float
        The norm, with 1 ≤ p < ∞.
    u : array_like, shape (k,), optional
        The direction of a geometric quantile.
    frame : optional
        The ``frame`` of a ``MultivariateMedianPosterior`` with ``affine=True`` and the same p.

    Examples
    --------
    >>> weights = pt.dvector("weights")
    >>> beta = lq.weighted_median_fit([[1, 1], [5, 1], [1, 7]], [[1], [1], [1]], weights)
    >>> beta.eval({weights: [1, 1, 2.5]}, mode="FAST_COMPILE").round(6)
    array([[1., 7.]])
    """
    p = read_p(p)
    inputs = {"y": y, "X": X, "weights": weights}
    validate_same_rows(**{name: x for name, x in inputs.items() if not isinstance(x, Variable)})
    responses = y if isinstance(y, Variable) else pt.constant(read_matrix(y, "y"))
    predictors = X if isinstance(X, Variable) else pt.constant(read_matrix(X, "X"))
    if not isinstance(weights, Variable):
        weights = pt.constant(read_vector(weights, "weights"))
    if responses.ndim != 2 or (responses.type.shape[1] is None and u is None):
        raise ValueError("y must be a matrix with a static number of columns, or u must be given.")
    k = responses.type.shape[1] or np.asarray(u).size
    direction = read_directions(u, k, p)
    if direction.ndim > 1:
        raise ValueError(f"u must be one direction, not {len(direction)}. Fit each separately.")

    if frame:
        responses = frame.transform(responses, predictors)
        direction = frame.frame.turn(direction, p)
    if is_separable(k, p):
        beta = pt.stack(
            [
                weighted_fit(responses[:, j], predictors, weights, level=(1 + direction[j]) / 2)
                for j in range(k)
            ]
        )
    elif frame and frame.frame.nu:
        _, basis, _ = WeightedScatter(frame.frame.nu)(responses - frame.center, weights)
        inverse = pt.linalg.inv(basis)
        tilt = direction @ inverse
        if direction.any():
            tilt *= np.linalg.norm(direction) / pt.sqrt(tilt @ tilt)
        beta = basis.T @ WeightedMedianFit(p)(responses @ inverse, predictors, weights, tilt)
    else:
        beta = WeightedMedianFit(p)(responses, predictors, weights, direction)
    return (frame.inverse_transform(beta) if frame else beta).T


class WeightedMedianFit(PythonOp):
    """(y, X, weights, u) -> B over (response, coef), for a fixed p > 1."""

    __props__ = ("p",)
    gufunc_signature = "(n,k),(n,d),(n),(k)->(k,d)"

    def __init__(self, p: float) -> None:
        self.p = p

    def compute(self, *inputs: Array) -> Sequence[Array]:
        y, X, weights, u = inputs
        if not len(y) == len(X) == len(weights) or y.shape[1] != len(u):
            raise ValueError(
                f"The shapes differ: y has {y.shape}, X has {X.shape}, weights has "
                f"{weights.shape} and u has {u.shape}."
            )
        validate_problem_size(len(u), X.shape[1])
        if not all(np.isfinite(x).all() for x in inputs):  # as after a divergence of NUTS
            return [np.full((len(u), X.shape[1]), np.nan)]
        if weights.min() < 0 or not weights.any():
            raise ValueError("weights must not be negative, nor zero for every row.")
        return [solve_median_regression(y, X, weights, u, self.p)]

    def pullback(
        self,
        inputs: Sequence[TensorVariable],
        outputs: Sequence[TensorVariable],
        cotangents: Sequence[TensorVariable],
    ) -> list[TensorVariable]:
        return MedianFitPullback(self.p)(*inputs, *outputs, *cotangents)


class MedianFitPullback(PythonOp):
    """The gradients of ``WeightedMedianFit``, from its inputs, its output and a cotangent.

    They are those of the implicit equation Σ wᵢ·(gᵢ + u)·xᵢᵀ = 0, where gᵢ is the gradient of the
    kernel's smoothed norm. A zero residual has the curvature 1 / ε, which keeps the fit on its row,
    and one Newton step recovers that row's subgradient.
    """

    __props__ = ("p",)
    gufunc_signature = "(n,k),(n,d),(n),(k),(k,d),(k,d)->(n,k),(n,d),(n),(k)"

    def __init__(self, p: float) -> None:
        self.p = p

    def compute(self, *inputs: Array) -> Sequence[Array]:
        y, X, weights, u, beta, cotangent = inputs
        if not np.isfinite(beta).all():
            return [np.full_like(x, np.nan) for x in (y, X, weights, u)]
        k, d = beta.shape
        _, spreads = measure_columns(y)
        smoothing = FINAL_SMOOTHING * (spreads.max() or 1.0)
        gradients, hessians = differentiate_norms(y - X @ beta.T, self.p, smoothing)
        transform = whiten(y, X, weights).transform
        rows = X @ transform
        weighted_rows = rows * weights[:, None]
        hessian = np.einsum("ijl,ia,ib->jalb", hessians, weighted_rows, rows, optimize=True)
        right_sides = np.stack([(gradients + u).T @ weighted_rows, cotangent @ transform], axis=-1)
        solutions = np.linalg.solve(hessian.reshape(k * d, -1), right_sides.reshape(k * d, 2))
        step, adjoint = solutions.T.reshape(2, k, d) @ transform.T

        scores = gradients + u - np.matvec(hessians, X @ step.T)
        row_adjoints = X @ adjoint.T
        y_gradient = weights[:, None] * np.matvec(hessians, row_adjoints)
        X_gradient = weights[:, None] * scores @ adjoint - y_gradient @ beta
        return [y_gradient, X_gradient, np.vecdot(scores, row_adjoints), weights @ row_adjoints]


def differentiate_norms(residuals: Array, p: float, smoothing: float) -> tuple[Array, Array]:
    """Return the gradient and the Hessian of each row's smoothed norm; see ``kernel``."""
    sizes = np.hypot(residuals, smoothing)
    largest = sizes.max(axis=1, keepdims=True)
    norms = largest * np.linalg.norm(sizes / largest, p, axis=1, keepdims=True)
    factors = (sizes / norms) ** (p - 1) / sizes
    gradients = factors * residuals
    diagonals = factors * (1 + (p - 2) * (residuals / sizes) ** 2)
    hessians = -(p - 1) * gradients[:, :, None] * (gradients / norms)[:, None]
    return gradients, hessians + diagonals[:, :, None] * np.eye(residuals.shape[1])
