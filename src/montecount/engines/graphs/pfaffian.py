"""Perfect matchings of a planar graph, from a determinant (Fisher, Kasteleyn and Temperley)."""

import math
from decimal import Decimal
from fractions import Fraction

import numpy as np
lazy import networkx as nx

from montecount.core.exact_number import ROUNDED_CONTEXT, UNIT_ROUNDOFF, ExactNumber
from montecount.core.job import Steps
from montecount.core.method import Bounds, ExactCount, Method, MethodAbortedError, PilotContext, PilotResult
from montecount.engines.graphs.determinants import BandMatrix, bound_log_determinant
from montecount.engines.graphs.weights import are_integers, compute_log_scales, convert_weights
from montecount.structures.graph import Graph

_EXACT_COST_ALLOWANCE = 0.2  # Seconds. Above this plus the pilot budget, floating-point bounds come first.
_SETUP_COST = 0.02  # Seconds.
_EDGE_COST = 2e-5  # Seconds per edge, to orient the graph.
_MAX_GRAM_ENTRIES_PER_EDGE = 200  # A vertex of degree d adds d^2 entries to the Gram matrix.


class Kasteleyn(Method):
    """`graph` must be connected and have a perfect matching. `row_count` is None unless it is bipartite."""

    engine = "pfaffian"
    best_status = "exact"
    requires_cross_check = False
    prior_weight = 10.0

    def __init__(self, graph: Graph, weights: np.ndarray, row_count: int | None) -> None:
        self.graph = graph
        self.weights = weights
        self.row_count = row_count
        self.first_cost_budget = _SETUP_COST + _EDGE_COST * graph.edge_count

    def run_pilot(self, context: PilotContext, rng: np.random.Generator) -> Steps[PilotResult]:
        """Count exactly, or first return bounds if that is expensive. The warm-start state is the signs."""
        signs = (
            _compute_pfaffian_orientation(self.graph)
            if context.warm_start_state is None
            else context.warm_start_state
        )
        yield self.first_cost_budget
        fractions = list(map(Fraction, convert_weights(self.weights)))
        denominator = math.lcm(*(weight.denominator for weight in fractions))
        integers = np.array([int(weight * denominator) for weight in fractions], object)
        matrix = BandMatrix.from_entries(*self._build_entries(integers * signs))
        cost = matrix.cost if matrix.memory_bytes <= context.memory_bytes else math.inf
        if cost < (
            _EXACT_COST_ALLOWANCE + context.replicate_cost_budget
            if context.warm_start_state is None
            else math.inf
        ):
            determinant = abs((yield from matrix.compute_determinant()))
            total = determinant if self.row_count else math.isqrt(determinant)
            return ExactCount(self._unscale_total(total, denominator))
        log_lower, log_upper = self._bound_log_count(signs)
        note = (
            "bounded the determinant"
            if math.isfinite(log_lower)
            else "rounding leaves the determinant unbounded"
        )
        return Bounds(log_lower, log_upper, warm_start_state=signs, next_cost=cost, note=note)

    def _build_entries(self, values: np.ndarray) -> tuple[int, np.ndarray, np.ndarray, np.ndarray]:
        """Return the matrix's size, rows, columns and values. It is skew-symmetric unless bipartite."""
        first, second = self.graph.edges.T
        if self.row_count:
            return self.row_count, first, second - self.row_count, values
        size = self.graph.vertex_count
        return size, np.append(first, second), np.append(second, first), np.append(values, -values)

    def _unscale_total(self, total: int, denominator: int) -> ExactNumber:
        pair_count = self.graph.vertex_count // 2
        if are_integers(self.weights):
            return ExactNumber.from_rational(total)
        return ExactNumber.from_total(
            ROUNDED_CONTEXT.divide(Decimal(total), ROUNDED_CONTEXT.power(denominator, pair_count)), pair_count
        )

    def _bound_log_count(self, signs: np.ndarray) -> tuple[float, float]:
        graph = self.graph
        log_weights = np.log(self.weights.astype(float))
        if (graph.degrees.astype(float) ** 2).sum() > _MAX_GRAM_ENTRIES_PER_EDGE * len(log_weights):
            return -math.inf, math.inf
        # Scaling the vertices multiplies every matching by one factor, and improves the condition number.
        log_scales = compute_log_scales(graph.edges[:, 0], graph.edges[:, 1], log_weights, graph.vertex_count)
        values = signs * np.exp(log_weights + log_scales[graph.edges].sum(axis=1))
        value_error = 4 * UNIT_ROUNDOFF * (1 + np.abs(log_weights).max() + 2 * np.abs(log_scales).max())
        if (bounds := bound_log_determinant(*self._build_entries(values), value_error)) is None:
            return -math.inf, math.inf
        log_lower, log_upper = (
            bound / (1 if self.row_count else 2) - math.fsum(log_scales) for bound in bounds
        )
        margin = 4 * UNIT_ROUNDOFF * (abs(log_upper) + float(np.abs(log_scales).sum()))
        return log_lower - margin, log_upper + margin


def _compute_pfaffian_orientation(graph: Graph) -> np.ndarray:
    """Return 1 or -1 per edge, so that every face but one has an odd number oriented along its boundary."""
    is_planar, embedding = nx.check_planarity(nx.Graph(graph.edges.tolist()))
    if not is_planar:
        raise MethodAbortedError("the graph is not planar")
    faces = []
    face_indices: dict[tuple[int, int], int] = {}
    for edge in embedding.edges:
        if edge not in face_indices:
            boundary = embedding.traverse_face(*edge)
            faces.append(list(zip(boundary, [*boundary[1:], boundary[0]], strict=True)))
            face_indices |= dict.fromkeys(faces[-1], len(faces) - 1)
    # In a spanning tree of the dual graph, each face but the root may flip the edge to its parent.
    parent_edges = {0: (0, 0)}
    queue = [0]
    for face in queue:
        for a, b in faces[face]:
            if face_indices[b, a] not in parent_edges:
                parent_edges[face_indices[b, a]] = b, a
                queue.append(face_indices[b, a])
    is_forward = {(a, b): a < b for a, b in face_indices}
    for face in reversed(queue[1:]):
        if sum(is_forward[edge] for edge in faces[face]) % 2 == 0:
            a, b = parent_edges[face]
            is_forward[a, b], is_forward[b, a] = is_forward[b, a], is_forward[a, b]
    return np.array([1 if is_forward[a, b] else -1 for a, b in graph.edges.tolist()])
