"""Edge weights and their scaling. Arrays hold floats, or objects if a float would round some integer."""

import math
from decimal import Decimal

import numpy as np

from montecount.formats.numbers import MAX_FLOAT_INTEGER
from montecount.numerics.arrays import Floats

_MIN_SCALING_ITERATIONS = 10
_MAX_SCALING_ITERATIONS = 2000
_MAX_SCALING_EDGE_UPDATES = 2_000_000  # Over all iterations.
_SCALING_TOLERANCE = 1e-4  # On the log of a vertex's sum.


def are_integers(weights: np.ndarray) -> bool:
    """Return True if each weight is an integer of which every digit is known."""
    floats = weights[[type(weight) is float for weight in weights]] if weights.dtype == object else weights
    return bool(((floats % 1 == 0) & (floats < MAX_FLOAT_INTEGER)).all())


def convert_weights(weights: np.ndarray) -> np.ndarray:
    """Return Python integers if `are_integers`, else decimals. A float is converted through its repr."""
    is_integer = are_integers(weights)
    return np.array(
        [int(weight) if is_integer else Decimal(repr(weight)) for weight in weights.tolist()], object
    )


def compute_log_scales(
    sources: np.ndarray, targets: np.ndarray, log_weights: Floats, vertex_count: int
) -> Floats:
    """Return log scales for the vertices such that the scaled weights sum to 1 at each (Sinkhorn)."""
    endpoints = np.append(sources, targets)
    max_log_weights = np.full(vertex_count, -math.inf)
    np.maximum.at(max_log_weights, endpoints, np.tile(log_weights, 2))
    log_scales = -max_log_weights / 2
    affordable_count = _MAX_SCALING_EDGE_UPDATES // len(log_weights)
    for _ in range(min(_MAX_SCALING_ITERATIONS, max(_MIN_SCALING_ITERATIONS, affordable_count))):
        scaled_weights = np.exp(log_weights + log_scales[sources] + log_scales[targets])
        log_sums = np.log(
            np.maximum(np.bincount(endpoints, np.tile(scaled_weights, 2), vertex_count), 1e-100)
        )
        log_scales -= log_sums / 2
        if np.abs(log_sums).max() < _SCALING_TOLERANCE:
            break
    return log_scales
