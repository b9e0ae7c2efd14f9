"""The greedy tour: add the cheapest edges that close no cycle and keep every degree at most two.

`links` holds the two tour neighbors of each node, and `order` the nodes in tour order.
"""

from collections.abc import Generator

import numpy as np

from montecount.jit.decorators import helper, kernel
from montecount.numerics.arrays import IntRows, Ints
from montecount.optimization.tsp.distance_model import (
    DistanceModel,
    compute_edge_costs,
    find_nearest_neighbors,
)

_CANDIDATE_COUNT = 5  # Nearest path ends considered for each path end.


@helper
def trace_cycle(links: IntRows, order: Ints) -> int:
    """Write the cycle of `links` through node 0 to `order`, and return its node count."""
    previous, node, node_count = links[0, 0], 0, 0
    while node or not node_count:
        order[node_count] = node
        previous, node = node, links[node, 0] + links[node, 1] - previous
        node_count += 1
    return node_count


@kernel
def _trace_cycle_kernel(links: IntRows, order: Ints) -> int:
    return trace_cycle(links, order)


def links_to_order(links: IntRows) -> Ints | None:
    """Return the nodes in tour order, or None unless `links` forms a single cycle."""
    order = np.empty(len(links), np.int32)
    return order if _trace_cycle_kernel(links, order) == len(links) else None


def order_to_links(order: Ints) -> IntRows:
    links = np.empty((len(order), 2), np.int32)
    links[order, 0], links[order, 1] = np.roll(order, 1), np.roll(order, -1)
    return links


@kernel
def _join_paths(tails: Ints, heads: Ints, links: IntRows, opposite_ends: Ints) -> None:
    """Add each admissible edge to `links`. `opposite_ends` maps each end of a path to its other end."""
    for edge in range(len(tails)):
        a, b = tails[edge], heads[edge]
        if links[a, 1] < 0 and links[b, 1] < 0 and opposite_ends[a] != b and a != b:
            links[a, int(links[a, 0] >= 0)], links[b, int(links[b, 0] >= 0)] = b, a
            first_end, second_end = opposite_ends[a], opposite_ends[b]
            opposite_ends[first_end], opposite_ends[second_end] = second_end, first_end


def build_greedy_tour(
    model: DistanceModel, rng: np.random.Generator, randomize: bool = False
) -> Generator[None, None, Ints]:
    """Return a greedy tour. With `randomize`, the first pass takes neighbor edges in random order."""
    links = model.fixed_neighbors.copy()
    opposite_ends = np.arange(model.node_count, dtype=np.int32)
    opposite_ends[links[:, 0] >= 0] ^= 1  # Only a directed problem starts with fixed edges.
    path_ends = np.arange(model.node_count, dtype=np.int32)
    neighbors = model.neighbors
    while len(path_ends) > 2:
        neighbors = (
            neighbors if len(neighbors) else find_nearest_neighbors(model, path_ends, _CANDIDATE_COUNT, rng)
        )
        keys = rng.random(neighbors.shape) if randomize else compute_edge_costs(model, path_ends, neighbors)
        edge_order = np.argsort(keys, axis=None)
        _join_paths(
            path_ends[edge_order // neighbors.shape[1]], neighbors.ravel()[edge_order], links, opposite_ends
        )
        path_ends = path_ends[links[path_ends, 1] < 0]
        neighbors = neighbors[:0]
        randomize = False
        yield
    links[path_ends, 1] = path_ends[::-1]
    order = links_to_order(links)
    assert order is not None
    return order
