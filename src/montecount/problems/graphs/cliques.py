"""Cliques of a given size."""

from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from montecount.core.errors import validate_integer
from montecount.core.exact_number import ExactNumber
from montecount.core.job import Steps
from montecount.core.method import Method
from montecount.core.plan import Component, CountingPlan, PlanRequest
from montecount.core.sampler import SolutionReconstructor
from montecount.engines.beam.lazy_value import LazyValue
from montecount.engines.beam.method import BeamSearch
from montecount.engines.graphs.clique_growth import CliqueGrowthModel
from montecount.engines.graphs.neighborhoods import Neighborhoods
from montecount.engines.graphs.pivoting import PivotCliqueCounter, PivotingModel
from montecount.problems.graphs.base import GraphProblem
from montecount.structures.graph import Graph

_MAX_PRUNING_ROUNDS = 20  # Enough to remove nearly all vertices whose degree is too low.
_PRUNING_COST = 3e-8  # Seconds per edge and round.
_CELL_COST = 1e-9  # Seconds per cell of the samples.


class Cliques(GraphProblem):
    """The sets of `size` pairwise adjacent vertices.

    Parameters
    ----------
    graph
        An undirected NetworkX graph, or a symmetric SciPy sparse adjacency matrix.
    size
        The number of vertices in a clique. Also available as an attribute.

    Raises
    ------
    InputError
        If `graph` is directed or of another type, or `size` is not a non-negative integer.
    """

    engines = ("enumerate",)
    size: int

    def __init__(self, graph: Any, size: int) -> None:
        self.size = validate_integer(size, "size")
        self._graph = Graph.from_input(graph)

    def identity(self) -> Iterable[object]:
        return *super().identity(), self.size

    def create_plan(self, request: PlanRequest) -> Steps[CountingPlan]:
        graph = self._graph.relabel_by_index()
        names = self._graph.names
        if self.size <= 2:
            all_cliques = [np.zeros((1, 0), int), np.arange(len(names))[:, None], graph.edges][self.size]
            return CountingPlan(
                ExactNumber.from_rational(len(all_cliques)),
                reconstructor=_CliqueReconstructor(names, all_cliques),
            )
        for _ in range(_MAX_PRUNING_ROUNDS):
            is_viable = graph.degrees >= self.size - 1
            if is_viable.all():
                break
            graph = graph.induce_subgraph(is_viable)
            yield _PRUNING_COST * graph.edge_count
        if not graph.edge_count:
            return CountingPlan(ExactNumber.from_rational(0))
        get_neighborhoods = LazyValue(Neighborhoods, graph)
        methods: list[Method] = [
            BeamSearch(partial(CliqueGrowthModel, get_neighborhoods, self.size, direction), direction)
            for direction in ("up", "down")
        ]
        if not request.is_sampling:
            get_model = LazyValue(PivotingModel, get_neighborhoods, self.size)
            methods += [BeamSearch(get_model, "pivoting"), PivotCliqueCounter(get_model)]
        return CountingPlan(components=[Component(methods)], reconstructor=_CliqueReconstructor(names))


@dataclass(frozen=True, eq=False)
class _CliqueReconstructor(SolutionReconstructor):
    """Converts rows of vertex indices to vertex masks. Samples from `all_cliques` if that is given."""

    columns: Sequence[Hashable]
    all_cliques: np.ndarray | None = None

    def reconstruct_solutions(
        self, component_rows: list[np.ndarray], size: int, rng: np.random.Generator
    ) -> Steps[np.ndarray]:
        if self.all_cliques is None:
            cliques = component_rows[0]
        else:
            cliques = self.all_cliques[rng.integers(len(self.all_cliques), size=size)]
        masks = np.zeros((size, len(self.columns)), bool)
        masks[np.arange(size)[:, None], cliques] = True
        yield _CELL_COST * masks.size
        return masks
