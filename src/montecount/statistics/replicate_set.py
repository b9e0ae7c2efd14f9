"""The replicates of one frozen estimator, and the bounds that they prove."""

import math
from array import array
from functools import cached_property

import numpy as np

from montecount.core.method import Estimator, Method
from montecount.statistics.config import ACCEPTANCE
from montecount.statistics.intervals import compute_betting_lower_bound, compute_catoni_interval
from montecount.statistics.replicates import ReplicateStatistics

_MAX_LOG_VARIANCE_BOUND = 300  # Keeps the exponential finite.


class ReplicateSet:
    """A growing set of replicates.

    Parameters
    ----------
    rank
        Counts from 1, among the component's sets with a variance bound or among those without. It sets the
        share of delta that the bounds get.
    forecast
        A rough log-count and the cost of a replicate. With one, no replicates are spent on screening.
    representative
        The estimator that is compared for shared failure modes. It is an earlier one of the same method while
        `estimator` has not been restored from a checkpoint.
    """

    def __init__(
        self,
        method: Method,
        estimator: Estimator,
        rank: int,
        forecast: tuple[float, float] | None,
        representative: Estimator,
    ) -> None:
        self.method = method
        self.estimator = estimator
        self.representative = representative
        self.forecast = forecast
        self.screening_count = 0 if forecast else ACCEPTANCE.screening_replicates
        self.scheduled_count = 0  # Replicates so far, those under way included.
        self.total_cost = 0.0
        self.seconds = 0.0
        self.accrued_budget = 0.0
        self.is_final = False  # Its method has no better estimator to offer.
        self.misses_modes = False  # It ignores a known mode, so it gives only a lower bound.
        self.stop_reason: str | None = None  # Why its estimator aborted.
        self._rank = rank
        self._log_values = array("d")
        self._bounds_by_delta: dict[float, tuple[float, float]] = {}

    def add_replicates(self, log_values: list[float], cost: float) -> None:
        self._log_values.extend(log_values)
        for cached_name in ("all_replicates", "retained_replicates"):
            vars(self).pop(cached_name, None)
        self.total_cost += cost
        self._bounds_by_delta.clear()

    @cached_property
    def all_replicates(self) -> ReplicateStatistics:
        return ReplicateStatistics(np.array(self._log_values))

    @cached_property
    def retained_replicates(self) -> ReplicateStatistics:
        """Those after screening. Only they enter an estimate."""
        return ReplicateStatistics(self.all_replicates.log_values[self.screening_count :])

    @property
    def is_screened(self) -> bool:
        return self.all_replicates.size >= self.screening_count

    @property
    def is_usable(self) -> bool:
        return self.is_screened and not self.stop_reason

    def shares_failure_mode(self, other: ReplicateSet) -> bool:
        return self.representative.representative.shares_failure_mode(other.representative.representative)

    @property
    def has_variance_bound(self) -> bool:
        """Whether a theorem bounds the variance of a replicate."""
        return self.estimator.log_variance_to_mean_bound is not None

    @property
    def relative_variance_bound(self) -> float:
        """The theorem's bound on the relative variance, at the present estimate of the count."""
        if (log_ratio := self.estimator.log_variance_to_mean_bound) is None:
            return math.inf
        log_count = self.all_replicates.log_mean
        if self.forecast and self.all_replicates.size < ACCEPTANCE.screening_replicates:
            log_count = self.forecast[0]
        return math.exp(min(log_ratio - log_count, _MAX_LOG_VARIANCE_BOUND))

    def compute_bounds(self, delta: float) -> tuple[float, float]:
        """Return log bounds by theorem. Those of all a component's sets hold together but for `delta`."""
        if delta not in self._bounds_by_delta:
            self._bounds_by_delta[delta] = self._compute_bounds(delta / (self._rank * (self._rank + 1)))
        return self._bounds_by_delta[delta]

    def _compute_bounds(self, delta: float) -> tuple[float, float]:
        log_values, log_ratio = self.all_replicates.log_values, self.estimator.log_variance_to_mean_bound
        if not len(log_values) or not self.estimator.is_unbiased:
            return -math.inf, math.inf
        if log_ratio is None:
            return compute_betting_lower_bound(log_values, 1 / delta), math.inf
        return compute_catoni_interval(log_values, log_ratio, delta)
