"""The beam search as a method: each pilot run increases the width and trains the twist."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from montecount.core.exact_number import ExactNumber
from montecount.core.job import Resource, Steps
from montecount.core.method import Estimator, ExactCount, Method, PilotContext, PilotResult, TunedEstimator
from montecount.core.sampler import Particles, Sampler
from montecount.engines.beam.model import SequentialModel
from montecount.engines.beam.observers import ExactCounter, Genealogy
from montecount.engines.beam.search import OVERFLOW_FACTOR, STEP_COST, BeamPass
from montecount.engines.beam.twist import TwistModel

_MIN_WIDTH = 4
_MAX_MEMORY_BYTES = 600 << 20
_MAX_TRAINING_BATCHES = 50
_MAX_TRAINING_STATES = 400_000  # Over all batches.
_NEXT_PILOT_COST_FACTOR = 18  # The next pilot run's cost, over this one's replicate budget.
_MAX_UNIT_COST_DROP = 3  # The factor by which the estimated cost per unit of width may fall in one pilot run.
_BATCH_TRAINING_COST = 1e-4  # Seconds per batch.
_STATE_TRAINING_COST = 3e-7  # Seconds per state of a batch.
_BACKTRACE_COST = 1e-7  # Seconds per sample and step.


@dataclass(frozen=True, eq=False)
class BeamEstimator(Estimator):
    model: SequentialModel
    variant: str
    width: int
    twist: TwistModel

    def run_replicate(self, rng: np.random.Generator) -> Steps[float]:
        return (yield from BeamPass(self.model, self.width, self.twist, rng).run()).log_total

    def sample_particles(self, size: int, rng: np.random.Generator) -> Steps[Particles]:
        genealogy = Genealogy(self.model.step_count)
        beam = yield from BeamPass(self.model, self.width, self.twist, rng).run(genealogy)
        return (
            yield from _GenealogySampler(self.model, genealogy, beam.log_total).sample_particles(size, rng)
        )

    @property
    def failure_mode(self) -> object:
        return BeamEstimator, self.variant


@dataclass(frozen=True, eq=False)
class _GenealogySampler(Sampler):
    """Samples the solutions that one pass found. It is exact if the pass found all solutions."""

    model: SequentialModel
    genealogy: Genealogy
    log_total: float

    def sample_particles(self, size: int, rng: np.random.Generator) -> Steps[Particles]:
        yield self.model.step_count * (2 * STEP_COST + _BACKTRACE_COST * size)
        if self.log_total == -math.inf:
            return Particles(-math.inf, np.zeros((size, 0), bool))
        choices = self.genealogy.sample_choices(size, rng)
        return Particles(self.log_total, self.model.decode_solutions(choices, rng))


class BeamSearch(Method):
    """Variants cross-check each other, so they must construct solutions in different orders."""

    engine = "enumerate"
    best_status = "exact"
    resource = Resource.PROCESS

    def __init__(self, build_model: Callable[[], SequentialModel], variant: str, step_count: int = 0) -> None:
        self.build_model = build_model
        self.variant = variant
        self.first_cost_budget = 0.002 + step_count * STEP_COST / 2

    def run_pilot(self, context: PilotContext, rng: np.random.Generator) -> Steps[PilotResult]:
        """Run one pass. The warm-start state is the model, its twist and the cost per unit of width."""
        model, twist, unit_cost = context.warm_start_state or _create_warm_start_state(self.build_model())
        step_count = model.step_count
        memory_limit = min(_MAX_MEMORY_BYTES, context.memory_bytes)
        unit_bytes = OVERFLOW_FACTOR * (5 * model.state_bytes + 40 * model.branching_factor + 300)
        max_genealogy_width = int(memory_limit / (unit_bytes + Genealogy.BYTES_PER_STATE * step_count))
        max_width = max_genealogy_width if context.is_sampling else int(memory_limit / unit_bytes)
        width = max(_MIN_WIDTH, min(max_width, int(context.replicate_cost_budget / unit_cost)))
        batch_count = (
            min(_MAX_TRAINING_BATCHES, _MAX_TRAINING_STATES // width) if model.initial_coefficients else 0
        )
        can_train = (
            batch_count >= min(step_count, _MAX_TRAINING_BATCHES // 2) and width <= max_genealogy_width
        )
        genealogy = Genealogy(step_count, batch_count) if can_train or context.is_sampling else None
        beam = yield from BeamPass(model, width, twist, rng).run(genealogy)
        if not beam.has_resampled:
            counter = ExactCounter(model)
            yield from BeamPass(model, width, twist, rng).run(counter)
            count = ExactNumber.from_total(counter.total, step_count)
            sampler = (
                _GenealogySampler(model, genealogy, beam.log_total)
                if genealogy and context.is_sampling
                else None
            )
            return ExactCount(count, sampler)
        if genealogy and can_train and beam.log_total > -math.inf:
            twist = twist.fit_batches(genealogy.build_training_batches(beam.log_total))
            yield min(batch_count, step_count) * (_BATCH_TRAINING_COST + _STATE_TRAINING_COST * width)
        return TunedEstimator(
            BeamEstimator(model, self.variant, width, twist),
            warm_start_state=(model, twist, max(beam.cost / width, unit_cost / _MAX_UNIT_COST_DROP)),
            next_cost=math.inf
            if width >= max_width
            else _NEXT_PILOT_COST_FACTOR * context.replicate_cost_budget,
        )


def _create_warm_start_state(model: SequentialModel) -> tuple[SequentialModel, TwistModel, float]:
    unit_cost = model.step_count * (model.branching_factor * model.transition_cost + 2 * model.state_cost)
    return model, TwistModel.from_coefficients(model.step_count, model.initial_coefficients), unit_cost
