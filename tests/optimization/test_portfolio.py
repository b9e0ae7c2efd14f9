"""The search portfolio, CE and PME, user-defined objectives and input validation."""

import math

import networkx as nx
import numpy as np
import pytest
import scipy.sparse
from support.optimization import RUN_OPTIONS, brute_force_max_cut, make_small_maxsat, make_weighted_graph

import montecount as mc
from montecount.optimization.problem import Candidate


def test_objective_reaches_optimum():
    values = np.random.default_rng(1).integers(-9, 10, 60) * 2 + 1
    small = mc.optimize(mc.Objective(lambda x: x @ values[:10], 10, minimize=True))
    assert (small.best, small.proven) == (np.minimum(values[:10], 0).sum(), True)

    def score_at_most_five(x):
        return np.where(x.sum(axis=1) <= 5, x @ values, -np.inf)

    expected = np.sort(values)[-5:].sum()
    large = mc.optimize(mc.Objective(score_at_most_five, 60), target=expected, **RUN_OPTIONS)
    assert (large.best, large.solution @ values, large.proven) == (expected, expected, False)


@pytest.mark.parametrize("method", ["ce", "pme"])
def test_ce_and_pme_reach_optimum(method):
    soft, weights, hard, maxsat_optimum = make_small_maxsat(1)
    matrix, graph = np.random.default_rng(1).integers(1, 99, (14, 14)), make_weighted_graph(16, 50, 1)
    cases = [
        (mc.MaxSAT(soft, weights, hard), maxsat_optimum),
        (mc.MaxCut(graph), brute_force_max_cut(graph)),
        (mc.TSP(matrix), mc.optimize(mc.TSP(matrix)).best),
        (mc.Objective(lambda x: x.sum(axis=1), 80), 80),
    ]
    for problem, optimum in cases:
        result = mc.optimize(problem, method=method, target=optimum, **RUN_OPTIONS)
        assert (result.best, result.method, result.proven) == (optimum, method, False)


def test_incorrect_proofs_are_rejected():
    class IncorrectProofTSP(mc.TSP):
        def plan_searches(self, context):
            yield Candidate(np.array([0, 1, 2, 3]), "valid")
            yield Candidate(np.array([0, 0, 0, 0]), "infeasible", proven=True)
            yield Candidate(np.array([0, 2, 1, 3]), "longer", proven=True)
            yield Candidate(None, "none", proven=True)
            return []

    result = mc.optimize(IncorrectProofTSP.from_points([(0, 0), (0, 1), (1, 1), (1, 0)]))
    assert (result.best, result.method, result.proven) == (4, "valid", False)


def test_progress_callback_receives_best_result_and_stops_run():
    problem = mc.MaxCut(make_weighted_graph(200, 900, 1))
    result = mc.optimize(
        problem, seed=1, workers=2, progress=lambda partial_result: partial_result.method == "anneal"
    )
    assert "callback" in result.reason
    values = [improvement.best for improvement in result.history]
    assert values == sorted(set(values))
    assert values[-1] == result.best == int(result)
    assert repr(result) == f"<Optimum: cut {result.best} (best found)>"
    assert list(result.plot().axes[0].lines[0].get_ydata()[:-1]) == values


def test_run_with_target_is_reproducible():
    problem = mc.TSP.from_points(np.random.default_rng(1).random((300, 2)))
    target = mc.optimize(
        problem, progress=lambda partial_result: partial_result.method == "lin-kernighan", **RUN_OPTIONS
    ).best
    first, second = (mc.optimize(problem, target=target, **RUN_OPTIONS) for _ in range(2))
    assert first.solution == second.solution


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: mc.TSP([[0, 1], [1]]), "equal length"),
        (lambda: mc.TSP(np.zeros((5, 2))), "from_points"),
        (lambda: mc.TSP([[0, math.nan], [1, 0]]), "finite"),
        (lambda: mc.TSP.from_points([[0, 0]], "taxi"), "not one of"),
        (lambda: mc.MaxCut(nx.DiGraph([(0, 1)])), "directed"),
        (lambda: mc.MaxCut(nx.Graph([(0, 1, {"weight": "heavy"})])), "real numbers"),
        (lambda: mc.MaxCut(scipy.sparse.csr_array([[0, 1], [2, 0]])), "different weights"),
        (lambda: mc.MaxSAT([[1]], [0.5]), "integers"),
        (lambda: mc.MaxSAT("file.wcnf"), "MaxSAT.read"),
        (lambda: mc.optimize(mc.Objective(lambda x: x.sum(), 30)), "one value for each row"),
        (lambda: mc.optimize(mc.MaxSAT([[1]]), method="magic"), "not one of"),
        (lambda: mc.optimize(mc.MaxSAT([[1]]), rho=0.1), "need the method"),
        (lambda: mc.optimize(mc.MaxSAT([[1]]), target=math.nan), "target"),
    ],
)
def test_invalid_input_raises_input_error(call, message):
    with pytest.raises(mc.InputError, match=message):
        call()
