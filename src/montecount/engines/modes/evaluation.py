"""From a candidate cube to a mode: the mass around the cube, and whether an estimator misses that mass."""

import logging
import math
from dataclasses import replace

import numpy as np

from montecount.core.job import Steps
from montecount.core.method import Estimator, MethodAbortedError, PilotContext, TunedEstimator
from montecount.core.mode_search import ModeSearchContext
from montecount.engines.modes.cubes import Cube
from montecount.engines.modes.partition import Mode, SampleSet, select_remainder
from montecount.engines.modes.strata import ROW_COUNT, SupportsStart, compute_prior, start_in_mode
from montecount.numerics.arrays import Floats
from montecount.numerics.logspace import log_sum_exp
from montecount.structures.formula import Formula

logger = logging.getLogger(__name__)

# Masses, as fractions of the reference count.
MAJOR_MASS = 0.3
_MIN_MISSED_MASS = 0.02
_CERTAINLY_MISSED_MASS = 1.5

_ANCHOR_FLIP_PROBABILITY = 0.02  # Of a cube's literals, in the density that an evaluation starts from.
_MAX_REFINEMENTS = 4
_REPLICATE_COUNT = 2  # For each refinement.
_DIFFUSE_LOG_GAP = 3.0  # Nats between a mode's mass and its cube's weight: under 5% is proven.
_MIN_LOG_GROWTH = 0.4  # Nats. A smaller change of a mode's mass is treated as noise.
_MAX_LOG_GAP = 12.0  # Nats below the reference, beyond which a mode is not refined further.
_CELL_COST = 6e-9  # Of fitting and applying a half-space, for each variable of each sample.

_HOLDOUT_BATCH, _MAX_HOLDOUT_REPLICATES = 4, 32
_MIN_EXPECTED_HITS = 6  # Independent holdout samples that would fall in the modes if they were covered.
_MAX_COVERAGE = 1 / 3  # Of the modes' mass that the reference may find, and still have missed them.


def collect_samples(
    formula: Formula, estimator: Estimator, replicate_count: int, rng: np.random.Generator
) -> Steps[SampleSet]:
    """Return the replicates that found a model, up to the first that aborts."""
    replicates, log_counts = [], []
    for _ in range(replicate_count):
        try:
            log_count, rows = yield from estimator.sample_particles(ROW_COUNT, rng)
        except MethodAbortedError as error:
            logger.debug("an estimator could not sample: %s", error)
            break
        if log_count > -math.inf:
            replicates.append(rows[:, : len(formula.sample_columns)])
            log_counts.append(log_count)
    return SampleSet(replicates, log_counts)


