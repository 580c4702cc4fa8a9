"""Draw docs/theorem.png: Darwin's data, sampled by NUTS under four generators."""

from pathlib import Path

import matplotlib.pyplot as plt
import pymc as pm

import lqspherical as lq

GENERATORS = {
    "independent Laplace": lq.generators.Independent(),
    "heavy tails (Student t)": lq.generators.StudentT(nu=3),
    "a shell (Kotz)": lq.generators.Kotz(m=5, s=2),
    "bounded (Pearson II)": lq.generators.PearsonII(m=5),
}


def main() -> None:
    x = lq.datasets.darwin()
    exact, fits = lq.MarginalPosterior(x, q=1), {}
    for seed, (label, g) in enumerate(GENERATORS.items()):
        with lq.models.location(x, q=1, g=g):
            fits[label] = pm.sample(25_000, chains=4, cores=1, random_seed=seed, quiet=True)
        print(f"{label}: {lq.check_marginal(fits[label], exact, g=g).verdict}")

    plt.rcParams["font.size"] = 11
    left, right = lq.plots.plot_theorem(fits, exact)
    left.set(title="Four generators, one posterior for μ", xlabel="μ, Darwin's height difference")
    right.set(title="Only the scale depends on the generator")
    left.figure.savefig(Path(__file__).parents[1] / "docs" / "theorem.png", dpi=140)


if __name__ == "__main__":
    main()
