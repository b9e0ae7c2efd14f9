"""The rare-event methods on formulas, scored by their satisfied clauses."""

import math
import random
from fractions import Fraction

import numpy as np
import pytest
from support.oracles import build_formula, count_by_brute_force, generate_k_sat

import montecount as mc
from montecount.engines.rare_event.clause_count import ClauseCountScore


def test_packed_scores_equal_reference_scores():
    rng = np.random.default_rng(0)
    clauses = [*generate_k_sat(random.Random(1), 20, 700), [], [1, -1], [2], [3, 3, *range(4, 20)]]
    model, means = ClauseCountScore(build_formula(clauses, 20)), rng.random(20)
    batch = model.sample_batch(mc.Bernoulli(means), 20_001, rng)
    points = batch.get_points(np.arange(20_001))
    expected_scores = [
        sum(any(row[abs(literal) - 1] == (literal > 0) for literal in clause) for clause in clauses)
        for row in points[-600:].tolist()
    ]
    assert batch.scores[-600:].tolist() == model.score(points[-600:]).tolist() == expected_scores
    assert points.mean(axis=0) == pytest.approx(means, abs=0.015)


@pytest.mark.parametrize("is_weighted", [False, True])
@pytest.mark.parametrize("method", ["crude", "ce", "pme", "minxent", "splitting"])
def test_method_covers_formula_count(method, is_weighted):
    clauses = generate_k_sat(random.Random(2), 18, 36)
    weights = (
        {sign * variable: Fraction(3 + sign, 2) for variable in range(1, 8) for sign in (1, -1)}
        if is_weighted
        else {}
    )
    result = mc.count(
        mc.CNF(clauses, weights=weights), method=method, epsilon=0.2, delta=0.001, seed=1, time=200
    )
    assert (result.method.split("+")[0], result.status) == (
        method,
        "guaranteed" if method == "crude" else "estimate",
    )
    assert result.log10_low <= math.log10(count_by_brute_force(clauses, 18, weights)) <= result.log10_high


@pytest.mark.parametrize("method", ["ce", "pme"])
def test_proposal_that_misses_models_is_corrected(method):
    formula = mc.CNF.random(3, 60, 250, seed=1)
    result = mc.count(formula, method=method, seed=1, time=60)
    method_details = result.details["parts"][0][0]
    assert result == mc.count(formula, method="list")
    assert method_details["method"] == method
    assert method_details["log10"] < result.log10 - 0.05
