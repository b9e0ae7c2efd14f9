"""The portfolio of methods on one component: which tasks a round runs, and what their results change.

Pilot schedules and replicate sets accrue budget in proportion to their promise, and run once it covers their
cost. The decisions use counted costs and results alone, never the clock or the number of workers.
"""

import math
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from montecount.core.job import Job, Steps
from montecount.core.method import (
    Bounds,
    Estimator,
    ExactCount,
    Method,
    PilotContext,
    PilotResult,
    TunedEstimator,
)
from montecount.core.mode_search import ModeSearchResult
from montecount.core.plan import Component
from montecount.portfolio.config import SCHEDULING
from montecount.portfolio.forecasts import estimate_replicate_cost
from montecount.portfolio.mode_search import ModeSearchSchedule
from montecount.portfolio.pilot_allocation import (
    compute_pilot_fraction,
    compute_pilot_priorities,
    fund_exact_methods,
)
from montecount.portfolio.pilot_schedule import PilotSchedule
from montecount.portfolio.replicate_allocation import ReplicateAllocation, VarianceTarget, allocate_replicates
from montecount.portfolio.tasks import (
    PILOT_TASK,
    REPLICATE_TASK,
    LazyEstimator,
    Task,
    run_pilot,
    run_replicates,
)
from montecount.runtime.settings import Settings
from montecount.statistics.component_state import ComponentState
from montecount.statistics.config import ACCEPTANCE
from montecount.statistics.replicate_set import ReplicateSet

_STATUSES = ("exact", "guaranteed", "estimate")  # From the strongest.


