"""Perfect matchings by sequential importance sampling: each unmatched vertex in turn samples a partner.

The proposal comes from scaling the weights until they sum to 1 at each vertex. The *static* steps, while many
partners remain, share one scaling. Each later, *adaptive* step rescales the remaining graph (Beichl and
Sullivan, 1999) and prefers a vertex with few choices. On a sparse graph, a vertex sends each neighbor the
scale that it would have without that neighbor, which is belief propagation.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Annotated, NamedTuple

import numpy as np

from montecount.core.job import Resource, Steps
from montecount.core.method import Estimator, Method, PilotContext, PilotResult, TunedEstimator
from montecount.core.sampler import Particles
from montecount.engines.graphs.matching_model import MatchingModel, unrank_mates
from montecount.jit.decorators import helper, kernel
from montecount.numerics.arrays import (
    Floats,
    IntRows,
    Ints,
    Longs,
    Words,
    expand_row_indices,
    group_by_key,
    invert_permutation,
)
from montecount.numerics.logspace import log_sum_exp
from montecount.numerics.random import sample_uniform, seed_generator

_Float32s = Annotated[np.ndarray, "float32", 1]
_Float32Rows = Annotated[np.ndarray, "float32", 2]

_LANE_COUNT = 64  # Matchings per batch, so that the sums over a vertex's edges are vectorized.
_BATCH_COST = 3e-5  # Seconds of overhead per batch.
_EDGE_COST = 1.3e-8  # Seconds per edge, for all lanes.
_STEP_COST = 2e-6  # Seconds per step, for all lanes.
_MIN_ADAPTIVE_STEPS = 6
_TARGET_ESS_FRACTION = 0.9  # Of a batch.
# By how much a vertex's proposal must be more concentrated than an earlier vertex's to be matched before it.
_REORDER_THRESHOLD = 0.1
# Plain scaling, at 0, underweights a likely edge. 1 is exact for two rows, but compounds errors before that.
_CAVITY_CORRECTION = 0.5
_FINAL_CAVITY_CORRECTION = 0.9  # For the last `_MIN_ADAPTIVE_STEPS` steps.
_MAX_SPARSE_DEGREE = 5.5  # The mean degree below which belief propagation is worth its cost.
# The fraction of a neighbor's term excluded from the message to it. At 1, a forced choice is infinite.
_CAVITY_FRACTION = 0.99
_MIN_VALUE = 1e-12  # Of proposal weights and scales. It keeps their products in the range of float32.


class _Edges(NamedTuple):
    """Edges grouped by vertex."""

    offsets: Longs
    partners: Ints
    log_weights: Floats
    proposal_weights: _Float32s


@dataclass(frozen=True, eq=False)
class MatchingSISEstimator(Estimator):
    static_edges: _Edges  # From the vertices of the static steps to later vertices.
    adaptive_edges: _Edges  # Among the other vertices, in both directions.
    reverse_edges: Ints  # The index of each adaptive edge's reverse. Empty unless the graph is sparse.
    order: np.ndarray
    variant: str
    batch_count: int = 1

    @classmethod
    def from_model(cls, model: MatchingModel, static_step_count: int, variant: str) -> MatchingSISEstimator:
        proposal_weights = np.maximum(model.proposal_weights, _MIN_VALUE).astype(np.float32)
        scaled_weights = np.maximum(model.scaled_weights, _MIN_VALUE).astype(np.float32)
        static_offsets = model.offsets[: static_step_count + 1]
        static_edges = _Edges(static_offsets, model.partners, model.log_weights, proposal_weights)
        start = static_offsets[-1]
        endpoints = np.stack([expand_row_indices(model.offsets)[start:], model.partners[start:]])
        edge_count = endpoints.shape[1]
        offsets, arcs = group_by_key(endpoints.ravel(), np.arange(endpoints.size), model.vertex_count)
        edges = start + arcs % max(1, edge_count)
        partners = endpoints[::-1].ravel()[arcs].astype(np.int32)
        adaptive_edges = _Edges(offsets, partners, model.log_weights[edges], scaled_weights[edges])
        is_sparse = 2 * len(model.partners) < _MAX_SPARSE_DEGREE * model.vertex_count
        reverse_edges = np.roll(invert_permutation(arcs), edge_count)[arcs] if is_sparse else arcs[:0]
        return cls(static_edges, adaptive_edges, reverse_edges, model.order, variant)

    def run_replicate(self, rng: np.random.Generator) -> Steps[float]:
        log_weights = []
        for _ in range(self.batch_count):
            log_weights.append((yield from self.sample_batch(rng))[0])
        return log_sum_exp(np.concatenate(log_weights)) - math.log(self.batch_count * _LANE_COUNT)

    def sample_particles(self, size: int, rng: np.random.Generator) -> Steps[Particles]:
        batches = []
        for _ in range(self.batch_count):
            batches.append((yield from self.sample_batch(rng)))
        log_weights, mates = map(np.hstack, zip(*batches, strict=True))
        log_count, mates = Particles.from_weighted_rows(
            log_weights - math.log(len(log_weights)), mates.T, size, rng
        )
        return Particles(log_count, unrank_mates(mates, self.order))

    def sample_batch(self, rng: np.random.Generator) -> Steps[tuple[Floats, IntRows]]:
        """Return each lane's log weight, and the partners by vertex and lane."""
        static_step_count = len(self.static_edges.offsets) - 1
        vertex_count = len(self.order)
        rng_state = seed_generator(rng)
        log_weights = np.zeros(_LANE_COUNT)
        mates = np.zeros((vertex_count, _LANE_COUNT), np.int32)
        scales = np.ones((vertex_count, _LANE_COUNT), np.float32)
        cumulative = np.zeros((vertex_count + 3, _LANE_COUNT), np.float32)
        _run_static_steps(self.static_edges, rng_state, scales, cumulative, log_weights, mates)
        yield self._static_cost
        next_vertices = np.empty(_LANE_COUNT, np.int32)
        messages = scales[self.adaptive_edges.partners[: len(self.reverse_edges)]]
        max_unmatched_count = int(scales.sum(axis=0).max())
        for remaining_count in range((max_unmatched_count + 1) // 2, 0, -1):
            correction = (
                _FINAL_CAVITY_CORRECTION if remaining_count <= _MIN_ADAPTIVE_STEPS else _CAVITY_CORRECTION
            )
            _run_adaptive_step(
                self.adaptive_edges,
                self.reverse_edges,
                static_step_count,
                correction,
                rng_state,
                scales,
                messages,
                cumulative,
                next_vertices,
                log_weights,
                mates,
            )
            yield self._adaptive_step_cost
        return log_weights, mates

    @property
    def _static_cost(self) -> float:
        offsets = self.static_edges.offsets
        return _BATCH_COST + _EDGE_COST * int(offsets[-1]) + _STEP_COST * len(offsets)

    @property
    def _adaptive_step_cost(self) -> float:
        vertex_count = len(self.adaptive_edges.offsets) - len(self.static_edges.offsets)
        update_count = len(self.adaptive_edges.partners) + len(self.reverse_edges) + 3 * vertex_count
        return _EDGE_COST * update_count + 4 * _STEP_COST

    def estimate_batch_cost(self, adaptive_step_count: int) -> float:
        return self._static_cost + adaptive_step_count * self._adaptive_step_cost

    @property
    def failure_mode(self) -> object:
        return MatchingSISEstimator, self.variant


class MatchingSIS(Method):
    engine = "sequential"
    resource = Resource.PROCESS

    def __init__(
        self, build_model: Callable[[], MatchingModel], variant: str, edge_count: int, step_count: int
    ) -> None:
        self.build_model = build_model
        self.variant = variant
        self.first_cost_budget = max(0.001, _EDGE_COST * edge_count + _STEP_COST * step_count)

    def run_pilot(self, context: PilotContext, rng: np.random.Generator) -> Steps[PilotResult]:
        """Double the adaptive step count, the warm-start state, until the ESS or the budget is reached."""
        model = self.build_model()
        adaptive_step_count = context.warm_start_state or _MIN_ADAPTIVE_STEPS
        while True:
            static_step_count = max(0, model.step_count - adaptive_step_count)
            estimator = MatchingSISEstimator.from_model(model, static_step_count, self.variant)
            log_weights, _ = yield from estimator.sample_batch(rng)
            log_target_ess = math.log(_TARGET_ESS_FRACTION * _LANE_COUNT)
            has_target_ess = 2 * log_sum_exp(log_weights) > log_sum_exp(2 * log_weights) + log_target_ess
            batch_cost = estimator.estimate_batch_cost(model.step_count - static_step_count)
            if has_target_ess or not static_step_count:
                break
            adaptive_step_count *= 2
            if batch_cost > context.replicate_cost_budget:
                break
        estimator = replace(estimator, batch_count=max(1, round(context.replicate_cost_budget / batch_cost)))
        next_cost = max(context.replicate_cost_budget * (60 if has_target_ess else 20), 20 * batch_cost)
        return TunedEstimator(estimator, warm_start_state=adaptive_step_count, next_cost=next_cost)


@helper
def _match_vertex(
    edges: _Edges,
    vertex: int,
    lane: int,
    rng_state: Words,
    cumulative: _Float32Rows,
    scales: _Float32Rows,
    mates: IntRows,
) -> float:
    """Sample an edge of `vertex` by its `cumulative` proposal weights; return the incremental log weight."""
    start = edges.offsets[vertex]
    span = edges.offsets[vertex + 1] - start
    total = np.float64(cumulative[span, lane])
    scales[vertex, lane] = 0
    if total == 0:
        return -math.inf
    target = sample_uniform(rng_state) * total
    index = 0
    while span > 1:  # Branch-free binary search.
        index += (span >> 1) * (cumulative[index + (span >> 1), lane] <= target)
        span -= span >> 1
    partner = edges.partners[start + index]
    scales[partner, lane] = 0
    mates[vertex, lane], mates[partner, lane] = partner, vertex
    # The difference of the rounded sums, not the edge's proposal weight, gives the true probability.
    interval = np.float64(cumulative[index + 1, lane]) - cumulative[index, lane]
    return edges.log_weights[start + index] + math.log(total / interval)


@kernel
def _run_static_steps(
    edges: _Edges,
    rng_state: Words,
    scales: _Float32Rows,
    cumulative: _Float32Rows,
    log_weights: Floats,
    mates: IntRows,
) -> None:
    """Match the vertices of `edges` in order. A scale is 1 until its vertex is matched, and then 0."""
    for vertex in range(len(edges.offsets) - 1):
        start = edges.offsets[vertex]
        for index in range(edges.offsets[vertex + 1] - start):
            previous_sums, sums = cumulative[index], cumulative[index + 1]
            proposal_weight = edges.proposal_weights[start + index]
            is_unmatched = scales[edges.partners[start + index]]
            for lane in range(len(log_weights)):
                sums[lane] = previous_sums[lane] + proposal_weight * is_unmatched[lane]
        for lane in range(len(log_weights)):
            if scales[vertex, lane]:
                log_weights[lane] += _match_vertex(edges, vertex, lane, rng_state, cumulative, scales, mates)


@kernel
def _run_adaptive_step(
    edges: _Edges,
    reverse_edges: Ints,
    first_vertex: int,
    cavity_correction: float,
    rng_state: Words,
    scales: _Float32Rows,
    messages: _Float32Rows,
    cumulative: _Float32Rows,
    next_vertices: Ints,
    log_weights: Floats,
    mates: IntRows,
) -> None:
    """Rescale, and add one edge to each incomplete matching.

    On a sparse graph, `messages` holds the scale that each edge receives from its partner. The last three
    rows of `cumulative` are scratch space.
    """
    is_sparse = len(reverse_edges) > 0
    loads, square_sums, max_concentrations = cumulative[-1], cumulative[-2], cumulative[-3]
    for lane in range(len(log_weights)):
        max_concentrations[lane] = 0
        next_vertices[lane] = -1
    for vertex in range(first_vertex, len(scales)):
        vertex_scales = scales[vertex]
        for edge in range(edges.offsets[vertex], edges.offsets[vertex + 1]):
            weight = edges.proposal_weights[edge]
            partner_scales = messages[edge] if is_sparse else scales[edges.partners[edge]]
            for lane in range(len(log_weights)):
                term = weight * partner_scales[lane]
                loads[lane] += term
                square_sums[lane] += term * term
        for lane in range(len(log_weights)):
            scale = np.float32(1) / (loads[lane] + np.float32(_MIN_VALUE))
            scale = max(scale, np.float32(_MIN_VALUE)) if vertex_scales[lane] else np.float32(0)
            concentration = square_sums[lane] * scale * scale
            threshold = max_concentrations[lane] + np.float32(_REORDER_THRESHOLD)
            is_best = (scale > 0) & ((next_vertices[lane] < 0) | (concentration > threshold))
            max_concentrations[lane] = concentration if is_best else max_concentrations[lane]
            next_vertices[lane] = vertex if is_best else next_vertices[lane]
            vertex_scales[lane] = scale
        for edge in range(edges.offsets[vertex], edges.offsets[vertex + is_sparse]):  # Empty unless sparse.
            weight = np.float32(_CAVITY_FRACTION) * edges.proposal_weights[edge]
            incoming, outgoing = messages[edge], messages[reverse_edges[edge]]
            for lane in range(len(log_weights)):
                scale = np.float32(1) / (loads[lane] - weight * incoming[lane] + np.float32(_MIN_VALUE))
                outgoing[lane] = max(scale, np.float32(_MIN_VALUE)) if vertex_scales[lane] else np.float32(0)
        for lane in range(len(log_weights)):
            loads[lane] = square_sums[lane] = 0
    for lane in range(len(log_weights)):
        vertex = next_vertices[lane]
        if vertex >= 0 and log_weights[lane] > -math.inf:
            start = edges.offsets[vertex]
            load = 0.0
            for edge in range(start, edges.offsets[vertex + 1]):
                load += edges.proposal_weights[edge] * scales[edges.partners[edge], lane]
            for edge in range(start, edges.offsets[vertex + 1]):
                probability = (
                    edges.proposal_weights[edge] * scales[edges.partners[edge], lane] / max(load, 1e-30)
                )
                proposal_weight = (
                    edges.proposal_weights[edge] * messages[edge, lane]
                    if is_sparse
                    else probability / (1 - cavity_correction * probability)
                )
                cumulative[edge - start + 1, lane] = cumulative[edge - start, lane] + proposal_weight
            log_weights[lane] += _match_vertex(edges, vertex, lane, rng_state, cumulative, scales, mates)
            for endpoint in (vertex, mates[vertex, lane]):
                for edge in range(edges.offsets[endpoint], edges.offsets[endpoint + is_sparse]):
                    messages[reverse_edges[edge], lane] = 0
