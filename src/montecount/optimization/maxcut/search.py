"""Max-cut by a memetic algorithm: the offspring of a population are annealed from a low temperature.

Temperature constants are fractions of the typical local field of a vertex, in units of the heaviest edge.
"""

import itertools
from collections.abc import Generator

import numpy as np

from montecount.numerics.arrays import Flags, Floats
from montecount.numerics.simd_float import FLOAT_LANE_COUNT
from montecount.optimization.maxcut.annealing import Annealer
from montecount.optimization.maxcut.graph import Reduction, WeightedGraph
from montecount.optimization.problem import Candidate, SearchContext, SearchSteps
from montecount.structures.graph_search import label_connected_components

_HOT_TEMPERATURE = 0.4
_OFFSPRING_TEMPERATURE_RANGE = (0.13, 0.21)
_COLD_TEMPERATURE = 0.08
_ZERO_TEMPERATURE = 1e-30  # Absolute; positive so that geometric schedules are defined.
_LOW_FIELD_QUANTILE = 0.02  # The final quench freezes vertices down to this quantile of the fields.
_UNEVEN_MEDIAN_FIELD = 1 / 3  # A lower median field means that the weights vary widely.
_RANDOM_FIELD_PERIOD = 8  # Generations between uses of a random vertex's field, if weights are even.
_MAX_SPARSE_EDGES_PER_VERTEX = 3  # In a denser graph, the vertices where two cuts differ form one cluster.
_FIRST_SWEEP_COUNT = 20  # Of the anneal that gives the first candidate.
# The schedule of growing anneals.
_INITIAL_GROWING_SWEEPS = 60
_MIN_GROWING_SWEEPS = 10
_SWEEP_GROWTH_FACTOR = 4
_MAX_FINAL_GROWTH_FACTOR = 30  # If a lower factor fills the remaining time, the next anneal does that.
_REMAINING_TIME_FRACTION = 0.85
_COST_PER_YIELD = 0.02  # In estimated seconds.
_SWEEPS_PER_GENERATION = 400
_INITIAL_GENERATION_COUNT = 25
_INITIAL_MIN_DISTANCE = 0.15  # The fraction of the vertices in which members must differ.
_MIN_EVOLUTION_SWEEPS = 8000  # If the timeout allows fewer sweeps, one long anneal is better.

AnnealingSteps = Generator[
    Candidate | None, None, tuple[np.ndarray, Floats]
]  # Returns cuts and their weights.


