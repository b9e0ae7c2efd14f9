"""Sequential Monte Carlo from a flattened density to the true one, with moves that stay inside the event.

The path is p(x)·exp(t·g(x)) on the event, as the exponent t falls from 1 to 0. It reads only whether a score
reaches the level. A pilot chooses the exponents and step sizes; with those frozen, the product of the mean
weights is unbiased.
"""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from montecount.core.job import Steps
from montecount.core.method import Estimator, Incomplete, Method, PilotContext, PilotResult, TunedEstimator
from montecount.engines.rare_event.model import RareEventModel
from montecount.engines.rare_event.modes.chains import MAX_BATCH_CELLS, TARGET_ACCEPTANCE
from montecount.engines.rare_event.modes.mixture import (
    Mixture,
    ModeEstimator,
    Proposal,
)
from montecount.engines.rare_event.modes.spaces import MOVE_KIND_COUNT
from montecount.numerics.arrays import Floats
from montecount.numerics.bisection import find_threshold
from montecount.numerics.logspace import compute_effective_size
from montecount.numerics.resampling import resample_parents

_EFFECTIVE_FRACTION = 0.7  # Of the particles, after the weights of one stage.
_MAX_STAGES = 300
_MIN_PARTICLES = 200
_MIN_EVENT_FRACTION = 0.1  # Of the particles, for the inputs to be tempered no further.
_MAX_HEATING_EXPONENT = 0.98  # 1 - β. The density p^β may not be integrable as β approaches 0.


class Stage(NamedTuple):
    exponent: float
    steps: tuple[float, ...]  # One for each move.
    is_in_event: bool = True


class _Particles(ABC):
    """A population, and the logarithm of its density's normalizing constant."""

    points: np.ndarray
    move_cost: float

    def __init__(self, model: RareEventModel, exponent: float, rng: np.random.Generator) -> None:
        self.model, self.exponent, self.rng = model, exponent, rng
        self.log_constant = model.log_scale
        self.log_tilts = self._compute_log_tilts(self.points)
        self._tuned_steps = [0.2] * MOVE_KIND_COUNT

    @abstractmethod
    def _compute_log_tilts(self, points: np.ndarray) -> Floats:
        """Return g."""

    @abstractmethod
    def compute_scores(self, points: np.ndarray) -> Floats: ...

    @abstractmethod
    def _propose_move(self, step: float, kind: int) -> np.ndarray:
        """Return new points from a kernel that is reversible for p."""

    def run_stage(self, stage: Stage) -> Steps[None]:
        self._reweight(stage.exponent, stage.is_in_event)
        for index, step in enumerate(stage.steps if self.log_constant > -math.inf else ()):
            self._move(step, index % MOVE_KIND_COUNT, stage.is_in_event)
            yield self.move_cost

    def tune_stage(self, final_exponent: float, move_count: int, is_in_event: bool = True) -> Steps[Stage]:
        """Run and return a stage that goes as far toward `final_exponent` as the weights allow."""
        distance = final_exponent - self.exponent
        min_size = _EFFECTIVE_FRACTION * len(self.points)
        fraction = find_threshold(
            lambda x: x >= 1 or compute_effective_size(x * distance * self.log_tilts) < min_size, 1
        )
        self._reweight(final_exponent if fraction >= 1 else self.exponent + fraction * distance, False)
        steps = []
        for index in range(move_count if self.exponent else 0):
            kind = index % MOVE_KIND_COUNT
            steps.append(self._tuned_steps[kind])
            acceptance = self._move(steps[-1], kind, is_in_event)
            self._tuned_steps[kind] = min(
                1, max(1e-9, steps[-1] * math.exp(2 * (acceptance - TARGET_ACCEPTANCE)))
            )
            yield self.move_cost
        yield self.move_cost
        return Stage(self.exponent, tuple(steps), is_in_event)

    def tune_cooling(self, move_count: int) -> Steps[list[Stage]]:
        """Restrict the particles to the event, and return the stages that lead from there to p."""
        path = [Stage(self.exponent, ())]
        yield from self.run_stage(path[0])
        while self.exponent and self.log_constant > -math.inf and len(path) < _MAX_STAGES:
            path.append((yield from self.tune_stage(0.0, move_count)))
        return [*path, Stage(0.0, ())] if self.exponent else path

    def run_path(self, path: list[Stage]) -> Steps[float]:
        for stage in path:
            yield from self.run_stage(stage)
            yield self.move_cost
            if self.log_constant == -math.inf:
                break
        return self.log_constant

    def _reweight(self, exponent: float, requires_event: bool) -> None:
        log_weights = (exponent - self.exponent) * self.log_tilts
        if requires_event:
            log_weights[self.compute_scores(self.points) < self.model.level] = -math.inf
        parents, log_ratio = resample_parents(log_weights, self.rng)
        self.exponent, self.log_constant = exponent, self.log_constant + log_ratio
        if parents is not None:
            self.points, self.log_tilts = self.points[parents], self.log_tilts[parents]

    def _move(self, step: float, kind: int, is_in_event: bool) -> float:
        """Make one Metropolis move, and return its acceptance rate."""
        proposed = self._propose_move(step, kind)
        log_tilts = self._compute_log_tilts(proposed)
        thresholds = self.rng.standard_exponential(len(proposed))
        is_accepted = self.exponent * (self.log_tilts - log_tilts) <= thresholds
        if is_in_event:
            is_accepted &= self.compute_scores(proposed) >= self.model.level
        self.points = np.where(is_accepted[:, None], proposed, self.points)
        self.log_tilts = np.where(is_accepted, log_tilts, self.log_tilts)
        return float(is_accepted.mean())


