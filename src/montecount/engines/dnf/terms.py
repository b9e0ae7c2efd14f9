"""Normalizes the terms of a DNF for the samplers."""

from dataclasses import replace

import numpy as np

from montecount.engines.preprocessing.compact import renumber_variables
from montecount.formats.cnf import CNFFile
from montecount.numerics.arrays import compute_offsets, expand_row_indices
from montecount.structures.formula import SUPPORT, Formula
lazy from montecount.engines.preprocessing.simplify import normalize_clauses

_MAX_PYTHON_LITERALS = 2000  # Up to this size, plain Python is faster than loading a kernel.


def normalize_terms(file: CNFFile) -> Formula:
    """Renumber the used variables; drop repeated and existential literals, and terms of probability 0."""
    weights = {
        file.renumber_literal(literal): probability
        for literal, probability in file.get_projected_weights().items()
    }
    formula = _remove_duplicate_literals(replace(renumber_variables(file), weights=weights))
    if zero_literals := [literal for literal, probability in weights.items() if not probability]:
        is_possible = np.ones(len(formula.clause_lengths), bool)
        is_possible[expand_row_indices(formula.clause_offsets)[np.isin(formula.literals, zero_literals)]] = (
            False
        )
        formula = formula.select_clauses(is_possible)
    if file.show is None:
        return formula
    is_projected = formula.variable_kinds[np.abs(formula.literals)] == SUPPORT
    term_offsets = compute_offsets(is_projected)[formula.clause_offsets]
    variable_kinds = np.full(len(formula.variable_kinds), SUPPORT, np.uint8)
    variable_kinds[0] = 0  # Index 0 is no variable.
    return Formula(formula.literals[is_projected], term_offsets, variable_kinds, weights)


def _remove_duplicate_literals(formula: Formula) -> Formula:
    if formula.literal_count > _MAX_PYTHON_LITERALS:
        return normalize_clauses(formula)
    terms = [dict.fromkeys(term) for term in formula.list_clauses()]
    return Formula.from_clauses(
        [term for term in terms if not any(-literal in term for literal in term)],
        formula.variable_kinds,
        formula.weights,
    )
