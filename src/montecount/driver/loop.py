"""From a problem to an answer: preprocess, then run rounds of pilots and replicates until epsilon is met."""

import logging
import math
from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from typing import cast

from montecount.core.details import Details
from montecount.core.errors import InputError
from montecount.core.exact_number import ZERO, ExactNumber
from montecount.core.job import Job
from montecount.core.method import MethodAbortedError, PilotContext
from montecount.core.plan import CountingPlan, PlanRequest, PreprocessingStep, Problem
from montecount.core.result import Result, Snapshot, replace_count
from montecount.portfolio.config import SCHEDULING
from montecount.portfolio.diagnostics import ConvergenceTraces, describe_methods
from montecount.runtime.session import Session
lazy from montecount.checkpoint.format_v1 import Checkpoint
lazy from montecount.checkpoint.journal import ReplayMismatchError, RoundRecord
lazy from montecount.driver.rounds import run_round
lazy from montecount.driver.verification import SavedReplicates, verify_retired_rounds
lazy from montecount.portfolio.component import ComponentPortfolio
lazy from montecount.portfolio.component_allocation import allocate_components
lazy from montecount.portfolio.replicate_allocation import VarianceTarget
lazy from montecount.portfolio.tasks import Task
lazy from montecount.runtime.external_counter import ExternalCounter
lazy from montecount.statistics.product import (
    IntervalEstimate,
    compute_bounds,
    join_engine_names,
    select_interval,
)

logger = logging.getLogger(__name__)

# If there is an interval after this fraction of the timeout, the external counter is stopped.
_EXTERNAL_COUNTER_TIME_FRACTION = 0.5


