import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pymc as pm
import pytest
from helpers import DARWIN, Z
from scipy import special, stats

from lqspherical import MarginalPosterior

_RNG = np.random.default_rng(0)
TABLE = pd.DataFrame({"a": _RNG.normal(size=12), "b": _RNG.normal(size=12)})
TABLE["y"] = 50 + TABLE["a"] + _RNG.normal(size=12)
TABLE["twice"] = 2 * TABLE["a"]


@pytest.mark.parametrize("formula", ["y ~ a", "y ~ a + b"])
@pytest.mark.parametrize(
    ("prior", "distribution"),
    [
        (pm.Normal.dist(0, 0.3), stats.norm(0, 0.3)),
        (pm.Uniform.dist(-1, 0.5), stats.uniform(-1, 1.5)),
    ],
)
def test_coefficients_that_a_dict_leaves_out_are_flat(formula, prior, distribution):
    """At q=2 the flat posterior of one coefficient is a Student t, which its prior multiplies."""
    flat, fit = (MarginalPosterior(formula, TABLE, prior=p) for p in (None, {"a": prior}))
    df = 12 - len(flat.mean())
    margin = stats.t(df, flat.mean()["a"], flat.std()["a"] * np.sqrt((df - 2) / df))
    grid = distribution.ppf((np.arange(200_000) + 0.5) / 200_000)
    tolerance = 1e-4 if formula == "y ~ a" else Z * 0.01  # quadrature, or Monte Carlo
    mean = special.softmax(margin.logpdf(grid)) @ grid
    assert abs(fit.mean()["a"] - mean) < tolerance * fit.std()["a"]
    evidence = flat.log_evidence() + np.log(margin.pdf(grid).mean())
    assert abs(fit.log_evidence() - evidence) < tolerance


def test_a_prior_on_one_of_two_collinear_columns_is_its_posterior():
    fit = MarginalPosterior("y ~ a + twice", TABLE, prior={"twice": pm.Normal.dist(3, 2)})
    assert abs(fit.mean()["twice"] - 3) < Z * 0.01 * 2
    assert abs(fit.std()["twice"] - 2) < Z * 0.01 * 2


def test_flat_coefficients_must_not_be_collinear_among_themselves():
    with pytest.raises(ValueError, match=r"collinear.*'twice'"):
        MarginalPosterior("y ~ a + b + twice", TABLE, prior={"b": pm.Normal.dist()})


def test_only_flat_coefficients_use_up_the_moments():
    prior = {"a": pm.Normal.dist()}
    with pytest.raises(ValueError, match="too heavy for a mean"):
        MarginalPosterior("y ~ 0 + b", TABLE[:2]).mean()
    assert np.isinf(MarginalPosterior("y ~ a", TABLE[:3], prior=prior).std()["Intercept"])
    assert np.isfinite(MarginalPosterior("y ~ a", TABLE[:4], prior=prior).std()).all()


@pytest.mark.parametrize("prior", [{}, {"mu": None}, pm.Flat.dist(), {"mu": pm.Flat.dist()}])
def test_every_spelling_of_a_flat_prior_gives_the_closed_form(prior):
    assert MarginalPosterior(DARWIN, prior=prior).method == "closed form"


def test_a_dict_names_the_entry_that_is_wrong():
    with pytest.raises(ValueError, match=r"prior names 'A'.*'Intercept', 'a'"):
        MarginalPosterior("y ~ a", TABLE, prior={"A": pm.Normal.dist()})
    with pytest.raises(TypeError, match=r"prior\['a'\] must be an unnamed"):
        MarginalPosterior("y ~ a", TABLE, prior={"a": 3})


def test_one_posterior_with_a_prior_serves_four_threads():
    fit = MarginalPosterior(DARWIN, q=1.5, prior=pm.Normal.dist(0, 30))
    points = [np.linspace(-50, 50, 1000 + 37 * k) for k in range(200)]
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(fit.logpdf, points))
    for x, result in zip(points, results, strict=True):
        np.testing.assert_array_equal(result, fit.logpdf(x))


def test_a_posterior_with_a_prior_can_be_pickled_after_use():
    fit = MarginalPosterior([1, 2, 4, 8], q=1, prior=pm.Normal.dist(0, 3))
    density = fit.pdf(2)
    assert pickle.loads(pickle.dumps(fit)).pdf(2) == density
