"""Iterated Lin-Kernighan search with 3-opt moves as steps and double-bridge kicks.

A move removes the edges (t1, t2), (t3, t4), (t5, t6) and adds (t2, t3), (t4, t5), (t6, t1); g1 to g4 are
its partial gains. These include the Or-opt moves, which relocate a segment without reversing it, and so
suit directed tours.
"""

from typing import NamedTuple

import numpy as np

from montecount.jit.decorators import helper, kernel
from montecount.numerics.arrays import Flags, IntRows, Ints, Longs, Words, invert_permutation, to_signed
from montecount.numerics.random import sample_word, seed_generator
from montecount.optimization.tsp.distance_model import DistanceModel, compute_edge_cost, is_fixed_edge

_MAX_CHAIN_DEPTH = 6  # Moves per chain.
_MAX_BREADTH = 8  # Neighbors tried for each new edge.
_KICK_WALK_LENGTH = 8  # Random steps along neighbor lists between the cuts of a kick.
_UNDO_LOG_CAPACITY = 4096

# Indices into `Tour.counters`.
_LOG_SIZE, _STACK_SIZE, _CHAIN_ID = 0, 1, 2
# How a move reconnects the tour.
_TWO_OPT, _DOUBLE_TWO_OPT, _SWAP_SEGMENTS, _REVERSE_SEGMENTS = 1, 2, 3, 4


class Tour(NamedTuple):
    """A tour in array representation, with the working state of its search."""

    order: Ints
    positions: Ints
    undo_log: IntRows  # Per reversal: its start, its length and its four endpoint nodes.
    stack: Ints  # Nodes to start a chain from.
    is_on_stack: Flags
    chain_ids: Longs  # The last chain that gave the node a new edge.
    counters: Longs
    cut_positions: Ints
    rng_state: Words

    @classmethod
    def from_order(cls, order: Ints, rng: np.random.Generator) -> Tour:
        node_count = len(order)
        undo_log = np.zeros((_UNDO_LOG_CAPACITY, 6), np.int32)
        counters = np.array([0, node_count, 0])
        stack = rng.permutation(node_count).astype(np.int32)
        is_on_stack = np.ones(node_count, bool)
        chain_ids = np.zeros(node_count, np.int64)
        cut_positions = np.zeros(4, np.int32)
        return cls(
            order.copy(),
            invert_permutation(order),
            undo_log,
            stack,
            is_on_stack,
            chain_ids,
            counters,
            cut_positions,
            seed_generator(rng),
        )


@helper
def _get_adjacent(tour: Tour, node: int, direction: int) -> int:
    position = tour.positions[np.uint32(node)] + direction
    return tour.order[
        np.uint32(0 if position == len(tour.order) else len(tour.order) - 1 if position < 0 else position)
    ]


@helper
def _is_between(tour: Tour, first: int, node: int, last: int, direction: int) -> bool:
    a, b, c = (
        tour.positions[np.uint32(first)],
        tour.positions[np.uint32(node)],
        tour.positions[np.uint32(last)],
    )
    if direction < 0:
        a, c = c, a
    return (a <= b) + (b <= c) + (c < a) == 2


@helper
def _reverse_segment(tour: Tour, start: int, length: int) -> None:
    order, positions, node_count = tour.order, tour.positions, len(tour.order)
    low, high, swap_count = start, (start + length - 1) % node_count, length // 2
    while swap_count:
        run_length = min(swap_count, node_count - low, high + 1)
        for step in range(run_length):
            left, right = np.uint32(low + step), np.uint32(high - step)
            a, b = order[left], order[right]
            order[left], order[right] = b, a
            positions[np.uint32(a)], positions[np.uint32(b)] = right, left
        low, high = (low + run_length) % node_count, (high - run_length) % node_count
        swap_count -= run_length


@helper
def _reverse_and_log(tour: Tour, start: int, length: int) -> None:
    tour.undo_log[tour.counters[_LOG_SIZE], 0], tour.undo_log[tour.counters[_LOG_SIZE], 1] = start, length
    tour.counters[_LOG_SIZE] += 1
    _reverse_segment(tour, start, length)


@helper
def _undo_reversals(tour: Tour, log_size: int) -> None:
    """Undo reversals until the log has `log_size` entries."""
    for entry in range(tour.counters[_LOG_SIZE] - 1, log_size - 1, -1):
        _reverse_segment(tour, tour.undo_log[entry, 0], tour.undo_log[entry, 1])
    tour.counters[_LOG_SIZE] = log_size


