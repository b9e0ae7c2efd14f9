"""The Held-Karp dynamic program for tours of a few cities."""

import numpy as np

MAX_HELD_KARP_CITIES = 17


def find_shortest_tour(distances: np.ndarray) -> np.ndarray | None:
    """Return a shortest tour from city 0, or None if every tour has infinite length."""
    origin = len(distances) - 1
    if not origin:
        return np.zeros(1, int)
    # lengths[subset, city] is the length of the shortest path from `origin` through subset to city.
    lengths = np.full((1 << origin, origin), np.inf)
    subsets = np.arange(1 << origin)
    inner_distances = distances[:origin, :origin]
    lengths[1 << np.arange(origin), np.arange(origin)] = distances[origin, :origin]
    for subset_size in range(2, origin + 1):
        layer = subsets[np.bitwise_count(subsets) == subset_size]
        for last_city in range(origin):
            subsets_with_city = layer[layer >> last_city & 1 == 1]
            lengths[subsets_with_city, last_city] = (
                lengths[subsets_with_city ^ 1 << last_city] + inner_distances[:, last_city]
            ).min(axis=1)
    tour = [origin]
    remaining_subset = (1 << origin) - 1
    while remaining_subset:
        totals = lengths[remaining_subset] + distances[:origin, tour[-1]]
        if totals.min() == np.inf:
            return None
        tour.append(int(totals.argmin()))
        remaining_subset ^= 1 << tour[-1]
    return np.roll(tour[::-1], -tour[::-1].index(0))
