"""Units of computation, and where they run.

A long computation is a generator that yields the cost incurred since its previous step. Costs are counted
from operations, in seconds of a nominal core. Scheduling by cost rather than by the clock makes runs
reproducible, and each yield is a point at which a job can be paused or canceled.
"""

from collections.abc import Callable, Generator
from dataclasses import dataclass
from enum import Enum, auto
from typing import Any

#: A generator that yields costs and returns a `T`.
type Steps[T] = Generator[float, None, T]


class Resource(Enum):
    """Where a job runs.

    Attributes
    ----------
    THREAD
        On a worker thread. For code that releases the GIL, or is brief.
    PROCESS
        For code that mostly holds the GIL. Jobs start on threads, and additional workers move to processes
        once the start-up cost is amortized. The result is the same either way.
    SOLVER_PROCESS
        Always in a child process, which can be killed. For calls to a native solver that cannot be
        interrupted. The job must not import Numba.
    """

    THREAD = auto()
    PROCESS = auto()
    SOLVER_PROCESS = auto()


@dataclass(frozen=True)
class Job:
    """A call that a worker makes.

    Parameters
    ----------
    generator_function : callable
        Returns `Steps`. Unless the job runs on a thread, it and `arguments` must be picklable.
    arguments : tuple, optional
        Its positional arguments.
    resource : Resource, optional
        Where the job runs.
    """

    generator_function: Callable[..., Steps[Any]]
    arguments: tuple[Any, ...] = ()
    resource: Resource = Resource.THREAD
