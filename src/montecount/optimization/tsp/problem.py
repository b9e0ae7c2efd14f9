"""The traveling salesman problem."""

import math
import os
from collections.abc import Generator
from typing import Any

import numpy as np

from montecount.core.errors import InputError
from montecount.engines.rare_event.model import RareEventModel
from montecount.formats.cities import MAX_MATRIX_CITIES, MAX_POINTS, read_cities
from montecount.optimization.cross_entropy import ScoreFunctionModel
from montecount.optimization.problem import (
    Candidate,
    ObjectiveValue,
    OptimizationProblem,
    PlanningSteps,
    SearchContext,
    has_exact_sums,
    to_float_array,
)
from montecount.optimization.tsp.held_karp import MAX_HELD_KARP_CITIES, find_shortest_tour
from montecount.optimization.tsp.metrics import METRICS, Metric
lazy from montecount.optimization.tsp.assignment import compute_assignment_duals, concatenate_subtours
lazy from montecount.optimization.tsp.distribution import TourDistribution
lazy from montecount.optimization.tsp.windows import WindowSearch

_MAX_PRECOMPUTED_CITIES = 1200  # Above this, distances are computed on demand.
_MAX_UNWINDOWED_CITIES = 5000  # Above this, windows are searched unless the timeout allows an evolution.
_ASSIGNMENT_ELEMENTS_PER_SECOND = 1e8  # Matrix elements scanned, per second of the timeout.
_MAX_TUNING_CITIES = 2000  # For CE and PME.
_MAX_DISTANCE_PER_SPAN = 300  # Bounds a rounded distance, relative to the range of the coordinates.
_MATRIX_BLOCK_ROWS = 100


