"""The states of a beam, and the operations on one state inside a kernel."""

from typing import NamedTuple

import numpy as np

from montecount.engines.beam.cnf.encoding import BLOCK_BYTES, StateEncoding
from montecount.jit.decorators import helper
from montecount.numerics.arrays import Bytes, FloatRows, Floats, Indices, Ints, Longs, Words, to_signed
from montecount.numerics.optimal_resampling import STRATUM_COUNT
from montecount.numerics.simd import VECTOR_WORDS, allocate_aligned_words, load_lanes, store_lanes

# The log twist is a sum of fixed-point terms with random low bits, so it also serves as the state's hash.
FIXED_POINT_SCALE = 2.0**34
LIMB_BITS = 62

# Indices into `Beam.counters`.
STATE_COUNT = 0
LEVEL = 1  # The lowest level of an active state.
FREE_SLOT_COUNT = 2
ALLOCATED_SLOT_COUNT = 3
MAX_MODIFIED_OFFSET = 4  # The last byte of a state that any assignment may have changed.
UNMERGED_COUNT = 5  # States created since the last merge.
HAS_DROPPED = 6  # 1 once a state has been discarded, so that the total is not exact.
STAMP = 7  # The serial number of the current propagation.
OPERATION_COUNT = 8  # In the current kernel call.
FEATURE_LOG_SIZE = 9
STRATUM_PATH = 10  # The decisions, lowest bit first, that confine the pass to one stratum; 0 for none.
LINK_COUNT = 11
_COUNTER_COUNT = 12

# Operations charged for a call, apart from its loops.
_COPY_OPERATIONS = 10
_COMPARISON_OPERATIONS = 20
_ASSIGNMENT_OPERATIONS = 12  # For each propagated literal.


class Beam(NamedTuple):
    """The working memory of one beam pass. Slot 0 accumulates the completed states."""

    cells: Bytes  # The states, one for each slot.
    words: Words  # A view of `cells`.
    keys: Longs  # The fixed-point log twist. Indexed by slot, as are the next five fields.
    log_weights: Floats
    limbs: Longs  # The weight as a multiword integer, modulo a power of two.
    levels: Ints  # States are expanded in the order of their levels.
    branch_literals: Ints  # The literal to branch on.
    strata: Bytes  # The first few decisions, behind a leading 1.
    active_slots: Indices  # Siblings are adjacent.
    next_slots: Indices
    free_slots: Indices
    hash_table: Indices
    priorities: Floats
    active_strata: Bytes
    scratch: Floats
    queue: Indices
    literal_stamps: Longs  # By literal: the stamp of the last propagation that made it true.
    feature_log: Ints  # Features removed (f) and added (~f), during training.
    counters: Longs
    log_total: Floats
    last_links: Ints  # By slot: its latest link in the genealogy, during sampling.
    links: Ints  # Pairs: a link and ~(the literal chosen after it), or two links that merged.
    merge_fractions: Floats  # By link: the first parent's fraction of the merged weight.
    literal_biases: Floats  # Added to a state's log priority at each decision. May be empty.
    biases: FloatRows  # By slot: their sum, and the term that turns its priority into their product density.
    width: int
    limb_count: int


