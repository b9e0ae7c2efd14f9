"""Search on a complete tour: Lin-Kernighan kicks for an early result, then populations of increasing size."""

import itertools
from collections.abc import Generator

import numpy as np

from montecount.numerics.arrays import Ints
from montecount.optimization.problem import Candidate, SearchContext, SearchSteps
from montecount.optimization.tsp.crossover import CrossoverWorkspace, Population, run_generation
from montecount.optimization.tsp.distance_model import DistanceModel, compute_tour_length, decode_cities
from montecount.optimization.tsp.greedy import build_greedy_tour, links_to_order, order_to_links
from montecount.optimization.tsp.lin_kernighan import Tour, improve_tour

_KICKS_PER_YIELD = 1000
_MIN_POPULATION_SIZE = 14
_INITIAL_POPULATION_SIZE = 30
_MAX_POPULATION_SIZE = 600
_MAX_STALLED_GENERATIONS = 12  # Generations in which no member improves.
_MAX_EVOLUTION_NODES = 30_000
_UNLIMITED_KICKS = 1 << 60
_PLANNED_TIME_FRACTION = 0.8  # Of the timeout, when deciding whether an evolution is affordable.
_REMAINING_TIME_FRACTION = 0.9  # Of the remaining time, when sizing a population.
_FINAL_POPULATION_FACTOR = 2.5  # Below this multiple of its size, there is no time for the next population.
# Fitted on 1,000 to 10,000 random cities: seconds = coefficient * node_count^1.62 * population_size^1.5.
_EVOLUTION_COST_COEFFICIENT = 4e-8
_NODE_COUNT_EXPONENT = 1.62
_POPULATION_SIZE_EXPONENT = 1.5


def _estimate_population_size(node_count: int, seconds: float) -> float:
    """Return the size of the population that converges in `seconds`."""
    return (seconds / (_EVOLUTION_COST_COEFFICIENT * node_count**_NODE_COUNT_EXPONENT)) ** (
        1 / _POPULATION_SIZE_EXPONENT
    )


def can_afford_evolution(node_count: int, timeout: float) -> bool:
    return (
        node_count <= _MAX_EVOLUTION_NODES
        and _estimate_population_size(node_count, _PLANNED_TIME_FRACTION * timeout) > _MIN_POPULATION_SIZE
    )


class TourSearch:
    """One worker's search for a short tour."""

    def __init__(self, model: DistanceModel, context: SearchContext, rng: np.random.Generator) -> None:
        self._model = model
        self._context = context
        self._rng = rng
        self._best_order: Ints | None = None
        self._best_length = 1 << 63

    def run_search(self, order: Ints) -> SearchSteps:
        node_count = self._model.node_count
        context = self._context
        yield from self._run_kicks(
            order, node_count if can_afford_evolution(node_count, context.settings.time) else _UNLIMITED_KICKS
        )
        relative_speed = 1.0  # Measured on this machine and problem, relative to the fitted cost model.
        for epoch in itertools.count():
            population_size = min(_INITIAL_POPULATION_SIZE << epoch, _MAX_POPULATION_SIZE)
            start_seconds = context.elapsed_seconds
            remaining_seconds = max(0, context.settings.time - start_seconds)
            affordable_size = relative_speed * _estimate_population_size(
                node_count, _REMAINING_TIME_FRACTION * remaining_seconds
            )
            if affordable_size < _FINAL_POPULATION_FACTOR * population_size:
                population_size = int(min(affordable_size, _MAX_POPULATION_SIZE))
            if population_size >= _MIN_POPULATION_SIZE:
                yield from self._evolve_population(population_size)
                relative_speed = population_size / _estimate_population_size(
                    node_count, context.elapsed_seconds - start_seconds
                )
            assert self._best_order is not None
            yield from self._run_kicks(self._best_order, node_count)

    def _record_tour(self, order: Ints | None, method: str) -> Candidate | None:
        """Record `order` and return it as a candidate if it is this search's shortest tour so far."""
        assert order is not None
        if (length := compute_tour_length(self._model, order)) >= self._best_length:
            return None
        self._best_order, self._best_length = order.copy(), length
        return Candidate(decode_cities(self._model, order), method)

    def _run_kicks(self, order: Ints, kick_count: int) -> SearchSteps:
        tour = Tour.from_order(order, self._rng)
        for _ in range(0, kick_count, _KICKS_PER_YIELD):
            improve_tour(self._model, tour, _KICKS_PER_YIELD)
            yield self._record_tour(tour.order, "lin-kernighan")

    def _create_member(self) -> Generator[None, None, Ints]:
        tour = Tour.from_order(
            (yield from build_greedy_tour(self._model, self._rng, randomize=True)), self._rng
        )
        improve_tour(self._model, tour, 0)
        return tour.order

    def _evolve_population(self, population_size: int) -> SearchSteps:
        orders = []
        for _ in range(population_size):
            orders.append((yield from self._create_member()))
        lengths = np.array([compute_tour_length(self._model, order) for order in orders])
        population = Population.from_tours(
            np.array([order_to_links(order) for order in orders]), lengths, self._rng
        )
        yield from self._run_until_stalled(population)
        # Add the best tour only now: added earlier, it would dominate the population.
        assert self._best_order is not None
        population.tours[lengths.argmax()] = order_to_links(self._best_order)
        lengths[lengths.argmax()] = self._best_length
        yield from self._run_until_stalled(Population.from_tours(population.tours, lengths, self._rng))

    def _run_until_stalled(self, population: Population) -> SearchSteps:
        workspace = CrossoverWorkspace.allocate_buffers(self._model.node_count)
        lengths = population.lengths
        stalled_count = 0
        while stalled_count < _MAX_STALLED_GENERATIONS:
            previous_lengths = lengths.copy()
            first_parents = self._rng.permutation(len(lengths))
            run_generation(self._model, population, workspace, first_parents, np.roll(first_parents, 1))
            stalled_count = stalled_count + 1 if (lengths == previous_lengths).all() else 0
            has_improved = lengths.min() < self._best_length
            yield (
                self._record_tour(links_to_order(population.tours[lengths.argmin()]), "crossover")
                if has_improved
                else None
            )
