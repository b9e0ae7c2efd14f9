"""512 Metropolis chains, one for each bit, for the density g(x) ∝ w(x)·q^violated(x).

Each literal has a row of lanes that are true where the literal is false. Clauses are read from bytecode, a
flat list of batches of rows to AND; a batch's violated clauses are counted in five bit planes. A variable
with too many clauses for one batch must pass a Metropolis test for each, which keeps detailed balance.
"""

import math
from typing import NamedTuple

import numpy as np

from montecount.jit.decorators import helper, kernel
from montecount.numerics.arrays import Floats, Indices, Ints, Longs, Words, to_signed
from montecount.numerics.random import sample_uniform
from montecount.numerics.resampling import ALWAYS_RESAMPLE, resample_in_place
from montecount.numerics.simd import (
    LANE_COUNT,
    VECTOR_WORDS,
    Lanes,
    broadcast_word,
    compute_majority,
    load_lanes,
    negate_lanes,
    sample_biased_lanes,
    sample_fair_lanes,
    store_lanes,
)

_BATCH_SIZE = 30  # Clauses. Their number must fit in five bit planes.
FALSE_ROW, TRUE_ROW = 0, 1  # The rows of the unused variable 0 pad the bytecode.
PLANE_COUNT = 32

CounterPlanes = tuple[Lanes, Lanes, Lanes, Lanes, Lanes]

SKIP_PROBABILITY = 1 / 12  # Of a variable in a sweep. Without it, free variables would flip in step.
_ESS_THRESHOLD = 0.4  # Resample when the effective sample size falls to this fraction of the lanes.
RESAMPLE_INTERVAL = 3  # Levels between tests of the effective sample size.


class ClauseBytecode(NamedTuple):
    """A formula as the bytecode that the chains interpret."""

    move_code: Indices  # For each variable: its number of tests, and for each a stage and two batches.
    energy_code: Indices  # For each stage: batches of whole clauses.
    energy_offsets: Longs
    odds: Floats  # By variable: the weight of true over that of false.


class Population(NamedTuple):
    """The state of 512 weighted chains."""

    rows: Words
    planes: Words
    energies: Words  # By lane, as are the next three. Lane 8b + w is bit b of word w.
    log_weights: Floats
    weights: Floats
    parents: Indices
    lane_random_state: Words
    random_state: Words
    copy_count: Longs  # The number of lanes that resampling has overwritten.


@helper
def _count_violations(code: Indices, offset: np.uint64, rows: Words) -> tuple[np.uint64, CounterPlanes]:
    """Return the offset after the batch at `offset`, and each lane's number of its violated clauses.

    A batch is a number of clause pairs, and for each pair a length and the interleaved rows of both clauses.
    """
    one, two = np.uint64(1), np.uint64(2)
    ones = twos = fours = eights = sixteens = broadcast_word(0)
    pair_count = code[offset]
    offset += one
    for _ in range(pair_count):
        end = offset + one + np.uint64(code[offset])
        a, b = (
            load_lanes(rows, to_signed(code[offset + one])),
            load_lanes(rows, to_signed(code[offset + two])),
        )
        offset += one + two
        while offset < end:
            a, b = (
                a & load_lanes(rows, to_signed(code[offset])),
                b & load_lanes(rows, to_signed(code[offset + one])),
            )
            offset += two
        ones, carry = ones ^ a ^ b, compute_majority(ones, a, b)
        twos, carry = twos ^ carry, twos & carry
        fours, carry = fours ^ carry, fours & carry
        eights, sixteens = eights ^ carry, sixteens | (eights & carry)
    return offset, (ones, twos, fours, eights, sixteens)


@helper
def _compare_less(threshold: int, bits: tuple[Lanes, ...]) -> Lanes:
    """Return the lanes in which the number with these six `bits` is less than `threshold`."""
    is_less = broadcast_word(0)
    for bit in range(6):
        is_less = compute_majority(is_less, bits[bit], broadcast_word(-(threshold >> bit & 1)))
    return is_less | broadcast_word(-(threshold >> 6))


