"""Colorings by sequential Monte Carlo, one vertex per step.

A particle's weight is multiplied by the number of colors available to the next vertex. Before that, Gibbs
updates recolor the nearby vertices, which decorrelates the earlier choices where they affect the weight.
"""

import math
from dataclasses import dataclass, replace

import numpy as np

from montecount.core.job import Steps
from montecount.core.method import Estimator, Method, PilotContext, PilotResult, TunedEstimator
from montecount.jit.decorators import helper, kernel
from montecount.numerics.arrays import ByteRows, Bytes, Floats, Ints, Longs, Words, to_signed
from montecount.numerics.bits import count_set_bits, select_set_bit
from montecount.numerics.random import sample_uniform, seed_generator
from montecount.numerics.resampling import resample_parents
from montecount.structures.graph import Graph
from montecount.structures.vertex_orderings import compute_max_cardinality_order

MAX_RECOLORING_COLORS = 63  # Each color is a bit of one word, whose last bit stands for no color.
_UNCOLORED = MAX_RECOLORING_COLORS

_MIN_PARTICLE_COUNT = 16
_ORDERING_COST = 1e-6  # Nominal seconds for each vertex and each end of an edge.
_ESS_THRESHOLD = 0.6  # As a fraction of the particle count.
_FREEZING_DEGREE = 3  # Neighbors per color. A vertex with more rarely has a second available color.
_ROUND_COUNT_EXPONENT = 0.3  # The number of Gibbs rounds grows as this power of the budget.
_MAX_CALL_COST = 0.02  # Seconds per kernel call.
_CALL_COST = 3e-5  # Seconds of overhead per kernel call.
_COPY_COST = 5e-11  # Seconds per byte of the population.


@dataclass(frozen=True, eq=False)
class RecoloringEstimator(Estimator):
    graph: Graph  # Vertices are colored in index order.
    color_count: int
    variant: str
    log_divisor: float  # The estimate is of the number of colorings divided by exp(log_divisor).
    particle_count: int = 1
    round_count: int = 1  # Gibbs rounds per step.

    @property
    def particle_cost(self) -> float:
        """Seconds per particle, over all steps."""
        degrees = self.graph.degrees
        round_cost = 3e-8 * self.graph.edge_count + 1e-9 * degrees @ degrees
        return 2e-8 * len(degrees) + self.round_count * round_cost

    def run_replicate(self, rng: np.random.Generator) -> Steps[float]:
        vertex_count = self.graph.vertex_count
        rng_state = seed_generator(rng)
        colorings = np.full((self.particle_count, vertex_count), _UNCOLORED, np.uint8)
        weights = np.ones(self.particle_count)
        step_cost = self.particle_count * self.particle_cost / vertex_count
        log_count = -self.log_divisor
        colored_count = 0
        while colored_count < vertex_count:
            start = colored_count
            stop = min(vertex_count, start + math.ceil(_MAX_CALL_COST / step_cost))
            colored_count, log_increment = _extend_colorings(
                *self.graph.adjacency,
                self.color_count,
                self.round_count,
                start,
                stop,
                rng_state,
                colorings,
                weights,
            )
            yield _CALL_COST + (colored_count - start) * step_cost + _COPY_COST * colorings.size
            log_count += log_increment
            if log_count == -math.inf:
                break
            with np.errstate(divide="ignore"):
                parents, _ = resample_parents(np.log(weights), rng, _ESS_THRESHOLD)
            if parents is not None:
                colorings = colorings.take(parents, axis=0)
                weights = np.ones(self.particle_count)
        return log_count

    def shares_failure_mode(self, other: Estimator) -> bool:
        """Return True for the same variant, or if vertices freeze: both orders may miss the same modes."""
        can_freeze = bool(self.graph.degrees.max() >= _FREEZING_DEGREE * self.color_count)
        return isinstance(other, RecoloringEstimator) and (self.variant == other.variant or can_freeze)


