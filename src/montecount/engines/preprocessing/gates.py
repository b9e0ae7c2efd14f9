"""Gate detection. A gate's output leaves the support, and an existential one may become defined."""

from collections import defaultdict
from dataclasses import replace

import numpy as np

from montecount.engines.preprocessing.xors import find_xors
from montecount.structures.formula import DEFINED, EXISTENTIAL, SUPPORT, Formula

Gate = tuple[int, list[int]]  # An output variable, and the inputs that define it.


def mark_gate_outputs(formula: Formula) -> Formula:
    """Choose inputs from the support until gates define the rest. Keep the better of two orders."""
    gates = _find_gates(formula.list_clauses())
    has_gate = np.zeros(len(formula.variable_kinds), bool)
    has_gate[[output for output, _ in gates]] = True
    support = formula.support
    orders = [np.lexsort((key, has_gate[support])) for key in (support, -formula.degrees[support])]
    closures = (_select_support(gates, support[order].tolist(), len(has_gate)) for order in orders)
    best_kinds = min(closures, key=lambda kinds: kinds.count(SUPPORT))
    return replace(
        formula,
        variable_kinds=np.maximum(
            np.array(best_kinds, np.uint8), np.minimum(formula.variable_kinds, DEFINED)
        ),
    )


def _find_gates(clauses: list[list[int]]) -> list[Gate]:
    """Return the AND, OR, XOR and if-then-else gates that `clauses` encode."""
    binary_neighbors: dict[int, set[int]] = defaultdict(set)
    for clause in clauses:
        if len(clause) == 2:
            binary_neighbors[clause[0]].add(clause[1])
            binary_neighbors[clause[1]].add(clause[0])
    gates = []
    for clause in clauses:
        for output in clause if len(clause) > 2 else ():
            excluded = binary_neighbors.get(-output, ())
            if len(excluded) + 1 >= len(clause) and all(
                -other in excluded for other in clause if other != output
            ):
                gates.append((abs(output), [abs(other) for other in clause if other != output]))
    for variables, _ in find_xors(clauses):
        gates += [(output, [other for other in variables if other != output]) for output in variables]
    return gates + _find_if_then_else_gates([clause for clause in clauses if len(clause) == 3])


def _find_if_then_else_gates(ternary_clauses: list[list[int]]) -> list[Gate]:
    """Return gates whose output equals one input under a condition, and another under its negation."""
    clause_set = set(map(frozenset, ternary_clauses))
    conditional_equivalences: dict[tuple[int, int], int] = {}
    for a, b, c in ternary_clauses:
        for condition, x, y in ((a, b, c), (b, a, c), (c, a, b)):
            if x > 0 and frozenset((condition, -x, -y)) in clause_set:
                conditional_equivalences[condition, abs(x)], conditional_equivalences[condition, abs(y)] = (
                    abs(y),
                    abs(x),
                )
    return [
        (output, [condition, source, conditional_equivalences[-condition, output]])
        for (condition, output), source in conditional_equivalences.items()
        if condition > 0 and (-condition, output) in conditional_equivalences
    ]


def _select_support(gates: list[Gate], candidates: list[int], variable_count: int) -> list[int]:
    """Return the variable kinds after adding to the support each candidate that is not yet defined."""
    variable_kinds = [EXISTENTIAL] * variable_count
    unknown_input_counts = [len(inputs) for _, inputs in gates]
    fanouts: list[list[int]] = [[] for _ in variable_kinds]
    for gate_index, (_, inputs) in enumerate(gates):
        for variable in inputs:
            fanouts[variable].append(gate_index)
    for candidate in candidates:
        if variable_kinds[candidate] == EXISTENTIAL:
            variable_kinds[candidate] = SUPPORT
            stack = [candidate]
            while stack:
                for gate_index in fanouts[stack.pop()]:
                    unknown_input_counts[gate_index] -= 1
                    if (
                        not unknown_input_counts[gate_index]
                        and variable_kinds[output := gates[gate_index][0]] == EXISTENTIAL
                    ):
                        variable_kinds[output] = DEFINED
                        stack.append(output)
    return variable_kinds
