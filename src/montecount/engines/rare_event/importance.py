"""Importance sampling: the mean of 1{S(X) ≥ level} · h(X)/g(X) over samples from the proposal g.

Here h is the nominal density and S is the score. With g = h it is crude Monte Carlo, whose bounded terms
give a guaranteed interval.
"""

import math
from dataclasses import dataclass

import numpy as np

from montecount.core.job import Steps
from montecount.core.method import Estimator, UntunedMethod
from montecount.engines.rare_event.distributions import Distribution
from montecount.engines.rare_event.model import RareEventModel
from montecount.numerics.logspace import log_sum_exp

_LIKELIHOOD_RATIO_COST = 4e-9  # Nominal seconds for each coordinate of a point in the event.


@dataclass(frozen=True, eq=False)
class ImportanceEstimator(Estimator):
    """The mean importance weight of `sample_count` samples from `proposal`."""

    model: RareEventModel
    proposal: Distribution
    sample_count: int

    def run_replicate(self, rng: np.random.Generator) -> Steps[float]:
        model = self.model
        log_total = -math.inf
        for chunk in model.iterate_chunks(self.sample_count):
            batch = model.sample_batch(self.proposal, chunk.stop - chunk.start, rng)
            hit_indices = np.flatnonzero(batch.scores >= model.level)
            if len(hit_indices) and self._is_crude:
                log_total = np.logaddexp(log_total, math.log(len(hit_indices)))
            elif len(hit_indices):
                log_weights = compute_log_likelihood_ratios(
                    model, self.proposal, batch.get_points(hit_indices)
                )
                log_total = np.logaddexp(log_total, log_sum_exp(log_weights))
                yield _LIKELIHOOD_RATIO_COST * len(hit_indices) * self.proposal.size
            yield batch.cost
        return model.log_scale + float(log_total) - math.log(self.sample_count)

    @property
    def log_variance_to_mean_bound(self) -> float | None:
        return self.model.log_scale - math.log(self.sample_count) if self._is_crude else None

    @property
    def _is_crude(self) -> bool:
        return self.proposal is self.model.distribution


class ImportanceSampling(UntunedMethod):
    """Sampling from a fixed `proposal`, or from the nominal distribution if that is None."""

    def __init__(
        self, model: RareEventModel, proposal: Distribution | None, sample_count: int | None
    ) -> None:
        self.model = model
        self.proposal = proposal or model.distribution
        self.sample_count = sample_count
        self.engine = "importance" if proposal else "crude"
        self.best_status = "estimate" if proposal else "guaranteed"
        self.requires_cross_check = bool(proposal)
        self.next_cost_factor = math.inf if sample_count else None

    def create_estimator(self, cost_budget: float) -> Estimator:
        sample_count = self.sample_count or math.ceil(cost_budget / self.model.sample_cost)
        return ImportanceEstimator(self.model, self.proposal, sample_count)


def compute_log_likelihood_ratios(
    model: RareEventModel, proposal: Distribution, points: np.ndarray
) -> np.ndarray:
    """Return the log likelihood ratio of the nominal distribution to `proposal` at each of `points`."""
    return model.distribution.log_density(points) - proposal.log_density(points)
