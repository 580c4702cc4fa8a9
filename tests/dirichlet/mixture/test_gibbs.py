"""The compiled steps of the sampler, against the prior as SciPy draws it."""

import itertools

import numpy as np
import pytest
from helpers import ALPHA
from scipy import special, stats

from lqspherical.dirichlet.mixture.base_measure import build_base_measure
from lqspherical.dirichlet.mixture.density import Mixture, split_into_tiles
from lqspherical.dirichlet.mixture.gibbs import Target, run_sweeps, swap_kernels
from lqspherical.dirichlet.mixture.partition import summarise_partitions


@pytest.mark.parametrize(("k", "q"), [(1, 4.0), (2, 1.0), (3, 2.0)])
def test_sweeps_preserve_the_joint_distribution_of_parameters_and_rows(k, q):
    """Parameters that generated the rows are a posterior draw, and so is any later state.

    Over independent data sets, the later states thus have the prior's distribution (Geweke, 2004).
    """
    rng = np.random.default_rng(k)
    size = (1500, 3, k)  # data sets, kernels, columns
    concentration = 1.5
    min_width = np.full(k, 0.1)
    kernel = stats.gennorm(q, scale=2 ** (1 / q))
    width_prior = stats.gamma(4, scale=1 / (12 * kernel.std()))
    sticks = np.column_stack([rng.beta(1, concentration, (size[0], 2)), np.ones(size[0])])
    weights = sticks * np.cumprod(np.column_stack([np.ones(size[0]), 1 - sticks[:, :2]]), axis=1)
    position = rng.logistic(size=size)
    sigma = min_width + np.cosh(position) * width_prior.rvs(size, random_state=rng)
    tau = (np.eye(k) + np.tril(rng.normal(0, 0.4, (*size, k)), -1)) / sigma[..., None, :]
    mu = np.sinh(position)

    base = build_base_measure(q, min_width)
    residuals = kernel.rvs((size[0], 5, k, 1), random_state=rng)
    rows = np.empty((size[0], 5, k))
    last = Mixture(np.empty_like(weights), np.empty_like(mu), np.empty_like(tau))
    for i in range(size[0]):
        labels = rng.choice(3, 5, p=weights[i])
        rows[i] = mu[i, labels] + np.linalg.solve(tau[i, labels], residuals[i])[..., 0]
        target = Target(rows[i], split_into_tiles(rows[i]), base, concentration, q)
        state = Mixture(weights[i].copy(), mu[i].copy(), tau[i].copy())
        output = Mixture(*(values[i : i + 1] for values in last))
        run_sweeps(target, state, 20, output, np.empty(1, np.intp), rng)
    assert np.mean(last.mu == mu) < 0.01

    new_sigma = 1 / last.tau.diagonal(axis1=2, axis2=3)
    samples = [
        (last.weights[:, 0], stats.beta(1, concentration)),
        (last.weights[:, 1] / last.weights[:, 1:].sum(axis=1), stats.beta(1, concentration)),
        (np.arcsinh(last.mu), stats.logistic),
        ((new_sigma - min_width) / np.hypot(1, last.mu), width_prior),
    ]
    if k > 1:
        shear = (last.tau * new_sigma[..., None, :])[..., *np.tril_indices(k, -1)]
        samples.append((shear, stats.norm(0, 0.4)))
    for values, prior in samples:
        assert stats.kstest(values.ravel(), prior.cdf).pvalue > ALPHA

    def compute_log_likelihood(weights, mu, tau):
        errors = np.einsum("shjm,sihm->sihj", tau, rows[:, :, None] - mu[:, None])
        with np.errstate(over="ignore"):
            terms = kernel.logpdf(errors).sum(-1) + np.log(weights * np.linalg.det(tau))[:, None]
        return special.logsumexp(terms, axis=-1).sum(axis=1)

    change = compute_log_likelihood(*last) - compute_log_likelihood(weights, mu, tau)
    assert stats.ttest_1samp(change, 0).pvalue > ALPHA


@pytest.mark.parametrize("concentration", [0.5, 3.0])
def test_label_swaps_preserve_the_exact_distribution_of_the_order(concentration):
    rng = np.random.default_rng(0)
    orders = np.array(list(itertools.permutations([0, 1, 3, 6])))
    later_counts = orders.sum(axis=1, keepdims=True) - orders.cumsum(axis=1)
    probabilities = special.beta(1 + orders, concentration + later_counts)[:, :-1].prod(axis=1)
    probabilities /= probabilities.sum()

    frequencies = np.zeros(len(orders))
    changed_count = 0
    for start in orders[rng.choice(len(orders), 5000, p=probabilities)]:
        counts = start.copy()
        mixture = Mixture(np.ones(4), 1.0 * counts[:, None], 2.0 * counts[:, None, None])
        swap_kernels(mixture, counts, concentration, rng)
        assert list(counts) == list(mixture.mu.ravel()) == list(mixture.tau.ravel() / 2)
        frequencies += (orders == counts).all(axis=1)
        changed_count += (counts != start).any()
    assert changed_count > 1000
    assert stats.chisquare(frequencies, 5000 * probabilities).pvalue > ALPHA


def test_the_summary_of_noisy_relabelled_partitions_is_their_common_partition():
    rng = np.random.default_rng(0)
    truth = np.repeat([0, 1, 2], [50, 30, 20])
    draws = np.tile(truth, (60, 1))
    draws[(truth == 0) & (rng.random(draws.shape) < 0.5)] = 3  # an arbitrary split
    is_noise = rng.random(draws.shape) < 0.05
    draws[is_noise] = rng.integers(4, size=is_noise.sum())
    relabelled = np.array([rng.permutation(6)[labels] for labels in draws])
    np.testing.assert_array_equal(summarise_partitions(relabelled), truth)
