"""Seeded spin models encoded as weighted CNF, with exact partition functions.

The sizes keep the counts within the range of a float.
"""

import itertools
import math

import numpy as np

from generators.clauses import make_exactly_one_clauses, shuffle_formula
from generators.registry import register_generator

FAMILY = "spin models"
CRITICAL_COUPLING = math.log(1 + math.sqrt(2)) / 2  # Of the Ising model on the square lattice.


def list_lattice_edges(shape):
    """Return the bonds of a lattice that is periodic along every axis but the first."""
    sites = np.arange(math.prod(shape)).reshape(shape)
    pairs = [(sites[:-1], sites[1:])]
    pairs += [(sites, np.roll(sites, 1, axis)) for axis in range(1, len(shape))]
    return [edge for a, b in pairs for edge in zip(a.ravel().tolist(), b.ravel().tolist(), strict=True)]


def list_torus_edges(side):
    return list_lattice_edges((side, side)) + [(column, side * (side - 1) + column) for column in range(side)]


def compute_torus_log_partition(side, coupling):
    """Return log Z of the Ising torus with bond weights 1 and exp(-2 coupling), after Kaufman (1949)."""
    angles = np.pi * np.arange(2 * side) / side
    gammas = np.arccosh(np.maximum(1, math.cosh(2 * coupling) / math.tanh(2 * coupling) - np.cos(angles)))
    gammas[0] = 2 * coupling + math.log(math.tanh(coupling))  # It is negative above the critical temperature.
    half_exponents = side * gammas / 2
    log_scale = half_exponents[1::2].sum()
    total = sum(
        np.prod(2 * function(half_exponents[parity::2]) / np.exp(half_exponents[1::2]))
        for function in (np.cosh, np.sinh)
        for parity in (0, 1)
    )
    return (
        log_scale + math.log(total / 2) + side**2 * (math.log(2 * math.sinh(2 * coupling)) / 2 - 2 * coupling)
    )


def compute_log_partition(site_weights, bond_tables):
    """Return log Z by a transfer matrix that adds one site at a time, in the order of their indices.

    `site_weights` has a row for each site, and `bond_tables` a symmetric matrix for each pair of sites.
    """
    neighbors = [[] for _ in site_weights]
    for (a, b), table in bond_tables.items():
        neighbors[a].append((b, table))
        neighbors[b].append((a, table))
    frontier, weights, log_scale = [], np.ones(()), 0.0
    for site, state_weights in enumerate(site_weights):
        frontier.append(site)
        weights = weights[..., None] * state_weights
        for neighbor, table in neighbors[site]:
            if neighbor < site:
                weights *= table.reshape(
                    [len(table) if other in (site, neighbor) else 1 for other in frontier]
                )
        finished = [other for other in frontier if all(neighbor <= site for neighbor, _ in neighbors[other])]
        weights = np.array(weights.sum(axis=tuple(map(frontier.index, finished))))
        frontier = [other for other in frontier if other not in finished]
        log_scale += math.log(weights.max())
        weights /= weights.max()
    return log_scale


def encode_model(rng, site_weights, bond_weights, encoding="xor"):
    """Return a shuffled CNF in which a bond has its weight in `bond_weights` if its ends differ, else 1.

    The encodings are "xor" and "and" for two states, and "one-hot" for any number. With "and", a bond has one
    gate for each way in which its ends can differ.
    """
    variables, clauses, weights = itertools.count(1), [], {}
    states = []  # By site, the literal of each state.
    for state_weights in site_weights:
        if encoding == "one-hot":
            literals = [next(variables) for _ in state_weights]
            clauses += make_exactly_one_clauses(literals)
            weights |= {-literal: 1.0 for literal in literals}
        else:
            literals = [spin := next(variables), -spin]
        weights |= dict(zip(literals, map(float, state_weights), strict=True))
        states.append(literals)
    for (first, second), weight in bond_weights.items():
        pairs = list(zip(states[first], states[second], strict=True))
        outputs = [next(variables) for _ in range(2 if encoding == "and" else 1)]
        if encoding == "and":
            for output, (a, b) in zip(outputs, pairs, strict=True):
                clauses += [[-output, a], [-output, -b], [output, -a, b]]
        else:
            clauses += [clause for a, b in pairs for clause in ([-a, -b, -outputs[0]], [-a, b, outputs[0]])]
        for output in outputs:
            weights |= {output: weight, -output: 1.0}
    return shuffle_formula(rng, clauses, next(variables) - 1, weights)


def make_lattice_model(rng, shape, sample_coupling, sample_field=float, state_count=2, encoding="xor"):
    """Return the CNF and the count of a lattice. A bond whose ends differ has the weight exp(-2 coupling)."""
    site_weights = np.exp([[sample_field() for _ in range(state_count)] for _ in range(math.prod(shape))])
    bond_weights = {edge: math.exp(-2 * sample_coupling()) for edge in list_lattice_edges(shape)}
    tables = {edge: np.where(np.eye(state_count), 1.0, weight) for edge, weight in bond_weights.items()}
    count = math.exp(compute_log_partition(site_weights, tables))
    return encode_model(rng, site_weights, bond_weights, encoding), count


@register_generator(FAMILY)
def generate_ising_torus(rng, side=None, encoding=None):
    """A ferromagnet near or below its critical temperature, with two symmetric modes."""
    side, coupling = side or rng.randint(13, 20), CRITICAL_COUPLING * rng.uniform(0.85, 1.3)
    bond_weights = dict.fromkeys(list_torus_edges(side), math.exp(-2 * coupling))
    problem = encode_model(rng, np.ones((side**2, 2)), bond_weights, encoding or rng.choice(["xor", "and"]))
    return problem, math.exp(compute_torus_log_partition(side, coupling))


@register_generator(FAMILY)
def generate_random_field_ising(rng):
    """A low-temperature ferromagnet whose weak fields give its two modes unequal weights."""
    coupling = CRITICAL_COUPLING * rng.uniform(1, 1.3)
    return make_lattice_model(rng, (rng.randint(16, 20), 16), lambda: coupling, lambda: rng.gauss(0, 0.08))


@register_generator(FAMILY)
def generate_spin_glass(rng):
    """An Edwards-Anderson model with Gaussian couplings or couplings of one magnitude."""
    scale = rng.uniform(0.5, 1.0)
    sample_coupling = rng.choice([lambda: rng.gauss(0, scale), lambda: rng.choice((-scale, scale))])
    return make_lattice_model(rng, (rng.randint(16, 18), 16), sample_coupling)


@register_generator(FAMILY)
def generate_cubic_ising(rng):
    coupling = rng.uniform(0.18, 0.3)  # The critical coupling of the cubic lattice is 0.2217.
    return make_lattice_model(rng, (rng.randint(8, 14), 4, 4), lambda: coupling)


@register_generator(FAMILY)
def generate_potts(rng):
    """A ferromagnet with three or four states near its critical temperature."""
    state_count, width = rng.choice([(3, 10), (4, 8)])
    coupling = math.log(1 + math.sqrt(state_count)) / 2 * rng.uniform(0.9, 1.15)
    shape = (rng.randint(10, 14), width)
    return make_lattice_model(rng, shape, lambda: coupling, state_count=state_count, encoding="one-hot")
