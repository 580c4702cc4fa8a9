"""One regression, fitted under each assumption about its errors."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from lqspherical.data.arguments import read_exponent, read_number, read_probability
from lqspherical.data.design import Design
from lqspherical.data.reader import read_design
from lqspherical.dirichlet.mm import MMPosterior
from lqspherical.exceptions import MultimodalPosteriorError, NotConverged, UnsupportedDataError
from lqspherical.marginal.interval.data import validate_interval_propriety
from lqspherical.marginal.posterior import MarginalPosterior
from lqspherical.marginal.q_posterior import QPosterior
from lqspherical.numerics.parallel import track_progress
from lqspherical.postprocessing.posterior import Posterior
from lqspherical.postprocessing.table import COLUMNS, get_quantile_levels
from lqspherical.sensitivity.influence import RowInfluence
from lqspherical.sensitivity.methods import ONE_ROW_OUT, Methods, has_censoring
from lqspherical.sensitivity.quantities import (
    CoefLike,
    Quantity,
    read_quantities,
    summarize_quantities,
)
from lqspherical.sensitivity.result import Sensitivity
from lqspherical.typing import ColumnLike, GroupsLike, MissingPolicy, TableLike, VectorLike


class _Outcome(NamedTuple):
    """One assumption's ``table``, with a row for each quantity, and whether it used the rounding.

    Beside the public columns, ``fit_sign`` is as in ``Sensitivity.fit_signs``, and NaN elsewhere.
    """

    table: pd.DataFrame
    is_rounded: bool = False


def sensitivity(
    y: str | VectorLike | Design,
    X: TableLike | None = None,
    *,
    data: TableLike | None = None,
    missing: MissingPolicy = None,
    q: ArrayLike = (1, 1.5, 2),
    nu: float = 3,
    prob: float = 0.95,
    coef: CoefLike = None,
    weights: ColumnLike | None = None,
    cluster: GroupsLike | None = None,
    resolution: ColumnLike | None = None,
    censor_limits: Sequence[float | None] | None = None,
) -> Sensitivity:
    """Each coefficient's interval under a range of assumptions, and which signs survive them all.

    The assumptions are l_q-spherical errors at each q, which holds for every generator; the same
    averaged over q; independent Student-t errors, which discount outlying responses; no error
    distribution at all, for the median, the mean and the MM regression, which also resists
    outliers with leverage; and q=2 without the most influential row. Priors on the coefficients
    are flat. A method that has no answer for these data gives its reason in the table.

    Parameters
    ----------
    y
        A formula such as ``"y ~ a + b"`` or ``"censored(y, status) ~ a"``, a response, or a sample
        alone.
    X
        The formula's data, or the design matrix, which is used as given.
    data
        The formula's data, if they are not given as ``X``.
    missing
        ``"drop"`` omits rows with missing predictors, and reports them.
    q
        The exponents to compare. One that the data rule out, such as 4 where there are outliers,
        still counts in which signs survive.
    nu
        The degrees of freedom of the Student-t errors.
    prob
        The probability of the equal-tailed credible intervals.
    coef
        The name of a coefficient, a contrast such as ``"a - b"``, or a list of those. By default,
        every coefficient.
    weights
        Survey weights, or the name of their column. Only the methods that assume no error
        distribution use them, and the others are left out.
    cluster
        A label for each row, or the name of their column. It leaves out the same methods.
    resolution
        The step to which the response was rounded; 0 declares exact values. By default it is
        inferred, and used by the methods whose intervals ties would make too narrow.
    censor_limits
        ``(lower, upper)``: a response at or beyond a limit is known only to lie beyond it. Either
        may be ``None``. The methods that assume no error distribution are then left out.

    Examples
    --------
    >>> result = lq.sensitivity("log_light ~ log_temperature", lq.datasets.stars())
    >>> "no error law, MM" in result.signs.loc["log_temperature", "reverses_under"]
    True
    """
    prob = read_probability(prob, "prob")
    exponents = [read_exponent(value) for value in np.ravel(np.array(q, object))]
    nu = read_number(nu, "nu")
    if not 0 < nu < np.inf:
        raise ValueError(f"nu must be positive and finite, not {nu:g}.")
    design = read_design(
        y,
        X,
        data=data,
        missing=missing,
        weights=weights,
        cluster=cluster,
        resolution=resolution,
        censor_limits=censor_limits,
        allow_bounds=True,
    )
    quantities = read_quantities(coef, design)
    left_out = (*design.dropped, *design.rows[~design.is_observed])
    design = _select_observed_rows(design)

    methods = Methods(design)
    fits = methods.list_fits(exponents, nu)
    outcomes = {
        label: _run_fit(fit, quantities, prob)
        for label, fit in track_progress(fits.items(), len(fits), "Fitting")
    }
    influence = RowInfluence(design)
    outcomes[ONE_ROW_OUT] = _omit_influential_rows(methods, influence, quantities, prob)

    table = _stack_tables(outcomes, quantities)
    rows_to_reverse: dict[Hashable, list[Hashable]] = {}
    for quantity in [] if has_censoring(design) else quantities:
        positions = influence.find_rows_to_reverse(quantity)
        if positions is not None:
            rows_to_reverse[quantity.label] = design.rows[positions].tolist()
    notes = []
    rounded = [label for label, outcome in outcomes.items() if outcome.is_rounded]
    if rounded and design.resolution is None:
        notes.append(
            f"The response appears to be rounded to a step of {methods.inferred_resolution:.10g}, "
            f"which was used under: {'; '.join(rounded)}. Pass resolution=0 if it is exact."
        )
    return Sensitivity(
        table.drop(columns="fit_sign"),
        design.label,
        prob,
        left_out,
        rows_to_reverse=rows_to_reverse,
        fit_signs=table["fit_sign"].dropna().astype(int).to_dict(),
        notes=tuple(notes),
    )


def _select_observed_rows(design: Design) -> Design:
    """Omit rows without a response, and raise an error for data that no method can fit."""
    if design.bounds is None:
        design.require_proper(flat_prior=True)
    else:
        validate_interval_propriety(design, None)
    if design.weights is not None:
        design.select_rows(design.weights > 0).require_proper(flat_prior=True)
    return replace(design.select_rows(design.is_observed), dropped=design.dropped[:0])


def _stack_tables(outcomes: dict[str, _Outcome], quantities: list[Quantity]) -> pd.DataFrame:
    """One table, in the order (coef, assumption)."""
    table = pd.concat([outcome.table for outcome in outcomes.values()])
    order = np.arange(len(table)).reshape(len(outcomes), -1).T.ravel()
    labels = [quantity.label for quantity in quantities]
    index = pd.MultiIndex.from_product([labels, list(outcomes)], names=["coef", "assumption"])
    return table.iloc[order].set_axis(index)


def _run_fit(fit: Callable[[], Posterior], quantities: list[Quantity], prob: float) -> _Outcome:
    try:
        posterior = fit()
        table = summarize_quantities(posterior, quantities, prob)
        notes = posterior._list_notes()
        if isinstance(posterior, QPosterior):
            lower, upper = np.ravel(posterior.q_ppf(get_quantile_levels(prob)[1:]))
            notes.insert(0, f"q lies between {lower:.3g} and {upper:.3g}.")
    except MultimodalPosteriorError as error:
        return _Outcome(_build_empty_table(len(quantities), str(error)).assign(fit_sign=0))
    except (UnsupportedDataError, NotConverged) as error:
        return _Outcome(_build_empty_table(len(quantities), str(error)))

    reasons = table.pop("reason")
    table["note"] = reasons.where(reasons != "", " ".join(notes))
    table["fit_sign"] = np.nan
    if isinstance(posterior, MMPosterior):
        # It alone resists leverage, so its estimate counts even where it has no interval.
        beta = posterior.functional.estimate[0]
        signs = pd.Series([np.sign(quantity.evaluate(beta)) for quantity in quantities])
        gradients = np.array([quantity.compute_gradient(beta) for quantity in quantities])
        signs[posterior._calibration.find_conflicts(gradients[:, None])] = 0
        table["fit_sign"] = signs.where(table["lower"].isna())
    return _Outcome(table, posterior.design.resolution is not None)


def _build_empty_table(row_count: int, reason: str) -> pd.DataFrame:
    return pd.DataFrame(np.nan, range(row_count), COLUMNS).assign(note=reason, fit_sign=np.nan)


def _omit_influential_rows(
    methods: Methods, influence: RowInfluence, quantities: list[Quantity], prob: float
) -> _Outcome:
    """For each quantity, the posterior at q=2 without the row that matters most to it."""
    try:
        methods.design.validate_unweighted()
    except UnsupportedDataError as error:
        return _Outcome(_build_empty_table(len(quantities), str(error)))
    design = methods.design
    members: dict[tuple[int, bool], list[int]] = {}
    for index, quantity in enumerate(quantities):
        members.setdefault(influence.select_influential_row(quantity, prob), []).append(index)
    tables = []
    for (position, is_sole), indices in members.items():
        label = design.rows[[position]].tolist()[0]
        if is_sole:
            table = _build_empty_table(len(indices), f"It rests on row {label!r} alone.")
            table = table.assign(lower=-np.inf, upper=np.inf)
        else:
            others = Methods(design.select_rows(np.arange(len(design.y)) != position))
            fit = partial(others.fit_likelihood, partial(MarginalPosterior, q=2))
            table = _run_fit(fit, [quantities[index] for index in indices], prob).table
            table["note"] = (f"Without row {label!r}. " + table["note"]).str.strip()
        tables.append(table.set_axis(indices))
    return _Outcome(pd.concat(tables).sort_index())
