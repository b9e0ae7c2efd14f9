"""Heavy assignments under XOR constraints, where clause learning is slow: information-set decoding.

A trial sets weighted variables to their heavier values, in random order, until the XORs fix all the others.
It succeeds if the optimum agrees with each of those choices (Prange, 1962). An equation is an integer: bit 0
is its parity, and bit v says that it contains variable v.
"""

from collections.abc import Iterable

import numpy as np

from montecount.engines.preprocessing.xors import find_xors
from montecount.numerics.arrays import Longs
from montecount.structures.formula import Formula

MAX_VARIABLES = 20_000  # Longer equations make the elimination too slow.
_OPERATION_COST = 1.2e-7  # Of adding two equations.

type _Basis = dict[int, int]  # Equations in echelon form, by their highest variable.


class ParityDecoder:
    def __init__(self, formula: Formula) -> None:
        xors = find_xors(formula.list_clauses())
        self.cost = 3e-7 * formula.literal_count
        self._variables = sorted({*variables for variables, _ in xors})
        self._constraints: _Basis = {}
        self._extend_basis(
            self._constraints, (sum(1 << v for v in variables) + odd for variables, odd in xors)
        )
        log_odds = formula.log_weights[:, 0] - formula.log_weights[:, 1]
        weighted = [variable for variable in self._variables if log_odds[variable]]
        self._gains = np.abs(log_odds[weighted])
        self.max_gain = float(self._gains.sum())
        self._preferences = [self._eliminate_pivots((1 << v) + bool(log_odds[v] > 0)) for v in weighted]
        self._rank = len(self._extend_basis({}, self._preferences))

    @property
    def is_useful(self) -> bool:
        """Whether the XORs relate weighted variables to each other."""
        return self._rank < len(self._preferences)

    def run_trial(self, rng: np.random.Generator) -> tuple[float, int]:
        """Return the log-weight that a trial's solution gains over the lighter literals, and the solution."""
        order = np.argsort(rng.exponential(size=len(self._gains)) / self._gains).tolist()
        basis = self._extend_basis({}, map(self._preferences.__getitem__, order), self._rank)
        solution = self._substitute_back(basis, 1)
        is_violated = [(equation & solution).bit_count() & 1 for equation in self._preferences]
        self.cost += 2e-5 + 2 * _OPERATION_COST * len(order)
        return self.max_gain - float(self._gains @ is_violated), solution

    def get_literals(self, solution: int) -> Longs:
        """Return the true literal of each variable of the XORs."""
        solution = self._substitute_back(self._constraints, solution)
        return np.array([v if solution >> v & 1 else -v for v in self._variables])

    def _extend_basis(self, basis: _Basis, equations: Iterable[int], max_rank: int = -1) -> _Basis:
        """Add each of `equations` that is independent of `basis`, until its rank is `max_rank`."""
        operation_count = 0
        for equation in equations:
            while pivot_row := basis.get(equation.bit_length() - 1):
                equation ^= pivot_row
                operation_count += 1
            if equation > 1:
                basis[equation.bit_length() - 1] = equation
            if len(basis) == max_rank:
                break
        self.cost += _OPERATION_COST * operation_count
        return basis

    def _eliminate_pivots(self, equation: int) -> int:
        """Rewrite `equation` over the variables that the constraints leave free."""
        result = 0
        while equation:
            variable = equation.bit_length() - 1
            result |= 0 if variable in self._constraints else 1 << variable
            equation ^= self._constraints.get(variable, 1 << variable)
            self.cost += 2 * _OPERATION_COST
        return result

    def _substitute_back(self, basis: _Basis, solution: int) -> int:
        """Set the pivots of `basis` in `solution`, whose bit 0 is set to stand for the constant."""
        for pivot in sorted(basis):
            solution |= ((basis[pivot] & solution).bit_count() & 1) << pivot
        self.cost += 2 * _OPERATION_COST * len(basis)
        return solution
