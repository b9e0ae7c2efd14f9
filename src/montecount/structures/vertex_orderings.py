"""Greedy vertex orderings."""

import numpy as np

from montecount.jit.decorators import kernel
from montecount.numerics.arrays import Bytes, Floats, Ints, Longs, expand_row_indices, group_by_key
from montecount.numerics.heap import pop_heap, push_heap
from montecount.structures.graph import Graph
from montecount.structures.graph_search import compute_peripheral_bfs_order

_VERTEX_BITS = 29
_SCORE_SCALE = 1024  # Converts a score to the fixed point of a heap key.
_MAX_SCORED_SIZE = 8  # An edge with more unselected vertices adds to no score.


def compute_frontier_orders(graph: Graph) -> dict[str, Ints]:
    """Return two orders of a connected graph, from opposite ends, keyed by variant name.

    Both keep the frontier small: few unprocessed vertices are adjacent to a processed one.
    """
    peripheral_vertex = compute_peripheral_bfs_order(
        graph.edges[:, 0], graph.edges[:, 1], graph.vertex_count
    )[0]
    forward_order = _compute_frontier_order(graph, peripheral_vertex)
    return {"sweep": forward_order, "sweep back": _compute_frontier_order(graph, forward_order[-1])}


def _compute_frontier_order(graph: Graph, source: int) -> Ints:
    discovered, ranks, order = np.full((3, graph.vertex_count), -1, np.int32)
    heap = np.zeros(2 * graph.edge_count + graph.vertex_count + 2, np.int64)
    _fill_frontier_order(*graph.adjacency, int(source), graph.degrees.copy(), heap, discovered, ranks, order)
    return order


@kernel
def _fill_frontier_order(
    offsets: Longs,
    neighbors: Ints,
    source: int,
    undiscovered_counts: Longs,
    heap: Longs,
    discovered: Ints,
    ranks: Ints,
    order: Ints,
) -> None:
    """Repeatedly select the frontier vertex with the fewest undiscovered neighbors.

    Ties go to the vertex discovered first. `ranks` is the inverse of the discovery order `discovered`.
    """
    discovered[0] = source
    ranks[source] = 0
    discovered_count = 1
    pushed_count = 0
    for index in range(len(order)):
        for new_vertex in discovered[pushed_count:discovered_count]:
            push_heap(heap, undiscovered_counts[new_vertex] << 32 | ranks[new_vertex])
            for neighbor in neighbors[offsets[new_vertex] : offsets[new_vertex + 1]]:
                undiscovered_counts[neighbor] -= 1
                if ranks[neighbor] >= 0 and undiscovered_counts[neighbor] >= 0:
                    push_heap(heap, undiscovered_counts[neighbor] << 32 | ranks[neighbor])
        pushed_count = discovered_count
        key = pop_heap(heap)
        while key >> 32 != undiscovered_counts[discovered[key & 0xFFFFFFFF]]:  # Skip stale keys.
            key = pop_heap(heap)
        vertex = order[index] = discovered[key & 0xFFFFFFFF]
        undiscovered_counts[vertex] = -1
        for neighbor in neighbors[offsets[vertex] : offsets[vertex + 1]]:
            if ranks[neighbor] < 0:
                discovered[discovered_count] = neighbor
                ranks[neighbor] = discovered_count
                discovered_count += 1


def compute_max_cardinality_order(members: Ints, edge_offsets: Longs, scores: Floats) -> Ints:
    """Order the vertices of a hypergraph by repeatedly selecting the highest score, lowest vertex first.

    Edge e is `members[edge_offsets[e] : edge_offsets[e + 1]]`. Selecting one of its vertices adds 2^-k to the
    `scores` of the k unselected ones, in place. On a graph, this is maximum cardinality search.
    """
    vertex_count, edge_sizes = len(scores), np.diff(edge_offsets)
    occurrences = group_by_key(members, expand_row_indices(edge_offsets), vertex_count)
    update_count = int((np.minimum(edge_sizes, _MAX_SCORED_SIZE + 1) * edge_sizes).sum())
    heap = np.zeros(update_count + vertex_count + 2, np.int64)
    order, is_ordered = np.empty(vertex_count, np.int32), np.zeros(vertex_count, np.uint8)
    _fill_max_cardinality_order(
        members, edge_offsets, *occurrences, edge_sizes, scores, heap, is_ordered, order
    )
    return order


@kernel
def _fill_max_cardinality_order(
    members: Ints,
    edge_offsets: Longs,
    occurrence_offsets: Longs,
    occurrences: Ints,
    unordered_counts: Longs,
    scores: Floats,
    heap: Longs,
    is_ordered: Bytes,
    order: Ints,
) -> None:
    for vertex in range(len(order)):
        push_heap(heap, -(int(scores[vertex] * _SCORE_SCALE) << _VERTEX_BITS) + vertex)
    for rank in range(len(order)):
        chosen = pop_heap(heap) & ((1 << _VERTEX_BITS) - 1)
        while is_ordered[chosen]:
            chosen = pop_heap(heap) & ((1 << _VERTEX_BITS) - 1)
        order[rank], is_ordered[chosen] = chosen, 1
        for occurrence in range(occurrence_offsets[chosen], occurrence_offsets[chosen + 1]):
            edge = occurrences[occurrence]
            unordered_counts[edge] -= 1
            if unordered_counts[edge] <= _MAX_SCORED_SIZE:
                for index in range(edge_offsets[edge], edge_offsets[edge + 1]):
                    vertex = members[index]
                    if not is_ordered[vertex]:
                        scores[vertex] += 2.0 ** -float(unordered_counts[edge])
                        push_heap(heap, -(int(scores[vertex] * _SCORE_SCALE) << _VERTEX_BITS) + vertex)
