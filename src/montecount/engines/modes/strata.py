"""Stratified estimation: one run of an engine for each mode, started inside it, and one for the remainder.

Each run is unbiased for the whole count, so its estimate times the fraction of its particles in a stratum is
unbiased for that stratum. The strata partition the models, so those products add up to the count.
"""

import math
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Protocol, runtime_checkable

import numpy as np

from montecount.core.job import Steps
from montecount.core.method import Estimator, ExactCount, Method, PilotContext, PilotResult, TunedEstimator
from montecount.core.mode_search import Stratification
from montecount.core.sampler import Particles
from montecount.engines.modes.partition import REMAINDER, Mode, classify_rows
from montecount.numerics.arrays import Floats
from montecount.numerics.logspace import log_sum_exp
from montecount.structures.formula import Formula

ROW_COUNT = 256  # Particles of a replicate. They add little variance unless a run straddles two strata.

_MIN_BUDGET_FRACTION = 0.15  # For a light stratum, whose mass may have been underestimated.
_START_CLIP = 1e-3  # Keeps every model within reach of a mode's run.
_PRIOR_CLIP = 1e-9


@runtime_checkable
class SupportsStart(Protocol):
    """A method whose estimators give particles, and can be steered into a mode."""

    def start_from(self, probabilities: Floats) -> Method:
        """Return the method, started from each variable's probability to be true. It stays unbiased."""


def compute_prior(formula: Formula) -> Floats:
    """Return each variable's probability to be true if there were no clauses."""
    return np.clip(np.exp(formula.log_priors[:, 0]), _PRIOR_CLIP, 1 - _PRIOR_CLIP)


def start_in_mode(
    method: SupportsStart, formula: Formula, mode: Mode, flip_probability: float = 0.0
) -> Method:
    """Return `method`, started from the marginals of `mode`, kept `flip_probability` away from 0 and 1."""
    probabilities, margin = compute_prior(formula), max(flip_probability, _START_CLIP)
    probabilities[formula.sample_columns[mode.columns] + 1] = np.clip(
        mode.samples.marginals[mode.columns], margin, 1 - margin
    )
    return method.start_from(probabilities)


@dataclass(frozen=True, eq=False)
class Strata(Stratification):
    formula: Formula
    modes: list[Mode]
    log_remainder_mass: float

    @property
    def has_diffuse_mode(self) -> bool:
        return any(mode.is_diffuse for mode in self.modes)

    def wrap_method(self, method: Method) -> Method | None:
        base = unwrap_method(method)
        return StratifiedMethod(base, self) if isinstance(base, SupportsStart) else None


@dataclass(frozen=True, eq=False)
class StratifiedEstimator(Estimator):
    estimators: list[Estimator]  # By stratum.
    modes: list[Mode]
    column_count: int  # A beam's rows may end in variables of its own.

    def run_replicate(self, rng: np.random.Generator) -> Steps[float]:
        return (yield from self.sample_particles(1, rng)).log_count

    def sample_particles(self, size: int, rng: np.random.Generator) -> Steps[Particles]:
        log_weights, kept_rows = [np.zeros(0)], [np.zeros((0, self.column_count), bool)]
        for stratum, estimator in enumerate(self.estimators):
            log_count, rows = yield from estimator.sample_particles(max(size, ROW_COUNT), rng)
            if log_count > -math.inf:
                kept_rows.append(rows[classify_rows(self.modes, rows) == stratum, : self.column_count])
                log_weights.append(np.full(len(kept_rows[-1]), log_count - math.log(len(rows))))
                yield sum(2e-5 + 2e-9 * len(rows) * len(mode.columns) for mode in self.modes)
        return Particles.from_weighted_rows(np.concatenate(log_weights), np.concatenate(kept_rows), size, rng)

    @property
    def representative(self) -> Estimator:
        return self.estimators[0]


class _StratumStates(NamedTuple):
    warm_starts: list[Any]


class StratifiedMethod(Method):
    """Runs the pilots of `base` on each stratum."""

    def __init__(self, base: Method, strata: Strata) -> None:
        self.base, self._strata = base, strata
        self.engine, self.variant, self.best_status = base.engine, base.variant, base.best_status
        self.resource, self.is_required_for_validation = base.resource, base.is_required_for_validation
        self.prior_weight, self.first_cost_budget, self.budget_growth = (
            base.prior_weight,
            base.first_cost_budget,
            base.budget_growth,
        )

    def run_pilot(self, context: PilotContext, rng: np.random.Generator) -> Steps[PilotResult]:
        assert isinstance(self.base, SupportsStart)
        formula, modes = self._strata.formula, self._strata.modes
        methods = [self.base, *(start_in_mode(self.base, formula, mode) for mode in modes)]
        # The first pilot after stratification inherits the warm start of `base`. Modes are only ever
        # appended.
        warm_starts = (
            context.warm_start_state.warm_starts
            if isinstance(context.warm_start_state, _StratumStates)
            else [context.warm_start_state]
        )
        warm_starts = warm_starts + [None] * (len(methods) - len(warm_starts))
        log_masses = np.array([self._strata.log_remainder_mass, *(mode.log_mass for mode in modes)])
        fractions = np.maximum(np.exp(log_masses - log_sum_exp(log_masses)), _MIN_BUDGET_FRACTION)
        estimators = []
        for stratum, method in enumerate(methods):
            budget = context.replicate_cost_budget * float(fractions[stratum])
            # Only the remainder can hide further modes.
            searches_missed_modes = context.search_missed_modes and stratum == REMAINDER
            stratum_context = replace(
                context,
                replicate_cost_budget=budget,
                warm_start_state=warm_starts[stratum],
                log_lower_bound=-math.inf,
                search_missed_modes=searches_missed_modes,
            )
            result = yield from method.run_pilot(stratum_context, rng)
            if isinstance(result, ExactCount):
                return result
            warm_starts[stratum] = result.warm_start_state
            if not isinstance(result, TunedEstimator):
                return replace(result, warm_start_state=_StratumStates(warm_starts))
            estimators.append(result.estimator)
        estimator = StratifiedEstimator(estimators, modes, len(formula.sample_columns))
        return TunedEstimator(estimator, warm_start_state=_StratumStates(warm_starts))


def unwrap_method(method: Method) -> Method:
    return method.base if isinstance(method, StratifiedMethod) else method
