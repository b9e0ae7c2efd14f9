"""The CE/PME comparison on an optimization problem."""

from support.optimization import brute_force_max_cut, make_weighted_graph

import montecount as mc


def test_study_compares_optimizers():
    graph = make_weighted_graph(16, 50, 1)
    table = mc.studies.methods(mc.MaxCut(graph), runs=3, iterations=12, seed=1)
    for method in ("ce", "pme"):
        levels = table.column("level", method=method)
        assert levels[0] < levels[-1] <= table.column("best", method=method)[-1] == brute_force_max_cut(graph)
    assert len(table.plot().axes) == 2
