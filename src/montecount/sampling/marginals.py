"""The marginal probability of each variable, with simultaneous confidence intervals."""

import math
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

import numpy as np

from montecount.core.errors import SamplingError
from montecount.core.job import Job
from montecount.core.plan import Problem
from montecount.core.run_info import RunInfo
from montecount.numerics.arrays import Flags, Floats, group_by_key
from montecount.runtime.session import Session
from montecount.sampling.pool import GROUP_COUNT, MIN_DEGREES_OF_FREEDOM, estimate_ratio_variance
from montecount.sampling.source import Chunk, SampleSource
from montecount.statistics.intervals import compute_chernoff_interval, compute_student_quantile

DEFAULT_EPSILON = 0.01

_INITIAL_SAMPLE_SIZE = 1024
_MAX_ROUND_COUNT = 999
_ROWS_PER_EFFECTIVE_SAMPLE = 3  # When rows are resampled from a pool.
# The next round's sample size is the predicted one times a margin, within these multiples of the current one.
_SIZE_MARGIN = 1.15
_MIN_GROWTH_FACTOR = 1.3
_MAX_GROWTH_FACTOR = 8
_MAX_REPR_ROWS = 20


class Marginal(NamedTuple):
    """The probability that one variable is true, and its confidence interval."""

    probability: float
    low: float
    high: float


@dataclass(frozen=True, eq=False, repr=False)
class Marginals(RunInfo):
    """The probability that each variable is true in a solution.

    Indexing by a variable returns its `probability`, `low` and `high` as a named tuple.

    Attributes
    ----------
    variables
        The variables, in the order of the arrays.
    probability
        The marginals. One is 0 or 1 only if that is proven.
    low, high
        The bounds of intervals that hold simultaneously with probability 1 - `delta`.
    status
        "exact", "guaranteed" or "estimate".
    converged
        Whether every interval is within the absolute error `epsilon`.
    epsilon, delta
        The requested accuracy.
    method, seed, seconds, reason
        As in `Result`.
    """

    variables: Sequence[Hashable]
    probability: Floats
    low: Floats
    high: Floats
    status: Literal["exact", "guaranteed", "estimate"]
    converged: bool
    epsilon: float
    delta: float

    def __len__(self) -> int:
        return len(self.variables)

    def __iter__(self) -> Iterator[Hashable]:
        return iter(self.variables)

    def __getitem__(self, variable: Hashable) -> Marginal:
        if variable not in self.variables:
            raise KeyError(variable)
        index = self.variables.index(variable)
        return Marginal(float(self.probability[index]), float(self.low[index]), float(self.high[index]))

    def __repr__(self) -> str:
        lines = [f"<Marginals of {len(self)} variables, {self.status}>"]
        rows = zip(self.variables[:_MAX_REPR_ROWS], self.probability, self.low, self.high, strict=False)
        for name, probability, low, high in rows:
            interval = f" ({low:.4g} to {high:.4g})" if low < high else ""
            lines.append(f"  {name!r}: {probability:.4g}{interval}")
        if len(self) > _MAX_REPR_ROWS:
            lines.append(f"  and {len(self) - _MAX_REPR_ROWS} more")
        return "\n".join(lines)


def estimate_marginals(
    session: Session, load_problem: Callable[[], Problem], epsilon: float, delta: float
) -> Marginals:
    """Sample in rounds of growing size until every interval is within `epsilon`, or the session stops."""
    result = None
    with session.start_workers():
        source = SampleSource(session, load_problem)
        reconstructor = source.reconstructor
        if (exact := session.call_function(reconstructor.compute_exact_marginals)) is not None:
            return Marginals(
                reconstructor.columns, exact, exact, exact, "exact", True, epsilon, delta,
                method=source.method, seed=session.settings.seed, seconds=session.elapsed_seconds,
            )  # fmt: skip
        size = float(_INITIAL_SAMPLE_SIZE)
        is_proven = None
        for round_number in range(1, _MAX_ROUND_COUNT + 1):
            while source.effective_size < size:
                source.grow_pools(size)
            totals = _ColumnTotals(source, int(_ROWS_PER_EFFECTIVE_SAMPLE * size if source.pools else size))
            if is_proven is None:
                is_proven = session.run_job(
                    Job(reconstructor.prove_constant_columns, (totals.sums > 0, totals.is_constant))
                )
            # A guarantee must allow for every round that might have been the last. These fractions sum to 1.
            delta_fraction = 1.0 if source.pools else 3 / ((round_number + 2) * (round_number + 3))
            column_delta = delta_fraction * delta / max(1, int((~is_proven).sum()))
            discrepancy = source.measure_max_discrepancy()
            probability, low, high = totals.compute_intervals(is_proven, column_delta, discrepancy)
            error = float(np.maximum(probability - low, high - probability).max(initial=0))
            result = Marginals(
                reconstructor.columns,
                probability,
                low,
                high,
                "estimate" if source.pools else "guaranteed",
                error <= epsilon,
                epsilon,
                delta,
                method=source.method,
                seed=session.settings.seed,
                seconds=session.elapsed_seconds,
            )
            if result.converged:
                return result
            size = max(size, source.effective_size if source.pools else 0)
            size *= float(
                np.clip(_SIZE_MARGIN * (error / epsilon) ** 2, _MIN_GROWTH_FACTOR, _MAX_GROWTH_FACTOR)
            )
    if result is None:
        raise SamplingError(f"no samples were ready when {session.stop_reason}")
    return replace(
        result,
        seconds=session.elapsed_seconds,
        reason=f"the intervals are wider than epsilon, and {session.stop_reason}",
    )