class ComponentPortfolio:
    """The methods of one component.

    Parameters
    ----------
    index
        Of the component in the plan. It is part of each task's seed.
    context
        The fields that all pilots share.
    """

    def __init__(self, component: Component, settings: Settings, index: int, context: PilotContext) -> None:
        self.state = ComponentState(component.log_upper_bound, settings.method)
        self.exact_method: str | None = None  # The name of the method that counted exactly.
        self._context = context
        self._seed = settings.seed, index
        methods = _select_methods(component, settings)
        self.schedules = [PilotSchedule(method) for method in methods]
        self.mode_search: ModeSearchSchedule | None = None
        if (
            component.mode_search
            and not settings.require
            and any(method.requires_cross_check for method in methods)
        ):
            self.mode_search = ModeSearchSchedule(component.mode_search, self.state, self.schedules)

    def get_pending_validators(self, is_final: bool = False) -> list[PilotSchedule]:
        """Return the methods that must run before an estimate is given, or before it is final."""
        budgets = self._get_validation_budgets(is_final)
        pending = [
            schedule
            for schedule in self.schedules
            if schedule.method.is_required_for_validation or schedule.method.engine in budgets
            if not schedule.has_reached(budgets.get(schedule.method.engine, 0))
        ]
        if self.mode_search and self.mode_search.is_pending:
            pending.append(self.mode_search)
        return pending

    def _get_validation_budgets(self, is_final: bool) -> dict[str, float]:
        """Return, by engine, the replicate cost budget that the pilots of all its variants must reach."""
        estimate = self.state.select_estimate()
        if not estimate or estimate.primary.has_variance_bound or estimate.cross_check.has_variance_bound:
            return {}
        underestimating = {candidate.method.engine for candidate in self.state.find_underestimates()}
        if self.state.has_diffuse_stratum or estimate.engines <= underestimating:
            budget = ACCEPTANCE.final_underestimate_budget if is_final else ACCEPTANCE.underestimate_budget
            return dict.fromkeys(estimate.engines, budget)
        return (
            dict.fromkeys(estimate.engines, ACCEPTANCE.self_agreement_budget)
            if len(estimate.engines) == 1
            else {}
        )

    def is_exhausted(self, target: VarianceTarget) -> bool:
        """Return True if no further task could change the answer."""
        if not all(schedule.is_finished and not schedule.is_screening for schedule in self.schedules):
            return False
        if self.mode_search and self.mode_search.is_pending:
            return False
        allocations, _ = allocate_replicates(self.state, target)
        return not allocations

    def create_tasks(
        self, budget: float, target: VarianceTarget, exact_counts: Counter[str | None]
    ) -> Iterator[Task]:
        """Yield a round's tasks, which cost about `budget`.

        `exact_counts` has the number of components that each method has counted exactly.
        """
        self._release_rejected_engine()
        yield from self._create_screening_tasks()
        if self.mode_search and (
            context := self.mode_search.start_search(self._context, target.component_share)
        ):
            yield self._create_pilot_task(
                self.mode_search, context, len(self.schedules), self._accept_mode_search
            )
        budget -= fund_exact_methods(self.schedules, budget, target.component_share, exact_counts)

        validators = self.get_pending_validators(is_final=True)
        is_validating = bool(validators)
        allocations, primary = allocate_replicates(self.state, target, is_validating)
        is_checked = primary is not None and (
            primary.has_variance_bound
            or any(allocation.replicate_set is not primary for allocation in allocations)
        )
        has_estimate = is_checked or self.state.select_estimate() is not None
        pilot_fraction = compute_pilot_fraction(has_estimate, bool(allocations), is_validating)
        yield from self._create_replicate_tasks(allocations, budget * (1 - pilot_fraction))

        priorities = compute_pilot_priorities(self.schedules, self.state, primary, is_validating)
        awaited = [schedule for schedule in validators if primary and schedule is not self.mode_search]
        for schedule, priority in priorities.items():
            schedule.accrued_budget += budget * pilot_fraction * priority / sum(priorities.values())
            if schedule in awaited and schedule.pilot_count:
                schedule.accrued_budget += SCHEDULING.validation_fraction * budget / len(awaited)
            elif schedule in awaited:  # A first pilot is cheap, so it runs at once.
                schedule.accrued_budget += schedule.estimated_cost
            if schedule.accrued_budget >= schedule.estimated_cost and not schedule.is_screening:
                schedule.accrued_budget -= schedule.estimated_cost
                accept = partial(self._accept_pilot, schedule, schedule.method)
                index = self.schedules.index(schedule)
                yield self._create_pilot_task(schedule, self._create_context(schedule), index, accept)

    def _release_rejected_engine(self) -> None:
        """Let other engines give the answer once the estimates of the requested one are rejected."""
        state = self.state
        requested = list(filter(state.can_be_primary, state.usable_sets))
        acceptable = [
            candidate for candidate in requested if candidate.all_replicates.has_acceptable_variance
        ]
        is_tested = len(acceptable) >= SCHEDULING.min_rejected_set_count or any(
            candidate.retained_replicates.size >= ACCEPTANCE.min_replicates for candidate in acceptable
        )
        cost = sum(candidate.total_cost for candidate in requested)
        is_hopeless = state.fallback_count and not acceptable and cost > SCHEDULING.max_high_variance_cost
        if is_hopeless or (is_tested and all(map(state.violates_bounds, acceptable))):
            state.allow_any_engine()

    def _create_screening_tasks(self) -> Iterator[Task]:
        log_lower_bound = self.state.heuristic_lower_bound
        for schedule in self.schedules:
            if log_lower_bound > schedule.method.max_log_count:
                schedule.stop_reason = "the count is too large for it"
            if schedule.is_screening:
                replicate_set = schedule.replicate_sets[-1]
                replicate_cost = schedule.replicate_cost_budget / schedule.method.budget_growth
                yield from self._create_batches(replicate_set, replicate_set.screening_count, replicate_cost)

    def _create_replicate_tasks(
        self, allocations: list[ReplicateAllocation], budget: float
    ) -> Iterator[Task]:
        total_share = sum(allocation.budget_share for allocation in allocations)
        latest_by_set = {allocation.replicate_set: allocation for allocation in allocations}
        for replicate_set, max_count, share in latest_by_set.values():
            replicate_set.accrued_budget += budget * share / total_share
            replicate_cost = estimate_replicate_cost(replicate_set)
            if count := min(max_count, int(replicate_set.accrued_budget / replicate_cost)):
                replicate_set.accrued_budget -= count * replicate_cost
                if count == max_count:  # A surplus is not saved up.
                    replicate_set.accrued_budget = 0
                yield from self._create_batches(replicate_set, count, replicate_cost)

    def _create_batches(
        self, replicate_set: ReplicateSet, count: int, replicate_cost: float
    ) -> Iterator[Task]:
        batch_size = max(
            math.ceil(SCHEDULING.min_batch_cost / replicate_cost),
            math.ceil(min(count / SCHEDULING.target_batch_count, SCHEDULING.max_batch_cost / replicate_cost)),
            count // SCHEDULING.max_batch_count,
        )
        method, set_index = replicate_set.method, self.state.replicate_sets.index(replicate_set)
        for start in range(0, count, batch_size):
            seed = (*self._seed, REPLICATE_TASK, set_index, replicate_set.scheduled_count)
            size = min(batch_size, count - start)
            replicate_set.scheduled_count += size
            job = Job(run_replicates, (replicate_set.estimator, size, seed), method.resource)
            yield Task(
                job,
                (*seed[1:], size),
                batch_size * replicate_cost,
                replicate_set,
                replicate_set.add_replicates,
            )

    def _create_context(self, schedule: PilotSchedule) -> PilotContext:
        underestimates = self.state.find_underestimates()
        validated_engines = {*self._get_validation_budgets(is_final=False)}
        validated_engines.update(candidate.method.engine for candidate in underestimates)
        # What led a method to an underestimate would mislead its next pilot too.
        starts_cold = bool(schedule.replicate_sets) and schedule.replicate_sets[-1] in underestimates
        return replace(
            self._context,
            replicate_cost_budget=schedule.replicate_cost_budget,
            warm_start_state=None if starts_cold else schedule.warm_start_state,
            log_lower_bound=self.state.heuristic_lower_bound,
            search_missed_modes=schedule.method.engine in validated_engines,
        )

    def _create_pilot_task(
        self,
        schedule: PilotSchedule,
        context: PilotContext,
        index: int,
        accept: Callable[[Any, float], None],
    ) -> Task:
        seed = (*self._seed, PILOT_TASK, index, schedule.pilot_count)
        job = Job(run_pilot, (schedule.method, context, seed), schedule.method.required_resource)
        # About half of a pilot's estimated cost is that of the screening replicates after it.
        return Task(job, seed[1:], schedule.estimated_cost / 2, schedule, accept)

    def _accept_mode_search(self, result: ModeSearchResult, cost: float) -> None:
        assert self.mode_search
        self.mode_search.record_search(result, cost)
        state = self.state
        if result.log_lower_bound > state.log_lower_bound:
            state.log_lower_bound, state.proving_engine = (
                result.log_lower_bound,
                self.mode_search.method.engine,
            )
        state.requires_complete_method = result.requires_complete_method
        if result.strata:
            state.has_strata, state.has_diffuse_stratum = True, result.strata.has_diffuse_mode
            for schedule in self.schedules:
                if schedule.method.requires_cross_check:
                    schedule.apply_strata(result.strata)

    def _accept_pilot(
        self, schedule: PilotSchedule, method: Method, result: PilotResult, cost: float
    ) -> None:
        """`method` ran the pilot. That of `schedule` has changed if strata were found in the same round."""
        state = self.state
        if isinstance(result, ExactCount):
            if self._context.is_sampling:  # An exact sampler is preferred to any requested engine.
                state.requested_engine, state.exact_sampler = "auto", result.sampler
            if not result.count or state.requested_engine in ("auto", method.engine):
                schedule.record_pilot(cost, None)
                schedule.warm_start_state, schedule.note = None, "counted exactly"
                state.exact_count, state.proving_engine = result.count, method.engine
                self.exact_method = method.name
                return
            state.fallback_count = result.count, method.engine
            result = TunedEstimator(_ConstantEstimator(result.count.log), next_cost=math.inf)
            for other in self.schedules:  # No cross-check could be better.
                if other.method.engine != state.requested_engine:
                    other.estimated_cost = math.inf
        is_current = method is schedule.method
        schedule.record_pilot(cost, result.next_cost if is_current else None)
        schedule.warm_start_state, schedule.note = result.warm_start_state, result.note
        if isinstance(result, Bounds | TunedEstimator):
            state.log_upper_bound = min(state.log_upper_bound, result.log_upper_bound)
        if isinstance(result, Bounds) and result.log_lower_bound > state.log_lower_bound:
            state.log_lower_bound, state.proving_engine = result.log_lower_bound, method.engine
        if isinstance(result, TunedEstimator):
            replicate_set = self._add_replicate_set(schedule, method, result.estimator, result.forecast)
            replicate_set.misses_modes = schedule.misses_modes or not is_current

    def _add_replicate_set(
        self,
        schedule: PilotSchedule,
        method: Method,
        estimator: Estimator,
        forecast: tuple[float, float] | None,
    ) -> ReplicateSet:
        has_variance_bound = estimator.log_variance_to_mean_bound is not None
        rank = 1 + sum(other.has_variance_bound == has_variance_bound for other in self.state.replicate_sets)
        representative = (
            schedule.replicate_sets[-1].representative if isinstance(estimator, LazyEstimator) else estimator
        )
        replicate_set = ReplicateSet(method, estimator, rank, forecast, representative)
        replicate_set.is_final = schedule.is_finished
        schedule.replicate_sets.append(replicate_set)
        self.state.replicate_sets.append(replicate_set)
        return replicate_set


def _select_methods(component: Component, settings: Settings) -> list[Method]:
    """Return those that can give the required status; only the requested ones if they need no cross-check."""
    weakest = _STATUSES.index(settings.require or "estimate")
    methods = [method for method in component.methods if _STATUSES.index(method.best_status) <= weakest]
    requested = [method for method in methods if method.engine == settings.method]
    if settings.method != "auto" and not any(method.requires_cross_check for method in requested):
        return requested
    return methods


@dataclass(frozen=True)
class _ConstantEstimator(Estimator):
    """An exact count in the role of a cross-check."""

    log_count: float

    def run_replicate(self, rng: np.random.Generator) -> Steps[float]:
        yield 0.0
        return self.log_count
