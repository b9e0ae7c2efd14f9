"""Clause builders that the generators share."""

import itertools

import montecount as mc


def sample_clause(rng, variables, length):
    return [variable * rng.choice((1, -1)) for variable in rng.sample(variables, length)]


def sample_clauses(rng, variables, clause_count, length=3):
    return [sample_clause(rng, variables, length) for _ in range(clause_count)]


def make_unit_clauses(literals):
    return [[literal] for literal in literals]


def make_exactly_one_clauses(variables):
    return [list(variables), *([-first, -second] for first, second in itertools.combinations(variables, 2))]


def make_parity_clauses(literals):
    """Return the clauses that hold when an even number of `literals` is true."""
    return [
        [sign * literal for sign, literal in zip(signs, literals, strict=True)]
        for signs in itertools.product((1, -1), repeat=len(literals))
        if signs.count(-1) % 2
    ]


def make_and_clauses(output, literals):
    return [[output, *(-literal for literal in literals)], *([-output, literal] for literal in literals)]


def shuffle_formula(rng, clauses, variable_count, weights=None):
    """Return a CNF with permuted clauses and variables, and random polarities."""
    images = [0, *sample_clause(rng, range(1, variable_count + 1), variable_count)]

    def map_literal(literal):
        return images[literal] if literal > 0 else -images[-literal]

    shuffled_clauses = [list(map(map_literal, clause)) for clause in rng.sample(clauses, len(clauses))]
    mapped_weights = {map_literal(literal): weight for literal, weight in (weights or {}).items()}
    return mc.CNF(shuffled_clauses, variable_count, mapped_weights)
