"""The table of a fault tree's basic events and their probabilities."""

import contextlib
import os
import re
from dataclasses import replace
from fractions import Fraction
from typing import NamedTuple

from montecount.core.errors import InputError
from montecount.formats.numbers import is_integer, is_numeric
from montecount.formats.source import Source, quote_token
from montecount.formats.table import (
    MAX_PREAMBLE_ROWS,
    TOTAL_LABEL,
    Row,
    Table,
    TableOptions,
    is_value,
    normalize_name,
    read_table,
)
from montecount.formats.units import SCALING_UNIT, UNSUPPORTED_SCALE, find_bracketed_unit, find_unit_exponent
from montecount.formats.weights import parse_weight

_PROBABILITY_HEADING = re.compile(
    r"(?i)^(p|q|pr|pf|pfd) ?($|[(\[%])|(?<![a-z])(prob(s?(?![a-z])|abil)|chance|unavail|unreliab|likelihood)"
)
_OTHER_QUANTITY = re.compile(
    r"(?i)(?<![a-z])(rates?|freq\w*|lambda|λ|fit|mt[tb][fr]|hours?|hrs?|years?|yrs?|odds|success\w*|surviv\w*"
    r"|availability|reliability|working)(?![a-z])|/ ?[hya](?![a-z])"
)
_NEUTRAL_UNIT = re.compile(
    r"|-|1|0 ?(-|–|\.\.+|to|,) ?1|(per |on |/)demand|mean|point|fraction|fail\w*|[pq]|event"
)
_EVENT_HEADING = re.compile(r"(?i)(basic[ _]?)?event([ _]?(name|id))?")


class Probabilities(NamedTuple):
    values: dict[str, Fraction]
    errors: dict[str, InputError]  # For the names whose rows give no probability; raised if one is used.
    origin: str


def read_probabilities(path: str | os.PathLike[str], options: TableOptions) -> list[Probabilities]:
    """Return the probabilities for each column that could hold the names that the cut sets use."""
    source = Source(path)
    rows = read_table(source, source.read_text())
    rows = _join_names(rows) if rows.delimiter is None else rows
    table = _split_header(rows, options.header)
    if not table.rows or table.width < 2:
        raise source.build_error("expected rows with an event's name and its probability")
    table.check_header_width()
    numeric_columns = table.find_numeric_columns()
    value_column = _find_value_column(table, numeric_columns, options.column)
    _check_units(table, value_column, is_explicit=options.column is not None)
    nonempty_indices = [index for index, cell in enumerate(table.get_column(value_column)) if cell]
    table = replace(
        table,
        rows=[table.rows[index] for index in nonempty_indices],
        lines=[table.lines[index] for index in nonempty_indices],
    )
    values = _parse_probabilities(table, value_column)
    table, used_lines = table.slice_rows(0, len(values)), set(table.lines[: len(values)])
    errors = {
        normalize_name(cell): source.build_error(
            f"the row of event {quote_token(cell)} gives no probability", line
        )
        for line, row in zip(rows.lines, rows.rows, strict=True)
        if line not in used_lines
        for cell in filter(None, row)
    }
    columns = [
        index for index in range(table.width) if index != value_column and any(table.get_column(index))
    ]
    columns = [
        index
        for index in columns
        if index == columns[0] or index not in numeric_columns or _is_event_column(table, index)
    ]
    if not columns:
        raise source.build_error("expected rows with an event's name and its probability")
    columns.sort(key=lambda index: not _is_event_column(table, index))
    candidates = [_index_by_name(table, columns[0], values)]
    for index in columns[1:]:
        with contextlib.suppress(InputError):  # A column of remarks may repeat or omit its cells.
            candidates.append(_index_by_name(table, index, values))
    return [Probabilities(by_name, errors, source.name) for by_name in candidates]


def _is_event_column(table: Table, column: int) -> bool:
    return bool(_EVENT_HEADING.fullmatch(table.get_heading(column)))


def _join_names(table: Table) -> Table:
    """If spaces separate the cells, join all words before a final number into one name."""
    first_row = table.rows[0] if table.rows else []
    has_header = not any(map(is_value, first_row))
    if has_header and len(first_row) > 2 and all(len(row) == len(first_row) for row in table.rows):
        return table
    rows = []
    for row in table.rows:
        if (
            len(row) > 2
            and is_value(row[-1])
            and all(is_integer(word) or not is_numeric(word) for word in row[:-1])
        ):
            row = [" ".join(row[:-1]), row[-1]]
        elif len(row) > 2 and not any(map(is_value, row)):
            row = [row[0], " ".join(row[1:])]
        rows.append(row)
    return replace(table, rows=rows)


