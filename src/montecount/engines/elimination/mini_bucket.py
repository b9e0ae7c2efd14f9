"""Weighted mini-buckets (Liu and Ihler, 2011): a proven upper bound, and a proposal for importance sampling.

A bucket that is too wide is split, and by Hölder's inequality the power sums of its mini-buckets bound its
sum. Sampling the variables in reverse order from the mini-buckets' conditionals multiplies the bound by a
factor of at most 1 per step. The product is an unbiased estimate of the count, with bounded weights unless
the particles are resampled.
"""

import math
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from montecount.core.exact_number import ZERO, ExactNumber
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
from montecount.engines.elimination.bucket import (
    MIN_LOG,
    Clause,
    Factor,
    LogArithmetic,
    assign_clauses_to_buckets,
    multiply_factors,
)
from montecount.engines.elimination.method import (
    ENTRY_BYTES,
    MAX_UNSPLIT_CLAUSE_LENGTH,
    compute_tree_decomposition,
)
from montecount.jit.decorators import helper, kernel
from montecount.numerics.arrays import (
    ByteRows,
    Bytes,
    Floats,
    Indices,
    Longs,
    Words,
    compute_offsets,
    invert_permutation,
)
from montecount.numerics.logspace import log_sum_exp
from montecount.numerics.random import sample_uniform, seed_generator
from montecount.numerics.resampling import resample_in_place
from montecount.structures.formula import EXISTENTIAL, Formula
from montecount.structures.tree_decomposition import TreeDecomposition

_MAX_ENTRIES = 1 << 25  # Over all factors.
_MAX_PARTICLE_BYTES = 1 << 28  # Over all particles.
_PARTICLE_OVERHEAD_BYTES = 64
_MIN_PARTICLE_COUNT = 16
# If the count is at least this fraction of the upper bound, the variance bound beats resampling.
_MIN_BOUND_FRACTION = 0.02
_BOUNDED_SIZE_DIVISOR = 8  # Replicates with a variance bound are this many times smaller.
_ESS_THRESHOLD = 0.6  # The fraction of the particle count below which particles are resampled.
# If more than this fraction of the buckets exceeds this width, the bound is slow to compute, and loose.
_DENSE_FRACTION = 0.2
_DENSE_WIDTH = 100
_DENSE_COST_FACTOR = 100  # The next pilot run's cost for such a formula, in replicate budgets.
_FACTOR_BUDGET_FACTOR = 2  # The budget for building factors, in replicate budgets.
_FACTORS_PER_WIDE_BUCKET = 3  # An initial guess.
_BOUND_TOLERANCE = 1e-9  # Relative, of the log upper bound. It covers rounding errors.
# Costs in seconds.
_STEP_COST = 0.02  # Between yields.
_INITIAL_BASE_BUDGET = 0.005
_MINI_BUCKET_COST = 1e-4
_ENTRY_COST = 2e-8
_PARTITION_COST = 3e-6  # Per factor or clause, and mini-bucket.
_PARTICLE_COST_PER_CONTEXT_VARIABLE = 3e-10
_PARTICLE_COST_PER_MINI_BUCKET = 2e-9
_PARTICLE_COST_PER_VARIABLE = 1.2e-8


class _Conditionals(NamedTuple):
    """The conditional tables of all mini-buckets. A context is a scope without the bucket's variable."""

    mini_bucket_offsets: Longs  # By variable.
    context_offsets: Longs  # By mini-bucket.
    contexts: Longs
    table_offsets: Longs
    entries: Floats  # Per context: log(mini-bucket / message) for true, then for false.
    last_uses: Longs  # By variable: the last variable, in sampling order, whose context has it.


class _ParticleState(NamedTuple):
    is_false: ByteRows
    log_weights: Floats
    log_true: Floats
    log_false: Floats
    indices: Indices
    scratch: Bytes
    random_state: Words


