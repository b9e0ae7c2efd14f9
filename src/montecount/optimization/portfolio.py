"""The search portfolio: runs searches on the workers and keeps the best independently verified point."""

import math
import threading
from collections.abc import Callable
from concurrent.futures import CancelledError, Future
from dataclasses import replace
from numbers import Real
from typing import Any

import numpy as np

from montecount.core.errors import InputError
from montecount.core.job import Job, Steps
from montecount.optimization.cross_entropy import create_restarting_search
from montecount.optimization.problem import (
    TUNING_METHODS,
    Candidate,
    ObjectiveValue,
    OptimizationProblem,
    WeightedSearches,
)
from montecount.optimization.result import Improvement, Optimum, Status
from montecount.runtime.processes import WorkerProcess
from montecount.runtime.session import RunStoppedError, Session

_LEADER_WEIGHT_FACTOR = 2  # Multiplies the time weight of the search that improved last.
_VALUE_TOLERANCE = 1e-12  # Relative rounding error allowed between float sums.


class SearchPortfolio:
    """One optimization run. It is the `SearchContext` of its searches."""

    def __init__(
        self,
        session: Session,
        target: ObjectiveValue | None = None,
        progress: Callable[[Optimum], object] | None = None,
    ) -> None:
        if target is not None and (not isinstance(target, Real) or target != target):
            raise InputError(f"target must be a number, not {target!r}")
        if any(session.settings.parameters) and session.settings.method not in TUNING_METHODS:
            raise InputError(
                f"rho, alpha and samples need the method {' or '.join(TUNING_METHODS)}, "
                f"not {session.settings.method!r}"
            )
        self.settings = session.settings
        self.worker_count = session.memory_guard.worker_count
        self.best_point: np.ndarray | None = None
        self._session = session
        self._target = target
        self._progress = progress
        self._problem: OptimizationProblem | None = None
        self._best_value: ObjectiveValue | None = None
        self._method: str | None = None
        self._proven = False
        self._history: list[Improvement] = []
        self._processes: list[WorkerProcess] = []
        # The last decoded point, with its solution and tour coordinates.
        self._decoded: tuple[np.ndarray | None, list[Any] | None, np.ndarray | None] = None, None, None
        self._lock = threading.Lock()
        self._stop_reason: Future[str | None] = Future()  # Its result is None after a proof.

    @property
    def elapsed_seconds(self) -> float:
        return self._session.elapsed_seconds

    def start_process(self) -> WorkerProcess:
        with self._lock:
            if self._stop_reason.done():
                raise CancelledError
            self._processes.append(WorkerProcess())
            return self._processes[-1]

    def optimize_problem(self, load_problem: Callable[[], OptimizationProblem]) -> Optimum:
        """Optimize the problem that `load_problem` returns. The timeout covers that call too."""
        session = self._session
        session.on_tick = self._report_progress
        try:
            with session.start_workers():
                [plan] = self._run_jobs([Job(self._load_and_plan, (load_problem,))])
                self._run_jobs([Job(self._run_worker, arguments) for arguments in enumerate(plan)])
                self._stop_run("every search aborted")
        finally:
            self._stop_run(session.stop_reason)
            for process in self._processes:
                process.close()
        return self._build_result()

    def _run_jobs(self, jobs: list[Job]) -> list[Any]:
        """Return the values of `jobs` in order of completion. Raise if the run stops first."""
        pending = [self._session.worker_pool.submit(job) for job in jobs]
        values = []
        while pending:
            self._session.wait_for_tick(*pending, self._stop_reason)
            if self._stop_reason.done():
                raise RunStoppedError
            for future in [future for future in pending if future.done()]:
                values.append(future.result().value)
                pending.remove(future)
        return values

    def _report_progress(self) -> None:
        if self._session.report_progress(self._progress, self._build_result):
            self._stop_run("the progress callback stopped the run")

    def _stop_run(self, reason: str) -> None:
        with self._lock:
            if not self._stop_reason.done():
                self._stop_reason.set_result(reason)

    def _load_and_plan(
        self, load_problem: Callable[[], OptimizationProblem]
    ) -> Steps[list[WeightedSearches]]:
        problem = self._problem = load_problem()
        method = self.settings.method
        if method not in problem.method_names:
            raise InputError(f"method {method!r} is not one of {', '.join(problem.method_names)}")
        if method in TUNING_METHODS:
            search = create_restarting_search(problem.build_score_model(), method, self.settings.parameters)
            return [[(search, 1)]] * self.worker_count
        planning = problem.plan_searches(self)
        while not self._stop_reason.done():
            try:
                if candidate := next(planning):
                    self._submit_candidate(candidate)
            except StopIteration as stop:
                return stop.value
            yield 0.0
        return []

    def _run_worker(self, worker_index: int, weighted_searches: WeightedSearches) -> Steps[None]:
        """Repeatedly advance the search that has used the least time relative to its weight."""
        generators = np.random.default_rng([self.settings.seed, worker_index]).spawn(len(weighted_searches))
        searches = [search(rng) for (search, _), rng in zip(weighted_searches, generators, strict=True)]
        weighted_seconds = [0.0] * len(weighted_searches)
        leader_index = None
        while min(weighted_seconds) < math.inf and not self._stop_reason.done():
            search_index = weighted_seconds.index(min(weighted_seconds))
            start_seconds = self.elapsed_seconds
            try:
                candidate = next(searches[search_index])
                if candidate and self._submit_candidate(candidate):
                    leader_index = search_index
                _, weight = weighted_searches[search_index]
                if search_index == leader_index:
                    weight *= _LEADER_WEIGHT_FACTOR
                weighted_seconds[search_index] += (self.elapsed_seconds - start_seconds) / weight
            except StopIteration:
                weighted_seconds[search_index] = math.inf
            yield 0.0

    def _submit_candidate(self, candidate: Candidate) -> bool:
        """Evaluate and record `candidate`. Return True if it improves on the best point."""
        problem = self._problem
        assert problem is not None
        point = None if candidate.point is None else candidate.point.copy()
        value = None if point is None else problem.evaluate_point(point)
        with self._lock:
            if self._stop_reason.done():
                return False
            is_improvement = value is not None and problem.is_better(value, self._best_value)
            if is_improvement and value is not None:
                self.best_point, self._best_value, self._method = point, value, candidate.method
                self._history.append(Improvement(self.elapsed_seconds, value, candidate.method))
            # Reject a proof that the evaluation or an earlier solution contradicts.
            is_consistent = (point is None) == (value is None) and _are_values_equal(value, self._best_value)
            if candidate.proven and is_consistent:
                self._proven, self._method = True, candidate.method
                self.best_point, self._best_value = point, value
            self._proven |= value is not None and value == problem.trivial_bound
            is_target_reached = (
                value is not None and self._target is not None and not problem.is_better(self._target, value)
            )
            if self._proven or is_target_reached:
                self._stop_reason.set_result(None if self._proven else "the target was reached")
        return is_improvement

    def _build_result(self) -> Optimum:
        with self._lock:
            problem = self._problem
            point = self.best_point
            best = self._best_value
            proven = self._proven
            method = self._method
            history = tuple(self._history)
            reason = self._stop_reason.result() if self._stop_reason.done() else None
        status: Status = "unsatisfiable" if proven else "unknown"
        if problem is not None and point is not None:
            status = "optimal" if proven and problem.quantity else "satisfiable"
            if self._decoded[0] is not point:
                self._decoded = (
                    point,
                    problem.decode_solution(point),
                    None if problem.coordinates is None else problem.coordinates[point],
                )
        _, solution, tour_coordinates = self._decoded
        seconds = round(self.elapsed_seconds, 3)
        result = Optimum(
            status,
            best,
            solution,
            proven,
            history,
            method=method,
            seed=self.settings.seed,
            seconds=seconds,
            reason=reason,
        )
        if problem is None:
            return result
        return replace(
            result,
            quantity=problem.quantity,
            tour_coordinates=tour_coordinates,
            variable_names=problem.variable_names,
        )


def _are_values_equal(first: ObjectiveValue | None, second: ObjectiveValue | None) -> bool:
    """Return True if the values are equal, up to rounding for floats."""
    if isinstance(first, float) and isinstance(second, float):
        return math.isclose(first, second, rel_tol=_VALUE_TOLERANCE)
    return first == second
