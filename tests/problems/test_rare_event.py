"""User-defined problems: enumeration, proposals and validation."""

import itertools
import math
import runpy
from fractions import Fraction

import numpy as np
import pytest
from scipy import stats
from support.paths import ROOT
from support.rare_events import (
    BINARY_CASE,
    assert_interval_covers,
    sum_coordinates,
)

import montecount as mc


def test_small_level_sets_are_enumerated():
    assert mc.count(mc.LevelSet(sum_coordinates, 12, 10)) == 79
    assert float(mc.count(BINARY_CASE[0])) == pytest.approx(BINARY_CASE[1])


def test_ball_volume_has_guaranteed_interval():
    ball = mc.Region(lambda x: sum_coordinates(x**2) <= 1, [-1] * 3, 1)
    assert assert_interval_covers(ball, 4 * math.pi / 3).status == "guaranteed"


@pytest.mark.parametrize("proposal", [0.8, mc.Bernoulli([0.8] * 30), stats.bernoulli(0.8)])
def test_user_defined_proposal(proposal):
    expected = sum(math.comb(30, one_count) for one_count in range(25, 31))
    result = assert_interval_covers(
        mc.LevelSet(sum_coordinates, 30, 25, proposal=proposal), expected, method="importance"
    )
    assert result.method.startswith("importance")


def test_proposal_with_incomplete_support_fails_cross_check():
    incomplete_proposal = [0.0] + [0.7] * 19
    result = assert_interval_covers(
        mc.LevelSet(sum_coordinates, 20, 12, proposal=incomplete_proposal), 263_950, method="importance"
    )
    assert not result.method.startswith("importance")


def test_event_without_hits_has_unknown_status():
    assert mc.count(mc.LevelSet(sum_coordinates, 40, 41), time=0.5).status == "unknown"


@pytest.mark.parametrize(
    ("score", "message"),
    [
        (lambda x: 1 // 0, "raised ZeroDivisionError"),
        (lambda x: x.sum(), r"one value for each row: shape \(\d+,\), not \(\)"),
        (lambda x: x, "one value for each row"),
        (lambda x: np.where(x[:, 0], np.nan, 0), "NaN"),
        (lambda x: x[:, 0].astype(str), "real numbers"),
        (lambda x: x.fill(1), "read-only"),
    ],
)
def test_invalid_score_raises_descriptive_error(score, message):
    with pytest.raises(mc.InputError, match=message):
        mc.count(mc.LevelSet(score, 30, 20))


@pytest.mark.parametrize(
    "invalid_call",
    [
        lambda: mc.LevelSet(sum_coordinates, 0, 1),
        lambda: mc.LevelSet(sum_coordinates, 3, 1, probabilities=[0.5, 0.5]),
        lambda: mc.LevelSet(sum_coordinates, 3, 1, probabilities=2),
        lambda: mc.Region(sum_coordinates, [0, 1], [1, 1]),
        lambda: mc.RareEvent(sum_coordinates, mc.Exponential([1, 1]), 3, proposal=mc.Exponential(2)),
        lambda: mc.count(mc.LevelSet(sum_coordinates, 3, math.nan)),
        lambda: mc.count(mc.LevelSet(sum_coordinates, 30, 20), method="importance"),
        lambda: mc.count(mc.LevelSet(sum_coordinates, 30, 20), rho=1),
        lambda: mc.count(mc.Region(sum_coordinates, 0, [1, 1])),
    ],
)
def test_invalid_problem_raises_input_error(invalid_call):
    with pytest.raises(mc.InputError):
        invalid_call()


def test_schedules_example_covers_multinomial_count():
    schedules = runpy.run_path(ROOT / "examples" / "schedules.py")["Schedules"]
    expected = math.factorial(20) // math.factorial(5) ** 4
    assert_interval_covers(schedules([1] * 20, 4, 5), expected)


@pytest.mark.parametrize("probability", [1 - 1e-13, 1 - 2**-53])
def test_weight_close_to_one_is_not_an_integer_count(probability):
    amount = mc.count(mc.LevelSet(sum_coordinates, 1, 1, probability)).amount
    assert not amount.is_integer
    assert abs(float(amount.value) - probability) <= amount.error


def test_integer_count_accepts_either_form_of_log_scale():
    for size in range(1, 19):
        problem = mc.LevelSet(sum_coordinates, size, size - 1)
        for log_scale in (size * math.log(2), math.log(2**size)):
            problem.log_scale = log_scale
            amount = mc.count(problem).amount
            assert (amount.value, amount.is_integer) == (size + 1, True)


def test_points_of_probability_zero_add_nothing():
    assert mc.count(mc.LevelSet(sum_coordinates, 3, 3, [0, 0.3, 1])) == 0
    assert mc.count(mc.LevelSet(sum_coordinates, 3, 1, [0, 1, 1])) == 1


@pytest.mark.parametrize(
    "probabilities",
    [[0.3] * 10, [1e-30] * 10, [1 - 1e-15] * 10, [1, 0, 1, 0.7, 0.1, 0.9], [1e-305, 0.5]],
)
def test_enumerated_probability_is_within_its_error_bound(probabilities):
    size = len(probabilities)
    level = np.count_nonzero(probabilities)
    expected = sum(
        math.prod(
            Fraction(mean) if bit else 1 - Fraction(mean)
            for bit, mean in zip(point, probabilities, strict=True)
        )
        for point in itertools.product((0, 1), repeat=size)
        if sum(point) >= level
    )
    amount = mc.count(mc.LevelSet(sum_coordinates, size, level, probabilities)).amount
    assert abs(Fraction(amount.value) / expected - 1) <= amount.error < 1e-10
