import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from helpers import ALPHA, DARWIN, Z, assert_quantiles, draw, logp, sample
from hypothesis import given
from hypothesis import strategies as st
from pymc.distributions.distribution import support_point
from pymc.distributions.shape_utils import change_dist_size
from scipy import integrate, stats

import lqspherical as lq
from lqspherical.generators import (
    Contaminated,
    FromLogG,
    FromRadius,
    Independent,
    Kotz,
    PearsonII,
    StudentT,
)
from lqspherical.numerics.graphs import NUMPY_MODE, as_float, evaluate

GENERATORS = [
    Independent(),
    StudentT(9),
    Kotz(2, 1.5),
    PearsonII(2),
    Contaminated(0.2, 3),
    FromRadius(pm.LogNormal.dist(0, 0.4)),
    FromLogG(lambda r: -(r**1.5)),
]
every_generator = pytest.mark.parametrize("g", GENERATORS, ids=lambda g: type(g).__name__)
POINTS = np.array([[0.0, 0.0, 0.0], [0.3, -0.1, 0.0], [0.2, 0.45, -0.4], [3.0, -8.0, 1.0]])


def build_radius_grid():
    """Midpoints in log r, with cell edges at 1 and 3, where densities jump."""
    edges = np.unique(np.r_[np.linspace(-12, 16, 56_001).round(9), np.log(3)])
    return np.exp((edges[1:] + edges[:-1]) / 2), np.diff(np.exp(edges)), np.exp(edges[1:])


@every_generator
@pytest.mark.parametrize("q", [0.6, 2, 7, np.inf])
def test_density_integrates_to_one_over_the_plane(g, q):
    r, widths, _ = build_radius_grid()

    def norm(angle):
        return np.linalg.norm([np.cos(angle), np.sin(angle)], q)

    area = 8 * integrate.quad(lambda angle: norm(angle) ** -2 / 2, 0, np.pi / 4)[0]
    ray = np.outer(r, [np.cos(0.4), -np.sin(0.4)]) / norm(0.4)
    density = np.exp(logp(lq.LqSpherical.dist([1, 2], 4, q, g), [1, 2] + ray / 4))
    assert np.sum(density * 2 * area * r * widths) / 4**2 == pytest.approx(1, abs=1e-5)


@every_generator
@pytest.mark.parametrize("q", [0.6, 3, 1000, np.inf])
def test_draws_follow_the_density_and_the_moments(g, q):
    x = 2 * (draw(lq.LqSpherical.dist(5, 2, q, g, shape=(20_000, 3))) - 5)
    r, widths, edges = build_radius_grid()
    cdf = np.cumsum(np.exp(logp(lq.Radius.dist(3, q, g), r)) * widths)
    assert stats.kstest(lq.v_q(x, q), lambda r: np.interp(r, edges, cdf)).pvalue > ALPHA
    for orders in ([2, 0, 0], [2, 2, 0], [0, 0, 4], [1, 1, 0]):
        products = np.prod(x**orders, axis=1)
        error = np.sqrt(lq.moment(2 * np.array(orders), q, g) / len(x))
        assert abs(products.mean() - lq.moment(orders, q, g)) < Z * error


@pytest.mark.parametrize(
    ("q", "reference"),
    [
        (2, stats.norm(0, 0.5)),
        (1, stats.laplace(0, 1)),
        (np.inf, stats.uniform(-0.5, 1)),
        (0.3, stats.gennorm(0.3, 0, 2 ** (1 / 0.3) / 2)),
        (6, stats.gennorm(6, 0, 2 ** (1 / 6) / 2)),
    ],
)
def test_independent_generator_gives_the_classical_distributions(q, reference):
    expected = reference.logpdf(POINTS).sum(axis=1)
    np.testing.assert_allclose(
        logp(lq.LqSpherical.dist(np.zeros(3), 2, q), POINTS), expected, atol=1e-14
    )


def test_student_generator_at_q_2_is_the_multivariate_t():
    expected = logp(pm.MvStudentT.dist(nu=4, mu=np.zeros(3), scale=np.eye(3) / 4), POINTS)
    ours = lq.LqSpherical.dist(np.zeros(3), 2, 2, StudentT(4))
    np.testing.assert_allclose(logp(ours, POINTS), expected)


