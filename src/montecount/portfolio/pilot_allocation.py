"""How a round's budget is divided among a component's pilot runs."""

import math
from collections import Counter

from montecount.portfolio.config import SCHEDULING
from montecount.portfolio.pilot_schedule import PilotSchedule
from montecount.statistics.component_state import ComponentState
from montecount.statistics.replicate_set import ReplicateSet


def compute_pilot_fraction(has_estimate: bool, has_allocations: bool, is_validating: bool) -> float:
    """Return the fraction of a round that goes to pilots. The rest goes to replicates."""
    if is_validating and not has_allocations:
        return SCHEDULING.pilot_fraction_while_validating
    if has_estimate:
        return SCHEDULING.pilot_fraction_with_estimate
    return SCHEDULING.pilot_fraction_with_replicates if has_allocations else 1.0


def compute_pilot_priorities(
    schedules: list[PilotSchedule], state: ComponentState, primary: ReplicateSet | None, is_validating: bool
) -> dict[PilotSchedule, float]:
    """Return a relative share for each unfinished schedule: the inverse square of its forecast cost."""
    log_lower_bound = state.heuristic_lower_bound
    costs = {
        schedule: schedule.forecast_cost(log_lower_bound)
        for schedule in schedules
        if not schedule.is_finished
    }
    max_cost = max(costs.values(), default=0.0)
    needs_cross_check = (
        primary and not primary.has_variance_bound and (is_validating or not state.select_estimate())
    )
    for schedule in costs:
        is_redundant = primary and needs_cross_check and _duplicates_primary(schedule, primary, is_validating)
        if is_redundant or _is_ruled_out(schedule, state):
            costs[schedule] = max_cost
    min_cost = min(costs.values(), default=0.0)
    priorities = {}
    for schedule, cost in costs.items():
        if not primary and schedule.method.engine == state.requested_engine:
            priorities[schedule] = SCHEDULING.requested_pilot_priority
        else:
            priorities[schedule] = max(SCHEDULING.min_pilot_priority, (min_cost / cost) ** 2)
    return priorities


def _duplicates_primary(schedule: PilotSchedule, primary: ReplicateSet, is_validating: bool) -> bool:
    """Return True if a better estimator from `schedule` would not be the cross-check that is missing."""
    if is_validating and schedule.method.engine == primary.method.engine:
        return True
    return bool(schedule.replicate_sets) and schedule.replicate_sets[-1].shares_failure_mode(primary)


def _is_ruled_out(schedule: PilotSchedule, state: ComponentState) -> bool:
    """Return True if the mode search has ruled out the method's next estimator as well as its last."""
    if not schedule.replicate_sets or state.is_admissible(schedule.replicate_sets[-1]):
        return False
    return state.requires_complete_method or schedule.misses_modes


def fund_exact_methods(
    schedules: list[PilotSchedule], budget: float, variance_share: float, exact_counts: Counter[str | None]
) -> float:
    """Give part of `budget` to the exact methods if the component is one of many, and return that part.

    `exact_counts` has the number of components that each method has counted exactly.
    """
    exact = [schedule for schedule in schedules if schedule.method.is_exact_only and not schedule.is_finished]
    if not exact:
        return 0.0
    exact_budget = (
        SCHEDULING.exact_fraction * budget * (1 - variance_share) ** SCHEDULING.exact_fraction_exponent
    )
    weights = [
        (1 + exact_counts[schedule.method.name]) ** SCHEDULING.exact_success_exponent
        / schedule.forecast_cost(-math.inf)
        for schedule in exact
    ]
    for schedule, weight in zip(exact, weights, strict=True):
        schedule.accrued_budget += exact_budget * weight / sum(weights)
    return exact_budget
