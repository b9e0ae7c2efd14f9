"""Problems of every class, with counts from closed forms, dynamic programming or Ganak."""

import itertools
import math
from fractions import Fraction

import networkx as nx
import numpy as np
from peers import run_peer
from scipy.special import gammaincc

import montecount as mc
from generators.clauses import (
    make_and_clauses,
    make_exactly_one_clauses,
    make_parity_clauses,
    make_unit_clauses,
    sample_clause,
    sample_clauses,
    shuffle_formula,
)
from generators.registry import register_generator

GANAK_TIMEOUT_SECONDS = 600


def count_with_ganak(clauses, variable_count, weights=None, show=None):
    weight_pairs = list((weights or {}).items())
    count, _ = run_peer(
        "ganak",
        GANAK_TIMEOUT_SECONDS,
        clauses=clauses,
        variables=variable_count,
        weights=weight_pairs,
        show=show,
    )
    assert count is not None, "Ganak returned no count"
    return count


def sample_3sat(rng):
    """Return the clauses and the variable count of a random 3-SAT formula below the threshold."""
    size = rng.randint(70, 85)
    return sample_clauses(rng, range(1, size + 1), int(size * rng.uniform(3.4, 3.9))), size


@register_generator("CNF")
def generate_random_3sat(rng):
    clauses, size = sample_3sat(rng)
    return mc.CNF(clauses, size), count_with_ganak(clauses, size)


@register_generator("CNF")
def generate_weighted(rng):
    clauses, size = sample_3sat(rng)
    literals = [sign * variable for variable in range(1, size + 1) for sign in (1, -1)]
    weights = {literal: round(rng.uniform(0.05, 1), 2) for literal in literals}
    return mc.CNF(clauses, size, weights), count_with_ganak(clauses, size, weights)


