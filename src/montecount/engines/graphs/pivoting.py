"""Cliques by pivoting (after Jain and Seshadhri, 2020), which counts those of a near-clique in bulk.

A candidate that is adjacent to all others becomes a *pivot*, which a clique may include or not. Otherwise the
search branches on the candidate of lowest degree. With no candidates, a binomial counts the pivots' subsets.
"""

import math
from collections.abc import Callable

import numpy as np

from montecount.core.exact_number import ExactNumber
from montecount.core.job import Steps
from montecount.core.method import ExactCount, Incomplete, Method, PilotContext, PilotResult
from montecount.engines.beam.model import SequentialModel, Transitions
from montecount.engines.graphs.neighborhoods import Neighborhoods
from montecount.jit.decorators import helper, kernel
from montecount.numerics.arrays import ByteRows, FloatRows, Floats, IntRows, Ints, Longs, WordRows, Words
from montecount.numerics.bits import count_set_bits, find_lowest_bit

# The int32 fields of a state's header. The bitset of candidates follows.
_ROOT, _PIVOT_COUNT, _REMAINING_COUNT, _BRANCH_VERTEX = range(4)
_HEADER_WORDS = 2
_DEGREE_BOUND = 1 << 12  # Above any root's degree.
_BATCH_SIZE = 4096  # States.
_LOG_FUGACITIES = np.linspace(-6, 6, 24)
_BATCH_COST = 1e-4  # Seconds of overhead per batch.
_STATE_COST = 5e-8  # Seconds per state.
_CANDIDATE_COST = 6e-9  # Seconds per candidate of a state.


class PivotingModel(SequentialModel):
    """The log twist sums Bethe terms for the polynomial that counts the candidates' cliques by size.

    The coefficient of x^k, for k remaining vertices, is approximated by the minimum of that polynomial over
    x^k on a grid of fugacities x.
    """

    has_early_twists = True
    initial_coefficients = (0.0,) * 5

    def __init__(self, get_neighborhoods: Callable[[], Neighborhoods], size: int) -> None:
        self._neighborhoods = neighborhoods = get_neighborhoods()
        self.step_count = int(neighborhoods.degrees.max()) + 1
        self.state_bytes = 8 * (_HEADER_WORDS + neighborhoods.word_count)
        self._bethe_terms = _compute_bethe_terms(self.step_count)
        roots = np.flatnonzero(neighborhoods.degrees >= size - 1)
        self._root_states = np.zeros((len(roots), self.state_bytes), np.uint8)
        headers = self._root_states.view(np.int32)
        headers[:, _ROOT] = roots
        headers[:, _REMAINING_COUNT] = size - 1
        self._root_states.view(np.uint64)[:, _HEADER_WORDS:] = neighborhoods.build_candidate_masks(roots)
        indices = np.arange(len(roots), dtype=np.int32)
        self._root_transitions = Transitions(
            np.zeros_like(indices), indices, np.zeros(len(roots)), np.zeros(len(roots))
        )
        self._simplify_states(self._root_states, self._root_transitions)
        mean_degree = float(neighborhoods.degrees[roots].sum() / max(1, len(roots)))
        self._state_cost = _STATE_COST + _CANDIDATE_COST / 2 * mean_degree

    @property
    def state_cost(self) -> float:
        return self._state_cost

    def list_transitions(self, step: int, states: ByteRows, log_twists: Floats) -> Transitions:
        if step:
            return super().list_transitions(step, states, log_twists)
        return Transitions(*map(np.copy, self._root_transitions))

    def apply_transitions(self, step: int, states: ByteRows, transitions: Transitions) -> None:
        if step:
            offsets, masks = self._neighborhoods.offsets, self._neighborhoods.adjacency_masks
            _apply_branches(
                states.view(np.int32), states.view(np.uint64), transitions.choices, offsets, masks
            )
            self._simplify_states(states, transitions)
        else:
            states[:] = self._root_states[transitions.choices]

    def _simplify_states(self, states: ByteRows, transitions: Transitions) -> None:
        offsets, masks = self._neighborhoods.offsets, self._neighborhoods.adjacency_masks
        scratch = np.empty(_DEGREE_BOUND, np.int32), np.empty(len(_LOG_FUGACITIES))
        views = states.view(np.int32), states.view(np.uint64)
        _evaluate_states(*views, offsets, masks, self._bethe_terms, *scratch, transitions)

    def compute_exact_weights(self, step: int, transitions: Transitions) -> np.ndarray | int:
        if not (transitions.log_twists == math.inf).any():
            return 1
        codes, indices = np.unique(transitions.choices, return_inverse=True)
        return np.array(list(map(_decode_count, codes.tolist())), object)[indices]

    def count_solutions(self, transitions: Transitions) -> int:
        """Return the number of cliques that the complete `transitions` represent."""
        codes, multiplicities = np.unique(
            transitions.choices[transitions.log_twists == math.inf], return_counts=True
        )
        return sum(
            _decode_count(code) * multiplicity
            for code, multiplicity in zip(codes.tolist(), multiplicities.tolist(), strict=True)
        )

    def compute_features(self, step: int, states: ByteRows, log_twists: Floats) -> FloatRows:
        candidate_counts = _count_candidates(states)
        pivot_counts, remaining_counts = states.view(np.int32)[:, _PIVOT_COUNT:_BRANCH_VERTEX].T
        return np.column_stack(
            [log_twists, candidate_counts, np.log(candidate_counts), pivot_counts, remaining_counts]
        )


