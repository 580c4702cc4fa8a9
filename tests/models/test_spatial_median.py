import multiprocessing

import arviz as az
import cloudpickle
import numpy as np
import pymc as pm
import pytest
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal
from pymc.sampling.mcmc import assign_step_methods
from scipy import stats

import lqspherical as lq

IRIS = lq.datasets.iris().set_index("species")
SMALL = IRIS.loc["setosa"].iloc[:8, :2]
PRIOR = {"concentration": 3, "base": pm.MvNormal.dist([5.5, 3], np.eye(2) / 4)}
FALSE_ALARM = 1e-4


def sample(model, **options):
    quick = {"chains": 2, "cores": 1, "quiet": True, "compute_convergence_checks": False}
    return pm.sample(model=model, random_seed=0, **(quick | options))


def flatten_draws(idata, name="theta"):
    values = idata.posterior[name].values
    return values.reshape(values.shape[0] * values.shape[1], -1)


def get_step_names(model):
    selected = assign_step_methods(model)[1]
    return {model.values_to_rvs[v].name: step.name for step in selected for v in selected[step]}


@pytest.mark.parametrize(
    "options",
    [
        {"counts": [0, 1, 2, 3, 1, 1, 1, 5]},
        PRIOR | {"p": 3, "affine": True, "u": [[0.3, 0], [0, 0]]},
        {"concentration": 0.01, "base": pm.Gamma.dist([5, 3], 1)},
        PRIOR | {"affine": True, "weights": np.arange(8) ** 2},
    ],
)
def test_plain_pm_sample_draws_what_the_sampler_draws(options):
    model = lq.models.spatial_median(SMALL, **options)
    assert set(get_step_names(model).values()) == {"exact"}
    idata = sample(model)
    direct = lq.sample_spatial_median(SMALL, random_seed=0, **options)
    assert idata.posterior["theta"].dims == direct.posterior["theta"].dims
    assert (
        stats.ks_2samp(flatten_draws(idata).round(6), flatten_draws(direct).round(6)).pvalue.min()
        > FALSE_ALARM
    )
    first = flatten_draws(idata, "weights")[:, 0]
    assert len(np.unique(first)) == len(first)
    assert stats.pearsonr(first[1:], first[:-1]).pvalue > FALSE_ALARM


def test_the_model_agrees_with_the_beta_distribution():
    idata = sample(lq.models.spatial_median(SMALL, p=1, **PRIOR), chains=4)
    assert lq.check_marginal(idata, lq.ExactQuantilePosterior(SMALL, **PRIOR)).verdict == "agrees"


def test_two_groups_share_a_model_that_survives_netcdf(tmp_path):
    groups = IRIS.loc["virginica"], IRIS.loc["versicolor"][:30]
    with pm.Model() as model:
        a, b = (lq.models.spatial_median(x, name=x.index[0]) for x in groups)
        pm.Deterministic("gap", a["theta"] - b["theta"], dims="feature")
    sample(model).to_netcdf(tmp_path / "gap.nc")
    first, second = (flatten_draws(lq.sample_spatial_median(x, random_seed=len(x))) for x in groups)
    with xr.open_datatree(tmp_path / "gap.nc") as idata:
        assert (
            stats.ks_2samp(flatten_draws(idata, "gap"), first - second).pvalue.min() > FALSE_ALARM
        )


def test_any_weighted_statistic_can_be_added():
    x = np.array([0.0, 1, 5])
    c = 2
    with pm.Model() as model:
        base = pm.Normal.dist(10, 1)
        atoms, probabilities = lq.dirichlet_process_posterior(x, concentration=c, base=base)
        pm.Deterministic("mean", probabilities @ atoms)
    means = flatten_draws(sample(model), "mean")
    center = (x.sum() + c * 10) / 5
    variance = ((x @ x + c * 101) / 5 - center**2) / (5 + 1)
    assert stats.ttest_1samp(means, center).pvalue > FALSE_ALARM
    assert stats.ttest_1samp((means - center) ** 2, variance).pvalue > FALSE_ALARM


def test_a_likelihood_on_the_median_is_respected():
    x = np.random.default_rng(0).normal(size=(12, 2))
    with lq.models.spatial_median(x) as model:
        pm.Normal("y", model["theta"][0], 0.3, observed=0.6)
    assert get_step_names(model) == {"weights": "nuts"}
    theta = sample(model).posterior["theta"].values[..., 0]
    prior = flatten_draws(lq.sample_spatial_median(x, draws=50_000, random_seed=0))[:, 0]
    expected = np.average(prior, weights=stats.norm(0.6, 0.3).pdf(prior))
    assert abs(theta.mean() - expected) < 4 * az.mcse(theta) < abs(prior.mean() - expected) / 4


@pytest.mark.parametrize(
    "add, expected",
    [
        (lambda m: pm.Potential("tilt", m["weights"][0]), {"weights"}),
        (lambda m: pm.Normal("child", m["prior_share"]), {"prior_share", "child"}),
        (lambda m: pm.Normal("unrelated"), {"unrelated"}),
    ],
)
def test_only_variables_that_nothing_depends_on_are_drawn_exactly(add, expected):
    with lq.models.spatial_median(SMALL, **PRIOR) as model:
        add(model)
    assert {name for name, step in get_step_names(model).items() if step != "exact"} == expected


def test_a_copy_of_the_model_is_judged_by_its_own_terms():
    model = lq.models.spatial_median(SMALL, **PRIOR)
    copy = model.copy()
    for derived in (copy, pm.do(model, {"prior_share": 0.5})):
        assert set(get_step_names(derived).values()) == {"exact"}
    with copy:
        pm.Potential("tilt", copy["weights"][0])
    assert get_step_names(copy)["weights"] == "nuts"
    assert get_step_names(model)["weights"] == "exact"


