import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import lqspherical as lq


def test_one_column_shows_the_density_and_counts_the_rows_out_of_view():
    x = pd.Series([*np.random.default_rng(0).normal(size=30), 1e6], name="cost in $ or $")
    fit = lq.MixturePosterior(x)
    ax = lq.plots.plot_mixture(fit, prob=0.8)
    grid, curve = ax.lines[0].get_data()
    assert_allclose(curve, fit.pdf(grid)["mean"])
    assert (
        ax.collections[0].get_paths()[0].vertices[:, 1].max() == fit.pdf(grid, 0.8)["upper"].max()
    )
    assert ax.get_xlim()[1] < 10
    assert ax.get_legend().get_title().get_text() == "rows out of view: 1"
    assert ax.get_xlabel() == r"cost in \$ or \$"


def test_two_columns_show_every_row_and_contours_of_the_density():
    x = lq.datasets.faithful()[:40]
    fit = lq.MixturePosterior(x)
    ax = lq.plots.plot_mixture(fit)
    contours, *clusters = ax.collections
    assert sum(len(cluster.get_offsets()) for cluster in clusters) == 40
    assert (ax.get_xlabel(), ax.get_ylabel()) == ("eruptions", "waiting")
    densities = fit.pdf(x)["mean"].to_numpy()
    assert_allclose(np.mean(densities[:, None] > contours.levels, axis=0), [0.95, 0.8, 0.5, 0.2])
    vertices = contours.get_paths()[2].vertices
    assert np.median(fit.pdf(vertices)["mean"]) == pytest.approx(contours.levels[2], rel=0.02)


def test_invalid_fits_raise():
    with pytest.raises(ValueError, match="one or two columns, but fit has 4"):
        lq.plots.plot_mixture(lq.MixturePosterior(lq.datasets.iris().iloc[:, :4]))
    with pytest.raises(TypeError, match="fit must be a MixturePosterior"):
        lq.plots.plot_mixture(lq.datasets.faithful())


def test_equally_frequent_rounded_values_have_bars_of_equal_height():
    ax = lq.plots.plot_mixture(lq.MixturePosterior(np.tile(np.arange(37.0), 2)))
    heights = ax.patches[0].get_data().values
    assert_allclose(heights[heights > 0][1:-1], 1 / 37)
