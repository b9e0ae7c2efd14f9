"""The contract between an engine and the portfolio.

The portfolio runs pilots of each `Method` with growing budgets. A pilot counts the component, bounds it, or
tunes an `Estimator`, whose independent replicates the portfolio averages and cross-checks. Logarithms are
natural, and -inf stands for zero. Costs are in nominal seconds: see `montecount.core.job`.
"""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from montecount.core.exact_number import ExactNumber
from montecount.core.job import Resource, Steps
from montecount.core.sampler import Particles, Sampler

AnswerStatus = Literal["exact", "guaranteed", "estimate"]

# A pilot and its screening replicates may cost this many times the budget of one replicate.
PILOT_COST_FACTOR = 7


class MethodAbortedError(Exception):
    """A method or an estimator cannot continue. The message is reported as the reason."""


class Estimator(ABC):
    """A random estimate of a component's count, with all tuning fixed. It must be picklable.

    Attributes
    ----------
    is_unbiased : bool
        False if it is only consistent. Its replicates then prove no lower bound.
    is_exempt_from_cross_check : bool
        True if it cannot miss a mode by construction, so that its replicates may confirm themselves.
    """

    is_unbiased = True
    is_exempt_from_cross_check = False

    @abstractmethod
    def run_replicate(self, rng: np.random.Generator) -> Steps[float]:
        """Return the logarithm of one estimate. All randomness must come from `rng`."""

    def sample_particles(self, size: int, rng: np.random.Generator) -> Steps[Particles]:
        """Return one estimate and about `size` of its solutions: exactly `size` if `samples_exactly`.

        Parameters
        ----------
        size
            The number of solutions.
        rng
            The only source of randomness.
        """
        raise NotImplementedError

    @property
    def samples_exactly(self) -> bool:
        """Whether the rows of `sample_particles` are independent and have the exact distribution."""
        return False

    @property
    def log_variance_to_mean_bound(self) -> float | None:
        """log D, if a theorem bounds a replicate's variance by D times the count. Otherwise None."""
        return None

    @property
    def failure_mode(self) -> object:
        """A key that is equal for estimators that may miss the same solutions. By default, the class."""
        return type(self)

    def shares_failure_mode(self, other: Estimator) -> bool:
        """Return True if `other` cannot cross-check this. Override it only where a key is insufficient."""
        return not self.is_exempt_from_cross_check and self.failure_mode == other.failure_mode

    @property
    def representative(self) -> Estimator:
        """The estimator that `shares_failure_mode` compares: for a wrapper, the wrapped one."""
        return self


@dataclass(frozen=True)
class PilotContext:
    """The input of a pilot run.

    Attributes
    ----------
    replicate_cost_budget : float
        The target cost of one replicate. It grows by `Method.budget_growth` from each pilot to the next.
    warm_start_state : object
        What the method's previous pilot returned under this name, or None.
    log_lower_bound : float
        A heuristic lower bound on the component's log-count.
    memory_bytes : int
        The memory that the pilot, or one replicate, may use.
    search_missed_modes : bool
        Whether the engine has underestimated the count, or is its own only cross-check.
    is_sampling : bool
        Whether an `ExactCount` needs a sampler, and an estimator needs `sample_particles`.
    """

    replicate_cost_budget: float
    warm_start_state: Any = None
    log_lower_bound: float = -math.inf
    memory_bytes: int = 1 << 40
    search_missed_modes: bool = False
    is_sampling: bool = False

    @property
    def pilot_cost_budget(self) -> float:
        """The cost that a pilot may incur if no screening replicates follow it."""
        return PILOT_COST_FACTOR * self.replicate_cost_budget


@dataclass(frozen=True)
class ExactCount:
    """The result of a pilot that counted the component.

    Parameters
    ----------
    count : ExactNumber
        The component's count.
    sampler : Sampler, optional
        Samples the solutions exactly. Required for a nonzero count if `PilotContext.is_sampling`.
    """

    count: ExactNumber
    sampler: Sampler | None = None


@dataclass(frozen=True, kw_only=True)
class _PartialResult:
    """The fields of every result that another pilot may follow. `Incomplete` documents them."""

    warm_start_state: Any = None
    next_cost: float | None = None
    note: str = ""


