"""Recover a circuit from a formula: free inputs, gates in topological order, and residual constraints.

First, gates that nothing reads are removed, from the outputs back. That orients each XOR toward a variable
that occurs nowhere else, which keeps fan-out cones short. The support from preprocessing is only small: on a
spin model it may be a spanning tree of bonds, where one flip changes many spins. What constraints keep from
being removed is then built forward: choose an input, and add every gate whose operands are known.
"""

import itertools
from collections import Counter, OrderedDict, defaultdict
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from montecount.core.job import Steps
from montecount.core.method import MethodAbortedError
from montecount.engines.annealing.definitions import Definition, Domain, Gate, find_clause_definitions
from montecount.engines.preprocessing.xors import find_xors
from montecount.structures.formula import EXISTENTIAL, Formula

# Costs, in seconds of a nominal core.
_INDEXING_COST_PER_LITERAL = 5e-7
_SEARCH_COST_PER_LITERAL = 1e-6
_SEARCH_COST_PER_VARIABLE = 6e-6
# Each variable's search may read its constraints this many times over, so that the total cost is linear.
_MAX_SEARCH_PASSES = 6
_MAX_GROUP_SIZE = 64  # A move costs time in proportion to the size, and all pairs must be checked.


class RecoveredCircuit(NamedTuple):
    """The formula's models are the assignments to `inputs` under which no constraint's gate is true."""

    inputs: list[Domain]
    gates: list[Gate]
    constraints: list[Gate]


def recover_circuit(formula: Formula) -> Steps[RecoveredCircuit]:
    """Choose inputs, and define the other variables by gates.

    Raises
    ------
    MethodAbortedError
        If an existential variable is left as an input: the circuit's count would not be the projected one.
    """
    search, variable_kinds = _GateSearch(formula), formula.variable_kinds.tolist()
    yield _INDEXING_COST_PER_LITERAL * formula.literal_count
    # With a projection the support stays input, or it could take the gates of existential variables.
    fixed_inputs = {*search.groups, *(formula.support.tolist() if formula.is_projected else ())}
    candidates = [variable for variable in range(1, len(variable_kinds)) if variable not in fixed_inputs]
    by_degree = sorted(
        candidates, key=lambda variable: (-len(search.occurrences[variable]), variable in formula.weights)
    )
    outputs = yield from search.remove_outputs(by_degree[::-1])
    removed = {abs(definition.gate.output) for definition in outputs}
    by_degree = [variable for variable in by_degree if variable not in removed]
    by_kind = sorted(by_degree, key=variable_kinds.__getitem__, reverse=True)
    definitions = yield from search.close_forward(by_kind)
    if formula.weights and not formula.is_projected and by_degree != by_kind:
        definitions = max((yield from search.close_forward(by_degree)), definitions, key=len)
    definitions += outputs[::-1]

    defined = {abs(definition.gate.output) for definition in definitions}
    free_variables = [variable for variable in range(1, len(variable_kinds)) if variable not in defined]
    if existential_count := sum(variable_kinds[variable] == EXISTENTIAL for variable in free_variables):
        raise MethodAbortedError(
            f"no gate defines {existential_count} of the variables outside the projection"
        )
    inputs = dict.fromkeys(search.groups.get(variable, (-variable, variable)) for variable in free_variables)
    implied = search.implied.union(*(definition.implied for definition in definitions))
    constraints = [
        Gate(0, index >= search.clause_count, [literals])
        for index, literals in enumerate(search.constraints)
        if index not in implied
    ]
    return RecoveredCircuit(list(inputs), [definition.gate for definition in definitions], constraints)


def _find_groups(formula: Formula, clauses: list[list[int]]) -> tuple[dict[int, Domain], set[int]]:
    """Return disjoint one-hot groups by variable, and the indices of the clauses that state them."""
    groups: dict[int, Domain] = {}
    implied: set[int] = set()
    candidates = np.flatnonzero(
        formula.exactly_one_mask & (formula.clause_lengths <= _MAX_GROUP_SIZE)
    ).tolist()
    binary = np.flatnonzero(formula.clause_lengths == 2).tolist() if candidates else []
    binary_indices = {frozenset(clauses[index]): index for index in binary}
    for index in candidates:
        variables = [abs(literal) for literal in clauses[index]]
        if groups.keys().isdisjoint(variables) and formula.variable_kinds[variables].min() != EXISTENTIAL:
            pairs = itertools.combinations(clauses[index], 2)
            exclusions = [binary_indices.get(frozenset((-a, -b)), -1) for a, b in pairs]
            if -1 not in exclusions:
                groups |= dict.fromkeys(variables, tuple(clauses[index]))
                implied.update([index, *exclusions])
    return groups, implied