@helper
def _sample_acceptance_threshold(population: Population, q: float, max_increase: int) -> CounterPlanes:
    """Return how many more clauses each lane may violate.

    That is at least k with probability q^k, for k up to `max_increase`.
    """
    random_state, dither = population.lane_random_state, sample_uniform(population.random_state)
    ones = twos = fours = eights = sixteens = broadcast_word(0)
    scaled_probability, k = 64 * q, 1
    if scaled_probability + dither >= 1:
        a, b, c = (
            sample_fair_lanes(random_state),
            sample_fair_lanes(random_state),
            sample_fair_lanes(random_state),
        )
        bits = (
            a,
            b,
            c,
            sample_fair_lanes(random_state),
            sample_fair_lanes(random_state),
            sample_fair_lanes(random_state),
        )
        ones = _compare_less(int(scaled_probability + dither), bits)
        while k < max_increase and scaled_probability * q + dither >= 1:
            even = _compare_less(int(scaled_probability * q + dither), bits)
            odd = _compare_less(int(scaled_probability * q * q + dither), bits)
            ones, twos = ones ^ odd ^ even, twos ^ even
            if k & 2:
                fours ^= even
                eights ^= even & broadcast_word(-(k & 7 == 7))
                sixteens ^= even & broadcast_word(-(k & 15 == 15))
            scaled_probability, k = scaled_probability * q * q, k + 2
    return ones, twos, fours, eights, sixteens


@helper
def _test_acceptance(
    is_false: Lanes, if_false: CounterPlanes, if_true: CounterPlanes, threshold: CounterPlanes
) -> Lanes:
    """Return the lanes in which the flip adds at most `threshold` to the number of violated clauses."""
    carry = excess = broadcast_word(0)
    for plane in range(5):
        swap = (if_false[plane] ^ if_true[plane]) & is_false
        broken, repaired = if_false[plane] ^ swap, if_true[plane] ^ swap
        excess = compute_majority(excess, broken, negate_lanes(repaired ^ threshold[plane] ^ carry))
        carry = compute_majority(carry, repaired, threshold[plane])
    return carry | negate_lanes(excess)


@helper
def _run_metropolis_sweep(bytecode: ClauseBytecode, population: Population, stage: int, q: float) -> None:
    """Propose to flip each variable. Clauses before `stage` are hard, and those after it are ignored."""
    move_code, rows = bytecode.move_code, population.rows
    offset, one = np.uint64(0), np.uint64(1)
    for variable in range(1, len(bytecode.odds)):
        is_false, flips = load_lanes(rows, 2 * VECTOR_WORDS * variable), broadcast_word(-1)
        test_count = move_code[offset]
        is_skipped = sample_uniform(population.random_state) < SKIP_PROBABILITY
        offset += one
        for _ in range(test_count):
            test_stage, end = move_code[offset], np.uint64(move_code[offset + one])
            if test_stage <= stage and not is_skipped:
                max_increase = move_code[offset + one + one]
                offset, if_false = _count_violations(move_code, offset + one + one, rows)
                max_increase = 2 * to_signed(max(max_increase, move_code[offset]))
                offset, if_true = _count_violations(move_code, offset, rows)
                if test_stage == stage:
                    flips &= _test_acceptance(
                        is_false, if_false, if_true, _sample_acceptance_threshold(population, q, max_increase)
                    )
                else:
                    for plane in range(5):
                        flips &= negate_lanes(if_false[plane] | if_true[plane])
            offset = end
        if is_skipped:
            continue
        odds = bytecode.odds[variable]
        if odds != 1:
            has_lower_weight = is_false if odds > 1 else negate_lanes(is_false)
            probability = min(odds, 1 / odds)
            flips &= has_lower_weight | sample_biased_lanes(
                population.lane_random_state, probability, sample_uniform(population.random_state)
            )
        store_lanes(rows, 2 * VECTOR_WORDS * variable, is_false ^ flips)
        store_lanes(rows, (2 * variable + 1) * VECTOR_WORDS, negate_lanes(is_false ^ flips))


