"""Search on a very long tour, one small spatial window at a time.

Each tour segment outside the window is contracted to a fixed edge. The resulting subproblem has short
reversals and fits in the CPU cache, and workers can process different windows concurrently.
"""

import threading

import numpy as np
from scipy.spatial import cKDTree

from montecount.numerics.arrays import Ints, invert_permutation
from montecount.optimization.problem import Candidate, SearchSteps
from montecount.optimization.tsp.distance_model import DistanceModel, add_neighbor_lists
from montecount.optimization.tsp.greedy import links_to_order, order_to_links
from montecount.optimization.tsp.lin_kernighan import Tour, improve_tour

_WINDOW_CITY_COUNT = 2000
_MAX_KICKS_PER_VISIT = 3000
_KICK_COEFFICIENT = 250  # A visit makes this many kicks times the squared number of earlier visits.
_MIN_VISITS_TO_DIVERSIFY = 2  # Earlier visits skip the quadratic diversification of neighbor lists.
_CANDIDATES_PER_PASS = 8  # A pass is as many windows as cover all cities once.


class WindowSearch:
    """A tour that all workers improve concurrently."""

    def __init__(self, model: DistanceModel, order: Ints) -> None:
        # Renumber the cities in tour order, so that nearby cities are close in memory.
        self._original_cities = order
        self._model = model._replace(points=model.points[order])
        self._tree = cKDTree(self._model.points, balanced_tree=False)
        self._order = self._positions = np.arange(model.node_count, dtype=np.int32)
        self._links = order_to_links(self._order)
        self._visit_counts = np.zeros(model.node_count, np.float32)
        self._lock = threading.Lock()

    def run_search(self, rng: np.random.Generator) -> SearchSteps:
        while True:
            for _ in range(1 + self._model.node_count // (_CANDIDATES_PER_PASS * _WINDOW_CITY_COUNT)):
                self._improve_window(rng)
                yield None
            yield Candidate(self._original_cities[self._order], "lin-kernighan")

    def _improve_window(self, rng: np.random.Generator) -> None:
        with self._lock:
            min_visit_count = self._visit_counts.min()
            center = rng.choice(np.flatnonzero(self._visit_counts == min_visit_count))
            window_cities = np.append(
                self._tree.query(self._model.points[center], _WINDOW_CITY_COUNT)[1], center
            )
            self._visit_counts[window_cities] += 1
            # Include the tour neighbors, so that even the longest edges of these cities can be replaced.
            positions = np.unique(self._positions[np.append(window_cities, self._links[window_cities])])
            cities = self._order[positions]
            old_links = self._links[cities]
        nodes = np.arange(len(cities), dtype=np.int32)
        gap_starts = nodes[(np.roll(positions, -1) - positions) % self._model.node_count > 1]
        fixed_neighbors = np.full((len(cities), 2), -1, np.int32)
        fixed_neighbors[gap_starts, 0] = (gap_starts + 1) % len(cities)
        fixed_neighbors[(gap_starts + 1) % len(cities), 1] = gap_starts
        model = add_neighbor_lists(
            self._model._replace(points=self._model.points[cities], fixed_neighbors=fixed_neighbors),
            rng,
            bool(min_visit_count >= _MIN_VISITS_TO_DIVERSIFY),
        )
        tour = Tour.from_order(nodes, rng)
        if improve_tour(model, tour, min(_MAX_KICKS_PER_VISIT, int(_KICK_COEFFICIENT * min_visit_count**2))):
            links = order_to_links(tour.order)
            boundary_nodes = np.flatnonzero(fixed_neighbors.max(axis=1) >= 0)
            new_links = cities[links]
            outside_neighbors = np.where(
                np.isin(old_links[boundary_nodes, 0], cities),
                old_links[boundary_nodes, 1],
                old_links[boundary_nodes, 0],
            )
            new_links[
                boundary_nodes,
                (links[boundary_nodes, 1] == fixed_neighbors[boundary_nodes].max(axis=1)).astype(int),
            ] = outside_neighbors
            self._commit_links(cities, old_links, new_links)

    def _commit_links(self, cities: Ints, old_links: np.ndarray, new_links: np.ndarray) -> None:
        """Store `new_links`, unless a concurrent change touched these edges or would leave subtours."""
        with self._lock:
            if (np.sort(self._links[cities]) != np.sort(old_links)).any():
                return
            self._links[cities] = new_links
            if (order := links_to_order(self._links)) is None:
                self._links[cities] = old_links
            else:
                self._order, self._positions = order, invert_permutation(order)
