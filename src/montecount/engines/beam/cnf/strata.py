"""Find the modes that a trained twisting function misses, and give each a stratum.

A twist is trained on the states that it favors, so it can learn to ignore a whole cluster of models. The
symptom is a literal that never occurs in the beam's samples. A trial beam with an untrained twist is run
under that literal. If it finds mass, its twist is used for the models of that literal, and then those of the
other literals that are new in its samples. Strata are disjoint cubes, so their estimates add up.
"""

import math
from dataclasses import dataclass, field, replace

import numpy as np

from montecount.core.job import Steps
from montecount.engines.beam.cnf.beam_pass import (
    EMPTY_CUBE,
    MIN_WIDTH,
    NO_BIASES,
    BeamConfig,
    quantize_twist,
    record_genealogy,
    run_beam_pass,
)
from montecount.engines.beam.cnf.encoding import StateEncoding, encode_formula
from montecount.engines.beam.cnf.genealogy import SolutionDecoder
from montecount.engines.beam.cnf.states import HAS_DROPPED
from montecount.engines.preprocessing.propagation import Propagator
from montecount.numerics.arrays import Floats, Longs, invert_permutation
from montecount.numerics.logspace import log_sum_exp
from montecount.structures.formula import Formula

_MAX_STRATA = 60
_MASS_WIDTH_FRACTION, _UNIFORM_WIDTH_FRACTION = 0.7, 0.3  # How the width is divided among the strata.
_MIN_LOG_COUNT = -1e12  # Stands for -inf, so that differences are defined.

# Estimating the marginals of a stratum.
_MARGINAL_PASS_COUNT = 8
_SAMPLES_PER_PASS = 64
_MAX_WEIGHT_CONCENTRATION = 3  # The number of passes over their effective number.
_MARGINAL_WIDTH_DIVISOR = 4
_MAX_UNSEEN_MARGINAL = 0.003
_MIN_COMMON_MARGINAL = 0.05

# Fractions of the total count.
_MIN_SEARCHED_FRACTION = 0.05  # For a stratum other than the first to be searched.
_MIN_MODE_FRACTION = 0.02  # For a trial to cause a split.
_MIN_STRATUM_FRACTION = 0.003  # For a cube to become a stratum.

# Trials and splits.
_TRIAL_WIDTH_DIVISOR = 16
_SPLIT_WIDTH_DIVISOR = 8
_TRIAL_BUDGET_PASSES = 3  # All trials together cost about this many passes at the full width.
_MIN_TRIAL_COUNT = 4
_MAX_PASSES_PER_TRIAL = 5
_MAX_TRIAL_LOG_DEFICIT = 8  # In nats. A trial that is further below its threshold stops early.
_EXACT_PASS_CHARGE = 0.1  # Of a trial pass that drops no state, in passes.
_FIRST_STRATUM_PROBABILITY = 0.6  # That a trial takes the first stratum with candidates, not a random one.
_MAX_CONSECUTIVE_REJECTIONS = 3  # Of cubes in one split.


@dataclass(frozen=True, eq=False)
class CubeStratum:
    """The models of a formula that lie in a cube, with a twisting function trained on them."""

    formula: Formula
    order: Longs
    encoding: StateEncoding
    initial_twist: Floats
    twist_parameters: Floats
    cube: Longs
    log_count: float = 0.0
    literal_biases: Floats = field(default_factory=NO_BIASES.copy)

    @classmethod
    def from_formula(cls, formula: Formula, order: Longs, is_branching: np.ndarray) -> CubeStratum:
        """Return the stratum of all the models of `formula`."""
        encoding, initial_twist = encode_formula(formula, order, is_branching)
        return cls(formula, order, encoding, initial_twist, initial_twist.copy(), EMPTY_CUBE)

    def create_config(self, width: int, rng: np.random.Generator, is_untrained: bool = False) -> BeamConfig:
        """Freeze the trained twist, or the initial one if `is_untrained`, for passes at `width`."""
        parameters = self.initial_twist if is_untrained else self.twist_parameters
        twist_terms = quantize_twist(parameters, self.encoding, rng)
        return BeamConfig(self.encoding, self.cube, twist_terms, width, self.literal_biases)

    def create_decoder(self) -> SolutionDecoder:
        return SolutionDecoder(self.order, Propagator.from_formula(self.formula), self.formula.sample_columns)

    def assume_literal(self, literal: int) -> CubeStratum:
        """Return the part of this stratum in which `literal` is true."""
        return replace(self, cube=np.append(self.cube, literal))


def allocate_widths(strata: list[CubeStratum], width: int) -> list[int]:
    """Divide `width` among `strata`, mostly in proportion to their counts."""
    log_counts = np.maximum([stratum.log_count for stratum in strata], _MIN_LOG_COUNT)
    weights = np.exp(log_counts - log_counts.max())
    fractions = _MASS_WIDTH_FRACTION * weights / weights.sum() + _UNIFORM_WIDTH_FRACTION / len(strata)
    return [max(MIN_WIDTH, round(width * fraction)) for fraction in fractions]


