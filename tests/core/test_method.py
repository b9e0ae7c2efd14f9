"""The protocols for extensions, used through the public names."""

import math
from dataclasses import dataclass

import pytest
from support.oracles import run_steps
from support.stub_problems import EXPECTED_COUNT, FixedMethod, LogNormalEstimator, StubProblem

import montecount as mc


@dataclass(frozen=True)
class ExemptEstimator(LogNormalEstimator):
    is_exempt_from_cross_check = True


class ScriptedMethod(mc.Method):
    """Its pilots return `results` in turn. It records their warm-start states."""

    engine = "a"

    def __init__(self, *results):
        self.results, self.warm_start_states = list(results), []

    def run_pilot(self, context, rng):
        yield context.pilot_cost_budget
        self.warm_start_states.append(context.warm_start_state)
        return self.results.pop(0)


class SizedMethod(mc.UntunedMethod):
    def create_estimator(self, cost_budget):
        return LogNormalEstimator("a", log_deviation=1 / cost_budget)


@pytest.mark.parametrize(
    ("estimators", "expected_status"),
    [
        ([LogNormalEstimator("a"), LogNormalEstimator("b")], "estimate"),
        ([LogNormalEstimator("a"), LogNormalEstimator("a", 0.3)], "lower-bound"),
        ([ExemptEstimator("a")], "estimate"),
    ],
)
def test_an_estimate_needs_another_failure_mode_or_an_exemption(estimators, expected_status):
    assert mc.count(StubProblem(*estimators), seed=1, workers=1).status == expected_status


def test_partial_results_pass_their_state_to_the_next_pilot():
    method = ScriptedMethod(
        mc.Incomplete(warm_start_state="first"),
        mc.Bounds(1.0, 9.0, warm_start_state="second"),
        mc.ExactCount(mc.ExactNumber.from_rational(42)),
    )
    result = mc.count(StubProblem(method), workers=1)
    assert (result.status, result.count) == ("exact", "42")
    assert method.warm_start_states == [None, "first", "second"]


def test_a_proven_lower_bound_is_reported():
    method = ScriptedMethod(mc.Bounds(math.log(EXPECTED_COUNT), next_cost=math.inf))
    result = mc.count(StubProblem(method), workers=1)
    assert (result.status, result.log10_low) == ("lower-bound", pytest.approx(30))


@pytest.mark.parametrize(("factor", "expected_cost"), [(None, None), (10, 20), (math.inf, math.inf)])
def test_an_untuned_method_sizes_its_estimator(factor, expected_cost):
    method = SizedMethod()
    method.next_cost_factor = factor
    result = run_steps(method.run_pilot(mc.PilotContext(2.0), None))
    assert result == mc.TunedEstimator(LogNormalEstimator("a", 0.5), next_cost=expected_cost)


def test_only_a_solver_process_is_required_for_pilots():
    method = FixedMethod(LogNormalEstimator("a"), in_subprocess=True)
    assert method.required_resource is mc.Resource.SOLVER_PROCESS
    method.resource = mc.Resource.PROCESS
    assert method.required_resource is mc.Resource.THREAD
