"""Self-avoiding walks on the square, cubic and hypercubic lattices."""

from collections.abc import Iterable

import numpy as np

from montecount.core.details import AuxiliaryEstimate
from montecount.core.errors import validate_integer
from montecount.core.exact_number import ExactNumber
from montecount.core.job import Steps
from montecount.core.method import Method
from montecount.core.plan import Component, CountingPlan, PlanRequest, Problem
from montecount.core.sampler import SolutionReconstructor
from montecount.engines.walks.dimerization import Dimerization, DimerizationEstimator
from montecount.engines.walks.lattice import compute_squared_distances, enumerate_short_walks
from montecount.engines.walks.rosenbluth import Rosenbluth
from montecount.numerics.arrays import ByteRows

MAX_STEPS = 1_000_000
MAX_DIMENSIONS = 12

# The estimate of the mean squared distance.
_MAX_DISTANCE_STEPS = 20_000
_DISTANCE_SAMPLE_COUNT = 1000  # Walks per replicate.
_DISTANCE_REPLICATE_COUNT = 8
_LONG_WALK_STEPS = 2000
_LONG_WALK_REPLICATE_COUNT = 3

_COORDINATE_COST = 1e-8  # Seconds per coordinate of a sample.


class Walks(Problem):
    """The self-avoiding walks of a given length that start at the origin.

    A result's `details` hold the end-to-end `mean_squared_distance` and its standard error.

    Parameters
    ----------
    steps
        The length of the walks, from 0 to 1,000,000.
    dim
        The dimension of the lattice, from 1 to 12.

    Attributes
    ----------
    steps, dim
        The validated parameters.

    Raises
    ------
    InputError
        If `steps` or `dim` is not an integer in its range.
    """

    engines = ("doubling", "look-ahead", "splitting")
    supports_sampling = True
    steps: int
    dim: int

    def __init__(self, steps: int, dim: int = 2) -> None:
        self.steps = validate_integer(steps, "steps", 0, MAX_STEPS)
        self.dim = validate_integer(dim, "dim", 1, MAX_DIMENSIONS)

    def identity(self) -> Iterable[object]:
        return self.steps, self.dim

    def create_plan(self, request: PlanRequest) -> Steps[CountingPlan]:
        step_count, dimension_count = self.steps, self.dim
        if dimension_count == 1:
            straight_walks = np.repeat(np.array([[0], [1]], np.uint8), step_count, axis=1)
            return _build_exact_plan(straight_walks if step_count else straight_walks[:1], 1, "simplify")
        short_walks = enumerate_short_walks(dimension_count)
        if step_count < len(short_walks) and (request.method in ("auto", "doubling") or not step_count):
            return _build_exact_plan(short_walks[step_count], dimension_count, "list")
        methods: list[Method] = [Dimerization(step_count, dimension_count)]
        if request.is_sampling:
            return CountingPlan(
                components=[Component(methods)], reconstructor=_WalkReconstructor(step_count, dimension_count)
            )
        if request.method in ("look-ahead", "splitting"):
            methods.append(
                Rosenbluth(step_count, dimension_count, request.method, request.parameters.samples)
            )
        estimates = (yield from self._estimate_distance()) if step_count <= _MAX_DISTANCE_STEPS else ()
        return CountingPlan(components=[Component(methods)], auxiliary_estimates=estimates)

    def _estimate_distance(self) -> Steps[tuple[AuxiliaryEstimate, ...]]:
        rng = np.random.default_rng(0)
        sampler = DimerizationEstimator(self.steps, self.dim, _DISTANCE_SAMPLE_COUNT)
        means = []
        for _ in range(
            _DISTANCE_REPLICATE_COUNT if self.steps < _LONG_WALK_STEPS else _LONG_WALK_REPLICATE_COUNT
        ):
            _, walks = yield from sampler.sample_walks(self.steps, _DISTANCE_SAMPLE_COUNT, rng)
            if len(walks):
                means.append(compute_squared_distances(walks, self.dim).mean())
        if len(means) < 2:
            return ()
        return _build_distance_estimates(np.mean(means), np.std(means, ddof=1) / len(means) ** 0.5)


class _WalkReconstructor(SolutionReconstructor):
    """Converts directions to site coordinates, origin first. Samples from `all_walks` if that is given."""

    def __init__(self, step_count: int, dimension_count: int, all_walks: ByteRows | None = None) -> None:
        self.columns = range(step_count + 1)
        self._all_walks = all_walks
        self._unit_vectors = np.kron(np.eye(dimension_count), [[1], [-1]]).astype(np.int32)

    def reconstruct_solutions(
        self, component_rows: list[np.ndarray], size: int, rng: np.random.Generator
    ) -> Steps[np.ndarray]:
        walks = (
            component_rows[0]
            if self._all_walks is None
            else self._all_walks[rng.integers(len(self._all_walks), size=size)]
        )
        sites = np.zeros((size, len(self.columns), self._unit_vectors.shape[1]), np.int32)
        np.cumsum(self._unit_vectors[walks], axis=1, out=sites[:, 1:])
        yield _COORDINATE_COST * sites.size
        return sites


def _build_exact_plan(all_walks: ByteRows, dimension_count: int, method: str) -> CountingPlan:
    estimates = _build_distance_estimates(compute_squared_distances(all_walks, dimension_count).mean(), 0)
    reconstructor = _WalkReconstructor(all_walks.shape[1], dimension_count, all_walks)
    return CountingPlan(
        ExactNumber.from_rational(len(all_walks)),
        method=method,
        auxiliary_estimates=estimates,
        reconstructor=reconstructor,
    )


def _build_distance_estimates(
    mean: float | np.floating, standard_error: float | np.floating
) -> tuple[AuxiliaryEstimate]:
    return (
        AuxiliaryEstimate(
            "mean_squared_distance", "distance", "mean square", float(mean), float(standard_error)
        ),
    )
