"""Exhaustive DPLL with component caching, which records a decision-DNNF (Darwiche, 2004).

A node is a component. Its key lists its variables, then its long clauses that have a false literal. Each of
its two branches is a range of edges, which index one array of values: literals, free variables, then nodes.
Variable 0 is the root's decision: its positive literal implies the unit clauses, and its negative literal
marks an unsatisfiable branch.
"""

from typing import NamedTuple

import numpy as np

from montecount.jit.decorators import helper, kernel
from montecount.numerics.arrays import Bytes, Floats, Indices, Ints, Longs, to_signed

RUNNING, FINISHED, OUT_OF_MEMORY = range(3)
# Indices into `SearchState.counters`.
COUNTER_COUNT = 9
(
    DEPTH,
    TRAIL_LENGTH,
    NODE_COUNT,
    KEY_LENGTH,
    EDGE_COUNT,
    FINISHED_COUNT,
    STAMP,
    OPERATION_COUNT,
    CONFLICT_COUNT,
) = range(COUNTER_COUNT)
FALSE_LITERAL = 1
# A stack frame starts with its node. These are the offsets of its other fields.
FRAME_SIZE = 4
SIDE, _TRAIL_START, _NEXT_EDGE = range(1, FRAME_SIZE)

_UNVISITED, _SATISFIABLE, _UNSATISFIABLE = range(3)
_DECAY_INTERVAL = 128  # Conflicts.
_DECAY_FACTOR = 0.5
_HASH_SHIFT = 20  # Low bits of a hash that are not used for its slot.
# Costs in operations, where visiting one binary implication is 1.
_VISIT_COST = 2  # Of one occurrence, literal or variable.
_FALSIFIED_OCCURRENCE_COST = 3
_DEQUEUE_COST = 12
_LOOKUP_COST = 40


class ClauseIndex(NamedTuple):
    """The formula and the branching priorities, which are constant during the search."""

    implication_offsets: Indices
    implications: Indices  # By literal: the literals that it implies through binary clauses.
    occurrence_offsets: Indices
    occurrences: Indices  # By literal: the long clauses that contain it.
    clause_offsets: Indices
    literal_indices: Indices
    is_projected: Bytes
    priorities: Floats
    vsads_weight: float  # Priority added per unsatisfied clause of a variable, and per recent conflict.
    hash_keys: Longs  # Random, by variable and then by clause.


class SearchState(NamedTuple):
    """The current assignment and the stack of open nodes."""

    literal_values: Bytes  # By literal.
    true_counts: Ints  # By clause.
    non_false_counts: Ints  # By clause.
    activities: Floats
    visit_stamps: Longs  # By variable, then by clause: the stamp of the last component with it.
    trail: Indices
    shortened_clauses: Indices
    stack: Longs  # For each frame: node, side, trail length and next edge.
    counters: Longs


class SearchTrace(NamedTuple):
    """The nodes created so far, and the hash table that finds them by key."""

    component_keys: Indices
    edges: Indices
    component_cache: Indices
    key_offsets: Longs  # Indexed by node, like the following fields except `postorder`.
    variable_counts: Indices  # The length of the key's list of variables.
    hashes: Longs
    decisions: Indices
    states: Bytes
    branch_ranges: Indices  # Start and end of each branch's edges.
    postorder: Indices  # Children before parents.