def _split_header(table: Table, header: bool | None) -> Table:
    def is_data(row: Row) -> bool:
        return any(map(is_value, row))

    def is_header(row: Row) -> bool:
        return sum(map(bool, row)) > 1 and not is_data(row) and any(map(_PROBABILITY_HEADING.search, row))

    # --header also applies to the cut sets, so it does not discard a row such as 'pump,0.1'.
    first_rows = [row for row in table.rows[:MAX_PREAMBLE_ROWS] if is_data(row)][:1]
    if header and not all(is_integer(cell) for row in first_rows for cell in row if is_value(cell)):
        header = None
    return table.split_header(header, is_data, is_header)


def _find_value_column(table: Table, numeric_columns: list[int], name: str | None) -> int:
    if name is not None:
        return table.find_column(name)
    named = [index for index, heading in enumerate(table.header) if _PROBABILITY_HEADING.search(heading)]
    candidates = [index for index in named if index in numeric_columns] or named
    if not candidates:
        # The first column may number the events.
        is_numbered = len(numeric_columns) > 1 and all(map(is_integer, table.get_column(0)))
        candidates = numeric_columns[is_numbered:] or [1]
    if len(candidates) > 1:
        cause = f"the probabilities could be in any of the columns {table.describe_columns(candidates)}"
        advice = "give --column, or if a decimal comma splits a number, separate the cells by ';'"
        raise table.source.build_error(f"{cause}; {advice}", table.header_line or table.lines[0])
    return candidates[0]


def _check_units(table: Table, column: int, is_explicit: bool) -> None:
    """Reject a unit that `Table.parse_numbers` would not apply."""
    heading = table.get_heading(column)
    if UNSUPPORTED_SCALE.search(heading):
        cause = f"the heading {heading[:60]!a} scales the numbers; give probabilities or percentages"
        raise table.source.build_error(cause, table.header_line)
    if is_explicit:
        return
    advice = f"give --column {column + 1} if the numbers are probabilities as written"
    has_unit = bool(find_unit_exponent(heading))
    if _OTHER_QUANTITY.search(heading) or not (
        has_unit or _NEUTRAL_UNIT.fullmatch(find_bracketed_unit(heading))
    ):
        cause = f"the heading {heading[:60]!a} names another quantity or unit than a probability"
        raise table.source.build_error(f"{cause}; {advice}", table.header_line)
    if has_unit:
        return
    cells = table.get_column(column)
    notes = (
        []
        if all("%" in cell for cell in cells)
        else [(line, text.lstrip("#% ")) for line, text in table.comments]
    )
    for line, row in zip(table.lines, table.rows, strict=True):
        notes += [(line, cell) for cell in row if SCALING_UNIT.fullmatch(cell)]
    for line, text in notes:
        if match := SCALING_UNIT.search(text):
            cause = f"the unit {quote_token(match[0])} is outside the probabilities' heading"
            raise table.source.build_error(f"{cause}; move it there, or {advice}", line)


def _parse_probabilities(table: Table, column: int) -> list[Fraction]:
    """Return a value for each row, except a final total."""
    values = []
    for index, number in enumerate(table.parse_numbers([column])):
        try:
            values.append(parse_weight(number))
        except InputError as error:
            raise table.build_error(str(error), index) from None
    is_total = len(values) > 2 and any(map(TOTAL_LABEL.fullmatch, table.rows[-1]))
    if is_total and abs(sum(values[:-1]) - values[-1]) <= values[-1] / 100:
        values.pop()
    for index, value in enumerate(values):
        if not 0 <= value <= 1:
            raise table.build_error(
                f"the probability {quote_token(table.rows[index][column])} is outside [0, 1]", index
            )
    return values


def _index_by_name(table: Table, column: int, values: list[Fraction]) -> dict[str, Fraction]:
    by_name: dict[str, Fraction] = {}
    table.check_encoding(names := table.get_column(column))
    for index, (name, value) in enumerate(zip(names, values, strict=True)):
        if not name:
            raise table.build_error("this probability has no event name", index)
        if by_name.setdefault(normalize_name(name), value) != value:
            raise table.build_error(f"{quote_token(name)} already has a different probability", index)
    return by_name
