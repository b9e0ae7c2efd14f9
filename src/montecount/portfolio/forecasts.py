"""Predictions from a set's replicates so far, by which time is allocated."""

import math

from montecount.portfolio.config import SCHEDULING
from montecount.statistics.config import ACCEPTANCE
from montecount.statistics.replicate_set import ReplicateSet

_MIN_LOG_VARIANCE, _MAX_LOG_VARIANCE = 1e-6, 1e9  # They keep ratios of forecasts finite.


def estimate_replicate_cost(replicate_set: ReplicateSet) -> float:
    if size := replicate_set.all_replicates.size:
        cost = replicate_set.total_cost / size
    else:
        cost = replicate_set.forecast[1] if replicate_set.forecast else 0.0
    return max(cost, SCHEDULING.min_replicate_cost)


def estimate_log_variance(replicate_set: ReplicateSet, log_lower_bound: float) -> float:
    """Return roughly the variance of one replicate's logarithm.

    The mean of the logarithm lags the true log-count by half of that, so a shortfall from `log_lower_bound`
    reveals a variance that the replicates themselves do not show.
    """
    replicates = replicate_set.all_replicates
    is_small_sample = replicates.size < ACCEPTANCE.min_replicates
    if replicate_set.forecast and is_small_sample:
        return min(replicate_set.relative_variance_bound, _MAX_LOG_VARIANCE)
    nonzero_logs = replicates.log_values[replicates.log_values > -math.inf]
    if not len(nonzero_logs):
        return math.inf
    variance = replicates.relative_variance
    if is_small_sample or not replicates.has_acceptable_variance:
        variance_from_zeros = replicates.size / len(nonzero_logs) - 1
        variance = max(
            variance, float(nonzero_logs.var()) * SCHEDULING.log_variance_padding, variance_from_zeros
        )
    return max(variance, 2 * (log_lower_bound - float(nonzero_logs.mean())), _MIN_LOG_VARIANCE)
