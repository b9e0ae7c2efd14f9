"""Exact counts of the graph problems, against brute force and closed forms."""

import random

import networkx as nx
import numpy as np
import pytest
from scipy.sparse import coo_array
from support.family_methods import count_exactly
from support.family_oracles import (
    compute_permanent,
    count_cliques,
    count_colorings,
    count_forests,
    count_matchings,
    count_paths,
)

import montecount as mc
from montecount.formats.matrices import read_matrix


@pytest.mark.parametrize("seed", range(25))
def test_small_graphs_are_exact(seed):
    rng = random.Random(seed)
    graph = nx.gnm_random_graph(rng.randint(2, 8), rng.randint(0, 12), seed)
    dense = nx.gnp_random_graph(rng.choice([7, 8, 10]), rng.uniform(0.3, 0.9), seed)
    assert count_exactly(mc.Forests(graph)) == count_forests(graph)
    assert count_exactly(mc.IndependentSets(dense)) == 1 + sum(
        1 for _ in nx.enumerate_all_cliques(nx.complement(dense))
    )
    assert count_exactly(mc.Colorings(graph, seed % 4 + 1)) == count_colorings(graph, seed % 4 + 1)
    for instance in (graph, dense, nx.bipartite.random_graph(4, 4, 0.6, seed)):
        assert count_exactly(mc.PerfectMatchings(instance)) == count_matchings(instance)
    assert [count_exactly(mc.Cliques(dense, size)) for size in range(1, 7)] == [
        count_cliques(dense, k) for k in range(1, 7)
    ]
    for max_length in (None, 1, 4):
        assert count_exactly(mc.Paths(graph, 0, 1, max_length)) == count_paths(graph, max_length)


@pytest.mark.parametrize("seed", range(20))
def test_small_permanents_are_exact(seed):
    rng = np.random.default_rng(seed)
    matrix = rng.integers(0, 9, (seed % 7, seed % 7)) * (rng.random((seed % 7, seed % 7)) < 0.7)
    assert count_exactly(mc.Permanent(matrix)) == compute_permanent(matrix.tolist())
    assert float(count_exactly(mc.Permanent(matrix / 7e9))) == pytest.approx(
        compute_permanent(matrix / 7e9), rel=1e-9, abs=0
    )


@pytest.mark.parametrize("method", ["enumerate", "pfaffian"])
@pytest.mark.parametrize(
    ("large", "convert"),
    [(2**53 + 1, np.array), (2**62 + 1, coo_array), (2**63 + 1, list), (10**40 + 7, list)],
)
def test_permanent_keeps_long_integer_entries(large, convert, method):
    matrix = convert([[large, 3, 0], [5, large + 2, 0], [1, 0, large]])
    result = mc.count(mc.Permanent(matrix), method=method, workers=1)
    assert (result.status, result.count) == ("exact", str((large * (large + 2) + 15) * large))


@pytest.mark.parametrize(
    "template",
    [
        "{0},3\n3,{1}\n",
        ',a,b,Total\r\nx,"{0:,}",3,{2}\r\ny,3,{1},{3}\r\n',
        "%%MatrixMarket matrix array integer symmetric\n2 2\n{0}\n3\n{1}\n",
        "%%MatrixMarket matrix coordinate integer symmetric\n2 2 3\n1 1 {0}\n2 1 3\n2 2 {1}\n",
    ],
)
def test_files_keep_long_integer_entries(template, tmp_path):
    first, second = 10**20 + 1, 10**20 + 7
    (tmp_path / "matrix").write_text(template.format(first, second, first + 3, second + 3))
    result = mc.count(mc.Permanent(read_matrix(tmp_path / "matrix")), workers=1)
    assert result.count == str(first * second + 9)


def test_permanent_of_large_floats_does_not_claim_every_digit():
    assert mc.count(mc.Permanent([[2.0**60]])).count == "1.152921505e+18"


def test_long_integer_entries_change_the_identity():
    first, second = (list(mc.Permanent([[2**60 + offset]]).identity()) for offset in (0, 1))
    assert first[4:] != second[4:]
