"""Validation of the problem families' arguments."""

import networkx as nx
import pytest

import montecount as mc


@pytest.mark.parametrize(
    ("create_problem", "message"),
    [
        (lambda: mc.Permanent([[1, 2]]), "square"),
        (lambda: mc.Permanent([[1, 2], [-1, 0]]), "row 2, column 1"),
        (lambda: mc.Permanent([[1, 2], [1]]), "equal length"),
        (lambda: mc.Paths(nx.path_graph(3), 0, 7), "no vertex 7"),
        (lambda: mc.Forests(nx.DiGraph([(1, 2)])), "directed"),
        (lambda: mc.Knapsack([[1, 2], [3, 4]], 5), "a capacity a row"),
        (lambda: mc.DNF([[1]], weights={1: 2, -1: 2}), "probability"),
        (lambda: mc.Walks(-1), "steps"),
    ],
)
def test_invalid_argument_error_names_the_cause(create_problem, message):
    with pytest.raises(mc.InputError, match=message):
        create_problem()
