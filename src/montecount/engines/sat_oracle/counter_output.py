"""Parsing of an external counter's output. Inexact or invalid output raises `MethodAbortedError`."""

import math
import re
from collections.abc import Iterable
from decimal import Decimal

from montecount.core.exact_number import MAX_EXACT_ERROR, ROUNDED_CONTEXT, UNIT_ROUNDOFF, ZERO, ExactNumber
from montecount.core.method import MethodAbortedError
from montecount.structures.formula import Formula

_DECIMAL = r"\d+\.?\d*(?:e[-+]?\d{1,9})?"
_FLAGS = re.ASCII | re.IGNORECASE
_COUNT_LINE = re.compile(
    rf"(arb|single|double|quadruple) (int|float|prec-sci|frac) ({_DECIMAL})(?:/(\d+))?", _FLAGS
)
_MIN_WEIGHT, _MAX_WEIGHT = 1e-280, 1e280  # Safely within a double's range.
_LOG_TOLERANCE = 1e-5  # Relative. Counters may print the logarithm to six digits.
# By precision: the unit roundoff, and the decimal exponent beyond which floats may have left their range.
# The precision of an `arb` float is not stated, so it is assumed to be a double's.
_PRECISIONS = {
    "single": (2.0**-24, 25),
    "double": (UNIT_ROUNDOFF, 280),
    "quadruple": (2.0**-64, 4900),  # Often the 80-bit long double.
    "arb": (UNIT_ROUNDOFF, math.inf),
}


def check_weights(formula: Formula) -> None:
    """Reject weights that a counter cannot read as floats, or whose cancellation leaves no error bound."""
    if not all(_MIN_WEIGHT < weight < _MAX_WEIGHT for weight in formula.weights.values()):
        raise MethodAbortedError("a weight is negative or outside a float's range")


def convert_float_count(
    value: Decimal, precision: str, variable_count: int, error: float = 0.0
) -> ExactNumber:
    """Return a weighted count that was computed in `precision`, and then changed by the relative `error`."""
    unit_roundoff, max_exponent = _PRECISIONS[precision]
    if not (value.is_finite() and value > 0 and abs(value.adjusted()) < max_exponent):
        raise MethodAbortedError(f"the count {value:.3g} is outside a float's range")
    # Each variable adds a conversion, a sum and two products to a model's weight, maybe in logarithms.
    error += 4 * unit_roundoff * variable_count * (1 + math.log(10) * abs(value.adjusted()))
    if error > MAX_EXACT_ERROR:
        raise MethodAbortedError(f"the count may have a relative error of {error:.1g}")
    return ExactNumber(value, False, error)


def parse_count(lines: Iterable[str], task: str, variable_count: int) -> ExactNumber:
    """Return the exact count in `lines`, which are in the competition's format, for a formula of `task`."""
    fields = _read_fields(lines)
    if "approx" in fields or "heuristic" in fields or _has_tolerance(fields.get("pac", "")):
        raise MethodAbortedError("the count is approximate")
    if fields.get("s") not in ("SATISFIABLE", "UNSATISFIABLE"):
        raise MethodAbortedError("the output has no line 's SATISFIABLE' or 's UNSATISFIABLE'")
    if fields.get("type", "").replace("wpmc", "pwmc") != task:
        raise MethodAbortedError(f"the output has no line 'c s type {task}'")
    if not (match := _COUNT_LINE.fullmatch(fields.get("exact", ""))) or not Decimal(match[4] or 1):
        raise MethodAbortedError("the output has no valid line 'c s exact'")
    precision = match[1].lower()
    value, denominator = Decimal(match[3]), Decimal(match[4] or 1)
    if fields["s"] == "UNSATISFIABLE" and not value:
        return ZERO
    if fields["s"] == "UNSATISFIABLE" or not value:  # No weight is zero, so a zero has underflowed.
        raise MethodAbortedError(f"the count contradicts the line 's {fields['s']}'")
    quotient = ROUNDED_CONTEXT.divide(value, denominator)
    log_error = _compare_logarithm(quotient, fields.get("log10-estimate"))
    if "w" not in task:
        return _convert_integer_count(value, denominator, precision, variable_count)
    if match[2].lower() == "frac" and precision == "arb":
        return ExactNumber(quotient, is_integer=False)
    # Trailing zeros may be left out, so a short value is as precise as the logarithm that agrees with it.
    return convert_float_count(quotient, precision, variable_count, min(_get_last_unit(value), log_error))


def _read_fields(lines: Iterable[str]) -> dict[str, str]:
    """Return the payload of the line `s` and of each line `c s NAME`, by name."""
    fields: dict[str, str] = {}
    for words in map(str.split, lines):
        if words[:1] == ["s"] or (words[:2] == ["c", "s"] and words[2:]):
            name, *rest = words if words[0] == "s" else words[2:]
            if name == "s" and rest[:1] in (["mc"], ["wmc"], ["pmc"]):  # The format of 2020, printed as well.
                continue
            if fields.setdefault(name, " ".join(rest)) != " ".join(rest):
                raise MethodAbortedError("the output has lines that contradict each other")
    return fields


def _has_tolerance(guarantees: str) -> bool:
    return bool(guarantees) and not re.search(r"epsilon: 0(\.0*)?( |$)", guarantees)


def _get_last_unit(value: Decimal) -> float:
    """Return one unit of the last printed digit, relative to `value`."""
    return float(ROUNDED_CONTEXT.divide(Decimal((0, (1,), int(value.as_tuple().exponent))), value))


def _compare_logarithm(value: Decimal, text: str | None) -> float:
    """Return the relative error of `value` that the printed logarithm `text` allows."""
    if text is None or not re.fullmatch(rf"[-+]?{_DECIMAL}", text, _FLAGS):
        return math.inf
    difference = abs(float(ROUNDED_CONTEXT.subtract(ROUNDED_CONTEXT.log10(value), Decimal(text))))
    unit = 10.0 ** min(0, int(Decimal(text).as_tuple().exponent))
    if difference > unit + _LOG_TOLERANCE * (1 + abs(float(text))):
        raise MethodAbortedError("the count contradicts its logarithm")
    return math.log(10) * (difference + unit + 4 * UNIT_ROUNDOFF * abs(float(text)))


def _convert_integer_count(
    value: Decimal, denominator: Decimal, precision: str, variable_count: int
) -> ExactNumber:
    fits_precision = precision == "arb" or value < 1 / _PRECISIONS[precision][0]
    has_every_digit = int(value.as_tuple().exponent) <= 0 and value == value.to_integral_value()
    if not (fits_precision and has_every_digit and denominator == 1):
        raise MethodAbortedError("the count is not an integer with every digit")
    if value > ExactNumber.from_power_of_two(variable_count).value:
        raise MethodAbortedError(f"the count is above 2^{variable_count}")
    return ExactNumber(value.to_integral_value(), is_integer=True)
