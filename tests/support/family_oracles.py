"""Brute-force counts for the graph, walk and knapsack families."""

import itertools
import math

import networkx as nx
import numpy as np


def iterate_subsets(items):
    return itertools.chain.from_iterable(
        itertools.combinations(items, size) for size in range(len(items) + 1)
    )


def count_forests(graph):
    return sum(not edges or nx.is_forest(nx.Graph(edges)) for edges in iterate_subsets(list(graph.edges)))


def count_matchings(graph):
    if not graph:
        return 1
    first = next(iter(graph))
    return sum(count_matchings(graph.subgraph(set(graph) - {first, other}).copy()) for other in graph[first])


def compute_permanent(matrix):
    return sum(
        math.prod(matrix[row][column] for row, column in enumerate(permutation))
        for permutation in itertools.permutations(range(len(matrix)))
    )


def count_cliques(graph, size):
    return sum(len(clique) == size for clique in nx.enumerate_all_cliques(graph))


def count_paths(graph, max_length):
    return sum(1 for _ in nx.all_simple_paths(graph, 0, 1, max_length))


def count_colorings(graph, color_count):
    assignments = itertools.product(range(color_count), repeat=len(graph))
    return sum(all(assignment[a] != assignment[b] for a, b in graph.edges) for assignment in assignments)


def count_walks(step_count, dim, visited=None):
    visited = visited or [(0,) * dim]
    if not step_count:
        return 1
    next_sites = [
        tuple(x + sign * (i == axis) for i, x in enumerate(visited[-1]))
        for axis in range(dim)
        for sign in (1, -1)
    ]
    return sum(
        count_walks(step_count - 1, dim, [*visited, site]) for site in next_sites if site not in visited
    )


def count_knapsack_solutions(weights, capacities):
    points = np.array(list(itertools.product((0, 1), repeat=len(weights[0]))), object)
    return int((points @ np.array(weights, object).T <= np.array(capacities, object)).all(axis=1).sum())
