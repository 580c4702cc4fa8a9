import numpy as np
import pymc as pm
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import lqspherical as lq

X = lq.datasets.darwin()
EXACT = lq.MarginalPosterior(X)
STUDENT = stats.t(14, X.mean(), X.sem())


def normal_fit(mean, log_tau):
    noise = np.random.default_rng(0).normal(size=(2, 4, 25_000))
    return {"mu": mean + 10 * noise[0], "tau": np.exp(log_tau + noise[1])}


def test_the_curve_is_students_t_and_the_lines_are_each_fits_own_draws():
    cases = {"_a": (20, 0), r"$\no$": (60, 5)}
    left, right = lq.plots.plot_theorem({k: normal_fit(*v) for k, v in cases.items()}, EXACT)
    mu, density = left.collections[0].get_paths()[0].vertices.T
    assert_allclose(density[density > 0], STUDENT.pdf(mu[density > 0]))
    for location, scale, (mean, log_tau) in zip(
        left.lines, right.lines, cases.values(), strict=True
    ):
        mu, density = location.get_data()
        assert_allclose(density, stats.norm.pdf(mu, mean, 10), atol=0.003)
        tau, density = scale.get_data()
        assert_allclose(density, stats.norm.pdf(np.log(tau), log_tau), atol=0.03)
    left.figure.canvas.draw()
    assert [text.get_text() for text in right.get_legend().texts] == ["_a", r"\$\no\$"]


def test_draws_from_nuts_lie_on_the_curve():
    with lq.models.location(X, g=lq.generators.StudentT(3)):
        fit = pm.sample(10_000, chains=2, cores=1, random_seed=0, quiet=True)
    mu, density = lq.plots.plot_theorem({"t": fit}, EXACT)[0].lines[0].get_data()
    assert_allclose(density, STUDENT.pdf(mu), atol=0.005)


def test_a_coefficient_is_found_by_name_in_any_order():
    exact = lq.MarginalPosterior("stack_loss ~ air_flow", lq.datasets.stackloss())
    draws = exact.sample(random_seed=1).posterior.to_dataset().isel(coef=[1, 0])
    fit = draws.assign(tau=np.exp(draws.beta.sum("coef") / 10))
    left, _ = lq.plots.plot_theorem({"a": fit}, exact, coef="air_flow")
    slope, density = left.lines[0].get_data()
    assert np.average(slope, weights=density) == pytest.approx(exact.mean()["air_flow"], abs=0.01)
    assert left.get_xlabel() == "coefficient of air_flow"


@pytest.mark.parametrize(
    ("fits", "message"),
    [
        ({}, "fits must be a dict"),
        (EXACT.sample(10), "fits must be a dict"),
        ({"a": EXACT.sample(10)}, r"fits\['a'\] needs a positive variable 'tau'"),
        ({"a": {"tau": np.ones((2, 9))}}, "no variable 'mu'"),
    ],
)
def test_bad_fits_are_named(fits, message):
    with pytest.raises(ValueError, match=message):
        lq.plots.plot_theorem(fits, EXACT)


@pytest.mark.parametrize("spread", [0.01, 0.15, 0.5, 3])
def test_the_scales_axis_has_labels_that_do_not_overlap(spread):
    fit = normal_fit(20, 0)
    _, right = lq.plots.plot_theorem({"a": fit | {"tau": 0.04 * fit["tau"] ** spread}}, EXACT)
    right.figure.canvas.draw()
    low, high = right.get_xlim()
    shown = [x for x in right.get_xticklabels(which="both") if low <= x.get_position()[0] <= high]
    boxes = [label.get_window_extent() for label in shown if label.get_text()]
    assert len(boxes) >= 2
    assert all(box.count_overlaps(boxes) == 1 for box in boxes)
