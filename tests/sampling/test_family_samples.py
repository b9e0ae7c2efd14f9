"""Samples of walks, knapsacks and the graph families, by Pearson's test against enumeration.

Each `enumerate_*` function returns the exact probability of all_walks solution.
"""

import itertools
import math
import pickle

import networkx as nx
import numpy as np
import pytest
from support.estimators import make_narrow_beam
from support.oracles import run_steps
from support.statistics import compute_p_value

import montecount as mc
from montecount.core.method import PilotContext
from montecount.core.plan import PlanRequest
from montecount.engines.walks import dimerization, lattice
from montecount.numerics.logspace import log_sum_exp
from montecount.problems.walks import _WalkReconstructor

MIN_P_VALUE = 1e-4
DENSE = nx.relabel_nodes(nx.gnp_random_graph(8, 0.65, 1), dict(enumerate("hcafbged")))
MATRIX = np.random.default_rng(1).random((5, 5)) ** 2 * (np.eye(5) == 0)


def build_uniform_distribution(rows):
    rows = set(map(tuple, rows))
    return dict.fromkeys(rows, 1 / len(rows))


def enumerate_subsets(columns, predicate):
    rows = itertools.product((False, True), repeat=len(columns))
    return build_uniform_distribution(
        row for row in rows if predicate(list(itertools.compress(columns, row)))
    )


def enumerate_forests(graph, columns):
    return enumerate_subsets(columns, lambda edges: not edges or nx.is_forest(nx.Graph(edges)))


