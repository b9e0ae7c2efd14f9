"""Seeded formulas whose mass lies partly in modes that samplers miss, with reference counts."""

import itertools
import math
from fractions import Fraction

import numpy as np
from pysat.solvers import Solver
from scipy.special import logsumexp

from generators.clauses import (
    make_and_clauses,
    make_parity_clauses,
    sample_clause,
    sample_clauses,
    shuffle_formula,
)
from generators.registry import register_generator

FAMILY = "multimodal CNF"
BLOCK_SIZE = 22  # Variables. A block is counted by brute force.


def make_blocks(rng, variables, density):
    """Return satisfiable 3-SAT formulas on disjoint random blocks of `variables`, and their model count."""
    clauses, count = [], 1
    variables = rng.sample(variables, len(variables))
    for block in itertools.batched(variables, BLOCK_SIZE, strict=False):
        points = []
        while not len(points):
            points = np.arange(1 << len(block), dtype=np.int32)
            block_clauses = sample_clauses(rng, range(1, len(block) + 1), int(density * len(block)))
            for clause in block_clauses:
                mask = sum(1 << (abs(literal) - 1) for literal in clause)
                falsifying_bits = sum(1 << (-literal - 1) for literal in clause if literal < 0)
                points = points[points & mask != falsifying_bits]
        clauses += [
            [block[abs(literal) - 1] * (1 if literal > 0 else -1) for literal in clause]
            for clause in block_clauses
        ]
        count *= len(points)
    return clauses, count


def compute_hit_probability(size, marked_count, arity):
    """Return the probability that `arity` of `size` variables include an odd number of the marked ones."""
    scope_count = sum(
        math.comb(marked_count, hit_count) * math.comb(size - marked_count, arity - hit_count)
        for hit_count in range(1, arity + 1, 2)
    )
    return scope_count / math.comb(size, arity)


@register_generator(FAMILY, tolerance=0.01)
def generate_soft_parity(rng, noise=0.0):
    """Weighted parities of a planted assignment, of which a fraction `noise` is wrong.

    Assignments within three flips of it are summed, and the others are replaced by their expectation.
    """
    size, arity = rng.randint(55, 75), rng.choice([3, 5, 5])
    feature_count = int(size * rng.uniform(3.5, 4.5))
    is_wrong = np.array([rng.random() < noise for _ in range(feature_count)])
    log_background = math.inf
    log_weight = 0.2
    while log_background > log_weight * (~is_wrong).sum() - rng.uniform(4, 8):
        log_weight += 0.01
        log_background = size * math.log(2) + feature_count * math.log((1 + math.exp(log_weight)) / 2)
    scopes = [rng.sample(range(1, size + 1), arity) for _ in range(feature_count)]
    clauses, weights = [], {}
    for index, scope in enumerate(scopes):  # The planted assignment is all false, before shuffling.
        feature = size + 1 + index
        clauses += make_parity_clauses([*scope, feature if is_wrong[index] else -feature])
        weights |= {feature: math.exp(log_weight), -feature: 1}
    masks = [
        sum(1 << index for index, scope in enumerate(scopes) if variable in scope)
        for variable in range(1, size + 1)
    ]
    wrong_mask = sum(1 << int(index) for index in np.flatnonzero(is_wrong))
    log_terms = []
    for distance in range(4):
        for flipped in itertools.combinations(masks, distance):
            violated = wrong_mask
            for mask in flipped:
                violated ^= mask
            log_terms.append(log_weight * (feature_count - violated.bit_count()))
    for distance in range(4, size + 1):
        hit_probability = compute_hit_probability(size, distance, arity)
        right_mean = (1 - hit_probability) * math.exp(log_weight) + hit_probability
        wrong_mean = hit_probability * math.exp(log_weight) + 1 - hit_probability
        log_mean = (~is_wrong).sum() * math.log(right_mean) + is_wrong.sum() * math.log(wrong_mean)
        log_terms.append(math.log(math.comb(size, distance)) + log_mean)
    return shuffle_formula(rng, clauses, size + feature_count, weights), math.exp(logsumexp(log_terms))


@register_generator(FAMILY, tolerance=0.01)
def generate_noisy_soft_parity(rng):
    return generate_soft_parity(rng, noise=0.03)


