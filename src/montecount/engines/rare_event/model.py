"""The interface between a problem and the rare-event methods."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from montecount.core.errors import InputError
from montecount.engines.rare_event.distributions import Distribution
from montecount.numerics.arrays import Floats, Longs

_CHUNK_CELLS = 1 << 19  # Points times coordinates.
_MIN_CHUNK_SIZE = 16  # Points.
_MAX_SCORE_MAGNITUDE = 1e150  # Scores are clipped to this, so that their squares are finite.
_MAX_MESSAGE_LENGTH = 200  # Characters.

# Costs, in nominal seconds.
_BATCH_OVERHEAD_COST = 3e-5
_COORDINATE_COST = 1e-8
_POINT_OVERHEAD_COORDINATES = 2  # The fixed cost for each point, expressed in coordinates.


class ScoredBatch(NamedTuple):
    """Scored samples and their cost. They may be bit-packed, so points are retrieved by their indices."""

    scores: Floats
    get_points: Callable[[Longs], np.ndarray]
    cost: float


class RareEventModel(ABC):
    """The quantity exp(log_scale) · P(score(X) ≥ level).

    Attributes
    ----------
    distribution
        The distribution of X.
    level
        The lowest score in the event.
    log_scale
        The natural log of the factor that converts the probability to the result.
    blocks
        If the score is a sum of blocks: a (blocks, size) mask of the coordinates that each block reads.
    is_process_safe
        Whether a copy in another process gives the same scores. A user's function may depend on the state
        of this process.
    """

    distribution: Distribution
    level: float
    log_scale = 0.0
    is_process_safe = False
    blocks: np.ndarray | None = None

    @abstractmethod
    def score(self, points: np.ndarray) -> np.ndarray:
        """Return one number for each row of `points`. Several threads may call this concurrently."""

    def block_scores(self, points: np.ndarray) -> np.ndarray:
        """Return an (N, blocks) array whose rows sum to the scores of `points`. Needed only with `blocks`."""
        raise NotImplementedError

    def compute_scores(self, points: np.ndarray) -> Floats:
        """Return the validated scores of `points` as floats.

        Raises
        ------
        InputError
            If `score` raises, or does not return one real number other than NaN for each row.
        """
        scores = self._call_score(points)
        if np.isnan(scores).any():
            point = points[np.isnan(scores).argmax()].tolist()
            raise InputError(f"score returned NaN for the point {point}"[:_MAX_MESSAGE_LENGTH])
        return scores

    def score_extremes(self, points: np.ndarray) -> Floats:
        """Score `points` of possibly negligible probability, with -inf where `score` is NaN or raises."""
        try:
            with np.errstate(all="ignore"):
                return np.fmax(self._call_score(points), -np.inf)
        except InputError:
            if len(points) <= 1:
                return np.full(len(points), -np.inf)
            return np.concatenate([self.score_extremes(half) for half in np.array_split(points, 2)])

    def _call_score(self, points: np.ndarray) -> Floats:
        read_only_points = points.view()
        read_only_points.flags.writeable = False
        try:
            raw_scores = self.score(read_only_points)
        except Exception as error:
            raise InputError(f"score raised {error!r} on an array of shape {points.shape}") from error
        scores = np.asarray(raw_scores)
        if scores.shape != (len(points),):
            raise InputError(
                f"score must return one value for each row: shape {(len(points),)}, not {scores.shape}"
            )
        if scores.dtype.kind not in "biuf":
            raise InputError(f"score must return real numbers, not {scores.dtype}")
        return np.clip(scores, -_MAX_SCORE_MAGNITUDE, _MAX_SCORE_MAGNITUDE, dtype=float)

    def sample_batch(self, distribution: Distribution, count: int, rng: np.random.Generator) -> ScoredBatch:
        """Sample `count` points from `distribution` with `rng`, and score them."""
        points = distribution.draw(count, rng)
        return ScoredBatch(
            self.compute_scores(points), points.__getitem__, count * self.sample_cost + _BATCH_OVERHEAD_COST
        )

    @property
    def sample_cost(self) -> float:
        """The cost of sampling and scoring one point, in nominal seconds."""
        return _COORDINATE_COST * (_POINT_OVERHEAD_COORDINATES + self.distribution.size)

    @property
    def chunk_size(self) -> int:
        """The number of points to process at once."""
        return max(_MIN_CHUNK_SIZE, _CHUNK_CELLS // self.distribution.size)

    def iterate_chunks(self, count: int) -> Iterator[slice]:
        """Return slices of at most `chunk_size` points that partition `count` points."""
        return (
            slice(start, min(count, start + self.chunk_size)) for start in range(0, count, self.chunk_size)
        )
