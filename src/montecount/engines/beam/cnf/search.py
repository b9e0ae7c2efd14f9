"""The beam's main loop: branch, merge equal states, resample, and train the twisting function.

The twisting function estimates a state's count. Training adjusts its terms so that the estimates of the
children sum to that of their parent.
"""

import math

import numpy as np

from montecount.engines.beam.cnf.biases import apply_biases, merge_biases, update_biases
from montecount.engines.beam.cnf.encoding import StateEncoding
from montecount.engines.beam.cnf.states import (
    ALLOCATED_SLOT_COUNT,
    FEATURE_LOG_SIZE,
    HAS_DROPPED,
    LEVEL,
    LINK_COUNT,
    OPERATION_COUNT,
    STATE_COUNT,
    STRATUM_PATH,
    UNMERGED_COUNT,
    Beam,
    add_limbs,
    append_link,
    are_states_equal,
    assign_literal,
    copy_state,
    find_free_literal,
    find_shortest_clause,
    get_log_priority,
    get_state_offset,
    release_slot,
)
from montecount.jit.decorators import helper, kernel
from montecount.numerics.arrays import Floats, Longs, Words, to_signed
from montecount.numerics.logspace import log_add_exp
from montecount.numerics.optimal_resampling import STRATUM_COUNT, resample_optimal
from montecount.numerics.random import sample_uniform

# Statuses that `advance_beam` returns.
RUNNING, FINISHED, BACKTRACK_LIMIT_EXCEEDED, LINK_BUFFER_FULL = range(4)

_MAX_BACKTRACKS = 3000  # Of the search over the existential variables of one state.
_UNSATISFIABLE, _SATISFIABLE, _UNKNOWN = 0, 1, -1
_HASH_MULTIPLIER = 0x2545F4914F6CDD1D
_LINKS_PER_STATE = 4  # At most, in one level.
_SURVIVOR_FRACTION = 0.75  # Of the width, after resampling.
_MERGE_DIVISOR = 4  # Merge once more than one state in this many is new.

# Operations charged for each state, and for each level.
_MERGE_OPERATIONS = 5
_RESAMPLING_OPERATIONS = 18
_SCAN_OPERATIONS = 2
_LEVEL_OPERATIONS = 20


@helper
def _choose_branch_literal(encoding: StateEncoding, beam: Beam, slot: int, assigned_count: int) -> None:
    """Set the state's level, and the literal to branch on."""
    is_dynamic = len(encoding.branching_clauses) > 0
    if is_dynamic:
        beam.levels[slot] += assigned_count
        offset = find_shortest_clause(encoding, beam, slot, encoding.branching_clauses)
        if offset >= 0:
            beam.branch_literals[slot] = find_free_literal(encoding, beam, slot, offset, 0)
            return
    rank = 0 if is_dynamic else beam.levels[slot]
    base = get_state_offset(encoding, slot)
    while (
        rank < encoding.projected_count and not beam.cells[base + encoding.variable_offsets[np.uint64(rank)]]
    ):
        rank += 1
    beam.branch_literals[slot] = 2 * rank
    if not is_dynamic:
        beam.levels[slot] = rank


@helper
def _get_prefix_length(encoding: StateEncoding, beam: Beam) -> int:
    """Return the number of leading variables that every active state has assigned."""
    return 0 if len(encoding.branching_clauses) else beam.counters[LEVEL]


@helper
def _absorb_state(beam: Beam, target: int, log_weight: float, slot: int) -> float:
    """Merge `slot` into `target`, which has `log_weight`, and return the log of their total weight."""
    log_total = log_add_exp(log_weight, beam.log_weights[slot])
    add_limbs(beam, target, slot)
    if len(beam.biases):
        merge_biases(beam, target, slot, log_weight - log_total, beam.log_weights[slot] - log_total)
    if len(beam.links):
        append_link(
            beam, target, beam.last_links[target], beam.last_links[slot], math.exp(log_weight - log_total)
        )
    return log_total


