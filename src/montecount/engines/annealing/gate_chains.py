"""512 Metropolis chains, one for each bit, over the inputs of a circuit.

A node is an input variable or a gate. As in `chains`, row 2n holds the lanes in which node n is false and
row 2n + 1 those in which it is true. Each gate belongs to one *energy*, to which it adds an integer cost in
one of its values. The density is the inputs' prior times q^energy for each energy, each with its own q.
A move must pass one Metropolis test for the prior and one for each energy, which keeps detailed balance.
"""

import math
from typing import NamedTuple

import numpy as np

from montecount.engines.annealing.chains import (
    PLANE_COUNT,
    RESAMPLE_INTERVAL,
    SKIP_PROBABILITY,
    TRUE_ROW,
    Population,
    resample_lanes,
    transpose_planes,
)
from montecount.jit.decorators import helper, kernel
from montecount.numerics.arrays import FloatRows, Floats, Indices, LongRows, Longs, Words, to_signed
from montecount.numerics.random import sample_uniform
from montecount.numerics.simd import (
    LANE_COUNT,
    VECTOR_WORDS,
    Lanes,
    broadcast_word,
    compute_majority,
    load_lanes,
    negate_lanes,
    sample_biased_lanes,
    store_lanes,
)


class Netlist(NamedTuple):
    """A circuit as arrays. Node 0 is unused, the input variables follow, and then the gates in order."""

    # For each gate: 1 and the rows to XOR, or 0 and for each term a length and rows to AND.
    gate_code: Indices
    gate_offsets: Longs  # By node.
    costs: Longs  # By node. A positive cost applies where it is true, a negative one's magnitude where false.
    energy_indices: Longs  # By node.
    state_rows: Longs  # For each input: the row of each of its states.
    state_offsets: Longs  # By input.
    cone_nodes: Indices  # For each input: the gates that depend on it, in order.
    cone_offsets: Longs  # By input.
    # By input and energy: b such that a move changes the energy by at most 2^b, or -1 if it changes nothing.
    delta_bits: LongRows
    energy_bits: Longs  # By energy: the bit length of its maximum, or 0 if it has no gate.
    first_gate: int


class GateState(NamedTuple):
    population: Population  # Its rows are the prefix of `rows` that holds the inputs: resampling copies them.
    rows: Words
    changes: Words  # By node: the lanes that the current move has changed.
    counters: Words  # For each energy: `PLANE_COUNT` bit planes.


@helper
def _store_row(rows: Words, row: int, lanes: Lanes) -> None:
    store_lanes(rows, row * VECTOR_WORDS, lanes)
    store_lanes(rows, (row ^ 1) * VECTOR_WORDS, negate_lanes(lanes))


@helper
def _evaluate_gate(netlist: Netlist, rows: Words, node: int) -> Lanes:
    code, one = netlist.gate_code, np.uint64(1)
    offset, end = np.uint64(netlist.gate_offsets[node]) + one, np.uint64(netlist.gate_offsets[node + 1])
    if code[offset - one]:
        value = broadcast_word(-1)
        while offset < end:
            value ^= load_lanes(rows, to_signed(code[offset]))
            offset += one
        return value
    value = broadcast_word(0)
    while offset < end:
        product, term_end = broadcast_word(-1), offset + one + np.uint64(code[offset])
        offset += one
        while offset < term_end:
            product &= load_lanes(rows, to_signed(code[offset]))
            offset += one
        value |= product
    return value


@helper
def _add_cost(
    counters: Words, energy: int, plane_count: int, cost: int, added: Lanes, removed: Lanes
) -> None:
    """Add `cost` in the lanes `added` and subtract it in the lanes `removed`, in two's complement."""
    carry = broadcast_word(0)
    for plane in range(plane_count):
        offset = (energy * PLANE_COUNT + plane) * VECTOR_WORDS
        addend = (added & broadcast_word(-(cost >> plane & 1))) | (
            removed & broadcast_word(-(-cost >> plane & 1))
        )
        total = load_lanes(counters, offset)
        store_lanes(counters, offset, total ^ addend ^ carry)
        carry = compute_majority(total, addend, carry)


