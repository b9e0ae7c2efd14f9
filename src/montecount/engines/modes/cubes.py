"""Cubes of models. The weight of one is a proven lower bound on the count."""

import heapq
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from montecount.jit.decorators import kernel
from montecount.numerics.arrays import Flags, Ints, Longs, expand_row_indices
from montecount.numerics.logspace import log_sum_exp
from montecount.structures.formula import EXISTENTIAL, Formula, encode_literals

_MAX_BOUND_CUBES = 32
_ROUNDING_ERROR = 1e-9  # Relative, of a sum of logarithms.


@dataclass(frozen=True, eq=False)
class Cube:
    """The projected assignments that equal `values` wherever `is_fixed` is set. Both are by variable."""

    values: Flags
    is_fixed: Flags
    log_weight: float

    @cached_property
    def signs(self) -> np.ndarray:
        """By variable: 1 if it is fixed to true, -1 if to false, and 0 if it is free or existential."""
        return np.where(self.is_fixed, np.where(self.values, 1, -1), 0).astype(np.int8)

    @property
    def key(self) -> bytes:
        return self.signs.tobytes()


def compute_log_lower_bound(cubes: list[Cube]) -> float:
    """Return the log-weight of disjoint cubes, chosen greedily, less a bound on its rounding error."""
    chosen: list[Cube] = []
    for cube in heapq.nlargest(_MAX_BOUND_CUBES, cubes, key=lambda cube: cube.log_weight):
        if all((cube.signs * other.signs).min() < 0 for other in chosen):
            chosen.append(cube)
    log_weight = log_sum_exp(np.array([cube.log_weight for cube in chosen]))
    return log_weight - _ROUNDING_ERROR * (1 + abs(log_weight))


class CubeBuilder:
    """Expands models into prime implicants over the projected variables."""

    def __init__(self, formula: Formula) -> None:
        self._formula = formula
        self._occurrences = formula.build_occurrence_index()
        self._literal_indices = encode_literals(formula.literals)
        self._literal_clauses = expand_row_indices(formula.clause_offsets)
        self._projected = np.flatnonzero(formula.variable_kinds != EXISTENTIAL)
        self.cost = 1e-4 + 1e-8 * formula.literal_count  # Of one call of `expand_model`.

    def expand_model(self, values: Flags) -> Cube:
        """Free variables one at a time, starting with those whose literals satisfy the fewest clauses."""
        formula, projected = self._formula, self._projected
        true_indices = 2 * np.arange(len(values)) + ~values
        is_true = true_indices[self._literal_indices >> 1] == self._literal_indices
        true_counts = np.bincount(self._literal_clauses[is_true], minlength=len(formula.clause_lengths))
        assert true_counts.all(), "values must be a model"
        occurrence_counts = np.diff(self._occurrences[0])[true_indices[projected]]
        order = true_indices[projected[np.argsort(occurrence_counts, kind="stable")]]
        is_fixed = formula.variable_kinds != EXISTENTIAL
        _free_literals(order, *self._occurrences, true_counts, is_fixed)
        log_weights = formula.log_weights
        log_factors = np.where(is_fixed, log_weights.ravel()[true_indices], np.logaddexp(*log_weights.T))
        return Cube(values, is_fixed, float(log_factors[projected].sum()))

    def compute_log_weight(self, row: Flags) -> float:
        """Return the log-weight of a cube around a sample; of the sample alone if it lacks some variables."""
        if self._formula.is_projected:
            return float(np.where(row, *self._formula.log_weights[self._projected].T).sum())
        return self.expand_model(np.append(False, row)).log_weight


@kernel
def _free_literals(
    order: Longs, occurrence_offsets: Longs, occurrences: Ints, true_counts: Longs, is_fixed: Flags
) -> None:
    """Clear `is_fixed` for each literal of `order` that no clause needs. This decrements `true_counts`."""
    for literal_index in order:
        start, end = occurrence_offsets[literal_index], occurrence_offsets[literal_index + 1]
        is_needed = False
        for offset in range(start, end):
            is_needed |= true_counts[occurrences[offset]] == 1
        if not is_needed:
            is_fixed[literal_index >> 1] = False
            for offset in range(start, end):
                true_counts[occurrences[offset]] -= 1
