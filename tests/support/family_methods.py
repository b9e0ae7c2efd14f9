"""Access to the methods in a problem's plan, and small instances with known counts."""

import networkx as nx
import numpy as np

import montecount as mc
from montecount.core.method import PilotContext
from montecount.core.plan import PlanRequest
from support.family_oracles import (
    compute_permanent,
    count_cliques,
    count_forests,
    count_matchings,
    count_paths,
)
from support.oracles import run_steps


def count_exactly(problem):
    result = mc.count(problem, require="exact", exact=False, workers=1)
    assert result.status == "exact"
    return result


def list_methods(problem, method="auto"):
    """Return the methods and the exact factor of a problem with one component."""
    plan = run_steps(problem.create_plan(PlanRequest(method)))
    [component] = plan.components
    return component.methods, float(plan.factor.value)


def tune_estimator(method, cost_budget=1e-9):
    return run_steps(method.run_pilot(PilotContext(cost_budget), np.random.default_rng(0))).estimator


def generate_estimation_cases():
    grid, dense = nx.grid_2d_graph(3, 3), nx.gnp_random_graph(10, 0.6, 1)
    matrix, random_graph = np.random.default_rng(1).random((6, 6)) ** 3, nx.gnp_random_graph(90, 0.35, 1)
    yield mc.Forests(grid), count_forests(grid)
    yield mc.Paths(dense, 0, 1), count_paths(dense, None)
    yield mc.Paths(dense, 0, 1, 5), count_paths(dense, 5)
    yield mc.PerfectMatchings(dense), count_matchings(dense)
    yield mc.Permanent(matrix), compute_permanent(matrix)
    yield mc.Cliques(random_graph, 5), count_cliques(random_graph, 5)