@helper
def _sample_lanes(population: Population, probability: float) -> Lanes:
    return sample_biased_lanes(
        population.lane_random_state, probability, sample_uniform(population.random_state)
    )


@helper
def _test_energy(state: GateState, energy: int, bit_count: int, q: float) -> Lanes:
    """Return the lanes that pass with probability min(1, q^increase), and clear the counter of the decrease.

    A lane passes if the increase is at most a geometric variate, whose binary digits are independent.
    """
    carry = overflow = broadcast_word(0)
    offset = energy * PLANE_COUNT * VECTOR_WORDS
    for plane in range(bit_count + 1):
        overflow = _sample_lanes(state.population, q / (1 + q) if plane < bit_count else q)
        carry = compute_majority(load_lanes(state.counters, offset), overflow, carry)
        store_lanes(state.counters, offset, broadcast_word(0))
        offset, q = offset + VECTOR_WORDS, q * q
    is_increase = load_lanes(state.counters, offset)
    store_lanes(state.counters, offset, broadcast_word(0))
    return negate_lanes(is_increase) | carry


@helper
def _move_input(netlist: Netlist, state: GateState, index: int, log_priors: Floats, q_values: Floats) -> None:
    """Propose to shift the state of input `index` cyclically, which flips a Boolean input."""
    rows, changes, state_rows = state.rows, state.changes, netlist.state_rows
    first_state, end_state = netlist.state_offsets[index], netlist.state_offsets[index + 1]
    state_count, accepted = end_state - first_state, broadcast_word(-1)
    target = first_state + 1 + int(sample_uniform(state.population.random_state) * (state_count - 1))
    for source in range(first_state, end_state):
        lanes, target_row = load_lanes(rows, state_rows[source] * VECTOR_WORDS), state_rows[target]
        store_lanes(
            changes, (target_row >> 1) * VECTOR_WORDS, lanes ^ load_lanes(rows, target_row * VECTOR_WORDS)
        )
        log_ratio = log_priors[target_row] - log_priors[state_rows[source]]
        if log_ratio < 0:
            accepted &= negate_lanes(lanes) | _sample_lanes(state.population, math.exp(log_ratio))
        target = target + 1 if target + 1 < end_state else first_state
    for source in range(first_state, end_state):
        offset = state_rows[source] * VECTOR_WORDS
        change = load_lanes(changes, (state_rows[source] >> 1) * VECTOR_WORDS)
        store_lanes(rows, offset, load_lanes(rows, offset) ^ change)
        if state_count > 2:  # The two states of a Boolean input are each other's complement.
            store_lanes(rows, offset ^ VECTOR_WORDS, load_lanes(rows, offset ^ VECTOR_WORDS) ^ change)
    cone_start, cone_end = netlist.cone_offsets[index], netlist.cone_offsets[index + 1]
    for position in range(cone_start, cone_end):
        node = to_signed(netlist.cone_nodes[np.uint64(position)])
        value = _evaluate_gate(netlist, rows, node)
        change = value ^ load_lanes(rows, (2 * node + 1) * VECTOR_WORDS)
        store_lanes(changes, node * VECTOR_WORDS, change)
        _store_row(rows, 2 * node + 1, value)
        cost, energy = netlist.costs[np.uint64(node)], netlist.energy_indices[np.uint64(node)]
        if cost:
            plane_count = netlist.delta_bits[index, energy] + 2
            _add_cost(state.counters, energy, plane_count, cost, change & negate_lanes(value), change & value)
    for energy in range(len(q_values)):
        if netlist.delta_bits[index, energy] >= 0:
            accepted &= _test_energy(state, energy, netlist.delta_bits[index, energy], q_values[energy])
    for source in range(first_state + (state_count == 2), end_state):
        _revert_node(state, state_rows[source] >> 1, accepted)
    for position in range(cone_start, cone_end):
        _revert_node(state, to_signed(netlist.cone_nodes[np.uint64(position)]), accepted)


@helper
def _revert_node(state: GateState, node: int, accepted: Lanes) -> None:
    rejected = load_lanes(state.changes, node * VECTOR_WORDS) & negate_lanes(accepted)
    _store_row(state.rows, 2 * node, load_lanes(state.rows, 2 * node * VECTOR_WORDS) ^ rejected)


