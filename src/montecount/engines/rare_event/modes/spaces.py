"""Latent spaces in which a model's inputs can be tempered, tilted and moved.

Continuous and tabulated inputs are a coordinate-wise function of standard normals, so tempering the normals
reaches both tails of an exponential and the corners of a box. Bernoulli inputs are their own latent space.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import partial

import numpy as np
lazy from scipy.special import log_ndtr, ndtri_exp

from montecount.engines.rare_event.distributions import (
    Bernoulli,
    Distribution,
    Exponential,
    Family,
    Normal,
    compute_logit_terms,
)
from montecount.engines.rare_event.model import RareEventModel
from montecount.numerics.arrays import Flags, Floats

MOVE_KIND_COUNT = 2

_CALL_COST = 8e-5  # Seconds of interpreter overhead for one vectorized move or sample.
_MAX_PRIOR_ATOMS = 500  # Of the empirical Bayes prior, whose fit takes quadratic time.
_GROUP_WIDTH = 2.0  # Nats of log odds spanned by Bernoulli coordinates that are swapped and fitted together.
_MAX_RUNS = 8  # Of adjacent coordinates that a start tilts in independent directions.
_MAX_LATENT = 37.0  # Standard deviations. Normal tail probabilities underflow beyond it.


class LatentSpace(ABC):
    """The latent distribution p, its product-form tilts q, and the map to the model's inputs."""

    nominal: Family
    cell_cost: float  # Seconds to sample or move, and to score, one coordinate of one point.
    min_step: float
    max_step: float

    def __init__(self, model: RareEventModel) -> None:
        self.model, self.size = model, model.distribution.size

    def compute_cost(self, point_count: int) -> float:
        """Return the cost of sampling or moving, and scoring, `point_count` points."""
        return _CALL_COST + point_count * (self.size + 8) * self.cell_cost

    def compute_scores(self, points: np.ndarray) -> Floats:
        """Return the scores of latent points, with -inf where the score is undefined."""
        return self.model.score_extremes(self.map_to_inputs(points))

    @abstractmethod
    def map_to_inputs(self, points: np.ndarray) -> np.ndarray:
        """Return the model's inputs for latent `points`."""

    @abstractmethod
    def propose_move(
        self, points: np.ndarray, steps: Floats, kind: int, rng: np.random.Generator
    ) -> np.ndarray:
        """Return new points from a kernel that is reversible for p. `steps` has one step size per row."""

    def sample_starts(self, count: int, eligible: Flags, rng: np.random.Generator) -> np.ndarray:
        """Sample each row from its own tempered or tilted product density, in `eligible` coordinates only."""
        is_sparse = rng.random((count, 1)) < 0.4
        fractions = np.where(is_sparse, float(eligible.sum()) ** -rng.random((count, 1)), 1.0)
        is_tilted = (rng.random((count, self.size)) < fractions) & eligible
        # A third of the rows are only tempered; the others are also tilted toward a corner.
        shifts = rng.uniform(-1, 1, (count, 1)) * (rng.random((count, 1)) < 2 / 3)
        # Related inputs tend to be adjacent, so in some rows each run of coordinates has its own direction.
        is_boundary = rng.random(is_tilted.shape) < (rng.random((count, 1)) < 0.3) * min(0.5, 4 / self.size)
        run_indices = is_boundary.cumsum(axis=1) % _MAX_RUNS
        shifts = shifts * np.take_along_axis(rng.choice([-1, 1], (count, _MAX_RUNS)), run_indices, axis=1)
        return self._sample_tilted(is_tilted, shifts, rng)

    @abstractmethod
    def _sample_tilted(
        self, is_tilted: np.ndarray, shifts: np.ndarray, rng: np.random.Generator
    ) -> np.ndarray:
        """Temper the flagged cells at random, and shift them by `shifts` times the largest useful shift."""

    @abstractmethod
    def fit_components(self, points: np.ndarray, weights: Floats, sample_size: float) -> list[Distribution]:
        """Return the product density that fits the weighted points, then heavier-tailed variants.

        `weights` sum to 1, and `sample_size` is the number of independent points that they are equivalent to.
        """

    @abstractmethod
    def compute_statistics(self, points: np.ndarray) -> list[np.ndarray]:
        """Return the sufficient statistics of the components, each with the shape of `points`."""

    @abstractmethod
    def compute_coefficients(self, component: Distribution) -> tuple[list[Floats], float]:
        """Return the coefficients of the statistics, and the constant term, in log(`component` / p)."""

    @abstractmethod
    def compute_shifts(self, component: Distribution) -> Floats:
        """Return for each coordinate how far `component` is from p, roughly in standard deviations."""


