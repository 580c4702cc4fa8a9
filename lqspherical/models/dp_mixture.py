"""A Dirichlet process mixture of l_q-spherical kernels, and its spatial median."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from numpy.typing import ArrayLike

import lqspherical as lq


def dp_mixture(
    x: lq.typing.TableLike,
    *,
    q: float = 2,
    concentration: float = 2,
    components: int | None = None,
    p: float = 2,
    u: ArrayLike | None = None,
    nodes: int = 512,
    missing: lq.typing.MissingPolicy = None,
    name: str = "",
) -> pm.Model:
    """The median ``theta`` of a smooth unknown density, a mixture of l_q-spherical kernels.

    Kernel h has a weight, a centre ``mu`` and an inverse scale matrix ``tau``. The last two are
    for the columns of [`standardise`][lqspherical.standardise], so no prior depends on units.
    ``theta`` and predictions of ``x_observed`` are in the data's units. The kernels swap labels,
    so judge convergence by ``theta`` alone. [`MixturePosterior`][lqspherical.MixturePosterior]
    samples the same posterior much faster, and is the reference for ``check_marginal``.

    Parameters
    ----------
    x : array_like, DataFrame or pm.Data, shape (n, k)
        One row an observation.
    q : float
        The kernels' exponent, from 1 to 4. At 2 they are normal.
    concentration : float
        Larger values favour more kernels.
    components : int, optional
        The number of kernels: by default 20, or more for a large ``concentration``.
        [`check_truncation`][lqspherical.check_truncation] tells whether there were enough.
    p : float
        The median's norm, with 1 ≤ p < ∞.
    u : array_like, shape (k,) or (m, k), optional
        The direction of a quantile, or of several.
    nodes : int
        The mean number of points that stand for a kernel when ``theta`` is found, a power of two.
    missing : "drop", optional
        Drop and report incomplete rows. By default they raise an error.
    name : str
        A prefix for the variables, to nest the model in another.

    Examples
    --------
    >>> import lqspherical as lq
    >>> lq.models.dp_mixture(lq.datasets.faithful()).free_RVs
    [sticks, position, width, shear]
    """
    rows = lq.read_rows(x, missing=missing)
    kernel_count = lq.truncation(concentration, components)
    frame = lq.mixture_frame(rows)
    _, centre, spread = lq.standardise(rows)
    k = len(rows.columns)
    standard_sd = np.sqrt(lq.variance(1, q))

    with pm.Model(name) as model:
        theta_dims = lq.theta_dims(rows, p=p, u=u)
        model.add_coord(model.name_for("kernel"), range(kernel_count))
        dims = (model.name_for("kernel"), theta_dims[-1])
        sticks = pm.Beta("sticks", 1, concentration, shape=kernel_count - 1)
        weights = pm.Deterministic("weights", lq.stick_breaking(sticks), dims=dims[0])

        # The priors are for whitened rows. Whatever q is, a kernel at their centre is about a third
        # as wide as they are, and a kernel far away is about a third as wide as its distance.
        position = pm.Logistic("position", 0, 1, shape=(kernel_count, k), dims=dims)
        width = pm.Gamma("width", 4, 12 * standard_sd, shape=(kernel_count, k), dims=dims)
        sigma = frame.min_width + pt.cosh(position) * width
        triangle = pt.constant(np.tile(np.eye(k), (kernel_count, 1, 1)))
        if k > 1:
            shear = pm.Normal("shear", 0, 0.4, shape=(kernel_count, k * (k - 1) // 2))
            triangle = triangle[:, *np.tril_indices(k, -1)].set(shear)

        mu = pm.Deterministic("mu", frame.origin + pt.sinh(position) @ frame.axes.T, dims=dims)
        tau = pm.Deterministic("tau", (triangle / sigma[:, None, :]) @ frame.inverse_axes)
        data = rows.as_tensor()
        lq.LqMixture("x_observed", weights, centre + spread * mu, tau / spread, q=q, observed=data)

        atoms, masses = lq.mixture_atoms(weights, mu, tau, q=q, nodes=nodes)
        theta = lq.weighted_median(centre + spread * atoms, masses, p=p, u=u)
        pm.Deterministic("theta", theta, dims=theta_dims)
        for key, value in lq.MixturePosterior(rows).interval_correction.items():
            lq.blocks.constant(key, value)  # lq.summary and lq.credible_ellipsoid apply it
    return model
