"""Decomposition of a graph into blocks whose perfect matchings are independent."""

from typing import NamedTuple

import numpy as np
lazy from scipy.sparse import csr_array
lazy from scipy.sparse.csgraph import maximum_bipartite_matching

from montecount.numerics.arrays import invert_permutation
from montecount.structures.graph import Graph
from montecount.structures.graph_search import label_strong_components


class MatchingBlock(NamedTuple):
    graph: Graph  # Its names are vertex indices of the whole graph.
    weights: np.ndarray
    row_count: int | None  # If the graph is bipartite, its first `row_count` vertices form one side.


def decompose_connected_graph(graph: Graph) -> list[MatchingBlock]:
    """Return the blocks of `graph`, or an empty list if it is found to have no perfect matching."""
    if graph.vertex_count % 2:
        return []
    weights = np.ones(graph.edge_count)
    is_row = graph.compute_distances(0) % 2 == 1
    has_odd_cycle = (is_row[graph.edges[:, 0]] == is_row[graph.edges[:, 1]]).any()
    if graph.edge_count == 1 or has_odd_cycle:
        return [MatchingBlock(graph, weights, None)]
    if 2 * is_row.sum() != graph.vertex_count:
        return []
    side_indices = np.where(is_row, np.cumsum(is_row), np.cumsum(~is_row)) - 1
    rows, columns = side_indices[np.where(is_row[graph.edges[:, :1]], graph.edges, graph.edges[:, ::-1])].T
    names = np.array(graph.names)[np.argsort(~is_row, kind="stable")]
    return decompose_bipartite_graph(rows, columns, weights, names)


def decompose_bipartite_graph(
    rows: np.ndarray, columns: np.ndarray, weights: np.ndarray, names: np.ndarray
) -> list[MatchingBlock]:
    """Return the Dulmage-Mendelsohn blocks, or an empty list if there is no perfect matching.

    With one matching permuted onto the diagonal, every perfect matching lies within the strongly connected
    components. `names` holds the names of the rows, then those of the columns.
    """
    size = len(names) // 2
    pattern = csr_array((np.ones(len(rows)), (rows, columns)), shape=(size, size))
    matched_rows = maximum_bipartite_matching(pattern, "row")
    if (matched_rows < 0).any():
        return []
    columns = matched_rows[columns]
    names = np.append(names[:size], names[size + invert_permutation(matched_rows)])
    labels = label_strong_components(rows, columns, size)
    is_usable = labels[rows] == labels[columns]
    graph = Graph(names.tolist(), np.column_stack([rows, size + columns])[is_usable].astype(np.int64))
    weights = weights[is_usable]
    return [
        MatchingBlock(block, weights[edges], block.vertex_count // 2)
        for block, edges in graph.split_components()
    ]
