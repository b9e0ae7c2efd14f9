"""Which replicate sets grow: the cheapest primary estimator, its cheapest cross-check, and any outlier."""

import math
from typing import NamedTuple

from montecount.portfolio.config import SCHEDULING
from montecount.portfolio.forecasts import estimate_log_variance, estimate_replicate_cost
from montecount.statistics.component_state import ComponentState, CrossCheckedEstimate
from montecount.statistics.config import ACCEPTANCE
from montecount.statistics.replicate_set import ReplicateSet


class ReplicateAllocation(NamedTuple):
    replicate_set: ReplicateSet
    max_count: int
    budget_share: float  # Relative to the other allocations of the round.


class VarianceTarget(NamedTuple):
    total_variance: float  # Of the logarithm of the whole count.
    component_share: float
    requires_guarantee: bool


def allocate_replicates(
    state: ComponentState, target: VarianceTarget, is_validating: bool = False
) -> tuple[list[ReplicateAllocation], ReplicateSet | None]:
    """Return the allocations, and the set that is expected to give the answer.

    `is_validating` says that an estimate would have to wait for pilots or for the mode search.
    """
    log_lower_bound, estimate = state.heuristic_lower_bound, state.select_estimate()
    log_variances = {
        candidate: estimate_log_variance(candidate, log_lower_bound)
        for candidate in state.usable_sets
        if _is_promising(state, candidate, log_lower_bound, target.requires_guarantee)
    }
    target_variance = _compute_next_variance(target, estimate)
    missing_counts = {}
    for candidate in filter(state.can_be_primary, log_variances):
        if candidate.has_variance_bound and (target.requires_guarantee or not estimate):
            min_count, variance = 1, SCHEDULING.guarantee_cost_factor * candidate.relative_variance_bound
        else:
            min_count, variance = ACCEPTANCE.min_replicates, log_variances[candidate]
        missing_counts[candidate] = _count_missing_replicates(candidate, target_variance, min_count, variance)
    allocations = [] if target.requires_guarantee else _allocate_outlier_retests(state)
    if (primary := _select_cheapest(missing_counts)) is None:
        return allocations, None

    cross_check, cross_check_count = None, 0
    if not target.requires_guarantee:
        cross_check_variance = max(
            ACCEPTANCE.cross_check_variance * target.component_share,
            SCHEDULING.cross_check_variance_ratio * target_variance,
        )
        candidates = {
            key: value for key, value in log_variances.items() if state.can_cross_check(key, primary)
        }
        cross_check, cross_check_count = _select_cross_check(
            candidates, cross_check_variance, primary, is_validating
        )
    if cross_check and cross_check_count > 0:
        allocations.append(ReplicateAllocation(cross_check, cross_check_count, 1.0))

    if missing_counts[primary] > 0:
        is_precise = target_variance < SCHEDULING.precise_target_variance
        if estimate and is_precise and not (allocations or primary.has_variance_bound):
            allocations.append(_allocate_cross_check_share(estimate, primary))
        allocations.append(ReplicateAllocation(primary, missing_counts[primary], 1.0))
    elif not allocations and not is_validating:
        allocations = _allocate_after_stall(primary, cross_check, estimate, target_variance)
    return allocations, primary


def _compute_next_variance(target: VarianceTarget, estimate: CrossCheckedEstimate | None) -> float:
    """Return a target one step past the present precision, so that a rough answer comes early."""
    if estimate:
        next_step = estimate.primary.retained_replicates.variance / SCHEDULING.target_variance_step
    else:
        next_step = SCHEDULING.first_target_variance * target.component_share
    return max(target.total_variance * target.component_share, next_step)


def _is_promising(
    state: ComponentState, replicate_set: ReplicateSet, log_lower_bound: float, requires_guarantee: bool
) -> bool:
    max_bound = (
        SCHEDULING.max_required_variance_bound if requires_guarantee else SCHEDULING.max_variance_bound
    )
    if replicate_set.relative_variance_bound < max_bound:
        return True
    if requires_guarantee or not state.is_admissible(replicate_set):
        return False
    log_variance, size = (
        estimate_log_variance(replicate_set, log_lower_bound),
        replicate_set.all_replicates.size,
    )
    if replicate_set.is_final and size < _get_final_replicate_limit(replicate_set, log_lower_bound):
        return log_variance < SCHEDULING.max_final_log_variance
    limit = SCHEDULING.base_promising_log_variance + size / ACCEPTANCE.relative_variance_scale
    return log_variance < min(ACCEPTANCE.max_relative_variance, limit) and not state.violates_bounds(
        replicate_set
    )


