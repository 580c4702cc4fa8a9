"""A functional of the unknown distribution P, and the one sampler of its posterior.

A draw of P is a vector of weights on the rows, so a functional only has to solve for its value
under given weights.
"""

import math
from typing import Protocol

import numpy as np

from lqspherical.data.arguments import read_count
from lqspherical.data.seeds import create_data_seeded_rng
from lqspherical.dirichlet.weights import RowWeights
from lqspherical.numerics.blas import limit_blas_threads
from lqspherical.numerics.parallel import map_in_threads, track_progress
from lqspherical.typing import Array, Seed

# A block of draws has one random stream, and is all that a thread holds at a time. These tuning
# values trade the overhead of a call against memory (4 MB) and the delay after Ctrl-C.
MAX_BLOCK_DRAWS = 500
MAX_BLOCK_VALUES = 2**19
#: A matrix product with fewer draws is limited by memory bandwidth, so a block of long data may
#: have up to the second number of values to reach this many.
MIN_EFFICIENT_DRAWS = 20
MAX_LONG_BLOCK_VALUES = 2**21


class Functional(Protocol):
    """A map from weights on the rows to a parameter."""

    @property
    def values_per_draw(self) -> int:
        """The number of values that one draw holds or processes; it bounds a block's length."""

    def solve(self, weights: Array, rng: np.random.Generator) -> Array:
        """Return the parameter over (draw, ...), for ``weights`` over (draw, row).

        It runs on several threads at once, and may overwrite ``weights``.
        """


@limit_blas_threads()
def solve_draws(
    functional: Functional,
    row_weights: RowWeights,
    data: tuple[Array, ...],
    *,
    chains: int,
    draws: int,
    random_seed: Seed,
    cores: int | None,
    progressbar: bool,
) -> Array:
    """Return posterior draws of ``functional`` over (chain, draw, ...).

    The result does not depend on ``cores``. ``data`` are mixed into the seed.
    """
    chains = read_count(chains, "chains")
    draws = read_count(draws, "draws")
    if cores is not None:
        cores = read_count(cores, "cores")
    draw_count = chains * draws
    values_per_draw = max(functional.values_per_draw, len(row_weights.counts))
    min_block_size = max(1, min(MIN_EFFICIENT_DRAWS, MAX_LONG_BLOCK_VALUES // values_per_draw))
    block_size = max(min_block_size, min(MAX_BLOCK_DRAWS, MAX_BLOCK_VALUES // values_per_draw))
    block_count = math.ceil(draw_count / block_size)
    cluster = () if row_weights.cluster is None else row_weights.cluster
    # Single precision makes the seed insensitive to the rounding of rescaled survey weights.
    survey = row_weights.survey.astype("f4")
    seed_rng = create_data_seeded_rng(random_seed, *data, row_weights.counts, survey, cluster)
    entropy = seed_rng.integers(2**63, size=2).tolist()

    def solve_block(index: int) -> Array:
        rng = np.random.Generator(np.random.SFC64([*entropy, index]))
        size = min(block_size, draw_count - index * block_size)
        return functional.solve(row_weights.draw(rng, size), rng)

    if block_count > 1:  # or each thread would build its own copy of the solver's cached arrays
        functional.solve(row_weights.draw(seed_rng, 1), seed_rng)
    blocks = map_in_threads(solve_block, block_count, cores)
    result = np.concatenate(list(track_progress(blocks, block_count, show=progressbar)))
    return result.reshape(chains, draws, *result.shape[1:])
