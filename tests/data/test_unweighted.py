"""A likelihood must not ignore the counts, weights or clusters of a design."""

import numpy as np
import pytest

import lqspherical as lq
from lqspherical.exceptions import UnsupportedDataError

VALUES = np.random.default_rng(0).laplace(size=60)


@pytest.mark.parametrize(
    "fit",
    [lq.MarginalPosterior, lq.QPosterior, lq.models.location, lq.models.regression, lq.models.ar1],
)
@pytest.mark.parametrize("argument", ["counts", "weights", "cluster"])
def test_a_likelihood_rejects_the_design(fit, argument):
    design = lq.read_design(VALUES, **{argument: 1 + np.arange(60) // 2})
    with pytest.raises(UnsupportedDataError, match=f"cannot use {argument}="):
        fit(design)
