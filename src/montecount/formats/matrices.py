"""Square matrices: Matrix Market, NumPy's .npy, and tables of numbers as a spreadsheet saves them."""

import io
import os
import re
from typing import Any, NamedTuple

import numpy as np

from montecount.formats.matrix_market import is_matrix_market, read_matrix_market
from montecount.formats.numbers import MAX_FLOAT_INTEGER, is_integer, is_numeric, parse_long_integer
from montecount.formats.source import Source, quote_token
from montecount.formats.table import (
    HEADER_ADVICE,
    INDEX_HEADING,
    MAX_PREAMBLE_ROWS,
    TOTAL_LABEL,
    Row,
    Table,
    ends_with_total,
    is_sequence,
    is_title,
    is_value,
    read_table,
)


class LabeledMatrix(NamedTuple):
    values: np.ndarray
    row_labels: list[str]  # Empty if the table has none.
    column_labels: list[str]  # Empty if the table has none.


def read_matrix(path: str | os.PathLike[str], *, header: bool | None = None) -> Any:
    source = Source(path)
    if ".npy" in source.suffixes:
        try:
            return np.load(io.BytesIO(source.read_bytes()), allow_pickle=False)
        except (ValueError, EOFError, MemoryError) as error:
            raise source.build_error(f"not a valid array of numbers: {error}") from None
    text = source.read_text()
    if is_matrix_market(source, text):
        return read_matrix_market(source, text, keep_integers=True)
    return read_dense_matrix(source, text, header, keep_integers=True).values


def read_dense_matrix(
    source: Source, text: str, header: bool | None, keep_integers: bool = False
) -> LabeledMatrix:
    """Read a table without its titles, header, labels and totals. An empty cell is 0.

    With `keep_integers`, the values are objects if floats could round an integer.
    """
    table = _split_header(read_table(source, text), header)
    if not table.rows:
        raise source.build_error("the file contains no matrix")
    table.check_equal_widths()
    if table.header and len(table.header) == table.width - 1 and any(table.get_column(-1)):
        table.header.insert(0, "")  # R writes no heading above the labels.
    table.check_header_width()
    if table.delimiter and any(table.header[table.width :]):
        raise table.build_error(
            f"this row has {table.width} cells, but the header has {len(table.header)}", 0
        )
    has_separator_rows = bool(table.delimiter and re.search(r"(?m)^[ ]*[,;\t][ ,;\t]*$", text))
    columns, label_column = _select_columns(table, header, has_separator_rows)
    matrix = LabeledMatrix(
        table.parse_floats(columns, empty_value="0"),
        [] if label_column is None else table.get_column(label_column),
        [table.get_heading(column) for column in columns] if table.header else [],
    )
    matrix = _remove_totals(table, matrix, header)
    row_count, column_count = matrix.values.shape
    if row_count != column_count:
        advice = "; give --header if the first row is a header" * (not table.header)
        raise source.build_error(f"the matrix must be square, not {row_count} by {column_count}{advice}")
    if keep_integers and (matrix.values >= MAX_FLOAT_INTEGER).any():
        values = np.array(list(map(parse_long_integer, table.parse_numbers(columns, "0"))), object)
        return matrix._replace(values=values.reshape(-1, len(columns))[:row_count, :column_count])
    return matrix


def _is_matrix_row(row: Row) -> bool:
    return any(map(is_value, row[1:])) or is_value(row[0])


