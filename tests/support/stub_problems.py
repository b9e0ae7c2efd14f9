"""Problems whose estimators have known faults, for testing the driver."""

import math
import os
import time
from dataclasses import dataclass

from montecount.core.exact_number import ExactNumber
from montecount.core.job import Resource
from montecount.core.method import Estimator, ExactCount, Method, MethodAbortedError, TunedEstimator
from montecount.core.plan import Component, CountingPlan, Problem

EXPECTED_COUNT = 1e30


@dataclass(frozen=True)
class LogNormalEstimator(Estimator):
    """Its mean is `bias` times the count. Those of one `engine` share a failure mode."""

    engine: str
    log_deviation: float = 0.4
    bias: float = 1.0

    def run_replicate(self, rng):
        yield 0.002
        noise = rng.normal(-(self.log_deviation**2) / 2, self.log_deviation)
        return math.log(EXPECTED_COUNT * self.bias) + noise

    @property
    def failure_mode(self):
        return self.engine


@dataclass(frozen=True)
class SkewedEstimator(Estimator):
    """Unbiased and cheap, with a skewed body and a tenth of the count in rare replicates."""

    engine = "a"

    def run_replicate(self, rng):
        yield 0.0002
        return math.log(EXPECTED_COUNT * (0.72 + 0.18 * rng.gamma(0.5, 2) + 100 * (rng.random() < 0.001)))


@dataclass(frozen=True)
class PoissonEstimator(Estimator):
    """A scaled Poisson count, whose variance equals its bound."""

    engine = "poisson"

    def run_replicate(self, rng):
        yield 0.002
        return math.log(EXPECTED_COUNT / 8 * count) if (count := rng.poisson(8)) else -math.inf

    @property
    def log_variance_to_mean_bound(self):
        return math.log(EXPECTED_COUNT / 8)


@dataclass(frozen=True)
class BlockingEstimator(Estimator):
    engine = "a"

    def run_replicate(self, rng):
        time.sleep(5)
        yield 0.0


class FixedMethod(Method):
    """Its only pilot returns `estimator`."""

    def __init__(self, estimator, in_subprocess=False):
        self.estimator, self.engine = estimator, estimator.engine
        self.resource = Resource.SOLVER_PROCESS if in_subprocess else Resource.THREAD
        self.best_status = "guaranteed" if isinstance(estimator, PoissonEstimator) else "estimate"
        self.requires_cross_check = not isinstance(estimator, PoissonEstimator)

    def run_pilot(self, context, rng):
        yield 0.0
        return TunedEstimator(self.estimator, next_cost=math.inf)


class FailingMethod(Method):
    engine = "failing"

    def __init__(self, in_subprocess):
        self.resource = Resource.SOLVER_PROCESS if in_subprocess else Resource.THREAD

    def run_pilot(self, context, rng):
        yield 0.0
        if self.resource is Resource.SOLVER_PROCESS:
            os._exit(1)
        raise MethodAbortedError("the problem does not suit it")


class ExpensiveExactMethod(Method):
    """Exact, at the cost of a thousand replicates of `LogNormalEstimator`."""

    engine, best_status = "expensive", "exact"
    is_required_for_validation = requires_cross_check = False
    first_cost_budget = 2 / 7

    def run_pilot(self, context, rng):
        yield 2.0
        return ExactCount(ExactNumber.from_rational(int(EXPECTED_COUNT)))


class StubProblem(Problem):
    """A product of identical components, each with `methods`. An estimator stands for its `FixedMethod`."""

    engines = ("a", "b", "c", "poisson")

    def __init__(self, *methods, component_count=1, mode_search=None):
        self.methods = [method if isinstance(method, Method) else FixedMethod(method) for method in methods]
        self.component_count, self.mode_search = component_count, mode_search

    def create_plan(self, request):
        yield 0.0
        return CountingPlan(
            ExactNumber.from_rational(1),
            [Component(self.methods, mode_search=self.mode_search)] * self.component_count,
        )
