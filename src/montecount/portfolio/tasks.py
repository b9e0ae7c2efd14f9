"""The jobs of a round. Each is seeded by its position in the plan, so it gives the same result anywhere."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from montecount.core.job import Job, Steps
from montecount.core.method import (
    Estimator,
    ExactCount,
    Incomplete,
    Method,
    MethodAbortedError,
    PilotContext,
    PilotResult,
    TunedEstimator,
)
from montecount.core.mode_search import ModeSearchContext
from montecount.portfolio.pilot_schedule import PilotSchedule
from montecount.statistics.replicate_set import ReplicateSet

# The run's seed, the component's index, the kind of task, the method's or set's index, and a serial number.
Seed = tuple[int, ...]
PILOT_TASK, REPLICATE_TASK = 0, 1


class LazyEstimator(Estimator):
    """Stands for the estimator and warm start of a pilot in a checkpoint, until `job` has been run again."""

    def __init__(self, job: Job, is_unbiased: bool, log_variance_to_mean_bound: float | None) -> None:
        self.job: Job | None = job  # None once it is restored.
        self.result: PilotResult = Incomplete()
        self.is_unbiased, self._log_variance_to_mean_bound = is_unbiased, log_variance_to_mean_bound

    def restore_result(self, result: PilotResult) -> None:
        self.job, self.result = None, result

    def run_replicate(self, rng: np.random.Generator) -> Steps[float]:
        estimator = _get_estimator(self.result)
        if estimator is None or estimator.log_variance_to_mean_bound != self._log_variance_to_mean_bound:
            raise MethodAbortedError("its estimator could not be restored from the checkpoint")
        return estimator.run_replicate(rng)

    @property
    def log_variance_to_mean_bound(self) -> float | None:
        return self._log_variance_to_mean_bound


@dataclass(frozen=True)
class Task:
    """A job, and the callback that takes its value and cost."""

    job: Job
    key: tuple[int, ...]  # Unique within the run.
    estimated_cost: float
    owner: PilotSchedule | ReplicateSet
    accept_result: Callable[[Any, float], None]

    @property
    def lazy_dependency(self) -> LazyEstimator | None:
        """What must be restored from the checkpoint before the job can run."""
        dependency = (
            self.owner.estimator
            if isinstance(self.owner, ReplicateSet)
            else self.job.arguments[1].warm_start_state
        )
        return dependency if isinstance(dependency, LazyEstimator) and dependency.job else None


def create_rng(seed: Seed) -> np.random.Generator:
    return np.random.default_rng(np.random.SeedSequence(seed[0], spawn_key=seed[1:]))


def run_pilot(method: Method, context: PilotContext, seed: Seed) -> Steps[PilotResult]:
    if isinstance(context.warm_start_state, LazyEstimator):
        result = yield from _recompute_pilot(context.warm_start_state)
        context = replace(
            context, warm_start_state=None if isinstance(result, ExactCount) else result.warm_start_state
        )
    if isinstance(context, ModeSearchContext) and isinstance(context.reference.estimator, LazyEstimator):
        estimator = _get_estimator((yield from _recompute_pilot(context.reference.estimator)))
        context = replace(context, reference=context.reference._replace(estimator=estimator))
    return (yield from method.run_pilot(context, create_rng(seed)))


def _get_estimator(result: PilotResult) -> Estimator | None:
    return result.estimator if isinstance(result, TunedEstimator) else None


def _recompute_pilot(placeholder: LazyEstimator) -> Steps[PilotResult]:
    """Its cost is left out, so that a resumed run schedules as an uninterrupted one does."""
    if placeholder.job is None:
        return placeholder.result
    steps = run_pilot(*placeholder.job.arguments)
    try:
        while True:
            next(steps)
            yield 0.0
    except StopIteration as end:
        return end.value


def run_replicates(estimator: Estimator, count: int, seed: Seed) -> Steps[list[float]]:
    rng, log_values = create_rng(seed), []
    for _ in range(count):
        log_values.append((yield from estimator.run_replicate(rng)))
    return log_values