class GaussianSpace(LatentSpace):
    min_step, max_step = 1e-12, 1.0

    def __init__(
        self, model: RareEventModel, transform: Callable[[np.ndarray], np.ndarray], cell_cost: float
    ) -> None:
        super().__init__(model)
        self.nominal, self._transform, self.cell_cost = Normal(np.zeros(self.size)), transform, cell_cost

    def map_to_inputs(self, points: np.ndarray) -> np.ndarray:
        return self._transform(np.clip(points, -_MAX_LATENT, _MAX_LATENT))

    def propose_move(
        self, points: np.ndarray, steps: Floats, kind: int, rng: np.random.Generator
    ) -> np.ndarray:
        """Kind 0 is a Crank-Nicolson step. Kind 1 resamples a subset, for modes of few coordinates."""
        if kind == 0:
            noise = rng.standard_normal(points.shape)
            noise *= np.sqrt(steps)[:, None]
            return noise + np.sqrt(1 - steps)[:, None] * points
        is_resampled = rng.random(points.shape) < np.maximum(steps, 0.5 / self.size)[:, None]
        proposed = points.copy()
        previous, resampled = points[is_resampled], rng.standard_normal(np.count_nonzero(is_resampled))
        # A jump from one tail to the other would merge two modes. The rule is symmetric, so p is kept.
        is_crossing = (np.minimum(previous, resampled) < -1) & (np.maximum(previous, resampled) > 1)
        proposed[is_resampled] = np.where(is_crossing, previous, resampled)
        return proposed

    def _sample_tilted(
        self, is_tilted: np.ndarray, shifts: np.ndarray, rng: np.random.Generator
    ) -> np.ndarray:
        # Deviations below 1 concentrate on the center of a box.
        log_deviations = rng.uniform(math.log(0.25), math.log(8), (len(shifts), 1))
        log_deviations = np.where(shifts[:, :1] == 0, log_deviations, np.maximum(log_deviations / 2, 0))
        noise = rng.standard_normal(is_tilted.shape)
        signs = np.where(rng.random((len(shifts), 1)) < 0.25, np.sign(noise), 1.0)
        return np.where(is_tilted, noise * np.exp(log_deviations) + 6 * shifts * abs(shifts) * signs, noise)

    def fit_components(self, points: np.ndarray, weights: Floats, sample_size: float) -> list[Distribution]:
        error, means = sample_size**-0.5, weights @ points
        log_deviations = np.log(np.maximum(weights @ (points - means) ** 2, 1e-14)) / 2
        deviations = np.exp(shrink_estimates(log_deviations, error))
        means = np.where(deviations < 0.7, means, shrink_estimates(means, error))
        # Widening gives the weights a finite variance where the event is unbounded.
        fitted = np.where(deviations < 1, np.minimum(1.25 * deviations, 1), deviations)
        # Extra spread in a few strongly shifted coordinates lets the fit follow a curved boundary.
        importances = np.minimum(means**2, 1) * (deviations > 0.7)
        spreads = 1 + 0.6 * importances / max(1, math.sqrt(importances.sum() / 3))
        return [Normal(means, fitted), Normal(means, np.maximum(deviations, 1) * spreads)]

    def compute_statistics(self, points: np.ndarray) -> list[np.ndarray]:
        return [points, points**2]

    def compute_coefficients(self, component: Distribution) -> tuple[list[Floats], float]:
        assert isinstance(component, Normal)
        precisions = component.deviations**-2
        constant = -np.log(component.deviations).sum() - component.means**2 @ precisions / 2
        return [component.means * precisions, (1 - precisions) / 2], float(constant)

    def compute_shifts(self, component: Distribution) -> Floats:
        assert isinstance(component, Normal)
        return np.maximum(abs(component.means), abs(np.log(component.deviations)))


class _LatentExponential(Exponential):
    """Exponentials with the given means, expressed in the latent normals of standard exponentials."""

    def draw(self, count: int, rng: np.random.Generator) -> np.ndarray:
        return -ndtri_exp(-super().draw(count, rng))


class ExponentialSpace(GaussianSpace):
    """It adds rescaled exponentials as components, because a large sum is far from normal in latent space."""

    def __init__(self, model: RareEventModel, means: Floats) -> None:
        super().__init__(model, partial(_map_to_exponential, means), 6e-8)

    def fit_components(self, points: np.ndarray, weights: Floats, sample_size: float) -> list[Distribution]:
        log_means = shrink_estimates(np.log(weights @ _map_to_exponential(1.0, points)), sample_size**-0.5)
        return [*super().fit_components(points, weights, sample_size), _LatentExponential(np.exp(log_means))]

    def compute_statistics(self, points: np.ndarray) -> list[np.ndarray]:
        return [*super().compute_statistics(points), _map_to_exponential(1.0, points)]

    def compute_coefficients(self, component: Distribution) -> tuple[list[Floats], float]:
        zeros = np.zeros(self.size)
        if isinstance(component, _LatentExponential):
            return [zeros, zeros, 1 - 1 / component.means], -float(np.log(component.means).sum())
        coefficients, constant = super().compute_coefficients(component)
        return [*coefficients, zeros], constant


