"""Population counts and bit searches inside kernels."""

import numpy as np

from montecount.jit.decorators import helper


@helper
def count_set_bits(word: np.uint64) -> int:
    """Return the number of set bits in `word`."""
    count = 0
    while word:  # LLVM turns this into one instruction.
        word &= word - np.uint64(1)
        count += 1
    return count


@helper
def find_lowest_bit(word: np.uint64) -> int:
    """Return the index of the lowest set bit of `word`, or 64 if there is none."""
    return count_set_bits(~word & (word - np.uint64(1)))


@helper
def select_set_bit(word: np.uint64, rank: int) -> int:
    """Return the index of the set bit of `word` that has `rank` set bits below it."""
    index = 0
    for level in range(6):
        width = 32 >> level
        lower_count = count_set_bits(word >> np.uint64(index) & np.uint64((1 << width) - 1))
        upper_half_mask = -int(rank >= lower_count)
        index += width & upper_half_mask
        rank -= lower_count & upper_half_mask
    return index
