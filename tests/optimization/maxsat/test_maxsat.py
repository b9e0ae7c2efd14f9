"""MaxSAT and SAT against brute force and known optima."""

import itertools
import math
import random
from types import SimpleNamespace

import numpy as np
import psutil
import pytest
from pysat.formula import WCNF
from support.optimization import (
    RUN_OPTIONS,
    compute_cost,
    make_random_clauses,
    make_small_maxsat,
)

import montecount as mc
from montecount.optimization.maxsat import flips, oracles
from montecount.optimization.maxsat.local_search import LocalSearch
from montecount.runtime.settings import Settings


@pytest.mark.parametrize("seed", range(24))
def test_enumeration_and_rc2_match_brute_force(seed):
    soft, weights, hard, expected = make_small_maxsat(seed)
    problem = mc.MaxSAT([*soft, []], [*weights, 3], hard)
    result = mc.optimize(problem, **RUN_OPTIONS)
    proof = next(oracles.prove_optimum(problem._formula))
    assert result.proven
    if expected == math.inf:
        assert (result.status, result.solution, proof.point) == ("unsatisfiable", None, None)
    else:
        assert result.best == compute_cost(result.solution, soft, weights, hard) + 3 == expected + 3
        assert problem.evaluate_point(proof.point) == expected + 3


@pytest.mark.parametrize("seed", [1, 4, 6, 9, 13])
def test_local_searches_reach_optimum(seed):
    soft, weights, hard, expected = make_small_maxsat(seed)
    problem, rng = mc.MaxSAT(soft, weights, hard), np.random.default_rng(seed)
    clauses = flips.ClauseIndex.from_formula(problem._formula.simplify_clauses())
    weighting_state, annealing_state = (
        flips.LocalSearchState.from_assignment(clauses, np.zeros(9, bool), rng) for _ in range(2)
    )
    flips.run_weighting_steps(clauses, weighting_state, 0.01, 100_000)
    annealing_state.soft_multiplier[0] = 1
    flips.run_metropolis_sweeps(clauses, annealing_state, np.geomspace(40, 0.1, 2000))
    for state in (weighting_state, annealing_state):
        assert problem.evaluate_point(state.best_values) == state.counters[flips.BEST_COST] == expected
    candidates = itertools.islice(oracles.run_repair_search(problem._formula, seed), 20)
    assert min(problem.evaluate_point(candidate.point) for candidate in candidates if candidate) == expected


def test_rc2_proves_optimum_and_leaks_no_process():
    initial_children = set(psutil.Process().children())
    formula = WCNF()
    for vertex in range(1, 62):  # The minimum vertex cover of an odd cycle.
        formula.append([vertex, vertex % 61 + 1])
        formula.append([-vertex], weight=2)
    result = mc.optimize(mc.MaxSAT(formula), **RUN_OPTIONS)
    assert (result.best, result.status, sum(literal > 0 for literal in result.solution)) == (
        62,
        "optimal",
        31,
    )
    assert set(psutil.Process().children()) <= initial_children


def test_cut_search_solves_binary_clauses():
    rng = random.Random(1)
    soft = make_random_clauses(rng, 12, 150, (1, 2, 2, 2))
    problem = mc.MaxSAT(soft, [rng.randint(1, 9) for _ in soft])
    context = SimpleNamespace(settings=Settings())
    candidates = itertools.islice(
        LocalSearch(problem._formula, context).run_cut_search(np.random.default_rng(1)), 20
    )
    assert (
        min(problem.evaluate_point(candidate.point) for candidate in candidates if candidate)
        == mc.optimize(problem).best
    )


def test_solve_finds_model_or_proves_unsatisfiability():
    formula = mc.CNF.random(3, 60, 200, seed=1)
    result = mc.solve(formula, **RUN_OPTIONS)
    assert (result.satisfiable, compute_cost(result.solution, [], [], formula.clauses)) == (True, 0)
    assert [abs(literal) for literal in result.solution] == list(range(1, 61))
    result = mc.solve(mc.CNF.random(3, 60, 600, seed=1), **RUN_OPTIONS)
    assert (result.satisfiable, result.solution, result.proven) == (False, None, True)
    assert mc.solve(mc.CNF([[]])).satisfiable is False
    assert mc.solve(mc.CNF([], 2)).solution == [-1, -2]
    parity = mc.solve(mc.CNF([[-v] for v in range(1, 7)], xors=[range(1, 8)]))
    assert parity.solution == [-1, -2, -3, -4, -5, -6, 7]


def test_local_search_solves_large_random_formula():
    formula = mc.CNF.random(3, 3000, 12_000, seed=1)
    assert compute_cost(mc.solve(formula, **RUN_OPTIONS).solution, [], [], formula.clauses) == 0


def test_soft_and_hard_clauses_share_variable_names():
    for hard in ([["-b"], ["a", "c"]], mc.CNF([["-b"], ["a", "c"]])):
        result = mc.optimize(mc.MaxSAT([["-a"], ["b"], ["-c"]], [1, 5, 2], hard))
        assert (result.best, result.assignment) == (6, {"a": True, "b": False, "c": False})
