"""Print whether each of two kernels checks its bounds. An argument resets NUMBA_BOUNDSCHECK after the first.

The kernels read past a view but within its base array, so they are safe without bounds checks.
"""

import os
import sys

import numpy as np

from montecount.jit.decorators import helper, kernel
from montecount.numerics.arrays import Words
from montecount.numerics.simd import load_lanes, store_lanes


@helper
def get_word(words, index):
    return words[index]


@kernel
def read_word(words: Words, index: int) -> int:
    return get_word(words, index)


@kernel
def copy_lanes(words: Words, index: int) -> None:
    store_lanes(words, 0, load_lanes(words, index))


words = np.zeros(32, np.uint64)[:16]
for function, last_index in ((read_word, 15), (copy_lanes, 8)):
    function(words, last_index)
    try:
        function(words, last_index + 1)
        print("unchecked")
    except IndexError:
        print("checked")
    if len(sys.argv) > 1:
        os.environ["NUMBA_BOUNDSCHECK"] = sys.argv[1]