@dataclass(frozen=True, eq=False)
class MiniBucketEstimator(Estimator):
    """Importance sampling from the mini-bucket proposal, optionally with resampling."""

    conditionals: _Conditionals
    log_upper_bound: float
    particle_count: int
    use_resampling: bool
    sample_ranks: Longs  # The rank in the elimination order of each sample column.

    def run_replicate(self, rng: np.random.Generator) -> Steps[float]:
        log_weights, _ = yield from self._sample_weighted(self.particle_count, rng)
        return log_sum_exp(log_weights)

    def sample_particles(self, size: int, rng: np.random.Generator) -> Steps[Particles]:
        log_weights, is_false = yield from self._sample_weighted(
            size if self.samples_exactly else self.particle_count, rng
        )
        if self.samples_exactly:
            return Particles(self.log_upper_bound, is_false[self.sample_ranks].T == 0)
        log_count, indices = Particles.from_weighted_rows(log_weights, np.arange(len(log_weights)), size, rng)
        return Particles(log_count, is_false[:, indices][self.sample_ranks].T == 0)

    @property
    def samples_exactly(self) -> bool:
        """True if no bucket was split."""
        return len(self.conditionals.context_offsets) == len(self.conditionals.mini_bucket_offsets)

    def _sample_weighted(
        self, particle_count: int, rng: np.random.Generator
    ) -> Steps[tuple[Floats, ByteRows]]:
        """Return the particles' log weights, which sum to the estimate, and their false variables by rank."""
        variable_count = len(self.conditionals.last_uses)
        log_buffers = np.zeros((3, particle_count))
        indices = np.empty(particle_count, np.uint32)
        is_false = np.empty((variable_count + 1, particle_count), np.uint8)
        particles = _ParticleState(
            is_false,
            log_buffers[0],
            log_buffers[1],
            log_buffers[2],
            indices,
            is_false[-1],
            seed_generator(rng),
        )
        cost_per_variable = particle_count * _estimate_particle_cost(self.conditionals) / variable_count
        stride = math.ceil(_STEP_COST / cost_per_variable)
        log_count = self.log_upper_bound
        for end in range(variable_count, 0, -stride):
            log_count += _sample_variables(
                self.conditionals, particles, max(0, end - stride), end, self.use_resampling
            )
            yield cost_per_variable * min(stride, end)
        return log_buffers[0] + log_count - math.log(particle_count), is_false

    @property
    def log_variance_to_mean_bound(self) -> float | None:
        return None if self.use_resampling else self.log_upper_bound - math.log(self.particle_count)


