"""The weighted l_q fit as a PyTensor Op."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache, lru_cache, partial

import numpy as np
import pytensor.tensor as pt
from numpy.typing import ArrayLike
from pytensor.graph import Variable
from pytensor.tensor.variable import TensorVariable

from lqspherical.data.tables import read_matrix, read_vector, validate_same_rows
from lqspherical.dirichlet.regression.loss import read_levels, read_power
from lqspherical.dirichlet.regression.solve import Solver, build_solver, solve_lq_regression
from lqspherical.dirichlet.whitening import whiten
from lqspherical.numerics.callbacks import PythonOp
from lqspherical.typing import Array, TableLike, VectorLike

#: A residual below this fraction of the largest fitted value is zero: 450 machine epsilons.
RESIDUAL_TOLERANCE = 1e-13
#: A fit starts from the unweighted one if no weight is below this fraction of the largest. That is
#: 1e5 times the slope which the simplex method takes for rounding error.
MIN_WARM_WEIGHT_RATIO = 1e-8


def weighted_fit(
    y: VectorLike, X: TableLike, weights: VectorLike, *, q: float = 1, level: ArrayLike = 0.5
) -> TensorVariable:
    """The quantile, expectile or other l_q regression under given weights, for PyTensor graphs.

    It is the β that minimizes Σ wᵢ·a(eᵢ)·|eᵢ|^q with e = y − Xβ, where a is ``level`` for e > 0 and
    1 − ``level`` otherwise. It is differentiable in ``y``, ``X`` and ``weights``. At q=1 the fit
    passes through some of the rows, and moves with those and with nothing else.

    Parameters
    ----------
    y : tensor_like, shape (n,)
        The response.
    X : tensor_like, shape (n, d)
        The design matrix.
    weights : tensor_like, shape (n,)
        The rows' weights, on any scale.
    q : float
        The power of the loss, at least 1 and finite.
    level : float or list of float
        Between 0 and 1. A list gives a result over (level, coefficient).

    Examples
    --------
    >>> weights = pt.dvector("weights")
    >>> beta = lq.weighted_fit([0, 1, 4], [[1, 0], [1, 1], [1, 2]], weights)
    >>> beta.eval({weights: [2, 5, 1]}, mode="FAST_COMPILE")
    array([0., 1.])
    """
    q = read_power(q)
    levels = read_levels(level)
    inputs = {"y": y, "X": X, "weights": weights}
    constants = {name: x for name, x in inputs.items() if not isinstance(x, Variable)}
    validate_same_rows(**constants)
    for name, x in constants.items():
        inputs[name] = read_matrix(x, name) if name == "X" else read_vector(x, name)
    fits = [WeightedFit(q, float(one))(*inputs.values()) for one in levels.flat]
    return pt.stack(fits) if levels.ndim else fits[0]


class WeightedFit(PythonOp):
    """(y, X, weights) -> beta, for a fixed q and level."""

    __props__ = ("q", "level")
    gufunc_signature = "(n),(n,d),(n)->(d)"

    def __init__(self, q: float, level: float) -> None:
        self.q = q
        self.level = level

    def compute(self, *inputs: Array) -> Sequence[Array]:
        y, X, weights = inputs
        if not len(y) == len(X) == len(weights):
            raise ValueError(
                f"The numbers of rows differ: y has {len(y)}, X has {len(X)}, weights has "
                f"{len(weights)}. New rows to predict for need a pm.Data of their own."
            )
        if not all(np.isfinite(x).all() for x in inputs):  # as after a divergence of NUTS
            return [np.full(X.shape[1], np.nan)]
        if weights.min() < 0 or not weights.any():
            raise ValueError("weights must not be negative, nor zero for every row.")
        weights /= weights.max()
        if weights.min() > MIN_WARM_WEIGHT_RATIO:
            solver = _get_unweighted_solvers(_DataKey(y, X))(self.q, self.level)
            # Newton's method solves a cold start to a tighter tolerance. The simplex is exact.
            [beta], [is_optimal] = solver.attempt_solve(
                weights[None], weights.sum(), is_cold_start=self.q > 1
            )
            if is_optimal:
                return [beta]
        return [solve_lq_regression(y, X, self.q, self.level, weights)]

    def pullback(
        self,
        inputs: Sequence[TensorVariable],
        outputs: Sequence[TensorVariable],
        cotangents: Sequence[TensorVariable],
    ) -> list[TensorVariable]:
        """Differentiate the equation Σ wᵢ·ψ(eᵢ)·xᵢ = 0, where ψ is the loss's derivative."""
        y, X, weights = inputs
        [beta] = outputs
        [cotangent] = cotangents
        residuals = y - X @ beta
        rounding = RESIDUAL_TOLERANCE * (abs(X) @ abs(beta)).max() + np.finfo(float).tiny
        if self.q == 1:  # the fit interpolates some rows, and depends on those alone
            hessian_weights = ((abs(residuals) <= rounding) & (weights > 0)).astype("float64")
            scores = y.zeros_like()
        else:
            sizes = pt.maximum(abs(residuals), rounding)
            curvatures = abs(self.level - (residuals <= 0)) * (sizes / sizes.max()) ** (self.q - 2)
            hessian_weights = (self.q - 1) * weights * curvatures
            scores = curvatures * residuals
        adjoint = pt.linalg.solve((X.T * hessian_weights) @ X, cotangent)
        y_gradient = hessian_weights * (X @ adjoint)
        X_gradient = pt.outer(weights * scores, adjoint) - pt.outer(y_gradient, beta)
        return [y_gradient, X_gradient, scores * (X @ adjoint)]


@dataclass(frozen=True, eq=False)
class _DataKey:
    """Arrays as the key of a cache. Comparing them is ten times as fast as hashing their bytes."""

    y: Array
    X: Array

    def __hash__(self) -> int:
        return hash(self.X.shape)

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, _DataKey):
            return False
        return np.array_equal(self.y, other.y) and np.array_equal(self.X, other.X)


@lru_cache(maxsize=4)  # A sampler changes the weights, and repeats the data of a few models.
def _get_unweighted_solvers(data: _DataKey) -> Callable[[float, float], Solver]:
    """A cached map from (q, level) to the solver for these data."""
    return cache(partial(build_solver, whiten(data.y, data.X, np.ones(len(data.y)))))
