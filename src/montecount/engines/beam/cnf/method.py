"""Stochastic enumeration in one variable order: exact if the beam never overflows, and otherwise unbiased."""

import copy
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from montecount.core.exact_number import MAX_EXACT_ERROR, ExactNumber
from montecount.core.job import Steps
from montecount.core.method import (
    Bounds,
    Estimator,
    ExactCount,
    Incomplete,
    Method,
    PilotContext,
    PilotResult,
    TunedEstimator,
)
from montecount.core.sampler import Particles
from montecount.engines.beam.cnf.beam_pass import (
    EMPTY_CUBE,
    MIN_WIDTH,
    NO_BIASES,
    BeamConfig,
    record_genealogy,
    run_beam_pass,
)
from montecount.engines.beam.cnf.genealogy import SolutionDecoder
from montecount.engines.beam.cnf.states import HAS_DROPPED, LIMB_BITS, Beam
from montecount.engines.beam.cnf.strata import CubeStratum, allocate_widths, find_missed_modes
from montecount.engines.elimination.bucket import bound_log_error
from montecount.numerics.arrays import FloatRows, Floats, invert_permutation
from montecount.numerics.optimal_resampling import STRATUM_COUNT
from montecount.structures.formula import SUPPORT, Formula

_MAX_BEAM_BYTES = 600 << 20
_STATE_OVERHEAD_BYTES = 200  # For each unit of width, beside its two slots of state bytes.
_MAX_INDEPENDENT_CORRELATION = 0.6  # Of the ranks in two orders that can cross-check each other.

# Costs, in seconds of a nominal core.
_MIN_FIRST_BUDGET = 8e-4
_FIRST_BUDGET_PER_STATE_LITERAL = 6e-9
_INITIAL_COST_PER_STATE_LITERAL = 3e-9  # Until a pass has been measured.
_ENCODING_COST_PER_LITERAL = 2e-7
_MIN_MERGE_COST = 6e-9
# The cost limits of a pass: a constant, plus a multiple of the replicate's budget.
_BASE_PASS_COST_LIMIT, _PASS_COST_LIMIT_FACTOR = 1, 10
_BASE_DIGITS_COST_LIMIT, _DIGITS_COST_LIMIT_FACTOR = 2, 7  # For the pass that finds all the digits.
_RETRY_COST_FACTOR = 10  # The next pilot's estimated cost, over the limit that a pass exceeded.

# Training.
_MIN_NARROW_PASSES, _MAX_NARROW_PASSES = 5, 20
_MAX_NARROW_FRACTION = 0.1  # Of the width. A pass up to it trains one random stratum only.
_TRAINING_COST_FACTOR = 1.6  # The cost of a pass that trains, over that of one that does not.
_COST_DECAY = 0.7  # The most that one pass can lower the estimated cost of a state, as a factor.
_SELECTION_WIDTH = 10_000  # Its allocation gives the probabilities with which strata are trained.

# The search for missed modes.
_MIN_MODE_SEARCH_BUDGET = 0.005
_MAX_MODE_SEARCH_WIDTH = 4000
_MAX_STABLE_LOG_CHANGE = 2  # In nats, between the last two passes.

_FROZEN_LOG_ODDS = 3.0  # Nats from the prior, in a mode's start density: a flip probability under 5%.

# Exact counts.
_INITIAL_LIMB_COUNT = 2
_LIMBS_PER_PASS_COST = 50  # Adding this many limbs costs as much as the rest of a pass.
_LOG_ERROR_PER_VARIABLE = 1e-15  # Relative to 1 + the log count.


@dataclass(frozen=True)
class BranchingOrder:
    """A permutation of the variables, numbered from 0, and a mask of the clauses to branch on, if any."""

    order: np.ndarray
    is_branching: np.ndarray | None = None