class WeightedMiniBuckets(Method):
    """Bounds a component's count, and estimates it with the bound's proposal."""

    engine = "eliminate"
    variant = "mini-buckets"
    best_status = "guaranteed"
    is_required_for_validation = False

    def __init__(self, formula: Formula) -> None:
        self.formula = formula.split_long_clauses(MAX_UNSPLIT_CLAUSE_LENGTH)
        self.first_cost_budget = _INITIAL_BASE_BUDGET + _MINI_BUCKET_COST * formula.variable_count / 2

    def run_pilot(self, context: PilotContext, rng: np.random.Generator) -> Steps[PilotResult]:
        """Bound the count. The warm start holds the decomposition and the number of full-width factors."""
        formula = self.formula
        decomposition, full_factor_count = context.warm_start_state or (
            compute_tree_decomposition(formula),
            None,
        )
        if not context.warm_start_state and (decomposition.widths > _DENSE_WIDTH).mean() > _DENSE_FRACTION:
            next_cost = _DENSE_COST_FACTOR * context.replicate_cost_budget
            return Incomplete(
                warm_start_state=(decomposition, None), next_cost=next_cost, note="the formula is too dense"
            )
        entry_limit = min(
            _MAX_ENTRIES,
            context.memory_bytes // ENTRY_BYTES,
            _FACTOR_BUDGET_FACTOR * context.replicate_cost_budget / _ENTRY_COST,
        )
        wide_bucket_count = int((decomposition.widths > MAX_UNSPLIT_CLAUSE_LENGTH).sum())
        full_factor_count = full_factor_count or _FACTORS_PER_WIDE_BUCKET * wide_bucket_count + 1
        width = max(MAX_UNSPLIT_CLAUSE_LENGTH, int(math.log2(entry_limit / full_factor_count)))
        log_upper_bound, conditionals = yield from _compute_upper_bound(formula, decomposition.order, width)
        if log_upper_bound == -math.inf:
            return ExactCount(ZERO)
        state = decomposition, max(1.0, len(conditionals.entries) / 2**width)
        tolerance = _BOUND_TOLERANCE * (1 + abs(log_upper_bound))
        bounds = Bounds(
            log_upper_bound=log_upper_bound + tolerance, warm_start_state=state, note="gave an upper bound"
        )
        particle_bytes = formula.variable_count + _PARTICLE_OVERHEAD_BYTES
        max_particle_count = min(_MAX_PARTICLE_BYTES, context.memory_bytes // 2) // particle_bytes
        affordable_count = context.replicate_cost_budget / _estimate_particle_cost(conditionals)
        particle_count = int(max(_MIN_PARTICLE_COUNT, min(affordable_count, max_particle_count)))
        if context.is_sampling:  # Resampling must then copy every variable, not only those in later contexts.
            conditionals.last_uses[:] = -1
        estimator = MiniBucketEstimator(
            conditionals,
            log_upper_bound,
            particle_count,
            False,
            invert_permutation(decomposition.order)[formula.sample_columns],
        )
        if context.is_sampling and estimator.samples_exactly:
            return ExactCount(ExactNumber.from_log(log_upper_bound), estimator)
        if formula.is_projected:
            can_become_exact = context.is_sampling and decomposition.total_table_size < _MAX_ENTRIES
            return replace(bounds, next_cost=None if can_become_exact else math.inf)
        log_count = yield from estimator.run_replicate(rng)
        if log_count < log_upper_bound + math.log(_MIN_BOUND_FRACTION):
            estimator, forecast = replace(estimator, use_resampling=True), None
        else:
            estimator = replace(estimator, particle_count=particle_count // _BOUNDED_SIZE_DIVISOR)
            forecast = log_count, context.replicate_cost_budget / _BOUNDED_SIZE_DIVISOR
        return TunedEstimator(
            estimator, forecast, bounds.log_upper_bound, warm_start_state=state, note=bounds.note
        )


def build_exact_sampler(formula: Formula, decomposition: TreeDecomposition) -> Steps[MiniBucketEstimator]:
    """Return a sampler with no split bucket, whose upper bound is therefore the count."""
    log_count, conditionals = yield from _compute_upper_bound(
        formula, decomposition.order, formula.variable_count
    )
    return MiniBucketEstimator(
        conditionals, log_count, 1, False, invert_permutation(decomposition.order)[formula.sample_columns]
    )


def _estimate_particle_cost(conditionals: _Conditionals) -> float:
    mini_bucket_count, variable_count = len(conditionals.table_offsets), len(conditionals.last_uses)
    return (
        _PARTICLE_COST_PER_CONTEXT_VARIABLE * len(conditionals.contexts)
        + _PARTICLE_COST_PER_MINI_BUCKET * mini_bucket_count
        + _PARTICLE_COST_PER_VARIABLE * variable_count
    )


def _partition_bucket(items: list[Factor | Clause], width: int) -> list[list[Factor | Clause]]:
    """Partition `items`, largest scope first, each into the mini-bucket whose scope grows least."""
    mini_buckets: list[tuple[set[int], list[Factor | Clause]]] = []
    scopes = [set(item.scope if isinstance(item, Factor) else item) for item in items]
    for scope, item in sorted(zip(scopes, items, strict=True), key=lambda pair: -len(pair[0])):
        candidates = (mini_bucket for mini_bucket in mini_buckets if len(mini_bucket[0] | scope) <= width)
        mini_bucket = min(candidates, key=lambda mini_bucket: len(scope - mini_bucket[0]), default=None)
        if mini_bucket is None:
            mini_buckets.append(mini_bucket := (set(), []))
        mini_bucket[0].update(scope)
        mini_bucket[1].append(item)
    return [members for _, members in mini_buckets] or [[]]


def _compute_upper_bound(
    formula: Formula, order: np.ndarray, width: int
) -> Steps[tuple[float, _Conditionals]]:
    """Return the log upper bound and the conditionals, for scopes of at most `width` variables."""
    buckets: list[list] = assign_clauses_to_buckets(formula, order)
    log_upper_bound = 0.0
    mini_bucket_counts, contexts, tables = [], [], []
    for variable, items in enumerate(buckets):
        mini_buckets = _partition_bucket(items, width)
        holder_weight = 1 / len(mini_buckets)
        arithmetic = LogArithmetic({variable: holder_weight * formula.log_weights[order[variable] + 1]})
        joints = [
            multiply_factors(
                variable,
                [item for item in mini_bucket if isinstance(item, Factor)],
                [item for item in mini_bucket if isinstance(item, dict)],
                arithmetic,
            )
            for mini_bucket in mini_buckets
        ]
        if len(joints) > 1:
            _match_marginals([joint.values for joint in joints])
        for scope, values in joints:
            if formula.variable_kinds[order[variable] + 1] == EXISTENTIAL:
                message = values.max(axis=0)
            else:
                log_power_sum = arithmetic.add_tables(values[:1] / holder_weight, values[1:] / holder_weight)[
                    0, ...
                ]
                message = holder_weight * log_power_sum
            if scope[1:]:
                buckets[scope[1]].append(Factor(scope[1:], message))
            else:
                log_upper_bound += float(message)
            contexts.append(scope[1:])
            tables.append((values - np.maximum(message, MIN_LOG)).reshape(2, -1).T.ravel())
        mini_bucket_counts.append(len(mini_buckets))
        buckets[variable] = []
        product_cost = sum(_MINI_BUCKET_COST + _ENTRY_COST * joint.values.size for joint in joints)
        yield product_cost + _PARTITION_COST * len(items) * len(mini_buckets)
    context_offsets = compute_offsets([len(context) for context in contexts])
    members = np.array([*context for context in contexts], np.int64)
    context_owners = np.repeat(np.repeat(np.arange(len(order)), mini_bucket_counts), np.diff(context_offsets))
    last_uses = np.arange(len(order))
    np.minimum.at(last_uses, members, context_owners)
    table_offsets = compute_offsets([len(table) for table in tables])
    return log_upper_bound, _Conditionals(
        compute_offsets(mini_bucket_counts),
        context_offsets,
        members,
        table_offsets,
        np.concatenate(tables),
        last_uses,
    )


def _match_marginals(joints: list[np.ndarray]) -> None:
    """Reparameterize `joints` to agree on the marginal of their first axis, preserving their product."""
    rows = [joint.reshape(2, -1) for joint in joints]
    maxima = np.maximum([row.max(axis=1) for row in rows], MIN_LOG)
    sums = [
        np.exp((row - maximum[:, None]) * len(rows)).sum(axis=1)
        for row, maximum in zip(rows, maxima, strict=True)
    ]
    is_possible = np.all(sums, axis=0)
    marginals = np.where(is_possible, maxima + np.log(np.maximum(sums, 1)) / len(rows), 0)
    shifts = np.where(is_possible, marginals.mean(axis=0) - marginals, -np.inf)
    for row, shift in zip(rows, shifts, strict=True):
        row += shift[:, None]


@helper
def _resample_particles(conditionals: _Conditionals, particles: _ParticleState, variable: int) -> float:
    """Resample if the effective sample size is low, and return the log mean removed from the weights."""
    parents = particles.indices
    particle_count = len(particles.scratch)
    was_resampled, log_mean = resample_in_place(
        particles.log_weights,
        particles.log_true,
        parents,
        sample_uniform(particles.random_state),
        _ESS_THRESHOLD,
    )
    if not was_resampled:
        return log_mean
    for sampled_variable in range(variable, len(conditionals.last_uses)):
        if conditionals.last_uses[sampled_variable] < variable:
            for particle in range(particle_count):
                particles.scratch[particle] = particles.is_false[sampled_variable, parents[particle]]
            for particle in range(particle_count):
                particles.is_false[sampled_variable, particle] = particles.scratch[particle]
    return log_mean


@kernel
def _sample_variables(
    conditionals: _Conditionals, particles: _ParticleState, start: int, end: int, use_resampling: bool
) -> float:
    """Sample the variables from `end - 1` down to `start`."""
    log_true, log_false, indices = particles.log_true, particles.log_false, particles.indices
    particle_count = len(particles.scratch)
    log_mean = 0.0
    for variable in range(end - 1, start - 1, -1):
        for particle in range(particle_count):
            log_true[particle] = log_false[particle] = 0.0
        mini_bucket_range = (
            conditionals.mini_bucket_offsets[variable],
            conditionals.mini_bucket_offsets[variable + 1],
        )
        for mini_bucket in range(*mini_bucket_range):
            for particle in range(particle_count):
                indices[particle] = 0
            for offset in range(
                conditionals.context_offsets[mini_bucket], conditionals.context_offsets[mini_bucket + 1]
            ):
                is_false = particles.is_false[conditionals.contexts[offset]]
                for particle in range(particle_count):
                    indices[particle] = 2 * (indices[particle] + is_false[particle])
            table = conditionals.entries[conditionals.table_offsets[mini_bucket] :]
            for particle in range(particle_count):
                log_true[particle] += table[indices[particle]]
                log_false[particle] += table[indices[particle] + np.uint32(1)]
        is_unsplit = mini_bucket_range[1] - mini_bucket_range[0] == 1  # The two probabilities then sum to 1.
        for particle in range(particle_count):
            log_total = 0.0 if is_unsplit else max(log_true[particle], log_false[particle])
            if not is_unsplit and min(log_true[particle], log_false[particle]) > -math.inf:
                log_total += math.log1p(math.exp(-abs(log_true[particle] - log_false[particle])))
            particles.log_weights[particle] += log_total
            true_probability = math.exp(log_true[particle] - log_total)
            particles.is_false[variable, particle] = (
                not sample_uniform(particles.random_state) < true_probability
            )
        if use_resampling and not is_unsplit:
            log_mean += _resample_particles(conditionals, particles, variable)
    return log_mean
