"""Perfect matchings, and permanents, which sum over the perfect matchings of a weighted bipartite graph."""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass
from numbers import Integral
from typing import Any

import numpy as np
lazy import networkx as nx
lazy from scipy.sparse import coo_array, issparse

from montecount.core.errors import InputError
from montecount.core.exact_number import ZERO, ExactNumber
from montecount.core.job import Steps
from montecount.core.method import Method
from montecount.core.plan import Component, CountingPlan, PlanRequest, Problem
from montecount.core.sampler import SolutionReconstructor
from montecount.engines.beam.lazy_value import LazyValue
from montecount.engines.beam.method import BeamSearch
from montecount.engines.graphs.matching_blocks import (
    MatchingBlock,
    decompose_bipartite_graph,
    decompose_connected_graph,
)
from montecount.engines.graphs.matching_model import MatchingModel
from montecount.engines.graphs.matching_sis import MatchingSIS
from montecount.engines.graphs.permanent_score import PermanentScore
from montecount.engines.graphs.pfaffian import Kasteleyn
from montecount.engines.graphs.weights import convert_weights
from montecount.engines.rare_event.splitting import MultilevelSplitting
from montecount.formats.numbers import MAX_FLOAT_INTEGER
from montecount.problems.graphs.base import SUBGRAPH_COST, GraphProblem
from montecount.structures.graph import Graph
from montecount.structures.vertex_orderings import compute_frontier_orders

_MAX_VALIDATION_BRANCHING = 40  # Choices per step. With more, the beam is slow and merges no states.
_DENSE_BEAM_EDGE_COST = 4e-7  # Seconds per edge, added to such a beam's first budget.
_CELL_COST = 3e-9  # Seconds per cell of the samples.


class PerfectMatchings(GraphProblem):
    """The sets of edges that cover every vertex exactly once.

    Parameters
    ----------
    graph
        An undirected NetworkX graph, or a symmetric SciPy sparse adjacency matrix.

    Raises
    ------
    InputError
        If `graph` is directed or of another type.
    """

    engines = ("enumerate", "pfaffian", "sequential")

    def create_plan(self, request: PlanRequest) -> Steps[CountingPlan]:
        graph = self._graph
        blocks = []
        for component, _ in graph.relabel_by_index().split_components():
            yield SUBGRAPH_COST
            if not (component_blocks := decompose_connected_graph(component)):
                return CountingPlan(ZERO)
            blocks += component_blocks
        reconstructor = (
            _MatchingReconstructor(graph.list_edge_names(), blocks, graph.edges)
            if request.is_sampling
            else None
        )
        return _build_plan(blocks, request, reconstructor)


class Permanent(Problem):
    """The permanent of a square, non-negative matrix.

    Parameters
    ----------
    matrix
        An array-like or a SciPy sparse matrix. Integer entries keep all their digits.

    Raises
    ------
    InputError
        If `matrix` is not square, or has an entry that is not a finite, non-negative real number.
    """

    engines = ("enumerate", "pfaffian", "sequential", "splitting")
    supports_sampling = True

    def __init__(self, matrix: Any) -> None:
        self._entries = _validate_matrix(matrix)
        self._weights = _restore_integers(matrix, self._entries)

    def identity(self) -> Iterable[object]:
        yield from (self._entries.shape[0], self._entries.row, self._entries.col, self._entries.data)
        if self._weights.dtype == object:
            yield from map(repr, self._weights)

    def create_plan(self, request: PlanRequest) -> Steps[CountingPlan]:
        yield 0.0
        entries = self._entries
        row_count = entries.shape[0]
        blocks = decompose_bipartite_graph(entries.row, entries.col, self._weights, np.arange(2 * row_count))
        if row_count and not blocks:
            return CountingPlan(ZERO)
        return _build_plan(blocks, request, _MatchingReconstructor(range(row_count), blocks))


def _validate_matrix(matrix: Any) -> coo_array:
    """Return the nonzero entries of `matrix` as floats."""
    try:
        array = matrix if issparse(matrix) else np.asarray(matrix)
        if array.dtype.kind in "cUSmM":
            raise TypeError
        array = array.astype(float)
    except OverflowError:
        raise InputError("a matrix entry is above the limit of 1.8e308") from None
    except TypeError, ValueError:
        raise InputError("matrix must have rows of equal length that contain real numbers") from None
    if array.ndim != 2 or array.shape[0] != array.shape[1]:
        raise InputError(f"matrix must be square, not of shape {array.shape}")
    entries = coo_array(array).tocsr().tocoo()  # Sums duplicate entries.
    entries.eliminate_zeros()
    invalid_indices = np.flatnonzero(~np.isfinite(entries.data) | (entries.data < 0))
    if len(invalid_indices):
        index = invalid_indices[0]
        position = f"row {entries.row[index] + 1}, column {entries.col[index] + 1}"
        raise InputError(
            f"matrix entries must be finite and not negative, but {position} is {entries.data[index]}"
        )
    return entries


