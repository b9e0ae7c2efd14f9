"""Searches for the point at which a monotone predicate changes."""

import numpy as np
import pytest

from montecount.numerics.bisection import bisect_intervals, find_threshold


def test_bisection_returns_the_true_end_in_either_direction():
    squares = np.array([0.1, 2.0, 9.5])
    for true_end in (4.0, -4.0):
        roots = bisect_intervals(lambda points: points**2 > squares, 0.0, true_end, 30)
        assert (roots**2 > squares).all()
        assert roots == pytest.approx(np.sign(true_end) * np.sqrt(squares))


def test_threshold_is_found_far_from_the_scale():
    assert 3e-6 <= find_threshold(lambda x: x >= 3e-6, 1.0) <= 3.001e-6
