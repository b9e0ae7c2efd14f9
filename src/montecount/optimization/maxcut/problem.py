"""The maximum cut problem."""

import math
import os
from typing import Any

import numpy as np

from montecount.core.errors import InputError
from montecount.engines.rare_event.distributions import Bernoulli
from montecount.engines.rare_event.model import RareEventModel
from montecount.formats.graphs import read_edges
from montecount.optimization.cross_entropy import ScoreFunctionModel, create_uniform_bernoulli
from montecount.optimization.maxcut.graph import MAX_ENUMERATION_VERTICES, Reduction, WeightedGraph
from montecount.optimization.problem import (
    Candidate,
    ObjectiveValue,
    OptimizationProblem,
    PlanningSteps,
    SearchContext,
    WeightedSearches,
    has_exact_sums,
    to_float_array,
)
from montecount.structures.graph import Graph
lazy from montecount.optimization.maxcut.annealing import Annealer
lazy from montecount.optimization.maxcut.search import CutSearch


class MaxCut(OptimizationProblem):
    """Partition the vertices in two to maximize the weight of the edges between the sides.

    A solution lists the vertices on the side of the first vertex.

    Parameters
    ----------
    graph
        An undirected NetworkX graph, or a symmetric SciPy sparse matrix of weights, which may be negative.
    weight
        The edge attribute that holds the weight. An edge without it has weight 1, as all edges do if this
        is None.

    Raises
    ------
    InputError
        If the graph is directed, a weight is not a finite number, or an edge has two different weights.
    """

    quantity = "cut"
    is_maximization = True

    def __init__(self, graph: Any, weight: str | None = "weight") -> None:
        if hasattr(graph, "is_directed") and not graph.is_directed():
            vertex_indices = {name: index for index, name in enumerate(graph)}
            edges = list(graph.edges(data=weight or "", default=1))
            pairs = np.array([(vertex_indices[a], vertex_indices[b]) for a, b, _ in edges])
            self._initialize(list(vertex_indices), pairs, [edge[2] for edge in edges])
        else:
            names = Graph.from_input(graph).names
            matrix = graph.tocsr()
            pairs = np.column_stack(matrix.nonzero())
            pairs = pairs[pairs[:, 0] != pairs[:, 1]]
            self._initialize(
                names,
                pairs,
                np.asarray(matrix[*pairs.T]).ravel() if weight and len(pairs) else [1] * len(pairs),
            )

    @classmethod
    def read(
        cls,
        path: str | os.PathLike[str],
        input_format: str | None = None,
        *,
        header: bool | None = None,
        column: str | None = None,
    ) -> MaxCut:
        """Read a graph file, which may be compressed; "-" is standard input.

        Parameters
        ----------
        path
            The file to read.
        input_format
            As for `--input-format`. By default it is detected.
        header
            Whether a table starts with a header. By default it is detected.
        column
            The heading, or the number from 1, of the column of weights.

        Raises
        ------
        InputError
            If the file is malformed.
        """
        names, pairs, read_weights = read_edges(path, input_format, header=header, column=column)
        if all(isinstance(name, str) and name.isdecimal() and name == str(int(name[:15])) for name in names):
            names = list(map(int, names))
        problem = cls.__new__(cls)
        weights = read_weights()
        try:
            problem._initialize(names, pairs, weights)
        except InputError as error:
            raise InputError(f"{path}: {error}") from None
        return problem

    def _initialize(self, names: list[Any], pairs: np.ndarray, pair_weights: Any) -> None:
        pair_weights = to_float_array(pair_weights, "the weights")
        pairs = np.sort(pairs.reshape(-1, 2).astype(np.int64), axis=1)
        edges = Graph.from_pairs(names, pairs).edges
        is_loop = pairs[:, 0] == pairs[:, 1]
        pairs, pair_weights = pairs[~is_loop], pair_weights[~is_loop]
        edge_indices = np.searchsorted(edges @ [len(names), 1], pairs @ [len(names), 1])
        weights = np.zeros(len(edges))
        weights[edge_indices] = pair_weights
        if (has_conflict := weights[edge_indices] != pair_weights).any():
            a, b = (names[vertex] for vertex in pairs[has_conflict.argmax()])
            raise InputError(f"the edge between {a!r} and {b!r} is given twice, with different weights")
        tails, heads = np.ascontiguousarray(edges[weights != 0].T, np.int32)
        self._names = names
        self._graph = WeightedGraph(len(names), tails, heads, weights[weights != 0])
        self._is_integral = has_exact_sums(weights, len(weights))
        self.trivial_bound = self._sum_weights(weights[weights > 0])

    def __repr__(self) -> str:
        return f"<MaxCut: {len(self._names)} vertices, {len(self._graph.weights)} edges>"

    def _sum_weights(self, weights: np.ndarray) -> ObjectiveValue:
        return int(weights.sum()) if self._is_integral else math.fsum(weights.tolist())

    def evaluate_point(self, point: np.ndarray) -> ObjectiveValue:
        _, tails, heads, weights = self._graph
        return self._sum_weights(weights[point[tails] != point[heads]])

    def decode_solution(self, point: np.ndarray) -> list[Any]:
        return [self._names[vertex] for vertex in np.flatnonzero(point == point[:1]).tolist()]

    def plan_searches(self, context: SearchContext) -> PlanningSteps:
        yield Candidate(np.zeros(len(self._names), bool), "trivial")
        yield Candidate(np.random.default_rng(context.settings.seed).random(len(self._names)) < 0.5, "random")
        reduction = Reduction.from_graph(self._graph)
        if reduction.core.vertex_count <= MAX_ENUMERATION_VERTICES:
            yield Candidate(reduction.extend_cut(reduction.core.find_max_cut()), "list", proven=True)
            return []
        annealer = Annealer(reduction.core)
        searches: WeightedSearches = [
            (lambda rng: CutSearch(reduction, annealer, context, rng).run_search(), 1)
        ]
        return [searches] * context.worker_count

    def build_score_model(self) -> RareEventModel:
        vertex_count, tails, heads, weights = self._graph

        def compute_scores(points: np.ndarray) -> np.ndarray:
            sides = np.ascontiguousarray(points.T, bool)
            return weights @ (sides[tails] != sides[heads])

        # Fix the first vertex: otherwise each cut and its complement would cancel in the update.
        return ScoreFunctionModel(
            compute_scores, Bernoulli([1, *create_uniform_bernoulli(vertex_count).means[1:]]), len(weights)
        )
