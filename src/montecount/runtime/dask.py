"""Runs jobs on a Dask cluster, in bundles of about a second.

A method or estimator is stored in the scheduler's metadata, and each worker fetches it once. If it were a
task that the jobs depend on, Dask would queue them all on the worker that holds it.
"""

import contextlib
import ctypes
import functools
import itertools
import logging
import math
import pickle
import platform
import threading
import time
import uuid
from collections.abc import Iterator, Sequence
from concurrent.futures import CancelledError, Future, InvalidStateError, wait
from dataclasses import replace
from typing import Any

from montecount.core.errors import InputError
from montecount.core.job import Job, Resource
from montecount.core.method import MethodAbortedError
from montecount.runtime.blas import limit_blas_threads
from montecount.runtime.executor import SchedulerLostError
from montecount.runtime.processes import (
    MMAP_THRESHOLD,
    TRIM_THRESHOLD,
    JobOutcome,
    WorkerProcess,
    run_to_completion,
)
from montecount.runtime.threads import run_in_thread

try:
    import cloudpickle
    import distributed
except ImportError:
    raise InputError("a cluster needs the extra 'cluster', which is Dask: pip install distributed") from None

logger = logging.getLogger(__name__)

_TARGET_BUNDLE_COST = 1.0  # Nominal seconds.
_SMALL_BUNDLE_COST = 0.04  # Nominal seconds. Bundles are smaller only if threads would otherwise be idle.
_BUNDLE_OVERHEAD_SECONDS = 0.0025  # What one bundle costs the client and the scheduler.
_CONNECT_TIMEOUT_SECONDS = 4
_DISCONNECT_TIMEOUT_SECONDS = 1
_CLOSE_TIMEOUT_SECONDS = 2  # A scheduler that hangs must not delay the answer.
_THREAD_COUNT_TTL_SECONDS = 1  # Workers join and leave during a run.
_CANCELLATION_POLL_SECONDS = 0.2
_MAX_CACHED_OBJECTS = 48  # Methods and estimators, on each worker.
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3  # Parameter numbers of glibc's mallopt.

_thread_state = threading.local()
_fetch_lock = threading.Lock()


class Cluster:
    """An `Executor` connected to `scheduler`, which is a Dask client or an address."""

    def __init__(self, scheduler: Any) -> None:
        self._is_user_client = isinstance(scheduler, distributed.Client)
        try:
            self._client = scheduler if self._is_user_client else _connect_client(scheduler)
            self._thread_count = sum(self._client.nthreads().values())
        except OSError, ValueError, TypeError:
            raise InputError(f"no Dask scheduler answers at {scheduler}") from None
        self._run_key = f"montecount-{uuid.uuid4().hex}"
        self._uploaded_objects: dict[int, object] = {}  # The reference keeps each id from being reused.
        self._thread_count_time = -math.inf
        self._bundles: list[Any] = []
        self._submission_lock = threading.Lock()

    @property
    def had_no_workers(self) -> bool:
        """Whether the scheduler last reported no threads, and no bundle has finished since."""
        return not self._thread_count and not any(bundle.done() for bundle in self._bundles)

    def submit_jobs(self, jobs: Sequence[Job], costs: Sequence[float]) -> list[Future[JobOutcome]]:
        """Start `jobs`. The first argument of each is a large object that many jobs share."""
        futures: list[Future[JobOutcome]] = [Future() for _ in jobs]

        def submit_or_fail() -> None:
            try:
                with self._submission_lock:
                    self._submit_bundles(jobs, costs, futures)
            except Exception as error:
                _resolve_futures(futures, [_translate_error(error, self._client)] * len(futures))

        if jobs:
            run_in_thread(submit_or_fail)
        return futures

    def close(self) -> None:
        wait([run_in_thread(self._disconnect)], _CLOSE_TIMEOUT_SECONDS)

    def _count_threads(self) -> int:
        if time.monotonic() - self._thread_count_time > _THREAD_COUNT_TTL_SECONDS:
            self._thread_count_time = time.monotonic()
            self._thread_count = sum(self._client.nthreads().values())
        return self._thread_count

    def _submit_bundles(
        self, jobs: Sequence[Job], costs: Sequence[float], futures: list[Future[JobOutcome]]
    ) -> None:
        if self._client.status != "running":
            raise SchedulerLostError
        self._bundles = [bundle for bundle in self._bundles if not bundle.done()]
        job_indices = list(_split_into_bundles(jobs, costs, max(1, self._count_threads())))
        object_keys = [self._upload_object(jobs[indices[0]].arguments[0]) for indices in job_indices]
        partial_jobs = [replace(job, arguments=job.arguments[1:]) for job in jobs]
        payloads = [cloudpickle.dumps([partial_jobs[index] for index in indices]) for indices in job_indices]
        bundles = self._client.map(_run_bundle, object_keys, payloads, pure=False)
        for indices, bundle in zip(job_indices, bundles, strict=True):
            bundle.add_done_callback(
                functools.partial(_deliver_outcomes, [futures[index] for index in indices])
            )
            self._bundles.append(bundle)

    def _disconnect(self) -> None:
        """Release the bundles, which makes Dask cancel them, and delete the run's metadata."""
        for future in self._bundles:
            future.release()
        with contextlib.suppress(OSError):
            if self._client.status == "running":
                self._client.set_metadata([self._run_key], {})
        if not self._is_user_client:
            with contextlib.suppress(OSError):
                self._client.close(timeout=_DISCONNECT_TIMEOUT_SECONDS)

    def _upload_object(self, shared_object: object) -> str:
        """Store `shared_object` on the scheduler once, and return its key."""
        if id(shared_object) not in self._uploaded_objects:
            try:
                self._client.set_metadata(
                    [self._run_key, str(id(shared_object))], cloudpickle.dumps(shared_object)
                )
            except (TypeError, pickle.PicklingError) as error:
                raise InputError(f"the problem cannot be sent to a cluster: {error}") from None
            self._uploaded_objects[id(shared_object)] = shared_object
        return f"{self._run_key}/{id(shared_object)}"


