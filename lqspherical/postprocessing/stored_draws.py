"""Reading the variables of a tree of draws: their values, roles and tail indexes."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from lqspherical.data.design import Design
from lqspherical.data.labels import format_labels
from lqspherical.data.results import SAMPLE_DIMS, read_group, read_posterior, strip_model_prefix
from lqspherical.data.roles import Role, read_roles
from lqspherical.postprocessing.calibration import Calibration
from lqspherical.postprocessing.coefficients import (
    FEATURE_DIM,
    LEVEL_DIM,
    Coefficients,
    estimate_solver_error,
)
from lqspherical.postprocessing.stored_calibration import StoredCalibration
from lqspherical.typing import Array, Draws, IndexArray

FROM_BAMBI_REMEDY = "Use the draws and the model that lq.from_bambi(idata, model) returns."
#: The names that the collection's models give their variables, for results that store no roles.
_ROLES_BY_NAME = {
    "beta": Role.COEFFICIENTS,
    "mu": Role.COEFFICIENTS,
    "q": Role.EXPONENT,
    "tau": Role.SCALE,
    "rho": Role.AUTOCORRELATION,
    "x_missing": Role.MISSING_RESPONSE,
    "y_missing": Role.MISSING_RESPONSE,
}
#: The other variables of the collection's linear models.
_OTHER_COLLECTION_NAMES = ("eta", "nu")
#: What ``dirichlet_process_posterior`` adds to a model, which then observes nothing.
_PROCESS_NAMES = ("weights", "sticks", "base_atoms")
#: As ρ → 1, the level of an autoregression has a variance ∝ 1 / (1 − ρ), whose mean is infinite.
AUTOREGRESSIVE_LEVEL_TAIL_INDEX = 2
#: A column of unit size with a smaller weight in the constant vector has none, up to rounding.
MIN_LEVEL_WEIGHT = 1e-6
#: Columns of unit size whose singular value is below this times n are constant, up to rounding.
LEVEL_RANK_TOLERANCE = 1e-12


def get_roles(idata: Draws) -> dict[str, Role]:
    """Return the roles that the draws record, or else infer them for the collection's models."""
    posterior = read_posterior(idata)
    observed = read_group(idata, "observed_data")
    roles = read_roles(idata)
    roles |= {
        str(name): Role(x.attrs["role"]) for name, x in posterior.items() if "role" in x.attrs
    }
    if not roles:
        roles = _infer_collection_roles(idata)
    if not observed:
        process = [name for name in posterior if strip_model_prefix(name) in _PROCESS_NAMES]
        roles = dict.fromkeys(map(str, process), Role.PROCESS) | roles
    return roles


def read_tail_indexes(idata: Draws) -> Array:
    """Return, for each coefficient, the order below which its moments are known to exist.

    The draws of a posterior record it. For those of a sampler, assume a flat prior.
    """
    posterior = read_posterior(idata)
    roles = {name: role for name, role in get_roles(idata).items() if name in posterior}
    variables = [posterior[name] for name, role in roles.items() if role == Role.COEFFICIENTS]
    coefficient_count = variables[0].shape[-1] if variables and variables[0].ndim > 2 else 1
    if "tail_index" in posterior.attrs:
        return np.full(coefficient_count, posterior.attrs["tail_index"])

    row_count = sum(int(x.notnull().sum()) for x in read_group(idata, "observed_data").values())
    # With no more rows than coefficients, the prior must have been proper.
    tail_index = row_count - coefficient_count if row_count > coefficient_count else np.inf
    tail_indexes = np.full(coefficient_count, tail_index, float)
    constants = read_group(idata, "constant_data")
    X = np.asarray(constants.get("X", ()))
    if X.shape[1:] == (coefficient_count,) and Role.AUTOCORRELATION in roles.values():
        series = np.asarray(constants.get("series", np.zeros(len(X))), np.intp)
        tail_indexes = np.minimum(tail_indexes, _bound_level_moments(X, series))
    return tail_indexes


def read_variable_draws(
    posterior: xr.Dataset, name: str, coords: Mapping[str, Any], shape: tuple[int, ...]
) -> Array:
    """Return a variable's draws with the shape (draw, *shape), in the order of these labels."""
    if name not in posterior:
        message = f"idata has no draws of the model's variable {name!r}."
        raise ValueError(f"{message} {FROM_BAMBI_REMEDY}" if is_from_bambi(posterior) else message)
    variable = _align_labels(posterior[name], coords)
    if variable.shape[2:] != shape:
        raise ValueError(f"{name} has shape {variable.shape[2:]} in idata, but {shape} in model.")
    return variable.to_numpy().reshape(-1, *shape)


