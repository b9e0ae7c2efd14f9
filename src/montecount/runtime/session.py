"""The workers, timeout, memory limit and interruption of a run.

The calling thread only schedules and waits, so the limits and Ctrl-C hold whatever a job is doing.
"""

import contextlib
import logging
import math
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import FIRST_COMPLETED, Future, wait
from typing import Any

import numpy as np

from montecount.core.job import Job, Steps
from montecount.jit.compile_clock import COMPILE_CLOCK
from montecount.jit.decorators import compile_unclaimed_modules, list_pending_modules
from montecount.runtime.blas import limit_blas_threads
from montecount.runtime.executor import Executor, SchedulerLostError
from montecount.runtime.memory import MemoryGuard
from montecount.runtime.processes import CURRENT_OWNER, JobOutcome
from montecount.runtime.settings import Settings
from montecount.runtime.threads import WorkerPool
lazy from montecount.runtime.dask import Cluster
lazy from montecount.runtime.external_counter import ExternalCounter

logger = logging.getLogger(__name__)

_POLL_INTERVAL_SECONDS = 0.05  # Between checks of the limits.
_PROGRESS_INTERVAL_SECONDS = 0.1


class RunStoppedError(Exception):
    """The run timed out, was interrupted or got an external count. It ends with its current answer."""


class Session:
    """Runs jobs within the limits of `settings`.

    A command passes the `time.monotonic()` of its start as `start_time`. The limits then cover the whole
    process. Setting `stop_event` ends the run with its current answer.
    """

    def __init__(
        self, settings: Settings, start_time: float | None = None, stop_event: threading.Event | None = None
    ):
        self.settings = settings
        self.stop_event = stop_event or threading.Event()
        self.memory_guard = MemoryGuard(
            settings.memory, settings.workers, covers_process=start_time is not None
        )
        self.external_counter: ExternalCounter | None = None
        self.on_tick: Callable[[], None] = lambda: None
        self.stop_reason = "the run was interrupted"
        self._start_time = time.monotonic() if start_time is None else start_time
        self._initial_compile_seconds = COMPILE_CLOCK.elapsed_seconds
        self._last_tick_time = self._last_report_seconds = -math.inf
        self._has_second_compiler = False

    @property
    def elapsed_seconds(self) -> float:
        """The elapsed time, without the compilation of kernels."""
        return (
            time.monotonic()
            - self._start_time
            - (COMPILE_CLOCK.elapsed_seconds - self._initial_compile_seconds)
        )

    @contextlib.contextmanager
    def start_workers(self) -> Iterator[None]:
        """Start the workers. At a limit or on Ctrl-C, the block exits early without an exception."""
        self.worker_pool = WorkerPool(self.memory_guard.worker_count)
        # It runs the pilots and replicates. Every other job stays on `worker_pool`.
        self.executor: Executor = self.worker_pool
        try:
            with (
                CURRENT_OWNER.set(self.worker_pool),
                limit_blas_threads(),
                contextlib.suppress(RunStoppedError, KeyboardInterrupt),
            ):
                try:
                    if self.settings.scheduler is not None:
                        self.executor = self.call_function(lambda: Cluster(self.settings.scheduler))
                    yield
                except MemoryError:
                    self.stop_reason = self.memory_guard.stop_reason
                    logger.info("run stopped: %s", self.stop_reason)
                except SchedulerLostError:
                    self.stop_reason = "the connection to the Dask scheduler was lost"
                    logger.info("run stopped: %s", self.stop_reason)
        finally:
            self.worker_pool.close()
            if self.external_counter:
                self.external_counter.stop()
            if self.executor is not self.worker_pool:
                self.executor.close()

    def extend_timeout(self, seconds: float) -> None:
        """Exclude `seconds` from the elapsed time."""
        self._start_time += seconds

    def run_job(self, job: Job) -> Any:
        """Run `job` on a local worker, and return its value."""
        return self.wait_for_value(self.worker_pool.submit(job))

    def call_function(self, function: Callable[[], Any]) -> Any:
        """Call `function` on a local worker, so that the limits hold while it runs."""
        return self.run_job(Job(_call_as_job, (function,)))

    def wait_for_value(self, future: Future[JobOutcome]) -> Any:
        self.wait_for_future(future)
        return future.result().value

    def wait_for_future(self, future: Future) -> None:
        while not future.done():
            self.wait_for_tick(future)

    def wait_for_tick(self, *futures: Future) -> None:
        """Check the limits, then wait for one poll interval or until one of `futures` is done."""
        self.check_limits()
        watched = [*futures, self.external_counter.count_future] if self.external_counter else list(futures)
        wait(
            watched,
            min(_POLL_INTERVAL_SECONDS, max(0.0, self.settings.time - self.elapsed_seconds)),
            FIRST_COMPLETED,
        )

    def report_progress(
        self, progress: Callable[[Any], object] | None, get_result: Callable[[], Any]
    ) -> bool:
        """Call `progress` with the current result if a report is due; return True if it asks to stop."""
        if not progress or abs(self.elapsed_seconds - self._last_report_seconds) < _PROGRESS_INTERVAL_SECONDS:
            return False
        self._last_report_seconds = self.elapsed_seconds
        response = progress(get_result())
        return response is True or response is np.True_

    def check_limits(self) -> None:
        """Raise `RunStoppedError` if the run must end. Once per poll interval, enforce the memory limit."""
        if self.stop_event.is_set() or (self.external_counter and self.external_counter.count_future.done()):
            raise RunStoppedError
        if (seconds := self.elapsed_seconds) >= self.settings.time:
            self.stop_reason = (
                f"the limit of {self.settings.time:g} s passed; more time or workers would help"
            )
            if self.executor.had_no_workers:
                self.stop_reason = (
                    f"the limit of {self.settings.time:g} s passed while the cluster had no workers"
                )
            raise RunStoppedError
        if time.monotonic() - self._last_tick_time >= _POLL_INTERVAL_SECONDS:
            self._last_tick_time = time.monotonic()
            if not COMPILE_CLOCK.is_running:
                self.memory_guard.enforce_limit(self.worker_pool, seconds)
            elif (
                self.worker_pool.core_count > 1
                and self.memory_guard.fits_second_compiler
                and not self._has_second_compiler
            ):
                self._has_second_compiler = True  # Numba compiles one kernel at a time.
                self.worker_pool.run_in_background(Job(compile_unclaimed_modules, (list_pending_modules(),)))
            self.on_tick()


def _call_as_job(function: Callable[[], Any]) -> Steps[Any]:
    yield 0.0
    return function()
