"""Keeps a run within its memory limit.

Each job is given a budget in advance. Solvers cannot be given one, so the total usage is monitored as well.
"""

import logging

import psutil

from montecount.runtime.processes import WorkerProcess
from montecount.runtime.resource_limits import get_available_memory
from montecount.runtime.threads import WorkerPool

logger = logging.getLogger(__name__)

_BASELINE_BYTES = 170 << 20  # Python, NumPy and Numba.
_BYTES_PER_WORKER = 120 << 20  # A solver's process, and a beam of useful width.
_MIN_JOB_BUDGET_BYTES = 8 << 20
_ALARM_FRACTION = 0.92  # Of the limit: usage grows between two measurements.
_GRACE_PERIOD_SECONDS = 0.3  # For aborted jobs to free their memory.
_MIN_DEFAULT_LIMIT_BYTES = 512 << 20  # Half of a small container would not hold the program.
_MAX_DEFAULT_FRACTION = 0.9  # Of the available memory.
_COMPILER_BYTES = 512 << 20  # The peak of a process that compiles kernels.


class MemoryGuard:
    """Divides `limit` bytes among at most `max_worker_count` workers, and enforces it.

    Unless `covers_process` is set, what the user's program held before the run is not counted.
    """

    def __init__(self, limit: int | None, max_worker_count: int, covers_process: bool) -> None:
        self._process = psutil.Process()
        self._limit = limit or _compute_default_limit()
        self._covers_process = covers_process
        self._excluded_bytes = 0 if covers_process else self._process.memory_info().rss
        self._alarm_time: float | None = None
        usable_bytes = self._limit - _BASELINE_BYTES
        self.worker_count = max(1, min(max_worker_count, usable_bytes // _BYTES_PER_WORKER))
        # Half is reserved for the estimators and warm-start states that pilots return.
        self.job_budget_bytes = max(_MIN_JOB_BUDGET_BYTES, usable_bytes // (2 * self.worker_count))
        self.fits_second_compiler = self._limit >= 2 * _COMPILER_BYTES
        self.stop_reason = f"the memory limit of {self._limit >> 20} MiB was reached; more memory would help"

    def enforce_limit(self, pool: WorkerPool, elapsed_seconds: float) -> None:
        """Near the limit, kill the largest child; without one, abort the jobs, then raise `MemoryError`.

        The runs of one command share its limit, so each counts all children, but kills only those of `pool`.
        """
        child_bytes = {
            child: child.measure_memory()
            for child in WorkerProcess.list_open()
            if self._covers_process or child.owner is pool
        }
        used_bytes = self._process.memory_info().rss - self._excluded_bytes + sum(child_bytes.values())
        if used_bytes < _ALARM_FRACTION * self._limit:
            self._alarm_time = None
        elif any(child_bytes.values()):
            largest = max(child_bytes, key=child_bytes.__getitem__)
            if largest.owner is pool:
                largest.kill("it ran out of memory")
        elif self._alarm_time is None:
            logger.info("aborting the running jobs: %d of %d bytes are in use", used_bytes, self._limit)
            self._alarm_time = elapsed_seconds
            pool.abort_jobs()
        elif used_bytes > self._limit or elapsed_seconds - self._alarm_time > _GRACE_PERIOD_SECONDS:
            raise MemoryError


def _compute_default_limit() -> int:
    available = get_available_memory()
    return max(available // 2, min(_MIN_DEFAULT_LIMIT_BYTES, int(_MAX_DEFAULT_FRACTION * available)))
