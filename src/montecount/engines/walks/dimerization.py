"""Counting by dimerization: c(a + b) is c(a)·c(b) times the probability that two walks avoid each other.

Short walks are sampled from a complete enumeration. The disjoint pairs are the sample for the next join, and
the two halves of every join are sampled independently, so the product is unbiased (divide-and-conquer SMC).
"""

import math
from dataclasses import dataclass

import numpy as np

from montecount.core.job import Resource, Steps
from montecount.core.method import Estimator, UntunedMethod
from montecount.core.sampler import Particles
from montecount.engines.walks.joining import MAX_LANES, WalkPairs
from montecount.engines.walks.lattice import enumerate_short_walks, sort_by_end_density
from montecount.numerics.arrays import ByteRows

_JOIN_COST = 6e-5  # Seconds of overhead per join.
_STEP_COST = 1.8e-9  # Seconds per step of a sampled walk.
_MAX_SAMPLE_BYTES = 1 << 27
_MAX_TABLE_SITES = 1 << 20
# Longer joins are more expensive, so their sample size falls as a power of the step count.
_REFERENCE_STEP_COUNT = 25
_SAMPLE_SIZE_EXPONENT = 0.3


@dataclass(frozen=True)
class DimerizationEstimator(Estimator):
    step_count: int
    dimension_count: int
    sample_count: int  # The number of halves for a join of `_REFERENCE_STEP_COUNT` steps.

    is_exempt_from_cross_check = True  # All sampled walks have equal weight.

    def run_replicate(self, rng: np.random.Generator) -> Steps[float]:
        return (yield from self.sample_walks(self.step_count, 0, rng))[0]

    def sample_particles(self, size: int, rng: np.random.Generator) -> Steps[Particles]:
        return Particles(*(yield from self.sample_walks(self.step_count, size, rng)))

    def sample_walks(
        self, step_count: int, walk_count: int, rng: np.random.Generator
    ) -> Steps[tuple[float, ByteRows]]:
        """Return a log estimate of the count, and `walk_count` walks that are uniform when weighted by it."""
        segment_count = _count_segments(step_count, self.dimension_count)
        if segment_count == 1:
            walks = sort_by_end_density(step_count, self.dimension_count)
            indices = ((np.arange(walk_count) + rng.random()) * (len(walks) / max(walk_count, 1))).astype(int)
            return math.log(len(walks)), walks.take(indices, axis=0, mode="clip")
        head_length = step_count * (segment_count // 2) // segment_count
        lane_count = min(MAX_LANES, self.sample_count, _MAX_TABLE_SITES // head_length)
        scaled_count = self.sample_count * (_REFERENCE_STEP_COUNT / step_count) ** _SAMPLE_SIZE_EXPONENT
        half_count = lane_count * max(
            1, round(min(scaled_count, _MAX_SAMPLE_BYTES / step_count) / lane_count)
        )
        log_head_count, heads = yield from self.sample_walks(head_length, half_count, rng)
        log_tail_count, tails = yield from self.sample_walks(step_count - head_length, half_count, rng)
        pairs = (
            WalkPairs(heads, tails, self.dimension_count, lane_count, rng)
            if len(heads) and len(tails)
            else None
        )
        cache_miss_factor = 1 + math.sqrt(step_count) / 40  # The hash table outgrows the processor's caches.
        testing_steps = half_count * (step_count * cache_miss_factor + 10)
        copying_steps = walk_count * (step_count / 10 + 10)
        yield _JOIN_COST + _STEP_COST * (testing_steps + copying_steps)
        if not pairs or not pairs.disjoint_count:
            return -math.inf, np.zeros((0, step_count), np.uint8)
        log_count = log_head_count + log_tail_count + math.log(pairs.disjoint_count / pairs.pair_count)
        return log_count, pairs.sample_joined_walks(walk_count, rng)


def _count_segments(step_count: int, dimension_count: int) -> int:
    """Return the number of enumerated short walks needed to form a walk of `step_count` steps."""
    max_segment_length = len(enumerate_short_walks(dimension_count)) - 1
    return max(1, -(-step_count // max_segment_length))


class Dimerization(UntunedMethod):
    engine = "doubling"
    requires_cross_check = False
    resource = Resource.PROCESS
    next_cost_factor = 100  # High, since a larger sample is little better.

    def __init__(self, step_count: int, dimension_count: int) -> None:
        self.step_count = step_count
        self.dimension_count = dimension_count
        segment_count = _count_segments(step_count, dimension_count)
        self._sample_cost = _STEP_COST * step_count * (2 + min(segment_count.bit_length(), 7))
        # Enough for a replicate to pass the variance check, and for the joins' overhead to be small.
        initial_sample_count = max(min(3000, 250 * segment_count), 5 * segment_count)
        self.first_cost_budget = self._sample_cost * initial_sample_count

    def create_estimator(self, cost_budget: float) -> Estimator:
        sample_count = max(2, int(cost_budget / self._sample_cost))
        return DimerizationEstimator(self.step_count, self.dimension_count, sample_count)
