"""Preprocessing preserves the count, and the invariant that the support determines the defined variables."""

import random
from dataclasses import replace

import numpy as np
import pytest
from support.oracles import (
    build_compact_form,
    build_formula,
    count_by_brute_force,
    count_formula_by_brute_force,
    generate_circuit_clauses,
    generate_mixed_case,
    run_steps,
)

from montecount.engines.preprocessing.backbone import add_backbone_and_equivalences
from montecount.engines.preprocessing.gates import mark_gate_outputs
from montecount.engines.preprocessing.independent_support import minimize_independent_support
from montecount.engines.preprocessing.pipeline import run_preprocessing_round
from montecount.engines.preprocessing.simplify import simplify_formula
from montecount.engines.preprocessing.xors import solve_xors
from montecount.engines.search.dpll import count_with_dpll
from montecount.structures.formula import DEFINED, EXISTENTIAL, SUPPORT, encode_parity


def run_simplification(formula):
    factor, components = run_steps(simplify_formula(formula))
    return float(factor.value), list(components)


def assert_support_is_independent(formula):
    unweighted = replace(formula, weights={})
    assert count_formula_by_brute_force(unweighted) == count_by_brute_force(
        formula.list_clauses(), formula.variable_count, show=formula.support
    )


@pytest.mark.parametrize("first_seed", range(0, 600, 100))
def test_preprocessing_rounds_preserve_count(first_seed):
    for seed in range(first_seed, first_seed + 100):
        case = generate_mixed_case(seed, 12)
        initial_factor, formula = build_compact_form(case)
        factor, components = run_simplification(formula)
        for round_index in range(3):
            results, components = run_steps(run_preprocessing_round(components, round_index, 1.0)), []
            for result in results:
                extra_factor, new_components = run_simplification(result)
                factor *= extra_factor
                components += new_components
            for component in components:
                assert_support_is_independent(component)
            count = (
                float(initial_factor.value)
                * factor
                * np.prod([float(count_formula_by_brute_force(component)) for component in components])
            )
            assert count == pytest.approx(float(count_by_brute_force(**case)), rel=1e-12), (seed, round_index)


def test_dpll_equals_brute_force():
    for seed in range(200):
        case = generate_mixed_case(seed, 11)
        factor, formula = build_compact_form(case)
        count = float(factor.value) * count_with_dpll(formula, 10**6)
        assert count == pytest.approx(float(count_by_brute_force(**case)), rel=1e-12), seed


def test_dpll_returns_none_when_budget_is_exceeded():
    assert count_with_dpll(build_formula(generate_circuit_clauses(random.Random(1), 20, 40), 60), 50) is None


def test_splitting_long_clauses_preserves_count():
    for show in (None, [1, 2, 3, 8]):
        formula = build_formula([[1, -2, 3, 4, -5, 6, 7, 8], [-1, 2, -8], [-4, -6]], 8, show=show)
        split = formula.split_long_clauses(3)
        assert split.clause_lengths.max() == 3
        assert count_formula_by_brute_force(split) == count_formula_by_brute_force(formula)


def test_circuit_support_shrinks_to_inputs():
    _, [formula] = run_simplification(
        build_formula([*generate_circuit_clauses(random.Random(3), 6, 60), [1, 2, 3, 4, 5, 6]], 66)
    )
    assert len(mark_gate_outputs(formula).support) <= 8
    assert len(run_steps(minimize_independent_support(formula, 1.0)).support) <= 8


def test_existential_variable_determined_by_support_becomes_defined():
    formula = build_formula([[-3, 1], [-3, 2], [3, -1, -2], [3, 4, 5], [1, -4, -5]], 5, show=[1, 2])
    assert run_steps(minimize_independent_support(formula, 1.0)).variable_kinds.tolist() == [
        EXISTENTIAL,
        SUPPORT,
        SUPPORT,
        DEFINED,
        EXISTENTIAL,
        EXISTENTIAL,
    ]


def test_gaussian_elimination_removes_xor_system():
    rows = [[1, 2, 3], [2, 3, 4], [3, 4, 5, 6], [1, 5, 7]]
    solved = solve_xors(build_formula([clause for row in rows for clause in encode_parity(row, True)], 7))
    assert (solved.literal_count, len(solved.support)) == (0, 3)


def test_sat_sweeping_finds_backbone_and_equivalences_beyond_propagation():
    implies_variable_1 = [[1, 2, 3], [1, -2, 3], [1, 2, -3], [1, -2, -3]]
    equates_4_and_5 = [[4, -5, 2], [4, -5, -2], [-4, 5, 3], [-4, 5, -3]]
    formula = build_formula(implies_variable_1 + equates_4_and_5, 5)
    assert run_simplification(
        run_steps(add_backbone_and_equivalences(formula, 1.0, np.random.default_rng(0)))
    ) == (
        8,
        [],
    )