def _restore_integers(matrix: Any, entries: coo_array) -> np.ndarray:
    """Return the values of `entries`, with the integers of `matrix` where a float may have rounded them."""
    is_large = entries.data >= MAX_FLOAT_INTEGER
    if not is_large.any():
        return entries.data
    originals: defaultdict[tuple[int, int], Any] = defaultdict(int)
    positions = list(zip(entries.row[is_large].tolist(), entries.col[is_large].tolist(), strict=True))
    if issparse(matrix):
        triplets = matrix.tocoo()
        for row, column, value in zip(
            triplets.row.tolist(), triplets.col.tolist(), triplets.data.tolist(), strict=True
        ):
            originals[row, column] += value
    else:
        dense = np.asarray(matrix, object)
        originals.update((position, dense[position]) for position in positions)
    weights = entries.data.astype(object)
    for index, position in zip(np.flatnonzero(is_large), positions, strict=True):
        if isinstance(originals[position], Integral):
            weights[index] = int(originals[position])
    return weights if int in map(type, weights) else entries.data


@dataclass(frozen=True, eq=False)
class _MatchingReconstructor(SolutionReconstructor):
    """Returns masks over `edges` or, if that is None, the column matched to each row of a matrix."""

    columns: Sequence[Hashable]
    blocks: list[MatchingBlock]
    edges: np.ndarray | None = None

    def reconstruct_solutions(
        self, component_rows: list[np.ndarray], size: int, rng: np.random.Generator
    ) -> Steps[np.ndarray]:
        mates = np.empty((size, sum(block.graph.vertex_count for block in self.blocks)), np.int32)
        block_samples = iter(component_rows)
        for block in self.blocks:
            vertices = np.array(block.graph.names)
            mates[:, vertices] = vertices[::-1] if len(vertices) == 2 else vertices[next(block_samples)]
        yield _CELL_COST * size * len(self.columns)
        if self.edges is None:
            return mates[:, : len(self.columns)] - len(self.columns)
        return mates[:, self.edges[:, 0]] == self.edges[:, 1]


def _build_plan(
    blocks: list[MatchingBlock], request: PlanRequest, reconstructor: SolutionReconstructor | None
) -> CountingPlan:
    forced_weights = np.concatenate([[], *(block.weights for block in blocks if len(block.weights) == 1)])
    factor = ExactNumber.from_factors(
        ExactNumber.from_total(weight, 1) for weight in convert_weights(forced_weights)
    )
    components = [_build_component(block, request) for block in blocks if len(block.weights) > 1]
    return CountingPlan(factor, components, reconstructor=reconstructor)


def _build_component(block: MatchingBlock, request: PlanRequest) -> Component:
    graph, weights, row_count = block
    step_count = row_count or graph.vertex_count
    methods: list[Method] = []
    for variant, order in compute_frontier_orders(graph).items():
        if row_count is not None:
            order = order[np.argsort(order >= row_count, kind="stable")]  # Rows before columns.
        get_model = LazyValue(MatchingModel, graph, weights, order)
        beam = BeamSearch(get_model, variant, step_count)
        if graph.edge_count >= _MAX_VALIDATION_BRANCHING * step_count:
            beam.is_required_for_validation = False
            beam.first_cost_budget += _DENSE_BEAM_EDGE_COST * graph.edge_count
        methods += [beam, MatchingSIS(get_model, variant, graph.edge_count, step_count)]
    if request.is_sampling:
        return Component(methods)
    may_be_planar = graph.edge_count < (2 if row_count else 3) * graph.vertex_count  # By Euler's formula.
    if may_be_planar and (row_count or _has_perfect_matching(graph)):
        methods.append(Kasteleyn(graph, weights, row_count))
    if row_count and request.method == "splitting":
        score = PermanentScore(graph, weights.astype(float), row_count)
        methods.append(MultilevelSplitting(score, "splitting", request.parameters))
    return Component(methods)


def _has_perfect_matching(graph: Graph) -> bool:
    matching = nx.max_weight_matching(nx.Graph(graph.edges.tolist()), maxcardinality=True)
    return 2 * len(matching) == graph.vertex_count
