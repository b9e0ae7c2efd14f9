"""The assignment relaxation of a directed tour: one distinct successor per city, with subtours allowed.

Its dual values give a lower bound, and reduced costs that identify promising edges. SciPy solves the
problem too, but does not return the duals.
"""

from collections.abc import Generator

import numpy as np

from montecount.jit.decorators import kernel
from montecount.numerics.arrays import Flags, FloatRows, Floats, Longs

_ELEMENTS_PER_YIELD = 1 << 25


@kernel
def _augment_assignment(
    costs: FloatRows,
    city: int,
    duals: Floats,
    predecessors: Longs,
    path_lengths: Floats,
    parent_columns: Longs,
    is_settled: Flags,
) -> int:
    """Assign `city` along a shortest augmenting path. Return the step count, or 0 if there is no path."""
    city_count = len(duals)
    row, last_column = city, -1
    offset = 0.0
    step_count = 0
    while row >= 0:
        nearest_column, min_length = -1, np.inf
        for column in range(city_count):
            if not is_settled[column]:
                length = offset + costs[row, column] - duals[column]
                if length < path_lengths[column]:
                    path_lengths[column], parent_columns[column] = length, last_column
                if path_lengths[column] < min_length or (
                    path_lengths[column] == min_length < np.inf and predecessors[column] < 0
                ):
                    nearest_column, min_length = column, path_lengths[column]
        if nearest_column < 0:
            return 0
        is_settled[nearest_column] = True
        row, last_column = predecessors[nearest_column], nearest_column
        step_count += 1
        offset = min_length - costs[row, last_column] + duals[last_column]
    for column in range(city_count):
        duals[column] += path_lengths[column] - path_lengths[last_column] if is_settled[column] else 0.0
    while last_column >= 0:
        predecessors[last_column] = (
            predecessors[parent_columns[last_column]] if parent_columns[last_column] >= 0 else city
        )
        last_column = parent_columns[last_column]
    return step_count


def compute_assignment_duals(
    costs: FloatRows, max_element_count: float
) -> Generator[None, None, tuple[Floats, Longs]]:
    """Return each city's entry dual and its predecessor or -1, stopping after `max_element_count`."""
    city_count = len(costs)
    element_count = 0
    duals = np.zeros(city_count)
    predecessors = np.full(city_count, -1)
    for city in range(city_count):
        scratch = np.full(city_count, np.inf), np.empty(city_count, np.int64), np.zeros(city_count, bool)
        previous_count = element_count
        element_count += city_count * _augment_assignment(costs, city, duals, predecessors, *scratch)
        if element_count > max_element_count:
            break
        if previous_count // _ELEMENTS_PER_YIELD < element_count // _ELEMENTS_PER_YIELD:
            yield
    return duals, predecessors


def concatenate_subtours(predecessors: Longs) -> list[int]:
    """Return a tour that traverses the subtours of `predecessors` one after another."""
    unvisited = dict(enumerate(predecessors.tolist()))
    tour = []
    for city in range(len(unvisited)):
        while city in unvisited:
            tour.append(city)
            city = unvisited.pop(city)
    return tour[::-1]
