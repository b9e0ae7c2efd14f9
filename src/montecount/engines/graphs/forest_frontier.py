"""Forests by frontier-based search."""

import math

import numpy as np

from montecount.engines.beam.model import Transitions
from montecount.engines.graphs.frontier import MAX_SLOTS, FrontierModel
from montecount.jit.decorators import kernel
from montecount.numerics.arrays import ByteRows, Bytes, FloatRows, Floats, Ints


class ForestFrontierModel(FrontierModel):
    """A slot labels its tree by the tree's lowest slot plus 1, or is 0 if the tree has no other slot."""

    initial_coefficients = (0.8, 0.0, 0.0, 0.0, 0.0, 0.0)
    # By a tree's number of undecided edges, of which it may take one or none.
    _LOG_CHOICE_COUNTS = np.log1p(np.arange(256 * MAX_SLOTS))

    @property
    def state_cost(self) -> float:
        return 3e-8 + 2e-9 * self.state_bytes

    def apply_transitions(self, step: int, states: ByteRows, transitions: Transitions) -> None:
        scratch = np.zeros((2, 256), np.int32)
        _merge_trees(states, transitions, *self.edge_slots[step], self.remaining_degrees[step], *scratch)
        if step == self.step_count - 1:
            transitions.log_twists[transitions.log_twists > -math.inf] = math.inf

    def compute_features(self, step: int, states: ByteRows, log_twists: Floats) -> FloatRows:
        features = np.empty((len(states), len(self.initial_coefficients)))
        tree_degrees, last_slots = np.zeros((2, 256), np.int32)
        closeness = self.compute_closeness(step)
        _compute_tree_features(
            states,
            self.remaining_degrees[step],
            closeness,
            self._LOG_CHOICE_COUNTS,
            tree_degrees,
            last_slots,
            features,
        )
        return features


@kernel
def _merge_trees(
    states: ByteRows,
    transitions: Transitions,
    a: int,
    b: int,
    degrees: Bytes,
    labels: Ints,
    slot_counts: Ints,
) -> None:
    """Decide the edge between slots `a` and `b`, clear the slots of degree 0, and relabel canonically."""
    for index in range(len(states)):
        state = states[index]
        has_edge = transitions.choices[index]
        tree_a = state[a] if state[a] else a + 1
        tree_b = state[b] if state[b] else b + 1
        if has_edge and tree_a == tree_b:
            transitions.log_twists[index] = -math.inf
        elif has_edge or (state[a] and not degrees[a]) or (state[b] and not degrees[b]):
            for slot in range(len(degrees) - 1, -1, -1):
                tree = state[slot] if state[slot] else slot + 1
                tree = tree_b if has_edge and tree == tree_a else tree
                state[slot] = tree = tree if degrees[slot] else 0
                labels[tree] = slot + 1
                slot_counts[tree] += 1
            slot_counts[0] = 0
            for slot in range(len(degrees)):
                state[slot] = labels[state[slot]] * (slot_counts[state[slot]] > 1)
            for tree in range(len(degrees) + 1):
                slot_counts[tree] = 0


@kernel
def _compute_tree_features(
    states: ByteRows,
    degrees: Bytes,
    closeness: FloatRows,
    log_choice_counts: Floats,
    tree_degrees: Ints,
    last_slots: Ints,
    features: FloatRows,
) -> None:
    for index in range(len(states)):
        state = states[index]
        merged_count = singleton_count = 0
        log_choices = closeness_sum = closeness_square_sum = 0.0
        for slot in range(len(degrees)):
            tree = state[slot] if state[slot] else slot + 1
            if tree_degrees[tree]:
                merged_count += 1
                pair_closeness = closeness[last_slots[tree], slot]
                closeness_sum += pair_closeness
                closeness_square_sum += pair_closeness * pair_closeness
            singleton_count += not state[slot]
            tree_degrees[tree] += degrees[slot]
            last_slots[tree] = slot
        for tree in range(1, len(degrees) + 1):
            log_choices += log_choice_counts[tree_degrees[tree]]
            tree_degrees[tree] = 0
        row = features[index]
        row[0] = log_choices
        row[1] = merged_count
        row[2] = merged_count**2
        row[3] = singleton_count
        row[4] = closeness_sum
        row[5] = closeness_square_sum
