"""What must hold on any data. Each function takes a case, and asserts one property.

``bounds`` are the arguments that a ``TiedDataError`` named, if a first call raised one.
"""

import numpy as np
import polars as pl
import pyarrow as pa
import pymc as pm
import statsmodels.api as sm
from sweep_oracles import (
    LEVELS,
    SUMMARY_ESS,
    Z,
    assert_quantile,
    assert_summary_matches_draws,
    compute_check_loss,
    integrate_on_grid,
    minimize_check_loss,
    minimize_norm_sum,
)

import lqspherical as lq
from lqspherical.dirichlet.mixture.chains import MIN_ESS

UNIT_FACTOR = 1024.0
BISQUARE_TUNING = 4.685


def get_coefficient_draws(tree):
    posterior = tree.posterior
    draws = posterior["beta" if "beta" in posterior else "mu"].to_numpy()
    return draws.reshape(*draws.shape[:2], -1)


def assert_corrected_summary_matches_draws(summary, tree, design):
    """A bootstrap's median is its draws', and its correction only widens their interval."""
    draws = get_coefficient_draws(tree)
    assert (summary["lower"].isna() == np.isnan(draws[0, 0])).all()
    if np.ptp(design.least_squares.residuals) < 1e-9 * np.ptp(design.y):
        return  # the draws of an exact fit differ only by rounding error
    assert_summary_matches_draws(summary, draws, ["median"])
    tolerance = Z * np.sqrt(0.025 * 0.975 * (1 / draws[..., 0].size + 1 / SUMMARY_ESS))
    rounding = 1e-9 * np.abs(design.y).max() / np.abs(design.X).max(axis=0)
    below = draws < summary["lower"].to_numpy() - rounding
    above = draws > summary["upper"].to_numpy() + rounding
    assert np.mean([below, above], axis=(1, 2)).max() <= 0.025 + tolerance


def match_columns(fit, case):
    """The fit's design matrix spans the same space as the case's own."""
    X = fit.design.X
    assert X.shape == case.X.shape, f"the design has shape {X.shape}, not {case.X.shape}"
    return X


def check_least_squares(case):
    """At q=2 the fitted values and their intervals are statsmodels'."""
    fit = lq.MarginalPosterior(case.formula, case.data, q=2)
    actual = fit.fitted()
    standardized = np.linalg.qr(case.X)[0]
    expected = sm.OLS(case.y, standardized).fit().get_prediction().conf_int()
    half_width = np.diff(expected).max() / 2
    tolerance = 1e-6 * half_width + 1e-9 * np.abs(case.y).max()
    np.testing.assert_allclose(actual[["lower", "upper"]], expected, rtol=0, atol=tolerance)
    assert_summary_matches_draws(fit.summary(), get_coefficient_draws(fit.sample(random_seed=1)))


def check_quantile_estimate(case):
    """At q=1 the estimate has the loss that HiGHS reaches."""
    level = case.choose([0.1, 0.25, 0.5, 0.75, 0.9])
    fit = lq.BootstrapPosterior(case.formula, case.data, level=level)
    residuals = case.y - match_columns(fit, case) @ fit.estimate().to_numpy()
    rounding = 1e-10 * np.abs(case.y).sum()
    if np.abs(residuals).sum() > rounding:
        expected = minimize_check_loss(case.y, case.X, level)
        actual = compute_check_loss(residuals, level)
        np.testing.assert_allclose(actual, expected, rtol=1e-6, atol=rounding)


def check_grid(case):
    """With one or two coefficients, the mean and sd are those of a brute-force grid."""
    case = case.keep_predictors(case.choose([0, 1]))
    q = case.choose([1, 1.5, 3, 6])
    fit = lq.MarginalPosterior(case.y, case.X, q=q, resolution=0)
    mean = fit.mean().to_numpy()
    sd = fit.std().to_numpy()
    draws = get_coefficient_draws(fit.sample(random_seed=1)).reshape(-1, len(mean))
    expected = integrate_on_grid(case.y, case.X, q, mean, np.atleast_2d(np.cov(draws.T)))
    np.testing.assert_allclose((mean - expected[0]) / sd, 0, atol=Z / SUMMARY_ESS**0.5)
    np.testing.assert_allclose(sd / expected[1], 1, atol=Z / SUMMARY_ESS**0.5)


