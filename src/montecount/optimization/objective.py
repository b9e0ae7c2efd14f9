"""Optimization of a user-defined function of a binary vector."""

import itertools
import math

import numpy as np

from montecount.engines.rare_event.distributions import Bernoulli
from montecount.engines.rare_event.model import RareEventModel
from montecount.numerics.arrays import enumerate_binary_points
from montecount.numerics.bisection import find_threshold
from montecount.optimization.cross_entropy import (
    ScoreFunctionModel,
    create_restarting_search,
    create_uniform_bernoulli,
)
from montecount.optimization.problem import (
    Candidate,
    ObjectiveValue,
    OptimizationProblem,
    PlanningSteps,
    SearchContext,
    SearchSteps,
    WeightedSearches,
)
from montecount.problems.rare_event import LevelSet, Score

# In coordinates. Between the two sizes, enumeration is interleaved with the searches.
_MAX_IMMEDIATE_ENUMERATION_SIZE = 14
_MAX_ENUMERATION_SIZE = 26
_CHAIN_COUNT = 32
_STEPS_PER_TEMPERATURE = 16
_FLIP_COUNTS = (1, 2, 1, 2, 1, 3)  # Coordinates flipped by successive Metropolis steps.
_FLIP_CANDIDATE_COUNT = 12  # Indices sampled per row to find a swap.
_INITIAL_ACCEPTANCE_RATE = 0.3  # Of worsening moves.
_FINAL_ACCEPTANCES_PER_SWEEP = 0.1  # Worsening moves accepted per `size` steps.
_FIRST_SWEEP_COUNT = 8  # Steps per coordinate in the first epoch. It doubles every second epoch.
_INFEASIBLE_LOSS = 1e149  # A loss this large is a move to an infeasible row.
_UNIFORM_RESTART_PROBABILITY = 0.25  # Other CE restarts are biased toward the best point.
_MAX_BEST_POINT_WEIGHT = 0.8  # In the means of a biased restart.
_DENSITY_FACTORS = (0.3, 1)  # Of a biased restart, relative to the best point's fraction of ones.
# Relative weights in a worker's time.
_ANNEALING_WEIGHT = 3
_CROSS_ENTROPY_WEIGHT = 2
_ENUMERATION_WEIGHT = 8