@register_generator("CNF")
def generate_projected(rng):
    clauses, size = sample_3sat(rng)
    show = sorted(rng.sample(range(1, size + 1), size // 2))
    return mc.CNF(clauses, size, show=show), count_with_ganak(clauses, size, show=show)


@register_generator("CNF")
def generate_permutations(rng):
    size = rng.randint(13, 19)
    cells = np.arange(1, size * size + 1).reshape(size, size)
    groups = [*cells.tolist(), *cells.T.tolist()]
    clauses = [clause for group in groups for clause in make_exactly_one_clauses(group)]
    return shuffle_formula(rng, clauses, size * size), math.factorial(size)


@register_generator("CNF")
def generate_circuit(rng):
    input_count, size = 30, 110
    clauses = []
    for output in range(input_count + 1, size + 1):
        left, right = sample_clause(rng, range(max(1, output - 45), output), 2)
        if rng.random() < 0.3:  # An XOR gate, or else an AND gate.
            clauses += [[-output, left, right], [-output, -left, -right]]
            clauses += [[output, -left, right], [output, left, -right]]
        else:
            clauses += [[-output, left], [-output, right], [output, -left, -right]]
    clauses += sample_clauses(rng, range(60, size + 1), 12)
    return mc.CNF(clauses, size), count_with_ganak(clauses, size)


@register_generator("misleading CNF")
def generate_isolated_cube(rng):
    """Misleads annealing: a formula's models, and about as many in a cube that no gradient leads to."""
    clauses, size = sample_3sat(rng)
    count = count_with_ganak(clauses, size)
    cube_length = min(size, size - int(math.log2(count + 1)) + rng.randint(-1, 1))
    cube = sample_clause(rng, range(1, size + 1), cube_length)
    guard = size + 1  # It is true exactly in the cube.
    total = count + 2 ** (size - cube_length) - count_with_ganak(clauses + make_unit_clauses(cube), size)
    guarded_clauses = [[*clause, guard] for clause in clauses]
    return shuffle_formula(rng, guarded_clauses + make_and_clauses(guard, cube), guard), total


@register_generator("misleading CNF")
def generate_two_modes(rng):
    """Misleads a learned twisting function: the parity of a few variables selects one of two formulas."""
    size = rng.randint(62, 74)
    first, second = (sample_clauses(rng, range(1, size + 1), int(3.4 * size)) for _ in range(2))
    selector = size + 1
    bits = list(range(size + 2, size + 6))
    shared = make_parity_clauses([selector, *bits])
    shared += [[bit, *sample_clause(rng, range(1, size + 1), 4)] for bit in bits]
    clauses = [[*clause, selector] for clause in first] + [[*clause, -selector] for clause in second] + shared
    count = sum(
        count_with_ganak([*branch, *shared, [literal]], size + 5)
        for branch, literal in ((first, -selector), (second, selector))
    )
    return shuffle_formula(rng, clauses, size + 5), count


@register_generator("misleading CNF")
def generate_redundant_mode(rng):
    """Misleads a beam: one mode appears tightly constrained, but most of its clauses are redundant."""
    size = rng.randint(62, 74)
    loose = sample_clauses(rng, range(1, size + 1), int(3.3 * size))
    count = count_with_ganak(loose, size)
    fixed = rng.sample(range(1, size + 1), min(size, size - int(math.log2(count + 1))))
    tight = [[*rng.sample(fixed, 2), rng.choice(fixed)] for _ in range(4 * size)]
    tight += [[first, -second] for first, second in itertools.pairwise([*fixed, fixed[0]])]
    selector = size + 1
    clauses = [[*clause, selector] for clause in loose] + [[*clause, -selector] for clause in tight]
    return shuffle_formula(rng, clauses, selector), count + 2 ** (size - len(fixed))


@register_generator("misleading CNF")
def generate_weighted_cube(rng):
    """Misleads hashing, the oracle and mini-buckets: a few models carry half of the weight."""
    clauses, size = sample_3sat(rng)
    cube = sample_clause(rng, range(1, size + 1), 9)
    count = count_with_ganak(clauses, size)
    cube_count = count_with_ganak(clauses + make_unit_clauses(cube), size)
    weight = count // max(cube_count, 1) + 1
    indicator = size + 1
    clauses += make_and_clauses(indicator, cube)
    problem = shuffle_formula(rng, clauses, indicator, {indicator: weight, -indicator: 1})
    return problem, count + (weight - 1) * cube_count


@register_generator("DNF")
def generate_dnf(rng):
    """Groups of terms on disjoint blocks of variables, which are false independently."""
    block_size = 12
    terms, weights = [], {}
    false_probability = Fraction(1)
    points = (np.arange(1 << block_size)[:, None] >> np.arange(block_size) & 1).astype(bool)
    for offset in range(0, block_size * rng.randint(20, 40), block_size):
        probabilities = np.array([round(rng.uniform(0.01, 0.3), 2) for _ in range(block_size)])
        block_terms = [rng.sample(range(block_size), rng.randint(2, 5)) for _ in range(8)]
        models = points[np.any([points[:, term].all(axis=1) for term in block_terms], axis=0)]
        false_probability *= 1 - Fraction(
            np.where(models, probabilities, 1 - probabilities).prod(axis=1).sum()
        )
        terms += [[offset + index + 1 for index in term] for term in block_terms]
        weights |= dict(enumerate(probabilities.tolist(), offset + 1))
    return mc.DNF(terms, weights=weights), 1 - false_probability


def shuffle_graph(rng, graph):
    shuffled = nx.Graph()
    shuffled.add_nodes_from(rng.sample(list(graph), len(graph)))
    shuffled.add_edges_from(rng.sample(list(graph.edges), graph.number_of_edges()))
    return shuffled


def compute_banded_permanent(matrix, bandwidth):
    """Return the permanent by dynamic programming over the rows, with the used columns as the state."""
    size = len(matrix)
    weights = {0: 1.0}
    for row in range(size):
        next_weights = {}
        for used_mask, weight in weights.items():
            for column in range(max(0, row - bandwidth), min(size, row + bandwidth + 1)):
                next_mask = used_mask | 1 << column
                is_feasible = row < bandwidth or next_mask >> (row - bandwidth) & 1
                if next_mask != used_mask and is_feasible:
                    next_weights[next_mask] = next_weights.get(next_mask, 0) + weight * matrix[row, column]
        weights = next_weights
    return weights[(1 << size) - 1]


@register_generator("permanent")
def generate_banded_permanent(rng):
    """A band matrix with shuffled rows and columns."""
    size, bandwidth = rng.randint(30, 60), rng.randint(3, 6)
    indices = range(size)
    matrix = np.array(
        [[rng.uniform(0.1, 2) * (abs(row - column) <= bandwidth) for column in indices] for row in indices]
    )
    shuffled = matrix[rng.sample(indices, size)][:, rng.sample(indices, size)]
    return mc.Permanent(shuffled), compute_banded_permanent(matrix, bandwidth)


@register_generator("permanent")
def generate_derangements(rng):
    size = rng.randint(30, 90)
    return mc.Permanent(1 - np.eye(size)), sum((-1) ** k * math.perm(size, size - k) for k in range(size + 1))


@register_generator("matchings")
def generate_cocktail_party(rng):
    pair_count = rng.randint(16, 40)
    count = sum(
        (-1) ** k * math.comb(pair_count, k) * math.prod(range(1, 2 * (pair_count - k), 2))
        for k in range(pair_count + 1)
    )
    return mc.PerfectMatchings(shuffle_graph(rng, nx.complete_multipartite_graph(*[2] * pair_count))), count


@register_generator("independent sets")
def generate_independent_sets(rng):
    vertex_count = rng.randint(50, 65)
    graph = nx.gnp_random_graph(vertex_count, rng.uniform(0.12, 0.3), seed=rng)
    clauses = [[-first - 1, -second - 1] for first, second in graph.edges]
    return mc.IndependentSets(graph), count_with_ganak(clauses, vertex_count)


def count_surjections(domain_size, image_size):
    return sum(
        (-1) ** k * math.comb(image_size, k) * (image_size - k) ** domain_size for k in range(image_size + 1)
    )


@register_generator("colorings")
def generate_bipartite_colorings(rng):
    left_size, right_size, color_count = rng.randint(8, 14), rng.randint(8, 14), rng.randint(5, 8)
    count = sum(
        math.comb(color_count, k) * count_surjections(left_size, k) * (color_count - k) ** right_size
        for k in range(color_count + 1)
    )
    graph = shuffle_graph(rng, nx.complete_bipartite_graph(left_size, right_size))
    return mc.Colorings(graph, color_count), count


@register_generator("colorings")
def generate_sparse_colorings(rng):
    """A sparse random graph, counted by variable elimination in minimum-degree order."""
    vertex_count = rng.randint(36, 48)
    graph = nx.gnm_random_graph(vertex_count, int(1.8 * vertex_count), seed=rng)
    color_count = rng.randint(3, 5)
    factors = [(1 - np.eye(color_count), list(edge)) for edge in graph.edges]
    factors += [(np.ones(color_count), [vertex]) for vertex in graph]

    def find_neighbors(vertex):
        return {neighbor for _, scope in factors if vertex in scope for neighbor in scope} - {vertex}

    while remaining := {vertex for _, scope in factors for vertex in scope}:
        vertex = min(remaining, key=lambda candidate: len(find_neighbors(candidate)))
        neighbors = list(find_neighbors(vertex))
        bucket = [(table, scope) for table, scope in factors if vertex in scope]
        factors = [(table, scope) for table, scope in factors if vertex not in scope]
        factors.append((np.einsum(*itertools.chain(*bucket), neighbors), neighbors))
    return mc.Colorings(graph, color_count), math.prod(float(table) for table, _ in factors)


@register_generator("cliques")
def generate_multipartite_cliques(rng):
    partition_sizes = [rng.randint(1, 9) for _ in range(rng.randint(20, 35))]
    clique_size = rng.randint(7, 14)
    counts = [1] + [0] * clique_size
    for partition_size in partition_sizes:
        counts = [count + partition_size * previous for previous, count in itertools.pairwise([0, *counts])]
    graph = shuffle_graph(rng, nx.complete_multipartite_graph(*partition_sizes))
    return mc.Cliques(graph, clique_size), counts[clique_size]


def count_weighted_forests(vertex_count, absent_weight=1):
    """Return the total weight of a complete graph's forests, where each absent edge has `absent_weight`."""
    counts = [1]
    odds = Fraction(1, absent_weight)
    for n in range(1, vertex_count + 1):
        tree_weights = {k: k ** max(0, k - 2) * odds ** (k - 1) for k in range(1, n + 1)}
        counts.append(
            sum(math.comb(n - 1, k - 1) * weight * counts[n - k] for k, weight in tree_weights.items())
        )
    return int(counts[-1] * absent_weight ** math.comb(vertex_count, 2))


@register_generator("forests")
def generate_complete_forests(rng):
    vertex_count = rng.randint(13, 35)
    return mc.Forests(shuffle_graph(rng, nx.complete_graph(vertex_count))), count_weighted_forests(
        vertex_count
    )


@register_generator("forests")
def generate_sparse_forests(rng):
    """A complete graph with every edge subdivided, so that a forest has many trees."""
    vertex_count = rng.randint(12, 20)
    edges = itertools.combinations(range(vertex_count), 2)
    graph = nx.Graph((endpoint, edge) for edge in edges for endpoint in edge)
    return mc.Forests(shuffle_graph(rng, graph)), count_weighted_forests(vertex_count, absent_weight=3)


@register_generator("paths")
def generate_bipartite_paths(rng):
    left_size, right_size = rng.randint(10, 18), rng.randint(10, 18)
    max_length = rng.choice([None, 11])
    inner_pair_counts = range(min(left_size, right_size) if max_length is None else max_length // 2 + 1)
    count = sum(math.perm(left_size - 1, k) * math.perm(right_size - 1, k) for k in inner_pair_counts)
    graph = shuffle_graph(rng, nx.complete_bipartite_graph(left_size, right_size))
    return mc.Paths(graph, 0, left_size, max_length), count


@register_generator("knapsack")
def generate_knapsack(rng):
    """Small weights, scaled up and perturbed by too little to change the count."""
    sizes = [rng.randint(1, 300) for _ in range(rng.randint(50, 120))]
    capacity = int(sum(sizes) * rng.uniform(0.1, 0.5))
    counts = np.array([1], object)
    for size in sizes:
        counts = np.append(counts, [0] * size) + np.append([0] * size, counts)
    weights = [size * 10**15 + rng.randrange(10**12) for size in sizes]
    return mc.Knapsack(weights, capacity * 10**15 + 10**15 - 1), int(counts[: capacity + 1].sum())


@register_generator("knapsack")
def generate_two_constraints(rng):
    weights = np.array([[rng.randint(1, 12) for _ in range(2)] for _ in range(rng.randint(60, 150))])
    capacities = (weights.sum(axis=0) * rng.uniform(0.15, 0.45)).astype(int)
    counts = np.ones(capacities + 1)
    for first, second in weights:
        counts[first:, second:] += counts[:-first, :-second].copy()
    return mc.Knapsack(weights.T.tolist(), capacities.tolist()), counts[-1, -1]


@register_generator("walks")
def generate_walks(rng):
    """Self-avoiding walks, with counts from the exact enumerations in OEIS A001411 and A001412."""
    step_count, dimension, count = rng.choice(
        [(30, 2, 16741957935348), (39, 2, 113101676587853932), (30, 3, 270569905525454674614)]
    )
    return mc.Walks(step_count, dimension), count


@register_generator("user-defined")
def generate_level_set(rng):
    size = rng.randint(30, 70)
    level = int(size * rng.uniform(0.7, 0.9))
    count = sum(math.comb(size, k) for k in range(level, size + 1))
    return mc.LevelSet(lambda x: x.sum(axis=1), size, level), count


@register_generator("user-defined")
def generate_two_tails(rng):
    """Misleads CE and PME, whose product densities converge to one tail."""
    size = 2 * rng.randint(15, 25)
    level = size // 2 - rng.randint(2, 5)
    count = 2 * sum(math.comb(size, k) for k in range(size // 2 + level, size + 1))
    return mc.LevelSet(lambda x: abs(x.sum(axis=1).astype(int) - size // 2), size, level), count


@register_generator("user-defined")
def generate_exponential_tail(rng):
    size, level = rng.randint(3, 8), rng.uniform(18, 30)
    return mc.RareEvent(lambda x: x.sum(axis=1), mc.Exponential(np.ones(size)), level), gammaincc(size, level)


@register_generator("user-defined")
def generate_ball(rng):
    dimension = rng.randint(3, 8)
    volume = math.pi ** (dimension / 2) / math.gamma(dimension / 2 + 1)
    return mc.Region(lambda x: (x**2).sum(axis=1) <= 1, [-1] * dimension, [1] * dimension), volume
