"""Bucket elimination (Dechter, 1999).

Variables are numbered by their rank in the elimination order, and a factor's axes follow that order, so the
variable to eliminate is always axis 0.
"""

import contextlib
import math
from dataclasses import dataclass
from decimal import Decimal, localcontext
from fractions import Fraction
from typing import NamedTuple, Protocol

import numpy as np

from montecount.core.exact_number import ROUNDED_CONTEXT, UNIT_ROUNDOFF, ExactNumber
from montecount.core.job import Steps
from montecount.numerics.arrays import invert_permutation
from montecount.structures.formula import EXISTENTIAL, Formula

# Bounds the entropy of the distribution of the count over the partial sums of one step.
_LOG_STATE_COUNT = 25
_MAX_DECIMAL_ENTRIES = 3e6  # Over all factors. Decimals take about 0.2 microseconds an entry.
MIN_LOG = -1e300  # Replaces -inf in a subtrahend, which avoids NaN.
_MIN_LOG_RATIO = -50  # A smaller term of a sum is lost to rounding.
_MIN_SIMD_SIZE = 256  # Entries.
_MIN_FLOAT_WEIGHT, _MAX_FLOAT_WEIGHT = 1e-300, 1e300
# Costs in seconds.
_BUCKET_COST = 3e-5
_CLAUSE_COST = 2e-6
_INT64_ENTRY_COST = 3e-9
_BIG_INTEGER_ENTRY_COST = 4e-8
_BIG_INTEGER_BIT_COST = 2e-11


class Factor(NamedTuple):
    scope: tuple[int, ...]
    values: np.ndarray  # Along each axis: the variable true, then false.


Clause = dict[int, int]  # For each variable, the index at which its literal is false.


class Arithmetic(Protocol):
    """The number representation of factor entries."""

    zero: float
    entry_cost: float  # Seconds per entry of a product.

    def multiply_tables(
        self, variable: int, shape: tuple[int, ...], operands: list[np.ndarray]
    ) -> np.ndarray:
        """Return a new array: the weights of `variable` along axis 0, times `operands`."""

    def add_tables(self, a: np.ndarray, b: np.ndarray) -> np.ndarray: ...


@dataclass
class LogArithmetic:
    """Natural logarithms in floats."""

    log_weights: np.ndarray | dict[int, np.ndarray]
    zero = -math.inf
    entry_cost = 6e-9

    def multiply_tables(
        self, variable: int, shape: tuple[int, ...], operands: list[np.ndarray]
    ) -> np.ndarray:
        weights = _align_weights(self.log_weights[variable], shape)
        return _reduce_operands(np.add, shape, [weights, *operands], np.float64)

    def add_tables(self, a: np.ndarray, b: np.ndarray) -> np.ndarray:
        if a.size < _MIN_SIMD_SIZE:
            return np.logaddexp(a, b)
        # These ufuncs have SIMD loops, which `logaddexp` lacks.
        maximum, log_ratio = np.maximum(a, b), np.minimum(a, b)
        np.subtract(log_ratio, np.maximum(maximum, MIN_LOG), out=log_ratio)
        np.exp(np.maximum(log_ratio, _MIN_LOG_RATIO, out=log_ratio), out=log_ratio)
        return np.add(maximum, np.log1p(log_ratio, out=log_ratio), out=maximum)


@dataclass
class ScaledFloatArithmetic:
    """Floats, scaled by powers of two. An entry that leaves their range raises `FloatingPointError`."""

    weights: dict[int, tuple[Fraction, Fraction]]
    exponent: int = 0  # The count is 2^exponent times the product of its factors.
    zero: float = 0.0
    entry_cost = 4e-9

    def multiply_tables(
        self, variable: int, shape: tuple[int, ...], operands: list[np.ndarray]
    ) -> np.ndarray:
        try:
            weights = np.array([float(weight) for weight in self.weights.get(variable, (1, 1))])
        except OverflowError:
            raise FloatingPointError from None
        if not _MIN_FLOAT_WEIGHT < min(weights) <= max(weights) < _MAX_FLOAT_WEIGHT:
            raise FloatingPointError
        shifts = [math.frexp(operand.max())[1] for operand in operands]
        self.exponent += sum(shifts)
        with np.errstate(all="raise"):
            operands = [np.ldexp(operand, -shift) for operand, shift in zip(operands, shifts, strict=True)]
            return _reduce_operands(
                np.multiply, shape, [_align_weights(weights, shape), *operands], np.float64
            )

    def add_tables(self, a: np.ndarray, b: np.ndarray) -> np.ndarray:
        return a + b


