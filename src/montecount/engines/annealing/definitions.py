"""Find the gates that define one variable among the constraints in which it occurs."""

import functools
import math
import operator
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

MAX_TABLE_ROWS = 4096  # Of a truth table. Operations on integers of this many bits still take constant time.

type Domain = tuple[int, ...]  # Literals of which exactly one is true: (-v, v), or a one-hot group.
type Clauses = dict[int, list[int]]  # By constraint index.


class Gate(NamedTuple):
    """`output` is true if and only if one of `terms` is violated.

    A term is a clause or, if `is_xor`, the only term and a list of literals whose XOR must be true.
    """

    output: int  # A literal, or 0 for a constraint, whose gate must evaluate to false.
    is_xor: bool
    terms: list[list[int]]


class Definition(NamedTuple):
    gate: Gate
    implied: list[int]  # Indices of the constraints that hold whenever the output has the gate's value.


def find_clause_definitions(
    variable: int, clauses: Clauses, groups: Mapping[int, Domain]
) -> list[Definition]:
    """Find AND gates of any arity or, if there is none, small truth tables.

    Parameters
    ----------
    variable
        The output.
    clauses
        The clauses that contain `variable`.
    groups
        By variable, its one-hot group. A definition may assume that each group has one true literal.
    """
    if definitions := list(_find_and_gates(variable, clauses)):
        return definitions
    # Unless the clauses' probabilities to force the variable sum to 1, some assignment leaves it free.
    if _sum_forcing_probabilities(variable, clauses, groups) < 1 - 1e-9:
        return []
    components = _split_components(variable, clauses, groups)
    return [
        definition for component in components if (definition := _find_table(variable, component, groups))
    ]


def _find_and_gates(variable: int, clauses: Clauses) -> Iterator[Definition]:
    binary_indices = {frozenset(clause): index for index, clause in clauses.items() if len(clause) == 2}
    for index, clause in clauses.items():
        if len(clause) <= len(binary_indices) + 1:
            output = variable if variable in clause else -variable
            term = [literal for literal in clause if literal != output]
            implied = [binary_indices.get(frozenset((-output, -literal)), -1) for literal in term]
            if -1 not in implied:
                yield Definition(Gate(output, False, [term]), [index, *implied])


def _sum_forcing_probabilities(variable: int, clauses: Clauses, groups: Mapping[int, Domain]) -> float:
    if not groups:
        return sum(2.0 ** (1 - len(clause)) for clause in clauses.values())

    def get_false_probability(literal: int) -> float:
        domain = groups.get(abs(literal), (-literal, literal))
        return 1 - 1 / len(domain) if literal in domain else 1 / len(domain)

    return sum(
        math.prod(get_false_probability(literal) for literal in clause if abs(literal) != variable)
        for clause in clauses.values()
    )


def _get_domain(literal: int, groups: Mapping[int, Domain]) -> Domain:
    return groups.get(abs(literal)) or (-abs(literal), abs(literal))


def _split_components(variable: int, clauses: Clauses, groups: Mapping[int, Domain]) -> Iterator[Clauses]:
    """Split `clauses` into sets that share only `variable`. A minimal definition lies within one of them."""
    scopes = {
        index: [_get_domain(literal, groups) for literal in clause if abs(literal) != variable]
        for index, clause in clauses.items()
    }
    occurrences = defaultdict(list)
    for index, scope in scopes.items():
        for domain in scope:
            occurrences[domain].append(index)
    while scopes:
        component, stack = {}, [next(iter(scopes))]
        while stack:
            if (index := stack.pop()) in scopes:
                component[index] = clauses[index]
                for domain in scopes.pop(index):
                    stack += occurrences.pop(domain, ())
        if len(component) > 1:
            yield component


def _find_table(variable: int, clauses: Clauses, groups: Mapping[int, Domain]) -> Definition | None:
    """Test by truth table whether `clauses` force `variable` whatever their other variables are."""
    terms = {
        index: [literal for literal in clause if abs(literal) != variable]
        for index, clause in clauses.items()
    }
    scopes = {index: {_get_domain(literal, groups) for literal in term} for index, term in terms.items()}
    domains = sorted(set().union(*scopes.values()))
    if (row_count := math.prod(map(len, domains))) > MAX_TABLE_ROWS:
        return None
    all_rows, false_rows = (1 << row_count) - 1, {}
    for domain, masks in zip(domains, _build_state_masks(tuple(map(len, domains))), strict=True):
        for literal, mask in zip(domain, masks, strict=True):
            false_rows[literal], false_rows[-literal] = all_rows ^ mask, mask
    forced_rows = {
        index: functools.reduce(operator.and_, map(false_rows.__getitem__, term), all_rows)
        for index, term in terms.items()
    }

    def unite_rows(indices: Sequence[int]) -> int:
        return functools.reduce(operator.or_, map(forced_rows.__getitem__, indices), 0)

    core = list(clauses)
    if unite_rows(core) != all_rows:
        return None
    for domain in domains:  # A redundant operand may be the output of a gate that reads `variable`.
        smaller_core = [index for index in core if domain not in scopes[index]]
        if unite_rows(smaller_core) == all_rows:
            core = smaller_core
    sides = {
        output: [index for index in core if output in clauses[index]] for output in (variable, -variable)
    }
    output = min(sides, key=lambda literal: sum(len(terms[index]) for index in sides[literal]))
    true_rows = unite_rows(sides[output])
    implied = [
        index
        for index, clause in clauses.items()
        if not forced_rows[index] & (all_rows ^ true_rows if output in clause else true_rows)
    ]
    return Definition(Gate(output, False, [terms[index] for index in sides[output]]), implied)


@functools.lru_cache(maxsize=256)
def _build_state_masks(domain_sizes: tuple[int, ...]) -> list[list[int]]:
    """For each domain and state, the truth-table rows in which the domain has that state, as a bit mask."""
    all_rows, masks, stride = (1 << math.prod(domain_sizes)) - 1, [], 1
    for size in domain_sizes:
        first_state = all_rows // ((1 << stride * size) - 1) * ((1 << stride) - 1)
        masks.append([first_state << stride * state for state in range(size)])
        stride *= size
    return masks
