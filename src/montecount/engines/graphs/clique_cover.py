"""Colorings of a graph covered by *full* cliques, each of which uses every color, as in a Latin square.

Coloring one clique matches its vertices to the colors, so the proposal comes from Sinkhorn scaling, as for a
permanent. Sequential importance sampling colors one clique after another.
"""

import math
from dataclasses import dataclass, replace

import numpy as np

from montecount.core.job import Steps
from montecount.core.method import Estimator, Method, PilotContext, PilotResult, TunedEstimator
from montecount.jit.decorators import helper, kernel
from montecount.numerics.arrays import Floats, Ints, Longs, Words, compute_offsets
from montecount.numerics.bits import find_lowest_bit
from montecount.numerics.logspace import log_sum_exp
from montecount.numerics.random import sample_uniform, seed_generator
from montecount.structures.graph import Graph

MAX_CLIQUE_COVER_COLORS = 64  # A vertex's domain is one word.
_MIN_SAMPLE_COUNT = 8
_MAX_CALL_COST = 0.05  # Seconds per kernel call.
_CALL_COST = 3e-5  # Seconds of overhead per kernel call.
_SELECTION_COST = 5e-5  # Seconds of overhead to select the next clique.
_CLIQUE_ENTRY_COST = 5e-9  # Seconds per vertex of each clique, in that selection.


@dataclass(frozen=True, eq=False)
class CliqueCoverEstimator(Estimator):
    graph: Graph
    color_count: int
    clique_offsets: Longs  # Into `order`, of the vertices that each clique is the first to cover.
    order: Ints
    variant: str
    log_divisor: float  # The estimate is of the number of colorings divided by exp(log_divisor).
    sample_count: int = 1

    @property
    def sample_cost(self) -> float:
        """Seconds per sample."""
        return len(self.order) * (5e-8 + 1e-9 * self.color_count**2) + 2e-9 * self.graph.edge_count

    def run_replicate(self, rng: np.random.Generator) -> Steps[float]:
        log_weights = np.zeros(self.sample_count)
        scales, loads = np.empty((2, MAX_CLIQUE_COVER_COLORS))
        domains = np.empty(len(self.order), np.uint64)
        order = self.order.copy()
        for batch in np.array_split(
            log_weights, 1 + int(self.sample_count * self.sample_cost / _MAX_CALL_COST)
        ):
            _sample_colorings(
                *self.graph.adjacency,
                self.clique_offsets,
                order,
                self.color_count,
                seed_generator(rng),
                domains,
                scales,
                loads,
                batch,
            )
            yield _CALL_COST + len(batch) * self.sample_cost
        return log_sum_exp(log_weights) - math.log(self.sample_count) - self.log_divisor

    @property
    def failure_mode(self) -> object:
        return CliqueCoverEstimator, self.variant


class CliqueCoverSIS(Method):
    engine = "sequential"
    first_cost_budget = 0.003

    def __init__(self, graph: Graph, cliques: list[list[int]], variant: str, log_divisor: float) -> None:
        self.graph = graph
        self.cliques = cliques
        self.variant = variant
        self.log_divisor = log_divisor

    def run_pilot(self, context: PilotContext, rng: np.random.Generator) -> Steps[PilotResult]:
        estimator = context.warm_start_state or (yield from self._create_estimator())
        sample_count = max(_MIN_SAMPLE_COUNT, int(context.replicate_cost_budget / estimator.sample_cost))
        return TunedEstimator(replace(estimator, sample_count=sample_count), warm_start_state=estimator)

    def _create_estimator(self) -> Steps[CliqueCoverEstimator]:
        """Order the cliques greedily by most uncovered vertices, then by most edges to covered vertices."""
        cliques = np.array(self.cliques)
        offsets, neighbors = self.graph.adjacency
        is_uncovered = np.ones(self.graph.vertex_count, bool)
        covered_neighbor_counts = np.zeros(self.graph.vertex_count)
        groups = []
        while is_uncovered.any():
            vertex_scores = is_uncovered * (1 + covered_neighbor_counts / (2 * len(neighbors)))
            clique = cliques[vertex_scores[cliques].sum(axis=1).round(12).argmax()]
            groups.append(clique[is_uncovered[clique]])
            is_uncovered[clique] = False
            for vertex in groups[-1]:
                covered_neighbor_counts[neighbors[offsets[vertex] : offsets[vertex + 1]]] += 1
            yield _SELECTION_COST + _CLIQUE_ENTRY_COST * cliques.size
        order = np.concatenate(groups).astype(np.int32)
        clique_offsets = compute_offsets(list(map(len, groups)))
        return CliqueCoverEstimator(
            self.graph, cliques.shape[1], clique_offsets, order, self.variant, self.log_divisor
        )


@helper
def _sum_scales(domain: np.uint64, scales: Floats) -> tuple[float, float]:
    """Return the sum of the scales of the colors in `domain`, and the sum of their squares."""
    total = square_sum = 0.0
    while domain:
        scale = scales[find_lowest_bit(domain)]
        total += scale
        square_sum += scale * scale
        domain &= domain - np.uint64(1)
    return total, square_sum


@helper
def _rescale_colors(vertices: Ints, color_count: int, domains: Words, scales: Floats, loads: Floats) -> int:
    """Update `scales` so that each color's expected use is 1.

    Return the index in `vertices` of the one whose proposal is most concentrated.
    """
    best_index = 0
    max_concentration = 0.0
    for color in range(color_count):
        loads[color] = 1e-9
    for index in range(len(vertices)):
        domain = domains[vertices[index]]
        total, square_sum = _sum_scales(domain, scales)
        if not domain or square_sum > max_concentration * total * total:
            best_index = index
            max_concentration = square_sum / (total * total) if domain else 2.0  # An empty domain is first.
        while domain:
            loads[find_lowest_bit(domain)] += 1 / total
            domain &= domain - np.uint64(1)
    for color in range(color_count):
        scales[color] = max(1 / loads[color], 1e-9)
    return best_index


@kernel
def _sample_colorings(
    offsets: Longs,
    neighbors: Ints,
    clique_offsets: Longs,
    order: Ints,
    color_count: int,
    rng_state: Words,
    domains: Words,
    scales: Floats,
    loads: Floats,
    log_weights: Floats,
) -> None:
    """Add each sample's log weight to `log_weights`. Permutes `order` within each clique."""
    for sample in range(len(log_weights)):
        for vertex in range(len(domains)):
            domains[vertex] = ~np.uint64(0) >> np.uint64(64 - color_count)
        clique = 0
        for step in range(len(order)):
            if step == clique_offsets[clique]:
                clique += 1
                for color in range(color_count):
                    scales[color] = 1.0
                _rescale_colors(order[step : clique_offsets[clique]], color_count, domains, scales, loads)
            index = step + _rescale_colors(
                order[step : clique_offsets[clique]], color_count, domains, scales, loads
            )
            vertex = order[index]
            order[index], order[step] = order[step], vertex
            domain = domains[vertex]
            if not domain:
                log_weights[sample] = -math.inf
                break
            total = _sum_scales(domain, scales)[0]
            residual = sample_uniform(rng_state) * total - scales[find_lowest_bit(domain)]
            while residual >= 0 and domain & (domain - np.uint64(1)):
                domain &= domain - np.uint64(1)
                residual -= scales[find_lowest_bit(domain)]
            log_weights[sample] += math.log(total / scales[find_lowest_bit(domain)])
            other_colors = ~(np.uint64(1) << np.uint64(find_lowest_bit(domain)))
            for edge in range(offsets[vertex], offsets[vertex + 1]):
                domains[neighbors[edge]] &= other_colors
