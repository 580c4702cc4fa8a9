from itertools import permutations

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import linalg, optimize, spatial, stats

import lqspherical as lq
from lqspherical.dirichlet.median.kernel.solve import solve_refitted

SETOSA = lq.datasets.iris().set_index("species").loc["setosa"].to_numpy()
FRAMES = [{"affine": True}, {"affine": "rows"}, {"affine": True, "p": 3}]


@settings(max_examples=60, deadline=None, derandomize=True, database=None)
@given(st.integers(0, 2**32 - 1), st.sampled_from(FRAMES), st.booleans())
def test_an_affine_quantile_follows_any_linear_map(seed, options, rounded):
    rng = np.random.default_rng(seed)
    k = rng.integers(2, 5)
    x = rng.standard_t(2, size=(rng.choice([15, 60, 400]), k))
    x = (2 * x).round() if rounded else x
    matrix = rng.normal(size=(k, k)) * 10.0 ** rng.integers(-12, 12, k)
    shift = rng.normal(size=k) @ matrix
    u = rng.choice([0, 0.15]) * rng.uniform(-1, 1, k)
    dual = 1.5 if "p" in options else 2
    turned = u @ matrix * np.linalg.norm(u, dual) / (np.linalg.norm(u @ matrix, dual) or 1)
    mapped = lq.spatial_median(x @ matrix + shift, u=turned, **options)
    unit = np.abs(matrix).max(axis=0)
    expected = lq.spatial_median(x, u=u, **options) @ matrix + shift
    assert_allclose(mapped / unit, expected / unit, rtol=0, atol=1e-6)


@pytest.mark.parametrize("options", FRAMES)
def test_the_frame_ignores_row_order_and_offset(options):
    theta = lq.spatial_median(SETOSA, **options)
    shuffled = np.random.default_rng(0).permutation
    assert_allclose(lq.spatial_median(shuffled(SETOSA), **options), theta, rtol=0, atol=1e-7)
    assert_allclose(lq.spatial_median(SETOSA + 1e9, **options) - 1e9, theta, rtol=0, atol=1e-5)


@pytest.mark.parametrize("options", FRAMES)
def test_the_posterior_is_equivariant_draw_by_draw(options):
    matrix = np.random.default_rng(0).normal(size=(4, 4))
    plain, mapped = (
        lq.sample_spatial_median(x, draws=50, random_seed=np.random.default_rng(1), **options)
        .posterior["theta"]
        .values
        for x in (SETOSA, SETOSA @ matrix)
    )
    assert_allclose(mapped, plain @ matrix, rtol=0, atol=1e-6)


def test_the_scatter_is_the_cauchy_maximum_likelihood_fit():
    x = SETOSA[:, :2]

    def unpack(v):
        root = np.array([[v[2], 0], [v[3], v[4]]])
        return v[:2], root @ root.T

    def cost(v):
        return -stats.multivariate_t(*unpack(v), df=1).logpdf(x).sum()

    center, scatter = unpack(optimize.minimize(cost, [5, 3.4, 0.3, 0.1, 0.3]).x)
    frame = lq.affine_frame(x)
    assert_allclose(frame.origin, center, rtol=1e-5)
    shape = frame.edges.T @ frame.edges
    assert_allclose(shape / shape[0, 0], scatter / scatter[0, 0], rtol=1e-4)


def test_the_search_comes_close_to_the_best_rows_and_uses_them_up():
    x = np.random.default_rng(0).normal(size=(40, 2)) @ [[1, 5], [0, 1]]
    frame = lq.affine_frame(x, affine="rows")
    whitener = lq.affine_frame(x).inverse

    def ratio(edges):
        gram = edges @ whitener @ np.swapaxes(edges @ whitener, -1, -2)
        return np.trace(gram, axis1=-2, axis2=-1) / 2 / np.sqrt(np.abs(np.linalg.det(gram)))

    triples = x[list(permutations(range(40), 3))]
    every = ratio(triples[:, 1:] - triples[:, :1])
    assert ratio(frame.edges) <= np.quantile(every, 0.002)
    corners = frame.restore(np.array([[0, 0], [1, 0], [0, 1]]))
    assert_allclose(np.sort(corners, axis=0), np.sort(x[frame.counts == 0], axis=0))


@pytest.mark.parametrize("options", FRAMES)
def test_gross_outliers_act_like_moderate_ones(options):
    def with_outliers(size):
        return lq.spatial_median(np.vstack([SETOSA, size * np.eye(4)[:3] + size]), **options)

    assert_allclose(with_outliers(1e12), with_outliers(1e6), rtol=0, atol=1e-4)
    assert (np.abs(with_outliers(1e12) - np.median(SETOSA, axis=0)) < SETOSA.std(axis=0)).all()