def test_a_variable_of_another_model_keeps_its_step():
    with pm.Model() as model:
        pm.Dirichlet("weights", np.ones(3))
    assert get_step_names(model) == {"weights": "nuts"}


@pytest.mark.parametrize("start_method", ["spawn", "forkserver"])
def test_several_cores_start_no_process_that_would_rerun_a_script(start_method, monkeypatch):
    def fail(process):
        raise AssertionError("A worker process was started.")

    monkeypatch.setattr(multiprocessing.process.BaseProcess, "start", fail)
    model = lq.models.spatial_median(SMALL, **PRIOR)
    copy = cloudpickle.loads(cloudpickle.dumps(model))
    idata = sample(copy, draws=20, cores=2, mp_ctx=start_method)
    assert_array_equal(flatten_draws(idata), flatten_draws(sample(model, draws=20)))


def test_one_distinct_row_is_its_own_median():
    assert_allclose(
        flatten_draws(sample(lq.models.spatial_median([[1, 2]], counts=[5]), draws=2)), [[1, 2]] * 4
    )


def test_the_model_has_a_graph():
    source = pm.model_to_graphviz(lq.models.spatial_median(SMALL, **PRIOR)).source
    assert "weights -> theta" in source and "base_atoms -> theta" in source


def test_more_weights_than_a_trace_can_hold_are_rejected():
    with pytest.raises(ValueError, match=r"limit of 100,000\. sample_spatial_median"):
        lq.models.spatial_median(np.zeros((100_001, 2)))


def test_clusters_and_survey_weights_give_the_samplers_posterior():
    x = IRIS.iloc[:90, :2].assign(plot=np.arange(90) // 3, w=1 + np.arange(90) % 4)
    options = PRIOR | {"cluster": "plot", "weights": "w", "concentration": 30}
    idata = sample(lq.models.spatial_median(x, **options))
    direct = lq.sample_spatial_median(x, random_seed=0, **options)
    assert idata.posterior["weights"].sizes["cluster"] == 30
    assert (
        stats.ks_2samp(flatten_draws(idata).round(6), flatten_draws(direct).round(6)).pvalue.min()
        > FALSE_ALARM
    )


def test_few_clusters_are_rejected():
    with pytest.raises(lq.InsufficientDataError, match=r"number of clusters is 3\.0"):
        lq.models.spatial_median(IRIS, cluster=IRIS.index)
    cluster = np.arange(150) % 8
    with pm.Model(), pytest.raises(lq.InsufficientDataError, match=r"8\.0.*sample_spatial_median"):
        lq.dirichlet_process_posterior(IRIS, cluster=cluster)
    assert np.isfinite(
        flatten_draws(lq.sample_spatial_median(IRIS, cluster=cluster, draws=5))
    ).all()
    assert lq.BootstrapPosterior(IRIS["sepal_width"], cluster=cluster).is_supported


def test_one_column_keeps_all_its_rows_in_an_affine_model():
    x = lq.datasets.darwin()
    idata = sample(lq.models.spatial_median(x, p=3, affine=True), chains=4)
    assert idata.posterior["weights"].sizes["row"] == 15
    assert lq.check_marginal(idata, lq.ExactQuantilePosterior(x)).verdict == "agrees"


def test_two_models_under_one_seed_are_independent():
    a, b = (sample(lq.models.spatial_median(SMALL + shift)) for shift in (0, 1))
    assert stats.pearsonr(flatten_draws(a)[:, 0], flatten_draws(b)[:, 0]).pvalue > FALSE_ALARM


def test_the_model_follows_the_users_data():
    with pm.Model() as model:
        lq.models.spatial_median(pm.Data("x", SMALL.values), affine=True, name="m")
        new = IRIS.values[100:, :2] * 100
        pm.set_data({"x": new})
    direct = lq.sample_spatial_median(new, affine=True, random_seed=0)
    theta = flatten_draws(sample(model), "m::theta")
    assert stats.ks_2samp(theta.round(6), flatten_draws(direct).round(6)).pvalue.min() > FALSE_ALARM


@pytest.mark.parametrize(
    "name, value", [("counts", np.arange(8.0)), ("weights", np.ones(8)), ("u", np.eye(2) / 9)]
)
def test_data_that_shaped_the_model_may_not_change(name, value):
    with pm.Model():
        model = lq.models.spatial_median(SMALL.values, **{name: pm.Data("data", value)})
        assert np.isfinite(pm.draw(model["theta"], mode="FAST_COMPILE")).all()
        pm.set_data({"data": 2 * value})
    with pytest.raises(ValueError, match=f"{name} has changed"):
        pm.draw(model["theta"], mode="FAST_COMPILE")


def test_do_fixes_the_weights():
    weights = np.arange(1.0, 9) / 36
    fixed = pm.do(lq.models.spatial_median(SMALL), {"weights": weights})
    theta = fixed["theta"].eval(mode="FAST_COMPILE")
    assert_allclose(theta, lq.spatial_median(SMALL, weights=weights))


def test_nested_models_may_have_different_columns():
    with pm.Model() as model:
        lq.models.spatial_median(SMALL, name="a")
        lq.models.spatial_median(IRIS, name="b")
        lq.models.dp_mixture(SMALL, name="c")
    dims = model.named_vars_to_dims
    assert [dims[f"{name}::theta"][0] for name in "abc"] == ["feature", "b::feature", "feature"]
