"""The beam search: exact if it never resamples, and unbiased otherwise."""

import math

import numpy as np

from montecount.core.job import Steps
from montecount.engines.beam.model import SequentialModel, Transitions, append_transition
from montecount.engines.beam.observers import BeamObserver
from montecount.engines.beam.twist import TwistModel
from montecount.jit.decorators import kernel
from montecount.numerics.arrays import Bytes, Floats, Ints, WordRows, to_signed
from montecount.numerics.logspace import log_add_exp
from montecount.numerics.optimal_resampling import STRATUM_COUNT, resample_optimal

STEP_COST = 2e-5  # Seconds of overhead per step.
OVERFLOW_FACTOR = 2  # The beam is resampled when its state count exceeds this multiple of its width.
_RESAMPLING_COST = 2e-8  # Seconds per state.
_HASH_MULTIPLIER = 0x2545F4914F6CDD1D


class BeamPass:
    """One pass through the steps of `model`."""

    def __init__(
        self, model: SequentialModel, width: int, twist: TwistModel, rng: np.random.Generator
    ) -> None:
        self._model = model
        self._width = width
        self._twist = twist
        self._rng = rng
        self.states = model.create_initial_states()
        self.log_weights, self.log_twists = np.zeros((2, len(self.states)))
        self.log_total = -math.inf
        self.has_resampled = False
        self.cost = 0.0

    def run(self, observer: BeamObserver | None = None) -> Steps[BeamPass]:
        for step in range(self._model.step_count):
            if len(self.states):
                cost = self._advance_states(step, observer)
                if len(self.states) > OVERFLOW_FACTOR * self._width:
                    cost += self._resample_states(step, observer)
                self.cost += cost
                yield (cost + STEP_COST) * (observer.cost_factor if observer else 1)
        return self

    def _advance_states(self, step: int, observer: BeamObserver | None) -> float:
        """Replace the states by their distinct successors, and return the cost."""
        model = self._model
        transitions = model.list_transitions(step, self.states, self.log_twists)
        listing_cost = model.transition_cost * len(transitions.parents)
        if model.has_early_twists:
            if observer:
                observer.record_solutions(step, transitions, self.log_weights)
            transitions = self._resample_transitions(transitions)
        states = self.states.take(transitions.parents, axis=0)
        model.apply_transitions(step, states, transitions)
        log_weights, log_twists = np.empty(len(states)), np.empty(len(states))
        targets = np.empty(len(states), np.int32)
        hash_table = np.full(2 << len(states).bit_length(), -1, np.int32)
        distinct_count, self.log_total = _merge_states(
            states.view(np.uint64),
            transitions,
            self.log_weights,
            self.log_total,
            hash_table,
            log_weights,
            log_twists,
            targets,
        )
        log_weights = log_weights[:distinct_count]
        if observer:
            observer.record_solutions(step, transitions, self.log_weights)
            observer.record_transitions(step, transitions, targets, self.log_weights, log_weights)
        self.states = states[:distinct_count]
        self.log_weights = log_weights
        self.log_twists = log_twists[:distinct_count]
        return listing_cost + len(states) * model.state_cost

    def _resample_transitions(self, transitions: Transitions) -> Transitions:
        """Add the complete transitions to the total, and return a bounded sample of the live ones."""
        max_count = int(2 * OVERFLOW_FACTOR * self._width)
        scratch = (
            np.empty(len(transitions.parents) + STRATUM_COUNT),
            np.zeros(len(transitions.parents), np.uint8),
        )
        live_count, kept_count, self.log_total = _filter_transitions(
            transitions, self.log_weights, self.log_total, max_count, self._rng.random(), *scratch
        )
        self.has_resampled = self.has_resampled or live_count > max_count
        return transitions.select_rows(slice(kept_count))

    def _resample_states(self, step: int, observer: BeamObserver | None) -> float:
        """Resample the states down to the width, and return the cost."""
        features = self._model.compute_features(step, self.states, self.log_twists)
        # Log priorities, which `_resample_priorities` turns into survival probabilities.
        probabilities = self.log_weights + self.log_twists + self._twist.compute_corrections(step, features)
        strata = np.zeros(len(probabilities), np.uint8)
        _resample_priorities(probabilities, strata, self._width, self._rng.random(), np.empty(STRATUM_COUNT))
        survivors = np.flatnonzero(probabilities)
        self.states = self.states.take(survivors, axis=0)
        self.log_twists = self.log_twists[survivors]
        self.log_weights = self.log_weights[survivors] - np.log(probabilities[survivors])
        self.has_resampled = True
        if observer:
            observer.record_resampling(step, survivors, self.log_weights + self.log_twists, features)
        return STEP_COST + len(probabilities) * (_RESAMPLING_COST + self._model.feature_cost)


