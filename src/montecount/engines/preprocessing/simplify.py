"""Linear-time simplification: unit propagation, equivalent literals, free variables and components."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from montecount.core.exact_number import ZERO, ExactNumber
from montecount.core.job import Steps
from montecount.jit.decorators import kernel
from montecount.numerics.arrays import (
    Bytes,
    Ints,
    Longs,
    compute_offsets,
    expand_row_indices,
    group_by_key,
    select_row_items,
)
from montecount.structures.formula import EXISTENTIAL, Formula, encode_literals
from montecount.structures.graph_search import label_connected_components, label_strong_components

_MAX_PASS_COUNT = 10
_PASS_COST_PER_LITERAL = 2e-8  # Seconds.


def simplify_formula(
    formula: Formula, free_variable_probabilities: dict[int, float] | None = None
) -> Steps[tuple[ExactNumber, Iterator[Formula]]]:
    """Return a factor, and connected components without unit clauses, repeated literals or unused variables.

    The probability that each free variable is true is added to `free_variable_probabilities`, by label.
    """
    factors: list[ExactNumber] = []
    substitution = np.arange(len(formula.variable_kinds), dtype=np.int32)
    for remaining_passes in reversed(range(_MAX_PASS_COUNT)):
        formula = _substitute_literals(formula, substitution, np.zeros(2 * len(substitution), np.uint8))
        literal_values = _find_implied_literals(formula)
        if literal_values is None:
            return ZERO, iter(())
        formula = _remove_assigned_variables(formula, literal_values, factors)
        yield _PASS_COST_PER_LITERAL * formula.literal_count
        substitution = _find_representatives(formula)
        if not substitution[1:].all():
            return ZERO, iter(())
        if not remaining_passes or (substitution == np.arange(len(substitution))).all():
            break
        formula = _merge_equivalent_variables(formula, substitution)
    is_free = (formula.degrees == 0) & (formula.variable_kinds != EXISTENTIAL)
    is_free[0] = False
    if free_variable_probabilities is not None and formula.labels is not None:
        probabilities = np.exp(
            formula.log_weights[is_free, 0] - np.logaddexp.reduce(formula.log_weights[is_free], axis=1)
        )
        free_variable_probabilities.update(
            zip(formula.labels[is_free].tolist(), probabilities.tolist(), strict=True)
        )
    weighted_variables = [variable for variable in formula.weights if variable > 0 and is_free[variable]]
    factors += [
        ExactNumber.from_rational(formula.weights[variable] + formula.weights[-variable])
        for variable in weighted_variables
    ]
    factors.append(ExactNumber.from_power_of_two(int(is_free.sum()) - len(weighted_variables)))
    return ExactNumber.from_factors(factors), _split_components(formula)


def normalize_clauses(formula: Formula) -> Formula:
    """Return `formula` without repeated literals in a clause, and without tautologies."""
    variable_count = len(formula.variable_kinds)
    return _substitute_literals(
        formula, np.arange(variable_count, dtype=np.int32), np.zeros(2 * variable_count, np.uint8)
    )


def _substitute_literals(formula: Formula, substitution: Ints, literal_values: Bytes) -> Formula:
    literals, offsets = np.empty_like(formula.literals), np.zeros_like(formula.clause_offsets)
    last_seen_clause = np.full(len(literal_values), -1, np.int64)
    clause_count = _rewrite_clauses(
        formula.literals,
        formula.clause_offsets,
        substitution,
        literal_values,
        last_seen_clause,
        literals,
        offsets,
    )
    return replace(
        formula, literals=literals[: offsets[clause_count]], clause_offsets=offsets[: clause_count + 1]
    )


@kernel
def _rewrite_clauses(
    literals: Ints,
    offsets: Longs,
    substitution: Ints,
    literal_values: Bytes,
    last_seen_clause: Longs,
    new_literals: Ints,
    new_offsets: Longs,
) -> int:
    """Substitute literals, drop false or repeated ones and satisfied clauses, and return the clause count."""
    clause_count = 0
    for clause in range(len(offsets) - 1):
        end = new_offsets[clause_count]
        is_satisfied = False
        for offset in range(offsets[clause], offsets[clause + 1]):
            literal = substitution[abs(literals[offset])] * (1 if literals[offset] > 0 else -1)
            literal_index = 2 * abs(literal) + (literal < 0)
            is_satisfied |= (
                literal_values[literal_index] == 1 or last_seen_clause[literal_index ^ 1] == clause
            )
            if last_seen_clause[literal_index] != clause and not literal_values[literal_index ^ 1]:
                last_seen_clause[literal_index] = clause
                new_literals[end] = literal
                end += 1
        if not is_satisfied:
            clause_count += 1
            new_offsets[clause_count] = end
    return clause_count


def _find_implied_literals(formula: Formula) -> Bytes | None:
    """Return the literals that unit propagation implies, as flags by index, or None on a conflict."""
    lengths = formula.clause_lengths
    literal_values = np.zeros(2 * len(formula.variable_kinds), np.uint8)
    if lengths.min(initial=2) != 1:
        return literal_values if lengths.all() else None
    stack = np.zeros(len(lengths), np.int64)
    occurrences = formula.build_occurrence_index()
    is_consistent = _propagate_units(
        encode_literals(formula.literals),
        formula.clause_offsets,
        *occurrences,
        lengths,
        stack,
        literal_values,
    )
    return literal_values if is_consistent else None


@kernel
def _propagate_units(
    literal_indices: Longs,
    offsets: Longs,
    occurrence_offsets: Longs,
    occurrences: Ints,
    non_false_counts: Longs,
    stack: Longs,
    literal_values: Bytes,
) -> bool:
    """Set the implied literals in `literal_values`. Return False on a conflict."""
    stack_size = 0
    for clause in range(len(non_false_counts)):
        stack[stack_size] = clause
        stack_size += non_false_counts[clause] == 1
    while stack_size:
        stack_size -= 1
        clause = stack[stack_size]
        literal_index = -1
        for offset in range(offsets[clause], offsets[clause + 1]):
            if not literal_values[literal_indices[offset] ^ 1]:
                literal_index = literal_indices[offset]
        if literal_index < 0:
            return False
        if not literal_values[literal_index]:
            literal_values[literal_index] = 1
            for occurrence in range(
                occurrence_offsets[literal_index ^ 1], occurrence_offsets[(literal_index ^ 1) + 1]
            ):
                non_false_counts[occurrences[occurrence]] -= 1
                if non_false_counts[occurrences[occurrence]] == 1:
                    stack[stack_size] = occurrences[occurrence]
                    stack_size += 1
    return True


def _remove_assigned_variables(
    formula: Formula, literal_values: Bytes, factors: list[ExactNumber]
) -> Formula:
    """Remove the assigned variables, and append the weights of their true literals to `factors`."""
    if not literal_values.any():
        return formula
    is_assigned = (literal_values[::2] | literal_values[1::2]).astype(bool)
    weights = {}
    for literal, weight in formula.weights.items():
        if not is_assigned[abs(literal)]:
            weights[literal] = weight
        elif literal_values[2 * abs(literal) + (literal < 0)]:
            factors.append(ExactNumber.from_rational(weight))
    formula = replace(
        formula, variable_kinds=np.where(is_assigned, EXISTENTIAL, formula.variable_kinds), weights=weights
    )
    return _substitute_literals(formula, np.arange(len(is_assigned), dtype=np.int32), literal_values)


def _find_representatives(formula: Formula) -> Ints:
    """Return each variable's lowest equivalent literal under the binary clauses; 0 on a contradiction."""
    binary_offsets = formula.clause_offsets[:-1][formula.clause_lengths == 2]
    left, right = (
        encode_literals(formula.literals[binary_offsets]),
        encode_literals(formula.literals[binary_offsets + 1]),
    )
    component_ids = label_strong_components(
        np.append(left, right) ^ 1, np.append(right, left), 2 * len(formula.variable_kinds)
    )
    lowest = np.arange(len(component_ids))
    np.minimum.at(lowest, component_ids, np.arange(len(component_ids)))
    lowest = lowest[component_ids[::2]]
    signs = 1 - 2 * (lowest & 1)
    is_consistent = component_ids[::2] != component_ids[1::2]
    return ((lowest >> 1) * signs * is_consistent).astype(np.int32)


