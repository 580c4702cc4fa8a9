import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose

import lqspherical as lq

DATA = lq.datasets.stackloss()
FORMULA = "stack_loss ~ air_flow"
NEW = pd.DataFrame({"air_flow": [80, 50, 65]})
IDATA = lq.MarginalPosterior(FORMULA, DATA).predict(NEW, draws=50_000, random_seed=0)


def test_bands_are_the_least_squares_prediction_intervals_at_q_2():
    ax = lq.plots.plot_predictive(IDATA, NEW.air_flow, x=DATA.air_flow, y=DATA.stack_loss)
    expected = smf.ols(FORMULA, DATA).fit().get_prediction(NEW.sort_values("air_flow"))
    assert_allclose(ax.lines[0].get_ydata(), expected.predicted_mean, atol=0.06)
    for band, prob in zip(ax.collections[:2], [0.9, 0.5], strict=True):
        corners = np.unique(band.get_paths()[0].vertices, axis=0)
        limits = expected.conf_int(obs=True, alpha=1 - prob)
        assert_allclose(corners[:, 1].reshape(3, 2), limits, atol=0.1)
    assert_allclose(ax.collections[2].get_offsets(), DATA[["air_flow", "stack_loss"]])
    assert (ax.get_xlabel(), ax.get_ylabel()) == ("air_flow", "stack_loss")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"idata": None}, "no group 'predictions'"),
        ({"x_new": [1, 2]}, "x_new has 2 rows"),
        ({"x": DATA.air_flow}, "x and y go together"),
        ({"prob": 90}, "prob must lie"),
    ],
)
def test_bad_input_is_named(options, message):
    with pytest.raises(ValueError, match=message):
        lq.plots.plot_predictive(**{"idata": IDATA, "x_new": NEW} | options)
