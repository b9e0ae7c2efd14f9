"""Tree decompositions by the min-fill heuristic: eliminate next the vertex that adds the fewest edges."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from montecount.jit.decorators import helper, kernel
from montecount.numerics.arrays import Bytes, Ints, Longs, invert_permutation, to_signed
from montecount.numerics.heap import pop_heap, push_heap

_MAX_WIDTH = 120  # No factor this wide is tractable, so the remaining vertices are ordered by degree.
_MAX_PAIR_COUNT = 8_000_000  # Within the cliques. A larger graph is ordered by degree.
# The degrees up to which the fill-in is counted exactly.
_MAX_EXACT_DEGREE, _MAX_EXACT_DEGREE_IF_LARGE = 32, 6
_MIN_LARGE_PAIR_COUNT = 500_000
# The capacity for fill edges is the smaller of two linear functions of the number of vertices.
_SMALL_BASE_FILL, _SMALL_FILL_PER_VERTEX = 200_000, 40
_LARGE_BASE_FILL = 2_000_000
_MAX_LOG2_TABLE_SIZE = 200
_COST_PER_OPERATION, _COST_PER_VERTEX = 4e-9, 2e-7  # In seconds of a nominal core.

# A heap key packs the stage, the score and the vertex, in that order of significance.
_SCORE_BITS, _VERTEX_BITS = 24, 29
_SCORE_PER_FILL_EDGE = 16

_LINK_COUNT, _OPERATION_COUNT = 0, 1  # Indices into `_Graph.counters`.


@dataclass(frozen=True)
class TreeDecomposition:
    """An elimination order and its elimination tree."""

    order: Ints  # The elimination order.
    widths: Ints  # By vertex: its degree when it is eliminated.
    parents: Ints  # By vertex: the first of its neighbors to be eliminated after it, or -1.
    cost: float

    @property
    def total_table_size(self) -> float:
        """The total size of the tables for Boolean variables."""
        return float(np.exp2(np.minimum(self.widths + 1.0, _MAX_LOG2_TABLE_SIZE)).sum())


class _Graph(NamedTuple):
    edge_table: Longs  # A hash set with open addressing.
    heads: Ints  # Linked lists of neighbors, from which eliminated vertices are removed lazily.
    next_links: Ints
    targets: Ints
    counters: Longs
    degrees: Ints
    is_eliminated: Bytes
    max_exact_degree: int  # Above it, every pair of neighbors counts as a fill edge.


def decompose_cliques(members: Ints, clique_offsets: Longs, stages: Bytes, noise: Ints) -> TreeDecomposition:
    """Decompose the union of the cliques in `members`. Vertices of stage 0 precede those of stage 1.

    `noise` is added to each vertex's score, in 16ths of a fill edge.
    """
    vertex_count, lengths = len(stages), np.diff(clique_offsets)
    pair_count = int((lengths * (lengths - 1) // 2).sum())
    if pair_count > _MAX_PAIR_COUNT:
        order = np.lexsort((np.bincount(members, minlength=vertex_count), stages)).astype(np.int32)
        return TreeDecomposition(
            order, np.full(vertex_count, _MAX_WIDTH, np.int32), _compute_path_parents(order), 0.0
        )
    fill_capacity = min(
        _LARGE_BASE_FILL + vertex_count, _SMALL_BASE_FILL + _SMALL_FILL_PER_VERTEX * vertex_count
    )
    edge_capacity = min(vertex_count**2 // 2 + 1, pair_count + fill_capacity) + _MAX_WIDTH**2
    graph = _Graph(
        np.zeros(1 << (3 * edge_capacity // 2).bit_length(), np.int64),
        np.full(vertex_count, -1, np.int32),
        np.empty(2 * edge_capacity, np.int32),
        np.empty(2 * edge_capacity, np.int32),
        np.zeros(2, np.int64),
        np.zeros(vertex_count, np.int32),
        np.zeros(vertex_count, np.uint8),
        _MAX_EXACT_DEGREE if pair_count < _MIN_LARGE_PAIR_COUNT else _MAX_EXACT_DEGREE_IF_LARGE,
    )
    order, parents = np.empty(vertex_count, np.int32), np.full(vertex_count, -1, np.int32)
    heap, keys = np.zeros(2 * vertex_count + 2 * edge_capacity, np.int64), np.zeros(vertex_count, np.int64)
    scratch = np.empty(2 * _MAX_WIDTH + 2, np.int32)
    eliminated_count = _eliminate_vertices(
        graph, members, clique_offsets, stages, noise, heap, keys, scratch, order
    )
    remaining = np.flatnonzero(graph.is_eliminated == 0)
    order[eliminated_count:] = remaining[np.lexsort((graph.degrees[remaining], stages[remaining]))]
    graph.degrees[remaining] = _MAX_WIDTH
    _find_parents(graph, order, invert_permutation(order), parents)
    parents[remaining] = _compute_path_parents(order)[remaining]
    cost = _COST_PER_OPERATION * int(graph.counters[_OPERATION_COUNT]) + _COST_PER_VERTEX * vertex_count
    return TreeDecomposition(order, graph.degrees, parents, cost)


def _compute_path_parents(order: Ints) -> Ints:
    """Return by vertex its successor in `order`, or -1."""
    return np.append(order[1:], -1).astype(np.int32)[invert_permutation(order)]


@helper
def _find_edge_slot(graph: _Graph, a: int, b: int) -> tuple[int, int]:
    """Return the slot of the edge between `a` and `b`, or else the empty slot for it, and the edge's key."""
    key = (to_signed(min(a, b)) << 32) | max(a, b)
    slot = (key * 0x2545F4914F6CDD1D >> 33) & (len(graph.edge_table) - 1)
    while graph.edge_table[slot] != key and graph.edge_table[slot]:
        slot = (slot + 1) & (len(graph.edge_table) - 1)
    return slot, key


