"""From a posterior and a reference to a verdict."""

from collections.abc import Mapping
from functools import partial

import numpy as np
import pandas as pd
import xarray as xr

from lqspherical.checks.comparison import (
    DISTANCE_QUANTITY,
    NORMAL_QUANTILE_95,
    OUTLIER_STATISTIC,
    compare_draws,
)
from lqspherical.checks.diagnostics import find_duplicate_chains
from lqspherical.checks.matching import align_draws, flatten_quantities, get_quantity_names
from lqspherical.checks.report import Report
from lqspherical.data.reference import Reference
from lqspherical.exceptions import LimitExceededError
from lqspherical.typing import Array

#: The number of pairwise statistics grows with the square of this.
MAX_QUANTITIES = 200
#: For "agrees": the ESS of each quantity (as Vehtari et al., 2021, advise), and of each statistic.
MIN_QUANTITY_ESS = 400
MIN_STATISTIC_ESS = 100
MIN_CHAIN_LENGTH = 20
#: Normal scores are clipped, so a mean score beyond this understates the shift.
MAX_MEASURABLE_SHIFT = 2


def compare_to_reference(posterior: xr.Dataset, reference: Reference) -> Report:
    """Compare the reference's variables with those of the same names in ``posterior``."""
    variables = list(reference.draws.data_vars.values())
    names = [name for variable in variables for name in get_quantity_names(variable)]
    if len(names) > MAX_QUANTITIES and reference.joint:
        raise LimitExceededError(
            f"{len(names)} quantities are past the limit of {MAX_QUANTITIES} a check."
        )
    draws = np.concatenate([align_draws(posterior, str(x.name), x) for x in variables])
    reference_draws = np.concatenate([flatten_quantities(x) for x in variables])
    reference_draws = reference_draws.reshape(len(names), -1)
    if draws.shape[2] < MIN_CHAIN_LENGTH:
        return Report("inconclusive", f"Chains of {draws.shape[2]} draws are too short to test.")

    table, ess = compare_draws(
        draws, reference_draws, names, exact=reference.exact, joint=reference.joint
    )
    samples = {name: (draws[i].ravel(), reference_draws[i]) for i, name in enumerate(names)}
    build_report = partial(
        Report, table=table, ess=float(ess.min()), samples=samples, _densities=reference.densities
    )
    invalid_chains = _describe_invalid_chains(draws, reference_draws, names)
    if invalid_chains:
        return build_report("inconclusive", invalid_chains)
    if table["disagrees"].any():
        return build_report("disagrees", _describe_disagreement(table[table["disagrees"]], samples))
    low_ess = _describe_low_ess(table, ess, names)
    if low_ess:
        return build_report("inconclusive", low_ess)

    locations = table[: len(names)]
    detectable_shift = ((locations["limit"] + NORMAL_QUANTILE_95) * locations["se"]).max()
    return build_report(
        "agrees",
        f"No difference exceeds Monte Carlo error. A shift of {detectable_shift:.2f} sd would have "
        "shown.",
    )


def _describe_invalid_chains(draws: Array, reference_draws: Array, names: list[str]) -> str | None:
    # A correct chain may stay on an atom that holds the central half of the reference.
    is_variable = np.ptp(np.quantile(reference_draws, [0.25, 0.75], axis=1), axis=0) > 0
    stuck = np.argwhere((np.ptp(draws, axis=2) == 0) & is_variable[:, None])
    if stuck.size:
        quantity, chain = stuck[0]
        return f"Chain {chain} is stuck: {names[quantity]} never moves."
    duplicates = find_duplicate_chains(draws[is_variable])
    if duplicates:
        return (
            f"Chains {duplicates[0]} and {duplicates[1]} move together, so one is a copy of the "
            "other or they share a seed. Give each chain a different seed."
        )
    return None


def _describe_low_ess(table: pd.DataFrame, ess: Array, names: list[str]) -> str | None:
    template = "{} has {:.0f} effective draws, and {} are needed to see a fault."
    if ess.min() < MIN_QUANTITY_ESS:
        return template.format(names[ess.argmin()], ess.min(), MIN_QUANTITY_ESS)
    row = table.loc[table["ess"].idxmin()]
    if row["ess"] < MIN_STATISTIC_ESS:
        subject = f"The {row['statistic']} of {row['quantity']}"
        return template.format(subject, row["ess"], MIN_STATISTIC_ESS)
    return None


def _select_headline(failures: pd.DataFrame) -> pd.Series:
    """The most significant failure; or a shift or a scale, if its z is at least half as large."""
    strong = failures[failures["z"].abs() > failures["z"].abs().max() / 2]
    strong = strong[strong["quantity"] != DISTANCE_QUANTITY]  # which names no variable
    interpretable = strong[strong["statistic"].isin(["location", "spread"])]
    candidates = next(rows for rows in (interpretable, strong, failures) if len(rows))
    row = candidates.loc[candidates["z"].abs().idxmax()]
    if row["statistic"] != "spread":
        return row
    # A large shift also increases the mean squared score.
    is_shift = (failures["quantity"] == row["quantity"]) & (failures["statistic"] == "location")
    shifts = failures[is_shift]
    explains_spread = shifts["draws"] ** 2 > abs(row["draws"] - row["reference"]) / 2
    return shifts.iloc[0] if explains_spread.any() else row


def _describe_disagreement(
    failures: pd.DataFrame, samples: Mapping[str, tuple[Array, Array]]
) -> str:
    row = _select_headline(failures)
    name = row["quantity"]
    actual = row["draws"]
    expected = row["reference"]
    if row["statistic"] == OUTLIER_STATISTIC:
        draws, reference = samples[name]
        farthest = draws[np.abs(draws - np.median(reference)).argmax()]
        return (
            f"{name} has outlying draws, as far out as {farthest:.4g}: {actual * draws.size:.0f} "
            f"of {draws.size:,} lie outside the reference's range, {reference.min():.4g} to "
            f"{reference.max():.4g}."
        )
    match row["statistic"]:
        case "location":
            finding = f"is shifted by {actual - expected:+.2f} sd"
            if abs(actual) > MAX_MEASURABLE_SHIFT:
                finding += " or more"
        case "spread":
            ratio = np.sqrt(abs(actual) / max(expected, 1e-12))
            finding = f"has {ratio:.2f} times the reference's spread"
        case "product":
            finding = (
                f"have the wrong dependence: a mean product of {actual:.2f}, not {expected:.2f}"
            )
        case event:
            finding = f"has {actual:.1%} in its {event}, not {expected:.1%}"
    return f"{name} {finding} ({abs(row['z']):.1f} standard errors)."
