"""Mixtures of product densities in a latent space, and importance sampling from them."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from montecount.core.job import Steps
from montecount.core.method import Estimator
from montecount.engines.rare_event.distributions import Distribution
from montecount.engines.rare_event.modes.spaces import LatentSpace
from montecount.numerics.arrays import Flags, Floats
from montecount.numerics.logspace import log_sum_exp

_MAX_UNDEFINED_FRACTION = 0.01  # Of the event's probability, for points at which the score is undefined.


class Mixture:
    """The density q = Σ weights[k]·components[k]. Its *log tilt* at x is log(q(x) / p(x))."""

    def __init__(
        self, space: LatentSpace, components: Sequence[Distribution], weights: Floats | None = None
    ) -> None:
        self.space, self.components = space, components
        self.weights = np.full(len(components), 1 / len(components)) if weights is None else weights
        coefficients, constants = zip(*map(space.compute_coefficients, components), strict=True)
        self._coefficients, self._constants = np.stack(coefficients, axis=-1), np.array(constants)

    def draw_points(self, count: int, rng: np.random.Generator) -> np.ndarray:
        """Return `count` independent points, grouped by component."""
        counts = rng.multinomial(count, self.weights)
        return np.concatenate([q.draw(n, rng) for q, n in zip(self.components, counts, strict=True)])

    def compute_component_tilts(self, points: np.ndarray) -> np.ndarray:
        """Return the log tilt of each component, without its weight, as a (points, components) array."""
        terms = zip(self.space.compute_statistics(points), self._coefficients, strict=True)
        return sum((statistic @ coefficients for statistic, coefficients in terms), self._constants)

    def compute_log_tilts(self, points: np.ndarray) -> Floats:
        log_tilts = self.compute_component_tilts(points) + np.log(self.weights)
        maxima = log_tilts.max(axis=1)
        return maxima + np.log(np.exp(log_tilts - maxima[:, None]).sum(axis=1))

    def compute_cost(self, point_count: int) -> float:
        """Return the cost of drawing or moving, scoring and weighting `point_count` points."""
        component_cost = 4e-6 + point_count * (1e-8 + 2e-10 * self.space.size)
        return self.space.compute_cost(point_count) + len(self.components) * component_cost

    def draw_event_points(self, count: int, rng: np.random.Generator) -> Steps[np.ndarray]:
        """Draw `count` points, and return those that reach the level."""
        hits = []
        for chunk in self.space.model.iterate_chunks(count):
            points = self.draw_points(chunk.stop - chunk.start, rng)
            hits.append(points[self.space.compute_scores(points) >= self.space.model.level])
            yield self.compute_cost(len(points))
        return np.concatenate(hits)


class Proposal(NamedTuple):
    """A mixture over the modes that a search has found."""

    mixture: Mixture
    mode_count: int  # Negligible modes included, which the mixture omits.
    components_per_mode: int
    relative_variance: float  # Of one importance weight.
    is_complete: bool  # Whether further searching had stopped finding modes.


@dataclass(frozen=True, eq=False)
class ModeEstimator(Estimator):
    """An estimator that starts from `sample_count` draws of a proposal over all modes."""

    proposal: Proposal
    sample_count: int

    def shares_failure_mode(self, other: Estimator) -> bool:
        """After an incomplete search, all such estimators may lack the same modes."""
        if not isinstance(other, ModeEstimator):
            return False
        is_same_kind = isinstance(self, MixtureEstimator) == isinstance(other, MixtureEstimator)
        return is_same_kind or not (self.proposal.is_complete and other.proposal.is_complete)


@dataclass(frozen=True, eq=False)
class MixtureEstimator(ModeEstimator):
    """Importance sampling, which is unbiased because every component has the support of p."""

    select: Callable[[np.ndarray], Flags] | None = (
        None  # Flags the inputs of a stratum, to estimate it alone.
    )

    def run_replicate(self, rng: np.random.Generator) -> Steps[float]:
        mixture = self.proposal.mixture
        space, model = mixture.space, mixture.space.model
        log_total = -math.inf
        for chunk in model.iterate_chunks(self.sample_count):
            points = mixture.draw_points(chunk.stop - chunk.start, rng)
            scores, log_weights = space.compute_scores(points), -mixture.compute_log_tilts(points)
            is_counted = scores >= model.level
            if self.select:
                is_counted &= self.select(space.map_to_inputs(points))
            log_total = np.logaddexp(log_total, log_sum_exp(log_weights[is_counted]))
            is_undefined = scores == -math.inf
            if (
                log_sum_exp(log_weights[is_undefined])
                > log_total + math.log(_MAX_UNDEFINED_FRACTION)
                > -math.inf
            ):
                model.compute_scores(space.map_to_inputs(points[is_undefined]))  # Raises the score's error.
            yield mixture.compute_cost(len(points))
        return model.log_scale + float(log_total) - math.log(self.sample_count)