def check_marginal_posterior(case, **bounds):
    """The summary agrees with the same object's draws."""
    q = case.choose([0.5, 1, 1, 1.5, 4, np.inf])
    fit = lq.MarginalPosterior(case.formula, case.data, q=q, **bounds)
    assert_summary_matches_draws(fit.summary(), get_coefficient_draws(fit.sample(random_seed=1)))


def check_q_posterior(case, **bounds):
    """The summary and the quantiles of q agree with the same object's draws."""
    case = case.keep_predictors(1) if case.choose([True, False]) else case
    fit = lq.QPosterior(case.formula, case.data, **bounds)
    tree = fit.sample(random_seed=1)
    assert_summary_matches_draws(fit.summary(), get_coefficient_draws(tree))
    for level in LEVELS.values():
        assert_quantile(1 / tree.posterior["q"].to_numpy(), 1 / fit.q_ppf(level), 1 - level, "1/q")


def check_bootstrap_posterior(case):
    """The summary agrees with the same object's draws."""
    q, level = case.choose([(1, 0.5), (1, 0.5), (1, 0.25), (1, 0.9), (2, 0.5), (2, 0.5), (2, 0.8)])
    fit = lq.BootstrapPosterior(case.formula, case.data, q=q, level=level)
    summary = fit.summary()
    assert_corrected_summary_matches_draws(summary, fit.sample(500, random_seed=1), fit.design)


def check_mm_posterior(case):
    """The estimate solves the bisquare's estimating equation, and the summary matches the draws."""
    fit = lq.MMPosterior(case.formula, case.data)
    basis = np.linalg.qr(match_columns(fit, case))[0]
    residuals = (case.y - fit.design.X @ fit.estimate().to_numpy()) / (BISQUARE_TUNING * fit.scale)
    scores = residuals * np.maximum(1 - residuals**2, 0) ** 2
    assert np.linalg.norm(scores @ basis) < 1e-3 * np.linalg.norm(scores)
    assert_corrected_summary_matches_draws(
        fit.summary(), fit.sample(500, random_seed=1), fit.design
    )


def check_effects(case):
    """At q=2 a term's test is the F test, and the slope of a linear term is its coefficient."""
    fit = lq.MarginalPosterior(case.formula, case.data)
    if case.factors:
        full = sm.OLS(case.y, np.linalg.qr(case.X)[0]).fit()
        reduced = sm.OLS(case.y, np.linalg.qr(case.X[:, : 1 + len(case.numeric)])[0]).fit()
        actual = fit.test_terms()["tail_probability"].iloc[-1]
        np.testing.assert_allclose(actual, full.compare_f_test(reduced)[1], rtol=1e-4, atol=1e-12)
    if case.numeric:
        expected = fit.summary().iloc[1][list(LEVELS)]
        actual = fit.estimate_effects(case.numeric[0]).iloc[0][list(LEVELS)]
        np.testing.assert_allclose(actual, expected, rtol=0, atol=1e-4 * expected.abs().max())


def check_multivariate_posterior(case):
    """SciPy does not improve on the estimate, and the summary agrees with the draws."""
    Y = case.points.to_numpy(float)[:, :2]
    X = np.delete(case.X, 1, axis=1) if case.numeric else case.X
    fit = lq.MultivariateMedianPosterior(Y, X)
    residuals = Y - X @ fit.estimate().to_numpy()
    loss = np.linalg.norm(residuals, axis=1).sum()
    assert loss <= minimize_norm_sum(residuals, X) * (1 + 1e-7) + 1e-10 * np.abs(Y).sum()
    draws = fit.sample(250, random_seed=1).posterior["beta"].transpose(..., "feature", "coef")
    assert_summary_matches_draws(fit.summary(), draws.to_numpy().reshape(4, 250, -1), ["median"])


