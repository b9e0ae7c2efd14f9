"""Resampling by weight. It is systematic, which rounds each expected copy count, unless named otherwise."""

import math

import numpy as np

from montecount.jit.decorators import helper, kernel
from montecount.numerics.arrays import Floats, Indices, Longs
from montecount.numerics.logspace import log_sum_exp

ALWAYS_RESAMPLE = 2.0  # An `ess_threshold` that no population exceeds.


@helper
def resample_in_place(
    log_weights: Floats, scratch: Floats, parents: Indices, offset: float, ess_threshold: float
) -> tuple[bool, float]:
    """Fill `parents` in ascending order and zero `log_weights`, unless ESS / size > `ess_threshold`.

    `offset` is uniform in [0, 1). Return whether the particles were resampled, and the log of the mean weight
    factored out: -inf if all weights are zero.
    """
    particle_count = len(log_weights)
    max_log_weight = -math.inf
    for i in range(particle_count):
        max_log_weight = max(max_log_weight, log_weights[i])
    if max_log_weight == -math.inf:
        return False, max_log_weight
    total = sum_of_squares = 0.0
    for i in range(particle_count):
        scratch[i] = math.exp(log_weights[i] - max_log_weight)
        total += scratch[i]
        sum_of_squares += scratch[i] ** 2
    if total * total > ess_threshold * particle_count * sum_of_squares:
        return False, 0.0
    parent, cumulative_count = 0, scratch[0] * particle_count / total
    for i in range(particle_count):
        while cumulative_count <= i + offset and parent < particle_count - 1:
            parent += 1
            cumulative_count += scratch[parent] * particle_count / total
        parents[i], log_weights[i] = parent, 0.0
    return True, max_log_weight + math.log(total / particle_count)


def resample_parents(
    log_weights: Floats, rng: np.random.Generator, ess_threshold: float = ALWAYS_RESAMPLE
) -> tuple[Indices | None, float]:
    """Resample from Python. Return the parents, or None if nothing changed, and the log mean weight."""
    parents = np.empty(len(log_weights), np.uint32)
    is_resampled, log_mean = _resample_compiled(
        log_weights, np.empty(len(log_weights)), parents, rng.random(), ess_threshold
    )
    return parents if is_resampled else None, log_mean


@kernel
def _resample_compiled(
    log_weights: Floats, scratch: Floats, parents: Indices, offset: float, ess_threshold: float
) -> tuple[bool, float]:
    return resample_in_place(log_weights, scratch, parents, offset, ess_threshold)


def resample_multinomial(log_weights: Floats, size: int, rng: np.random.Generator) -> np.ndarray:
    """Return `size` independent indices, sampled by weight, or uniformly if all weights are zero."""
    log_total = log_sum_exp(log_weights)
    probabilities = np.exp(log_weights - log_total) if log_total > -math.inf else None
    return rng.choice(len(log_weights), size, p=probabilities)


def resample_systematic(log_weights: Floats, size: int, rng: np.random.Generator) -> Longs:
    """Return `size` ascending indices, in which each occurs its expected number of times, rounded."""
    cumulative_weights = np.cumsum(np.exp(log_weights - log_sum_exp(log_weights)))
    points = (np.arange(size) + rng.random()) * (cumulative_weights[-1] / size)
    return np.searchsorted(cumulative_weights[:-1], points, "right")
