"""The distance model of the tour kernels: symmetric integer costs, with optional fixed edges.

A directed problem is made symmetric by splitting city c into an entry node 2c and an exit node 2c + 1,
joined by a fixed edge. All other edges lead from exit nodes to entry nodes.
"""

import math
from typing import NamedTuple

import numpy as np
lazy from scipy.spatial import cKDTree

from montecount.jit.decorators import helper, kernel
from montecount.numerics.arrays import FloatRows, IntRows, Ints, LongRows, Longs
from montecount.optimization.tsp.metrics import Metric

_NEIGHBOR_COUNT = 8  # Per node.
_EXTRA_DIRECTED_NEIGHBORS = 2
_MAX_DIVERSE_NEIGHBORS = 5  # Neighbors that may be chosen for their direction instead of their distance.
_PROBE_COUNT = 100  # Random nodes that test whether the neighbors of a node surround it.
_MAX_EDGE_COST = 1 << 34
_MISSING_EDGE_COST = 1 << 46
_FORBIDDEN_EDGE_COST = 1 << 58  # Between two entry nodes or two exit nodes.
_MAX_COST_TO_MEDIAN = 1e5  # Larger distances, which often mean a missing edge, do not set the scale.
_BLOCK_ELEMENT_COUNT = 1 << 20  # Matrix elements processed at once.
# The random jitter that breaks ties between coincident points is the sum of these three terms.
_JITTER_PER_SPAN = 1e-9
_JITTER_PER_MAGNITUDE = 1e-12
_MIN_JITTER = 1e-100
_EMPTY_MATRIX = np.zeros((0, 0), np.int64)
_EMPTY_POINTS = np.zeros((0, 3))


class DistanceModel(NamedTuple):
    """Edge costs: read from `matrix` or, if that is empty, computed from `points` as `Metric` describes."""

    matrix: LongRows
    directed: bool
    points: FloatRows
    norm_order: float
    spherical: bool
    scale: float
    offset: float
    fixed_neighbors: IntRows  # Up to two per node; -1 for none.
    neighbors: IntRows  # The candidate endpoints of each node's new edges, cheapest first.
    neighbor_costs: LongRows

    @property
    def node_count(self) -> int:
        return len(self.fixed_neighbors)


@helper
def compute_edge_cost(model: DistanceModel, a: int, b: int) -> int:
    if model.directed:
        if (a ^ b) & 1 == 0:
            return _FORBIDDEN_EDGE_COST
        return model.matrix[np.uint32((a if a & 1 else b) >> 1), np.uint32((b if a & 1 else a) >> 1)]
    first, second, points = np.uint32(a), np.uint32(b), model.points
    if len(points) == 0:
        return model.matrix[first, second]
    x = points[first, 0] - points[second, 0]
    y = points[first, 1] - points[second, 1]
    z = points[first, 2] - points[second, 2]
    if model.norm_order == 2:
        norm = math.sqrt(x * x + y * y + z * z)
        if model.spherical:
            norm = 2 * math.asin(min(1.0, norm / 2))
    else:
        norm = abs(x) + abs(y) + abs(z) if model.norm_order == 1 else max(abs(x), abs(y), abs(z))
    return int(model.scale * norm + model.offset)


@helper
def is_fixed_edge(model: DistanceModel, a: int, b: int) -> bool:
    return model.fixed_neighbors[np.uint32(a), 0] == b or model.fixed_neighbors[np.uint32(a), 1] == b


@kernel
def _fill_edge_costs(model: DistanceModel, tails: Ints, heads: IntRows, costs: LongRows) -> None:
    for row in range(len(tails)):
        for column in range(heads.shape[1]):
            costs[row, column] = compute_edge_cost(model, tails[row], heads[row, column])


def compute_edge_costs(model: DistanceModel, tails: np.ndarray, heads: np.ndarray) -> LongRows:
    """Return the cost from each of `tails` to every node in its row of `heads`."""
    costs = np.empty(heads.shape, np.int64)
    _fill_edge_costs(model, tails.astype(np.int32), np.ascontiguousarray(heads, np.int32), costs)
    return costs


