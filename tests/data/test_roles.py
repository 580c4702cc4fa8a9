"""Blocks record the roles of variables, and results keep them."""

import pymc as pm
import xarray as xr
from helpers import DARWIN, STACKLOSS, sample

import lqspherical as lq
from lqspherical.data.roles import read_roles


def test_roles_survive_sampling_and_netcdf(tmp_path):
    model = lq.models.location(DARWIN.where(DARWIN.index != 2), name="plants")
    expected = {
        "plants::q": "exponent",
        "plants::mu": "coefficients",
        "plants::x_missing": "missing_response",
        "plants::tau": "scale",
    }
    sample(model, chains=1, tune=100, draws=20).to_netcdf(tmp_path / "draws.nc", engine="h5netcdf")
    with xr.open_datatree(tmp_path / "draws.nc", engine="h5netcdf") as tree:
        assert read_roles(tree) == expected


def test_roles_survive_the_transformations_of_a_model():
    model = lq.models.ar1(*STACKLOSS)
    expected = {"q": "exponent", "beta": "coefficients", "tau": "scale", "rho": "autocorrelation"}
    for transformed in (model, model.copy(), pm.do(model, {"rho": 0.5}), lq.collapse(model)):
        assert read_roles(transformed) == expected


def test_roles_follow_use_and_not_names():
    with pm.Model() as model:
        location = pm.Normal("q")
        lq.LqSpherical("x", location, lq.JeffreysScale("s"), pm.Uniform("k", 1, 3), observed=DARWIN)
        lq.blocks.variable("w", pm.Beta.dist(1, 2), role="process")
    assert read_roles(model) == {"s": "scale", "k": "exponent", "w": "process"}


def test_an_unrelated_model_has_no_roles():
    with pm.Model() as model:
        pm.Normal("q")
    assert read_roles(model) == {}
