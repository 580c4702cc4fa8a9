"""One partition of the rows that summarises many posterior draws of the partition.

It minimises the posterior mean of the variation of information, VI(c, s) = 2 H(c, s) − H(c) − H(s),
where H is the entropy of the rows' labels (Wade and Ghahramani, 2018, Bayesian Analysis 13,
559-626). The loss depends only on contingency tables, so not on how any draw labels its kernels,
and its cost is linear in the rows.
"""

import numpy as np

from lqspherical.typing import Array, IndexArray

#: The sampled partitions from which the search may start. A tuning value: time against optimality.
START_CANDIDATE_COUNT = 10


def summarise_partitions(label_draws: IndexArray) -> IndexArray:
    """A local minimum of the loss for labels over (draw, row). Clusters are numbered by size."""
    candidates = label_draws[:: max(1, len(label_draws) // START_CANDIDATE_COUNT)]
    best = min(candidates, key=lambda labels: compute_partition_loss(labels, label_draws))
    best = _number_by_size(best)
    best_loss = compute_partition_loss(best, label_draws)
    while True:
        tables = _count_pairs(best, label_draws)
        neighbours = [_reassign_rows(best, label_draws, tables), _merge_best_pair(best, tables)]
        losses = [compute_partition_loss(labels, label_draws) for labels in neighbours]
        if min(losses) >= best_loss:
            return best
        best = _number_by_size(neighbours[np.argmin(losses)])
        best_loss = min(losses)


def compute_partition_loss(labels: IndexArray, label_draws: IndexArray) -> float:
    """n times the mean variation of information, less a term that is free of ``labels``."""
    return float(_compute_cluster_losses(_count_pairs(labels, label_draws)).sum())


def _number_by_size(labels: IndexArray) -> IndexArray:
    order = np.argsort(-np.bincount(labels), kind="stable")
    return np.argsort(order)[labels]


def _count_pairs(labels: IndexArray, label_draws: IndexArray) -> IndexArray:
    """Contingency tables over (cluster, draw, kernel)."""
    kernel_count = label_draws.max() + 1
    cell_count = (labels.max() + 1) * kernel_count
    offsets = labels * kernel_count
    tables = [np.bincount(offsets + draw, minlength=cell_count) for draw in label_draws]
    return np.reshape(tables, (len(label_draws), -1, kernel_count)).swapaxes(0, 1)


def _multiply_by_log(counts: IndexArray) -> Array:
    return np.log(np.maximum(counts, 1), dtype=float) * counts


def _compute_cluster_losses(tables: IndexArray) -> Array:
    """Each cluster's term of the loss, from tables over (..., draw, kernel)."""
    sizes = tables[..., 0, :].sum(axis=-1)
    return _multiply_by_log(sizes) - 2 * _multiply_by_log(tables).sum(axis=-1).mean(axis=-1)


def _merge_best_pair(labels: IndexArray, tables: IndexArray) -> IndexArray:
    losses = _compute_cluster_losses(tables)
    merged_losses = np.array([_compute_cluster_losses(table + tables) for table in tables])
    changes = merged_losses - losses - losses[:, None]
    np.fill_diagonal(changes, np.inf)
    first, second = np.unravel_index(changes.argmin(), changes.shape)
    return np.where(labels == second, first, labels)


def _reassign_rows(labels: IndexArray, label_draws: IndexArray, tables: IndexArray) -> IndexArray:
    """Move each row to the cluster that would be best if no other row moved."""

    def compute_increments(counts: IndexArray) -> Array:
        return _multiply_by_log(counts + 1) - _multiply_by_log(counts)

    # The loss that a row adds to each cluster, over (cluster, draw, the row's kernel). A row's own
    # cluster is counted without it.
    sizes = tables.sum(axis=-1, keepdims=True)
    other_costs = compute_increments(sizes) - 2 * compute_increments(tables)
    own_costs = compute_increments(sizes - 1) - 2 * compute_increments(tables - 1)
    costs = np.zeros((len(tables), len(labels)))
    own_total = np.zeros(len(labels))
    for draw, kernels in enumerate(label_draws):
        costs += other_costs[:, draw, kernels]
        own_total += own_costs[labels, draw, kernels]
    costs[labels, np.arange(len(labels))] = own_total
    return costs.argmin(axis=0)
