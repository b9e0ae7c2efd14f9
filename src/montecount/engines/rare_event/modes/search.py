"""Find the modes of an event, one after another, until fresh starts lead only to known ones.

A round samples starts from tempered and tilted inputs, which reach the event whatever the gradient, and
runs the score's own optimizer from some of them. Independent chains then cool the points in the event to the
true distribution without leaving it. Each cooled point that no known mode explains seeds a new mode.
"""

import math

import numpy as np

from montecount.core.job import Steps
from montecount.engines.rare_event.cross_entropy import normalize_log_weights
from montecount.engines.rare_event.distributions import Distribution
from montecount.engines.rare_event.modes.chains import CHAIN_COUNT, MAX_BATCH_CELLS, Chains
from montecount.engines.rare_event.modes.known import KnownModes, Mode
from montecount.engines.rare_event.modes.mixture import Mixture, Proposal
from montecount.engines.rare_event.modes.spaces import LatentSpace
from montecount.engines.rare_event.modes.starts import Exploration
from montecount.numerics.arrays import Floats
from montecount.numerics.bisection import find_threshold
from montecount.numerics.logspace import compute_effective_size, log_sum_exp

MAX_RELATIVE_VARIANCE = 300.0  # Of an importance weight, for a mixture that is accepted as fitting the event.

_MAX_POOR_FITS = 5  # Modes that no product density fits, after which the search aborts.
_COOLING_MOVES = 100
_MAX_FIT_MOVES, _MAX_FIT_ITERATIONS = 400, 8
_MIXED_PATH_RATIO = 5.0  # Of the chains' summed squared jumps to their variance: 1 while they still diffuse.
_TILT_MARGIN = 2.0  # Nats below a mode's own low log tilts at which a point is no longer explained by it.
_MAX_LOG_WEIGHT = 6.0  # Nats by which an explained point's importance weight may exceed its mode's mass.
_MIN_UNEXPLAINED_FRACTION = 0.15  # Of the points around a seed, for them to be a new mode.
_SIGNIFICANT_FRACTION = 0.01  # Of the event's probability. A new mode above it triggers another round.
_NEGLIGIBLE_FRACTION = 1e-4  # A mode below it is left out of the proposal.
_DEFENSIVE_FRACTION = 0.2  # Of the proposal's weight, spread evenly over the components.


