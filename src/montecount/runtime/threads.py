"""The pool of threads that runs jobs on this machine."""

import contextlib
import logging
import queue
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import CancelledError, Future

from montecount.core.job import Job, Resource
from montecount.core.method import MethodAbortedError
from montecount.jit.decorators import list_loaded_kernels, load_kernels
from montecount.runtime.processes import CURRENT_OWNER, JobOutcome, WorkerProcess, run_to_completion

logger = logging.getLogger(__name__)

# Thread i starts its replicate process once jobs that hold the GIL have used i times this much CPU time.
_GIL_SECONDS_PER_PROCESS = 0.1
_BACKGROUND_INDEX = -1  # The key of the process that belongs to no thread.


def run_in_thread[T](function: Callable[[], T]) -> Future[T]:
    """Call `function` in a daemon thread. Unlike an executor's, it does not block the exit if it hangs."""
    future: Future[T] = Future()

    def run() -> None:
        try:
            future.set_result(function())
        except Exception as error:
            future.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return future


class WorkerPool:
    """The local `Executor`: a thread for each core.

    A job that requires a subprocess runs in the thread's solver process. Once jobs that hold the GIL have
    used enough time, each thread but the first starts a replicate process to run them.
    """

    had_no_workers = False

    def __init__(self, core_count: int) -> None:
        self.core_count = core_count
        self._is_core_reserved = False
        self._is_closed = False
        self._abort_count = 0
        self._state_changed = threading.Condition()
        self._queue: queue.SimpleQueue[tuple[Job, Future] | None] = queue.SimpleQueue()
        self._solver_processes: dict[int, WorkerProcess] = {}
        self._replicate_processes: dict[int, WorkerProcess] = {}
        self._gil_seconds = 0.0
        for index in range(core_count):
            threading.Thread(target=self._serve_jobs, args=(index,), daemon=True).start()

    def submit(self, job: Job) -> Future[JobOutcome]:
        future: Future = Future()
        self._queue.put((job, future))
        return future

    def submit_jobs(self, jobs: Sequence[Job], costs: Sequence[float]) -> list[Future[JobOutcome]]:
        return list(map(self.submit, jobs))

    def run_in_background(self, job: Job) -> None:
        """Run a job in an additional process, and discard its outcome."""
        child = self._solver_processes[_BACKGROUND_INDEX] = WorkerProcess()

        def run() -> None:
            with contextlib.closing(child), contextlib.suppress(Exception):
                child.run_job(job)

        threading.Thread(target=run, daemon=True).start()

    def reserve_core(self) -> None:
        """Leave one core idle, for an external counter."""
        self._set_core_reserved(True)

    def release_core(self) -> None:
        self._set_core_reserved(False)

    def abort_jobs(self) -> None:
        """Make the running jobs raise `MemoryError` at their next step."""
        self._abort_count += 1

    def close(self) -> None:
        """Stop the threads after their current step, and kill the processes."""
        with self._state_changed:
            self._is_closed = True
            self._state_changed.notify_all()
            for child in (*self._solver_processes.values(), *self._replicate_processes.values()):
                child.kill()
        for _ in range(self.core_count):
            self._queue.put(None)

    def _set_core_reserved(self, is_reserved: bool) -> None:
        with self._state_changed:
            self._is_core_reserved = is_reserved
            self._state_changed.notify_all()
            if self.core_count == 1 and 0 in self._solver_processes:
                self._solver_processes[0].set_paused(is_reserved)

    def _wait_until_runnable(self, uses_reserved_core: bool) -> None:
        """Block while this thread's core is reserved. Raise `CancelledError` if the pool is closed."""
        if self._is_closed or (uses_reserved_core and self._is_core_reserved):
            with self._state_changed:
                self._state_changed.wait_for(lambda: self._is_closed or not self._is_core_reserved)
            if self._is_closed:
                raise CancelledError

    def _serve_jobs(self, index: int) -> None:
        CURRENT_OWNER.set(self)
        is_last_thread = index == self.core_count - 1
        try:
            while True:
                self._wait_until_runnable(is_last_thread)
                needs_process = index > 0 and self._gil_seconds > _GIL_SECONDS_PER_PROCESS * index
                if needs_process and index not in self._replicate_processes:
                    self._start_replicate_process(index)
                if (item := self._queue.get()) is None:
                    return
                job, future = item
                if self._is_core_reserved and is_last_thread and self.core_count > 1:
                    self._queue.put(item)
                elif future.set_running_or_notify_cancel():
                    self._resolve_future(future, job, index)
        except CancelledError:
            pass
        finally:
            for child in filter(
                None, (self._solver_processes.get(index), self._replicate_processes.get(index))
            ):
                child.close()

    def _resolve_future(self, future: Future[JobOutcome], job: Job, index: int) -> None:
        try:
            future.set_result(self._run_job(job, index))
        except MemoryError:
            logger.info("job %r ran out of memory", job.generator_function)
            future.set_exception(MemoryError())  # A traceback would keep the job's arrays alive.
        except Exception as error:
            if isinstance(error, MethodAbortedError) and not self._is_closed:
                logger.info("job %r aborted: %s", job.generator_function, str(error))
            future.set_exception(error)

    def _start_replicate_process(self, index: int) -> None:
        with self._state_changed:
            self._wait_until_runnable(False)
            self._replicate_processes[index] = WorkerProcess(cache_objects=True)
        self._run_in_replicate_process(Job(load_kernels, (list_loaded_kernels(),)), index)

    def _run_in_replicate_process(self, job: Job, index: int) -> JobOutcome | None:
        """Return None if the process is missing or fails. The thread then runs its jobs itself."""
        if (process := self._replicate_processes.get(index)) and process.is_alive:
            try:
                return process.run_job(job)
            except Exception as error:
                if not self._is_closed:
                    logger.info("replicate process %d failed: %s", index, str(error))
                process.close()
        return None

    def _run_job(self, job: Job, index: int) -> JobOutcome:
        # With several cores, a reserved one finishes its job first: otherwise the round would wait for it.
        is_single_core = self.core_count == 1
        initial_abort_count = self._abort_count

        def before_step() -> None:
            self._wait_until_runnable(is_single_core)
            if self._abort_count > initial_abort_count:
                raise MemoryError

        if job.resource is Resource.PROCESS:
            outcome = self._run_in_replicate_process(job, index) or run_to_completion(job, before_step)
            self._gil_seconds += outcome.cpu_seconds
            return outcome
        if job.resource is Resource.THREAD:
            return run_to_completion(job, before_step)
        with self._state_changed:
            self._wait_until_runnable(is_single_core)
            if index in self._solver_processes and not self._solver_processes[index].is_alive:
                self._solver_processes.pop(index).close()
            if index not in self._solver_processes:
                self._solver_processes[index] = WorkerProcess()
        return self._solver_processes[index].run_job(job)
