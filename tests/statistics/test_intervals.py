"""Coverage of the confidence bounds, with biased controls."""

import math

import numpy as np
import pytest
from scipy import stats

from montecount.statistics.intervals import (
    compute_betting_lower_bound,
    compute_catoni_interval,
    compute_student_quantile,
)


@pytest.mark.parametrize("degrees_of_freedom", [5, 15, 30, 1000])
@pytest.mark.parametrize("delta", [0.5, 0.05, 1e-3, 1e-9])
def test_student_quantile_is_close_to_scipy_and_conservative(delta, degrees_of_freedom):
    ratio = compute_student_quantile(delta, degrees_of_freedom) / stats.t.isf(delta / 2, degrees_of_freedom)
    assert 0.99 < ratio < (1.04 if degrees_of_freedom > 5 else math.inf)


def measure_failure_rate(is_wrong, sample_values, run_count=150):
    """Return the fraction of runs in which `is_wrong` holds at any of several sample sizes."""
    rng = np.random.default_rng(0)
    with np.errstate(divide="ignore"):
        samples = [np.log(sample_values(rng)) for _ in range(run_count)]
    return np.mean(
        [any(is_wrong(log_values[:size]) for size in (1, 2, 4, 8, 16, 32, 64)) for log_values in samples]
    )


@pytest.mark.parametrize(
    "sample_values", [lambda rng: rng.lognormal(-2, 2, 64), lambda rng: 20.0 * (rng.random(64) < 0.05)]
)
def test_betting_bound_holds_under_optional_stopping(sample_values):
    assert (
        measure_failure_rate(lambda log_values: compute_betting_lower_bound(log_values, 5) > 0, sample_values)
        <= 0.2
    )
    assert (
        measure_failure_rate(
            lambda log_values: compute_betting_lower_bound(log_values + 1.5, 5) > 0, sample_values
        )
        > 0.2
    )  # The biased control.


def test_betting_bound_is_tight_for_constant_replicates():
    assert compute_betting_lower_bound(np.full(100, 5000.0), 20) == pytest.approx(5000 - 0.04, abs=0.02)
    assert compute_betting_lower_bound(np.full(9, -math.inf), 20) == -math.inf


@pytest.mark.parametrize("mean", [0.05, 3, 400])
def test_catoni_interval_holds_under_optional_stopping(mean):
    def misses_mean(log_values):
        low, high = compute_catoni_interval(log_values, 0.0, 0.2)
        return not low <= math.log(mean) <= high

    assert measure_failure_rate(misses_mean, lambda rng: rng.poisson(mean, 64)) <= 0.2
    assert (
        measure_failure_rate(misses_mean, lambda rng: rng.poisson(mean + math.sqrt(mean), 64)) > 0.5
    )  # The biased control.
