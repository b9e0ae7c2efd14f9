"""The answer in a checkpoint, and the rules under which it replaces the answer of the current run."""

import math
from dataclasses import replace

from montecount.checkpoint.journal import Entry, decode_exact_number, encode_exact_number
from montecount.core.result import Result

# A saved estimate is confirmed by an interval of at most this many times its own width, which costs about a
# ninth of its replicates. A wider interval would also agree with an estimate that is far too low.
MAX_CONFIRMING_WIDTH_RATIO = 3.0


def encode_answer(result: Result) -> Entry:
    """Return `result` with the keys of format 1."""
    return {
        "status": result.status,
        "log10_low": result.log10_low,
        "log10_high": result.log10_high,
        "delta": result.delta,
        "method": result.method,
        "reason": result.reason,
        "count": encode_exact_number(result.amount),
    }


def decode_answer(answer: Entry, template: Result) -> Result:
    """Return `template` with the fields that `answer` stores."""
    return replace(
        template,
        status=answer["status"],
        log10_low=answer["log10_low"],
        log10_high=answer["log10_high"],
        delta=answer["delta"],
        method=answer["method"],
        reason=answer["reason"],
        amount=decode_exact_number(answer["count"]),
    )


def select_answer(current: Result, saved: Result) -> Result:
    """Return `saved` if it is the more precise and `current` contradicts it on neither side."""
    if current.status == "exact":
        return current
    if saved.status == "exact":
        return replace(saved, delta=current.delta, converged=True)
    if saved.delta > current.delta or _rank_answer(current) <= _rank_answer(saved):
        return current
    if _is_contradicted(saved, current):
        return current
    saved_error, current_error = _get_relative_error(saved), _get_relative_error(current)
    if saved_error > current.epsilon:
        return replace(saved, converged=False, reason=current.reason)
    confirming_error = max(current.epsilon, MAX_CONFIRMING_WIDTH_RATIO * saved_error)
    if saved.status == "estimate" and current_error > confirming_error:
        reason = f"new replicates have not confirmed the checkpoint's estimate: {current.reason}"
        return replace(saved, converged=False, reason=reason)
    return replace(saved, converged=True, reason=None)


def _is_contradicted(saved: Result, current: Result) -> bool:
    """Return True if the saved count, or the saved lower bound, is outside the current interval."""
    log10 = saved.log10 if saved.answered else saved.log10_low
    if log10 is None:
        return False
    is_too_high = current.log10_high is not None and log10 > current.log10_high
    is_too_low = saved.answered and current.log10_low is not None and log10 < current.log10_low
    return is_too_high or is_too_low


def _get_relative_error(result: Result) -> float:
    return math.inf if result.relative_error is None else result.relative_error


def _rank_answer(result: Result) -> tuple[float, float]:
    """Return a sort key that is lower for the more precise result."""
    return _get_relative_error(result), math.inf if result.log10_low is None else -result.log10_low
