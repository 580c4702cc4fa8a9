"""The posterior of a Dirichlet process, as variables of a PyMC model."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.tensor.variable import TensorVariable

from lqspherical.data.labels import flatten_labels
from lqspherical.data.roles import Role, record_role
from lqspherical.dirichlet.prior import read_process_prior
from lqspherical.dirichlet.rows import Rows, read_rows
from lqspherical.dirichlet.sample_size import COUNT_TOLERANCE
from lqspherical.exceptions import InsufficientDataError, LimitExceededError
from lqspherical.numerics.graphs import assert_data_unchanged
from lqspherical.typing import (
    ColumnLike,
    Distribution,
    GroupsLike,
    MissingPolicy,
    TableLike,
    TensorLike,
)

#: ``pm.sample`` stores every weight and atom: 3.2 GB for this many, in 4,000 draws.
MAX_STORED_VALUES = 100_000
#: A user's own statistic gets no small-sample correction. With fewer clusters, the uncorrected 95%
#: interval for a normal mean, whose half-width is 1.96·√((G − 1)/(G + 1)) standard errors on G − 1
#: degrees of freedom, covers under 89%.
MIN_CLUSTER_COUNT = 10


def dirichlet_process_posterior(
    x: TableLike | Rows,
    *,
    concentration: float = 0,
    base: Distribution | None = None,
    counts: ColumnLike | None = None,
    weights: ColumnLike | None = None,
    cluster: GroupsLike | None = None,
    missing: MissingPolicy = None,
) -> tuple[TensorVariable, TensorVariable]:
    """Add to the current model the posterior of the rows' distribution P, given DP(cG).

    That posterior is P = V Q + (1 − V) Σ wᵢ δ(xᵢ), with V ~ Beta(c, n), Q ~ DP(cG) and
    w ~ Dirichlet(1, …, 1). The variables are ``weights`` (w) and, if c > 0, ``prior_share`` (V)
    and the ``sticks`` and ``base_atoms`` of Q. ``pm.sample`` draws them exactly, unless a
    likelihood or a potential depends on them; then it uses NUTS.

    Parameters
    ----------
    x : array_like, DataFrame or pm.Data, shape (n, k)
        One row an observation.
    concentration : float
        c, the number of observations that the prior is worth. Zero is the Bayesian bootstrap.
    base : unnamed PyMC distribution, optional
        G, with the shape of one row. A positive ``concentration`` needs it.
    counts : column name or array_like of int, optional
        How many times each row was observed.
    weights : column name or array_like, optional
        Survey weights, on any scale, which multiply w.
    cluster : column name or array_like, optional
        Labels of independent clusters. Then w has one entry a cluster, which its rows share.
    missing : "drop", optional
        Drop and report incomplete rows. By default they are an error.

    Returns
    -------
    atoms : tensor, shape (m, k)
        The rows of ``x`` that have a positive weight, then the draws from the base.
    probabilities : tensor, shape (m,)
        What P gives to each atom.

    Examples
    --------
    >>> import pymc as pm
    >>> import lqspherical as lq
    >>> with pm.Model() as model:
    ...     atoms, probabilities = lq.dirichlet_process_posterior(lq.datasets.faithful())
    ...     median = pm.Deterministic("median", lq.weighted_median(atoms, probabilities))
    ...     mean = pm.Deterministic("mean", probabilities @ atoms)
    >>> model.free_RVs
    [weights]
    """
    rows = read_rows(x, counts=counts, weights=weights, cluster=cluster, missing=missing)
    if rows.groups:
        raise ValueError("x has groups, but P describes one sample: give each group its own model.")
    cluster_count = rows.weights.effective_size
    if rows.weights.is_clustered and cluster_count + COUNT_TOLERANCE < MIN_CLUSTER_COUNT:
        raise InsufficientDataError(
            f"The effective number of clusters is {cluster_count:.1f}, but a model requires "
            f"{MIN_CLUSTER_COUNT}: with fewer, its draws are too narrow. sample_spatial_median and "
            "BootstrapPosterior require fewer, since their intervals are corrected."
        )
    n, k = rows.values.shape
    prior = read_process_prior(concentration, base, k)
    stored_count = n + (prior.atom_count * (k + 1) if prior else 0)
    if stored_count > MAX_STORED_VALUES:
        raise LimitExceededError(
            f"x and the prior need {stored_count:,} weights and atoms, past a model's limit of "
            f"{MAX_STORED_VALUES:,}. sample_spatial_median does not store them, and has no limit."
        )
    atoms, masses, unit_count = _add_row_weights(rows)
    if prior:
        prior_share = pm.Beta("prior_share", prior.concentration, unit_count)
        sticks = pm.Beta("sticks", 1, prior.concentration, shape=prior.atom_count - 1)
        base_atoms = prior.build_atoms(prior.atom_count)
        base_atoms = pm.modelcontext(None).register_rv(base_atoms, "base_atoms")
        for variable in (prior_share, sticks, base_atoms):
            record_role(variable, Role.PROCESS)
        atoms = pt.concatenate([atoms, base_atoms.reshape((prior.atom_count, k))])
        masses = pt.concatenate([(1 - prior_share) * masses, prior_share * stick_breaking(sticks)])
    if not rows.weights.is_unscaled:
        masses = masses / masses.sum()
    return atoms, masses


def _add_row_weights(rows: Rows) -> tuple[TensorVariable, TensorVariable, TensorLike]:
    """Return the rows, their random masses, and the number of observations or clusters."""
    row_weights = rows.weights
    if list(rows.tensors) == ["x"] and row_weights.is_unscaled and (row_weights.counts == 1).all():
        atoms = rows.as_tensor()  # nothing else depends on the rows, so pm.set_data may change them
        return atoms, _add_dirichlet(pt.ones(atoms.shape[0])), atoms.shape[0]

    is_positive = row_weights.mean > 0
    row_weights = row_weights.take(is_positive)
    atoms = assert_data_unchanged(pt.constant(rows.values[is_positive]), **rows.tensors)
    model = pm.modelcontext(None)
    if row_weights.cluster is None:
        dim = model.name_for("row")
        model.add_coord(dim, flatten_labels(rows.index[is_positive]))
        masses = _add_dirichlet(row_weights.counts, dim)
        if not row_weights.is_unscaled:
            masses = masses * row_weights.survey
        return atoms, masses, row_weights.counts.sum()

    indexes, cluster = np.unique(row_weights.cluster, return_inverse=True)
    dim = model.name_for("cluster")
    model.add_coord(dim, flatten_labels(row_weights.cluster_names[indexes]))
    masses = _add_dirichlet(np.ones(len(indexes)), dim)
    return atoms, masses[cluster] * row_weights.mean, len(indexes)


def _add_dirichlet(concentrations: TensorLike, dim: str | None = None) -> TensorVariable:
    weights = pm.Dirichlet("weights", concentrations, dims=dim)
    record_role(weights, Role.PROCESS)
    return weights


def stick_breaking(fractions: TensorVariable) -> TensorVariable:
    """The pieces of a unit stick that loses these fractions in turn; the last is what is left.

    Parameters
    ----------
    fractions : tensor, shape (m - 1,)
        The fraction of the remainder that each break takes.

    Examples
    --------
    >>> import pytensor.tensor as pt
    >>> import lqspherical as lq
    >>> lq.stick_breaking(pt.constant([0.5, 0.5])).eval(mode="FAST_COMPILE")
    array([0.5 , 0.25, 0.25])
    """
    return pt.concatenate([fractions, [1]]) * pt.concatenate([[1], pt.cumprod(1 - fractions)])
