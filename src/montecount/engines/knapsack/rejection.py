"""Rejection sampling: the count is an upper bound times the acceptance probability of a proposal.

Rounding the weights down gives a relaxation with a few more subsets, which a table counts and samples (Dyer,
2003). Tilting includes each item independently, with the probability from Chernoff's bound; it suits many
items or constraints.
"""

import math
from abc import abstractmethod
from dataclasses import dataclass
from functools import partial

import numpy as np

from montecount.core.job import Resource, Steps
from montecount.core.method import Bounds, Estimator, Method, PilotContext, PilotResult, TunedEstimator
from montecount.core.sampler import Particles
from montecount.engines.knapsack.constraints import LinearConstraints
from montecount.numerics.arrays import FloatRows, Floats, Longs
from montecount.numerics.bisection import find_threshold

# A cell is an entry of the table, or one item of one proposed subset.
_MAX_CELLS = 1 << 25
_CHUNK_CELLS = 1 << 17
_BYTES_PER_CELL = 24
_MIN_SAMPLE_COUNT = 64
_DESCENT_PASS_COUNT = 12  # Of coordinate descent over the constraints' multipliers.
_ROUNDING_ERROR_PER_TERM = 1e-11
_TABLE_BUDGET_FACTOR = 3  # Times the cost budget of a replicate.

# In nominal seconds.
_BASE_PILOT_COST = 0.005
_COST_PER_TABLE_CELL = 1e-8
_COST_PER_TABLE_ROW = 5e-6
_COST_PER_ROUNDED_ITEM = 1e-5
_COST_PER_ROUNDED_CELL = 2.5e-8
_BUDGET_PER_ROUNDED_CELL = 1e-7
_COST_PER_TILTED_CHUNK = 3e-5
_COST_PER_TILTED_CELL = 5e-9
_COST_PER_LINE_SEARCH = 2e-4
_COST_PER_LINE_SEARCH_ITEM = 4e-7


@dataclass(frozen=True, eq=False)
class _RejectionEstimator(Estimator):
    """Estimates the count as exp(`log_bound`) times the accepted fraction of `sample_count` proposals."""

    constraints: LinearConstraints
    sample_count: int
    log_bound: float
    samples_exactly = True

    @abstractmethod
    def propose_subsets(self, rng: np.random.Generator) -> Steps[np.ndarray]:
        """Return subsets among which each feasible one occurs `sample_count` / bound times on average."""

    def run_replicate(self, rng: np.random.Generator) -> Steps[float]:
        return self._estimate_log_count((yield from self._sample_feasible(rng)))

    def sample_particles(self, size: int, rng: np.random.Generator) -> Steps[Particles]:
        batches = [(yield from self._sample_feasible(rng))]
        remaining_count = size - len(batches[0])
        while remaining_count > 0:
            batches.append((yield from self._sample_feasible(rng)))
            remaining_count -= len(batches[-1])
        return Particles(self._estimate_log_count(batches[0]), np.concatenate(batches)[:size])

    def _estimate_log_count(self, accepted: np.ndarray) -> float:
        return self.log_variance_to_mean_bound + math.log(len(accepted)) if len(accepted) else -math.inf

    def _sample_feasible(self, rng: np.random.Generator) -> Steps[np.ndarray]:
        subsets = yield from self.propose_subsets(rng)
        return subsets[self.constraints.compute_excess(subsets) == 0]

    @property
    def log_variance_to_mean_bound(self) -> float:
        return self.log_bound - math.log(self.sample_count)

    @property
    def failure_mode(self) -> object:
        """One for all subclasses, which excludes cross-checks: a guaranteed interval takes little longer."""
        return _RejectionEstimator

    @property
    def rounding_error(self) -> float:
        """A bound on the absolute error of `log_bound`."""
        return _ROUNDING_ERROR_PER_TERM * (self.constraints.item_count + abs(self.log_bound))


