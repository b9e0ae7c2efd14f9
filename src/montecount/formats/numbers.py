"""Localized number formats: decimal commas, thousands separators and percentages."""

import math
import re
from collections.abc import Iterable
from decimal import Decimal

from montecount.core.errors import InputError
from montecount.formats.source import quote_token

SPREADSHEET_ERROR = re.compile(r"#(DIV/0!|N/A|NAME\?|NULL!|NUM!|REF!|VALUE!)")
MISSING_VALUE = re.compile(rf"(?i){SPREADSHEET_ERROR.pattern}|n/?a|nan|null|none|-?inf(inity)?|[-?]")
MAX_FLOAT_INTEGER = 2**53  # A float of at least this magnitude may be a rounded integer.

_PLAIN_DECIMAL = re.compile(r"-?[0-9]++(\.[0-9]++)?")
_TO_ASCII = {code + 0xFEE0: code for code in range(0x21, 0x7F)} | str.maketrans("−\xa0\u202f\u2009’", "-   '")
# The grammar of a number, for each decimal mark.
_GRAMMARS = {
    mark: re.compile(
        rf"(?P<sign>[-+]?)(?P<integer>[0-9]++|(?=\.[0-9])|[1-9][0-9]{{0,2}}(?P<separator>[{separator} '])"
        rf"[0-9]{{3}}((?P=separator)[0-9]{{3}})*+)(?P<fraction>{fraction})?"
        r"(?P<exponent>[eE][-+]?[0-9]{1,6})? ?(?P<percent>%?)"
    )
    for mark, separator, fraction in ((".", ",", r"\.[0-9]*+"), (",", ".", ",[0-9]++"))
}


def list_interpretations(cell: str) -> dict[str, str]:
    """Return the value of `cell`, in Python's syntax, under each decimal mark that makes it a number."""
    cell = cell if cell.isascii() else cell.translate(_TO_ASCII)
    interpretations = {}
    for mark, grammar in _GRAMMARS.items():
        if (match := grammar.fullmatch(cell)) and not (match["separator"] and match["exponent"]):
            integer_part = match["integer"].replace(match["separator"] or " ", "")
            value = match["sign"] + integer_part + (match["fraction"] or "").replace(",", ".")
            value += match["exponent"] or ""
            interpretations[mark] = shift_decimal(value, -2) if match["percent"] else value
    return interpretations


def shift_decimal(value: str, exponent: int) -> str:
    """Multiply `value` by 10**`exponent`, exactly."""
    sign, digits, old_exponent = Decimal(value).as_tuple()
    return str(Decimal((sign, digits, int(old_exponent) + exponent)))


def is_numeric(cell: str) -> bool:
    return bool(
        _PLAIN_DECIMAL.fullmatch(cell)
        or list_interpretations(cell)
        or re.fullmatch("[-+]?[0-9]+/[0-9]+", cell)
    )


def is_integer(cell: str) -> bool:
    """Return True for a non-negative integer that fits 64 bits."""
    return cell.isascii() and cell.isdecimal() and len(cell) < 19


def parse_long_integer(number: str) -> int | float:
    """Return `number`, in Python's syntax, as an integer if it is written as one, else as a float."""
    return int(Decimal(number)) if re.fullmatch(r"\+?[0-9]+(\.0*)?", number) else float(number)


def parse_float(cell: str) -> float | None:
    """Return None unless `cell` is a finite number with a single interpretation."""
    interpretations = list_interpretations(cell)
    if "." in cell and "." in interpretations:
        interpretations.pop(",", None)
    values = set(map(float, interpretations.values()))
    return value if len(values) == 1 and math.isfinite(value := values.pop()) else None


class NumberFormat:
    """The decimal mark of one table, which decides whether `1,200` means 1200 or 1.2."""

    def __init__(self, cells: Iterable[str], default_mark: str | None) -> None:
        self._interpretations = {cell: list_interpretations(cell) for cell in set(cells)}
        self._marks = {
            mark for values in self._interpretations.values() if len(values) == 1 for mark in values
        }
        self._default_mark = default_mark

    def normalize_cell(self, cell: str) -> str:
        """Return `cell` in Python's syntax. A fraction such as `1/3` is returned unchanged."""
        interpretations = self._interpretations[cell]
        values = set(interpretations.values())
        if len(values) == 1:
            return values.pop()
        if not values:
            if is_numeric(cell):
                return cell
            raise InputError(f"{quote_token(cell)} is not a finite number")
        if len(self._marks) == 1:
            return interpretations[next(iter(self._marks))]
        if not self._marks and self._default_mark and self._default_mark in cell:
            return interpretations[self._default_mark]
        grouped, decimal = sorted(values, key=lambda value: -abs(float(value)))
        raise InputError(
            f"{quote_token(cell)} could be {grouped} or {decimal}; write {grouped} or {decimal}0"
        )
