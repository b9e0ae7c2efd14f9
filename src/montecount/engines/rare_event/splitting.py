"""Sequential Monte Carlo along a schedule of densities h(x)·f_t(S(x)), sampled by Metropolis chains.

Here h is the nominal density and S is the score. Multilevel splitting takes f_t = 1{S ≥ γ_t}. MinxEnt takes
f_t = e^(λ_t·S), up to the λ at which the mean of S is the level. Both end with the indicator of the level.
A pilot run chooses the schedule and the step sizes. With those frozen, the product of the mean incremental
weights is unbiased.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from montecount.core.job import Resource, Steps
from montecount.core.method import Estimator, Method, PilotContext, PilotResult, TunedEstimator
from montecount.core.plan import RareEventParameters
from montecount.engines.rare_event.cross_entropy import normalize_log_weights, solve_tilt
from montecount.engines.rare_event.distributions import Bernoulli
from montecount.engines.rare_event.model import RareEventModel
from montecount.numerics.arrays import Floats
from montecount.numerics.bisection import find_threshold
from montecount.numerics.resampling import resample_parents

_DEFAULT_SURVIVAL_FRACTION = 0.25  # ρ: the fraction of the chains that survives a level of splitting.
_MAX_STAGE_COUNT = 2000
_MAX_STALLED_ITERATIONS = 6  # Consecutive rounds of moves that leave all scores equal.
_MIN_CHAIN_COUNT = 200
_MAX_POPULATION_CELLS = 1 << 22  # Chains times coordinates.
_INITIAL_MOVE_COUNT = 200  # The assumed total over a schedule, until a pilot run has measured it.

_TARGET_ACCEPTANCE_RATE = 0.35
_INITIAL_STEP_SIZE = 0.5
_MIN_CONTINUOUS_STEP_SIZE = 1e-6
_MAX_MOVES_PER_STAGE = 150
_CONSTANT_SCORE_MOVES_PER_COORDINATE = 0.25  # Used where equal scores leave the correlation undefined.

# A stage's moves end below this correlation of the scores, which falls as a power of the cost budget.
_INITIAL_MAX_CORRELATION = 0.6
_CORRELATION_BUDGET_EXPONENT = -0.15
_MINXENT_CORRELATION_EXPONENT = 3  # Chains that lag behind λ give weights of high variance.

# Limits on one increment of MinxEnt's λ.
_MAX_MEDIAN_LOG_WEIGHT_GAP = 9  # Between the best chain and the median of the others, in natural-log units.
_MAX_WEIGHT_SECOND_MOMENT = 1.5  # The chain count divided by the effective sample size.
_MAX_TILT_OVERSHOOT = 1.2  # Relative to the increment at which the mean score is the level.

# The cost of one move, in nominal seconds.
_MOVE_OVERHEAD_COST = 6e-5
_CHAIN_OVERHEAD_COORDINATES = 20  # The fixed cost for each chain, expressed in coordinates.
_COORDINATE_COST = 2.5e-8
_BERNOULLI_COORDINATE_COST = 3e-9  # A discrete move redraws only a few coordinates.


class _Stage(NamedTuple):
    """The factor 1{S ≥ threshold}·e^(tilt·S), and the moves to make under it."""

    threshold: float
    tilt: float
    step_size: float = 1.0
    move_count: int = 0

    def compute_log_factors(self, scores: Floats) -> Floats:
        return np.where(scores >= self.threshold, self.tilt * scores, -math.inf)


_NOMINAL_STAGE = _Stage(-math.inf, 0.0)


class _Population:
    """The states and scores of Metropolis chains that share one target density."""

    def __init__(self, model: RareEventModel, chain_count: int, rng: np.random.Generator) -> None:
        self.model = model
        self.rng = rng
        self.stage = _NOMINAL_STAGE
        self.points = model.distribution.draw(chain_count, rng)
        self.scores = model.compute_scores(self.points)
        self.step_size = _INITIAL_STEP_SIZE
        is_continuous = self.points.dtype.kind == "f"
        self.min_step_size = _MIN_CONTINUOUS_STEP_SIZE if is_continuous else 0.5 / model.distribution.size

    def advance_stage(self, stage: _Stage) -> float:
        """Resample for `stage`, and return the log ratio of its normalizing constant to the previous one."""
        log_weights = stage.compute_log_factors(self.scores) - self.stage.compute_log_factors(self.scores)
        parents, log_ratio = resample_parents(log_weights, self.rng)
        if parents is not None:
            self.points, self.scores = self.points[parents], self.scores[parents]
            self.stage = stage
        return log_ratio

    def run_metropolis_step(self, step_size: float) -> float:
        """Propose one move for every chain, and return the acceptance rate."""
        indices, proposed_values = self.model.distribution.move(self.points, step_size, self.rng)
        previous_values = self.points[indices].copy()
        self.points[indices] = proposed_values
        scores = self.model.compute_scores(self.points)
        is_accepted = scores >= self.stage.threshold
        if self.stage.tilt:
            log_weight_losses = self.stage.tilt * (self.scores - scores)
            is_accepted &= log_weight_losses <= self.rng.standard_exponential(len(scores))
        self.points[indices] = np.where(is_accepted[:, None], proposed_values, previous_values)
        self.scores = np.where(is_accepted, scores, self.scores)
        return float(is_accepted.mean())

    def decorrelate_scores(self, max_correlation: float) -> Steps[int]:
        """Move until the scores' autocorrelation is below `max_correlation`, and return the move count.

        The step size adapts after every move.
        """
        initial = self.scores - self.scores.mean()
        constant_score_move_count = self.points.shape[1] * _CONSTANT_SCORE_MOVES_PER_COORDINATE
        for move_count in range(1, _MAX_MOVES_PER_STAGE + 1):
            acceptance_rate = self.run_metropolis_step(self.step_size)
            step_size = self.step_size * math.exp(acceptance_rate - _TARGET_ACCEPTANCE_RATE)
            self.step_size = float(np.clip(step_size, self.min_step_size, 1))
            yield self.move_cost
            if initial.any():
                current = self.scores - self.scores.mean()
                norm_product = math.sqrt((initial @ initial) * (current @ current))
                is_mixed = initial @ current < max_correlation * norm_product
            else:
                is_mixed = move_count > constant_score_move_count
            if move_count > 1 and is_mixed:
                break
        return move_count

    @property
    def move_cost(self) -> float:
        """The cost of one Metropolis step of all chains."""
        return _MOVE_OVERHEAD_COST + len(self.scores) * _estimate_chain_move_cost(self.model)


@dataclass(frozen=True, eq=False)
class SplittingEstimator(Estimator):
    """The product of the mean incremental weights along a frozen `schedule`."""

    model: RareEventModel
    engine: str
    schedule: list[_Stage]
    chain_count: int

    def run_replicate(self, rng: np.random.Generator) -> Steps[float]:
        population = _Population(self.model, self.chain_count, rng)
        log_count = self.model.log_scale
        for stage in self.schedule:
            log_count += population.advance_stage(stage)
            if log_count == -math.inf:
                return log_count
            for _ in range(stage.move_count):
                population.run_metropolis_step(stage.step_size)
                yield population.move_cost
        yield population.move_cost
        return log_count + population.advance_stage(_Stage(self.model.level, 0.0))

    @property
    def failure_mode(self) -> object:
        return SplittingEstimator, self.engine


class MultilevelSplitting(Method):
    """Multilevel splitting if `engine` is "splitting", or its tilted form if it is "minxent"."""

    first_cost_budget = 0.02

    def __init__(self, model: RareEventModel, engine: str, parameters: RareEventParameters) -> None:
        self.model = model
        self.engine = engine
        self.parameters = parameters
        self.resource = Resource.PROCESS if model.is_process_safe else Resource.THREAD

    def run_pilot(self, context: PilotContext, rng: np.random.Generator) -> Steps[PilotResult]:
        """Choose a schedule, and pass its total move count to the next pilot run.

        A larger cost budget gives both more chains and better mixing.
        """
        budget_ratio = context.replicate_cost_budget / self.first_cost_budget
        max_correlation = _INITIAL_MAX_CORRELATION * budget_ratio**_CORRELATION_BUDGET_EXPONENT
        if self.engine == "minxent":
            max_correlation **= _MINXENT_CORRELATION_EXPONENT
        chain_count = self.parameters.samples or self._choose_chain_count(context)
        population = _Population(self.model, chain_count, rng)
        schedule: list[_Stage] = []
        stalled_count = 0
        while (
            len(schedule) < _MAX_STAGE_COUNT
            and stalled_count < _MAX_STALLED_ITERATIONS
            and not self._has_reached_level(population.scores)
        ):
            stage = self._choose_next_stage(population)
            stalled_count = 0 if stage else stalled_count + 1
            if stage:
                population.advance_stage(stage)
            move_count = yield from population.decorrelate_scores(max_correlation)
            if stage:
                schedule.append(stage._replace(step_size=population.step_size, move_count=move_count))
        note = f"λ = {population.stage.tilt:.4g}" if self.engine == "minxent" else f"{len(schedule)} levels"
        estimator = SplittingEstimator(self.model, self.engine, schedule, chain_count)
        return TunedEstimator(
            estimator, warm_start_state=1 + sum(stage.move_count for stage in schedule), note=note
        )

    @property
    def _survival_fraction(self) -> float:
        return self.parameters.rho or _DEFAULT_SURVIVAL_FRACTION

    def _choose_chain_count(self, context: PilotContext) -> int:
        move_count = context.warm_start_state or _INITIAL_MOVE_COUNT
        affordable_count = int(
            context.replicate_cost_budget / move_count / _estimate_chain_move_cost(self.model)
        )
        max_count = _MAX_POPULATION_CELLS // self.model.distribution.size
        return max(_MIN_CHAIN_COUNT, min(affordable_count, max_count))

    def _has_reached_level(self, scores: Floats) -> bool:
        level = self.model.level
        return bool((scores >= level).mean() >= self._survival_fraction or scores.mean() >= level)

    def _choose_next_stage(self, population: _Population) -> _Stage | None:
        """Return the next stage, or None if all chains have the same score."""
        scores = population.scores
        if scores.min() == scores.max():
            return None
        if self.engine == "minxent":
            return _Stage(-math.inf, population.stage.tilt + _choose_tilt_increment(scores, self.model.level))
        quantile = np.quantile(scores, 1 - self._survival_fraction, method="higher")
        second_lowest_score = scores[scores > scores.min()].min()
        return _Stage(min(self.model.level, max(quantile, second_lowest_score)), 0.0)


def _choose_tilt_increment(scores: Floats, level: float) -> float:
    """Return the largest increment of λ that keeps the weights balanced and barely overshoots `level`."""
    gaps = scores - scores.max()
    median_gap = -float(np.median(gaps[gaps < 0]))

    def is_too_large(increment: float) -> bool:
        return (
            increment * median_gap > _MAX_MEDIAN_LOG_WEIGHT_GAP
            or len(gaps) * (normalize_log_weights(increment * gaps) ** 2).sum() > _MAX_WEIGHT_SECOND_MOMENT
        )

    increment = find_threshold(is_too_large, 1 / median_gap)
    if scores.max() > level:
        increment = min(increment, _MAX_TILT_OVERSHOOT * solve_tilt(scores, np.zeros(len(scores)), level))
    return increment


def _estimate_chain_move_cost(model: RareEventModel) -> float:
    """Return the cost of one move of one chain."""
    is_binary = isinstance(model.distribution, Bernoulli)
    coordinate_cost = _BERNOULLI_COORDINATE_COST if is_binary else _COORDINATE_COST
    return (model.distribution.size + _CHAIN_OVERHEAD_COORDINATES) * coordinate_cost
