"""Summaries and contrasts of the draws of any sampler."""

from collections import Counter
from collections.abc import Hashable, Iterable
from itertools import product
from typing import Literal

import numpy as np
import pandas as pd
import xarray as xr

from lqspherical.data.arguments import read_probability
from lqspherical.data.labels import format_labels
from lqspherical.data.results import SAMPLE_DIMS, read_group, read_posterior
from lqspherical.data.roles import Role
from lqspherical.postprocessing.coefficients import FEATURE_DIM, estimate_solver_error
from lqspherical.postprocessing.expressions import ContrastLike
from lqspherical.postprocessing.parameters import ParameterDraws, ScalarDraws
from lqspherical.postprocessing.stored_calibration import StoredCalibration
from lqspherical.postprocessing.stored_draws import (
    fill_withheld,
    find_levels,
    get_roles,
    is_bootstrap,
    read_tail_indexes,
)
from lqspherical.postprocessing.table import build_table, summarize_draws
from lqspherical.typing import Array, Draws

#: Their moments depend on the tail of a prior or on the generator, and often do not exist.
_ROLES_WITHOUT_MOMENTS = (Role.EXPONENT, Role.SCALE)
_ROLES_WITH_COEFFICIENT_TAILS = (Role.COEFFICIENTS, Role.MISSING_RESPONSE)
_HIDDEN_ROLES = (Role.SCALE, Role.MISSING_RESPONSE, Role.PROCESS)
#: The dimension of the rows in our models and in Bambi's.
_ROW_DIMS = ("obs", "__obs__")


def summary(
    idata: Draws,
    prob: float = 0.95,
    *,
    var_names: str | Iterable[str] | None = None,
    group: Literal["posterior", "predictions"] | None = None,
) -> pd.DataFrame:
    """A table of draws, in the form of a posterior's ``summary``.

    Parameters
    ----------
    idata
        Draws from ``pm.sample``, from Bambi, from a posterior's ``sample``, or from ``predict``.
    prob
        The probability of the equal-tailed credible interval.
    var_names
        The variables to show. By default they are all but the errors' inverse scale, missing
        responses, those with a value for each observation, and the weights and atoms of a
        Dirichlet process.
    group
        The group to show. By default it is ``"predictions"`` if the tree has that group and it
        holds every name in ``var_names``, and otherwise ``"posterior"``.

    Returns
    -------
    DataFrame
        The ``mean``, ``sd``, ``median``, ``lower``, ``upper`` and ``p_positive`` of each scalar.
        Coefficients and predicted rows have their own labels. A mean or sd that need not exist is
        NaN. A bootstrap's row that the data do not support is NaN, and has a ``reason``.

    Examples
    --------
    >>> fit = lq.MarginalPosterior("stack_loss ~ air_flow", lq.datasets.stackloss(), q=1)
    >>> lq.summary(fit.sample(random_seed=1)).loc["air_flow", "median"].round(1).item()
    1.0
    """
    prob = read_probability(prob, "prob")
    if group not in (None, "posterior", "predictions"):
        raise ValueError(f"group must be 'posterior' or 'predictions', not {group!r}.")
    names = None
    if var_names is not None:
        names = [var_names] if isinstance(var_names, str) else list(var_names)

    predictions = read_group(idata, "predictions")
    has_predictions = bool(predictions) and set(names or ()) <= set(predictions)
    if group == "predictions" or (group is None and has_predictions):
        if not predictions:
            raise ValueError("idata has no group 'predictions'. Make it with lq.predict.")
        return _summarize_predictions(idata, _select_variables(predictions, names), prob)

    if names is None:
        names = _list_default_variables(idata)
    return _read_parameters(idata, _select_variables(read_posterior(idata), names)).summarize(prob)


def contrast(idata: Draws, expression: ContrastLike, prob: float = 0.95) -> pd.DataFrame:
    """The table of [`summary`][lqspherical.summary] for a function of the posterior's variables.

    Parameters
    ----------
    idata
        Draws from ``pm.sample``, from Bambi, or from a posterior's ``sample``.
    expression
        Text such as ``"a - 2 * b"``, a list of such texts, or a dict from names to weights. Names
        are written as ``summary`` shows them. A function that is not linear, such as ``"a / b"``
        or ``"exp(a)"``, may have no mean or sd, and gets NaN there.
    prob
        The probability of the equal-tailed credible interval.

    Examples
    --------
    >>> fit = lq.MarginalPosterior("stack_loss ~ air_flow", lq.datasets.stackloss())
    >>> table = lq.contrast(fit.sample(random_seed=1), "Intercept + 60 * air_flow")
    >>> table["median"].round().item()
    17.0
    """
    prob = read_probability(prob, "prob")
    return _read_parameters(idata, read_posterior(idata)).contrast(expression, prob)


def _list_default_variables(idata: Draws) -> list[str]:
    roles = get_roles(idata)
    row_dims = {*_ROW_DIMS, *read_group(idata, "observed_data").dims} - {FEATURE_DIM}
    return [
        str(name)
        for name, variable in read_posterior(idata).items()
        if roles.get(str(name)) not in _HIDDEN_ROLES and row_dims.isdisjoint(variable.dims)
    ]


