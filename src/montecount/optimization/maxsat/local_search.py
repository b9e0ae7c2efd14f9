"""Restart policies and schedules of the MaxSAT local searches."""

import itertools
import math
from functools import cached_property

import numpy as np

from montecount.optimization.maxcut.annealing import Annealer
from montecount.optimization.maxcut.graph import Reduction, WeightedGraph
from montecount.optimization.maxcut.search import CutSearch
from montecount.optimization.maxsat.flips import (
    BEST_COST,
    ClauseIndex,
    LocalSearchState,
    run_focused_steps,
    run_metropolis_sweeps,
    run_weighting_steps,
)
from montecount.optimization.maxsat.weighted import WeightedFormula
from montecount.optimization.problem import Candidate, SearchContext, SearchSteps

_OPERATIONS_PER_YIELD = 3_000_000  # An operation takes about 5 ns.
_MULTIPLIER_INCREMENTS = (1.0, 0.05, 3.0, 0.3)  # Of the soft multiplier, relative to a penalty increment.
_SHORT_RUN_OPERATIONS_PER_LITERAL = 100
_ANNEALING_SOFT_WEIGHTS = (30, 300, 3)  # The mean soft weight, relative to a penalty increment.
_HOT_TEMPERATURE = 0.6  # Relative to the 95th percentile of the soft weights.
_COLD_TEMPERATURE = 0.1  # Relative to the 5th percentile.
_MIN_OPERATIONS_PER_LITERAL = 5  # A step must cost more than the evaluation of the candidate that it yields.
_MIN_STALLED_STEPS = 4  # Before a restart of clause weighting. It increases by one per restart.
_REFERENCE_OCCURRENCE_COUNT = 16  # Soft occurrences per variable above which the temperature is scaled up.
# Each anneal has more sweeps than the previous one.
_INITIAL_SWEEP_COUNT = 30
_SWEEP_GROWTH_FACTOR = 1.5
_MAX_GROWTH_STEPS = 28


