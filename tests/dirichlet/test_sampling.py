import _thread
import gc
import signal
import threading
import time
import tracemalloc

import numpy as np
import pandas as pd
import pymc as pm
import pytest
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import lqspherical as lq
from lqspherical.dirichlet.median.kernel import solve as kernel
from lqspherical.dirichlet.prior import STICK_TRUNCATION_MASS, read_process_prior
from lqspherical.numerics import parallel

SETOSA = lq.datasets.iris().set_index("species").loc["setosa"]
SUPPLEMENT = {"concentration": 2, "base": pm.MvNormal.dist(np.zeros(4), 10 * np.eye(4))}
FALSE_ALARM = 1e-4


def sample_draws(x, **options):
    theta = lq.sample_spatial_median(x, **({"random_seed": 0} | options)).posterior["theta"].values
    return theta.reshape(-1, *theta.shape[2:])


def sample_with_fixed_weights(x, **options):
    """A generator is used as given, so every table of one length gets the same weights."""
    return sample_draws(x, draws=50, random_seed=np.random.default_rng(0), **options)


def assert_follows(theta, posterior):
    """The Dvoretzky–Kiefer–Wolfowitz bound, which allows atoms."""
    for column, values in enumerate(theta.T):
        grid = np.unique(values)
        distance = stats.ecdf(values).cdf.evaluate(grid) - posterior.cdf(grid[:, None])[:, column]
        assert np.abs(distance).max() < np.sqrt(np.log(2 / FALSE_ALARM) / 2 / len(values))


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"u": [0.5, -0.8, 0, 0.2], "counts": np.arange(50) % 3},
        SUPPLEMENT,
        {"concentration": 60, "base": pm.Laplace.dist([5, 3, 1, 0], 1), "u": [0.3] * 4},
    ],
)
def test_draws_at_p_1_follow_the_beta_distribution(options):
    theta = sample_draws(SETOSA, p=1, draws=2500, **options)
    assert_follows(theta, lq.ExactQuantilePosterior(SETOSA, **options))


@pytest.mark.parametrize("concentration", [0.01, 3])
@pytest.mark.parametrize("base", [pm.Cauchy.dist(4, 1), pm.Poisson.dist(2)])
def test_draws_for_two_numbers_follow_the_beta_distribution(concentration, base):
    options = {"concentration": concentration, "base": base}
    assert_follows(
        sample_draws([0, 1], draws=5000, **options), lq.ExactQuantilePosterior([0, 1], **options)
    )


def test_collinear_rows_follow_the_beta_distribution_along_their_line():
    x = np.arange(9.0) ** 2
    theta = sample_draws(np.outer(x, [1, -2]), draws=2000)
    assert_array_equal(theta[:, 1], -2 * theta[:, 0])
    assert_follows(theta[:, :1], lq.ExactQuantilePosterior(x))


@pytest.mark.parametrize("affine", [False, True])
def test_draws_match_a_polya_urn(affine):
    """Blackwell and MacQueen's urn reaches the same posterior with no weights and no sticks."""
    rng = np.random.default_rng(0)
    x = np.array([[0, 0], [1, 0], [0, 2], [3, 3], [1, 0], [2, -1.0]])
    medians = []
    for _ in range(1500):
        is_from_base = rng.random(2000) < 4 / (4 + 6 + np.arange(2000))
        source = np.concatenate([np.arange(6), rng.integers(6 + np.arange(2000))])
        source[6:][is_from_base] = 6 + np.flatnonzero(is_from_base)
        while (source != source[source]).any():
            source = source[source]
        urn = np.vstack([x, rng.normal([4, 0], 1, (2000, 2))])[source]
        medians.append(lq.spatial_median(urn, affine=affine))
    theta = sample_draws(x, concentration=4, base=pm.Normal.dist([4, 0], 1), affine=affine)
    for direction in ([1, 0], [0, 1], [1, 1]):
        samples = ((values @ direction).round(6) for values in (theta, np.array(medians)))
        assert stats.ks_2samp(*samples).pvalue > FALSE_ALARM