@pytest.mark.parametrize("options", FRAMES)
def test_most_rows_may_share_a_line(options):
    x = np.random.default_rng(0).normal(size=(100, 2))
    x[:90, 1] = 0
    matrix = np.array([[1, 2], [-3, 1.0]])
    expected = lq.spatial_median(x, **options) @ matrix
    assert_allclose(lq.spatial_median(x @ matrix, **options), expected, rtol=0, atol=1e-6)


@pytest.mark.parametrize("options", FRAMES)
def test_whole_weights_are_repeated_rows(options):
    counts = np.random.default_rng(0).integers(0, 4, 50)
    repeated = lq.spatial_median(SETOSA.repeat(counts, axis=0), **options)
    assert_allclose(lq.spatial_median(SETOSA, weights=counts, **options), repeated, atol=1e-7)


def test_one_column_needs_no_frame():
    assert_array_equal(lq.spatial_median([1, 2, 7, 9], affine=True), [4.5])


@pytest.mark.parametrize(
    "x", [SETOSA[:4], SETOSA * [1, 1, 1, 0], np.column_stack([SETOSA, SETOSA @ [0.1, 1.8, 0, 0]])]
)
def test_rows_in_a_hyperplane_are_rejected(x):
    with pytest.raises(ValueError, match="lie in a hyperplane"):
        lq.spatial_median(x, affine=True)


def test_a_frame_may_not_use_every_row():
    with pytest.raises(ValueError, match="no rows left"):
        lq.spatial_median([[0, 0], [1, 0], [0, 1]], affine="rows")


@pytest.mark.parametrize("options", FRAMES)
@pytest.mark.parametrize("weights", [np.ones(50), 1.0 + np.arange(50) % 3, np.linspace(0.3, 2, 50)])
def test_the_scale_of_the_weights_does_not_matter(options, weights):
    one, *others = (
        lq.spatial_median(SETOSA, weights=weights * scale, **options) for scale in (1, 10, 1 / 7)
    )
    assert_allclose(others, [one, one], rtol=0, atol=1e-7)


@pytest.mark.parametrize("u", [np.zeros(2), np.array([0.4, -0.2])])
def test_each_draw_has_the_cauchy_fit_of_its_own_weights(u):
    rng = np.random.default_rng(0)
    x = rng.exponential(size=(60, 2))
    weights = rng.exponential(size=(5, 60))
    thetas = solve_refitted(x, weights, np.empty((5, 0, 2)), u[None], 1.0)[:, 0]
    for theta, w in zip(thetas, weights, strict=True):
        center = x.mean(axis=0)
        scatter = np.eye(2)
        for _ in range(2000):  # plain EM
            distances = ((x - center) @ np.linalg.inv(scatter) * (x - center)).sum(axis=1)
            influence = w / w.sum() * 3 / (1 + distances)
            center = influence @ x / influence.sum()
            scatter = (x - center).T * influence @ (x - center)
        root = linalg.sqrtm(scatter)
        turned = np.linalg.solve(root, u)
        turned *= np.linalg.norm(u) / (np.linalg.norm(turned) or 1)
        expected = lq.spatial_median(x @ np.linalg.inv(root), weights=w, u=turned) @ root
        assert_allclose(theta, expected, atol=1e-6)


def test_the_affine_posterior_is_as_wide_as_the_estimates_sampling_distribution():
    """For skewed data a fixed frame leaves out a fifth of the variance across the skew."""
    rng = np.random.default_rng(0)
    n = 400
    runs = 3000
    gaps = [np.diff(lq.spatial_median(x, affine=True)) for x in rng.exponential(size=(runs, n, 2))]
    variances = [
        lq.sample_spatial_median(x, affine=True, draws=50, chains=1, random_seed=rng)
        .posterior["theta"]
        .diff("feature")
        .var(ddof=1)
        for x in rng.exponential(size=(150, n, 2))
    ]
    error = np.hypot(np.sqrt(2 / runs), stats.sem(variances) / np.mean(variances))
    assert np.mean(variances) / np.var(gaps) == pytest.approx(1, abs=3.5 * error)


def test_a_draw_with_no_cauchy_fit_takes_more_degrees_of_freedom():
    x = np.random.default_rng(0).normal(size=(6, 3))
    theta = lq.sample_spatial_median(x, affine=True, random_seed=0).posterior["theta"].values
    assert (spatial.Delaunay(x).find_simplex(theta, tol=1e-6) >= 0).all()
