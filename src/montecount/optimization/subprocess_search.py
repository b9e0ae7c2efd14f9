"""Run a search in a subprocess that is suspended between time slices, so it shares its worker's core."""

import contextlib
import functools
from collections.abc import Callable, Generator
from concurrent.futures import wait
from typing import Any

import numpy as np

from montecount.core.job import Job, Steps
from montecount.core.method import MethodAbortedError
from montecount.optimization.problem import Candidate, SearchContext, SearchSteps
from montecount.runtime.threads import run_in_thread

# Receives the best point of the run if that has changed, and otherwise None.
SearchCoroutine = Generator[Candidate | None, np.ndarray | None]

_TIME_SLICE_SECONDS = 0.1
_active_search: list[SearchCoroutine] = []  # In the subprocess, holds its only search.


def run_in_subprocess(
    context: SearchContext, search: Callable[..., SearchCoroutine], *arguments: Any
) -> SearchSteps:
    """Yield the candidates of `search(*arguments)`, and None after each time slice without a reply."""
    process = context.start_process()
    job = Job(_start_search, (search, arguments))
    sent_point = None
    with contextlib.suppress(MethodAbortedError):  # The search ended or crashed; the other searches continue.
        while True:
            reply = run_in_thread(functools.partial(process.run_job, job))
            while not wait([reply], _TIME_SLICE_SECONDS).done:
                process.set_paused(True)
                yield None
                process.set_paused(False)
            yield reply.result().value
            best_point = context.best_point
            job = Job(_resume_search, (None if best_point is sent_point else best_point,))
            sent_point = best_point


def _start_search(
    search: Callable[..., SearchCoroutine], arguments: tuple[Any, ...]
) -> Steps[Candidate | None]:
    _active_search.append(search(*arguments))
    return _resume_search(None)


def _resume_search(best_point: np.ndarray | None) -> Steps[Candidate | None]:
    yield 0.0
    try:
        return _active_search[0].send(best_point)
    except StopIteration, MemoryError:
        raise MethodAbortedError("the subprocess search finished or ran out of memory") from None
