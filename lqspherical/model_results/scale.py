"""Draws of τ given everything else: τ = r / v(x − μ), with r from the radius distribution."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import xarray as xr
from pymc.model.core import BaseModel

from lqspherical.data.results import SAMPLE_DIMS, read_posterior, with_group
from lqspherical.data.roles import Role, read_roles
from lqspherical.data.seeds import create_data_seeded_rng
from lqspherical.generators import Generator
from lqspherical.generators.named import read_generator
from lqspherical.graph.collapse import Scale, collapse_with_scales
from lqspherical.graph.likelihood import get_only_likelihood
from lqspherical.model_results.evaluation import evaluate_over_draws
from lqspherical.model_results.sources import read_location_model
from lqspherical.numerics.graphs import NUMPY_MODE, as_float, is_fixed
from lqspherical.numerics.noise import RandomNoise
from lqspherical.typing import Array, Draws, Seed, TensorLike

LOG_RADIUS = "log radius of tau"


def recover_scale(
    idata: Draws, model: BaseModel, g: Generator | None = None, *, random_seed: Seed = None
) -> xr.DataTree:
    """Add draws of the scale to collapsed draws, under any generator, with no new sampling.

    A joint model gets its own scale variable back, by default under its own g. A collapsed model
    gets ``tau``, by default under ``Independent()``. Returns a new tree.

    Examples
    --------
    >>> x = lq.datasets.darwin()
    >>> idata = lq.MarginalPosterior(x, q=2).sample(random_seed=1)
    >>> joint = lq.recover_scale(idata, lq.models.location(x, q=2), random_seed=1)
    >>> round(float(1 / joint.posterior["tau"].median()), -1)
    40.0
    """
    posterior = read_posterior(idata)
    collapsed, scales = collapse_with_scales(model)
    read_location_model(idata, model)  # rejects the draws of another model
    likelihood = get_only_likelihood(model)
    scale = scales[0] if scales else Scale("tau", 1, is_log=False)
    if scale.name in collapsed.named_vars:
        raise ValueError("The model already has a variable tau. Pass the joint model instead.")

    # At its neutral value the scale variable drops out of τ, which leaves τ's other factors.
    errors = likelihood.errors * likelihood.inv_scale if scales else likelihood.errors
    neutral = np.full([posterior.sizes[dim] for dim in SAMPLE_DIMS], scale.neutral)
    unscaled = posterior.assign({scale.name: (SAMPLE_DIMS, neutral)})
    log_v = likelihood.base.log_v(errors, likelihood.q)
    [log_norm] = evaluate_over_draws(model, unscaled, [log_v], likelihood.width)

    rng = create_data_seeded_rng(random_seed, log_norm)
    log_radius = draw_log_radius(
        g or likelihood.g, likelihood.n, likelihood.q, model, posterior, rng
    )
    log_scale = (log_radius - log_norm) / scale.power
    values = log_scale if scale.is_log else np.exp(log_scale)
    # One recorded role would switch off the inference of the others from their names.
    has_roles = "role" in {key for x in posterior.values() for key in x.attrs} or read_roles(idata)
    attrs = {"role": Role.SCALE.value} if has_roles else {}
    variable = xr.Variable(SAMPLE_DIMS, values, attrs)
    return with_group(idata, "posterior", posterior.assign({scale.name: variable}))


def draw_log_radius(
    g: Generator | None,
    n: int,
    q: TensorLike,
    model: BaseModel,
    posterior: xr.Dataset,
    rng: np.random.Generator,
) -> Array:
    """Draw one log r for each posterior draw, at its values of q and of g's parameters."""
    generator = read_generator(g, n)
    graphs = [as_float(q), *generator.parameters]
    values = evaluate_over_draws(model, posterior, graphs, values_per_draw=1)
    sample_shape = values[0].shape
    values = [value.reshape(-1, *value.shape[2:]) for value in values]
    seed = int(rng.integers(2**30))

    has_random_array = any(graph.ndim and not is_fixed(graph) for graph in graphs)
    if has_random_array:  # such a generator is written for one value of its array at a time
        noise_shape: tuple[int, ...] = ()
        inputs = [graph.type() for graph in graphs]
        arguments = inputs
    else:
        noise_shape = (len(values[0]),)
        inputs = [pt.tensor(dtype=x.dtype, shape=(None, *x.type.shape)) for x in graphs]
        pairs = zip(graphs, inputs, strict=True)
        arguments = [graph if graph.ndim else batch for graph, batch in pairs]

    noise = RandomNoise(pt.random.shared_rng(seed=None), noise_shape)
    output = generator.with_parameters(arguments[1:]).log_radius(noise, as_float(n), arguments[0])
    draw = pm.compile(inputs, output, mode=NUMPY_MODE, random_seed=seed, on_unused_input="ignore")
    with np.errstate(all="ignore"):
        log_radius = list(map(draw, *values, strict=True)) if has_random_array else draw(*values)
    if not np.isfinite(log_radius).all():
        raise ValueError("The generator gives NaN or infinite radii at some draws in idata.")
    return np.reshape(log_radius, sample_shape)
