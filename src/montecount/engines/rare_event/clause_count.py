"""A formula as a rare-event model. The score, the number of satisfied clauses, is computed in 512 lanes."""

from functools import cached_property

import numpy as np

from montecount.core.errors import InputError
from montecount.engines.annealing.chains import (
    TRUE_ROW,
    ClauseBytecode,
    Population,
    measure_energies,
    sample_from_prior,
)
from montecount.engines.annealing.method import allocate_population, compile_bytecode
from montecount.engines.rare_event.distributions import MAX_SIZE, Bernoulli, Distribution
from montecount.engines.rare_event.model import RareEventModel, ScoredBatch
from montecount.jit.decorators import helper, kernel
from montecount.numerics.arrays import ByteRows, Floats, Longs, WordRows, expand_row_indices, to_signed
from montecount.numerics.simd import (
    LANE_COUNT,
    VECTOR_WORDS,
    broadcast_word,
    load_lanes,
    negate_lanes,
    store_lanes,
)
from montecount.structures.formula import Formula

_MAX_BLOCK_ENTRIES = 4_000_000  # Clauses times variables.
_CHUNK_VALUES_PER_LANE = 1 << 13
# Costs in seconds.
_POINT_COST_PER_VARIABLE = 1.5e-10
_POINT_COST_PER_LITERAL = 6e-12
_POINT_BASE_COST = 5e-9
_BATCH_BASE_COST = 1e-4


class ClauseCountScore(RareEventModel):
    """The event that a random assignment satisfies every clause of `formula`."""

    is_process_safe = True

    def __init__(self, formula: Formula) -> None:
        if formula.is_projected:
            raise InputError("the rare-event methods cannot count a projection")
        if not 0 < formula.variable_count <= MAX_SIZE:
            raise InputError(
                f"the rare-event methods take 1 to {MAX_SIZE} variables, not {formula.variable_count}"
            )
        self.formula = formula
        log_weights = formula.log_weights[1:]
        log_totals = np.logaddexp.reduce(log_weights, axis=1)
        self.distribution = Bernoulli(
            np.exp(log_weights[:, 0] - log_totals) if formula.weights else [0.5] * len(log_weights)
        )
        self.level = len(formula.clause_lengths)
        self.log_scale = float(log_totals.sum())
        self._nonempty_clauses = formula.select_clauses(formula.clause_lengths > 0)
        if len(formula.clause_lengths) * formula.variable_count <= _MAX_BLOCK_ENTRIES:
            self.blocks = np.zeros((len(formula.clause_lengths), formula.variable_count), bool)
            self.blocks[expand_row_indices(formula.clause_offsets), np.abs(formula.literals) - 1] = True

    @cached_property
    def _bytecode(self) -> ClauseBytecode:
        return compile_bytecode(
            self._nonempty_clauses,
            np.zeros(len(self._nonempty_clauses.clause_lengths), np.int64),
            includes_moves=False,
        )

    @property
    def sample_cost(self) -> float:
        return (
            _POINT_COST_PER_VARIABLE * self.formula.variable_count
            + _POINT_COST_PER_LITERAL * self.formula.literal_count
            + _POINT_BASE_COST
        )

    @property
    def chunk_size(self) -> int:
        return LANE_COUNT * max(1, _CHUNK_VALUES_PER_LANE // self.formula.variable_count)

    def block_scores(self, points: np.ndarray) -> np.ndarray:
        return self.formula.evaluate_clauses(points)

    def score(self, points: np.ndarray) -> np.ndarray:
        group_count = -(-len(points) // LANE_COUNT)
        variable_count = self.formula.variable_count
        is_false = np.zeros((variable_count, group_count * LANE_COUNT), bool)
        np.logical_not(points.T, out=is_false[:, : len(points)])
        words = (
            np.packbits(is_false, axis=1, bitorder="little")
            .view(np.uint64)
            .reshape(variable_count, group_count, VECTOR_WORDS)
        )
        packed = np.ascontiguousarray(words.transpose(1, 0, 2)).reshape(group_count, -1)
        return self._compute_scores(self._bytecode, packed, None)[: len(points)]

    def sample_batch(self, distribution: Distribution, count: int, rng: np.random.Generator) -> ScoredBatch:
        # Lanes share the rounding of their probabilities, which would break crude sampling's guarantee.
        if not isinstance(distribution, Bernoulli) or (
            distribution is self.distribution and self.formula.weights
        ):
            return super().sample_batch(distribution, count, rng)
        true_odds = np.append(1, distribution.means / np.maximum(1 - distribution.means, 1e-300))
        packed = np.empty((-(-count // LANE_COUNT), distribution.size * VECTOR_WORDS), np.uint64)
        scores = self._compute_scores(self._bytecode._replace(odds=true_odds), packed, rng)[:count]

        def get_points(indices: Longs) -> np.ndarray:
            unpacked = np.empty((len(indices), distribution.size), np.uint8)
            _unpack_points(packed, indices, unpacked)
            return unpacked

        return ScoredBatch(scores, get_points, count * self.sample_cost + _BATCH_BASE_COST)

    def _compute_scores(
        self, bytecode: ClauseBytecode, packed: WordRows, rng: np.random.Generator | None
    ) -> Floats:
        """Return the score of each point in `packed`, which is first sampled if `rng` is given."""
        scores = np.empty(len(packed) * LANE_COUNT)
        population = allocate_population(bytecode, rng or np.random.default_rng(0))
        _score_packed_points(
            bytecode, population, packed, rng is not None, len(self._nonempty_clauses.clause_lengths), scores
        )
        return scores


@helper
def _copy_lanes(population: Population, packed: WordRows, group: int, is_sampled: bool) -> None:
    """Copy `population` to `packed[group]` if `is_sampled`, else in the other direction."""
    for variable in range(packed.shape[1] // VECTOR_WORDS):
        row = 2 * VECTOR_WORDS * (variable + 1)
        if is_sampled:
            store_lanes(packed[group], variable * VECTOR_WORDS, load_lanes(population.rows, row))
        else:
            store_lanes(population.rows, row, load_lanes(packed[group], variable * VECTOR_WORDS))
            store_lanes(
                population.rows,
                row + VECTOR_WORDS,
                negate_lanes(load_lanes(packed[group], variable * VECTOR_WORDS)),
            )


@kernel
def _score_packed_points(
    bytecode: ClauseBytecode,
    population: Population,
    packed: WordRows,
    is_sampled: bool,
    clause_count: int,
    scores: Floats,
) -> None:
    """Fill `scores`. A row of `packed` holds 512 points: per variable, the lanes in which it is false."""
    store_lanes(population.rows, TRUE_ROW * VECTOR_WORDS, broadcast_word(-1))
    for group in range(len(packed)):
        if is_sampled:
            sample_from_prior(bytecode, population)
        _copy_lanes(population, packed, group, is_sampled)
        measure_energies(bytecode, population, 0)
        for word in range(VECTOR_WORDS):
            for bit in range(64):
                scores[group * LANE_COUNT + 64 * word + bit] = clause_count - to_signed(
                    population.energies[bit * VECTOR_WORDS + word]
                )


@kernel
def _unpack_points(packed: WordRows, indices: Longs, points: ByteRows) -> None:
    for row in range(len(indices)):
        words = packed[indices[row] // LANE_COUNT]
        word = indices[row] // 64 % VECTOR_WORDS
        bit = np.uint64(indices[row] % 64)
        for variable in range(points.shape[1]):
            points[row, variable] = ~words[np.uint64(variable * VECTOR_WORDS + word)] >> bit & np.uint64(1)
