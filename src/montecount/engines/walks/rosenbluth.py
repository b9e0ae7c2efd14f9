"""Rosenbluth sampling: grow walks one step at a time, weighting each by its number of choices.

The `splitting` engine also resamples, replacing trapped and low-weight walks by copies of high-weight ones.
"""

import math
from dataclasses import dataclass

import numpy as np

from montecount.core.job import Resource, Steps
from montecount.core.method import Estimator, UntunedMethod
from montecount.engines.walks.lattice import compute_strides, find_unvisited
from montecount.numerics.logspace import log_sum_exp
from montecount.numerics.resampling import resample_parents

_MAX_STORED_SITES = 1 << 23
_ESS_THRESHOLD = 0.7  # As a fraction of the sample count.
_INITIAL_SAMPLE_COUNT = 200
_STEP_COST = 5e-5  # Seconds of overhead per step.
_EXTENSION_COST = 5e-8  # Seconds per walk, step and axis.
_COLLISION_TEST_COST = 1e-9  # Seconds per walk, step, axis and earlier site.


@dataclass(frozen=True)
class RosenbluthEstimator(Estimator):
    step_count: int
    dimension_count: int
    sample_count: int
    uses_resampling: bool

    def run_replicate(self, rng: np.random.Generator) -> Steps[float]:
        sites = np.zeros((self.sample_count, self.step_count + 1), np.int64)
        log_weights = np.zeros(self.sample_count)
        log_count = 0.0
        ess_threshold = _ESS_THRESHOLD if self.uses_resampling else 0.0
        for step in range(1, self.step_count + 1):
            next_sites = sites[:, step - 1, None] + compute_strides(self.dimension_count)
            cumulative = find_unvisited(sites[:, :step], next_sites).cumsum(axis=1)
            directions = (cumulative > rng.random((self.sample_count, 1)) * cumulative[:, -1:]).argmax(axis=1)
            sites[:, step] = next_sites[np.arange(self.sample_count), directions]
            with np.errstate(divide="ignore"):
                log_weights += np.log(cumulative[:, -1])
            axis_cost = _EXTENSION_COST + _COLLISION_TEST_COST * step
            yield _STEP_COST + self.sample_count * self.dimension_count * axis_cost
            parents, log_mean = resample_parents(log_weights, rng, ess_threshold)
            if parents is not None:
                sites = sites[parents]
            log_count += log_mean
        return log_count + log_sum_exp(log_weights) - math.log(self.sample_count)


class Rosenbluth(UntunedMethod):
    resource = Resource.PROCESS

    def __init__(self, step_count: int, dimension_count: int, engine: str, sample_count: int | None) -> None:
        self.step_count = step_count
        self.dimension_count = dimension_count
        self.engine = engine
        self.sample_count = sample_count
        self._sample_cost = (
            step_count * dimension_count * (_EXTENSION_COST + _COLLISION_TEST_COST / 2 * step_count)
        )
        self.first_cost_budget = _INITIAL_SAMPLE_COUNT * self._sample_cost

    def create_estimator(self, cost_budget: float) -> Estimator:
        requested_count = self.sample_count or int(cost_budget / self._sample_cost)
        sample_count = min(requested_count, 1 + _MAX_STORED_SITES // self.step_count)
        uses_resampling = self.engine == "splitting"
        return RosenbluthEstimator(self.step_count, self.dimension_count, sample_count, uses_resampling)