class Driver:
    """One count.

    Parameters
    ----------
    progress
        Called with the answer so far. If it returns True, the run stops.
    is_sampling
        Whether the estimators will be used for sampling.
    """

    def __init__(
        self, session: Session, progress: Callable[[Result], object] | None = None, is_sampling: bool = False
    ) -> None:
        self.plan: CountingPlan | None = None
        self.portfolios: list[ComponentPortfolio] = []
        self._session, self._settings = session, session.settings
        self._progress, self._is_sampling = progress, is_sampling
        self._checkpoint: Checkpoint | None = None
        self._round_count = 0  # Of finished rounds.
        self._log_upper_bound = math.inf  # From preprocessing.
        self._interval: IntervalEstimate | None = None
        self._history: list[Snapshot] = []
        self._traces = ConvergenceTraces()
        session.on_tick = self._handle_tick

    def count(self, load_problem: Callable[[], Problem]) -> Result:
        """Count the problem that `load_problem` returns. The timeout covers that call too."""
        try:
            with self._session.start_workers():
                self.run(load_problem)
        except Exception:
            self._save_checkpoint(self.get_result)
            raise
        if not self._interval:
            for portfolio in self.portfolios:
                portfolio.state.allow_any_engine()
        self._update_interval()
        result = self.get_result(is_final=True)
        if result.log is not None:
            result.details["traces"] = self._traces.scale_to_count(self.portfolios, result.log)
        self._save_checkpoint(lambda: result)
        return result

    def run(self, load_problem: Callable[[], Problem]) -> None:
        """Return once the answer has converged or cannot improve. The session must be running."""
        problem, settings = self._session.call_function(load_problem), self._settings
        if settings.method not in ("auto", *problem.engines):
            raise InputError(f"method {settings.method!r} is not one of auto, {', '.join(problem.engines)}")
        if (path := settings.checkpoint) is not None:
            self._checkpoint = self._session.call_function(lambda: Checkpoint(path, problem, settings))
        checkpoint = self._checkpoint
        if checkpoint and checkpoint.has_final_answer:
            return
        plan = self._create_plan(problem, checkpoint.planning_timeout if checkpoint else settings.time)
        logger.debug(
            "preprocessing left %d components after %.2f s",
            len(plan.components),
            self._session.elapsed_seconds,
        )
        try:
            if checkpoint:
                checkpoint.check_plan(plan)
            self._run_rounds(plan)
        except ReplayMismatchError:
            assert checkpoint
            checkpoint.retire_rounds()
            self._run_rounds(plan)

    def _create_plan(self, problem: Problem, timeout: float) -> CountingPlan:
        session, settings = self._session, self._settings
        request = PlanRequest(
            settings.method,
            timeout,
            settings.parameters,
            self._is_sampling,
            session.memory_guard.job_budget_bytes,
        )
        step = session.run_job(Job(problem.create_plan, (request,)))
        is_unsolved = isinstance(step, PreprocessingStep) or step.components
        allows_external_counter = settings.exact and settings.method == "auto"
        if (
            is_unsolved
            and allows_external_counter
            and (counter := problem.get_external_counter(settings.external_counter))
        ):
            session.external_counter = ExternalCounter(*counter, session.worker_pool)
        while isinstance(step, PreprocessingStep):
            self._log_upper_bound = min(self._log_upper_bound, step.log_upper_bound)
            try:
                value = session.run_job(step.job)
            except MethodAbortedError as error:
                logger.info("a preprocessing step aborted: %s", error)
                value = None
            step = session.run_job(Job(step.continue_planning, (value,)))
        return step

    def _run_rounds(self, plan: CountingPlan) -> None:
        """Replay the rounds of the checkpoint, if there is one, and then run new ones."""
        session, checkpoint = self._session, self._checkpoint
        settings = replace(self._settings, seed=self._seed)
        context = PilotContext(
            0.0, memory_bytes=session.memory_guard.job_budget_bytes, is_sampling=self._is_sampling
        )
        self.portfolios = [
            ComponentPortfolio(component, settings, index, context)
            for index, component in enumerate(plan.components)
        ]
        self.plan, self._interval, self._round_count = plan, None, 0
        records = checkpoint.rounds if checkpoint else []
        unverified = SavedReplicates() if checkpoint and not checkpoint.is_verified else None
        if not records:
            self._verify_checkpoint(plan, unverified)
        total_cost, budget = 0.0, SCHEDULING.min_round_cost
        while portfolios := self._get_unsolved():
            is_replay = self._round_count < len(records)
            if not is_replay and self._interval and self.get_result().converged:
                return
            record = (
                records[self._round_count] if is_replay else RoundRecord(settings.epsilon, settings.delta)
            )
            states = [portfolio.state for portfolio in portfolios]
            allocations = allocate_components(states, record.epsilon, record.delta, bool(settings.require))
            is_exhausted = [
                portfolio.is_exhausted(target)
                for portfolio, (_, target) in zip(portfolios, allocations, strict=True)
            ]
            if is_replay and all(is_exhausted):
                raise ReplayMismatchError
            if not is_replay and (all(is_exhausted) or (any(is_exhausted) and not self._interval)):
                self._wait_for_external_counter()
                session.stop_reason = "no method that is allowed can do better"
                return
            tasks = self._create_tasks(portfolios, allocations, budget)
            if not tasks:
                budget *= SCHEDULING.idle_round_growth
                continue
            if checkpoint and not is_replay:
                records.append(record)
            if is_replay and unverified:
                unverified.add_round(tasks, record)
                if self._round_count + 1 == len(records):  # Before the last round, which may be unfinished.
                    record.check_tasks(tasks)
                    self._verify_checkpoint(plan, unverified)
            total_cost += run_round(
                session,
                tasks,
                record if checkpoint else None,
                lambda: bool(self._get_unsolved()),
                bool(unverified),
            )
            self._round_count += 1
            self._update_interval()
            logger.debug("round %d: total cost %.3f, %s", self._round_count, total_cost, self._interval)
            budget = max(
                SCHEDULING.min_round_cost * len(portfolios), SCHEDULING.round_cost_fraction * total_cost
            )
        if not self._is_verified:  # The saved rounds continue past the end of this run.
            raise ReplayMismatchError

    def _create_tasks(
        self,
        portfolios: list[ComponentPortfolio],
        allocations: list[tuple[float, VarianceTarget]],
        budget: float,
    ) -> list[Task]:
        tasks: list[Task] = []
        exact_counts = Counter(portfolio.exact_method for portfolio in self.portfolios)
        for portfolio, (fraction, target) in zip(portfolios, allocations, strict=True):
            tasks += portfolio.create_tasks(fraction * budget, target, exact_counts)
            self._session.check_limits()
        return tasks

    def _wait_for_external_counter(self) -> None:
        while self._session.external_counter and not self._session.external_counter.error:
            self._session.wait_for_tick()

    def _verify_checkpoint(self, plan: CountingPlan, unverified: SavedReplicates | None) -> None:
        """For a user's function: replay the saved replicates, and those behind the inherited answer."""
        checkpoint = self._checkpoint
        if checkpoint is None or not checkpoint.has_user_function:
            return
        if unverified and not unverified.verify_replicates(self._session):
            raise ReplayMismatchError
        checkpoint.mark_verified()
        seed, rounds = checkpoint.get_inherited_rounds()
        checkpoint.is_inheritance_verified = verify_retired_rounds(self._session, plan, seed, rounds)

    def _save_checkpoint(self, get_result: Callable[[], Result]) -> None:
        if self._checkpoint:
            self._checkpoint.save_result(get_result(), self._is_replayed)

    @property
    def _is_replayed(self) -> bool:
        saved_round_count = self._checkpoint.saved_round_count if self._checkpoint else 0
        return self.plan is not None and self._round_count >= saved_round_count

    @property
    def _is_verified(self) -> bool:
        """False while the replicates may come from the checkpoint of another problem."""
        return self._checkpoint is None or self._checkpoint.is_verified

    @property
    def _seed(self) -> int:
        return self._checkpoint.seed if self._checkpoint else self._settings.seed

    def _handle_tick(self) -> None:
        session = self._session
        is_late = session.elapsed_seconds > _EXTERNAL_COUNTER_TIME_FRACTION * self._settings.time
        if session.external_counter and self._interval and is_late:
            session.external_counter.stop()
        if self._checkpoint and self._checkpoint.is_save_due:
            self._save_checkpoint(self.get_result)
        if session.report_progress(self._progress, self.get_result):
            session.stop_event.set()

    def _get_unsolved(self) -> list[ComponentPortfolio]:
        """Return the components without an exact count; none if any count is zero."""
        if any(portfolio.state.exact_count == ZERO for portfolio in self.portfolios):
            return []
        return [portfolio for portfolio in self.portfolios if portfolio.state.exact_count is None]

    def _update_interval(self) -> None:
        settings, portfolios = self._settings, self._get_unsolved()
        self._traces.record_points(portfolios, self._session.elapsed_seconds)
        if not portfolios or settings.require == "exact":
            return
        is_validating = any(portfolio.get_pending_validators() for portfolio in portfolios)
        states = [portfolio.state for portfolio in portfolios]
        interval = select_interval(
            states, settings.epsilon, settings.delta, not (settings.require or is_validating)
        )
        is_estimate = interval and interval.status == "estimate"
        if (
            interval
            and is_estimate
            and any(portfolio.get_pending_validators(is_final=True) for portfolio in portfolios)
        ):
            interval = interval.widen_for_missed_modes()
        self._interval = interval
        if interval and self._is_verified:
            result = self.get_result()
            self._history.append(
                Snapshot(result.seconds, result.status, result.log10_low, result.log10, result.log10_high)
            )

    def get_result(self, is_final: bool = False) -> Result:
        """Return the answer so far: this run's, or the checkpoint's while that is better."""
        result = self._build_result()
        if is_final:
            result = self._add_details(result)
        return self._checkpoint.select_result(result, self._is_replayed) if self._checkpoint else result

    def _build_result(self) -> Result:
        session, settings, plan = self._session, self._settings, self.plan
        unknown = Result(
            status="unknown",
            amount=None,
            log10_low=None,
            log10_high=None,
            converged=False,
            epsilon=settings.epsilon,
            delta=settings.delta,
            method=None,
            seed=self._seed,
            seconds=session.elapsed_seconds,
            history=tuple(self._history),
        )
        if (counter := session.external_counter) and counter.count_future.done():
            return replace_count(unknown, counter.count_future.result(), counter.name)
        if plan is None or not self._is_verified:
            reason = f"counting had not begun when {session.stop_reason}"
            return replace(unknown, log10_high=_convert_to_log10(self._log_upper_bound), reason=reason)
        solved = [portfolio.state for portfolio in self.portfolios if portfolio.state.exact_count is not None]
        factor = ExactNumber.from_factors([plan.factor, *(state.exact_count or ZERO for state in solved)])
        if not (unsolved := self._get_unsolved()):
            method = join_engine_names(state.proving_engine for state in solved) if solved else None
            return replace_count(unknown, factor, method or plan.method)
        interval = self._interval or compute_bounds(
            [portfolio.state for portfolio in unsolved], settings.delta
        )
        is_converged = interval.half_width <= math.log1p(settings.epsilon)
        cause = interval.nonconvergence_reason or "the interval is wider than epsilon"
        log_upper_bound = max(self._log_upper_bound, factor.log + interval.log_count)
        return replace(
            unknown,
            status=interval.status,
            amount=None
            if interval.status == "unknown"
            else factor * ExactNumber.from_log(interval.log_count),
            log10_low=_convert_to_log10(factor.log + interval.log_low),
            log10_high=_convert_to_log10(min(factor.log + interval.log_high, log_upper_bound)),
            converged=is_converged,
            method=interval.method,
            reason=None if is_converged else f"{cause}, and {session.stop_reason}",
        )

    def _add_details(self, result: Result) -> Result:
        plan = self.plan or CountingPlan()
        details = plan.details.copy()
        for estimate in plan.auxiliary_estimates:
            details |= cast("Details", estimate.as_dict())
        details["parts"] = [describe_methods(portfolio) for portfolio in self.portfolios if self._is_verified]
        if counter := self._session.external_counter:
            details["rival"] = {"method": counter.name, "outcome": counter.error or "counted exactly"}
        return replace(result, details=details, auxiliary_estimates=plan.auxiliary_estimates)


def _convert_to_log10(log_value: float) -> float | None:
    return float(log_value) / math.log(10) if math.isfinite(log_value) else None