@kernel
def _resample_priorities(
    probabilities: Floats, strata: Bytes, max_count: int, offset: float, scratch: Floats
) -> None:
    resample_optimal(probabilities, strata, len(probabilities), max_count, offset, scratch)


@kernel
def _filter_transitions(
    transitions: Transitions,
    parent_log_weights: Floats,
    log_total: float,
    max_count: int,
    offset: float,
    probabilities: Floats,
    strata: Bytes,
) -> tuple[int, int, float]:
    """Add the complete transitions to `log_total`, and move at most `max_count` live ones to the front.

    Return the number of live transitions, the number kept, and the new log total.
    """
    parents, choices, log_weights, log_twists = transitions
    live_count = kept_count = 0
    for index in range(len(parents)):
        if log_twists[index] == math.inf:
            log_total = log_add_exp(log_total, parent_log_weights[parents[index]] + log_weights[index])
        elif log_twists[index] > -math.inf:
            probabilities[live_count] = (
                parent_log_weights[parents[index]] + log_weights[index] + log_twists[index]
            )
            live_count = append_transition(
                transitions, live_count, parents[index], choices[index], log_weights[index], log_twists[index]
            )
    if live_count <= max_count:
        return live_count, live_count, log_total
    resample_optimal(probabilities, strata, live_count, max_count, offset, probabilities[len(parents) :])
    for index in range(live_count):
        if probabilities[index]:
            log_weight = log_weights[index] - math.log(probabilities[index])
            kept_count = append_transition(
                transitions, kept_count, parents[index], choices[index], log_weight, log_twists[index]
            )
    return live_count, kept_count, log_total


@kernel
def _merge_states(
    states: WordRows,
    transitions: Transitions,
    parent_log_weights: Floats,
    log_total: float,
    hash_table: Ints,
    log_weights: Floats,
    log_twists: Floats,
    targets: Ints,
) -> tuple[int, float]:
    """Move the distinct live states to the front, summing weights. Return their number and the log total.

    `targets` receives each state's new index, or -1 for a complete solution or a dead end.
    """
    distinct_count = 0
    word_count = states.shape[1]
    for index in range(len(states)):
        log_weight = parent_log_weights[transitions.parents[index]] + transitions.log_weights[index]
        log_twist = transitions.log_twists[index]
        if abs(log_twist) == math.inf:
            targets[index] = -1
            log_total = log_add_exp(log_total, log_weight) if log_twist > 0 else log_total
            continue
        key = 0
        for word in range(word_count):
            states[distinct_count, word] = states[index, word]
            key = (key ^ to_signed(states[index, word])) * _HASH_MULTIPLIER
            key ^= key >> 29
        slot = (key * _HASH_MULTIPLIER >> 32) & (len(hash_table) - 1)
        while hash_table[slot] >= 0:
            other = hash_table[slot]
            word = 0
            while word < word_count and states[other, word] == states[distinct_count, word]:
                word += 1
            if word == word_count:
                log_weights[other] = log_add_exp(log_weights[other], log_weight)
                break
            slot = (slot + 1) & (len(hash_table) - 1)
        else:
            hash_table[slot] = distinct_count
            log_weights[distinct_count] = log_weight
            log_twists[distinct_count] = log_twist
            distinct_count += 1
        targets[index] = hash_table[slot]
    return distinct_count, log_total