class _GateSearch:
    """The formula's constraints: its clauses, followed by the XORs that some of them encode."""

    def __init__(self, formula: Formula) -> None:
        clauses = formula.list_clauses()
        self.groups, self.implied = _find_groups(formula, clauses)
        xors = find_xors(clauses)
        self.implied.update(*xors.values())
        self.clause_count = len(clauses)
        self.constraints = clauses + [[first if odd else -first, *rest] for (first, *rest), odd in xors]
        self.occurrences: list[set[int]] = [set() for _ in formula.variable_kinds]
        for index, literals in enumerate(self.constraints):
            for literal in () if index in self.implied else literals:
                self.occurrences[abs(literal)].add(index)

    def remove_outputs(self, candidates: list[int]) -> Steps[list[Definition]]:
        """Remove variables that occur in nothing but their definitions, and return those, outputs first."""
        outputs, ranks = [], {variable: rank for rank, variable in enumerate(candidates)}
        read_budgets = {variable: _MAX_SEARCH_PASSES * len(self.occurrences[variable]) for variable in ranks}
        while candidates:
            # A variable whose reader is removed waits for the next layer, so that it takes no sibling's XOR.
            neighbors: set[int] = set()
            for variable in candidates:
                indices = self.occurrences[variable]
                if variable in neighbors or not self._may_be_one_gate(indices) or read_budgets[variable] < 0:
                    continue
                read_budgets[variable] -= len(indices)
                definition = yield from self._find_definition(variable, indices)
                if definition and len(definition.implied) == len(indices):
                    outputs.append(definition)
                    for index in definition.implied:
                        for neighbor in map(abs, self.constraints[index]):
                            self.occurrences[neighbor].remove(index)
                            neighbors.add(neighbor)
            candidates = sorted(
                (neighbor for neighbor in neighbors if neighbor in ranks), key=ranks.__getitem__
            )
        return outputs

    def close_forward(self, candidates: list[int]) -> Steps[list[Definition]]:
        """Make each of `candidates` an input unless earlier ones define it, and return the definitions."""
        unknown, definitions = set(candidates), []
        unknown_counts = Counter(index for variable in candidates for index in self.occurrences[variable])
        yield _INDEXING_COST_PER_LITERAL * unknown_counts.total()
        ready: dict[int, list[int]] = defaultdict(list)  # By variable: constraints with no other unknown one.
        pending = OrderedDict[int, None]()  # A queue of the variables with new ready constraints.

        def add_ready(index: int) -> None:
            (variable,) = unknown.intersection(map(abs, self.constraints[index]))
            ready[variable].append(index)
            pending[variable] = None

        def mark_known(variable: int) -> None:
            unknown.remove(variable)
            for index in self.occurrences[variable]:
                unknown_counts[index] -= 1
                if unknown_counts[index] == 1:
                    add_ready(index)

        def define_variable(variable: int) -> Steps[None]:
            if definition := (yield from self._find_definition(variable, ready[variable])):
                definitions.append(definition)
                mark_known(variable)

        for index in [index for index, count in unknown_counts.items() if count == 1]:
            add_ready(index)
        read_budgets = {
            variable: _MAX_SEARCH_PASSES * len(self.occurrences[variable]) for variable in unknown
        }
        for candidate in candidates:
            while pending:
                variable, _ = pending.popitem(last=False)
                read_budgets[variable] -= len(ready[variable])
                if read_budgets[variable] >= 0:
                    yield from define_variable(variable)
            if candidate in unknown and read_budgets[candidate] < 0:
                yield from define_variable(candidate)
            if candidate in unknown:
                mark_known(candidate)
        return definitions

    def _may_be_one_gate(self, indices: set[int]) -> bool:
        return len(indices) == 1 or max(indices, default=self.clause_count) < self.clause_count

    def _find_definition(self, variable: int, indices: Iterable[int]) -> Steps[Definition | None]:
        """Return a definition of `variable` among the constraints `indices`: an XOR, or the most clauses."""
        clauses = {}
        for index in sorted(indices, reverse=True):
            literals = self.constraints[index]
            if index >= self.clause_count:
                yield _SEARCH_COST_PER_VARIABLE
                output = variable if variable in literals else -variable
                return Definition(
                    Gate(output, True, [[literal for literal in literals if literal != output]]), [index]
                )
            clauses[index] = literals
        yield _SEARCH_COST_PER_VARIABLE + _SEARCH_COST_PER_LITERAL * sum(map(len, clauses.values()))
        definitions = find_clause_definitions(variable, clauses, self.groups)
        return max(definitions, key=lambda definition: len(definition.implied), default=None)
