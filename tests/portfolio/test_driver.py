"""The driver on stub problems, whose estimators have known faults."""

import math
from dataclasses import replace

import numpy as np
import pytest
from support.stub_problems import (
    EXPECTED_COUNT,
    BlockingEstimator,
    ExpensiveExactMethod,
    FailingMethod,
    FixedMethod,
    LogNormalEstimator,
    PoissonEstimator,
    SkewedEstimator,
    StubProblem,
)

import montecount as mc
from montecount.core.method import TunedEstimator
from montecount.core.mode_search import ModeSearch, ModeSearchResult, Stratification
from montecount.portfolio import pilot_allocation
from montecount.statistics.replicates import ReplicateStatistics


def count_misses(problem, run_count, expected_log10=30, **options):
    results = [mc.count(problem, seed=seed, workers=1, **options) for seed in range(run_count)]
    assert all(result.converged for result in results)
    return sum(not result.log10_low <= expected_log10 <= result.log10_high for result in results)


@pytest.mark.parametrize("log_deviation", [0.1, 0.6])
def test_estimates_cover_the_count(log_deviation):
    assert (
        count_misses(
            StubProblem(LogNormalEstimator("a", log_deviation), LogNormalEstimator("b", log_deviation)),
            200,
            epsilon=0.2,
        )
        <= 16
    )


def test_the_coverage_test_catches_a_bias_that_both_methods_share():
    assert (
        count_misses(
            StubProblem(LogNormalEstimator("a", 0.6, 0.85), LogNormalEstimator("b", 0.6, 0.85)),
            200,
            epsilon=0.2,
        )
        > 40
    )


def test_skewed_interval_covers_cross_check_mean(monkeypatch):
    def count_underestimates():
        results = (
            mc.count(StubProblem(SkewedEstimator(), LogNormalEstimator("b", 0.3)), seed=seed, workers=1)
            for seed in range(60)
        )
        return sum(result.answered and result.log10_high < 30 for result in results)

    assert count_underestimates() < 15
    monkeypatch.setattr(ReplicateStatistics, "is_right_skewed", False)
    assert count_underestimates() > 30


def test_components_multiply_their_means():
    assert (
        count_misses(
            StubProblem(LogNormalEstimator("a"), LogNormalEstimator("b"), component_count=4),
            60,
            expected_log10=120,
            epsilon=0.2,
        )
        <= 7
    )


def test_a_variance_bound_needs_no_cross_check():
    assert mc.count(StubProblem(PoissonEstimator()), epsilon=0.3, seed=1).status == "guaranteed"
    assert count_misses(StubProblem(PoissonEstimator()), 100, epsilon=0.3, delta=0.2) <= 20


@pytest.mark.parametrize(
    "others",
    [[], [LogNormalEstimator("a")], [LogNormalEstimator("b", 0.3, 0.5)], [LogNormalEstimator("b", 4)]],
)
def test_without_an_agreeing_cross_check_there_is_only_a_lower_bound(others):
    result = mc.count(StubProblem(LogNormalEstimator("a"), *others), time=0.5, seed=1)
    assert (result.status, result.converged, result.log10_high) == ("lower-bound", False, None)
    assert 28.5 < result.log10_low < 30
    assert result.reason


def test_two_methods_that_agree_are_refuted_by_a_higher_one():
    low = [LogNormalEstimator("a", 0.01, 0.4), LogNormalEstimator("b", 0.01, 0.4)]
    assert mc.count(StubProblem(*low, LogNormalEstimator("c", 0.7)), time=0.5, seed=1).status == "lower-bound"
    result = mc.count(StubProblem(*low, LogNormalEstimator("c"), LogNormalEstimator("d")), seed=1)
    assert (result.status, set(result.method.split("+"))) == ("estimate", {"c", "d"})
    assert result.log10 == pytest.approx(30, abs=0.04)


def test_a_requested_method_is_primary_unless_it_is_refuted():
    precise = [LogNormalEstimator("b", 0.01), LogNormalEstimator("c", 0.01)]
    assert mc.count(StubProblem(LogNormalEstimator("a"), *precise), method="a", seed=1).method.startswith(
        "a+"
    )
    refuted = mc.count(StubProblem(LogNormalEstimator("a", 0.01, 0.6), *precise), method="a", seed=1, time=1)
    assert refuted.log10 == pytest.approx(30, abs=0.03)
    assert refuted.details["parts"][0][0]["log10"] == pytest.approx(
        math.log10(0.6 * EXPECTED_COUNT), abs=0.02
    )


def test_require_leaves_out_weaker_methods():
    problem = StubProblem(LogNormalEstimator("a", 0.01), LogNormalEstimator("b", 0.01), PoissonEstimator())
    assert mc.count(problem, epsilon=0.3, require="guaranteed", seed=1).status == "guaranteed"
    assert mc.count(problem, require="exact", seed=1).status == "unknown"


@pytest.mark.parametrize("in_subprocess", [False, True])
def test_a_method_that_fails_costs_nothing_else(in_subprocess):
    result = mc.count(
        StubProblem(FailingMethod(in_subprocess), LogNormalEstimator("a"), LogNormalEstimator("b")), seed=1
    )
    assert result.converged
    assert result.details["parts"][0][0]["outcome"].startswith("aborted")


@pytest.mark.parametrize("in_subprocess", [False, True])
def test_the_timeout_does_not_wait_for_a_job(in_subprocess):
    result = mc.count(StubProblem(FixedMethod(BlockingEstimator(), in_subprocess)), time=0.4)
    assert (result.status, result.count) == ("unknown", None)
    assert "limit of 0.4 s" in result.reason


