"""Cross-entropy (CE) and parametric MinxEnt (PME), which tune a product density for importance sampling.

Both raise an intermediate level γ by (1 − ρ)-quantiles of the score S, and move the density's means a
fraction α of the way to E[X·f(S)] / E[f(S)]. CE takes f = 1{S ≥ γ}. PME takes f = e^(λS), with λ such that
the tilted mean of S is γ, and so uses the whole sample (Rubinstein and Kroese, chapter 9, where λ has the
opposite sign).
"""

import functools
import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from montecount.core.job import Steps
from montecount.core.method import Method, PilotContext, PilotResult, TunedEstimator
from montecount.core.plan import RareEventParameters
from montecount.engines.rare_event.distributions import Bernoulli, Family, compute_logit_terms
from montecount.engines.rare_event.importance import ImportanceEstimator, compute_log_likelihood_ratios
from montecount.engines.rare_event.model import RareEventModel, ScoredBatch
from montecount.numerics.arrays import Floats, Longs
from montecount.numerics.bisection import find_threshold

DEFAULT_RHO = 0.001  # The elite fraction.
DEFAULT_ALPHA = 0.7  # The smoothing factor.
DEFAULT_SAMPLE_COUNT = 100_000  # For each iteration, if the method is requested by name.

_AUTO_SAMPLE_COUNT = 3000  # For each iteration of the first pilot run, otherwise.
_MIN_SAMPLE_COUNT = 1000
_MIN_ELITE_COUNT = 100  # Applies if ρ is not given.
_MAX_SAMPLE_CELLS = 1 << 25  # Points times coordinates.
_MAX_BLOCK_SAMPLE_COUNT = 5000
_REPLICATES_PER_BUDGET = 4  # A replicate samples the cost budget's points divided by this.
_MAX_STALLED_ITERATIONS = 8  # Iterations without a higher intermediate level.
_FINAL_LEVEL_ITERATIONS = 3
_MAX_ITERATIONS = 200

_UPDATE_COORDINATE_COST = 3e-9  # Nominal seconds for each coordinate of a selected point.
_UPDATE_OVERHEAD_COORDINATES = 10  # The fixed cost for each selected point, expressed in coordinates.


@dataclass(frozen=True)
class ProposalTuner:
    """The update of a proposal by the `rule` "ce", "pme" or "blocks"."""

    model: RareEventModel
    rule: str
    sample_count: int
    rho: float
    alpha: float
    uses_likelihood_ratios: bool = (
        True  # Optimization omits the likelihood ratios, so that the density can degenerate.
    )

    def update_proposal(
        self, proposal: Family, rng: np.random.Generator
    ) -> Steps[tuple[Family, float, ScoredBatch]]:
        """Return the next proposal, the intermediate level, and the sample from `proposal`."""
        model = self.model
        nominal = model.distribution
        assert isinstance(nominal, Family)
        batch = model.sample_batch(proposal, self.sample_count, rng)
        scores = batch.scores
        quantile_rank = self.sample_count - max(1, math.ceil(self.rho * self.sample_count))
        threshold = min(model.level, float(np.partition(scores, quantile_rank)[quantile_rank]))
        # At the maximum score λ is infinite, so f is the indicator. The final level uses the indicator too.
        is_tilted = self.rule != "ce" and threshold < min(scores.max(), model.level)
        indices = np.arange(self.sample_count) if is_tilted else np.flatnonzero(scores >= threshold)
        update_cost = _UPDATE_COORDINATE_COST * len(indices) * (proposal.size + _UPDATE_OVERHEAD_COORDINATES)
        yield batch.cost + update_cost
        log_weights = np.zeros(len(indices))
        if self.uses_likelihood_ratios:
            log_weights = np.concatenate(
                [
                    compute_log_likelihood_ratios(model, proposal, points)
                    for points, _ in self._unpack_chunks(batch, indices)
                ]
            )
        tilt = solve_tilt(scores, log_weights, threshold) if is_tilted else 0.0
        if is_tilted and self.rule == "blocks":
            means = self._compute_block_means(
                proposal, batch.get_points(indices[:_MAX_BLOCK_SAMPLE_COUNT]), tilt
            )
        else:
            weights = normalize_log_weights(log_weights + tilt * (scores[indices] - threshold))
            chunks = self._unpack_chunks(batch, indices)
            chunk_sums = (nominal.sum_statistics(points, weights[chunk]) for points, chunk in chunks)
            means = functools.reduce(np.add, chunk_sums)
        return nominal.with_means(self.alpha * means + (1 - self.alpha) * proposal.means), threshold, batch

    def _unpack_chunks(self, batch: ScoredBatch, indices: Longs) -> Iterator[tuple[Floats, slice]]:
        """Yield the points of `batch` at `indices` in chunks, each with its slice of `indices`."""
        for chunk in self.model.iterate_chunks(len(indices)):
            yield batch.get_points(indices[chunk]).astype(float), chunk

    def _compute_block_means(self, proposal: Family, points: np.ndarray, tilt: float) -> Floats:
        """Weight each coordinate by the blocks that read it and the likelihood ratio of their coordinates."""
        model = self.model
        assert isinstance(model.distribution, Bernoulli)
        assert isinstance(proposal, Bernoulli)
        assert model.blocks is not None
        incidence = model.blocks.astype(np.float32)
        adjacency = (incidence.T @ incidence + np.eye(proposal.size) > 0).astype(np.float32)
        _, nominal_log_odds = compute_logit_terms(model.distribution)
        _, proposal_log_odds = compute_logit_terms(proposal)
        coordinate_log_ratios = (points * (nominal_log_odds - proposal_log_odds)).astype(np.float32)
        local_scores = model.block_scores(points).astype(np.float32) @ incidence
        log_weights = coordinate_log_ratios @ adjacency + tilt * local_scores
        return (normalize_log_weights(log_weights) * points).sum(axis=0)