def create_beam(
    encoding: StateEncoding, width: int, limb_count: int, feature_count: int, literal_biases: Floats
) -> Beam:
    """Allocate a beam of `width` states. `feature_count` is 0 unless the pass trains the twist."""
    variable_count = len(encoding.variable_offsets) - 1
    slot_count = 2 * width + 4 + variable_count - encoding.projected_count
    words = allocate_aligned_words(slot_count * len(encoding.initial_state) // 8)
    return Beam(
        words.view(np.uint8),
        words,
        np.empty(slot_count, np.int64),
        np.empty(slot_count),
        np.zeros(slot_count * limb_count, np.int64),
        np.empty(slot_count, np.int32),
        np.empty(slot_count, np.int32),
        np.empty(slot_count, np.uint8),
        np.empty(slot_count, np.uint32),
        np.empty(slot_count, np.uint32),
        np.empty(slot_count, np.uint32),
        np.empty(1 << (2 * slot_count).bit_length(), np.uint32),
        np.empty(slot_count),
        np.empty(slot_count, np.uint8),
        np.empty(STRATUM_COUNT),
        np.empty(variable_count + 1, np.uint32),
        np.zeros(2 * variable_count, np.int64),
        np.empty(4 * feature_count, np.int32),
        np.zeros(_COUNTER_COUNT, np.int64),
        np.full(1, -np.inf),
        np.zeros(slot_count, np.int32),
        np.zeros(0, np.int32),
        np.zeros(0),
        literal_biases,
        np.zeros((slot_count if len(literal_biases) else 0, 2)),
        width,
        limb_count,
    )


@helper
def get_state_offset(encoding: StateEncoding, slot: int) -> np.uint64:
    """Return the offset of the state of `slot` in `Beam.cells`."""
    return np.uint64(slot) * np.uint64(len(encoding.initial_state))


@helper
def get_log_priority(beam: Beam, slot: int) -> float:
    return beam.log_weights[slot] + beam.keys[slot] / FIXED_POINT_SCALE


@helper
def copy_state(encoding: StateEncoding, beam: Beam, slot: int, prefix_length: int) -> int:
    """Copy the state of `slot`, except its first `prefix_length` variables, and return the new slot."""
    counters = beam.counters
    end = counters[MAX_MODIFIED_OFFSET] // BLOCK_BYTES + 1
    if counters[FREE_SLOT_COUNT]:
        counters[FREE_SLOT_COUNT] -= 1
        sibling = to_signed(beam.free_slots[counters[FREE_SLOT_COUNT]])
    else:  # Past `MAX_MODIFIED_OFFSET`, a recycled slot holds the initial bytes but a new one does not.
        sibling, end = counters[ALLOCATED_SLOT_COUNT], len(encoding.initial_state) // BLOCK_BYTES
        counters[ALLOCATED_SLOT_COUNT] += 1
    stride = len(encoding.initial_state) // 8
    start = to_signed(encoding.variable_offsets[prefix_length]) // BLOCK_BYTES
    for block in range(start, end):
        store_lanes(
            beam.words,
            sibling * stride + block * VECTOR_WORDS,
            load_lanes(beam.words, slot * stride + block * VECTOR_WORDS),
        )
    counters[OPERATION_COUNT] += 2 * (end - start) + _COPY_OPERATIONS
    beam.keys[sibling], beam.log_weights[sibling] = beam.keys[slot], beam.log_weights[slot]
    beam.levels[sibling], beam.strata[sibling] = beam.levels[slot], beam.strata[slot]
    for limb in range(beam.limb_count):
        beam.limbs[sibling * beam.limb_count + limb] = beam.limbs[slot * beam.limb_count + limb]
    return sibling


@helper
def release_slot(beam: Beam, slot: int) -> None:
    beam.free_slots[beam.counters[FREE_SLOT_COUNT]] = slot
    beam.counters[FREE_SLOT_COUNT] += 1


@helper
def are_states_equal(
    encoding: StateEncoding, beam: Beam, first_slot: int, second_slot: int, prefix_length: int
) -> bool:
    """Return whether two states agree after their first `prefix_length` variables."""
    stride, start = len(encoding.initial_state) // 8, to_signed(encoding.variable_offsets[prefix_length]) // 8
    differences = np.uint64(0)
    for word in range(start, beam.counters[MAX_MODIFIED_OFFSET] // 8 + 1):
        differences |= (
            beam.words[np.uint64(first_slot * stride + word)]
            ^ beam.words[np.uint64(second_slot * stride + word)]
        )
    word_count = beam.counters[MAX_MODIFIED_OFFSET] // 8 - start
    beam.counters[OPERATION_COUNT] += word_count // 4 + _COMPARISON_OPERATIONS
    return not differences


@helper
def add_limbs(beam: Beam, target: int, slot: int) -> None:
    """Add the integer weight of `slot` to that of `target`."""
    carry = 0
    for limb in range(beam.limb_count):
        total = (
            beam.limbs[target * beam.limb_count + limb] + beam.limbs[slot * beam.limb_count + limb] + carry
        )
        beam.limbs[target * beam.limb_count + limb] = total & ((1 << LIMB_BITS) - 1)
        carry = total >> LIMB_BITS


@helper
def find_free_literal(encoding: StateEncoding, beam: Beam, slot: int, offset: int, prefix_length: int) -> int:
    """Return the highest-ranked free literal of the clause at byte `offset`, or -1."""
    for index in range(encoding.literal_offsets[offset], encoding.literal_offsets[offset + 1]):
        literal = to_signed(encoding.clause_literals[index])
        if literal >> 1 < prefix_length:
            break
        if beam.cells[get_state_offset(encoding, slot) + encoding.variable_offsets[np.uint64(literal >> 1)]]:
            return literal
    return -1


@helper
def find_shortest_clause(encoding: StateEncoding, beam: Beam, slot: int, offsets: Indices) -> int:
    """Return the offset of the first shortest unsatisfied clause among `offsets`, or -1."""
    # Pack (length - 1, offset) for a branch-free minimum. The length 0 of a satisfied clause wraps to 255.
    best = 255 << 32
    for offset in offsets:
        best = min(
            best,
            ((to_signed(beam.cells[get_state_offset(encoding, slot) + offset]) - 1) & 255) << 32 | offset,
        )
    beam.counters[OPERATION_COUNT] += len(offsets) // 2
    return -1 if best >> 32 == 255 else best & 0xFFFFFFFF


@helper
def assign_literal(
    encoding: StateEncoding,
    beam: Beam,
    twist_terms: Longs,
    slot: int,
    decision: int,
    prefix_length: int,
    is_training: bool,
) -> int:
    """Make `decision` true and propagate units. Return the number of assigned variables, or 0 on conflict."""
    cells = beam.cells
    queue = beam.queue
    literal_stamps = beam.literal_stamps
    feature_log = beam.feature_log
    occurrences = encoding.occurrences
    base = get_state_offset(encoding, slot)
    one, two = np.uint64(1), np.uint64(2)
    beam.counters[STAMP] += 1
    stamp = beam.counters[STAMP]
    log_size = beam.counters[FEATURE_LOG_SIZE]
    max_offset = beam.counters[MAX_MODIFIED_OFFSET]
    key, log_weight = beam.keys[slot], beam.log_weights[slot]
    queue[0], literal_stamps[decision] = decision, stamp
    cells[base + encoding.variable_offsets[decision >> 1]] = 0
    head, tail = 0, 1
    operation_count = 0
    is_consistent = True
    while is_consistent and head < tail:
        literal = np.uint64(queue[head])
        head += 1
        key -= twist_terms[literal >> one]
        log_weight += encoding.log_weights[literal]
        max_offset = max(max_offset, to_signed(encoding.max_offsets[literal >> one]))
        if is_training:
            feature_log[log_size] = literal >> one
            log_size += 1
        for index in range(
            encoding.implication_offsets[literal], encoding.implication_offsets[literal + one]
        ):
            forced = np.uint64(encoding.implications[index])
            if to_signed(forced >> one) < prefix_length:
                break
            cell = base + encoding.variable_offsets[forced >> one]
            queue[tail] = forced
            is_consistent &= literal_stamps[forced ^ one] != stamp
            literal_stamps[forced] = stamp
            tail += cells[cell]
            cells[cell] = 0
            operation_count += 1
        # Clauses that contain the literal become satisfied.
        occurrence = np.uint64(encoding.occurrence_offsets[literal])
        end = np.uint64(encoding.occurrence_offsets[literal + one])
        operation_count += _ASSIGNMENT_OPERATIONS + to_signed(end - occurrence) // 2
        while occurrence < end:
            cell = base + occurrences[occurrence]
            feature = np.uint64(occurrences[occurrence + one]) + cells[cell]
            key -= twist_terms[feature]
            if is_training:
                feature_log[log_size] = feature
                log_size += cells[cell] != 0
            cells[cell] = 0
            occurrence += two
        # Clauses that contain its negation lose a free literal.
        occurrence = np.uint64(encoding.occurrence_offsets[literal ^ one])
        end = np.uint64(encoding.occurrence_offsets[(literal ^ one) + one])
        operation_count += to_signed(end - occurrence)
        while occurrence < end:
            cell = base + occurrences[occurrence]
            free_count = np.uint64(cells[cell])
            unsatisfied = np.uint64(cells[cell] != 0)
            feature = np.uint64(occurrences[occurrence + one]) + free_count
            key += twist_terms[feature - unsatisfied] - twist_terms[feature]
            cells[cell] = free_count - unsatisfied
            if is_training:
                feature_log[log_size], feature_log[log_size + 1] = feature, ~to_signed(feature - one)
                log_size += 2 * (free_count > 1)
            is_consistent &= free_count != 1
            unit = (
                find_free_literal(encoding, beam, slot, to_signed(occurrences[occurrence]), prefix_length)
                if free_count == 2
                else -1
            )
            if unit >= 0:
                queue[tail], literal_stamps[unit] = unit, stamp
                cells[base + encoding.variable_offsets[np.uint64(unit >> 1)]] = 0
                tail += 1
            occurrence += two
    for index in range(head, tail):  # After a conflict, these have their bytes cleared too.
        max_offset = max(max_offset, to_signed(encoding.max_offsets[queue[index] >> 1]))
    beam.keys[slot], beam.log_weights[slot] = key, log_weight
    beam.counters[FEATURE_LOG_SIZE], beam.counters[MAX_MODIFIED_OFFSET] = log_size, max_offset
    beam.counters[OPERATION_COUNT] += operation_count * (2 if is_training else 1)
    return tail if is_consistent else 0


@helper
def append_link(beam: Beam, slot: int, first: int, second: int, merge_fraction: float) -> None:
    """Append a link to the genealogy of `slot`. Link 0 is the root."""
    beam.counters[LINK_COUNT] += 1
    link_index = beam.last_links[slot] = beam.counters[LINK_COUNT]
    beam.links[2 * link_index] = first
    beam.links[2 * link_index + 1] = second
    beam.merge_fractions[link_index] = merge_fraction