class Objective(OptimizationProblem):
    """Optimize a function of a binary vector. A solution is a list of `size` zeros and ones.

    Parameters
    ----------
    score
        Maps an (N, size) array of zeros and ones to N values. It may be called from several threads at
        once. A value of `-inf` marks a row as infeasible.
    size
        The number of coordinates.
    minimize
        Minimize `score` instead of maximizing it. `inf` then marks a row as infeasible.
    """

    quantity = "score"

    def __init__(self, score: Score, size: int, minimize: bool = False) -> None:
        self._level_set = LevelSet(score, size, math.inf)
        self.size = int(size)
        self.is_maximization = not minimize

    def __repr__(self) -> str:
        return f"<Objective: {self.size} coordinates>"

    def _compute_signed_scores(self, points: np.ndarray) -> np.ndarray:
        """Return the scores of `points`, negated for minimization."""
        return self._level_set.compute_scores(points) * (1 if self.is_maximization else -1)

    def evaluate_point(self, point: np.ndarray) -> ObjectiveValue | None:
        [score] = np.asarray(self._level_set.score(point[None].astype(np.int64))).tolist()
        return None if score == (-math.inf if self.is_maximization else math.inf) else score + 0

    def decode_solution(self, point: np.ndarray) -> list[int]:
        return point.astype(int).tolist()

    def plan_searches(self, context: SearchContext) -> PlanningSteps:
        self._compute_signed_scores(
            np.zeros((3, self.size), np.int64)
        )  # Validate the output of `score` before its first use.
        yield Candidate(np.zeros(self.size, np.int64), "trivial")
        if self.size <= _MAX_IMMEDIATE_ENUMERATION_SIZE:
            yield from self._enumerate_points()

        def create_start_distribution(rng: np.random.Generator) -> Bernoulli | None:
            """Return a distribution biased toward the best point, as uniform samples may be infeasible."""
            if context.best_point is None or rng.random() < _UNIFORM_RESTART_PROBABILITY:
                return None
            best_weight = rng.uniform(0, _MAX_BEST_POINT_WEIGHT)
            density = (context.best_point.sum() + 1) / (self.size + 2)
            return Bernoulli(
                best_weight * context.best_point + (1 - best_weight) * density * rng.choice(_DENSITY_FACTORS)
            )

        cross_entropy = create_restarting_search(
            self.build_score_model(), "ce", context.settings.parameters, create_start_distribution
        )
        searches: WeightedSearches = [
            (self._run_annealing, _ANNEALING_WEIGHT),
            (cross_entropy, _CROSS_ENTROPY_WEIGHT),
        ]
        enumeration: WeightedSearches = (
            [(lambda _: self._enumerate_points(), _ENUMERATION_WEIGHT)]
            if self.size <= _MAX_ENUMERATION_SIZE
            else []
        )
        return [enumeration + searches] + [searches] * (context.worker_count - 1)

    def build_score_model(self) -> RareEventModel:
        return ScoreFunctionModel(self._compute_signed_scores, create_uniform_bernoulli(self.size), self.size)

    def _enumerate_points(self) -> SearchSteps:
        """Evaluate all 2^size points, and yield the best as proven."""
        best_point, best_score = None, None
        for chunk in self._level_set.iterate_chunks(1 << self.size):
            points = enumerate_binary_points(self.size, chunk.start, chunk.stop)
            signed_scores = self._compute_signed_scores(points)
            points = points[signed_scores == signed_scores.max()]
            scores = np.asarray(self._level_set.score(points))  # Large integers may tie as floats.
            best_index = scores.argmax() if self.is_maximization else scores.argmin()
            if self.is_better(scores[best_index], best_score):
                best_point, best_score = points[best_index], scores[best_index]
            yield Candidate(best_point, "list")
        assert best_point is not None
        yield Candidate(None if self.evaluate_point(best_point) is None else best_point, "list", proven=True)

    def _run_annealing(self, rng: np.random.Generator) -> SearchSteps:
        """Run Metropolis chains of increasing length. Each step flips one to three coordinates.

        The scale of the score is unknown, so the temperature is adapted to a decreasing acceptance rate of
        worsening moves.
        """
        rows = np.arange(_CHAIN_COUNT)[:, None]
        best_score = -math.inf
        temperature = 1.0
        for epoch in itertools.count():
            # Odd epochs start from sparse points, which are more often feasible.
            density = 0.5 ** (1 + np.arange(_CHAIN_COUNT) % 8 * (epoch % 2))
            points = (rng.random((_CHAIN_COUNT, self.size)) < density[:, None]).astype(np.int64)
            signed_scores = self._compute_signed_scores(points)
            step_count = (_FIRST_SWEEP_COUNT * self.size) << (epoch // 2)
            final_rate = _FINAL_ACCEPTANCES_PER_SWEEP / self.size
            for acceptance_rate in np.geomspace(
                _INITIAL_ACCEPTANCE_RATE, final_rate, 1 + step_count // _STEPS_PER_TEMPERATURE
            ):
                losses = []
                for step in range(_STEPS_PER_TEMPERATURE):
                    indices = _sample_flip_indices(points, _FLIP_COUNTS[step % len(_FLIP_COUNTS)], rng)
                    points[rows, indices] ^= 1
                    proposed_scores = self._compute_signed_scores(points)
                    if proposed_scores.max() > best_score:
                        best_score = proposed_scores.max()
                        yield Candidate(points[proposed_scores.argmax()], "anneal")
                    losses.append(signed_scores - proposed_scores)
                    is_rejected = losses[-1] > temperature * rng.standard_exponential(_CHAIN_COUNT)
                    points[rows[is_rejected], indices[is_rejected]] ^= 1
                    signed_scores = np.where(is_rejected, signed_scores, proposed_scores)
                temperature = _find_temperature(np.concatenate(losses), acceptance_rate) or temperature
                yield None


def _sample_flip_indices(points: np.ndarray, flip_count: int, rng: np.random.Generator) -> np.ndarray:
    """Return `flip_count` indices per row. The first two tend to differ in value, which gives a swap."""
    indices = rng.integers(0, points.shape[1], (len(points), _FLIP_CANDIDATE_COUNT))
    rows = np.arange(len(points))
    if flip_count > 1:
        values = points[rows[:, None], indices]
        indices[:, 1] = indices[rows, 1 + (values[:, 1:] != values[:, :1]).argmax(axis=1)]
    return indices[:, :flip_count]


def _find_temperature(losses: np.ndarray, acceptance_rate: float) -> float | None:
    """Return the temperature that accepts `acceptance_rate` of the feasible positive `losses`, if any."""
    losses = losses[(losses > 0) & (losses < _INFEASIBLE_LOSS)]
    if not len(losses):
        return None
    return find_threshold(
        lambda temperature: np.exp(-losses / temperature).mean() >= acceptance_rate, np.median(losses)
    )
