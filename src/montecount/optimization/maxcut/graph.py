"""A weighted graph, with exhaustive enumeration and exact reductions of its cuts."""

import itertools
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from montecount.numerics.arrays import Flags, Floats, Ints

MAX_ENUMERATION_VERTICES = 22
_MAX_CONTRACTION_DEGREE = 50  # Avoids summing a hub's edges again whenever it loses a neighbor.
_MAX_REDUCTION_EDGES = 500_000  # Above this, the dictionaries cost more time than they save.
_MAX_ELIMINATION_DEGREE = 3  # The largest neighborhood whose gains equal the cuts of a clique.


class WeightedGraph(NamedTuple):
    vertex_count: int
    tails: Ints
    heads: Ints
    weights: Floats

    def compute_cut_weight(self, sides: Flags) -> float:
        return float(self.weights @ (sides[self.tails] != sides[self.heads]))

    def sum_by_vertex(self, edge_values: np.ndarray) -> Floats:
        """Return, for each vertex, the sum of `edge_values` over its edges."""
        return np.bincount(self.tails, edge_values, self.vertex_count) + np.bincount(
            self.heads, edge_values, self.vertex_count
        )

    def find_max_cut(self) -> Flags:
        """Return a maximum cut by enumeration, doubling the list of cut weights with each vertex."""
        matrix = np.zeros((self.vertex_count, self.vertex_count))
        matrix[self.tails, self.heads] = matrix[self.heads, self.tails] = self.weights
        cut_weights = np.zeros(1)
        for vertex in range(self.vertex_count - 1):  # The last vertex is fixed on side 0.
            gains = matrix[vertex].sum(keepdims=True)
            for weight in matrix[vertex, :vertex]:
                gains = np.append(gains, gains - 2 * weight)
            cut_weights = np.append(cut_weights, cut_weights + gains)
        return cut_weights.argmax() >> np.arange(self.vertex_count) & 1 == 1


@dataclass(frozen=True)
class Reduction:
    """A smaller graph, `core`, whose cut weights differ by a constant from their optimal extensions.

    The optimal contribution of a vertex of degree at most three equals the cut weight of a triangle on its
    neighbors. A vertex whose heaviest edge outweighs all its other edges is contracted along that edge.
    """

    core: WeightedGraph
    vertex_count: int
    core_vertices: np.ndarray
    removed_vertices: list[tuple[int, dict[int, float]]]

    @classmethod
    def from_graph(cls, graph: WeightedGraph) -> Reduction:
        degrees = graph.sum_by_vertex(np.ones(len(graph.weights)))
        core_vertices = np.flatnonzero(degrees)
        removed_vertices = []
        tails, heads, weights = graph[1:]
        max_weights = np.zeros(graph.vertex_count)
        np.maximum.at(max_weights, np.append(tails, heads), np.tile(np.abs(weights), 2))
        has_dominant_edge = 2 * max_weights >= graph.sum_by_vertex(np.abs(weights))
        is_removable = (degrees <= _MAX_ELIMINATION_DEGREE) | has_dominant_edge
        if len(weights) <= _MAX_REDUCTION_EDGES and is_removable[core_vertices].any():
            adjacency: dict[int, dict[int, float]] = {vertex: {} for vertex in core_vertices.tolist()}
            for a, b, weight in zip(tails.tolist(), heads.tolist(), weights.tolist(), strict=True):
                adjacency[a][b] = adjacency[b][a] = weight
            stack = list(adjacency)
            while stack:
                neighbors = adjacency.get(vertex := stack.pop())
                if (
                    neighbors is not None
                    and (replacement_edges := _find_replacement_edges(neighbors)) is not None
                ):
                    removed_vertices.append((vertex, neighbors))
                    stack += neighbors
                    _replace_vertex(adjacency, vertex, replacement_edges)
            edges = [
                (a, b, weight)
                for a, neighbors in adjacency.items()
                for b, weight in neighbors.items()
                if a < b
            ]
            core_vertices = np.array(list(adjacency), int)
            table = np.array(edges).reshape(-1, 3)
            tails, heads, weights = table[:, 0].astype(int), table[:, 1].astype(int), table[:, 2].copy()
        core_indices = np.zeros(graph.vertex_count, np.int32)
        core_indices[core_vertices] = np.arange(len(core_vertices))
        return cls(
            WeightedGraph(len(core_vertices), core_indices[tails], core_indices[heads], weights),
            graph.vertex_count,
            core_vertices,
            removed_vertices,
        )

    def extend_cut(self, core_sides: Flags) -> Flags:
        """Return the optimal cut of the original graph that agrees with `core_sides`."""
        initial_sides = np.zeros(self.vertex_count, bool)
        initial_sides[self.core_vertices] = core_sides
        sides = initial_sides.tolist()
        for vertex, neighbors in reversed(self.removed_vertices):
            sides[vertex] = (
                sum(-weight if sides[neighbor] else weight for neighbor, weight in neighbors.items()) > 0
            )
        return np.array(sides, bool)


def _find_replacement_edges(neighbors: dict[int, float]) -> list[tuple[int, int, float]] | None:
    """Return edges among `neighbors` that are equivalent to their vertex, or None if it is irreducible."""
    if len(neighbors) <= _MAX_ELIMINATION_DEGREE:
        total = sum(neighbors.values())
        # The gain of the vertex when one neighbor is on the opposite side from the others.
        gains = {
            neighbor: max(weight, total - weight) - max(total, 0) for neighbor, weight in neighbors.items()
        }
        half_gain = sum(gains.values()) / 2
        return [(a, b, gains[a] + gains[b] - half_gain) for a, b in itertools.combinations(neighbors, 2)]
    if len(neighbors) > _MAX_CONTRACTION_DEGREE:
        return None
    has_dominant_edge = 2 * max(map(abs, neighbors.values())) >= sum(map(abs, neighbors.values()))
    if not has_dominant_edge:
        return None
    dominant_neighbor = max(neighbors, key=lambda neighbor: abs(neighbors[neighbor]))
    sign = -1 if neighbors[dominant_neighbor] > 0 else 1
    return [
        (dominant_neighbor, neighbor, sign * weight)
        for neighbor, weight in neighbors.items()
        if neighbor != dominant_neighbor
    ]


def _replace_vertex(
    adjacency: dict[int, dict[int, float]], vertex: int, edges: list[tuple[int, int, float]]
) -> None:
    for neighbor in adjacency.pop(vertex):
        del adjacency[neighbor][vertex]
    for a, b, weight in edges:
        adjacency[a][b] = adjacency[b][a] = adjacency[a].get(b, 0) + weight
        if not adjacency[a][b]:
            del adjacency[a][b], adjacency[b][a]
