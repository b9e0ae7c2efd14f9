"""A sequential model that extends a simple path from its source, one vertex per step."""

import math

import numpy as np

from montecount.core.method import MethodAbortedError
from montecount.engines.beam.model import (
    NO_CHOICE,
    SequentialModel,
    Transitions,
    append_transition,
    pad_to_words,
)
from montecount.jit.decorators import helper, kernel
from montecount.numerics.arrays import ByteRows, FloatRows, Floats, IntRows, Ints, Longs
from montecount.structures.graph import Graph

_MAX_TWIST_ENTRIES = 50_000_000
_MAX_SCANNED_NEIGHBORS = 12  # Per vertex, in computing the features.


class PathGrowthModel(SequentialModel):
    """A state is the path's last vertex, then a bitset of the visited vertices that are still in range.

    The twist counts the walks to `target` that are short enough, with each step damped for backtracking.
    """

    has_early_twists = True
    initial_coefficients = (0.0,) * 6

    def __init__(self, graph: Graph, source: int, target: int, max_length: int) -> None:
        if (entry_count := max_length * graph.vertex_count) > _MAX_TWIST_ENTRIES:
            raise MethodAbortedError(
                f"paths of length {max_length} need {entry_count} table entries (limit {_MAX_TWIST_ENTRIES})"
            )
        self._graph = graph
        self._source = source
        self.step_count = max_length
        self.state_bytes = pad_to_words(4 + 4 * (graph.vertex_count // 32 + 1))
        self.branching_factor = float(graph.degrees.mean())
        self.feature_cost = 1e-7 + 2e-9 * min(self.branching_factor, _MAX_SCANNED_NEIGHBORS) ** 2
        self._log_twists = _compute_log_twists(graph, source, target, max_length)
        self._target_distances = graph.compute_distances(target)

    def create_initial_states(self) -> ByteRows:
        states = super().create_initial_states()
        states.view(np.int32)[0, 0] = self._source
        return states

    def list_transitions(self, step: int, states: ByteRows, log_twists: Floats) -> Transitions:
        words = states.view(np.int32)
        transitions = Transitions.allocate_rows(int(self._graph.degrees[words[:, 0]].sum()))
        vertex_twists = self._log_twists[self.step_count - 1 - step]
        return transitions.select_rows(
            slice(_list_extensions(words, *self._graph.adjacency, vertex_twists, transitions))
        )

    def apply_transitions(self, step: int, states: ByteRows, transitions: Transitions) -> None:
        words, vertices = states.view(np.int32), transitions.choices
        words[:, 0] = vertices
        words[np.arange(len(states)), 1 + (vertices >> 5)] |= np.int32(1) << (vertices & 31)
        in_range_mask = np.packbits(
            self._log_twists[self.step_count - 1 - step] > -math.inf, bitorder="little"
        )
        states[:, 4 : 4 + len(in_range_mask)] &= in_range_mask

    def compute_features(self, step: int, states: ByteRows, log_twists: Floats) -> FloatRows:
        words = states.view(np.int32)
        features = np.empty((len(states), len(self.initial_coefficients)))
        features[:, 0] = log_twists
        features[:, 1] = self._target_distances[words[:, 0]]
        features[:, 2] = features[:, 1] ** 2
        next_twists = self._log_twists[max(0, self.step_count - 2 - step)]
        _compute_blocking_features(words, *self._graph.adjacency, next_twists, features)
        return features

    def decode_solutions(self, choices: IntRows, rng: np.random.Generator) -> np.ndarray:
        """Return a mask over the graph's edges for each row of `choices`."""
        rows, steps = np.nonzero(choices != NO_CHOICE)
        predecessors = np.where(steps, choices[rows, steps - 1], self._source)
        edge_masks = np.zeros((len(choices), self._graph.edge_count), bool)
        edge_masks[rows, self._graph.find_edges(np.column_stack([predecessors, choices[rows, steps]]))] = True
        return edge_masks


def _compute_log_twists(graph: Graph, source: int, target: int, max_length: int) -> FloatRows:
    """Return the log twists, by the number of remaining steps and the path's last vertex."""
    offsets, neighbors = graph.adjacency
    log_twists = np.full((max_length, graph.vertex_count), -math.inf)
    log_twists[:, target] = 0
    log_damping = np.log(np.maximum(graph.degrees - 1.25, 0.5) / graph.degrees)
    for length in range(1, max_length):
        log_twists[length] = log_damping + np.logaddexp.reduceat(
            log_twists[length - 1, neighbors], offsets[:-1]
        )
        log_twists[length, [source, target]] = -math.inf, 0
    log_twists[:, target] = math.inf
    return log_twists


@helper
def _is_visited(words: IntRows, state: int, vertex: int) -> int:
    return words[state, 1 + (vertex >> 5)] >> (vertex & 31) & 1


@kernel
def _compute_blocking_features(
    words: IntRows, offsets: Longs, neighbors: Ints, log_twists: Floats, features: FloatRows
) -> None:
    """Fill features 3 to 5 from the fractions of the twist that are unblocked after one and two steps."""
    for state in range(len(words)):
        endpoint = words[state, 0]
        total_mass = 1e-9
        one_step_mass = two_step_mass = 0.0
        for edge in range(
            offsets[endpoint], min(offsets[endpoint + 1], offsets[endpoint] + _MAX_SCANNED_NEIGHBORS)
        ):
            vertex = neighbors[edge]
            mass = math.exp(min(log_twists[vertex] - features[state, 0], 1.0))
            total_mass += mass
            if not _is_visited(words, state, vertex):
                degree = min(offsets[vertex + 1] - offsets[vertex], _MAX_SCANNED_NEIGHBORS)
                visited_count = 0
                for next_edge in range(offsets[vertex], offsets[vertex] + degree):
                    visited_count += _is_visited(words, state, neighbors[next_edge])
                one_step_mass += mass
                two_step_mass += mass * (1 - visited_count / degree)
        features[state, 3] = math.log(one_step_mass / total_mass + 0.01)
        features[state, 4] = math.log(two_step_mass / total_mass + 0.01)
        features[state, 5] = two_step_mass / total_mass


@kernel
def _list_extensions(
    words: IntRows, offsets: Longs, neighbors: Ints, log_twists: Floats, transitions: Transitions
) -> int:
    """Append a transition for each unvisited neighbor in range of the target, and return their number."""
    count = 0
    for state in range(len(words)):
        for edge in range(offsets[words[state, 0]], offsets[words[state, 0] + 1]):
            vertex = neighbors[edge]
            if log_twists[vertex] > -math.inf and not _is_visited(words, state, vertex):
                count = append_transition(transitions, count, state, vertex, 0.0, log_twists[vertex])
    return count
