"""Osiewalski and Steel's theorem on real data, a case where it fails, and a spatial median."""

import numpy as np
import pymc as pm

import lqspherical as lq

GENERATORS = [
    lq.generators.Independent(),
    lq.generators.StudentT(nu=3),
    lq.generators.PearsonII(m=2),
]


def check_model(label, model, reference):
    idata = pm.sample(model=model, chains=4, random_seed=1, quiet=True)
    report = lq.check_marginal(idata, reference)
    tau = float(idata.posterior["tau"].median())
    print(f"  {label:<28} median tau {tau:<8.3g} {report.verdict}. {report.reason}", flush=True)


def main():
    x = lq.datasets.darwin()
    exact = lq.MarginalPosterior(x, q=1)
    print(f"Darwin's plants at q=1. Exactly, mu is {exact.mean():.2f} +/- {exact.std():.2f}.")
    print("NUTS gives that posterior under every generator, and only tau changes:", flush=True)
    for g in GENERATORS:
        check_model(repr(g), lq.models.location(x, q=1, g=g), exact)

    print("\nA counterexample: independent Student-t errors are not l_q-spherical.")
    check_model("Darwin, against q=2", lq.models.independent_t(x), lq.MarginalPosterior(x, q=2))

    formula = "stack_loss ~ air_flow + water_temp + acid_conc"
    regression = lq.MarginalPosterior(formula, lq.datasets.stackloss(), q=1.5)
    print("\nStack loss at q=1.5. Under every generator, the 95% intervals are")
    print(regression.interval().round(2))

    iris = lq.datasets.iris()
    setosa = iris[iris["species"] == "setosa"].drop(columns="species")
    base = pm.MvNormal.dist(np.zeros(4), 10 * np.eye(4))
    idata = lq.sample_spatial_median(setosa, concentration=2, base=base, random_seed=1)
    print("\nThe spatial median of Iris setosa, under Bhattacharya and Ghosal's prior.")
    print(lq.credible_ellipsoid(idata, prob=0.95))


if __name__ == "__main__":
    main()
