"""Ties that were not declared raise an error, whose remedy works."""

import re

import numpy as np
import pandas as pd
import pymc as pm
import pytest
from helpers import DARWIN, STACKLOSS, Z
from interval_oracle import SURVEY, simulate_rounded_line
from scipy import stats

import lqspherical as lq


def simulate_laplace(row_count, step):
    """Laplace errors of sd 1 about 0.3 steps."""
    values = 0.3 * step + np.random.default_rng(0).laplace(0, 0.5**0.5, row_count)
    return step * np.rint(values / step)


def read_remedy(error):
    """The keyword arguments that a ``TiedDataError`` tells the user to pass."""
    return eval(f"dict({re.search(r'Pass (.*); or', str(error.value))[1]})")


@pytest.mark.parametrize(
    ("row_count", "step", "q"), [(200, 0.5, 1), (2000, 0.25, 1), (200, 1, 1.5), (200, 0.25, 0.5)]
)
def test_harmful_rounding_is_rejected_with_its_step(row_count, step, q):
    x = simulate_laplace(row_count, step)
    with pytest.raises(lq.TiedDataError) as error:
        lq.MarginalPosterior(x, q=q)
    assert read_remedy(error) == {"resolution": step}
    assert lq.MarginalPosterior(x, q=q, resolution=step).method == "Monte Carlo"
    assert lq.MarginalPosterior(x, q=q, resolution=0).method != "Monte Carlo"


@pytest.mark.parametrize(
    ("row_count", "step", "q"), [(66, 0.2, 1), (2000, 0.02, 1), (200, 0.25, 1.5), (200, 0.25, 4)]
)
def test_fine_rounding_is_accepted(row_count, step, q):
    x = simulate_laplace(row_count, step)
    assert lq.MarginalPosterior(x, q=q).design.bounds is None


@pytest.mark.parametrize("q", [0.5, 1, 1.5, 4, np.inf])
@pytest.mark.parametrize("data", [(DARWIN,), (lq.datasets.newcomb(),), STACKLOSS])
def test_the_classic_data_are_accepted(data, q):
    assert lq.MarginalPosterior(*data, q=q).design.bounds is None


def test_q_2_is_least_squares_whatever_the_ties():
    groups = SURVEY["answer"].reshape(2, -1)
    expected = stats.ttest_ind(groups[1], groups[0]).confidence_interval()
    interval = lq.MarginalPosterior("answer ~ group", SURVEY).interval().loc["group[T.b]"]
    np.testing.assert_allclose(interval, expected)


@pytest.mark.parametrize(
    "build",
    [
        lambda: lq.QPosterior("answer ~ group", SURVEY),
        lambda: lq.QPosterior("answer ~ group", SURVEY, q=pm.Pareto.dist(alpha=1, m=1)),
        lambda: lq.QPosterior("answer ~ group", SURVEY, q=[0.5, 1]),
        lambda: lq.MarginalPosterior("np.log(answer) ~ group", SURVEY, q=1),
        lambda: lq.MarginalPosterior("answer ~ group", SURVEY, q=1, censor_limits=(1, 5)),
        lambda: lq.MarginalPosterior("np.sqrt(answer - 1) ~ group", SURVEY, q=1),
        lambda: lq.models.regression("answer ~ group", SURVEY, q=1),
        lambda: lq.models.location(SURVEY["answer"], q=pm.Uniform.dist(0.5, 1)),
    ],
)
def test_every_entry_point_rejects_the_survey(build):
    with pytest.raises(lq.TiedDataError, match="resolution=1;"):
        build()


def test_a_covariate_protects_only_if_it_spreads_the_fit_over_the_cells():
    data = pd.DataFrame(simulate_rounded_line(400, 1))
    assert lq.MarginalPosterior("y ~ x", data, q=1).design.bounds is None
    data["y"] = simulate_laplace(400, 1)
    with pytest.raises(lq.TiedDataError):
        lq.MarginalPosterior("y ~ x", data, q=1)


def test_a_pile_up_is_rejected_with_its_limit():
    rng = np.random.default_rng(0)
    x = rng.normal(size=300)
    latent = x + rng.laplace(size=300)
    data = {"x": x, "y": np.maximum(latent, 0)}
    with pytest.raises(lq.TiedDataError, match="piles up at the limit 0") as error:
        lq.MarginalPosterior("y ~ x", data, q=1)
    lower, upper = (
        lq.MarginalPosterior("y ~ x", data, q=1, **read_remedy(error)).interval().loc["x"]
    )
    assert lower < 1 < upper

    # Censoring 2% of a sample does not move its median.
    assert lq.MarginalPosterior(np.maximum(latent, np.sort(latent)[6]), q=1).design.bounds is None


def test_cells_that_do_not_adjoin_are_rejected_below_q_1():
    with pytest.raises(lq.MultimodalPosteriorError, match="Pass resolution=1, or use q >= 1"):
        lq.MarginalPosterior("answer ~ group", SURVEY, q=0.5, resolution=0.01)
    fit = lq.MarginalPosterior("answer ~ group", SURVEY, q=1, resolution=0.01)
    exact = lq.MarginalPosterior("answer ~ group", SURVEY, q=1, resolution=0)
    np.testing.assert_allclose(fit.mean(), exact.mean(), atol=0.01)


@pytest.mark.parametrize("q", [1, 2])
def test_censored_data_need_their_step_at_every_q(q):
    rng = np.random.default_rng(0)
    group = np.arange(2000) % 2
    errors = rng.laplace(0, 1.5, 2000) if q == 1 else rng.normal(0, 2, 2000)
    data = {"y": np.maximum(np.rint(-0.3 + 0.5 * group + errors), 0), "group": group}
    with pytest.raises(lq.TiedDataError) as error:
        lq.MarginalPosterior("y ~ group", data, q=q, censor_limits=(0, None))
    fit = lq.MarginalPosterior(
        "y ~ group", data, q=q, censor_limits=(0, None), **read_remedy(error)
    )
    assert abs(fit.mean()["Intercept"] + 0.3) < Z * fit.std()["Intercept"]
