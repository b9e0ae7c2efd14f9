"""End-to-end counts of CNF formulas, against brute force and closed forms."""

import json
import math
import random
import sys
from fractions import Fraction

import pytest
from support.oracles import count_by_brute_force, encode_permutations, generate_k_sat, generate_mixed_case
from support.paths import SHARED, TESTS

import montecount as mc
from montecount.engines.annealing.method import AnnealEstimator
from montecount.engines.beam.cnf.method import BeamEstimator
from montecount.engines.search.method import DNNFCompilation


def assert_interval_covers(result, expected_count):
    assert result.answered
    assert result.log10_low - 1e-9 <= math.log10(expected_count) <= result.log10_high + 1e-9


@pytest.mark.parametrize("method", ["auto", "eliminate", "enumerate", "list"])
def test_small_formulas_are_exact(method):
    for seed in range(300 if method == "auto" else 16):
        case = generate_mixed_case(seed)
        result = mc.count(mc.CNF(**case), method=method, require="exact", workers=1)
        assert result.status == "exact"
        assert float(result) == pytest.approx(float(count_by_brute_force(**case)), rel=1e-9), seed


@pytest.mark.parametrize("method", ["anneal", "hash", "oracle"])
def test_requested_method_supplies_result(method):
    clauses = generate_k_sat(random.Random(1), 18, 36)
    result = mc.count(mc.CNF(clauses), method=method, epsilon=0.3, delta=0.001, seed=1)
    assert result.method.startswith(method)
    assert_interval_covers(result, count_by_brute_force(clauses, 18))


def test_negative_weights_are_counted_exactly_or_rejected():
    weights = {1: Fraction(-3, 7), -1: 1}
    path = mc.CNF([[variable, variable + 1] for variable in range(1, 400)], weights=weights)
    counts_by_last_value = {True: 1, False: 1}
    for _ in range(399):
        counts_by_last_value = {
            True: counts_by_last_value[True] + counts_by_last_value[False],
            False: counts_by_last_value[True],
        }
    assert float(mc.count(path)) == pytest.approx(
        float(weights[1] * counts_by_last_value[True] + counts_by_last_value[False]), rel=1e-9
    )
    with pytest.raises(mc.InputError, match="negative weights"):
        mc.count(mc.CNF(generate_k_sat(random.Random(1), 150, 500), weights=weights))


def test_exactly_one_groups_are_estimated():
    result = mc.count(mc.CNF(encode_permutations(20)), epsilon=0.2, delta=0.001, seed=1, exact=False)
    assert_interval_covers(result, math.factorial(20))


def test_dominant_mode_in_small_subcube_is_counted():
    """Setting variable 1 forces 40 variables and frees the other 110, which gives nearly all models."""
    rng = random.Random(2)
    guarded_clauses = [
        [1, *(literal + (41 if literal > 0 else -41) for literal in clause)]
        for clause in generate_k_sat(rng, 110, 330)
    ]
    clauses = (
        [[-1, variable] for variable in range(2, 42)]
        + guarded_clauses
        + [[variable, 42 + variable, 43 + variable] for variable in range(2, 42)]
    )
    result = mc.count(mc.CNF(clauses), seed=1, exact=False, time=600)
    assert result.answered
    assert result.log2 == pytest.approx(110, abs=0.1)


def count_interval_misses(formula, expected_count):
    results = [
        mc.count(formula, method="anneal", epsilon=0.1, delta=0.1, seed=seed, workers=1) for seed in range(50)
    ]
    assert {result.status for result in results} == {"estimate"}
    return sum(not result.log10_low <= math.log10(expected_count) <= result.log10_high for result in results)


