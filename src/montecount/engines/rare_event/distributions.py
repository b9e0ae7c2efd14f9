"""Distributions of vectors with independent coordinates."""

import math
from abc import ABC, abstractmethod
from typing import Any

import numpy as np

from montecount.core.errors import InputError
from montecount.numerics.arrays import Floats

MAX_SIZE = 100_000  # Coordinates.

_ZERO_PROBABILITY_SUBSTITUTE = 1e-300  # Keeps log-odds finite.
# These limits on tuned means preserve the support.
_MIN_TUNED_PROBABILITY = 1e-3
_MIN_TUNED_MEAN_RATIO = 1e-12

Move = tuple[Any, np.ndarray]  # An index into the points that preserves their rows, and the new values there.


class Distribution(ABC):
    """A distribution whose points are the rows of an (N, size) array.

    Attributes
    ----------
    size
        The number of coordinates.
    """

    size: int

    @abstractmethod
    def draw(self, count: int, rng: np.random.Generator) -> np.ndarray:
        """Return `count` independent points as a (count, size) array, using only `rng` for randomness."""

    @abstractmethod
    def log_density(self, points: np.ndarray) -> Floats:
        """Return the natural log of the density or probability of each row of `points`."""

    def move(self, points: np.ndarray, step: float, rng: np.random.Generator) -> Move:
        """Propose a move that is reversible with respect to this distribution.

        The default resamples a few coordinates, which is valid only if they are independent.

        Parameters
        ----------
        points
            The current points, which must not be modified.
        step
            The fraction of each point to resample, in (0, 1].
        rng
            The source of randomness.

        Returns
        -------
        indices, values
            The proposal is `points[indices] = values`. `values` has one row for each point.
        """
        indices = _choose_move_indices(points, step, rng)
        return indices, self.draw(len(points), rng)[indices]


class Family(Distribution):
    """A member of an exponential family, parameterized by its means so that CE and PME can tune it.

    Parameters
    ----------
    means
        The mean of each coordinate.
    """

    means: Floats

    def __init__(self, means: Any) -> None:
        self.means = validate_vector(means, "means")
        self.size = len(self.means)

    @abstractmethod
    def with_means(self, means: Floats) -> Family:
        """Return a member with approximately these `means`, whose support includes that of this member."""

    def sum_statistics(self, points: np.ndarray, weights: Floats) -> Floats:
        """Sum the sufficient statistic of `points`, whose expectation is `means`, with these `weights`."""
        return weights @ points


class Bernoulli(Family):
    """Independent coordinates that are 0 or 1.

    Parameters
    ----------
    means
        The probability of a 1 in each coordinate.

    Raises
    ------
    InputError
        If a probability is outside [0, 1].
    """

    def __init__(self, means: Any) -> None:
        super().__init__(means)
        if len(invalid := self.means[(self.means < 0) | (self.means > 1)]):
            raise InputError(f"probabilities must lie between 0 and 1, not {invalid[0]}")

    def draw(self, count: int, rng: np.random.Generator) -> np.ndarray:
        # Use int64, because a score's arithmetic on Booleans or bytes would silently overflow.
        return (rng.random((count, self.size)) < self.means).astype(np.int64)

    def log_density(self, points: np.ndarray) -> Floats:
        log_zero_probabilities, log_odds = compute_logit_terms(self)
        return points @ log_odds + log_zero_probabilities.sum()

    def with_means(self, means: Floats) -> Bernoulli:
        min_means = np.minimum(self.means, _MIN_TUNED_PROBABILITY)
        max_means = np.maximum(self.means, 1 - _MIN_TUNED_PROBABILITY)
        is_constant = self.means % 1 == 0
        return Bernoulli(np.where(is_constant, self.means, np.clip(means, min_means, max_means)))

    def move(self, points: np.ndarray, step: float, rng: np.random.Generator) -> Move:
        """Flip coordinates by the Metropolis rule, which changes more of them than resampling does."""
        rows, columns = _choose_move_indices(points, step, rng)
        values, means = points[rows, columns], self.means[columns]
        value_probabilities = np.where(values, means, 1 - means)
        is_flipped = rng.random(values.shape) * value_probabilities < 1 - value_probabilities
        return (rows, columns), values ^ is_flipped


class Exponential(Family):
    """Independent exponential coordinates.

    Parameters
    ----------
    means
        The mean of each coordinate, which is the inverse of its rate.

    Raises
    ------
    InputError
        If a mean is not positive.
    """

    def __init__(self, means: Any) -> None:
        super().__init__(means)
        if (self.means <= 0).any():
            raise InputError(f"means of exponentials must be positive, not {self.means.min()}")

    def draw(self, count: int, rng: np.random.Generator) -> np.ndarray:
        return rng.standard_exponential((count, self.size)) * self.means

    def log_density(self, points: np.ndarray) -> Floats:
        return -points @ (1 / self.means) - np.log(self.means).sum()

    def with_means(self, means: Floats) -> Exponential:
        return Exponential(np.maximum(means, _MIN_TUNED_MEAN_RATIO * self.means))

    def move(self, points: np.ndarray, step: float, rng: np.random.Generator) -> Move:
        """Treat each coordinate as the squared norm of two normals, and apply `Normal.move` to those."""
        radial, tangential = rng.standard_normal((2, *points.shape)) * np.sqrt(step * self.means / 2)
        return slice(None), (np.sqrt((1 - step) * points) + radial) ** 2 + tangential**2