def find_missed_modes(
    strata: list[CubeStratum], width: int, rng: np.random.Generator
) -> Steps[list[CubeStratum]]:
    """Return `strata`, split wherever a trial finds mass that their samples do not show."""
    strata = list(strata)
    unseen_literals: dict[int, list[int]] = {}  # By stratum index.
    for index, stratum_width in enumerate(allocate_widths(strata, width // _MARGINAL_WIDTH_DIVISOR)):
        if index == 0 or strata[index].log_count > _compute_log_threshold(strata, _MIN_SEARCHED_FRACTION):
            strata[index], marginals = yield from _estimate_marginals(strata[index], stratum_width, rng)
            unseen_literals[index] = rng.permutation(
                np.flatnonzero(marginals < _MAX_UNSEEN_MARGINAL)
            ).tolist()
    trial_width = max(MIN_WIDTH, width // _TRIAL_WIDTH_DIVISOR)
    pass_budget: float = max(
        _TRIAL_BUDGET_PASSES * width // trial_width, _MIN_TRIAL_COUNT * _MAX_PASSES_PER_TRIAL
    )
    while pass_budget > 0 and any(unseen_literals.values()) and len(strata) < _MAX_STRATA:
        indices = [index for index, literals in unseen_literals.items() if literals]
        index = indices[0] if rng.random() < _FIRST_STRATUM_PROBABILITY else int(rng.choice(indices))
        candidates = unseen_literals[index]
        trial_literal = candidates.pop()
        log_threshold = _compute_log_threshold(strata, _MIN_MODE_FRACTION)
        trial, pass_count = yield from _run_trial(
            strata[index].assume_literal(trial_literal), log_threshold, trial_width, rng
        )
        pass_budget -= pass_count
        if trial.log_count > log_threshold:
            trial, marginals = yield from _estimate_marginals(trial, 2 * trial_width, rng)
        if trial.log_count > log_threshold:
            new_literals = [literal for literal in candidates if marginals[literal] > _MIN_COMMON_MARGINAL]
            new_literals = sorted(new_literals, key=marginals.__getitem__)[::-1]
            new_literals.insert(1, trial_literal)
            used_literals = yield from _split_stratum(strata, index, trial, new_literals, width, rng)
            unseen_literals[index] = [literal for literal in candidates if literal not in used_literals]
            pass_budget += 2 * pass_count  # A successful trial returns twice its cost to the budget.
    return strata


def _split_stratum(
    strata: list[CubeStratum],
    index: int,
    trial: CubeStratum,
    literals: list[int],
    width: int,
    rng: np.random.Generator,
) -> Steps[list[int]]:
    """Split `strata[index]` on those of `literals` whose mass exceeds `_MIN_STRATUM_FRACTION` of the total.

    The new strata take the twist of `trial`. Return the literals used.
    """
    used_literals = []
    rejection_count = 0
    split_width = max(2 * MIN_WIDTH, width // _SPLIT_WIDTH_DIVISOR)
    for literal in literals:
        candidate = replace(
            strata[index].assume_literal(literal), twist_parameters=trial.twist_parameters.copy()
        )
        beam, _ = yield from run_beam_pass(candidate.create_config(split_width, rng), rng)
        if beam.log_total[0] > _compute_log_threshold(strata, _MIN_STRATUM_FRACTION):
            strata[index] = strata[index].assume_literal(literal ^ 1)
            strata.append(replace(candidate, log_count=float(beam.log_total[0])))
            used_literals.append(literal)
            rejection_count = 0
        elif beam.counters[HAS_DROPPED]:
            rejection_count += 1
        if rejection_count == _MAX_CONSECUTIVE_REJECTIONS or len(strata) == _MAX_STRATA:
            break
    return used_literals


def _compute_log_threshold(strata: list[CubeStratum], fraction: float) -> float:
    """Return the logarithm of `fraction` of the total count of `strata`."""
    return log_sum_exp(np.array([stratum.log_count for stratum in strata])) + math.log(fraction)


def _estimate_marginals(
    stratum: CubeStratum, width: int, rng: np.random.Generator
) -> Steps[tuple[CubeStratum, Floats]]:
    """Return `stratum` with a new `log_count`, and each literal's marginal: NaN where it is unknown."""
    config, decoder = stratum.create_config(width, rng), stratum.create_decoder()
    log_counts, sample_means = np.empty(_MARGINAL_PASS_COUNT), []
    for pass_index in range(_MARGINAL_PASS_COUNT):
        genealogy = yield from record_genealogy(config, decoder, rng)
        log_counts[pass_index], samples = yield from genealogy.sample_particles(_SAMPLES_PER_PASS, rng)
        sample_means.append(samples.mean(axis=0))
    log_total = log_sum_exp(log_counts)
    marginals = np.full((len(stratum.order), 2), np.nan)
    if log_total > -math.inf:
        weights = np.exp(log_counts - log_total)
        if weights @ weights < _MAX_WEIGHT_CONCENTRATION / _MARGINAL_PASS_COUNT:
            probabilities = weights @ np.array(sample_means)
            ranks = invert_permutation(stratum.order)[decoder.sampled_variables]
            marginals[ranks] = np.stack([probabilities, 1 - probabilities], axis=1)
    return replace(stratum, log_count=log_total - math.log(_MARGINAL_PASS_COUNT)), marginals.ravel()


def _run_trial(
    stratum: CubeStratum, log_threshold: float, width: int, rng: np.random.Generator
) -> Steps[tuple[CubeStratum, float]]:
    """Train a new twist on `stratum`. Return it with the largest estimate seen, and the passes charged."""
    stratum = replace(stratum, twist_parameters=stratum.initial_twist.copy())
    max_log_count = -math.inf
    for pass_index in range(_MAX_PASSES_PER_TRIAL):
        beam, _ = yield from run_beam_pass(stratum.create_config(width, rng), rng, stratum.twist_parameters)
        max_log_count = max(max_log_count, float(beam.log_total[0]))
        is_exact = not beam.counters[HAS_DROPPED]
        is_negligible = pass_index > 0 and -math.inf < max_log_count < log_threshold - _MAX_TRIAL_LOG_DEFICIT
        if is_exact or is_negligible:
            break
    return replace(stratum, log_count=max_log_count), pass_index + (_EXACT_PASS_CHARGE if is_exact else 1)
