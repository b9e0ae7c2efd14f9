"""Wrappers for the methods that follow the score's slope, on an event whose other modes they may miss."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from montecount.core.job import Steps
from montecount.core.method import Estimator, Method, PilotContext, PilotResult, TunedEstimator
from montecount.engines.rare_event.cross_entropy import normalize_log_weights
from montecount.engines.rare_event.importance import ImportanceEstimator
from montecount.engines.rare_event.model import RareEventModel
from montecount.engines.rare_event.modes.mixture import MixtureEstimator, Proposal
from montecount.engines.rare_event.splitting import SplittingEstimator
from montecount.numerics.arrays import Flags, Floats, Longs

_SAMPLE_COUNT = 4000  # Draws from the mixture that locate and weigh the strata.
_MIN_COVERED_FRACTION = 0.5  # Of the event. A method that reaches less is corrected only if it was named.


class _Strata:
    """A partition of the inputs by the nearest centroid of a mode."""

    def __init__(self, inputs: np.ndarray, labels: Longs, scales: Floats) -> None:
        centroids = np.array([inputs[labels == label].mean(axis=0) for label in np.unique(labels)])
        self.count, self._origin = len(centroids), centroids.mean(axis=0)
        self._normals = (centroids - self._origin) / scales**2
        self._offsets = (self._normals * (centroids - self._origin)).sum(axis=1) / 2

    def classify_inputs(self, inputs: np.ndarray) -> Longs:
        return ((inputs - self._origin) @ self._normals.T - self._offsets).argmax(axis=1)

    def select_inputs(self, is_selected: Flags, inputs: np.ndarray) -> Flags:
        return is_selected[self.classify_inputs(inputs)]


class _RestrictedModel(RareEventModel):
    """The part of the event that `select` flags. The rest scores just below the level."""

    def __init__(self, model: RareEventModel, select: Callable[[np.ndarray], Flags]) -> None:
        self.distribution, self.level = model.distribution, model.level
        self.log_scale, self._model, self._select = model.log_scale, model, select

    def compute_scores(self, points: np.ndarray) -> Floats:
        scores = self._model.compute_scores(points)
        if len(hits := np.flatnonzero(scores >= self.level)):
            scores[hits[~self._select(points[hits])]] = math.nextafter(self.level, -math.inf)
        return scores

    score = compute_scores


@dataclass(frozen=True, eq=False)
class SlopeEstimator(Estimator):
    """Gives estimators one type, so that they cannot cross-check each other."""

    estimator: Estimator

    def run_replicate(self, rng: np.random.Generator) -> Steps[float]:
        return self.estimator.run_replicate(rng)


@dataclass(frozen=True, eq=False, kw_only=True)
class CorrectedEstimator(MixtureEstimator):
    """The sum of `restricted` and of the mixture's estimate of the strata that `restricted` leaves out."""

    restricted: Estimator

    def run_replicate(self, rng: np.random.Generator) -> Steps[float]:
        log_restricted = yield from self.restricted.run_replicate(rng)
        return float(np.logaddexp(log_restricted, (yield from super().run_replicate(rng))))


class SlopeMethod(Method):
    """With a `proposal`, the modes that `method` does not reach are strata that the mixture estimates."""

    def __init__(self, method: Method, proposal: Proposal | None, is_named: bool) -> None:
        self._method, self._proposal = method, proposal
        self._min_fraction = 0.0 if is_named else _MIN_COVERED_FRACTION
        self.engine, self.variant = method.engine, method.variant
        self.resource, self.first_cost_budget = method.resource, method.first_cost_budget

    def run_pilot(self, context: PilotContext, rng: np.random.Generator) -> Steps[PilotResult]:
        pilot = yield from self._method.run_pilot(context, rng)
        assert isinstance(pilot, TunedEstimator)
        assert isinstance(pilot.estimator, SplittingEstimator | ImportanceEstimator)
        corrected = None
        if self._proposal:
            corrected = yield from _stratify(pilot.estimator, self._proposal, self._min_fraction, rng)
        return replace(pilot, estimator=corrected or SlopeEstimator(pilot.estimator))


def _stratify(
    estimator: SplittingEstimator | ImportanceEstimator,
    proposal: Proposal,
    min_fraction: float,
    rng: np.random.Generator,
) -> Steps[CorrectedEstimator | None]:
    """Restrict `estimator` to the strata that a trial replicate reaches, and add the mixture for the others.

    Return None if it reaches them all, or less than `min_fraction` of the event.
    """
    mixture, model = proposal.mixture, estimator.model
    hits = yield from mixture.draw_event_points(min(_SAMPLE_COUNT, 8 * model.chunk_size), rng)
    if not len(hits):
        return None
    inputs = mixture.space.map_to_inputs(hits)
    labels = mixture.compute_component_tilts(hits).argmax(axis=1) // proposal.components_per_mode
    strata = _Strata(inputs, labels, np.maximum(inputs.std(axis=0), 1e-100))
    fractions = np.bincount(
        strata.classify_inputs(inputs), normalize_log_weights(-mixture.compute_log_tilts(hits)), strata.count
    )
    hit_counts = np.zeros(strata.count)

    def count_hits(points: np.ndarray) -> Flags:
        hit_counts[:] += np.bincount(strata.classify_inputs(points), minlength=strata.count)
        return np.ones(len(points), bool)

    yield from replace(estimator, model=_RestrictedModel(model, count_hits)).run_replicate(rng)
    is_reached = hit_counts > hit_counts.sum() * np.maximum(fractions / 2, 0.02)
    if is_reached.all() or fractions[is_reached].sum() < min_fraction:
        return None
    restricted = replace(estimator, model=_RestrictedModel(model, partial(strata.select_inputs, is_reached)))
    return CorrectedEstimator(
        proposal, _SAMPLE_COUNT // 4, partial(strata.select_inputs, ~is_reached), restricted=restricted
    )
