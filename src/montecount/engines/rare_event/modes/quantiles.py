"""Quantile functions of a user's distribution, tabulated from its `log_density` far into the tails.

`log_density` need not be normalized, and need not be -inf outside the support, so the tables are checked
against `draw`. A distribution that fails a check gets no table.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
lazy from scipy.special import ndtr, ndtri_exp

from montecount.core.job import Steps
from montecount.engines.rare_event.distributions import Distribution
from montecount.numerics.arrays import Floats
from montecount.numerics.logspace import log_sum_exp

SAMPLE_COUNT = 8000
_MAX_UNSEEN_COUNT = 25  # Expected samples beyond the sample's range; if more, the support must end there.
MAX_CDF_DISTANCE = 3.2 / math.sqrt(SAMPLE_COUNT)  # Kolmogorov's statistic exceeds it once in 4e8 samples.
_MAX_CORRELATION = 6.5 / math.sqrt(SAMPLE_COUNT)
_LOG_MASS_RANGE = 120.0  # Nats below the heaviest cell down to which cells are refined.
_MAX_LOG_DENSITY_ERROR = 0.004  # Of linear interpolation at the midpoint of a cell that is then halved.
_MAX_REFINEMENTS, _MAX_KNOTS = 100, 20_000
_INTEGER_MARGIN = 300  # Values tabulated on each side of an integer sample's range, besides 10 ranges.

type LogDensity = Callable[[Floats], Floats]


@dataclass(frozen=True)
class QuantileTable:
    """For each coordinate, ascending standard normal quantiles and the input values that they map to."""

    latent_knots: list[Floats]
    values: list[Floats]
    dtype: np.dtype

    def map_to_inputs(self, points: np.ndarray) -> np.ndarray:
        inputs = np.empty(points.shape, self.dtype)
        for index, (knots, values) in enumerate(zip(self.latent_knots, self.values, strict=True)):
            column = points[:, index]
            is_discrete = len(values) > len(knots)  # Its knots lie between its values.
            inputs[:, index] = (
                values[knots.searchsorted(column)] if is_discrete else np.interp(column, knots, values)
            )
        return inputs

    def compute_categories(self, max_value_count: int) -> tuple[np.ndarray, np.ndarray] | None:
        """Return each coordinate's values and their probabilities; None if one has too many values."""
        value_count = max(map(len, self.values))
        if value_count > max_value_count:
            return None
        values, probabilities = np.zeros((2, len(self.values), value_count))
        for index, knots in enumerate(self.latent_knots):
            edges, columns = np.array([-math.inf, *knots, math.inf]), slice(len(knots) + 1)
            values[index, columns] = self.values[index]
            probabilities[index, columns] = np.where(
                edges[:-1] > 0, -np.diff(ndtr(-edges)), np.diff(ndtr(edges))
            )
        return values.astype(self.dtype), probabilities


def tabulate_quantiles(
    distribution: Distribution, sample: np.ndarray, rng: np.random.Generator
) -> Steps[QuantileTable | None]:
    """Return None unless the coordinates are independent and `log_density` agrees with `sample`."""
    if not _are_independent(distribution, sample, rng):
        return None
    table = QuantileTable([], [], sample.dtype)
    for index in range(distribution.size):

        def compute_log_density(values: Floats, index: int = index) -> Floats:
            points = np.tile(sample[0], (len(values), 1))
            points[:, index] = values
            return np.where(
                np.isclose(points[:, index], values), evaluate_log_density(distribution, points), -math.inf
            )

        with np.errstate(all="ignore"):
            column = _tabulate_column(compute_log_density, np.sort(sample[:, index]).astype(float))
        if column is None:
            return None
        table.latent_knots.append(column[0])
        table.values.append(column[1])
        yield 2e-3 + 2e-8 * len(column[0]) * distribution.size
    return table