@helper
def _push_endpoints(tour: Tour, first_entry: int) -> None:
    """Push the endpoints of the reversals from log entry `first_entry` onward."""
    for entry in range(4 * first_entry, 4 * tour.counters[_LOG_SIZE]):
        node = tour.undo_log[entry >> 2, 2 + (entry & 3)]
        if not tour.is_on_stack[node]:
            tour.is_on_stack[node] = True
            tour.stack[tour.counters[_STACK_SIZE]] = node
            tour.counters[_STACK_SIZE] += 1


@helper
def _exchange_edges(tour: Tour, a: int, b: int, c: int, d: int) -> None:
    """Replace the edges (a, b) and (d, c), which point the same way, by (a, d) and (b, c)."""
    if _get_adjacent(tour, a, 1) != b:
        a, b, c, d = c, d, a, b
    node_count = len(tour.order)
    entry = tour.undo_log[tour.counters[_LOG_SIZE]]
    entry[2], entry[3], entry[4], entry[5] = a, b, c, d
    length = (tour.positions[d] - tour.positions[b]) % node_count + 1
    _reverse_and_log(
        tour, tour.positions[b if 2 * length <= node_count else c], min(length, node_count - length)
    )


@helper
def _find_best_move(
    model: DistanceModel, tour: Tour, t1: int, t2: int, gain: int
) -> tuple[int, int, int, int, int, int]:
    """Return the first improving move, or else the one with the largest gain before its closing edge.

    The result is (move type, that gain, t3, t4, t5, t6). Move type 0 means that there is no move.
    """
    direction = 1 if _get_adjacent(tour, t1, 1) == t2 else -1
    best_move = (0, 0, 0, 0, 0, 0)
    breadth = min(_MAX_BREADTH, model.neighbors.shape[1])
    chain_id = tour.counters[_CHAIN_ID]
    for t3_index in range(breadth):
        t3 = to_signed(model.neighbors[np.uint32(t2), t3_index])
        g1 = gain - model.neighbor_costs[np.uint32(t2), t3_index]
        if g1 <= 0:
            break
        if t3 == t1 or t3 == _get_adjacent(tour, t2, direction):
            continue
        for is_two_opt in (True, False):
            t4 = to_signed(_get_adjacent(tour, t3, -direction if is_two_opt else direction))
            if is_fixed_edge(model, t3, t4):
                continue
            g2 = g1 + compute_edge_cost(model, t3, t4)
            if is_two_opt and g2 > compute_edge_cost(model, t4, t1):
                return _TWO_OPT, g2, t3, t4, t3, t4
            for t5_index in range(breadth):
                t5 = to_signed(model.neighbors[np.uint32(t4), t5_index])
                g3 = g2 - model.neighbor_costs[np.uint32(t4), t5_index]
                if g3 <= 0:
                    break
                if t5 in (
                    t1,
                    t2,
                    t3,
                    to_signed(_get_adjacent(tour, t4, -direction if is_two_opt else direction)),
                ):
                    continue
                is_inside = _is_between(tour, t2, t5, t3, direction)
                for side in range(1 if is_two_opt else 2 * is_inside):
                    t6 = to_signed(
                        _get_adjacent(tour, t5, direction if is_inside and not side else -direction)
                    )
                    if is_fixed_edge(model, t5, t6):
                        continue
                    move_type = _DOUBLE_TWO_OPT if is_two_opt else _SWAP_SEGMENTS + side
                    g4 = g3 + compute_edge_cost(model, t5, t6)
                    if g4 > compute_edge_cost(model, t6, t1):
                        return move_type, g4, t3, t4, t5, t6
                    if g4 > best_move[1] and (
                        tour.chain_ids[t5] != chain_id or tour.chain_ids[t6] != chain_id
                    ):
                        best_move = move_type, g4, t3, t4, t5, t6
    return best_move


