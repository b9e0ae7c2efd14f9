"""Graph searches. SciPy has them too, but importing it takes longer than most counts."""

import numpy as np

from montecount.jit.decorators import kernel
from montecount.numerics.arrays import Ints, Longs, group_by_key

_BFS_COUNT = 3  # Each search starts from the last node of the previous one.


def label_strong_components(sources: np.ndarray, targets: np.ndarray, node_count: int) -> Ints:
    """Return for each node a representative node of its strongly connected component."""
    neighbor_offsets, neighbors = group_by_key(sources, targets, node_count)
    labels, preorder_indices, low_links, path, stack = np.full((5, node_count), -1, np.int32)
    _run_tarjan(
        neighbor_offsets, neighbors, neighbor_offsets.copy(), preorder_indices, low_links, path, stack, labels
    )
    return labels


def label_connected_components(sources: np.ndarray, targets: np.ndarray, node_count: int) -> Ints:
    """Return for each node the lowest node of its connected component."""
    labels = np.arange(node_count, dtype=np.int32)
    _run_union_find(sources.astype(np.int32, copy=False), targets.astype(np.int32, copy=False), labels)
    return labels


def compute_peripheral_bfs_order(sources: np.ndarray, targets: np.ndarray, node_count: int) -> Ints:
    """Return the nodes of a connected, undirected graph, breadth first from a pseudo-peripheral node."""
    neighbor_offsets, neighbors = group_by_key(
        np.append(sources, targets), np.append(targets, sources), node_count
    )
    order = np.zeros(node_count, np.int32)
    for _ in range(_BFS_COUNT):
        order[0] = order[-1]
        _search_breadth_first(neighbor_offsets, neighbors, np.zeros(node_count, np.int32), order)
    return order


def compute_bfs_distances(source: int, neighbor_offsets: Longs, neighbors: Ints) -> np.ndarray:
    """Return each node's distance from `source`, or infinity if it is unreachable."""
    depths, order = np.zeros((2, len(neighbor_offsets) - 1), np.int32)
    order[0] = source
    _search_breadth_first(neighbor_offsets, neighbors, depths, order)
    return np.where(depths > 0, depths - 1, np.inf)


@kernel
def _run_tarjan(
    neighbor_offsets: Longs,
    neighbors: Ints,
    cursors: Longs,
    preorder_indices: Ints,
    low_links: Ints,
    path: Ints,
    stack: Ints,
    labels: Ints,
) -> None:
    visited_count = stack_size = 0
    for root in range(len(labels)):
        path[0] = root
        depth = int(preorder_indices[root] < 0)
        while depth:
            node = path[depth - 1]
            if preorder_indices[node] < 0:
                preorder_indices[node] = low_links[node] = visited_count
                visited_count += 1
                stack[stack_size] = node
                stack_size += 1
            if cursors[node] == neighbor_offsets[node + 1]:
                depth -= 1
                while low_links[node] == preorder_indices[node] and labels[node] < 0:
                    stack_size -= 1
                    labels[stack[stack_size]] = node
            elif preorder_indices[neighbors[cursors[node]]] < 0:
                path[depth] = neighbors[cursors[node]]
                depth += 1
            else:
                if labels[neighbors[cursors[node]]] < 0:
                    low_links[node] = min(low_links[node], low_links[neighbors[cursors[node]]])
                cursors[node] += 1


@kernel
def _run_union_find(sources: Ints, targets: Ints, labels: Ints) -> None:
    for edge in range(len(sources)):
        a, b = sources[edge], targets[edge]
        while labels[a] != labels[b]:  # Rem's union-find: a node's parent is never higher than it.
            if labels[a] < labels[b]:
                a, b = b, a
            parent, labels[a] = labels[a], labels[b]
            a = parent
    for node in range(len(labels)):
        labels[node] = labels[labels[node]]


@kernel
def _search_breadth_first(neighbor_offsets: Longs, neighbors: Ints, depths: Ints, order: Ints) -> None:
    """Search from `order[0]`. Fill `order`, and set the zeroed `depths` to the distances plus 1."""
    depths[order[0]] = 1
    head, tail = 0, 1
    while head < tail:
        for edge in range(neighbor_offsets[order[head]], neighbor_offsets[order[head] + 1]):
            if not depths[neighbors[edge]]:
                depths[neighbors[edge]] = depths[order[head]] + 1
                order[tail] = neighbors[edge]
                tail += 1
        head += 1
