"""The planar determinant: exact counts equal closed forms, and bounds contain them."""

import math
from fractions import Fraction

import networkx as nx
import numpy as np
import pytest
from support.family_oracles import (
    count_matchings,
)
from support.oracles import run_steps

import montecount as mc
from montecount.core.exact_number import compute_rational_log
from montecount.core.method import PilotContext
from montecount.core.plan import PlanRequest
from montecount.engines.graphs.determinants import BandMatrix, bound_log_determinant
from montecount.engines.graphs.pfaffian import Kasteleyn


def compute_determinant(matrix):
    rows, determinant = [list(map(Fraction, row)) for row in matrix.tolist()], Fraction(1)
    while rows:
        index = next((index for index, row in enumerate(rows) if row[0]), None)
        if index is None:
            return 0
        pivot = rows.pop(index)
        determinant *= (-1) ** index * pivot[0]
        rows = [[a - b * row[0] / pivot[0] for a, b in zip(row, pivot, strict=True)][1:] for row in rows]
    return determinant


def build_aztec_diamond(order):
    grid = nx.grid_2d_graph(2 * order, 2 * order)
    return grid.subgraph((x, y) for x, y in grid if abs(x + 0.5 - order) + abs(y + 0.5 - order) <= order)


def run_pilot(problem, **context):
    [component] = run_steps(problem.create_plan(PlanRequest())).components
    [method] = (method for method in component.methods if isinstance(method, Kasteleyn))
    return run_steps(method.run_pilot(PilotContext(0.0, **context), np.random.default_rng(0)))


@pytest.mark.parametrize(
    "graph", [nx.dodecahedral_graph(), nx.grid_2d_graph(4, 5), nx.icosahedral_graph(), nx.wheel_graph(10)]
)
def test_pfaffian_equals_brute_force(graph):
    result = mc.count(mc.PerfectMatchings(graph), method="pfaffian")
    assert (result.method, result) == ("pfaffian", count_matchings(graph))


@pytest.mark.parametrize("seed", range(30))
def test_modular_determinant_equals_rational_elimination(seed):
    rng, size = np.random.default_rng(seed), 2 + seed
    matrix = rng.integers(-(10 ** (1 + seed % 12)), 10 ** (1 + seed % 12), (size, size))
    matrix = np.triu(np.tril(matrix * (rng.random((size, size)) < 0.6), 4), -3)
    matrix[np.arange(size), np.arange(size) - 1 + 2 * (np.arange(size) == 0)] |= 1
    rows, columns = np.nonzero(matrix)
    band = BandMatrix.from_entries(size, rows, columns, matrix[rows, columns].astype(object))
    assert run_steps(band.compute_determinant()) == compute_determinant(matrix)


def test_bounds_hold_up_to_singularity():
    rng, outcomes = np.random.default_rng(0), []
    for exponent in range(18):
        left, right = (np.linalg.qr(rng.normal(size=(12, 12)))[0] for _ in range(2))
        matrix = left * np.logspace(0, -exponent, 12) @ right
        rows, columns = np.nonzero(matrix)
        bounds = bound_log_determinant(12, rows, columns, matrix[rows, columns], 0.0)
        outcomes.append(bounds is not None)
        assert bounds is None or bounds[0] <= compute_rational_log(compute_determinant(matrix)) <= bounds[1]
    assert outcomes[:6] == [True] * 6
    assert not outcomes[-1]


@pytest.mark.parametrize("order", [5, 20, 40])
def test_aztec_diamond(order):
    problem, exponent = mc.PerfectMatchings(build_aztec_diamond(order)), order * (order + 1) // 2
    bounds = run_pilot(problem, memory_bytes=0)
    assert bounds.log_lower_bound <= exponent * math.log(2) <= bounds.log_upper_bound
    assert int(run_pilot(problem, warm_start_state=bounds.warm_start_state).count.value) == 2**exponent


def test_large_grid_is_bounded_tightly():
    angles = np.cos(np.pi * np.arange(1, 31) / 61)
    expected = np.log(4 * angles[:, None] ** 2 + 4 * angles**2).sum()
    bounds = run_pilot(mc.PerfectMatchings(nx.grid_2d_graph(60, 60)), memory_bytes=0)
    assert expected - 1e-6 < bounds.log_lower_bound < expected < bounds.log_upper_bound < expected + 1e-6


def test_non_bipartite_graph_is_bounded():
    bounds = run_pilot(mc.PerfectMatchings(nx.dodecahedral_graph()), memory_bytes=0)
    assert 36 - 1e-8 < math.exp(bounds.log_lower_bound) < 36 < math.exp(bounds.log_upper_bound) < 36 + 1e-8


@pytest.mark.parametrize("scale", [1, 40])
def test_weighted_tridiagonal_permanent(scale):
    matrix = np.triu(np.tril(10.0 ** np.random.default_rng(1).uniform(-scale, scale, (12, 12)), 1), -1)
    previous, expected = 0, 1
    for index in range(12):
        diagonal, left, above = (
            Fraction(str(matrix[index - a, index - b])) for a, b in [(0, 0), (0, 1), (1, 0)]
        )
        previous, expected = expected, diagonal * expected + left * above * previous
    count = run_pilot(
        mc.Permanent(matrix),
        warm_start_state=run_pilot(mc.Permanent(matrix), memory_bytes=0).warm_start_state,
    ).count
    assert abs(Fraction(count.value) / expected - 1) < 1e-25
    bounds = run_pilot(mc.Permanent(matrix), memory_bytes=0)
    assert -math.inf < bounds.log_lower_bound <= compute_rational_log(expected) <= bounds.log_upper_bound
