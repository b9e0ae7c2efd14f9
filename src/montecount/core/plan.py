"""The contract between a problem and the driver.

A `Problem` simplifies itself into a `CountingPlan`: an exact factor times independent components, each with
the methods that can count it.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, NamedTuple

from montecount.core.details import AuxiliaryEstimate, Details
from montecount.core.errors import InputError
from montecount.core.exact_number import ONE, ExactNumber
from montecount.core.job import Job, Steps
from montecount.core.method import Method
from montecount.core.mode_search import ModeSearch
from montecount.core.sampler import SolutionReconstructor

RARE_EVENT_ENGINES = ("ce", "crude", "minxent", "pme", "splitting")


@dataclass(frozen=True)
class Component:
    """An independent factor of a problem's count.

    Parameters
    ----------
    methods : sequence of Method
        Each counts the whole component. Their order is part of the seeds, so it must be deterministic.
    log_upper_bound : float, optional
        A deterministic bound on the log-count.
    mode_search : ModeSearch, optional
        Tries to refute each estimate before it is reported.
    """

    methods: Sequence[Method]
    log_upper_bound: float = math.inf
    mode_search: ModeSearch | None = None


@dataclass(frozen=True)
class CountingPlan:
    """A count as `factor` times the product of the counts of `components`.

    Parameters
    ----------
    factor : ExactNumber, optional
        What simplification has counted. The default is 1.
    components : sequence of Component, optional
        What remains to be counted.
    method : str, optional
        The method that the result reports if there are no components.
    details : dict, optional
        Added to `Result.details`.
    reconstructor : SolutionReconstructor, optional
        Required if `PlanRequest.is_sampling`, unless the count is zero.
    auxiliary_estimates : tuple of AuxiliaryEstimate, optional
        Quantities that are reported beside the count.
    """

    factor: ExactNumber = ONE
    components: Sequence[Component] = ()
    method: str = "simplify"
    details: Details = field(default_factory=Details)
    reconstructor: SolutionReconstructor | None = None
    auxiliary_estimates: tuple[AuxiliaryEstimate, ...] = ()


@dataclass(frozen=True)
class PreprocessingStep:
    """An unfinished plan, for preprocessing that must run as a separate job, such as in a solver process.

    Parameters
    ----------
    job : Job
        What runs next.
    continue_planning : callable
        Takes the job's value, or None if it was aborted, and proceeds as `Problem.create_plan` does.
    log_upper_bound : float, optional
        A bound on the whole log-count, which is reported if the timeout expires first.
    """

    job: Job
    continue_planning: Callable[[Any], Steps[CountingPlan | PreprocessingStep]]
    log_upper_bound: float = math.inf


class RareEventParameters(NamedTuple):
    """The user's settings of the rare-event methods. With None, the method chooses the value."""

    rho: float | None = None
    alpha: float | None = None
    samples: int | None = None


class PlanRequest(NamedTuple):
    """The options on which a plan may depend.

    Attributes
    ----------
    method : str
        The requested engine, or "auto".
    timeout : float
        The run's time limit in seconds.
    parameters : RareEventParameters
        The keywords `rho`, `alpha` and `samples`.
    is_sampling : bool
        Whether solutions will be sampled: see `montecount.core.sampler`.
    memory_bytes : int
        The memory that one job may use.
    """

    method: str = "auto"
    timeout: float = 60.0
    parameters: RareEventParameters = RareEventParameters()
    is_sampling: bool = False
    memory_bytes: int = 1 << 40


class Problem(ABC):
    """A set, or a weighted sum, that `count` accepts.

    Attributes
    ----------
    engines : tuple of str
        The names that ``method=`` accepts besides "auto".
    supports_sampling : bool
        Whether `create_plan` honors `PlanRequest.is_sampling`.
    has_user_function : bool
        True if `identity` cannot determine the problem, so that a checkpoint is verified by replaying it.
    """

    engines: ClassVar[tuple[str, ...]]
    supports_sampling: ClassVar[bool] = False
    has_user_function: ClassVar[bool] = False

    @abstractmethod
    def create_plan(self, request: PlanRequest) -> Steps[CountingPlan | PreprocessingStep]:
        """Simplify the problem, and list the methods for each remaining component.

        Parameters
        ----------
        request
            The options on which the plan may depend.
        """

    def get_external_counter(self, command: Sequence[str] | None) -> tuple[str, Job] | None:
        """Return the name of `command` or of an installed counter, and a job that returns its count."""
        return None

    def identity(self) -> Iterable[object]:
        """Return the numbers, strings and arrays that define the problem. A checkpoint stores their hash."""
        raise InputError(f"{type(self).__name__} needs an `identity` method to be checkpointed")
