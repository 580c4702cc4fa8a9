"""Settings for the tests and the docstrings' examples."""

import hypothesis
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pymc as pm
import pytensor
import pytensor.tensor as pt
import pytest

import lqspherical as lq

plt.switch_backend("agg")
hypothesis.settings.register_profile("quick", derandomize=True, deadline=None, max_examples=30)
hypothesis.settings.load_profile("quick")


@pytest.fixture(autouse=True)
def _names_and_figures(doctest_namespace):
    doctest_namespace.update(lq=lq, np=np, pd=pd, pm=pm, pt=pt)
    yield
    plt.close("all")


@pytest.fixture(autouse=True)
def _assert_default_mode_unchanged():
    """PyTensor sets ``config.mode`` while it compiles, so concurrent compilations can leak it."""
    expected = pytensor.config.mode
    yield
    actual = pytensor.config.mode
    pytensor.config.mode = expected
    assert actual == expected
