"""When a component's mode search runs, against which estimator, and with what budget."""

import math

from montecount.core.method import PilotContext
from montecount.core.mode_search import ModeSearch, ModeSearchContext, ModeSearchResult, Reference
from montecount.portfolio.config import SCHEDULING
from montecount.portfolio.forecasts import estimate_replicate_cost
from montecount.portfolio.pilot_schedule import PilotSchedule
from montecount.statistics.component_state import ComponentState, CrossCheckedEstimate
from montecount.statistics.replicate_set import ReplicateSet


class ModeSearchSchedule(PilotSchedule):
    """Runs the search once an estimator has an acceptable variance, and again after each new stratum.

    Parameters
    ----------
    schedules
        Those of the component's other methods. The budget grows with their cost.
    """

    method: ModeSearch

    def __init__(self, method: ModeSearch, state: ComponentState, schedules: list[PilotSchedule]) -> None:
        super().__init__(method)
        self._state, self._schedules = state, schedules
        self._reference: Reference | None = None  # That of the latest search.
        self._unrefuted_log_count = math.inf  # Finite if that was precise and the search added no stratum.
        self._refuted_search_count = 0

    @property
    def is_pending(self) -> bool:
        """Whether there is an estimate that the search has yet to attack."""
        estimate = self._state.select_estimate()
        if self.is_finished or not estimate or self._has_complete_method(estimate):
            return False
        log_count = estimate.primary.retained_replicates.log_mean
        return log_count < self._unrefuted_log_count - SCHEDULING.mode_search_tolerance

    def start_search(self, template: PilotContext, variance_share: float) -> ModeSearchContext | None:
        """Return the context of a search if one is due, and take it to be running."""
        estimate = self._state.select_estimate()
        if self.is_finished or self._has_complete_method(estimate):
            return None
        min_budget = self.method.first_cost_budget * max(variance_share, SCHEDULING.min_mode_search_share)
        component_cost = sum(schedule.cost_with_replicates for schedule in self._schedules)
        extra_budget = SCHEDULING.mode_search_fraction * component_cost
        budget = min_budget + extra_budget
        if estimate and len(estimate.engines) == 1:
            budget *= SCHEDULING.mode_search_self_agreement_factor
        is_slow = extra_budget > min_budget  # Until then, the methods may well agree without help.
        refuted = self._select_refuted_reference(estimate) if is_slow else None
        if (reference := refuted or self._select_reference(estimate)) is None:
            return None
        if refuted:
            self._refuted_search_count += 1
            is_due = True
        elif reference.has_acceptable_variance:
            is_due = self._unrefuted_log_count == math.inf or self.is_pending
        else:
            is_due = not self.pilot_count and is_slow
        has_outgrown = (
            self.pilot_count and budget > SCHEDULING.mode_search_repeat_factor * self.replicate_cost_budget
        )
        if not (is_due or has_outgrown):
            return None
        self._reference, self.replicate_cost_budget, self.estimated_cost = reference, budget, 2 * budget
        return ModeSearchContext(
            budget, self.warm_start_state, memory_bytes=template.memory_bytes, reference=reference
        )

    def record_search(self, result: ModeSearchResult, cost: float) -> None:
        assert self._reference
        self.pilot_count += 1
        self.total_cost += cost
        self.warm_start_state, self.note = result.warm_start_state, result.note
        if result.next_cost is not None:
            self.estimated_cost = result.next_cost
        has_survived = self._reference.has_acceptable_variance and not result.strata
        self._unrefuted_log_count = self._reference.log_count if has_survived else math.inf

    def _has_complete_method(self, estimate: CrossCheckedEstimate | None) -> bool:
        """Return True if the estimate involves a method that finds each mode in proportion to its mass."""
        if self._state.fallback_count:
            return True
        return bool(
            estimate
            and not (
                estimate.primary.method.requires_cross_check
                and estimate.cross_check.method.requires_cross_check
            )
        )

    def _select_refuted_reference(self, estimate: CrossCheckedEstimate | None) -> Reference | None:
        """Return a precise estimator below the proven bound. Strata would let its engine cross-check."""
        state = self._state
        if (
            estimate and len(estimate.engines) > 1
        ) or self._refuted_search_count == SCHEDULING.max_refuted_search_count:
            return None
        refuted = [
            candidate
            for candidate in state.find_underestimates()
            if candidate.all_replicates.log_mean < state.log_lower_bound
            and self.method.can_sample(candidate.method)
        ]
        best = min(refuted, key=lambda candidate: candidate.all_replicates.variance, default=None)
        if best is None:
            return None
        # Its own mean is too low by any factor, so modes are weighed against the best guess, and must be
        # proven.
        return _create_reference(best, state.heuristic_lower_bound)._replace(has_acceptable_variance=False)

    def _select_reference(self, estimate: CrossCheckedEstimate | None) -> Reference | None:
        """Prefer the primary estimator, then the most precise one, then the best guess."""
        state = self._state
        samplers = [
            candidate
            for candidate in state.usable_sets
            if candidate.method.requires_cross_check
            and not candidate.misses_modes
            and self.method.can_sample(candidate.method)
        ]
        precise = [candidate for candidate in samplers if candidate.retained_replicates.can_cross_check]
        precise.sort(
            key=lambda candidate: (state.violates_bounds(candidate), candidate.retained_replicates.variance)
        )
        if estimate:
            primary = estimate.primary
            log_count = primary.retained_replicates.log_mean
            for candidate in sorted(precise, key=lambda candidate: candidate is not primary):
                if abs(candidate.retained_replicates.log_mean - log_count) < SCHEDULING.mode_search_tolerance:
                    return _create_reference(candidate, log_count)
            return Reference(log_count, estimate_replicate_cost(primary), has_acceptable_variance=True)
        if precise:
            return _create_reference(precise[0], precise[0].retained_replicates.log_mean)
        guess = max(
            samplers, key=lambda candidate: candidate.all_replicates.heuristic_lower_bound, default=None
        )
        if guess is None or (log_count := guess.all_replicates.heuristic_lower_bound) == -math.inf:
            return None
        return _create_reference(guess, log_count)._replace(has_acceptable_variance=False)


def _create_reference(replicate_set: ReplicateSet, log_count: float) -> Reference:
    cost = estimate_replicate_cost(replicate_set)
    return Reference(log_count, cost, True, replicate_set.method, replicate_set.estimator)
