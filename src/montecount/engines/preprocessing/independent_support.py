"""Definability by Padoa's method: a set defines v if no two models agree on the set and differ in v."""

from dataclasses import replace

import numpy as np

from montecount.core.job import Steps
from montecount.engines.sat_oracle.solver import SatSolver
from montecount.structures.formula import DEFINED, EXISTENTIAL, Formula

_CONFLICT_LIMIT = 500  # Per solver call.


def minimize_independent_support(formula: Formula, budget: float) -> Steps[Formula]:
    """Remove defined variables from the support, rarest first; then mark defined existential variables."""
    copy_offset = formula.variable_count
    variable_kinds = formula.variable_kinds.copy()
    support = formula.support[::-1]
    candidates = support[np.argsort(formula.degrees[support], kind="stable")].tolist()
    doubled_formula = Formula(
        np.append(formula.literals, formula.literals + copy_offset * np.sign(formula.literals)),
        np.append(formula.clause_offsets, formula.clause_offsets[1:] + formula.literal_count),
        np.zeros(2 * copy_offset + len(candidates) + 2, np.uint8),
        {},
    )
    solver = SatSolver(doubled_formula)

    def equate_copies(variable: int, *guard_literals: int) -> None:
        solver.add_clause([variable, -variable - copy_offset, *guard_literals])
        solver.add_clause([-variable, variable + copy_offset, *guard_literals])

    # Each selector equates one candidate's copies and implies the next, so one assumption covers a suffix.
    selectors = range(2 * copy_offset + 1, 2 * copy_offset + len(candidates) + 1)
    for selector, variable in zip(selectors, candidates, strict=True):
        equate_copies(variable, -selector)
        solver.add_clause([-selector, selector + 1])
    for selector, variable in zip(selectors, candidates, strict=True):
        solver.add_clause([-selector])
        if (
            solver.cost < budget
            and solver.solve([selector + 1, variable, -variable - copy_offset], _CONFLICT_LIMIT) is False
        ):
            variable_kinds[variable] = DEFINED
        else:
            equate_copies(variable)
    undecided = (np.flatnonzero(variable_kinds[1:] == EXISTENTIAL) + 1)[::-1].tolist()
    while undecided and solver.cost < budget:
        variable = undecided.pop()
        can_differ = solver.solve([variable, -variable - copy_offset], _CONFLICT_LIMIT)
        if can_differ:
            model = solver.get_model()
            undecided = [
                other for other in undecided if model[other - 1] * model[other + copy_offset - 1] > 0
            ]
        elif can_differ is False and formula.degrees[variable]:
            variable_kinds[variable] = DEFINED
            equate_copies(variable)
    yield solver.cost
    return replace(formula, variable_kinds=variable_kinds)
