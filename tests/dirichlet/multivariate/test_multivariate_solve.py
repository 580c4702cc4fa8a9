"""Each draw of a multivariate median regression is optimal, and follows maps of the data."""

import numpy as np
import pytensor
import pytensor.tensor as pt
import pytest
from scipy.optimize import minimize

import lqspherical as lq

ROW_COUNT = 60


def simulate(kind, seed=0):
    rng = np.random.default_rng(seed)
    group = np.arange(ROW_COUNT) % 3
    X = np.c_[np.ones(ROW_COUNT), group == 1, group == 2, rng.normal(size=ROW_COUNT)]
    y = X @ rng.normal(size=(4, 3)) + rng.standard_t(3, size=(ROW_COUNT, 3))
    if kind == "ties":
        return rng.integers(1, 4, size=(ROW_COUNT, 2)).astype(float), X[:, :3]
    if kind == "zero residuals":
        y[:36] = X[:36] @ rng.normal(size=(4, 3))
    if kind == "rare levels":
        X[2:, 1] = 0
        X[6:, 2] = 0
    if kind == "unequal scales":
        y *= [1, 1e-3, 1e-2]
    return y, X


def compute_loss(beta, y, X, weights, p, u):
    residuals = y - X @ beta
    return weights @ (np.linalg.norm(residuals, p, axis=1) + residuals @ u) / weights.sum()


def minimize_with_scipy(y, X, weights, p, u):
    """BFGS from least squares, on a loss whose norms are smoothed less at each stage."""
    weights = weights / weights.sum()

    def evaluate(flat, smoothing):
        residuals = y - X @ flat.reshape(X.shape[1], -1)
        sizes = np.hypot(residuals, smoothing)
        norms = np.linalg.norm(sizes, p, axis=1)
        slopes = (sizes / norms[:, None]) ** (p - 1) * residuals / sizes + u
        return weights @ (norms + residuals @ u), -((X.T * weights) @ slopes).ravel()

    flat = np.linalg.lstsq(X, y)[0].ravel()
    for smoothing in (1e-1, 1e-3, 1e-5, 1e-7):
        flat = minimize(evaluate, flat, (smoothing,), jac=True, tol=1e-9).x
    return flat.reshape(X.shape[1], -1)


def solve_draws(fit, weights):
    """The fits over (draw, coef, response), under weights on the distinct rows."""
    return fit.functional.solve(weights.copy(), np.random.default_rng(0)).mT


@pytest.mark.parametrize(("p", "tilt"), [(2, 0), (2, 0.6), (1, -0.5), (1.2, 0.3), (5, -0.4)])
@pytest.mark.parametrize(
    "kind", ["continuous", "ties", "zero residuals", "rare levels", "unequal scales"]
)
def test_no_draw_has_a_higher_loss_than_scipy(kind, p, tilt):
    y, X = simulate(kind)
    u = tilt * np.eye(y.shape[1])[0]
    fit = lq.MultivariateMedianPosterior(y, X, p=p, u=u)
    y = fit.distinct.y
    X = fit.distinct.X
    weights = fit.row_weights.draw(np.random.default_rng(1), 2)
    betas = [fit.estimate().to_numpy(), *solve_draws(fit, weights)]
    for beta, row_weights in zip(betas, [fit.row_weights.mean, *weights], strict=True):
        reference = minimize_with_scipy(y, X, row_weights, p, u)
        loss, expected = (compute_loss(b, y, X, row_weights, p, u) for b in (beta, reference))
        # Coefficients are rounded to 1e-9 of the residuals' scale, which is about 1.
        assert loss <= expected + 1e-8
        assert loss > expected - 1e-4  # SciPy came near enough to be a test


@pytest.mark.parametrize("affine", [False, True])
@pytest.mark.parametrize("u", [None, [0.3, -0.4, 0.1]])
def test_an_intercept_alone_gives_the_spatial_median(affine, u):
    y, _ = simulate("continuous")
    fit = lq.MultivariateMedianPosterior(y, u=u, affine=affine)
    expected = lq.spatial_median(y, u=u, affine=affine)
    np.testing.assert_allclose(fit.estimate().loc["mu"], expected, atol=1e-5)
    weights = fit.row_weights.draw(np.random.default_rng(1), 5)
    for beta, row_weights in zip(solve_draws(fit, weights), weights, strict=True):
        expected = lq.spatial_median(y, weights=row_weights, u=u, affine=affine)
        np.testing.assert_allclose(beta[0], expected, atol=1e-5)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(("p", "tilt"), [(2, 0), (2, 0.5), (1, 0), (3, 0.3)])
