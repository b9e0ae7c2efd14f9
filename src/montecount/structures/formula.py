"""The array representation of a CNF formula that all engines share."""

import itertools
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import cached_property

import numpy as np

from montecount.core.exact_number import compute_rational_log
from montecount.numerics.arrays import (
    Bytes,
    FloatRows,
    Floats,
    Ints,
    Longs,
    compute_offsets,
    expand_row_indices,
    group_by_key,
)

# Variable kinds. In every model, the values of the support determine the defined variables.
EXISTENTIAL, DEFINED, SUPPORT = 0, 1, 2

_MAX_XOR_LENGTH = 4  # Literals. An XOR of length n takes 2^(n - 1) clauses.


@dataclass(frozen=True, eq=False)
class Formula:
    """A CNF formula with literal weights and a projection.

    Its count is the total weight of the assignments to its non-existential variables that extend to models.
    Variables are numbered from 1, and entry 0 of an array indexed by variable is unused.
    """

    literals: Ints
    clause_offsets: Longs
    variable_kinds: Bytes
    weights: dict[int, Fraction]  # Has both literals of a variable, or neither if both are 1.
    labels: Ints | None = None  # Each variable's number before simplification, if it is needed.
    # XORs over labels that preprocessing dropped because each only defines one variable.
    dropped_xors: Sequence[Sequence[int]] = ()

    @classmethod
    def from_clauses(
        cls, clauses: Sequence[Collection[int]], variable_kinds: Bytes, weights: dict[int, Fraction]
    ) -> Formula:
        return cls(*flatten_clauses(clauses), variable_kinds, weights)

    @property
    def variable_count(self) -> int:
        return len(self.variable_kinds) - 1

    @property
    def literal_count(self) -> int:
        """The total length of the clauses."""
        return len(self.literals)

    @property
    def clause_lengths(self) -> Longs:
        return np.diff(self.clause_offsets)

    @property
    def is_projected(self) -> bool:
        return bool((self.variable_kinds[1:] == EXISTENTIAL).any())

    @property
    def has_negative_weights(self) -> bool:
        return any(weight < 0 for weight in self.weights.values())

    @property
    def support(self) -> Longs:
        return np.flatnonzero(self.variable_kinds[1:] == SUPPORT) + 1

    @property
    def sample_columns(self) -> Longs:
        """The zero-based variables in a particle's row: not existential, nor from `split_long_clauses`."""
        return np.flatnonzero(self.variable_kinds[1 : None if self.labels is None else len(self.labels)])

    @cached_property
    def degrees(self) -> Longs:
        """The number of occurrences of each variable."""
        return np.bincount(np.abs(self.literals), minlength=len(self.variable_kinds))

    def build_occurrence_index(self) -> tuple[Longs, Ints]:
        """Return `(offsets, clauses)`: literal index i occurs in `clauses[offsets[i] : offsets[i + 1]]`.

        It is not cached: it is as large as the formula, and most callers discard or convert it.
        """
        literal_clauses = expand_row_indices(self.clause_offsets)
        return group_by_key(encode_literals(self.literals), literal_clauses, 2 * len(self.variable_kinds))

    def list_clauses(self) -> list[list[int]]:
        literals = self.literals.tolist()
        return [literals[start:end] for start, end in itertools.pairwise(self.clause_offsets.tolist())]

    def evaluate_clauses(self, assignments: np.ndarray) -> np.ndarray:
        """Return a matrix whose entry (i, j) is True if `assignments[i]` satisfies clause j."""
        is_true = (assignments.T != 0)[np.abs(self.literals) - 1] == (self.literals > 0)[:, None]
        cumulative_counts = np.zeros((self.literal_count + 1, len(assignments)), np.int32)
        np.cumsum(is_true, axis=0, out=cumulative_counts[1:])
        return (cumulative_counts[self.clause_offsets[1:]] > cumulative_counts[self.clause_offsets[:-1]]).T

    @cached_property
    def log_weights(self) -> FloatRows:
        """For each variable, the log weights of its positive and its negative literal."""
        log_weights = np.zeros((len(self.variable_kinds), 2))
        for literal, weight in self.weights.items():
            log_weights[abs(literal), int(literal < 0)] = compute_rational_log(weight)
        return log_weights

    @cached_property
    def log_priors(self) -> FloatRows:
        """`log_weights`, normalized so that the two literals of each variable sum to 1."""
        return self.log_weights - np.logaddexp.reduce(self.log_weights, axis=1, keepdims=True)

    def compute_literal_biases(self, probabilities: Floats) -> FloatRows:
        """Return the log-ratios of `probabilities` to the priors; zero for variables past its end."""
        biases = np.zeros_like(self.log_priors)
        size = len(probabilities)
        biases[:size] = np.log([probabilities, 1 - probabilities]).T - self.log_priors[:size]
        return biases

    @property
    def log_upper_bound(self) -> float:
        """The log of an upper bound on the count, which ignores the clauses."""
        log_sums = np.logaddexp.reduce(self.log_weights, axis=1)
        return float(
            np.where(self.variable_kinds == SUPPORT, log_sums, self.log_weights.max(axis=1))[1:].sum()
        )

    @cached_property
    def exactly_one_mask(self) -> np.ndarray:
        """Flags the clauses in which binary clauses appear to allow only one true literal."""
        literal_indices, start_offsets = encode_literals(self.literals), self.clause_offsets[:-1]
        stride = 2 * len(self.variable_kinds)
        binary_offsets = start_offsets[self.clause_lengths == 2]
        left, right = literal_indices[binary_offsets] ^ 1, literal_indices[binary_offsets + 1] ^ 1
        excluded_pairs = np.append(left * stride + right, right * stride + left)
        next_indices = np.arange(1, self.literal_count + 1)
        next_indices[self.clause_offsets[1:] - 1] = start_offsets
        # Only adjacent literals are tested, as a proxy for all pairs.
        is_excluded = np.isin(literal_indices * stride + literal_indices[next_indices], excluded_pairs)
        return np.logical_and.reduceat(is_excluded, start_offsets) & (self.clause_lengths > 2)

    def attach_labels(self) -> Formula:
        """Return a copy whose `labels` record the current variable numbers."""
        return replace(self, labels=np.arange(len(self.variable_kinds), dtype=np.int32))

    def append_clauses(self, clauses: Sequence[Collection[int]]) -> Formula:
        """Return a copy with `clauses` appended."""
        literals, offsets = flatten_clauses(clauses)
        offsets = np.concatenate([self.clause_offsets, offsets[1:] + self.literal_count])
        return replace(self, literals=np.concatenate([self.literals, literals]), clause_offsets=offsets)

    def select_clauses(self, mask: np.ndarray) -> Formula:
        """Return a copy with only the clauses for which `mask` is True."""
        literals = self.literals[mask[expand_row_indices(self.clause_offsets)]]
        return replace(self, literals=literals, clause_offsets=compute_offsets(self.clause_lengths[mask]))

    def split_long_clauses(self, max_length: int) -> Formula:
        """Return a formula with the same count and no clause longer than `max_length`.

        Each auxiliary variable is defined as the OR of the literals that it replaces.
        """
        if not (is_long := self.clause_lengths > max_length).any():
            return self
        variable_kinds = self.variable_kinds.tolist()
        new_clauses = []
        for clause in self.select_clauses(is_long).list_clauses():
            clause.sort(key=abs)
            while len(clause) > max_length:
                chunk = [clause.pop() for _ in range(max_length - 1)]
                new_clauses += [
                    [-len(variable_kinds), *chunk],
                    *([len(variable_kinds), -literal] for literal in chunk),
                ]
                clause.append(len(variable_kinds))
                variable_kinds.append(min(DEFINED, *(variable_kinds[abs(literal)] for literal in chunk)))
            new_clauses.append(clause)
        return replace(
            self.select_clauses(~is_long).append_clauses(new_clauses),
            variable_kinds=np.array(variable_kinds, np.uint8),
        )


