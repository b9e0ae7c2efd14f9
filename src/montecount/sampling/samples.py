"""Samples: exact where every component has an exact sampler, otherwise resampled from a much larger pool."""

import math
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import numpy as np

from montecount.core.errors import SamplingError, validate_integer
from montecount.core.plan import Problem
from montecount.runtime.session import Session
from montecount.sampling.source import SampleSource
lazy from montecount.core import plots

MAX_CELLS = 1 << 32

# A pool of effective size m adds a fraction n/m to the variance of any statistic of n samples. It must reach
# n, and grows toward this multiple of n while its cost is within the budget.
_TARGET_POOL_RATIO = 20
_POOL_COST_BUDGET = 1.0  # Nominal seconds.
# Where solutions are few, the added variance is the most visible, so the budget is extended up to these.
_MAX_EXTENDED_COST_BUDGET = 20.0
_EXTENDED_TIMEOUT_DIVISOR = 6
_POOL_GROWTH_FACTOR = 1.5
_MIN_POOL_SIZE = 200
_MAX_DISCREPANCY = 0.02  # Of a marginal, between a pool and its cross-check.
_BLOCK_CELLS = 1 << 20  # Passed to the consumer between two checks of the limits.


class Samples(np.ndarray):
    """An array with one solution in each row, and a record of how they were sampled.

    Attributes
    ----------
    columns
        The label of each index in a row.
    effective_size
        The effective sample size of the pool that the rows were resampled from; infinite if they are exact.
    method
        The methods that produced the samples.
    seed
        The seed that reproduces them.
    """

    columns: Sequence[Hashable]
    effective_size: float
    method: str | None
    seed: int

    def __array_finalize__(self, source: Any) -> None:
        self.__dict__.update(getattr(source, "__dict__", {}))

    def __array_wrap__(self, array: Any, context: Any = None, return_scalar: bool = False) -> Any:
        """Return the result of a ufunc as a plain array or scalar."""
        plain = np.asarray(array)
        return plain[()] if return_scalar else plain

    def plot(self, ax: Any = None) -> Any:
        """Plot walks as paths, and other solutions as an image with one row for each.

        Parameters
        ----------
        ax
            The Matplotlib axes to draw on. By default a figure is created.

        Returns
        -------
        matplotlib.axes.Axes
        """
        rows = np.asarray(self)
        return plots.plot_walks(rows, ax) if rows.ndim == 3 else plots.plot_sample_matrix(rows, ax)

    @property
    def exact(self) -> bool:
        """Whether the rows are independent, and exactly uniform or proportional to their weights."""
        return self.effective_size == math.inf

    @property
    def quality(self) -> str:
        """A phrase that says whether the rows are exact, or gives the effective sample size."""
        if self.exact:
            return "exact and independent"
        return f"resampled from a pool with an effective sample size of {self.effective_size:.0f}"


def validate_sample_count(size: object, column_count: int = 1) -> None:
    """Raise `InputError` unless `size` rows of `column_count` entries fit in `MAX_CELLS`."""
    validate_integer(size, "the number of samples", 0, MAX_CELLS // max(1, column_count))


def create_samples(
    rows: np.ndarray, columns: Sequence[Hashable], effective_size: float, method: str | None, seed: int
) -> Samples:
    """Return a view of `rows` as `Samples` with these attributes."""
    samples = rows.view(Samples)
    samples.columns = columns
    samples.effective_size = effective_size
    samples.method = method
    samples.seed = seed
    return samples


def draw_samples(session: Session, load_problem: Callable[[], Problem], size: int) -> Samples:
    """Return `size` samples in one array."""
    samples: Samples | None = None

    def store_block(block: Samples, offset: int) -> None:
        nonlocal samples
        if samples is None:
            samples = np.empty_like(block, shape=(size, *block.shape[1:]))
        samples[offset : offset + len(block)] = block

    stream_samples(session, load_problem, size, store_block)
    assert samples is not None
    return samples


def stream_samples(
    session: Session, load_problem: Callable[[], Problem], size: int, consume: Callable[[Samples, int], None]
) -> None:
    """Call `consume` with each block of the `size` samples and its offset, within the session's limits.

    There is at least one block, and none is passed before the pools have passed their checks.
    """
    validate_sample_count(size)
    source, offset = None, 0
    with session.start_workers():
        source = SampleSource(session, load_problem)
        columns = source.reconstructor.columns
        validate_sample_count(size, len(columns))
        _fill_pools(source, size, session.settings.time)
        metadata = columns, source.effective_size, source.method, session.settings.seed
        for solutions, _ in source.generate_chunks(max(size, 1)):
            block_size = max(1, _BLOCK_CELLS // max(1, solutions[0].size))
            for start in range(0, len(solutions), block_size):
                if offset:
                    session.check_limits()
                block = solutions[start : start + block_size][: size - offset]
                consume(create_samples(block, *metadata), offset)
                offset += len(block)
        return
    if offset:
        raise SamplingError(f"only {offset} of {size} samples were drawn when {session.stop_reason}")
    if source and source.effective_size < size:
        shortfall = f"the effective sample size was only {source.effective_size:.0f} of {size}"
        raise SamplingError(f"{shortfall} when {session.stop_reason}")
    raise SamplingError(f"no samples were ready when {session.stop_reason}")


def _fill_pools(source: SampleSource, size: int, timeout: float) -> None:
    """Grow the pools for `size` samples. Raise `SamplingError` if the cross-check fails."""
    min_size = max(size, _MIN_POOL_SIZE)
    while source.effective_size < min_size:
        source.grow_pools(min_size)
    budget = _POOL_COST_BUDGET
    if source.has_repeated_solutions(min_size):
        budget = max(budget, min(_MAX_EXTENDED_COST_BUDGET, timeout / _EXTENDED_TIMEOUT_DIVISOR))
    target_size = _TARGET_POOL_RATIO * size
    while source.effective_size < target_size and sum(pool.cost for pool in source.pools) < budget:
        source.grow_pools(min(target_size, _POOL_GROWTH_FACTOR * source.effective_size))
    if (discrepancy := source.measure_max_discrepancy()) > _MAX_DISCREPANCY:
        raise SamplingError(
            f"sampling cross-check failed: the marginals of two methods differ by {discrepancy:.3f} "
            f"(limit {_MAX_DISCREPANCY})"
        )
