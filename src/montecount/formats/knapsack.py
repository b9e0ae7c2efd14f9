"""Knapsack files: a line `ITEMS CAPACITY`, then a row for each item."""

import os
import re
from dataclasses import replace

from montecount.formats.numbers import parse_float
from montecount.formats.source import Source
from montecount.formats.table import Table, TableOptions, is_value, read_table
from montecount.formats.units import find_bracketed_unit

_WEIGHT_HEADING = re.compile(r"(?i)(item[ _])?(w|wt|weights?|mass)( ?[(\[].*|_\w+)?")
_COUNT_LINE = re.compile(r"([0-9]+) ?[,;] ?(\S+)")


def read_knapsack(
    path: str | os.PathLike[str], *, header: bool | None = None, column: str | None = None
) -> tuple[list[str], str]:
    """Return the weights and the capacity, in Python's syntax."""
    source = Source(path)
    table = read_table(source, source.read_text())
    start = next(
        (index for index, row in enumerate(table.rows) if re.match(r"[-+.]?\d", _join_cells(row))), None
    )
    size_fields = [] if start is None else list(filter(None, table.rows[start]))
    # Above a single column of weights, only this line has a separator.
    if len(size_fields) == 1 and table.delimiter is None and (match := _COUNT_LINE.fullmatch(size_fields[0])):
        size_fields = list(match.groups())
    count = parse_float(size_fields[0]) if len(size_fields) == 2 else None
    if start is None or count is None or not count.is_integer():
        cause = "expected the number of items and the capacity, separated as the items' cells are"
        raise table.build_error(cause, start or 0)
    item_count = int(count)
    items = _split_header(table, start, item_count, header)
    if len(items.rows) == item_count + 1 and _is_solution(items.rows[-1], item_count):
        items = items.slice_rows(0, -1)
    if len(items.rows) != item_count:
        raise table.build_error(f"{item_count} items are declared, but there are {len(items.rows)}", start)
    if not items.header:
        items = replace(items, rows=[list(filter(None, row)) for row in items.rows])
    items.check_equal_widths()
    items.check_header_width()
    index = _find_weight_column(items, TableOptions(header, column))
    headings = [cell for row in table.rows[:start] for cell in row if "capacity" in cell.lower()]
    units = {find_bracketed_unit(heading) for heading in [*headings, items.get_heading(index)]} - {""}
    if len(units) > 1:
        raise source.build_error("the capacity and the weights have different units", items.header_line)
    # One table, so that the capacity has the decimal mark of the weights.
    rows = [[size_fields[1]], *([cell] for cell in items.get_column(index))]
    numbers = replace(items, rows=rows, lines=[table.lines[start], *items.lines], header=["weight"])
    capacity, *weights = numbers.parse_numbers([0])
    return weights, capacity


def _join_cells(row: list[str]) -> str:
    return " ".join(row).strip()


def _is_solution(row: list[str], item_count: int) -> bool:
    """Some collections append an optimal subset, as a 0 or 1 for each item."""
    bits = _join_cells(row).split()
    return len(bits) == item_count > 2 and set(bits) <= {"0", "1"}


def _split_header(table: Table, start: int, item_count: int, header: bool | None) -> Table:
    """Return the items. Their header may be below or above row `start`, which is `ITEMS CAPACITY`."""
    items = table.slice_rows(start + 1)
    if header is False or not items.rows:
        return items
    if len(items.rows) > item_count and ((header and not start) or not any(map(is_value, items.rows[0]))):
        return items.extract_header(0)
    previous_row = table.rows[start - 1] if start else []
    describes_items = header or any(map(_WEIGHT_HEADING.fullmatch, previous_row))
    if (
        describes_items
        and len(previous_row) == len(items.rows[0])
        and "capacity" not in _join_cells(previous_row).lower()
    ):
        return replace(items, header=previous_row, header_line=table.lines[start - 1])
    return items


def _find_weight_column(items: Table, options: TableOptions) -> int:
    if options.column is not None:
        return items.find_column(options.column)
    if not items.rows:
        return 0
    if not items.header and items.width <= 2:
        return items.width - 1
    named = [index for index, heading in enumerate(items.header) if _WEIGHT_HEADING.fullmatch(heading)]
    candidates = named or items.find_numeric_columns()
    if len(candidates) != 1:
        columns = items.describe_columns(candidates or range(items.width))
        raise items.build_error(f"the weights could be in any of the columns {columns}; give --column", 0)
    return candidates[0]
