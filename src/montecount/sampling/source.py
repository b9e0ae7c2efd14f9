"""Samples solutions of a whole problem with the estimators that a preliminary count selects."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from montecount.core.errors import InputError, SamplingError
from montecount.core.job import Job, Steps
from montecount.core.method import MethodAbortedError
from montecount.core.plan import Problem
from montecount.core.sampler import Sampler, SolutionReconstructor
from montecount.driver.loop import Driver
from montecount.numerics.arrays import Longs
from montecount.portfolio.tasks import Seed, create_rng
from montecount.runtime.session import Session
from montecount.runtime.settings import Settings
from montecount.sampling.pool import MIN_DEGREES_OF_FREEDOM, WeightedSamplePool
from montecount.statistics.component_state import ComponentState
from montecount.statistics.intervals import compute_student_quantile

_PRELIMINARY_EPSILON = 0.15
_PRELIMINARY_DELTA = 0.05
_MIN_STEP_REPLICATES = 16  # Of a primary pool. A cross-check pool starts with half as many.
_MAX_STEP_GROWTH = 2.0  # New replicates for each existing one.
_SIZE_MARGIN = 1.1  # A step aims at this multiple of the target size.
_JOBS_PER_STEP = 16
_CROSS_CHECK_COST_FRACTION = 0.2  # Of the primary pool's cost.
_SWAP_EFFICIENCY_RATIO = 2  # In effective samples per cost.
_FALSE_ALARM_PROBABILITY = 0.002  # That two pools of the same distribution seem to disagree.
_MIN_DISTINCT_FRACTION = 0.99  # With fewer distinct rows, the replicates are taken to repeat solutions.
_CHUNK_CELLS = 1 << 23
_CHUNK_ROW_MULTIPLE = 512
_QUEUED_CHUNKS_PER_CORE = 2
# The second number of a seed. Pilots and replicates use 0 and 1.
_POOL_STREAM = 2
_CHUNK_STREAM = 3


class Chunk(NamedTuple):
    solutions: np.ndarray
    groups: list[Longs]  # For each pool, the group that each solution's row came from.


@dataclass
class _PoolPair:
    """The pools of a component that has no exact sampler."""

    primary: WeightedSamplePool
    cross_check: WeightedSamplePool | None

    def promote_more_efficient(self) -> None:
        """Swap the pools if the cross-check samples much faster. The best counter need not sample best."""
        primary, other = self.primary, self.cross_check
        if other is None:
            return
        if other.effective_size * primary.cost > _SWAP_EFFICIENCY_RATIO * primary.effective_size * other.cost:
            self.primary, self.cross_check = other, primary

    def allocate_replicates(self, target_size: float) -> Iterator[tuple[WeightedSamplePool, int]]:
        """Yield each pool that needs more replicates, and their number."""
        primary, other = self.primary, self.cross_check
        if (current_size := primary.effective_size) < target_size:
            growth = _SIZE_MARGIN * target_size / current_size - 1 if current_size else 1.0
            replicate_count = math.ceil(primary.replicate_count * min(_MAX_STEP_GROWTH, growth))
            yield primary, max(_MIN_STEP_REPLICATES, replicate_count)
        if other and not other.replicate_count:
            yield other, _MIN_STEP_REPLICATES // 2
        elif other:
            growth = _CROSS_CHECK_COST_FRACTION * primary.cost / other.cost - 1
            if (replicate_count := int(other.replicate_count * growth)) > 0:
                yield other, replicate_count

    def measure_discrepancy(self) -> float:
        """Return the largest difference between the pools' column means beyond their sampling error."""
        primary, other = self.primary, self.cross_check
        if other is None:
            return 0.0
        degrees_of_freedom = min(primary.degrees_of_freedom, other.degrees_of_freedom)
        if degrees_of_freedom < MIN_DEGREES_OF_FREEDOM:
            return 0.0
        means, variances = primary.estimate_column_means()
        other_means, other_variances = other.estimate_column_means()
        quantile = compute_student_quantile(_FALSE_ALARM_PROBABILITY / len(means), degrees_of_freedom)
        unobserved_mass = quantile**2 / max(1.0, min(primary.effective_size, other.effective_size))
        excess = (
            np.abs(means - other_means) - quantile * np.sqrt(variances + other_variances) - unobserved_mass
        )
        return max(0.0, float((excess / np.maximum(1, np.abs(means))).max()))


def get_preliminary_settings(settings: Settings) -> Settings:
    """Return the settings of the preliminary count that precedes sampling."""
    return replace(
        settings, epsilon=_PRELIMINARY_EPSILON, delta=_PRELIMINARY_DELTA, exact=False, require=None
    )


