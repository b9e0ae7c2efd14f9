"""Confidence bounds on the mean of independent, non-negative replicates.

The betting and Catoni bounds take and return logarithms. They come from supermartingales, so they hold at
any stopping time.
"""

import math
from statistics import NormalDist

import numpy as np

from montecount.numerics.arrays import Floats
from montecount.numerics.bisection import bisect_intervals, find_last_true
from montecount.numerics.logspace import compute_log_mean

# Each bound averages its supermartingale over a grid of its free parameter.
_BET_FRACTIONS = np.array([0.03, 0.1, 0.3, 0.6, 0.9, 1.0])[:, None, None]
_CATONI_SCALES = 2.0 ** (1 - np.arange(10))[:, None, None]
_SEARCH_RADIUS_NATS = 60.0  # Bounds are searched for within this distance of the replicates.
_MAX_BETTING_REPLICATES = 512
_BISECTION_STEP_COUNT = 30


def compute_student_quantile(delta: float, degrees_of_freedom: float) -> float:
    """Return the two-sided critical value of Student's t, by Bailey's (1980) normalizing transformation.

    It is conservative for few `degrees_of_freedom`, and avoids the slow import of SciPy.
    """
    z = -NormalDist().inv_cdf(delta / 2) * (8 * degrees_of_freedom + 3) / (8 * degrees_of_freedom + 1)
    first_order = z * z / degrees_of_freedom
    log_term = first_order  # log(1 + t² / degrees_of_freedom), by fixed-point iteration.
    for _ in range(3):
        log_term = min(50, first_order * (1 + log_term**2 / (24 * degrees_of_freedom)))
    return math.sqrt(degrees_of_freedom * math.expm1(log_term))


def compute_betting_lower_bound(log_values: Floats, inverse_delta: float) -> float:
    """Return a lower bound on the log mean that fails with probability at most 1 / `inverse_delta`.

    If the mean is at most μ, the wealth ∏(1 − b + b·Z/μ) of each bet b is a supermartingale, so by Ville's
    inequality it reaches `inverse_delta` with at most that probability (Waudby-Smith and Ramdas, 2024).
    """
    log_max = log_values.max(initial=-math.inf)
    if log_max == -math.inf:
        return -math.inf
    values = np.exp(log_values[:_MAX_BETTING_REPLICATES] - log_max)

    def is_rejected(log_means: Floats) -> np.ndarray:
        with np.errstate(divide="ignore"):
            factors = 1 - _BET_FRACTIONS + _BET_FRACTIONS * values * np.exp(-log_means)[:, None]
            log_wealth = np.log(factors).sum(axis=2)
        return compute_log_mean(log_wealth) >= math.log(inverse_delta)

    return log_max + find_last_true(is_rejected, -_SEARCH_RADIUS_NATS, 0.0, pass_count=4)


def compute_catoni_interval(
    log_values: Floats, log_variance_to_mean_bound: float, delta: float
) -> tuple[float, float]:
    """Return an interval for log μ, given that a replicate's variance is at most D·μ (Catoni, 2012).

    With y = ±c·(Z − μ)/√(Dμ), the expectation of 1 + y + y²/2 is at most 1 + c²/2.
    """
    radius = _SEARCH_RADIUS_NATS
    center = max(float(compute_log_mean(log_values)) - log_variance_to_mean_bound, -radius)
    values = np.exp(np.minimum(log_values - log_variance_to_mean_bound, 300))  # Squares must not overflow.

    def is_rejected(log_means: Floats, sign: int) -> np.ndarray:
        means = np.exp(log_means)[:, None]
        y = sign * _CATONI_SCALES * (values - means) / np.sqrt(means)
        log_factors = np.sign(y) * np.log1p(np.abs(y) + y * y / 2) - np.log1p(_CATONI_SCALES**2 / 2)
        return compute_log_mean(log_factors.sum(axis=2)) >= math.log(2 / delta)

    low = find_last_true(lambda points: is_rejected(points, 1), center - radius, center, pass_count=6)
    high = -find_last_true(
        lambda points: is_rejected(-points, -1), -center - 2 * radius, -center, pass_count=6
    )
    return low + log_variance_to_mean_bound, high + log_variance_to_mean_bound


def compute_chernoff_interval(means: Floats, sample_sizes: Floats, delta: float) -> tuple[Floats, Floats]:
    """Return bounds on probabilities, not on their logarithms (Hoeffding, 1963).

    The bounds are at a Kullback-Leibler divergence of log(2 / `delta`) / `sample_sizes` from `means`.
    """
    p = np.clip(means, 1e-300, 1 - 1e-16)

    def is_outside(points: Floats) -> np.ndarray:
        q = np.clip(points, 1e-300, 1 - 1e-16)
        divergence = p * np.log(p / q) + (1 - p) * np.log((1 - p) / (1 - q))
        return sample_sizes * divergence > math.log(2 / delta)

    low, high = (
        bisect_intervals(is_outside, means, extreme, _BISECTION_STEP_COUNT) for extreme in (0.0, 1.0)
    )
    return low, high