class Normal(Family):
    """Independent normal coordinates.

    Parameters
    ----------
    means
        The mean of each coordinate.
    deviations
        One standard deviation for all coordinates, or one for each.

    Raises
    ------
    InputError
        If a standard deviation is not positive.
    """

    def __init__(self, means: Any, deviations: Any = 1.0) -> None:
        super().__init__(means)
        self.deviations = validate_vector(deviations, "deviations", self.size)
        if (self.deviations <= 0).any():
            raise InputError(f"deviations must be positive, not {self.deviations.min()}")

    def draw(self, count: int, rng: np.random.Generator) -> np.ndarray:
        return rng.standard_normal((count, self.size)) * self.deviations + self.means

    def log_density(self, points: np.ndarray) -> Floats:
        squared_norms = (((points - self.means) / self.deviations) ** 2).sum(axis=1)
        return -squared_norms / 2 - np.log(math.sqrt(2 * math.pi) * self.deviations).sum()

    def with_means(self, means: Floats) -> Normal:
        return Normal(means, self.deviations)

    def move(self, points: np.ndarray, step: float, rng: np.random.Generator) -> Move:
        """Propose a preconditioned Crank-Nicolson move."""
        noise = rng.standard_normal(points.shape) * math.sqrt(step) * self.deviations
        return slice(None), self.means + math.sqrt(1 - step) * (points - self.means) + noise


class Uniform(Distribution):
    """The uniform distribution on a box.

    Parameters
    ----------
    lower, upper
        The bounds of each coordinate. One of the two may be a single number.

    Raises
    ------
    InputError
        If `lower` is not below `upper` in every coordinate.
    """

    def __init__(self, lower: Any, upper: Any) -> None:
        self.size = max(len(validate_vector(lower, "lower")), len(validate_vector(upper, "upper")))
        self.lower = validate_vector(lower, "lower", self.size)
        self.upper = validate_vector(upper, "upper", self.size)
        if (is_empty := self.lower >= self.upper).any():
            index = is_empty.argmax()
            raise InputError(
                f"lower must be below upper in every coordinate, but at index {index} "
                f"lower={self.lower[index]} and upper={self.upper[index]}"
            )
        self._log_volume = compute_log_volume(self)

    def draw(self, count: int, rng: np.random.Generator) -> np.ndarray:
        return self.lower + rng.random((count, self.size)) * (self.upper - self.lower)

    def log_density(self, points: np.ndarray) -> Floats:
        is_inside = ((self.lower <= points) & (points <= self.upper)).all(axis=1)
        return np.where(is_inside, -self._log_volume, -math.inf)

    def move(self, points: np.ndarray, step: float, rng: np.random.Generator) -> Move:
        """Propose a random-walk step with periodic boundaries."""
        widths = self.upper - self.lower
        offsets = points - self.lower + (rng.random(points.shape) - 0.5) * math.sqrt(step) * widths
        return slice(None), self.lower + offsets % widths


def compute_log_volume(box: Uniform) -> float:
    return float(np.log(box.upper - box.lower).sum())


def compute_logit_terms(distribution: Bernoulli) -> tuple[Floats, Floats]:
    """Return each coordinate's log probability of a 0, and its log-odds of a 1."""
    probabilities = np.array([1 - distribution.means, distribution.means])
    log_zero, log_one = np.log(np.where(probabilities > 0, probabilities, _ZERO_PROBABILITY_SUBSTITUTE))
    return log_zero, log_one - log_zero


def _choose_move_indices(
    points: np.ndarray, step: float, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Return the row and column indices of about a fraction `step` of each point's coordinates."""
    row_count, size = points.shape
    column_count = math.ceil((1.5 - rng.random()) * step * size)  # Random, so that flips conserve no parity.
    return np.arange(row_count)[:, None], rng.integers(0, size, (row_count, column_count))


def validate_vector(values: Any, name: str, size: int | None = None) -> Floats:
    """Return the parameter `name` as finite floats. With `size`, broadcast a single number to that length."""
    try:
        vector = np.array(values, float, ndmin=1)
    except TypeError, ValueError:
        raise InputError(f"{name} must be numbers") from None
    if vector.ndim != 1 or not 0 < len(vector) <= MAX_SIZE or not np.isfinite(vector).all():
        raise InputError(f"{name} must be a list of 1 to {MAX_SIZE} finite numbers")
    if size is not None and len(vector) not in (1, size):
        raise InputError(f"{name} must have {size} entries, not {len(vector)}")
    return vector if size is None else np.resize(vector, size)