class MixtureParticles(_Particles):
    """They start from a mixture q over the modes, with g = log(q / p)."""

    def __init__(self, mixture: Mixture, count: int, rng: np.random.Generator) -> None:
        self._mixture, self._space = mixture, mixture.space
        self.points, self.move_cost = mixture.draw_points(count, rng), mixture.compute_cost(count)
        super().__init__(mixture.space.model, 1.0, rng)

    def _compute_log_tilts(self, points: np.ndarray) -> Floats:
        return self._mixture.compute_log_tilts(points)

    def compute_scores(self, points: np.ndarray) -> Floats:
        return self._space.compute_scores(points)

    def _propose_move(self, step: float, kind: int) -> np.ndarray:
        steps = np.full(len(self.points), min(max(step, self._space.min_step), self._space.max_step))
        return self._space.propose_move(self.points, steps, kind, self.rng)


class _InputParticles(_Particles):
    """They start from p, and use its own moves. With g = -log p, the exponent t gives the density p^(1-t)."""

    def __init__(self, model: RareEventModel, count: int, rng: np.random.Generator) -> None:
        self.points, self.move_cost = (
            model.distribution.draw(count, rng),
            _compute_input_cost(model, count),
        )
        super().__init__(model, 0.0, rng)

    def _compute_log_tilts(self, points: np.ndarray) -> Floats:
        return -np.asarray(self.model.distribution.log_density(points), float)

    def compute_scores(self, points: np.ndarray) -> Floats:
        return self.model.score_extremes(points)

    def _propose_move(self, step: float, kind: int) -> np.ndarray:
        indices, values = self.model.distribution.move(self.points, step, self.rng)
        proposed = self.points.copy()
        proposed[indices] = values
        return proposed


def _compute_input_cost(model: RareEventModel, particle_count: int) -> float:
    return 1e-4 + 4 * particle_count * model.sample_cost


def choose_particle_count(model: RareEventModel, affordable_count: float) -> int:
    return max(_MIN_PARTICLES, min(int(affordable_count), MAX_BATCH_CELLS // model.distribution.size))


@dataclass(frozen=True, eq=False)
class MixtureTemperingEstimator(ModeEstimator):
    """Its moves reach parts of a mode that the mixture fits badly, so it can cross-check the mixture."""

    proposal: Proposal
    path: list[Stage]

    def run_replicate(self, rng: np.random.Generator) -> Steps[float]:
        return MixtureParticles(self.proposal.mixture, self.sample_count, rng).run_path(self.path)


@dataclass(frozen=True, eq=False)
class InputTemperingEstimator(Estimator):
    model: RareEventModel
    particle_count: int
    path: list[Stage]

    def run_replicate(self, rng: np.random.Generator) -> Steps[float]:
        return _InputParticles(self.model, self.particle_count, rng).run_path(self.path)


class InputTempering(Method):
    """For inputs with no latent space: temper p until the event is common, then cool it inside the event."""

    engine, variant = "tempering", "inputs"
    first_cost_budget = 0.06

    def __init__(self, model: RareEventModel) -> None:
        self.model = model

    def run_pilot(self, context: PilotContext, rng: np.random.Generator) -> Steps[PilotResult]:
        """The warm-start state is the number of moves of a whole path."""
        model = self.model
        move_count = 2 * round(5 * (context.replicate_cost_budget / self.first_cost_budget) ** 0.3)
        point_cost = _compute_input_cost(model, 1) - _compute_input_cost(model, 0)
        particle_count = choose_particle_count(
            model, context.replicate_cost_budget / (context.warm_start_state or 200) / point_cost
        )
        particles, path = _InputParticles(model, particle_count, rng), list[Stage]()
        while particles.exponent < _MAX_HEATING_EXPONENT and len(path) < _MAX_STAGES:
            if (particles.compute_scores(particles.points) >= model.level).mean() >= _MIN_EVENT_FRACTION:
                break
            # Lowering β by at most 30% keeps the weights' variance finite for light tails.
            exponent = min(_MAX_HEATING_EXPONENT, 1 - 0.7 * (1 - particles.exponent))
            path.append((yield from particles.tune_stage(exponent, move_count, is_in_event=False)))
        note = f"β = {1 - particles.exponent:.3g}"
        path += yield from particles.tune_cooling(move_count)
        if particles.log_constant == -math.inf:
            return Incomplete(note=f"no particle reached the level at {note}")
        estimator = InputTemperingEstimator(model, particle_count, path)
        return TunedEstimator(
            estimator, warm_start_state=sum(1 + len(stage.steps) for stage in path), note=note
        )