@helper
def _propagate_decision(clauses: ClauseIndex, search: SearchState, decision_literal: int) -> bool:
    """Assign `decision_literal` and propagate. Return False on a conflict."""
    literal_values, trail = search.literal_values, search.trail
    one = np.uint32(1)
    head = search.counters[TRAIL_LENGTH]
    tail = head + 1
    is_consistent = True
    operation_count = 0
    trail[head] = decision_literal
    literal_values[decision_literal] = 1
    while is_consistent and head < tail:
        literal = trail[head]
        head += 1
        for implied_literal in clauses.implications[
            clauses.implication_offsets[literal] : clauses.implication_offsets[literal + one]
        ]:
            if literal_values[implied_literal ^ one]:
                is_consistent = False
                search.activities[implied_literal >> one] += 1
                search.activities[literal >> one] += 1
            elif not literal_values[implied_literal]:
                literal_values[implied_literal] = 1
                trail[tail] = implied_literal
                tail += 1
            operation_count += 1
        for clause in clauses.occurrences[
            clauses.occurrence_offsets[literal] : clauses.occurrence_offsets[literal + one]
        ]:
            search.true_counts[clause] += 1
            operation_count += _VISIT_COST
        for clause in clauses.occurrences[
            clauses.occurrence_offsets[literal ^ one] : clauses.occurrence_offsets[(literal ^ one) + one]
        ]:
            search.non_false_counts[clause] -= 1
            operation_count += _FALSIFIED_OCCURRENCE_COST
            if search.non_false_counts[clause] <= 1 and not search.true_counts[clause]:
                unit = -1
                for other in clauses.literal_indices[
                    clauses.clause_offsets[clause] : clauses.clause_offsets[clause + one]
                ]:
                    unit = unit if literal_values[other ^ one] else to_signed(other)
                if unit < 0:
                    is_consistent = False
                    for other in clauses.literal_indices[
                        clauses.clause_offsets[clause] : clauses.clause_offsets[clause + one]
                    ]:
                        search.activities[other >> one] += 1
                elif not literal_values[unit]:
                    literal_values[unit] = 1
                    trail[tail] = unit
                    tail += 1
        operation_count += _DEQUEUE_COST
    for index in range(head, tail):
        literal_values[trail[index]] = 0
    search.counters[TRAIL_LENGTH] = head
    search.counters[OPERATION_COUNT] += operation_count
    return is_consistent


@helper
def _backtrack_trail(clauses: ClauseIndex, search: SearchState, trail_length: int) -> None:
    """Undo assignments until the trail has `trail_length` literals."""
    one = np.uint32(1)
    for literal in search.trail[trail_length : search.counters[TRAIL_LENGTH]]:
        search.literal_values[literal] = 0
        for clause in clauses.occurrences[
            clauses.occurrence_offsets[literal] : clauses.occurrence_offsets[literal + one]
        ]:
            search.true_counts[clause] -= 1
        for clause in clauses.occurrences[
            clauses.occurrence_offsets[literal ^ one] : clauses.occurrence_offsets[(literal ^ one) + one]
        ]:
            search.non_false_counts[clause] += 1
    search.counters[TRAIL_LENGTH] = trail_length


@helper
def _is_unassigned(search: SearchState, variable: np.uint32) -> bool:
    """Return True if `variable` is unassigned."""
    return (
        not search.literal_values[np.uint64(2) * variable]
        | search.literal_values[np.uint64(2) * variable + np.uint64(1)]
    )


