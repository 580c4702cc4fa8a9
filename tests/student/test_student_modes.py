import numpy as np
import pymc as pm
import pytest
from helpers import DARWIN, STACKLOSS, Z, assert_converged, assert_mean, sample
from scipy import stats

import lqspherical as lq
from lqspherical.exceptions import ImproperPosteriorError, MultimodalPosteriorError, TiedDataError
from lqspherical.student.posterior import StudentPosterior

#: The Monte Carlo error of a probability from 10,000 effective draws is at most this.
PROBABILITY_ERROR = 0.005


def simulate_missing_value_codes():
    rng = np.random.default_rng(0)
    x = rng.normal(10, 2, 200)
    y = x + 0.6 * rng.normal(size=200)
    x[:8] = 99
    return {"x": x, "y": y}


def simulate_line(seed, shift):
    """A line through the origin, whose first 4 of 30 rows are shifted in x."""
    rng = np.random.default_rng(seed)
    x = rng.normal(size=30)
    y = x + 0.3 * rng.normal(size=30)
    x[:4] += shift
    return y, x[:, None]


def compute_grid_cdf(y, x, slopes, nu=3, log_prior=0):
    """The CDF of a single coefficient, with σ summed over a grid."""
    sigmas = np.geomspace(1e-3, 1e3, 120)[:, None, None] * stats.median_abs_deviation(y)
    terms = stats.t.logpdf((y - slopes[:, None] * x) / sigmas, nu) - np.log(sigmas)
    logs = terms.sum(axis=2) + log_prior
    masses = np.exp(logs - logs.max()).sum(axis=0)
    return (masses.cumsum() - masses / 2) / masses.sum()


def assert_matches_cdf(posterior, values, cdf):
    for prob in (0.3, 0.9):
        limits = posterior.summary(prob)[["lower", "upper"]].iloc[0]
        expected = [(1 - prob) / 2, (1 + prob) / 2]
        assert np.interp(limits, values, cdf) == pytest.approx(expected, abs=Z * PROBABILITY_ERROR)


@pytest.mark.parametrize(("outlier", "nu"), [(-67, 3), (-6700, 3), (-1e12, 1), (1e80, 1)])
def test_a_location_matches_a_grid(outlier, nu):
    y = np.where(DARWIN == -67, outlier, DARWIN)
    values = np.linspace(-60, 110, 341)
    posterior = StudentPosterior(lq.read_design(y), nu)
    assert_matches_cdf(posterior, values, compute_grid_cdf(y, 1, values, nu))


@pytest.mark.parametrize("seed", range(8))
def test_a_contaminated_slope_matches_a_grid(seed):
    y, X = simulate_line(seed, shift=3 + 2 * seed)
    slopes = np.linspace(-0.5, 1.7, 700)
    posterior = StudentPosterior(lq.read_design(y, X), 3)
    assert_matches_cdf(posterior, slopes, compute_grid_cdf(y, X[:, 0], slopes))


def build_two_lines():
    """Rows near the slopes 1 and −1, in equal numbers, and each the mirror image of another."""
    rng = np.random.default_rng(0)
    x = rng.uniform(1, 2, 20)
    y = x + 0.01 * rng.normal(size=20)
    return np.r_[y, -y], np.r_[x, x][:, None]


def test_separated_modes_are_weighed_or_described():
    y, X = build_two_lines()
    posterior = StudentPosterior(lq.read_design(y, X), 0.7)
    table = posterior.summary()
    assert table["p_positive"].item() == pytest.approx(0.5, abs=Z * PROBABILITY_ERROR)
    with pytest.raises(MultimodalPosteriorError, match=r"(?s)= -1, and rejects rows 0, 1") as info:
        lq.models.independent_t(y, X, nu=0.7)
    assert "rejects rows 20, 21" in str(info.value)
    # The remedies
    assert lq.models.independent_t(y[:20], X[:20], nu=0.7).free_RVs
    assert abs(lq.MMPosterior(y[:-4], X[:-4]).estimate().item()) == pytest.approx(1, abs=0.2)
    note = lq.sensitivity(y, X, q=2, nu=0.7).table.loc[(0, "Student t, ν = 0.7"), "note"]
    assert "spans several modes" in note


def test_a_prior_decides_between_modes():
    y, X = build_two_lines()
    design = lq.read_design(y, X)
    for prior, expected in [(pm.Normal.dist(-1, 0.3), -1), (pm.Normal.dist(1, 0.3), 1)]:
        mode = lq.coordinates.find_dominant_mode(design, nu=0.7, prior=prior)
        assert mode.coefficients.centre == pytest.approx([expected], abs=0.01)


def test_nuts_samples_the_dominant_mode_despite_missing_value_codes():
    data = simulate_missing_value_codes()
    idata = sample(lq.models.independent_t("y ~ x", data))
    assert_converged(idata)
    slope = idata.posterior["beta"].sel(coef="x")
    assert float(slope.mean()) == pytest.approx(0.945, abs=0.003)
    median = StudentPosterior(lq.read_design("y ~ x", data), 3).summary().loc["x", "median"]
    assert_mean(slope < median, 0.5)


@pytest.mark.parametrize(
    "arguments",
    [
        {"nu": pm.Gamma.dist(2, 0.1)},
        {"g": lq.generators.StudentT(3)},
        {"g": lq.generators.Contaminated(eps=0.1, k=100)},
        {"prior": {"x": pm.HalfNormal.dist(5)}},
        {"censor_limits": (None, 13)},
    ],
    ids=["nu", "Student g", "contaminated g", "prior", "censored"],
)
def test_every_variant_starts_at_the_dominant_mode(arguments):
    model = lq.models.independent_t("y ~ x", simulate_missing_value_codes(), **arguments)
    values = model.replace_rvs_by_values([model["beta"], model["tau"]])
    point = model.initial_point()
    beta, tau = (x.eval(point, mode="FAST_COMPILE", on_unused_input="ignore") for x in values)
    assert beta[1] == pytest.approx(0.95, abs=0.05)
    assert 0.3 < 1 / tau < 0.8


