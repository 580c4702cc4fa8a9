"""Held-out log density of the mixture, beside scikit-learn's ``BayesianGaussianMixture``.

    python benchmarks/mixture_density.py [--folds 5] [table ...]

The peer gets standardised columns, and the best of four numbers of components, chosen on the
held-out rows themselves. That choice favours it.
"""

import argparse

import numpy as np
from common import print_table
from mixture_tables import LOADERS, load_table
from sklearn.mixture import BayesianGaussianMixture

import lqspherical as lq

PEER_COMPONENT_COUNTS = (2, 5, 10, 20)


def score_peer(training, held_out, component_count):
    centre = training.mean(axis=0)
    spread = training.std(axis=0)
    peer = BayesianGaussianMixture(n_components=component_count, max_iter=2000, random_state=0)
    peer.fit((training - centre) / spread)
    return peer.score_samples((held_out - centre) / spread) - np.log(spread).sum()


def compare_on_table(name, fold_count):
    x = load_table(name).to_numpy(float)
    folds = np.random.default_rng(0).permutation(len(x)) % fold_count
    own = np.empty(len(x))
    peers = np.empty((len(PEER_COMPONENT_COUNTS), len(x)))
    for fold in range(fold_count):
        is_held_out = folds == fold
        training = x[~is_held_out]
        own[is_held_out] = np.log(lq.MixturePosterior(training).pdf(x[is_held_out])["mean"])
        for scores, count in zip(peers, PEER_COMPONENT_COUNTS, strict=True):
            scores[is_held_out] = score_peer(training, x[is_held_out], count)
    peer = peers[peers.mean(axis=1).argmax()]
    gains = own - peer
    return {
        "table": name,
        "n × k": f"{len(x):,} × {x.shape[1]}",
        "mixture": f"{own.mean():.3f}",
        "scikit-learn": f"{peer.mean():.3f}",
        "gain": f"{gains.mean():+.3f} ± {gains.std() / np.sqrt(len(x)):.3f}",
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tables", nargs="*", choices=list(LOADERS), default=list(LOADERS))
    parser.add_argument("--folds", type=int, default=5)
    arguments = parser.parse_args()
    rows = [compare_on_table(name, arguments.folds) for name in arguments.tables]
    print_table(rows, "Mean held-out log density of a row, with the gain's standard error")


if __name__ == "__main__":
    main()