@dataclass(frozen=True)
class Incomplete(_PartialResult):
    """The result of a pilot that learned nothing about the count within its budget.

    Parameters
    ----------
    warm_start_state : object, optional
        Passed to the method's next pilot.
    next_cost : float, optional
        The next pilot's cost if it is known, or infinity if no further pilot should run.
    note : str, optional
        Reported as the method's outcome if it has no replicates.
    """


@dataclass(frozen=True)
class Bounds(_PartialResult):
    """The result of a pilot that proved bounds on the count.

    Parameters
    ----------
    log_lower_bound, log_upper_bound : float, optional
        Deterministic bounds on the log-count.
    warm_start_state, next_cost, note : optional
        As in `Incomplete`.
    """

    log_lower_bound: float = -math.inf
    log_upper_bound: float = math.inf


@dataclass(frozen=True)
class TunedEstimator(_PartialResult):
    """The result of a pilot that tuned an estimator.

    Parameters
    ----------
    estimator : Estimator
        One replicate should cost about `PilotContext.replicate_cost_budget`.
    forecast : tuple of float, optional
        A rough log-count and the cost of one replicate. With it, no screening replicates are run.
    log_upper_bound : float, optional
        A deterministic bound on the log-count, if tuning proved one.
    warm_start_state, next_cost, note : optional
        As in `Incomplete`.
    """

    estimator: Estimator
    forecast: tuple[float, float] | None = None
    log_upper_bound: float = math.inf


type PilotResult = ExactCount | Bounds | TunedEstimator | Incomplete


class Method(ABC):
    """One way to count one component. It must be picklable.

    Attributes
    ----------
    engine : str
        The name that ``method=`` selects and that a result reports.
    variant : str
        Distinguishes the methods of one engine.
    best_status : {"estimate", "guaranteed", "exact"}
        The strongest status that it can give. ``require=`` excludes weaker methods.
    resource : Resource
        Where its replicates run.
    is_required_for_validation : bool
        Whether its first pilot must run, and so may refute an estimate, before any estimate is reported.
    requires_cross_check : bool
        False if it cannot miss a mode, as when all its answers are exact or guaranteed.
    prior_weight : float
        Its relative share of the time until its pilots give evidence.
    max_log_count : float
        It is stopped once the log-count probably exceeds this.
    first_cost_budget : float
        The `PilotContext.replicate_cost_budget` of its first pilot.
    budget_growth : float
        The ratio of each pilot's budget to the previous one's.
    """

    engine: str
    variant = ""
    best_status: AnswerStatus = "estimate"
    resource = Resource.THREAD
    is_required_for_validation = True
    requires_cross_check = True
    prior_weight = 1.0
    max_log_count = math.inf
    first_cost_budget = 0.001
    budget_growth = 3.0

    @abstractmethod
    def run_pilot(self, context: PilotContext, rng: np.random.Generator) -> Steps[PilotResult]:
        """Count the component, bound it or tune an estimator, within about `context.pilot_cost_budget`.

        Parameters
        ----------
        context
            The budget, and the state of the previous pilot.
        rng
            The only source of randomness.

        Raises
        ------
        MethodAbortedError
            If no budget would suffice. The other methods continue.
        """

    @property
    def required_resource(self) -> Resource:
        """Where its other jobs run, such as pilots. `Resource.PROCESS` pays only for repeated batches."""
        return Resource.THREAD if self.resource is Resource.PROCESS else self.resource

    @property
    def is_exact_only(self) -> bool:
        """Whether it never gives an estimate."""
        return self.best_status == "exact" and not self.requires_cross_check

    @property
    def name(self) -> str:
        """The engine and the variant, as diagnostics and checkpoints record them."""
        return f"{self.engine}/{self.variant}" if self.variant else self.engine


class UntunedMethod(Method):
    """A method whose pilot only fits an estimator's sample size to the budget.

    Attributes
    ----------
    next_cost_factor : float or None
        The cost at which the next pilot is scheduled, over this one's replicate budget. With infinity, there
        is only one pilot.
    """

    next_cost_factor: float | None = None

    @abstractmethod
    def create_estimator(self, cost_budget: float) -> Estimator:
        """Return an estimator of which one replicate costs about `cost_budget`."""

    def run_pilot(self, context: PilotContext, rng: np.random.Generator) -> Steps[PilotResult]:
        yield 0.0
        budget = context.replicate_cost_budget
        next_cost = None if self.next_cost_factor is None else self.next_cost_factor * budget
        return TunedEstimator(self.create_estimator(budget), next_cost=next_cost)
