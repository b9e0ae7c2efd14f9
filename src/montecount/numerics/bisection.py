"""Searches for the point at which a monotone predicate changes."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from montecount.numerics.arrays import Floats

# The initial bracket, in natural-log units below and above `scale`.
_LOG_RANGE_BELOW = 25
_LOG_RANGE_ABOVE = 15
_BISECTION_COUNT = 19  # Narrows that bracket to a relative width of 1e-4.
_GRID_POINT_COUNT = 13  # In each pass of `find_last_true`.


def bisect_intervals(
    predicate: Callable[[Any], Any], false_ends: Floats | float, true_ends: Floats | float, step_count: int
) -> Any:
    """Halve each interval `step_count` times, and return the ends at which `predicate` is true."""
    for _ in range(step_count):
        midpoints = (false_ends + true_ends) / 2
        is_true = predicate(midpoints)
        false_ends, true_ends = (
            np.where(is_true, false_ends, midpoints),
            np.where(is_true, midpoints, true_ends),
        )
    return true_ends


def find_threshold(predicate: Callable[[float], bool], scale: float) -> float:
    """Return the positive number at which the monotone `predicate` becomes true, searching around `scale`."""
    log_low, log_high = math.log(scale) - _LOG_RANGE_BELOW, math.log(scale) + _LOG_RANGE_ABOVE
    return math.exp(bisect_intervals(lambda x: predicate(math.exp(x)), log_low, log_high, _BISECTION_COUNT))


def find_last_true(
    predicate: Callable[[Floats], np.ndarray], start: float, end: float, pass_count: int
) -> float:
    """Return where a monotone `predicate` turns false, rounded toward `start`; -inf if false at `start`."""
    for _ in range(pass_count):
        points = np.linspace(start, end, _GRID_POINT_COUNT)
        true_count = int(predicate(points[:-1]).sum())
        if not true_count:
            return -math.inf
        start, end = points[true_count - 1], points[true_count]
    return float(start)