@helper
def _find_component(
    clauses: ClauseIndex, search: SearchState, trace: SearchTrace, start_variable: int
) -> int:
    """Return the cached or new node of the component of `start_variable`, or -1 if the variable is free."""
    counters, visit_stamps, component_keys = search.counters, search.visit_stamps, trace.component_keys
    variable_count = len(clauses.is_projected)
    counters[STAMP] += 1
    stamp, start = counters[STAMP], counters[KEY_LENGTH]
    one = np.uint32(1)
    component_keys[start] = start_variable
    visit_stamps[start_variable] = stamp
    head, tail = start, start + 1
    shortened_count = key_hash = operation_count = 0
    best_score, decision = -np.inf, 0
    while head < tail:
        variable = component_keys[head]
        first, last = np.uint64(2) * variable, np.uint64(2) * variable + np.uint64(2)
        head += 1
        key_hash += clauses.hash_keys[variable]
        degree = 0
        for literal in clauses.implications[
            clauses.implication_offsets[first] : clauses.implication_offsets[last]
        ]:
            is_unassigned = _is_unassigned(search, literal >> one)
            component_keys[tail] = literal >> one
            tail += is_unassigned & (visit_stamps[literal >> one] != stamp)
            visit_stamps[literal >> one] = stamp if is_unassigned else 0
            degree += is_unassigned
            operation_count += _VISIT_COST
        for clause in clauses.occurrences[
            clauses.occurrence_offsets[first] : clauses.occurrence_offsets[last]
        ]:
            operation_count += _VISIT_COST
            if search.true_counts[clause]:
                continue
            degree += 1
            if visit_stamps[np.uint64(variable_count) + clause] == stamp:
                continue
            visit_stamps[np.uint64(variable_count) + clause] = stamp
            for literal in clauses.literal_indices[
                clauses.clause_offsets[clause] : clauses.clause_offsets[clause + one]
            ]:
                is_unassigned = _is_unassigned(search, literal >> one)
                component_keys[tail] = literal >> one
                tail += is_unassigned & (visit_stamps[literal >> one] != stamp)
                visit_stamps[literal >> one] = stamp if is_unassigned else 0
                operation_count += _VISIT_COST
            if (
                search.non_false_counts[clause]
                < clauses.clause_offsets[clause + one] - clauses.clause_offsets[clause]
            ):
                search.shortened_clauses[shortened_count] = variable_count + clause
                shortened_count += 1
                key_hash += clauses.hash_keys[np.uint64(variable_count) + clause]
        score = clauses.priorities[variable] + clauses.vsads_weight * (degree + search.activities[variable])
        if score > best_score:
            best_score, decision = score, to_signed(variable)
        operation_count += _DEQUEUE_COST
    counters[OPERATION_COUNT] += operation_count + _LOOKUP_COST
    if tail - start == 1:
        return -1
    slot = key_hash >> _HASH_SHIFT & (len(trace.component_cache) - 1)
    while trace.component_cache[slot]:
        node = to_signed(trace.component_cache[slot])
        cached_key = component_keys[trace.key_offsets[node] : trace.key_offsets[node + 1]]
        if (
            trace.hashes[node] == key_hash
            and trace.variable_counts[node] == tail - start
            and len(cached_key) == tail - start + shortened_count
        ):
            is_equal = True
            for item in cached_key:
                is_equal &= visit_stamps[item] == stamp
            if is_equal:
                return node
        slot = (slot + 1) & (len(trace.component_cache) - 1)
    for index in range(shortened_count):
        component_keys[tail + index] = search.shortened_clauses[index]
    node = trace.component_cache[slot] = counters[NODE_COUNT]
    trace.variable_counts[node] = tail - start
    trace.hashes[node] = key_hash
    trace.decisions[node] = decision
    trace.states[node] = _UNVISITED
    counters[NODE_COUNT] += 1
    counters[KEY_LENGTH] = trace.key_offsets[node + 1] = tail + shortened_count
    return node


@helper
def _open_branch(clauses: ClauseIndex, search: SearchState, trace: SearchTrace, node: int, side: int) -> bool:
    """Make the decision of `node` for `side`, and write the branch's edges. Return False on a conflict."""
    counters = search.counters
    variable_count = len(clauses.is_projected)
    trail_start = search.counters[TRAIL_LENGTH]
    end = trace.branch_ranges[4 * node + 2 * side] = counters[EDGE_COUNT]
    if not _propagate_decision(clauses, search, 2 * trace.decisions[node] + side):
        counters[CONFLICT_COUNT] += 1
        if counters[CONFLICT_COUNT] % _DECAY_INTERVAL == 0:
            for variable in range(variable_count):
                search.activities[variable] *= _DECAY_FACTOR
        return False
    for literal in search.trail[trail_start : counters[TRAIL_LENGTH]]:
        trace.edges[end] = literal
        end += clauses.is_projected[literal >> 1]
    stamp = counters[STAMP]
    for variable in trace.component_keys[
        trace.key_offsets[node] : trace.key_offsets[node] + trace.variable_counts[node]
    ]:
        if search.visit_stamps[variable] <= stamp and _is_unassigned(search, variable):
            child = _find_component(clauses, search, trace, to_signed(variable))
            trace.edges[end] = 2 * variable_count + variable if child < 0 else 3 * variable_count + child
            end += child >= 0 or clauses.is_projected[variable] != 0
    counters[EDGE_COUNT] = trace.branch_ranges[4 * node + 2 * side + 1] = end
    counters[OPERATION_COUNT] += _VISIT_COST * trace.variable_counts[node]
    return True


