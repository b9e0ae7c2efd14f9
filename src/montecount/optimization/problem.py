"""The interface between an optimization problem and the portfolio that runs its searches.

A point is a solution in the array encoding of its problem. A search is a generator that yields after each
short step: a `Candidate` if it has improved, and otherwise None. Searches report no objective values.
`evaluate_point`, which shares no code with them, computes those.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Generator
from typing import Any, ClassVar, NamedTuple, Protocol

import numpy as np

from montecount.core.errors import InputError
from montecount.runtime.processes import WorkerProcess
from montecount.runtime.settings import Settings
lazy from montecount.engines.rare_event.model import RareEventModel

ObjectiveValue = int | float

TUNING_METHODS = ("ce", "pme")

_MAX_MAGNITUDE = 1e100  # Of an input weight, distance or coordinate.
_MAX_EXACT_SUM = 2**52  # Integer sums below this are exact in float64.


class Candidate(NamedTuple):
    """A point that a search proposes. `proven` claims that it is optimal."""

    point: np.ndarray | None  # None with `proven` means that the problem is infeasible.
    method: str
    proven: bool = False


class SearchContext(Protocol):
    """The portfolio state that a search may access."""

    settings: Settings
    worker_count: int  # May be below `settings.workers` if memory is limited.
    best_point: np.ndarray | None  # The best point of any search so far.

    @property
    def elapsed_seconds(self) -> float:
        """The seconds counted against the timeout so far."""

    def start_process(self) -> WorkerProcess:
        """Start a worker process that is closed when the run ends."""


SearchSteps = Generator[Candidate | None]
Search = Callable[[np.random.Generator], SearchSteps]
# The searches of one worker, each with its relative weight in that worker's time.
WeightedSearches = list[tuple[Search, float]]
PlanningSteps = Generator[Candidate | None, None, list[WeightedSearches]]


class OptimizationProblem(ABC):
    """Base class of optimization problems.

    Attributes
    ----------
    method_names
        The valid values of `optimize(method=...)`.
    quantity
        The name of the objective, such as "length". Empty for a decision problem.
    is_maximization
        True if larger objective values are better.
    trivial_bound
        A value that no solution can improve on, so that reaching it proves optimality.
    coordinates
        For a tour, the plot coordinates of each city.
    variable_names
        For a formula, the name of each named variable.
    """

    method_names: ClassVar[tuple[str, ...]] = ("auto", *TUNING_METHODS)
    quantity: str
    is_maximization: bool
    trivial_bound: ObjectiveValue | None = None
    coordinates: np.ndarray | None = None
    variable_names: dict[int, str] | None = None

    @abstractmethod
    def evaluate_point(self, point: np.ndarray) -> ObjectiveValue | None:
        """Return the objective value of `point`, or None if it is infeasible."""

    @abstractmethod
    def decode_solution(self, point: np.ndarray) -> list[Any]:
        """Convert `point` to the format of `Optimum.solution`."""

    @abstractmethod
    def plan_searches(self, context: SearchContext) -> PlanningSteps:
        """Yield the candidates that are cheap to find, then return the searches of `context`'s workers."""

    @abstractmethod
    def build_score_model(self) -> RareEventModel:
        """Return the model whose score CE and PME maximize: the objective, negated for minimization."""

    def is_better(self, value: ObjectiveValue, other: ObjectiveValue | None) -> bool:
        """Return True if `value` is strictly better than `other`, or `other` is None."""
        return other is None or (value > other if self.is_maximization else value < other)


def to_float_array(values: Any, name: str, allow_infinity: bool = False) -> np.ndarray:
    """Return a float copy of `values`, or raise an `InputError` that mentions `name`."""
    try:
        array = np.asarray(values)
        numbers = array.astype(float) if array.dtype.kind in "biufO" else None
    except TypeError, ValueError, OverflowError:
        numbers = None
    if numbers is None:
        raise InputError(f"{name} must be real numbers in rows of equal length")
    if not ((np.abs(numbers) <= _MAX_MAGNITUDE) | (allow_infinity & (numbers == np.inf))).all():
        raise InputError(f"{name} must be finite, and at most {_MAX_MAGNITUDE:g} in magnitude")
    return numbers


def has_exact_sums(numbers: np.ndarray, term_count: int) -> bool:
    """Return True if `numbers` are integers and any `term_count` of them have an exact float sum."""
    is_finite = np.isfinite(numbers)
    return bool(
        (numbers == np.floor(numbers)).all()
        and np.abs(numbers).max(where=is_finite, initial=0) * term_count < _MAX_EXACT_SUM
    )
