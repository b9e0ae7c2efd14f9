"""The maps from standard normals to each kind of input."""

from functools import partial

import numpy as np
lazy from scipy.special import ndtr

from montecount.core.job import Steps
from montecount.engines.rare_event.distributions import Bernoulli, Distribution, Exponential, Normal, Uniform
from montecount.engines.rare_event.model import RareEventModel
from montecount.engines.rare_event.modes.categorical import MAX_VALUE_COUNT, CategoricalSpace
from montecount.engines.rare_event.modes.quantiles import (
    MAX_CDF_DISTANCE,
    SAMPLE_COUNT,
    evaluate_log_density,
    tabulate_quantiles,
)
from montecount.engines.rare_event.modes.spaces import (
    BinarySpace,
    ExponentialSpace,
    GaussianSpace,
    LatentSpace,
)
from montecount.numerics.arrays import Floats

_MAX_INFERRED_SIZE = 500  # Coordinates of a user's distribution. Inferring its map takes cubic time.
_MIN_SAMPLE_EXTREME = 2.75  # Standard deviations. A normal sample's maximum is below it once in 2e10.
_LINEAR_CELL_COST, _NONLINEAR_CELL_COST = 2e-8, 4e-8  # Seconds per coordinate of a point.


def build_latent_space(model: RareEventModel, rng: np.random.Generator) -> Steps[LatentSpace | None]:
    """Return None for a user's distribution that is neither a product nor a multivariate normal."""
    distribution = model.distribution
    # A subclass that overrides `draw` is another distribution.
    draw = type(distribution).draw
    if isinstance(distribution, Bernoulli) and draw is Bernoulli.draw:
        return BinarySpace(model, distribution)
    if isinstance(distribution, Normal) and draw is Normal.draw:
        return GaussianSpace(model, partial(_map_to_normal, distribution), _LINEAR_CELL_COST)
    if isinstance(distribution, Exponential) and draw is Exponential.draw:
        return ExponentialSpace(model, distribution.means)
    if isinstance(distribution, Uniform) and draw is Uniform.draw:
        return GaussianSpace(model, partial(_map_to_uniform, distribution), _NONLINEAR_CELL_COST)
    if distribution.size > _MAX_INFERRED_SIZE:
        return None
    sample = np.asarray(distribution.draw(SAMPLE_COUNT, rng))
    yield 5e-8 * sample.size
    if sample.dtype.kind not in "biuf":
        return None
    if affine_map := (yield from _infer_affine_map(distribution, sample)):
        return GaussianSpace(model, partial(_apply_affine_map, *affine_map), _NONLINEAR_CELL_COST)
    table = yield from tabulate_quantiles(distribution, sample, rng)
    if table and (categories := table.compute_categories(MAX_VALUE_COUNT)):
        return CategoricalSpace(model, *categories)
    return GaussianSpace(model, table.map_to_inputs, _NONLINEAR_CELL_COST) if table else None


def _infer_affine_map(
    distribution: Distribution, sample: np.ndarray
) -> Steps[tuple[Floats, np.ndarray] | None]:
    """Return the mean and a square root of the covariance of a multivariate normal; None for any other."""
    center, axes = sample.mean(axis=0), np.diag(sample.std(axis=0))

    def compute_log_ratios(offsets: np.ndarray) -> Floats:
        with np.errstate(all="ignore"):
            return evaluate_log_density(distribution, center + offsets) - evaluate_log_density(
                distribution, center[None]
            )

    def is_quadratic(offsets: np.ndarray) -> bool:
        values = [compute_log_ratios(factor * offsets) for factor in (-8, -1, 1, 8)]
        return bool(
            np.isfinite(values).all() and np.allclose(values[0] + values[3], 64 * (values[1] + values[2]))
        )

    if sample.dtype.kind != "f" or (sample[0] % 1 == 0).all() or not is_quadratic(sample[:100] - center):
        return None
    # Finite differences of a quadratic are exact.
    forward, precision = compute_log_ratios(axes), np.empty_like(axes)
    for index, axis in enumerate(axes):
        precision[index] = forward[index] + forward - compute_log_ratios(axes + axis)
        yield 1e-4 + 1e-8 * axes.size
    eigenvalues, eigenvectors = np.linalg.eigh(precision)
    if not eigenvalues.min() > 1e-9:
        return None
    root = eigenvectors / np.sqrt(eigenvalues) @ eigenvectors.T
    mean, factor = center + (forward - compute_log_ratios(-axes)) / 2 @ root @ root @ axes, root @ axes
    # The samples may be truncated where `log_density` is not.
    latent = np.sort(np.linalg.solve(factor.T, (sample - mean).T))
    distance = abs(ndtr(latent) - np.linspace(0, 1, len(sample))).max()
    is_truncated = np.minimum(-latent[:, 0], latent[:, -1]).min() < _MIN_SAMPLE_EXTREME
    return None if distance > MAX_CDF_DISTANCE or is_truncated else (mean, factor)


def _apply_affine_map(mean: Floats, factor: np.ndarray, points: np.ndarray) -> np.ndarray:
    return points @ factor + mean


def _map_to_normal(distribution: Normal, points: np.ndarray) -> np.ndarray:
    return points * distribution.deviations + distribution.means


def _map_to_uniform(distribution: Uniform, points: np.ndarray) -> np.ndarray:
    inputs = distribution.lower + ndtr(points) * (distribution.upper - distribution.lower)
    return np.minimum(inputs, np.nextafter(distribution.upper, distribution.lower))  # As `draw`, half-open.
