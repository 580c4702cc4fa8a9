import numpy as np
import pandas as pd
import pytest
from helpers import Z
from scipy import stats

import lqspherical as lq


@pytest.mark.parametrize("q", [1, 4])
def test_the_plot_sets_sorted_residuals_against_the_fitted_distributions_quantiles(q):
    distribution = stats.gennorm(q, scale=30)
    x = 100 + distribution.ppf((np.arange(400) + 0.5) / 400)
    expected, result = lq.plots.plot_qq(lq.MarginalPosterior(x, q=q)).collections[1].get_offsets().T
    # The posterior sd of the location is about sd / √400, and there are 750 draws.
    np.testing.assert_allclose(
        result, x - 100, atol=Z * 1.25 * distribution.std() / np.sqrt(400 * 750)
    )
    np.testing.assert_allclose(expected[10:-10], result[10:-10], atol=0.05 * distribution.std())


def test_the_largest_residuals_are_named_by_their_labels_as_text():
    x = pd.Series([1, 2, np.nan, 0, 40, -1, 3], [*"abcd", "$e$", *"fg"])
    fit = lq.MarginalPosterior(x, q=1)
    for arguments in ([fit], [fit.sample(50, random_seed=1), lq.models.location(x, q=1)]):
        assert [text.get_text() for text in lq.plots.plot_qq(*arguments, labels=1).texts] == [
            r"\$e\$"
        ]
    with pytest.raises(TypeError, match="draws with a model"):
        lq.plots.plot_qq(fit.sample(5))


def test_correlated_errors_are_shown_as_innovations():
    huron = lq.datasets.huron()
    draws = {"rho": np.full((1, 5), 0.8), "beta": np.tile([579.0, 0], (1, 5, 1))}
    ax = lq.plots.plot_qq(draws, lq.models.ar1("level ~ year", huron, q=1))
    e = huron["level"].to_numpy() - 579
    innovations = np.r_[0.6 * e[0], e[1:] - 0.8 * e[:-1]]
    np.testing.assert_allclose(ax.collections[1].get_offsets()[:, 1], np.sort(innovations))
