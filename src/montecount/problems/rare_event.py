"""Problems that are defined by a score function."""

import math
from collections.abc import Callable, Iterable
from numbers import Real
from typing import Any

import numpy as np

from montecount.core.errors import InputError, validate_integer
from montecount.core.job import Steps
from montecount.core.plan import RARE_EVENT_ENGINES, Component, CountingPlan, PlanRequest, Problem
from montecount.engines.rare_event.distributions import (
    MAX_SIZE,
    Bernoulli,
    Distribution,
    Uniform,
    compute_log_volume,
    validate_vector,
)
from montecount.engines.rare_event.enumeration import MAX_ENUMERATED_SIZE, enumerate_event
from montecount.engines.rare_event.importance import ImportanceSampling
from montecount.engines.rare_event.methods import create_rare_event_methods
from montecount.engines.rare_event.model import RareEventModel
from montecount.engines.rare_event.modes.methods import MODE_ENGINES, add_mode_methods
from montecount.numerics.arrays import Floats

Score = Callable[[np.ndarray], Any]

_IDENTITY_POINT_COUNT = 64  # Fixed by checkpoint format 1.
_REQUIREMENTS = {"importance": "a proposal", "mixture": "a distribution with independent coordinates"}
_DEFAULT_REQUIREMENT = "a distribution that is parameterized by its means"


class ScoredProblem(RareEventModel, Problem):
    """The base class of custom problems, whose value is exp(log_scale) · P(score(X) ≥ level).

    A subclass sets `distribution` and `level`, and defines `score`.

    Attributes
    ----------
    distribution
        The distribution of X.
    level
        The lowest score in the event.
    log_scale
        0 for a probability. For a count under a uniform distribution, the log of the number of points.
    blocks
        Optional. If the score is a sum of `block_scores`: a mask of the coordinates that each block reads.
    proposal
        Optional. The distribution that the method "importance" samples from.
    """

    engines = (*RARE_EVENT_ENGINES, "importance", *MODE_ENGINES)
    has_user_function = True
    proposal: Distribution | None = None

    def create_plan(self, request: PlanRequest) -> Steps[CountingPlan]:
        """Enumerate a small binary problem, or else list the methods that apply."""
        if not isinstance(self.level, Real) or not math.isfinite(self.level):
            raise InputError(f"level must be a finite number, not {self.level!r}")
        is_binary = isinstance(self.distribution, Bernoulli)
        if request.method == "auto" and is_binary and self.distribution.size <= MAX_ENUMERATED_SIZE:
            return CountingPlan((yield from enumerate_event(self)), method="list")
        methods = list(create_rare_event_methods(self, request))
        if self.proposal:
            methods.append(ImportanceSampling(self, self.proposal, request.parameters.samples))
        cross_checked_engines = [method.engine for method in methods if method.requires_cross_check]
        if request.method in ("auto", *MODE_ENGINES, *cross_checked_engines):
            methods = yield from add_mode_methods(self, methods, request.method)
        if request.method not in ("auto", *(method.engine for method in methods)):
            requirement = _REQUIREMENTS.get(request.method, _DEFAULT_REQUIREMENT)
            raise InputError(f"method {request.method!r} needs {requirement}")
        return CountingPlan(components=[Component(methods, self.log_scale)])

    def identity(self) -> Iterable[object]:
        """Identify the problem by its scores and densities at fixed points, both typical and extreme."""
        rng = np.random.default_rng(0)
        size = self.distribution.size
        typical_points = self.distribution.draw(_IDENTITY_POINT_COUNT, rng)
        maximum_probabilities = np.linspace(0, 1, _IDENTITY_POINT_COUNT)[:, None]
        is_maximum = rng.random((_IDENTITY_POINT_COUNT, size)) < maximum_probabilities
        extreme_points = np.where(is_maximum, typical_points.max(0), typical_points.min(0))
        points = np.concatenate([typical_points, extreme_points])
        values = [
            self.compute_scores(points),
            self.distribution.log_density(points),
            np.array([self.level, self.log_scale]),
        ]
        return size, *(f"{value:.9g}" for value in np.concatenate(values))