class RecoloringSMC(Method):
    """`variant` is "hubs first" (descending degree) or "most tied first" (maximum cardinality search)."""

    engine = "recolor"
    prior_weight = 4.0

    def __init__(self, graph: Graph, color_count: int, variant: str, log_divisor: float) -> None:
        self.graph = graph
        self.color_count = color_count
        self.variant = variant
        self.log_divisor = log_divisor
        particle_cost = RecoloringEstimator(graph, color_count, variant, 0).particle_cost
        self.first_cost_budget = max(0.002, _MIN_PARTICLE_COUNT * particle_cost)

    def run_pilot(self, context: PilotContext, rng: np.random.Generator) -> Steps[PilotResult]:
        """Scale the numbers of particles and Gibbs rounds to the replicate budget."""
        estimator = context.warm_start_state or (yield from self._create_estimator(rng))
        round_count = max(
            1, int((context.replicate_cost_budget / self.first_cost_budget) ** _ROUND_COUNT_EXPONENT / 2)
        )
        estimator = replace(estimator, round_count=round_count)
        particle_bytes = 3 * self.graph.vertex_count + 50
        affordable_count = min(
            int(context.replicate_cost_budget / estimator.particle_cost),
            context.memory_bytes // particle_bytes,
        )
        particle_count = max(_MIN_PARTICLE_COUNT, affordable_count)
        return TunedEstimator(replace(estimator, particle_count=particle_count), warm_start_state=estimator)

    def _create_estimator(self, rng: np.random.Generator) -> Steps[RecoloringEstimator]:
        degree_order = np.argsort(rng.random(self.graph.vertex_count) - self.graph.degrees)
        graph = _reorder_vertices(self.graph, degree_order)
        if self.variant == "most tied first":
            members, offsets = graph.edges.astype(np.int32).ravel(), 2 * np.arange(graph.edge_count + 1)
            order = compute_max_cardinality_order(members, offsets, np.zeros(graph.vertex_count))
            graph = _reorder_vertices(graph, order)
            yield _ORDERING_COST * (graph.vertex_count + 2 * graph.edge_count)
        return RecoloringEstimator(graph, self.color_count, self.variant, self.log_divisor)


def _reorder_vertices(graph: Graph, order: np.ndarray) -> Graph:
    return Graph(order.tolist(), graph.rank_edges(order))


@helper
def _recolor_vertex(
    offsets: Longs, neighbors: Ints, vertex: int, color_count: int, rng_state: Words, coloring: Bytes
) -> int:
    """Assign `vertex` a uniformly random available color, and return the number of available colors."""
    domain = ~(~np.uint64(0) << np.uint64(color_count))
    for edge in range(offsets[vertex], offsets[vertex + 1]):
        domain &= ~(np.uint64(1) << np.uint64(coloring[np.uint32(neighbors[np.uint64(edge)])]))
    domain_size = count_set_bits(domain)
    coloring[vertex] = select_set_bit(domain, int(sample_uniform(rng_state) * domain_size))
    return domain_size


@kernel
def _extend_colorings(
    offsets: Longs,
    neighbors: Ints,
    color_count: int,
    round_count: int,
    start: int,
    stop: int,
    rng_state: Words,
    colorings: ByteRows,
    weights: Floats,
) -> tuple[int, float]:
    """Color the vertices from `start` until `stop`, or until the effective sample size is too low.

    Return the first uncolored vertex, and the log of the factor removed to keep the mean of `weights` at 1.
    """
    log_increment = 0.0
    for vertex in range(start, stop):
        for _ in range(round_count):
            for neighbor in neighbors[offsets[vertex] : offsets[vertex + 1]]:
                if neighbor < vertex:
                    degree = offsets[neighbor + 1] - offsets[neighbor]
                    second_neighbor = neighbors[offsets[neighbor] + int(sample_uniform(rng_state) * degree)]
                    for target in (to_signed(second_neighbor), to_signed(neighbor)):
                        if target < vertex:
                            for particle in range(len(colorings)):
                                _recolor_vertex(
                                    offsets, neighbors, target, color_count, rng_state, colorings[particle]
                                )
        total = square_sum = 0.0
        for particle in range(len(colorings)):
            weights[particle] *= _recolor_vertex(
                offsets, neighbors, vertex, color_count, rng_state, colorings[particle]
            )
            total += weights[particle]
            square_sum += weights[particle] ** 2
        if not total:
            return stop, -math.inf
        log_increment += math.log(total / len(colorings))
        for particle in range(len(colorings)):
            weights[particle] *= len(colorings) / total
        if total * total < _ESS_THRESHOLD * len(colorings) * square_sum:
            return vertex + 1, log_increment
    return stop, log_increment
