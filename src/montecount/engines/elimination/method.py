"""Tree decompositions of formulas, and exact counting by elimination where the treewidth is low."""

import math
from dataclasses import dataclass
from weakref import WeakKeyDictionary

import numpy as np

from montecount.core.exact_number import ExactNumber
from montecount.core.job import Steps
from montecount.core.method import (
    Bounds,
    ExactCount,
    Incomplete,
    Method,
    MethodAbortedError,
    PilotContext,
    PilotResult,
)
from montecount.engines.elimination.bucket import compute_exact_count, compute_rounded_count
from montecount.numerics.arrays import Ints
from montecount.structures.formula import EXISTENTIAL, Formula
from montecount.structures.tree_decomposition import TreeDecomposition, decompose_cliques

MAX_UNSPLIT_CLAUSE_LENGTH = 10  # A longer clause is split, as its factor alone would be too large.
_TARGET_TREEWIDTH = 4  # A decomposition of this width is not improved further.
_MAX_TREEWIDTH = 25
_RETRY_WIDTH_LIMIT = 45  # Below this width, another random order may reach `_MAX_TREEWIDTH`.
# A width that exceeds the maximum by this margin is abandoned once the budget passes this many seconds.
_WIDTH_MARGIN = 4
_MAX_WIDE_SEARCH_BUDGET = 0.1
_NOISE_LEVELS = 8, 32, 100  # Ranges of the noise that randomizes the greedy order.
_SEARCH_COST_DIVISOR = 5  # The search for an order may cost the elimination's cost over this.
_LOG_ROUNDING_ERROR = 1e-15  # The relative error of a logarithm held in a float.
ENTRY_BYTES = 48  # Per entry of the largest message, including its bucket and temporaries.
_MAX_INT64_LOG_COUNT = 42  # A count with a smaller natural logarithm fits a 64-bit integer.
# Costs in seconds.
_ATTEMPT_OVERHEAD = 2e-4
_ENTRY_COST = 8e-9
_BUCKET_COST = 4e-5
_BIG_INTEGER_ENTRY_COST = 5e-8
_BIG_INTEGER_COST_PER_NAT = 2e-11
_MAX_EXACT_EXTRA_COST = 1  # Exact integers are used at once if they add no more than this.
_MIN_INITIAL_BUDGET = 0.002
_INITIAL_BUDGET_PER_LITERAL = 1e-7

_decomposition_cache: WeakKeyDictionary[Formula, TreeDecomposition] = WeakKeyDictionary()


def compute_tree_decomposition(formula: Formula, rng: np.random.Generator | None = None) -> TreeDecomposition:
    """Return a randomized greedy decomposition, or without `rng` the deterministic one, which is cached."""
    if rng is not None:
        noise = rng.integers(0, rng.choice(_NOISE_LEVELS), formula.variable_count, np.int32)
        return _decompose_with_noise(formula, noise)
    if formula not in _decomposition_cache:
        _decomposition_cache[formula] = _decompose_with_noise(
            formula, np.zeros(formula.variable_count, np.int32)
        )
    return _decomposition_cache[formula]


def _decompose_with_noise(formula: Formula, noise: Ints) -> TreeDecomposition:
    stages = (formula.variable_kinds[1:] != EXISTENTIAL).astype(np.uint8)
    return decompose_cliques(np.abs(formula.literals) - 1, formula.clause_offsets, stages, noise)


def improve_decomposition(
    formula: Formula, decomposition: TreeDecomposition, budget: float, rng: np.random.Generator
) -> Steps[TreeDecomposition]:
    """Return the best of `decomposition` and as many random restarts as justify their cost."""
    total_cost = 0.0
    while (
        total_cost < min(budget, estimate_elimination_cost(decomposition) / _SEARCH_COST_DIVISOR)
        and decomposition.widths.max() > _TARGET_TREEWIDTH
    ):
        attempt = compute_tree_decomposition(formula, rng)
        decomposition = min(decomposition, attempt, key=lambda candidate: candidate.total_table_size)
        total_cost += attempt.cost + _ATTEMPT_OVERHEAD
        yield attempt.cost + _ATTEMPT_OVERHEAD
    return decomposition


def estimate_elimination_cost(decomposition: TreeDecomposition) -> float:
    """Return the cost of elimination in floats, or inf above `_MAX_TREEWIDTH`."""
    if decomposition.widths.max() > _MAX_TREEWIDTH:
        return math.inf
    return _ENTRY_COST * decomposition.total_table_size + _BUCKET_COST * len(decomposition.order)