def check_mixture_posterior(case):
    """The summary of θ agrees with the same object's draws."""
    fit = lq.MixturePosterior(case.points.iloc[:, :2])
    draws = fit.sample(500, random_seed=1).posterior["theta"].to_numpy()
    assert_summary_matches_draws(fit.summary().iloc[: draws.shape[-1]], draws, ["median"], MIN_ESS)


def check_sensitivity(case):
    """Its row for q=2 is that posterior's summary, and a sign that survives has no reversal."""
    result = lq.sensitivity(case.formula, case.data, resolution=0)
    expected = lq.MarginalPosterior(case.formula, case.data).summary()[list(LEVELS)]
    actual = result.table.xs("q = 2", level="assumption")[list(LEVELS)]
    np.testing.assert_allclose(actual.astype(float), expected, rtol=1e-9)
    signs = result.signs
    assert not (signs["survives"] & signs["reverses_under"].astype(bool)).any()


def check_spatial_median(case):
    """The estimate satisfies the subgradient condition, and lies in its credible ellipsoid."""
    points = case.points.to_numpy(float)
    estimate = np.asarray(lq.spatial_median(case.points))
    deviations = points - estimate
    distances = np.linalg.norm(deviations, axis=1)
    is_tied = distances == 0
    gradient = (deviations[~is_tied] / distances[~is_tied, None]).sum(axis=0)
    assert np.linalg.norm(gradient) <= is_tied.sum() + 1e-5 * len(points)
    tree = lq.sample_spatial_median(case.points, random_seed=1)
    assert lq.credible_ellipsoid(tree).contains(estimate)


def check_frames(case):
    """pandas, polars and pyarrow give the same table."""
    expected = lq.MarginalPosterior(case.formula, case.data).summary()
    table = pa.Table.from_pandas(case.data, preserve_index=False)
    for frame in (table, pl.from_arrow(table), pl.from_arrow(table).lazy()):
        actual = lq.MarginalPosterior(case.formula, frame).summary()
        assert actual.index.equals(expected.index)
        np.testing.assert_allclose(actual, expected, rtol=1e-9)


def check_invariance(case):
    """Shuffled rows and other units give the same posterior, in those units."""
    modified = case.data.sample(frac=1, random_state=1)
    modified[case.response] = modified[case.response] * UNIT_FACTOR
    modified[case.numeric] = modified[case.numeric] / UNIT_FACTOR
    q = case.choose([1, 1.5, 4])
    fit = lq.MarginalPosterior(case.formula, case.data, q=q, resolution=0)
    draws = get_coefficient_draws(fit.sample(random_seed=1))
    summary = lq.MarginalPosterior(case.formula, modified, q=q, resolution=0).summary()
    is_numeric = np.arange(len(summary)) <= len(case.numeric)
    factors = np.where(is_numeric, UNIT_FACTOR**2, UNIT_FACTOR)
    factors[0] = UNIT_FACTOR
    assert_summary_matches_draws(summary, draws * factors)


def check_model(case, **bounds):
    """Plain ``pm.sample()`` does not disagree with the direct posterior."""
    q = case.choose([1, 1.5, 2, 4])
    model = lq.models.regression(case.formula, case.data, q=q, **bounds)
    tree = pm.sample(model=model, chains=2, cores=1, random_seed=1, quiet=True)
    report = lq.check_marginal(tree, lq.MarginalPosterior(case.formula, case.data, q=q, **bounds))
    assert report.verdict != "inconclusive", report.reason
    # The check's own limits allow 0.7% false alarms. One more standard error makes them rare.
    assert (report.table["z"].abs() < report.table["limit"] + 1).all(), report.reason


#: Each property, and the interval between the tables on which it is checked.
PROPERTIES = {
    check_least_squares: 1,
    check_quantile_estimate: 1,
    check_frames: 1,
    check_grid: 1,
    check_marginal_posterior: 1,
    check_invariance: 2,
    check_q_posterior: 1,
    check_bootstrap_posterior: 1,
    check_spatial_median: 1,
    check_mm_posterior: 1,
    check_effects: 1,
    check_multivariate_posterior: 2,
    check_mixture_posterior: 15,
    check_sensitivity: 15,
    check_model: 30,
}
