"""Bitset neighborhoods. A clique lies among the higher-ranked neighbors of its lowest vertex, its *root*."""

import numpy as np

from montecount.core.method import MethodAbortedError
from montecount.jit.decorators import kernel
from montecount.numerics.arrays import Ints, Longs, WordRows, group_by_key
from montecount.structures.graph import Graph

_MAX_MASK_WORDS = 1 << 27


class Neighborhoods:
    """Vertices are ranked by degree. Root r's higher neighbors are `neighbors[offsets[r]:offsets[r + 1]]`.

    Each entry of `neighbors` has a row of `adjacency_masks`: its adjacency to the root's other entries.
    """

    def __init__(self, graph: Graph) -> None:
        vertex_count = graph.vertex_count
        order = np.argsort(graph.degrees, kind="stable")
        keys = np.sort(graph.rank_edges(order).astype(np.int64) @ [vertex_count, 1])
        self.offsets, self.neighbors = group_by_key(*np.divmod(keys, vertex_count), vertex_count)
        self.names = np.array(graph.names)[order]
        self.degrees = np.diff(self.offsets)
        self.word_count = int(self.degrees.max()) // 64 + 1
        if (total_words := self.word_count * len(self.neighbors)) > _MAX_MASK_WORDS:
            raise MethodAbortedError(
                f"the graph is too dense: its bitsets need {total_words} words (limit {_MAX_MASK_WORDS})"
            )
        self.adjacency_masks = np.zeros((len(self.neighbors), self.word_count), np.uint64)
        _fill_adjacency_masks(
            self.offsets, self.neighbors, np.full(vertex_count, -1, np.int32), self.adjacency_masks
        )

    def build_candidate_masks(self, roots: np.ndarray) -> WordRows:
        """Return, for each of `roots`, the bitset of all its higher neighbors."""
        return build_prefix_masks(self.degrees[roots], self.word_count)


def build_prefix_masks(bit_counts: np.ndarray, word_count: int) -> WordRows:
    """Return bitsets in which the lowest `bit_counts` bits are set."""
    bits_per_word = np.clip(bit_counts[:, None] - 64 * np.arange(word_count), 0, 64).astype(np.uint64)
    return ~(~np.uint64(0) << bits_per_word)


@kernel
def _fill_adjacency_masks(offsets: Longs, neighbors: Ints, local_indices: Ints, masks: WordRows) -> None:
    for root in range(len(offsets) - 1):
        start = offsets[root]
        for edge in range(start, offsets[root + 1]):
            local_indices[neighbors[edge]] = edge - start
        for a in range(offsets[root + 1] - start):
            vertex = neighbors[start + a]
            for other_edge in range(offsets[vertex], offsets[vertex + 1]):
                b = local_indices[neighbors[other_edge]]
                if b >= 0:
                    masks[start + a, b >> 6] |= np.uint64(1) << np.uint64(b & 63)
                    masks[start + b, a >> 6] |= np.uint64(1) << np.uint64(a & 63)
        for edge in range(start, offsets[root + 1]):
            local_indices[neighbors[edge]] = -1
