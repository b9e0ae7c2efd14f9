"""Max-cut against brute force and known optima."""

import networkx as nx
import numpy as np
import pytest
import scipy.sparse
from support.optimization import (
    RUN_OPTIONS,
    brute_force_max_cut,
    make_weighted_graph,
)

import montecount as mc
from montecount.optimization.maxcut.graph import Reduction


@pytest.mark.parametrize("seed", range(20))
def test_small_cut_matches_brute_force(seed):
    graph = make_weighted_graph(
        13, 10 + 3 * seed, seed, (-3, -1, 1, 2, 5) if seed % 2 else (0.25, -0.5, 1.75, 9, -40, 300)
    )
    result = mc.optimize(mc.MaxCut(graph), **RUN_OPTIONS)
    assert (result.best, result.proven) == (brute_force_max_cut(graph), True)
    assert nx.cut_size(graph, result.solution, weight="weight") == result.best


def test_low_degree_elimination_shifts_cut_weights_by_constant(monkeypatch):
    monkeypatch.setattr(f"{Reduction.__module__}._MAX_CONTRACTION_DEGREE", 0)
    graph = mc.MaxCut(make_weighted_graph(30, 70, 1))._graph
    reduction = Reduction.from_graph(graph)
    assert 0 < reduction.core.vertex_count < 30
    cuts = np.random.default_rng(1).random((50, reduction.core.vertex_count)) < 0.5
    assert (
        len(
            {
                graph.compute_cut_weight(reduction.extend_cut(cut)) - reduction.core.compute_cut_weight(cut)
                for cut in cuts
            }
        )
        == 1
    )


def test_annealing_finds_optimum_of_disjoint_union():
    components = [make_weighted_graph(12, 45, seed) for seed in range(12)]
    graph, expected = nx.disjoint_union_all(components), sum(map(brute_force_max_cut, components))
    result = mc.optimize(mc.MaxCut(graph), target=expected, **RUN_OPTIONS)
    assert (result.best, result.proven, result.method) == (expected, False, "anneal")
    assert nx.cut_size(graph, result.solution, weight="weight") == expected


def test_cutting_every_edge_proves_optimality():
    result = mc.optimize(mc.MaxCut(nx.grid_2d_graph(12, 12, periodic=True)), seed=1, workers=2)
    assert (result.best, result.status, len(result.solution)) == (288, "optimal", 72)


def test_graph_input_types():
    graph = make_weighted_graph(10, 25, 3)
    for matrix in (nx.to_scipy_sparse_array(graph), scipy.sparse.coo_matrix(nx.to_numpy_array(graph))):
        assert mc.optimize(mc.MaxCut(matrix)).best == brute_force_max_cut(graph)
    assert mc.optimize(mc.MaxCut(nx.petersen_graph())).best == 12
    assert mc.optimize(mc.MaxCut(nx.Graph([(0, 1, {"weight": 9})]), weight=None)).best == 1
    assert [mc.optimize(mc.MaxCut(nx.empty_graph(size))).best for size in (0, 3)] == [0, 0]
