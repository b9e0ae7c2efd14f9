"""Statistics of independent replicates, given as logarithms."""

import math
from functools import cached_property

import numpy as np

from montecount.numerics.arrays import Floats
from montecount.numerics.logspace import compute_log_mean
from montecount.statistics.config import ACCEPTANCE
from montecount.statistics.intervals import compute_betting_lower_bound


class ReplicateStatistics:
    """The mean, variance and skewness of a fixed set of replicates. Means are linear, zeros included."""

    def __init__(self, log_values: Floats) -> None:
        self.log_values = log_values
        self.size = len(log_values)
        self.log_mean = float(compute_log_mean(log_values)) if self.size else -math.inf

    @cached_property
    def relative_variance(self) -> float:
        """The variance of one replicate over the squared mean."""
        if self.size < 2 or self.log_mean == -math.inf:
            return math.inf
        return float(np.exp(self.log_values - self.log_mean).var(ddof=1))

    @property
    def variance(self) -> float:
        """The padded variance of `log_mean`."""
        size = max(self.size, 1)
        padded = self.relative_variance * (1 + ACCEPTANCE.stopping_padding / math.sqrt(size))
        return padded / size + (ACCEPTANCE.unseen_padding / size) ** 2

    @property
    def unpadded_standard_error(self) -> float:
        return math.sqrt(self.relative_variance / max(self.size, 1))

    @property
    def has_acceptable_variance(self) -> bool:
        limit = ACCEPTANCE.base_relative_variance + self.size / ACCEPTANCE.relative_variance_scale
        return self.relative_variance <= min(ACCEPTANCE.max_relative_variance, limit)

    @property
    def can_cross_check(self) -> bool:
        """Whether there are enough replicates, with an acceptable variance, to check another mean."""
        return self.size >= ACCEPTANCE.min_cross_check_replicates and self.has_acceptable_variance

    @cached_property
    def is_right_skewed(self) -> bool:
        """Whether the skewness suggests that larger replicates are yet to come."""
        if not 0 < self.relative_variance < math.inf:
            return False
        third_moment = float((np.expm1(self.log_values - self.log_mean) ** 3).mean())
        limit = max(ACCEPTANCE.min_skewness, ACCEPTANCE.skewness_slope * math.sqrt(self.size))
        return third_moment / self.relative_variance**1.5 > limit

    @cached_property
    def heuristic_lower_bound(self) -> float:
        """A log-count that the true one probably exceeds. It can reject an estimate, and proves nothing."""
        betting_bound = compute_betting_lower_bound(self.log_values, ACCEPTANCE.heuristic_bound_odds)
        if not self.can_cross_check:
            return betting_bound
        return max(
            self.log_mean - ACCEPTANCE.heuristic_bound_errors * math.sqrt(self.variance), betting_bound
        )
