"""A method's pilot runs, each with a larger budget than the last."""

import math
from typing import Any

from montecount.core.method import PILOT_COST_FACTOR, Method
from montecount.core.mode_search import Stratification
from montecount.portfolio.config import SCHEDULING
from montecount.portfolio.forecasts import estimate_log_variance, estimate_replicate_cost
from montecount.statistics.config import ACCEPTANCE
from montecount.statistics.replicate_set import ReplicateSet


class PilotSchedule:
    """The pilots of `method` on one component, and the replicate sets that they started."""

    def __init__(self, method: Method) -> None:
        self.method = method
        self.replicate_cost_budget = method.first_cost_budget  # Of the next pilot.
        self.estimated_cost = self.replicate_cost_budget * PILOT_COST_FACTOR  # Infinite if there is none.
        self.pilot_count = 0
        self.warm_start_state: Any = None
        self.replicate_sets: list[ReplicateSet] = []
        self.accrued_budget = 0.0
        self.total_cost = 0.0
        self.seconds = 0.0
        self.note = ""
        self.stop_reason: str | None = None
        self.misses_modes = False  # Its method cannot use the component's strata.
        self._superseded_count = 0  # Replicate sets from before the latest strata.

    def record_pilot(self, cost: float, next_cost: float | None) -> None:
        self.pilot_count += 1
        self.total_cost += cost
        self.accrued_budget -= max(0, cost - self.estimated_cost)
        self.replicate_cost_budget *= self.method.budget_growth
        self.estimated_cost = (
            self.replicate_cost_budget * PILOT_COST_FACTOR if next_cost is None else next_cost
        )

    def apply_strata(self, strata: Stratification) -> None:
        """Supersede the replicate sets. If the method can use `strata`, repeat its last pilot with them."""
        for replicate_set in self.replicate_sets:
            replicate_set.misses_modes = True
        if (method := strata.wrap_method(self.method)) is None:
            self.misses_modes = True
            return
        if len(self.replicate_sets) > self._superseded_count:
            self.replicate_cost_budget /= method.budget_growth
            self.estimated_cost = self.replicate_cost_budget * PILOT_COST_FACTOR
        self.method, self._superseded_count = method, len(self.replicate_sets)

    @property
    def is_finished(self) -> bool:
        return bool(self.stop_reason) or self.estimated_cost == math.inf

    @property
    def is_screening(self) -> bool:
        return any(
            not (replicate_set.is_screened or replicate_set.stop_reason)
            for replicate_set in self.replicate_sets
        )

    @property
    def cost_with_replicates(self) -> float:
        return self.total_cost + sum(replicate_set.total_cost for replicate_set in self.replicate_sets)

    def has_reached(self, budget: float) -> bool:
        """Return True if a pilot with a replicate cost budget of `budget` is screened, or none can follow."""
        if self.is_finished and not self.is_screening:
            return True
        screened_count = self.pilot_count - self.is_screening
        return (
            screened_count > 0
            and self.method.first_cost_budget * self.method.budget_growth ** (screened_count - 1) >= budget
        )

    def forecast_cost(self, log_lower_bound: float) -> float:
        """Return roughly the cost of an answer by this method, divided by its prior weight."""
        usable_sets = [replicate_set for replicate_set in self.replicate_sets if replicate_set.is_usable]
        if not usable_sets:
            return SCHEDULING.untried_pilot_count * self.estimated_cost / self.method.prior_weight
        latest = usable_sets[-1]
        log_variance = estimate_log_variance(latest, -math.inf if latest.misses_modes else log_lower_bound)
        if log_variance == math.inf:
            log_variance = SCHEDULING.zero_log_variance + SCHEDULING.zero_log_variance_growth * len(
                usable_sets
            )
        replicate_count = max(
            SCHEDULING.replicates_per_log_variance * log_variance, ACCEPTANCE.min_replicates
        )
        return replicate_count * estimate_replicate_cost(latest) / self.method.prior_weight