class RareEvent(ScoredProblem):
    """The probability that `score(x) >= level`.

    Parameters
    ----------
    score
        A function from an (N, size) array to N values.
    distribution
        The distribution of x: `Bernoulli`, `Exponential`, `Normal`, `Uniform` or a custom `Distribution`.
    level
        The lowest score in the event.
    proposal
        For importance sampling: a `Distribution` or a frozen SciPy distribution. Its support must include
        every point that reaches `level`.

    Raises
    ------
    InputError
        If an argument has the wrong type, or `proposal` and `distribution` differ in size.
    """

    def __init__(self, score: Score, distribution: Distribution, level: float, proposal: Any = None) -> None:
        if not callable(score):
            raise InputError(f"expected a function of an (N, size) array, not {score!r}")
        if not isinstance(distribution, Distribution):
            raise InputError(f"expected a distribution, such as Exponential(means), not {distribution!r}")
        self._score = score
        self.distribution = distribution
        self.level = level
        if proposal is not None:
            if not isinstance(proposal, Distribution):
                proposal = _ScipyDistribution(proposal, distribution.size)
            if proposal.size != distribution.size:
                raise InputError(f"proposal has {proposal.size} coordinates, not {distribution.size}")
            self.proposal = proposal

    def score(self, points: np.ndarray) -> np.ndarray:
        return self._score(points)


class LevelSet(RareEvent):
    """The number of binary vectors x with `score(x) >= level`, or their total probability.

    Parameters
    ----------
    score
        A function from an (N, size) array of zeros and ones to N values.
    size
        The number of coordinates.
    level
        The lowest score in the set.
    probabilities
        The probability of a 1, for all coordinates or for each. If given, the result is a probability.
    proposal
        As for `RareEvent`, or probabilities of a 1.

    Raises
    ------
    InputError
        If `size` or a probability is out of range.
    """

    def __init__(
        self, score: Score, size: int, level: float, probabilities: Any = None, proposal: Any = None
    ) -> None:
        size = validate_integer(size, "size", 1, MAX_SIZE)
        if isinstance(proposal, Real | list | tuple | np.ndarray):
            proposal = Bernoulli(validate_vector(proposal, "proposal", size))
        means = validate_vector(0.5 if probabilities is None else probabilities, "probabilities", size)
        super().__init__(score, Bernoulli(means), level, proposal)
        self.log_scale = size * math.log(2) if probabilities is None else 0.0


class Region(RareEvent):
    """The volume of a subset of a box.

    Parameters
    ----------
    contains
        A function from an (N, dimensions) array to N Booleans, true for the points of the subset.
    lower, upper
        The bounds of the box in each coordinate. One of the two may be a single number.
    proposal
        As for `RareEvent`.

    Raises
    ------
    InputError
        If `lower` is not below `upper` in every coordinate.
    """

    def __init__(self, contains: Score, lower: Any, upper: Any, proposal: Any = None) -> None:
        box = Uniform(lower, upper)
        super().__init__(contains, box, 1, proposal)
        self.log_scale = compute_log_volume(box)

    def compute_scores(self, points: np.ndarray) -> Floats:
        scores = super().compute_scores(points)
        if len(invalid := scores[scores != (scores > 0)]):
            raise InputError(f"contains must return true or false for each point, not {invalid[0]}")
        return scores


class _ScipyDistribution(Distribution):
    """An adapter for a frozen SciPy distribution, multivariate or applied to each coordinate."""

    def __init__(self, frozen: Any, size: int) -> None:
        self._log_density = getattr(frozen, "logpmf", None) or getattr(frozen, "logpdf", None)
        if not (self._log_density and hasattr(frozen, "rvs")):
            raise InputError(
                f"proposal must be a Distribution or have SciPy's rvs and logpdf, not {type(frozen).__name__}"
            )
        self._frozen = frozen
        self.size = size

    def draw(self, count: int, rng: np.random.Generator) -> np.ndarray:
        is_univariate = hasattr(self._frozen, "dist")
        shape = (count, self.size) if is_univariate else count
        points = np.asarray(self._frozen.rvs(size=shape, random_state=rng))
        if points.size != count * self.size:
            raise InputError(f"proposal must draw points of {self.size} coordinates")
        return points.reshape(count, self.size)

    def log_density(self, points: np.ndarray) -> Floats:
        assert self._log_density
        return np.reshape(self._log_density(points), (len(points), -1)).sum(axis=1)
