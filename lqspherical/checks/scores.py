"""Normal scores and effective sample sizes of many series at once."""

import numpy as np

from lqspherical.typing import Array

#: Normal scores are clipped at ±3, which leaves this probability in each tail.
CLIPPED_TAIL_PROBABILITY = 0.00135
#: A series of bounded statistics with a smaller variance is constant up to rounding error.
MIN_VARIANCE = 1e-20


def compute_normal_scores(values: Array, reference_start: int) -> Array:
    """Each row's normal scores, by mid-rank among its entries from index ``reference_start`` on."""
    from scipy.special import ndtri

    half_rank_count = 2 * (values.shape[1] - reference_start)
    levels = np.arange(half_rank_count + 1) / half_rank_count
    score_table = ndtri(np.clip(levels, CLIPPED_TAIL_PROBABILITY, 1 - CLIPPED_TAIL_PROBABILITY))
    scores = np.empty_like(values)
    for row, row_scores in zip(values, scores, strict=True):
        order = np.argsort(row)
        ranks = np.concatenate([[0], np.cumsum(order >= reference_start)])
        is_increase = np.diff(row[order]) > 0
        if is_increase.all():
            row_scores[order] = score_table[ranks[:-1] + ranks[1:]]
            continue
        tie_edges = np.flatnonzero(np.r_[True, is_increase, True])
        tie_scores = score_table[ranks[tie_edges[:-1]] + ranks[tie_edges[1:]]]
        row_scores[order] = np.repeat(tie_scores, np.diff(tie_edges))
    return scores


def compute_effective_sizes(series: Array) -> Array:
    """The ESS of the mean of each of (series, chain, draw), at most the number of draws.

    This is ArviZ's estimator (Vehtari et al., 2021), with split chains and Geyer's initial monotone
    sequence. ArviZ loops over series in Python, and a check has thousands, so it is vectorized
    here. A constant series gives the number of draws.
    """
    series_count, chain_count, draw_count = series.shape
    length = draw_count // 2
    split_chains = np.concatenate([series[..., :length], series[..., -length:]], axis=1)
    means = split_chains.mean(axis=2, keepdims=True)

    padded_length = 1 << (2 * length - 1).bit_length()
    spectrum = np.fft.rfft(split_chains - means, padded_length)
    mean_power = (spectrum.real**2 + spectrum.imag**2).mean(axis=1)
    autocovariances = np.fft.irfft(mean_power)[:, :length] / length

    within_variance = autocovariances[:, :1] * length / (length - 1)
    total_variance = autocovariances[:, :1] + means.var(axis=1, ddof=1)
    variogram = (within_variance - autocovariances) / np.maximum(total_variance, MIN_VARIANCE)
    autocorrelations = np.where(total_variance > MIN_VARIANCE, 1 - variogram, 0)
    autocorrelations[:, 0] = 1

    even_length = length - length % 2
    pair_sums = autocorrelations[:, :even_length].reshape(series_count, -1, 2).sum(axis=2)
    monotone_sums = np.maximum(np.minimum.accumulate(pair_sums, axis=1), 0)
    autocorrelation_time = 2 * monotone_sums.sum(axis=1) - 1
    return chain_count * draw_count / np.maximum(autocorrelation_time, 1)
