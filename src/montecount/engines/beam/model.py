"""The interface between a problem family and the beam search.

A *log twist* is the log of a rough estimate of a state's number of completions. It is inf for a
complete solution and -inf for a dead end.
"""

from abc import ABC, abstractmethod
from typing import NamedTuple

import numpy as np

from montecount.jit.decorators import helper
from montecount.numerics.arrays import ByteRows, FloatRows, Floats, IntRows, Ints

NO_CHOICE = -1  # Recorded at a step with nothing to decide, or after the solution is complete.


class Transitions(NamedTuple):
    """Candidate extensions of the beam's states, as parallel arrays."""

    parents: Ints
    choices: Ints
    log_weights: Floats  # The incremental weight: the factor by which the choice multiplies the parent's.
    log_twists: Floats

    @classmethod
    def allocate_rows(cls, capacity: int) -> Transitions:
        parents, choices = np.empty(capacity, np.int32), np.empty(capacity, np.int32)
        return cls(parents, choices, np.empty(capacity), np.empty(capacity))

    def select_rows(self, index: slice | np.ndarray) -> Transitions:
        return Transitions(*(column[index] for column in self))


@helper
def append_transition(
    transitions: Transitions, count: int, parent: int, choice: int, log_weight: float, log_twist: float
) -> int:
    """Write a transition at index `count`, and return the new count."""
    transitions.parents[count] = parent
    transitions.choices[count] = choice
    transitions.log_weights[count] = log_weight
    transitions.log_twists[count] = log_twist
    return count + 1


class SequentialModel(ABC):
    """Solutions as sequences of choices. States are rows of bytes; equal rows must have equal completions."""

    step_count: int
    state_bytes: int  # A multiple of 8.
    branching_factor: float = 2  # The typical number of transitions per state.
    # If True, `list_transitions` sets the log twists, so the beam can resample before `apply_transitions`.
    has_early_twists = False
    initial_coefficients: tuple[float, ...] = ()  # Of the features in the log twist, before training.
    transition_cost = 2e-8  # Seconds to list one transition.
    feature_cost = 0.0  # Seconds to compute the features of one state.

    @property
    def state_cost(self) -> float:
        """Seconds to apply one transition and merge the resulting state."""
        return 1.5e-8 + 3e-10 * self.state_bytes

    def create_initial_states(self) -> ByteRows:
        return np.zeros((1, self.state_bytes), np.uint8)

    def list_transitions(self, step: int, states: ByteRows, log_twists: Floats) -> Transitions:
        """Return the transitions from `states`: by default choices 0 and 1, with unit weights and twists."""
        indices = np.arange(2 * len(states), dtype=np.int32)
        return Transitions(indices >> 1, indices & 1, np.zeros(len(indices)), np.zeros(len(indices)))

    @abstractmethod
    def apply_transitions(self, step: int, states: ByteRows, transitions: Transitions) -> None:
        """Update `states`, copies of the parents, in place. May also update `transitions.log_twists`."""

    def compute_exact_weights(self, step: int, transitions: Transitions) -> np.ndarray | int:
        """Return the exponentials of `transitions.log_weights`, as Python integers or decimals."""
        return 1

    def compute_features(self, step: int, states: ByteRows, log_twists: Floats) -> FloatRows:
        """Return features of the states after `step`, in which the log twist's error is roughly linear."""
        return np.zeros((len(states), 0))

    def decode_solutions(self, choices: IntRows, rng: np.random.Generator) -> np.ndarray:
        """Return the solution for each row of `choices`, in an encoding independent of the step order."""
        raise NotImplementedError


def pad_to_words(byte_count: int) -> int:
    """Round `byte_count` up to a multiple of 8."""
    return 8 * -(-byte_count // 8)