def _merge_equivalent_variables(formula: Formula, substitution: Ints) -> Formula:
    """Move the kind and the weights of each variable to its representative in `substitution`."""
    kinds = np.zeros_like(formula.variable_kinds)
    np.maximum.at(kinds, np.abs(substitution), formula.variable_kinds)
    weights: dict = {}
    for literal, weight in formula.weights.items():
        substitute = int(substitution[abs(literal)]) * (1 if literal > 0 else -1)
        weights[substitute] = weights.get(substitute, 1) * weight
    return replace(formula, variable_kinds=kinds, weights=weights)


def _split_components(formula: Formula) -> Iterator[Formula]:
    """Yield the connected components, each with its variables renumbered from 1."""
    variables = np.abs(formula.literals)
    first_variables = variables[formula.clause_offsets[:-1]]
    component_ids = label_connected_components(
        first_variables[expand_row_indices(formula.clause_offsets)], variables, len(formula.variable_kinds)
    )
    used_variables = np.flatnonzero(formula.degrees)
    member_offsets, members = group_by_key(component_ids[used_variables], used_variables, len(component_ids))
    component_offsets, clause_order = group_by_key(
        component_ids[first_variables], np.arange(len(first_variables)), len(component_ids)
    )
    local_numbers = np.zeros(len(component_ids), np.int32)
    local_numbers[members] = np.arange(1, len(members) + 1) - member_offsets[component_ids[members]]
    literal_offsets, _ = select_row_items(formula.clause_offsets, clause_order)
    literals = (local_numbers[variables] * np.sign(formula.literals))[literal_offsets]
    offsets = compute_offsets(formula.clause_lengths[clause_order])
    for component_id in np.flatnonzero(np.diff(member_offsets)):
        local_variables = members[member_offsets[component_id] : member_offsets[component_id + 1]]
        local_offsets = offsets[component_offsets[component_id] : component_offsets[component_id + 1] + 1]
        weights = {
            sign * number: formula.weights[sign * variable]
            for number, variable in enumerate(local_variables.tolist() if formula.weights else [], 1)
            if variable in formula.weights
            for sign in (1, -1)
        }
        variable_kinds = formula.variable_kinds[np.append(0, local_variables)]
        labels = None if formula.labels is None else formula.labels[np.append(0, local_variables)]
        yield Formula(
            literals[local_offsets[0] : local_offsets[-1]],
            local_offsets - local_offsets[0],
            variable_kinds,
            weights,
            labels,
        )