def test_intervals_cover_and_biased_control_is_detected(monkeypatch):
    formula = mc.CNF(generate_k_sat(random.Random(4), 70, 270))
    expected_count = int(mc.count(formula, method="compile", time=300))
    assert count_interval_misses(formula, expected_count) <= 9

    def add_bias(replicate):
        def replicate_with_bias(self, rng):
            return (yield from replicate(self, rng)) - 0.12

        return replicate_with_bias

    for estimator in (AnnealEstimator, BeamEstimator):
        monkeypatch.setattr(estimator, "run_replicate", add_bias(estimator.run_replicate))
    # An exact cross-check would expose the bias.
    monkeypatch.setattr("montecount.problems.cnf.planner.create_beam_methods", lambda *_: [])
    monkeypatch.setattr(DNNFCompilation, "max_log_count", -1)
    assert count_interval_misses(formula, expected_count) > 25


def test_result_is_independent_of_worker_count():
    formula = mc.CNF(generate_k_sat(random.Random(5), 120, 400) + generate_k_sat(random.Random(6), 120, 5, 2))
    serial, parallel = (
        mc.count(formula, epsilon=0.2, seed=3, workers=workers, exact=False) for workers in (1, 3)
    )
    assert serial.status == "estimate"
    assert serial.as_dict() | {"seconds": 0} == parallel.as_dict() | {"seconds": 0}


@pytest.fixture
def install_ganak_mock(monkeypatch):
    """Append the mock of pyganak to `sys.path`, so that an installed pyganak takes precedence."""
    monkeypatch.setattr("sys.path", [*sys.path, str(TESTS / "mocks")])


@pytest.mark.parametrize("workers", [1, 2])
@pytest.mark.usefixtures("install_ganak_mock")
def test_ganak_supplies_result(workers, monkeypatch):
    monkeypatch.setattr("montecount.problems.cnf.planner._create_methods", lambda *_: [])
    formula = mc.CNF(encode_permutations(7), variables=60)
    result = mc.count(formula, workers=workers)
    assert (result.method, result) == ("ganak", math.factorial(7) * 2**11)
    assert mc.count(formula, exact=False).status == "unknown"


@pytest.mark.usefixtures("install_ganak_mock")
def test_ganak_underflow_is_rejected(monkeypatch):
    monkeypatch.setattr("montecount.problems.cnf.planner._create_methods", lambda *_: [])
    weights = {sign * variable: Fraction(2 + sign, 10**30) for variable in range(1, 50) for sign in (1, -1)}
    result = mc.count(mc.CNF(encode_permutations(7), weights=weights))
    assert result.status == "unknown"
    assert "float's range" in result.details["rival"]["outcome"]


def read_public_formula(name):
    """Return the formula of a suite's row, and the logarithm of its reference count."""
    lines = [*suite.read_text().splitlines() for suite in SHARED.glob("suites/co*.jsonl")]
    row = next(row for row in map(json.loads, lines) if row["name"] == name)
    return mc.CNF.read(SHARED / row["args"][1]), row["log10"]


@pytest.mark.skipif(not SHARED.exists(), reason="the public formulas are not beside the project")
@pytest.mark.parametrize(
    "name", ["mc-089", "wmc-115", "pmc-044", "pwmc-031", "needle-50-10", "two-modes-40-44"]
)
def test_public_formulas_match_reference_counts(name):
    formula, expected_log10 = read_public_formula(name)
    result = mc.count(formula, epsilon=0.1, seed=1, time=120, exact=False)
    assert result.answered
    assert result.log10 == pytest.approx(expected_log10, abs=math.log10(1.2))
    assert result.log10_low - 0.04 < expected_log10 < result.log10_high + 0.04


@pytest.mark.skipif(not SHARED.exists(), reason="the public formulas are not beside the project")
def test_first_estimate_of_a_formula_with_many_modes_is_not_too_low():
    formula, expected_log10 = read_public_formula("mc-138")
    result = mc.count(formula, epsilon=3, seed=1, time=600, exact=False)
    assert result.status == "estimate"
    assert result.log10_low - 0.04 < expected_log10 < result.log10_high + 0.04