def _get_final_replicate_limit(replicate_set: ReplicateSet, log_lower_bound: float) -> int:
    """Return how long a method's final estimator is sampled, in case its failure is sampling noise."""
    replicates = replicate_set.all_replicates
    if not log_lower_bound - replicates.log_mean < SCHEDULING.max_final_shortfall:
        return SCHEDULING.final_replicates_far_below
    factor = SCHEDULING.final_low_variance_factor if replicates.has_acceptable_variance else 1
    return SCHEDULING.max_retest_replicates * factor


def _count_missing_replicates(
    replicate_set: ReplicateSet, target_variance: float, min_count: int, relative_variance: float
) -> int:
    """Return the further replicates needed to pass the variance check and to reach `target_variance`."""
    for_precision = SCHEDULING.allocation_margin * relative_variance / target_variance
    for_precision += ACCEPTANCE.unseen_padding / math.sqrt(target_variance)
    for_variance_check = ACCEPTANCE.relative_variance_scale * (
        relative_variance - SCHEDULING.planned_relative_variance
    )
    return (
        math.ceil(max(min_count, for_precision, for_variance_check)) - replicate_set.retained_replicates.size
    )


def _select_cheapest(missing_counts: dict[ReplicateSet, int]) -> ReplicateSet | None:
    def compute_cost(replicate_set: ReplicateSet) -> float:
        return max(missing_counts[replicate_set], 1) * estimate_replicate_cost(replicate_set)

    return min(missing_counts, key=compute_cost, default=None)


def _select_cross_check(
    log_variances: dict[ReplicateSet, float],
    target_variance: float,
    primary: ReplicateSet,
    is_validating: bool,
) -> tuple[ReplicateSet | None, int]:
    """Return the cheapest of the candidates in `log_variances`, and the replicates that it still needs."""
    missing_counts = {
        candidate: _count_missing_replicates(
            candidate, target_variance, ACCEPTANCE.min_cross_check_replicates, variance
        )
        for candidate, variance in log_variances.items()
    }
    if (cross_check := _select_cheapest(missing_counts)) is None:
        return None, 0
    if is_validating and missing_counts[cross_check] <= 0:  # Another engine's agreement would end the wait.
        others = {
            key: count for key, count in missing_counts.items() if key.method.engine != primary.method.engine
        }
        cross_check = _select_cheapest(others) or cross_check
    return cross_check, missing_counts[cross_check]


def _allocate_cross_check_share(
    estimate: CrossCheckedEstimate, next_primary: ReplicateSet
) -> ReplicateAllocation:
    cross_check = estimate.cross_check if estimate.primary is next_primary else estimate.primary
    share = 1.0 if estimate.is_limited_by_cross_check else SCHEDULING.min_cross_check_share
    return ReplicateAllocation(cross_check, cross_check.all_replicates.size, share)


def _allocate_after_stall(
    primary: ReplicateSet,
    cross_check: ReplicateSet | None,
    estimate: CrossCheckedEstimate | None,
    target_variance: float,
) -> list[ReplicateAllocation]:
    """Grow sets that are as precise as planned, although the interval is still missing or too wide."""
    growing = list(filter(None, [cross_check, estimate.cross_check if estimate else None]))
    replicates = primary.retained_replicates
    is_imprecise = cross_check and replicates.variance > min(
        target_variance, cross_check.retained_replicates.variance
    )
    if primary.has_variance_bound or is_imprecise or replicates.is_right_skewed:
        growing.append(primary)
    return [
        ReplicateAllocation(member, 1 + member.all_replicates.size // SCHEDULING.stalled_growth_divisor, 1.0)
        for member in growing
    ]


def _allocate_outlier_retests(state: ComponentState) -> list[ReplicateAllocation]:
    """Grow each small set whose heuristic bound exceeds the best acceptable mean, which may be noise."""
    ranked = list(filter(state.is_admissible, state.usable_sets))
    ranked.sort(key=lambda candidate: candidate.all_replicates.heuristic_lower_bound, reverse=True)
    allocations = []
    for candidate in ranked[: SCHEDULING.retest_set_count]:
        replicates = candidate.all_replicates
        others = (other.all_replicates for other in ranked if other is not candidate)
        best = next((other for other in others if other.has_acceptable_variance), None)
        max_size = (
            ACCEPTANCE.min_replicates
            if replicates.has_acceptable_variance
            else SCHEDULING.max_retest_replicates
        )
        if best and replicates.heuristic_lower_bound > best.log_mean and replicates.size < max_size:
            count = max(2 * ACCEPTANCE.screening_replicates, replicates.size // 2)
            allocations.append(ReplicateAllocation(candidate, count, SCHEDULING.retest_share))
    return allocations