@helper
def _add_clique(graph: _Graph, vertices: Ints, start: int, end: int) -> None:
    graph.counters[_OPERATION_COUNT] += (end - start) ** 2 // 2
    for i in range(start, end):
        for j in range(start, i):
            slot, key = _find_edge_slot(graph, vertices[i], vertices[j])
            if not graph.edge_table[slot]:
                graph.edge_table[slot] = key
                for a, b in ((vertices[i], vertices[j]), (vertices[j], vertices[i])):
                    link = graph.counters[_LINK_COUNT]
                    graph.next_links[link] = graph.heads[a]
                    graph.targets[link] = b
                    graph.heads[a] = link
                    graph.counters[_LINK_COUNT] += 1
                    graph.degrees[a] += 1


@helper
def _list_neighbors(graph: _Graph, vertex: int, neighbors: Ints, end: int) -> None:
    """Write the remaining neighbors of `vertex` to `neighbors`, starting at the index `end`."""
    link, previous = graph.heads[vertex], -1
    while link >= 0:
        if not graph.is_eliminated[graph.targets[link]]:
            neighbors[end] = graph.targets[link]
            previous = link
            end += 1
        elif previous < 0:
            graph.heads[vertex] = graph.next_links[link]
        else:
            graph.next_links[previous] = graph.next_links[link]
        link = graph.next_links[link]


@helper
def _compute_heap_key(graph: _Graph, vertex: int, stages: Bytes, noise: Ints, scratch: Ints) -> int:
    degree = min(graph.degrees[vertex], _MAX_WIDTH)
    fill_count = degree * (degree - 1) // 2
    if degree <= graph.max_exact_degree:
        _list_neighbors(graph, vertex, scratch, _MAX_WIDTH)
        graph.counters[_OPERATION_COUNT] += fill_count + degree
        for i in range(_MAX_WIDTH, _MAX_WIDTH + degree):
            for j in range(_MAX_WIDTH, i):
                fill_count -= graph.edge_table[_find_edge_slot(graph, scratch[i], scratch[j])[0]] != 0
    score = (
        (to_signed(stages[vertex]) << _SCORE_BITS)
        + _SCORE_PER_FILL_EDGE * fill_count
        + degree
        + noise[vertex]
    )
    return (score << _VERTEX_BITS) | vertex


@kernel
def _eliminate_vertices(
    graph: _Graph,
    members: Ints,
    clique_offsets: Longs,
    stages: Bytes,
    noise: Ints,
    heap: Longs,
    keys: Longs,
    scratch: Ints,
    order: Ints,
) -> int:
    """Fill `order` until the graph is too dense, and return the number of vertices eliminated."""
    for clique in range(len(clique_offsets) - 1):
        _add_clique(graph, members, clique_offsets[clique], clique_offsets[clique + 1])
    for vertex in range(len(order)):
        keys[vertex] = _compute_heap_key(graph, vertex, stages, noise, scratch)
        push_heap(heap, keys[vertex])
    eliminated_count = 0
    while eliminated_count < len(order):
        key = pop_heap(heap)
        vertex = key & ((1 << _VERTEX_BITS) - 1)
        if graph.is_eliminated[vertex] or key != keys[vertex]:
            continue
        degree = graph.degrees[vertex]
        is_full = graph.counters[_LINK_COUNT] + degree**2 > len(graph.next_links) or heap[0] + degree >= len(
            heap
        )
        if degree >= _MAX_WIDTH or is_full:
            break
        _list_neighbors(graph, vertex, scratch, 0)
        graph.is_eliminated[vertex] = 1
        order[eliminated_count] = vertex
        eliminated_count += 1
        _add_clique(graph, scratch, 0, degree)
        for index in range(degree):
            neighbor = scratch[index]
            graph.degrees[neighbor] -= 1
            key = _compute_heap_key(graph, neighbor, stages, noise, scratch)
            if key != keys[neighbor]:
                keys[neighbor] = key
                push_heap(heap, key)
    return eliminated_count


@kernel
def _find_parents(graph: _Graph, order: Ints, ranks: Ints, parents: Ints) -> None:
    for vertex in range(len(order)):
        link, parent_rank = graph.heads[vertex], len(order)
        while link >= 0:
            if ranks[vertex] < ranks[graph.targets[link]] < parent_rank:
                parent_rank = ranks[graph.targets[link]]
            link = graph.next_links[link]
        if parent_rank < len(order):
            parents[vertex] = order[parent_rank]
