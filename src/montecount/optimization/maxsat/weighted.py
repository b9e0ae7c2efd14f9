"""The representation of hard and soft clauses that the searches share."""

from dataclasses import dataclass

import numpy as np

from montecount.numerics.arrays import Flags, Longs, compute_offsets, expand_row_indices
from montecount.structures.formula import Formula, encode_literals


@dataclass(frozen=True)
class WeightedFormula:
    formula: Formula
    hard: Flags
    weights: Longs  # 0 for a hard clause.

    def find_violated_clauses(self, point: np.ndarray) -> Flags:
        """Return a mask of the clauses that `point` violates. Variable v has index v - 1 in `point`."""
        return ~self.formula.evaluate_clauses(point[None])[0]

    def compute_cost(self, point: np.ndarray) -> int | None:
        """Return the exact weight of the violated soft clauses, or None if a hard clause is violated."""
        violated = self.find_violated_clauses(point)
        return None if violated[self.hard].any() else sum(self.weights[violated].tolist())

    def simplify_clauses(self) -> WeightedFormula:
        """Return a copy without duplicate literals or tautological, empty or zero-weight clauses."""
        formula = self.formula
        literal_count = 2 * formula.variable_count + 2
        keys = np.sort(
            expand_row_indices(formula.clause_offsets) * literal_count + encode_literals(formula.literals)
        )
        keys = keys[np.diff(keys, prepend=-1) > 0]
        clause_indices, literal_indices = np.divmod(keys, literal_count)
        is_kept = (formula.clause_lengths > 0) & (self.hard | (self.weights > 0))
        is_complement = keys[1:] >> 1 == keys[:-1] >> 1
        is_kept[clause_indices[1:][is_complement]] = False
        literals = np.where(literal_indices & 1, -(literal_indices >> 1), literal_indices >> 1).astype(
            np.int32
        )
        deduplicated = Formula(
            literals,
            compute_offsets(np.bincount(clause_indices, minlength=len(is_kept))),
            formula.variable_kinds,
            {},
        )
        return WeightedFormula(
            deduplicated.select_clauses(is_kept), self.hard[is_kept], self.weights[is_kept]
        )
