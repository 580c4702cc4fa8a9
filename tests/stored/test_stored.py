"""Results that earlier versions stored as netCDF keep working.

The script write.py in each directory says how its files were made.
"""

from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pymc as pm
import pytest
import xarray as xr
from helpers import DARWIN, STACKLOSS, Z, assert_agrees

import lqspherical as lq
from lqspherical.data.reference import Reference

DIRECTORY = Path(__file__).parent
FORMULA = "stack_loss ~ air_flow"
DATA = STACKLOSS[1]
INCOMPLETE = DATA.assign(stack_loss=DATA["stack_loss"].mask(DATA.index == 4))
ENGEL = ("foodexp ~ income", lq.datasets.engel())
IRIS = lq.datasets.iris()
SETOSA = IRIS.iloc[:50, :4]
FLOWS = pd.DataFrame({"air_flow": [55, 75]})
YEARS = pd.DataFrame({"year": [1905, 1906]})
Q_PRIOR = pm.Uniform.dist(1, 3)
STUDENT = lq.generators.StudentT(3)
SAMPLE_DIMS = ("chain", "draw")

#: For each file of a model's draws: the function that builds the model, and the predicted rows.
MODELS = {
    "location": (lambda: lq.models.location(DARWIN, q=1, g=STUDENT), None),
    "regression": (lambda: lq.models.regression(FORMULA, DATA, q=1.5), FLOWS),
    "missing_and_random_q": (lambda: lq.models.regression(FORMULA, INCOMPLETE, q=Q_PRIOR), FLOWS),
    "ar1": (lambda: lq.models.ar1("level ~ year", lq.datasets.huron()[:30]), YEARS),
    "asymmetric": (lambda: lq.models.asymmetric(FORMULA, DATA, level=0.75), FLOWS),
    "heteroscedastic": (lambda: lq.models.heteroscedastic(FORMULA, DATA, "~ air_flow"), FLOWS),
    "independent_t": (lambda: lq.models.independent_t(FORMULA, DATA), FLOWS),
}
MODELS["quantile"] = MODELS["asymmetric"]  # its name in format 1
#: For each file that the check applies to: the function that builds the reference, and options.
REFERENCES = {
    "location": (lambda: lq.MarginalPosterior(DARWIN, q=1), {"g": STUDENT}),
    "regression": (lambda: lq.MarginalPosterior(FORMULA, DATA, q=1.5), {}),
    "missing_and_random_q": (lambda: lq.QPosterior(FORMULA, INCOMPLETE, q=Q_PRIOR), {}),
    "marginal": (lambda: lq.MarginalPosterior(FORMULA, INCOMPLETE, q=1), {}),
    "q_posterior": (lambda: lq.QPosterior(DARWIN, q=Q_PRIOR), {}),
    "median": (lambda: lq.ExactQuantilePosterior(SETOSA), {}),
    **{x: (MODELS[x][0], {}) for x in ("ar1", "asymmetric", "quantile", "heteroscedastic")},
}


def list_files(names=None):
    paths = sorted(DIRECTORY.glob("format_*/*.nc"))
    return [f"{path.parent.name}/{path.stem}" for path in paths if not names or path.stem in names]


def load_tree(file):
    with xr.open_datatree(DIRECTORY / f"{file}.nc") as tree:
        return tree.load()


def build_reference(idata):
    """Return new draws as the reference of a check."""
    reference = Reference(idata.posterior.to_dataset())
    return SimpleNamespace(as_reference=lambda size, rng: reference)


def assert_same_distribution(old, new):
    """The old draws fall below the new ones' quartiles as often as they should."""
    count = old.sizes["chain"] * old.sizes["draw"]
    for p in (0.25, 0.75):
        fraction = (old < new.quantile(p, SAMPLE_DIMS)).mean(SAMPLE_DIMS)
        assert np.all(np.abs(fraction - p) < Z * np.sqrt(2 * p * (1 - p) / count))


@pytest.mark.parametrize("file", list_files())
def test_the_summary_has_the_quantiles_of_the_stored_draws(file):
    tree = load_tree(file)
    group = tree["predictions" if "predictions" in tree.children else "posterior"]
    name = next(x for x in ("beta", "theta", "mu", "y", "x") if x in group)
    limits = group[name].quantile([0.5, 0.05, 0.95], SAMPLE_DIMS).to_numpy().reshape(3, -1)
    table = lq.summary(tree, 0.9, var_names=name)
    np.testing.assert_allclose(table[["median", "lower", "upper"]].T, limits)
    assert set(table.index) <= set(lq.summary(tree).index)


