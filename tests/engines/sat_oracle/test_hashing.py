"""Hashing on each SAT solver. With the extra `xor` installed, both are tested."""

import numpy as np
import pytest
from support.estimators import make_sampled_formula
from support.oracles import count_by_brute_force, count_formula_by_brute_force, run_steps
from support.statistics import compute_z_score

from montecount.engines.sat_oracle import hashing, xor_solver
from montecount.engines.sat_oracle.hashing import HashEstimator


@pytest.fixture(params=["cadical", "cryptominisat"], autouse=True)
def select_backend(request, monkeypatch):
    is_native = request.param == "cryptominisat"
    if is_native:
        pytest.importorskip("pycryptosat")
    monkeypatch.setattr(xor_solver, "has_cryptominisat", lambda: is_native)


@pytest.mark.parametrize("kind", ["plain", "projected"])
def test_cell_size_equals_brute_force(kind):
    formula = make_sampled_formula(kind)
    for xor_count in range(len(formula.support) + 1):
        system = hashing._sample_xors(formula, xor_count, np.random.default_rng(xor_count))
        xors = [
            [pivot if odd else -pivot, *system.free[row].tolist()]
            for pivot, row, odd in zip(system.pivots, system.matrix, system.parities, strict=True)
        ]
        cell = hashing._enumerate_cell(formula, xor_count, np.inf, 9.0, np.random.default_rng(xor_count))
        expected = count_by_brute_force(
            formula.list_clauses(), formula.variable_count, show=formula.support, xors=xors
        )
        assert (cell.is_complete, len(cell.log_weights)) == (True, expected)


def test_particles_are_models():
    formula = make_sampled_formula("plain")
    rows = run_steps(HashEstimator(formula, 4, 9.0).sample_particles(10, np.random.default_rng(0))).rows
    assert len(rows) == 10
    assert formula.evaluate_clauses(rows).all()


@pytest.mark.parametrize("kind", ["plain", "weighted", "projected"])
def test_hashing_is_unbiased(kind):
    formula = make_sampled_formula(kind)
    assert (
        abs(compute_z_score(HashEstimator(formula, 6, 9.0), count_formula_by_brute_force(formula), 300)) < 4
    )


def test_bias_from_truncated_cells_is_detected(monkeypatch):
    """The biased control stops enumerating a cell at its expected size."""
    formula = make_sampled_formula("plain")
    enumerate_cell = hashing._enumerate_cell
    expected = count_formula_by_brute_force(formula)
    monkeypatch.setattr(
        hashing,
        "_enumerate_cell",
        lambda formula, xor_count, _, *rest: enumerate_cell(formula, xor_count, expected >> xor_count, *rest),
    )
    assert abs(compute_z_score(HashEstimator(formula, 6, 9.0), expected, 300)) > 4
