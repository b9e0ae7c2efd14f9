"""SAT solvers for a formula with XOR constraints: CryptoMiniSat if it is installed, else CaDiCaL."""

import importlib.util
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
lazy import pycryptosat

from montecount.engines.sat_oracle.solver import SatSolver
from montecount.structures.formula import Formula, encode_xor

_CONFLICT_LIMIT = 300  # Per call. CryptoMiniSat reports no statistics, so its cost is counted in calls.
_CLAUSE_COST = 3e-6  # Seconds to generate and add one clause of an XOR.
# CryptoMiniSat's costs, in seconds.
_LOAD_BASE_COST = 1e-3
_LOAD_COST_PER_LITERAL = 4e-7
_CONFLICT_BASE_COST = 2.5e-5
_CONFLICT_COST_PER_LITERAL = 3e-10
_CONFLICT_COST_PER_MATRIX_ENTRY = 1e-9
_MODEL_COST_PER_VARIABLE = 2e-7
_DECIDED_CALL_DIVISOR = 8  # A call that ends before the conflict limit is charged this many times less.
# Shortening takes quadratic time. It also mixes the pivots, which hurts where they outnumber the others.
_MAX_SHORTENED_ROWS = 64


@dataclass(frozen=True)
class XorSystem:
    """Row i requires that `pivots[i]` and the `free` variables in `matrix[i]` have parity `parities[i]`."""

    pivots: np.ndarray
    free: np.ndarray
    matrix: np.ndarray
    parities: np.ndarray


def has_cryptominisat() -> bool:
    return importlib.util.find_spec("pycryptosat") is not None


def create_xor_solver(formula: Formula, system: XorSystem) -> Cadical | CryptoMiniSat:
    """Return a solver that holds `formula` and `system`."""
    return (CryptoMiniSat if has_cryptominisat() else Cadical)(formula, system)


class Cadical(SatSolver):
    """Encodes the XORs as clauses. Its models include the auxiliary variables, after the formula's."""

    def __init__(self, formula: Formula, system: XorSystem) -> None:
        super().__init__(formula, "cadical195")
        variables = np.append(system.pivots, system.free)
        variable_kinds = formula.variable_kinds.tolist()
        rows = np.column_stack([np.eye(len(system.pivots), dtype=bool), system.matrix, system.parities])
        if len(rows) <= min(len(system.free), _MAX_SHORTENED_ROWS):
            _shorten_rows(rows)
        for row in rows:
            # Neighboring variables tend to be assigned together, which fixes their partial sum.
            first, *others = np.sort(variables[row[:-1]])[::-1].tolist()
            clauses = encode_xor([first if row[-1] else -first, *others], variable_kinds)
            self.solver.append_formula(clauses)
            self._overhead += _CLAUSE_COST * len(clauses)


def _shorten_rows(rows: np.ndarray) -> None:
    """Add one row to another wherever that shortens it. The last column holds the parities."""
    changed = True
    while changed:
        changed = False
        for index, row in enumerate(rows):
            is_shortened = 2 * (rows[:, :-1] & row[:-1]).sum(axis=1) > row[:-1].sum()
            is_shortened[index] = False
            rows[is_shortened] ^= row
            changed |= is_shortened.any()


class CryptoMiniSat:
    """The part of `SatSolver`'s interface that hashing uses, on a solver with native Gaussian elimination."""

    def __init__(self, formula: Formula, system: XorSystem) -> None:
        self._solver = pycryptosat.Solver()
        self._solver.add_clauses(formula.list_clauses())
        for pivot, row, odd in zip(system.pivots.tolist(), system.matrix, system.parities, strict=True):
            self._solver.add_xor_clause([pivot, *system.free[row].tolist()], bool(odd))
        conflict_cost = (
            _CONFLICT_BASE_COST
            + _CONFLICT_COST_PER_LITERAL * formula.literal_count
            + _CONFLICT_COST_PER_MATRIX_ENTRY * system.matrix.size
        )
        self._call_cost = _CONFLICT_LIMIT * conflict_cost
        self._model_cost = (
            self._call_cost / _DECIDED_CALL_DIVISOR + _MODEL_COST_PER_VARIABLE * formula.variable_count
        )
        self._values: Sequence[bool | None] = ()
        self.cost = _LOAD_BASE_COST + _LOAD_COST_PER_LITERAL * formula.literal_count

    def solve_within_budget(self, assumptions: list[int], budget: float) -> bool | None:
        while True:
            satisfiable, self._values = self._solver.solve(assumptions, confl_limit=_CONFLICT_LIMIT)
            self.cost += self._call_cost if satisfiable is None else self._model_cost
            if satisfiable is not None or self.cost >= budget:
                return satisfiable

    def get_model(self) -> list[int]:
        return [variable if value else -variable for variable, value in enumerate(self._values[1:], 1)]

    def add_clause(self, clause: list[int]) -> None:
        self._solver.add_clause(clause)