@kernel
def search_components(
    clauses: ClauseIndex, search: SearchState, trace: SearchTrace, operation_limit: int
) -> int:
    """Continue the search for about `operation_limit` operations, and return its status."""
    counters, stack = search.counters, search.stack
    variable_count = len(clauses.is_projected)
    counters[OPERATION_COUNT] = 0
    while counters[DEPTH] and counters[OPERATION_COUNT] < operation_limit:
        frame = FRAME_SIZE * (counters[DEPTH] - 1)
        node, side, edge = stack[frame], stack[frame + SIDE], stack[frame + _NEXT_EDGE]
        is_consistent = True
        if edge < 0:
            if (
                counters[KEY_LENGTH] + len(search.visit_stamps) + 1 >= len(trace.component_keys)
                or counters[EDGE_COUNT] + variable_count >= len(trace.edges)
                or counters[NODE_COUNT] + variable_count >= len(trace.variable_counts)
            ):
                return OUT_OF_MEMORY
            stack[frame + _TRAIL_START] = counters[TRAIL_LENGTH]
            edge = counters[EDGE_COUNT]
            is_consistent = _open_branch(clauses, search, trace, node, side)
        child = -1
        while is_consistent and child < 0 and edge < trace.branch_ranges[4 * node + 2 * side + 1]:
            target_node = to_signed(trace.edges[edge]) - 3 * variable_count
            if target_node >= 0 and trace.states[target_node] == _UNVISITED:
                child = target_node
            else:
                is_consistent = target_node < 0 or trace.states[target_node] == _SATISFIABLE
                edge += 1
        if child >= 0:
            stack[frame + _NEXT_EDGE] = edge
            child_frame = frame + FRAME_SIZE
            stack[child_frame], stack[child_frame + SIDE], stack[child_frame + _NEXT_EDGE] = child, 0, -1
            counters[DEPTH] += 1
            continue
        _backtrack_trail(clauses, search, stack[frame + _TRAIL_START])
        if not is_consistent:  # Edge 0 is FALSE_LITERAL.
            trace.branch_ranges[4 * node + 2 * side], trace.branch_ranges[4 * node + 2 * side + 1] = 0, 1
        # An existential decision needs its second branch only if the first is unsatisfiable.
        if side == 0 and node and (clauses.is_projected[trace.decisions[node]] or not is_consistent):
            stack[frame + SIDE], stack[frame + _NEXT_EDGE] = 1, -1
            continue
        if side == 0:
            trace.branch_ranges[4 * node + 2], trace.branch_ranges[4 * node + 3] = 0, 1
        trace.states[node] = (
            _SATISFIABLE
            if trace.branch_ranges[4 * node] or trace.branch_ranges[4 * node + 2]
            else _UNSATISFIABLE
        )
        trace.postorder[counters[FINISHED_COUNT]] = node
        counters[FINISHED_COUNT] += 1
        counters[DEPTH] -= 1
    return RUNNING if counters[DEPTH] else FINISHED


@kernel
def mark_reachable_nodes(
    trace: SearchTrace, finished_count: int, variable_count: int, is_reachable: Bytes
) -> None:
    """Set `is_reachable` for the root and its descendants."""
    is_reachable[0] = 1
    for node in trace.postorder[:finished_count][::-1]:
        for branch in range(2 * node, 2 * node + 2 * is_reachable[node]):
            for edge in trace.edges[trace.branch_ranges[2 * branch] : trace.branch_ranges[2 * branch + 1]]:
                if edge >= 3 * variable_count:
                    is_reachable[edge - 3 * variable_count] = 1


@kernel
def gather_edges(
    edges: Indices, source_offsets: Longs, branch_offsets: Longs, new_indices: Indices, new_edges: Indices
) -> None:
    """Copy each branch's edges to `new_edges`, renumbered by `new_indices`."""
    for branch in range(len(source_offsets)):
        for offset in range(branch_offsets[branch], branch_offsets[branch + 1]):
            new_edges[offset] = new_indices[edges[source_offsets[branch] + offset - branch_offsets[branch]]]