@helper
def _measure_energy(netlist: Netlist, state: GateState, energy: int) -> None:
    """Write each lane's value of `energy` to the population's `energies`."""
    planes = state.population.planes
    maximum = plane_count = 0
    for plane in range(netlist.energy_bits[energy]):
        store_lanes(planes, plane * VECTOR_WORDS, broadcast_word(0))
    for node in range(netlist.first_gate, len(netlist.costs)):
        cost = netlist.costs[node]
        if cost and netlist.energy_indices[node] == energy:
            maximum += abs(cost)
            while maximum >> plane_count:
                plane_count += 1
            lanes = load_lanes(state.rows, (2 * node + (cost > 0)) * VECTOR_WORDS)
            _add_cost(planes, 0, plane_count, abs(cost), lanes, broadcast_word(0))
    transpose_planes(state.population, plane_count)


@kernel
def sample_inputs(netlist: Netlist, state: GateState, log_priors: Floats) -> None:
    """Sample each input from its prior, given by row as normalized logarithms, and evaluate the gates."""
    store_lanes(state.rows, TRUE_ROW * VECTOR_WORDS, broadcast_word(-1))
    for index in range(len(netlist.state_offsets) - 1):
        total = 0.0
        first_state = netlist.state_offsets[index]
        for position in range(first_state, netlist.state_offsets[index + 1]):
            # Each state replaces the earlier ones in proportion to its prior, as in reservoir sampling.
            prior = math.exp(log_priors[netlist.state_rows[position]])
            total += prior
            chosen = _sample_lanes(state.population, prior / total if total else 1.0)
            for earlier in range(first_state, position):
                row = netlist.state_rows[earlier]
                _store_row(state.rows, row, load_lanes(state.rows, row * VECTOR_WORDS) & negate_lanes(chosen))
            _store_row(state.rows, netlist.state_rows[position], chosen)
    _evaluate_gates(netlist, state.rows)


@helper
def _evaluate_gates(netlist: Netlist, rows: Words) -> None:
    for node in range(netlist.first_gate, len(netlist.costs)):
        _store_row(rows, 2 * node + 1, _evaluate_gate(netlist, rows, node))


@kernel
def run_levels(
    netlist: Netlist,
    state: GateState,
    log_priors: Floats,
    schedule: FloatRows,
    deviations: FloatRows,
    is_final: bool,
) -> float:
    """Reweight, resample and move at each level, and return the log of the mean weight factored out.

    Row 0 of `schedule` has the current q of each energy. Row l of `deviations` gets the energies' standard
    deviations at level l. If `is_final`, the last level resamples whatever the weights, and does not move.
    """
    population, log_mean = state.population, 0.0
    for level in range(1, len(schedule)):
        q_values = schedule[level]
        for energy in range(len(q_values)):
            if netlist.energy_bits[energy] and q_values[energy] != schedule[level - 1, energy]:
                _measure_energy(netlist, state, energy)
                step = math.log(q_values[energy] / schedule[level - 1, energy])
                total = squares = 0
                for lane in range(LANE_COUNT):
                    value = to_signed(population.energies[lane])
                    population.log_weights[lane] += step * value if value else 0.0
                    value -= to_signed(population.energies[0])
                    total, squares = total + value, squares + value * value
                deviations[level - 1, energy] = math.sqrt(
                    max(0.0, squares / LANE_COUNT - (total / LANE_COUNT) ** 2)
                )
        is_last = is_final and level == len(schedule) - 1
        if level % RESAMPLE_INTERVAL == 0 or level == len(schedule) - 1:
            previous_copy_count = population.copy_count[0]
            log_mean += resample_lanes(population, is_last)
            if population.copy_count[0] != previous_copy_count:
                _evaluate_gates(netlist, state.rows)
        for index in range(0 if is_last else len(netlist.state_offsets) - 1):
            if sample_uniform(population.random_state) >= SKIP_PROBABILITY:
                _move_input(netlist, state, index, log_priors, q_values)
    return log_mean
