"""Count by population annealing: the product of the mean weights along a path from no clause to all.

Every chain starts from an exact sample and is reweighted at each level, so the product is unbiased however
slowly the chains mix (Neal, 2001; Del Moral, Doucet and Jasra, 2006).
"""

import math
from dataclasses import dataclass

import numpy as np

from montecount.core.job import Steps
from montecount.core.method import PilotContext, PilotResult, TunedEstimator
from montecount.core.sampler import Particles
from montecount.engines.annealing.chains import (
    ClauseBytecode,
    Population,
    initialize_population,
    run_annealing_schedule,
    write_energy_code,
    write_move_code,
)
from montecount.engines.annealing.population import (
    COPY_COST,
    MAX_CALL_COST,
    SAMPLING_LEVEL_DIVISOR,
    SCHEDULE_EXPONENT,
    AnnealingMethod,
    PopulationEstimator,
    add_row_weights,
    assign_stages,
    create_population,
    estimate_reweighting_cost,
    sample_particles,
)
from montecount.numerics.arrays import Floats, Indices, expand_row_indices, group_by_key
from montecount.structures.formula import Formula, encode_literals

_EARLY_LEVEL_DIVISOR = 8  # An early stage has at least one level for this many of the last stage.
_CODE_WORDS_PER_LEVEL = 30  # Of an early stage's bytecode.
_MIN_LEVELS = 3
_MAX_CODE_WORDS = 30_000_000  # The bytecode has about the sum of the squared clause lengths.
_MAX_LOG_ODDS = 700  # Keeps the odds finite and positive in double precision.

# Costs, in seconds of a nominal core.
_COMPILE_COST_PER_LITERAL = 1e-7
_COST_PER_CODE_WORD, _COST_PER_VARIABLE, _COST_PER_LEVEL = 1.1e-9, 1e-7, 2e-6
_COST_PER_CALL = 5e-5
_RELEASE_COST_FACTOR = 1.5  # Of a level that removes the tilt, over that of another.


@dataclass(frozen=True, eq=False)
class AnnealEstimator(PopulationEstimator):
    """One pass of 512 chains that flip single variables."""

    bytecode: ClauseBytecode
    level_count: int  # Of the last stage.
    log_total_weight: float

    @property
    def stage_count(self) -> int:
        return len(self.bytecode.energy_offsets) - 1

    @property
    def _early_level_count(self) -> int:
        """The number of levels of each stage but the last.

        Chains mix well among few clauses, but the variance of the weights still grows with their number.
        """
        size_based_count = min(self.level_count / 2, self.bytecode.energy_offsets[1] / _CODE_WORDS_PER_LEVEL)
        return math.ceil(max(self.level_count / _EARLY_LEVEL_DIVISOR, size_based_count))

    def run_replicate(self, rng: np.random.Generator) -> Steps[float]:
        return self._run_path(allocate_population(self.bytecode, rng))

    def sample_particles(self, size: int, rng: np.random.Generator) -> Steps[Particles]:
        population = allocate_population(self.bytecode, rng)
        sweep_count = self.level_count // SAMPLING_LEVEL_DIVISOR + 2
        log_count = yield from self._run_path(population)
        if log_count > -math.inf:  # Moves among the models decorrelate the duplicates from resampling.
            run_annealing_schedule(self.bytecode, population, self.stage_count - 1, np.zeros(sweep_count + 2))
            yield sweep_count * _estimate_level_cost(self.bytecode)
        true_rows = 2 * np.arange(1, len(self.bytecode.odds)) + 1
        return Particles(log_count, sample_particles(population.rows, true_rows, size, rng))

    def _run_path(self, population: Population) -> Steps[float]:
        initialize_population(self.bytecode, population)
        log_count, level_cost = self.log_total_weight, _estimate_level_cost(self.bytecode)
        stride = math.ceil(MAX_CALL_COST / level_cost)
        for stage in range(self.stage_count):
            last_level = self.level_count if stage == self.stage_count - 1 else self._early_level_count
            for first_level in range(0, last_level, stride):
                levels = np.arange(first_level, min(first_level + stride, last_level) + 1)
                log_count += run_annealing_schedule(
                    self.bytecode, population, stage, (1 - levels / last_level) ** SCHEDULE_EXPONENT
                )
                copy_cost = COPY_COST * population.copy_count[0] * len(self.bytecode.odds)
                yield len(levels) * level_cost + copy_cost + _COST_PER_CALL
                population.copy_count[0] = 0
            if log_count == -math.inf:
                break
        return log_count


