"""The spatial median of an unknown distribution, under a Dirichlet process prior."""

import pymc as pm
from numpy.typing import ArrayLike

import lqspherical as lq
from lqspherical.typing import ColumnLike, Distribution, GroupsLike, MissingPolicy, TableLike


def spatial_median(
    x: TableLike | lq.Rows,
    *,
    concentration: float = 0,
    base: Distribution | None = None,
    p: float = 2,
    u: ArrayLike | None = None,
    affine: lq.Affine = False,
    counts: ColumnLike | None = None,
    weights: ColumnLike | None = None,
    cluster: GroupsLike | None = None,
    missing: MissingPolicy = None,
    name: str = "",
) -> pm.Model:
    """The posterior of [`sample_spatial_median`][lqspherical.sample_spatial_median], to build on.

    The rows are a sample from P, whose prior is DP(cG), and ``theta`` minimizes the mean of
    ‖X − θ‖ₚ + ⟨u, X − θ⟩ under P. The prior is conjugate, so the model states the posterior of P
    directly, and ``pm.sample()`` draws it exactly (Bhattacharya and Ghosal). There is thus no
    likelihood for ``pm.compute_log_likelihood``, and no work for NUTS or NumPyro until you add one.

    Parameters
    ----------
    x : array_like, DataFrame or pm.Data, shape (n, k)
        One row an observation.
    concentration : float
        c, the number of observations that the prior is worth. Zero is the Bayesian bootstrap.
    base : unnamed PyMC distribution, optional
        G, with the shape of one row. A positive ``concentration`` needs it.
    p : float
        The norm, with 1 ≤ p < ∞.
    u : array_like, shape (k,) or (m, k), optional
        The direction of a quantile, or of several.
    affine : bool or "rows"
        Make ``theta`` follow any invertible linear map of the data.
    counts : column name or array_like of int, optional
        How many times each row was observed.
    weights : column name or array_like, optional
        Survey weights, on any scale.
    cluster : column name or array_like, optional
        Labels of independent clusters, within which rows may be dependent.
    missing : "drop", optional
        Drop and report incomplete rows. By default they are an error.
    name : str
        A prefix for the variables, to nest the model in another.

    Examples
    --------
    >>> import pymc as pm
    >>> import lqspherical as lq
    >>> iris = lq.datasets.iris().set_index("species")
    >>> with pm.Model() as both:
    ...     a = lq.models.spatial_median(iris.loc["virginica"], name="virginica")
    ...     b = lq.models.spatial_median(iris.loc["versicolor"], name="versicolor")
    ...     difference = pm.Deterministic("difference", a["theta"] - b["theta"], dims="feature")
    >>> both.deterministics
    [virginica::theta, versicolor::theta, difference]
    """
    rows = lq.read_rows(x, counts=counts, weights=weights, cluster=cluster, missing=missing)
    correction = rows.require_enough(p=p, u=u, affine=affine, concentration=concentration)
    frame = lq.affine_frame(rows, p=p, affine=affine) if affine else None
    with pm.Model(name) as model:
        atoms, probabilities = lq.dirichlet_process_posterior(
            rows, concentration=concentration, base=base, counts=frame.counts if frame else None
        )
        theta = lq.weighted_median(atoms, probabilities, p=p, u=u, frame=frame)
        pm.Deterministic("theta", theta, dims=lq.theta_dims(rows, p=p, u=u))
        # lq.summary and lq.credible_ellipsoid read their small-sample correction from these.
        lq.blocks.constant("theta_interval_scale", correction.scale.max())
        lq.blocks.constant("theta_degrees_of_freedom", correction.degrees_of_freedom.min())
    return model