def _map_to_exponential(means: Floats | float, points: np.ndarray) -> np.ndarray:
    return log_ndtr(-points) * -means


class BinarySpace(LatentSpace):
    cell_cost, max_step = 1e-8, 0.5
    nominal: Bernoulli

    def __init__(self, model: RareEventModel, nominal: Bernoulli) -> None:
        super().__init__(model)
        self.nominal, self.min_step = nominal, min(0.5 / self.size, self.max_step)
        self._is_constant = nominal.means % 1 == 0
        self._log_odds = compute_logit_terms(nominal)[1]
        self._up_rates = np.exp(np.minimum(self._log_odds, 0))
        self._down_rates = np.exp(np.minimum(-self._log_odds, 0))
        groups = np.round(self._log_odds / _GROUP_WIDTH)
        self._groups = groups == np.unique(groups)[:, None]  # One row of flags for each group.

    def map_to_inputs(self, points: np.ndarray) -> np.ndarray:
        return points

    def propose_move(
        self, points: np.ndarray, steps: Floats, kind: int, rng: np.random.Generator
    ) -> np.ndarray:
        """Kind 0 flips a subset. Kind 1 swaps a one with a zero, which mixes where ones are improbable."""
        uniforms = rng.random(points.shape)
        if kind == 0:
            return points ^ (uniforms < steps[:, None] * np.where(points, self._down_rates, self._up_rates))
        uniforms = (uniforms + points - 1) * self._groups[rng.integers(len(self._groups), size=len(points))]
        rows, ones, zeros = np.arange(len(points)), uniforms.argmax(axis=1), uniforms.argmin(axis=1)
        rows = rows[(uniforms[rows, ones] > 0) & (uniforms[rows, zeros] < 0)]
        ones, zeros = ones[rows], zeros[rows]
        is_accepted = self._log_odds[ones] - self._log_odds[zeros] <= rng.standard_exponential(len(rows))
        proposed = points.copy()
        proposed[rows, ones], proposed[rows, zeros] = ~is_accepted, is_accepted
        return proposed

    def _sample_tilted(
        self, is_tilted: np.ndarray, shifts: np.ndarray, rng: np.random.Generator
    ) -> np.ndarray:
        # Negative exponents favor the improbable value of every coordinate.
        exponents = rng.uniform(-0.3, 0.9, (len(shifts), 1))
        log_odds = np.where(
            is_tilted & ~self._is_constant, exponents * self._log_odds + 6 * shifts, self._log_odds
        )
        return (rng.random(is_tilted.shape) * (1 + np.exp(-log_odds)) < 1).astype(np.int64)

    def fit_components(self, points: np.ndarray, weights: Floats, sample_size: float) -> list[Distribution]:
        nominal_angles = stabilize_variance(self.nominal.means)
        shifts = stabilize_variance(weights @ points) - nominal_angles
        for group in self._groups:
            shifts[group] = shrink_estimates(shifts[group], sample_size**-0.5)
        means = np.sin(np.clip(nominal_angles + shifts, 0, math.pi) / 2) ** 2
        return [
            self.nominal.with_means(fraction * means + (1 - fraction) * self.nominal.means)
            for fraction in (1, 0.9)
        ]

    def compute_statistics(self, points: np.ndarray) -> list[np.ndarray]:
        return [points.astype(float)]

    def compute_coefficients(self, component: Distribution) -> tuple[list[Floats], float]:
        assert isinstance(component, Bernoulli)
        log_zeros, log_odds = np.subtract(compute_logit_terms(component), compute_logit_terms(self.nominal))
        return [log_odds], float(log_zeros.sum())

    def compute_shifts(self, component: Distribution) -> Floats:
        assert isinstance(component, Bernoulli)
        shifts = stabilize_variance(component.means) - stabilize_variance(self.nominal.means)
        return abs(shifts)


def stabilize_variance(probabilities: Floats) -> Floats:
    """Apply the arcsine transform, after which a mean of n Bernoulli samples has variance 1/n."""
    return 2 * np.arcsin(np.sqrt(np.clip(probabilities, 0, 1)))


def shrink_estimates(estimates: Floats, standard_error: float) -> Floats:
    """Return posterior means under a prior that is fitted to all the estimates (Kiefer and Wolfowitz, 1956).

    Noise in d coordinates would multiply the variance of importance weights by exp(d·standard_error²).
    """
    spacing = max(standard_error / 3, np.ptp(estimates) / _MAX_PRIOR_ATOMS)
    _, bins, counts = np.unique(np.round(estimates / spacing), return_inverse=True, return_counts=True)
    atoms, prior = np.bincount(bins, estimates) / counts, counts.astype(float)
    likelihoods = np.exp(-(((atoms[:, None] - atoms) / standard_error) ** 2) / 2)
    for _ in range(30):  # Expectation-maximization.
        prior *= (counts / (likelihoods @ prior)) @ likelihoods
    return ((likelihoods @ (prior * atoms)) / (likelihoods @ prior))[bins]
