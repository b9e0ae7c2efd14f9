"""The reader of delimited text: cell splitting, header detection and numeric columns."""

import csv
import itertools
import re
import unicodedata
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple, Self

import numpy as np

from montecount.core.errors import InputError
from montecount.formats.numbers import (
    MISSING_VALUE,
    SPREADSHEET_ERROR,
    NumberFormat,
    is_integer,
    is_numeric,
    shift_decimal,
)
from montecount.formats.source import ENCODING_ERROR_MESSAGE, Source, quote_token
from montecount.formats.units import UNIT_CELL, find_unit_exponent

MAX_ROWS = 10_000_000
MAX_PREAMBLE_ROWS = 20  # Titles and export details above a header.
HEADER_ADVICE = "give --header or --no-header"

INDEX_HEADING = re.compile(r"(?i)#?|(edge|row|cut[ _]?set)?[ _]?(#|id|no\.?|nr\.?|number|index)|unnamed: 0")
TOTAL_LABEL = re.compile(
    r"(?i)((grand|row|col|column|sub)[ _]?)?(totals?|totale|sums?|summe|somme|suma|gesamt|all|mean|average"
    r"|σ|∑)( \(.*\))? ?:?"
)

# Delimiter detection reads this many lines, and this many characters of each line.
_SAMPLE_LINES = 200
_SAMPLE_CHARACTERS = 1000
_TOTAL_TOLERANCE = 0.01  # Relative. A spreadsheet exports rounded cells, but sums unrounded ones.
_ANY_COMMENT = re.compile(rf"(?!{SPREADSHEET_ERROR.pattern}|#[,;])[#%]")
_SPACED_COMMENT = re.compile(r"[#%]([#% ]|$)")
_ENDS_WITH_NUMBERS = re.compile(r"(^|[\s,;])-?[\d.]++[\s,;]++-?[\d.]++$")
_GROUP = r'"(?:[^"]|"")*+"|\([^()]*+\)|\{[^{}]*+\}'
_WORD = re.compile(rf"(?:{_GROUP})(?!\S)|\S+")
_NUMBER_WITH_COMMA = re.compile(
    r"(?<![^\s;])[-+]?(\d++,\d++([eE][-+]?\d+)?|\d{1,3}(,\d{3})++(\.\d+)?)%?(?![^\s;])"
)

Row = list[str]


class TableOptions(NamedTuple):
    header: bool | None = None  # Whether the first row is a header; None detects it.
    column: str | None = None  # The heading, or the number from 1, of the column of values.