@helper
def _merge_equal_states(encoding: StateEncoding, beam: Beam) -> None:
    state_count = beam.counters[STATE_COUNT]
    kept_count = 0
    mask = 1
    while mask < 2 * state_count:
        mask = 2 * mask + 1
    for entry in range(mask + 1):
        beam.hash_table[entry] = 0
    for index in range(state_count):
        slot = to_signed(beam.active_slots[index])
        entry = (beam.keys[slot] * _HASH_MULTIPLIER >> 32) & mask
        while beam.hash_table[entry]:
            other = to_signed(beam.hash_table[entry])
            if beam.keys[other] == beam.keys[slot] and are_states_equal(
                encoding, beam, slot, other, _get_prefix_length(encoding, beam)
            ):
                beam.log_weights[other] = _absorb_state(beam, other, beam.log_weights[other], slot)
                release_slot(beam, slot)
                break
            entry = (entry + 1) & mask
        else:
            beam.hash_table[entry] = beam.active_slots[kept_count] = slot
            kept_count += 1
    beam.counters[STATE_COUNT], beam.counters[UNMERGED_COUNT] = kept_count, 0
    beam.counters[OPERATION_COUNT] += _MERGE_OPERATIONS * state_count


@helper
def _resample_states(beam: Beam, random_state: Words) -> None:
    state_count = beam.counters[STATE_COUNT]
    kept_count = 0
    for index in range(state_count):
        slot = beam.active_slots[index]
        beam.priorities[index] = get_log_priority(beam, slot)
        beam.active_strata[index] = beam.strata[slot]
    if len(beam.biases):
        apply_biases(beam, state_count)
    survivor_count = int(_SURVIVOR_FRACTION * beam.width)
    # This turns the log priorities into survival probabilities.
    resample_optimal(
        beam.priorities,
        beam.active_strata,
        state_count,
        survivor_count,
        sample_uniform(random_state),
        beam.scratch,
    )
    for index in range(state_count):
        slot = beam.active_slots[index]
        if not beam.priorities[index]:
            release_slot(beam, slot)
            continue
        if beam.priorities[index] < 1:
            beam.log_weights[slot] -= math.log(beam.priorities[index])
        beam.active_slots[kept_count] = slot
        kept_count += 1
    beam.counters[STATE_COUNT], beam.counters[HAS_DROPPED] = kept_count, 1
    beam.counters[OPERATION_COUNT] += _RESAMPLING_OPERATIONS * state_count


@helper
def _sum_twist_change(beam: Beam, twist_parameters: Floats, start: int, end: int) -> float:
    """Return the change in the log twist that `feature_log[start:end]` records."""
    change = 0.0
    for index in range(start, end):
        feature = beam.feature_log[index]
        change += twist_parameters[np.uint64(feature ^ (feature >> 31))] * (1.0 if feature < 0 else -1.0)
    return change


@helper
def _apply_gradient(beam: Beam, twist_parameters: Floats, start: int, end: int, step: float) -> None:
    for index in range(start, end):
        feature = beam.feature_log[index]
        twist_parameters[np.uint64(feature ^ (feature >> 31))] += -step if feature < 0 else step


@helper
def _train_twist(
    beam: Beam,
    twist_parameters: Floats,
    learning_rate: float,
    split_offset: int,
    log_incremental_weights: tuple[float, float],
) -> None:
    """Take one normalized gradient step.

    `log_incremental_weights` are the children's log weights minus the parent's. The second child's entries in
    `feature_log` start at `split_offset`.
    """
    end = beam.counters[FEATURE_LOG_SIZE]
    first_log_ratio = log_incremental_weights[0] + _sum_twist_change(beam, twist_parameters, 0, split_offset)
    second_log_ratio = log_incremental_weights[1] + _sum_twist_change(
        beam, twist_parameters, split_offset, end
    )
    error, first_fraction = -1.0, 0.5
    if max(first_log_ratio, second_log_ratio) > -math.inf:
        log_ratio = log_add_exp(first_log_ratio, second_log_ratio)
        error = math.expm1(log_ratio) if log_ratio < 0 else log_ratio + min(log_ratio, 1.0) ** 2 / 2
        first_fraction = math.exp(first_log_ratio - log_ratio)
    squared_norm = first_fraction**2 * split_offset + (1 - first_fraction) ** 2 * (end - split_offset)
    step = learning_rate * error / (squared_norm + 1)
    _apply_gradient(beam, twist_parameters, 0, split_offset, step * first_fraction)
    _apply_gradient(beam, twist_parameters, split_offset, end, step * (1 - first_fraction))