def _count_candidates(states: ByteRows) -> np.ndarray:
    return np.bitwise_count(states.view(np.uint64)[:, _HEADER_WORDS:]).sum(axis=1)


def _compute_bethe_terms(degree_bound: int) -> FloatRows:
    """Return, by degree and fugacity, a vertex's term in a regular tree's log independence polynomial."""
    degrees = np.arange(degree_bound)[:, None]
    fugacities = np.exp(_LOG_FUGACITIES)
    # The probability that a vertex is occupied when one neighbor is removed, found by bisection.
    occupancy = np.full((degree_bound, len(fugacities)), 0.5)
    for exponent in range(2, 24):
        occupancy += np.sign(fugacities * (1 - occupancy) ** degrees - occupancy) * 0.5**exponent
    return np.log1p(fugacities * (1 - occupancy) ** degrees) - degrees / 2 * np.log1p(-(occupancy**2))


def _decode_count(code: int) -> int:
    """Decode a complete transition's choice: a count or, if negative, the packed arguments of a binomial."""
    return code if code > 0 else math.comb(*divmod(-code, _DEGREE_BOUND))


class PivotCliqueCounter(Method):
    """Traverses the whole pivoting tree, depth first in batches. Each pilot run resumes the previous one."""

    engine = "enumerate"
    variant = "depth first"
    best_status = "exact"
    requires_cross_check = False
    is_required_for_validation = False
    prior_weight = 3.0
    first_cost_budget = 0.005
    budget_growth = 2.0

    def __init__(self, build_model: Callable[[], PivotingModel]) -> None:
        self.build_model = build_model

    def run_pilot(self, context: PilotContext, rng: np.random.Generator) -> Steps[PilotResult]:
        """Continue the search. The warm-start state is the partial count and a stack of (step, states)."""
        model = self.build_model()
        budget = context.pilot_cost_budget
        total, stack = context.warm_start_state or (0, ((0, model.create_initial_states()),))
        while stack and budget > 0:
            (step, states), stack = stack[-1], stack[:-1]
            transitions = model.list_transitions(step, states, np.zeros(0))
            total += model.count_solutions(transitions)
            transitions = transitions.select_rows(np.isfinite(transitions.log_twists))
            states = states.take(transitions.parents, axis=0)
            cost = (
                _BATCH_COST
                + _STATE_COST * len(states)
                + _CANDIDATE_COST * int(_count_candidates(states).sum())
            )
            model.apply_transitions(step, states, transitions)
            total += model.count_solutions(transitions)
            states = states[np.isfinite(transitions.log_twists)]
            stack += tuple(
                (1, states[start : start + _BATCH_SIZE]) for start in range(0, len(states), _BATCH_SIZE)
            )
            budget -= cost
            yield cost
        return (
            Incomplete(warm_start_state=(total, stack))
            if stack
            else ExactCount(ExactNumber.from_rational(total))
        )


