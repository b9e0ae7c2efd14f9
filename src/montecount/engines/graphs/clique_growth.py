"""A sequential model that grows a clique from its root, one vertex per step."""

import math
from collections.abc import Callable

import numpy as np

from montecount.engines.beam.model import SequentialModel, Transitions, append_transition
from montecount.engines.graphs.neighborhoods import Neighborhoods, build_prefix_masks
from montecount.jit.decorators import kernel
from montecount.numerics.arrays import (
    ByteRows,
    Floats,
    IntRows,
    Longs,
    WordRows,
    expand_row_indices,
    to_signed,
)
from montecount.numerics.bits import count_set_bits, find_lowest_bit


class CliqueGrowthModel(SequentialModel):
    """A state is the root, then a bitset of candidates. `direction` adds them "up" or "down" in degree."""

    has_early_twists = True
    transition_cost = 5e-8

    def __init__(self, get_neighborhoods: Callable[[], Neighborhoods], size: int, direction: str) -> None:
        self._neighborhoods = neighborhoods = get_neighborhoods()
        offsets, degrees = neighborhoods.offsets, neighborhoods.degrees
        roots = expand_row_indices(offsets)
        lower_masks = build_prefix_masks(np.arange(len(roots)) - offsets[roots], neighborhoods.word_count)
        # For each candidate, the adjacent candidates that may be added after it.
        self._successor_masks = neighborhoods.adjacency_masks & (
            ~lower_masks if direction == "up" else lower_masks
        )
        self.step_count = size - 1
        self.state_bytes = 8 * (1 + neighborhoods.word_count)
        self.branching_factor = float(degrees @ degrees / degrees.sum()) / 2
        pair_counts = np.maximum(degrees * (degrees - 1) / 2, 1)
        edge_counts = np.bincount(roots, np.bitwise_count(self._successor_masks).sum(1), len(degrees))
        self._log_densities = np.log((edge_counts + 0.5) / (pair_counts + 0.5))  # By root.

    def list_transitions(self, step: int, states: ByteRows, log_twists: Floats) -> Transitions:
        degrees = self._neighborhoods.degrees
        remaining_count = self.step_count - step  # Vertices to add after this step.
        candidate_counts = np.arange(degrees.max() + 1.0)
        log_binomials = np.zeros(len(candidate_counts))
        with np.errstate(divide="ignore"):
            for index in range(remaining_count):
                log_binomials += np.log(np.maximum(candidate_counts - index, 0) / (index + 1))
        # Fewer than all pairs, since edges cluster.
        effective_pair_count = remaining_count * (remaining_count - 1) / 3
        if not step:
            roots = np.flatnonzero(degrees >= remaining_count).astype(np.int32)
            root_twists = log_binomials[degrees[roots]] + effective_pair_count * self._log_densities[roots]
            return Transitions(np.zeros_like(roots), roots, np.zeros(len(roots)), root_twists)
        words = states.view(np.uint64)
        transitions = Transitions.allocate_rows(int(np.bitwise_count(words[:, 1:]).sum()))
        count = _list_candidates(
            words,
            self._neighborhoods.offsets,
            self._successor_masks,
            log_binomials,
            self._log_densities,
            effective_pair_count,
            transitions,
        )
        transitions = transitions.select_rows(slice(count))
        if remaining_count == 1:  # Each remaining candidate completes a clique, so the twist is exact.
            transitions.log_weights[:] = transitions.log_twists
            transitions.log_twists[:] = math.inf
        return transitions

    def apply_transitions(self, step: int, states: ByteRows, transitions: Transitions) -> None:
        words = states.view(np.uint64)
        if step:
            words[:, 1:] &= self._successor_masks[transitions.choices]
        else:
            words[:, 0] = transitions.choices
            words[:, 1:] = self._neighborhoods.build_candidate_masks(transitions.choices)

    def compute_exact_weights(self, step: int, transitions: Transitions) -> np.ndarray:
        return np.rint(np.exp(transitions.log_weights)).astype(np.int64).astype(object)

    def decode_solutions(self, choices: IntRows, rng: np.random.Generator) -> np.ndarray:
        """Return sorted vertex names. The last step only counted its candidates, so one is sampled here."""
        neighborhoods = self._neighborhoods
        roots, edges = choices[:, 0], choices[:, 1:]
        candidate_masks = np.bitwise_and.reduce(self._successor_masks[edges], axis=1)
        is_candidate = np.unpackbits(candidate_masks.view(np.uint8), axis=1, bitorder="little")
        cumulative = is_candidate.cumsum(axis=1, dtype=np.int32)
        last_edges = neighborhoods.offsets[roots] + (cumulative > rng.integers(cumulative[:, -1:])).argmax(
            axis=1
        )
        vertices = np.column_stack(
            [roots, neighborhoods.neighbors[edges], neighborhoods.neighbors[last_edges]]
        )
        return np.sort(neighborhoods.names[vertices])


@kernel
def _list_candidates(
    words: WordRows,
    offsets: Longs,
    successor_masks: WordRows,
    log_binomials: Floats,
    log_densities: Floats,
    effective_pair_count: float,
    transitions: Transitions,
) -> int:
    """Append a transition for each candidate that leaves enough others, and return their number."""
    count = 0
    for state in range(len(words)):
        root = to_signed(words[state, 0])
        for word in range(successor_masks.shape[1]):
            bits = words[state, 1 + word]
            while bits:
                edge = offsets[root] + 64 * word + find_lowest_bit(bits)
                bits &= bits - np.uint64(1)
                candidate_count = 0
                for other_word in range(successor_masks.shape[1]):
                    candidate_count += count_set_bits(
                        words[state, 1 + other_word] & successor_masks[edge, other_word]
                    )
                if log_binomials[candidate_count] > -math.inf:
                    log_twist = log_binomials[candidate_count] + effective_pair_count * log_densities[root]
                    count = append_transition(transitions, count, state, edge, 0.0, log_twist)
    return count
