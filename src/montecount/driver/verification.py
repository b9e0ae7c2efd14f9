"""Reruns saved replicates, to test whether a user's function is still the one that produced them.

Values at fixed points cannot identify a rare event. Replicates can: they visit the points that carry the
count, and with the same seeds the same function gives the same values.
"""

import math
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from montecount.checkpoint.journal import Entry, RoundRecord, are_logs_equal, get_task_name
from montecount.core.job import Job
from montecount.core.method import Estimator, Method, PilotContext
from montecount.core.plan import CountingPlan
from montecount.driver.rounds import restore_estimators, run_jobs
from montecount.portfolio.tasks import PILOT_TASK, LazyEstimator, Seed, Task, run_pilot, run_replicates
from montecount.runtime.session import Session
from montecount.statistics.replicate_set import ReplicateSet
from montecount.statistics.replicates import ReplicateStatistics

# A replicate set with relative standard error s rests on about 1/s² points of the event, and a change of the
# count by 2s alters 2/s of them. Replaying the fraction REPLAY_FACTOR·s misses that with probability
# exp(−10). A set of mostly zeros has a large s, and is replayed in full.
REPLAY_FACTOR = 5.0


@dataclass(eq=False)
class SavedReplicateSet:
    """The saved batches of one estimator: the seed of each, and its entry in the journal."""

    method: Method
    estimator: Estimator
    batches: list[tuple[Seed, Entry]] = field(default_factory=list)

    @cached_property
    def standard_error(self) -> float:
        logs = [float(log) for _, entry in self.batches for log in entry["logs"]]
        return math.sqrt(ReplicateStatistics(np.array(logs)).variance)

    @property
    def cost(self) -> float:
        return sum(entry["work"] for _, entry in self.batches)

    def select_batches(self) -> list[tuple[Seed, Entry]]:
        """Return the first batches that hold the fraction of the cost that must be replayed."""
        remaining_cost, selected = REPLAY_FACTOR * self.standard_error * self.cost, []
        for seed, entry in self.batches:
            if remaining_cost < 0:
                break
            selected.append((seed, entry))
            remaining_cost -= entry["work"]
        return selected


class SavedReplicates:
    """Collects the saved batches while the driver goes through the saved rounds."""

    def __init__(self) -> None:
        self._replicate_sets: dict[ReplicateSet, SavedReplicateSet] = {}

    def add_round(self, tasks: list[Task], record: RoundRecord) -> None:
        for task in tasks:
            entry = record.entries.get(get_task_name(task), {})
            if isinstance(replicate_set := task.owner, ReplicateSet) and "logs" in entry:
                saved = self._replicate_sets.setdefault(
                    replicate_set, SavedReplicateSet(replicate_set.method, replicate_set.estimator)
                )
                saved.batches.append((task.job.arguments[2], entry))

    def verify_replicates(self, session: Session) -> bool:
        """Replay the most precise and the most expensive set of each method; return True if all match."""
        by_method = defaultdict(list)
        for replicate_set in self._replicate_sets.values():
            by_method[id(replicate_set.method)].append(replicate_set)
        selected = []
        for candidates in by_method.values():
            selected.append(
                min(candidates, key=lambda replicate_set: (replicate_set.standard_error, -replicate_set.cost))
            )
            selected.append(max(candidates, key=lambda replicate_set: replicate_set.cost))
        estimators = [replicate_set.estimator for replicate_set in selected]
        restore_estimators(session, estimators)  # Their pilots run in parallel.
        return all(_replay_replicate_set(session, replicate_set) for replicate_set in dict.fromkeys(selected))


def verify_retired_rounds(
    session: Session, plan: CountingPlan, seed: int, rounds: Iterable[RoundRecord]
) -> bool:
    """Return True if the most precise replicate set of `rounds` repeats, whichever schedule produced it."""
    candidates = [
        replicate_set
        for replicate_set in _rebuild_replicate_sets(plan, seed, rounds)
        if replicate_set.standard_error < math.inf
    ]
    return bool(candidates) and _replay_replicate_set(
        session, min(candidates, key=lambda replicate_set: replicate_set.standard_error)
    )


def _rebuild_replicate_sets(
    plan: CountingPlan, seed: int, rounds: Iterable[RoundRecord]
) -> list[SavedReplicateSet]:
    """Rebuild each estimator from the name of its method and the number of its pilot."""
    by_component: dict[int, list[SavedReplicateSet | None]] = defaultdict(list)
    for name, entry in (item for record in rounds for item in record.entries.items()):
        component, kind, index, number, *_ = map(int, name.split("."))
        task_seed = seed, component, kind, index, number
        replicate_sets = by_component[component]
        if kind == PILOT_TASK and entry.get("estimator"):
            methods = plan.components[component].methods if component < len(plan.components) else ()
            method = next((method for method in methods if method.name == entry["method"]), None)
            replicate_sets.append(
                SavedReplicateSet(method, _create_estimator(method, task_seed, entry)) if method else None
            )
        elif "logs" in entry and index < len(replicate_sets) and (replicate_set := replicate_sets[index]):
            replicate_set.batches.append((task_seed, entry))
    return [
        replicate_set
        for replicate_sets in by_component.values()
        for replicate_set in replicate_sets
        if replicate_set
    ]


def _create_estimator(method: Method, seed: Seed, entry: Entry) -> LazyEstimator:
    replicate_cost_budget = math.prod([method.first_cost_budget, *[method.budget_growth] * seed[-1]])
    job = Job(run_pilot, (method, PilotContext(replicate_cost_budget), seed), method.required_resource)
    properties = entry["estimator"]
    return LazyEstimator(
        job, properties["unbiased"], properties["log_dispersion"] and float(properties["log_dispersion"])
    )


def _replay_replicate_set(session: Session, replicate_set: SavedReplicateSet) -> bool:
    estimator = replicate_set.estimator
    batches = replicate_set.select_batches()
    restore_estimators(session, [estimator])
    for group in (batches[:1], batches[1:]):  # A changed problem usually differs in the first batch.
        jobs = [
            Job(run_replicates, (estimator, len(entry["logs"]), seed), replicate_set.method.required_resource)
            for seed, entry in group
        ]
        outcomes = run_jobs(session, jobs, [entry["work"] for _, entry in group])
        for (_, entry), outcome in zip(group, outcomes, strict=True):
            if isinstance(outcome, str) or not are_logs_equal(outcome.value, entry["logs"]):
                return False
    return True
