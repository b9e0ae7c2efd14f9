"""The tour distribution of CE and PME: a Markov chain over the cities that never revisits one."""

import numpy as np

from montecount.engines.rare_event.distributions import Family
from montecount.jit.decorators import kernel
from montecount.numerics.arrays import FloatRows, Floats, LongRows, Words
from montecount.numerics.random import sample_uniform, seed_generator

_MIN_TRANSITION_MASS = 0.02  # Divided by size², the lower bound of a transition probability.


class TourDistribution(Family):
    """A distribution of tours from city 0. `means` is the matrix of transition probabilities."""

    def __init__(self, means: FloatRows) -> None:
        self.means, self.size = means, len(means)

    def with_means(self, means: Floats) -> TourDistribution:
        return TourDistribution(np.maximum(means, _MIN_TRANSITION_MASS / self.size**2))

    def sum_statistics(self, points: np.ndarray, weights: Floats) -> Floats:
        edge_indices = (points * self.size + np.roll(points, -1, axis=1)).astype(int).ravel()
        return np.bincount(edge_indices, np.repeat(weights, self.size), self.size**2).reshape(self.size, -1)

    def draw(self, count: int, rng: np.random.Generator) -> np.ndarray:
        tours = np.tile(np.arange(self.size), (count, 1))
        _sample_tours(self.means, tours, seed_generator(rng))
        return tours

    def log_density(self, points: np.ndarray) -> Floats:
        tours = points.astype(int)
        log_densities = np.zeros(len(points))
        for step in range(1, self.size):
            probabilities = self.means[tours[:, step - 1, None], tours[:, step:]]
            log_densities += np.log(probabilities[:, 0] / probabilities.sum(axis=1))
        return log_densities


@kernel
def _sample_tours(probabilities: FloatRows, tours: LongRows, rng_state: Words) -> None:
    """Permute each row of `tours` in place. At each step, the rest of the row holds the unvisited cities."""
    for tour in tours:
        for step in range(1, len(tour)):
            row = probabilities[tour[step - 1]]
            total = 0.0
            for index in range(step, len(tour)):
                total += row[np.uint32(tour[index])]
            selected_index = step
            remaining_mass = total * sample_uniform(rng_state) - row[tour[step]]
            while remaining_mass > 0 and selected_index < len(tour) - 1:
                selected_index += 1
                remaining_mass -= row[np.uint32(tour[selected_index])]
            tour[step], tour[selected_index] = tour[selected_index], tour[step]
