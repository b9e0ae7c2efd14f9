"""The estimators of forests."""

from dataclasses import replace

import networkx as nx
import pytest
from support.family_methods import list_methods, tune_estimator
from support.family_oracles import count_forests
from support.statistics import compute_z_score

import montecount as mc
from montecount.engines.graphs import forest_annealing


def tune_forest_estimator(graph, engine):
    return tune_estimator(
        next(method for method in list_methods(mc.Forests(graph))[0] if method.engine == engine)
    )


@pytest.mark.parametrize("engine", ["wilson", "anneal"])
def test_forest_estimators_are_unbiased_and_wrong_root_rate_is_detected(engine):
    graph = nx.wheel_graph(7)
    estimator, expected_count = tune_forest_estimator(graph, engine), count_forests(graph)
    assert abs(compute_z_score(estimator, expected_count, 1000)) < 4
    assert (
        abs(compute_z_score(replace(estimator, root_rate=1.1 * estimator.root_rate), expected_count, 1000))
        > 4
    )


@pytest.mark.parametrize("move_count", [5, 40])
def test_short_annealing_schedule_is_unbiased_across_kernel_calls(move_count, monkeypatch):
    monkeypatch.setattr(forest_annealing, "_MAX_MOVES_PER_CALL", 7)
    graph = nx.wheel_graph(7)
    estimator = replace(tune_forest_estimator(graph, "anneal"), move_count=move_count, sample_count=10)
    assert abs(compute_z_score(estimator, count_forests(graph), 2000)) < 4


def test_annealing_counts_forests_of_many_trees():
    path_count, graph = 150, nx.Graph()
    for path in range(path_count):
        nx.add_path(graph, ["left", (path, 0), (path, 1), "right"])
    expected_count = 7**path_count + path_count * 7 ** (
        path_count - 1
    )  # At most one path connects the terminals.
    estimator = tune_forest_estimator(graph, "anneal")
    assert abs(compute_z_score(estimator, expected_count, 300)) < 4
    assert compute_z_score(replace(estimator, move_count=0), expected_count, 300) < -4
