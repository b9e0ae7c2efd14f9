"""Knapsack counts, against brute force."""

import math
import random
from dataclasses import replace

import numpy as np
import pytest
from support.family_methods import count_exactly, tune_estimator
from support.family_oracles import (
    count_knapsack_solutions,
)
from support.statistics import compute_z_score

import montecount as mc
from montecount.engines.knapsack.constraints import LinearConstraints
from montecount.engines.knapsack.rejection import RoundingMethod, TiltingMethod


@pytest.mark.parametrize("seed", range(12))
def test_small_knapsacks_are_exact(seed):
    rng, max_weight = random.Random(seed), 10 ** (1 + 10 * (seed % 3))
    weights = [[rng.randint(-max_weight // 3, max_weight) for _ in range(9)] for _ in range(1 + seed % 2)]
    capacities = [sum(rng.sample(row, 3)) for row in weights]
    assert count_exactly(mc.Knapsack(weights, capacities)) == count_knapsack_solutions(weights, capacities)


def test_decimal_weights_are_read_exactly():
    assert count_exactly(mc.Knapsack([0.1, 0.2, 0.3], 0.3)) == 5


@pytest.mark.parametrize("method", [RoundingMethod, TiltingMethod])
@pytest.mark.parametrize("row_count", [1, 2])
def test_knapsack_estimators_are_unbiased_and_wrong_bound_is_detected(method, row_count):
    rng = random.Random(1)
    weights = [[rng.randint(-(2**68), 2**70) for _ in range(12)] for _ in range(row_count)]
    capacities = [sum(row[:4]) for row in weights]
    constraints = LinearConstraints(
        np.array([[*w, c] for w, c in zip(weights, capacities, strict=True)], object)
    )
    estimator, expected_count = (
        tune_estimator(method(constraints), 1e-6),
        count_knapsack_solutions(weights, capacities),
    )
    assert estimator.log_bound >= math.log(expected_count)
    assert abs(compute_z_score(estimator, expected_count, 600)) < 4
    assert (
        abs(compute_z_score(replace(estimator, log_bound=estimator.log_bound + 0.15), expected_count, 600))
        > 4
    )


def test_large_knapsack_count_is_guaranteed():
    weights = [10**15 + offset for offset in range(1500)]
    result = mc.count(mc.Knapsack(weights, 301 * 10**15 - 1), epsilon=0.1, delta=0.001, seed=1)
    assert result.status == "guaranteed"
    assert result.log10_low < math.log10(sum(math.comb(1500, k) for k in range(301))) < result.log10_high