@dataclass(frozen=True, eq=False)
class BeamEstimator(Estimator):
    """The sum of one beam pass for each stratum."""

    configs: list[BeamConfig]  # By stratum.
    ranks: np.ndarray  # Of the variables that are branched on, rather than implied.
    stratum: CubeStratum  # Any of them: they share the formula and the order.

    @cached_property
    def _decoder(self) -> SolutionDecoder:
        return self.stratum.create_decoder()

    def run_replicate(self, rng: np.random.Generator) -> Steps[float]:
        log_counts = []
        for config in self.configs:
            # The beam is not bound to a name, so it is freed before the next is allocated.
            log_counts.append((yield from run_beam_pass(config, rng))[0].log_total[0])
        return float(np.logaddexp.reduce(log_counts))

    def sample_particles(self, size: int, rng: np.random.Generator) -> Steps[Particles]:
        batches = []
        for config in self.configs:
            genealogy = yield from record_genealogy(config, self._decoder, rng)
            batches.append((yield from genealogy.sample_particles(size, rng)))
            del genealogy  # Free its links before the next pass.
        log_weights = np.repeat([batch.log_count for batch in batches], size) - math.log(size)
        return Particles.from_weighted_rows(
            log_weights, np.concatenate([batch.rows for batch in batches]), size, rng
        )

    def shares_failure_mode(self, other: Estimator) -> bool:
        if not isinstance(other, BeamEstimator):
            return False
        if self.ranks is other.ranks or len(self.ranks) < 2:
            return True
        return float(np.corrcoef(self.ranks, other.ranks)[0, 1]) > _MAX_INDEPENDENT_CORRELATION


@dataclass(frozen=True)
class _WarmStartState:
    ranks: np.ndarray
    strata: list[CubeStratum]
    cost_per_state: float  # Of a pass, for each unit of width.


class _TrainingPass(NamedTuple):
    width_fraction: float
    stratum_path: int = 0  # See `STRATUM_PATH`.
    is_untrained: bool = False  # Whether the pass resamples by the initial twist.