def _select_variables(dataset: xr.Dataset, names: list[str] | None) -> xr.Dataset:
    if names is None:
        return dataset
    if not names or not set(names) <= set(dataset):
        raise ValueError(f"var_names must be among {format_labels(list(dataset))}, not {names}.")
    return dataset[names]


def _summarize_predictions(idata: Draws, predictions: xr.Dataset, prob: float) -> pd.DataFrame:
    predictions = predictions.transpose(*SAMPLE_DIMS, ...)
    tail_index = predictions.attrs.get("tail_index")
    if tail_index is None:
        tail_index = read_tail_indexes(idata).min() if read_group(idata, "posterior") else np.inf

    tables = []
    for name, variable in predictions.items():
        draws = variable.to_numpy().reshape(variable.shape[0] * variable.shape[1], -1).T
        draws = fill_withheld(draws, np.array(False), name)
        table = build_table(
            summarize_draws(draws, prob), _label_entries(variable), tail_index=tail_index
        )
        if len(predictions) == 1 and variable.ndim == 3:
            table.index = pd.Index(variable[variable.dims[2]].to_numpy())
            table.columns.name = variable.attrs.get("long_name", name)
        tables.append(table)
    return pd.concat(tables)


def _read_parameters(idata: Draws, posterior: xr.Dataset) -> ParameterDraws:
    """Split these variables of ``idata`` into scalars."""
    roles = get_roles(idata)
    coefficient_tails = read_tail_indexes(idata)
    beta = posterior.get("beta")
    levels = find_levels(beta) if beta is not None and "coef" in beta.dims else None

    scalars: list[ScalarDraws] = []
    short_labels: list[Hashable] = []
    calibrations = []
    for name, variable in posterior.items():
        if not set(SAMPLE_DIMS) <= set(variable.dims):
            continue
        level_dim = (
            str(levels.name) if levels is not None and levels.name in variable.dims else None
        )
        calibrations.append(StoredCalibration.read(idata, variable, level_dim))
        draws = _flatten_draws(variable, level_dim)
        entries = variable if level_dim is None else variable.isel({level_dim: 0})
        labels = _label_entries(entries)
        tail_indexes = _get_tail_indexes(roles.get(str(name)), coefficient_tails, len(labels))
        solver_errors = np.zeros(len(labels))
        if name in ("beta", "mu") and is_bootstrap(idata):
            solver_errors += _read_solver_error(idata, entries)
        scalars += map(ScalarDraws, labels, draws, tail_indexes, solver_errors, strict=True)
        has_own_labels = name == "beta" and entries.dims[2:] == ("coef",)
        short_labels += entries["coef"].to_numpy().tolist() if has_own_labels else labels

    # A coefficient keeps its full label if it is named like another variable, such as q.
    counts = Counter(short_labels)
    scalars = [
        scalar._replace(label=label) if counts[label] == 1 else scalar
        for scalar, label in zip(scalars, short_labels, strict=True)
    ]
    calibration = StoredCalibration.concatenate(calibrations)
    return ParameterDraws(scalars, levels, None if calibration.is_identity else calibration)


def _flatten_draws(variable: xr.DataArray, level_dim: str | None) -> Array:
    """Return draws of shape (entry, level, draw)."""
    if level_dim is None:
        level_dim = "level__"
        variable = variable.expand_dims(level_dim)
    draws = variable.transpose(..., level_dim, *SAMPLE_DIMS).to_numpy().astype(float)
    draws = draws.reshape(-1, variable.sizes[level_dim], draws.shape[-2] * draws.shape[-1])
    return fill_withheld(draws, np.isnan(draws).all(axis=-1, keepdims=True), variable.name)


def _label_entries(variable: xr.DataArray) -> list[str]:
    """Return labels such as ``eta[air_flow]``, in C order."""
    coordinates = [variable[dim].to_numpy() for dim in variable.dims[2:]]
    if not coordinates:
        return [str(variable.name)]
    return [f"{variable.name}[{', '.join(map(str, entry))}]" for entry in product(*coordinates)]


def _get_tail_indexes(role: Role | None, coefficient_tails: Array, entry_count: int) -> Array:
    if role in _ROLES_WITHOUT_MOMENTS:
        return np.zeros(entry_count)
    if role not in _ROLES_WITH_COEFFICIENT_TAILS:
        return np.full(entry_count, np.inf)
    if role == Role.COEFFICIENTS and len(coefficient_tails) == entry_count:
        return coefficient_tails
    return np.full(entry_count, coefficient_tails.min())


def _read_solver_error(idata: Draws, coefficients: xr.DataArray) -> Array | float:
    """Return the rounding error of a bootstrap's coefficients, if the tree holds their data."""
    observed = list(read_group(idata, "observed_data").values())
    X = read_group(idata, "constant_data").get("X")
    if len(observed) != 1:
        return 0.0
    if X is None or "coef" not in coefficients.dims:
        return estimate_solver_error(observed[0].to_numpy(), np.ones((1, 1)))
    return estimate_solver_error(
        observed[0].to_numpy(), X.sel(coef=coefficients["coef"]).to_numpy()
    )