@helper
def measure_energies(bytecode: ClauseBytecode, population: Population, stage: int) -> None:
    """Write each lane's number of violated clauses of `stage` to `population.energies`."""
    planes = population.planes
    batch_count = 0
    offset, end = np.uint64(bytecode.energy_offsets[stage]), np.uint64(bytecode.energy_offsets[stage + 1])
    plane_count = 5
    for plane in range(PLANE_COUNT):
        store_lanes(planes, plane * VECTOR_WORDS, broadcast_word(0))
    while offset < end:
        offset, counts = _count_violations(bytecode.energy_code, offset, population.rows)
        batch_count += 1
        plane_count += _BATCH_SIZE * batch_count >> plane_count
        carry = broadcast_word(0)
        for plane in range(5):
            total = load_lanes(planes, plane * VECTOR_WORDS)
            store_lanes(planes, plane * VECTOR_WORDS, total ^ counts[plane] ^ carry)
            carry = compute_majority(total, counts[plane], carry)
        for plane in range(5, plane_count):
            total = load_lanes(planes, plane * VECTOR_WORDS)
            store_lanes(planes, plane * VECTOR_WORDS, total ^ carry)
            carry &= total
    transpose_planes(population, plane_count)


@helper
def transpose_planes(population: Population, plane_count: int) -> None:
    """Convert the first `plane_count` bit planes to one integer for each lane, in `energies`."""
    planes = population.planes
    while plane_count > 1:  # Skip the planes that are all zero.
        any_set = np.uint64(0)
        for word in range(VECTOR_WORDS):
            any_set |= planes[(plane_count - 1) * VECTOR_WORDS + word]
        if any_set:
            break
        plane_count -= 1
    for bit in range(64):
        energy = broadcast_word(0)
        for plane in range(plane_count):
            energy |= ((load_lanes(planes, plane * VECTOR_WORDS) >> bit) & broadcast_word(1)) << plane
        store_lanes(population.energies, bit * VECTOR_WORDS, energy)


