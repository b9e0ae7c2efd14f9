"""An incremental SAT solver with deterministic cost accounting."""

from collections.abc import Sequence

import numpy as np
lazy from pysat.solvers import Solver  # Only child processes and sampling need it.

from montecount.structures.formula import Formula

_CONFLICT_LIMIT = 2000  # Conflicts between checks of the budget.
# Costs in seconds.
_LOAD_COST_PER_LITERAL = 3e-7
_PROPAGATION_COST = 1e-7
_CONFLICT_BASE_COST = 1.3e-5
_CONFLICT_COST_PER_LITERAL = 2e-11  # Per literal of the formula.
_CALL_BASE_COST = 5e-6
_ASSUMPTION_COST = 6e-8
_MODEL_COST_PER_VARIABLE = 4e-8
_CLAUSE_BASE_COST = 1e-6
_CLAUSE_COST_PER_LITERAL = 1e-7
_PHASES_BASE_COST = 5e-5
_PHASES_COST_PER_LITERAL = 2e-7


class SatSolver:
    """The PySAT solver `name`, loaded with `formula`."""

    def __init__(self, formula: Formula, name: str = "cadical153") -> None:
        self.solver = Solver(name=name, bootstrap_with=formula.list_clauses())
        last_variable = max(1, formula.variable_count)
        self.solver.add_clause([last_variable, -last_variable])  # Makes every model include every variable.
        self._variable_count = formula.variable_count
        self._conflict_cost = _CONFLICT_BASE_COST + _CONFLICT_COST_PER_LITERAL * formula.literal_count
        self._overhead = _LOAD_COST_PER_LITERAL * formula.literal_count

    @property
    def conflict_count(self) -> int:
        return self.solver.accum_stats()["conflicts"]

    @property
    def cost(self) -> float:
        """The total cost so far, in seconds of a nominal core."""
        statistics = self.solver.accum_stats()
        return (
            self._overhead
            + _PROPAGATION_COST * statistics["propagations"]
            + self._conflict_cost * statistics["conflicts"]
        )

    def solve(self, assumptions: list[int], conflict_limit: int = _CONFLICT_LIMIT) -> bool | None:
        """Return whether `assumptions` are satisfiable, or None after `conflict_limit` conflicts."""
        self._overhead += _CALL_BASE_COST + _ASSUMPTION_COST * len(assumptions)
        self.solver.conf_budget(conflict_limit)
        return self.solver.solve_limited(assumptions)

    def solve_within_budget(self, assumptions: list[int], budget: float) -> bool | None:
        """Return whether `assumptions` are satisfiable, or None if the total cost reaches `budget`."""
        while (satisfiable := self.solve(assumptions)) is None and self.cost < budget:
            pass
        return satisfiable

    def get_model(self) -> list[int]:
        """Return the last model, with literal v or -v at index v - 1."""
        self._overhead += _MODEL_COST_PER_VARIABLE * self._variable_count
        return self.solver.get_model()

    def add_clause(self, clause: list[int]) -> None:
        self._overhead += _CLAUSE_BASE_COST + _CLAUSE_COST_PER_LITERAL * len(clause)
        self.solver.add_clause(clause)

    def set_phases(self, literals: list[int]) -> None:
        """Make the solver try `literals` first when it decides their variables."""
        self._overhead += _PHASES_BASE_COST + _PHASES_COST_PER_LITERAL * len(literals)
        self.solver.set_phases(literals)


def convert_models_to_rows(formula: Formula, models: Sequence[Sequence[int]]) -> np.ndarray:
    """Return `models`, which hold a literal or a truth value per variable, as the rows of particles."""
    return (
        np.array(models, np.int32).reshape(len(models), formula.variable_count)[:, formula.sample_columns] > 0
    )
