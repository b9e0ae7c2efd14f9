"""Formulas from clause matrices, colorings and the random generator."""

import math
import random
from collections import Counter

import networkx as nx
import pytest
from scipy import stats
from support.command_line import run_command
from support.oracles import generate_k_sat

import montecount as mc


def test_clause_matrix_round_trip():
    matrix = [[1, 0, -1, 0], [0, 0, 0, 0], [-1, 1, 1, 0]]
    formula = mc.CNF.from_matrix(matrix)
    assert (formula.variables, formula.clauses) == (4, [[1, -3], [], [-1, 2, 3]])
    assert formula.to_matrix().tolist() == matrix
    assert formula.clause_values([1, 0, 0, 1]).tolist() == [1, 0, 0]
    assert formula.score([[1, 0, 0, 1], [0, 0, 0, 0]]).tolist() == [1, 2]


@pytest.mark.parametrize(
    "invalid_call",
    [
        lambda: mc.CNF.from_matrix([[2]]),
        lambda: mc.CNF.from_matrix([[1], [1, 0]]),
        lambda: mc.CNF([[1, -1]]).to_matrix(),
        lambda: mc.CNF([[1, 2]]).score([1]),
        lambda: mc.CNF.random(4, 3, 1),
        lambda: mc.Colorings(nx.DiGraph([(1, 2)]), 2),
        lambda: mc.count(mc.CNF([[1]]), rho=0.1),
        lambda: mc.count(mc.CNF(generate_k_sat(random.Random(1), 9, 20), show=[1, 2]), method="ce"),
    ],
)
def test_invalid_arguments_raise_input_error(invalid_call):
    with pytest.raises(mc.InputError):
        invalid_call()


def test_colorings_encode_to_cnf_and_match_chromatic_polynomial():
    example = mc.Colorings(nx.Graph([(1, 3), (1, 5), (2, 3), (2, 5), (3, 4), (4, 5)]), 2)
    assert (example.to_cnf().variables, len(example.to_cnf().clauses), mc.count(example)) == (5, 12, 2)
    cycle = nx.to_scipy_sparse_array(nx.cycle_graph(7))
    assert [mc.count(mc.Colorings(cycle, k)) for k in range(5)] == [(k - 1) ** 7 - (k - 1) for k in range(5)]


def test_random_clauses_are_uniform():
    counts = Counter(map(tuple, mc.CNF.random(3, 5, 16_000, seed=1).clauses))
    assert len(counts) == math.comb(5, 3) * 8
    assert stats.chisquare(list(counts.values())).pvalue > 0.001


def test_generate_command_matches_random_cnf(tmp_path):
    status, stdout, _ = run_command(
        "generate", "--k", "4", "--variables", "9", "--clauses", "20", "--seed", "3"
    )
    (tmp_path / "out.cnf").write_text(stdout)
    assert (status, mc.CNF.read(tmp_path / "out.cnf").clauses) == (0, mc.CNF.random(4, 9, 20, seed=3).clauses)