@dataclass(frozen=True, eq=False)
class TiltedAnnealEstimator(AnnealEstimator):
    """Hardens the clauses under `start_odds`, then moves to the formula's odds among the models."""

    start_odds: Floats
    release_level_count: int

    def _run_path(self, population: Population) -> Steps[float]:
        tilted_bytecode = self.bytecode._replace(odds=self.start_odds)
        # Dividing by the starting density leaves the weight of the all-false point times a ratio of odds.
        log_scale = self.log_total_weight + (np.log1p(self.start_odds) - np.log1p(self.bytecode.odds)).sum()
        tilted_estimator = AnnealEstimator(tilted_bytecode, self.level_count, log_scale)
        log_count = yield from tilted_estimator._run_path(population)
        log_steps = (np.log(self.bytecode.odds) - np.log(self.start_odds)) / self.release_level_count
        variables, hard_schedule = np.flatnonzero(log_steps), np.zeros(3)
        level_cost = _RELEASE_COST_FACTOR * _estimate_level_cost(self.bytecode)
        level_cost += estimate_reweighting_cost(len(variables))
        for level in range(1, self.release_level_count + 1):
            if log_count == -math.inf:
                break
            add_row_weights(population.log_weights, population.rows, 2 * variables + 1, log_steps[variables])
            odds = np.exp(np.log(self.start_odds) + level * log_steps)
            log_count += run_annealing_schedule(
                self.bytecode._replace(odds=odds), population, self.stage_count - 1, hard_schedule
            )
            yield level_cost + COPY_COST * population.copy_count[0] * len(odds)
            population.copy_count[0] = 0
        return log_count


class PopulationAnnealing(AnnealingMethod):
    """With one stage all clauses harden together. With more, each stage hardens a random subset."""

    def __init__(self, formula: Formula, stage_count: int) -> None:
        super().__init__(formula, stage_count)
        self.variant = "in stages" if stage_count > 1 else ""

    @staticmethod
    def is_applicable(formula: Formula) -> bool:
        """Return whether `formula` has no projection and its bytecode is within the size limit."""
        return not formula.is_projected and (formula.clause_lengths**2).sum() < _MAX_CODE_WORDS

    def run_pilot(self, context: PilotContext, rng: np.random.Generator) -> Steps[PilotResult]:
        bytecode = context.warm_start_state or compile_bytecode(
            self.formula, assign_stages(len(self.formula.clause_lengths), self.stage_count, rng)
        )
        yield 0.0 if context.warm_start_state else _COMPILE_COST_PER_LITERAL * self.formula.literal_count
        level_count = max(_MIN_LEVELS, int(context.replicate_cost_budget / _estimate_level_cost(bytecode)))
        log_total_weight = float(np.logaddexp.reduce(self.formula.log_weights[1:], axis=1).sum())
        if (probabilities := self.start_probabilities) is None:
            return TunedEstimator(
                AnnealEstimator(bytecode, level_count, log_total_weight), warm_start_state=bytecode
            )
        level_count = math.ceil(level_count / 2)  # The other half remove the tilt.
        start_odds = probabilities / (1 - probabilities)
        start_odds[0] = bytecode.odds[0]
        estimator = TiltedAnnealEstimator(bytecode, level_count, log_total_weight, start_odds, level_count)
        return TunedEstimator(estimator, warm_start_state=bytecode)


def _estimate_level_cost(bytecode: ClauseBytecode) -> float:
    word_count = len(bytecode.move_code) + len(bytecode.energy_code)
    return _COST_PER_CODE_WORD * word_count + _COST_PER_VARIABLE * len(bytecode.odds) + _COST_PER_LEVEL


def allocate_population(bytecode: ClauseBytecode, rng: np.random.Generator) -> Population:
    """Allocate a population for the variables of `bytecode`."""
    return create_population(len(bytecode.odds), rng)


def compile_bytecode(
    formula: Formula, clause_stages: np.ndarray, includes_moves: bool = True
) -> ClauseBytecode:
    """Compile `formula`, given each clause's stage. Without moves, the bytecode only counts violations."""
    literal_indices, lengths = encode_literals(formula.literals), formula.clause_lengths
    stage_count = int(clause_stages.max(initial=0)) + 1
    by_length = np.argsort(lengths, kind="stable")
    energy_code = np.zeros(2 * (formula.literal_count + len(lengths)), np.uint32)
    energy_offsets = np.zeros(stage_count + 1, np.int64)
    write_energy_code(
        energy_code,
        energy_offsets,
        literal_indices,
        formula.clause_offsets,
        *group_by_key(clause_stages[by_length], by_length, stage_count),
    )
    log_odds = formula.log_weights[:, 0] - formula.log_weights[:, 1]
    odds = np.exp(np.clip(log_odds, -_MAX_LOG_ODDS, _MAX_LOG_ODDS))
    move_code = (
        _compile_moves(formula, clause_stages, stage_count) if includes_moves else np.zeros(0, np.uint32)
    )
    return ClauseBytecode(move_code, energy_code[: energy_offsets[-1]].copy(), energy_offsets, odds)


def _compile_moves(formula: Formula, clause_stages: np.ndarray, stage_count: int) -> Indices:
    literal_indices, lengths = encode_literals(formula.literals), formula.clause_lengths
    literal_clauses = expand_row_indices(formula.clause_offsets)
    short_first = np.argsort(lengths[literal_clauses], kind="stable")
    variables, signs = literal_indices >> 1, literal_indices & 1
    groups = 2 * (variables * stage_count + clause_stages[literal_clauses]) + signs
    occurrences = group_by_key(
        groups[short_first], literal_clauses[short_first], 2 * stage_count * len(formula.variable_kinds)
    )
    move_code = np.zeros(int((2 * lengths**2 + 5 * lengths).sum()) + len(formula.variable_kinds), np.uint32)
    word_count = write_move_code(
        move_code, literal_indices, formula.clause_offsets, *occurrences, stage_count
    )
    return move_code[:word_count].copy()
