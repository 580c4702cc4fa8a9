import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt
import pytest
import statsmodels.api as sm
from helpers import (
    ALPHA,
    STACKLOSS,
    assert_agrees,
    assert_mean,
    assert_quantiles,
    draw,
    logp,
    sample,
)
from scipy import linalg, optimize, special, stats

import lqspherical as lq
from lqspherical.numerics.graphs import NUMPY_MODE, evaluate

HURON = lq.datasets.huron()[:40]
Y = HURON["level"].to_numpy()
X = sm.add_constant(HURON["year"].to_numpy(float))


def build_ar1_covariance(rho, n):
    return linalg.toeplitz(rho ** np.arange(n)) / (1 - rho**2)


def fit_gls_posterior(covariances, log_prior=0, y=Y, X=X):
    """The exact posterior weight of each covariance, and the fit under it."""
    fits = [sm.GLS(y, X, sigma=c).fit() for c in covariances]
    log_weights = [
        np.linalg.slogdet(fit.normalized_cov_params)[1]
        - np.linalg.slogdet(c)[1]
        - fit.df_resid * np.log(fit.ssr)
        for fit, c in zip(fits, covariances, strict=True)
    ]
    return special.softmax(np.array(log_weights) / 2 + log_prior), fits


def test_ar1_gives_the_exact_marginals_and_forecast():
    model = lq.models.ar1("level ~ year", HURON, g=lq.generators.StudentT(4))
    idata = lq.predict(sample(model), model, pd.DataFrame({"year": [1915, 1916]}), random_seed=1)
    edges = np.sin(np.linspace(-np.pi / 2, np.pi / 2, 601))
    rho = (edges[1:] + edges[:-1]) / 2
    weights, fits = fit_gls_posterior(
        [build_ar1_covariance(r, 40) for r in rho], np.log(np.diff(edges))
    )
    assert_quantiles(idata.posterior["rho"], lambda p: np.interp(p, np.cumsum(weights), edges[1:]))
    slopes = stats.t(38, [fit.params[1] for fit in fits], [fit.bse[1] for fit in fits])
    assert_mean(idata.posterior["beta"][..., 1] < -0.06, weights @ slopes.cdf(-0.06))

    probabilities = []
    for r, fit in zip(rho, fits, strict=True):
        row = np.array([1, 1916]) - r**2 * X[-1]
        variance = fit.scale * (1 + r**2) + row @ fit.cov_params() @ row
        probabilities.append(stats.t(38, row @ fit.params + r**2 * Y[-1], variance**0.5).cdf(578))
    assert_mean(idata.predictions["y"][..., 1] < 578, weights @ probabilities)
    assert_agrees(idata, model)


def test_heteroscedastic_gives_the_exact_marginal_in_any_units():
    z = 1e6 * (HURON["year"] - HURON["year"].mean()).to_numpy()
    model = lq.models.heteroscedastic(Y, X, z + 1e9, collapsed=True)
    idata = lq.predict(sample(model), model, {"X": X[:1], "Z": z[:1] + 1e9}, random_seed=1)
    eta = np.linspace(-1, 1, 401) / z.std()
    covariances = [np.diag(np.exp(2 * z * value)) for value in eta]
    weights, fits = fit_gls_posterior(covariances, stats.norm.logpdf(eta * z.std()))
    assert_mean(idata.posterior["eta"][..., 0], weights @ eta)
    assert_mean(idata.posterior["beta"][..., 1], weights @ [fit.params[1] for fit in fits])
    probabilities = [
        stats.t(38, X[0] @ f.params, (f.scale * c[0, 0] + X[0] @ f.cov_params() @ X[0]) ** 0.5).cdf(
            580
        )
        for f, c in zip(fits, covariances, strict=True)
    ]
    assert_mean(idata.predictions["y"][..., 0] < 580, weights @ probabilities)


def test_a_known_matrix_is_a_regression_on_whitened_data():
    A = np.eye(40) + 0.3 * np.random.default_rng(1).normal(size=(40, 40)) / 6
    idata = sample(lq.models.linear_errors(Y, X, lambda eta, n: A, q=1))
    whitened = lq.MarginalPosterior(np.linalg.solve(A, Y), np.linalg.solve(A, X), q=1)
    assert_agrees(idata, whitened, g=lq.generators.Independent())


@pytest.mark.parametrize("q", [1, np.inf])
def test_structured_norms_match_their_matrices_in_density_and_draws(q):
    factor = np.linalg.cholesky(build_ar1_covariance(0.6, 4))
    for v, A in [
        (lq.norms.AR1(0.6), factor),
        (lq.norms.Linear(factor.T), factor.T),
        (lq.norms.Diagonal([1, 2, 3, 4]), np.diag([1, 2, 3, 4])),
    ]:
        dist = lq.LqSpherical.dist(1, 2, q, v=v, shape=(3000, 4))
        x = draw(dist)
        reference = stats.laplace() if q == 1 else stats.uniform(-0.5, 1)
        whitened = np.linalg.solve(A, (x - 1).T).T
        assert stats.kstest(whitened.ravel(), reference.cdf).pvalue > ALPHA
        expected = reference.logpdf(whitened).sum(axis=1) - np.linalg.slogdet(A)[1]
        np.testing.assert_allclose(logp(dist, x), expected)


