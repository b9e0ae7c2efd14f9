"""A child process for jobs that call a solver, which cannot be interrupted and may crash.

It is a plain subprocess, which starts eight times faster than a pool's and never reruns the user's script.
Its standard error is logged at level DEBUG.
"""

import contextlib
import ctypes
import logging
import os
import pickle
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any, ClassVar, NamedTuple

import psutil

from montecount.core.job import Job
from montecount.core.method import MethodAbortedError

logger = logging.getLogger(__name__)

_BOOTSTRAP_SOURCE = (
    f"import sys; sys.path[:] = sys.argv[3:]; from {__name__} import serve_jobs; "
    "serve_jobs(int(sys.argv[1]), bool(int(sys.argv[2])))"
)
_PR_SET_PDEATHSIG = 1
_MAX_STDERR_LINE_BYTES = 1000  # Longer lines are split, which bounds the length of an error message.
_STDERR_TIMEOUT_SECONDS = 0.5  # A grandchild can keep the pipe open after the child has died.

# Bytes. With lower thresholds glibc releases each freed array at once, which slows NumPy up to three times.
MMAP_THRESHOLD = 32 << 20
TRIM_THRESHOLD = 64 << 20
_ENVIRONMENT = {
    "OPENBLAS_NUM_THREADS": "1",
    "MALLOC_MMAP_THRESHOLD_": str(MMAP_THRESHOLD),
    "MALLOC_TRIM_THRESHOLD_": str(TRIM_THRESHOLD),
}

# In a new process group the child does not receive Ctrl-C, which the parent handles.
if sys.platform == "win32":
    _PROCESS_GROUP_OPTIONS = {"creationflags": subprocess.CREATE_NEW_PROCESS_GROUP}
else:
    _PROCESS_GROUP_OPTIONS = {"process_group": 0}

# The `WorkerPool` of the run that this thread belongs to. It owns the processes that the thread starts.
CURRENT_OWNER: ContextVar[object] = ContextVar("owner", default=None)


class JobOutcome(NamedTuple):
    """The return value of a job, and the resources that it used."""

    value: Any
    cost: float
    cpu_seconds: float  # CPU time. It is reported, and affects no decision.


def run_to_completion(job: Job, before_step: Callable[[], None] = lambda: None) -> JobOutcome:
    """Run `job` in this thread. `before_step` may raise to stop it."""
    steps = job.generator_function(*job.arguments)
    cost = 0.0
    start_time = time.thread_time()
    while True:
        before_step()
        try:
            cost += next(steps)
        except StopIteration as stop:
            return JobOutcome(stop.value, cost, time.thread_time() - start_time)


class WorkerProcess:
    """A process that runs one job at a time, and does not outlive the thread that started it.

    With `cache_objects`, each object is sent only once, so jobs must not hold objects that change.
    """

    _open_instances: ClassVar[set[WorkerProcess]] = set()

    def __init__(self, cache_objects: bool = False) -> None:
        self.owner = CURRENT_OWNER.get()
        self._kill_reason: str | None = None
        self._last_stderr_line = ""
        # Not `subprocess.PIPE`: closing the process would then wait for the thread that reads it.
        read_descriptor, write_descriptor = os.pipe()
        self._stderr_thread = threading.Thread(target=self._log_stderr, args=(read_descriptor,), daemon=True)
        arguments = [str(os.getpid()), str(int(cache_objects)), *sys.path]
        try:
            self._process = psutil.Popen(
                [sys.executable, "-c", _BOOTSTRAP_SOURCE, *arguments],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=write_descriptor,
                env=os.environ | _ENVIRONMENT,
                **_PROCESS_GROUP_OPTIONS,
            )
        finally:
            os.close(write_descriptor)
            self._stderr_thread.start()
        self._pickler = (
            pickle.Pickler(self._process.stdin, pickle.HIGHEST_PROTOCOL) if cache_objects else None
        )
        self._open_instances.add(self)

    @classmethod
    def list_open(cls) -> list[WorkerProcess]:
        """Return the processes of all runs that have not been closed."""
        return list(cls._open_instances)

    def run_job(self, job: Job) -> JobOutcome:
        """Run `job` and re-raise its exception. Raise `MethodAbortedError` if the process dies."""
        try:
            (self._pickler or pickle.Pickler(self._process.stdin)).dump(job)
            self._process.stdin.flush()
            outcome = pickle.load(self._process.stdout)
        except OSError, EOFError, ValueError, pickle.UnpicklingError:
            self.kill()
            raise MethodAbortedError(self._kill_reason or self._describe_crash()) from None
        if isinstance(outcome, Exception):
            raise outcome
        return outcome

    @property
    def is_alive(self) -> bool:
        return self._process.poll() is None

    def measure_memory(self) -> int:
        """Return the resident set size in bytes."""
        with contextlib.suppress(psutil.NoSuchProcess):
            return self._process.memory_info().rss
        return 0

    def set_paused(self, is_paused: bool) -> None:
        with contextlib.suppress(psutil.NoSuchProcess):
            (self._process.suspend if is_paused else self._process.resume)()

    def kill(self, reason: str | None = None) -> None:
        """Kill the process. Its current job fails with `reason`."""
        if reason:
            self._kill_reason = reason
            logger.info("killing process %d: %s", self._process.pid, reason)
        with contextlib.suppress(psutil.NoSuchProcess):
            self._process.kill()

    def close(self) -> None:
        self._open_instances.discard(self)
        self.kill()
        with contextlib.suppress(OSError):
            self._process.__exit__(None, None, None)

    def _log_stderr(self, descriptor: int) -> None:
        with open(descriptor, "rb") as stream:
            while data := stream.readline(_MAX_STDERR_LINE_BYTES):
                if line := data.decode(errors="replace").strip():
                    self._last_stderr_line = line
                    logger.debug("process %d: %s", self._process.pid, line)

    def _describe_crash(self) -> str:
        self._stderr_thread.join(_STDERR_TIMEOUT_SECONDS)
        if not self._last_stderr_line:
            return "the solver's process died"
        return f"the solver's process died; its last output was {self._last_stderr_line!r}"


def set_parent_death_signal(signal_number: int) -> None:
    """Have Linux send `signal_number` to this process when the thread that started it exits."""
    ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal_number)


def serve_jobs(parent_pid: int, cache_objects: bool) -> None:
    """In the child: read jobs from stdin and write their outcomes to stdout, until the parent exits."""
    if sys.platform == "linux":
        set_parent_death_signal(signal.SIGKILL)
        if os.getppid() != parent_pid:  # The parent died before that call.
            return
    else:
        threading.Thread(target=_exit_with_parent, args=(parent_pid,), daemon=True).start()
    reply_stream = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # What a solver prints must not corrupt the replies.
    unpickler = pickle.Unpickler(sys.stdin.buffer)
    while True:
        job = unpickler.load() if cache_objects else pickle.load(sys.stdin.buffer)  # Raises at end of input.
        outcome: object
        try:
            outcome = run_to_completion(job)
        except Exception as error:
            outcome = error
        pickle.dump(outcome, reply_stream)
        reply_stream.flush()


def _exit_with_parent(parent_pid: int) -> None:
    with contextlib.suppress(psutil.NoSuchProcess):
        psutil.Process(parent_pid).wait()
    os._exit(1)
