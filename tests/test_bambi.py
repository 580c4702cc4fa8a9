from contextlib import nullcontext

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from helpers import Z, assert_mean
from scipy import stats

import lqspherical as lq
from lqspherical.numerics.graphs import NUMPY_MODE

bmb = pytest.importorskip("bambi")
SLEEP = lq.datasets.sleepstudy()


@pytest.fixture(scope="module")
def sleep():
    model = bmb.Model("reaction ~ days + (days | subject)", SLEEP, family=lq.bambi_family(q=2))
    return model.fit(draws=500, chains=2, random_seed=1, quiet=True), model


def test_priors_are_scaled_to_the_response_and_the_scale_has_the_theorems(sleep):
    plain = bmb.Model("reaction ~ days + (days | subject)", SLEEP)
    ours, theirs = (x.parameters["mu"].terms["days"].prior for x in (sleep[1], plain))
    assert ours.args["sigma"] == theirs.args["sigma"]
    model = lq.from_bambi(*sleep)[1]
    assert {rv.name for rv in model.free_RVs} - set(lq.collapse(model).named_vars) == {"sigma"}


def test_at_q_2_the_sleep_study_has_the_mixed_models_coefficients(sleep):
    """In a balanced design they are those of least squares, whatever the variances."""
    for name, value in smf.ols("reaction ~ days", SLEEP).fit().params.items():
        assert_mean(sleep[0].posterior[name], value)
    assert {"days", "sigma", "1|subject_sigma"} <= set(lq.summary(sleep[0]).index)


def test_the_restored_draws_give_bambis_own_fitted_values(sleep):
    idata, model = sleep
    expected = model.predict(idata, inplace=False).posterior["mu"].mean(("chain", "draw"))
    np.testing.assert_allclose(lq.fitted(*lq.from_bambi(idata, model))["mean"], expected)
    with pytest.raises(ValueError, match="from_bambi"):
        lq.residuals(idata, model.backend.model)


@pytest.mark.filterwarnings("ignore:.sample_new_groups:FutureWarning")
def test_a_new_subject_gets_the_spread_between_subjects_too(sleep):
    idata, model = sleep
    new = pd.DataFrame({"days": [9], "subject": ["new"]})
    options = {"kind": "response", "inplace": False, "random_seed": 1, "sample_new_groups": True}
    draws = model.predict(idata, data=new, **options).posterior_predictive["reaction"]
    last = SLEEP.query("days == 9")["reaction"]
    assert abs(draws.std() / last.std() - 1) < 2 / np.sqrt(2 * 17)
    assert abs(draws.mean() - last.mean()) < Z * last.sem()


def test_chains_start_from_a_scale_in_the_datas_units():
    data = SLEEP.assign(reaction=1e6 * SLEEP["reaction"])
    model = bmb.Model("reaction ~ days", data, family=lq.bambi_family(q=10))
    model.build()
    assert model.backend.model.point_logps()["reaction"] > -30 * len(data)


@pytest.mark.parametrize("q", [0.5, np.inf])
def test_exponents_that_the_sampler_cannot_traverse_are_rejected(q):
    with pytest.raises(ValueError, match="between 1 and 10"):
        lq.bambi_family(q)


def test_effects_that_fit_every_row_are_rejected():
    def build(formula, data):
        bmb.Model(f"reaction ~ days + {formula}", data, family=lq.bambi_family(q=1)).build()

    pairs = SLEEP.query("days in [0, 9]")
    with pytest.raises(ValueError, match="can fit every row"):
        build("(days | subject)", pairs)
    with pytest.raises(ValueError, match="can fit every row"):
        build("(1 | row)", SLEEP.assign(row=SLEEP.index))
    build("(days | subject)", pd.concat([pairs, SLEEP.iloc[[4]]]))  # one subject leaves a residual


def build_pymc_model(formula, data, **options):
    model = bmb.Model(formula, data, **options)
    model.build()
    return model.backend.model


def compute_logp(model, graph, **values):
    function = model.compile_fn(
        graph, inputs=model.value_vars, mode=NUMPY_MODE, on_unused_input="ignore"
    )
    return function(model.initial_point() | {name: np.array(x) for name, x in values.items()})


@pytest.mark.parametrize(
    "response",
    [
        "weighted(reaction, weight)",
        "truncated(reaction, 150)",
        "truncated(reaction, 150, 500)",
        "constrained(reaction, 150, 500)",
        "censored(reaction, status)",
    ],
)
def test_each_kind_of_response_has_the_likelihood_of_the_gaussian_family(response):
    """The effects outnumber the rows, so the test for an exact fit runs too."""
    data = SLEEP.query("days in [0, 5, 9]")[:6]
    data = data.assign(weight=[1, 2, 0.5] * 2, status=["none", "right", "left"] * 2)
    formula = f"{response} ~ days + (days | subject)"
    likelihoods = []
    for family in (lq.bambi_family(q=2), "gaussian"):
        # Bambi scales its priors by the limits too, which fails if one is infinite.
        model = build_pymc_model(formula, data, family=family, auto_scale=False)
        assert np.isfinite(model.initial_point()["sigma_log__"])
        likelihoods.append(
            compute_logp(model, model.observedlogp, sigma_log__=4.0, Intercept=300.0)
        )
    assert likelihoods[0] == pytest.approx(likelihoods[1])


