"""The interval for a product of independent components."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

from montecount.core.result import Status
from montecount.statistics.component_state import (
    ComponentState,
    CrossCheckedEstimate,
    compute_confirmed_error,
)
from montecount.statistics.config import ACCEPTANCE
from montecount.statistics.intervals import compute_student_quantile
from montecount.statistics.replicates import ReplicateStatistics


@dataclass(frozen=True)
class IntervalEstimate:
    """Natural logarithms of the product of the components that have no exact count."""

    status: Status
    log_count: float
    log_low: float
    log_high: float
    method: str | None = None
    nonconvergence_reason: str = ""

    @property
    def half_width(self) -> float:
        if self.status in ("lower-bound", "unknown"):
            return math.inf
        return max(self.log_count - self.log_low, self.log_high - self.log_count)

    def widen_for_missed_modes(self) -> IntervalEstimate:
        """Return the interval that stands until the final validation is over."""
        reason = "some methods missed modes, so the upper end is doubled until validation ends"
        return replace(
            self, log_high=self.log_high + ACCEPTANCE.provisional_margin, nonconvergence_reason=reason
        )


def select_interval(
    components: Sequence[ComponentState], epsilon: float, delta: float, allows_estimate: bool
) -> IntervalEstimate | None:
    """Return the interval by theorem if it meets `epsilon`, and else the narrowest that is allowed."""
    guaranteed = _compute_guaranteed_interval(components, delta)
    if not allows_estimate or (guaranteed and guaranteed.half_width <= math.log1p(epsilon)):
        return guaranteed
    candidates = filter(None, [guaranteed, _compute_cross_checked_interval(components, delta)])
    return min(candidates, key=lambda interval: interval.half_width, default=None)


def compute_bounds(components: Sequence[ComponentState], delta: float) -> IntervalEstimate:
    """Return bounds by theorem, with a guess between them."""
    log_low = log_guess = 0.0
    engines = []
    for component in components:
        log_bound = component.compute_lower_bound(delta / len(components))
        log_low += log_bound
        if best_set := component.select_best_guess():
            log_guess += min(max(log_bound, best_set.all_replicates.log_mean), component.log_upper_bound)
            engines.append(best_set.method.engine)
        else:
            log_guess += log_bound
            engines.append(component.proving_engine)
    log_high = sum(component.log_upper_bound for component in components)
    if log_low == -math.inf:
        reason = "too few solutions were found to bound the count"
        return IntervalEstimate("unknown", log_low, log_low, log_high, nonconvergence_reason=reason)
    if any(component.requires_complete_method for component in components):
        reason = "samplers cannot confirm this count, and no complete method finished"
    elif all(map(_has_acceptable_set, components)):
        reason = "no second method confirmed the estimate"
    else:
        reason = "the variance of the replicates is too high"
    return IntervalEstimate("lower-bound", log_guess, log_low, log_high, join_engine_names(engines), reason)


def join_engine_names(engines: Iterable[str]) -> str | None:
    return "+".join(dict.fromkeys(filter(None, engines))) or None


def _has_acceptable_set(component: ComponentState) -> bool:
    return any(
        candidate.retained_replicates.has_acceptable_variance and not component.violates_bounds(candidate)
        for candidate in component.usable_sets
    )


def _compute_guaranteed_interval(
    components: Sequence[ComponentState], delta: float
) -> IntervalEstimate | None:
    log_count = log_low = log_high = 0.0
    engines = []
    for component in components:
        replicate_set, low, high = component.select_guaranteed_interval(delta / len(components))
        if replicate_set:
            log_count += min(max(replicate_set.all_replicates.log_mean, low), high)
            engines.append(replicate_set.method.engine)
        else:
            log_count += (low + high) / 2
            engines.append(component.proving_engine)
        log_low += low
        log_high += high
    if log_high - log_low <= ACCEPTANCE.max_guaranteed_width:
        return IntervalEstimate("guaranteed", log_count, log_low, log_high, join_engine_names(engines))
    return None


def _compute_cross_checked_interval(
    components: Sequence[ComponentState], delta: float
) -> IntervalEstimate | None:
    log_count = proven_half_width = 0.0
    primaries: list[ReplicateStatistics] = []
    estimates: list[CrossCheckedEstimate] = []
    engines = []
    for component in components:
        bounded_set, low, high = component.select_guaranteed_interval(delta)
        if not bounded_set and high - low < ACCEPTANCE.negligible_width:
            log_count += (low + high) / 2
            proven_half_width += (high - low) / 2
            engines.append(component.proving_engine)
            continue
        if estimate := component.select_estimate():
            primary = estimate.primary
            estimates.append(estimate)
            engines += [primary.method.engine, estimate.cross_check.method.engine]
        elif (  # In a product, a factor's own theorem replaces its cross-check.
            bounded_set
            and len(components) > 1
            and high - low <= ACCEPTANCE.max_guaranteed_width
            and bounded_set.retained_replicates.size >= ACCEPTANCE.min_cross_check_replicates
        ):
            primary = bounded_set
            engines.append(primary.method.engine)
        else:
            return None
        primaries.append(primary.retained_replicates)
        log_count += primary.retained_replicates.log_mean
    if not primaries or not (
        half_widths := _compute_half_widths(primaries, estimates, delta, proven_half_width)
    ):
        return None
    below, above = half_widths
    log_upper_bound = sum(component.log_upper_bound for component in components)
    log_count = min(log_count, log_upper_bound)
    log_high = min(log_count + above, log_upper_bound)
    return IntervalEstimate("estimate", log_count, log_count - below, log_high, join_engine_names(engines))


def _compute_half_widths(
    primaries: list[ReplicateStatistics],
    estimates: list[CrossCheckedEstimate],
    delta: float,
    proven_half_width: float,
) -> tuple[float, float] | None:
    """Return how far the interval extends below and above, or None if the cross-checks disagree."""
    variance = sum(primary.variance for primary in primaries)
    welch_denominator = sum(primary.variance**2 / (primary.size - 1) for primary in primaries)
    log_ratio = sum(estimate.log_ratio for estimate in estimates)
    cross_check_variance = sum(estimate.cross_check.retained_replicates.variance for estimate in estimates)
    standard_error, ratio_error = math.sqrt(variance), math.sqrt(variance + cross_check_variance)
    confirmed_error = compute_confirmed_error(log_ratio, ratio_error)
    max_ratio = ACCEPTANCE.agreement_errors * ratio_error
    # Estimators err low, so a lower cross-check is tolerated while it still confirms the primary's precision.
    is_too_low = log_ratio < -max_ratio and confirmed_error > standard_error
    reported_error = max(standard_error, confirmed_error)
    if log_ratio > max_ratio or is_too_low or reported_error > ACCEPTANCE.max_standard_error:
        return None
    quantile = compute_student_quantile(delta, variance**2 / welch_denominator)
    half_width = quantile * reported_error + proven_half_width
    if not any(estimate.primary.retained_replicates.is_right_skewed for estimate in estimates):
        return half_width, half_width
    past_cross_check = log_ratio + quantile / 2 * math.sqrt(cross_check_variance)
    return half_width, min(max(half_width, past_cross_check), ACCEPTANCE.max_skew_extension * half_width)