@helper
def _solve_existential(encoding: StateEncoding, beam: Beam, twist_terms: Longs, slot: int) -> int:
    """Search for an assignment to the existential variables that satisfies the remaining clauses."""
    depth = backtrack_count = 0
    stack = beam.hash_table  # The hash table is unused between merges.
    current = copy_state(encoding, beam, slot, encoding.projected_count)
    while True:
        offset = find_shortest_clause(encoding, beam, current, encoding.existential_clauses)
        if offset < 0:
            break
        literal = find_free_literal(encoding, beam, current, offset, encoding.projected_count)
        stack[depth] = copy_state(encoding, beam, current, encoding.projected_count)
        beam.branch_literals[stack[depth]] = literal ^ 1
        depth += 1
        while not assign_literal(
            encoding, beam, twist_terms, current, literal, encoding.projected_count, False
        ):
            release_slot(beam, current)
            backtrack_count += 1
            if depth == 0 or backtrack_count > _MAX_BACKTRACKS:
                return _UNSATISFIABLE if depth == 0 else _UNKNOWN
            depth -= 1
            current = to_signed(stack[depth])
            literal = to_signed(beam.branch_literals[current])
    release_slot(beam, current)
    for level in range(depth):
        release_slot(beam, stack[level])
    return _SATISFIABLE


@helper
def _branch_state(
    encoding: StateEncoding,
    beam: Beam,
    twist_terms: Longs,
    twist_parameters: Floats,
    learning_rate: float,
    slot: int,
    end: int,
) -> int:
    """Append the consistent children of `slot` at `next_slots[end]`, and return the new end."""
    prefix_length = _get_prefix_length(encoding, beam)
    literal = to_signed(beam.branch_literals[slot])
    parent_log_weight = beam.log_weights[slot]
    sibling = copy_state(encoding, beam, slot, prefix_length)
    parent_link = beam.last_links[slot]
    log_priority = get_log_priority(beam, slot)
    beam.counters[FEATURE_LOG_SIZE] = split_offset = child_count = 0
    first_log_weight = second_log_weight = -math.inf
    for side in range(2):
        child = sibling if side else slot
        split_offset = beam.counters[FEATURE_LOG_SIZE]
        assigned_count = assign_literal(
            encoding, beam, twist_terms, child, literal ^ side, prefix_length, learning_rate > 0
        )
        first_log_weight = second_log_weight
        second_log_weight = beam.log_weights[child] - parent_log_weight if assigned_count else -math.inf
        if assigned_count:
            _choose_branch_literal(encoding, beam, child, assigned_count)
            if len(beam.links):
                append_link(beam, child, parent_link, ~(literal ^ side), 1.0)
            beam.next_slots[end + child_count] = child
            child_count += 1
        else:
            release_slot(beam, child)
    if len(beam.biases):
        update_biases(encoding, beam, slot, sibling, literal, log_priority)
    if child_count == 2 and beam.strata[slot] < STRATUM_COUNT // 2:
        beam.strata[slot], beam.strata[sibling] = 2 * beam.strata[slot], 2 * beam.strata[slot] + 1
        if beam.counters[STRATUM_PATH]:  # Its lowest bit selects the child to keep.
            drops_sibling = beam.counters[STRATUM_PATH] & 1
            release_slot(beam, sibling if drops_sibling else slot)
            beam.next_slots[end] = slot if drops_sibling else sibling
            child_count = 1
            beam.counters[STRATUM_PATH] >>= 1
            beam.counters[HAS_DROPPED] = 1
    if learning_rate > 0:
        _train_twist(
            beam, twist_parameters, learning_rate, split_offset, (first_log_weight, second_log_weight)
        )
    beam.counters[UNMERGED_COUNT] += child_count
    return end + child_count


