"""Setup of the search, and conversion of its trace to a decision-DNNF."""

import numpy as np

from montecount.core.job import Steps
from montecount.core.method import MethodAbortedError
from montecount.engines.ddnnf import DecisionDNNF
from montecount.engines.preprocessing.simplify import normalize_clauses
from montecount.engines.search.counter import (
    COUNTER_COUNT,
    DEPTH,
    EDGE_COUNT,
    FALSE_LITERAL,
    FINISHED,
    FINISHED_COUNT,
    FRAME_SIZE,
    KEY_LENGTH,
    NODE_COUNT,
    OPERATION_COUNT,
    OUT_OF_MEMORY,
    SIDE,
    ClauseIndex,
    SearchState,
    SearchTrace,
    gather_edges,
    mark_reachable_nodes,
    search_components,
)
from montecount.numerics.arrays import Floats, Longs, compute_offsets, group_by_key
from montecount.structures.formula import EXISTENTIAL, Formula, encode_literals

_OPERATION_COST = 1e-9  # Seconds.
_SETUP_BASE_COST = 2e-4  # Seconds.
_SETUP_COST_PER_LITERAL = 1e-7  # Seconds.
_STEP_OPERATION_COUNT = 20_000_000  # Between yields.
_MAX_MEMORY_BYTES = 1 << 30
# The trace is allocated in proportion to the budget, plus a margin in seconds.
_BYTES_PER_SECOND = 3e9
_BUDGET_MARGIN = 0.002
# Bytes of the memory limit for each allocated node, key entry and edge.
_BYTES_PER_NODE = 400
_BYTES_PER_KEY_ENTRY = 7
_BYTES_PER_EDGE = 20
_PROJECTED_PRIORITY = 1e9  # Makes projected variables precede existential ones.
_MAX_PROGRESS_DEPTH = 100  # Stack frames that contribute to the completed fraction.


def compile_ddnnf(
    formula: Formula, priorities: Floats, vsads_weight: float, budget: float, memory: int
) -> Steps[DecisionDNNF | float]:
    """Compile `formula`, branching in each component on the variable of highest priority.

    If `budget` runs out, return the completed fraction of the search, assuming branches of equal size.
    """
    clauses = _build_clause_index(normalize_clauses(formula), priorities, vsads_weight)
    search = _create_search_state(clauses)
    variable_count = len(formula.variable_kinds)
    memory_limit = min(memory, _MAX_MEMORY_BYTES)
    budgeted_bytes = _BYTES_PER_SECOND * (budget + _BUDGET_MARGIN)
    trace = _allocate_trace(int(min(memory_limit, budgeted_bytes)), len(search.visit_stamps), variable_count)
    yield _SETUP_BASE_COST + _SETUP_COST_PER_LITERAL * formula.literal_count
    while budget > 0:
        status = search_components(
            clauses, search, trace, min(_STEP_OPERATION_COUNT, int(budget / _OPERATION_COST) + 1)
        )
        cost = _OPERATION_COST * int(search.counters[OPERATION_COUNT])
        budget -= cost
        yield cost
        if status == FINISHED:
            return _extract_ddnnf(trace, search.counters, variable_count)
        if status == OUT_OF_MEMORY:
            if budgeted_bytes < memory_limit:
                break
            raise MethodAbortedError(
                f"d-DNNF compilation exceeded memory_limit={memory_limit} bytes "
                f"after {search.counters[NODE_COUNT]} nodes"
            )
    sides = search.stack[FRAME_SIZE + SIDE : FRAME_SIZE * search.counters[DEPTH] : FRAME_SIZE][
        :_MAX_PROGRESS_DEPTH
    ]
    return float(sides @ 0.5 ** np.arange(1, len(sides) + 1))


def _create_search_state(clauses: ClauseIndex) -> SearchState:
    variable_count = len(clauses.is_projected)
    lengths = np.diff(clauses.clause_offsets).astype(np.int32)
    search = SearchState(
        literal_values=np.zeros(2 * variable_count, np.uint8),
        true_counts=np.zeros(len(lengths), np.int32),
        non_false_counts=lengths,
        activities=np.zeros(variable_count),
        visit_stamps=np.zeros(variable_count + len(lengths), np.int64),
        trail=np.empty(variable_count + 1, np.uint32),
        shortened_clauses=np.empty(len(lengths) + 1, np.uint32),
        stack=np.empty(FRAME_SIZE * (variable_count + 2), np.int64),
        counters=np.zeros(COUNTER_COUNT, np.int64),
    )
    search.stack[:FRAME_SIZE] = 0, 0, 0, -1
    search.counters[[DEPTH, NODE_COUNT, KEY_LENGTH, EDGE_COUNT]] = 1, 1, variable_count, 1
    return search