def test_affine_draws_follow_any_linear_map_and_any_shift_by_the_predictors(p, tilt, seed):
    y, X = simulate("continuous", seed)
    rng = np.random.default_rng(seed)
    matrix = rng.normal(size=(3, 3)) * [1e-3, 1, 1e4]
    shift = rng.normal(size=(4, 3))
    weights = rng.standard_exponential((5, ROW_COUNT))

    def solve(responses, direction):
        u = tilt * direction / np.linalg.norm(direction, np.inf if p == 1 else p / (p - 1))
        fit = lq.MultivariateMedianPosterior(responses, X, p=p, u=u, affine=True)
        return solve_draws(fit, weights)

    mapped = solve((y + X @ shift) @ matrix, matrix[0])
    expected = solve(y, np.eye(3)[0])
    np.testing.assert_allclose(mapped @ np.linalg.inv(matrix) - shift, expected, atol=1e-4)


@pytest.mark.parametrize("scale", [1e-120, 1e120])
def test_draws_follow_rotations_and_units(scale):
    y, X = simulate("continuous")
    rng = np.random.default_rng(1)
    rotation = np.linalg.qr(rng.normal(size=(3, 3))).Q
    units = np.array([1, 1e-8, 1e8, 1e3])
    weights = rng.standard_exponential((20, ROW_COUNT))
    expected = solve_draws(lq.MultivariateMedianPosterior(y, X), weights)
    mapped = solve_draws(lq.MultivariateMedianPosterior(y @ rotation * scale, X * units), weights)
    np.testing.assert_allclose(mapped @ rotation.T * units[:, None] / scale, expected, atol=1e-5)


@pytest.mark.parametrize("affine", [False, True])
@pytest.mark.parametrize("size", [1e12, 1e37])
def test_the_size_of_a_gross_outlier_has_no_effect(size, affine):
    y, X = simulate("continuous")
    estimates = []
    for value in (1e8, size):
        y[:3] = value * np.array([1, -1, 0.5])
        estimates.append(lq.MultivariateMedianPosterior(y, X, affine=affine).estimate())
    # The affine pilot fit stops within 1e-3 of its limit.
    np.testing.assert_allclose(*estimates, atol=1e-3 if affine else 1e-6)


def test_a_response_on_a_far_smaller_scale_is_solved_to_its_own_precision():
    # In the limit the first response gets its own median regression, which passes through d rows.
    # Those rows then determine the fit of the second, which is a median regression on them.
    y, X = simulate("continuous")
    X = X[:, [0, 3]]  # the median of a group of even size is not unique
    estimates = [
        lq.MultivariateMedianPosterior(y[:, :2] * [1, ratio], X).estimate() / [1, ratio]
        for ratio in (1e-7, 1e-8)
    ]
    first = lq.BootstrapPosterior(y[:, 0], X).estimate()
    is_basic = np.abs(y[:, 0] - X @ first) < 1e-9
    for estimate in estimates:
        np.testing.assert_allclose(estimate[0], first, atol=1e-5)
        np.testing.assert_allclose(
            estimate[1], np.linalg.solve(X[is_basic], y[is_basic, 1]), atol=1e-3
        )


@pytest.mark.parametrize(
    ("p", "tilt", "affine"), [(2, 0, False), (2, 0.4, True), (1, 0.4, False), (3, 0.4, True)]
)
def test_the_op_agrees_with_the_direct_solver(p, tilt, affine):
    y, X = simulate("continuous")
    u = [tilt, 0, 0]
    fit = lq.MultivariateMedianPosterior(y, X, p=p, u=u, affine=affine)
    weights = fit.row_weights.draw(np.random.default_rng(1), 1)
    beta = lq.weighted_median_fit(y, X, weights[0], p=p, u=u, frame=fit.frame)
    np.testing.assert_allclose(
        beta.eval(mode="FAST_COMPILE"), solve_draws(fit, weights)[0], atol=1e-5
    )


@pytest.mark.parametrize("p", [1.5, 2, 3])
@pytest.mark.parametrize("dominant_weight", [1, 100])
def test_the_gradient_agrees_with_finite_differences(p, dominant_weight):
    rng = np.random.default_rng(2)
    values = [*simulate("continuous"), rng.uniform(0.5, 1.5, ROW_COUNT)]
    values[2][0] = dominant_weight  # at 100, that row's residual is zero
    inputs = [pt.dmatrix(), pt.dmatrix(), pt.dvector()]
    beta = lq.weighted_median_fit(*inputs, p=p, u=[0.2, 0, -0.1])
    output = pt.sum(beta * rng.normal(size=(4, 3)))
    evaluate = pytensor.function(inputs, [output, *pt.grad(output, inputs)], mode="FAST_COMPILE")
    gradients = evaluate(*values)[1:]
    for position, gradient in enumerate(gradients):
        step = 1e-5 * rng.normal(size=gradient.shape)
        ends = [
            evaluate(*values[:position], values[position] + x, *values[position + 1 :])[0]
            for x in (step, -step)
        ]
        assert np.sum(gradient * step) == pytest.approx((ends[0] - ends[1]) / 2, 1e-3, 1e-8)
