"""The contract of a mode search, which looks for solutions that a component's estimators all miss."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from montecount.core.job import Steps
from montecount.core.method import Bounds, Estimator, Method, PilotContext


class Reference(NamedTuple):
    """The estimate that a mode search tries to refute."""

    log_count: float
    replicate_cost: float
    has_acceptable_variance: bool  # If not, `log_count` is only a heuristic lower bound.
    # Both are None unless an estimator that agrees with `log_count` can sample.
    method: Method | None = None
    estimator: Estimator | None = None


class Stratification(ABC):
    """A partition of a component's solutions into modes that the samplers missed, and the remainder."""

    @property
    def has_diffuse_mode(self) -> bool:
        """Whether some mode's mass rests on sampling alone, so that its stratum may hide further modes."""
        return False

    @abstractmethod
    def wrap_method(self, method: Method) -> Method | None:
        """Return a method that estimates each stratum separately, or None if `method` cannot."""


@dataclass(frozen=True, kw_only=True)
class ModeSearchContext(PilotContext):
    """The input of a search. `replicate_cost_budget` is the budget of the whole search."""

    reference: Reference


@dataclass(frozen=True, kw_only=True)
class ModeSearchResult(Bounds):
    """The lower bound that a search proved, and what it found against the reference."""

    strata: Stratification | None = None  # Set if the search found a new mode.
    requires_complete_method: bool = False  # Only an exact count or a theorem can confirm an estimate.

    @property
    def refutes_reference(self) -> bool:
        return bool(self.strata or self.requires_complete_method)


class ModeSearch(Method):
    """Tries to refute each estimate before it is reported. It is scheduled and journaled as a pilot."""

    engine = "modes"

    @abstractmethod
    def search_modes(self, context: ModeSearchContext, rng: np.random.Generator) -> Steps[ModeSearchResult]:
        """Look for modes that `context.reference` misses."""

    @abstractmethod
    def can_sample(self, method: Method) -> bool:
        """Return True if the search can read the particles of `method`'s estimators."""

    def run_pilot(self, context: PilotContext, rng: np.random.Generator) -> Steps[ModeSearchResult]:
        assert isinstance(context, ModeSearchContext)
        return self.search_modes(context, rng)
