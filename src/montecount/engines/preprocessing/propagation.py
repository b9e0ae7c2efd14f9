"""Bit-parallel unit propagation over 64 partial models at a time."""

from typing import NamedTuple

import numpy as np

from montecount.core.job import Steps
from montecount.jit.decorators import helper, kernel
from montecount.numerics.arrays import ByteRows, Bytes, Indices, Words
from montecount.structures.formula import Formula, encode_literals

UNKNOWN = 2  # The third value of a variable, besides 0 and 1.

_STEP_SIZE = 1 << 22  # Literals times 64-row blocks between yields.
_OPERATION_COST = 2e-9  # Seconds.
_COST_PER_VALUE = 1e-9  # Seconds.


class Propagator(NamedTuple):
    """The clauses, and the clauses in which each literal occurs, by literal index."""

    literal_indices: Indices
    clause_offsets: Indices
    occurrence_offsets: Indices
    occurrences: Indices

    @classmethod
    def from_formula(cls, formula: Formula) -> Propagator:
        occurrences = formula.build_occurrence_index()
        arrays = encode_literals(formula.literals), formula.clause_offsets, *occurrences
        return cls(*(array.astype(np.uint32) for array in arrays))


def create_unassigned_rows(propagator: Propagator, row_count: int) -> ByteRows:
    """Return `row_count` rows, indexed by variable, in which every value is `UNKNOWN`."""
    return np.full((row_count, len(propagator.occurrence_offsets) // 2), UNKNOWN, np.uint8)


def extend_by_propagation(propagator: Propagator, rows: ByteRows) -> Steps[None]:
    """Write into `rows`, each of which extends to a model, the values that unit propagation implies."""
    clause_count = len(propagator.clause_offsets) - 1
    stride = 64 * (1 + _STEP_SIZE // (1 + len(propagator.literal_indices)))
    literal_values = np.empty(2 * rows.shape[1], np.uint64)
    queue = np.empty(clause_count + 1, np.uint32)
    is_queued = np.empty(clause_count, np.uint8)
    for start in range(0, len(rows), stride):
        chunk = rows[start : start + stride]
        operation_count = _propagate_rows(propagator, chunk, literal_values, queue, is_queued)
        yield _OPERATION_COST * operation_count + _COST_PER_VALUE * chunk.size


@helper
def _propagate_lanes(
    propagator: Propagator, lanes: np.uint64, literal_values: Words, queue: Indices, is_queued: Bytes
) -> int:
    """Propagate to a fixpoint in `lanes`, and return the number of operations.

    `literal_values` has a word of true lanes for each variable, followed by a word of false lanes for each.
    """
    variable_count = np.uint64(len(literal_values) // 2)
    one = np.uint32(1)
    head, tail = 0, len(is_queued)
    operation_count = 0
    for clause in range(len(is_queued)):
        queue[clause], is_queued[clause] = clause, 1
    while head != tail:
        next_clause = queue[head]
        head = head + 1 if head < len(is_queued) else 0
        clause_literals = propagator.literal_indices[
            propagator.clause_offsets[next_clause] : propagator.clause_offsets[next_clause + one]
        ]
        # A clause forces nothing in lanes where it has a true literal, or two that are not false.
        any_non_false = inactive = np.uint64(0)
        for literal in clause_literals:
            non_false = ~literal_values[(literal >> one) + variable_count * (~literal & one)]
            inactive |= (any_non_false & non_false) | literal_values[
                (literal >> one) + variable_count * (literal & one)
            ]
            any_non_false |= non_false
        operation_count += len(clause_literals) + 2
        for literal in clause_literals if lanes & ~inactive else clause_literals[:0]:
            forced = lanes & ~inactive & ~literal_values[(literal >> one) + variable_count * (~literal & one)]
            literal_values[(literal >> one) + variable_count * (literal & one)] |= forced
            first, last = (
                propagator.occurrence_offsets[literal ^ one],
                propagator.occurrence_offsets[(literal ^ one) + one],
            )
            for other_clause in propagator.occurrences[first : last if forced else first]:
                if not is_queued[other_clause]:
                    queue[tail] = other_clause
                    is_queued[other_clause] = 1
                    tail = tail + 1 if tail < len(is_queued) else 0
        is_queued[next_clause] = 0
    return operation_count


@kernel
def _propagate_rows(
    propagator: Propagator, rows: ByteRows, literal_values: Words, queue: Indices, is_queued: Bytes
) -> int:
    variable_count = rows.shape[1]
    operation_count = 0
    one = np.uint64(1)
    true_lanes, false_lanes = literal_values[:variable_count], literal_values[variable_count:]
    for start in range(0, len(rows), 64):
        lane_count = min(64, len(rows) - start)
        for index in range(len(literal_values)):
            literal_values[index] = 0
        for lane in range(lane_count):
            for variable in range(variable_count):
                true_lanes[variable] |= np.uint64(rows[start + lane, variable] == 1) << np.uint64(lane)
                false_lanes[variable] |= np.uint64(rows[start + lane, variable] == 0) << np.uint64(lane)
        operation_count += _propagate_lanes(
            propagator, ~np.uint64(0) >> np.uint64(64 - lane_count), literal_values, queue, is_queued
        )
        for lane in range(lane_count):
            for variable in range(variable_count):
                is_true = true_lanes[variable] >> np.uint64(lane) & one
                is_false = false_lanes[variable] >> np.uint64(lane) & one
                rows[start + lane, variable] = is_true | (one ^ (is_true | is_false)) << one
    return operation_count
