"""Detection of XOR constraints among the clauses, and their Gaussian elimination."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from montecount.structures.formula import EXISTENTIAL, SUPPORT, Formula, encode_parity

_MAX_XOR_LENGTH = 6  # Variables.
_MAX_XOR_COUNT = 3000
_MAX_SIZE_EXPONENT = 30  # Caps an XOR's length when the size of its encoding is estimated.

Xor = tuple[tuple[int, ...], bool]  # Its variables, and whether an odd number of them are true.


def find_xors(clauses: list[list[int]]) -> dict[Xor, list[int]]:
    """Return each XOR that `clauses` encode, with the indices of its clauses."""
    clauses_by_xor: dict[Xor, list[int]] = defaultdict(list)
    for index, clause in enumerate(clauses):
        if 3 <= len(clause) <= _MAX_XOR_LENGTH:
            negation_count = sum(literal < 0 for literal in clause)
            clauses_by_xor[tuple(sorted(map(abs, clause))), negation_count % 2 == 0].append(index)
    return {
        xor: indices
        for xor, indices in clauses_by_xor.items()
        if len(indices) >= (clause_count := 1 << (len(xor[0]) - 1))
        and len({frozenset(clauses[index]) for index in indices}) == clause_count
    }


def solve_xors(formula: Formula) -> Formula:
    """Add the units and equivalences that the XORs imply, and drop those that define a private variable."""
    xors = find_xors(formula.list_clauses())
    if not 0 < len(xors) <= _MAX_XOR_COUNT:
        return formula
    is_non_xor = np.ones(len(formula.clause_lengths), bool)
    is_non_xor[[*indices for indices in xors.values()]] = False
    remainder = formula.select_clauses(is_non_xor)
    # A private variable has no weight and occurs only in XORs.
    is_private = remainder.degrees == 0
    is_private[[abs(literal) for literal in formula.weights]] = False
    # Bit 0 is the parity. Pivots are the highest bits: private variables first, then existential ones.
    variable_kinds = formula.variable_kinds
    columns = [
        0,
        *sorted(
            {*xor[0] for xor in xors},
            key=lambda variable: (is_private[variable], -int(variable_kinds[variable])),
        ),
    ]
    bits = {variable: 1 << bit_index for bit_index, variable in enumerate(columns)}
    rows = _row_reduce([sum(bits[variable] for variable in variables) + odd for variables, odd in xors])
    reduced_xors = [
        ([columns[bit_index] for bit_index in _iterate_set_bits(row) if bit_index], bool(row & 1))
        for row in rows
    ]

    def is_removable(variables: list[int]) -> bool:
        """Return True if the row only defines its pivot, which occurs nowhere else."""
        if not variables or not is_private[variables[-1]]:
            return False
        return bool(
            variable_kinds[variables[-1]] == EXISTENTIAL or variable_kinds[variables].min() != EXISTENTIAL
        )

    retained_xors = [row for row in reduced_xors if not is_removable(row[0])]
    new_size = sum(2 ** min(len(variables), _MAX_SIZE_EXPONENT) for variables, _ in retained_xors)
    if new_size >= sum(2 ** len(xor[0]) for xor in xors):
        return formula.append_clauses([*encode_parity(*row) for row in reduced_xors if len(row[0]) <= 2])
    variable_kinds = variable_kinds.copy()
    dropped_xors = []
    for variables, odd in reduced_xors:
        if is_removable(variables):
            if formula.labels is not None and variable_kinds[variables[-1]] != EXISTENTIAL:
                first, *other_labels = formula.labels[variables].tolist()
                dropped_xors.append([first if odd else -first, *other_labels])
            if variable_kinds[variables[-1]] == SUPPORT:
                variable_kinds[variables] = SUPPORT
            variable_kinds[variables[-1]] = EXISTENTIAL
    remainder = remainder.append_clauses([*encode_parity(*row) for row in retained_xors])
    return replace(remainder, variable_kinds=variable_kinds, dropped_xors=dropped_xors)


def _row_reduce(rows: list[int]) -> list[int]:
    """Return the reduced row echelon form of the bit vectors `rows` over GF(2)."""
    by_pivot: dict[int, int] = {}
    for row in rows:
        while row and row.bit_length() in by_pivot:
            row ^= by_pivot[row.bit_length()]
        if row:
            by_pivot[row.bit_length()] = row
    pivot_mask = 0
    for length in sorted(by_pivot):
        for bit_index in _iterate_set_bits(by_pivot[length] & pivot_mask):
            by_pivot[length] ^= by_pivot[bit_index + 1]
        pivot_mask |= 1 << (length - 1)
    return list(by_pivot.values())


def _iterate_set_bits(bits: int) -> Iterator[int]:
    """Yield the indices of the set bits, in ascending order."""
    while bits:
        yield (bits & -bits).bit_length() - 1
        bits &= bits - 1