def test_collinear_columns_need_a_proper_prior():
    design = lq.read_design("y ~ x + I(2 * x)", simulate_missing_value_codes())
    mode = lq.coordinates.find_dominant_mode(design, prior=pm.Normal.dist(0, 10))
    assert mode.coefficients.centre @ [0, 1, 2] == pytest.approx(0.945, abs=0.005)
    with pytest.raises(ImproperPosteriorError, match="collinear"):
        lq.coordinates.find_dominant_mode(design, prior={"Intercept": pm.Normal.dist(0, 10)})


def test_the_reweighted_data_have_the_dominant_mode_as_their_least_squares_fit():
    design = lq.read_design("y ~ x", simulate_missing_value_codes())
    slope = lq.coordinates.without_outliers(design).least_squares.coefficients[1]
    assert slope == pytest.approx(0.945, abs=0.002)


def draw_by_gibbs(y, X, nu, rng, chain_count=200, sweep_count=250):
    """Draws over (chain, draw, coef), from the t as a gamma mixture of normals."""
    weights = np.ones((chain_count, len(y)))
    draws = []
    for _ in range(sweep_count):
        weighted = X.T * weights[:, None]
        precision = weighted @ X
        noise = np.linalg.cholesky(precision) @ rng.normal(size=(chain_count, X.shape[1], 1))
        mean, offset = np.linalg.solve(precision, np.dstack([weighted @ y, noise])).transpose(
            2, 0, 1
        )
        squares = np.vecdot(weights, (y - mean @ X.T) ** 2)
        sigma = np.sqrt(squares / rng.chisquare(len(y) - X.shape[1], chain_count))[:, None]
        draws.append(mean + sigma * offset)
        weights = rng.chisquare(nu + 1, weights.shape) / (nu + ((y - draws[-1] @ X.T) / sigma) ** 2)
    return np.stack(draws[50:], axis=1)


@pytest.mark.parametrize("name", ["stack loss", "few rows per coefficient"])
def test_many_coefficients_match_a_gibbs_sampler(name):
    """Importance sampling answers the first, and is too inefficient for the second."""
    rng = np.random.default_rng(0)
    design = lq.read_design(*STACKLOSS)
    if name != "stack loss":
        design = lq.read_design(rng.standard_t(2, 26), rng.normal(size=(26, 18)))
    draws = draw_by_gibbs(design.y, design.X, 3, rng)
    table = StudentPosterior(design, 3).summary(0.8)
    for column, level in [("lower", 0.1), ("median", 0.5), ("upper", 0.9)]:
        fractions = (draws < table[column].to_numpy()).mean(axis=1)
        error = np.hypot(stats.sem(fractions), PROBABILITY_ERROR)
        assert np.all(np.abs(fractions.mean(axis=0) - level) < Z * error)


def test_rounded_and_censored_responses_match_a_grid():
    y = np.array([3.0, 3, 3, 3, 4, 4, 2, 3, 6, 6, 1, 3])
    lower = y - 0.5
    upper = np.where(y == 6, np.inf, y + 0.5)
    values = np.linspace(-1, 8, 600)
    errors = stats.t(3, values[:, None], np.geomspace(0.02, 30, 100)[:, None, None])
    masses = (errors.cdf(upper) - errors.cdf(lower)).prod(axis=2).sum(axis=0)
    cdf = (masses.cumsum() - masses / 2) / masses.sum()
    arguments = {"resolution": 1, "censor_limits": (None, 6)}
    assert_matches_cdf(StudentPosterior(lq.read_design(y, **arguments), 3), values, cdf)
    draws = sample(lq.models.independent_t(y, **arguments)).posterior["mu"]
    for level in (0.1, 0.5, 0.9):
        assert_mean(draws < np.interp(level, cdf, values), level)
    with pytest.raises(ValueError, match="g needs exact responses"):
        lq.models.independent_t(y, g=lq.generators.StudentT(3), **arguments)


def test_heavy_ties_need_a_resolution():
    y = [0] * 40 + [1, 2, 5]
    with pytest.raises(TiedDataError, match="resolution=1"):
        lq.models.independent_t(y)
    with pytest.raises(ImproperPosteriorError, match=r"40 of the 43 rows.*nu above 13"):
        lq.models.independent_t(y, resolution=0)
    assert lq.models.independent_t(y, resolution=1).free_RVs
    assert lq.models.independent_t(y, resolution=0, nu=14).free_RVs


def test_censoring_does_not_hide_an_exact_fit():
    y = np.r_[[5.0] * 85, 5 + np.random.default_rng(0).normal(size=12), 0, 0, 0]
    with pytest.raises(ImproperPosteriorError, match=r"85 of the 100 rows.*nu above 5\.6"):
        lq.models.independent_t(y, resolution=0, censor_limits=(0, None))


def test_an_exact_fit_is_found_despite_leverage_points():
    x = np.r_[np.random.default_rng(0).normal(size=40), 100, 101, 102]
    y = np.r_[np.pi * x[:40], 0.3, np.e, 1]
    with pytest.raises(ImproperPosteriorError, match="40 of the 43 rows"):
        lq.models.independent_t("y ~ x", {"x": x, "y": y})
