"""Estimates the probability of a DNF by sampling 64 assignments at a time, one in each lane of a word.

Karp and Luby sample a term by its probability, then an assignment that satisfies it. The score is 1 if no
earlier term holds too, or (`coverage`) the reciprocal of the number of terms that hold. Crude sampling is
better when the terms' probabilities sum to much more than 1. Scores are bounded, so intervals are guaranteed.
"""

import math
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from montecount.core.job import Steps
from montecount.core.method import Estimator, UntunedMethod
from montecount.core.sampler import Particles, SolutionReconstructor
from montecount.engines.preprocessing.output_columns import OutputColumns
from montecount.jit.decorators import helper, kernel
from montecount.numerics.arrays import (
    ByteRows,
    Flags,
    FloatRows,
    Floats,
    Indices,
    Longs,
    Words,
    select_row_items,
)
from montecount.numerics.logspace import log_sum_exp
from montecount.numerics.random import sample_word, seed_generator
from montecount.structures.formula import Formula, encode_literals

_CRUDE, _KARP_LUBY, _COVERAGE = range(3)
_ENGINES = ("crude", "karp-luby", "coverage")  # Indexed by those constants.
_LANE_COUNT = 64
_MAX_ROW_CELLS = 1 << 24
_SAMPLES_PER_BATCH = 16  # The assumed yield of a batch, for sizing the buffer of rows.
_UNCHECKED_LITERAL_COUNT = 11  # After this many literals, a term has nearly always failed in every lane.
_LOW_PRIOR_WEIGHT = 0.01  # Of the methods that are expected to need more samples.
_NO_ROWS = np.zeros((0, 0), np.uint8)

# In nominal seconds.
_COST_PER_OPERATION = 2.5e-9
_COST_PER_KERNEL_CALL = 3e-5
_COST_PER_CELL = 1e-9
_COST_PER_LITERAL = 1e-8
_STEP_COST = 0.02  # Between two yields.
# In operations.
_OPERATIONS_PER_BATCH = 1000
_OPERATIONS_PER_TERM = 8
_OPERATIONS_PER_SATISFIED_TERM = 20


class _TermArrays(NamedTuple):
    literal_indices: Indices  # The most probable term is first.
    term_offsets: Longs
    # By variable: the probability and the literal index of its less probable value.
    minor_probabilities: Floats
    minor_literal_indices: Indices