@pytest.mark.parametrize(
    "g", [FromRadius(pm.Gamma.dist(3, 0.5)), FromLogG(lambda r: 7 - r / 2), Kotz(0, 1)]
)
def test_other_statements_of_laplace_errors_give_the_same_density(g):
    expected = stats.laplace(0, 2).logpdf(POINTS).sum(axis=1)
    np.testing.assert_allclose(logp(lq.LqSpherical.dist(np.zeros(3), 1, 1, g), POINTS), expected)


@every_generator
def test_marginal_term_is_the_integral_over_tau(g):
    tau, widths, _ = build_radius_grid()
    x = np.array([1.0, -0.5, 0.25])
    joint = logp(lq.LqSpherical.dist(np.zeros(3), tau, 1.3, g), x)
    marginal = logp(lq.LqMarginal.dist(np.zeros(3), 1.3), x)
    assert np.log(np.sum(np.exp(joint) * widths / tau)) == pytest.approx(marginal, abs=1e-5)


@given(st.floats(-1, 4), st.floats(-12, 12), st.integers(0, 1000))
def test_marginal_term_matches_its_numpy_implementation_at_any_q_and_scale(log_q, log_scale, seed):
    q = 10**log_q
    x = np.random.default_rng(seed).standard_cauchy(6) * 10**log_scale
    expected = lq.log_c_q(6, q) - 6 * lq.log_v_q(x, q)
    assert logp(lq.LqMarginal.dist(0, q, shape=6), x) == pytest.approx(expected, abs=1e-9)


@pytest.mark.parametrize("q", [0.3, 1, 2, 60])
def test_gradients_are_right_and_finite_at_a_zero_residual(q):
    point = pt.dvector()
    dist = lq.LqSpherical.dist(point[0], point[1], point[2], StudentT(point[3]), shape=3)
    density = pm.logp(dist, [0.5, 2.0, -0.2])
    f = pm.compile([point], [density, pt.grad(density, point)], mode=NUMPY_MODE)
    assert np.isfinite(f([0.5, 1.2, q, 4])[1]).all()
    at = np.array([0.1, 1.2, q, 4])
    differences = [(f(at + step)[0] - f(at - step)[0]) / 2e-6 for step in 1e-6 * np.eye(4)]
    np.testing.assert_allclose(f(at)[1], differences, rtol=1e-5, atol=1e-6)


def test_batch_shapes_broadcast_and_resize():
    q = np.array([1, 2, np.inf])
    nu = np.array([[3.0], [8.0]])
    dist = lq.LqSpherical.dist(np.zeros(4), 2, q, StudentT(nu))
    values = draw(dist)
    assert values.shape == (2, 3, 4)
    for i, j in np.ndindex(2, 3):
        single = lq.LqSpherical.dist(np.zeros(4), 2, q[j], StudentT(nu[i, 0]))
        assert logp(dist, values)[i, j] == pytest.approx(logp(single, values[i, j]))
    assert draw(change_dist_size(dist, 5, expand=True)).shape == (5, 2, 3, 4)
    assert logp(lq.LqSpherical.dist(np.zeros(4), size=5), np.ones(4)).shape == (5,)


@every_generator
def test_support_point_has_finite_density(g):
    dist = lq.LqSpherical.dist(np.arange(3), [1, 50], 0.8, g)
    point = evaluate(support_point(dist))
    assert point.shape == (2, 3)
    assert np.all(logp(dist, point) > -20)


def test_prior_draws_take_dims_and_random_parameters():
    with pm.Model(coords={"group": ["a", "b"], "entry": range(3)}):
        nu = pm.Gamma("nu", 20, 2)
        q = pm.Uniform("q", 1, 3)
        lq.LqSpherical("x", q=q, g=StudentT(nu), dims=("group", "entry"))
        lq.LqSpherical("y", q=1, g=FromRadius(pm.Gamma.dist(nu, 1)), dims="entry")
        prior = pm.sample_prior_predictive(2000, random_seed=1).prior
    assert prior["x"].dims == ("chain", "draw", "group", "entry")
    scores = stats.gamma.cdf(lq.v_q(prior["y"], 1), prior["nu"])
    assert stats.kstest(scores.ravel(), "uniform").pvalue > ALPHA


