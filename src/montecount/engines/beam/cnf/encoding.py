"""The encoding of a formula's residual states for the beam.

A state is a row of bytes: 1 for each free variable, and for each unsatisfied clause its number of free
literals. Variables are numbered by rank in the order, and a clause's byte follows that of its last variable,
so the prefix before the current variable is final and need not be copied. Each value of each byte is a
*feature* of the twisting function.
"""

import math
from typing import NamedTuple

import numpy as np

from montecount.numerics.arrays import (
    Bytes,
    Floats,
    Indices,
    Longs,
    compute_offsets,
    expand_row_indices,
    group_by_key,
    invert_permutation,
    select_row_items,
)
from montecount.structures.formula import EXISTENTIAL, Formula

MAX_CLAUSE_LENGTH = 255  # A clause's number of free literals must fit in a byte.
BLOCK_BYTES = 64  # Copied at once.

# A binary clause is unsatisfied exactly when both its variables are free, so it needs a byte only to carry a
# term of the twist. Between variables with more binary clauses than this, the term costs more than it saves.
_MAX_TRACKED_DEGREE = 12


class StateEncoding(NamedTuple):
    """A formula as the arrays that the beam's kernels read. A literal is 2 * rank, plus 1 if negated."""

    initial_state: Bytes
    variable_offsets: Indices  # By variable: the offset of its byte.
    max_offsets: Indices  # By variable: the last byte that assigning it can change.
    log_weights: Floats  # By literal.
    implication_offsets: Indices
    implications: Indices  # By literal: what the binary clauses without a byte imply, highest rank first.
    occurrence_offsets: Indices
    occurrences: Indices  # By literal, for each clause that contains it: its byte offset and first feature.
    literal_offsets: Indices  # Into `clause_literals`, by a clause's byte offset.
    clause_literals: Indices  # Highest rank first.
    branching_clauses: Indices  # Byte offsets. The shortest is branched on; empty for a static order.
    existential_clauses: Indices  # Byte offsets.
    projected_count: int  # Existential variables have this rank or higher.


def encode_formula(
    formula: Formula, order: np.ndarray, is_branching: np.ndarray
) -> tuple[StateEncoding, Floats]:
    """Return the encoding, and initial twist parameters that treat the clauses as independent.

    `order` lists the variables, numbered from 0. `is_branching` flags the clauses to branch on.
    """
    variable_count, lengths = formula.variable_count, formula.clause_lengths
    projected_count = int((formula.variable_kinds[1:] != EXISTENTIAL).sum())
    literal_clauses = expand_row_indices(formula.clause_offsets)
    literals = 2 * invert_permutation(order)[np.abs(formula.literals) - 1].astype(np.int64) + (
        formula.literals < 0
    )
    literals = literals[np.lexsort((-literals, literal_clauses))]
    last_ranks = literals[formula.clause_offsets[:-1]] >> 1
    binary_degrees = np.bincount(literals[lengths[literal_clauses] == 2] >> 1, minlength=variable_count)
    min_degrees = np.minimum.reduceat(binary_degrees[literals >> 1], formula.clause_offsets[:-1])
    is_implicit = (
        (lengths == 2) & (min_degrees > _MAX_TRACKED_DEGREE) & (last_ranks < projected_count) & ~is_branching
    )

    tracked = np.flatnonzero(~is_implicit)  # The clauses that have a byte.
    tracked = tracked[np.argsort(last_ranks[tracked], kind="stable")]
    clause_offsets = np.arange(len(tracked)) + last_ranks[tracked] + 1
    ranks = np.arange(variable_count + 1)
    variable_offsets = ranks + np.searchsorted(last_ranks[tracked], ranks)
    initial_state = np.zeros(BLOCK_BYTES * (variable_offsets[-1] // BLOCK_BYTES + 1), np.uint8)
    initial_state[variable_offsets[:-1]] = 1
    initial_state[clause_offsets] = lengths[tracked]
    lengths_by_offset = np.zeros(len(initial_state), np.int64)
    lengths_by_offset[clause_offsets] = lengths[tracked]

    literal_indices, tracked_offsets = select_row_items(formula.clause_offsets, tracked)
    tracked_literals, tracked_clauses = literals[literal_indices], expand_row_indices(tracked_offsets)
    first_features = variable_count + compute_offsets(lengths[tracked] + 1)
    occurrence_offsets, occurrences = group_by_key(tracked_literals, tracked_clauses, 2 * variable_count)
    binary_offsets = formula.clause_offsets[:-1][is_implicit]
    antecedents = np.append(literals[binary_offsets], literals[binary_offsets + 1]) ^ 1
    consequents = np.append(literals[binary_offsets + 1], literals[binary_offsets])
    descending = np.argsort(-consequents, kind="stable")
    implication_offsets, implications = group_by_key(
        antecedents[descending], consequents[descending], 2 * variable_count
    )
    max_offsets = variable_offsets[1:].copy()
    np.maximum.at(max_offsets, tracked_literals >> 1, clause_offsets[tracked_clauses])

    log_weights = formula.log_weights[order + 1]
    encoding = StateEncoding(
        initial_state,
        _to_indices(variable_offsets),
        _to_indices(max_offsets),
        log_weights.ravel(),
        _to_indices(implication_offsets),
        _to_indices(implications),
        _to_indices(2 * occurrence_offsets),
        _to_indices(np.stack([clause_offsets[occurrences], first_features[occurrences]], axis=1)),
        _to_indices(compute_offsets(lengths_by_offset)),
        _to_indices(tracked_literals),
        _to_indices(clause_offsets[is_branching[tracked]]),
        _to_indices(clause_offsets[last_ranks[tracked] >= projected_count]),
        projected_count,
    )
    return encoding, _compute_initial_twist(log_weights, first_features, projected_count)


def _compute_initial_twist(log_weights: np.ndarray, first_features: Longs, projected_count: int) -> Floats:
    """Return by feature the log weight of a free variable, or the log probability to satisfy a clause."""
    variable_count = len(log_weights)
    features = np.arange(variable_count, first_features[-1])
    free_counts = features - np.repeat(first_features[:-1], np.diff(first_features))
    variable_terms = np.logaddexp.reduce(log_weights, axis=1) * (np.arange(variable_count) < projected_count)
    clause_terms = np.log1p(-np.exp2(-np.maximum(free_counts, 1.0))) * (free_counts > 0)
    # Clauses overlap, so together they cannot subtract more than the variables add.
    total_penalty = -float(clause_terms[first_features[1:] - 1 - variable_count].sum())
    clause_terms *= min(1.0, projected_count * math.log(2) / max(total_penalty, 1e-9))
    return np.append(variable_terms, clause_terms)


def _to_indices(values: np.ndarray) -> Indices:
    return np.ascontiguousarray(values, np.uint32).ravel()
