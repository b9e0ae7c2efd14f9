"""The problems of the files in checkpoints/format-1, which release 0.4.0 wrote.

Each file is a run with seed=1, epsilon=1e-4, exact=False and workers=1, stopped at its first answer.
"""

import itertools
import random

import networkx as nx
import numpy as np

import montecount as mc


def generate_clauses(variable_count, clause_count, width):
    rng = random.Random(1)
    return [
        [variable * rng.choice((1, -1)) for variable in rng.sample(range(1, variable_count + 1), width)]
        for _ in range(clause_count)
    ]


def generate_graph(vertex_count, edge_count):
    pairs = list(itertools.combinations(range(vertex_count), 2))
    return nx.Graph(random.Random(1).sample(pairs, edge_count))


def create_knapsack():
    rng = random.Random(1)
    weights = [rng.randrange(10**11, 10**12) for _ in range(70)]
    return mc.Knapsack(weights, sum(weights) // 3)


def create_ball(radius):
    return mc.Region(lambda points: (points**2).sum(axis=1) <= radius**2, [-1] * 6, [1] * 6)


def sum_rows(points):
    return points.sum(axis=1)


class NormalSum(mc.ScoredProblem):
    distribution, level = mc.Normal([0.0] * 8), 11.0

    def score(self, points):
        return points.sum(axis=1)


PROBLEM_FACTORIES = {
    "CNF": lambda: mc.CNF(generate_clauses(150, 450, 3), 150),
    "DNF": lambda: mc.DNF(generate_clauses(120, 300, 9), 120),
    "Cliques": lambda: mc.Cliques(generate_graph(150, 9500), 12),
    "Colorings": lambda: mc.Colorings(generate_graph(50, 200), 6),
    "Forests": lambda: mc.Forests(generate_graph(40, 300)),
    "IndependentSets": lambda: mc.IndependentSets(generate_graph(150, 600)),
    "Paths": lambda: mc.Paths(generate_graph(40, 200), 0, 1),
    "PerfectMatchings": lambda: mc.PerfectMatchings(generate_graph(60, 500)),
    "Permanent": lambda: mc.Permanent(np.add.outer(np.arange(45) ** 2, np.arange(45) ** 3) % 7),
    "Knapsack": create_knapsack,
    "Walks": lambda: mc.Walks(200),
    "LevelSet": lambda: mc.LevelSet(sum_rows, 60, 52),
    "RareEvent": lambda: mc.RareEvent(sum_rows, mc.Exponential([1.0] * 5), 25),
    "Region": lambda: create_ball(0.75),
    "NormalSum": NormalSum,
}
