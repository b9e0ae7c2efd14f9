"""A fault tree's cut sets, one per row."""

import difflib
import os
import re
from collections.abc import Mapping
from typing import Any

from montecount.core.errors import InputError
from montecount.formats.numbers import is_integer
from montecount.formats.probabilities import Probabilities, read_probabilities
from montecount.formats.source import Source, quote_token
from montecount.formats.table import (
    INDEX_HEADING,
    MAX_PREAMBLE_ROWS,
    TOTAL_LABEL,
    Row,
    Table,
    TableOptions,
    is_sequence,
    is_title,
    normalize_name,
    read_table,
)

_EVENT_HEADING = re.compile(r"(?i)((basic|minimal)[ _]?)?(event|cut[ _]?set)s?[ _#]*\d*")
_ORDER_HEADING = re.compile(r"(?i)order|size")
_IGNORED_HEADING = re.compile(
    r"(?i)(.*[ _])?(remarks?|comments?|notes?|description|memo|annotations?|prob(\.|abilit\w+)?|frequency"
    r"|unavailability|importance|contribution)( ?[(\[].*)?"
)
_NEGATIONS = ("-", "~", "!", "/")


def read_cut_sets(
    path: str | os.PathLike[str],
    probabilities: str | os.PathLike[str] | Mapping[str, Any],
    options: TableOptions,
) -> tuple[list[list[int]], dict[str, Any]]:
    """Return each cut set's literals, and the probability of each event. Literal n is event n, from 1."""
    source = Source(path)
    table = read_table(source, source.read_text(), split_spaces=False)
    if isinstance(probabilities, Mapping):
        candidates = [Probabilities(dict(probabilities), {}, "the mapping")]
    else:
        candidates = read_probabilities(probabilities, options)
    failures = []
    for candidate in candidates:
        reader = _CutSetReader(candidate)
        try:
            return reader.read(table, options.header), candidate.values
        except InputError as error:
            failures.append((sum(map(bool, reader.cache.values())), error))
    raise max(failures, key=lambda failure: failure[0])[1]  # For the column that named the most events.


class _CutSetReader:
    def __init__(self, probabilities: Probabilities) -> None:
        self.probabilities = probabilities
        self.numbers = {normalize_name(name): number for number, name in enumerate(probabilities.values, 1)}
        folded = {name.casefold(): number for name, number in self.numbers.items()}
        self.folded_numbers = folded if len(folded) == len(self.numbers) else {}
        self.cache: dict[str, list[int] | None] = {"": []}

    def read(self, table: Table, header: bool | None) -> list[list[int]]:
        table = self._split_header(table, header)
        ignored, order_column = self._classify_columns(table)
        cut_sets = []
        for index, row in enumerate(table.rows):
            literals: list[int] = []
            for column, cell in enumerate(row):
                if column not in ignored:
                    if (parsed := self._parse_cell(cell)) is None:
                        raise self._build_missing_error(table, index, column)
                    literals += parsed
            if not literals and index == len(table.rows) - 1 and any(map(TOTAL_LABEL.fullmatch, row)):
                break
            if not literals:
                raise table.build_error("this row has no event", index)
            order = row[order_column] if order_column is not None and order_column < len(row) else ""
            if is_integer(order) and int(order) != len(literals):
                raise table.build_error(
                    f"the order is {order}, but the row has {len(literals)} events", index
                )
            cut_sets.append(literals)
        if not cut_sets:
            raise table.source.build_error("the file contains no cut set")
        return cut_sets

    def _find_literal(self, word: str) -> int | None:
        number = self.numbers.get(word) or self.folded_numbers.get(word.casefold())
        if number is None and word.startswith(_NEGATIONS) and not word[1:].lstrip().startswith(_NEGATIONS):
            number = self._find_literal(word[1:].strip())
            return number and -number
        return number

    def _split_cell(self, cell: str) -> list[str]:
        """Split at operators, then at spaces, but never inside an event's name."""
        words = [normalize_name(cell)]
        for separator in (r"[*&,;]", r"\s"):
            token_lists = (
                [word] if self._find_literal(word) else re.split(separator, word) for word in words
            )
            words = [token.strip() for tokens in token_lists for token in tokens if token.strip()]
        return words

    def _parse_cell(self, cell: str) -> list[int] | None:
        if cell not in self.cache:
            literals = [self._find_literal(word) or 0 for word in self._split_cell(cell)]
            self.cache[cell] = literals if all(literals) else None
        return self.cache[cell]

    def _contains_event(self, row: Row) -> bool:
        return any(self._parse_cell(cell) for cell in row)

    def _split_header(self, table: Table, header: bool | None) -> Table:
        """Recognize a header by its words, so that a cut set of unknown events is not mistaken for one."""
        stems = {name.casefold().rstrip("0123456789") for name in self.numbers} - {"#"}
        for index, row in enumerate(table.rows[:MAX_PREAMBLE_ROWS]):
            cells = list(filter(None, row))
            if self._contains_event(row):
                break
            has_event_stem = any(cell.casefold().rstrip("0123456789") in stems for cell in cells)
            is_known = any(_EVENT_HEADING.fullmatch(cell) or INDEX_HEADING.fullmatch(cell) for cell in cells)
            if (is_known and not has_event_stem) or (header and not is_title(row)):
                return table.extract_header(index)
            if not is_title(row) or not (len(row) > 1 or " " in row[0] or header):
                break
        if header and table.rows and not self._contains_event(table.rows[0]):
            return table.extract_header(0)
        return table

    def _classify_columns(self, table: Table) -> tuple[set[int], int | None]:
        """Return the columns that hold no events, and the one that gives each cut set's size."""
        ignored, order_column = set(), None
        for index, heading in enumerate(table.header):
            if _ORDER_HEADING.fullmatch(heading):
                ignored.add(index)
                order_column = None if is_sequence(table.get_column(index)) else index
            elif heading and (INDEX_HEADING.fullmatch(heading) or _IGNORED_HEADING.fullmatch(heading)):
                ignored.add(index)
        if len(table.header) > 1 and not any(map(is_integer, self.numbers)):
            ignored.update([0] * all(map(is_integer, table.get_column(0))))
        if len(table.header) - 1 in ignored:
            table.check_header_width()
        return ignored, order_column

    def _build_missing_error(self, table: Table, row_index: int, column: int) -> InputError:
        cell = normalize_name(table.rows[row_index][column])
        unknown = [word for word in self._split_cell(cell) if not self._find_literal(word)]
        row_errors = {name.casefold(): error for name, error in self.probabilities.errors.items()}
        for name in [cell, *map(str.strip, re.split("[*&,;]", cell)), *unknown]:
            if error := row_errors.get(name.lstrip("".join(_NEGATIONS)).casefold()):
                return error
        name = cell if unknown == cell.split() else unknown[0]
        cause = f"event {quote_token(name)} has no probability in {self.probabilities.origin}"
        if matches := difflib.get_close_matches(name, self.numbers, 1):
            cause += f"; is it {quote_token(matches[0])}?"
        elif not table.header and row_index == 0:
            cause += "; give --header if this row is a header"
        elif table.width > 1 and not self._contains_event(table.get_column(column)):
            cause += f"; if column {table.describe_columns([column])} holds remarks, name it 'Remarks'"
        return table.build_error(cause, row_index)
