"""The modes that a search has found, and the tests of whether they account for a point."""

import math
from typing import NamedTuple

import numpy as np

from montecount.engines.rare_event.distributions import Distribution
from montecount.engines.rare_event.modes.mixture import Mixture
from montecount.engines.rare_event.modes.spaces import LatentSpace
from montecount.numerics.arrays import Floats
from montecount.numerics.logspace import log_sum_exp


class Mode(NamedTuple):
    components: list[Distribution]
    min_log_tilt: float  # The mode explains the points at which a component's log tilt is at least this.
    log_mass: float  # The probability of the part of it that no earlier mode explains.
    # a and b, such that the mode lies in a·x ≥ b and the mean of p has a·x = b - 1.
    half_space: tuple[Floats, float]


class KnownModes:
    def __init__(self, space: LatentSpace, modes: tuple[Mode, ...]) -> None:
        self.modes, self.log_mass = modes, log_sum_exp(np.array([mode.log_mass for mode in modes]))
        components = [component for mode in modes for component in mode.components]
        self.mixture = Mixture(space, components) if modes else None

    def compute_max_tilts(self, points: np.ndarray) -> Floats:
        """Return each point's highest log tilt under a component; 0 if there is no mode."""
        if self.mixture is None:
            return np.zeros(len(points))
        return self.mixture.compute_component_tilts(points).max(axis=1)

    def compute_margins(self, points: np.ndarray) -> Floats:
        """Return by how many nats a mode explains each point; negative if none does."""
        if self.mixture is None:
            return np.full(len(points), -math.inf)
        thresholds = [mode.min_log_tilt for mode in self.modes for _ in mode.components]
        return (self.mixture.compute_component_tilts(points) - thresholds).max(axis=1)

    def compute_depths(self, points: np.ndarray) -> Floats:
        """Return each point's greatest depth in a mode's half-space, which is -1 at the mean of p."""
        if not self.modes:
            return np.full(len(points), -1.0)
        normals, offsets = zip(*(mode.half_space for mode in self.modes), strict=True)
        return (points @ np.transpose(normals) - offsets).max(axis=1)