def read_coefficients(
    idata: Draws, design: Design, name: str, calibration: Calibration | None = None
) -> Coefficients:
    """Read the variable ``name`` as the design's coefficients.

    ``calibration`` is that of the posterior that made the draws, if it is at hand.
    """
    posterior = read_posterior(idata)
    levels = find_levels(posterior[name]) if name in posterior else None
    level_dim = None if levels is None else str(levels.name)
    coords = {} if level_dim is None else {level_dim: levels}
    shape = () if levels is None else levels.shape
    if design.columns:
        coords["coef"] = design.columns.names
        shape = (*shape, len(design.columns.names))
    draws = read_variable_draws(posterior, name, coords, shape).astype(float)
    draws = draws.reshape(len(draws), -1, design.X.shape[1])

    variable = _align_labels(posterior[name], coords)
    stored = replace(StoredCalibration.read(idata, variable, level_dim), source=calibration)
    draws = fill_withheld(draws, np.isnan(draws).all(axis=0), name)
    is_optimized = is_bootstrap(idata)
    return Coefficients(
        get_coefficient_names(design),
        lambda: draws,
        levels=None if levels is None else levels.rename(strip_model_prefix(level_dim)),
        tail_index=read_tail_indexes(idata).min(),
        calibration=None if stored.is_identity else stored,
        solver_error=estimate_solver_error(design.y, design.X) if is_optimized else 0.0,
    )


def fill_withheld(draws: Array, is_withheld: np.ndarray, name: object) -> Array:
    """Give the entries whose draws are withheld a finite value, which no summary reports."""
    draws = np.where(is_withheld, 1.0, draws)
    if np.isnan(draws).any():
        raise ValueError(f"idata has NaN among the draws of {name!r}.")
    return draws


def find_levels(coefficients: xr.DataArray) -> pd.Index | None:
    """Return the coefficients' quantile levels or responses, named for their dimension."""
    for dim in coefficients.dims:
        if strip_model_prefix(dim) in (LEVEL_DIM, FEATURE_DIM):
            return pd.Index(coefficients[dim].to_numpy(), name=dim)
    return None


def get_coefficient_names(design: Design) -> pd.Index:
    return design.columns.names if design.columns else pd.Index(["mu"])


def is_from_bambi(posterior: xr.Dataset) -> bool:
    return posterior.attrs.get("modeling_interface") == "bambi"


def is_bootstrap(idata: Draws) -> bool:
    """Return whether the draws are known to be of a Bayesian bootstrap."""
    has_process = Role.PROCESS in get_roles(idata).values()
    return has_process or "bootstrap" in read_group(idata, "constant_data")


def _infer_collection_roles(idata: Draws) -> dict[str, Role]:
    """Names imply roles only if every name is one that the collection's models use."""
    posterior = read_posterior(idata)
    observed = read_group(idata, "observed_data")
    names = {str(name): strip_model_prefix(name) for name in posterior}
    roles = {
        name: _ROLES_BY_NAME[short] for name, short in names.items() if short in _ROLES_BY_NAME
    }
    others = [short for name, short in names.items() if name not in roles]
    # A name that ends in two underscores is PyMC's, for a transformed variable.
    is_collection = all(name in _OTHER_COLLECTION_NAMES or name.endswith("__") for name in others)
    has_data = any(strip_model_prefix(dim) == "obs" for dim in observed.dims)
    is_ours = posterior.attrs.get("inference_library") == "lqspherical"
    is_posterior = is_ours and isinstance(idata, xr.DataTree | xr.Dataset)
    if is_collection and Role.COEFFICIENTS in roles.values() and (has_data or is_posterior):
        return roles
    return {}


def _bound_level_moments(X: Array, series: IndexArray) -> Array:
    """Return the tail index that ρ → 1 gives each coefficient of an autoregression.

    Each of G series gives the density of ρ a factor √(1 − ρ). Each of the r combinations of columns
    that are constant within every series takes one away, and has an sd ∝ 1 / √(1 − ρ).
    """
    scaled = X / np.abs(X).max(axis=0).clip(np.finfo(float).tiny)
    _, first_rows, codes = np.unique(series, return_index=True, return_inverse=True)
    r_factor = np.linalg.qr(scaled - scaled[first_rows[codes]], mode="r")
    _, singular_values, axes = np.linalg.svd(r_factor)
    levels = axes[np.count_nonzero(singular_values > LEVEL_RANK_TOLERANCE * len(X)) :]
    is_level = np.linalg.norm(levels, axis=0) > MIN_LEVEL_WEIGHT
    tail_index = AUTOREGRESSIVE_LEVEL_TAIL_INDEX + max(len(first_rows) - len(levels), 0)
    return np.where(is_level, tail_index, np.inf)


def _align_labels(
    variable: xr.DataArray, coords: Mapping[str, Sequence[Any] | None]
) -> xr.DataArray:
    """Put the labelled dimensions last, in the order of ``coords`` and of their labels."""
    for dim, labels in coords.items():
        if dim not in variable.indexes or labels is None or dim in SAMPLE_DIMS:
            continue
        stored = variable.indexes[dim]
        expected = pd.Index(list(labels))
        if not stored.equals(expected):
            if set(stored) != set(expected):
                raise ValueError(
                    f"idata is of another design: its {variable.name} is labelled "
                    f"{format_labels(stored)}, but the model's is labelled "
                    f"{format_labels(expected)}."
                )
            variable = variable.sel({dim: expected})
        variable = variable.transpose(..., dim)
    return variable
