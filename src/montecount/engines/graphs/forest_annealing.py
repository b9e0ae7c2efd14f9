"""Forests by annealed importance sampling, from random rooted forests to uniform ones.

Wilson's algorithm weights each tree by λ times its size, so the variance of the importance weight grows
exponentially with the number of trees. Annealing removes that factor gradually, by Gibbs updates of edges.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from montecount.core.job import Steps
from montecount.engines.graphs.wilson import WilsonEstimator, WilsonSampling
from montecount.jit.decorators import helper, kernel
from montecount.numerics.arrays import Floats, IntRows, Ints, LongRows, Words
from montecount.numerics.random import sample_uniform, seed_generator
from montecount.structures.graph import Graph

_MAX_MOVES_PER_CALL = 200_000
_MIN_MOVES_PER_REPLICATE = 2000
_MIN_MOVES_PER_SAMPLE = 200
_MEAN_MOVE_COST = 1e-7  # Rough seconds per move, including the traversals to the roots.
_CALL_COST = 2e-5  # Seconds of overhead per kernel call.
_MOVE_COST = 3e-8  # Seconds per move, excluding traversals.
_TRAVERSAL_COST = 2e-9  # Seconds per parent link followed.


@dataclass(frozen=True, eq=False)
class ForestAISEstimator(WilsonEstimator):
    move_count: int = 0  # Per sample.

    def sample_forests(
        self, rng: np.random.Generator, stored_count: int = 1
    ) -> Steps[tuple[Floats, Floats, IntRows]]:
        log_weights, _, forests = yield from super().sample_forests(rng, self.sample_count)
        rng_state = seed_generator(rng)
        log_sizes = np.log(np.arange(forests.shape[1] + 1).clip(1))
        subtree_sizes = np.empty_like(forests[0])
        for sample, parents in enumerate(forests):
            for start in range(0, self.move_count, _MAX_MOVES_PER_CALL):
                stop = min(self.move_count, start + _MAX_MOVES_PER_CALL)
                log_increment, traversal_count = _anneal_forest(
                    self.graph.edges,
                    self.root_rate,
                    log_sizes,
                    start,
                    stop,
                    self.move_count,
                    rng_state,
                    parents,
                    subtree_sizes,
                )
                log_weights[sample] += log_increment
                yield _CALL_COST + _MOVE_COST * (stop - start) + _TRAVERSAL_COST * traversal_count
        return log_weights, (forests < 0).sum(axis=1, dtype=float), forests[-stored_count:]


class ForestAIS(WilsonSampling):
    engine = "anneal"
    is_required_for_validation = False

    def __init__(
        self, graph: Graph, get_spectrum: Callable[[], Floats], variant: str, rate_factor: float
    ) -> None:
        super().__init__(graph, get_spectrum, variant, rate_factor)
        vertex_count = graph.vertex_count
        # A shorter schedule skews the weights.
        min_schedule_cost = _MEAN_MOVE_COST * vertex_count * min(graph.edge_count, 4 * vertex_count) / 3
        self.first_cost_budget = max(self.first_cost_budget, min_schedule_cost)

    def _create_estimator(self, cost_budget: float) -> WilsonEstimator:
        graph = self.graph
        total_move_count = max(_MIN_MOVES_PER_REPLICATE, int(cost_budget / _MEAN_MOVE_COST))
        # Beyond this length, more samples are as effective as a longer schedule.
        max_schedule_length = max(_MIN_MOVES_PER_SAMPLE, graph.edge_count * graph.vertex_count)
        sample_count = 1 + total_move_count // max_schedule_length
        return ForestAISEstimator(
            graph, self.variant, sample_count, move_count=total_move_count // sample_count
        )


@kernel
def _anneal_forest(
    edges: LongRows,
    root_rate: float,
    log_sizes: Floats,
    start: int,
    stop: int,
    move_count: int,
    rng_state: Words,
    parents: Ints,
    subtree_sizes: Ints,
) -> tuple[float, int]:
    """Apply moves `start` to `stop` of `move_count` to `parents`. Each is a Gibbs update of the next edge.

    Return the change in the log weight, and the number of parent links followed.
    """
    for vertex in range(len(parents)):
        subtree_sizes[vertex] = 0
    for vertex in range(len(parents)):
        _add_to_ancestors(vertex, 1, parents, subtree_sizes)
    log_rate = math.log(root_rate)
    log_increment = 0.0
    traversal_count = 0
    for move in range(start, stop):
        child, parent = edges[move % len(edges), 0], edges[move % len(edges), 1]
        if parents[parent] == child:
            child, parent = parent, child
        is_present = parents[child] == parent
        child_root, parent_root = child, parent  # The roots in the forest without this edge.
        while parents[parent_root] >= 0:
            parent_root = parents[parent_root]
            traversal_count += 1
        while not is_present and parents[child_root] >= 0:
            child_root = parents[child_root]
            traversal_count += 1
        if child_root == parent_root:  # The edge would close a cycle.
            continue
        child_size = subtree_sizes[child_root]
        parent_size = subtree_sizes[parent_root] - is_present * child_size
        # The log odds of two trees against one.
        log_odds = (
            log_rate + log_sizes[child_size] + log_sizes[parent_size] - log_sizes[child_size + parent_size]
        )
        log_odds *= 1 - (move + 1) / move_count
        is_selected = sample_uniform(rng_state) * (1 + math.exp(log_odds)) < 1
        if is_present and not is_selected:
            log_increment -= log_odds
            parents[child] = -1
            _add_to_ancestors(parent, -child_size, parents, subtree_sizes)
        elif is_selected and not is_present:
            log_increment += log_odds
            if child_size > parent_size:
                child, parent = parent, child
                child_size = parent_size
            _link_tree(child, parent, child_size, parents, subtree_sizes)
    return log_increment, traversal_count


@helper
def _add_to_ancestors(vertex: int, increment: int, parents: Ints, subtree_sizes: Ints) -> None:
    """Add `increment` to the subtree sizes of `vertex` and its ancestors."""
    while vertex >= 0:
        subtree_sizes[vertex] += increment
        vertex = parents[vertex]


@helper
def _link_tree(vertex: int, parent: int, tree_size: int, parents: Ints, subtree_sizes: Ints) -> None:
    """Reroot the tree of `vertex`, which has `tree_size` vertices, at `vertex`, and attach it to `parent`."""
    _add_to_ancestors(parent, tree_size, parents, subtree_sizes)
    previous_size = 0
    while vertex >= 0:
        previous_size, subtree_sizes[vertex] = subtree_sizes[vertex], tree_size - previous_size
        old_parent, parents[vertex] = parents[vertex], parent
        parent, vertex = vertex, old_parent
