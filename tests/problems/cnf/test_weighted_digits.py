"""Every printed digit of an exact weighted count equals that of an independent computation."""

import math
import random
from decimal import Decimal, localcontext
from fractions import Fraction

import numpy as np
import pytest
from support.oracles import build_formula, run_steps

import montecount as mc
from montecount.checkpoint.journal import decode_exact_number, encode_exact_number
from montecount.cli.output import format_competition
from montecount.core.exact_number import ExactNumber, create_decimal_context
from montecount.core.method import PilotContext
from montecount.core.result import replace_count
from montecount.engines.beam.cnf.orders import create_beam_methods
from montecount.engines.elimination.method import BucketElimination
from montecount.engines.search.method import DNNFCompilation

UNKNOWN_RESULT = mc.Result("unknown", None, None, None, False, 0.05, 0.05, method=None, seed=1, seconds=0.0)


def build_chain(variable_count, true_weight, false_weight, sign=-1):
    """Return the clauses (sign * v or not v + 1), the weights, and the count by recurrence."""
    clauses = [[sign * variable, -variable - 1] for variable in range(1, variable_count)]
    weights = {variable: Fraction(true_weight) for variable in range(1, variable_count + 1)}
    weights |= {-variable: Fraction(false_weight) for variable in range(1, variable_count + 1)}
    with localcontext(create_decimal_context(400)):
        ends_true, ends_false = Decimal(true_weight), Decimal(false_weight)
        for _ in range(variable_count - 1):
            allowed = ends_false if sign < 0 else ends_true
            ends_true, ends_false = (
                allowed * Decimal(true_weight),
                (ends_true + ends_false) * Decimal(false_weight),
            )
        return clauses, weights, ends_true + ends_false


def assert_correct_digits(result, expected, min_digits):
    digits = result.amount.count_correct_digits(10)
    assert result.status == "exact"
    assert digits >= min_digits
    assert Decimal(result.count) == create_decimal_context(digits).plus(expected)
    _, _, _, precision, _, value = list(format_competition(result, "wmc", True))[-1].split()
    digits = len(Decimal(value).as_tuple().digits)
    assert Decimal(value) == create_decimal_context(digits).plus(expected)
    assert digits >= {"single": 1, "double": 15}[precision]


def count_with_method(method):
    return replace_count(
        UNKNOWN_RESULT,
        run_steps(method.run_pilot(PilotContext(3.0), np.random.default_rng(0))).count,
        method.engine,
    )


def test_chain_of_100_000_variables():
    clauses, weights, expected = build_chain(100_000, "0.003", "0.007")
    assert_correct_digits(mc.count(mc.CNF(clauses, weights=weights), workers=1, time=600), expected, 9)


@pytest.mark.parametrize(
    ("true_weight", "false_weight", "sign"),
    [("0.3", "0.7", -1), ("0.3", "0.7", 1), ("7e40", "3e-40", -1), ("3e-500", "1e-500", -1)],
)
def test_exact_engines_print_correct_digits(true_weight, false_weight, sign):
    clauses, weights, expected = build_chain(1500, true_weight, false_weight, sign)
    formula = build_formula(clauses, 1500, weights)
    assert_correct_digits(count_with_method(BucketElimination(formula)), expected, 9)
    assert_correct_digits(count_with_method(DNNFCompilation(formula, "tree")), expected, 7)
    assert_correct_digits(count_with_method(next(create_beam_methods(formula))), expected, 3)


def test_elimination_in_logarithms_prints_fewer_digits(monkeypatch):
    monkeypatch.setattr("montecount.engines.elimination.bucket._MAX_DECIMAL_ENTRIES", 0)
    clauses, weights, expected = build_chain(3000, "3e-500", "1e-500")
    result = count_with_method(BucketElimination(build_formula(clauses, 3000, weights)))
    assert_correct_digits(result, expected, 3)
    assert result.amount.count_correct_digits(10) < 10


def test_prepared_query_prints_correct_digits():
    clauses, weights, expected = build_chain(1500, "0.003", "0.007")
    result = mc.prepare(mc.CNF(clauses), workers=1).count(weights)
    assert result.method == "compile"
    assert_correct_digits(result, expected, 9)


def test_prepared_query_with_100_000_free_variables():
    result = mc.prepare(mc.CNF([[1, 2]], 100_002), workers=1).count(np.tile([3e40, 7e-41], (100_002, 1)))
    with localcontext(create_decimal_context(200)):
        total = Decimal("3e40") + Decimal("7e-41")
        assert_correct_digits(result, (total**2 - Decimal("7e-41") ** 2) * total**100_000, 5)


def test_checkpoint_keeps_the_error_bound():
    assert decode_exact_number(encode_exact_number(ExactNumber(Decimal("0.5"), False, 1e-7))).error == 1e-7


@pytest.mark.parametrize("method", ["auto", "compile", "enumerate", "list"])
def test_cancellation_by_negative_weights(method):
    clauses, weights, expected = build_chain(300, "-0.99999999999999999999", "1", sign=1)
    assert_correct_digits(mc.count(mc.CNF(clauses, weights=weights), method=method, workers=1), expected, 10)


def test_dnf_whose_weights_sum_to_one_only_as_floats():
    weights = {1: 1e-20, -1: 1 - 1e-20, 2: 0.5}
    assert mc.count(mc.DNF([[1, 2]], weights=weights)).count == "5e-21"


def test_weighted_permanent_prints_correct_digits():
    rng = random.Random(1)
    rows = [Decimal(rng.randint(1, 999)).scaleb(-200) for _ in range(8)]
    result = mc.count(mc.Permanent([[float(row)] * 8 for row in rows]), method="enumerate", workers=1)
    assert_correct_digits(result, math.prod(rows) * math.factorial(8), 10)


@pytest.mark.parametrize(
    ("value", "error", "expected"),
    [("1234567.891", 1e-5, "1.2346e+6"), ("0.12345678905", 1e-15, "0.123456789"), ("0.5", 1e-7, "0.5")],
)
def test_error_limits_the_printed_digits(value, error, expected):
    assert (
        replace_count(UNKNOWN_RESULT, ExactNumber(Decimal(value), False, error), "compile").count == expected
    )