def _split_header(table: Table, header: bool | None) -> Table:
    """Split off the header, including a numeric one such as pandas writes."""
    index = next(
        (index for index, row in enumerate(table.rows[:MAX_PREAMBLE_ROWS]) if _is_matrix_row(row)), 0
    )
    if header and index and all(map(is_title, table.rows[:index])):
        return table.extract_header(index)
    table = table.split_header(header, _is_matrix_row, lambda row: False)
    if header is not None or table.header or len(table.rows) < 3:
        return table
    first_row, first_column = table.rows[0], table.get_column(0)[1:]
    corner, headings = first_row[0], [cell for cell in first_row[1:] if not TOTAL_LABEL.fullmatch(cell)]
    if is_value(corner):
        is_header = len(first_row) == len(first_column) and is_sequence(first_row)
        return table.extract_header(0) if is_header else table
    if any(first_column) and not any(map(is_numeric, first_column)):
        is_header = len(first_row) == len(table.rows) and (is_sequence(headings) or not corner)
        return table.extract_header(0) if is_header else table
    labels = [cell for cell in first_column if not TOTAL_LABEL.fullmatch(cell)]
    has_empty_diagonal = not any(row[index] for index, row in enumerate(table.rows) if index < len(row))
    if is_sequence(headings) and is_sequence(labels) and not has_empty_diagonal:
        return table.extract_header(0)
    if all(all(map(is_integer, cells)) and len(set(cells)) == len(cells) for cells in (headings, labels)):
        raise table.build_error(f"the first row and column could be labels or entries; {HEADER_ADVICE}", 0)
    return table


def _select_columns(
    table: Table, header: bool | None, has_separator_rows: bool
) -> tuple[list[int], int | None]:
    """Return the indices of the columns of entries, and of the column of labels if there is one."""
    columns, text_columns, empty_columns = [], [], []
    for index, cells in enumerate(map(list, zip(*table.rows, strict=True))):
        if any(cells) and not any(map(is_numeric, cells)):
            text_columns.append(index)
        elif any(cells) or table.get_heading(index):
            columns.append(index)
        else:
            empty_columns.append(index)
    if len(columns) < len(table.rows) and not table.header:
        columns = sorted(columns + empty_columns[: len(table.rows) - len(columns)])
    elif (
        empty_columns
        and has_separator_rows
        and not all(row[index] for row in table.rows for index in columns)
    ):
        raise table.source.build_error(
            "an empty row and an empty column could be zeros or padding; write 0 in them"
        )
    entry_count = sum(not TOTAL_LABEL.fullmatch(table.get_heading(index)) for index in columns)
    if columns and not text_columns:
        cells = table.get_column(columns[0])
        labels = cells[:-1] if TOTAL_LABEL.fullmatch(cells[-1]) else cells
        has_index_heading = table.header and INDEX_HEADING.fullmatch(table.get_heading(columns[0]))
        is_label_column = header or has_index_heading or is_sequence(labels) or labels == table.header[1:]
        if entry_count == len(labels) + 1 and is_label_column and (table.header or header is None):
            return columns[1:], columns[0]
    return columns, text_columns[0] if text_columns else None


def _remove_totals(table: Table, matrix: LabeledMatrix, header: bool | None) -> LabeledMatrix:
    values, labels = matrix.values, [matrix.row_labels, matrix.column_labels]
    # The corner, where a row and a column of totals meet, may be empty.
    has_corner = bool(matrix.column_labels and TOTAL_LABEL.fullmatch(matrix.column_labels[-1]))
    for axis, (noun, line) in enumerate([("row", table.lines[-1]), ("column", table.header_line)]):
        for index, label in enumerate(labels[axis]):
            if TOTAL_LABEL.fullmatch(label):
                if index != len(values) - 1 or not ends_with_total(
                    values[:, :-1] if has_corner and axis == 0 else values
                ):
                    cause = (
                        f"the {noun} {quote_token(label)} has the label of a total, but is not the final sum"
                    )
                    raise table.source.build_error(
                        f"{cause}; delete or rename it", table.lines[index] if axis == 0 else line
                    )
                values, labels[axis] = values[:-1], labels[axis][:-1]
        values = values.T
    is_plain = header is False and not matrix.row_labels
    has_totals = all(
        ends_with_total(matrix[:, :-1]) and matrix[-1, :-1].all() for matrix in (values, values.T)
    )
    if has_totals and min(values.shape) > 2 and not is_plain:
        advice = "label them 'Total', or give only the entries with --no-header"
        raise table.build_error(f"the last row and column are the sums of the others; {advice}", -1)
    return LabeledMatrix(values, *labels)