@kernel
def initialize_beam(encoding: StateEncoding, beam: Beam, twist_terms: Longs, cube: Longs) -> None:
    """Put into slot 1 the state in which the literals of `cube` are true."""
    for offset in range(len(encoding.initial_state)):
        beam.cells[len(encoding.initial_state) + offset] = encoding.initial_state[offset]
    beam.active_slots[0] = 1
    beam.keys[1] = 0
    beam.log_weights[1] = 0.0
    beam.levels[1] = 0
    beam.strata[1] = 1
    if beam.limb_count:
        beam.limbs[beam.limb_count] = 1
    beam.counters[STATE_COUNT], beam.counters[ALLOCATED_SLOT_COUNT] = 1, 2
    for literal in cube:
        if beam.cells[get_state_offset(encoding, 1) + encoding.variable_offsets[literal >> 1]]:
            is_training = literal < 0  # Always false.
            prefix_length = _get_prefix_length(encoding, beam)
            assigned_count = assign_literal(
                encoding, beam, twist_terms, 1, literal, prefix_length, is_training
            )
            is_consistent = assigned_count > 0
        else:
            is_consistent = beam.literal_stamps[literal] > 0
        if not is_consistent:
            beam.counters[STATE_COUNT] = 0
            return
    _choose_branch_literal(encoding, beam, 1, 0)


@kernel
def advance_beam(
    encoding: StateEncoding,
    beam: Beam,
    twist_terms: Longs,
    twist_parameters: Floats,
    learning_rate: float,
    random_state: Words,
    operation_limit: int,
) -> int:
    """Expand levels for about `operation_limit` operations, and return the status.

    Training changes `twist_parameters`, never `twist_terms`.
    """
    counters = beam.counters
    counters[OPERATION_COUNT] = 0
    while counters[STATE_COUNT] and counters[OPERATION_COUNT] < operation_limit:
        if 0 < len(beam.merge_fractions) <= counters[LINK_COUNT] + _LINKS_PER_STATE * counters[STATE_COUNT]:
            return LINK_BUFFER_FULL
        end = 0
        for index in range(counters[STATE_COUNT]):
            slot = to_signed(beam.active_slots[index])
            if beam.levels[slot] > counters[LEVEL]:
                beam.next_slots[end] = slot
                end += 1
            elif beam.branch_literals[slot] >> 1 < encoding.projected_count:
                end = _branch_state(encoding, beam, twist_terms, twist_parameters, learning_rate, slot, end)
            else:
                satisfiability = _SATISFIABLE
                if len(encoding.existential_clauses):
                    satisfiability = _solve_existential(encoding, beam, twist_terms, slot)
                if satisfiability == _UNKNOWN:
                    return BACKTRACK_LIMIT_EXCEEDED
                if satisfiability == _SATISFIABLE:
                    beam.log_total[0] = _absorb_state(beam, 0, beam.log_total[0], slot)
                release_slot(beam, slot)
        level = len(encoding.variable_offsets) - 1
        for index in range(end):
            beam.active_slots[index] = beam.next_slots[index]
            level = min(level, beam.levels[beam.next_slots[index]])
        counters[OPERATION_COUNT] += _SCAN_OPERATIONS * counters[STATE_COUNT] + _LEVEL_OPERATIONS
        counters[STATE_COUNT], counters[LEVEL] = end, level
        if end > beam.width or _MERGE_DIVISOR * counters[UNMERGED_COUNT] > end:
            _merge_equal_states(encoding, beam)
        if counters[STATE_COUNT] > beam.width:
            _resample_states(beam, random_state)
    return RUNNING if counters[STATE_COUNT] else FINISHED