@functools.lru_cache(_MAX_CACHED_OBJECTS)
def _fetch_object(object_key: str) -> Any:
    if (payload := distributed.get_client().get_metadata(object_key.split("/"), None)) is None:
        raise MethodAbortedError("the run is over")
    return pickle.loads(payload)


def _connect_client(address: str) -> Any:
    return distributed.Client(address, timeout=_CONNECT_TIMEOUT_SECONDS, set_as_default=False)


def _split_into_bundles(
    jobs: Sequence[Job], costs: Sequence[float], thread_count: int
) -> Iterator[list[int]]:
    """Yield the indices of consecutive `jobs` that share their first argument.

    A bundle costs about `_TARGET_BUNDLE_COST`, or more if the scheduler could not keep up. Bundles shrink
    toward the end of the round, so that no worker is idle for long.
    """
    remaining_cost = sum(costs)
    min_cost = max(
        min(
            2 * thread_count * _BUNDLE_OVERHEAD_SECONDS, math.sqrt(remaining_cost * _BUNDLE_OVERHEAD_SECONDS)
        ),
        min(_SMALL_BUNDLE_COST, remaining_cost / thread_count),
    )
    for _, group in itertools.groupby(range(len(jobs)), lambda index: id(jobs[index].arguments[0])):
        bundle, bundle_cost = [], 0.0
        for index in group:
            bundle.append(index)
            bundle_cost += costs[index]
            if bundle_cost >= max(min_cost, min(_TARGET_BUNDLE_COST, remaining_cost / thread_count / 2)):
                yield bundle
                remaining_cost -= bundle_cost
                bundle, bundle_cost = [], 0.0
        if bundle:
            yield bundle
            remaining_cost -= bundle_cost


def _translate_error(error: Exception, client: Any) -> Exception:
    """Return `SchedulerLostError` for each of the ways in which Dask reports one, otherwise `error`."""
    is_lost = isinstance(error, CancelledError | OSError) or client.status != "running"
    return SchedulerLostError() if is_lost else error


def _deliver_outcomes(futures: list[Future[JobOutcome]], bundle: Any) -> None:
    try:
        outcomes = pickle.loads(bundle.result())
    except distributed.KilledWorker:
        outcomes = [MethodAbortedError("it killed the workers that ran it")] * len(futures)
    except Exception as error:
        outcomes = [_translate_error(error, bundle.client)] * len(futures)
    for outcome in outcomes:
        if isinstance(outcome, MethodAbortedError | MemoryError):
            logger.info("job in bundle %s aborted: %r", bundle.key, outcome)
    _resolve_futures(futures, outcomes)


def _resolve_futures(futures: list[Future[JobOutcome]], outcomes: Sequence[JobOutcome | Exception]) -> None:
    for future, outcome in zip(futures, outcomes, strict=True):
        with contextlib.suppress(InvalidStateError):
            if isinstance(outcome, Exception):
                future.set_exception(outcome)
            else:
                future.set_result(outcome)


def _run_bundle(object_key: str, payload: bytes) -> bytes:
    """On a worker: run the pickled jobs on the object `object_key`, and return their pickled outcomes."""
    outcomes: list[JobOutcome | Exception] = []
    _set_malloc_thresholds()
    with limit_blas_threads(), contextlib.closing(_CancellationMonitor()) as monitor:
        for partial_job in pickle.loads(payload):
            try:
                with _fetch_lock:
                    job = replace(partial_job, arguments=(_fetch_object(object_key), *partial_job.arguments))
                monitor.raise_if_canceled()
                if job.resource is Resource.SOLVER_PROCESS:
                    outcomes.append(monitor.get_child().run_job(job))
                else:
                    outcomes.append(run_to_completion(job, monitor.raise_if_canceled))
            except (MethodAbortedError, MemoryError) as error:
                outcomes.append(error)
    return cloudpickle.dumps(outcomes)


@functools.cache
def _set_malloc_thresholds() -> None:
    """Restore the thresholds, which Dask lowers, to those that glibc would reach by itself."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).mallopt(_M_MMAP_THRESHOLD, MMAP_THRESHOLD)
        ctypes.CDLL(None).mallopt(_M_TRIM_THRESHOLD, TRIM_THRESHOLD)


class _CancellationMonitor:
    """Polls the state of the current task, since Dask cannot stop a task that is running."""

    def __init__(self) -> None:
        self._task = distributed.get_worker().state.tasks[distributed.worker.thread_state.key]
        self._child: WorkerProcess | None = None
        self._is_closed = False

    def close(self) -> None:
        self._is_closed = True

    def raise_if_canceled(self) -> None:
        if self._task.state == "cancelled":
            raise MethodAbortedError("the run is over")

    def get_child(self) -> WorkerProcess:
        """Return this thread's process, which is killed if the task is canceled."""
        if self._child is None:
            threading.Thread(target=self._kill_child_if_canceled, daemon=True).start()
        if hasattr(_thread_state, "child") and not _thread_state.child.is_alive:
            vars(_thread_state).pop("child").close()
        self._child = _thread_state.child = getattr(_thread_state, "child", None) or WorkerProcess()
        return self._child

    def _kill_child_if_canceled(self) -> None:
        while not self._is_closed:
            if self._task.state == "cancelled" and self._child:
                self._child.kill()
            time.sleep(_CANCELLATION_POLL_SECONDS)