@dataclass(frozen=True)
class Table:
    source: Source
    delimiter: str | None  # None for runs of whitespace.
    rows: list[Row]
    lines: list[int]  # The line number of each row.
    comments: list[tuple[int, str]]  # Comment lines and skipped titles, with their line numbers.
    header: Row = field(default_factory=list)
    header_line: int | None = None

    @property
    def width(self) -> int:
        return max(map(len, self.rows), default=0)

    def build_error(self, cause: str, row_index: int) -> InputError:
        return self.source.build_error(cause, self.lines[row_index] if self.lines else None)

    def slice_rows(self, start: int, stop: int | None = None) -> Self:
        return replace(self, rows=self.rows[start:stop], lines=self.lines[start:stop])

    def get_column(self, index: int) -> list[str]:
        return [row[index] if index < len(row) else "" for row in self.rows]

    def get_heading(self, index: int) -> str:
        return self.header[index] if index < len(self.header) else ""

    def describe_columns(self, indices: Sequence[int]) -> str:
        names = (self.get_heading(index) for index in indices)
        labels = [
            quote_token(name) if name else str(index + 1) for index, name in zip(indices, names, strict=True)
        ]
        return ", ".join(labels[:6] + ["..."] * (len(labels) > 6))

    def find_column(self, name: str) -> int:
        """Return the index of the column that `name` gives by heading or by number, from 1."""
        key, column_count = " ".join(name.casefold().split()), max(self.width, len(self.header))
        headings = [" ".join(heading.casefold().split()) for heading in self.header]
        matches = [index for index, heading in enumerate(headings) if heading == key] or [
            index for index, heading in enumerate(headings) if re.split(r" ?[(\[%]", heading)[0] == key
        ]
        if not matches and is_integer(key) and 1 <= int(key) <= column_count:
            return int(key) - 1
        if len(matches) != 1:
            columns = self.describe_columns(range(column_count))
            cause = f"--column {quote_token(name)} matches {len(matches)} of the columns {columns}"
            raise self.source.build_error(cause, self.header_line)
        return matches[0]

    def find_numeric_columns(self) -> list[int]:
        """Return the columns that hold a number; parsing them reports their other cells."""
        sample = self.rows[:_SAMPLE_LINES] + self.rows[_SAMPLE_LINES:][-_SAMPLE_LINES:]
        columns = itertools.zip_longest(*sample, fillvalue="")
        return [index for index, cells in enumerate(columns) if any(map(is_numeric, cells))]

    def check_equal_widths(self, advice: str = "") -> None:
        if len(set(map(len, self.rows))) > 1:
            width = len(self.rows[0])
            index = next(index for index, row in enumerate(self.rows) if len(row) != width)
            cause = f"this row has {len(self.rows[index])} cells, but line {self.lines[0]} has {width}"
            raise self.build_error(cause + advice, index)

    def check_header_width(self) -> None:
        """Reject cells to the right of the header, which an unquoted delimiter has shifted there."""
        width = len(self.header)
        for index, row in enumerate(self.rows if 0 < width < self.width else ()):
            if any(row[width:]):
                cause = f"this row has {len(row)} cells, but the header has {width}"
                raise self.build_error(f"{cause}; quote any name or number that contains a separator", index)

    def check_encoding(self, names: list[str], cells_per_row: int = 1) -> None:
        """Reject names with undecodable bytes, since different ones would compare equal."""
        for index, name in enumerate(names):
            if "\ufffd" in name:
                raise self.build_error(ENCODING_ERROR_MESSAGE, index // cells_per_row)

    def extract_header(self, index: int) -> Self:
        """Make row `index` the header, with any row of units below it. The rows above become comments."""
        header, start = self.rows[index], index + 1
        next_row = self.rows[start] if start + 1 < len(self.rows) else []
        if any(next_row) and all(UNIT_CELL.fullmatch(cell) for cell in next_row if cell):
            pairs = itertools.zip_longest(header, next_row, fillvalue="")
            header = [f"{name} ({unit.strip('()[]')})" if unit else name for name, unit in pairs]
            start += 1
        table = self.skip_titles(index).slice_rows(start - index)
        return replace(table, header=header, header_line=self.lines[index])

    def skip_titles(self, row_count: int) -> Self:
        titles = [(self.lines[index], " ".join(self.rows[index])) for index in range(row_count)]
        return replace(self.slice_rows(row_count), comments=sorted(self.comments + titles))

    def find_known_header(
        self, is_header: Callable[[Row], bool], is_data: Callable[[Row], bool]
    ) -> int | None:
        """Return the index of a row that satisfies `is_header` and has no data above it."""
        has_data_above = False
        for index, row in enumerate(self.rows[:MAX_PREAMBLE_ROWS]):
            follows_gap = index > 0 and self.lines[index] > self.lines[index - 1] + 1
            if is_header(row) and (follows_gap or not has_data_above):
                return index
            if is_data(row) and not row[0].endswith(":"):
                if all(is_numeric(cell) for cell in row if cell):
                    return None
                has_data_above = True
        return None

    def split_header(
        self, header: bool | None, is_data: Callable[[Row], bool], is_header: Callable[[Row], bool]
    ) -> Self:
        """Remove the titles and the header, which are the rows above the first that satisfies `is_data`."""
        if not self.rows:
            return self
        index = self.find_known_header(is_header, is_data) if header is not False else None
        if index is not None:
            return self.extract_header(index)
        preamble = list(itertools.takewhile(lambda row: not is_data(row), self.rows[:MAX_PREAMBLE_ROWS]))
        for index, row in enumerate(preamble):
            if _ENDS_WITH_NUMBERS.search(" ".join(row).strip()) and is_title(row):
                cause = "this row could be data with another separator; if it is a title, start it with '# '"
                raise self.build_error(cause, index)
        if header is False:
            return self.skip_titles(len(list(itertools.takewhile(is_title, preamble))))
        width = len(self.rows[min(len(preamble), len(self.rows) - 1)])
        candidates = [
            index
            for index, row in enumerate(preamble)
            if not is_title(row) and (self.delimiter or width - 1 <= len(row) <= width)
        ]
        # A second complete row of text is an invalid data row, not a second header.
        complete_rows = [
            index
            for index in candidates
            if len(preamble[index]) == width
            and all(preamble[index][1:])
            and self.lines[index + 1 : index + 2] == [self.lines[index] + 1]
        ]
        if candidates:
            return self.extract_header(complete_rows[0] if complete_rows else candidates[-1])
        if header and len(preamble) < len(self.rows):
            first_row = self.rows[len(preamble)]
            if not preamble or not first_row[0]:
                return self.extract_header(len(preamble))
        return self.skip_titles(len(preamble))

    def parse_numbers(self, columns: Sequence[int], empty_value: str | None = None) -> list[str]:
        """Return the cells of `columns` row by row, in Python's syntax, scaled by their headings' units."""
        cells = self._gather_cells(columns, empty_value)
        exponents = [find_unit_exponent(self.get_heading(column)) for column in columns]
        if (
            not any(exponents)
            and _parse_plain_floats(cells, self.delimiter) is not None
            and "," not in "".join(cells)
        ):
            return cells
        # Spreadsheets write semicolons in the locales where 1.200 means 1200.
        number_format, values = NumberFormat(cells, None if self.delimiter == ";" else "."), []
        try:
            for cell, exponent in zip(cells, itertools.cycle(exponents)):
                value = number_format.normalize_cell(cell)
                if exponent and ("/" in cell or (exponent != -2 and "%" in cell)):
                    raise InputError(f"{quote_token(cell)} conflicts with the unit in its column's heading")
                values.append(shift_decimal(value, exponent) if exponent and "%" not in cell else value)
        except InputError as error:
            row_index, column_index = divmod(len(values), len(columns))
            cause = str(error) if cells[len(values)] else "the cell is empty"
            raise self.build_error(
                f"{cause} (column {self.describe_columns([columns[column_index]])})", row_index
            ) from None
        return values

    def parse_floats(self, columns: Sequence[int], empty_value: str | None = None) -> np.ndarray:
        """Return a matrix with a row for each row of the table and a column for each of `columns`."""
        cells = self._gather_cells(columns, empty_value)
        values = None
        if not any(find_unit_exponent(self.get_heading(column)) for column in columns):
            values = _parse_plain_floats(cells, self.delimiter)
        if values is None:
            numbers = self.parse_numbers(columns, empty_value)
            values = np.array(["nan" if "/" in number else number for number in numbers], float)
        if len(invalid := np.flatnonzero(~np.isfinite(values))):
            cause = f"{quote_token(cells[invalid[0]])} is not a finite number in decimal notation"
            raise self.build_error(cause, invalid[0] // len(columns))
        return values.reshape(len(self.rows), len(columns))

    def _gather_cells(self, columns: Sequence[int], empty_value: str | None) -> list[str]:
        default = empty_value or ""
        return [(row[index] if index < len(row) else "") or default for row in self.rows for index in columns]


def _parse_plain_floats(cells: list[str], delimiter: str | None) -> np.ndarray | None:
    """Convert cells in bulk. Return None if any needs `NumberFormat`."""
    text = "\n".join(cells)
    if delimiter == ";" and "." in text and not re.search(r"\.(?!\d{3}$)", text, re.MULTILINE):
        return None
    if delimiter == ";" and "." not in text and re.search(r",(?!\d{3}$)", text, re.MULTILINE):
        text = text.replace(",", ".")
        cells = text.split("\n") if text.count("\n") == len(cells) - 1 else cells
    try:
        return None if text.encode().translate(None, b"0123456789+-.eE\n") else np.array(cells, float)
    except ValueError:
        return None


def normalize_name(name: str) -> str:
    """Unify the encodings of accents, full-width characters and no-break spaces."""
    return name if name.isascii() else unicodedata.normalize("NFKC", name)


def is_title(row: Row) -> bool:
    """Return True for a row with a single cell of text."""
    cells = [cell for cell in row if cell]
    return len(cells) == 1 and not is_value(cells[0])


def is_value(cell: str) -> bool:
    """Return True for a number, or a marker such as `#N/A` that stands for one."""
    return is_numeric(cell) or bool(MISSING_VALUE.fullmatch(cell))


def is_sequence(cells: Sequence[str]) -> bool:
    """Return True if `cells` are at least two consecutive integers from 0 or 1."""
    if len(cells) < 2 or cells[0] not in ("0", "1"):
        return False
    return all(cell == str(number) for number, cell in enumerate(cells, int(cells[0])))


def ends_with_total(values: np.ndarray) -> bool:
    """Return True if the last row of `values` is the sum of the other rows."""
    with np.errstate(all="ignore"):
        return len(values) > 1 and np.allclose(values[:-1].sum(axis=0), values[-1], _TOTAL_TOLERANCE, 0)


def read_table(source: Source, text: str, *, split_spaces: bool = True, any_comment: bool = False) -> Table:
    """Split `text` into rows of cells, without its blank rows and comments.

    Parameters
    ----------
    split_spaces
        Whether whitespace separates the cells of a table that has no other delimiter.
    any_comment
        Whether `#` and `%` start a comment even with no space after them.
    """
    lines, comments = text.split("\n"), []
    # Excel's declaration of the delimiter.
    if declaration := re.match(r"sep=([^\w\s\"]|\t)[,;\t ]*$", lines[0]):
        lines[0] = ""
    comment_pattern = _ANY_COMMENT if any_comment else _SPACED_COMMENT
    for index, line in enumerate(lines if "#" in text or "%" in text else ()):
        if ("#" in line or "%" in line) and comment_pattern.match(line.lstrip()):
            comments.append((index + 1, line.strip()))
            lines[index] = ""
    line_numbers = [number for number, line in enumerate(lines, 1) if line.strip(" \t,;")]
    sample = line_numbers[:_SAMPLE_LINES] + line_numbers[_SAMPLE_LINES:][-_SAMPLE_LINES:]
    delimiter = (
        declaration[1]
        if declaration
        else _detect_delimiter([lines[number - 1] for number in sample], split_spaces)
    )
    if delimiter is None:
        rows = _split_words(source, text, [lines[number - 1] for number in line_numbers])
    elif '"' in text:
        rows, line_numbers = _split_quoted(source, lines, delimiter)
    else:
        rows = [[cell.strip() for cell in lines[number - 1].split(delimiter)] for number in line_numbers]
    if not all(map(any, rows)):
        line_numbers, rows = list(itertools.compress(line_numbers, map(any, rows))), list(filter(any, rows))
    if delimiter == "\t" and len(set(map(len, rows))) > 1:  # Runs of tabs may only align the columns.
        collapsed = [list(filter(None, row)) for row in rows]
        rows = collapsed if len(set(map(len, collapsed))) == 1 else rows
    return Table(source, delimiter, rows, line_numbers, comments)


def _detect_delimiter(sample: list[str], split_spaces: bool) -> str | None:
    """Return the delimiter that most lines have; a tie goes to the semicolon, then to the tab."""
    lines = []
    for line in sample:
        line = re.sub(rf"{_GROUP}|\s[#%] .*", "_", line.strip(), count=_SAMPLE_CHARACTERS)[
            :_SAMPLE_CHARACTERS
        ]
        # Beside another separator, the comma of 0,5 or 1,200 belongs to the number.
        has_separator = re.search(r"[\s;]" if split_spaces else r"[\t;]", line)
        lines.append(_NUMBER_WITH_COMMA.sub("0", line) if has_separator else line)
    counts = {delimiter: sum(delimiter in line for line in lines) for delimiter in ";\t,"}
    delimiter = max(counts, key=counts.__getitem__)
    if not split_spaces:
        return delimiter if counts[delimiter] else ","
    if not counts[delimiter] or (2 * counts[delimiter] < len(lines) and delimiter not in lines[-1]):
        return None
    if delimiter == "\t":  # Tabs and spaces may be mixed.
        titles = list(itertools.takewhile(lambda line: "\t" not in line, lines))
        space_separated_lines = [line for line in lines[len(titles) :] if "\t" not in line and " " in line]
        space_separated_lines += [line for line in lines if re.match(r"\d+ +(?!\d{3}\b)\d+\t", line)]
        if (
            space_separated_lines
            or any(map(_ENDS_WITH_NUMBERS.search, titles))
            or 2 * len(titles) > len(lines)
        ):
            return None
    return delimiter


def _split_words(source: Source, text: str, lines: list[str]) -> list[Row]:
    if not text.isascii() and (match := re.search(r"\d[\xa0\u202f\u2009]\d{3}\b", text)):
        cause = f"the no-break space in {quote_token(match[0])} could separate thousands or cells; remove it"
        raise source.build_error(cause, text.count("\n", 0, match.start()) + 1)
    return [
        [_remove_quotes(word) for word in _WORD.findall(line)]
        if '"' in line or "(" in line or "{" in line
        else line.split()
        for line in lines
    ]


def _remove_quotes(word: str) -> str:
    return word[1:-1].replace('""', '"') if len(word) > 1 and word[0] == word[-1] == '"' else word


def _split_quoted(source: Source, lines: list[str], delimiter: str) -> tuple[list[Row], list[int]]:
    padded_quote = re.compile(f'" +(?={re.escape(delimiter)}|$)')
    stripped = ((padded_quote.sub('"', line) if '" ' in line else line) + "\n" for line in lines)
    reader = csv.reader(stripped, delimiter=delimiter, skipinitialspace=True, strict=True)
    rows, line_numbers, line = [], [], 1
    try:
        for row in reader:
            if reader.line_num > line and any(cell.startswith("\n") for cell in row):
                raise csv.Error("an unmatched quote joins this row to the next")
            rows.append([cell.strip() for cell in row])
            line_numbers.append(line)
            line = reader.line_num + 1
    except csv.Error as error:
        raise source.build_error(f"invalid quoting: {error}", line) from None
    return rows, line_numbers