class ModeEvaluator:
    """Estimates the mass around cubes with `method`, at the replicate cost `context.replicate_cost_budget`.

    Parameters
    ----------
    samples
        Of the reference estimator.
    """

    def __init__(
        self,
        formula: Formula,
        method: SupportsStart,
        samples: SampleSet,
        context: ModeSearchContext,
        rng: np.random.Generator,
    ) -> None:
        self._formula, self._method, self._samples, self._rng = formula, method, samples, rng
        self._reference = context.reference
        self._context = PilotContext(context.replicate_cost_budget, memory_bytes=context.memory_bytes)
        self._prior = compute_prior(formula)[formula.sample_columns + 1]

    def find_mode(self, cube: Cube, known_modes: list[Mode]) -> Steps[Mode | None]:
        """Alternate between sampling from a mode and refitting it, while its estimated mass grows."""
        variables, log_reference = self._formula.sample_columns + 1, self._reference.log_count
        remainder = select_remainder(known_modes, self._samples)
        rows = np.where(cube.is_fixed[variables], cube.values[variables], self._sample_prior())
        if (mode := (yield from self._fit_mode(SampleSet([rows]), remainder, known_modes))) is None:
            return None
        best = replace(mode, log_mass=cube.log_weight if mode.contains_rows(rows).all() else -math.inf)
        for iteration in range(_MAX_REFINEMENTS):
            samples = yield from self._sample_mode(mode, is_anchor=not iteration)
            if not samples.replicates:
                break
            # These samples did not fit the stratum, and one outlying replicate does not establish a mode.
            log_mass = float(_estimate_log_masses(samples, [mode]).min())
            logger.debug(
                "cube of log-weight %.1f: log-mass %.1f on %d columns, against %.1f",
                *(cube.log_weight, log_mass, len(mode.columns), log_reference),
            )
            has_grown = log_mass > best.log_mass + _MIN_LOG_GROWTH
            if log_mass > best.log_mass - _MIN_LOG_GROWTH:
                log_mass = max(log_mass, best.log_mass)
                best = replace(
                    mode, log_mass=log_mass, is_diffuse=log_mass > cube.log_weight + _DIFFUSE_LOG_GAP
                )
            is_negligible = max(samples.log_counts) < log_reference - _MAX_LOG_GAP
            # A stratum around one model may be too tight for its mode, so the first is always refitted.
            if iteration and (is_negligible or not has_grown):
                break
            if (mode := (yield from self._fit_mode(samples, remainder, known_modes))) is None:
                return best if best.log_mass == cube.log_weight else None
        return best

    def confirm_missed(self, modes: list[Mode]) -> Steps[bool]:
        """Return True if fresh replicates of the reference find too little of the mass of `modes`."""
        reference = self._reference
        mass = math.exp(
            min(log_sum_exp(np.array([mode.log_mass for mode in modes])) - reference.log_count, 1.0)
        )
        if not (_MIN_MISSED_MASS < mass < _CERTAINLY_MISSED_MASS and reference.estimator):
            return mass >= _CERTAINLY_MISSED_MASS
        holdout_masses, effective_size = list[float](), 0.0
        while effective_size * mass < _MIN_EXPECTED_HITS and len(holdout_masses) < _MAX_HOLDOUT_REPLICATES:
            holdout = yield from collect_samples(
                self._formula, reference.estimator, _HOLDOUT_BATCH, self._rng
            )
            log_masses = _estimate_log_masses(holdout, modes) - reference.log_count
            holdout_masses += [
                *np.exp(np.minimum(log_masses, 9)),
                *[0.0] * (_HOLDOUT_BATCH - len(log_masses)),
            ]
            effective_size += holdout.effective_size
            logger.debug("holdout of size %.0f: %.3f of %.3f", effective_size, np.mean(holdout_masses), mass)
            if np.median(holdout_masses) > _MAX_COVERAGE * mass:
                return False
        # A major mode that only a minority of replicates reach is better estimated as a stratum, unless it is
        # diffuse: its own run may then cover the stratum less well than the reference does.
        if mass > MAJOR_MASS and not any(mode.is_diffuse for mode in modes):
            return True
        is_conclusive = effective_size * mass >= _MIN_EXPECTED_HITS
        return bool(is_conclusive and np.mean(holdout_masses) < _MAX_COVERAGE * mass)

    def _sample_prior(self) -> np.ndarray:
        return self._rng.random((ROW_COUNT, len(self._prior)), np.float32) < self._prior

    def _fit_mode(
        self, samples: SampleSet, remainder: SampleSet, known_modes: list[Mode]
    ) -> Steps[Mode | None]:
        row_count = len(samples.rows) * (1 + len(known_modes)) + sum(map(len, remainder.replicates))
        yield 5e-4 + _CELL_COST * row_count * len(self._prior)
        mode = Mode.from_samples(samples, remainder, known_modes) if remainder.replicates else None
        if mode or (remainder.replicates and self._reference.has_acceptable_variance):
            return mode
        return Mode.from_samples(samples, SampleSet([self._sample_prior()]), known_modes)

    def _sample_mode(self, mode: Mode, is_anchor: bool) -> Steps[SampleSet]:
        method = start_in_mode(self._method, self._formula, mode, _ANCHOR_FLIP_PROBABILITY * is_anchor)
        context = replace(
            self._context,
            replicate_cost_budget=max(method.first_cost_budget, self._context.replicate_cost_budget),
        )
        try:
            pilot = yield from method.run_pilot(context, self._rng)
            if isinstance(pilot, TunedEstimator):
                return (
                    yield from collect_samples(self._formula, pilot.estimator, _REPLICATE_COUNT, self._rng)
                )
        except MethodAbortedError as error:
            logger.debug("%s could not sample a mode: %s", method.name, error)
        return SampleSet([])


def _estimate_log_masses(samples: SampleSet, modes: list[Mode]) -> Floats:
    """Return each replicate's estimate of the mass in any of `modes`."""
    fractions = [
        np.any([mode.contains_rows(rows) for mode in modes], axis=0).mean() for rows in samples.replicates
    ]
    with np.errstate(divide="ignore"):
        return np.add(samples.log_counts, np.log(fractions))
