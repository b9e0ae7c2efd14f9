"""Local search kernels for MaxSAT. They share one incremental flip, which maintains every variable's gain.

A hard clause has a penalty that increases while it stays violated. Soft clauses keep their weights, all
scaled by `soft_multiplier`, which increases at feasible local optima.
"""

import math
from typing import NamedTuple

import numpy as np

from montecount.jit.decorators import helper, kernel
from montecount.numerics.arrays import (
    Flags,
    Floats,
    Ints,
    Longs,
    Words,
    expand_row_indices,
    to_signed,
)
from montecount.numerics.random import sample_uniform, sample_word, seed_generator
from montecount.optimization.maxsat.weighted import WeightedFormula
from montecount.structures.formula import encode_literals

_MAX_CANDIDATE_COUNT = 50  # Improving variables that a greedy step compares.
_FOCUSED_ACCEPTANCE = 0.36  # In a focused walk on 3-SAT, the probability of accepting a gain of -1.
_RANDOM_GREEDY_PROBABILITY = 0.01  # Of flipping a random improving variable instead of the best.
_RANDOM_WALK_PROBABILITY = 0.05  # Of flipping a random variable of a violated clause instead of the best.
_MAX_LOSS_PER_TEMPERATURE = 12  # A Metropolis move with a larger loss is rejected without a random draw.
_LOG_ACCEPTANCE_OFFSET = 0.1  # Subtracted from the log acceptance probability of a non-improving move.
_MAX_WEIGHT_SUM_BITS = 61  # Weights are scaled down so that their sums fit in int64.
_INFINITE_COST = (1 << 63) - 1

# Indices into `LocalSearchState.counters`.
COST, BEST_COST, OPERATION_COUNT, FLIP_COUNT = range(4)


class IndexedSet(NamedTuple):
    """A set of small integers with constant-time sampling.

    `items[0]` is its size, and position 0 means absent.
    """

    items: Ints
    positions: Ints

    @classmethod
    def create_empty(cls, capacity: int) -> IndexedSet:
        return cls(np.zeros(capacity + 1, np.int32), np.zeros(capacity, np.int32))


@helper
def _set_membership(indexed_set: IndexedSet, item: int, is_member: bool) -> None:
    position = indexed_set.positions[np.uint32(item)]
    if is_member and not position:
        indexed_set.items[0] += 1
        indexed_set.items[np.uint32(indexed_set.items[0])] = item
        indexed_set.positions[np.uint32(item)] = indexed_set.items[0]
    elif position and not is_member:
        last_item = indexed_set.items[np.uint32(indexed_set.items[0])]
        indexed_set.items[np.uint32(position)] = last_item
        indexed_set.positions[np.uint32(last_item)] = position
        indexed_set.positions[np.uint32(item)] = 0
        indexed_set.items[0] -= 1


@helper
def _sample_index(rng_state: Words, count: int) -> int:
    return to_signed(sample_word(rng_state) >> np.uint64(32)) * count >> 32


@helper
def _sample_item(indexed_set: IndexedSet, rng_state: Words) -> int:
    return to_signed(indexed_set.items[1 + _sample_index(rng_state, indexed_set.items[0])])


class ClauseIndex(NamedTuple):
    """Clauses and occurrence lists for the kernels. Variables are numbered from 0."""

    clause_offsets: Longs
    variables: Ints
    literal_indices: Longs
    occurrence_offsets: Longs  # For literal 2v or 2v + 1, the offset of its clauses in `occurrences`.
    occurrences: Ints
    hard: Flags
    weights: Longs
    soft_variables: Ints  # The variables of soft clauses.

    @classmethod
    def from_formula(cls, simplified: WeightedFormula) -> ClauseIndex:
        formula = simplified.formula
        occurrence_offsets, occurrences = formula.build_occurrence_index()
        clause_indices = expand_row_indices(formula.clause_offsets)
        literal_indices = encode_literals(formula.literals) - 2
        variables = (literal_indices >> 1).astype(np.int32)
        shift = max(0, sum(simplified.weights.tolist()).bit_length() - _MAX_WEIGHT_SUM_BITS)
        weights = np.where(simplified.hard, 0, np.maximum(1, simplified.weights >> shift))
        soft_variables = np.flatnonzero(np.bincount(variables[~simplified.hard[clause_indices]])).astype(
            np.int32
        )
        return cls(
            formula.clause_offsets,
            variables,
            literal_indices,
            occurrence_offsets[2:],
            occurrences,
            simplified.hard,
            weights,
            soft_variables,
        )


