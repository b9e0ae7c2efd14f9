"""The base class of the counting problems on graphs."""

from collections.abc import Iterable
from typing import Any

from montecount.core.plan import Problem
from montecount.structures.graph import Graph

SUBGRAPH_COST = 1e-5  # Seconds to extract one component or block.


class GraphProblem(Problem):
    supports_sampling = True
    _graph: Graph

    def __init__(self, graph: Any) -> None:
        self._graph = Graph.from_input(graph)

    def identity(self) -> Iterable[object]:
        return self._graph.vertex_count, self._graph.edges
