"""TSP instances: TSPLIB files, and tables of points."""

import os
import re
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from montecount.formats.numbers import is_numeric, parse_float
from montecount.formats.source import Source, quote_token
from montecount.formats.table import TOTAL_LABEL, Row, Table, TableOptions, is_sequence, is_value, read_table
from montecount.formats.units import find_bracketed_unit

# The maximum number of cities that are given by coordinates, and by a distance matrix.
MAX_POINTS = 2_000_000
MAX_MATRIX_CITIES = 10_000
_DETECTION_LENGTH = 100_000  # Characters that are searched for a TSPLIB keyword.

_KEYWORDS = (
    "NAME|TYPE|COMMENT|DIMENSION|CAPACITY|EDGE_WEIGHT_TYPE|EDGE_WEIGHT_FORMAT|EDGE_DATA_FORMAT|"
    "NODE_COORD_TYPE|DISPLAY_DATA_TYPE"
)
_ENTRY = re.compile(rf"(?im)\n[ \t]*(?:({_KEYWORDS})\b[ \t]*[:=]?(.*)|([A-Z_]+_SECTION|EOF)\b[ \t]*:?)")
_SECTIONS = ("NODE_COORD", "EDGE_WEIGHT", "DISPLAY_DATA", "FIXED_EDGES", "TOUR")
_TSPLIB_KEYWORD = re.compile(r"(?i)\n[ \t]*(\w+_SECTION\b|(DIMENSION|EDGE_WEIGHT_TYPE)[ \t]*:)")
_AXIS_HEADINGS = {
    "GREAT-CIRCLE": (("lat", "latitude"), ("lon", "lng", "long", "longitude")),
    "EUCLIDEAN": (("x",), ("y",), ("z",)),
}
_LABEL_HEADINGS = ("", "id", "name", "city", "node", "index", "label", "no", "number")


class Cities(NamedTuple):
    metric: str  # A TSPLIB EDGE_WEIGHT_TYPE, EUCLIDEAN or GREAT-CIRCLE.
    values: np.ndarray  # The points, or if the metric is EXPLICIT, the matrix.
    display_points: np.ndarray | None = None


def read_cities(
    path: str | os.PathLike[str], *, header: bool | None = None, column: str | None = None
) -> Cities:
    source = Source(path)
    text = source.read_text()
    if _TSPLIB_KEYWORD.search("\n" + text[:_DETECTION_LENGTH]):
        if column is not None:
            raise source.build_error("--column does not apply to TSPLIB")
        return _TSPLIBReader(source, text).read()
    return _read_points(read_table(source, text), TableOptions(header, column))


def _parse_number(source: Source, cell: str, line: int) -> float:
    if (number := parse_float(cell)) is None:
        raise source.build_error(f"{quote_token(cell)} is not a finite number in a form such as 1234.5", line)
    return number


