"""Exact counts by brute force, independent of the product's logic, and seeded test formulas."""

import itertools
import math
import random
from fractions import Fraction

import numpy as np

from montecount import CNF
from montecount.core.job import Job
from montecount.runtime.processes import run_to_completion
from montecount.structures.formula import EXISTENTIAL, SUPPORT, Formula


def count_by_brute_force(clauses, variables, weights=None, show=None, xors=()):
    """Return the count by evaluating all assignments. The parameters are those of `CNF`."""
    assignments = (np.arange(1 << variables)[:, None] >> np.arange(variables) & 1).astype(bool)

    def count_true_literals(literals):
        return sum(
            (assignments[:, abs(literal) - 1] == (literal > 0) for literal in literals),
            np.zeros(len(assignments), int),
        )

    for clause in clauses:
        assignments = assignments[count_true_literals(clause) > 0]
    for xor in xors:
        assignments = assignments[count_true_literals(xor) % 2 == 1]
    projection = list(range(1, variables + 1) if show is None else show)
    distinct = {tuple(row) for row in assignments[:, [variable - 1 for variable in projection]].tolist()}
    if not weights:
        return len(distinct)
    literals = (
        [variable if value else -variable for variable, value in zip(projection, row, strict=True)]
        for row in distinct
    )
    return sum(math.prod(weights.get(literal, 1) for literal in model) for model in literals)


def count_formula_by_brute_force(formula):
    return count_by_brute_force(
        formula.list_clauses(),
        formula.variable_count,
        formula.weights,
        np.flatnonzero(formula.variable_kinds),
    )


def generate_k_sat(rng, variable_count, clause_count, k=3):
    return [
        [variable * rng.choice((1, -1)) for variable in rng.sample(range(1, variable_count + 1), k)]
        for _ in range(clause_count)
    ]


def generate_circuit_clauses(rng, input_count, gate_count):
    """Return clauses that define one variable for each of `gate_count` random gates."""
    clauses = []
    for output in range(input_count + 1, input_count + gate_count + 1):
        a, b, c = generate_k_sat(rng, output - 1, 1)[0]
        clauses += rng.choice(
            [
                [[-output, a], [-output, b], [output, -a, -b]],
                [[output, a], [output, b], [output, c], [-output, -a, -b, -c]],
                [[-output, a, b], [-output, -a, -b], [output, -a, b], [output, a, -b]],
                [[-a, -b, output], [-a, b, -output], [a, -c, output], [a, c, -output]],
                [[-output, a], [output, -a]],
            ]
        )
    return clauses


def encode_exactly_one(variables):
    return [list(variables), *([-a, -b] for a, b in itertools.combinations(variables, 2))]


def encode_permutations(size):
    """Return clauses whose models are the permutation matrices of order `size`."""
    cells = np.arange(1, size * size + 1).reshape(size, size)
    return [clause for line in [*cells.tolist(), *cells.T.tolist()] for clause in encode_exactly_one(line)]


def generate_mixed_case(seed, max_variable_count=14):
    """Return keywords for `CNF` and `count_by_brute_force`, with gates, XORs, weights and a projection."""
    rng = random.Random(seed)
    variable_count = rng.randint(5, max_variable_count)
    input_count = rng.randint(3, variable_count)
    clauses = generate_circuit_clauses(rng, input_count, variable_count - input_count)
    for k in (1, 2, 3, 4):
        clauses += generate_k_sat(
            rng, variable_count, rng.randint(0, input_count * (k - 1) // 2 + (seed % 5 == 0)), k
        )
    if rng.random() < 0.3:
        clauses += encode_exactly_one(rng.sample(range(1, variable_count + 1), 4))
    xors = [
        generate_k_sat(rng, variable_count, 1, rng.randint(2, 5))[0] for _ in range(rng.choice([0, 0, 1, 3]))
    ]
    show = (
        sorted(rng.sample(range(1, variable_count + 1), rng.randint(1, variable_count))) if seed & 1 else None
    )
    weights = {}
    for variable in show or range(1, variable_count + 1) if seed & 2 else ():
        if rng.random() < 0.6:
            weights |= {sign * variable: Fraction(rng.randint(1, 30), 10) for sign in (1, -1)}
    return {"clauses": clauses, "variables": variable_count, "weights": weights, "show": show, "xors": xors}


def build_formula(clauses, variable_count, weights=None, show=None):
    variable_kinds = [
        SUPPORT if show is None or variable in show else EXISTENTIAL
        for variable in range(1, variable_count + 1)
    ]
    return Formula.from_clauses(clauses, np.array([EXISTENTIAL, *variable_kinds], np.uint8), weights or {})


def build_compact_form(case):
    return CNF(**case).compact_form


def run_steps(steps):
    """Exhaust the generator `steps`, and return its result."""
    return run_to_completion(Job(lambda: steps))[0]
