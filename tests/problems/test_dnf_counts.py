"""DNF counts, against brute force."""

import math
import random
from fractions import Fraction

import pytest
from support.family_methods import list_methods, tune_estimator
from support.oracles import count_by_brute_force, generate_k_sat
from support.statistics import compute_z_score

import montecount as mc


@pytest.mark.parametrize("weighted", [False, True])
def test_dnf_estimators_are_unbiased_and_guaranteed(weighted):
    rng = random.Random(3)
    terms = [*generate_k_sat(rng, 15, 25, 5), *generate_k_sat(rng, 15, 3, 13), [1, 1, -2], [3, -3]]
    probabilities = {v: Fraction(rng.randint(0, 10), 10) for v in range(1, 17)} if weighted else None
    weights = probabilities and probabilities | {
        -v: 1 - probability for v, probability in probabilities.items()
    }
    expected_count = (1 if weighted else 2**16) - count_by_brute_force(
        [[-literal for literal in term] for term in terms], 16, weights
    )
    formula = mc.DNF(terms, 16, probabilities)
    assert float(mc.count(formula)) == pytest.approx(float(expected_count))
    methods, scale = list_methods(formula, "crude")
    for method in methods:
        assert abs(compute_z_score(tune_estimator(method), expected_count / Fraction(scale), 2000)) < 4, (
            method.name
        )
        result = mc.count(formula, method=method.engine, delta=1e-4, seed=1)
        assert (result.status, result.method) == ("guaranteed", method.engine)
        assert result.log10_low <= math.log10(expected_count) <= result.log10_high


def test_dnf_probability_below_float_range():
    terms = [range(100 * term + 1, 100 * term + 101) for term in range(30)]
    result = mc.count(mc.DNF(terms, weights=dict.fromkeys(range(1, 3001), "1e-5")), seed=1)
    assert result.log10 == pytest.approx(math.log10(30) - 500, abs=0.01)


def test_trivial_dnfs():
    assert [mc.count(mc.DNF(terms, 3)) for terms in ([], [[]], [[1, -1]], [[1], [2]])] == [0, 8, 0, 6]