def evaluate_log_density(distribution: Distribution, points: np.ndarray) -> Floats:
    """Return `log_density`, with -inf where it is not finite or raises, as it may outside the support."""
    try:
        log_densities = np.asarray(distribution.log_density(points), float)
    except Exception:
        if len(points) == 1:
            return np.array([-math.inf])
        return np.concatenate(
            [evaluate_log_density(distribution, half) for half in np.array_split(points, 2)]
        )
    return np.where(np.isfinite(log_densities), log_densities, -math.inf)


def _are_independent(distribution: Distribution, sample: np.ndarray, rng: np.random.Generator) -> bool:
    """Check that `log_density` is a sum over coordinates, and that no constraint ties them."""
    first, second = sample[:500], sample[500:1000]
    is_swapped = rng.random(first.shape) < 0.5
    with np.errstate(all="ignore"):
        totals = evaluate_log_density(distribution, first) + evaluate_log_density(distribution, second)
        swapped_totals = evaluate_log_density(distribution, np.where(is_swapped, first, second))
        swapped_totals += evaluate_log_density(distribution, np.where(is_swapped, second, first))
        if not (np.isfinite(totals).all() and np.allclose(totals, swapped_totals, rtol=1e-6, atol=1e-6)):
            return False
        if type(distribution).move is Distribution.move:  # The default move presumes independence.
            return True
        # A constraint that `log_density` omits leaves it constant, or shows in the samples.
        is_above = sample > np.median(sample, axis=0)
        correlations = np.nan_to_num(np.atleast_2d(np.corrcoef(is_above.T)))
    is_continuous = all(len(np.unique(column)) > len(first) / 2 for column in first.T)
    is_uncorrelated = abs(np.triu(correlations, 1)).max() < _MAX_CORRELATION
    return bool(is_continuous and np.ptp(totals) > 1e-6 and is_uncorrelated)


def _tabulate_column(compute_log_density: LogDensity, sample: Floats) -> tuple[Floats, Floats] | None:
    """Return the latent knots and the values of one coordinate, from its ascending `sample`."""
    is_integer = bool((sample % 1 == 0).all())
    if is_discrete := is_integer or len(np.unique(sample)) < len(sample) / 2:
        values, log_masses = _compute_value_masses(compute_log_density, sample, is_integer)
    else:
        values, log_masses = _compute_cell_masses(compute_log_density, sample)
    if len(values) > _MAX_KNOTS or not math.isfinite(log_total := log_sum_exp(log_masses)):
        return None
    # The probabilities below and above each boundary between two cells or values.
    log_below = np.logaddexp.accumulate(log_masses)[:-1] - log_total
    log_above = np.logaddexp.accumulate(log_masses[::-1])[::-1][1:] - log_total
    boundaries = values[:-1] if is_discrete else values[1:-1]
    distances = np.exp(log_below) - sample.searchsorted(boundaries, "right") / len(sample)
    if abs(distances).max(initial=0) > MAX_CDF_DISTANCE:
        return None
    knots = np.where(log_below < log_above, 1, -1) * ndtri_exp(np.minimum(log_below, log_above))
    if is_discrete:
        return knots, values
    return knots[np.isfinite(knots)], boundaries[np.isfinite(knots)]


def _compute_value_masses(
    compute_log_density: LogDensity, sample: Floats, is_integer: bool
) -> tuple[Floats, Floats]:
    """Return a discrete coordinate's values and their log masses."""
    values = np.unique(sample)
    margin = _INTEGER_MARGIN + 10 * np.ptp(sample)
    if is_integer and 3 * margin < _MAX_KNOTS:
        values = np.arange(sample[0] - margin, sample[-1] + margin + 1)
    log_masses, is_seen = compute_log_density(values), np.isin(values, sample)
    max_log_mass = log_sum_exp(log_masses[is_seen]) + math.log(_MAX_UNSEEN_COUNT / len(sample))
    is_below, is_above = values < sample[0], values > sample[-1]
    for is_unseen in (is_below, is_above):
        if log_sum_exp(log_masses[is_unseen]) > max_log_mass:
            log_masses[is_unseen] = -math.inf
    log_masses[~is_seen & (log_masses > max_log_mass)] = -math.inf
    return values[log_masses > -math.inf], log_masses[log_masses > -math.inf]


