"""The weighted particles of one estimator, and their effective sample size."""

import math
from typing import NamedTuple

import numpy as np

from montecount.core.job import Job, Resource, Steps
from montecount.core.method import Estimator
from montecount.numerics.arrays import FloatRows, Floats, Longs
from montecount.numerics.logspace import log_sum_exp
from montecount.numerics.resampling import resample_systematic
from montecount.portfolio.tasks import Seed, create_rng

GROUP_COUNT = 256  # Replicates are assigned to groups in turn. Errors come from the variance between groups.
MIN_DEGREES_OF_FREEDOM = 3  # With fewer, the variances are not used.

_INITIAL_ROW_COUNT = 256  # For each replicate.
_MIN_ROW_COUNT = 8
_MAX_REPLICATE_CELLS = 1 << 24  # Rows times columns.
_MIN_REPLICATES_TO_RESIZE = 16
_ROWS_PER_EFFECTIVE_SAMPLE = 3  # More rows from one replicate would be copies.
_HASH_BITS = 64
_HASH_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)  # 2^64 divided by the golden ratio.
# In nominal seconds.
_COST_PER_REPLICATE = 1e-4
_COST_PER_CELL = 1e-9


class ReplicateSummary(NamedTuple):
    """The rows of one replicate, and their moments."""

    log_count: float
    rows: np.ndarray  # Booleans are packed into bytes.
    means: Floats  # Of each column, then of each bit of the rows' hashes.
    mean_squares: Floats


class _StoredReplicate(NamedTuple):
    group: int
    log_count: float
    rows: np.ndarray


