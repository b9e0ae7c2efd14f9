"""Simple undirected graphs."""

import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
lazy import networkx as nx

from montecount.core.errors import InputError, InputWarning
from montecount.numerics.arrays import Ints, Longs, group_by_key, invert_permutation
from montecount.structures.graph_search import compute_bfs_distances, label_connected_components


@dataclass(frozen=True, eq=False)
class Graph:
    names: list[Any]  # By vertex index.
    edges: np.ndarray  # A row of vertex indices (a, b) with a < b for each edge.

    @classmethod
    def from_input(cls, graph: Any) -> Graph:
        """Validate and convert a NetworkX graph or a SciPy sparse adjacency matrix."""
        if isinstance(graph, Graph):
            return graph
        if hasattr(graph, "is_directed"):
            if graph.is_directed():
                raise InputError("the graph is directed; pass graph.to_undirected()")
            indices = {name: index for index, name in enumerate(graph)}
            return cls.from_pairs(
                list(indices), np.array([(indices[a], indices[b]) for a, b in graph.edges()])
            )
        if not hasattr(graph, "tocoo"):
            raise InputError(
                f"graph must be a NetworkX graph or a SciPy sparse matrix, not a {type(graph).__name__}"
            )
        if graph.shape[0] != graph.shape[-1]:
            raise InputError(f"the adjacency matrix must be square, not of shape {graph.shape}")
        if ((graph != 0) != (graph.T != 0)).nnz:
            raise InputError("the adjacency matrix is not symmetric, so the graph is directed")
        return cls.from_pairs(list(range(graph.shape[0])), np.column_stack(graph.nonzero()))

    @classmethod
    def from_pairs(cls, names: list[Any], pairs: np.ndarray) -> Graph:
        """Return the graph of the index `pairs`, without duplicate edges. Drop loops with a warning."""
        pairs = np.sort(pairs.reshape(-1, 2).astype(np.int64), axis=1)
        is_loop = pairs[:, 0] == pairs[:, 1]
        if is_loop.any():
            warnings.warn(f"dropped {is_loop.sum()} loops from the graph", InputWarning, stacklevel=4)
        keys = np.unique(pairs[~is_loop] @ [len(names), 1])
        return cls(names, np.column_stack(np.divmod(keys, max(1, len(names)))))

    @property
    def vertex_count(self) -> int:
        return len(self.names)

    @property
    def edge_count(self) -> int:
        return len(self.edges)

    @cached_property
    def degrees(self) -> Longs:
        return np.bincount(self.edges.ravel(), minlength=self.vertex_count)

    @cached_property
    def adjacency(self) -> tuple[Longs, Ints]:
        """`(offsets, neighbors)`: vertex v is adjacent to `neighbors[offsets[v]:offsets[v + 1]]`."""
        return group_by_key(self.edges.ravel(), self.edges[:, ::-1].ravel(), self.vertex_count)

    def build_adjacency_matrix(self) -> np.ndarray:
        matrix = np.zeros((self.vertex_count, self.vertex_count))
        matrix[tuple(self.edges.T)] = 1
        return matrix + matrix.T

    def find_vertex(self, name: Any) -> int:
        """Return the index of the vertex called `name`."""
        if name not in self.names:
            raise InputError(f"the graph has no vertex {name!r}")
        return self.names.index(name)

    def relabel_by_index(self) -> Graph:
        """Return a copy whose names are indices, so that a subgraph's names index this graph."""
        return Graph(list(range(self.vertex_count)), self.edges)

    def rank_edges(self, order: np.ndarray) -> np.ndarray:
        """Return `edges` with each vertex replaced by its rank in `order`, the lower rank first."""
        return np.sort(invert_permutation(order)[self.edges], axis=1)

    def list_edge_names(self) -> list[tuple[Any, Any]]:
        return [(self.names[a], self.names[b]) for a, b in self.edges.tolist()]

    def find_edges(self, pairs: np.ndarray) -> np.ndarray:
        """Return the index in `edges` of each pair of adjacent vertices along the last axis of `pairs`."""
        order, keys = self._edge_keys
        return order[np.searchsorted(keys, np.sort(pairs) @ [self.vertex_count, 1])]

    def find_subgraph_edges(self, subgraph: Graph) -> np.ndarray:
        """Return the indices in `edges` of the edges of a subgraph of `relabel_by_index()`."""
        return self.find_edges(np.array(subgraph.names)[subgraph.edges])

    @cached_property
    def _edge_keys(self) -> tuple[Longs, Longs]:
        keys = self.edges @ [self.vertex_count, 1]
        return np.argsort(keys), np.sort(keys)

    def compute_distances(self, source: int) -> np.ndarray:
        return compute_bfs_distances(source, *self.adjacency)

    def induce_subgraph(self, vertex_mask: np.ndarray) -> Graph:
        names = [name for name, is_kept in zip(self.names, vertex_mask.tolist(), strict=True) if is_kept]
        new_indices = np.cumsum(vertex_mask) - 1
        return Graph(names, new_indices[self.edges[vertex_mask[self.edges].all(axis=1)]])

    def split_components(self) -> Iterator[tuple[Graph, Ints]]:
        """Yield each connected component with the indices of its edges. Vertices keep their order."""
        vertex_count = self.vertex_count
        labels = label_connected_components(self.edges[:, 0], self.edges[:, 1], vertex_count)
        offsets, vertices = group_by_key(labels, np.arange(vertex_count), vertex_count)
        edge_offsets, edges = group_by_key(labels[self.edges[:, 0]], np.arange(self.edge_count), vertex_count)
        local_indices = invert_permutation(vertices) - offsets[labels]
        for label in np.flatnonzero(np.diff(offsets)):
            edge_indices = edges[edge_offsets[label] : edge_offsets[label + 1]]
            names = [self.names[vertex] for vertex in vertices[offsets[label] : offsets[label + 1]]]
            yield Graph(names, local_indices[self.edges[edge_indices]]), edge_indices

    def split_blocks(self) -> Iterator[Graph]:
        """Yield the biconnected components."""
        for edges in nx.biconnected_component_edges(nx.Graph(self.edges.tolist())):
            vertices, pairs = np.unique(edges, return_inverse=True)
            yield Graph([self.names[vertex] for vertex in vertices], np.sort(pairs.reshape(-1, 2), axis=1))