def test_a_seed_repeats_at_any_number_of_workers():
    problem = StubProblem(
        LogNormalEstimator("a"), FixedMethod(LogNormalEstimator("b"), in_subprocess=True), component_count=2
    )
    results = [mc.count(problem, seed=7, workers=workers) for workers in (1, 2, 5)]
    assert len({(result.log10_low, result.log10, result.log10_high) for result in results}) == 1
    assert mc.count(problem, seed=8).log10 != results[0].log10


def test_ctrl_c_returns_the_answer_so_far():
    def interrupt(result):
        if result.answered:
            raise KeyboardInterrupt

    result = mc.count(
        StubProblem(LogNormalEstimator("a"), LogNormalEstimator("b")),
        epsilon=1e-6,
        seed=1,
        progress=interrupt,
    )
    assert (result.status, result.converged) == ("estimate", False)
    assert "interrupted" in result.reason
    assert np.all(np.diff([snapshot.seconds for snapshot in result.history]) >= 0)


@pytest.mark.parametrize(
    "options",
    [
        {"epsilon": 0},
        {"delta": 1},
        {"time": math.nan},
        {"seed": -1},
        {"workers": 0},
        {"method": "z"},
        {"require": "x"},
    ],
)
def test_bad_options_are_named(options):
    with pytest.raises(mc.InputError, match=next(iter(options))):
        mc.count(StubProblem(), **options)


def test_many_components_favor_exact_counts(monkeypatch):
    def compute_cost(component_count):
        result = mc.count(
            StubProblem(
                LogNormalEstimator("a"),
                LogNormalEstimator("b"),
                ExpensiveExactMethod(),
                component_count=component_count,
            ),
            epsilon=0.05,
            seed=1,
        )
        assert result.converged
        return sum(row["work"] for component in result.details["parts"] for row in component)

    one, many = compute_cost(1), compute_cost(60)
    monkeypatch.setattr(
        pilot_allocation, "SCHEDULING", replace(pilot_allocation.SCHEDULING, exact_fraction=0)
    )
    assert compute_cost(1) == one
    assert compute_cost(60) > 1.5 * many


def test_the_interval_narrows_with_the_square_root_of_the_cost():
    def count_to(epsilon):
        problem = StubProblem(LogNormalEstimator("a", 0.3), LogNormalEstimator("b", 0.5))
        result = mc.count(problem, epsilon=epsilon, seed=1, workers=1)
        primary, cross_check = result.details["parts"][0]
        return primary["work"] + cross_check["work"], cross_check["relative_error"]

    (short_cost, short_error), (long_cost, long_error) = count_to(0.016), count_to(0.004)
    assert 8 < long_cost / short_cost < 32
    assert long_error < 0.4 * short_error


class Correction(Stratification):
    def wrap_method(self, method):
        return FixedMethod(replace(method.estimator, bias=1.0))


class StubModeSearch(ModeSearch):
    """Its first search returns `result`. It records the estimates that it was given."""

    def __init__(self, result, is_repeated=False):
        self.result, self.is_repeated, self.references = result, is_repeated, []

    def can_sample(self, method):
        return True

    def search_modes(self, context, rng):
        yield 0.0
        self.references.append(context.reference.log_count)
        return self.result if self.is_repeated or len(self.references) == 1 else ModeSearchResult()


def test_strata_correct_two_methods_that_agree_and_are_searched_again():
    biased = LogNormalEstimator("a", 0.1, 0.01), LogNormalEstimator("b", 0.1, 0.01)
    assert mc.count(StubProblem(*biased), seed=1).log10 == pytest.approx(28, abs=0.04)
    search = StubModeSearch(ModeSearchResult(strata=Correction()))
    result = mc.count(StubProblem(*biased, mode_search=search), seed=1, workers=1)
    assert result.log10 == pytest.approx(30, abs=0.04)
    assert all(snapshot.log10 > 29.9 for snapshot in result.history)
    assert search.references[-1] == pytest.approx(math.log(EXPECTED_COUNT), abs=0.2)


class DiffuseCorrection(Correction):
    has_diffuse_mode = True

    def wrap_method(self, method):
        method = super().wrap_method(method)
        method.run_pilot = lambda context, rng: repeat_pilot(method.estimator, context)
        return method


def repeat_pilot(estimator, context):
    yield context.pilot_cost_budget
    return TunedEstimator(estimator)


def test_a_diffuse_stratum_doubles_the_upper_end_until_validation_ends():
    biased = LogNormalEstimator("a", 0.1, 0.01), LogNormalEstimator("b", 0.1, 0.01)
    search = StubModeSearch(ModeSearchResult(strata=DiffuseCorrection()))
    result = mc.count(StubProblem(*biased, mode_search=search), seed=1, workers=1)
    first = result.history[0]
    assert first.log10_high - first.log10 > math.log10(2)
    assert result.converged


def test_few_models_need_a_complete_method():
    samplers = LogNormalEstimator("a"), LogNormalEstimator("b")
    search = StubModeSearch(ModeSearchResult(requires_complete_method=True), is_repeated=True)
    result = mc.count(StubProblem(*samplers, mode_search=search), seed=1, workers=1)
    assert result.status == "lower-bound"
    assert "no complete method" in result.reason
    result = mc.count(StubProblem(*samplers, PoissonEstimator(), mode_search=search), seed=1, workers=1)
    assert result.converged
    assert "poisson" in result.method