class CutSearch:
    """One worker's search on the core graph of `reduction`."""

    def __init__(
        self, reduction: Reduction, annealer: Annealer, context: SearchContext, rng: np.random.Generator
    ) -> None:
        self._reduction = reduction
        self._annealer = annealer
        self._context = context
        self._rng = rng
        self._graph = reduction.core
        self._field_scales = annealer.field_scales
        self._low_field, self._median_field = np.quantile(annealer.field_scales, [_LOW_FIELD_QUANTILE, 0.5])
        self._hot_temperature = _HOT_TEMPERATURE * max(self._median_field, 1)
        self._has_uneven_weights = self._median_field < _UNEVEN_MEDIAN_FIELD
        is_sparse = len(self._graph.weights) < _MAX_SPARSE_EDGES_PER_VERTEX * self._graph.vertex_count
        self._merge_count = FLOAT_LANE_COUNT if is_sparse else 1
        self._best_cut = np.zeros(self._graph.vertex_count, bool)
        self._best_weight = 0.0

    def run_search(self) -> SearchSteps:
        affordable_sweep_count = self._context.settings.time / self._annealer.sweep_cost
        yield from self._anneal_cuts(self._sample_cuts(), self._hot_temperature, _FIRST_SWEEP_COUNT)
        if affordable_sweep_count < _MIN_EVOLUTION_SWEEPS:
            yield from self._run_growing_anneals()
        for epoch in itertools.count():
            yield from self._evolve_population(2 + epoch // 2, _INITIAL_GENERATION_COUNT << epoch)

    def _run_growing_anneals(self) -> SearchSteps:
        """Run anneals of increasing length, sizing the last one to the remaining time."""
        sweep_count = _INITIAL_GROWING_SWEEPS
        while True:
            start_seconds = self._context.elapsed_seconds
            yield from self._anneal_cuts(self._sample_cuts(), self._hot_temperature, sweep_count)
            end_seconds = self._context.elapsed_seconds
            remaining_sweep_count = int(
                _REMAINING_TIME_FRACTION
                * sweep_count
                * (self._context.settings.time - end_seconds)
                / (end_seconds - start_seconds)
            )
            is_final = remaining_sweep_count < _MAX_FINAL_GROWTH_FACTOR * sweep_count
            sweep_count = max(
                _MIN_GROWING_SWEEPS, remaining_sweep_count if is_final else _SWEEP_GROWTH_FACTOR * sweep_count
            )

    def _evolve_population(self, batch_count: int, generation_count: int) -> SearchSteps:
        rng = self._rng
        vertex_count = self._graph.vertex_count
        initial_batches = []
        for _ in range(batch_count):
            initial_batches.append(
                (
                    yield from self._anneal_cuts(
                        self._sample_cuts(), self._hot_temperature, _SWEEPS_PER_GENERATION
                    )
                )
            )
        population, weights = map(np.concatenate, zip(*initial_batches, strict=True))
        for generation in range(generation_count):
            parent_indices = rng.permutation(len(population))[:FLOAT_LANE_COUNT]
            first_parents = population[parent_indices]
            second_parents = population[
                (parent_indices + rng.integers(1, len(population), FLOAT_LANE_COUNT)) % len(population)
            ]
            # A cut equals its complement, so use the orientation that is closer to the first parent.
            second_parents ^= (first_parents != second_parents).mean(axis=1, keepdims=True) > 0.5
            # If weights vary widely, subgraphs freeze at temperatures far from the median one.
            use_random_field = self._has_uneven_weights or generation % _RANDOM_FIELD_PERIOD == 0
            field_scale = rng.choice(self._field_scales) if use_random_field else self._median_field
            offspring = np.where(self._sample_cuts(), first_parents, second_parents)
            children = yield from self._anneal_cuts(
                offspring, rng.uniform(*_OFFSPRING_TEMPERATURE_RANGE) * field_scale, _SWEEPS_PER_GENERATION
            )
            for child, weight in zip(*children, strict=True):
                distances = np.count_nonzero(population != child, axis=1)
                distances = np.minimum(distances, vertex_count - distances)
                is_too_close = distances.min() <= _INITIAL_MIN_DISTANCE * vertex_count * (
                    1 - generation / generation_count
                )
                replaced_index = distances.argmin() if is_too_close else weights.argmin()
                if weight >= weights[replaced_index]:
                    population[replaced_index], weights[replaced_index] = child, weight

    def _sample_cuts(self) -> np.ndarray:
        return self._rng.integers(0, 2, (FLOAT_LANE_COUNT, self._graph.vertex_count), bool)

    def _anneal_cuts(self, cuts: np.ndarray, start_temperature: float, sweep_count: int) -> AnnealingSteps:
        """Anneal `cuts` and merge them into the best cut. Return them with their weights."""
        end_temperature = (
            min(_COLD_TEMPERATURE * self._median_field, start_temperature / 2) or _ZERO_TEMPERATURE
        )
        quench = np.geomspace(
            end_temperature,
            min(end_temperature, _COLD_TEMPERATURE * self._low_field or end_temperature) / 4,
            sweep_count // 16 + 2,
        )
        temperatures = np.concatenate(
            [
                np.geomspace(max(start_temperature, end_temperature), end_temperature, sweep_count),
                quench,
                [_ZERO_TEMPERATURE] * 2,
            ]
        )
        spins = self._annealer.encode_spins(cuts)
        sweeps_per_yield = 1 + int(_COST_PER_YIELD / self._annealer.sweep_cost)
        for offset in range(0, len(temperatures), sweeps_per_yield):
            self._annealer.run_sweeps(spins, temperatures[offset : offset + sweeps_per_yield], self._rng)
            yield None
        cuts = self._annealer.decode_spins(spins)
        weights = self._annealer.compute_cut_weights(spins)
        best_cut = max(self._best_cut, cuts[weights.argmax()], key=self._graph.compute_cut_weight)
        for other_cut in [self._best_cut, *cuts[np.argsort(-weights)[: self._merge_count]]]:
            best_cut = merge_cuts(self._graph, best_cut, other_cut)
        if (weight := self._graph.compute_cut_weight(best_cut)) > self._best_weight:
            self._best_cut, self._best_weight = best_cut, weight
            yield Candidate(self._reduction.extend_cut(best_cut), "anneal")
        return cuts, weights


def merge_cuts(graph: WeightedGraph, sides: Flags, other_sides: Flags) -> Flags:
    """Split the vertices where two cuts differ into connected clusters, and flip those with positive gain."""
    _, tails, heads, weights = graph
    differs = sides != other_sides
    is_internal = differs[tails] == differs[heads]
    clusters = label_connected_components(tails[is_internal], heads[is_internal], graph.vertex_count)
    tails, heads, weights = tails[~is_internal], heads[~is_internal], weights[~is_internal]
    weight_changes = np.where(sides[tails] == sides[heads], weights, -weights)
    gains = WeightedGraph(graph.vertex_count, clusters[tails], clusters[heads], weights).sum_by_vertex(
        weight_changes
    )[clusters]
    # A cut equals its complement, so the clusters that agree may be flipped instead.
    return max(
        (sides ^ (is_movable & (gains > 0)) for is_movable in (differs, ~differs)),
        key=graph.compute_cut_weight,
    )
