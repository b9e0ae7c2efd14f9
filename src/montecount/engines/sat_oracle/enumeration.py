"""Exact counting by model enumeration (AllSAT) with blocking clauses, for formulas with few models."""

import math
from dataclasses import dataclass
from fractions import Fraction
from functools import cached_property

import numpy as np

from montecount.core.exact_number import ExactNumber, compute_rational_log
from montecount.core.job import Resource, Steps
from montecount.core.method import Bounds, ExactCount, Method, PilotContext, PilotResult
from montecount.core.sampler import Particles, Sampler
from montecount.engines.sat_oracle.solver import SatSolver
from montecount.numerics.arrays import FloatRows, Floats
from montecount.numerics.logspace import log_sum_exp
from montecount.structures.formula import Formula

_MAX_MODEL_COUNT = 200_000
# Costs in seconds.
_INITIAL_BASE_BUDGET = 0.004
_INITIAL_BUDGET_PER_LITERAL = 2e-7
_WEIGHT_PRODUCT_COST = 2e-6  # Per model and weighted variable.
_SAMPLE_COST_PER_VALUE = 1e-9


@dataclass(frozen=True)
class _EnumerationState:
    blocking_signs: np.ndarray  # The signs of each model's blocking clause, one row per model.
    total_weight: int | Fraction


@dataclass(frozen=True, eq=False)
class _ModelListSampler(Sampler):
    """Samples exactly from a complete list of models."""

    rows: np.ndarray
    log_weights: FloatRows  # By column.

    def sample_particles(self, size: int, rng: np.random.Generator) -> Steps[Particles]:
        yield _SAMPLE_COST_PER_VALUE * self.rows.size
        log_count = log_sum_exp(self._model_log_weights)
        return Particles(
            log_count, rng.choice(self.rows, size, p=np.exp(self._model_log_weights - log_count))
        )

    @cached_property
    def _model_log_weights(self) -> Floats:
        is_weighted = self.log_weights.any(axis=1)
        return np.where(self.rows[:, is_weighted], *self.log_weights[is_weighted].T).sum(axis=1)


class ModelEnumerator(Method):
    """Enumerates the models over the support. An incomplete enumeration gives a lower bound."""

    engine = "list"
    best_status = "exact"
    resource = Resource.SOLVER_PROCESS
    is_required_for_validation = requires_cross_check = False
    prior_weight = 2.0
    budget_growth = 1.7  # Each pilot run continues from the models already found.

    def __init__(self, formula: Formula) -> None:
        self.formula = formula
        self.max_log_count = math.log(_MAX_MODEL_COUNT) + float(formula.log_weights.max(axis=1).sum())
        self.first_cost_budget = _INITIAL_BASE_BUDGET + _INITIAL_BUDGET_PER_LITERAL * formula.literal_count

    def run_pilot(self, context: PilotContext, rng: np.random.Generator) -> Steps[PilotResult]:
        formula = self.formula
        support = formula.sample_columns + 1 if context.is_sampling else formula.support
        state = context.warm_start_state or _EnumerationState(np.zeros((0, len(support)), np.int8), 0)
        solver = SatSolver(formula, "cadical195")
        total_weight = state.total_weight
        new_clauses = []
        if len(state.blocking_signs):  # Models are clustered, so the search resumes from the last one.
            solver.solve((-state.blocking_signs[-1] * support).tolist())
        for signs in state.blocking_signs:
            solver.add_clause((signs * support).tolist())
        budget = solver.cost + context.pilot_cost_budget
        support_indices = (support - 1).tolist()
        weighted_indices = [variable - 1 for variable in formula.weights if variable > 0]
        while (satisfiable := solver.solve_within_budget([], budget)) and solver.cost < budget:
            model = solver.get_model()
            total_weight += math.prod(formula.weights[model[index]] for index in weighted_indices)
            new_clauses.append([-model[index] for index in support_indices])
            solver.add_clause(new_clauses[-1])
        yield solver.cost + _WEIGHT_PRODUCT_COST * len(new_clauses) * len(weighted_indices)
        signs = np.sign(np.array(new_clauses, np.int64).reshape(len(new_clauses), len(support))).astype(
            np.int8
        )
        state = _EnumerationState(np.concatenate([state.blocking_signs, signs]), total_weight)
        if satisfiable is False:
            sampler = (
                _ModelListSampler(state.blocking_signs < 0, formula.log_weights[support])
                if context.is_sampling
                else None
            )
            return ExactCount(ExactNumber.from_rational(total_weight), sampler)
        next_cost = math.inf if len(state.blocking_signs) > _MAX_MODEL_COUNT else None
        note = f"listed {len(state.blocking_signs)} models"
        return Bounds(
            log_lower_bound=compute_rational_log(total_weight),
            warm_start_state=state,
            next_cost=next_cost,
            note=note,
        )
