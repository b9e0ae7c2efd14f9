"""Exact counts by dynamic programming over the total weight, for when there are few distinct totals."""

from collections import Counter

import numpy as np

from montecount.core.exact_number import ExactNumber
from montecount.core.job import Steps
from montecount.core.method import (
    ExactCount,
    Incomplete,
    Method,
    MethodAbortedError,
    PilotContext,
    PilotResult,
)
from montecount.engines.knapsack.constraints import LinearConstraints

_MAX_DENSE_CAPACITY = 1 << 26
_MAX_SPARSE_TOTALS = 1_000_000
_TOO_MANY_TOTALS = "the totals are too many"
_SPARSE_BUDGET_DIVISOR = 3

# In nominal seconds.
_COST_PER_ENTRY = 3e-8
_COST_PER_ENTRY_BIT = 1e-11  # An entry has up to one bit for each item.
_COST_PER_ITEM = 1e-5
_COST_PER_SPARSE_TOTAL = 3e-6


class DynamicProgramming(Method):
    engine = "table"
    best_status = "exact"
    requires_cross_check = False
    prior_weight = 5.0
    first_cost_budget = 0.05

    def __init__(self, constraints: LinearConstraints) -> None:
        self.constraints = constraints

    def run_pilot(self, context: PilotContext, rng: np.random.Generator) -> Steps[PilotResult]:
        count = yield from count_subsets(self.constraints, context.pilot_cost_budget)
        return (
            Incomplete(note=_TOO_MANY_TOTALS)
            if count is None
            else ExactCount(ExactNumber.from_rational(count))
        )


def count_subsets(constraints: LinearConstraints, budget: float) -> Steps[int | None]:
    """Return the number of feasible subsets, or None if computing it costs more than `budget`."""
    weights, capacity = constraints.normalize_row(0)
    has_fewer_subsets_than_totals = 2 ** min(len(weights), 60) < capacity
    if len(constraints.weights) > 1 or capacity > _MAX_DENSE_CAPACITY or has_fewer_subsets_than_totals:
        return (yield from _count_sparse(constraints, budget / _SPARSE_BUDGET_DIVISOR))
    if len(weights) * (capacity + 1) * (_COST_PER_ENTRY + _COST_PER_ENTRY_BIT * len(weights)) > budget:
        return None
    counts = np.ones(capacity + 1, object)
    for weight in weights:
        counts[weight:] = counts[weight:] + counts[: max(0, capacity + 1 - weight)]
        yield _COST_PER_ENTRY * capacity + _COST_PER_ITEM
    return counts[-1]


def _count_sparse(constraints: LinearConstraints, budget: float) -> Steps[int | None]:
    """Store the number of subsets only for the vectors of totals that occur."""
    weights_by_item = constraints.weights.T
    # A total may exceed its capacity by as much as the remaining negative weights can subtract.
    limits = constraints.capacities - np.minimum(weights_by_item, 0).sum(axis=0)
    counts = Counter({(0,) * len(limits): 1})
    for item_weights in weights_by_item:
        if len(counts) > _MAX_SPARSE_TOTALS:
            raise MethodAbortedError(_TOO_MANY_TOTALS)
        cost = _COST_PER_SPARSE_TOTAL * len(counts)
        budget -= cost
        if budget < 0:
            return None
        limits = limits + np.minimum(item_weights, 0)
        counts += Counter(
            {
                tuple(map(sum, zip(totals, item_weights, strict=True))): count
                for totals, count in counts.items()
            }
        )
        counts = Counter(
            {
                totals: count
                for totals, count in counts.items()
                if all(map(int.__le__, totals, limits, strict=True))
            }
        )
        yield cost
    return sum(counts.values())
