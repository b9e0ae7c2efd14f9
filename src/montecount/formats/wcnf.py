"""MaxSAT files: WCNF in the formats before and since 2022, and plain CNF, whose clauses have weight 1."""

import os
import re
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from montecount.core.errors import InputError
from montecount.formats.dimacs import DimacsReader, parse_integers
from montecount.formats.source import ENCODING_ERROR_MESSAGE, Source, quote_token
from montecount.numerics.arrays import Flags, Ints, Longs, compute_offsets

MAX_VARIABLES = 20_000_000
MAX_WEIGHT = (1 << 63) - 1

# Each 'h' is replaced by this sentinel, so that all clauses can be parsed in blocks.
_HARD_SENTINEL = -(10**17) - 1
_HARD_MARKER = re.compile(r"(?m)^[ \t]*[hH](?=[ \t])")
_MAX_BLOCK_INTEGER = 10**18  # Larger values may have overflowed in NumPy's parser.
_INFINITE_WEIGHT = 1 << 200  # Exceeds every integer that the reader accepts.
_UNTERMINATED_LINE_END = re.compile(r"\n(?<![ \t]0\n)")


class WeightedClauses(NamedTuple):
    variable_count: int
    literals: Ints
    clause_offsets: Longs
    is_hard: Flags
    weights: Longs  # 0 for hard clauses.


def read_wcnf(path: str | os.PathLike[str]) -> WeightedClauses:
    return _WCNFReader(_SentinelSource(path)).read()


class _SentinelSource(Source):
    """A source in which the marker of each hard clause is replaced by `_HARD_SENTINEL`."""

    def read_blocks(self) -> Iterator[tuple[int, str]]:
        return ((line, _HARD_MARKER.sub(str(_HARD_SENTINEL), block)) for line, block in super().read_blocks())


class _WCNFReader(DimacsReader):
    def __init__(self, source: Source) -> None:
        super().__init__(source, ("wcnf", "cnf"))
        # The first line number and the text of each of `_number_blocks`, for locating errors.
        self._text_blocks: list[tuple[int, str]] = []

    def read(self) -> WeightedClauses:
        has_comment = False
        for line, tokens in self.read_keyword_lines():
            if "\0" in tokens[0] or "\ufffd" in tokens[0]:
                raise self.source.build_error(ENCODING_ERROR_MESSAGE, line)
            if not (has_comment := tokens[0].startswith("c")):
                raise self.source.build_error(
                    f"{quote_token(tokens[0])} is not 'h' or a weight; a comment starts with 'c'", line
                )
        if not (self.header or self._number_blocks or has_comment):
            raise self.source.build_error("the file is empty")
        if self.header and self._text_blocks and self._text_blocks[0][0] < self.header_line:
            raise self._build_error("a clause comes before the header", 0)
        numbers = np.concatenate([np.zeros(0, np.int64), *self._number_blocks])
        if len(numbers) and numbers[-1]:
            raise self._build_error("no closing 0; the file may be truncated", len(numbers) - 1)
        terminator_indices = np.flatnonzero(numbers == 0)
        start_indices = np.append(0, terminator_indices + 1)[:-1]
        is_literal = numbers != 0
        weights = np.ones(len(terminator_indices), np.int64)
        lengths = terminator_indices - start_indices
        if not self.header or self.header.format_name == "wcnf":
            weights = numbers[start_indices]  # The first number of each clause is its weight.
            is_literal[start_indices] = False
            lengths -= 1
        is_hard = (weights == _HARD_SENTINEL) | (weights > min(self._top_weight - 1, MAX_WEIGHT))
        if (is_invalid := ~is_hard & (weights <= 0)).any():
            raise self._build_error(
                "a clause must start with 'h' or a positive weight", start_indices[is_invalid.argmax()]
            )
        self._check_literals(numbers, is_literal)
        literals = numbers[is_literal].astype(np.int32)
        if self.header:
            self.check_row_count(len(terminator_indices), "clauses")
        variable_count = self.header.variable_count if self.header else int(np.abs(literals).max(initial=0))
        return WeightedClauses(
            variable_count, literals, compute_offsets(lengths), is_hard, np.where(is_hard, 0, weights)
        )

    @property
    def _top_weight(self) -> int:
        """The minimum weight of a hard clause."""
        if self.header and self.header.format_name == "wcnf" and self.header.extra_fields:
            return self.header.extra_fields[0]
        return _INFINITE_WEIGHT

    def _check_literals(self, numbers: Longs, is_literal: Flags) -> None:
        max_variable = self.header.variable_count if self.header else MAX_VARIABLES
        if max_variable > MAX_VARIABLES:
            raise self.source.build_error(
                f"{max_variable} variables are above the limit of {MAX_VARIABLES}", self.header_line
            )
        if (is_invalid := is_literal & (np.abs(numbers) > max_variable)).any():
            index = int(is_invalid.argmax())
            limit = "header's" if self.header else "limit of"
            cause = f"variable {abs(numbers[index])} is above the {limit} {max_variable}"
            sentinel_cause = "a hard clause needs a WCNF file, and a closing 0 on the clause before"
            raise self._build_error(sentinel_cause if numbers[index] == _HARD_SENTINEL else cause, index)

    def _build_error(self, cause: str, index: int) -> InputError:
        """Return an error located at the line of the number with the given `index` in the file."""
        for (first_line, text), numbers in zip(self._text_blocks, self._number_blocks, strict=True):
            if index < len(numbers):
                cumulative_counts = np.cumsum([len(row.split()) for row in text.split("\n")])
                return self.source.build_error(
                    cause, first_line + int(np.searchsorted(cumulative_counts, index, "right"))
                )
            index -= len(numbers)
        return self.source.build_error(cause)

    def parse_numeric_lines(self, text: str, line: int) -> None:
        if not text or text.isspace():
            return
        numbers = parse_integers(text)
        if numbers is None or numbers.max() > _MAX_BLOCK_INTEGER or numbers.min() < -_MAX_BLOCK_INTEGER:
            rows = enumerate(text.split("\n"), line)
            numbers = np.array(
                [
                    self._parse_weight_or_literal(token, row_line)
                    for row_line, row in rows
                    for token in row.split()
                ],
                np.int64,
            )
        if not self.header:
            self._check_terminators(text, line)
        self._number_blocks.append(numbers)
        self._text_blocks.append((line, text))

    def _check_terminators(self, text: str, first_line: int) -> None:
        """Require each line to end in 0. Without a header, a missing 0 would silently merge two clauses."""
        for match in _UNTERMINATED_LINE_END.finditer(text + "\n"):
            row = text[text.rfind("\n", 0, match.start()) + 1 : match.start()]
            if row.split()[-1:] not in ([], ["0"]):
                line = first_line + text.count("\n", 0, match.start())
                raise self.source.build_error("no closing 0; the file may be truncated", line)

    def _parse_weight_or_literal(self, token: str, line: int) -> int:
        number = self.parse_integer(token, line)
        if abs(number) > MAX_WEIGHT and number < self._top_weight:
            raise self.source.build_error(f"{quote_token(token)} is above the limit of 2^63 - 1", line)
        return _HARD_SENTINEL if number > MAX_WEIGHT else number