class LocalSearchState(NamedTuple):
    """An assignment, with the incremental data of its clauses and variables."""

    values: Flags
    best_values: Flags
    changed: IndexedSet  # The variables where `values` and `best_values` may differ.
    true_counts: Ints  # The number of true literals in each clause.
    true_variable_xors: Ints  # The XOR of their variables, which identifies a single true literal.
    penalties: Longs
    hard_gains: Longs
    soft_gains: Longs
    soft_multiplier: Floats
    violated_hard: IndexedSet
    violated_soft: IndexedSet
    improving: IndexedSet
    last_flip_times: Longs  # The flip count at which each variable was last flipped.
    counters: Longs
    rng_state: Words

    @classmethod
    def from_assignment(
        cls, clauses: ClauseIndex, values: Flags, rng: np.random.Generator
    ) -> LocalSearchState:
        variable_count, clause_count = len(values), len(clauses.hard)
        true_counts, true_variable_xors = np.zeros((2, clause_count), np.int32)
        hard_gains, soft_gains, last_flip_times = np.zeros((3, variable_count), np.int64)
        state = cls(
            values=values.copy(),
            best_values=values.copy(),
            changed=IndexedSet.create_empty(variable_count),
            true_counts=true_counts,
            true_variable_xors=true_variable_xors,
            penalties=clauses.hard.astype(np.int64),
            hard_gains=hard_gains,
            soft_gains=soft_gains,
            soft_multiplier=np.zeros(1),
            violated_hard=IndexedSet.create_empty(clause_count),
            violated_soft=IndexedSet.create_empty(clause_count),
            improving=IndexedSet.create_empty(variable_count),
            last_flip_times=last_flip_times,
            counters=np.array([0, _INFINITE_COST, 0, 0]),
            rng_state=seed_generator(rng),
        )
        _initialize_state(clauses, state)
        return state


@helper
def _compute_gain(state: LocalSearchState, variable: int) -> float:
    return (
        state.hard_gains[np.uint32(variable)]
        + state.soft_multiplier[0] * state.soft_gains[np.uint32(variable)]
    )


@helper
def _update_gain(
    state: LocalSearchState, variable: int, hard_delta: int, soft_delta: int, track_improving: bool
) -> None:
    state.hard_gains[np.uint32(variable)] += hard_delta
    state.soft_gains[np.uint32(variable)] += soft_delta
    if track_improving:
        _set_membership(state.improving, variable, _compute_gain(state, variable) > 0)


@helper
def _update_clause_gains(
    clauses: ClauseIndex,
    state: LocalSearchState,
    clause: int,
    hard_delta: int,
    soft_delta: int,
    track_improving: bool,
) -> None:
    for offset in range(clauses.clause_offsets[clause], clauses.clause_offsets[clause + 1]):
        _update_gain(state, clauses.variables[np.uint64(offset)], hard_delta, soft_delta, track_improving)
    state.counters[OPERATION_COUNT] += clauses.clause_offsets[clause + 1] - clauses.clause_offsets[clause]


