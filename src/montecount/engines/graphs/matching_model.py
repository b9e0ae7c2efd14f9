"""A sequential model of perfect matchings: the first unmatched vertex selects a partner.

The twist scales the weights until they sum to 1 at each vertex (Sinkhorn), and multiplies the unmatched
vertices' *residuals*: the sums of the scaled weights of their undecided edges.
"""

import math
from functools import cached_property

import numpy as np

from montecount.engines.beam.model import (
    NO_CHOICE,
    SequentialModel,
    Transitions,
    append_transition,
    pad_to_words,
)
from montecount.engines.graphs.weights import compute_log_scales, convert_weights
from montecount.jit.decorators import helper, kernel
from montecount.numerics.arrays import (
    ByteRows,
    Floats,
    IntRows,
    Ints,
    expand_row_indices,
    group_by_key,
    invert_permutation,
)
from montecount.structures.graph import Graph

_LOG_ZERO = -1000.0  # The log residual of a vertex with no undecided edge. It is finite so that it cancels.


class MatchingModel(SequentialModel):
    """A state is the bitset of later vertices that are already matched. Vertices are ranks in `order`."""

    has_early_twists = True

    def __init__(self, graph: Graph, weights: np.ndarray, order: np.ndarray) -> None:
        self.order = order
        self.vertex_count = vertex_count = len(order)
        ranked_edges = graph.rank_edges(order)
        # Each edge is stored once, at its lower-ranked endpoint.
        self.offsets, edges = group_by_key(ranked_edges[:, 0], np.arange(graph.edge_count), vertex_count)
        sources = expand_row_indices(self.offsets)
        self.partners = ranked_edges[edges, 1]
        self._weights = weights[edges]
        self.log_weights = np.log(self._weights.astype(float))
        self.step_count = int(sources[-1]) + 1
        self.state_bytes = pad_to_words(vertex_count // 8 + 1)
        self.branching_factor = graph.edge_count / self.step_count

        log_scales = compute_log_scales(sources, self.partners, self.log_weights, vertex_count)
        log_scaled_weights = self.log_weights + log_scales[sources] + log_scales[self.partners]
        self.scaled_weights = np.maximum(np.exp(log_scaled_weights), 1e-200)
        self.proposal_weights = np.empty(graph.edge_count)
        # By edge: the partner's term in the log twist, before and after the edge is decided.
        self._terms_before, self._terms_after = np.empty((2, graph.edge_count))
        residuals = np.bincount(sources, self.scaled_weights, vertex_count)
        self._vertex_terms = _compute_finite_logs(residuals) - log_scales
        for vertex in reversed(range(self.step_count)):
            span = slice(self.offsets[vertex], self.offsets[vertex + 1])
            partners, scaled_weights = self.partners[span], self.scaled_weights[span]
            later_residuals = residuals[partners]
            self._terms_after[span] = _compute_finite_logs(later_residuals) - log_scales[partners] * (
                later_residuals > 0
            )
            self.proposal_weights[span] = scaled_weights / (later_residuals + 1e-9 * scaled_weights)
            residuals[partners] += scaled_weights
            self._terms_before[span] = np.log(residuals[partners]) - log_scales[partners]

    def list_transitions(self, step: int, states: ByteRows, log_twists: Floats) -> Transitions:
        start, stop = self.offsets[step], self.offsets[step + 1]
        transitions = Transitions.allocate_rows(len(states) * max(1, stop - start))
        edge_arrays = self.partners, self.log_weights, self._terms_before, self._terms_after
        count = _list_partners(
            states, log_twists, step, start, stop, self._vertex_terms[step], *edge_arrays, transitions
        )
        return transitions.select_rows(slice(count))

    def apply_transitions(self, step: int, states: ByteRows, transitions: Transitions) -> None:
        rows = np.flatnonzero(transitions.choices != NO_CHOICE)
        partners = self.partners[transitions.choices[rows]]
        states[rows, partners >> 3] |= (1 << (partners & 7)).astype(np.uint8)
        states[:, step >> 3] &= 255 ^ 1 << (step & 7)
        if step == self.step_count - 1:
            is_perfect = np.bitwise_count(states).sum(axis=1) == self.vertex_count - self.step_count
            transitions.log_twists[:] = np.where(is_perfect, math.inf, -math.inf)

    def compute_exact_weights(self, step: int, transitions: Transitions) -> np.ndarray:
        return self._exact_weights[transitions.choices]

    @cached_property
    def _exact_weights(self) -> np.ndarray:
        """By edge, with a last entry that `NO_CHOICE` indexes."""
        return np.append(convert_weights(self._weights), 1)

    def decode_solutions(self, choices: IntRows, rng: np.random.Generator) -> np.ndarray:
        """Return each vertex's partner for each row of `choices`."""
        mates = np.empty((len(choices), self.vertex_count), np.int32)
        rows, vertices = np.nonzero(choices != NO_CHOICE)
        partners = self.partners[choices[rows, vertices]]
        mates[rows, vertices], mates[rows, partners] = partners, vertices
        return unrank_mates(mates, self.order)


def unrank_mates(mates: IntRows, order: np.ndarray) -> np.ndarray:
    """Convert the columns and values of `mates` from ranks in `order` to vertex indices."""
    return order[mates[:, invert_permutation(order)]]


def _compute_finite_logs(values: Floats) -> Floats:
    return np.where(values > 0, np.log(np.maximum(values, 1e-300)), _LOG_ZERO)


@helper
def _is_matched(states: ByteRows, state: int, vertex: int) -> int:
    return states[state, vertex >> 3] >> (vertex & 7) & 1


@kernel
def _list_partners(
    states: ByteRows,
    log_twists: Floats,
    vertex: int,
    start: int,
    stop: int,
    vertex_term: float,
    partners: Ints,
    log_weights: Floats,
    terms_before: Floats,
    terms_after: Floats,
    transitions: Transitions,
) -> int:
    """Append the transitions that leave no unmatched neighbor of `vertex` isolated; return their number."""
    count = 0
    for state in range(len(states)):
        log_twist = log_twists[state]
        isolated_count = 0
        for edge in range(start, stop):
            if not _is_matched(states, state, partners[edge]):
                log_twist += terms_after[edge] - terms_before[edge]
                isolated_count += terms_after[edge] == _LOG_ZERO
        if _is_matched(states, state, vertex):
            if not isolated_count:
                count = append_transition(transitions, count, state, NO_CHOICE, 0.0, log_twist)
            continue
        for edge in range(start, stop):
            leaves_none_isolated = isolated_count == (terms_after[edge] == _LOG_ZERO)
            if not _is_matched(states, state, partners[edge]) and leaves_none_isolated:
                new_twist = log_twist - vertex_term - terms_after[edge]
                count = append_transition(transitions, count, state, edge, log_weights[edge], new_twist)
    return count
