"""Acyclic edge sets."""

import math
from functools import partial

from montecount.core.exact_number import ExactNumber
from montecount.core.job import Steps
from montecount.core.method import Method
from montecount.core.plan import Component, CountingPlan, PlanRequest
from montecount.core.sampler import SubsetReconstructor
from montecount.engines.beam.lazy_value import LazyValue
from montecount.engines.beam.method import BeamSearch
from montecount.engines.graphs.forest_annealing import ForestAIS
from montecount.engines.graphs.forest_frontier import ForestFrontierModel
from montecount.engines.graphs.wilson import WilsonSampling, compute_laplacian_spectrum
from montecount.problems.graphs.base import SUBGRAPH_COST, GraphProblem
from montecount.structures.graph import Graph
from montecount.structures.vertex_orderings import compute_frontier_orders

_MAX_SPECTRUM_VERTICES = 4000  # The eigenvalues come from a dense matrix.
_MAX_VALIDATION_EDGES = 1000  # With more, a beam's pilot run takes seconds and underestimates.
_ROOT_RATE_FACTORS = {"few roots": 0.8, "more roots": 1.25}  # By variant.


class Forests(GraphProblem):
    """The acyclic subsets of a graph's edges, including the empty set.

    Parameters
    ----------
    graph
        An undirected NetworkX graph, or a symmetric SciPy sparse adjacency matrix.

    Raises
    ------
    InputError
        If `graph` is directed or of another type.
    """

    engines = ("enumerate", "wilson", "anneal")

    def create_plan(self, request: PlanRequest) -> Steps[CountingPlan]:
        graph = self._graph
        bridges: list[Graph] = []
        blocks: list[Graph] = []
        for block in graph.relabel_by_index().split_blocks():  # Every cycle lies within one block.
            yield SUBGRAPH_COST
            (bridges if block.edge_count == 1 else blocks).append(block)
        reconstructor = None
        if request.is_sampling:
            free_edges = [graph.find_subgraph_edges(bridge)[0] for bridge in bridges]
            block_edges = list(map(graph.find_subgraph_edges, blocks))
            reconstructor = SubsetReconstructor(graph.list_edge_names(), block_edges, free_edges)
        return CountingPlan(
            ExactNumber.from_power_of_two(len(bridges)),
            list(map(_build_component, blocks)),
            reconstructor=reconstructor,
        )


def _build_component(block: Graph) -> Component:
    methods: list[Method] = [
        BeamSearch(partial(ForestFrontierModel, block, order), variant, block.edge_count)
        for variant, order in compute_frontier_orders(block).items()
    ]
    if block.vertex_count <= _MAX_SPECTRUM_VERTICES:
        for method in methods:
            method.is_required_for_validation = block.edge_count < _MAX_VALIDATION_EDGES
        get_spectrum = LazyValue(compute_laplacian_spectrum, block)
        methods += [
            method_class(block, get_spectrum, variant, rate_factor)
            for method_class in (WilsonSampling, ForestAIS)
            for variant, rate_factor in _ROOT_RATE_FACTORS.items()
        ]
    return Component(methods, block.edge_count * math.log(2))