@helper
def _update_violation(
    clauses: ClauseIndex, state: LocalSearchState, clause: int, sign: int, track_improving: bool
) -> None:
    """Record that `clause` became violated (`sign` 1) or satisfied (`sign` -1)."""
    _update_clause_gains(
        clauses,
        state,
        clause,
        sign * state.penalties[clause],
        sign * clauses.weights[clause],
        track_improving,
    )
    _set_membership(state.violated_hard if clauses.hard[clause] else state.violated_soft, clause, sign > 0)
    state.counters[COST] += sign * clauses.weights[clause]


@kernel
def _initialize_state(clauses: ClauseIndex, state: LocalSearchState) -> None:
    for clause in range(len(clauses.hard)):
        for offset in range(clauses.clause_offsets[clause], clauses.clause_offsets[clause + 1]):
            if state.values[clauses.variables[offset]] != clauses.literal_indices[offset] & 1:
                state.true_counts[clause] += 1
                state.true_variable_xors[clause] ^= clauses.variables[offset]
        if state.true_counts[clause] == 0:
            _update_violation(clauses, state, clause, 1, True)
        elif state.true_counts[clause] == 1:
            _update_gain(
                state,
                state.true_variable_xors[clause],
                -state.penalties[clause],
                -clauses.weights[clause],
                True,
            )


@helper
def _flip_variable(
    clauses: ClauseIndex, state: LocalSearchState, variable: int, track_improving: bool
) -> None:
    """Flip `variable` and update `state`. `state.improving` is maintained only if `track_improving`."""
    true_literal = 2 * variable + state.values[variable]
    state.values[variable] ^= True
    for sign in (1, -1):
        literal = true_literal ^ (sign < 0)
        for offset in range(clauses.occurrence_offsets[literal], clauses.occurrence_offsets[literal + 1]):
            clause = np.uint32(clauses.occurrences[np.uint64(offset)])
            other_true_count = state.true_counts[clause] - (sign < 0)  # Excludes this literal.
            other_variable = state.true_variable_xors[clause] ^ (variable if sign < 0 else 0)
            state.true_counts[clause] += sign
            state.true_variable_xors[clause] ^= variable
            if other_true_count <= 1:
                gain_sign = sign if other_true_count else -sign
                hard_delta = gain_sign * state.penalties[clause]
                soft_delta = gain_sign * clauses.weights[clause]
                _update_gain(
                    state,
                    other_variable if other_true_count else variable,
                    hard_delta,
                    soft_delta,
                    track_improving,
                )
                if not other_true_count:
                    _update_violation(clauses, state, to_signed(clause), -sign, track_improving)
    state.counters[OPERATION_COUNT] += (
        4 + clauses.occurrence_offsets[2 * variable + 2] - clauses.occurrence_offsets[2 * variable]
    )
    state.counters[FLIP_COUNT] += 1
    state.last_flip_times[variable] = state.counters[FLIP_COUNT]
    _set_membership(state.changed, variable, True)
    if not state.violated_hard.items[0] and state.counters[COST] < state.counters[BEST_COST]:
        state.counters[BEST_COST] = state.counters[COST]
        for changed_variable in state.changed.items[1 : state.changed.items[0] + 1]:
            state.best_values[changed_variable] = state.values[changed_variable]
            state.changed.positions[changed_variable] = 0
        state.changed.items[0] = 0


@helper
def _raise_penalties(
    clauses: ClauseIndex, state: LocalSearchState, increment: int, track_improving: bool
) -> None:
    for clause in state.violated_hard.items[1 : state.violated_hard.items[0] + 1]:
        state.penalties[clause] += increment
        _update_clause_gains(clauses, state, clause, increment, 0, track_improving)


@helper
def _select_better_variable(state: LocalSearchState, first: int, second: int) -> int:
    """Return the variable with the larger gain; on a tie, the less recently flipped one."""
    gain_difference = _compute_gain(state, first) - _compute_gain(state, second)
    if gain_difference == 0:
        return first if state.last_flip_times[first] < state.last_flip_times[second] else second
    return first if gain_difference > 0 else second