@helper
def _run_chain(model: DistanceModel, tour: Tour, t1: int, t2: int) -> int:
    """Apply moves, each from the previous closing edge, until the tour is shorter. Return the gain or 0."""
    initial_log_size = tour.counters[_LOG_SIZE]
    gain = compute_edge_cost(model, t1, t2)
    tour.counters[_CHAIN_ID] += 1
    for step in range(_MAX_CHAIN_DEPTH):
        move_type, gain, t3, t4, t5, t6 = _find_best_move(model, tour, t1, t2, gain)
        closed_gain = gain - compute_edge_cost(model, t6, t1)
        if not move_type or (
            closed_gain <= 0 and (step == _MAX_CHAIN_DEPTH - 1 or gain <= model.neighbor_costs[t6, 0])
        ):
            break
        if move_type == _SWAP_SEGMENTS:
            exchanges = (t1, t2, t4, t3), (t1, t3, t5, t6), (t3, t5, t4, t2)
        elif move_type == _REVERSE_SEGMENTS:
            exchanges = (t1, t2, t5, t6), (t2, t5, t4, t3), (t1, t1, t1, t1)
        else:
            exchanges = (t1, t2, t3, t4), (t1, t4, t5, t6), (t1, t1, t1, t1)
        for index in range(2 if move_type == _REVERSE_SEGMENTS else move_type):
            a, b, c, d = exchanges[index]
            _exchange_edges(tour, a, b, c, d)
        if closed_gain > 0:
            _push_endpoints(tour, initial_log_size)
            return closed_gain
        tour.chain_ids[t2] = tour.chain_ids[t3] = tour.chain_ids[t4] = tour.chain_ids[t5] = tour.counters[
            _CHAIN_ID
        ]
        t2 = t6
    _undo_reversals(tour, initial_log_size)
    return 0


@helper
def _apply_kick(model: DistanceModel, tour: Tour) -> int:
    """Cut four nearby edges, reorder the segments ABCD as ADCB, and return the gain."""
    node_count, cut_positions = len(tour.order), tour.cut_positions
    node = to_signed(sample_word(tour.rng_state) >> np.uint64(1)) % node_count
    for cut_index in range(4):
        for _ in range(_KICK_WALK_LENGTH):
            node = model.neighbors[
                node, to_signed(sample_word(tour.rng_state) >> np.uint64(32)) * model.neighbors.shape[1] >> 32
            ]
        if is_fixed_edge(model, node, _get_adjacent(tour, node, 1)):
            node = _get_adjacent(tour, node, 1)
        cut_positions[cut_index] = tour.positions[node]
        for index in range(cut_index, 0, -1):
            cut_positions[index - 1], cut_positions[index] = (
                min(cut_positions[index - 1], cut_positions[index]),
                max(cut_positions[index - 1], cut_positions[index]),
            )
    gain = 0
    for index in range(4):
        a, b = tour.order[cut_positions[index]], _get_adjacent(tour, tour.order[cut_positions[index]], 1)
        if cut_positions[index] == cut_positions[index - 1] or is_fixed_edge(model, a, b):
            return 0
        new_neighbor = _get_adjacent(tour, tour.order[cut_positions[index - 2]], 1)
        gain += compute_edge_cost(model, a, b) - compute_edge_cost(model, a, new_neighbor)
        tour.undo_log[index, 2] = a
        tour.undo_log[index, 3] = b
        tour.undo_log[index, 4] = a
        tour.undo_log[index, 5] = b
    # The longest of the four segments is not moved.
    longest_index, max_length = 0, 0
    for index in range(4):
        if (cut_positions[index] - cut_positions[index - 1]) % node_count > max_length:
            longest_index, max_length = index, (cut_positions[index] - cut_positions[index - 1]) % node_count
    for index in range(4):
        start = cut_positions[(longest_index + index % 3) & 3]
        stop = cut_positions[(longest_index + min(index + 1, 3)) & 3]
        _reverse_and_log(tour, (start + 1) % node_count, (stop - start) % node_count)
    _push_endpoints(tour, 0)
    return gain


@kernel
def improve_tour(model: DistanceModel, tour: Tour, kick_count: int) -> int:
    """Descend to a local optimum, then kick and descend `kick_count` times, undoing any net loss.

    Return the reduction in tour length.
    """
    total_gain = 0
    for kick in range(kick_count + 1):
        tour.counters[_LOG_SIZE] = 0
        gain = _apply_kick(model, tour) if kick else 0
        while tour.counters[_STACK_SIZE]:
            tour.counters[_STACK_SIZE] -= 1
            t1 = to_signed(tour.stack[tour.counters[_STACK_SIZE]])
            tour.is_on_stack[t1] = False
            for direction in (1, -1):
                t2 = to_signed(_get_adjacent(tour, t1, direction))
                if gain >= 0:  # The kick will not be undone, so the log can be cleared.
                    tour.counters[_LOG_SIZE] = 0
                if (
                    not is_fixed_edge(model, t1, t2)
                    and tour.counters[_LOG_SIZE] < _UNDO_LOG_CAPACITY - 3 * _MAX_CHAIN_DEPTH
                ):
                    gain += _run_chain(model, tour, t1, t2)
        if gain < 0:
            _undo_reversals(tour, 0)
        total_gain += max(gain, 0)
    return total_gain
