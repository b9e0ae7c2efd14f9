"""The attempt to refute an estimate of a formula's count.

Solvers and optimizers propose models. An engine that is started at a model estimates the mass around it. If
fresh samples of the estimator under test lack that mass, it has missed a mode, which becomes a stratum.
"""

import itertools
import logging
import math
from collections.abc import Iterable
from dataclasses import replace
from functools import partial

import numpy as np

from montecount.core.job import Steps
from montecount.core.method import Method
from montecount.core.mode_search import ModeSearch, ModeSearchContext, ModeSearchResult
from montecount.engines.modes.candidates import CandidateGenerator, Strategy
from montecount.engines.modes.cubes import Cube, CubeBuilder, compute_log_lower_bound
from montecount.engines.modes.evaluation import MAJOR_MASS, ModeEvaluator, collect_samples
from montecount.engines.modes.partition import Mode, SampleSet
from montecount.engines.modes.strata import Strata, SupportsStart, unwrap_method
from montecount.numerics.logspace import log_sum_exp
from montecount.structures.formula import Formula

logger = logging.getLogger(__name__)

# Fractions of the budget.
_SAMPLING_FRACTION, _SOLVER_FRACTION, _EVALUATION_FRACTION = 0.2, 0.4, 0.4
_IMAGE_FRACTION = 0.1  # For the symmetric images of each new mode.
_LOCAL_REPLICATE_FRACTION = 0.02

_MIN_REPLICATES, _MAX_REPLICATES = 2, 6  # Of the reference, before any mode is suspected.
_MIN_EVALUATIONS = 2  # Candidates whose mass is estimated, whatever the budget.
_MODELS_PER_STRATEGY = 8  # At the first budget. It grows with the budget's square root.
_OPTIMIZER_COST = 0.15  # Added to the budget of the search for a planted optimum, however small the formula.

_MIN_MODE_MASS = 0.005  # Of the count.
MAX_MODES = 32  # Each adds a run to every replicate.

FEW_MODELS = 500  # A sampler's estimate of fewer needs confirmation by a complete method.
_FEW_MODELS_NOTE = "the models are few, so only a complete method can confirm a count"
_MIN_NOVEL_CUBES = 4  # Outside the samples, to show that the solver is able to look for a missed mode.


class FormulaModeSearch(ModeSearch):
    """`default_method` evaluates candidates where the reference has no method that can."""

    def __init__(self, formula: Formula, default_method: SupportsStart) -> None:
        self._formula, self._default_method = formula, default_method
        self.first_cost_budget = 0.03 + 2e-6 * formula.literal_count

    def can_sample(self, method: Method) -> bool:
        return isinstance(unwrap_method(method), SupportsStart)

    def search_modes(self, context: ModeSearchContext, rng: np.random.Generator) -> Steps[ModeSearchResult]:
        """The warm-start state is the `Strata` so far."""
        formula, reference = self._formula, context.reference
        samples = SampleSet([])
        if reference.estimator:
            affordable = int(_SAMPLING_FRACTION * context.replicate_cost_budget / reference.replicate_cost)
            replicate_count = min(max(affordable, _MIN_REPLICATES), _MAX_REPLICATES)
            samples = yield from collect_samples(formula, reference.estimator, replicate_count, rng)
        method = unwrap_method(reference.method) if reference.method else self._default_method
        assert isinstance(method, SupportsStart)
        local_budget = min(
            reference.replicate_cost / 2, _LOCAL_REPLICATE_FRACTION * context.replicate_cost_budget
        )
        evaluator = ModeEvaluator(
            formula, method, samples, replace(context, replicate_cost_budget=local_budget), rng
        )
        strata: Strata = context.warm_start_state or Strata(formula, [], reference.log_count)
        model_limit = _MODELS_PER_STRATEGY * math.sqrt(context.replicate_cost_budget / self.first_cost_budget)
        search = _Search(formula, context, evaluator, model_limit, rng)
        modes = yield from search.find_modes(samples, strata.modes)
        create_result = partial(ModeSearchResult, log_lower_bound=compute_log_lower_bound(search.cubes))
        if modes and (yield from evaluator.confirm_missed(modes)):
            if len(strata.modes) + len(modes) > MAX_MODES:
                note = f"found over {MAX_MODES} missed modes"
                return create_result(next_cost=math.inf, note=note, requires_complete_method=True)
            strata = replace(strata, modes=strata.modes + modes)
            return create_result(warm_start_state=strata, note=_describe_strata(strata), strata=strata)
        has_few_models = reference.has_acceptable_variance and search.has_few_models(samples)
        return create_result(
            warm_start_state=context.warm_start_state,
            note=_FEW_MODELS_NOTE if has_few_models else _describe_strata(strata),
            requires_complete_method=has_few_models,
        )


