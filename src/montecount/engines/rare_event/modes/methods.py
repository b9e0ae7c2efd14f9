"""Run the mode search, and choose the methods of a user's problem from what it finds."""

import math
from typing import NamedTuple

import numpy as np

from montecount.core.job import Steps
from montecount.core.method import Estimator, Incomplete, Method, PilotContext, PilotResult, TunedEstimator
from montecount.engines.rare_event.model import RareEventModel
from montecount.engines.rare_event.modes.known import Mode
from montecount.engines.rare_event.modes.mixture import MixtureEstimator, Proposal
from montecount.engines.rare_event.modes.search import MAX_RELATIVE_VARIANCE, ModeSearch
from montecount.engines.rare_event.modes.slope import SlopeMethod
from montecount.engines.rare_event.modes.spaces import LatentSpace
from montecount.engines.rare_event.modes.tempering import (
    InputTempering,
    MixtureParticles,
    MixtureTemperingEstimator,
    choose_particle_count,
)
from montecount.engines.rare_event.modes.transforms import build_latent_space

MODE_ENGINES = ("mixture", "tempering")

_PROBE_COUNT, _MIN_COMMON_HITS = 4000, 12  # With this many hits in so many draws, `crude` can cross-check.
_MAX_SEARCH_COST = 5.0  # Seconds before the first pilot. Later pilots go on with the search.
_MIN_SEARCH_BUDGET = 0.05  # Seconds per replicate from which a pilot searches again.
_SINGLE_MODE_ENGINES = ("ce", "pme", "minxent")  # Their densities concentrate on one mode.


class _SearchResult(NamedTuple):
    modes: tuple[Mode, ...]
    proposal: Proposal | None


def _search_modes(
    space: LatentSpace, modes: tuple[Mode, ...], max_cost: float, rng: np.random.Generator
) -> Steps[_SearchResult]:
    search = ModeSearch(space, rng, modes)
    yield from search.run_rounds(max_cost)
    return _SearchResult(search.known.modes, (yield from search.build_proposal()))


class ModeMethod(Method):
    """Samples from all the modes found. `engine` is "mixture" or "tempering"."""

    def __init__(self, space: LatentSpace, search_result: _SearchResult, engine: str) -> None:
        self.space, self.search_result, self.engine = space, search_result, engine
        self.is_required_for_validation = engine == "mixture"
        self.first_cost_budget = 0.002 if engine == "mixture" else 0.005

    def run_pilot(self, context: PilotContext, rng: np.random.Generator) -> Steps[PilotResult]:
        """The warm-start state is the latest search result."""
        result = context.warm_start_state or self.search_result
        if context.replicate_cost_budget >= _MIN_SEARCH_BUDGET:
            result = yield from _search_modes(
                self.space, result.modes, 10 * context.replicate_cost_budget, rng
            )
        yield 0.0
        if (proposal := result.proposal) is None:
            return Incomplete(warm_start_state=result, note="found no point that reaches the level")
        point_cost = proposal.mixture.compute_cost(1) - proposal.mixture.compute_cost(0)
        affordable_count = context.replicate_cost_budget / point_cost
        estimator: Estimator
        if self.engine == "mixture":
            # The first replicates must be precise enough to refute a method that has missed a mode.
            min_count = 50 * min(proposal.relative_variance, MAX_RELATIVE_VARIANCE / 10)
            estimator = MixtureEstimator(proposal, math.ceil(max(affordable_count, min_count)))
        else:
            move_count = 2 * round((context.replicate_cost_budget / self.first_cost_budget) ** 0.4)
            particle_count = choose_particle_count(self.space.model, affordable_count / (4 * move_count))
            path = yield from MixtureParticles(proposal.mixture, particle_count, rng).tune_cooling(move_count)
            estimator = MixtureTemperingEstimator(proposal, particle_count, path)
        return TunedEstimator(estimator, warm_start_state=result, note=f"{proposal.mode_count} modes")


def _group_slope_methods(methods: list[Method], proposal: Proposal | None, named_engine: str) -> list[Method]:
    return [
        SlopeMethod(method, proposal, method.engine == named_engine)
        if method.requires_cross_check
        else method
        for method in methods
    ]


def _is_event_common(model: RareEventModel, rng: np.random.Generator) -> Steps[bool]:
    hit_count = 0
    for chunk in model.iterate_chunks(min(_PROBE_COUNT, 8 * model.chunk_size)):
        batch = model.sample_batch(model.distribution, chunk.stop - chunk.start, rng)
        hit_count += int((batch.scores >= model.level).sum())
        yield batch.cost
    return hit_count >= _MIN_COMMON_HITS


def add_mode_methods(model: RareEventModel, methods: list[Method], named_engine: str) -> Steps[list[Method]]:
    """Search for modes, and return `methods` with those that sample from them.

    Parameters
    ----------
    methods
        The model's other methods. If the event has several modes, they no longer cross-check each other,
        and those that concentrate on one mode are dropped unless `named_engine` selects them.
    named_engine
        The value of `method=`.
    """
    rng = np.random.default_rng(0)  # A checkpoint needs the same plan in every run.
    if (yield from _is_event_common(model, rng)) and named_engine not in MODE_ENGINES:
        return _group_slope_methods(methods, None, named_engine)
    space = yield from build_latent_space(model, rng)
    if space is None:
        return [*methods, InputTempering(model)]
    result = yield from _search_modes(space, (), _MAX_SEARCH_COST, rng)
    proposal = result.proposal
    if proposal and proposal.mode_count > 1 and proposal.relative_variance < MAX_RELATIVE_VARIANCE:
        dropped = set(_SINGLE_MODE_ENGINES) - {named_engine}
        methods = _group_slope_methods(
            [method for method in methods if method.engine not in dropped], proposal, named_engine
        )
    if proposal and proposal.is_complete:
        for method in methods:  # The search has followed the slope too; splitting remains as a further check.
            method.is_required_for_validation = method.engine not in _SINGLE_MODE_ENGINES
    return [*methods, *(ModeMethod(space, result, engine) for engine in MODE_ENGINES)]
