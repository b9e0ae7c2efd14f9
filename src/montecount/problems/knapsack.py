"""The problem of counting the subsets of items that fit one or several capacities."""

import math
import os
from collections.abc import Iterable
from fractions import Fraction
from typing import Any

import numpy as np

from montecount.core.errors import InputError
from montecount.core.exact_number import ZERO, ExactNumber
from montecount.core.job import Steps
from montecount.core.method import Method
from montecount.core.plan import RARE_EVENT_ENGINES, Component, CountingPlan, PlanRequest, Problem
from montecount.core.sampler import SubsetReconstructor
from montecount.engines.knapsack.constraints import LinearConstraints
from montecount.engines.knapsack.dynamic_programming import DynamicProgramming, count_subsets
from montecount.engines.knapsack.rejection import RoundingMethod, TiltingMethod
from montecount.engines.rare_event.distributions import MAX_SIZE, Bernoulli
from montecount.engines.rare_event.methods import create_rare_event_methods
from montecount.engines.rare_event.model import RareEventModel
from montecount.formats.knapsack import read_knapsack
from montecount.formats.weights import convert_to_fraction

_EXACT_COUNT_BUDGET = 0.35  # Nominal seconds for an exact count, before any other method is tried.


class Knapsack(Problem):
    """The vectors x of zeros and ones with `weights @ x <= capacity`, the empty subset included.

    Parameters
    ----------
    weights
        A weight for fraction item, or a matrix with a row for fraction constraint. Numbers are read exactly.
    capacity
        A number, or a vector with an entry for fraction constraint.

    Raises
    ------
    InputError
        If the shapes do not match, or an entry is not a number.
    """

    engines = ("rounding", "table", "tilting", *RARE_EVENT_ENGINES)
    supports_sampling = True

    def __init__(self, weights: Any, capacity: Any) -> None:
        rows = np.array(weights.toarray() if hasattr(weights, "toarray") else weights, object, ndmin=2)
        capacities = np.array(capacity, object, ndmin=1)
        if rows.ndim != 2 or capacities.shape != rows.shape[:1] or rows.shape[1] > MAX_SIZE:
            raise InputError(
                f"expected up to {MAX_SIZE} weights and a capacity, or a matrix and a capacity a row; "
                f"weights has shape {rows.shape} and capacity has shape {capacities.shape}"
            )
        self._rows = [
            _scale_to_integers([*row, row_capacity])
            for row, row_capacity in zip(rows, capacities, strict=True)
        ]
        self._item_count = rows.shape[1]

    @classmethod
    def read(
        cls, path: str | os.PathLike[str], *, header: bool | None = None, column: str | None = None
    ) -> Knapsack:
        """Read a line `ITEMS CAPACITY` and a row for fraction item.

        Parameters
        ----------
        path
            The file to read.
        header
            Whether a table starts with a header. By default it is detected.
        column
            The heading, or the number from 1, of the column of weights.
        """
        return cls(*read_knapsack(path, header=header, column=column))

    def identity(self) -> Iterable[object]:
        """Return the values that identify the problem in a checkpoint."""
        return self._item_count, *(number for row in self._rows for number in row)

    def create_plan(self, request: PlanRequest) -> Steps[CountingPlan]:
        """Drop the constraints that always hold, try a quick exact count, and list the methods."""
        yield 0.0
        if any(sum(min(weight, 0) for weight in row[:-1]) > row[-1] for row in self._rows):
            return CountingPlan(ZERO)
        binding_rows = [row for row in self._rows if sum(max(weight, 0) for weight in row[:-1]) > row[-1]]
        items = range(self._item_count)
        if not binding_rows:
            return CountingPlan(
                ExactNumber.from_power_of_two(self._item_count),
                reconstructor=SubsetReconstructor(items, free_indices=items),
            )
        constraints = LinearConstraints(np.array(binding_rows, object))
        if request.is_sampling:
            return CountingPlan(
                components=[Component([RoundingMethod(constraints), TiltingMethod(constraints)])],
                reconstructor=SubsetReconstructor(items, [np.array(items)]),
            )
        if request.method == "auto":
            count = yield from count_subsets(constraints, _EXACT_COUNT_BUDGET)
            if count is not None:
                return CountingPlan(ExactNumber.from_rational(count), method=DynamicProgramming.engine)
        methods: list[Method] = [
            DynamicProgramming(constraints),
            RoundingMethod(constraints),
            TiltingMethod(constraints),
        ]
        if len(binding_rows) > 1 or request.method in RARE_EVENT_ENGINES:
            methods += create_rare_event_methods(_ViolationScore(constraints), request)
        return CountingPlan(components=[Component(methods, self._item_count * math.log(2))])


def _scale_to_integers(numbers: list[Any]) -> list[int]:
    """Return `numbers` times their least common denominator."""
    fractions: list[Fraction] = [convert_to_fraction(number) for number in numbers]
    scale = math.lcm(*(fraction.denominator for fraction in fractions))
    return [int(fraction * scale) for fraction in fractions]


class _ViolationScore(RareEventModel):
    """The score is minus the total violation, with fraction constraint scaled by the norm of its weights."""

    def __init__(self, constraints: LinearConstraints) -> None:
        self._constraints = constraints
        self.distribution = Bernoulli([0.5] * constraints.item_count)
        self.level = 0
        self.log_scale = constraints.item_count * math.log(2)

    def score(self, points: np.ndarray) -> np.ndarray:
        return -self._constraints.compute_excess(points)
