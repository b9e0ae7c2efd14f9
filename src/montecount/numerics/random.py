"""Random numbers inside kernels: xoshiro256++ (Blackman and Vigna), seeded from NumPy."""

import numpy as np

from montecount.jit.decorators import helper
from montecount.numerics.arrays import Words


def seed_generator(rng: np.random.Generator, stream_count: int = 1) -> Words:
    """Return the state of `stream_count` generators, seeded from `rng`."""
    return rng.integers(1, 1 << 64, 4 * stream_count, np.uint64)


@helper
def _rotate_left(word: np.uint64, bit_count: int) -> np.uint64:
    return (word << np.uint64(bit_count)) | (word >> np.uint64(64 - bit_count))


@helper
def sample_word(state: Words) -> np.uint64:
    """Advance `state`, and return 64 random bits."""
    a, b, c, d = state[0], state[1], state[2], state[3]
    state[0], state[1] = a ^ d ^ b, b ^ c ^ a
    state[2], state[3] = c ^ a ^ (b << np.uint64(17)), _rotate_left(d ^ b, 45)
    return _rotate_left(a + d, 23) + a


@helper
def sample_uniform(state: Words) -> float:
    """Return a uniform float in [0, 1)."""
    return float(np.int64(sample_word(state) >> np.uint64(11))) * 2.0**-53