def compute_tour_length(model: DistanceModel, order: Ints) -> int:
    return int(compute_edge_costs(model, order, np.roll(order, -1)[:, None]).sum())


def build_matrix_model(distances: np.ndarray, directed: bool) -> DistanceModel:
    """Return the model of `distances`, scaled to integers. An infinite distance is a missing edge."""
    is_missing = np.isinf(distances)
    np.fill_diagonal(is_missing, True)
    costs = np.where(is_missing, 0, distances - distances.min(where=~is_missing, initial=1e300))
    positive_costs = costs[costs > 0]
    median_cost = (
        np.median(positive_costs[:: 1 + len(positive_costs) // _BLOCK_ELEMENT_COUNT])
        if len(positive_costs)
        else 1
    )
    # An outlier must not round the ordinary distances to zero.
    reference_cost = max(median_cost, min(costs.max(), _MAX_COST_TO_MEDIAN * median_cost))
    costs *= 2.0 ** math.floor(math.log2(_MAX_EDGE_COST / reference_cost))
    costs[is_missing] = _MISSING_EDGE_COST
    matrix = np.clip(costs, 0, _MISSING_EDGE_COST, out=costs).astype(np.int64, order="C")
    fixed_neighbors = np.full((len(matrix) << directed, 2), -1, np.int32)
    if directed:
        fixed_neighbors[:, 0] = np.arange(len(fixed_neighbors)) ^ 1
    return DistanceModel(
        matrix=matrix,
        directed=directed,
        points=_EMPTY_POINTS,
        norm_order=2.0,
        spherical=False,
        scale=0.0,
        offset=0.0,
        fixed_neighbors=fixed_neighbors,
        neighbors=fixed_neighbors[:0],
        neighbor_costs=_EMPTY_MATRIX,
    )


def build_point_model(points: np.ndarray, metric: Metric) -> DistanceModel:
    assert metric.norm_order
    embedded_points = np.ascontiguousarray(metric.embed_points(points))
    fixed_neighbors = np.full((len(points), 2), -1, np.int32)
    span = 3 * np.ptp(embedded_points, axis=0).max() or 1.0
    scale, offset = metric.scale, metric.offset
    if offset is None or span * scale > _MAX_EDGE_COST:
        scale, offset = _MAX_EDGE_COST / span, 0.5
    return DistanceModel(
        matrix=_EMPTY_MATRIX,
        directed=False,
        points=embedded_points,
        norm_order=float(metric.norm_order),
        spherical=metric.to_radians is not None,
        scale=scale,
        offset=offset,
        fixed_neighbors=fixed_neighbors,
        neighbors=fixed_neighbors[:0],
        neighbor_costs=_EMPTY_MATRIX,
    )


def find_nearest_neighbors(
    model: DistanceModel, nodes: np.ndarray, neighbor_count: int, rng: np.random.Generator
) -> np.ndarray:
    """Return up to `neighbor_count` nearest other `nodes` for each of `nodes`.

    Ties are broken at random, so that coincident nodes do not all get the same neighbors.
    """
    if len(model.points):
        points = model.points[nodes]
        jitter = (
            _JITTER_PER_SPAN * np.ptp(points) + _JITTER_PER_MAGNITUDE * np.abs(points).max() + _MIN_JITTER
        )
        points += rng.random(points.shape) * jitter
        _, indices = cKDTree(points, balanced_tree=False).query(
            points, min(neighbor_count + 1, len(nodes)), p=model.norm_order
        )
        return nodes[indices[:, 1:]]
    neighbor_count = min(neighbor_count, len(nodes) // 2 if model.directed else len(nodes) - 1)
    blocks = []
    for rows in np.array_split(nodes, 1 + len(nodes) ** 2 // _BLOCK_ELEMENT_COUNT):
        tie_breakers = rng.random((len(rows), len(nodes)))
        costs = compute_edge_costs(model, rows, np.tile(nodes, (len(rows), 1))) + tie_breakers
        costs[rows[:, None] == nodes] = np.inf
        blocks.append(nodes[np.argpartition(costs, neighbor_count - 1, axis=1)[:, :neighbor_count]])
    return np.concatenate(blocks)


@helper
def _is_enclosed(model: DistanceModel, node: int, probes: Ints) -> bool:
    """Return True if, for every probe, some neighbor of `node` is closer to the probe than `node` is."""
    for probe in probes:
        edge_cost = compute_edge_cost(model, node, probe)
        index = 0
        while (
            index < model.neighbors.shape[1]
            and compute_edge_cost(model, model.neighbors[node, index], probe) >= edge_cost
        ):
            index += 1
        if index == model.neighbors.shape[1] and probe != node:
            return False
    return True


@kernel
def _diversify_neighbors(
    model: DistanceModel, probes: Ints, candidates: Ints, costs: Longs, selected: Ints
) -> None:
    """Rewrite the sorted rows of `model.neighbors` to cover different directions.

    Repeatedly select the nearest candidate, and discard those that are closer to it than to the node. At
    the boundary of a cluster this finds the edges to other clusters.
    """
    neighbors = model.neighbors
    for node in range(len(neighbors)):
        if _is_enclosed(model, node, probes):
            continue
        candidate_count = len(neighbors) - 1
        for index in range(candidate_count):
            candidates[index] = index + (index >= node)
            costs[index] = compute_edge_cost(model, node, candidates[index])
        selected_count = 0
        while candidate_count and selected_count < _MAX_DIVERSE_NEIGHBORS:
            nearest_index = 0
            for index in range(candidate_count):
                nearest_index = index if costs[index] < costs[nearest_index] else nearest_index
            selected[selected_count] = candidates[nearest_index]
            kept_count = 0
            for index in range(candidate_count):
                candidate, edge_cost = candidates[index], costs[index]
                candidates[kept_count], costs[kept_count] = candidate, edge_cost
                kept_count += candidate != selected[selected_count] and edge_cost <= compute_edge_cost(
                    model, selected[selected_count], candidate
                )
            candidate_count = kept_count
            selected_count += 1
        for candidate in neighbors[node]:
            is_new = True
            for index in range(selected_count):
                is_new &= selected[index] != candidate
            selected[selected_count] = candidate
            selected_count += is_new
        for index in range(neighbors.shape[1]):
            neighbors[node, index] = selected[index]


def add_neighbor_lists(
    model: DistanceModel, rng: np.random.Generator, diversify: bool = True
) -> DistanceModel:
    """Return `model` with sorted neighbor lists. `diversify` takes quadratic time."""
    nodes = np.arange(model.node_count, dtype=np.int32)
    neighbor_count = _NEIGHBOR_COUNT + (_EXTRA_DIRECTED_NEIGHBORS if model.directed else 0)
    model = _sort_neighbors(model, find_nearest_neighbors(model, nodes, neighbor_count, rng))
    if diversify and not model.directed:
        _diversify_neighbors(
            model,
            rng.permutation(nodes)[:_PROBE_COUNT],
            nodes,
            np.empty(len(nodes), np.int64),
            np.empty(2 * _NEIGHBOR_COUNT, np.int32),
        )
    return _sort_neighbors(model, model.neighbors)


def _sort_neighbors(model: DistanceModel, neighbors: np.ndarray) -> DistanceModel:
    costs = compute_edge_costs(model, np.arange(model.node_count), neighbors)
    order = np.argsort(costs, axis=1)
    return model._replace(
        neighbors=np.take_along_axis(neighbors, order, 1), neighbor_costs=np.take_along_axis(costs, order, 1)
    )


def expand_directed_tour(cities: list[int]) -> Ints:
    return (2 * np.array(cities, np.int32)[:, None] + np.arange(2, dtype=np.int32)).ravel()


def decode_cities(model: DistanceModel, order: Ints) -> np.ndarray:
    """Return the cities of the node tour `order`, starting from city 0."""
    order = np.roll(order, -int(order.argmin()))
    if not model.directed:
        return order
    return (order if order[1] == 1 else np.roll(order[::-1], 1))[::2] >> 1
