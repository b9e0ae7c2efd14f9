"""The Metropolis chains of the mode search."""

import numpy as np

from montecount.engines.rare_event.modes.spaces import MOVE_KIND_COUNT, LatentSpace
from montecount.numerics.arrays import Flags, Floats

CHAIN_COUNT = 48  # Of the optimizer, of cooling, and of a mode's fit.
TARGET_ACCEPTANCE = 0.3
MAX_BATCH_CELLS = 1 << 22  # Coordinates of the points that are held at once.


class Chains:
    """Independent Metropolis chains, each with its own adaptive step sizes."""

    def __init__(self, space: LatentSpace, points: np.ndarray, rng: np.random.Generator) -> None:
        self.space, self.points, self.rng = space, points, rng
        self.scores = space.compute_scores(points)
        self.cost = space.compute_cost(len(points))  # Of one move.
        self._steps = np.full((MOVE_KIND_COUNT, len(points)), 0.2)
        self.max_steps = np.full(len(points), space.max_step)
        self._kind = 0

    def propose_move(self) -> tuple[np.ndarray, Floats]:
        self._kind = (self._kind + 1) % MOVE_KIND_COUNT
        steps = self._steps[self._kind]
        np.minimum(np.maximum(steps, self.space.min_step), self.max_steps, out=steps)
        proposed = self.space.propose_move(self.points, steps, self._kind, self.rng)
        return proposed, self.space.compute_scores(proposed)

    def accept_move(self, proposed: np.ndarray, scores: Floats, is_accepted: Flags) -> None:
        self.points = np.where(is_accepted[:, None], proposed, self.points)
        self.scores = np.where(is_accepted, scores, self.scores)
        self._steps[self._kind] *= np.exp(is_accepted - TARGET_ACCEPTANCE)

    def move_above(self, min_scores: Floats | float) -> None:
        proposed, scores = self.propose_move()
        self.accept_move(proposed, scores, scores >= min_scores)
