import joblib
import numpy as np
import pandas as pd
import pytest
from distributed import Client, LocalCluster
from matplotlib.figure import Figure
from scipy import stats

import lqspherical as lq


def study(simulate, fit, **options):
    quiet = {"runs": 20, "random_seed": 0, "progressbar": False}
    return lq.coverage_study(simulate, fit, **(quiet | options))


def five_normals(rng):
    return rng.normal(3, size=5), {"unused": 0, "<$mu$>": 3}


def t_and_z(x, prob, rng):
    def interval(distribution):
        bounds = x.mean() + np.array([distribution.interval(prob)]) * stats.sem(x)
        return pd.DataFrame(bounds, ["<$mu$>"], ["lower", "upper"])

    return {"t": interval(stats.t(4)), "z": interval(stats.norm)}


def test_it_tells_an_exact_interval_from_a_narrow_one():
    table = study(five_normals, t_and_z, prob=0.9, runs=1500).table
    narrow = 2 * stats.t(4).cdf(stats.norm.ppf(0.95)) - 1
    assert list(table.index) == ["t: <$mu$>", "z: <$mu$>"]
    assert (np.abs(table["coverage"] - [0.9, narrow]) < 3.5 * table["mcse"]).all()
    assert table["upper"].iloc[1] < 0.9
    sizes = table["median_size"]
    assert sizes.iloc[0] / sizes.iloc[1] == pytest.approx(stats.t(4).ppf(0.95) / 1.6448536)


def test_a_dask_cluster_gives_the_same_result_for_the_same_seed():
    def simulate(rng):
        return rng.normal(size=(30, 2)), [0, 0]

    def fit(x, prob, rng):
        idata = lq.sample_spatial_median(x, draws=50, random_seed=rng)
        return lq.credible_ellipsoid(idata, prob)

    serial = study(simulate, fit).table
    local = {"host": "127.0.0.1", "dashboard_address": None, "threads_per_worker": 1}
    with LocalCluster(n_workers=2, **local) as cluster, Client(cluster) as client:
        with joblib.parallel_config(backend="dask"):
            # Code that Numba loads from its cache may order a sum differently.
            pd.testing.assert_frame_equal(study(simulate, fit).table, serial, rtol=1e-12)
        states = client.run(lambda dask_worker: dask_worker.state.executed_count)
        assert sum(states.values()) > 0
    assert not study(simulate, fit, random_seed=1).table.equals(serial)


def test_the_report_keeps_labels_as_text():
    result = study(five_normals, t_and_z, progressbar=True)
    ax = result.plot(Figure().subplots())
    assert ax.get_yticklabels()[0].get_text() == r"t: <\$mu\$>"
    assert list(ax.lines[0].get_xdata()) == list(result.table["coverage"])
    assert "&lt;$mu$&gt;" in result._repr_html_() and "95% regions in 20 runs" in repr(result)


def constant(lower, upper):
    return lambda *_: pd.DataFrame({"lower": [lower], "upper": [upper]}, ["a"])


@pytest.mark.parametrize(
    "simulate, fit, message",
    [
        (lambda rng: np.ones(2), constant(0, 1), r"pair \(data, truth\)"),
        (lambda rng: (0, 0), lambda *_: (0, 1), "fit must return an ellipsoid"),
        (lambda rng: (0, 0), constant(0, np.nan), "lower <= upper"),
        (lambda rng: (0, [0, 1]), constant(0, 1), "2 values, for 1 intervals"),
        (lambda rng: (0, {"b": 0}), constant(0, 1), "no value for 'a'"),
        (lambda rng: (0, np.nan), constant(0, 1), "truth has missing values"),
        (lambda rng: (0, 0), lambda *_: 1 / 0, "in run 0 of the coverage study"),
    ],
)
def test_a_failed_run_stops_the_study(simulate, fit, message):
    with pytest.raises((ValueError, TypeError, ZeroDivisionError), match=message):
        study(simulate, fit)
