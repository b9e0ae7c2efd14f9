"""Numbers of any magnitude that are known without sampling error."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, field
from decimal import MAX_EMAX, MAX_PREC, MIN_EMIN, Context, Decimal
from fractions import Fraction

# Longer integers take seconds just to print, so they are kept in scientific notation.
MAX_DIGITS = 5_000_000

UNIT_ROUNDOFF = 2.0**-53  # The largest relative error of one float operation.
MAX_EXACT_ERROR = 1e-4  # Relative. With a larger one, too few digits are known to call a count exact.

_MAX_ROUNDABLE_EXPONENT = 20  # Decimal. Larger values are not rounded to an integer.
_MAX_ROUNDABLE_ERROR = 0.25  # Absolute. Below it, the nearest integer is the count.
_MAX_QUOTIENT_BITS = 1000  # A quotient between 2^-1000 and 2^1000 is within a float's range.

_UNROUNDED_CONTEXT = Context(prec=MAX_PREC, Emax=MAX_EMAX, Emin=MIN_EMIN)


def create_decimal_context(precision: int) -> Context:
    """Return a decimal context that rounds to `precision` digits and never overflows."""
    return Context(prec=precision, Emax=MAX_EMAX, Emin=MIN_EMIN)


ROUNDED_CONTEXT = create_decimal_context(30)


@dataclass(frozen=True)
class ExactNumber:
    """A `Decimal`, which multiplies and prints millions of digits far faster than an int.

    Attributes
    ----------
    value
        The number.
    is_integer
        Whether `value` is an integer of which every digit is stored.
    error
        A bound on the relative error from float arithmetic. Rounding to 30 digits is negligible.
    """

    value: Decimal
    is_integer: bool
    error: float = field(default=0.0, compare=False)

    @classmethod
    def from_rational(cls, number: int | Fraction) -> ExactNumber:
        """Return `number`, rounded to 30 digits unless it is an integer."""
        if number.denominator == 1:
            return cls(Decimal(number.numerator), is_integer=True)
        return cls(ROUNDED_CONTEXT.divide(number.numerator, number.denominator), is_integer=False)

    @classmethod
    def from_total(cls, total: int | Decimal, factor_count: int) -> ExactNumber:
        """Return `total`, a sum of products of `factor_count` integers or floats converted to decimals."""
        if isinstance(total, int) or not total:
            return cls.from_rational(int(total))
        return cls(total, False, UNIT_ROUNDOFF * factor_count)

    @classmethod
    def from_log(cls, log: float, error: float = 0.0) -> ExactNumber:
        """Return exp(`log`). `error` bounds the absolute error of `log`, beyond its last few bits."""
        if log == -math.inf:
            return ZERO
        return cls(ROUNDED_CONTEXT.exp(Decimal(log)), False, error + 4 * UNIT_ROUNDOFF * (1 + abs(log)))

    @classmethod
    def from_scaled(cls, mantissa: float, exponent: int, error: float) -> ExactNumber:
        """Return `mantissa` times 2^`exponent`, with the relative error bound `error`."""
        value = ROUNDED_CONTEXT.multiply(Decimal(mantissa), ROUNDED_CONTEXT.power(2, exponent))
        return cls(value, False, error) if mantissa else ZERO

    @classmethod
    def from_power_of_two(cls, exponent: int) -> ExactNumber:
        """Return 2^`exponent`."""
        keeps_all_digits = 0 <= exponent * math.log10(2) < MAX_DIGITS
        return cls(
            (_UNROUNDED_CONTEXT if keeps_all_digits else ROUNDED_CONTEXT).power(2, exponent), keeps_all_digits
        )

    @classmethod
    def from_factors(cls, factors: Iterable[ExactNumber]) -> ExactNumber:
        """Multiply `factors` pairwise, which avoids quadratic time for long integers."""
        level = [*factors, ONE]
        while len(level) > 1:
            level = [a * b for a, b in zip(level[::2], [*level[1::2], ONE], strict=False)]
        return level[0]

    def __mul__(self, other: ExactNumber) -> ExactNumber:
        if not (self and other):
            return ZERO
        keeps_all_digits = (
            self.is_integer
            and other.is_integer
            and self.value.adjusted() + other.value.adjusted() < MAX_DIGITS
        )
        value = (_UNROUNDED_CONTEXT if keeps_all_digits else ROUNDED_CONTEXT).multiply(
            self.value, other.value
        )
        return ExactNumber(value, keeps_all_digits, self.error + other.error + self.error * other.error)

    def count_correct_digits(self, limit: int) -> int:
        """Return the most significant digits, up to `limit`, to which the value is correctly rounded."""
        margin = ROUNDED_CONTEXT.multiply(self.value, Decimal(self.error))
        low, high = ROUNDED_CONTEXT.subtract(self.value, margin), ROUNDED_CONTEXT.add(self.value, margin)
        for digit_count in range(limit, 1, -1):
            context = create_decimal_context(digit_count)
            if context.plus(low) == context.plus(high):
                return digit_count
        return 1

    def round_to_integer(self) -> int | None:
        """Return the integer that the value approximates, or None if `error` does not determine it."""
        is_determined = (
            self.value.adjusted() < _MAX_ROUNDABLE_EXPONENT
            and abs(float(self.value)) * self.error < _MAX_ROUNDABLE_ERROR
        )
        return round(self.value) if is_determined else None

    def __bool__(self) -> bool:
        return bool(self.value)

    @property
    def log(self) -> float:
        """The natural logarithm of the absolute value."""
        return float(ROUNDED_CONTEXT.ln(ROUNDED_CONTEXT.abs(self.value)))


ZERO, ONE = ExactNumber.from_rational(0), ExactNumber.from_rational(1)


def compute_rational_log(number: int | Fraction) -> float:
    """Return the natural logarithm of abs(`number`), even outside a float's range."""
    numerator, denominator = abs(number.numerator), number.denominator
    shift = numerator.bit_length() - denominator.bit_length()
    if abs(shift) < _MAX_QUOTIENT_BITS:  # Dividing first avoids cancellation between two large logarithms.
        return math.log(numerator / denominator) if number else -math.inf
    return math.log((numerator << max(0, -shift)) / (denominator << max(0, shift))) + shift * math.log(2)