def test_the_data_say_nothing_of_a_random_nu():
    with pm.Model() as model:
        g = StudentT(pm.Gamma("nu", 4, 1))
        mu = pm.Normal("mu", 0, 100)
        tau = lq.JeffreysScale("tau", errors=DARWIN.to_numpy() - mu, g=g)
        lq.LqSpherical("x", mu=mu, inv_scale=tau, g=g, observed=DARWIN)
    assert_quantiles(sample(model).posterior["nu"], stats.gamma(4).ppf)


@every_generator
@pytest.mark.parametrize("q", [0.5, 50, np.inf])
def test_sampler_coordinates_invert_and_carry_unit_mass(g, q):
    n = as_float(5)
    q = as_float(q)
    g = g.in_dimension(n)
    if isinstance(g, Contaminated):
        z = np.array([0.7, 2.0])
        log_r = g.from_sampler(as_float(z), n, q)
        assert evaluate(g.from_sampler(g.to_sampler(log_r, n, q), n, q)) == pytest.approx(
            evaluate(log_r), abs=1e-5
        )
        return
    z = np.linspace(-30, 30, 30_001)
    log_r = g.from_sampler(as_float(z), n, q)
    log_density = evaluate(g.log_g(log_r, n, q) + n * log_r + g.log_jacobian(as_float(z), n, q))
    assert np.trapezoid(np.exp(log_density), z) == pytest.approx(1, abs=1e-4)
    assert evaluate(g.to_sampler(log_r[15_400], n, q)) == pytest.approx(z[15_400], abs=1e-4)


@pytest.mark.parametrize("dist", [lq.JeffreysScale.dist(), lq.LqMarginal.dist(np.zeros(3))])
def test_improper_distributions_have_no_draws(dist):
    with pytest.raises(NotImplementedError, match="improper"):
        pm.draw(dist)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"tau": 1}, "inv_scale=, not tau="),
        ({"q": 0}, "q must be positive"),
        ({"inv_scale": -1}, "inv_scale must lie"),
        ({"inv_scale": np.ones(3)}, "one value for each vector"),
        ({"mu": np.zeros(2)}, "mu has shape"),
        ({"mu": np.zeros((3, 1))}, "mu has shape"),
        ({"mu": np.nan}, "mu must lie"),
        ({"g": StudentT}, "g must be a generator"),
        ({"g": Kotz(-3, 1)}, "m must exceed"),
        ({"g": FromLogG(lambda r: -pt.log1p(r))}, "diverges"),
        ({"g": FromLogG(lambda r: -3 / 50 * pt.log1p(r**50))}, "diverges"),
        ({"g": FromLogG(lambda r: -3 * pt.log(r) - r)}, "diverges"),
        ({"observed": np.ones((3, 1))}, "Flatten a column"),
        ({"observed": [1, np.inf, 2]}, "infinite"),
    ],
)
def test_bad_arguments_are_named(options, message):
    with pm.Model(), pytest.raises((TypeError, ValueError), match=message):
        lq.LqSpherical("x", **{"observed": [1.0, 2.0, 4.0]} | options)


def test_bad_generators_are_rejected():
    with pytest.raises(ValueError, match="nu must lie"):
        StudentT(0)
    with pytest.raises(ValueError, match="eps must lie"):
        Contaminated(1.5, 2)
    with pytest.raises(ValueError, match="positive numbers"):
        FromRadius(pm.Normal.dist(3, 1))


def test_shapes_that_would_give_a_wrong_density_are_rejected():
    with pm.Model():
        with pytest.raises(ValueError, match="one value for each vector"):
            lq.LqMarginal("x", q=np.ones(15), observed=DARWIN)
        tau = lq.JeffreysScale("tau", errors=DARWIN, q=np.inf)  # keeps the radius under 1
        with pytest.raises(ValueError, match="must be those of y"):
            lq.LqSpherical("y", inv_scale=tau, q=np.inf, g=StudentT(3), observed=DARWIN)
    with pytest.raises(ValueError, match="length 5"):
        pm.logp(lq.LqSpherical.dist(shape=3), np.ones(5))