@helper
def _clear_bit(bits: Words, index: int) -> None:
    bits[index >> 6] &= ~(np.uint64(1) << np.uint64(index & 63))


@kernel
def _apply_branches(
    headers: IntRows, words: WordRows, choices: Ints, offsets: Longs, masks: WordRows
) -> None:
    """Add each state's branch vertex to the clique if its choice is 1, and discard the vertex otherwise."""
    for state in range(len(headers)):
        header, candidates = headers[state], words[state, _HEADER_WORDS:]
        _clear_bit(candidates, header[_BRANCH_VERTEX])
        if choices[state]:
            header[_REMAINING_COUNT] -= 1
            for word in range(len(candidates)):
                candidates[word] &= masks[offsets[header[_ROOT]] + header[_BRANCH_VERTEX], word]


@helper
def _reduce_candidates(header: Ints, candidates: Words, masks: WordRows, complement_degrees: Ints) -> int:
    """Remove candidates of too low a degree, promote pivots, and select the branch vertex.

    Return the number of remaining candidates, and write their numbers of non-neighbors.
    """
    candidate_count = 0
    for word in candidates:
        candidate_count += count_set_bits(word)
    while True:
        kept_count = max_complement_degree = 0
        previous_total = candidate_count + header[_PIVOT_COUNT]
        for word in range(len(candidates)):
            bits = candidates[word]
            while bits:
                vertex = 64 * word + find_lowest_bit(bits)
                bits &= bits - np.uint64(1)
                degree = 0
                for other_word in range(len(candidates)):
                    degree += count_set_bits(candidates[other_word] & masks[vertex, other_word])
                complement_degree = candidate_count - 1 - degree
                if complement_degree == 0 or degree + 1 + header[_PIVOT_COUNT] < header[_REMAINING_COUNT]:
                    _clear_bit(candidates, vertex)
                    header[_PIVOT_COUNT] += complement_degree == 0
                    candidate_count -= 1
                    continue
                complement_degrees[kept_count] = complement_degree
                kept_count += 1
                if complement_degree > max_complement_degree:
                    header[_BRANCH_VERTEX] = vertex
                    max_complement_degree = complement_degree
        if candidate_count + header[_PIVOT_COUNT] == previous_total or not candidate_count:
            return candidate_count


@kernel
def _evaluate_states(
    headers: IntRows,
    words: WordRows,
    offsets: Longs,
    masks: WordRows,
    bethe_terms: FloatRows,
    complement_degrees: Ints,
    log_bounds: Floats,
    transitions: Transitions,
) -> None:
    """Reduce each state and set its log twist. A state with a closed-form count gets that as its choice."""
    for state in range(len(headers)):
        header = headers[state]
        candidate_count = _reduce_candidates(
            header, words[state, _HEADER_WORDS:], masks[offsets[header[_ROOT]] :], complement_degrees
        )
        pivot_count, remaining_count = header[_PIVOT_COUNT], header[_REMAINING_COUNT]
        log_twist = math.inf
        if remaining_count == 2:
            degree_sum = (candidate_count + pivot_count) * (candidate_count + pivot_count - 1)
            for index in range(candidate_count):
                degree_sum -= complement_degrees[index]
            transitions.choices[state] = degree_sum // 2
            transitions.log_weights[state] = math.log(max(1, degree_sum // 2))
            if not degree_sum:
                log_twist = -math.inf
        elif candidate_count + pivot_count < remaining_count:
            log_twist = -math.inf
        elif not candidate_count:
            transitions.choices[state] = -(pivot_count * _DEGREE_BOUND + remaining_count)
            transitions.log_weights[state] = (
                math.lgamma(pivot_count + 1)
                - math.lgamma(remaining_count + 1)
                - math.lgamma(pivot_count - remaining_count + 1)
            )
        else:
            for point in range(len(log_bounds)):
                log_bounds[point] = (
                    pivot_count * bethe_terms[0, point] - remaining_count * _LOG_FUGACITIES[point]
                )
            for index in range(candidate_count):
                vertex_terms = bethe_terms[complement_degrees[index]]
                for point in range(len(log_bounds)):
                    log_bounds[point] += vertex_terms[point]
            for log_bound in log_bounds:
                log_twist = min(log_twist, log_bound)
        transitions.log_twists[state] = log_twist
