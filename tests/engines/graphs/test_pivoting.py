"""Exact clique counts by pivoting."""

import math

import networkx as nx
import numpy as np
import pytest
from support.family_methods import list_methods
from support.family_oracles import count_cliques
from support.oracles import run_steps

import montecount as mc
from montecount.core.method import Incomplete, PilotContext


@pytest.mark.parametrize(("missing_edge_count", "size"), [(6, 3), (6, 66), (9, 40)])
def test_pivoting_counts_near_clique_exactly(missing_edge_count, size):
    graph = nx.complete_graph(80)
    graph.remove_edges_from((2 * pair, 2 * pair + 1) for pair in range(missing_edge_count))
    expected_count = sum(
        math.comb(missing_edge_count, j) * 2**j * math.comb(80 - 2 * missing_edge_count, size - j)
        for j in range(min(missing_edge_count, size) + 1)
    )
    for method in list_methods(mc.Cliques(graph, size))[0][-2:]:
        assert (
            run_steps(method.run_pilot(PilotContext(5), np.random.default_rng(0))).count.value
            == expected_count
        ), method.name


def test_pivoting_resumes_across_pilot_runs():
    random_graph = nx.gnp_random_graph(60, 0.5, 1)
    method, pilots = list_methods(mc.Cliques(random_graph, 5))[0][-1], [Incomplete()]
    while isinstance(pilots[-1], Incomplete):
        pilots.append(
            run_steps(
                method.run_pilot(PilotContext(1e-9, pilots[-1].warm_start_state), np.random.default_rng(0))
            )
        )
    assert len(pilots) > 3
    assert pilots[-1].count.value == count_cliques(random_graph, 5)
