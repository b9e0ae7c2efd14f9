"""Walks as rows of directions: 2k is a positive step along axis k, and 2k + 1 a negative one."""

import functools

import numpy as np

from montecount.jit.decorators import kernel
from montecount.numerics.arrays import ByteRows, FloatRows, Longs, to_signed

_MAX_ENUMERATED_WALKS = 400_000
# The numbers of levels to which the densities at a walk's ends are quantized. Their product fits 16 bits.
_START_LEVELS = 2048
_END_LEVELS = 32


@functools.cache
def compute_strides(dimension_count: int, slot_count: int = 1) -> Longs:
    """Return an integer for each direction. A site is the sum of its steps' integers, modulo 2^64.

    With up to 2^20 steps on two or three axes, sites never collide. On more axes the strides are random,
    and two given sites collide with probability at most about 2^-40. Modulo `slot_count`, a power of two,
    the strides index the sites of a box, so that a walk touches few cache lines of a hash table.
    """
    axes = np.array([0, 1 << 21, 1 << 42][:dimension_count])
    if dimension_count > 3:
        axes = np.random.default_rng(0).integers(1, (1 << 62) // slot_count, dimension_count) * slot_count
    side = slot_count ** (1 / dimension_count)
    return np.outer(axes + [int(side**axis) | 1 for axis in range(dimension_count)], [1, -1]).ravel()


@functools.cache
def enumerate_short_walks(dimension_count: int) -> list[ByteRows]:
    """Return all self-avoiding walks of 0, 1, 2, … steps, up to `_MAX_ENUMERATED_WALKS` per length."""
    strides = compute_strides(dimension_count)
    walks_by_length = [np.zeros((1, 0), np.uint8)]
    sites = np.zeros((1, 1), np.int64)
    while len(sites) * (2 * dimension_count - 1) < _MAX_ENUMERATED_WALKS:
        next_sites = sites[:, -1:] + strides
        parents, directions = np.nonzero(find_unvisited(sites, next_sites))
        walks_by_length.append(np.column_stack([walks_by_length[-1][parents], directions.astype(np.uint8)]))
        sites = np.column_stack([sites[parents], next_sites[parents, directions]])
    return walks_by_length


@functools.cache
def sort_by_end_density(step_count: int, dimension_count: int) -> ByteRows:
    """Return the enumerated walks, sorted by the density of sites around the last site, then the first.

    That density determines how often a join succeeds, so an evenly spaced sample halves the variance.
    """
    walks = enumerate_short_walks(dimension_count)[step_count]
    densities = np.zeros((2, len(walks)))
    _compute_end_densities(walks, np.empty(dimension_count, np.int64), densities)
    densities -= densities.min(axis=1, keepdims=True)
    densities /= densities.max(axis=1, keepdims=True) + 1e-9
    start_levels, end_levels = (densities * [[_START_LEVELS], [_END_LEVELS]]).astype(np.uint16)
    serpentine_levels = np.where(end_levels % 2, _START_LEVELS - 1 - start_levels, start_levels)
    return walks[np.argsort(end_levels * _START_LEVELS + serpentine_levels, kind="stable")]


@kernel
def _compute_end_densities(walks: ByteRows, displacement: Longs, densities: FloatRows) -> None:
    """Add to `densities`, for both ends of each walk, the inverse squared distances to its other sites."""
    step_count = walks.shape[1]
    for row in range(len(walks)):
        for end in range(2):
            for axis in range(len(displacement)):
                displacement[axis] = 0
            squared_distance = 0
            for step in range(step_count):
                direction = to_signed(walks[row, step_count - 1 - step if end else step])
                axis, sign = direction >> 1, 1 - 2 * (direction & 1)
                squared_distance += 2 * sign * displacement[axis] + 1
                displacement[axis] += sign
                densities[end, row] += 1 / squared_distance


def find_unvisited(sites: np.ndarray, next_sites: np.ndarray) -> np.ndarray:
    """Return a mask of the `next_sites` absent from `sites`. By parity, only every second site can match."""
    return (next_sites[:, :, None] != sites[:, None, -2::-2]).all(axis=2)


def compute_squared_distances(walks: ByteRows, dimension_count: int) -> np.ndarray:
    """Return the squared end-to-end distance of each walk."""
    displacements = (
        (walks == 2 * axis).sum(axis=1) - (walks == 2 * axis + 1).sum(axis=1)
        for axis in range(dimension_count)
    )
    return np.sum([displacement**2 for displacement in displacements], axis=0)