@pytest.mark.parametrize("p", [1.2, 2, 3, 10])
@pytest.mark.parametrize("x", [SETOSA, SETOSA.iloc[:3, :2], SETOSA * [1, 1e-7, 1e-7, 1e-7]])
def test_a_warm_start_finds_what_the_safeguarded_method_finds(x, p):
    x = np.array(x, order="C")
    rng = np.random.default_rng(0)
    (n, k) = x.shape
    u = np.zeros(x.shape[1])
    weights = rng.dirichlet(np.ones(n + 2), 100)
    atoms = x[0] * rng.normal(1, 0.1, (100, 2, k))
    layout = kernel.build_layout(x)
    start = kernel.build_warm_start(layout, np.ones(n), u, float(p))
    safe = [
        kernel.solve_safely(np.vstack([x, extra]), w, u, float(p))
        for w, extra in zip(weights, atoms, strict=True)
    ]
    fast = kernel.solve_many(layout, weights, atoms, u[None], float(p), start)
    assert_allclose(fast, safe, rtol=0, atol=1e-6 * x.std(axis=0).max())


def test_setosa_reproduces_table_1():
    table = np.array(
        [
            [0.0580, -0.3129, -0.6747, -0.6629],
            [-0.1461, 0.2193, -0.6143, -0.7437],
            [-0.2965, 0.8626, 0.4089, -0.0252],
            [0.9420, 0.3252, -0.0081, -0.0824],
        ]
    )  # shortest axis first
    idata = lq.sample_spatial_median(SETOSA, draws=10_000, random_seed=0, **SUPPLEMENT)
    cosines = (lq.credible_ellipsoid(idata).axes * table[:, ::-1]).sum(axis=0)
    assert (np.abs(cosines[[0, 3]]) > np.cos(np.radians(4))).all()


def test_an_lq_spherical_base_at_q_2_is_a_normal_base():
    mean = np.array([6.0, 2, 3, 1])
    spherical, normal = (
        sample_draws(SETOSA[:5], concentration=10, base=base, draws=500, random_seed=seed)
        for seed, base in enumerate([lq.LqSpherical.dist(mean, 0.5), pm.Normal.dist(mean, 2)])
    )
    assert stats.ks_2samp(spherical, normal).pvalue.min() > FALSE_ALARM


@pytest.mark.parametrize(
    "base",
    [
        pm.Mixture.dist([0.5, 0.5], [pm.Normal.dist(-3, 1), pm.Normal.dist(2, 0.1)]),
        pm.Truncated.dist(pm.Logistic.dist([2], 1), upper=3),
    ],
)
def test_the_base_can_be_built_from_other_distributions(base):
    options = {"concentration": 5, "base": base}
    assert_follows(sample_draws([0, 1], **options), lq.ExactQuantilePosterior([0, 1], **options))


@pytest.mark.parametrize("concentration", [0.01, 2, 500])
def test_the_last_atom_gets_a_negligible_fraction(concentration):
    prior = read_process_prior(concentration, pm.Normal.dist(), 1)
    assert (
        stats.gamma(prior.atom_count - 1).cdf(-concentration * np.log(STICK_TRUNCATION_MASS)) < 1e-4
    )
    kept = stats.beta(concentration, 1).mean() ** (prior.compute_median_atom_count(30) - 1)
    assert kept * stats.beta(concentration, 30).mean() <= STICK_TRUNCATION_MASS


def test_quantiles_share_each_draw_of_the_distribution():
    u = pd.Series({"low": -0.05, "high": 0.05})
    idata = lq.sample_spatial_median(SETOSA["sepal_width"], u=u, random_seed=0)
    theta = idata.posterior["theta"]
    assert theta.dims == ("chain", "draw", "direction", "feature")
    assert (theta.sel(direction="low") <= theta.sel(direction="high")).all()
    both = sample_draws(SETOSA, u=[[0, 0, 0, 0], [0.5, 0, 0, 0]], draws=50, **SUPPLEMENT)
    assert_array_equal(both[:, 1], sample_draws(SETOSA, u=[0.5, 0, 0, 0], draws=50, **SUPPLEMENT))


@pytest.mark.parametrize("options", [{}, SUPPLEMENT])
def test_the_seed_alone_fixes_the_draws(options):
    one = sample_draws(SETOSA, cores=1, **options)
    assert_array_equal(sample_draws(SETOSA, cores=3, **options), one)
    assert (
        len(np.unique(np.vstack([one, sample_draws(SETOSA, random_seed=1, **options)]), axis=0))
        > 7900
    )


def test_counts_are_repeated_rows():
    counts = np.arange(50) % 4
    assert_array_equal(
        sample_draws(SETOSA, counts=counts), sample_draws(SETOSA.values.repeat(counts, axis=0))
    )


@pytest.mark.parametrize("unit, offset", [(1e-12, 0), (1e12, 0), (1, 1e9)])
def test_draws_follow_units_and_offset(unit, offset):
    moved = (sample_with_fixed_weights(SETOSA * unit + offset) - offset) / unit
    assert_allclose(moved, sample_with_fixed_weights(SETOSA), rtol=0, atol=1e-6)