@helper
def resample_lanes(population: Population, is_forced: bool) -> float:
    """Resample if `is_forced` or the ESS is low, and return the log of the mean weight factored out."""
    parents, rows = population.parents, population.rows
    is_vacant = population.weights  # Scratch memory for the resampler, and then flags.
    ess_threshold = ALWAYS_RESAMPLE if is_forced else _ESS_THRESHOLD
    is_resampled, log_mean = resample_in_place(
        population.log_weights, is_vacant, parents, sample_uniform(population.random_state), ess_threshold
    )
    if not is_resampled:
        return log_mean
    duplicate_count = 0  # Survivors stay in their lanes, and only their duplicates move.
    for lane in range(LANE_COUNT):
        is_vacant[lane] = 1
    for lane in range(LANE_COUNT):
        parent = parents[lane]
        parents[duplicate_count] = parent
        duplicate_count += not is_vacant[parent]
        is_vacant[parent] = 0
    population.copy_count[0] += duplicate_count
    for lane in range(LANE_COUNT):
        if is_vacant[lane]:
            duplicate_count -= 1
            source, target = (
                np.uint64(parents[duplicate_count] % VECTOR_WORDS),
                np.uint64(lane % VECTOR_WORDS),
            )
            source_bit, target_bit = (
                np.uint64(parents[duplicate_count] // VECTOR_WORDS),
                np.uint64(lane // VECTOR_WORDS),
            )
            for start in range(2 * VECTOR_WORDS, len(rows), 2 * VECTOR_WORDS):
                offset = np.uint64(start)
                differs = (rows[offset + source] >> source_bit) ^ (rows[offset + target] >> target_bit)
                rows[offset + target] ^= (differs & np.uint64(1)) << target_bit
    for start in range(2 * VECTOR_WORDS, len(rows), 2 * VECTOR_WORDS):
        store_lanes(rows, start + VECTOR_WORDS, negate_lanes(load_lanes(rows, start)))
    return log_mean


@kernel
def initialize_population(bytecode: ClauseBytecode, population: Population) -> None:
    """Set the constant rows, and sample the variables from their prior."""
    store_lanes(population.rows, TRUE_ROW * VECTOR_WORDS, broadcast_word(-1))
    sample_from_prior(bytecode, population)


@helper
def sample_from_prior(bytecode: ClauseBytecode, population: Population) -> None:
    """Sample each variable independently in each lane, according to `bytecode.odds`."""
    for variable in range(1, len(bytecode.odds)):
        probability = 1 / (1 + bytecode.odds[variable])
        is_false = sample_biased_lanes(
            population.lane_random_state, probability, sample_uniform(population.random_state)
        )
        store_lanes(population.rows, 2 * VECTOR_WORDS * variable, is_false)
        store_lanes(population.rows, (2 * variable + 1) * VECTOR_WORDS, negate_lanes(is_false))


@kernel
def run_annealing_schedule(
    bytecode: ClauseBytecode, population: Population, stage: int, schedule: Floats
) -> float:
    """Move q along `schedule`, and return the log of the mean weight that resampling factored out."""
    log_mean = 0.0
    for level in range(1, len(schedule)):
        q = schedule[level]
        measure_energies(bytecode, population, stage)
        log_step = math.log(q / schedule[level - 1]) if q else -1e300
        for lane in range(LANE_COUNT):
            population.log_weights[lane] += log_step * to_signed(population.energies[lane])
        if not q:
            for lane in range(LANE_COUNT):
                if population.energies[lane]:
                    population.log_weights[lane] = -math.inf
        if not q or level % RESAMPLE_INTERVAL == 0:
            log_mean += resample_lanes(population, not q)
        if q or level < len(schedule) - 1:
            _run_metropolis_sweep(bytecode, population, stage, q)
    return log_mean


@helper
def _write_batch(
    code: Indices,
    offset: int,
    clauses: Ints,
    start: int,
    end: int,
    literal_indices: Longs,
    clause_offsets: Longs,
    skipped_literal: int,
) -> int:
    """Write `clauses[start:end]` without `skipped_literal`, and return the offset after them.

    The clauses must be sorted by length, shortest first.
    """
    code[offset] = (end - start + 1) // 2
    offset += 1
    for first in range(start, end, 2):
        longer = clauses[min(first + 1, end - 1)]
        span = 2 * (clause_offsets[longer + 1] - clause_offsets[longer] - (skipped_literal > 0))
        code[offset] = span
        for position in range(offset + 1, offset + 1 + span):
            has_clause = first + 1 < end or (position - offset) % 2 == 1
            code[position] = (TRUE_ROW if has_clause else FALSE_ROW) * VECTOR_WORDS
        for side in range(min(2, end - first)):
            position = offset + 1 + side
            clause = clauses[first + side]
            for index in range(clause_offsets[clause], clause_offsets[clause + 1]):
                if literal_indices[index] != skipped_literal:
                    code[position] = literal_indices[index] * VECTOR_WORDS
                    position += 2
        offset += 1 + span
    return offset


@kernel
def write_move_code(
    move_code: Indices,
    literal_indices: Longs,
    clause_offsets: Longs,
    occurrence_offsets: Longs,
    occurrences: Ints,
    stage_count: int,
) -> int:
    """Fill `move_code` and return its length. `occurrences` groups clauses by variable, stage and sign."""
    offset = 0
    for variable in range(1, (len(occurrence_offsets) - 1) // (2 * stage_count)):
        test_count_offset = offset
        offset += 1
        for stage in range(stage_count):
            group = 2 * (variable * stage_count + stage)
            positive, negative = occurrence_offsets[group], occurrence_offsets[group + 1]
            end = occurrence_offsets[group + 2]
            for written_count in range(0, max(negative - positive, end - negative), _BATCH_SIZE):
                header = offset
                offset += 2
                for sign in range(2):
                    first, last = (negative, end) if sign else (positive, negative)
                    first = min(first + written_count, last)
                    last = min(first + _BATCH_SIZE, last)
                    offset = _write_batch(
                        move_code,
                        offset,
                        occurrences,
                        first,
                        last,
                        literal_indices,
                        clause_offsets,
                        2 * variable + sign,
                    )
                move_code[header], move_code[header + 1] = stage, offset
                move_code[test_count_offset] += 1
    return offset


@kernel
def write_energy_code(
    code: Indices,
    energy_offsets: Longs,
    literal_indices: Longs,
    clause_offsets: Longs,
    stage_offsets: Longs,
    clauses: Ints,
) -> None:
    """Fill `code` and `energy_offsets`. `stage_offsets` groups `clauses` by stage."""
    offset = 0
    for stage in range(len(stage_offsets) - 1):
        for first in range(stage_offsets[stage], stage_offsets[stage + 1], _BATCH_SIZE):
            last = min(first + _BATCH_SIZE, stage_offsets[stage + 1])
            offset = _write_batch(code, offset, clauses, first, last, literal_indices, clause_offsets, 0)
        energy_offsets[stage + 1] = offset