def estimate_exact_cost(formula: Formula, decomposition: TreeDecomposition) -> float:
    """Return the cost of an exact count. An unweighted one may need slow arbitrary-precision integers."""
    if formula.weights or formula.log_upper_bound < _MAX_INT64_LOG_COUNT:
        return estimate_elimination_cost(decomposition)
    return estimate_elimination_cost(decomposition) + decomposition.total_table_size * (
        _BIG_INTEGER_ENTRY_COST + _BIG_INTEGER_COST_PER_NAT * formula.log_upper_bound
    )


def count_by_elimination(formula: Formula, decomposition: TreeDecomposition) -> Steps[ExactNumber]:
    """Return the count of `formula`, by elimination along `decomposition`."""
    if formula.has_negative_weights or not formula.weights:
        return ExactNumber.from_rational((yield from compute_exact_count(formula, decomposition.order)))
    return (yield from compute_rounded_count(formula, decomposition.order, decomposition.total_table_size))


@dataclass(frozen=True)
class _WarmStartState:
    decomposition: TreeDecomposition
    has_log_count: bool = False


class BucketElimination(Method):
    """Searches for a decomposition of low width, then counts by bucket elimination."""

    engine = "eliminate"
    best_status = "exact"
    is_required_for_validation = requires_cross_check = False
    prior_weight = 3.0

    def __init__(self, formula: Formula) -> None:
        self.formula = formula.split_long_clauses(MAX_UNSPLIT_CLAUSE_LENGTH)
        self.first_cost_budget = max(_MIN_INITIAL_BUDGET, _INITIAL_BUDGET_PER_LITERAL * formula.literal_count)

    def run_pilot(self, context: PilotContext, rng: np.random.Generator) -> Steps[PilotResult]:
        formula = self.formula
        budget = context.pilot_cost_budget
        state = context.warm_start_state or _WarmStartState(compute_tree_decomposition(formula))
        decomposition = state.decomposition
        if decomposition.widths.max() < _RETRY_WIDTH_LIMIT:
            decomposition = yield from improve_decomposition(
                formula, decomposition, context.replicate_cost_budget, rng
            )
        yield 0.0 if context.warm_start_state else decomposition.cost
        width = int(decomposition.widths.max())
        cost = estimate_elimination_cost(decomposition)
        if width >= _RETRY_WIDTH_LIMIT or (
            width > _MAX_TREEWIDTH + _WIDTH_MARGIN and context.replicate_cost_budget > _MAX_WIDE_SEARCH_BUDGET
        ):
            raise MethodAbortedError(
                f"the best tree decomposition has width {width} or more, above {_MAX_TREEWIDTH}"
            )
        if ENTRY_BYTES << width > context.memory_bytes and width <= _MAX_TREEWIDTH:
            cost = math.inf
        # The logarithm may be affordable long before the exact integer is.
        if state.has_log_count:
            cost = max(cost, estimate_exact_cost(formula, decomposition))
        if cost > budget:
            state = _WarmStartState(decomposition, state.has_log_count)
            return Incomplete(
                warm_start_state=state,
                next_cost=self._estimate_next_cost(cost, context),
                note=f"width {width}",
            )
        if estimate_exact_cost(formula, decomposition) <= max(budget, cost + _MAX_EXACT_EXTRA_COST):
            return ExactCount((yield from count_by_elimination(formula, decomposition)))
        count = yield from compute_rounded_count(formula, decomposition.order, decomposition.total_table_size)
        if (integer := count.round_to_integer()) is not None:
            return ExactCount(ExactNumber.from_rational(integer))
        log_count = count.log
        log_error = 2 * count.error + _LOG_ROUNDING_ERROR * abs(log_count)
        return Bounds(
            log_count - log_error,
            log_count + log_error,
            warm_start_state=_WarmStartState(decomposition, has_log_count=True),
            note=f"width {width}",
        )

    def _estimate_next_cost(self, cost: float, context: PilotContext) -> float:
        """Return the next pilot run's cost: `cost` if it can afford that, else that of more restarts."""
        if cost <= self.budget_growth * context.pilot_cost_budget:
            return cost
        return min(cost / _SEARCH_COST_DIVISOR, self.budget_growth * context.replicate_cost_budget)
