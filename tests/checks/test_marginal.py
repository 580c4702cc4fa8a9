import arviz as az
import numpy as np
import pymc as pm
import pytest
from helpers import DARWIN, STACKLOSS, Z, assert_agrees
from known_chains import KnownDistribution, get_verdict
from scipy import stats

import lqspherical as lq
from lqspherical.checks.diagnostics import compute_outlier_p_value
from lqspherical.checks.scores import compute_effective_sizes
from lqspherical.numerics.graphs import NUMPY_MODE

REGRESSION = lq.MarginalPosterior(*STACKLOSS, q=1)
LOCATION = lq.MarginalPosterior(DARWIN, q=1)


@pytest.mark.parametrize(
    ("distribution", "rho"),
    [(KnownDistribution(1), 0), (KnownDistribution(1, df=2), 0.9), (KnownDistribution(4), 0.9)],
)
def test_correct_chains_seldom_disagree(distribution, rho):
    verdicts = [get_verdict(distribution, rho, 600, seed) for seed in range(80)]
    assert verdicts.count("disagrees") <= stats.binom.isf(1e-4, 80, 0.01)
    assert verdicts.count("agrees") > 40


@pytest.mark.parametrize("fault", [{"shift": 0.15}, {"scale": 1.1}, {"correlation": 0.3}])
def test_small_faults_are_found(fault):
    verdicts = [get_verdict(KnownDistribution(4, **fault), 0, 2000, seed) for seed in range(30)]
    assert verdicts.count("disagrees") >= stats.binom.ppf(1e-4, 30, 0.95)


@pytest.mark.parametrize(
    ("q", "g"),
    [
        (0.5, lq.generators.Independent()),
        (1, lq.generators.StudentT(3)),
        (4, lq.generators.PearsonII(1)),
        (np.inf, lq.generators.Kotz(1, 3)),
    ],
)
def test_intervals_cover_as_the_theorem_says(q, g):
    rng = np.random.default_rng(1)
    hits = []
    errors = lq.LqSpherical.dist(0, 0.3, q, g, shape=(200, 11))
    for *x, last in pm.draw(errors, random_seed=rng, mode=NUMPY_MODE):
        posterior = lq.MarginalPosterior(x, q=q)
        new = posterior.predict(draws=199, chains=1, random_seed=rng).predictions["x"]
        hits.append([0.1 < posterior.cdf(0) < 0.9, 20 <= (new.to_numpy() < last).sum() < 180])
    assert np.all(np.abs(np.mean(hits, axis=0) - 0.8) < Z * np.sqrt(0.8 * 0.2 / 200))


@pytest.mark.parametrize(
    ("where", "value"),
    [(np.s_[:, ::250], 1e6), (np.s_[2, 500], -1e4), (np.s_[0, :12], 1e3), (np.s_[:, ::250], 90)],
    ids=["every 250th", "one", "in a row", "many, just outside"],
)
def test_a_few_outlying_draws_disagree(where, value):
    draws = LOCATION.sample(random_seed=1).posterior["mu"].to_numpy().copy()
    draws[where] = value
    report = lq.check_marginal({"mu": draws}, LOCATION)
    assert report.verdict == "disagrees"
    assert report.reason.startswith(f"mu has outlying draws, as far out as {value:.4g}")


@pytest.mark.parametrize("df", [None, 2, 0.5])
@pytest.mark.parametrize("rho", [0, 0.95])
def test_the_p_value_of_outlying_draws_is_not_understated(df, rho):
    rng = np.random.default_rng(0)
    distribution = KnownDistribution(1, df)
    p_values = []
    for _ in range(200):
        chains = distribution.draw_chains(2, 500, rho, rng)[..., 0]
        reference = distribution.draw_chains(1, 1000, 0, rng).ravel()
        p_values.append(compute_outlier_p_value(chains, reference, exact=True)[1])
    assert np.sum(np.array(p_values) < 0.05) <= stats.binom.isf(1e-4, 200, 0.05)


@pytest.mark.parametrize(
    "copy",
    [
        lambda x: np.tile(x[:1], (4, 1)),
        lambda x: np.vstack([x, x[:1]]),
        lambda x: x[:1] + 0.01 * x,
        lambda x: np.hstack([x[:, :200], np.tile(x[:1, 200:], (4, 1))]),
    ],
    ids=["four of one", "one twice", "jittered", "merging"],
)
def test_copies_of_a_chain_are_inconclusive(copy):
    draws = copy(LOCATION.sample(random_seed=1).posterior["mu"].to_numpy())
    report = lq.check_marginal({"mu": draws}, LOCATION)
    assert report.verdict == "inconclusive" and "move together" in report.reason


def test_resampled_draws_count_once_and_rounded_ones_in_full():
    draws = LOCATION.sample(random_seed=1).posterior["mu"].to_numpy()
    resampled = np.random.default_rng(0).choice(draws[0, :300], (4, 1000))
    report = lq.check_marginal({"mu": resampled}, LOCATION)
    assert report.verdict == "inconclusive" and 200 < report.ess < 300
    assert lq.check_marginal({"mu": draws.round(2)}, LOCATION).ess > 3000


def test_the_headline_names_the_clearest_fault():
    draws = LOCATION.sample(random_seed=1).posterior["mu"]
    report = lq.check_marginal({"mu": 1.2 * (draws - draws.median()) + 25.5}, LOCATION)
    shift, width = report.table["z"][:2]
    assert report.table["disagrees"][:2].all() and width / 3 < shift < width
    assert "times the reference's spread" in report.reason


