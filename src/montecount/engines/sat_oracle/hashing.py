"""Counting one random cell: m random XORs over the support keep each model with probability 2^-m.

Each XOR has a distinct pivot variable and a random half of the non-pivot variables. Two models then share a
cell with probability at most 2^-m, so 2^m times a cell's count is unbiased, with a variance of at most 2^m
times the count (Stockmeyer, 1983; Chakraborty, Meel and Vardi, 2013).
"""

import math
from dataclasses import dataclass, replace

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
from montecount.engines.sat_oracle.solver import convert_models_to_rows
from montecount.engines.sat_oracle.xor_solver import XorSystem, create_xor_solver
from montecount.structures.formula import Formula

_TARGET_CELL_SIZE = 20  # Models.
# A pilot run accepts a number of XORs whose cell has a size in this range.
_MIN_CELL_SIZE = _TARGET_CELL_SIZE / 3
_MAX_CELL_SIZE = 4 * _TARGET_CELL_SIZE
_INITIAL_STRIDE = 4  # XORs, for a galloping search from a known lower bound.
_MAX_BRACKET_WIDTH = 2  # XORs.
_XOR_BACKOFF = 3  # XORs removed from a barely satisfiable cell, to approach the target size.
_COST_LIMIT_FACTOR = 30  # A replicate's cost limit, in multiples of its expected cost.
# The first pilot run's budget, in seconds.
_INITIAL_BASE_BUDGET = 0.01
_INITIAL_BUDGET_PER_LITERAL = 1e-6
_INITIAL_BUDGET_PER_SUPPORT_PAIR = 1e-7


@dataclass(frozen=True)
class _Cell:
    models: list[list[int]]
    log_weights: list[float]
    cost: float
    is_complete: bool


def _enumerate_cell(
    formula: Formula,
    xor_count: int,
    max_model_count: float,
    budget: float,
    rng: np.random.Generator,
    keep_models: bool = False,
) -> _Cell:
    """Enumerate up to `max_model_count` models of a random cell, within `budget`."""
    system = _sample_xors(formula, xor_count, rng)
    solver = create_xor_solver(formula, system)
    models: list[list[int]] = []
    log_weights: list[float] = []
    literal_logs = formula.log_weights
    blocking_indices = (system.free - 1).tolist()
    weighted_variables = [variable for variable in formula.weights if variable > 0]
    while len(log_weights) < max_model_count:
        if solver.cost > budget or (satisfiable := solver.solve_within_budget([], budget)) is None:
            return _Cell(models, log_weights, solver.cost, False)
        if not satisfiable:
            break
        model = solver.get_model()
        models.append(model[: formula.variable_count] if keep_models else [])
        log_weights.append(
            sum(literal_logs[variable, int(model[variable - 1] < 0)] for variable in weighted_variables)
        )
        solver.add_clause([-model[index] for index in blocking_indices])
    return _Cell(models, log_weights, solver.cost, True)


def _sample_xors(formula: Formula, xor_count: int, rng: np.random.Generator) -> XorSystem:
    pivots, free = np.split(rng.permutation(formula.support), [xor_count])
    matrix, parities = np.empty((xor_count, len(free)), bool), np.empty(xor_count, bool)
    for row in range(xor_count):
        matrix[row], parities[row] = rng.random(len(free)) < 0.5, rng.integers(2)
    return XorSystem(pivots, free, matrix, parities)


