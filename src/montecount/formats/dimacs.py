"""The syntax that DIMACS dialects share: a header, then rows of literals, each terminated by 0.

Lines that start with a number are parsed in blocks by NumPy. The dialect's reader parses the other lines.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from fractions import Fraction

import numpy as np

from montecount.core.errors import InputError
from montecount.formats.source import Source, quote_token
from montecount.formats.weights import parse_weight
from montecount.numerics.arrays import Ints, Longs

MAX_VARIABLES = 1 << 28
_MAX_INTEGER_LENGTH = 30  # Characters.

_KEYWORD_LINE = re.compile(r"\n[ \t]*([^-+0-9\s][^\n]*)")
_NAME_COMMENT = re.compile(r"[cC][ \t]+([1-9][0-9]{0,8})(\$?)[ \t]+(.+)")
_INTEGER = re.compile(r"[-+]?[0-9]+")
_NUMERIC_CHARACTERS = b"0123456789+- \t\n\f\v"


@dataclass(frozen=True)
class Header:
    """The line `p FORMAT VARIABLES ROWS [EXTRA]`. A row is a clause or a term."""

    format_name: str
    variable_count: int
    row_count: int
    extra_fields: tuple[int, ...]


@dataclass(frozen=True)
class VariableLabels:
    """The names of variables, and the variables that are marked as auxiliary."""

    names: dict[int, str] = field(default_factory=dict)
    auxiliary_variables: frozenset[int] = frozenset()


class DimacsReader:
    """Reads the header and the rows of one file."""

    def __init__(self, source: Source, format_names: tuple[str, ...]) -> None:
        self.source = source
        self.format_names = format_names
        self.header: Header | None = None
        self.header_line = 0
        self.names: dict[int, str] = {}  # From `c 12 NAME` and `c 12$ NAME`.
        self.auxiliary_variables: set[int] = set()  # From `c 12$ NAME`.
        self._number_blocks: list[np.ndarray] = []
        self._last_line = 0

    def read_keyword_lines(self) -> Iterator[tuple[int, list[str]]]:
        """Read the file, and yield (line number, lowercase tokens) for lines that the dialect must parse."""
        for line, block in self.source.read_blocks():
            # Prepend a newline so that one pattern matches every line. It ends the previous line.
            block = "\n" + block
            line -= 1
            offset = 0
            for match in _KEYWORD_LINE.finditer(block):
                self.parse_numeric_lines(block[offset : match.start()], line)
                line += block.count("\n", offset, match.end())
                offset = match.end()
                tokens = match[1].lower().split()
                if tokens[0] == "%":
                    return
                if tokens[0] == "p":
                    self._read_header(tokens, line)
                elif name_match := _NAME_COMMENT.fullmatch(match[1].strip()):
                    self.names[int(name_match[1])] = name_match[3]
                    if name_match[2]:
                        self.auxiliary_variables.add(int(name_match[1]))
                else:
                    yield line, tokens
            self.parse_numeric_lines(block[offset:], line)

    def build_rows(self) -> tuple[Ints, Longs]:
        """Return the literals, without the terminating zeros, and the offset of each row in them."""
        self.require_header()
        numbers = np.concatenate([np.zeros(0, np.int32), *self._number_blocks])
        if len(numbers) and numbers[-1]:
            raise self.source.build_error("no closing 0; the file may be truncated", self._last_line)
        terminator_indices = np.flatnonzero(numbers == 0)
        return numbers[numbers != 0], np.concatenate(
            [[0], terminator_indices - np.arange(len(terminator_indices))]
        )

    def check_row_count(self, actual_count: int, row_type: str) -> None:
        declared_count = self.require_header().row_count
        cause = f"the header declares {declared_count} {row_type}, but there are {actual_count}"
        if actual_count < declared_count:
            advice = "the file may be truncated; if it is complete, correct the header"
            raise self.source.build_error(f"{cause}: {advice}", self.header_line)
        if actual_count > declared_count:
            self.source.emit_warning(f"{cause}; using them all", self.header_line)

    def require_header(self, line: int | None = None) -> Header:
        if self.header is None:
            location = " before this line" if line else ""
            raise self.source.build_error(
                f"no header 'p {self.format_names[0]} VARIABLES CLAUSES'{location}", line
            )
        return self.header

    def parse_integer(self, token: str, line: int) -> int:
        if not _INTEGER.fullmatch(token):
            raise self.source.build_error(f"{quote_token(token)} is not an integer", line)
        if len(token) > _MAX_INTEGER_LENGTH:
            raise self.source.build_error(f"{quote_token(token)} is too large", line)
        return int(token)

    def parse_number(self, token: str, line: int) -> Fraction:
        try:
            return parse_weight(token)
        except InputError as error:
            raise self.source.build_error(str(error), line) from None

    def build_labels(self) -> VariableLabels:
        declared_count = self.require_header().variable_count
        names = {variable: name for variable, name in self.names.items() if variable <= declared_count}
        return VariableLabels(names, frozenset(self.auxiliary_variables))

    def check_variable(self, literal: int, line: int) -> None:
        declared_count = self.require_header(line).variable_count
        if abs(literal) > declared_count:
            raise self.source.build_error(
                f"variable {abs(literal)} is above the header's {declared_count}", line
            )

    def _read_header(self, tokens: list[str], line: int) -> None:
        if not 4 <= len(tokens) <= 5 or tokens[1] not in self.format_names:
            actual = quote_token(" ".join(tokens))
            raise self.source.build_error(
                f"expected 'p {self.format_names[0]} VARIABLES CLAUSES', found {actual}", line
            )
        variable_count, row_count, *extra_fields = (self.parse_integer(token, line) for token in tokens[2:])
        if min(variable_count, row_count) < 0:
            raise self.source.build_error("the header has a negative number", line)
        if variable_count > MAX_VARIABLES:
            raise self.source.build_error(
                f"{variable_count} variables are above the limit of {MAX_VARIABLES}", line
            )
        header = Header(tokens[1], variable_count, row_count, tuple(extra_fields))
        if self.header is None:
            self.header, self.header_line = header, line
        elif header != self.header:
            raise self.source.build_error(
                f"this header differs from the one on line {self.header_line}", line
            )

    def parse_numeric_lines(self, text: str, line: int) -> None:
        if not text or text.isspace():
            return
        numbers = parse_integers(text)
        declared_count = self.header.variable_count if self.header else -1
        if numbers is None or numbers.max() > declared_count or numbers.min() < -declared_count:
            numbers = self._parse_tokens(text, line)
        self._number_blocks.append(numbers.astype(np.int32))
        self._last_line = line + text.rstrip().count("\n")

    def _parse_tokens(self, text: str, first_line: int) -> np.ndarray:
        """Parse `text` one token at a time, which is slow but locates an error."""
        numbers = []
        for line, row in enumerate(text.split("\n"), first_line):
            for token in row.split():
                numbers.append(self.parse_integer(token, line))
                self.check_variable(numbers[-1], line)
        return np.array(numbers)


def parse_integers(text: str) -> np.ndarray | None:
    """Return the integers in `text`, or None if a token is invalid. NumPy alone accepts '1-2' and '- 2'."""
    data = f" {text} ".encode()
    if data.translate(None, _NUMERIC_CHARACTERS):
        return None
    characters = np.frombuffer(data, np.uint8)
    sign_indices = np.flatnonzero((characters > ord(" ")) & (characters < ord("0")))
    if (characters[sign_indices - 1] > ord(" ")).any() or (characters[sign_indices + 1] < ord("0")).any():
        return None
    return np.fromstring(data, np.int64, sep=" ")