@kernel
def run_weighting_steps(
    clauses: ClauseIndex, state: LocalSearchState, multiplier_increment: float, operation_budget: int
) -> None:
    """Flip greedily. At a local optimum, raise the penalties or the multiplier and satisfy a clause."""
    rng_state = state.rng_state
    operation_limit = state.counters[OPERATION_COUNT] + operation_budget
    while (
        state.counters[OPERATION_COUNT] < operation_limit
        and state.violated_hard.items[0] + state.violated_soft.items[0]
    ):
        improving_count = state.improving.items[0]
        if improving_count:
            selected = _sample_item(state.improving, rng_state)
            comparison_count = (
                min(improving_count, _MAX_CANDIDATE_COUNT)
                if sample_uniform(rng_state) > _RANDOM_GREEDY_PROBABILITY
                else 0
            )
            for index in range(comparison_count):
                candidate = (
                    state.improving.items[1 + index]
                    if improving_count <= _MAX_CANDIDATE_COUNT
                    else _sample_item(state.improving, rng_state)
                )
                selected = _select_better_variable(state, to_signed(candidate), selected)
            state.counters[OPERATION_COUNT] += min(improving_count, _MAX_CANDIDATE_COUNT)
        else:
            _raise_penalties(clauses, state, 1, True)
            if not state.violated_hard.items[0]:
                state.soft_multiplier[0] += multiplier_increment
                for variable in clauses.soft_variables:
                    _update_gain(state, variable, 0, 0, True)
                state.counters[OPERATION_COUNT] += len(clauses.soft_variables) // 2
            clause = _sample_item(
                state.violated_hard if state.violated_hard.items[0] else state.violated_soft, rng_state
            )
            clause_variables = clauses.variables[
                clauses.clause_offsets[clause] : clauses.clause_offsets[clause + 1]
            ]
            selected = to_signed(clause_variables[_sample_index(rng_state, len(clause_variables))])
            comparison_count = (
                len(clause_variables) if sample_uniform(rng_state) > _RANDOM_WALK_PROBABILITY else 0
            )
            for index in range(comparison_count):
                selected = _select_better_variable(state, to_signed(clause_variables[index]), selected)
        _flip_variable(clauses, state, selected, True)


@kernel
def run_metropolis_sweeps(clauses: ClauseIndex, state: LocalSearchState, temperatures: Floats) -> None:
    """Run one Metropolis sweep per temperature, raising the violated hard clauses' penalties after each."""
    for temperature in temperatures:
        for variable in range(len(state.values)):
            gain = _compute_gain(state, variable)
            if gain > -_MAX_LOSS_PER_TEMPERATURE * temperature and (
                gain > 0
                or sample_uniform(state.rng_state) < math.exp(gain / temperature - _LOG_ACCEPTANCE_OFFSET)
            ):
                _flip_variable(clauses, state, variable, False)
        _raise_penalties(clauses, state, 1, False)


@kernel
def run_focused_steps(clauses: ClauseIndex, state: LocalSearchState, operation_budget: int) -> None:
    """Run Metropolis steps on the variables of violated hard clauses only, which suits random formulas."""
    operation_limit = state.counters[OPERATION_COUNT] + operation_budget
    while state.counters[OPERATION_COUNT] < operation_limit and state.violated_hard.items[0]:
        clause = _sample_item(state.violated_hard, state.rng_state)
        offset = clauses.clause_offsets[clause]
        length = clauses.clause_offsets[clause + 1] - offset
        variable = to_signed(clauses.variables[offset + _sample_index(state.rng_state, length)])
        state.counters[OPERATION_COUNT] += 2
        gain = state.hard_gains[variable]
        if gain >= 0 or sample_uniform(state.rng_state) < (_FOCUSED_ACCEPTANCE * 3 / max(3, length)) ** -gain:
            _flip_variable(clauses, state, variable, False)
