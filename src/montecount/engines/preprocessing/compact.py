"""Conversion of a parsed DIMACS file to the `Formula` that engines use."""

import numpy as np

from montecount.core.exact_number import ExactNumber
from montecount.formats.cnf import CNFFile
from montecount.structures.formula import EXISTENTIAL, SUPPORT, Formula, encode_xor


def renumber_variables(file: CNFFile) -> Formula:
    """Return the clauses of `file` renumbered over the used variables, without weights."""
    used_variables, numbers = file.compact_numbering
    is_projected = (
        np.ones(len(used_variables), bool) if file.show is None else np.isin(used_variables, file.show)
    )
    variable_kinds = np.append(EXISTENTIAL, np.where(is_projected, SUPPORT, EXISTENTIAL)).astype(np.uint8)
    literals = numbers[np.abs(file.literals)] * np.sign(file.literals)
    return Formula(literals, file.clause_offsets.astype(np.int64), variable_kinds, {})


def build_compact_formula(file: CNFFile) -> tuple[ExactNumber, Formula]:
    """Return a factor and a formula over the used variables that has no XORs or zero weights."""
    unweighted = renumber_variables(file)
    file_weights = file.get_projected_weights()
    projected_count = file.variable_count if file.show is None else len(file.show)
    factors = [file.multiplier, ExactNumber.from_power_of_two(projected_count - len(unweighted.support))]
    weights, extra_clauses = {}, []
    if file.has_default_half_weights:
        factors.append(ExactNumber.from_power_of_two(len(file_weights) // 2 - projected_count))
    for variable in (literal for literal in file_weights if literal > 0):
        true_weight, false_weight = file_weights[variable], file_weights[-variable]
        number = file.renumber_literal(variable)
        if true_weight == false_weight or not (true_weight and false_weight):
            factors.append(ExactNumber.from_rational(true_weight or false_weight))
            if true_weight != false_weight:
                extra_clauses.append([number if true_weight else -number])
        else:
            weights[number], weights[-number] = true_weight, false_weight
    variable_kinds = unweighted.variable_kinds.tolist()
    for xor in file.xors:
        extra_clauses += encode_xor(list(map(file.renumber_literal, xor)), variable_kinds)
    formula = Formula(
        unweighted.literals, unweighted.clause_offsets, np.array(variable_kinds, np.uint8), weights
    )
    return ExactNumber.from_factors(factors), formula.append_clauses(extra_clauses)
