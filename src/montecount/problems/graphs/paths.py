"""Simple paths between two vertices."""

from collections.abc import Iterable
from functools import partial
from typing import Any

from montecount.core.errors import validate_integer
from montecount.core.exact_number import ONE, ZERO
from montecount.core.job import Steps
from montecount.core.plan import Component, CountingPlan, PlanRequest
from montecount.core.sampler import SubsetReconstructor
from montecount.engines.beam.method import BeamSearch
from montecount.engines.graphs.path_frontier import PathFrontierModel
from montecount.engines.graphs.path_growth import PathGrowthModel
from montecount.problems.graphs.base import GraphProblem
from montecount.structures.graph import Graph
from montecount.structures.vertex_orderings import compute_frontier_orders


class Paths(GraphProblem):
    """The paths from `source` to `target` that repeat no vertex.

    Parameters
    ----------
    graph
        An undirected NetworkX graph, or a symmetric SciPy sparse adjacency matrix.
    source, target
        The endpoints: NetworkX nodes, or row indices of the matrix.
    max_length
        The maximum number of edges in a path, or None for no limit. Also available as an attribute.

    Raises
    ------
    InputError
        If `graph` is directed or of another type, an endpoint is not one of its vertices, or `max_length`
        is not a non-negative integer.
    """

    engines = ("enumerate",)

    def __init__(self, graph: Any, source: Any, target: Any, max_length: int | None = None) -> None:
        self.max_length = None if max_length is None else validate_integer(max_length, "max_length")
        self._graph = Graph.from_input(graph)
        self._terminals = self._graph.find_vertex(source), self._graph.find_vertex(target)

    def identity(self) -> Iterable[object]:
        return *super().identity(), *self._terminals, self.max_length

    def create_plan(self, request: PlanRequest) -> Steps[CountingPlan]:
        yield 0.0
        graph = self._graph.relabel_by_index()
        source, target = self._terminals
        columns = self._graph.list_edge_names() if request.is_sampling else []
        if source == target:
            return CountingPlan(ONE, reconstructor=SubsetReconstructor(columns))
        max_length = graph.vertex_count if self.max_length is None else self.max_length
        is_in_range = graph.compute_distances(source) + graph.compute_distances(target) <= max_length
        if not is_in_range[source]:
            return CountingPlan(ZERO)
        graph = graph.induce_subgraph(is_in_range)
        source, target = map(graph.find_vertex, self._terminals)
        max_length = min(max_length, graph.vertex_count - 1)
        methods = [
            BeamSearch(partial(PathGrowthModel, graph, source, target, max_length), "from the source"),
            BeamSearch(partial(PathGrowthModel, graph, target, source, max_length), "from the target"),
        ]
        if max_length == graph.vertex_count - 1:  # Frontier states do not record a length.
            methods += [
                BeamSearch(
                    partial(PathFrontierModel, graph, order, source, target), variant, graph.edge_count
                )
                for variant, order in compute_frontier_orders(graph).items()
            ]
        reconstructor = (
            SubsetReconstructor(columns, [self._graph.find_subgraph_edges(graph)])
            if request.is_sampling
            else None
        )
        return CountingPlan(components=[Component(methods)], reconstructor=reconstructor)