@dataclass
class DecimalArithmetic:
    """Decimals, which are slow but have unlimited range."""

    weights: dict[int, tuple[Fraction, Fraction]]
    zero: float = 0
    entry_cost = 2e-7

    def multiply_tables(
        self, variable: int, shape: tuple[int, ...], operands: list[np.ndarray]
    ) -> np.ndarray:
        weights = np.array(
            [ExactNumber.from_rational(weight).value for weight in self.weights.get(variable, (1, 1))]
        )
        with localcontext(ROUNDED_CONTEXT):
            return _reduce_operands(np.multiply, shape, [_align_weights(weights, shape), *operands], object)

    def add_tables(self, a: np.ndarray, b: np.ndarray) -> np.ndarray:
        with localcontext(ROUNDED_CONTEXT):
            return a + b


@dataclass
class IntegerArithmetic:
    """64-bit integers while they suffice, then Python integers."""

    weights: dict[int, tuple[int, int]]
    zero: float = 0
    entry_cost = _INT64_ENTRY_COST

    def multiply_tables(
        self, variable: int, shape: tuple[int, ...], operands: list[np.ndarray]
    ) -> np.ndarray:
        if variable in self.weights:
            operands = [_align_weights(np.array(self.weights[variable], object), shape), *operands]
        bound = math.prod(max(1, int(np.abs(operand).max())) for operand in operands)
        dtype = np.int64 if bound < 1 << 62 else object
        self.entry_cost = (
            _INT64_ENTRY_COST
            if dtype is np.int64
            else _BIG_INTEGER_ENTRY_COST + _BIG_INTEGER_BIT_COST * bound.bit_length()
        )
        operands = [operand.astype(dtype, copy=False) for operand in operands] or [np.ones((), dtype)]
        return _reduce_operands(np.multiply, shape, operands, dtype)

    def add_tables(self, a: np.ndarray, b: np.ndarray) -> np.ndarray:
        return np.asarray(a + b, a.dtype)