class WeightedSamplePool:
    """The rows of an estimator's replicates, each replicate weighted by its estimate."""

    def __init__(self, estimator: Estimator, resource: Resource, seed: Seed) -> None:
        self.estimator = estimator
        self.replicate_count = 0
        self.cost = 0.0
        self._resource = resource
        self._seed = seed
        self._scheduled_count = 0
        self._row_count = _INITIAL_ROW_COUNT
        self._replicates: list[_StoredReplicate] = []  # Those with a nonzero estimate.
        self._log_scale = -math.inf  # The unit of the following totals.
        self._group_weights = np.zeros(GROUP_COUNT)
        self._group_sums: FloatRows = np.zeros((GROUP_COUNT, 0))
        self._square_sums: Floats = np.zeros(0)

    def create_jobs(self, replicate_count: int, max_job_count: int) -> list[Job]:
        """Return jobs for `replicate_count` more replicates. Pass their values to `add_replicates`."""
        if self.replicate_count >= _MIN_REPLICATES_TO_RESIZE and self._replicates:
            useful_row_count = _ROWS_PER_EFFECTIVE_SAMPLE * (self.effective_size / self.replicate_count)
            max_row_count = max(_MIN_ROW_COUNT, _MAX_REPLICATE_CELLS // self._group_sums.shape[1])
            self._row_count = int(np.clip(useful_row_count, _MIN_ROW_COUNT, max_row_count))
        jobs = []
        for batch_size in filter(None, map(len, np.array_split(range(replicate_count), max_job_count))):
            arguments = self.estimator, batch_size, self._row_count, (*self._seed, self._scheduled_count)
            jobs.append(Job(_sample_replicates, arguments, self._resource))
            self._scheduled_count += batch_size
        return jobs

    def add_replicates(self, summaries: list[ReplicateSummary | None], cost: float) -> None:
        """Add the replicates of one job. None is a replicate whose estimate is zero."""
        self.cost += cost
        for summary in summaries:
            group = self.replicate_count % GROUP_COUNT
            self.replicate_count += 1
            if summary is None:
                continue
            if not self._replicates:
                self._group_sums = np.zeros((GROUP_COUNT, len(summary.means)))
                self._square_sums = np.zeros(len(summary.means))
            if summary.log_count > self._log_scale:
                for totals in (self._group_weights, self._group_sums, self._square_sums):
                    totals *= math.exp(self._log_scale - summary.log_count)
                self._log_scale = summary.log_count
            weight = math.exp(summary.log_count - self._log_scale)
            self._group_weights[group] += weight
            self._group_sums[group] += weight * summary.means
            self._square_sums += weight * summary.mean_squares
            self._replicates.append(_StoredReplicate(group, summary.log_count, summary.rows))

    @property
    def degrees_of_freedom(self) -> float:
        """The effective number of groups, minus one."""
        if not self._replicates:
            return 0.0
        return float(self._group_weights.sum() ** 2 / (self._group_weights**2).sum()) - 1

    def estimate_column_means(self) -> tuple[Floats, Floats]:
        """Return the mean of each column, and the variance of that mean."""
        means, variances = self._estimate_means()
        return means[:-_HASH_BITS], variances[:-_HASH_BITS]

    @property
    def effective_size(self) -> float:
        """The number of independent samples whose means would have the same variance.

        It is the minimum over the columns, the hash bits, which reveal copies of rows, and the weights.
        """
        if self.degrees_of_freedom < MIN_DEGREES_OF_FREEDOM:
            return 0.0
        means, mean_variances = self._estimate_means()
        row_variances = np.maximum(self._square_sums / self._group_weights.sum() - means**2, 0)
        column_size, hash_size = (
            (row_variances[span].sum() + 1e-9) / (mean_variances[span].sum() + 1e-30)
            for span in (slice(None, -_HASH_BITS), slice(-_HASH_BITS, None))
        )
        log_weights, row_counts = self._get_log_weights_and_row_counts()
        weight_size = math.exp(
            2 * log_sum_exp(log_weights) - log_sum_exp(2 * log_weights - np.log(row_counts))
        )
        return float(min(column_size, hash_size, weight_size))

    def resample_rows(self, size: int, rng: np.random.Generator) -> tuple[np.ndarray, Longs]:
        """Return `size` packed rows in random order, with as few repeats as possible, and their groups."""
        log_weights, row_counts = self._get_log_weights_and_row_counts()
        quotas = np.bincount(resample_systematic(log_weights, size, rng), minlength=len(log_weights))
        selected_rows = [
            replicate.rows[np.resize(rng.permutation(row_count), quota)]
            for replicate, row_count, quota in zip(self._replicates, row_counts, quotas, strict=True)
            if quota
        ]
        groups = np.repeat([replicate.group for replicate in self._replicates], quotas)
        order = rng.permutation(size)
        return np.concatenate(selected_rows)[order], groups[order]

    def unpack_rows(self, rows: np.ndarray) -> np.ndarray:
        if rows.dtype != np.uint8:
            return rows
        column_count = self._group_sums.shape[1] - _HASH_BITS
        return np.unpackbits(rows, axis=1, count=column_count).view(bool)

    def _get_log_weights_and_row_counts(self) -> tuple[Floats, Longs]:
        _, log_weights, rows = zip(*self._replicates, strict=True)
        return np.array(log_weights), np.array(list(map(len, rows)))

    def _estimate_means(self) -> tuple[Floats, Floats]:
        means = self._group_sums.sum(axis=0) / self._group_weights.sum()
        bessel_correction = 1 + 1 / max(self.degrees_of_freedom, 1e-9)
        return means, estimate_ratio_variance(
            self._group_sums, self._group_weights, means
        ) * bessel_correction


def estimate_ratio_variance(group_sums: FloatRows, group_weights: Floats, means: Floats) -> Floats:
    """Return the variance of `means`, a ratio of totals over independent groups, by the delta method."""
    return ((group_sums - group_weights[:, None] * means) ** 2).sum(axis=0) / group_weights.sum() ** 2


def _sample_replicates(
    estimator: Estimator, replicate_count: int, row_count: int, seed: Seed
) -> Steps[list[ReplicateSummary | None]]:
    rng = create_rng(seed)
    summaries: list[ReplicateSummary | None] = []
    for _ in range(replicate_count):
        log_count, rows = yield from estimator.sample_particles(row_count, rng)
        summaries.append(None if log_count == -math.inf else _summarize_replicate(log_count, rows))
        yield _COST_PER_REPLICATE + _COST_PER_CELL * rows.size
    return summaries


def _summarize_replicate(log_count: float, rows: np.ndarray) -> ReplicateSummary:
    sums: np.ndarray = rows.sum(axis=0, dtype=np.int32 if rows.dtype == bool else np.int64)
    means = sums / len(rows)
    if rows.dtype == bool:
        stored_rows = np.packbits(rows, axis=1)
        mean_squares = means
    else:  # Bytes are widened, since uint8 marks packed rows.
        stored_rows = rows.astype(np.int16) if rows.dtype == np.uint8 else rows
        mean_squares = (rows**2.0).mean(axis=0)
    keys = np.random.default_rng(0).integers(0, 1 << 63, stored_rows.shape[1]).astype(np.uint64)
    hashes = stored_rows.astype(np.uint64) @ keys
    for _ in range(2):
        hashes = (hashes ^ hashes >> np.uint64(31)) * _HASH_MULTIPLIER
    bit_means = np.unpackbits(hashes.view(np.uint8).reshape(-1, 8), axis=1).mean(axis=0)
    return ReplicateSummary(
        log_count, stored_rows, np.append(means, bit_means), np.append(mean_squares, bit_means)
    )