@register_generator(FAMILY, tolerance=0.02)
def generate_planted_cube(rng):
    """Random 7-SAT in which each clause has a few literals on a cube's variables, not all false in the cube.

    Fewer true literals are likelier, which hides the cube's signs. Outside it, clauses are taken to be
    independent, and from two flips on their number is replaced by its expectation.
    """
    size, cube_size, overlap = rng.randint(250, 400), rng.randint(35, 55), rng.choice([3, 4])
    ratio = rng.uniform(0.6, 0.9)
    true_count_weights = [
        math.comb(overlap, true_count) * ratio**true_count for true_count in range(1, overlap + 1)
    ]
    # The log probability that the other variables satisfy a clause that the cube's variables do not.
    log_survival = math.log1p(-(2.0 ** (overlap - 7)))

    def compute_log_far_mass(clause_count):
        log_terms = []
        for flip_count in range(2, cube_size + 1):
            scope_counts = [
                math.perm(flip_count, k) * math.perm(cube_size - flip_count, overlap - k)
                for k in range(1, overlap + 1)
            ]
            exposure = (
                np.dot(true_count_weights, scope_counts)
                / sum(true_count_weights)
                / math.perm(cube_size, overlap)
            )
            log_mean = clause_count * math.log1p(exposure * math.expm1(log_survival))
            log_terms.append(math.log(math.comb(cube_size, flip_count)) + log_mean)
        return logsumexp(log_terms)

    log_far_mass = -rng.uniform(4, 7)
    clause_count = next(
        count for count in itertools.count(1000, 20) if compute_log_far_mass(count) < log_far_mass
    )
    clauses, exposed_counts = [], np.zeros(cube_size + 1)
    for true_count in rng.choices(range(1, overlap + 1), true_count_weights, k=clause_count):
        scope = rng.sample(range(1, cube_size + 1), overlap)
        exposed_counts[scope[0]] += true_count == 1
        free_literals = sample_clause(rng, range(cube_size + 1, size + 1), 7 - overlap)
        clauses.append([*scope[:true_count], *(-variable for variable in scope[true_count:]), *free_literals])
    log_mass = logsumexp([0, *exposed_counts[1:] * log_survival, compute_log_far_mass(clause_count)])
    return shuffle_formula(rng, clauses, size), Fraction(math.exp(log_mass)) * 2 ** (size - cube_size)


@register_generator(FAMILY)
def generate_guarded_modes(rng):
    """A few patterns of some key variables each replace a tight formula by a distinct loose one."""
    variables = list(range(1, BLOCK_SIZE * rng.randint(5, 8) + 1))
    tight, tight_count = make_blocks(rng, variables, 3.2)
    modes = [make_blocks(rng, variables, rng.uniform(2.0, 2.1)) for _ in range(rng.randint(1, 3))]
    key_size = max(8, round(math.log2(max(count for _, count in modes) / tight_count)) + rng.randint(-2, 1))
    keys = range(len(variables) + 1, len(variables) + key_size + 1)
    guards = list(range(keys.stop, keys.stop + len(modes)))
    clauses = [[*clause, *guards] for clause in tight]
    for guard, pattern, (loose, _) in zip(
        guards, rng.sample(range(1 << key_size), len(modes)), modes, strict=True
    ):
        clauses += make_and_clauses(
            guard, [key if pattern >> bit & 1 else -key for bit, key in enumerate(keys)]
        )
        clauses += [[*clause, -guard] for clause in loose]
    count = (2**key_size - len(modes)) * tight_count + sum(count for _, count in modes)
    return shuffle_formula(rng, clauses, guards[-1]), count


@register_generator(FAMILY)
def generate_weighted_models(rng):
    """Several isolated models of a loose formula carry a weight that makes them a large part of its count."""
    variables = list(range(1, BLOCK_SIZE * rng.randint(4, 7) + 1))
    clauses, count = make_blocks(rng, variables, 2.5)
    weights, total = {}, count
    model_count = rng.randint(1, 6)
    with Solver(bootstrap_with=[*clauses, *([variable, -variable] for variable in variables)]) as solver:
        for indicator in range(len(variables) + 1, len(variables) + model_count + 1):
            solver.set_phases([variable * rng.choice((1, -1)) for variable in variables])
            solver.solve()
            clauses += make_and_clauses(indicator, model := solver.get_model())
            solver.add_clause([-literal for literal in model])
            weights |= {indicator: int(count * rng.uniform(0.1, 1)), -indicator: 1}
            total += weights[indicator] - 1
    return shuffle_formula(rng, clauses, len(variables) + model_count, weights), total


@register_generator(FAMILY)
def generate_isolated_models(rng):
    """Overconstrained 5-SAT with a few planted models, in half the cases times a loose formula."""
    size = rng.randint(40, 50)
    planted = [
        {variable * rng.choice((1, -1)) for variable in range(1, size + 1)} for _ in range(rng.randint(2, 20))
    ]
    clauses = []
    while len(clauses) < 40 * size:
        clause = sample_clause(rng, range(1, size + 1), 5)
        if all(not model.isdisjoint(clause) for model in planted):
            clauses.append(clause)
    with Solver(bootstrap_with=clauses) as solver:
        count = sum(1 for _ in solver.enum_models())
    if rng.random() < 0.5:
        return shuffle_formula(rng, clauses, size), count
    loose, loose_count = make_blocks(rng, list(range(size + 1, size + 3 * BLOCK_SIZE + 1)), 2.0)
    links = [[*clause, *rng.choice(loose)] for clause in rng.sample(clauses, 20)]  # They are implied.
    return shuffle_formula(rng, clauses + loose + links, size + 3 * BLOCK_SIZE), count * loose_count
