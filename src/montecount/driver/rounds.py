"""Running one round's tasks. Results are accepted in the order of the tasks, whichever finishes first."""

import logging
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future

from montecount.checkpoint.journal import RoundRecord
from montecount.core.job import Job
from montecount.core.method import Estimator, Incomplete, MethodAbortedError
from montecount.portfolio.tasks import LazyEstimator, Task
from montecount.runtime.processes import JobOutcome
from montecount.runtime.session import Session

logger = logging.getLogger(__name__)

type _OutcomeOrError = JobOutcome | str  # A string is the reason why the job aborted.


def run_round(
    session: Session,
    tasks: list[Task],
    record: RoundRecord | None,
    needs_results: Callable[[], bool],
    recompute_proofs: bool = False,
) -> float:
    """Return the cost of `tasks`. Those that `record` holds are not run, and the others are added to it."""
    tasks.sort(key=lambda task: -task.estimated_cost)
    stack = list(zip(tasks, _start_tasks(session, tasks, record, recompute_proofs), strict=True))[::-1]
    cost = 0.0
    try:
        while stack and needs_results():
            if isinstance(future := stack[-1][1], Future):
                session.wait_for_future(future)
            cost += _accept_outcome(*stack.pop(), record)
    finally:
        # After an interruption, fast replicates must not overtake slow ones, whose values may differ.
        blocked_owners = set()
        for task, source in reversed(stack):
            is_unfinished = isinstance(source, Future) and not (source.done() and source.exception() is None)
            if is_unfinished or task.owner in blocked_owners or not needs_results():
                blocked_owners.add(task.owner)
            else:
                _accept_outcome(task, source, record)
    return cost


def run_jobs(session: Session, jobs: list[Job], costs: list[float]) -> Iterator[_OutcomeOrError]:
    """Yield the outcome of each job, or the reason why it aborted, in the order of `jobs`."""
    for future in session.executor.submit_jobs(jobs, costs):
        session.wait_for_future(future)
        yield _get_outcome(future)


def restore_estimators(session: Session, estimators: Iterable[Estimator]) -> None:
    """Run the pilots of those `estimators` that are still placeholders from a checkpoint."""
    jobs = {
        estimator: estimator.job
        for estimator in estimators
        if isinstance(estimator, LazyEstimator) and estimator.job
    }
    outcomes = run_jobs(session, list(jobs.values()), [1.0] * len(jobs))
    for placeholder, outcome in zip(jobs, outcomes, strict=True):
        placeholder.restore_result(Incomplete() if isinstance(outcome, str) else outcome.value)


def _start_tasks(
    session: Session, tasks: list[Task], record: RoundRecord | None, recompute_proofs: bool
) -> list[Future | _OutcomeOrError]:
    if record:
        record.check_tasks(tasks)
    saved = [record.recall_outcome(task, recompute_proofs) if record else None for task in tasks]
    unsaved = [task for task, outcome in zip(tasks, saved, strict=True) if outcome is None]
    restore_estimators(session, [task.lazy_dependency for task in unsaved if task.lazy_dependency])
    jobs, costs = [task.job for task in unsaved], [task.estimated_cost for task in unsaved]
    futures = iter(session.executor.submit_jobs(jobs, costs))
    return [next(futures) if outcome is None else outcome for outcome in saved]


def _get_outcome(future: Future[JobOutcome]) -> _OutcomeOrError:
    try:
        return future.result()
    except (MethodAbortedError, MemoryError) as error:
        return str(error) or "it ran out of memory"


def _accept_outcome(task: Task, source: Future | _OutcomeOrError, record: RoundRecord | None) -> float:
    """Pass the outcome to the task's owner, and return its cost."""
    outcome = _get_outcome(source) if isinstance(source, Future) else source
    if record and isinstance(source, Future):
        record.record_outcome(task, outcome)
    if isinstance(outcome, str):
        logger.info("%s aborted: %s", task.owner.method.name, outcome)
        task.owner.stop_reason = outcome
        return task.estimated_cost
    task.owner.seconds += outcome.cpu_seconds
    if not task.owner.stop_reason:
        task.accept_result(outcome.value, outcome.cost)
    return outcome.cost