def _compute_cell_masses(compute_log_density: LogDensity, sample: Floats) -> tuple[Floats, Floats]:
    """Return the knots of a grid over a continuous coordinate's support, and the log masses of its cells."""
    offsets = (sample[-len(sample) // 4] - sample[len(sample) // 4]) * 2.0 ** np.arange(-14, 50)
    knots = np.unique([*(sample[0] - offsets), *sample[::100], sample[-1], *(sample[-1] + offsets)])
    log_densities = compute_log_density(knots)
    log_masses = _integrate_cells(knots, log_densities)
    is_below, is_above = knots[:-1] < sample[0], knots[1:] > sample[-1]
    max_log_mass = log_sum_exp(log_masses[~is_below & ~is_above]) + math.log(_MAX_UNSEEN_COUNT / len(sample))
    lower, upper = knots[0], knots[-1]
    if log_sum_exp(log_masses[is_below]) > max_log_mass:
        lower = -_estimate_upper_bound(-sample[::-1])
    if log_sum_exp(log_masses[is_above]) > max_log_mass:
        upper = _estimate_upper_bound(sample)
    knots = np.unique(np.clip(knots, lower, upper))
    log_densities = compute_log_density(knots)
    is_coarse = np.ones(len(knots) - 1, bool)
    for _ in range(_MAX_REFINEMENTS):
        log_peaks = np.maximum(log_densities[:-1], log_densities[1:]) + np.log(np.diff(knots))
        midpoints = (knots[:-1] + knots[1:]) / 2
        is_coarse &= (
            (log_peaks > log_peaks.max() - _LOG_MASS_RANGE)
            & (knots[:-1] < midpoints)
            & (midpoints < knots[1:])
        )
        cells = np.flatnonzero(is_coarse)
        if not len(cells) or len(knots) > _MAX_KNOTS:
            break
        middle, left, right = (
            compute_log_density(midpoints[cells]),
            log_densities[cells],
            log_densities[cells + 1],
        )
        is_accurate = (abs(middle - (left + right) / 2) < _MAX_LOG_DENSITY_ERROR) & (abs(left - right) < 2)
        # Toward a finite bound, cells must shrink geometrically to resolve the tail.
        log_masses = _integrate_cells(knots, log_densities)
        log_tails = np.minimum(
            np.logaddexp.accumulate(log_masses), np.logaddexp.accumulate(log_masses[::-1])[::-1]
        )
        is_accurate &= (abs(left - right) > 0.1) | (log_masses[cells] < log_tails[cells] - 1.5)
        is_coarse[cells] = ~is_accurate
        is_coarse = np.insert(is_coarse, cells + 1, ~is_accurate)
        knots = np.insert(knots, cells + 1, midpoints[cells])
        log_densities = np.insert(log_densities, cells + 1, middle)
    return knots, _integrate_cells(knots, log_densities)


def _integrate_cells(knots: Floats, log_densities: Floats) -> Floats:
    """Return each cell's log mass, taking the log density to be linear within it."""
    drops = np.maximum(abs(np.diff(log_densities)), 1e-12)
    log_means = np.maximum(log_densities[:-1], log_densities[1:]) + np.log(-np.expm1(-drops) / drops)
    return np.where(np.isnan(log_means), -math.inf, log_means + np.log(np.diff(knots)))


def _estimate_upper_bound(sample: Floats) -> float:
    """Return the shortest decimal that is plausible as the bound of the ascending `sample`'s support."""
    max_gap = sample[-1] - sample[-1 - _MAX_UNSEEN_COUNT]
    units = 10.0 ** np.arange(15, -30, -1)
    candidates = np.ceil(sample[-1] / units) * units
    return float(candidates[np.argmax(candidates - sample[-1] <= max_gap)])