def _align_weights(weights: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    return weights.reshape(2, *[1] * (len(shape) - 1))


def _reduce_operands(
    operation: np.ufunc, shape: tuple[int, ...], operands: list[np.ndarray], dtype: type
) -> np.ndarray:
    """Reduce `operands` by `operation`, smallest first, so only the last makes a pass over the result."""
    *smaller, largest = sorted(operands, key=np.size)
    joint: np.ndarray = np.empty(shape, dtype)
    if not smaller:
        joint[...] = largest
        return joint
    partial = smaller[0]
    for operand in smaller[1:]:
        partial = operation(partial, operand)
    return operation(partial, largest, out=joint)


def assign_clauses_to_buckets(formula: Formula, order: np.ndarray) -> list[list[Clause]]:
    """Return for each rank the clauses whose first variable in `order` has that rank."""
    ranks = [0, *invert_permutation(order).tolist()]
    buckets: list[list[Clause]] = [[] for _ in order]
    for clause in formula.list_clauses():
        falsifying = {ranks[abs(literal)]: int(literal > 0) for literal in clause}
        buckets[min(falsifying)].append(falsifying)
    return buckets


def multiply_factors(
    variable: int, factors: list[Factor], clauses: list[Clause], arithmetic: Arithmetic
) -> Factor:
    """Return the product of the weights of `variable`, `factors` and `clauses`."""
    scope = tuple(sorted({variable}.union(*(factor.scope for factor in factors), *clauses)))
    operands = [
        factor.values.reshape([1 + (member in factor.scope) for member in scope]) for factor in factors
    ]
    values = arithmetic.multiply_tables(variable, (2,) * len(scope), operands)
    for clause in clauses:
        values[tuple(clause.get(member, slice(None)) for member in scope)] = arithmetic.zero
    return Factor(scope, values)


def eliminate_variables(formula: Formula, order: np.ndarray, arithmetic: Arithmetic) -> Steps[list]:
    """Eliminate the variables in `order`, existential ones first, and return the scalar factors."""
    messages: list[list[Factor]] = [[] for _ in order]
    scalars = []
    for variable, clauses in enumerate(assign_clauses_to_buckets(formula, order)):
        scope, values = multiply_factors(variable, messages[variable], clauses, arithmetic)
        yield _BUCKET_COST + _CLAUSE_COST * len(clauses) + arithmetic.entry_cost * values.size
        is_existential = formula.variable_kinds[order[variable] + 1] == EXISTENTIAL
        values = (np.maximum if is_existential else arithmetic.add_tables)(values[:1], values[1:])[0, ...]
        messages[variable] = []
        if scope[1:]:
            messages[scope[1]].append(Factor(scope[1:], values))
        else:
            scalars.append(values.item())
    return scalars


def compute_rounded_count(formula: Formula, order: np.ndarray, entry_count: float) -> Steps[ExactNumber]:
    """Return the count under positive weights, with its error bound. `entry_count` is over all factors."""
    weights = _rank_weights(formula, order)
    # For each variable: converting a weight, multiplying by it, one sum, and multiplying by the message.
    error = 4 * UNIT_ROUNDOFF * formula.variable_count
    with contextlib.suppress(FloatingPointError):
        factors = yield from eliminate_variables(formula, order, floats := ScaledFloatArithmetic(weights))
        scale = ExactNumber.from_scaled(1.0, floats.exponent, error)
        return ExactNumber.from_factors(
            [scale, *(ExactNumber.from_scaled(factor, 0, 0.0) for factor in factors)]
        )
    if entry_count <= _MAX_DECIMAL_ENTRIES:
        factors = yield from eliminate_variables(formula, order, DecimalArithmetic(weights))
        return ExactNumber.from_factors(ExactNumber(Decimal(factor), is_integer=False) for factor in factors)
    log_count = math.fsum(
        (yield from eliminate_variables(formula, order, LogArithmetic(formula.log_weights[order + 1])))
    )
    return ExactNumber.from_log(log_count, bound_log_error(formula, log_count, 4 * formula.variable_count))


def bound_log_error(formula: Formula, log_count: float, operation_count: float) -> float:
    """Bound the error of `log_count`, if each model's weight went through `operation_count` roundings.

    A partial sum is at most exp(`log_upper_bound`), and a significant one at least the count over that.
    """
    log_upper_bound = (
        np.logaddexp.reduce(formula.log_weights[formula.variable_kinds != EXISTENTIAL], axis=1).clip(0).sum()
    )
    return UNIT_ROUNDOFF * operation_count * (float(log_upper_bound) + abs(log_count) + _LOG_STATE_COUNT)


def compute_exact_count(formula: Formula, order: np.ndarray) -> Steps[Fraction]:
    """Return the exact count, computed with each variable's weights scaled to integers."""
    weights = {}
    scale = 1
    for rank, (true_weight, false_weight) in _rank_weights(formula, order).items():
        denominator = math.lcm(true_weight.denominator, false_weight.denominator)
        weights[rank] = int(true_weight * denominator), int(false_weight * denominator)
        scale *= denominator
    return Fraction(
        math.prod((yield from eliminate_variables(formula, order, IntegerArithmetic(weights)))), scale
    )


def _rank_weights(formula: Formula, order: np.ndarray) -> dict[int, tuple[Fraction, Fraction]]:
    return {
        rank: (formula.weights[variable], formula.weights[-variable])
        for rank, variable in enumerate((order + 1).tolist())
        if variable in formula.weights
    }
