"""One round's attempts to reach the event, away from the known modes where possible."""

import math

import numpy as np

from montecount.core.job import Steps
from montecount.engines.rare_event.modes.chains import MAX_BATCH_CELLS, Chains
from montecount.engines.rare_event.modes.known import KnownModes
from montecount.engines.rare_event.modes.spaces import LatentSpace
from montecount.numerics.arrays import Floats

_MIN_HIT_COUNT = 30  # Points in the event that a round needs, to show that no comparable mode is left.
_START_COUNT = 8000  # Tempered and tilted samples.
_OPTIMIZER_COST = 0.06  # Seconds, if other starts reach the event.
_MAX_EXTRA_COST = 1.0  # Seconds of further search, if hits are scarce or the score has no gradient.


class Exploration:
    """After `run_starts`, `points` has some of the `hit_count` points that reached the level."""

    def __init__(
        self, space: LatentSpace, known: KnownModes, chain_count: int, rng: np.random.Generator
    ) -> None:
        self.space, self.known, self.rng = space, known, rng
        self.points, self.hit_count = space.nominal.draw(0, rng), 0
        self._level, self._chain_count = space.model.level, chain_count
        self._batch_size = min(1000, space.model.chunk_size)
        self._batch_cost = space.compute_cost(self._batch_size)
        self._has_gradient = self._is_crude_affordable = False

    @property
    def is_conclusive(self) -> bool:
        """Whether finding no new mode is conclusive. It is not if `crude` can cross-check."""
        return self.hit_count >= _MIN_HIT_COUNT and not self._is_crude_affordable

    def run_starts(self) -> Steps[None]:
        for _ in range(0, min(_START_COUNT, MAX_BATCH_CELLS // self.space.size), self._batch_size):
            yield from self._score_batch(self._sample_starts(self._batch_size))
        yield from self._run_optimizers() if self._has_gradient else self._run_random_search()

    def _run_random_search(self) -> Steps[None]:
        batch_count = int(_MAX_EXTRA_COST / self._batch_cost)
        # A region outside the tails is found only by sampling from p itself.
        log_needed_count = math.log(_MIN_HIT_COUNT / self._batch_size) - self.known.log_mass
        self._is_crude_affordable = log_needed_count < math.log(batch_count / 2 + 1)
        if log_needed_count < math.log(100 * batch_count + 1):
            for _ in range(min(batch_count, math.ceil(math.exp(log_needed_count)))):
                yield from self._score_batch(self.space.nominal.draw(self._batch_size, self.rng))
        while batch_count > 0 and self.hit_count < _MIN_HIT_COUNT:
            yield from self._score_batch(self._sample_starts(self._batch_size))
            batch_count -= 1

    def _run_optimizers(self) -> Steps[None]:
        outliers = [self.points[:0]]
        for _ in range(min(self._chain_count, math.ceil(_OPTIMIZER_COST / 2 / self._batch_cost))):
            if self.known.modes:
                points = self.space.nominal.draw(self._batch_size, self.rng)
                outliers.append(self._select_outlier(points, (yield from self._score_batch(points))))
        for _ in range(3):
            max_cost = _OPTIMIZER_COST if self.hit_count >= _MIN_HIT_COUNT else _MAX_EXTRA_COST / 3
            hits = yield from self._run_hill_climbing(np.concatenate(outliers), max_cost)
            self.hit_count += len(hits)
            self.points = np.concatenate([self.points, self._select_points(hits)[: self._chain_count // 2]])
            if self.hit_count >= _MIN_HIT_COUNT or not len(hits):
                break

    def _score_batch(self, points: np.ndarray) -> Steps[Floats]:
        scores = self.space.compute_scores(points)
        is_hit = scores >= self._level
        misses = scores[~is_hit & (scores > -math.inf)]
        self._has_gradient |= bool(len(misses) and misses.min() < misses.max())
        if is_hit.any():
            self.hit_count += int(is_hit.sum())
            self.points = self._select_points(np.concatenate([self.points, points[is_hit]]))
        yield self._batch_cost
        return scores

    def _sample_starts(self, count: int) -> np.ndarray:
        """Half of the starts do not tilt the known modes' coordinates, so those modes mask no other."""
        eligible = np.ones(self.space.size, bool)
        starts = self.space.sample_starts(count // 2, eligible, self.rng)
        for index in self.rng.permutation(len(self.known.modes)):
            shifts = self.space.compute_shifts(self.known.modes[index].components[0])
            # The threshold varies, as none distinguishes the fit's noise from a small true shift.
            threshold = self.rng.uniform(0.05, 0.6) * np.average(shifts, weights=shifts + 1e-9)
            remaining = eligible & (shifts <= threshold)
            eligible = remaining if remaining.any() else eligible
        return np.concatenate([starts, self.space.sample_starts(count - count // 2, eligible, self.rng)])

    def _select_points(self, points: np.ndarray) -> np.ndarray:
        """Keep one point per chain, preferring those far from the known modes' half-spaces.

        Log tilts cannot rank uncooled points, as a heavy-tailed component explains all distant ones.
        """
        priorities = np.clip(self.known.compute_depths(points), -0.6, 0) + 0.3 * self.rng.random(len(points))
        return points[np.argsort(priorities)[: self._chain_count]]

    def _select_outlier(self, points: np.ndarray, scores: Floats) -> np.ndarray:
        """Return the point whose score most exceeds those of points that are equally near a known mode."""
        order = self.known.compute_depths(points).argsort()
        order = order[scores[order] > -math.inf]
        if len(order) < 9:
            return points[:0]
        windows = np.lib.stride_tricks.sliding_window_view(scores[order], 9)
        return points[order[[4 + np.argmax(windows[:, 4] - np.median(windows, axis=1))]]]

    def _run_hill_climbing(self, outliers: np.ndarray, max_cost: float) -> Steps[np.ndarray]:
        """Maximize the score from `outliers` and from starts outside the event, and return the hits.

        Half of the starts descend first, to where no limit state masks another. A quarter may not approach a
        known mode, so that they must find another gradient.
        """
        space = self.space
        starts = self._sample_starts(4 * self._chain_count)
        starts = starts[self.rng.permutation(np.flatnonzero(space.compute_scores(starts) < self._level))]
        starts = starts[: self._chain_count]
        if not len(starts):
            return starts
        chains = Chains(space, np.concatenate([starts, outliers]), self.rng)
        indices, log_tilts = np.arange(len(chains.points)), self.known.compute_max_tilts(chains.points)
        is_outlier = indices >= len(starts)
        descends, is_repelled = ~is_outlier & (indices % 2 == 1), ~is_outlier & (indices % 4 == 0)
        # A large step would lead back to the gradient that masks others.
        small_step = min(0.05, 1 / space.size)
        chains.max_steps[is_outlier] = small_step
        move_count = min(100 + 16 * space.size, math.ceil(max_cost / space.compute_cost(len(starts))))
        for move_index in range(move_count):
            if move_index == move_count // 4:
                chains.max_steps[descends] = small_step
            proposed, scores = chains.propose_move()
            proposed_tilts = self.known.compute_max_tilts(proposed)
            is_descending = descends & (move_index < move_count // 4)
            is_accepted = np.where(is_descending, scores <= chains.scores, scores >= chains.scores)
            is_accepted &= ~is_repelled | (proposed_tilts <= np.maximum(log_tilts, 0))
            chains.accept_move(proposed, scores, is_accepted & (scores > -math.inf))
            log_tilts = np.where(is_accepted, proposed_tilts, log_tilts)
            yield 1.3 * chains.cost
            if (chains.scores[~is_repelled] >= self._level).all():
                break
        return chains.points[chains.scores >= self._level]
