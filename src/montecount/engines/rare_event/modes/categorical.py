"""The latent space of a user's independent coordinates that each take a few values, in one-hot encoding."""

import numpy as np

from montecount.engines.rare_event.distributions import Distribution, Family
from montecount.engines.rare_event.model import RareEventModel
from montecount.engines.rare_event.modes.spaces import LatentSpace, shrink_estimates, stabilize_variance
from montecount.numerics.arrays import Floats

MAX_VALUE_COUNT = 12  # Of a coordinate. With more, the values are treated as ordinal.


class _OneHot(Family):
    def __init__(self, probabilities: np.ndarray) -> None:
        self.probabilities = probabilities / probabilities.sum(axis=1, keepdims=True)
        self.log_probabilities = np.log(np.maximum(self.probabilities, 1e-300)).ravel()
        super().__init__(self.probabilities.ravel())

    def draw(self, count: int, rng: np.random.Generator) -> np.ndarray:
        return _sample_one_hot(self.probabilities, count, rng)

    def log_density(self, points: np.ndarray) -> Floats:
        return points @ self.log_probabilities

    def with_means(self, means: Floats) -> _OneHot:
        return _OneHot(means.reshape(self.probabilities.shape))


def _sample_one_hot(weights: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
    """`weights` has the shape (size, values), or (count, size, values)."""
    totals = weights.cumsum(axis=-1)
    size, value_count = weights.shape[-2:]
    indices = (rng.random((count, size, 1)) * totals[..., -1:] >= totals[..., :-1]).sum(axis=-1)
    return np.eye(value_count, dtype=np.int8)[indices].reshape(count, size * value_count)


class CategoricalSpace(LatentSpace):
    """`values` and `probabilities` have one row for each coordinate, padded with zero probabilities."""

    max_step = 1.0
    nominal: _OneHot

    def __init__(self, model: RareEventModel, values: np.ndarray, probabilities: np.ndarray) -> None:
        super().__init__(model)
        self._values, self.nominal = values, _OneHot(probabilities)
        self.min_step, self.cell_cost = 0.5 / self.size, 3e-8 + 6e-9 * values.shape[1]

    def _split_coordinates(self, points: np.ndarray) -> np.ndarray:
        return points.reshape(len(points), *self._values.shape)

    def map_to_inputs(self, points: np.ndarray) -> np.ndarray:
        return self._values[np.arange(self.size), self._split_coordinates(points).argmax(axis=2)]

    def propose_move(
        self, points: np.ndarray, steps: Floats, kind: int, rng: np.random.Generator
    ) -> np.ndarray:
        """Kind 0 resamples a subset. Kind 1 exchanges the values of two coordinates."""
        proposed = self._split_coordinates(points).copy()
        if kind == 0:
            rows, columns = np.nonzero(rng.random((len(points), self.size)) < steps[:, None])
            resampled = _sample_one_hot(self.nominal.probabilities[columns], 1, rng)
            proposed[rows, columns] = resampled.reshape(len(rows), self._values.shape[1])
            return proposed.reshape(points.shape)
        rows, (first, second) = np.arange(len(points)), rng.integers(self.size, size=(2, len(points)))
        proposed[rows, first], proposed[rows, second] = proposed[rows, second], proposed[rows, first]
        proposed = proposed.reshape(points.shape)
        is_accepted = self.nominal.log_density(points - proposed) <= rng.standard_exponential(len(rows))
        return np.where(is_accepted[:, None], proposed, points)

    def _sample_tilted(
        self, is_tilted: np.ndarray, shifts: np.ndarray, rng: np.random.Generator
    ) -> np.ndarray:
        # Each row is tilted toward the high values, the low values, or randomly chosen values.
        count, value_count = len(is_tilted), self._values.shape[1]
        is_ordered = rng.random((count, 1, 1)) < 0.5
        preferences = np.where(
            is_ordered, np.linspace(-1, 1, value_count), rng.normal(size=(count, 1, value_count))
        )
        probabilities = self.nominal.probabilities
        tilted = probabilities ** rng.uniform(0.01, 0.9, (count, 1, 1)) * np.exp(
            6 * shifts[..., None] * preferences
        )
        return _sample_one_hot(np.where(is_tilted[..., None], tilted, probabilities), count, rng)

    def fit_components(self, points: np.ndarray, weights: Floats, sample_size: float) -> list[Distribution]:
        nominal_means = self.nominal.means
        angles = stabilize_variance(nominal_means)
        shifts = (stabilize_variance(weights @ points) - angles).reshape(self._values.shape)
        shifts = np.transpose([shrink_estimates(column, sample_size**-0.5) for column in shifts.T]).ravel()
        means = np.sin(np.clip(angles + shifts, 0, np.pi) / 2) ** 2 * (nominal_means > 0)
        return [
            self.nominal.with_means(fraction * means + (1 - fraction) * nominal_means)
            for fraction in (0.99, 0.9)
        ]

    def compute_statistics(self, points: np.ndarray) -> list[np.ndarray]:
        return [points.astype(float)]

    def compute_coefficients(self, component: Distribution) -> tuple[list[Floats], float]:
        assert isinstance(component, _OneHot)
        return [component.log_probabilities - self.nominal.log_probabilities], 0.0

    def compute_shifts(self, component: Distribution) -> Floats:
        assert isinstance(component, _OneHot)
        shifts = stabilize_variance(component.probabilities) - stabilize_variance(self.nominal.probabilities)
        return abs(shifts).max(axis=1)