def test_a_nested_models_variables_are_found_under_its_prefix():
    tree = lq.recover_scale(
        LOCATION.sample(random_seed=1), lq.models.location(DARWIN, q=1), random_seed=1
    )
    mu, tau, g = tree.posterior["mu"], tree.posterior["tau"], lq.generators.Independent()
    assert_agrees({"a::mu": mu, "a::tau": tau}, LOCATION, g=g)
    both = {"a::mu": mu + 9, "a::tau": 2 * tau, "b::mu": mu, "b::tau": tau}
    assert_agrees(both, LOCATION, g=g, var_names="b::mu")
    with pytest.raises(ValueError, match="no variable 'mu'"):
        lq.check_marginal(both, LOCATION)


@pytest.mark.parametrize("rho", [0.3, 0.95])
def test_effective_sizes_are_those_of_arviz(rho):
    chains = KnownDistribution(1).draw_chains(4, 2000, rho, np.random.default_rng(0))[..., 0]
    assert compute_effective_sizes(chains[None])[0] == pytest.approx(
        az.ess(chains, method="mean"), rel=0.02
    )


def test_the_wrong_q_disagrees_and_the_report_says_how():
    report = lq.check_marginal(LOCATION.sample(random_seed=1), lq.MarginalPosterior(DARWIN, q=2))
    assert report.verdict == "disagrees"
    assert report.reason.startswith("mu is shifted by +0.3")


def test_right_margins_with_the_wrong_dependence_disagree():
    beta = REGRESSION.sample(random_seed=1).posterior["beta"].to_numpy()
    beta[..., 0] = np.roll(beta[..., 0], 1, axis=0)
    report = lq.check_marginal({"beta": beta}, REGRESSION)
    assert report.verdict == "disagrees"
    assert not report.table["disagrees"][:8].any()


def test_a_fault_in_a_thin_direction_disagrees():
    posterior = lq.MarginalPosterior("employed ~ gnp + year", lq.datasets.longley())
    beta = posterior.sample(random_seed=1).posterior["beta"].to_numpy()
    beta[..., 0] += np.random.default_rng(0).normal(size=(4, 1000)) * posterior.std().iloc[0] / 1000
    assert "given the others" in lq.check_marginal({"beta": beta}, posterior).reason


@pytest.mark.parametrize(
    "corrupt",
    [
        lambda x: x[:, :5],
        lambda x: x[:, :50],
        lambda x: np.full_like(x, 24.0),
        lambda x: np.vstack([x, np.full((1, 1000), 24.0)]),
        lambda x: np.repeat(x[:, :20], 50, axis=1),
        lambda x: np.sort(x, axis=1),
    ],
    ids=["5 draws", "50 draws", "all stuck", "one stuck", "sticky", "drifting"],
)
def test_a_stuck_or_short_chain_is_inconclusive(corrupt):
    draws = corrupt(LOCATION.sample(random_seed=1).posterior["mu"].to_numpy())
    assert lq.check_marginal({"mu": draws}, LOCATION).verdict == "inconclusive"


def test_draws_far_outside_the_reference_disagree():
    draws = LOCATION.sample(random_seed=1).posterior["mu"] + 1e6
    assert lq.check_marginal({"mu": draws}, LOCATION).verdict == "disagrees"


def test_tau_under_the_wrong_generator_disagrees():
    idata = lq.recover_scale(
        LOCATION.sample(random_seed=1), lq.models.location(DARWIN, q=1), random_seed=1
    )
    assert_agrees(idata, LOCATION, g=lq.generators.Independent())
    assert "tau" in lq.check_marginal(idata, LOCATION, g=lq.generators.StudentT(3)).reason


def test_draws_are_matched_by_label_or_by_var_names():
    posterior = REGRESSION.sample(random_seed=1).posterior.to_dataset()
    assert_agrees(posterior.isel(coef=[3, 0, 2, 1]), REGRESSION)
    split = {"a": posterior["beta"][..., 0], "slopes": posterior["beta"][..., 1:]}
    assert_agrees(split, REGRESSION, var_names=["a", "slopes"])
    with pytest.raises(ValueError, match="no variable 'beta'"):
        lq.check_marginal(split, REGRESSION)
    with pytest.raises(ValueError, match="has 3 values a draw"):
        lq.check_marginal(split, REGRESSION, var_names="slopes")
    with pytest.raises(ValueError, match="NaN"):
        lq.check_marginal({"mu": np.full((4, 100), np.nan)}, LOCATION)


def test_users_labels_stay_text():
    name = r"<b>$\x$</b>"
    posterior = lq.MarginalPosterior(DARWIN, DARWIN.abs().to_frame(name))
    report = lq.check_marginal(posterior.sample(random_seed=1), posterior)
    assert name in repr(report)
    assert name not in report._repr_html_() and "&lt;b&gt;" in report._repr_html_()
    report.plot().figure.canvas.draw()


def test_the_plot_lays_draws_over_the_exact_density():
    [line] = lq.check_marginal(LOCATION.sample(random_seed=1), LOCATION).plot().lines
    np.testing.assert_allclose(line.get_ydata(), LOCATION.pdf(line.get_xdata()))
    panels = lq.check_marginal(REGRESSION.sample(random_seed=1), REGRESSION).plot()
    assert panels[1].get_xlabel() == "beta[air_flow]"


def test_a_large_shift_is_not_described_as_a_wider_spread():
    draws = LOCATION.sample(random_seed=1).posterior["mu"] + 30
    assert "sd or more" in lq.check_marginal({"mu": draws}, LOCATION).reason
