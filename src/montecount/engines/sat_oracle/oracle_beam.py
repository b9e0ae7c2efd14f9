"""A beam search over the support in which a SAT solver prunes unsatisfiable children, so none fails later.

Each state carries a model, which proves one child satisfiable without a call. The core of an unsatisfiable
call is reused for the other states of its level. This is stochastic enumeration (Rubinstein, 2013) with
optimal resampling.
"""

import copy
import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from montecount.core.job import Resource, Steps
from montecount.core.method import (
    Estimator,
    Incomplete,
    Method,
    MethodAbortedError,
    PilotContext,
    PilotResult,
    TunedEstimator,
)
from montecount.core.sampler import Particles
from montecount.engines.sat_oracle.solver import SatSolver, convert_models_to_rows
from montecount.numerics.arrays import FloatRows, Floats
from montecount.numerics.optimal_resampling import STRATUM_COUNT, resample_optimal
from montecount.structures.formula import Formula

_MIN_BEAM_WIDTH = 4  # States.
_COST_LIMIT_FACTOR = 20  # A replicate's cost limit, in multiples of its expected cost.
_CALIBRATION_BUDGET_FACTOR = 2  # The budget of the pass that measures costs, in replicate budgets.
_MAX_ROWS_PER_STATE = 4  # In the particles of a replicate.
# The first pilot run's budget, in seconds.
_INITIAL_BASE_BUDGET = 0.01
_INITIAL_BUDGET_PER_LITERAL = 3e-7
_CALL_COST_PER_VARIABLE = 2e-8


class _State(NamedTuple):
    decisions: list[int]  # Only literals whose negation was satisfiable too. They imply the others.
    model: list[int]
    log_weight: float
    log_bias: float = 0.0  # Added to `log_weight` for the state's priority.


@dataclass(frozen=True, eq=False)
class OracleEstimator(Estimator):
    """One beam pass of `width` states over the variables in `order`."""

    formula: Formula
    order: list[int]
    width: int
    budget: float
    literal_biases: FloatRows | None = None  # Indexed like `Formula.log_weights`.

    def run_replicate(self, rng: np.random.Generator) -> Steps[float]:
        return (yield from self.sample_particles(1, rng)).log_count

    def sample_particles(self, size: int, rng: np.random.Generator) -> Steps[Particles]:
        solver = SatSolver(self.formula)
        states = self.run_beam_pass(solver, rng)
        yield solver.cost
        if states is None:
            raise MethodAbortedError(f"the SAT calls of a beam pass exceeded budget={self.budget:.3g}")
        log_weights = np.array([state.log_weight for state in states])
        row_count = min(size, _MAX_ROWS_PER_STATE * self.width)
        log_count, indices = Particles.from_weighted_rows(log_weights, np.arange(len(states)), row_count, rng)
        return Particles(
            log_count, convert_models_to_rows(self.formula, [states[index].model for index in indices])
        )

    @property
    def failure_mode(self) -> object:
        return OracleEstimator, self.order

    def run_beam_pass(self, solver: SatSolver, rng: np.random.Generator) -> list[_State] | None:
        """Return the final states, or None if `budget` is exceeded."""
        if not (satisfiable := solver.solve_within_budget([], self.budget)):
            return None if satisfiable is None else []
        log_weights = self.formula.log_weights.tolist()
        biases = (
            np.zeros((len(log_weights), 2)) if self.literal_biases is None else self.literal_biases
        ).tolist()
        states = [_State([], solver.get_model(), 0.0)]
        for variable in self.order:
            children = []
            cores: list[list[int]] = []
            for decisions, model, log_weight, log_bias in states:
                literal = model[variable - 1]
                can_flip: bool | None = False
                if not any(all(model[abs(member) - 1] == member for member in core) for core in cores):
                    if (can_flip := solver.solve_within_budget([*decisions, -literal], self.budget)) is None:
                        return None
                    if not can_flip:
                        core = solver.solver.get_core() or []
                        cores.append([literal, *(member for member in core if member != -literal)])
                if can_flip:
                    flipped_log_weight = log_weight + log_weights[variable][literal > 0]
                    flipped_bias = log_bias + biases[variable][literal > 0]
                    children.append(
                        _State([*decisions, -literal], solver.get_model(), flipped_log_weight, flipped_bias)
                    )
                    log_bias += biases[variable][literal < 0]
                retained_log_weight = log_weight + log_weights[variable][literal < 0]
                children.append(
                    _State(
                        [*decisions, literal] if can_flip else decisions, model, retained_log_weight, log_bias
                    )
                )
            states = self._resample_states(children, rng)
            if solver.cost > self.budget:
                return None
        defined_variables = {abs(literal) for literal in self.formula.weights}.difference(self.order)
        for index, state in enumerate(states):
            defined_log_weight = sum(
                log_weights[variable][state.model[variable - 1] < 0] for variable in defined_variables
            )
            states[index] = state._replace(log_weight=state.log_weight + defined_log_weight)
        return states

    def _resample_states(self, states: list[_State], rng: np.random.Generator) -> list[_State]:
        """Reduce `states` to `width` by optimal resampling, which preserves each expected weight."""
        if len(states) <= self.width:
            return states
        probabilities = np.array([state.log_weight + state.log_bias for state in states])
        resample_optimal(
            probabilities,
            np.zeros(len(states), np.uint8),
            len(states),
            self.width,
            rng.random(),
            np.empty(STRATUM_COUNT),
        )
        return [
            state._replace(log_weight=state.log_weight - math.log(probability))
            for state, probability in zip(states, probabilities.tolist(), strict=True)
            if probability
        ]


class OracleBeam(Method):
    """Chooses the beam width that fits the replicate budget."""

    engine = "oracle"
    resource = Resource.SOLVER_PROCESS
    is_required_for_validation = False
    prior_weight = 0.5

    def __init__(self, formula: Formula, variant: str, order: np.ndarray) -> None:
        self.formula = formula
        self.variant = variant
        self.order = order.tolist()
        self.first_cost_budget = (
            _INITIAL_BASE_BUDGET
            + _INITIAL_BUDGET_PER_LITERAL * formula.literal_count
            + _MIN_BEAM_WIDTH * len(order) * _CALL_COST_PER_VARIABLE * formula.variable_count
        )
        self._literal_biases: FloatRows | None = None

    def start_from(self, probabilities: Floats) -> OracleBeam:
        """Return this method with a beam that favors assignments likely under `probabilities`."""
        method = copy.copy(self)
        method._literal_biases = self.formula.compute_literal_biases(probabilities)
        return method

    def run_pilot(self, context: PilotContext, rng: np.random.Generator) -> Steps[PilotResult]:
        """Return an estimator. The warm start is the cost per unit of beam width."""
        cost_per_state = context.warm_start_state
        if cost_per_state is None:
            solver = SatSolver(self.formula)
            budget = _CALIBRATION_BUDGET_FACTOR * context.replicate_cost_budget
            states = OracleEstimator(self.formula, self.order, _MIN_BEAM_WIDTH, budget).run_beam_pass(
                solver, rng
            )
            yield solver.cost
            if states is None:
                return Incomplete(note="the solver's calls take too long")
            cost_per_state = solver.cost / _MIN_BEAM_WIDTH
        yield 0.0
        width = max(_MIN_BEAM_WIDTH, int(context.replicate_cost_budget / cost_per_state))
        estimator = OracleEstimator(
            self.formula, self.order, width, _COST_LIMIT_FACTOR * width * cost_per_state, self._literal_biases
        )
        return TunedEstimator(estimator, warm_start_state=cost_per_state)