class _Search:
    """One run. `cubes` collects the candidates."""

    def __init__(
        self,
        formula: Formula,
        context: ModeSearchContext,
        evaluator: ModeEvaluator,
        model_limit: float,
        rng: np.random.Generator,
    ) -> None:
        self._formula, self._reference, self._budget = (
            formula,
            context.reference,
            context.replicate_cost_budget,
        )
        self._evaluator, self._model_limit = evaluator, model_limit
        self._generator, self._builder = CandidateGenerator(formula, rng), CubeBuilder(formula)
        self._reported_cost = 0.0  # Of the generator.
        self.cubes: list[Cube] = []

    def find_modes(self, samples: SampleSet, known_modes: list[Mode]) -> Steps[list[Mode]]:
        """Return the new modes that have enough mass to matter."""
        strategies = self._generator.get_strategies(samples.rows if samples.replicates else None)
        cubes = yield from self._find_cubes(strategies, _SOLVER_FRACTION * self._budget)
        modes = yield from self._evaluate_cubes(cubes, known_modes, _EVALUATION_FRACTION * self._budget)
        log_major_mass = self._reference.log_count + math.log(MAJOR_MASS)
        # Lighter modes wait for the next search, which tests them against better samples.
        major_modes = [mode for mode in modes if mode.log_mass > log_major_mass]
        for mode in major_modes:  # It grows, until the orbit under the symmetries is complete.
            images = Strategy("symmetric image", self._generator.find_symmetric_images(mode.samples.rows))
            cubes = yield from self._find_cubes([images], _IMAGE_FRACTION * self._budget)
            image_modes = yield from self._evaluate_cubes(cubes, known_modes + major_modes, 0.0)
            major_modes += [
                image for image in image_modes if image.log_mass > mode.log_mass + math.log(MAJOR_MASS)
            ]
        return major_modes or modes

    def has_few_models(self, samples: SampleSet) -> bool:
        """Return True if isolated models could hold much of the count without the search finding them."""
        log_count, variables = self._reference.log_count, self._formula.sample_columns + 1
        if not self._formula.weights and log_count < math.log(FEW_MODELS):
            return True
        if not samples.replicates:
            return False
        novel_cubes = (
            cube
            for cube in self.cubes
            if not (samples.rows == cube.values[variables])[:, cube.is_fixed[variables]].all(axis=1).any()
        )
        if len(list(itertools.islice(novel_cubes, _MIN_NOVEL_CUBES))) == _MIN_NOVEL_CUBES:
            return False
        # With weights or free variables, "few" is measured in the cubes around typical samples.
        log_weights = [self._builder.compute_log_weight(rows[0]) for rows in samples.replicates]
        return log_count - min(log_weights) < math.log(FEW_MODELS)

    def _find_cubes(self, strategies: list[Strategy], budget: float) -> Steps[list[Cube]]:
        """Return distinct cubes: the heaviest of each strategy, then the second heaviest, and so on."""
        by_strategy = []
        for index, strategy in enumerate(strategies):
            strategy_budget = budget / (len(strategies) - index)
            cubes, cost = yield from _measure_cost(self._run_strategy(strategy, strategy_budget))
            budget -= min(strategy_budget, cost)
            by_strategy.append(_sort_cubes(cubes))
            logger.debug("%s: log-weights %s", strategy.name, [round(cube.log_weight, 1) for cube in cubes])
        ranked = [*_sort_cubes(filter(None, tier)) for tier in itertools.zip_longest(*by_strategy)]
        distinct = list({cube.key: cube for cube in ranked}.values())
        self.cubes += distinct
        return distinct

    def _run_strategy(self, strategy: Strategy, budget: float) -> Steps[list[Cube]]:
        cubes, generator = list[Cube](), self._generator
        limit, expansion_cost = generator.cost + budget + _OPTIMIZER_COST * strategy.is_optimizer, 0.0
        for model in strategy.attempts:
            if model is not None:
                cubes.append(self._builder.expand_model(model))
                expansion_cost += self._builder.cost
            yield generator.cost - self._reported_cost + self._builder.cost * (model is not None)
            self._reported_cost = generator.cost
            if generator.cost + expansion_cost > limit or len(cubes) >= self._model_limit:
                break
        return cubes

    def _evaluate_cubes(self, cubes: list[Cube], known_modes: list[Mode], budget: float) -> Steps[list[Mode]]:
        """Only failed evaluations consume `budget`, and a cube that is heavy itself is always evaluated."""
        reference = self._reference
        min_log_mass = reference.log_count + math.log(_MIN_MODE_MASS)
        modes, failure_count = list[Mode](), 0
        for cube in cubes:
            if reference.has_acceptable_variance:
                is_eligible = budget > 0 or failure_count < _MIN_EVALUATIONS or cube.log_weight > min_log_mass
            else:  # Only a lower bound distinguishes a mode from the reference's noise.
                is_eligible = cube.log_weight > reference.log_count + math.log(MAJOR_MASS)
            row, earlier = cube.values[self._formula.sample_columns + 1], known_modes + modes
            if not is_eligible or len(earlier) > MAX_MODES or any(mode.is_typical(row) for mode in earlier):
                continue
            mode, cost = yield from _measure_cost(self._evaluator.find_mode(cube, earlier))
            if mode and mode.log_mass > min_log_mass:
                modes.append(mode)
                min_log_mass = log_sum_exp(np.array([min_log_mass, mode.log_mass + math.log(_MIN_MODE_MASS)]))
            else:
                budget, failure_count = budget - cost, failure_count + 1
        return modes


def _sort_cubes(cubes: Iterable[Cube]) -> list[Cube]:
    return sorted(cubes, key=lambda cube: -cube.log_weight)


def _measure_cost[T](steps: Steps[T]) -> Steps[tuple[T, float]]:
    total = 0.0
    while True:
        try:
            cost = next(steps)
        except StopIteration as end:
            return end.value, total
        total += cost
        yield cost


def _describe_strata(strata: Strata) -> str:
    return f"missed modes that became strata: {len(strata.modes)}" if strata.modes else "found no missed mode"