class SampleSource:
    """Counts the problem, and selects an exact sampler or a pair of pools for each component."""

    def __init__(self, session: Session, load_problem: Callable[[], Problem]) -> None:
        problem = session.call_function(load_problem)
        if not problem.supports_sampling:
            raise InputError(f"solutions of a {type(problem).__name__} cannot be drawn")
        driver = Driver(session, is_sampling=True)
        driver.run(lambda: problem)
        count = driver.get_result()
        if count.status == "exact" and not count:
            raise SamplingError("there is no solution")
        if not count.answered or not driver.plan or not driver.plan.reconstructor:
            raise SamplingError(f"sampling needs a count, and none was found: {count.reason}")
        self.reconstructor: SolutionReconstructor = driver.plan.reconstructor
        self.method = count.method
        # Reconstruction assigns the existential variables too.
        self._row_width = max(1, len(self.reconstructor.columns), getattr(problem, "variables", 0))
        self._session = session
        self._pass_count = 0
        self._samplers = [
            self._select_sampler(portfolio.state, index) for index, portfolio in enumerate(driver.portfolios)
        ]
        self._pool_pairs = [sampler for sampler in self._samplers if isinstance(sampler, _PoolPair)]

    @property
    def pools(self) -> list[WeightedSamplePool]:
        """The primary pools. There are none if every component is sampled exactly."""
        return [pair.primary for pair in self._pool_pairs]

    @property
    def effective_size(self) -> float:
        return min((pool.effective_size for pool in self.pools), default=math.inf)

    def grow_pools(self, target_size: float) -> None:
        """Run one round of replicates toward the effective size `target_size`."""
        allocations = [item for pair in self._pool_pairs for item in pair.allocate_replicates(target_size)]
        jobs = [(pool, job) for pool, count in allocations for job in pool.create_jobs(count, _JOBS_PER_STEP)]
        futures = [(pool, self._session.worker_pool.submit(job)) for pool, job in jobs]
        for pool, future in futures:
            try:
                pool.add_replicates(self._session.wait_for_value(future), future.result().cost)
            except MethodAbortedError as error:
                raise SamplingError(f"the sampler aborted: {error}") from None
        for pair in self._pool_pairs:
            pair.promote_more_efficient()

    def has_repeated_solutions(self, size: int) -> bool:
        """Return True if different groups share solutions among `size` rows, as when solutions are few."""
        for rows, groups in (pool.resample_rows(size, create_rng((0,))) for pool in self.pools):
            row_group_pairs = set(zip(map(np.ndarray.tobytes, rows), groups.tolist(), strict=True))
            if len({row for row, _ in row_group_pairs}) < _MIN_DISTINCT_FRACTION * len(row_group_pairs):
                return True
        return False

    def measure_max_discrepancy(self) -> float:
        """Return the largest discrepancy of a marginal between a primary pool and its cross-check."""
        return max((pair.measure_discrepancy() for pair in self._pool_pairs), default=0.0)

    def generate_chunks(
        self, size: int, transform: Callable[[Chunk], object] = lambda chunk: chunk
    ) -> Iterator:
        """Yield `size` solutions in chunks of a few megabytes, after `transform`, which runs on a worker."""
        self._pass_count += 1
        seed = self._session.settings.seed, _CHUNK_STREAM, self._pass_count
        resampled = {
            pool: pool.resample_rows(size, create_rng((*seed, 0, index)))
            for index, pool in enumerate(self.pools)
        }
        chunk_size = _CHUNK_ROW_MULTIPLE * max(1, _CHUNK_CELLS // _CHUNK_ROW_MULTIPLE // self._row_width)
        futures = []
        for start in range(0, size, chunk_size):
            span = slice(start, min(size, start + chunk_size))
            pool_rows = {pool: (rows[span], groups[span]) for pool, (rows, groups) in resampled.items()}
            job = Job(self._build_chunk, (pool_rows, span.stop - start, transform, (*seed, 1, start)))
            futures.append(self._session.worker_pool.submit(job))
            if len(futures) > _QUEUED_CHUNKS_PER_CORE * self._session.worker_pool.core_count:
                yield self._session.wait_for_value(futures.pop(0))
        yield from map(self._session.wait_for_value, futures)

    def _build_chunk(
        self, pool_rows: dict, size: int, transform: Callable[[Chunk], object], seed: Seed
    ) -> Steps[object]:
        rng = create_rng(seed)
        component_rows = []
        for sampler in self._samplers:
            if isinstance(sampler, _PoolPair):
                component_rows.append(sampler.primary.unpack_rows(pool_rows[sampler.primary][0]))
            else:
                component_rows.append((yield from sampler.sample_particles(size, rng)).rows)
        solutions = yield from self.reconstructor.reconstruct_solutions(component_rows, size, rng)
        return transform(Chunk(solutions, [groups for _, groups in pool_rows.values()]))

    def _select_sampler(self, state: ComponentState, component_index: int) -> Sampler | _PoolPair:
        if state.exact_sampler:
            return state.exact_sampler
        cross_checked = state.select_estimate()
        guaranteed = state.select_guaranteed_interval(_PRELIMINARY_DELTA)[0]
        if cross_checked:
            replicate_sets = [cross_checked.primary, cross_checked.cross_check]
        elif guaranteed:
            replicate_sets = [guaranteed]
        else:
            raise SamplingError("the count is known, but no method can sample its solutions")
        if replicate_sets[0].estimator.samples_exactly:
            return replicate_sets[0].estimator
        seed = self._session.settings.seed, _POOL_STREAM, component_index
        pools = [
            WeightedSamplePool(
                replicate_set.estimator, replicate_set.method.required_resource, (*seed, index)
            )
            for index, replicate_set in enumerate(replicate_sets)
        ]
        return _PoolPair(pools[0], pools[1] if cross_checked else None)
