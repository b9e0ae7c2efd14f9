"""The parts that the two population annealers share: interface, constants, arrays and the tilted start."""

import copy
from abc import abstractmethod
from typing import Self

import numpy as np

from montecount.core.method import Estimator, Method
from montecount.engines.annealing.chains import PLANE_COUNT, Population
from montecount.jit.decorators import kernel
from montecount.numerics.arrays import Floats, Longs, Words
from montecount.numerics.bits import find_lowest_bit
from montecount.numerics.random import seed_generator
from montecount.numerics.simd import LANE_COUNT, VECTOR_WORDS, allocate_aligned_words
from montecount.structures.formula import Formula

SCHEDULE_EXPONENT = 3  # q = (1 - progress)³ puts the levels where the variance of the weights is largest.
SAMPLING_LEVEL_DIVISOR = 8  # Before sampling, one sweep for this many levels decorrelates resampled copies.
_STAGE_DIVISOR = 3  # Each stage but the last takes one in this many clauses or gates.

# Costs, in seconds of a nominal core.
MAX_CALL_COST = 0.02  # Of one kernel call, so that a timeout takes effect promptly.
COPY_COST = 1.5e-9  # Of copying one variable from one lane to another.
_REWEIGHTING_COST_PER_ROW, _REWEIGHTING_COST_PER_CALL = 3e-7, 3e-5
# The first budget of a stage is the smaller of two linear functions of the number of literals.
_MIN_FIRST_BUDGET = 0.005
_SMALL_BUDGET_PER_LITERAL = 1.5e-6
_LARGE_BASE_BUDGET, _LARGE_BUDGET_PER_LITERAL = 0.004, 3e-7


class PopulationEstimator(Estimator):
    """A population annealer. Two with equal `stage_count` follow the same path, whatever their moves."""

    @property
    @abstractmethod
    def stage_count(self) -> int:
        """The number of stages in which the path switches the clauses on."""

    @property
    def failure_mode(self) -> object:
        return PopulationEstimator, self.stage_count


class AnnealingMethod(Method):
    """A variant of the engine `anneal`."""

    engine = "anneal"
    prior_weight = 4.0
    start_probabilities: Floats | None = None

    def __init__(self, formula: Formula, stage_count: int) -> None:
        self.formula = formula
        self.stage_count = stage_count
        budget = min(
            _SMALL_BUDGET_PER_LITERAL * formula.literal_count,
            _LARGE_BASE_BUDGET + _LARGE_BUDGET_PER_LITERAL * formula.literal_count,
        )
        self.first_cost_budget = stage_count * max(_MIN_FIRST_BUDGET, budget)

    def start_from(self, probabilities: Floats) -> Self:
        """Return a copy whose chains start from a product density.

        The path hardens the clauses and gate weights under that density, then removes it. The estimator
        is unbiased for the whole count, but in practice its chains stay in the mode that the density covers.

        Parameters
        ----------
        probabilities
            By variable, its probability to be true, strictly between 0 and 1. Entry 0 is unused.
        """
        probabilities = np.append(0.5, np.asarray(probabilities, float)[1:])
        if (
            len(probabilities) != len(self.formula.variable_kinds)
            or not ((probabilities > 0) & (probabilities < 1)).all()
        ):
            raise ValueError(
                f"probabilities must have {len(self.formula.variable_kinds)} entries strictly between 0 and 1"
            )
        method = copy.copy(self)
        method.start_probabilities = probabilities
        method.variant = ", ".join(filter(None, [self.variant, "tilted"]))
        return method


def assign_stages(item_count: int, stage_count: int, rng: np.random.Generator) -> Longs:
    """Return a random stage for each of `item_count` clauses or gates."""
    return np.minimum(rng.permutation(item_count) % _STAGE_DIVISOR, stage_count - 1)


def create_population(node_count: int, rng: np.random.Generator) -> Population:
    """Allocate equally weighted lanes, with two rows for each of `node_count` variables or gates."""
    return Population(
        allocate_aligned_words(2 * VECTOR_WORDS * node_count),
        allocate_aligned_words(PLANE_COUNT * VECTOR_WORDS),
        allocate_aligned_words(LANE_COUNT),
        np.zeros(LANE_COUNT),
        np.empty(LANE_COUNT),
        np.empty(LANE_COUNT, np.uint32),
        seed_generator(rng, VECTOR_WORDS),
        seed_generator(rng),
        np.zeros(1, np.int64),
    )


def sample_particles(rows: Words, row_indices: Longs, size: int, rng: np.random.Generator) -> np.ndarray:
    """Return up to `size` random lanes as Boolean rows, with a column for each of `row_indices`."""
    packed = rows.reshape(-1, VECTOR_WORDS)[row_indices].view(np.uint8)
    lanes = np.unpackbits(np.ascontiguousarray(packed.T), axis=0).view(bool)
    return lanes[rng.permutation(LANE_COUNT)[:size]]


def estimate_reweighting_cost(row_count: int) -> float:
    """Return the cost of `add_row_weights` on `row_count` rows, with the calls from Python around it."""
    return _REWEIGHTING_COST_PER_ROW * row_count + _REWEIGHTING_COST_PER_CALL


@kernel
def add_row_weights(log_weights: Floats, rows: Words, row_indices: Longs, increments: Floats) -> None:
    """Add each of `increments` to `log_weights` in the lanes that are set in its row."""
    for index in range(len(row_indices)):
        increment = increments[index]
        for word in range(VECTOR_WORDS):
            bits = rows[row_indices[index] * VECTOR_WORDS + word]
            while bits:
                log_weights[np.uint64(find_lowest_bit(bits) * VECTOR_WORDS + word)] += increment
                bits &= bits - np.uint64(1)
