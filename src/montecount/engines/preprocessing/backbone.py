"""SAT sweeping: find the backbone, and the literals that are equivalent in every model.

The models found so far partition the variables into candidate equivalence classes. The solver either proves
a pair equivalent or finds a model that refines the classes. A backbone literal is equivalent to the constant
true, variable 0.
"""

import numpy as np

from montecount.core.job import Steps
from montecount.engines.sat_oracle.solver import SatSolver
from montecount.structures.formula import Formula

_CONFLICT_LIMIT = 300  # Per solver call.


def add_backbone_and_equivalences(
    formula: Formula, budget: float, rng: np.random.Generator
) -> Steps[Formula]:
    """Return `formula` with the unit and binary clauses that sweeping proves within `budget`."""
    solver = SatSolver(formula)
    satisfiable = solver.solve_within_budget([], budget)
    implied_clauses: list[list[int]] = []
    if satisfiable:
        implied_clauses = _run_sat_sweeping(formula, solver, budget, rng)
    elif satisfiable is False:
        implied_clauses = [[]]
    yield solver.cost
    return formula.append_clauses(implied_clauses)


def _run_sat_sweeping(
    formula: Formula, solver: SatSolver, budget: float, rng: np.random.Generator
) -> list[list[int]]:
    first_model = np.array([0, *solver.get_model()])
    candidates = np.append(0, np.flatnonzero(formula.degrees))  # Variables whose class is not a singleton.
    representatives = np.zeros(len(first_model), np.int64)
    implied_clauses = []
    for variable in candidates[1:].tolist():
        while representatives[variable] != variable and solver.cost < budget:
            literal, representative = int(first_model[variable]), int(first_model[representatives[variable]])
            queries = (
                [[-literal, representative], [literal, -representative]] if representative else [[-literal]]
            )
            satisfiable = None
            for assumptions in queries:
                if (satisfiable := solver.solve(assumptions, _CONFLICT_LIMIT)) is not False:
                    break
                solver.add_clause([-assumption for assumption in assumptions])
            if not satisfiable:
                implied_clauses += [
                    [-assumption for assumption in assumptions]
                    for assumptions in queries
                    if satisfiable is False
                ]
                representatives[variable] = variable
                break
            is_flipped = np.array([0, *solver.get_model()])[candidates] != first_model[candidates]
            _, first_indices, classes, class_sizes = np.unique(
                2 * representatives[candidates] + is_flipped, True, True, True
            )
            representatives[candidates] = candidates[first_indices][classes]
            candidates = candidates[(class_sizes[classes] > 1) | (candidates == 0)]
            solver.set_phases((candidates[1:] * rng.choice([-1, 1], len(candidates) - 1)).tolist())
    return implied_clauses
