from functools import partial

import pytest
import xarray as xr
from helpers import STACKLOSS, sample

import lqspherical as lq

FORMULA = "stack_loss ~ air_flow"
DATA = STACKLOSS[1]
FUNCTIONS = [
    lq.pointwise_log_likelihood,
    lq.replicate,
    lq.residuals,
    lq.residual_sd,
    lq.fitted,
    partial(lq.predict, X_new=DATA),
]
MISMATCHES = [
    (FORMULA, DATA, 2, "is of q=1, but the model has q=2"),
    ("stack_loss ~ water_temp", DATA, 1, "another design"),
    ("stack_loss ~ air_flow + water_temp", DATA, 1, "another design"),
    (FORMULA, DATA.assign(air_flow=DATA.air_flow / 10), 1, "another design"),
    ("np.log(stack_loss) ~ air_flow", DATA, 1, "other data"),
    (FORMULA, DATA[1:], 1, "other data"),
]


@pytest.fixture(scope="module")
def trees(tmp_path_factory):
    path = tmp_path_factory.mktemp("trees") / "ours.nc"
    lq.MarginalPosterior(FORMULA, DATA, q=1).sample(10, random_seed=1).to_netcdf(path)
    sampled = sample(lq.models.regression(FORMULA, DATA, q=1), draws=10, tune=10, chains=1)
    return xr.open_datatree(path).load(), sampled


@pytest.mark.parametrize("build", [lq.MarginalPosterior, lq.models.regression])
@pytest.mark.parametrize(("formula", "data", "q", "cause"), MISMATCHES)
def test_draws_of_another_q_design_or_data_are_rejected(trees, build, formula, data, q, cause):
    other = build(formula, data, q=q)
    for idata in trees:
        for function in FUNCTIONS:
            with pytest.raises(ValueError, match=cause):
                function(idata, other)


def test_draws_are_accepted_by_every_form_of_their_model(trees):
    X = DATA[["air_flow"]].assign(Intercept=1)
    for idata in trees:
        first, *others = (
            lq.pointwise_log_likelihood(idata, model).log_likelihood["y"]
            for model in (
                lq.MarginalPosterior(FORMULA, DATA, q=1),
                lq.models.regression(FORMULA, DATA, q=1, g=lq.generators.StudentT(3)),
                lq.models.regression(DATA.stack_loss, X, q=1, collapsed=True),
            )
        )
        for other in others:
            xr.testing.assert_allclose(first, other)


def test_draws_with_random_and_fixed_q_are_not_interchangeable(trees):
    fit = lq.QPosterior(FORMULA, DATA, q=[1, 2])
    with pytest.raises(ValueError, match="has a variable q"):
        lq.predict(fit.sample(10), lq.models.regression(FORMULA, DATA), DATA)
    with pytest.raises(ValueError, match="no draws of the model's variable 'q'"):
        lq.pointwise_log_likelihood(trees[0], fit)


def test_a_model_with_other_errors_is_rejected(trees):
    with pytest.raises(ValueError, match="another model, which has no level"):
        lq.predict(trees[0], lq.models.asymmetric(FORMULA, DATA, level=0.9), DATA)
    low = {
        "posterior": trees[0].posterior.to_dataset(),
        "constant_data": xr.Dataset({"level": 0.1}),
    }
    with pytest.raises(ValueError, match=r"is of level=0\.1, but the model has level=0\.9"):
        lq.predict(xr.DataTree.from_dict(low), lq.models.asymmetric(FORMULA, DATA, level=0.9), DATA)
    bootstrap = lq.BootstrapPosterior(FORMULA, DATA)
    for idata, source in [(trees[0], bootstrap), (trees[0], lq.models.quantile(FORMULA, DATA))]:
        with pytest.raises(ValueError, match="needs a distribution for the errors"):
            lq.predict(idata, source, DATA)


def test_the_scale_is_not_recovered_under_another_q(trees):
    for idata in trees:
        with pytest.raises(ValueError, match="is of q=1, but the model has q=2"):
            lq.recover_scale(idata, lq.models.regression(FORMULA, DATA))


def test_fitted_rejects_draws_of_another_level_or_method(trees):
    low = lq.BootstrapPosterior(FORMULA, DATA, level=0.4).sample(5)
    for build in (lq.BootstrapPosterior, lq.models.quantile):
        assert len(lq.fitted(low, build(FORMULA, DATA, level=0.4))) == len(DATA)
        with pytest.raises(ValueError, match=r"is of level=0\.4, but the model has level=0\.6"):
            lq.fitted(low, build(FORMULA, DATA, level=0.6))
        for idata, other in [
            (low, build(FORMULA, DATA, level=[0.4, 0.6])),
            (low, lq.MarginalPosterior(FORMULA, DATA, q=1)),
            (trees[0], build(FORMULA, DATA)),
        ]:
            with pytest.raises(ValueError, match="another model"):
                lq.fitted(idata, other)
    with pytest.raises(ValueError, match="has no rho"):
        lq.fitted(trees[0], lq.models.ar1(FORMULA, DATA, q=1))
