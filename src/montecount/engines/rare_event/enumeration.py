"""Exact evaluation of a rare-event model with few binary coordinates, by exhaustive enumeration."""

import math

import numpy as np

from montecount.core.exact_number import UNIT_ROUNDOFF, ExactNumber
from montecount.core.job import Steps
from montecount.engines.rare_event.distributions import Bernoulli, compute_logit_terms
from montecount.engines.rare_event.model import RareEventModel
from montecount.numerics.arrays import enumerate_binary_points
from montecount.numerics.logspace import log_sum_exp

MAX_ENUMERATED_SIZE = 18  # Coordinates.


def enumerate_event(model: RareEventModel) -> Steps[ExactNumber]:
    """Return the total weight of the points that reach the level. The distribution must be `Bernoulli`."""
    distribution = model.distribution
    assert isinstance(distribution, Bernoulli)
    chunk_log_densities = []
    for chunk in model.iterate_chunks(1 << distribution.size):
        points = enumerate_binary_points(distribution.size, chunk.start, chunk.stop)
        hits = points[model.compute_scores(points) >= model.level]
        # `log_density` is finite even at points of probability 0.
        is_possible = np.where(hits, distribution.means > 0, distribution.means < 1).all(axis=1)
        chunk_log_densities.append(distribution.log_density(hits[is_possible]))
        yield len(points) * model.sample_cost
    log_weights = np.concatenate(chunk_log_densities) + model.log_scale
    if _has_unit_weights(distribution, model.log_scale):
        return ExactNumber.from_rational(len(log_weights))
    return ExactNumber.from_log(log_sum_exp(log_weights), _bound_log_error(distribution, model.log_scale))


def _has_unit_weights(distribution: Bernoulli, log_scale: float) -> bool:
    """Return True if `distribution` is uniform on its support, and `log_scale` is the log of its size."""
    if type(distribution).log_density is not Bernoulli.log_density:
        return False
    free_count = int((distribution.means == 0.5).sum())
    is_uniform = bool(np.isin(distribution.means, (0, 0.5, 1)).all())
    # The two ways to write this logarithm can differ in the last bit.
    return is_uniform and log_scale in (free_count * math.log(2), math.log(2**free_count))


def _bound_log_error(distribution: Bernoulli, log_scale: float) -> float:
    """Return a bound on the absolute rounding error of the log of the total weight.

    A log weight takes one addition for each coordinate and at most 10 other roundings, each of a value no
    larger than `magnitude`. The complements of the means and the pairwise sum of the exponentials add less
    than 4 units of roundoff for each of those operations.
    """
    magnitude = abs(log_scale) + float(np.abs(compute_logit_terms(distribution)).sum())
    return UNIT_ROUNDOFF * (distribution.size + 10) * (magnitude + 4)
