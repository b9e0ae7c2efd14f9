"""Conversion, formatting and plotting of a `Result`."""

import math
from dataclasses import replace
from fractions import Fraction

import matplotlib.figure
import pytest
from support.resumed_runs import FORMULA, OPTIONS

import montecount as mc
from montecount.cli.output import format_summary
from montecount.core.details import AuxiliaryEstimate
from montecount.core.exact_number import ExactNumber


def create_result(log10, error, status="estimate"):
    amount, half_width = ExactNumber.from_log(log10 * math.log(10)), math.log10(1 + error)
    high = log10 + half_width if status == "estimate" else None
    return mc.Result(
        status, amount, log10 - half_width, high, True, 0.05, 0.05, method="anneal", seed=1, seconds=0.1
    )


def test_result_behaves_as_number():
    result = mc.count(mc.CNF([[1, 2]], variables=3))
    assert (result, int(result), float(result), f"{result:.1f}") == (6, 6, 6.0, "6.0")
    assert (result + 1, 12 / result, result * result, result < 7) == (7, 2, 36, True)
    assert (result.log2, result.log) == pytest.approx((math.log2(6), math.log(6)))


def test_long_integers_keep_every_digit():
    result = mc.count(mc.CNF([[1, 2]], variables=20_000))
    assert int(result) == 3 << 19_998
    assert len(result.count) == 6021
    assert len(repr(result)) < 60
    with pytest.raises(OverflowError):
        float(result)


def test_weighted_count_may_be_outside_float_range():
    weights = {sign * variable: Fraction(2 + sign, 10**500) for variable in range(1, 301) for sign in (1, -1)}
    result = mc.count(
        mc.CNF([[-variable, -variable - 1] for variable in range(1, 300)], weights=weights), exact=False
    )
    weight_if_last_false, weight_if_last_true = 1, 0
    for _ in range(300):
        weight_if_last_false, weight_if_last_true = (
            weight_if_last_false + weight_if_last_true,
            3 * weight_if_last_false,
        )
    assert result.log10 == pytest.approx(
        math.log10(weight_if_last_false + weight_if_last_true) - 150_000, abs=1e-7
    )


def test_zero_has_no_logarithm():
    fields = mc.count(mc.CNF([[1], [-1]])).as_dict()
    assert [fields[name] for name in ("status", "count", "log10", "log10_low")] == ["exact", "0", None, None]


@pytest.mark.parametrize(("error", "text"), [(0.3, "8.3e+07"), (0.04, "8.32e+07"), (0.0005, "8.3196e+07")])
def test_estimate_prints_only_significant_digits(error, text):
    assert create_result(7.9201, error).count == text


def test_lower_bound_is_not_a_number():
    bound = create_result(7.9201, 9, "lower-bound")
    assert str(bound) == "at least 8.3e+06 with 95% confidence"
    with pytest.raises(ValueError, match="not a number"):
        int(bound)


def test_result_renders_as_plot_and_html():
    result = mc.count(FORMULA, epsilon=0.05, **OPTIONS)
    ax = result.plot(matplotlib.figure.Figure().subplots())
    lines = {line.get_label(): line.get_ydata()[-1] for line in ax.lines}
    assert lines["answer"] == pytest.approx(10 ** (result.log10 % 1))
    assert lines["anneal"] == pytest.approx(lines["answer"], rel=0.2)
    assert result.count in result._repr_html_()
    for other in (mc.count(mc.CNF([[1], [-1]])), mc.count(mc.CNF([[1, 2]])), mc.count(FORMULA, time=1e-3)):
        assert other.plot(matplotlib.figure.Figure().subplots()).get_title() == str(other)


def test_only_declared_estimates_reach_the_json_and_the_summary():
    estimate = AuxiliaryEstimate("mean_size", "size", "mean", 2.5, 0.1)
    plain = create_result(3, 0.01)
    result = replace(plain, details={"undeclared": 1.0}, auxiliary_estimates=(estimate,))
    assert result.as_dict() == plain.as_dict() | {"mean_size": 2.5, "mean_size_error": 0.1}
    assert "  size     mean 2.5 ± 0.1" in format_summary(result)
