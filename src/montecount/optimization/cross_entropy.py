"""CE and PME as optimizers: the tuning loop of counting, without a final level or likelihood ratios.

See section 9.6 of Rubinstein and Kroese.
"""

import math
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from montecount.core.errors import InputError
from montecount.core.job import Job
from montecount.core.plan import RareEventParameters
from montecount.engines.rare_event.cross_entropy import DEFAULT_ALPHA, ProposalTuner
from montecount.engines.rare_event.distributions import MAX_SIZE, Bernoulli, Family
from montecount.engines.rare_event.model import RareEventModel
from montecount.optimization.problem import Candidate, Search, SearchSteps
from montecount.runtime.processes import run_to_completion

DEFAULT_RHO = 0.1
DEFAULT_SAMPLE_COUNT = 1000

_MAX_SAMPLE_ELEMENTS = 1 << 27  # Sample count times problem size.
_MAX_AUTOMATIC_ELEMENTS = 1 << 22  # Limits an automatic sample size, to keep iterations short.
_MIN_SAMPLE_COUNT = 100
_MAX_STALLED_ITERATIONS = 15  # Iterations without a higher level.


class ScoreFunctionModel(RareEventModel):
    """A score function to maximize, evaluated in batches whose memory is limited by `elements_per_row`."""

    level = math.inf

    def __init__(
        self, score: Callable[[np.ndarray], np.ndarray], distribution: Family, elements_per_row: int
    ) -> None:
        self._score = score
        self.distribution = distribution
        self._batch_size = 1 + _MAX_AUTOMATIC_ELEMENTS // (1 + elements_per_row)

    def score(self, points: np.ndarray) -> np.ndarray:
        offsets = range(0, len(points), self._batch_size)
        return np.concatenate([self._score(points[offset : offset + self._batch_size]) for offset in offsets])


def create_uniform_bernoulli(size: int) -> Bernoulli:
    if not 0 < size <= MAX_SIZE:
        raise InputError(f"ce and pme take 1 to {MAX_SIZE} variables or vertices, not {size}")
    return Bernoulli(np.full(size, 0.5))


class Iteration(NamedTuple):
    level: float
    best_score: float  # The sample's highest score.
    point: np.ndarray  # A point with that score.


def run_iterations(
    model: RareEventModel,
    rule: str,
    parameters: RareEventParameters,
    rng: np.random.Generator,
    initial_proposal: Family | None = None,
) -> Iterator[Iteration]:
    """Yield the iterations of the update `rule` ("ce" or "pme") indefinitely."""
    proposal = initial_proposal or model.distribution
    sample_count = parameters.samples or DEFAULT_SAMPLE_COUNT
    assert isinstance(proposal, Family)
    if sample_count * proposal.size > _MAX_SAMPLE_ELEMENTS:
        limit = _MAX_SAMPLE_ELEMENTS // proposal.size
        raise InputError(
            f"samples must be at most {limit} for problem size {proposal.size}, not {sample_count}"
        )
    tuner = ProposalTuner(
        model,
        rule,
        sample_count,
        parameters.rho or DEFAULT_RHO,
        parameters.alpha or DEFAULT_ALPHA,
        uses_likelihood_ratios=False,
    )
    while True:
        proposal, level, batch = run_to_completion(Job(tuner.update_proposal, (proposal, rng))).value
        yield Iteration(level, batch.scores.max(), batch.get_points(batch.scores.argmax(keepdims=True))[0])


def create_restarting_search(
    model: RareEventModel,
    rule: str,
    parameters: RareEventParameters,
    create_initial_proposal: Callable[[np.random.Generator], Family | None] = lambda _: None,
) -> Search:
    """Return a search that restarts whenever the level stalls.

    Each restart doubles the sample count, unless `parameters.samples` fixes it.
    """
    max_sample_count = max(_MIN_SAMPLE_COUNT, _MAX_AUTOMATIC_ELEMENTS // model.distribution.size)

    def run_restarts(rng: np.random.Generator) -> SearchSteps:
        overall_best_score = -math.inf
        sample_count = DEFAULT_SAMPLE_COUNT // 2
        while True:
            sample_count = min(sample_count, max_sample_count)
            restart_parameters = parameters._replace(samples=parameters.samples or sample_count)
            max_level = -math.inf
            stalled_count = 0
            for level, best_score, point in run_iterations(
                model, rule, restart_parameters, rng, create_initial_proposal(rng)
            ):
                yield Candidate(point, rule) if best_score > overall_best_score else None
                overall_best_score = max(overall_best_score, best_score)
                stalled_count = stalled_count + 1 if level <= max_level else 0
                max_level = max(max_level, level)
                if stalled_count > _MAX_STALLED_ITERATIONS:
                    break
            sample_count *= 2

    return run_restarts