def test_weights_multiply_the_log_density_at_any_q():
    data = pd.DataFrame({"y": [1.0, 4, 2, 8], "weight": [1, 3, 0.5, 2]})
    model = build_pymc_model("weighted(y, weight) ~ 1", data, family=lq.bambi_family(q=1))
    logp = compute_logp(model, model.observedlogp, Intercept=3.0, sigma_log__=np.log(2))
    assert logp == pytest.approx(data["weight"] @ stats.laplace(3, np.sqrt(2)).logpdf(data["y"]))


def test_truncation_on_both_sides_has_a_proper_posterior():
    """The density of log sigma must fall, where the likelihood is constant."""
    data = pd.DataFrame({"y": [1.0, 4, 2, 8]})
    model = build_pymc_model("truncated(y, 0, 10) ~ 1", data, family=lq.bambi_family(q=1))
    near, far = (compute_logp(model, model.logp(), sigma_log__=x) for x in (7.0, 12.0))
    assert far < near - 10


def test_aliases_and_dropped_rows_are_restored():
    data = SLEEP[:40].set_axis([f"row {i}" for i in range(40)])
    data.loc["row 1", "days"] = np.nan
    data.loc["row 7", "reaction"] = 2000
    model = bmb.Model(
        "reaction ~ days + (1 | subject)", data, family=lq.bambi_family(q=1), dropna=True
    )
    model.set_alias({"sigma": "noise", "days": "slope", "1|subject": "level", "reaction": "time"})
    idata = model.fit(draws=100, tune=200, chains=1, random_seed=1, quiet=True)
    draws, pymc_model = lq.from_bambi(idata, model)
    fitted = lq.fitted(draws, pymc_model)["mean"]
    expected = model.predict(idata, inplace=False).posterior["mu"].mean(("chain", "draw"))
    np.testing.assert_allclose(fitted, expected)
    assert list(fitted.index) == list(data.index.drop("row 1"))
    assert lq.residuals(draws, pymc_model)["tail_probability"].idxmin() == "row 7"
    assert list(idata.observed_data["__obs__"]) == list(range(39))


@pytest.mark.parametrize("q", [1, bmb.Prior("Uniform", lower=1, upper=1.2)])
def test_coarsely_rounded_responses_are_rejected_with_remedies_that_work(q):
    rng = np.random.default_rng(0)
    group = np.arange(400) % 4
    data = pd.DataFrame({"y": (20 * group + rng.laplace(size=400)).round(), "g": group})

    def build(**options):
        bmb.Model("y ~ (1 | g)", data, family=lq.bambi_family(**options)).build()

    with pytest.raises(lq.TiedDataError, match=r"resolution=0 to bambi_family.*q=2"):
        build(q=q)
    build(q=q, resolution=0)
    build(q=2)
    with pytest.raises(ValueError, match="resolution must be None or 0"):
        build(q=q, resolution=1)


@pytest.mark.parametrize(
    "response",
    [
        "weighted(y, weight)",
        "truncated(y, -50, 50)",
        "truncated(negative, ub=limit)",  # a limit of -1 is not the status of left censoring
        "censored(capped, status)",
    ],
)
def test_ties_are_rejected_in_every_kind_of_response_but_not_at_a_censoring_limit(response):
    values = np.random.default_rng(0).laplace(size=400)

    def build(y):
        status = np.where(y >= 1, "right", "none")
        data = pd.DataFrame({"y": y, "weight": 2, "capped": y.clip(max=1), "status": status})
        data = data.assign(negative=y - 50, limit=-1.0)
        bmb.Model(f"{response} ~ 1", data, family=lq.bambi_family(q=1)).build()

    with pytest.raises(lq.TiedDataError, match="resolution=0 to bambi_family"):
        build(values.round())
    build(values.round(3))


@pytest.mark.parametrize(("step", "is_rejected"), [(1, True), (0.01, False)])
def test_a_frequency_table_is_tested_for_ties_as_its_rows_are(step, is_rejected):
    y = step * (np.random.default_rng(0).laplace(size=400) / step).round()
    values, counts = np.unique(y, return_counts=True)
    # An empty cell must not make the counts look like a censoring status.
    table = pd.DataFrame({"y": [*values, 20], "n": [*counts, 0]})
    for formula, data in [("y ~ 1", pd.DataFrame({"y": y})), ("weighted(y, n) ~ 1", table)]:
        with pytest.raises(lq.TiedDataError) if is_rejected else nullcontext():
            bmb.Model(formula, data, family=lq.bambi_family(q=1)).build()


@pytest.mark.parametrize("is_fitted_half_tied", [True, False])
def test_weights_of_zero_and_one_select_the_rows_that_are_tested_for_ties(is_fitted_half_tied):
    exact, rounded = np.random.default_rng(0).laplace(size=(2, 400))
    weights = np.repeat([1, 0] if is_fitted_half_tied else [0, 1], 400)
    data = pd.DataFrame({"y": [*rounded.round(), *exact], "weight": weights})
    with pytest.raises(lq.TiedDataError) if is_fitted_half_tied else nullcontext():
        bmb.Model("weighted(y, weight) ~ 1", data, family=lq.bambi_family(q=1)).build()


@pytest.mark.parametrize(("total", "is_rejected"), [(1e5, False), (1e8, True)])
def test_a_frequency_table_is_tested_for_ties_at_its_full_size(total, is_rejected):
    """At q=1 the posterior sd is 1/√total, which is 1.6 steps or a twentieth of one."""
    step = 0.002
    values = step * np.arange(-3000, 3001)
    table = pd.DataFrame({"y": values, "n": total * step * stats.laplace.pdf(values)})
    with pytest.raises(lq.TiedDataError) if is_rejected else nullcontext():
        bmb.Model("weighted(y, n) ~ 1", table, family=lq.bambi_family(q=1)).build()
