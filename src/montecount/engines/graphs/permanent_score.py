"""The permanent as a rare event, for multilevel splitting."""

import math

import numpy as np

from montecount.core.errors import InputError
from montecount.engines.rare_event.distributions import Distribution, Move
from montecount.engines.rare_event.model import RareEventModel
from montecount.numerics.arrays import Floats
from montecount.structures.graph import Graph

_MAX_ROWS = 2000


class _PermutationDistribution(Distribution):
    """A uniform permutation of the columns, with a uniform fraction in [0, 1) added to each entry."""

    def __init__(self, size: int) -> None:
        self.size = size

    def draw(self, count: int, rng: np.random.Generator) -> np.ndarray:
        return rng.random((count, self.size)).argsort(axis=1) + rng.random((count, self.size))

    def log_density(self, points: np.ndarray) -> Floats:
        return np.full(len(points), -math.lgamma(self.size + 1))

    def move(self, points: np.ndarray, step: float, rng: np.random.Generator) -> Move:
        """Swap the columns of two rows, which may be the same row, and resample their fractions."""
        indices = np.arange(len(points))[:, None], rng.integers(0, self.size, (len(points), 2))
        return indices, np.floor(points[indices][:, ::-1]) + rng.random((len(points), 2))


class PermanentScore(RareEventModel):
    """Counts the rows whose fraction is below their selected entry divided by the row's maximum."""

    def __init__(self, graph: Graph, weights: Floats, row_count: int) -> None:
        if row_count > _MAX_ROWS:
            raise InputError(f"method='splitting' supports blocks of up to {_MAX_ROWS} rows, not {row_count}")
        matrix = np.zeros((row_count, row_count + 1))
        matrix[graph.edges[:, 0], graph.edges[:, 1] - row_count] = weights
        row_maxima = matrix.max(axis=1)
        self.distribution = _PermutationDistribution(row_count)
        self.level = row_count
        self.log_scale = math.lgamma(row_count + 1) + float(np.log(row_maxima).sum())
        self._probabilities = matrix / row_maxima[:, None]

    def score(self, points: np.ndarray) -> np.ndarray:
        return (points % 1 < self._probabilities[np.arange(points.shape[1]), points.astype(int)]).sum(axis=1)