@dataclass(frozen=True, eq=False)
class HashEstimator(Estimator):
    """Estimates the count from one cell of `xor_count` random XORs."""

    formula: Formula
    xor_count: int
    budget: float

    def run_replicate(self, rng: np.random.Generator) -> Steps[float]:
        return self.compute_log_estimate((yield from self._sample_cell(rng, keep_models=False)))

    def sample_particles(self, size: int, rng: np.random.Generator) -> Steps[Particles]:
        cell = yield from self._sample_cell(rng, keep_models=True)
        log_weights = np.array(cell.log_weights) + self.xor_count * math.log(2)
        rows = convert_models_to_rows(self.formula, cell.models)
        return Particles.from_weighted_rows(log_weights, rows, min(size, len(rows)), rng)

    def _sample_cell(self, rng: np.random.Generator, keep_models: bool) -> Steps[_Cell]:
        cell = _enumerate_cell(self.formula, self.xor_count, math.inf, self.budget, rng, keep_models)
        yield cell.cost
        if not cell.is_complete:
            raise MethodAbortedError(
                f"enumerating a cell of {self.xor_count} XORs exceeded budget={self.budget:.3g}"
            )
        return cell

    def compute_log_estimate(self, cell: _Cell) -> float:
        return self.xor_count * math.log(2) + float(np.logaddexp.reduce([-math.inf, *cell.log_weights]))

    @property
    def log_variance_to_mean_bound(self) -> float | None:
        return None if self.formula.weights else self.xor_count * math.log(2)


@dataclass(frozen=True)
class _Bracket:
    """A cell of `lower` XORs was satisfiable, and a cell of `upper` XORs was not."""

    lower: int
    upper: int


class HashingMethod(Method):
    """Searches for the number of XORs that gives cells of about `_TARGET_CELL_SIZE` models."""

    engine = "hash"
    resource = Resource.SOLVER_PROCESS
    is_required_for_validation = False
    prior_weight = 1.0

    def __init__(self, formula: Formula) -> None:
        self.formula = formula
        self.best_status = "estimate" if formula.weights else "guaranteed"
        self.requires_cross_check = bool(formula.weights)
        self.first_cost_budget = (
            _INITIAL_BASE_BUDGET
            + _INITIAL_BUDGET_PER_LITERAL * formula.literal_count
            + _INITIAL_BUDGET_PER_SUPPORT_PAIR * len(formula.support) ** 2
        )

    def run_pilot(self, context: PilotContext, rng: np.random.Generator) -> Steps[PilotResult]:
        formula = self.formula
        budget = context.pilot_cost_budget
        bracket = context.warm_start_state or _Bracket(0, len(formula.support) + 1)
        log2_lower_bound = 0 if formula.weights else int(max(0, context.log_lower_bound) / math.log(2))
        stride = _INITIAL_STRIDE if log2_lower_bound > bracket.lower else bracket.upper
        bracket = _Bracket(max(bracket.lower, log2_lower_bound), max(bracket.upper, log2_lower_bound + 1))
        while bracket.upper - bracket.lower > _MAX_BRACKET_WIDTH:
            xor_count = min(bracket.lower + stride, (bracket.lower + bracket.upper) // 2)
            cell = _enumerate_cell(formula, xor_count, 1, budget, rng)
            yield cell.cost
            if not cell.is_complete:
                return Incomplete(warm_start_state=bracket, note="the solver's calls take too long")
            bracket = (
                replace(bracket, lower=xor_count) if cell.log_weights else replace(bracket, upper=xor_count)
            )
            budget -= cell.cost
            stride *= 2
        xor_count = max(0, bracket.lower - _XOR_BACKOFF)
        while True:
            cell = _enumerate_cell(formula, xor_count, _MAX_CELL_SIZE, budget, rng)
            yield cell.cost
            budget -= cell.cost
            cell_size = len(cell.log_weights)
            if not cell.is_complete:
                bracket = _Bracket(xor_count + _XOR_BACKOFF, xor_count + _XOR_BACKOFF + 1)
                return Incomplete(warm_start_state=bracket, note="the solver's calls take too long")
            if cell_size < _MAX_CELL_SIZE and (cell_size >= _MIN_CELL_SIZE or not xor_count):
                break
            xor_count = min(
                max(0, xor_count + round(math.log2((cell_size + 1) / _TARGET_CELL_SIZE))),
                len(formula.support),
            )
        estimator = HashEstimator(formula, xor_count, _COST_LIMIT_FACTOR * cell.cost)
        forecast = None if formula.weights else (estimator.compute_log_estimate(cell), cell.cost)
        return TunedEstimator(estimator, forecast=forecast, next_cost=math.inf)
