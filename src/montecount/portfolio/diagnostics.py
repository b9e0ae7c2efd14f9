"""What each method did on a component, for `Result.details` and the convergence plot."""

import math

from montecount.core.details import MethodDetails, TracePoint
lazy from montecount.portfolio.component import ComponentPortfolio
lazy from montecount.portfolio.pilot_schedule import PilotSchedule
lazy from montecount.statistics.component_state import ComponentState
lazy from montecount.statistics.replicate_set import ReplicateSet

_TRACE_STANDARD_ERRORS = 2  # The half-width of a method's band in the plot.
_UNDERESTIMATE_LOG_GAP = 1  # Nats below the heuristic bound at which even a noisy mean is called too low.


class ConvergenceTraces:
    """Each method's most precise mean over time."""

    def __init__(self) -> None:
        # Each point is the seconds, the log mean and the half-width.
        self._points: dict[PilotSchedule, list[tuple[float, float, float]]] = {}

    def record_points(self, portfolios: list[ComponentPortfolio], seconds: float) -> None:
        for schedule in (*portfolio.schedules for portfolio in portfolios):
            statistics = (replicate_set.all_replicates for replicate_set in schedule.replicate_sets)
            best = min(statistics, key=lambda replicates: replicates.variance, default=None)
            if best and best.variance < math.inf:
                half_width = _TRACE_STANDARD_ERRORS * math.sqrt(best.variance)
                self._points.setdefault(schedule, []).append((seconds, best.log_mean, half_width))

    def scale_to_count(
        self, portfolios: list[ComponentPortfolio], log_count: float
    ) -> dict[str, list[TracePoint]]:
        """Return the traces on the costliest component, as base-10 intervals for the whole count."""

        def compute_replicate_cost(portfolio: ComponentPortfolio) -> float:
            return sum(replicate_set.total_cost for replicate_set in portfolio.state.replicate_sets)

        costliest = max(portfolios, key=compute_replicate_cost, default=None)
        if costliest is None or costliest.state.log_count == -math.inf:
            return {}
        log_factor = log_count - costliest.state.log_count

        def scale_point(seconds: float, log_mean: float, half_width: float) -> TracePoint:
            low, mean, high = (
                (log_factor + log_mean + side * half_width) / math.log(10) for side in (-1, 0, 1)
            )
            return seconds, low, mean, high

        return {
            schedule.method.name: [scale_point(*point) for point in self._points[schedule]]
            for schedule in costliest.schedules
            if schedule in self._points
        }


def describe_methods(portfolio: ComponentPortfolio) -> list[MethodDetails]:
    schedules = [*portfolio.schedules, *filter(None, [portfolio.mode_search])]
    return [_describe_method(portfolio, schedule) for schedule in schedules]


def _describe_method(portfolio: ComponentPortfolio, schedule: PilotSchedule) -> MethodDetails:
    state, estimate = portfolio.state, portfolio.state.select_estimate()
    best_set = _select_best_set(state, schedule)
    if portfolio.exact_method == schedule.method.name or _gave_fallback_count(state, schedule):
        outcome = "counted exactly"
    elif estimate and estimate.primary in schedule.replicate_sets:
        best_set, outcome = estimate.primary, "gave the estimate"
    elif estimate and estimate.cross_check in schedule.replicate_sets:
        best_set, outcome = estimate.cross_check, "gave the cross-check"
    else:
        outcome = _describe_outcome(state, schedule, best_set)
    replicates = best_set.all_replicates if best_set else None
    log10 = relative_error = None
    if replicates and replicates.log_mean > -math.inf:
        log10 = replicates.log_mean / math.log(10)
        relative_error = math.sqrt(replicates.variance) if replicates.size > 1 else None
    return {
        "method": schedule.method.name,
        "outcome": outcome,
        "work": schedule.cost_with_replicates,
        "seconds": schedule.seconds + sum(replicate_set.seconds for replicate_set in schedule.replicate_sets),
        "replicates": replicates.size if replicates else 0,
        "log10": log10,
        "relative_error": relative_error,
    }


def _gave_fallback_count(state: ComponentState, schedule: PilotSchedule) -> bool:
    """Return True if the answer is the exact count that had been the requested engine's cross-check."""
    if state.exact_count is None or not state.fallback_count or not schedule.replicate_sets:
        return False
    return schedule.method.engine == state.proving_engine and schedule.replicate_sets[-1].is_final


def _select_best_set(state: ComponentState, schedule: PilotSchedule) -> ReplicateSet | None:
    """Return the most precise set that is not rejected, and the latest of equals."""

    def get_rank(replicate_set: ReplicateSet) -> tuple[bool, bool, float]:
        return (
            replicate_set.misses_modes,
            state.violates_bounds(replicate_set),
            replicate_set.all_replicates.variance,
        )

    sampled = [
        replicate_set
        for replicate_set in reversed(schedule.replicate_sets)
        if replicate_set.all_replicates.size
    ]
    return min(sampled, key=get_rank, default=None)


def _describe_outcome(state: ComponentState, schedule: PilotSchedule, best_set: ReplicateSet | None) -> str:
    if stop_reason := schedule.stop_reason or (best_set and best_set.stop_reason):
        return f"aborted: {stop_reason}"
    if best_set is None:
        return schedule.note or ("unfinished" if schedule.pilot_count else "not needed")
    replicates = best_set.all_replicates
    if replicates.log_mean == -math.inf:
        return "found no solution"
    is_far_below = replicates.log_mean < state.heuristic_lower_bound - _UNDERESTIMATE_LOG_GAP
    if best_set.misses_modes or state.violates_bounds(best_set) or is_far_below:
        return "too low, as another method shows"
    return "acceptable variance" if replicates.has_acceptable_variance else "high variance"
