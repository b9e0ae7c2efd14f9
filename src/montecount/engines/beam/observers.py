"""Optional records of a beam pass: the count in high precision, or the genealogy of the states."""

import math
from abc import ABC, abstractmethod
from decimal import localcontext
from typing import NamedTuple

import numpy as np

from montecount.core.exact_number import ROUNDED_CONTEXT
from montecount.engines.beam.model import NO_CHOICE, SequentialModel, Transitions
from montecount.engines.beam.twist import TrainingBatch
from montecount.numerics.arrays import FloatRows, Floats, IntRows, Ints, group_by_key
from montecount.numerics.logspace import log_sum_exp
from montecount.numerics.resampling import resample_multinomial


class BeamObserver(ABC):
    cost_factor: float  # Multiplies the cost of the observed pass.

    @abstractmethod
    def record_solutions(self, step: int, transitions: Transitions, parent_log_weights: Floats) -> None:
        """Record the transitions that complete a solution."""

    @abstractmethod
    def record_transitions(
        self,
        step: int,
        transitions: Transitions,
        targets: Ints,
        parent_log_weights: Floats,
        log_weights: Floats,
    ) -> None:
        """Record that transition i led to state `targets[i]`, unless that is -1."""

    def record_resampling(
        self, step: int, survivors: np.ndarray, log_priorities: Floats, features: FloatRows
    ) -> None:
        """Record a resampling. `log_priorities` cover only the `survivors`; `features` cover all states."""
        raise NotImplementedError


class ExactCounter(BeamObserver):
    """Sums the weights as integers or decimals, in a pass that never resamples."""

    cost_factor = 2.0

    def __init__(self, model: SequentialModel) -> None:
        self._model = model
        self._state_weights = np.ones(1, object)
        self.total = 0

    def record_solutions(self, step: int, transitions: Transitions, parent_log_weights: Floats) -> None:
        with localcontext(ROUNDED_CONTEXT):
            self.total += sum(
                self._compute_weights(step, transitions.select_rows(transitions.log_twists == math.inf))
            )

    def record_transitions(
        self,
        step: int,
        transitions: Transitions,
        targets: Ints,
        parent_log_weights: Floats,
        log_weights: Floats,
    ) -> None:
        weights = np.zeros(len(log_weights), object)
        is_live = targets >= 0
        with localcontext(ROUNDED_CONTEXT):
            np.add.at(
                weights, targets[is_live], self._compute_weights(step, transitions.select_rows(is_live))
            )
        self._state_weights = weights

    def _compute_weights(self, step: int, transitions: Transitions) -> np.ndarray:
        return self._state_weights[transitions.parents] * self._model.compute_exact_weights(step, transitions)


class _Links(NamedTuple):
    """The transitions into the states of one step, each with its fraction of its target's weight."""

    parents: Ints
    choices: Ints
    targets: Ints
    fractions: Floats

    def sample_incoming(self, states: Ints, rng: np.random.Generator) -> np.ndarray:
        """Return the index of a link into each of `states`, sampled by weight."""
        offsets, order = group_by_key(self.targets, np.arange(len(self.targets)), 0)
        cumulative = np.append(0, self.fractions[order].cumsum())
        starts, stops = offsets[states], offsets[states + 1]
        indices = np.searchsorted(cumulative, cumulative[starts] + rng.random(len(states)), "right") - 1
        return order[np.minimum(indices, stops - 1)]


class _Solutions(NamedTuple):
    """The transitions that complete a solution at one step."""

    parents: Ints
    choices: Ints
    log_weights: Floats


class Genealogy(BeamObserver):
    """Every link between states. States are identified by their index before resampling."""

    cost_factor = 2.0
    BYTES_PER_STATE = 60  # Per step and unit of width.

    def __init__(self, step_count: int, batch_count: int = 0) -> None:
        """Keep training data for about `batch_count` evenly spaced steps."""
        self._step_count = step_count
        self._training_stride = step_count / batch_count if batch_count else math.inf
        self._next_training_step = self._training_stride / 2
        self._links: list[_Links] = []
        self._solutions: dict[int, _Solutions] = {}
        self._training_data: dict[int, tuple[np.ndarray, Floats, FloatRows]] = {}
        self._state_ids = np.zeros(1, np.int32)

    def record_solutions(self, step: int, transitions: Transitions, parent_log_weights: Floats) -> None:
        if (is_complete := transitions.log_twists == math.inf).any():
            parents, choices, log_weights, _ = transitions.select_rows(is_complete)
            solutions = _Solutions(
                self._state_ids[parents], choices, parent_log_weights[parents] + log_weights
            )
            if previous := self._solutions.get(step):
                solutions = _Solutions(*map(np.append, previous, solutions, strict=True))
            self._solutions[step] = solutions

    def record_transitions(
        self,
        step: int,
        transitions: Transitions,
        targets: Ints,
        parent_log_weights: Floats,
        log_weights: Floats,
    ) -> None:
        live = np.flatnonzero(targets >= 0)
        parents, targets = transitions.parents[live], targets[live]
        fractions = np.exp(parent_log_weights[parents] + transitions.log_weights[live] - log_weights[targets])
        self._links.append(_Links(self._state_ids[parents], transitions.choices[live], targets, fractions))
        self._state_ids = np.arange(len(log_weights), dtype=np.int32)

    def record_resampling(
        self, step: int, survivors: np.ndarray, log_priorities: Floats, features: FloatRows
    ) -> None:
        self._state_ids = self._state_ids[survivors]
        if step >= self._next_training_step:
            self._training_data[step] = survivors, log_priorities, features[survivors]
            self._next_training_step = step + self._training_stride

    def build_training_batches(self, log_total: float) -> list[TrainingBatch]:
        """Return, for the recorded steps, the fraction of the total that passed through each state."""
        batches = []
        fractions = np.zeros(len(self._links[-1].targets))
        for step in reversed(range(len(self._links))):
            if step in self._training_data:
                survivors, log_priorities, features = self._training_data[step]
                batches.append(TrainingBatch(step, log_priorities, features, fractions[survivors]))
            links = self._links[step]
            max_parent_count = len(self._links[step - 1].targets) if step else 1
            flows = links.fractions * fractions[links.targets]
            fractions = np.bincount(links.parents, flows, max_parent_count).astype(float)
            if solutions := self._solutions.get(step):
                flows = np.exp(solutions.log_weights - log_total)
                fractions += np.bincount(solutions.parents, flows, max_parent_count)
        return batches

    def sample_choices(self, sample_count: int, rng: np.random.Generator) -> IntRows:
        """Return the choices of `sample_count` solutions, sampled by weight. At least one must exist."""
        choices = np.full((self._step_count, sample_count), NO_CHOICE, np.int32)
        states = np.full(sample_count, -1, np.int32)
        log_totals = np.array([log_sum_exp(solutions.log_weights) for solutions in self._solutions.values()])
        final_steps = np.array(list(self._solutions))[resample_multinomial(log_totals, sample_count, rng)]
        for step in reversed(range(len(self._links))):
            links = self._links[step]
            active = np.flatnonzero(states >= 0)
            selected = links.sample_incoming(states[active], rng)
            choices[step, active], states[active] = links.choices[selected], links.parents[selected]
            if len(completed := np.flatnonzero(final_steps == step)):
                solutions = self._solutions[step]
                selected = resample_multinomial(solutions.log_weights, len(completed), rng)
                choices[step, completed] = solutions.choices[selected]
                states[completed] = solutions.parents[selected]
        return choices.T
