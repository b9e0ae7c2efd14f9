"""The protocol of what runs pilots and replicates: the local threads, or a Dask cluster."""

from collections.abc import Sequence
from concurrent.futures import Future
from typing import Protocol

from montecount.core.job import Job
from montecount.runtime.processes import JobOutcome


class SchedulerLostError(Exception):
    """The Dask scheduler no longer responds. The run ends with its current answer."""


class Executor(Protocol):
    """Runs jobs in any order. It must not block the caller, which enforces the timeout."""

    @property
    def had_no_workers(self) -> bool:
        """Whether the jobs were waiting for a first worker, which would explain a timeout."""

    def submit_jobs(self, jobs: Sequence[Job], costs: Sequence[float]) -> list[Future[JobOutcome]]:
        """Start `jobs`, whose expected costs are `costs`. Every failure is reported through the futures."""

    def close(self) -> None:
        """Cancel the unfinished jobs, whose futures may then never be resolved, and release the workers."""