def _extract_ddnnf(trace: SearchTrace, counters: Longs, variable_count: int) -> DecisionDNNF:
    """Return the d-DNNF in `trace`, without the nodes that only unsatisfiable branches reach."""
    is_reachable = np.zeros(counters[NODE_COUNT], np.uint8)
    mark_reachable_nodes(trace, counters[FINISHED_COUNT], variable_count, is_reachable)
    postorder = trace.postorder[: counters[FINISHED_COUNT]]
    postorder = postorder[is_reachable[postorder] != 0]
    new_indices = np.arange(3 * variable_count + len(is_reachable), dtype=np.uint32)
    new_indices[3 * variable_count + postorder] = 3 * variable_count + np.arange(len(postorder))
    source_offsets, end_offsets = (
        trace.branch_ranges.reshape(-1, 4)[postorder].reshape(-1, 2).astype(np.int64).T
    )
    branch_offsets = compute_offsets(end_offsets - source_offsets)
    edges = np.empty(branch_offsets[-1], np.uint32)
    gather_edges(trace.edges, np.ascontiguousarray(source_offsets), branch_offsets, new_indices, edges)
    return DecisionDNNF(edges, branch_offsets.astype(np.uint32), variable_count)


def _build_clause_index(formula: Formula, priorities: Floats, vsads_weight: float) -> ClauseIndex:
    variable_count = len(formula.variable_kinds)
    lengths = formula.clause_lengths
    literal_indices = encode_literals(formula.literals)
    binary_offsets = formula.clause_offsets[:-1][lengths == 2]
    first_literals, second_literals = literal_indices[binary_offsets], literal_indices[binary_offsets + 1]
    units = (
        literal_indices[formula.clause_offsets[:-1][lengths == 1]]
        if lengths.all()
        else np.array([FALSE_LITERAL])
    )
    premises = np.concatenate([first_literals ^ 1, second_literals ^ 1, np.zeros_like(units)])
    conclusions = np.concatenate([second_literals, first_literals, units])
    implication_offsets, implications = group_by_key(premises, conclusions, 2 * variable_count)
    long_clauses = formula.select_clauses(lengths > 2)
    occurrence_offsets, occurrences = long_clauses.build_occurrence_index()
    is_projected = formula.variable_kinds != EXISTENTIAL
    return ClauseIndex(
        implication_offsets=implication_offsets.astype(np.uint32),
        implications=implications.astype(np.uint32),
        occurrence_offsets=occurrence_offsets.astype(np.uint32),
        occurrences=occurrences.astype(np.uint32),
        clause_offsets=long_clauses.clause_offsets.astype(np.uint32),
        literal_indices=encode_literals(long_clauses.literals).astype(np.uint32),
        is_projected=is_projected.view(np.uint8),
        priorities=priorities + (_PROJECTED_PRIORITY if formula.is_projected else 0.0) * is_projected,
        vsads_weight=vsads_weight,
        hash_keys=np.random.default_rng(0).integers(
            0, 1 << 62, variable_count + len(long_clauses.clause_lengths)
        ),
    )


def _allocate_trace(memory: int, max_key_length: int, variable_count: int) -> SearchTrace:
    """Return a trace that holds only the root. Pages that are never written use no memory."""
    node_capacity = memory // _BYTES_PER_NODE + 2 * variable_count
    trace = SearchTrace(
        component_keys=np.empty(memory // _BYTES_PER_KEY_ENTRY + 4 * max_key_length, np.uint32),
        edges=np.empty(memory // _BYTES_PER_EDGE + 4 * variable_count, np.uint32),
        component_cache=np.zeros(1 << (3 * node_capacity // 2).bit_length(), np.uint32),
        key_offsets=np.empty(node_capacity + 1, np.int64),
        variable_counts=np.empty(node_capacity, np.uint32),
        hashes=np.empty(node_capacity, np.int64),
        decisions=np.empty(node_capacity, np.uint32),
        states=np.empty(node_capacity, np.uint8),
        branch_ranges=np.empty(4 * node_capacity, np.uint32),
        postorder=np.empty(node_capacity, np.uint32),
    )
    trace.component_keys[:variable_count] = np.arange(variable_count)
    trace.key_offsets[:2] = 0, variable_count
    trace.variable_counts[0] = variable_count
    trace.decisions[0] = 0
    trace.edges[0] = FALSE_LITERAL
    return trace