class LocalSearch:
    """The local searches of one formula, which share its clause index."""

    def __init__(self, formula: WeightedFormula, context: SearchContext) -> None:
        self._formula = formula
        self._context = context

    @cached_property
    def _clauses(self) -> ClauseIndex:
        return ClauseIndex.from_formula(self._formula.simplify_clauses())

    @cached_property
    def _operation_budget(self) -> int:
        """The operations between two yields."""
        return max(_OPERATIONS_PER_YIELD, _MIN_OPERATIONS_PER_LITERAL * self._formula.formula.literal_count)

    @cached_property
    def _multiplier_increments(self) -> list[float]:
        soft_weights = self._clauses.weights[~self._clauses.hard]
        return [
            increment / (soft_weights.mean() if len(soft_weights) else 1)
            for increment in _MULTIPLIER_INCREMENTS
        ]

    def _create_state(self, rng: np.random.Generator, randomize: bool) -> LocalSearchState:
        best_point = self._context.best_point
        variable_count = self._formula.formula.variable_count
        return LocalSearchState.from_assignment(
            self._clauses,
            rng.random(variable_count) < 0.5 if randomize or best_point is None else best_point,
            rng,
        )

    def run_clause_weighting(self, rng: np.random.Generator) -> SearchSteps:
        """Run clause weighting, restarting when it stalls: alternately from the best and a random point."""
        for attempt in itertools.count():
            state = self._create_state(rng, randomize=attempt % 2 == 1)
            increment = self._multiplier_increments[attempt // 2 % len(_MULTIPLIER_INCREMENTS)]
            stalled_count = 0
            while stalled_count < _MIN_STALLED_STEPS + attempt:
                best_cost = state.counters[BEST_COST]
                run_weighting_steps(self._clauses, state, increment, self._operation_budget)
                stalled_count = 0 if state.counters[BEST_COST] < best_cost else stalled_count + 1
                yield None if stalled_count else Candidate(state.best_values, "weighting")

    def run_short_restarts(self, rng: np.random.Generator) -> SearchSteps:
        """Run short searches from random points.

        In a long search, accumulated penalties make tightly constrained solutions hard to reach.
        """
        best_cost = math.inf
        for increment in itertools.cycle(self._multiplier_increments):
            state = self._create_state(rng, randomize=True)
            run_weighting_steps(
                self._clauses,
                state,
                increment,
                min(_SHORT_RUN_OPERATIONS_PER_LITERAL * len(self._clauses.variables), self._operation_budget),
            )
            yield Candidate(state.best_values, "weighting") if state.counters[BEST_COST] < best_cost else None
            best_cost = min(best_cost, state.counters[BEST_COST])

    def run_annealing(self, rng: np.random.Generator) -> SearchSteps:
        """Run anneals of increasing length."""
        clauses = self._clauses
        soft_weights = clauses.weights[~clauses.hard]
        if not len(soft_weights):
            return
        low_weight = np.quantile(soft_weights, 0.05)
        mean_weight = float(soft_weights.mean())
        high_weight = np.quantile(soft_weights, 0.95)
        # The gain of a variable in many soft clauses is a random sum, so it scales with the square root.
        mean_occurrences = np.diff(clauses.clause_offsets)[~clauses.hard].sum() / len(clauses.soft_variables)
        gain_scale = max(1, mean_occurrences / _REFERENCE_OCCURRENCE_COUNT) ** 0.5
        sweeps_per_yield = 1 + 2 * self._operation_budget // (
            len(clauses.variables) + len(clauses.occurrence_offsets)
        )
        for attempt in itertools.count():
            state = self._create_state(rng, randomize=attempt % 2 == 0 or not clauses.hard.any())
            state.soft_multiplier[0] = (
                _ANNEALING_SOFT_WEIGHTS[attempt % len(_ANNEALING_SOFT_WEIGHTS)] / mean_weight
            )
            sweep_count = int(_INITIAL_SWEEP_COUNT * _SWEEP_GROWTH_FACTOR ** min(attempt, _MAX_GROWTH_STEPS))
            temperatures = state.soft_multiplier[0] * np.geomspace(
                _HOT_TEMPERATURE * high_weight * gain_scale, _COLD_TEMPERATURE * low_weight, sweep_count
            )
            for offset in range(0, sweep_count, sweeps_per_yield):
                best_cost = state.counters[BEST_COST]
                run_metropolis_sweeps(clauses, state, temperatures[offset : offset + sweeps_per_yield])
                yield (
                    Candidate(state.best_values, "anneal") if state.counters[BEST_COST] < best_cost else None
                )

    def run_cut_search(self, rng: np.random.Generator) -> SearchSteps:
        """Solve soft clauses of at most two literals as max-cut: satisfied weight is affine in cut weight.

        A variable is true if the cut separates it from the reference vertex 0. In the triangle on that
        vertex and a clause's literals, two edges are cut if the clause is satisfied, and none otherwise.
        """
        simplified = self._formula.simplify_clauses()
        clause_offsets = simplified.formula.clause_offsets
        literals = simplified.formula.literals
        vertex_count = simplified.formula.variable_count + 1
        a, b = literals[clause_offsets[:-1]], literals[clause_offsets[1:] - 1]
        reference_vertices = np.zeros(len(simplified.weights), int)
        endpoints = np.sort(
            np.abs([np.concatenate([a, b, a]), np.concatenate([reference_vertices, reference_vertices, b])]),
            axis=0,
        )
        signs = np.concatenate([np.sign(a), np.sign(b), np.sign(a) * np.sign(b) * (a != b)])
        keys, edge_indices = np.unique(endpoints[0] * vertex_count + endpoints[1], return_inverse=True)
        weights = np.bincount(edge_indices, signs * np.tile(simplified.weights.astype(float), 3))
        tails, heads = np.array(np.divmod(keys[weights != 0], vertex_count), np.int32)
        reduction = Reduction.from_graph(WeightedGraph(vertex_count, tails, heads, weights[weights != 0]))
        if not reduction.core.vertex_count:
            sides = reduction.extend_cut(np.zeros(0, bool))
            yield Candidate(sides[1:] != sides[0], "reduce")
            return
        for candidate in CutSearch(reduction, Annealer(reduction.core), self._context, rng).run_search():
            point = None if candidate is None else candidate.point
            yield None if point is None else Candidate(point[1:] != point[0], "anneal")

    def run_focused_walk(self, rng: np.random.Generator) -> SearchSteps:
        """Run a focused random walk until all hard clauses are satisfied."""
        state = self._create_state(rng, randomize=True)
        while state.violated_hard.items[0]:
            run_focused_steps(self._clauses, state, _OPERATIONS_PER_YIELD)
            yield None
        yield Candidate(state.values, "walk")