def enumerate_matchings(graph, columns):
    choices = itertools.combinations(columns, len(graph) // 2)
    solutions = (edges for edges in choices if nx.is_perfect_matching(graph, set(edges)))
    return build_uniform_distribution([edge in edges for edge in columns] for edges in solutions)


def enumerate_paths(graph, columns, source, target, max_length):
    solutions = (
        set(map(frozenset, edges)) for edges in nx.all_simple_edge_paths(graph, source, target, max_length)
    )
    return build_uniform_distribution([frozenset(edge) in edges for edge in columns] for edges in solutions)


def enumerate_cliques(graph, columns, size):
    return enumerate_subsets(
        columns, lambda vertices: len(vertices) == size and not nx.complement(graph.subgraph(vertices)).edges
    )


def enumerate_colorings(graph, columns, color_count):
    assignments = (
        dict(zip(columns, assignment, strict=True))
        for assignment in itertools.product(range(color_count), repeat=len(graph))
    )
    return build_uniform_distribution(
        assignment.values()
        for assignment in assignments
        if all(assignment[a] != assignment[b] for a, b in graph.edges)
    )


def enumerate_permutations(matrix):
    assignments = {
        assignment: math.prod(matrix[range(len(assignment)), assignment])
        for assignment in itertools.permutations(range(len(matrix)))
    }
    return {
        assignment: float(weight / sum(assignments.values()))
        for assignment, weight in assignments.items()
        if weight
    }


def enumerate_walks(step_count, dim):
    moves = [sign * axis for axis in np.eye(dim, dtype=int) for sign in (1, -1)]
    all_walks = (
        np.cumsum([0 * moves[0], *assignment], axis=0)
        for assignment in itertools.product(moves, repeat=step_count)
    )
    return build_uniform_distribution(
        sites.ravel().tolist() for sites in all_walks if len(np.unique(sites, axis=0)) > step_count
    )


def generate_exact_cases():
    """Yield problems with several blocks, bridges, pruned vertices and unsorted names."""
    barbell = nx.barbell_graph(3, 1)
    disconnected = nx.union(nx.grid_2d_graph(2, 3), nx.lollipop_graph(4, 2))
    nx.add_path(disconnected, "wxyz")
    blocks = np.triu(np.random.default_rng(2).random((6, 6)) + 0.2, -1)
    blocks[3, 2] = blocks[5, 4] = 0
    blocks = blocks[[4, 0, 5, 2, 1, 3]][:, [2, 5, 0, 4, 3, 1]]
    yield mc.Forests(barbell), lambda columns: enumerate_forests(barbell, columns)
    yield mc.PerfectMatchings(disconnected), lambda columns: enumerate_matchings(disconnected, columns)
    yield mc.Permanent(blocks), lambda _: enumerate_permutations(blocks)
    yield mc.Paths(DENSE, "a", "b", 3), lambda columns: enumerate_paths(DENSE, columns, "a", "b", 3)
    yield mc.Paths(disconnected, 4, 4), lambda columns: build_uniform_distribution([[False] * len(columns)])
    yield (
        mc.IndependentSets(DENSE),
        lambda columns: enumerate_subsets(columns, lambda vertices: not DENSE.subgraph(vertices).edges),
    )
    yield mc.Walks(4), lambda _: enumerate_walks(4, 2)
    yield mc.Walks(3, 1), lambda _: enumerate_walks(3, 1)
    for size in range(1, 5):
        yield mc.Cliques(DENSE, size), lambda columns, size=size: enumerate_cliques(DENSE, columns, size)
    for graph, color_count in [(nx.path_graph("abc"), 2), (nx.bull_graph(), 3), (nx.bull_graph(), 4)]:
        yield (
            mc.Colorings(graph, color_count),
            lambda columns, graph=graph, color_count=color_count: enumerate_colorings(
                graph, columns, color_count
            ),
        )
    for weights, capacities in [
        ([[3, -2, 5, 4, 1]], [5]),
        ([[1, 2]], [9]),
        ([[3, 1, 5, 4], [10**30, 7, 2, 9]], [8, 10**30 + 7]),
    ]:
        feasible_points = [
            x
            for x in itertools.product((0, 1), repeat=len(weights[0]))
            if (np.array(weights, object) @ x <= capacities).all()
        ]
        yield (
            mc.Knapsack(weights, capacities),
            lambda _, feasible_points=feasible_points: build_uniform_distribution(feasible_points),
        )


@pytest.mark.parametrize(("problem", "compute_probabilities"), list(generate_exact_cases()))
def test_small_problems_are_sampled_exactly(problem, compute_probabilities):
    samples = mc.sample(problem, 3000, seed=1, workers=1)
    assert samples.exact
    assert compute_p_value(samples.reshape(3000, -1), compute_probabilities(samples.columns)) > MIN_P_VALUE


def sample_from_pool(estimator, reconstructor, replicate_count=600):
    """Return a small sample from a large weighted pool, so that its rows are nearly independent."""
    rng = np.random.default_rng(3)
    log_counts, rows = zip(
        *(run_steps(estimator.sample_particles(8, rng)) for _ in range(replicate_count)), strict=True
    )
    rows = np.concatenate(
        [batch for log_count, batch in zip(log_counts, rows, strict=True) if log_count > -math.inf]
    )
    log_counts = np.repeat([log_count for log_count in log_counts if log_count > -math.inf], 8)
    indices = rng.choice(len(rows), replicate_count // 2, p=np.exp(log_counts - log_sum_exp(log_counts)))
    return run_steps(reconstructor.reconstruct_solutions([rows[indices]], len(indices), rng)).reshape(
        len(indices), -1
    )


def generate_estimator_cases():
    wheel, small = nx.wheel_graph(5), DENSE.subgraph("abcdef")
    yield mc.Forests(wheel), lambda columns: enumerate_forests(wheel, columns)
    yield mc.PerfectMatchings(DENSE), lambda columns: enumerate_matchings(DENSE, columns)
    yield mc.Permanent(MATRIX), lambda _: enumerate_permutations(MATRIX)
    yield mc.Paths(small, "a", "b"), lambda columns: enumerate_paths(small, columns, "a", "b", None)
    yield mc.Cliques(DENSE, 3), lambda columns: enumerate_cliques(DENSE, columns, 3)


@pytest.mark.parametrize(("problem", "compute_probabilities"), list(generate_estimator_cases()))
def test_every_estimator_samples_proportionally_to_weight(problem, compute_probabilities):
    plan = run_steps(problem.create_plan(PlanRequest(is_sampling=True)))
    expected = compute_probabilities(plan.reconstructor.columns)
    for method in plan.components[0].methods:
        if method.engine == "enumerate":
            estimator = make_narrow_beam(method, 2)
        else:
            estimator = run_steps(
                method.run_pilot(PilotContext(1e-9, is_sampling=True), np.random.default_rng(0))
            ).estimator
        estimator = pickle.loads(pickle.dumps(estimator))
        assert compute_p_value(sample_from_pool(estimator, plan.reconstructor), expected) > MIN_P_VALUE, (
            method.name
        )


def test_tilted_knapsacks_are_sampled_uniformly():
    weights = np.array([[3, -2, 5, 4, 1, 6], [2, 7, 1, 1, 4, 2]])
    feasible_points = [x for x in itertools.product((0, 1), repeat=6) if (weights @ x <= [6, 8]).all()]
    samples = mc.sample(mc.Knapsack(weights, [6, 8]), 3000, method="tilting", seed=1, workers=1)
    assert (samples.exact, samples.method) == (True, "tilting")
    assert compute_p_value(samples, build_uniform_distribution(feasible_points)) > MIN_P_VALUE


def test_pearson_test_detects_samples_that_ignore_matrix_entries():
    samples = mc.sample(mc.Permanent(MATRIX > 0), 300, seed=1, workers=1)
    assert compute_p_value(samples, enumerate_permutations(MATRIX)) < MIN_P_VALUE


def test_joined_walks_are_uniform_and_missing_segment_is_detected(monkeypatch):
    monkeypatch.setattr(
        dimerization, "enumerate_short_walks", lambda dim: lattice.enumerate_short_walks(dim)[:3]
    )
    estimator = dimerization.DimerizationEstimator(5, 2, 3)
    reconstructor = _WalkReconstructor(5, 2)
    expected = enumerate_walks(5, 2)
    assert compute_p_value(sample_from_pool(estimator, reconstructor, 3000), expected) > MIN_P_VALUE
    monkeypatch.setattr(
        dimerization, "sort_by_end_density", lambda *arguments: lattice.sort_by_end_density(*arguments)[1:]
    )
    assert compute_p_value(sample_from_pool(estimator, reconstructor, 3000), expected) < MIN_P_VALUE


def test_long_walks_are_sampled_as_coordinates():
    samples = mc.sample(mc.Walks(60, 3), 50, seed=1, workers=1)
    assert samples.shape == (50, 61, 3)
    assert not samples.exact
    assert (np.abs(np.diff(samples, axis=1)).sum(axis=2) == 1).all()
    assert all(len(np.unique(sites, axis=0)) == 61 for sites in np.asarray(samples))


@pytest.mark.parametrize(
    "problem",
    [mc.PerfectMatchings(nx.star_graph(3)), mc.Cliques(nx.cycle_graph(4), 3), mc.Colorings(DENSE, 2)],
)
def test_sampling_without_solutions_raises_error(problem):
    with pytest.raises(mc.SamplingError, match="no solution"):
        mc.sample(problem)
