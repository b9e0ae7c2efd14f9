"""Array annotations, from which each kernel's signature is read, and operations on compressed sparse rows."""

from collections.abc import Callable
from typing import Annotated, Any

import numpy as np

Flags = Annotated[np.ndarray, "bool", 1]
Bytes = Annotated[np.ndarray, "uint8", 1]
Ints = Annotated[np.ndarray, "int32", 1]
Indices = Annotated[np.ndarray, "uint32", 1]  # Unsigned, so that indexing by them needs no sign test.
Longs = Annotated[np.ndarray, "int64", 1]
Words = Annotated[np.ndarray, "uint64", 1]
Floats = Annotated[np.ndarray, "float64", 1]
ByteRows = Annotated[np.ndarray, "uint8", 2]
IntRows = Annotated[np.ndarray, "int32", 2]
LongRows = Annotated[np.ndarray, "int64", 2]
WordRows = Annotated[np.ndarray, "uint64", 2]
FloatRows = Annotated[np.ndarray, "float64", 2]

# In a kernel, arithmetic that mixes unsigned and signed integers yields a float, unless this casts first.
to_signed: Callable[[Any], int] = np.int64  # type: ignore[assignment]


def compute_offsets(lengths: np.ndarray | list[int]) -> Longs:
    """Return the offset of each row when rows of `lengths` are concatenated, and then the total length."""
    offsets = np.zeros(len(lengths) + 1, np.int64)
    np.cumsum(lengths, out=offsets[1:])
    return offsets


def group_by_key(keys: np.ndarray, values: np.ndarray, group_count: int) -> tuple[Longs, Ints]:
    """Sort `values` stably by `keys`, and return offsets and items.

    Group g is `items[offsets[g] : offsets[g + 1]]`.
    """
    offsets = compute_offsets(np.bincount(keys, minlength=group_count))
    return offsets, values[np.argsort(keys, kind="stable")].astype(np.int32)


def invert_permutation(order: np.ndarray) -> Ints:
    """Return the inverse of the permutation `order`."""
    ranks = np.empty(len(order), np.int32)
    ranks[order] = np.arange(len(order))
    return ranks


def expand_row_indices(offsets: Longs) -> Longs:
    """Return the row index of each item, given the rows' `offsets`."""
    return np.repeat(np.arange(len(offsets) - 1), np.diff(offsets))


def select_row_items(offsets: Longs, rows: np.ndarray) -> tuple[Longs, Longs]:
    """Return the indices of the items of `rows`, and the offset of each row among them."""
    lengths = offsets[rows + 1] - offsets[rows]
    new_offsets = compute_offsets(lengths)
    return np.arange(new_offsets[-1]) + np.repeat(offsets[rows] - new_offsets[:-1], lengths), new_offsets


def enumerate_binary_points(bit_count: int, start: int = 0, stop: int | None = None) -> np.ndarray:
    """Return the binary digits of `range(start, stop)` as rows; by default all 2^`bit_count` rows."""
    return np.arange(start, 1 << bit_count if stop is None else stop)[:, None] >> np.arange(bit_count) & 1