@dataclass(frozen=True, eq=False)
class TermEstimator(Estimator):
    """The mean score of `batch_count` batches of 64 assignments."""

    terms: _TermArrays
    cumulative_probabilities: Floats  # Of selecting each term.
    log_bound: float  # An upper bound on the score of one sample.
    engine: str
    batch_count: int
    samples_exactly = True

    def run_replicate(self, rng: np.random.Generator) -> Steps[float]:
        literal_values = np.empty(2 * len(self.terms.minor_probabilities), np.uint64)
        rng_state = seed_generator(rng)
        batches_per_step = math.ceil(_STEP_COST / _estimate_batch_cost(self.terms))
        rule = _ENGINES.index(self.engine)
        total = 0.0
        for first_batch in range(0, self.batch_count, batches_per_step):
            term_indices = self._sample_terms(min(batches_per_step, self.batch_count - first_batch), rng)
            scores = np.zeros(len(term_indices))
            operation_count = _score_samples(
                self.terms, rule, term_indices, rng_state, literal_values, scores, _NO_ROWS
            )
            yield _COST_PER_KERNEL_CALL + _COST_PER_OPERATION * operation_count
            total += (1 / scores if rule == _COVERAGE else scores).sum()
        return self.log_bound + math.log(total / _LANE_COUNT / self.batch_count) if total else -math.inf

    def sample_particles(self, size: int, rng: np.random.Generator) -> Steps[Particles]:
        """Return `size` assignments that score 1, which are exact samples."""
        variable_count = len(self.terms.minor_probabilities)
        rng_state = seed_generator(rng)
        rule = _CRUDE if self.engine == "crude" else _KARP_LUBY
        max_batch_count = min(
            int(_STEP_COST / _estimate_batch_cost(self.terms)),
            _MAX_ROW_CELLS // _LANE_COUNT // variable_count,
        )
        batch_count = max(1, min(max_batch_count, size // _SAMPLES_PER_BATCH))
        literal_values = np.empty(2 * variable_count, np.uint64)
        rows = np.empty((_LANE_COUNT * batch_count, variable_count), np.uint8)
        accepted: list[np.ndarray] = []
        while sum(map(len, accepted)) < size:
            term_indices = self._sample_terms(batch_count, rng)
            scores = np.zeros(len(term_indices))
            yield _COST_PER_OPERATION * _score_samples(
                self.terms, rule, term_indices, rng_state, literal_values, scores, rows
            )
            accepted.append(rows[scores > 0, 1:].view(bool))
        return Particles(0.0, np.concatenate(accepted)[:size])

    def _sample_terms(self, batch_count: int, rng: np.random.Generator) -> Longs:
        points = rng.random(_LANE_COUNT * batch_count)
        return np.searchsorted(self.cumulative_probabilities[:-1], points, "right")

    @property
    def log_variance_to_mean_bound(self) -> float:
        return self.log_bound - math.log(_LANE_COUNT * self.batch_count)

    @property
    def failure_mode(self) -> object:
        return TermEstimator, self.engine


class TermSampling(UntunedMethod):
    """Sizes the replicates of `estimator` to the cost budget. Nothing is tuned."""

    best_status = "guaranteed"
    is_required_for_validation = False
    requires_cross_check = False
    budget_growth = 8.0

    def __init__(self, estimator: TermEstimator, prior_weight: float) -> None:
        self.estimator = estimator
        self.engine = estimator.engine
        self.prior_weight = prior_weight

    def create_estimator(self, cost_budget: float) -> Estimator:
        batch_count = math.ceil(cost_budget / _estimate_batch_cost(self.estimator.terms))
        return replace(self.estimator, batch_count=batch_count)


def create_methods(terms: Formula) -> list[TermSampling]:
    """Return the crude, Karp-Luby and coverage methods for `terms`."""
    log_probabilities = _compute_log_probabilities(terms)
    literal_indices, term_offsets = encode_literals(terms.literals), terms.clause_offsets
    term_log_probabilities = np.add.reduceat(log_probabilities.ravel()[literal_indices], term_offsets[:-1])
    if (np.diff(term_log_probabilities) > 1e-9).any():
        order = np.argsort(-term_log_probabilities, kind="stable")
        positions, term_offsets = select_row_items(term_offsets, order)
        term_log_probabilities = term_log_probabilities[order]
        literal_indices = literal_indices[positions]
    minor_literal_indices = 2 * np.arange(len(log_probabilities)) + log_probabilities.argmin(axis=1)
    arrays = _TermArrays(
        literal_indices.astype(np.uint32),
        term_offsets,
        np.exp(log_probabilities.min(axis=1)),
        minor_literal_indices.astype(np.uint32),
    )
    log_total = log_sum_exp(term_log_probabilities)
    cumulative_probabilities = np.cumsum(np.exp(term_log_probabilities - log_total))
    karp_luby = TermEstimator(arrays, cumulative_probabilities, log_total, "karp-luby", 1)
    crude = replace(karp_luby, engine="crude", log_bound=0.0)
    prefers_crude = log_total > 0  # The estimator whose scores have the smaller bound needs fewer samples.
    return [
        TermSampling(crude, 1.0 if prefers_crude else _LOW_PRIOR_WEIGHT),
        TermSampling(karp_luby, _LOW_PRIOR_WEIGHT if prefers_crude else 1.0),
        TermSampling(replace(karp_luby, engine="coverage"), _LOW_PRIOR_WEIGHT),
    ]


class AssignmentReconstructor(SolutionReconstructor):
    """Extends assignments of the variables in `terms` to all of `columns`."""

    def __init__(self, columns: OutputColumns, terms: Formula) -> None:
        self.columns = columns.names
        self._columns = columns
        self._terms = terms
        self._probabilities = np.exp(_compute_log_probabilities(terms)[:, 0])

    def reconstruct_solutions(
        self, component_rows: list[np.ndarray], size: int, rng: np.random.Generator
    ) -> Steps[np.ndarray]:
        yield _COST_PER_CELL * size * len(self._probabilities)
        if component_rows:
            rows = np.pad(component_rows[0], ((0, 0), (1, 0)))
        else:  # A term is empty, so every assignment is a model.
            rows = rng.random((size, len(self._probabilities))) < self._probabilities
        return self._columns.build_samples(rows, rng)

    def prove_constant_columns(self, solution: Flags, candidates: Flags) -> Steps[Flags]:
        """Prove a literal constant if it is in every term, or if its negation has probability 0."""
        yield _COST_PER_LITERAL * self._terms.literal_count
        occurrence_counts = np.bincount(
            encode_literals(self._terms.literals), minlength=2 * len(self._probabilities)
        )
        is_in_every_term = occurrence_counts == len(self._terms.clause_lengths)
        is_certain = _compute_log_probabilities(self._terms)[:, ::-1].ravel() == -math.inf
        return candidates & (is_in_every_term | is_certain)[2 * self._columns.labels + ~solution]


def _compute_log_probabilities(terms: Formula) -> FloatRows:
    """Return a row for each variable: the log probabilities that it is true and false."""
    log_probabilities = np.full((len(terms.variable_kinds), 2), -math.log(2))
    weighted_variables = [abs(literal) for literal in terms.weights]
    log_probabilities[weighted_variables] = terms.log_weights[weighted_variables]
    return log_probabilities


def _estimate_batch_cost(terms: _TermArrays) -> float:
    visited_count = min(len(terms.literal_indices), _OPERATIONS_PER_TERM * len(terms.term_offsets))
    return _COST_PER_OPERATION * (2 * len(terms.minor_probabilities) + visited_count + _OPERATIONS_PER_BATCH)


@helper
def _sample_bernoulli_word(probability: float, rng_state: Words) -> np.uint64:
    """Return 64 bits, each of which compares a uniform number with `probability`, one binary digit a step."""
    word = np.uint64(0)
    undecided = ~np.uint64(0)
    while undecided and probability > 0:
        digits = sample_word(rng_state)
        probability *= 2
        if probability >= 1:
            word |= undecided & ~digits
            undecided &= digits
            probability -= 1
        else:
            undecided &= ~digits
    return word


@kernel
def _score_samples(
    terms: _TermArrays,
    rule: int,
    term_indices: Longs,
    rng_state: Words,
    literal_values: Words,
    scores: Floats,
    rows: ByteRows,
) -> int:
    """Sample an assignment for each of `term_indices`, fill `scores`, and return the operation count.

    For `_COVERAGE` a score is the number of terms that hold. Unless `rows` is empty, it receives the
    assignments whose score is nonzero. `literal_values` is scratch space.
    """
    literal_indices, offsets = terms.literal_indices, terms.term_offsets
    variable_count = len(terms.minor_probabilities)
    one = np.uint64(1)
    operation_count = 0
    for first in range(0, len(term_indices), _LANE_COUNT):
        for variable in range(variable_count):
            word = _sample_bernoulli_word(terms.minor_probabilities[variable], rng_state)
            minor_literal = terms.minor_literal_indices[variable]
            literal_values[minor_literal] = word
            literal_values[minor_literal ^ one] = ~word
        if rule != _CRUDE:
            for lane in range(_LANE_COUNT):
                forced_term = term_indices[first + lane]
                for literal in literal_indices[offsets[forced_term] : offsets[forced_term + 1]]:
                    literal_values[literal] |= one << np.uint64(lane)
                    literal_values[literal ^ one] &= ~(one << np.uint64(lane))
        active_lanes = ~np.uint64(0)
        term = 0
        while active_lanes and term < len(offsets) - 1:
            satisfied_lanes = active_lanes
            offset, end = np.uint64(offsets[term]), np.uint64(offsets[term + 1])
            unchecked_end = min(end, offset + np.uint64(_UNCHECKED_LITERAL_COUNT))
            while offset < unchecked_end or (satisfied_lanes and offset < end):
                satisfied_lanes &= literal_values[literal_indices[offset]]
                offset += one
            if satisfied_lanes:
                if rule != _COVERAGE:
                    active_lanes &= ~satisfied_lanes
                for lane in range(_LANE_COUNT):
                    is_scored = rule != _KARP_LUBY or term_indices[first + lane] == term
                    scores[first + lane] += (satisfied_lanes >> np.uint64(lane)) & np.uint64(is_scored)
                operation_count += _OPERATIONS_PER_SATISFIED_TERM
            term += 1
        if len(rows):
            for lane in range(_LANE_COUNT):
                if scores[first + lane]:
                    for variable in range(variable_count):
                        rows[first + lane, variable] = literal_values[2 * variable] >> np.uint64(lane) & one
        visited_count = min(offsets[term], _OPERATIONS_PER_TERM * term)
        operation_count += 2 * variable_count + visited_count + _OPERATIONS_PER_BATCH
    return operation_count