def test_one_distinct_row_and_wide_tables_can_be_sampled():
    assert_array_equal(sample_draws([[1, 2]], counts=[5], draws=2), [[1, 2]] * 8)
    x = np.random.default_rng(0).normal(size=(8, 60))
    wide = sample_with_fixed_weights(np.pad(x, ((0, 0), (0, 3000))))
    assert_allclose(wide[:, :60], sample_with_fixed_weights(x), rtol=0, atol=1e-6)


def test_memory_does_not_grow_with_the_draws():
    x = np.random.default_rng(0).normal(size=(50_000, 2))
    sample_draws(x, draws=1)
    tracemalloc.start()
    sample_draws(x, draws=200, cores=1)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 30e6  # all the weights would be 320 MB


@pytest.mark.parametrize("cores", [1, 2])
def test_a_long_run_stops_on_ctrl_c(cores, request):
    # A shell's background jobs ignore the signal.
    former = signal.signal(signal.SIGINT, signal.default_int_handler)
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, former))
    x = np.random.default_rng(0).normal(size=(50_000, 2))
    sample_draws(x, draws=1)
    gc.collect()  # Python drops an interrupt that lands in a finaliser of old garbage
    timer = threading.Timer(0.5, _thread.interrupt_main)
    began = time.monotonic()
    timer.start()
    with pytest.raises(KeyboardInterrupt):
        sample_draws(x, draws=50_000, cores=cores)  # about a minute
    assert time.monotonic() - began < 10


def test_only_a_long_run_shows_progress(monkeypatch, capsys):
    monkeypatch.setenv("FORCE_COLOR", "1")
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setattr("rich._console", None)
    monkeypatch.setattr(parallel, "PROGRESS_DELAY_SECONDS", np.inf)
    quiet = sample_draws(SETOSA)
    assert capsys.readouterr().out == ""
    monkeypatch.setattr(parallel, "PROGRESS_DELAY_SECONDS", 0)
    assert_array_equal(sample_draws(SETOSA), quiet)
    assert "Sampling" in capsys.readouterr().out


def test_draws_survive_netcdf_and_can_be_checked(tmp_path):
    idata = lq.sample_spatial_median(SETOSA, p=1, random_seed=0, **SUPPLEMENT)
    idata.to_netcdf(tmp_path / "draws.nc")
    with xr.open_datatree(tmp_path / "draws.nc") as loaded:
        assert list(loaded.posterior["feature"].values) == list(SETOSA.columns)
        assert_array_equal(lq.credible_ellipsoid(loaded).cov, lq.credible_ellipsoid(idata).cov)
        right = lq.check_marginal(loaded, lq.ExactQuantilePosterior(SETOSA, **SUPPLEMENT))
        wrong = lq.check_marginal(loaded, lq.ExactQuantilePosterior(SETOSA))
    assert (right.verdict, wrong.verdict) == ("agrees", "disagrees")


@pytest.mark.parametrize(
    "options, message",
    [
        ({"concentration": 2}, "needs a base"),
        ({"concentration": -1}, "concentration must be from 0"),
        (SUPPLEMENT | {"concentration": 1e9}, "concentration must be from 0 to 10,000"),
        (SUPPLEMENT | {"base": pm.Normal.dist()}, r"shape of one row, \(4,\)"),
        (SUPPLEMENT | {"base": pm.MvNormal.dist(np.zeros(3), np.eye(3))}, r"has shape \(3,\)"),
        (SUPPLEMENT | {"base": stats.norm()}, "base must be an unnamed PyMC distribution"),
        (SUPPLEMENT | {"base": pm.Normal.dist(pm.Normal.dist(), shape=4)}, "fixed parameters"),
        (SUPPLEMENT | {"base": pm.Normal.dist(np.nan, shape=4)}, "base gave draws that are not"),
        ({"counts": np.full(50, 0.5)}, "counts must be whole numbers"),
        ({"draws": 0}, "draws must be a whole number"),
        ({"cores": 0}, "cores must be a whole number"),
        ({"draws": 10**9}, "past the limit"),
    ],
)
def test_bad_options_are_rejected_by_name(options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        lq.sample_spatial_median(SETOSA, **options)


@pytest.mark.parametrize("x", [SETOSA.iloc[:, 2:], lq.datasets.faithful(), lq.datasets.stars()])
def test_ordinary_data_never_wait_for_the_safeguarded_method_to_compile(x, monkeypatch):
    monkeypatch.setattr(kernel, "solve_safely", None)
    assert np.isfinite(sample_draws(x, draws=5000)).all()
