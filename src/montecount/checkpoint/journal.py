"""The outcome of every task of a run, as JSON data. The string keys are those of format 1.

The driver's decisions depend on outcomes alone, so replaying them restores the state of a stopped run.
Estimators are not stored: a pilot is run again if its estimator is needed.
"""

import logging
import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from decimal import Decimal
from typing import Any

import numpy as np

from montecount.core.exact_number import ExactNumber
from montecount.core.method import Bounds, ExactCount, PilotResult, TunedEstimator
from montecount.core.mode_search import ModeSearch, ModeSearchResult
from montecount.portfolio.pilot_schedule import PilotSchedule
from montecount.portfolio.tasks import LazyEstimator, Task
from montecount.runtime.processes import JobOutcome

logger = logging.getLogger(__name__)

Entry = dict[str, Any]

_LOG_TOLERANCE = 1e-9  # Absolute and relative: processors round sums differently.
_MAX_REPLAYED_COST = 1.0  # Nominal seconds, of a batch that is replayed only to detect a changed engine.
_PROVEN_KEYS = ("exact", "log_floor", "log_ceiling")
# The entry of a pilot has all these keys, whichever type its result has.
_DEFAULT_PILOT_ENTRY: Entry = {
    "exact": None,
    "estimator": None,
    "forecast": None,
    "log_floor": "-inf",
    "log_ceiling": "inf",
    "memo": False,
    "next_work": None,
    "note": "",
    "refutes": False,
}


class ReplayMismatchError(Exception):
    """This run differs from the recorded one: the engines or the processor have changed."""


def report_mismatch(reason: str) -> ReplayMismatchError:
    """Log `reason`, and return the exception to raise."""
    logger.info("the run diverges from its checkpoint: %s", reason)
    return ReplayMismatchError(reason)


@dataclass
class RoundRecord:
    """The target accuracy of one round, and the entry of each finished task by its name."""

    epsilon: float
    delta: float
    entries: dict[str, Entry] = field(default_factory=dict)

    @classmethod
    def from_dict(cls, data: Entry) -> RoundRecord:
        return cls(data["epsilon"], data["delta"], data["entries"])

    def to_dict(self) -> Entry:
        return {"epsilon": self.epsilon, "delta": self.delta, "entries": self.entries}

    def check_tasks(self, tasks: list[Task]) -> None:
        """Raise `ReplayMismatchError` if a saved entry belongs to none of `tasks`."""
        if unscheduled := self.entries.keys() - set(map(get_task_name, tasks)):
            raise report_mismatch(f"saved task {min(unscheduled)} is not scheduled")

    def record_outcome(self, task: Task, outcome: JobOutcome | str) -> None:
        """Store `outcome`, or compare it with the saved one. A string is the reason why the task aborted."""
        entry: Entry = {"fault": outcome} if isinstance(outcome, str) else _encode_outcome(task, outcome)
        saved = self.entries.setdefault(get_task_name(task), entry)
        if saved is not entry and not _are_entries_equal(saved, entry):
            raise report_mismatch(f"task {get_task_name(task)} has another outcome than the saved one")

    def recall_outcome(self, task: Task, recompute_proofs: bool = False) -> JobOutcome | str | None:
        """Return the saved outcome, or None if the task must run and be compared with it.

        These tasks run again: the pilot and first batch of a method's first estimator, a mode search that
        refuted an estimate and, with `recompute_proofs`, each pilot that gave an exact count or a bound.
        """
        entry = self.entries.get(get_task_name(task))
        if entry is None:
            return None
        if "fault" in entry:
            return entry["fault"]
        if not isinstance(task.owner, PilotSchedule):
            is_first_batch = task.key[3] == 0 and not isinstance(task.owner.estimator, LazyEstimator)
            if is_first_batch and entry["work"] <= _MAX_REPLAYED_COST:
                return None
            return JobOutcome(list(map(float, entry["logs"])), entry["work"], 0.0)
        if recompute_proofs and any(entry[key] not in (None, "-inf", "inf") for key in _PROVEN_KEYS):
            return None
        if entry.get("refutes") or (entry["estimator"] and not task.owner.replicate_sets):
            return None
        return JobOutcome(_decode_pilot(task, entry), entry["work"], 0.0)