@pytest.mark.parametrize("version", ["format_1", "format_2"])
def test_the_names_of_stored_variables_imply_their_roles(version):
    table = lq.summary(load_tree(f"{version}/missing_and_random_q"))
    assert table["mean"].isna().to_dict() == {"Intercept": False, "air_flow": False, "q": True}
    assert lq.summary(load_tree(f"{version}/q_posterior"))["sd"].isna().tolist() == [False, True]


@pytest.mark.parametrize("file", list_files(MODELS))
def test_stored_draws_give_the_stored_log_likelihood_and_predictions(file):
    build_model, new_rows = MODELS[Path(file).name]
    model = build_model()
    tree = load_tree(file)
    expected = load_tree(f"{file}_pointwise")
    [(name, terms)] = expected.log_likelihood.data_vars.items()
    actual = lq.pointwise_log_likelihood(tree, model).log_likelihood[name]
    xr.testing.assert_allclose(actual.sel(draw=terms["draw"]), terms)
    predictions = lq.predict(tree, model, new_rows, random_seed=1).predictions
    assert_same_distribution(expected.predictions[name], predictions[name])


@pytest.mark.parametrize("name", REFERENCES)
def test_stored_draws_pass_the_check(name):
    build, options = REFERENCES[name]
    reference = build()
    files = list_files([name])
    assert files
    for file in files:
        assert_agrees(load_tree(file), reference, **options)


@pytest.mark.parametrize("file", list_files(["marginal"]))
@pytest.mark.parametrize("build", [lq.models.regression, lq.MarginalPosterior])
def test_stored_draws_of_a_posterior_predict_as_they_did(file, build):
    tree = lq.predict(load_tree(file), build(FORMULA, INCOMPLETE, q=1), FLOWS, random_seed=1)
    expected = load_tree(f"{file}_predictions")
    assert_same_distribution(expected.predictions["y"], tree.predictions["y"])


@pytest.mark.parametrize("file", list_files(["median"]))
def test_a_stored_median_has_an_ellipsoid_around_its_estimate(file):
    ellipsoid = lq.credible_ellipsoid(load_tree(file))
    assert ellipsoid.contains(SETOSA.median()) and not ellipsoid.contains(SETOSA.max())


def test_stored_medians_by_group_are_compared():
    tree = load_tree("format_2/median_by_group")
    theta = tree.posterior["theta"].sel(feature="petal_length")
    difference = theta.isel({theta.dims[2]: 2}) - theta.isel({theta.dims[2]: 1})
    table = lq.contrast(tree, "theta[virginica, petal_length] - theta[versicolor, petal_length]")
    assert table["median"].item() == pytest.approx(difference.median().item())
    assert_agrees(
        tree, build_reference(lq.sample_spatial_median(IRIS, by="species", random_seed=2))
    )


@pytest.mark.parametrize(
    ("file", "build", "level"),
    [
        ("bootstrap", lq.BootstrapPosterior, [0.25, 0.75]),
        ("bootstrap", lq.models.quantile, [0.25, 0.75]),
        ("quantile_model", lq.models.quantile, 0.75),
        ("quantile_model", lq.BootstrapPosterior, 0.75),
    ],
)
def test_stored_bootstrap_draws_give_fitted_values_and_effects(file, build, level):
    tree = load_tree(f"format_2/{file}")
    model = build(*ENGEL, level=level)
    beta = tree.posterior["beta"]
    slope = beta.sel(coef="income")
    line = beta.sel(coef="Intercept") + 800 * slope
    fitted = lq.fitted(tree, model, {"income": [800]})
    np.testing.assert_allclose(fitted["median"], line.median(SAMPLE_DIMS))
    effects = lq.estimate_effects(tree, model, "income")
    np.testing.assert_allclose(effects["mean"], slope.mean(SAMPLE_DIMS))


def test_stored_bootstrap_draws_pass_the_check():
    reference = lq.BootstrapPosterior(*ENGEL, level=[0.25, 0.75]).sample(random_seed=2)
    assert_agrees(load_tree("format_2/bootstrap"), build_reference(reference))


def test_a_stored_mixture_passes_the_truncation_check():
    tree = load_tree("format_2/dp_mixture")
    last_weight = tree.posterior["weights"].isel(kernel=-1).mean().item()
    assert lq.check_truncation(tree) == pytest.approx(last_weight)
