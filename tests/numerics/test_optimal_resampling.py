"""Optimal resampling keeps the expected weight of each state."""

import numpy as np
import pytest

from montecount.numerics.optimal_resampling import STRATUM_COUNT, resample_optimal


def test_survival_frequencies_match_reported_probabilities():
    priorities, strata = np.log([100, 9, 5, 3, 1, 1, 0.1, 0.01]), np.array([1, 1, 1, 2, 2, 2, 3, 3], np.uint8)
    totals = np.zeros(8)
    for offset in (np.arange(4000) + 0.5) / 4000:
        probabilities = priorities.copy()
        resample_optimal(probabilities, strata, 8, 4, offset, np.empty(STRATUM_COUNT))
        assert np.count_nonzero(probabilities) <= 4
        totals[probabilities > 0] += 1 / probabilities[probabilities > 0] / 4000
    assert totals == pytest.approx(1, abs=0.02)
