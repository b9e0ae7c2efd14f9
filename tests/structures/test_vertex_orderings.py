"""Greedy vertex orderings."""

import random

import networkx as nx
import numpy as np

from montecount.structures.graph import Graph
from montecount.structures.vertex_orderings import compute_frontier_orders, compute_max_cardinality_order


def test_frontier_orders_of_shuffled_grid_have_minimum_width():
    strip = nx.grid_2d_graph(5, 40)
    graph = Graph.from_input(nx.Graph(random.Random(1).sample(list(strip.edges), len(strip.edges))))
    for order in compute_frontier_orders(graph).values():
        names = [graph.names[vertex] for vertex in order]
        assert sorted(names) == sorted(strip)
        assert max(len(nx.node_boundary(strip, names[:prefix_length])) for prefix_length in range(200)) == 5


def test_max_cardinality_order_selects_lowest_vertex_with_most_selected_neighbors():
    graph = nx.gnp_random_graph(30, 0.15, seed=1)
    members = np.array(graph.edges, np.int32).ravel()
    order = compute_max_cardinality_order(members, np.arange(0, len(members) + 1, 2), np.zeros(30)).tolist()
    for rank, vertex in enumerate(order):
        selected = set(order[:rank])
        assert vertex == max(sorted(set(graph) - selected), key=lambda v: len(selected & set(graph[v])))