class ModeSearch:
    """The state of a search, which may resume from `modes`."""

    def __init__(self, space: LatentSpace, rng: np.random.Generator, modes: tuple[Mode, ...] = ()) -> None:
        self.space, self.rng, self.known = space, rng, KnownModes(space, modes)
        self.is_complete = False
        self._level = space.model.level
        self._max_rows = max(4, MAX_BATCH_CELLS // space.size)
        self._chain_count = min(CHAIN_COUNT, max(4, self._max_rows // 64))
        self._poor_fit_count = 0

    def run_rounds(self, max_cost: float) -> Steps[None]:
        """Search until a round finds no significant mode, or for about `max_cost` seconds."""
        spent_cost = 0.0
        for cost in self._iterate_rounds():
            yield cost
            spent_cost += cost
            if spent_cost > max_cost:
                return

    def _iterate_rounds(self) -> Steps[None]:
        while True:
            known_count = len(self.known.modes)
            exploration = Exploration(self.space, self.known, self._chain_count, self.rng)
            yield from exploration.run_starts()
            if not exploration.hit_count:
                return
            seeds = yield from self._cool_points(exploration.points)
            while len(seeds) and (margins := self.known.compute_margins(seeds)).min() < 0:
                index = int(margins.argmin())
                points = yield from self._sample_mode(seeds[index])
                if (self.known.compute_margins(points) < 0).mean() > _MIN_UNEXPLAINED_FRACTION:
                    mode = yield from self._fit_mode(points)
                    self.known = KnownModes(self.space, (*self.known.modes, mode))
                if self._poor_fit_count >= _MAX_POOR_FITS:
                    return
                seeds = np.delete(seeds, index, axis=0)
            min_log_mass = self.known.log_mass + math.log(_SIGNIFICANT_FRACTION)
            if known_count and all(mode.log_mass <= min_log_mass for mode in self.known.modes[known_count:]):
                self.is_complete = exploration.is_conclusive
                return

    def _cool_points(self, points: np.ndarray) -> Steps[np.ndarray]:
        """Move points toward p inside the event.

        Every other chain reduces its excess score gradually, which keeps it in the mode that scores highest.
        """
        chains = Chains(self.space, points, self.rng)
        excesses = (chains.scores - self._level) * (np.arange(len(points)) % 2)
        for move_index in range(_COOLING_MOVES):
            chains.move_above(self._level + excesses * max(0, 0.99 - 2 * move_index / _COOLING_MOVES))
            yield chains.cost
        return chains.points

    def _sample_mode(self, seed: np.ndarray) -> Steps[np.ndarray]:
        """Run chains from `seed` until they have spread over its mode, and return their later states."""
        chains = Chains(self.space, np.tile(seed, (self._chain_count, 1)), self.rng)
        snapshots, path_length = list[np.ndarray](), 0.0
        while len(snapshots) < _MAX_FIT_MOVES // 10:
            for _ in range(10):
                previous = chains.points
                chains.move_above(self._level)
                path_length += float(((chains.points - previous) ** 2).sum()) / len(previous)
                yield chains.cost
            snapshots.append(chains.points)
            variances = chains.points.var(axis=0)
            if len(snapshots) >= 4 and path_length >= _MIXED_PATH_RATIO * variances.sum():
                drifts = (chains.points - snapshots[len(snapshots) // 2 - 1]).mean(axis=0)
                if (drifts**2 <= 12 * variances / len(previous) + 1e-2).all():
                    break
        return np.concatenate(snapshots[len(snapshots) // 2 :])

    def _fit_mode(self, points: np.ndarray) -> Steps[Mode]:
        """Fit product densities to a mode's `points`, then refine them by the cross-entropy method."""
        space = self.space
        components = space.fit_components(
            points, np.full(len(points), 1 / len(points)), 2 * self._chain_count
        )
        sample_count, previous_log_assigned_mass = 1000 + 4 * space.size, -math.inf
        for iteration in range(_MAX_FIT_ITERATIONS):
            mixture, sample_count = Mixture(space, components), min(sample_count, self._max_rows)
            hits = yield from mixture.draw_event_points(sample_count, self.rng)
            log_weights = -mixture.compute_log_tilts(hits)
            log_mass = log_sum_exp(log_weights[self.known.compute_margins(hits) < 0]) - math.log(sample_count)
            effective_size = compute_effective_size(log_weights)
            if len(hits) < CHAIN_COUNT:
                break
            # Assign a fraction of each point to the known modes, or a heavier one would attract the fit.
            if self.known.mixture:
                log_known = self.known.mixture.compute_log_tilts(hits) + math.log(len(self.known.modes))
                log_weights = -np.logaddexp(-log_weights, log_known)
            components = self._fit_weighted_points(hits, log_weights)
            effective_size, log_assigned_mass = (
                compute_effective_size(log_weights),
                log_sum_exp(log_weights) - math.log(sample_count),
            )
            is_stable = (
                log_assigned_mass < previous_log_assigned_mass + 0.15 and effective_size > sample_count / 25
            )
            if is_stable or (
                iteration > 0 and log_mass < self.known.log_mass + math.log(_NEGLIGIBLE_FRACTION)
            ):
                break
            previous_log_assigned_mass = log_assigned_mass
            if effective_size < space.size and iteration < 3:
                sample_count = 3 * sample_count // 2
        log_tilts = Mixture(space, components).compute_component_tilts(points).max(axis=1)
        normal, center = space.compute_coefficients(components[1])[0][0], space.nominal.means
        normal = normal / max(1, np.quantile((points - center) @ normal, 0.03))
        half_space = normal, float(center @ normal) + 1
        is_minor = len(hits) >= CHAIN_COUNT and log_mass < self.known.log_mass + math.log(
            _NEGLIGIBLE_FRACTION
        )
        self._poor_fit_count += not is_minor and effective_size * MAX_RELATIVE_VARIANCE < 3 * sample_count
        # A poor fit must not explain points at which its importance weights would be very large.
        log_mass_bound = max(log_mass, previous_log_assigned_mass, -float(log_tilts.max()) - _MAX_LOG_WEIGHT)
        min_log_tilt = max(np.quantile(log_tilts, 0.03) - _TILT_MARGIN, -log_mass_bound - _MAX_LOG_WEIGHT)
        return Mode(components, float(min_log_tilt), log_mass, half_space)

    def _fit_weighted_points(self, points: np.ndarray, log_weights: Floats) -> list[Distribution]:
        """Temper the weights enough to keep a usable effective sample size."""
        min_size = max(CHAIN_COUNT / 2, len(points) / 10)
        exponent = find_threshold(lambda x: x >= 1 or compute_effective_size(x * log_weights) < min_size, 1)
        weights = normalize_log_weights(exponent * log_weights)
        return self.space.fit_components(points, weights, 1 / (weights @ weights))

    def build_proposal(self) -> Steps[Proposal | None]:
        """Weight the modes' components by their fractions of the event. Return None if there is no mode."""
        min_log_mass = self.known.log_mass + math.log(_NEGLIGIBLE_FRACTION)
        modes = tuple(mode for mode in self.known.modes if mode.log_mass >= min_log_mass)
        if (mixture := KnownModes(self.space, modes).mixture) is None:
            return None
        sample_count, relative_variance = min(self._max_rows, 2000 + 200 * len(modes)), math.inf
        for _ in range(2):
            hits = yield from mixture.draw_event_points(sample_count, self.rng)
            if not len(hits):
                break
            log_weights = -mixture.compute_log_tilts(hits)
            relative_variance = sample_count / compute_effective_size(log_weights) - 1
            log_tilts, weights = mixture.compute_component_tilts(hits), mixture.weights
            for _ in range(4):  # Expectation-maximization.
                weights = (
                    normalize_log_weights((log_tilts + np.log(weights)).T)
                    @ normalize_log_weights(log_weights)
                    + 1e-12
                )
            weights = (1 - _DEFENSIVE_FRACTION) * weights + _DEFENSIVE_FRACTION / len(weights)
            mixture = Mixture(self.space, mixture.components, weights / weights.sum())
        is_complete = self.is_complete and relative_variance < MAX_RELATIVE_VARIANCE
        return Proposal(
            mixture, len(self.known.modes), len(modes[0].components), relative_variance, is_complete
        )
