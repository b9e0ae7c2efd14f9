"""How a round's budget and the target variance are divided among the components."""

import math
from collections.abc import Sequence

from montecount.portfolio.config import SCHEDULING
from montecount.portfolio.replicate_allocation import VarianceTarget
from montecount.statistics.component_state import ComponentState
from montecount.statistics.intervals import compute_student_quantile

_MIN_VARIANCE_COST = 1e-12  # Keeps the share of a free, exact estimator positive.


def allocate_components(
    states: Sequence[ComponentState], epsilon: float, delta: float, requires_guarantee: bool
) -> list[tuple[float, VarianceTarget]]:
    """Return each component's share of the budget, and its target.

    Once all have estimates, a costly component may keep more of the variance (Neyman allocation).
    """
    quantile = compute_student_quantile(delta, SCHEDULING.planning_degrees_of_freedom)
    total_variance = (math.log1p(epsilon) / quantile) ** 2
    estimates = [state.select_estimate() for state in states]
    primaries = [estimate.primary for estimate in estimates if estimate]
    if len(primaries) == len(states):
        budget_weights = [primary.retained_replicates.variance for primary in primaries]
        variance_weights = [
            math.sqrt(primary.retained_replicates.variance * primary.total_cost + _MIN_VARIANCE_COST)
            for primary in primaries
        ]
    else:
        budget_weights = [
            SCHEDULING.estimated_component_weight if estimate else 1.0 for estimate in estimates
        ]
        variance_weights = [1.0] * len(states)
    budget_total, variance_total = sum(budget_weights), sum(variance_weights)
    return [
        (
            budget_weight / budget_total,
            VarianceTarget(total_variance, variance_weight / variance_total, requires_guarantee),
        )
        for budget_weight, variance_weight in zip(budget_weights, variance_weights, strict=True)
    ]
