"""Exact counting by d-DNNF compilation, branching along a tree decomposition or by VSADS score."""

from dataclasses import dataclass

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
from montecount.core.sampler import Particles, Sampler
from montecount.engines.ddnnf import DecisionDNNF, WeightedDNNF
from montecount.engines.elimination.method import compute_tree_decomposition, improve_decomposition
from montecount.engines.preprocessing.simplify import simplify_formula
from montecount.engines.search.compiler import compile_ddnnf
from montecount.numerics.arrays import Floats, Longs
from montecount.structures.formula import Formula
from montecount.structures.tree_decomposition import TreeDecomposition

# By variant: the weight of a variable's VSADS score, relative to one level of the decomposition.
_VSADS_WEIGHTS = {"tree": 0.02, "busiest": 100.0}
_LOW_TREEWIDTH = 32  # Up to this width, the decomposition guides branching better than VSADS.
_MAX_TREEWIDTH = 70  # Above this width, it gives no guidance.
_SEARCH_BUDGET_FACTOR = 6  # In replicate budgets. The decomposition takes one more.
_MAX_UNORDERED_VARIABLES = 16  # Any branching order will do for a component this small.
_MAX_SMALL_VARIABLES = 300  # Below this, the VSADS variant gets a larger prior weight.
_TREE_PRIOR_WEIGHT = 3.0
_SMALL_VSADS_PRIOR_WEIGHT = 1.5
_LARGE_VSADS_PRIOR_WEIGHT = 0.5
# After a fraction f of the search, the next pilot run's cost is scaled by f^-0.5 over this divisor.
_REMAINING_COST_DIVISOR = 4
_MIN_COMPLETED_FRACTION = 1e-6
_DECOMPOSITION_BUDGET_DIVISOR = 10  # Of the compilation budget.
# Costs in seconds.
_DECOMPOSITION_BUDGET_PER_ENTRY = 1e-7
_INITIAL_BASE_BUDGET = 0.001
_INITIAL_BUDGET_PER_LITERAL = 1e-7
_SAMPLE_COST_PER_VALUE = 1e-8


@dataclass(frozen=True, eq=False)
class DNNFSampler(Sampler):
    """Samples exactly from a compiled component."""

    weighted_ddnnf: WeightedDNNF
    sample_columns: Longs

    def sample_particles(self, size: int, rng: np.random.Generator) -> Steps[Particles]:
        yield _SAMPLE_COST_PER_VALUE * size * len(self.sample_columns)
        return Particles(
            self.weighted_ddnnf.log_count,
            self.weighted_ddnnf.sample_models(size, rng)[:, self.sample_columns + 1],
        )


class DNNFCompilation(Method):
    """Compiles a component. `variant` is "tree" (decomposition depth) or "busiest" (VSADS)."""

    engine = "compile"
    best_status = "exact"
    is_required_for_validation = requires_cross_check = False
    budget_growth = 4.0  # Each pilot run restarts the search.

    def __init__(self, formula: Formula, variant: str) -> None:
        self.formula = formula
        self.variant = variant
        self.first_cost_budget = _INITIAL_BASE_BUDGET + _INITIAL_BUDGET_PER_LITERAL * formula.literal_count
        if variant == "tree":
            self.prior_weight = _TREE_PRIOR_WEIGHT
        elif formula.variable_count < _MAX_SMALL_VARIABLES:
            self.prior_weight = _SMALL_VSADS_PRIOR_WEIGHT
        else:
            self.prior_weight = _LARGE_VSADS_PRIOR_WEIGHT

    def run_pilot(self, context: PilotContext, rng: np.random.Generator) -> Steps[PilotResult]:
        formula = self.formula
        decomposition = context.warm_start_state or compute_tree_decomposition(self.formula)
        yield 0.0 if context.warm_start_state else decomposition.cost
        if self.variant == "tree":
            if (width := decomposition.widths.max()) > _MAX_TREEWIDTH:
                raise MethodAbortedError(f"the decomposition has width {width}, above {_MAX_TREEWIDTH}")
            decomposition = yield from improve_decomposition(
                formula, decomposition, context.replicate_cost_budget, rng
            )
        priorities = np.append(0, -_compute_depths(decomposition))
        outcome = yield from compile_ddnnf(
            formula,
            priorities,
            _VSADS_WEIGHTS[self.variant],
            _SEARCH_BUDGET_FACTOR * context.replicate_cost_budget,
            context.memory_bytes,
        )
        if not isinstance(outcome, DecisionDNNF):
            # Along a decomposition most later branches are cached, so the completed fraction misleads.
            remaining_cost_factor = 1.0
            if self.variant == "busiest":
                remaining_cost_factor = (
                    max(outcome, _MIN_COMPLETED_FRACTION) ** -0.5 / _REMAINING_COST_DIVISOR
                )
            return Incomplete(
                warm_start_state=decomposition,
                next_cost=_SEARCH_BUDGET_FACTOR
                * self.budget_growth
                * context.replicate_cost_budget
                * max(1.0, remaining_cost_factor),
                note=f"width {decomposition.widths.max()}",
            )
        weighted_ddnnf = WeightedDNNF(outcome, formula.log_weights)
        count = (
            weighted_ddnnf.get_count()
            if formula.weights
            else ExactNumber.from_rational(weighted_ddnnf.compute_integer_count())
        )
        return ExactCount(
            count, DNNFSampler(weighted_ddnnf, formula.sample_columns) if context.is_sampling else None
        )


def compile_whole_formula(
    formula: Formula, budgets: tuple[float, float], memory: int
) -> Steps[DecisionDNNF | None]:
    """Return a d-DNNF over all the variables, or None if the budget or `memory` is exceeded.

    `budgets` holds the budget for a formula of low treewidth, then the budget per attempt for any other.
    """
    priorities = np.zeros(len(formula.variable_kinds))
    width = 0
    rng = np.random.default_rng(0)
    low_width_budget, default_budget = budgets
    _, components = yield from simplify_formula(formula.attach_labels())
    for component in components:
        if component.variable_count > _MAX_UNORDERED_VARIABLES and component.labels is not None:
            decomposition = compute_tree_decomposition(component)
            if decomposition.widths.max() <= _MAX_TREEWIDTH:
                budget = min(
                    default_budget / _DECOMPOSITION_BUDGET_DIVISOR,
                    _DECOMPOSITION_BUDGET_PER_ENTRY * decomposition.total_table_size,
                )
                decomposition = yield from improve_decomposition(component, decomposition, budget, rng)
            priorities[component.labels[1:]] = -_compute_depths(decomposition)
            width = max(width, int(decomposition.widths.max()))
    priorities[priorities == 0] = priorities.min()  # Equivalent literals follow their representatives.
    attempts = [("tree", low_width_budget)] if width <= _LOW_TREEWIDTH else [("busiest", default_budget)]
    if _LOW_TREEWIDTH < width <= _MAX_TREEWIDTH:
        attempts.append(("tree", default_budget))
    for variant, budget in attempts:
        try:
            outcome = yield from compile_ddnnf(formula, priorities, _VSADS_WEIGHTS[variant], budget, memory)
            if isinstance(outcome, DecisionDNNF):
                return outcome
        except MethodAbortedError:
            continue
    return None


def _compute_depths(decomposition: TreeDecomposition) -> Floats:
    """Return the depth of each variable in the elimination tree."""
    parents = decomposition.parents.tolist()
    depths = [0.0] * (len(decomposition.order) + 1)
    for variable in decomposition.order[::-1].tolist():
        depths[variable] = depths[parents[variable]] + 1
    return np.array(depths[:-1])