def test_asymmetric_errors_are_the_asymmetric_laplace():
    dist = lq.LqSpherical.dist(0, 2, 1, v=lq.norms.Asymmetric.at_level(0.8, 1), shape=(3000, 2))
    reference = stats.laplace_asymmetric(2, scale=2.5)
    x = draw(dist)
    assert stats.kstest(x.ravel(), reference.cdf).pvalue > ALPHA
    np.testing.assert_allclose(logp(dist, x), reference.logpdf(x).sum(axis=1))


def find_mode(model):
    beta = model.replace_rvs_by_values([model["beta"]])[0]
    f = pm.compile(model.value_vars, [model.logp(jacobian=False), beta], mode=NUMPY_MODE)
    point = np.zeros(2)
    for _ in range(3):
        options = {"xatol": 1e-9, "fatol": 1e-12}
        point = optimize.minimize(
            lambda z: -f(z)[0], point + 0.1, method="Nelder-Mead", options=options
        ).x
    return f(point)[1]


def test_the_quantile_mode_is_that_of_statsmodels():
    data = sm.datasets.engel.load_pandas().data
    design = sm.add_constant(data["income"])
    expected = sm.QuantReg(data["foodexp"], design).fit(0.9, p_tol=1e-10).params
    model = lq.models.asymmetric(data["foodexp"], design, level=0.9, collapsed=True)
    np.testing.assert_allclose(find_mode(model), expected, rtol=1e-5)


def test_the_expectile_mode_balances_the_weighted_residuals():
    residuals = Y - X @ find_mode(lq.models.asymmetric(Y, X, q=2, level=0.2, collapsed=True))
    assert np.mean(np.where(residuals > 0, 0.2, 0.8) * residuals) == pytest.approx(0, abs=1e-6)


def test_a_joint_quantile_model_passes_its_check():
    model = lq.models.asymmetric(Y, X, level=0.9, g=lq.generators.PearsonII(1))
    assert_agrees(sample(model), model)


def test_a_users_own_v_gives_the_closed_form():
    model = lq.models.homogeneous(*STACKLOSS, lambda e: 3 * pt.sum(e**4) ** 0.25)
    assert_agrees(sample(model), lq.MarginalPosterior(*STACKLOSS, q=4))


def test_what_has_no_formula_is_rejected():
    incomplete = np.where(np.arange(40) == 7, np.nan, Y)
    draws = {"beta": np.ones((1, 5, 2))}
    own = lq.models.homogeneous(Y, X, lambda e: pt.abs(e).sum())
    upper = lq.models.linear_errors(Y, X, lambda eta, n: pt.eye(n) + pt.eye(n, k=1) / 2)
    fixed = lq.models.linear_errors(Y, X, lambda eta, n: np.eye(40))
    for message, attempt in {
        "Missing data under a non-diagonal A": lambda: lq.models.ar1(incomplete, X, q=1),
        "Leave-one-out under": lambda: lq.pointwise_log_likelihood(draws, lq.models.ar1(Y, X, q=1)),
        "Missing data has no formula": lambda: lq.models.homogeneous(
            incomplete, X, lambda e: abs(e).sum()
        ),
        "Prediction has no formula": lambda: lq.predict(draws, own, X[:1]),
        "lower-triangular": lambda: lq.predict(draws, upper, X[:1]),
        "cannot be extended": lambda: lq.predict(draws, fixed, X[:1]),
        r"v\(a \* e\)": lambda: lq.models.homogeneous(Y, X, lambda e: pt.sum(e**2)),
        "constant column": lambda: lq.models.heteroscedastic(Y, X, X),
        "A has shape": lambda: lq.models.linear_errors(Y, X, lambda eta, n: np.eye(3)),
        "limited to 2,000 rows": lambda: lq.models.linear_errors(
            np.arange(1e5) ** 2, np.ones(100_000), lambda eta, n: pt.eye(n)
        ),
        "singular": lambda: lq.models.linear_errors(Y, X, lambda eta, n: np.ones((40, 40))),
    }.items():
        with pytest.raises(ValueError, match=message):
            attempt()


def test_a_norm_with_fixed_numbers_keeps_its_determinant():
    class Doubled(lq.norms.Lq):
        def whiten(self, e):
            return e / 2

        def log_scales(self, n):
            return pt.full((n,), np.log(2))

    x = np.array([1.0, -2, 0.5])
    actual = logp(lq.LqSpherical.dist(np.zeros(3), v=Doubled()), x)
    assert actual == pytest.approx(stats.norm(0, 2).logpdf(x).sum())


@pytest.mark.parametrize(
    "v", [lq.norms.AR1(0.9999), lq.norms.AR1(-0.6), lq.norms.Diagonal([1, 2, 3, 4])], ids=str
)
def test_the_squared_lengths_are_those_of_the_whitened_rows(v):
    rows = np.array([[1.0, 1, 1, 1], [3, -1, 0, 2]])
    expected = np.sum(evaluate(v.whiten(pt.constant(rows))) ** 2, axis=1)
    np.testing.assert_allclose(evaluate(v.squared_lengths(rows)), expected)
