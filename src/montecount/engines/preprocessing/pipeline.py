"""One round of preprocessing, run in a child process. The planner simplifies between rounds."""

from dataclasses import replace

import numpy as np

from montecount.core.job import Steps
from montecount.engines.preprocessing.backbone import add_backbone_and_equivalences
from montecount.engines.preprocessing.gates import mark_gate_outputs
from montecount.engines.preprocessing.independent_support import minimize_independent_support
from montecount.engines.preprocessing.variable_elimination import eliminate_bounded_variables
from montecount.engines.preprocessing.xors import solve_xors
from montecount.structures.formula import EXISTENTIAL, SUPPORT, Formula


def run_preprocessing_round(formulas: list[Formula], round_index: int, budget: float) -> Steps[list[Formula]]:
    """Return a formula with the same count for each of `formulas`, at a total cost of about `budget`."""
    rng = np.random.default_rng(0)
    literal_count = sum(formula.literal_count for formula in formulas)
    results = []
    for formula in formulas:
        local_budget = budget * formula.literal_count / literal_count
        exactly_one_clauses = formula.select_clauses(formula.exactly_one_mask)
        if round_index == 0:
            formula = mark_gate_outputs(solve_xors(formula))
        elif round_index == 1:
            formula = yield from add_backbone_and_equivalences(formula, local_budget, rng)
        else:
            formula = yield from minimize_independent_support(mark_gate_outputs(formula), local_budget)
        if formula.clause_lengths.all() and round_index != 1:
            formula = eliminate_bounded_variables(formula, exactly_one_clauses)
        results.append(formula)
    return results


def preprocess_equivalent(formula: Formula, budget: float) -> Steps[Formula]:
    """Return a shorter formula with stronger unit propagation and the same models, for any weights."""
    formula = yield from add_backbone_and_equivalences(formula, budget, np.random.default_rng(0))
    if not formula.clause_lengths.all():
        return formula
    full_support = replace(
        formula,
        variable_kinds=np.where(formula.variable_kinds == EXISTENTIAL, EXISTENTIAL, SUPPORT).astype(np.uint8),
    )
    no_clauses = full_support.select_clauses(np.zeros(len(full_support.clause_lengths), bool))
    return eliminate_bounded_variables(full_support, no_clauses)
