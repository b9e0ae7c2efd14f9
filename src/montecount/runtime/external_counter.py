"""An external exact counter that runs concurrently with the engines, on one of the run's cores."""

import contextlib
import logging
import os
import signal
import sys
import tempfile
import threading
import warnings
from concurrent.futures import Future

import psutil

from montecount.core.errors import InputWarning
from montecount.core.exact_number import ExactNumber
from montecount.core.job import Job, Steps
from montecount.jit.compile_clock import COMPILE_CLOCK
from montecount.runtime.processes import WorkerProcess, set_parent_death_signal
from montecount.runtime.threads import WorkerPool

logger = logging.getLogger(__name__)

# With one core, the counter and the engines alternate in time slices of these lengths.
_COUNTER_SLICE_SECONDS = 0.35
_ENGINE_SLICE_SECONDS = 0.3


class _ProcessTree(WorkerProcess):
    """A child whose descendants are measured, paused and killed with it."""

    def measure_memory(self) -> int:
        total_bytes = super().measure_memory()
        for process in self._list_descendants():
            with contextlib.suppress(psutil.Error):
                total_bytes += process.memory_info().rss
        return total_bytes

    def set_paused(self, is_paused: bool) -> None:
        super().set_paused(is_paused)
        for process in self._list_descendants():
            with contextlib.suppress(psutil.Error):
                (process.suspend if is_paused else process.resume)()

    def kill(self, reason: str | None = None) -> None:
        descendants = self._list_descendants()
        # The group includes orphans. Its ID cannot be reused before the child has been waited for.
        if sys.platform != "win32" and self._process.returncode is None:
            with contextlib.suppress(OSError):
                os.killpg(self._process.pid, signal.SIGKILL)
        super().kill(reason)
        for process in descendants:
            with contextlib.suppress(psutil.Error):
                process.kill()

    def _list_descendants(self) -> list[psutil.Process]:
        """Include the members of the process group, since a descendant whose parent exits is reparented."""
        descendants: set[psutil.Process] = set()
        with contextlib.suppress(psutil.Error):
            descendants.update(self._process.children(recursive=True))
        if sys.platform != "win32" and self._process.returncode is None:
            for pid in psutil.pids():
                with contextlib.suppress(OSError, psutil.Error):
                    if pid != self._process.pid and os.getpgid(pid) == self._process.pid:
                        descendants.add(psutil.Process(pid))
        return list(descendants)


def _prepare_process(temporary_directory: str) -> Steps[None]:
    """In the child: keep temporary files where the parent deletes them, and end the group if it dies."""
    yield 0.0
    os.environ["TMPDIR"] = tempfile.tempdir = temporary_directory
    if sys.platform == "linux":
        signal.signal(signal.SIGHUP, lambda *_: os.killpg(0, signal.SIGKILL))
        set_parent_death_signal(signal.SIGHUP)


class ExternalCounter:
    """Starts `job`, which returns an exact count, in a process tree on a core reserved from `pool`."""

    def __init__(self, name: str, job: Job, pool: WorkerPool) -> None:
        self.name = name
        self.count_future: Future[ExactNumber] = Future()  # Never set if the counter fails.
        self.error: str | None = None
        self._warning: str | None = None  # Why it failed, until the user has been told.
        self._pool = pool
        self._child = _ProcessTree()
        self._directory = tempfile.TemporaryDirectory(prefix="montecount-", ignore_cleanup_errors=True)
        self._finished = threading.Event()
        self._lock = threading.Lock()
        pool.reserve_core()
        threading.Thread(target=self._run_counter, args=(job,), daemon=True).start()
        threading.Thread(target=self._alternate_time_slices, daemon=True).start()

    def stop(self) -> None:
        """Kill the counter if it is running, and warn if the user's counter has failed."""
        with self._lock:
            if not self._finished.is_set():
                self.error = "stopped before it finished"
                self._finished.set()
                self._child.kill()
                self._directory.cleanup()
            warning, self._warning = self._warning, None
        if warning and self.name == "external":
            warnings.warn(f"external_counter gave no count: {warning}", InputWarning, stacklevel=2)

    def _run_counter(self, job: Job) -> None:
        count, message = None, None
        try:
            self._child.run_job(Job(_prepare_process, (self._directory.name,)))
            count = self._child.run_job(job).value
        except Exception as error:  # The engines continue after any failure of the counter.
            message = str(error)
        with self._lock:  # The run may end as soon as it sees the outcome, so the cleanup comes first.
            self._child.close()
            self._directory.cleanup()
            if not self._finished.is_set():
                self._finished.set()
                self.error = self._warning = message
                if message is not None:
                    logger.info("counter %r gave no count: %s", self.name, message)
                if count is not None:
                    self.count_future.set_result(count)

    def _alternate_time_slices(self) -> None:
        while not self._finished.wait(_COUNTER_SLICE_SECONDS):
            if self._pool.core_count == 1 or COMPILE_CLOCK.is_running:
                self._child.set_paused(True)
                self._pool.release_core()
                # The run's clock is stopped during compilation, so the counter stays paused.
                while not self._finished.wait(_ENGINE_SLICE_SECONDS) and COMPILE_CLOCK.is_running:
                    pass
                self._pool.reserve_core()
                self._child.set_paused(False)
        self._pool.release_core()
