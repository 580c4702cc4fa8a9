"""Requests past a limit raise before any sampling, and the remedies that they name work."""

import numpy as np
import pymc as pm
import pytest

import lqspherical as lq
from lqspherical.exceptions import LimitExceededError
from lqspherical.marginal import chains, target


def simulate_regression(n, d):
    rng = np.random.default_rng(0)
    return rng.normal(size=n), rng.normal(size=(n, d))


@pytest.fixture
def forbid_computation(monkeypatch):
    def fail(*args, **kwargs):
        pytest.fail("The computation started.")

    monkeypatch.setattr(chains, "SMCSampler", fail)
    monkeypatch.setattr(target, "find_local_modes", fail)


@pytest.mark.usefixtures("forbid_computation")
@pytest.mark.parametrize(
    ("posterior", "q", "d", "remedy"),
    [
        (lq.MarginalPosterior, 5, 61, r"MarginalPosterior\(\.\.\., q=4\)"),
        (lq.MarginalPosterior, 0.5, 61, r"MarginalPosterior\(\.\.\., q=1\)"),
        (lq.QPosterior, None, 61, r"q=pm\.Uniform\.dist\(1, 4\)"),
        (lq.QPosterior, [1, 2, 5], 61, r"MarginalPosterior\(\.\.\., q=4\)"),
        (lq.MarginalPosterior, 1, 301, r"models\.regression"),
        (lq.MarginalPosterior, 0.1, 2, r"Use q=0\.25"),
    ],
)
def test_a_limit_raises_before_any_computation(posterior, q, d, remedy):
    with pytest.raises(LimitExceededError, match=remedy):
        posterior(*simulate_regression(400, d), q=q).summary()


@pytest.mark.parametrize(
    ("posterior", "q"), [(lq.MarginalPosterior, 4), (lq.QPosterior, pm.Uniform.dist(1, 4))]
)
def test_the_remedies_for_61_coefficients_work(posterior, q):
    fit = posterior(*simulate_regression(200, 61), q=q)
    draws = fit.sample(64, random_seed=1).posterior["beta"]
    assert np.abs(draws.mean(["chain", "draw"]) / draws.std(["chain", "draw"])).max() < 5


def test_the_remedy_for_301_coefficients_works():
    y, X = simulate_regression(400, 301)
    model = lq.models.regression(y, X, q=1)
    options = {"chains": 1, "random_seed": 1, "quiet": True, "compute_convergence_checks": False}
    idata = pm.sample(5, tune=5, model=model, **options)
    assert np.isfinite(idata.posterior["beta"]).all()


def test_the_search_for_the_mode_has_a_limit():
    fit = lq.MarginalPosterior(*simulate_regression(200, 5), q=0.5)
    with pytest.raises(LimitExceededError, match=r"search of all C\(200, 5\).*mean\(\)"):
        fit.mode()
    assert np.abs(fit.mean() / fit.std()).max() < 5