class StochasticEnumeration(Method):
    """A beam over the variable order that `compute_order` returns."""

    engine = "enumerate"
    best_status = "exact"

    def __init__(
        self, formula: Formula, variant: str, compute_order: Callable[[], BranchingOrder], prior_weight: float
    ) -> None:
        self.formula = formula
        self.variant = variant
        self.compute_order = compute_order
        self.prior_weight = prior_weight
        self.first_cost_budget = max(
            _MIN_FIRST_BUDGET, _FIRST_BUDGET_PER_STATE_LITERAL * MIN_WIDTH * formula.literal_count
        )
        self._literal_biases: FloatRows | None = None

    def start_from(self, probabilities: Floats) -> StochasticEnumeration:
        """Return this method with a beam that favors assignments likely under `probabilities`."""
        method = copy.copy(self)
        method._literal_biases = self.formula.compute_literal_biases(probabilities)
        return method

    def run_pilot(self, context: PilotContext, rng: np.random.Generator) -> Steps[PilotResult]:
        warm_start: _WarmStartState = context.warm_start_state or self._create_warm_start()
        strata = self._copy_strata(warm_start.strata)
        cost_per_state = warm_start.cost_per_state
        yield 0.0 if context.warm_start_state else _ENCODING_COST_PER_LITERAL * self.formula.literal_count
        root = replace(strata[0], cube=EMPTY_CUBE)
        state_bytes = 2 * len(root.encoding.initial_state) + _STATE_OVERHEAD_BYTES
        max_width = max(MIN_WIDTH, min(_MAX_BEAM_BYTES, context.memory_bytes) // state_bytes)
        limb_count = 0 if self.formula.weights else _INITIAL_LIMB_COUNT
        cost_limit = _BASE_PASS_COST_LIMIT + _PASS_COST_LIMIT_FACTOR * context.replicate_cost_budget
        log_counts = []
        schedule = _schedule_training(int(context.replicate_cost_budget / cost_per_state / MIN_WIDTH), rng)
        for width_fraction, stratum_path, is_untrained in schedule:
            width = min(
                max_width,
                max(MIN_WIDTH, int(width_fraction * context.replicate_cost_budget / cost_per_state)),
            )
            if is_untrained:
                selected = [root]
            else:
                selected = strata if width_fraction > _MAX_NARROW_FRACTION else [_choose_stratum(strata, rng)]
            stratum_widths = allocate_widths(selected, width)
            total_cost = 0.0
            for stratum, stratum_width in zip(selected, stratum_widths, strict=True):
                config = stratum.create_config(stratum_width, rng, is_untrained)
                beam = None  # Two beams at once might exceed the memory limit.
                beam, cost = yield from run_beam_pass(
                    config, rng, stratum.twist_parameters, limb_count, stratum_path, cost_limit=cost_limit
                )
                if cost > cost_limit:  # In a poor order of a huge formula, each step copies most of a state.
                    next_cost = _RETRY_COST_FACTOR * cost_limit
                    return Incomplete(
                        warm_start_state=warm_start, next_cost=next_cost, note="a pass takes too long"
                    )
                if not beam.counters[HAS_DROPPED] and not len(stratum.cube):
                    pilot = yield from self._extract_exact_count(beam, cost, root, config, context, rng)
                    return replace(pilot, warm_start_state=warm_start) if isinstance(pilot, Bounds) else pilot
                total_cost += cost
                log_counts.append(float(beam.log_total[0]))
            # A beam whose states all fail early underestimates the cost of a full pass.
            min_cost_per_state = (1 if stratum_path or is_untrained else _COST_DECAY) * cost_per_state
            cost_per_state = max(total_cost / sum(stratum_widths) / _TRAINING_COST_FACTOR, min_cost_per_state)
        if len(strata) > 1:
            strata = _average_counts(strata, log_counts[-len(strata) :])
        is_stable = len(strata) > 1 or abs(log_counts[-1] - log_counts[-2]) < _MAX_STABLE_LOG_CHANGE
        if (
            context.search_missed_modes
            and context.replicate_cost_budget > _MIN_MODE_SEARCH_BUDGET
            and is_stable
        ):
            strata = yield from find_missed_modes(strata, min(width, _MAX_MODE_SEARCH_WIDTH), rng)
        configs = [
            stratum.create_config(stratum_width, rng)
            for stratum, stratum_width in zip(strata, allocate_widths(strata, width), strict=True)
        ]
        return TunedEstimator(
            BeamEstimator(configs, warm_start.ranks, strata[0]),
            warm_start_state=_WarmStartState(warm_start.ranks, strata, cost_per_state),
            next_cost=math.inf if width == max_width else None,
        )

    def _create_warm_start(self) -> _WarmStartState:
        formula, branching = self.formula, self.compute_order()
        is_branching = branching.is_branching
        if is_branching is None:
            is_branching = np.zeros(len(formula.clause_lengths), bool)
        order = branching.order.astype(np.int64)
        if self._literal_biases is not None:
            # Deciding a mode's frozen support first shows each flip's true cost early, and fixes the
            # variables that it defines. Other orders find the mode's center and lose its periphery.
            is_frozen = np.ptp(self._literal_biases, axis=1) > _FROZEN_LOG_ODDS
            is_first = (is_frozen & (formula.variable_kinds == SUPPORT))[order + 1]
            order = order[np.argsort(~is_first, kind="stable")]
        root = CubeStratum.from_formula(formula, order, is_branching)
        ranks = invert_permutation(branching.order)[formula.support - 1]
        return _WarmStartState(ranks, [root], _INITIAL_COST_PER_STATE_LITERAL * formula.literal_count)

    def _copy_strata(self, strata: list[CubeStratum]) -> list[CubeStratum]:
        """Return `strata` with this method's literal biases, and with twists that can be trained in place."""
        biases = NO_BIASES
        if self._literal_biases is not None:
            biases = self._literal_biases[strata[0].order + 1].ravel()
        return [
            replace(stratum, twist_parameters=stratum.twist_parameters.copy(), literal_biases=biases)
            for stratum in strata
        ]

    def _extract_exact_count(
        self,
        beam: Beam,
        cost: float,
        root: CubeStratum,
        config: BeamConfig,
        context: PilotContext,
        rng: np.random.Generator,
    ) -> Steps[ExactCount | Bounds]:
        """Return the count of a `beam` that dropped no state.

        If its digits are too expensive, return only tight bounds. A later pilot has a larger budget.
        """
        log_total, variable_count = float(beam.log_total[0]), self.formula.variable_count
        if context.is_sampling or self.formula.weights or log_total == -math.inf:
            sampler = None
            if context.is_sampling:
                sampler = yield from record_genealogy(config, root.create_decoder(), rng)
            # A weight is rounded for each literal and each merge.
            merge_count = min(cost / _MIN_MERGE_COST, 2.0 * config.width * variable_count)
            error = bound_log_error(self.formula, log_total, 3 * variable_count + merge_count)
            if error > MAX_EXACT_ERROR and not context.is_sampling and log_total > -math.inf:
                return Bounds(log_total - error, log_total + error)
            return ExactCount(ExactNumber.from_log(log_total, error), sampler)
        limb_count = int(log_total / math.log(2) + 2) // LIMB_BITS + 1
        cost_limit = _BASE_DIGITS_COST_LIMIT + _DIGITS_COST_LIMIT_FACTOR * context.replicate_cost_budget
        if cost * limb_count / _LIMBS_PER_PASS_COST > cost_limit:
            error = _LOG_ERROR_PER_VARIABLE * variable_count * (1 + log_total)
            return Bounds(log_total - error, log_total + error)
        if limb_count > beam.limb_count:
            beam, _ = yield from run_beam_pass(config, rng, limb_count=limb_count)
        count = sum(int(limb) << (LIMB_BITS * index) for index, limb in enumerate(beam.limbs[:limb_count]))
        return ExactCount(ExactNumber.from_rational(count))


def _choose_stratum(strata: list[CubeStratum], rng: np.random.Generator) -> CubeStratum:
    """Return a random one of `strata`, in proportion to its fraction of the width."""
    if len(strata) == 1:
        return strata[0]
    widths = np.array(allocate_widths(strata, _SELECTION_WIDTH))
    return strata[rng.choice(len(strata), p=widths / widths.sum())]


def _average_counts(strata: list[CubeStratum], log_counts: list[float]) -> list[CubeStratum]:
    """Return `strata` with the mean of each one's old count and its new one in `log_counts`."""
    return [
        replace(stratum, log_count=float(np.logaddexp(stratum.log_count, log_count)) - math.log(2))
        for stratum, log_count in zip(strata, log_counts, strict=True)
    ]


def _schedule_training(affordable_pass_count: int, rng: np.random.Generator) -> Iterator[_TrainingPass]:
    """Yield the passes of a pilot whose budget covers `affordable_pass_count` passes at `MIN_WIDTH`.

    Many narrow passes train better than a few wide ones. But a twist is trained only on the states that it
    favors, and so can miss modes: one pass uses the untrained twist, and others fix their first decisions.
    """
    yield _TrainingPass(1 / 2, is_untrained=True)
    paths = rng.permutation(STRATUM_COUNT // 2) + STRATUM_COUNT
    for index in range(min(max(affordable_pass_count, _MIN_NARROW_PASSES), _MAX_NARROW_PASSES)):
        stratum_path = int(paths[index // 2 % len(paths)]) if index % 2 else 0
        yield _TrainingPass(1 / _MAX_NARROW_PASSES, stratum_path)
    yield _TrainingPass(1 / 4)
    yield _TrainingPass(1)
