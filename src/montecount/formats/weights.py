"""Literal weights: their syntax, and each dialect's default for the weights that a file omits."""

import re
from collections.abc import Mapping
from decimal import Decimal
from fractions import Fraction
from numbers import Rational
from typing import NamedTuple

from montecount.core.errors import InputError
from montecount.formats.source import Source, quote_token

Weight = float | Fraction | Decimal | str

MAX_EXPONENT = 20_000
MAX_DIGITS = 4000

_NUMBER = re.compile(r"[-+]?(\d+/\d+|(\d+\.?\d*|\.\d+)(e(?P<exponent>[-+]?\d+))?)", re.ASCII | re.IGNORECASE)


class WeightLine(NamedTuple):
    line: int
    literal: int
    weight: Fraction


def is_number(token: str) -> bool:
    return _NUMBER.fullmatch(token) is not None


def parse_weight(token: str) -> Fraction:
    """Parse a token such as `0.3`, `1.5e-3` or `3/10` exactly."""
    match = _NUMBER.fullmatch(token)
    if match is None:
        raise InputError(f"{quote_token(token)} is not a number")
    if len(token) > MAX_DIGITS or abs(int(match["exponent"] or 0)) > MAX_EXPONENT:
        raise InputError(
            f"{quote_token(token)} exceeds the limit of {MAX_DIGITS} digits and exponents of {MAX_EXPONENT}"
        )
    try:
        return Fraction(token)
    except ZeroDivisionError:
        raise InputError(f"{quote_token(token)} divides by zero") from None


def convert_to_fraction(weight: Weight) -> Fraction:
    """Convert `weight` to a fraction. A float is converted from its decimal string, so 0.1 becomes 1/10."""
    if isinstance(weight, Rational):
        return Fraction(int(weight.numerator), int(weight.denominator))
    return parse_weight(str(weight))


def get_complement_weight(literal: int, weights: Mapping[int, Fraction]) -> Fraction:
    """Return `weights[-literal]`, which defaults to `1 - weights[literal]`."""
    if -literal in weights:
        return weights[-literal]
    if not 0 < weights[literal] <= 1:
        raise InputError(f"the weight of {literal} is outside (0, 1], so {-literal} needs a weight too")
    return 1 - weights[literal]


def complete_weights(dialect: str, lines: list[WeightLine], source: Source) -> dict[int, Fraction]:
    """Return the weights of both literals of every variable in `lines`, with the defaults of `dialect`."""
    explicit_weights: dict[int, Fraction] = {}
    for line, literal, weight in lines:
        if explicit_weights.setdefault(literal, weight) != weight:
            raise source.build_error(f"literal {literal} already has a different weight", line)
    weights = dict(explicit_weights)
    for line, literal, weight in lines:
        if dialect == "2020":
            weights.setdefault(-literal, Fraction(1))
        elif dialect != "Cachet":
            try:
                weights[-literal] = get_complement_weight(literal, explicit_weights)
            except InputError as error:
                raise source.build_error(str(error), line) from None
        elif weight == -1:
            weights[literal] = weights[-literal] = Fraction(1)
        elif 0 <= weight <= 1:
            weights[-literal] = 1 - weight
        else:
            raise source.build_error(
                f"the Cachet weight of variable {literal} must lie in [0, 1] or be -1", line
            )
    return weights