@dataclass(frozen=True, eq=False)
class RoundingEstimator(_RejectionEstimator):
    is_complemented: np.ndarray  # For each item, whether its weight was negative.
    weights: Longs
    log_counts: FloatRows  # Entry (i, c) counts the subsets of the first i items that fit capacity c.

    def propose_subsets(self, rng: np.random.Generator) -> Steps[np.ndarray]:
        is_included = np.empty((len(self.weights), self.sample_count), bool)
        capacities = np.full(self.sample_count, self.log_counts.shape[1] - 1)
        for item in reversed(range(len(self.weights))):
            skip_probabilities = np.exp(
                self.log_counts[item, capacities] - self.log_counts[item + 1, capacities]
            )
            is_included[item] = rng.random(self.sample_count) >= skip_probabilities
            capacities -= self.weights[item] * is_included[item]
        yield len(self.weights) * (_COST_PER_ROUNDED_ITEM + _COST_PER_ROUNDED_CELL * self.sample_count)
        return is_included.T ^ self.is_complemented


class RoundingMethod(Method):
    """Dyer's method. Of several constraints, it uses the one whose relaxation has the fewest subsets."""

    engine = "rounding"
    best_status = "guaranteed"
    requires_cross_check = False
    resource = Resource.PROCESS

    def __init__(self, constraints: LinearConstraints) -> None:
        self.constraints = constraints
        first_cell_count = min(_MAX_CELLS, 4 * constraints.item_count**2)
        self.first_cost_budget = _BASE_PILOT_COST + _COST_PER_TABLE_CELL * first_cell_count

    def run_pilot(self, context: PilotContext, rng: np.random.Generator) -> Steps[PilotResult]:
        item_count = self.constraints.item_count
        row_count = len(self.constraints.weights)
        max_cells = min(_MAX_CELLS, context.memory_bytes // _BYTES_PER_CELL)
        cell_count = min(
            max_cells,
            int(_TABLE_BUDGET_FACTOR * context.replicate_cost_budget / _COST_PER_TABLE_CELL / row_count),
        )
        sample_cells = min(max_cells // 4, int(context.replicate_cost_budget / _BUDGET_PER_ROUNDED_CELL))
        sample_count = max(_MIN_SAMPLE_COUNT, sample_cells // item_count)
        best = yield from self._build_estimator(0, cell_count, sample_count)
        for row in range(1, row_count):
            candidate = yield from self._build_estimator(row, cell_count, sample_count)
            best = min(best, candidate, key=lambda estimator: estimator.log_bound)
        log_upper_bound = best.log_bound + best.rounding_error
        is_unrounded = row_count == 1 and best.log_counts.shape[1] > self.constraints.normalize_row(0)[1]
        if is_unrounded and not context.is_sampling:
            log_lower_bound = best.log_bound - best.rounding_error
            return Bounds(log_lower_bound, log_upper_bound, next_cost=math.inf)
        is_at_memory_limit = cell_count == max_cells and sample_count * item_count > max_cells // 5
        return TunedEstimator(
            best, log_upper_bound=log_upper_bound, next_cost=math.inf if is_at_memory_limit else None
        )

    def _build_estimator(self, row: int, cell_count: int, sample_count: int) -> Steps[RoundingEstimator]:
        """Round constraint `row` down until its table has about `cell_count` entries."""
        weights, capacity = self.constraints.normalize_row(row)
        rounded_capacity = min(capacity, max(1, cell_count // len(weights)))
        width = rounded_capacity + 1
        rounded_weights = np.array(
            [min(width, weight * rounded_capacity // capacity if capacity else weight) for weight in weights]
        )
        log_counts = np.zeros((len(weights) + 1, width))
        for item, weight in enumerate(rounded_weights):
            previous = log_counts[item]
            log_counts[item + 1] = previous
            np.logaddexp(previous[weight:], previous[: width - weight], out=log_counts[item + 1, weight:])
            yield 2 * _COST_PER_TABLE_CELL * rounded_capacity + _COST_PER_TABLE_ROW
        is_complemented = self.constraints.weights[row] < 0
        log_bound = float(log_counts[-1, -1])
        return RoundingEstimator(
            self.constraints, sample_count, log_bound, is_complemented, rounded_weights, log_counts
        )


@dataclass(frozen=True, eq=False)
class TiltingEstimator(_RejectionEstimator):
    # The sum of the constraints, weighted by their multipliers: each item's weight, then the capacity.
    surrogate_row: Floats

    def propose_subsets(self, rng: np.random.Generator) -> Steps[np.ndarray]:
        """Light subsets are sampled more often, so each is accepted with probability exp(-slack)."""
        probabilities = _compute_inclusion_probabilities(self.surrogate_row)
        chunk_size = max(1, _CHUNK_CELLS // len(probabilities))
        accepted = []
        for start in range(0, self.sample_count, chunk_size):
            shape = min(chunk_size, self.sample_count - start), len(probabilities)
            subsets = rng.random(shape) < probabilities
            slacks = self.surrogate_row[-1] - subsets @ self.surrogate_row[:-1]
            accepted.append(subsets[(slacks > -1) & (slacks < rng.standard_exponential(len(slacks)))])
            yield _COST_PER_TILTED_CHUNK + _COST_PER_TILTED_CELL * subsets.size
        return np.concatenate(accepted)


class TiltingMethod(Method):
    """Exponential tilting. Its warm-start state is the surrogate constraint."""

    engine = "tilting"
    best_status = "guaranteed"
    requires_cross_check = False
    first_cost_budget = 0.003

    def __init__(self, constraints: LinearConstraints) -> None:
        self.constraints = constraints

    def run_pilot(self, context: PilotContext, rng: np.random.Generator) -> Steps[PilotResult]:
        surrogate_row = (
            (yield from self._optimize_surrogate_row())
            if context.warm_start_state is None
            else context.warm_start_state
        )
        cell_count = min(
            context.memory_bytes // _BYTES_PER_CELL,
            int(context.replicate_cost_budget / _COST_PER_TILTED_CELL),
        )
        sample_count = max(_MIN_SAMPLE_COUNT, cell_count // self.constraints.item_count)
        log_bound = float(np.logaddexp(0, -surrogate_row[:-1]).sum() + surrogate_row[-1])
        estimator = TiltingEstimator(self.constraints, sample_count, log_bound, surrogate_row)
        log_upper_bound = log_bound + estimator.rounding_error * (1 + abs(surrogate_row[-1]))
        return TunedEstimator(estimator, log_upper_bound=log_upper_bound, warm_start_state=surrogate_row)

    def _optimize_surrogate_row(self) -> Steps[Floats]:
        """Minimize Chernoff's bound over non-negative multipliers, by coordinate descent.

        Any such multipliers give a bound. It is least where each constraint just holds in expectation.
        """
        rows = self.constraints.scaled_rows
        multipliers = np.zeros(len(rows))
        surrogate_row = np.zeros(rows.shape[1])
        for _ in range(_DESCENT_PASS_COUNT if len(rows) > 1 else 1):
            for index, row in enumerate(rows):
                other_rows_sum = surrogate_row - multipliers[index] * row
                multipliers[index] = find_threshold(partial(_holds_in_expectation, row, other_rows_sum), 1.0)
                surrogate_row = other_rows_sum + multipliers[index] * row
                yield _COST_PER_LINE_SEARCH + _COST_PER_LINE_SEARCH_ITEM * len(row)
        return multipliers @ rows


def _compute_inclusion_probabilities(surrogate_row: Floats) -> Floats:
    return np.exp(-np.logaddexp(0, surrogate_row[:-1]))


def _holds_in_expectation(row: Floats, other_rows_sum: Floats, multiplier: float) -> bool:
    return bool(_compute_inclusion_probabilities(other_rows_sum + multiplier * row) @ row[:-1] <= row[-1])
