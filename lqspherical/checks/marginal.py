"""Checking a sampler's draws against a posterior that is known by other means."""

from collections.abc import Sequence

import numpy as np
import xarray as xr
from pymc.model.core import BaseModel

from lqspherical.checks.from_model import build_model_reference
from lqspherical.checks.matching import add_unprefixed_variables, rename_variables
from lqspherical.checks.radius import add_marginal_radius, add_model_radius
from lqspherical.checks.report import Report
from lqspherical.checks.verdict import compare_to_reference
from lqspherical.data.reference import SupportsReference
from lqspherical.data.results import read_posterior
from lqspherical.exceptions import NotConverged, TheoremError, UnsupportedDataError
from lqspherical.generators import Generator
from lqspherical.marginal.posterior import MarginalPosterior
from lqspherical.typing import Draws, Seed

type Run = tuple[xr.Dataset, Sequence[str] | None]

DEFAULT_SEED = 20_240_916
#: The reference has this many times the longest run's draws, so its own error is the smaller.
REFERENCE_SIZE_FACTOR = 5
REFERENCE_SIZE_LIMITS = (20_000, 200_000)


def check_marginal(
    idata: Draws,
    reference: SupportsReference | BaseModel,
    *,
    g: Generator | None = None,
    var_names: Sequence[str] | None = None,
    random_seed: Seed = DEFAULT_SEED,
) -> Report:
    """Test whether draws follow a reference distribution, allowing for autocorrelation.

    Margins and dependence are both compared, through ranks, so no moment need exist. Under 1%
    of correct samplers are told that they disagree. ``"agrees"`` needs 400 effective draws.

    Parameters
    ----------
    idata
        Draws from any sampler: an ArviZ tree, or a dict of arrays over (chain, draw, ...).
    reference
        A [`MarginalPosterior`][lqspherical.MarginalPosterior], a
        [`QPosterior`][lqspherical.QPosterior], an
        [`ExactQuantilePosterior`][lqspherical.ExactQuantilePosterior], or a PyMC model. A model is
        collapsed and integrated by a method of its own, and its τ is checked too.
    g
        With a ``MarginalPosterior``: also check the draws of ``tau`` under this generator.
    var_names
        The variables of ``idata`` that stand for the reference's, if their names differ. Several
        are joined in order, as in ``["intercept", "slope"]``.
    random_seed
        For the reference's own draws. The default makes a check repeatable.

    Examples
    --------
    >>> x = lq.datasets.darwin()
    >>> idata = lq.MarginalPosterior(x, q=1).sample(random_seed=1)
    >>> lq.check_marginal(idata, lq.MarginalPosterior(x, q=1)).verdict
    'agrees'
    >>> lq.check_marginal(idata, lq.MarginalPosterior(x, q=2)).verdict
    'disagrees'
    """
    return check_runs([(read_posterior(idata), var_names)], reference, g, random_seed)[0]


def check_runs(
    runs: Sequence[Run],
    source: SupportsReference | BaseModel,
    g: Generator | None,
    random_seed: Seed,
) -> list[Report]:
    """A report on each run, from one set of reference draws that is long enough for all."""
    is_model = isinstance(source, BaseModel)
    if not is_model and not isinstance(source, SupportsReference):
        raise TypeError(
            "reference must be a PyMC model, or a posterior such as MarginalPosterior that has "
            f"as_reference(), not a {type(source).__name__}."
        )
    if g is not None and not isinstance(source, MarginalPosterior):
        raise ValueError("g goes with a MarginalPosterior. A model's own g is used without it.")

    rng = np.random.default_rng(random_seed)
    longest = max(posterior.sizes["chain"] * posterior.sizes["draw"] for posterior, _ in runs)
    size = int(np.clip(REFERENCE_SIZE_FACTOR * longest, *REFERENCE_SIZE_LIMITS))
    try:
        if is_model:
            reference = build_model_reference(source, size, rng)
        else:
            reference = source.as_reference(size, rng)
    except (UnsupportedDataError, NotConverged, TheoremError) as error:
        return [Report("inconclusive", f"No trustworthy reference exists. {error}")] * len(runs)

    first_name = str(next(iter(reference.draws)))
    reports = []
    for posterior, var_names in runs:
        names = [var_names] if isinstance(var_names, str) else var_names
        posterior = add_unprefixed_variables(posterior, first_name, names)
        if names is not None:
            posterior = rename_variables(posterior, names, reference.draws)
        pair = (posterior, reference)
        if is_model:
            pair = add_model_radius(*pair, source, rng)
        elif g is not None and isinstance(source, MarginalPosterior):
            pair = add_marginal_radius(*pair, source, g, rng)
        reports.append(compare_to_reference(*pair))
    return reports