def are_logs_equal(first: Sequence[float | str], second: Sequence[float | str]) -> bool:
    arrays = np.array(first, float), np.array(second, float)
    return len(first) == len(second) and np.allclose(*arrays, _LOG_TOLERANCE, _LOG_TOLERANCE)


def _are_entries_equal(first: Entry, second: Entry) -> bool:
    def get_logs(entry: Entry) -> list[float | str]:
        return entry.get("logs") or [entry[key] for key in ("log_floor", "log_ceiling") if key in entry]

    have_equal_fields = all(first.get(key) == second.get(key) for key in ("work", "exact"))
    return have_equal_fields and are_logs_equal(get_logs(first), get_logs(second))


def encode_float(number: float | None) -> float | str | None:
    """Return `number` for JSON, which has no infinity: a non-finite number becomes a string."""
    if number is None:
        return None
    return float(number) if math.isfinite(number) else str(float(number))


def decode_float(value: float | str | None) -> Any:
    return None if value is None else float(value)


def encode_exact_number(amount: ExactNumber | None) -> Entry | None:
    if amount is None:
        return None
    entry: Entry = {"value": str(amount.value), "whole": amount.is_integer}
    if amount.error:
        entry["error"] = amount.error
    return entry


def decode_exact_number(entry: Entry | None) -> ExactNumber | None:
    return (
        None
        if entry is None
        else ExactNumber(Decimal(entry["value"]), entry["whole"], entry.get("error", 0.0))
    )


def get_task_name(task: Task) -> str:
    return ".".join(map(str, task.key))


def _encode_outcome(task: Task, outcome: JobOutcome) -> Entry:
    if isinstance(task.owner, PilotSchedule):
        return {"work": float(outcome.cost), "method": task.owner.method.name, **_encode_pilot(outcome.value)}
    return {"work": float(outcome.cost), "logs": list(map(encode_float, outcome.value))}


def _encode_pilot(result: PilotResult) -> Entry:
    entry = dict(_DEFAULT_PILOT_ENTRY)
    if isinstance(result, ExactCount):
        return entry | {"exact": encode_exact_number(result.count)}
    entry["memo"] = result.warm_start_state is not None
    entry["next_work"] = encode_float(result.next_cost)
    entry["note"] = result.note
    if isinstance(result, Bounds):
        entry["log_floor"] = encode_float(result.log_lower_bound)
    if isinstance(result, Bounds | TunedEstimator):
        entry["log_ceiling"] = encode_float(result.log_upper_bound)
    if isinstance(result, TunedEstimator):
        entry["estimator"] = {
            "unbiased": result.estimator.is_unbiased,
            "log_dispersion": encode_float(result.estimator.log_variance_to_mean_bound),
        }
        entry["forecast"] = result.forecast and list(map(encode_float, result.forecast))
    if isinstance(result, ModeSearchResult):
        entry["refutes"] = result.refutes_reference
    return entry


def _decode_pilot(task: Task, entry: Entry) -> PilotResult:
    if entry["method"] != task.owner.method.name:
        raise report_mismatch(f"saved method {entry['method']!r} is now {task.owner.method.name!r}")
    if (count := decode_exact_number(entry["exact"])) is not None:
        return ExactCount(count)
    properties = entry["estimator"] or {"unbiased": True, "log_dispersion": None}
    lazy_estimator = LazyEstimator(
        task.job, properties["unbiased"], decode_float(properties["log_dispersion"])
    )
    common_fields = {
        "warm_start_state": lazy_estimator if entry["memo"] else None,
        "next_cost": decode_float(entry["next_work"]),
        "note": entry["note"],
    }
    log_lower_bound, log_upper_bound = float(entry["log_floor"]), float(entry["log_ceiling"])
    if entry["estimator"]:
        forecast = entry["forecast"] and (float(entry["forecast"][0]), float(entry["forecast"][1]))
        return TunedEstimator(lazy_estimator, forecast, log_upper_bound, **common_fields)
    if isinstance(task.owner.method, ModeSearch):
        return ModeSearchResult(log_lower_bound, **common_fields)
    return Bounds(log_lower_bound, log_upper_bound, **common_fields)  # Infinite if the pilot was incomplete.