class TSP(OptimizationProblem):
    """Find the shortest tour that visits every city once.

    A solution lists the cities in tour order, numbered from 0.

    Parameters
    ----------
    distances
        A square matrix of distances from row to column. It may be asymmetric, `inf` marks a missing edge,
        and the diagonal is ignored. For coordinates, see `from_points`.

    Raises
    ------
    InputError
        If `distances` is not a square matrix of numbers, or is too large.
    """

    quantity = "length"
    is_maximization = False
    _metric: Metric | None = None
    _first_city_number = 0

    def __init__(self, distances: Any) -> None:
        if max(getattr(distances, "shape", None) or [0]) > MAX_MATRIX_CITIES:
            raise InputError(
                f"distances may have at most {MAX_MATRIX_CITIES} cities; for more, use TSP.from_points"
            )
        try:
            matrix = np.array(distances.toarray() if hasattr(distances, "toarray") else distances)
        except ValueError:
            raise InputError("the distances must be in rows of equal length") from None
        if matrix.ndim != 2 or not 0 < matrix.shape[0] == matrix.shape[1]:
            message = f"the distances must be a square matrix, not of shape {matrix.shape}"
            raise InputError(f"{message}; for coordinates, use TSP.from_points")
        np.fill_diagonal(matrix, 0)
        # The distance matrix, or the coordinates if `_metric` is set.
        self._table = to_float_array(matrix, "the distances", allow_infinity=True)
        self._is_integral = has_exact_sums(self._table, len(matrix))

    @classmethod
    def from_points(cls, points: Any, metric: str = "euclidean") -> TSP:
        """Create a problem from the coordinates of its cities.

        Parameters
        ----------
        points
            One row of coordinates per city.
        metric
            "euclidean"; "great-circle" (kilometers, from degrees of latitude and longitude); or a rounded
            TSPLIB metric such as "EUC_2D".

        Raises
        ------
        InputError
            If `metric` is unknown, or `points` does not have a shape and range that it accepts.
        """
        name = str(metric).upper()
        if name not in METRICS:
            raise InputError(f"the metric {name[:24]!r} is not one of {', '.join(METRICS)}")
        table = to_float_array(points, "the coordinates")
        metric_definition = METRICS[name]
        limit = MAX_POINTS if metric_definition.norm_order else MAX_MATRIX_CITIES
        if (
            table.ndim != 2
            or table.shape[1] not in metric_definition.dimensions
            or not 0 < len(table) <= limit
        ):
            widths = " or ".join(map(str, metric_definition.dimensions))
            raise InputError(
                f"expected 1 to {limit} rows of {widths} coordinates, not the shape {table.shape}"
            )
        if name == "GREAT-CIRCLE" and np.abs(table[:, 0]).max() > 90:
            raise InputError("latitudes must lie between -90 and 90")
        problem = cls.__new__(cls)
        problem._table = table
        problem._metric = metric_definition
        problem._is_integral = metric_definition.offset is not None and has_exact_sums(
            np.ceil(_MAX_DISTANCE_PER_SPAN * np.ptp(table, axis=0)), len(table)
        )
        problem.coordinates = table[:, ::-1] if metric_definition.to_radians else table[:, :2]
        return problem

    @classmethod
    def read(
        cls, path: str | os.PathLike[str], *, header: bool | None = None, column: str | None = None
    ) -> TSP:
        """Read TSPLIB or a table of points, which may be compressed. Its cities are numbered from 1.

        Parameters
        ----------
        path
            The file to read.
        header
            Whether a table starts with a header. By default it is detected.
        column
            The headings, or the numbers from 1, of the coordinates' columns, such as "east,north".

        Raises
        ------
        InputError
            If the file is malformed.
        """
        metric, values, display_coordinates = read_cities(path, header=header, column=column)
        try:
            problem = cls(values) if metric == "EXPLICIT" else cls.from_points(values, metric)
        except InputError as error:
            raise InputError(f"{path}: {error}") from None
        problem._first_city_number = 1
        if display_coordinates is not None:
            problem.coordinates = display_coordinates
        return problem

    def __len__(self) -> int:
        return len(self._table)

    def __repr__(self) -> str:
        return f"<TSP: {len(self)} cities>"

    def compute_distances(self, start: Any, end: Any) -> np.ndarray:
        """Return the distances from `start` to `end`, which are 0-based city indices or arrays of them."""
        if self._metric is None:
            return self._table[start, end]
        return self._metric.distance_function(self._table[start], self._table[end]) * (start != end)

    def _compute_matrix(self) -> np.ndarray:
        if self._metric is None:
            return self._table
        cities = np.arange(len(self))
        return np.vstack(
            [
                self.compute_distances(rows[:, None], cities)
                for rows in np.array_split(cities, 1 + len(self) // _MATRIX_BLOCK_ROWS)
            ]
        )

    def evaluate_point(self, point: np.ndarray) -> ObjectiveValue | None:
        edge_lengths = self.compute_distances(point, np.roll(point, -1))
        if not np.array_equal(np.bincount(point), np.ones(len(self))) or np.isinf(edge_lengths).any():
            return None
        return int(edge_lengths.sum()) if self._is_integral else math.fsum(edge_lengths.tolist())

    def decode_solution(self, point: np.ndarray) -> list[int]:
        return (np.roll(point, -point.argmin()) + self._first_city_number).tolist()

    def plan_searches(self, context: SearchContext) -> PlanningSteps:
        if len(self) <= MAX_HELD_KARP_CITIES:
            yield Candidate(find_shortest_tour(self._compute_matrix()), "held-karp", proven=True)
            return []
        yield Candidate(np.arange(len(self)), "trivial")
        # Not lazy: a second core compiles only the modules that are loaded when the first kernel is called.
        from montecount.optimization.tsp import distance_model, greedy, search

        rng = np.random.default_rng(context.settings.seed)
        metric = self._metric
        initial_order = None
        if metric is None and (self._table != self._table.T).any():
            costs, cities = yield from self._compute_reduced_costs(context)
            model = distance_model.build_matrix_model(costs, directed=True)
            initial_order = distance_model.expand_directed_tour(cities)
        elif metric is None or metric.norm_order is None or len(self) <= _MAX_PRECOMPUTED_CITIES:
            model = distance_model.build_matrix_model(self._compute_matrix(), directed=False)
        else:
            model = distance_model.build_point_model(self._table, metric)
        if initial_order is None:
            initial_order = yield from greedy.build_greedy_tour(model, rng)
        yield Candidate(distance_model.decode_cities(model, initial_order), "greedy")
        is_large = len(model.points) > _MAX_UNWINDOWED_CITIES
        if is_large and not search.can_afford_evolution(len(self), context.settings.time):
            return [[(WindowSearch(model, initial_order).run_search, 1)]] * context.worker_count
        model = distance_model.add_neighbor_lists(model, rng)
        return [
            [(lambda rng: search.TourSearch(model, context, rng).run_search(initial_order), 1)]
        ] * context.worker_count

    def _compute_reduced_costs(
        self, context: SearchContext
    ) -> Generator[None, None, tuple[np.ndarray, list[int]]]:
        """Return the reduced costs of the assignment relaxation, and an initial tour. Set `trivial_bound`."""
        costs = np.array(self._table, order="C")
        np.fill_diagonal(costs, np.inf)
        entry_duals, predecessors = yield from compute_assignment_duals(
            costs, _ASSIGNMENT_ELEMENTS_PER_SECOND * context.settings.time
        )
        costs -= entry_duals
        exit_duals = np.nan_to_num(costs.min(axis=1), posinf=0)
        costs -= exit_duals[:, None]
        # The reduced costs are nonnegative, so for any duals their sum is a lower bound.
        if self._is_integral and has_exact_sums(duals := np.append(entry_duals, exit_duals), len(duals)):
            self.trivial_bound = int(duals.sum())
        return costs, concatenate_subtours(predecessors)

    def build_score_model(self) -> RareEventModel:
        if len(self) > _MAX_TUNING_CITIES:
            raise InputError(f"ce and pme take at most {_MAX_TUNING_CITIES} cities, not {len(self)}")
        matrix = self._compute_matrix()
        finite = matrix[np.isfinite(matrix)]
        matrix = np.minimum(matrix, finite.max() + len(self) * (1 + np.ptp(finite)))
        uniform = TourDistribution(np.full(matrix.shape, 1 / len(self)))
        return ScoreFunctionModel(
            lambda tours: -matrix[tours, np.roll(tours, -1, axis=1)].sum(axis=1), uniform, len(self)
        )