class _TSPLIBReader:
    def __init__(self, source: Source, text: str) -> None:
        self.source = source
        # The line number and the value of each keyword or section.
        self.entries: dict[str, tuple[int, str]] = {}
        text = "\n" + text
        line = offset = 0
        matches = list(_ENTRY.finditer(text))
        ends = [*(match.start() for match in matches[1:]), len(text)]
        for match, end in zip(matches, ends, strict=True):
            line += text.count("\n", offset, match.start() + 1)
            offset = match.start() + 1
            key = (match[1] or match[3]).upper()
            if key == "EOF":
                break
            if key in self.entries and key != "COMMENT":
                raise source.build_error(f"{key} appears a second time", line)
            if match[3] and key.removesuffix("_SECTION") not in _SECTIONS:
                raise source.build_error(
                    f"{quote_token(key)} is not supported, and may change the problem", line
                )
            self.entries[key] = line, match[2].strip().upper() if match[1] else text[match.end() : end]

    def read(self) -> Cities:
        line, problem_type = self.entries.get("TYPE", (0, "TSP"))
        if not re.match(r"A?TSP\b", problem_type):
            raise self.source.build_error(f"the TYPE is {quote_token(problem_type)}, not TSP or ATSP", line)
        line, fixed_edges = self.entries.get("FIXED_EDGES_SECTION", (0, ""))
        if fixed_edges.split() not in ([], ["-1"]):
            raise self.source.build_error("fixed edges are not supported", line)
        _, metric = self._get_entry("EDGE_WEIGHT_TYPE")
        line, token = self._get_entry("DIMENSION")
        limit = MAX_MATRIX_CITIES if metric == "EXPLICIT" else MAX_POINTS
        if not (token.isdecimal() and len(token) < 19 and 0 < int(token) <= limit):
            raise self.source.build_error(
                f"DIMENSION must be from 1 to the limit of {limit}, not {quote_token(token)}", line
            )
        city_count = int(token)
        if metric != "EXPLICIT":
            width = 3 if metric.endswith("3D") or metric.startswith("XRAY") else 2
            return Cities(metric, self._parse_coordinates("NODE_COORD_SECTION", city_count, width))
        matrix = self._parse_matrix(city_count)
        if not problem_type.startswith("A") and "TYPE" in self.entries and (matrix != matrix.T).any():
            self.source.emit_warning("the TYPE is TSP, but the matrix is not symmetric; reading it as ATSP")
        has_display_data = "DISPLAY_DATA_SECTION" in self.entries
        return Cities(
            metric,
            matrix,
            self._parse_coordinates("DISPLAY_DATA_SECTION", city_count, 2) if has_display_data else None,
        )

    def _get_entry(self, key: str) -> tuple[int, str]:
        if key not in self.entries:
            raise self.source.build_error(f"{key} is missing")
        return self.entries[key]

    def _parse_section(self, key: str, expected_count: int) -> np.ndarray:
        first_line, text = self._get_entry(key)
        try:
            numbers = np.concatenate(
                [np.array(chunk.split(), float) for chunk in re.findall(r"(?s).{0,500000}\S*", text)]
            )
            if not np.isfinite(numbers).all():
                raise ValueError
        except ValueError:  # Parse one token at a time, which locates the error.
            rows = enumerate(text.split("\n"), first_line)
            numbers = np.array(
                [_parse_number(self.source, token, line) for line, row in rows for token in row.split()]
            )
        if len(numbers) != expected_count:
            cause = (
                "the file may be truncated"
                if len(numbers) < expected_count
                else "check DIMENSION and the format"
            )
            message = f"{key} must contain {expected_count} numbers, not {len(numbers)}: {cause}"
            raise self.source.build_error(message, first_line)
        return numbers

    def _parse_coordinates(self, key: str, city_count: int, width: int) -> np.ndarray:
        table = self._parse_section(key, city_count * (1 + width)).reshape(city_count, -1)
        table = table[np.argsort(table[:, 0])]
        if not any((table[:, 0] == np.arange(city_count) + base).all() for base in (1, 0)):
            cause = f"expected each number from 1 to {city_count} once, followed by {width} coordinates"
            raise self.source.build_error(cause, self.entries[key][0])
        if table[0, 0] == 0:
            self.source.emit_warning("the cities are numbered from 0, but the tour will number them from 1")
        return table[:, 1:]

    def _parse_matrix(self, city_count: int) -> np.ndarray:
        line, layout = self._get_entry("EDGE_WEIGHT_FORMAT")
        if layout == "FULL_MATRIX":
            return self._parse_section("EDGE_WEIGHT_SECTION", city_count * city_count).reshape(
                city_count, city_count
            )
        if not (match := re.fullmatch("(UPPER|LOWER)_(DIAG_)?(ROW|COL)", layout)):
            raise self.source.build_error(
                f"{quote_token(layout)} is not a supported EDGE_WEIGHT_FORMAT", line
            )
        numbers = self._parse_section(
            "EDGE_WEIGHT_SECTION", city_count * (city_count + (1 if match[2] else -1)) // 2
        )
        # One triangle in column-major order is the transpose of the other in row-major order.
        lower = np.tri(city_count, k=0 if match[2] else -1, dtype=bool)
        cells = lower if (match[1] == "LOWER") == (match[3] == "ROW") else lower.T
        matrix = np.zeros((city_count, city_count))
        matrix[cells] = matrix.T[cells] = numbers
        return matrix


