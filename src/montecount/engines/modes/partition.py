"""Which stratum a model belongs to, by naive Bayes classifiers fitted to samples.

Any partition keeps a stratified estimator unbiased. A good one gives each model to a run that finds it.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from montecount.numerics.arrays import FloatRows, Floats, Longs

REMAINDER = 0  # The stratum of the models in no mode. Mode k is stratum k + 1.

# Differences of marginals on the arcsine scale, on which 0.3 separates 0.5 from 0.78. A smaller one counts
# as noise, as is a larger one up to the maximum if it is within `_NOISE_MULTIPLE` standard errors.
_MIN_DIFFERENCE, _MAX_NOISE_DIFFERENCE, _NOISE_MULTIPLE = 0.3, 0.6, 4
_CLASSIFIER_CLIP = 0.01  # Keeps one rare literal from dominating all the others.
_OUTLIER_DEVIATIONS = 7  # Median absolute deviations: 4.7 standard deviations of a normal distribution.
_MIN_SEPARATED_FRACTION = 0.75  # Of a cluster's samples that its half-space must contain.
_SAME_CLUSTER_RATIO = 1 / 3  # A replicate this near to a cluster, relative to the farthest one, is inside it.
_MIN_ROW_COUNT = 8  # Fewer rows do not give usable marginals.


@dataclass(frozen=True, eq=False)
class SampleSet:
    """The particles of several replicates. Each array of `replicates` has one model in each row."""

    replicates: Sequence[np.ndarray]
    log_counts: Sequence[float] = ()

    @cached_property
    def rows(self) -> np.ndarray:
        return np.concatenate(self.replicates)

    @cached_property
    def replicate_marginals(self) -> FloatRows:
        return np.array([rows.mean(axis=0) for rows in self.replicates])

    @cached_property
    def marginals(self) -> Floats:
        return self.replicate_marginals.mean(axis=0)

    @cached_property
    def effective_size(self) -> float:
        """The number of independent rows whose marginals would vary as much."""
        if len(self.replicates) < 2:
            return float(sum(map(len, self.replicates)))
        variance = self.replicate_marginals.var(axis=0, ddof=1).sum() / len(self.replicates)
        size = (self.marginals @ (1 - self.marginals) + 1e-9) / (variance + 1e-12)
        return min(float(size), sum(map(len, self.replicates)))


@dataclass(frozen=True, eq=False)
class HalfSpace:
    """The rows with `row[columns] @ coefficients > threshold`."""

    columns: Longs
    coefficients: Floats
    threshold: float

    @classmethod
    def from_samples(cls, inside: SampleSet, outside: SampleSet) -> HalfSpace | None:
        """Return a half-space that separates the two sets, or None if they overlap."""
        standard_error = 0.5 / math.sqrt(outside.effective_size)
        min_difference = min(max(_NOISE_MULTIPLE * standard_error, _MIN_DIFFERENCE), _MAX_NOISE_DIFFERENCE)
        columns = np.flatnonzero(_compute_differences(inside.marginals, outside.marginals) > min_difference)
        marginals = [inside.marginals[columns], outside.marginals[columns]]
        clipped = np.clip(marginals, _CLASSIFIER_CLIP, 1 - _CLASSIFIER_CLIP)
        coefficients = np.subtract(*np.log(clipped / (1 - clipped)))
        inside_scores = inside.rows[:, columns] @ coefficients
        outside_scores = [rows[:, columns] @ coefficients for rows in outside.replicates]
        threshold = _choose_threshold(inside_scores, outside_scores)
        is_separated = (inside_scores > threshold).mean() >= _MIN_SEPARATED_FRACTION
        return cls(columns, coefficients, threshold) if is_separated else None

    def contains_rows(self, rows: np.ndarray) -> np.ndarray:
        return rows[:, self.columns] @ self.coefficients > self.threshold


@dataclass(frozen=True, eq=False)
class Mode:
    """A cluster of models. Its half-spaces separate it from the remainder and from each earlier mode."""

    samples: SampleSet
    half_spaces: list[HalfSpace]
    log_mass: float = -math.inf
    is_diffuse: bool = False  # Only a small part of its mass is proven by a cube.

    @classmethod
    def from_samples(cls, samples: SampleSet, remainder: SampleSet, earlier_modes: list[Mode]) -> Mode | None:
        """Return None if `samples` overlap the remainder or an earlier mode."""
        others = [mode.samples for mode in earlier_modes]
        if remainder.replicates:  # Those that happened to reach this cluster do not describe the remainder.
            distances = _compute_differences(remainder.replicate_marginals, samples.marginals).sum(axis=1)
            distant = np.flatnonzero(distances >= _SAME_CLUSTER_RATIO * distances.max())
            others.append(SampleSet([remainder.replicates[index] for index in distant.tolist()]))
        half_spaces = []
        for other in others:
            if (half_space := HalfSpace.from_samples(samples, other)) is None:
                return None
            half_spaces.append(half_space)
        return cls(samples, half_spaces)

    @cached_property
    def columns(self) -> Longs:
        """Those that distinguish it from the other strata."""
        return np.unique(np.concatenate([half_space.columns for half_space in self.half_spaces]))

    def contains_rows(self, rows: np.ndarray) -> np.ndarray:
        is_inside = np.ones(len(rows), bool)
        for half_space in self.half_spaces:
            is_inside &= half_space.contains_rows(rows)
            if not is_inside.any():  # Most rows are of another mode, so this is the usual exit.
                break
        return is_inside

    def is_typical(self, row: np.ndarray) -> bool:
        """Return True if `row` is inside, and has no literal that the mode's samples lack."""
        return bool(self.contains_rows(row[None])[0] and np.abs(row - self.samples.marginals).max() < 1)


def classify_rows(modes: Sequence[Mode], rows: np.ndarray) -> Longs:
    """Return each row's stratum: that of the latest mode that contains it, or else `REMAINDER`."""
    strata = np.full(len(rows), REMAINDER)
    for stratum, mode in enumerate(modes, 1):
        strata[mode.contains_rows(rows)] = stratum
    return strata


def select_remainder(modes: Sequence[Mode], samples: SampleSet) -> SampleSet:
    """Return the samples that lie in none of `modes`."""
    replicates = (rows[classify_rows(modes, rows) == REMAINDER] for rows in samples.replicates)
    return SampleSet([rows for rows in replicates if len(rows) >= _MIN_ROW_COUNT])


def _choose_threshold(inside_scores: Floats, outside_scores: list[Floats]) -> float:
    """Return the midpoint of the two medians, or the top of a typical outside replicate if that is higher.

    An outside row far above the others is a model of the cluster itself. A threshold above it would leave the
    cluster's periphery to the remainder's run, which misses it.
    """
    pooled = np.concatenate(outside_scores)
    median = np.median(pooled)
    typical_top = np.quantile([scores.max() for scores in outside_scores], 0.5, method="lower")
    outlier_limit = median + _OUTLIER_DEVIATIONS * np.median(np.abs(pooled - median))
    return float(max((np.median(inside_scores) + median) / 2, min(typical_top, outlier_limit) + 1e-9))


def _compute_differences(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    return np.abs(np.arcsin(np.sqrt(first)) - np.arcsin(np.sqrt(second)))
