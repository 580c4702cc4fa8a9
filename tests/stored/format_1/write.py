"""How the results in this folder were made. It must be run on commit 9908269, and only there.

Each file is a tree as that release returned it. Predictions and pointwise log likelihoods are kept
for every tenth draw, in a file of their own.
"""

from pathlib import Path

import numpy as np
import pandas as pd
import pymc as pm

import lqspherical as lq


def store(name, tree):
    encoding = {
        node.path: {key: {"zlib": True} for key, x in node.data_vars.items() if x.size > 500}
        for node in tree.subtree
    }
    tree.to_netcdf(Path(__file__).with_name(f"{name}.nc"), engine="h5netcdf", encoding=encoding)


def main():
    x, stack, lake = lq.datasets.darwin(), lq.datasets.stackloss(), lq.datasets.huron()[:30]
    formula, q = "stack_loss ~ air_flow", pm.Uniform.dist(1, 3)
    holed = stack.assign(stack_loss=stack["stack_loss"].mask(stack.index == 4))
    flows, years = pd.DataFrame({"air_flow": [55, 75]}), pd.DataFrame({"year": [1905, 1906]})
    models = {
        "location": (lq.models.location(x, q=1, g=lq.generators.StudentT(3)), None),
        "regression": (lq.models.regression(formula, stack, q=1.5), flows),
        "missing_and_random_q": (lq.models.regression(formula, holed, q=q), flows),
        "ar1": (lq.models.ar1("level ~ year", lake), years),
        "quantile": (lq.models.quantile(formula, stack, level=0.75), flows),
    }
    for name, (model, new) in models.items():
        tree = pm.sample(700, chains=2, model=model, random_seed=1, quiet=True)
        store(name, tree)
        few = lq.pointwise_log_likelihood(tree.isel(draw=slice(0, None, 10)), model)
        few = lq.predict(few, model, new, random_seed=1)
        store(f"{name}_pointwise", few.drop_nodes(["sample_stats"]))

    posterior = lq.MarginalPosterior(formula, holed, q=1)
    store("marginal", posterior.sample(500, chains=2, random_seed=1))
    store("marginal_predictions", posterior.predict(flows, 500, chains=2, random_seed=1))
    store("q_posterior", lq.QPosterior(x, q=q).sample(500, chains=2, random_seed=1))
    setosa = lq.datasets.iris()[:50].select_dtypes(np.number)
    store("median", lq.sample_spatial_median(setosa, p=1, draws=500, chains=2, random_seed=1))


if __name__ == "__main__":
    main()
