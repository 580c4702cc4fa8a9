"""Random number generators that differ between data sets, even under one seed."""

from hashlib import sha256
from typing import Any

import numpy as np

from lqspherical.typing import Seed


def create_data_seeded_rng(random_seed: Seed, *data: Any) -> np.random.Generator:
    """The generator for draws that are made from ``data``, which are numbers or arrays.

    Two groups that are sampled under one seed must get independent draws, or their difference
    would have almost no spread. So a seed is mixed with the data. A ``Generator`` is used as given.
    """
    if random_seed is None or isinstance(random_seed, np.random.Generator):
        return np.random.default_rng(random_seed)
    digest = sha256(np.random.default_rng(random_seed).bytes(16))
    for part in data:
        # NaN and zero each have several bit patterns, which must hash alike.
        canonical = np.nan_to_num(part, nan=np.pi) + 0.0
        digest.update(np.ascontiguousarray(canonical, dtype=float))
    return np.random.default_rng(int.from_bytes(digest.digest()))