def _read_points(table: Table, options: TableOptions) -> Cities:
    """Read a row for each city. Headings that name coordinates choose the columns."""
    width = len(table.rows[-1]) if table.rows else 0
    table = table.split_header(
        options.header, lambda row: _is_city(row, width), lambda row: bool(_find_axes(row))
    )
    if not 0 < len(table.rows) <= MAX_POINTS:
        raise table.source.build_error(
            f"expected TSPLIB, or a row of coordinates for each of 1 to {MAX_POINTS} cities"
        )
    table.check_equal_widths()
    if not table.header and options.header is not False:  # NumPy writes the header as a comment.
        preceding_comments = [text for line, text in table.comments if line == table.lines[0] - 1]
        headings = (
            re.split(table.delimiter or r"\s+", preceding_comments[0].lstrip("#% "))
            if preceding_comments
            else []
        )
        if len(headings) == table.width and _find_axes(headings := list(map(str.strip, headings))):
            table = replace(table, header=headings, header_line=table.lines[0] - 1)
    if table.header and len(table.header) == table.width - 1 and any(table.get_column(-1)):
        if not is_sequence(table.get_column(0)) and any(map(is_numeric, table.get_column(0))):
            table.check_header_width()
        table = replace(table, header=["", *table.header])  # R writes no heading above the labels.
    table.check_header_width()
    if any(map(TOTAL_LABEL.fullmatch, table.rows[-1])):
        raise table.build_error("this row is a total, not a city; delete it", -1)
    metric, columns = _select_columns(table, options.column)
    units = {find_bracketed_unit(table.get_heading(index)) for index in columns} - {""}
    is_radians = any(unit.startswith("rad") for unit in units)
    if is_radians if metric == "GREAT-CIRCLE" else len(units) > 1:
        cause = f"the columns {table.describe_columns(columns)} need one unit: degrees for lat and lon"
        raise table.source.build_error(cause, table.header_line)
    if metric == "GREAT-CIRCLE" and table.delimiter != ",":  # Degrees have no thousands, so 40,712 is 40.712.
        table = replace(
            table, delimiter=None, rows=[[cell.replace(",", ".") for cell in row] for row in table.rows]
        )
    return Cities(metric, table.parse_floats(columns))


def _is_city(row: Row, width: int) -> bool:
    """Return True for a data row, even an invalid one like `oops,0`, and False for 'Stops of 2024'."""
    value_count = sum(map(is_value, row))
    return value_count > 1 or (value_count == 1 and (is_value(row[0]) or len(row) == width))


def _find_axes(headings: Row) -> dict[str, list[list[int]]]:
    """Return, for each metric whose first two axes are among `headings`, the columns of each axis."""
    names = [re.sub(r"[\s_(\[].*", "", heading.lower()) for heading in headings]
    columns = {
        metric: [[index for index, name in enumerate(names) if name in axis] for axis in axes]
        for metric, axes in _AXIS_HEADINGS.items()
    }
    return {metric: list(filter(None, axes)) for metric, axes in columns.items() if axes[0] and axes[1]}


def _select_columns(table: Table, names: str | None) -> tuple[str, list[int]]:
    advice = "name them x, y and z, or lat and lon, or give --column X,Y"
    if names is not None:
        columns = [table.find_column(name) for name in names.split(",")]
        if not 2 <= len(set(columns)) == len(columns) <= 3:
            raise table.source.build_error("--column needs two or three different columns, such as X,Y")
        axes = _find_axes([table.get_heading(index) for index in columns]).get("GREAT-CIRCLE")
        return ("GREAT-CIRCLE", [columns[axis[0]] for axis in axes]) if axes else ("EUCLIDEAN", columns)
    if metrics := _find_axes(table.header):
        metric, axes = next(iter(metrics.items()))
        columns = [index for metric_axes in metrics.values() for axis in metric_axes for index in axis]
        if len(columns) > len(axes):
            cause = f"the coordinates could be in any of the columns {table.describe_columns(columns)}"
            raise table.source.build_error(f"{cause}; give --column X,Y", table.header_line)
        return metric, columns
    columns = table.find_numeric_columns()
    columns = [
        index
        for index in columns
        if not table.header or table.get_heading(index).lower() not in _LABEL_HEADINGS
    ]
    if len(columns) > 2 and columns[0] == 0 and is_sequence(table.get_column(0)):
        del columns[0]
    if len(columns) != 2:
        raise table.build_error(f"expected two columns of numbers, not {len(columns)}; {advice}", 0)
    return "EUCLIDEAN", columns
