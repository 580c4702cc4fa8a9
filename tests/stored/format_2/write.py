"""Write the results in this directory. Run it on commit 46375b6, and only there.

Each file is a tree as that commit returned it. Predictions and pointwise log likelihoods are kept
for every tenth draw, in a separate file.
"""

from pathlib import Path

import pandas as pd
import pymc as pm

import lqspherical as lq

MIN_COMPRESSED_SIZE = 500


def write_tree(name, tree):
    encoding = {
        node.path: {
            key: {"zlib": True}
            for key, variable in node.data_vars.items()
            if variable.size > MIN_COMPRESSED_SIZE
        }
        for node in tree.subtree
    }
    tree.to_netcdf(Path(__file__).with_name(f"{name}.nc"), engine="h5netcdf", encoding=encoding)


def write_model_results():
    stackloss = lq.datasets.stackloss()
    formula = "stack_loss ~ air_flow"
    incomplete = stackloss.assign(stack_loss=stackloss["stack_loss"].mask(stackloss.index == 4))
    flows = pd.DataFrame({"air_flow": [55, 75]})
    years = pd.DataFrame({"year": [1905, 1906]})
    student = lq.generators.StudentT(3)
    q_prior = pm.Uniform.dist(1, 3)
    models = {
        "location": (lq.models.location(lq.datasets.darwin(), q=1, g=student), None),
        "regression": (lq.models.regression(formula, stackloss, q=1.5), flows),
        "missing_and_random_q": (lq.models.regression(formula, incomplete, q=q_prior), flows),
        "ar1": (lq.models.ar1("level ~ year", lq.datasets.huron()[:30]), years),
        "asymmetric": (lq.models.asymmetric(formula, stackloss, level=0.75), flows),
        "heteroscedastic": (lq.models.heteroscedastic(formula, stackloss, "~ air_flow"), flows),
        "independent_t": (lq.models.independent_t(formula, stackloss), flows),
    }
    for name, (model, new_rows) in models.items():
        tree = pm.sample(700, chains=2, model=model, random_seed=1, quiet=True)
        write_tree(name, tree)
        thinned = lq.pointwise_log_likelihood(tree.isel(draw=slice(0, None, 10)), model)
        thinned = lq.predict(thinned, model, new_rows, random_seed=1)
        write_tree(f"{name}_pointwise", thinned.drop_nodes(["sample_stats"]))

    posterior = lq.MarginalPosterior(formula, incomplete, q=1)
    write_tree("marginal", posterior.sample(500, chains=2, random_seed=1))
    write_tree("marginal_predictions", posterior.predict(flows, 500, chains=2, random_seed=1))
    posterior = lq.QPosterior(lq.datasets.darwin(), q=q_prior)
    write_tree("q_posterior", posterior.sample(500, chains=2, random_seed=1))


def write_dirichlet_results():
    options = {"draws": 500, "chains": 2, "random_seed": 1}
    iris = lq.datasets.iris()
    setosa = iris.iloc[:50, :4]
    write_tree("median", lq.sample_spatial_median(setosa, p=1, **options))
    write_tree("median_by_group", lq.sample_spatial_median(iris, by="species", **options))

    engel = lq.datasets.engel()
    posterior = lq.BootstrapPosterior("foodexp ~ income", engel, level=[0.25, 0.75])
    write_tree("bootstrap", posterior.sample(**options))
    model = lq.models.quantile("foodexp ~ income", engel, level=0.75)
    tree = pm.sample(50, chains=2, model=model, random_seed=1, quiet=True)
    write_tree("quantile_model", tree)

    model = lq.models.dp_mixture(lq.datasets.faithful()[:60], components=8, nodes=256)
    tree = pm.sample(100, tune=300, chains=2, model=model, random_seed=1, quiet=True)
    write_tree("dp_mixture", tree.drop_nodes(["sample_stats"]))


if __name__ == "__main__":
    write_model_results()
    write_dirichlet_results()
