"""Population annealing that moves the inputs of a recovered circuit and recomputes the defined variables.

A single flip breaks the definition of every gate that reads the variable, so single-flip chains freeze on
encoded spin models and circuits. Here definitions always hold.
"""

import numpy as np

from montecount.core.job import Steps
from montecount.core.method import PilotContext, PilotResult, TunedEstimator
from montecount.engines.annealing.population import AnnealingMethod
from montecount.structures.formula import DEFINED, Formula

# Idle workers compile the kernels of every imported module, and most formulas never need these.
lazy from montecount.engines.annealing.gate_estimator import create_estimator

_MIN_DEFINED_FRACTION = 0.3  # Of the variables. Below it, single flips move most variables.
# Recovery and the first replicates take about 0.1 s at these sizes. Weighted gates are the sign of a spin
# model, on which the method is far more likely to work than on other formulas with gates.
_MAX_VALIDATOR_LITERALS, _MAX_VALIDATOR_WEIGHTED_LITERALS = 2_000, 40_000
_MAX_LITERALS, _MAX_WEIGHTED_LITERALS = 100_000, 1_000_000  # They take up to about 2 s to recover.
# The driver expects a pilot and its screening to cost seven budgets, which must cover the recovery.
_RECOVERY_BUDGET_PER_LITERAL = 1e-6
# Preprocessing counts existential variables that gates define, so a projection left seldom has a circuit.
_UNWEIGHTED_PRIOR, _PROJECTED_PRIOR = 1.0, 0.25


class SupportAnnealing(AnnealingMethod):
    """With more than one stage, the weights and constraints are switched on one random subset at a time."""

    def __init__(self, formula: Formula, stage_count: int) -> None:
        super().__init__(formula, stage_count)
        self.variant = "support in stages" if stage_count > 1 else "support"
        has_weighted_gates = _has_weighted_gates(formula)
        max_literals = _MAX_VALIDATOR_WEIGHTED_LITERALS if has_weighted_gates else _MAX_VALIDATOR_LITERALS
        self.is_required_for_validation = (
            stage_count == 1 and formula.literal_count <= max_literals and not formula.is_projected
        )
        self.first_cost_budget = max(
            self.first_cost_budget, stage_count * _RECOVERY_BUDGET_PER_LITERAL * formula.literal_count
        )
        if formula.is_projected or not has_weighted_gates:
            self.prior_weight = _PROJECTED_PRIOR if formula.is_projected else _UNWEIGHTED_PRIOR

    @staticmethod
    def is_applicable(formula: Formula) -> bool:
        """Return whether preprocessing has found enough defined variables to look for a circuit."""
        if formula.literal_count > _MAX_WEIGHTED_LITERALS:
            return False
        has_gates = (
            formula.variable_count - len(formula.support) >= _MIN_DEFINED_FRACTION * formula.variable_count
        )
        return (has_gates and formula.literal_count <= _MAX_LITERALS) or _has_weighted_gates(formula)

    def run_pilot(self, context: PilotContext, rng: np.random.Generator) -> Steps[PilotResult]:
        estimator = context.warm_start_state or (
            yield from create_estimator(self.formula, self.stage_count, self.start_probabilities, rng)
        )
        estimator = yield from estimator.tune_levels(context.replicate_cost_budget, rng)
        return TunedEstimator(estimator, warm_start_state=estimator)


def _has_weighted_gates(formula: Formula) -> bool:
    """Return whether many variables seem to be weighted gates, with each one-hot group counted as one."""
    is_defined = formula.variable_kinds == DEFINED
    if not formula.weights or not is_defined.any():
        return False
    is_single = formula.select_clauses(formula.exactly_one_mask).degrees == 0
    is_single[0] = False
    is_weighted = formula.log_weights[:, 0] != formula.log_weights[:, 1]
    # Only a SAT solver finds gates on one-hot groups, and on a large formula its budget leaves many unmarked.
    gate_count = np.count_nonzero(is_weighted & is_single & (is_defined | formula.exactly_one_mask.any()))
    return bool(gate_count >= _MIN_DEFINED_FRACTION * (is_single.sum() + formula.exactly_one_mask.sum()))
