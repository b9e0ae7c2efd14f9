"""The protocol for sampling solutions, which `sample` and `marginals` rely on.

When a request asks for sampling, the problem lists only methods whose estimators produce particles, returns
a `Sampler` with each exact count, and gives its plan a `SolutionReconstructor`. The driver counts as
usual to select an estimator for each component, pools that estimator's particles by weight, and reconstructs
solutions of the whole problem from them.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np

from montecount.core.job import Steps
from montecount.numerics.arrays import Flags, Floats
from montecount.numerics.logspace import log_sum_exp
from montecount.numerics.resampling import resample_systematic

_COST_PER_CELL = 3e-9  # Nominal seconds to fill one entry of a subset.


class Particles(NamedTuple):
    """The estimate and the solutions of one replicate.

    For any set of solutions, the estimate times the fraction of `rows` in the set is unbiased for the set's
    count.

    Parameters
    ----------
    log_count : float
        The logarithm of the estimate.
    rows : numpy.ndarray
        One solution per row, as Booleans or small integers, in an encoding that all estimators of the
        component share. Rows may repeat and be correlated, and are ignored if the estimate is zero.
    """

    log_count: float
    rows: np.ndarray

    @classmethod
    def from_weighted_rows(
        cls, log_weights: Floats, rows: np.ndarray, size: int, rng: np.random.Generator
    ) -> Particles:
        """Resample `size` of the `rows` by their `log_weights`, using `rng`. The estimate is their total."""
        if (log_count := log_sum_exp(log_weights)) == -math.inf:
            return cls(log_count, rows[:0])
        return cls(log_count, rows[resample_systematic(log_weights, size, rng)])


class Sampler(Protocol):
    """Samples a component's solutions independently, in proportion to their weights."""

    @abstractmethod
    def sample_particles(self, size: int, rng: np.random.Generator) -> Steps[Particles]:
        """Return exactly `size` solutions. All randomness must come from `rng`."""


class SolutionReconstructor(ABC):
    """Maps solutions of the components to solutions of the problem.

    Attributes
    ----------
    columns : sequence
        The label of each index along a solution's first axis.
    """

    columns: Sequence[Hashable]

    @abstractmethod
    def reconstruct_solutions(
        self, component_rows: list[np.ndarray], size: int, rng: np.random.Generator
    ) -> Steps[np.ndarray]:
        """Return `size` solutions, from as many `component_rows` of each component, using `rng`."""

    def compute_exact_marginals(self) -> Floats | None:
        """Return the probability that each Boolean column is true, or None if it is not known exactly."""
        return None

    def prove_constant_columns(self, solution: Flags, candidates: Flags) -> Steps[Flags]:
        """Return a mask of the `candidates` that provably equal `solution` in every solution."""
        yield 0.0
        return np.zeros_like(candidates)


@dataclass(frozen=True, eq=False)
class SubsetReconstructor(SolutionReconstructor):
    """Reconstructs subsets of `columns`."""

    columns: Sequence[Hashable]
    component_indices: Sequence[np.ndarray] = ()  # The columns that each component determines.
    free_indices: Sequence[int] = ()  # The columns that are included with probability 1/2.

    def reconstruct_solutions(
        self, component_rows: list[np.ndarray], size: int, rng: np.random.Generator
    ) -> Steps[np.ndarray]:
        subsets = np.zeros((size, len(self.columns)), bool)
        free_indices = np.array(self.free_indices, int)
        subsets[:, free_indices] = rng.integers(0, 2, (size, len(free_indices)), bool)
        for indices, rows in zip(self.component_indices, component_rows, strict=True):
            subsets[:, indices] = rows
        yield _COST_PER_CELL * subsets.size
        return subsets