def flatten_clauses(clauses: Sequence[Collection[int]]) -> tuple[Ints, Longs]:
    """Return the concatenated literals of `clauses`, and the offset of each clause."""
    offsets = compute_offsets([len(clause) for clause in clauses])
    return np.fromiter(itertools.chain.from_iterable(clauses), np.int32, offsets[-1]), offsets


def encode_literals(literals: np.ndarray) -> Longs:
    """Return the array index of each literal: 2v for v, and 2v + 1 for its negation."""
    return 2 * np.abs(literals).astype(np.int64) + (literals < 0)


def encode_parity(variables: Sequence[int], odd: bool) -> list[list[int]]:
    """Return clauses that require an odd number of true `variables` if `odd`, else an even number."""
    return [
        [sign * variable for sign, variable in zip(signs, variables, strict=True)]
        for signs in itertools.product((1, -1), repeat=len(variables))
        if signs.count(-1) % 2 != odd
    ]


def encode_xor(literals: list[int], variable_kinds: list[int]) -> list[list[int]]:
    """Return clauses that require an odd number of true `literals`, which is modified in place.

    A long XOR is split, and an auxiliary variable for each partial sum is appended to `variable_kinds`.
    """
    clauses = []
    while len(literals) > _MAX_XOR_LENGTH:
        chunk = [literals.pop() for _ in range(_MAX_XOR_LENGTH - 1)]
        literals.append(len(variable_kinds))
        clauses += encode_parity([*chunk, len(variable_kinds)], odd=False)
        variable_kinds.append(min(variable_kinds[abs(literal)] for literal in chunk))
    return clauses + encode_parity(literals, odd=True)
