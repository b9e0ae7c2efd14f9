"""Determinants of sparse matrices: exact by modular arithmetic, or bounded rigorously in floating point."""

import math
from dataclasses import dataclass

import numpy as np
lazy from scipy.sparse import coo_array, diags_array, eye_array
lazy from scipy.sparse.csgraph import reverse_cuthill_mckee
lazy from scipy.sparse.linalg import splu

from montecount.core.exact_number import UNIT_ROUNDOFF
from montecount.core.job import Steps
from montecount.jit.decorators import kernel
from montecount.numerics.arrays import Floats, Indices, Longs, invert_permutation, to_signed
from montecount.numerics.modular import PRIME_BATCH_SIZE, PRIME_BITS, combine_residues, get_primes

_UPDATE_COST = 5e-10  # Seconds for one entry of a row operation.
_ROW_COST = 3e-7  # Seconds of overhead per row and prime.
_PRIME_COST = 1e-4  # Seconds of overhead per prime.
_MAX_SHIFT_ATTEMPTS = 3


@dataclass(frozen=True, eq=False)
class BandMatrix:
    """A square integer matrix whose entries lie within `bandwidth` of the diagonal."""

    size: int
    bandwidth: int
    rows: np.ndarray
    columns: np.ndarray
    values: np.ndarray  # Python integers.
    prime_count: int  # Enough for Hadamard's bound on the determinant.

    @classmethod
    def from_entries(cls, size: int, rows: np.ndarray, columns: np.ndarray, values: np.ndarray) -> BandMatrix:
        pattern = coo_array((np.ones(len(rows)), (rows, columns)), shape=(size, size)).tocsr()
        ranks = invert_permutation(reverse_cuthill_mckee(pattern)).astype(np.int64)
        rows, columns = ranks[rows], ranks[columns]
        squared_norms = np.zeros(size, object)
        np.add.at(squared_norms, rows, values * values)
        bit_count = math.fsum(map(math.log2, squared_norms)) / 2 + 2
        return cls(
            size, int(np.abs(rows - columns).max()), rows, columns, values, math.ceil(bit_count / PRIME_BITS)
        )

    @property
    def memory_bytes(self) -> int:
        return 4 * self.size * (3 * self.bandwidth + 1)

    @property
    def cost(self) -> float:
        row_cost = _ROW_COST + _UPDATE_COST * self.bandwidth * (self.bandwidth + 30)
        return self.prime_count * (_PRIME_COST + self.size * row_cost)

    def compute_determinant(self) -> Steps[int]:
        width = 3 * self.bandwidth + 1  # Exchanging rows can double the upper band.
        residues = []
        offsets = self.rows * width + self.columns - self.rows + self.bandwidth
        for index in range(self.prime_count):
            prime = get_primes(index // PRIME_BATCH_SIZE)[index % PRIME_BATCH_SIZE]
            band = np.zeros(self.size * width, np.uint32)
            row_ends = np.zeros(self.size, np.int64)
            band[offsets] = self.values % prime
            np.maximum.at(row_ends, self.rows, self.columns + 1)
            residues.append((_eliminate_modulo(band, row_ends, self.bandwidth, prime), prime))
            yield self.cost / self.prime_count
        return combine_residues(residues)


@kernel
def _eliminate_modulo(band: Indices, row_ends: Longs, bandwidth: int, prime: int) -> int:
    """Return the determinant modulo `prime`. Overwrites `band` and `row_ends` (last columns + 1)."""
    size = len(row_ends)
    stride = 3 * bandwidth
    determinant = 1
    entries = band[bandwidth:]  # Entry (row, column) is at row * stride + column.
    for step in range(size):
        stop = min(size, step + bandwidth + 1)
        pivot_index = step
        while pivot_index < stop and not entries[pivot_index * stride + step]:
            pivot_index += 1
        if pivot_index == stop:
            return 0
        pivot_row = entries[step * stride + step :]
        if pivot_index != step:
            other_row = entries[pivot_index * stride + step :]
            for offset in range(max(row_ends[step], row_ends[pivot_index]) - step):
                pivot_row[offset], other_row[offset] = other_row[offset], pivot_row[offset]
            row_ends[step], row_ends[pivot_index] = row_ends[pivot_index], row_ends[step]
            determinant = prime - determinant
        # The pivot's inverse, by Fermat's little theorem.
        power, exponent, inverse = to_signed(pivot_row[0]), prime - 2, 1
        determinant = determinant * power % prime
        while exponent:
            inverse = inverse * power % prime if exponent & 1 else inverse
            power, exponent = power * power % prime, exponent >> 1
        for row in range(step + 1, stop):
            target = entries[row * stride + step :]
            if target[0]:
                factor = prime - to_signed(target[0]) * inverse % prime
                # Shoup's multiplication needs no division in the loop.
                scaled_factor, modulus = np.uint64(np.uint32((factor << 32) // prime)), np.uint32(prime)
                for offset in range(row_ends[step] - step):
                    quotient = np.uint32(scaled_factor * np.uint64(pivot_row[offset]) >> np.uint64(32))
                    product = np.uint32(np.uint32(factor) * pivot_row[offset] - quotient * modulus)
                    total = np.uint32(min(product, np.uint32(product - modulus)) + target[offset])
                    target[offset] = min(total, np.uint32(total - modulus))
                row_ends[row] = max(row_ends[row], row_ends[step])
    return determinant


def bound_log_determinant(
    size: int, rows: np.ndarray, columns: np.ndarray, values: Floats, value_error: float
) -> tuple[float, float] | None:
    """Return proven bounds on log |det M|, or None if M is too ill-conditioned.

    `values` are M's entries, of magnitude at most about 1, with relative error `value_error`. Let G = M'M.
    If L D L' is within t of G + tI in the 2-norm, its determinant is at least G's; if it is positive definite
    and within t of G - tI, at most G's. The distances are bounded as in Higham (2002), theorem 9.3.
    """
    matrix = coo_array((values, (rows, columns)), shape=(size, size)).tocsc()
    gram = (matrix.T @ matrix).tocsc()
    ones = np.ones(size)
    roundoff = 2 * value_error + UNIT_ROUNDOFF * (np.diff(matrix.indptr).max() + 2)
    gram_error = roundoff * float((abs(matrix).T @ (abs(matrix) @ ones)).max())
    shift = 100 * gram_error
    bounds: list[float] = []
    for _ in range(_MAX_SHIFT_ATTEMPTS + 1):
        sign = -1 if bounds else 1
        try:
            factors = splu((gram + sign * shift * eye_array(size)).tocsc(), "MMD_AT_PLUS_A", 0.0,
                           options={"SymmetricMode": True, "Equil": False})  # fmt: skip
        except RuntimeError:
            return None
        lower, upper = factors.L, factors.U
        pivots = upper.diagonal()
        if not (pivots > 0).all() or (factors.perm_r != factors.perm_c).any():
            return None
        # L D L' = L U + L (D L' - U). The difference from G is symmetric, so row sums bound its 2-norm.
        asymmetry = abs(diags_array(pivots) @ lower.T - upper) @ ones
        term_counts = np.bincount(lower.indices, minlength=size) + 4
        row_errors = abs(lower) @ asymmetry + UNIT_ROUNDOFF * term_counts * (abs(lower) @ (abs(upper) @ ones))
        error = 1.1 * (gram_error + float(row_errors.max()))  # The margin covers second-order terms.
        if not error <= shift:
            shift = 2 * error
            continue
        log_pivots = np.log(pivots)
        bounds.append(
            (math.fsum(log_pivots) + sign * 4 * UNIT_ROUNDOFF * float(np.abs(log_pivots).sum())) / 2
        )
        if len(bounds) == 2:
            return bounds[1], bounds[0]
        shift = 2 * error
    return None