def normalize_log_weights(log_weights: np.ndarray) -> np.ndarray:
    """Return the softmax of `log_weights` along the first axis."""
    weights = np.exp(log_weights - log_weights.max(axis=0))
    return weights / weights.sum(axis=0)


def solve_tilt(scores: Floats, log_weights: Floats, target_mean: float) -> float:
    """Return the λ ≥ 0 at which `scores`, with their weights times e^(λ·score), have `target_mean`.

    `target_mean` must be below the maximum score.
    """
    unique_scores, inverse_indices = np.unique(scores, return_inverse=True)
    gaps = unique_scores - target_mean
    with np.errstate(divide="ignore"):
        log_masses = np.log(np.bincount(inverse_indices, normalize_log_weights(log_weights)))
    return find_threshold(
        lambda tilt: normalize_log_weights(log_masses + tilt * gaps) @ gaps >= 0, 1 / gaps[-1]
    )


class CrossEntropyMethod(Method):
    """Importance sampling from a tuned proposal. `is_requested` means that the user named this method."""

    def __init__(
        self, model: RareEventModel, rule: str, parameters: RareEventParameters, is_requested: bool
    ) -> None:
        self.model = model
        self.rule = rule
        self.parameters = parameters
        self.engine, self.variant = ("pme", "blocks") if rule == "blocks" else (rule, "")
        default_sample_count = DEFAULT_SAMPLE_COUNT if is_requested else _AUTO_SAMPLE_COUNT
        self.first_cost_budget = model.sample_cost * (parameters.samples or default_sample_count)

    def run_pilot(self, context: PilotContext, rng: np.random.Generator) -> Steps[PilotResult]:
        """Tune from the nominal distribution every time, because a proposal cannot recover a lost mode."""
        model, parameters = self.model, self.parameters
        proposal = model.distribution
        assert isinstance(proposal, Family)
        affordable_count = round(context.replicate_cost_budget / model.sample_cost)
        max_sample_count = max(_MIN_SAMPLE_COUNT, _MAX_SAMPLE_CELLS // proposal.size)
        sample_count = parameters.samples or min(affordable_count, max_sample_count)
        rho = parameters.rho or max(DEFAULT_RHO, _MIN_ELITE_COUNT / sample_count)
        tuner = ProposalTuner(model, self.rule, sample_count, rho, parameters.alpha or DEFAULT_ALPHA)
        thresholds = [-math.inf]
        while thresholds.count(model.level) < _FINAL_LEVEL_ITERATIONS and len(thresholds) < _MAX_ITERATIONS:
            proposal, threshold, _ = yield from tuner.update_proposal(proposal, rng)
            thresholds.append(threshold)
            stalled_count = len(thresholds) - 1 - thresholds.index(max(thresholds))
            if stalled_count > _MAX_STALLED_ITERATIONS:
                break
        replicate_size = max(_MIN_SAMPLE_COUNT, affordable_count // _REPLICATES_PER_BUDGET)
        estimator = ImportanceEstimator(model, proposal, parameters.samples or replicate_size)
        return TunedEstimator(estimator, note=f"reached level {max(thresholds):g}")
