"""The TSP searches against brute force, planted optima and closed forms."""

import itertools
import math

import numpy as np
import pytest
from scipy.optimize import linear_sum_assignment
from support.optimization import (
    RUN_OPTIONS,
    compute_length,
    run_to_completion,
)

import montecount as mc
from montecount.optimization.tsp import assignment, distance_model, greedy, lin_kernighan, windows
from montecount.optimization.tsp.crossover import CrossoverWorkspace, Population, run_generation
from montecount.optimization.tsp.distribution import TourDistribution
from montecount.optimization.tsp.metrics import METRICS


@pytest.mark.parametrize("city_count", range(1, 9))
def test_small_tour_matches_brute_force(city_count):
    matrix = np.random.default_rng(city_count).integers(-5, 50, (city_count, city_count)) * (
        1 - np.eye(city_count, dtype=int)
    )
    result = mc.optimize(mc.TSP(matrix))
    expected = min(
        compute_length(matrix, [0, *rest]) for rest in itertools.permutations(range(1, city_count))
    )
    assert (result.best, compute_length(matrix, result.solution), result.proven) == (expected, expected, True)


def test_missing_edges():
    inf = math.inf
    assert mc.optimize(mc.TSP([[0, 1, inf], [inf, 0, 2], [4, inf, 0]])).solution == [0, 1, 2]
    result = mc.optimize(mc.TSP([[0, 1, inf], [1, 0, 2], [inf, 2, 0]]))
    assert (result.status, result.best, result.proven, bool(result)) == ("unsatisfiable", None, True, False)


def test_lattice_tour_has_unit_edges():
    points = np.random.default_rng(1).permutation(list(itertools.product(range(16), repeat=2)))
    result = mc.optimize(mc.TSP.from_points(points), target=256, **RUN_OPTIONS)
    assert (
        result.best
        == compute_length(np.linalg.norm(points[:, None] - points, axis=2), result.solution)
        == 256
    )
    assert not result.proven


def test_planted_directed_tour_is_proven_optimal():
    rng = np.random.default_rng(1)
    matrix, tour = rng.integers(2, 30, (80, 80)).astype(float), rng.permutation(80)
    matrix[rng.random((80, 80)) < 0.5] = np.inf
    matrix[tour, np.roll(tour, -1)] = 1
    # Row and column offsets hide the planted tour, and add the same amount to every tour.
    matrix += rng.integers(0, 100, (80, 1)) + rng.integers(0, 100, 80)
    expected = compute_length(matrix, tour.tolist())
    result = mc.optimize(mc.TSP(matrix), **RUN_OPTIONS)
    assert (compute_length(matrix, result.solution), result.proven) == (expected, True)


@pytest.mark.parametrize("seed", range(4))
def test_assignment_duals_sum_to_optimal_cost(seed):
    rng = np.random.default_rng(seed)
    costs = np.where(rng.random((40, 40)) < 0.3, np.inf, rng.integers(-5, 10**seed, (40, 40)))
    duals, _ = run_to_completion(assignment.compute_assignment_duals(costs, math.inf))
    assert duals.sum() + (costs - duals).min(axis=1).sum() == costs[linear_sum_assignment(costs)].sum()


@pytest.mark.parametrize("directed", [False, True])
def test_incremental_lengths_match_recomputed_lengths(directed):
    rng = np.random.default_rng(2)
    matrix = rng.integers(0, 1000, (60, 60)).astype(float)
    model = distance_model.add_neighbor_lists(
        distance_model.build_matrix_model(matrix if directed else matrix + matrix.T, directed), rng
    )
    orders = [run_to_completion(greedy.build_greedy_tour(model, rng, randomize=True)) for _ in range(20)]
    lengths = np.array([distance_model.compute_tour_length(model, order) for order in orders])
    tour = lin_kernighan.Tour.from_order(orders[0], rng)
    assert (
        0
        < lin_kernighan.improve_tour(model, tour, 200)
        == lengths[0] - distance_model.compute_tour_length(model, tour.order)
    )
    population = Population.from_tours(
        np.array([greedy.order_to_links(order) for order in orders]), lengths.copy(), rng
    )
    for _ in range(20):
        first_parents = rng.permutation(20)
        run_generation(
            model,
            population,
            CrossoverWorkspace.allocate_buffers(model.node_count),
            first_parents,
            np.roll(first_parents, 1),
        )
    evolved_orders = [greedy.links_to_order(links) for links in population.tours]
    assert population.lengths.tolist() == [
        distance_model.compute_tour_length(model, order) for order in evolved_orders
    ]
    assert population.lengths.max() < lengths.min()
    assert all(
        sorted(distance_model.decode_cities(model, order)) == list(range(60))
        for order in [tour.order, *evolved_orders]
    )


@pytest.mark.parametrize(
    "name", [name for name, metric in METRICS.items() if metric.norm_order and metric.offset]
)
def test_kernel_costs_match_metric_definition(name):
    metric, cities = METRICS[name], np.arange(40)
    points = np.random.default_rng(1).uniform(-80, 80, (40, metric.dimensions[0]))
    costs = distance_model.compute_edge_costs(
        distance_model.build_point_model(points, metric), cities, np.tile(cities, (40, 1))
    )
    assert (costs == metric.distance_function(points[:, None], points))[cities[:, None] != cities].all()


def test_window_search_shortens_long_tour(monkeypatch):
    monkeypatch.setattr(windows, "_WINDOW_CITY_COUNT", 150)
    rng = np.random.default_rng(1)
    problem = mc.TSP.from_points(points := rng.random((1500, 2)))
    model = distance_model.build_point_model(points, METRICS["EUCLIDEAN"])
    steps = windows.WindowSearch(model, run_to_completion(greedy.build_greedy_tour(model, rng))).run_search(
        rng
    )
    lengths = [
        problem.evaluate_point(candidate.point) for candidate in itertools.islice(steps, 100) if candidate
    ]
    assert lengths == sorted(lengths, reverse=True)
    assert lengths[-1] < 0.75 * math.sqrt(1500) < lengths[0]  # The optimum is about 0.73 sqrt(n).


def test_tour_frequencies_match_density():
    rng = np.random.default_rng(1)
    distribution = TourDistribution(rng.random((4, 4)))
    tours, counts = np.unique(distribution.draw(40_000, rng), axis=0, return_counts=True)
    assert counts / 40_000 == pytest.approx(np.exp(distribution.log_density(tours)), abs=0.01)
