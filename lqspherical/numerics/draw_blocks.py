"""Computation over blocks of posterior draws, on several threads and in bounded memory."""

import math
from collections import deque
from collections.abc import Callable

import numpy as np

from lqspherical.data.arguments import validate_result_size
from lqspherical.numerics.blas import limit_blas_threads
from lqspherical.numerics.parallel import map_in_threads
from lqspherical.typing import Array, IndexArray

#: The draws that are processed together: a slice of them, or their positions.
type Block = slice | IndexArray

#: A tuning value: a 2 MB array stays in cache, and still amortizes NumPy's overhead per call.
VALUES_PER_BLOCK = 250_000
#: Freeing an array of this many blocks raises glibc's mmap threshold above a block's arrays.
ALLOCATOR_WARMUP_BLOCKS = 16


def map_draw_blocks(
    task: Callable[[slice], Array], *, draw_count: int, column_count: int, values_per_draw: int
) -> Array:
    """Stack ``task(block)``, of shape (draw, column), over all blocks of draws.

    ``values_per_draw`` is the size of the largest array that the task needs for one draw.
    """
    validate_result_size(draws=draw_count, values=column_count)
    result = np.empty((draw_count, column_count))
    block_size = max(1, VALUES_PER_BLOCK // max(values_per_draw, column_count))

    def fill_block(index: int) -> None:
        block = slice(index * block_size, (index + 1) * block_size)
        with np.errstate(all="ignore"):
            values = task(block)
        if np.isnan(values.max()):
            raise ValueError("The model gives NaN or infinite values at some draws in idata.")
        result[block] = values

    # Each block then reuses the pages of the one before, instead of faulting in new ones.
    np.empty(ALLOCATOR_WARMUP_BLOCKS * VALUES_PER_BLOCK)
    block_count = math.ceil(draw_count / block_size)
    with limit_blas_threads():  # idle BLAS threads would spin on the cores that ours need
        # The first block runs alone, since it may compile. Concurrent compilations would leave
        # PyTensor's global mode changed, and every later pm.sample() would run in Python.
        fill_block(0)
        deque(map_in_threads(lambda index: fill_block(index + 1), block_count - 1), maxlen=0)
    return result


def simulate_draw_blocks(
    task: Callable[[slice, np.random.Generator], Array],
    rng: np.random.Generator,
    *,
    draw_count: int,
    column_count: int,
    values_per_draw: int,
) -> Array:
    """Run ``map_draw_blocks`` for a random task.

    Each block has its own random stream, so the result does not depend on the number of threads.
    """
    seed = rng.integers(2**63, size=2).tolist()
    return map_draw_blocks(
        lambda block: task(block, np.random.default_rng([*seed, block.start])),
        draw_count=draw_count,
        column_count=column_count,
        values_per_draw=values_per_draw,
    )


def count_block_draws(block: Block, draw_count: int) -> int:
    """Return how many of ``draw_count`` draws the block selects."""
    if isinstance(block, slice):
        return len(range(draw_count)[block])
    return len(block)
