"""Instance generators and brute-force references for the optimization tests."""

import itertools
import math
import random

import networkx as nx

from montecount.numerics.arrays import enumerate_binary_points

RUN_OPTIONS = {"seed": 1, "workers": 1, "time": 60}


RECTANGLE_TSPLIB = (
    "DIMENSION: 4\nEDGE_WEIGHT_TYPE: EUC_2D\nNODE_COORD_SECTION\n1 0 0\n2 3 4\n3 0 4\n4 3 0\nEOF\n"
)


def make_weighted_graph(vertex_count, edge_count, seed, weights=(-3, -1, 1, 2, 5)):
    graph, rng = nx.gnm_random_graph(vertex_count, edge_count, seed=seed), random.Random(seed)
    nx.set_edge_attributes(graph, {edge: rng.choice(weights) for edge in graph.edges}, "weight")
    return graph


def brute_force_max_cut(graph):
    points = enumerate_binary_points(len(graph))
    return max(sum(weight * (points[:, a] != points[:, b]) for a, b, weight in graph.edges(data="weight")))


def compute_length(matrix, tour):
    assert sorted(tour) == list(range(len(matrix)))
    return sum(matrix[a][b] for a, b in zip(tour, tour[1:] + tour[:1], strict=True))


def make_random_clauses(rng, variable_count, clause_count, widths=(1, 2, 3)):
    def sample_literal():
        return rng.choice((1, -1)) * rng.randint(1, variable_count)

    return [[sample_literal() for _ in range(rng.choice(widths))] for _ in range(clause_count)]


def compute_cost(literals, soft, weights, hard):
    true_literals = set(literals)
    if all(true_literals.intersection(clause) for clause in hard):
        return sum(
            weight
            for clause, weight in zip(soft, weights, strict=True)
            if not true_literals.intersection(clause)
        )
    return math.inf


def make_small_maxsat(seed, variable_count=9):
    rng = random.Random(seed)
    soft, hard = (
        make_random_clauses(rng, variable_count, 30),
        make_random_clauses(rng, variable_count, seed % 4 * 9, (2, 3)),
    )
    weights = [rng.choice((1, 2, 7, 2**62 if seed % 5 == 0 else 40)) for _ in soft]
    choices = itertools.product(*((variable, -variable) for variable in range(1, variable_count + 1)))
    return soft, weights, hard, min(compute_cost(literals, soft, weights, hard) for literals in choices)


def run_to_completion(steps):
    try:
        while True:
            next(steps)
    except StopIteration as stop:
        return stop.value