class _ColumnTotals:
    """The column sums of `size` solutions: overall, and by their group in each pool."""

    def __init__(self, source: SampleSource, size: int) -> None:
        self._size = size
        self._pools = source.pools
        column_count = len(source.reconstructor.columns)
        self.sums = np.zeros(column_count, np.int64)
        self._group_sums = np.zeros((len(self._pools), GROUP_COUNT, column_count))
        self._group_sizes = np.zeros((len(self._pools), GROUP_COUNT))
        for sums, by_pool in source.generate_chunks(size, _sum_chunk):
            self.sums += sums
            for pool_index, (groups, group_sizes, group_sums) in enumerate(by_pool):
                self._group_sizes[pool_index, groups] += group_sizes
                self._group_sums[pool_index, groups] += group_sums

    @property
    def is_constant(self) -> Flags:
        return self.sums % self._size == 0

    def compute_intervals(
        self, is_proven: Flags, delta: float, discrepancy: float
    ) -> tuple[Floats, Floats, Floats]:
        """Return each column's probability and bounds, widened by `discrepancy` unless it `is_proven`."""
        means = self.sums / self._size
        if self._pools:
            sample_sizes = self._estimate_sample_sizes(means, delta)
        else:
            sample_sizes = np.full(len(means), float(self._size))
        low, high = compute_chernoff_interval(means, sample_sizes, delta)
        probability = np.clip(means, 0.5 / self._size, 1 - 0.5 / self._size)
        estimates = probability, np.maximum(low - discrepancy, 0), np.minimum(high + discrepancy, 1)
        probability, low, high = (np.where(is_proven, means, estimate) for estimate in estimates)
        return probability, low, high

    def _estimate_sample_sizes(self, means: Floats, delta: float) -> Floats:
        """Return each column's effective sample size, scaled for the uncertainty of its variance."""
        row_variances = means * (1 - means)
        independent_variances = row_variances / self._size
        excess_variances = (
            estimate_ratio_variance(group_sums, group_sizes, means) - independent_variances
            for group_sums, group_sizes in zip(self._group_sums, self._group_sizes, strict=True)
        )
        variances = independent_variances + sum(np.maximum(excess, 0) for excess in excess_variances)
        # The variance of a rare value may be underestimated, so no column exceeds the pools' effective size.
        max_size = min(min(pool.effective_size for pool in self._pools), self._size)
        sample_sizes = np.minimum(max_size, (row_variances + 1e-12) / (variances + 1e-30))
        degrees_of_freedom = max(MIN_DEGREES_OF_FREEDOM, min(pool.degrees_of_freedom for pool in self._pools))
        return sample_sizes * (
            2 * math.log(2 / delta) / compute_student_quantile(delta, degrees_of_freedom) ** 2
        )


def _sum_chunk(chunk: Chunk) -> tuple[np.ndarray, list[tuple]]:
    """Return the column sums, and for each pool its nonempty groups with their sizes and column sums."""
    by_pool = []
    for groups in chunk.groups:
        offsets, row_indices = group_by_key(groups, np.arange(len(groups)), GROUP_COUNT)
        nonempty_groups = np.flatnonzero(np.diff(offsets))
        group_sums = [
            chunk.solutions[row_indices[offsets[group] : offsets[group + 1]]].sum(axis=0, dtype=np.int32)
            for group in nonempty_groups
        ]
        by_pool.append((nonempty_groups, np.diff(offsets)[nonempty_groups], np.array(group_sums)))
    return chunk.solutions.sum(axis=0, dtype=np.int32), by_pool
