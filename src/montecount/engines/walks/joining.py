"""Tests of which pairs of walks from a common origin avoid each other.

A block of first halves (*heads*) is marked in a hash table that has one bit per head at every site. One pass
along a second half (a *tail*) then tests it against the whole block.
"""

import math

import numpy as np

from montecount.engines.walks.lattice import compute_strides
from montecount.jit.decorators import helper, kernel
from montecount.numerics.arrays import ByteRows, Indices, Words
from montecount.numerics.bits import count_set_bits, select_set_bit

MAX_LANES = 64  # The bits of a word.
_INVERSE_GOLDEN_RATIO = (math.sqrt(5) - 1) / 2


class WalkPairs:
    """Both samples are interleaved into blocks of `lane_count` walks, so each block spans the sample's order.

    A random cyclic shift pairs the blocks, so every pair of walks is tested with equal probability.
    """

    def __init__(
        self,
        heads: ByteRows,
        tails: ByteRows,
        dimension_count: int,
        lane_count: int,
        rng: np.random.Generator,
    ) -> None:
        self._heads, self._tails = heads, tails
        self._lane_count = lane_count
        self._shift = int(rng.integers(len(heads) // lane_count))
        self._disjoint_masks = np.empty(len(tails), np.uint64)
        step_count = heads.shape[1]
        max_site_count = min(lane_count * step_count, (2 * step_count + 1) ** dimension_count)
        sites, lane_masks = np.zeros((2, 4 << max_site_count.bit_length()), np.uint64)
        strides = compute_strides(dimension_count, len(sites)).view(np.uint64)
        used_slots = np.empty(max_site_count + 1, np.uint32)
        self.disjoint_count = _find_disjoint_pairs(
            heads,
            tails,
            lane_count,
            self._shift,
            strides,
            sites,
            lane_masks,
            used_slots,
            self._disjoint_masks,
        )
        self.pair_count = lane_count * len(tails)

    def sample_joined_walks(self, walk_count: int, rng: np.random.Generator) -> ByteRows:
        """Return reversed heads followed by tails, in the tails' order. A lattice rule selects the pairs."""
        walks = np.empty((walk_count, self._heads.shape[1] + self._tails.shape[1]), np.uint8)
        pair_offset, lane_offset = rng.random(2)
        _join_pairs(
            self._heads,
            self._tails,
            self._lane_count,
            self._shift,
            self._disjoint_masks,
            self.disjoint_count,
            pair_offset,
            lane_offset,
            walks,
        )
        return walks


@helper
def _find_slot(site: np.uint64, sites: Words) -> np.uint64:
    mask = np.uint64(len(sites) - 1)
    slot = site & mask
    while min(sites[slot], sites[slot] ^ site):  # Neither empty nor `site`, in one rarely taken branch.
        slot = (slot + np.uint64(0x9E3779B1)) & mask
    return slot


@kernel
def _find_disjoint_pairs(
    heads: ByteRows,
    tails: ByteRows,
    lane_count: int,
    shift: int,
    strides: Words,
    sites: Words,
    lane_masks: Words,
    used_slots: Indices,
    disjoint_masks: Words,
) -> int:
    """Set in `disjoint_masks` the lanes that each tail avoids, and return the number of disjoint pairs."""
    block_count = len(heads) // lane_count
    all_lanes = ~np.uint64(0) >> np.uint64(64 - lane_count)
    disjoint_count = 0
    for block in range(block_count):
        used_count = np.uint64(0)
        for lane in range(lane_count):
            walk = heads[lane * block_count + (block + shift) % block_count]
            site = np.uint64(0)
            for step in range(len(walk)):
                site += strides[walk[step]]
                slot = _find_slot(site, sites)
                used_slots[used_count] = slot
                used_count += np.uint64(sites[slot] == 0)
                sites[slot] = site
                lane_masks[slot] |= np.uint64(1) << np.uint64(lane)
        for row in range(block, len(tails), block_count):
            walk = tails[row]
            site = colliding_lanes = np.uint64(0)
            for step in range(len(walk)):
                site += strides[walk[step]]
                colliding_lanes |= lane_masks[_find_slot(site, sites)]
            disjoint_masks[row] = all_lanes & ~colliding_lanes
            disjoint_count += count_set_bits(disjoint_masks[row])
        for index in range(used_count):
            sites[used_slots[index]] = lane_masks[used_slots[index]] = 0
    return disjoint_count


@kernel
def _join_pairs(
    heads: ByteRows,
    tails: ByteRows,
    lane_count: int,
    shift: int,
    disjoint_masks: Words,
    disjoint_count: int,
    pair_offset: float,
    lane_offset: float,
    walks: ByteRows,
) -> None:
    """Fill `walks` from evenly spaced disjoint pairs. Both offsets are uniform in [0, 1)."""
    block_count = len(heads) // lane_count
    head_length = heads.shape[1]
    row = 0
    cumulative_count = count_set_bits(disjoint_masks[0])
    for index in range(len(walks)):
        pair_index = min(int((index + pair_offset) * (disjoint_count / len(walks))), disjoint_count - 1)
        while cumulative_count <= pair_index:
            row += 1
            cumulative_count += count_set_bits(disjoint_masks[row])
        lane_offset += _INVERSE_GOLDEN_RATIO
        lane_offset -= int(lane_offset)
        lane = select_set_bit(disjoint_masks[row], int(lane_offset * count_set_bits(disjoint_masks[row])))
        head, tail = heads[lane * block_count + (row + shift) % block_count], tails[row]
        walk = walks[index]
        for step in range(head_length):
            walk[step] = head[np.uint64(head_length - 1 - step)] ^ 1
        for step in range(len(tail)):
            walk[np.uint64(head_length + step)] = tail[step]
