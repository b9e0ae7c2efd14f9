"""Matrix Market files, as the standard defines them and as other programs write them.

SciPy's reader is not used: it adds up an entry that is listed in both triangles, truncates reals under an
`integer` banner, and ignores what follows the expected numbers on a line.
"""

import io
import re
from typing import Any

import numpy as np
lazy from scipy.sparse import coo_array

from montecount.core.errors import InputError
from montecount.formats.numbers import MAX_FLOAT_INTEGER, is_integer, parse_long_integer
from montecount.formats.source import Source, quote_token
from montecount.formats.table import MAX_ROWS

_MAX_OBJECT_ROWS = 3000  # A sparse array cannot hold objects, and a dense one of this size takes 72 MB.
_BANNER = re.compile(r"(?i)(?:\s*+[%#].*\n)*?\s*+%*[ \t]*matrix ?market[ \t]+((?:matrix|vector)\b.*)")
_QUALIFIERS = re.compile(
    r"matrix (coordinate|array) (real|double|(?:unsigned-)?integer|pattern)"
    r"(?: (general|symmetric|skew-symmetric|hermitian))?"
)
_SIZE_LINE = re.compile(r"(?m)^[ \t]*([^%\s].*)")
_NUMBER = re.compile(r"[-+]?([0-9]++\.?[0-9]*+|\.[0-9]+)([eE][-+]?[0-9]+)?")


def is_matrix_market(source: Source, text: str) -> bool:
    return bool(_BANNER.match(text)) or ".mtx" in source.suffixes


def read_matrix_market(
    source: Source, text: str, keep_duplicates: bool = False, keep_integers: bool = False
) -> Any:
    """Return a dense array, or a SciPy COO array. A duplicate entry is an error unless `keep_duplicates`.

    With `keep_integers`, it is a dense array of objects if floats could round an integer.
    """
    banner = _BANNER.match(text)
    if banner is None:
        raise source.build_error(
            "expected a banner such as '%%MatrixMarket matrix coordinate real general'", 1
        )
    qualifiers = _QUALIFIERS.fullmatch(" ".join(banner[1].lower().split()))
    if qualifiers is None or qualifiers.group(1, 2) == ("array", "pattern"):
        cause = f"unsupported Matrix Market type {banner[1].strip()[:60]!a}; expected a real matrix"
        raise source.build_error(cause, text.count("\n", 0, banner.end()) + 1)
    layout, field, symmetry = qualifiers.groups("general")
    size_line = _SIZE_LINE.search(text, banner.end())
    sizes = size_line[1].split() if size_line else []
    line = text.count("\n", 0, size_line.start() if size_line else len(text)) + 1
    if size_line is None or len(sizes) != (2 if layout == "array" else 3) or not all(map(is_integer, sizes)):
        raise source.build_error(
            f"expected the size line 'ROWS COLUMNS{' ENTRIES' * (layout != 'array')}'", line
        )
    shape = int(sizes[0]), int(sizes[1])
    if max(shape) > MAX_ROWS:
        raise source.build_error(f"the size {max(shape)} is above the limit of {MAX_ROWS} rows", line)
    if symmetry != "general" and shape[0] != shape[1]:
        raise source.build_error(f"a {symmetry} matrix must be square, not {shape[0]} by {shape[1]}", line)
    body = _Body(source, text[size_line.end() :], line, keep_integers and max(shape) <= _MAX_OBJECT_ROWS)
    mirror_sign = {"general": 0, "skew-symmetric": -1}.get(symmetry, 1)
    if layout == "array":
        return body.read_array(shape, mirror_sign)
    return body.read_coordinates(shape, int(sizes[2]), field == "pattern", mirror_sign, keep_duplicates)


class _Body:
    """The text after the size line."""

    def __init__(self, source: Source, text: str, size_line: int, keep_integers: bool) -> None:
        text = re.sub("%.*", "", text) if "%" in text else text
        self.source, self.size_line, self.keep_integers = source, size_line, keep_integers
        self.text = text.replace("D", "e").replace("d", "e")  # Fortran's exponent.

    def read_array(self, shape: tuple[int, int], mirror_sign: int) -> np.ndarray:
        values = self._restore_integers(self._parse_rows(None)).ravel()
        row_count, column_count = shape
        if not mirror_sign or len(values) == row_count**2 > 1:
            self._check_entry_count(len(values), row_count * column_count)
            matrix = values.reshape(column_count, row_count).T
            if mirror_sign and (matrix != mirror_sign * matrix.T).any():
                raise self.source.build_error("the entries do not have the symmetry that the banner declares")
            return matrix
        self._check_entry_count(len(values), row_count * (row_count + mirror_sign) // 2)
        matrix = np.zeros(shape, values.dtype)
        columns, rows = np.triu_indices(row_count, mirror_sign < 0)
        matrix[columns, rows], matrix[rows, columns] = mirror_sign * values, values
        return matrix

    def read_coordinates(
        self,
        shape: tuple[int, int],
        entry_count: int,
        is_pattern: bool,
        mirror_sign: int,
        keep_duplicates: bool,
    ) -> Any:
        entries = self._parse_rows((2, 3) if is_pattern else (3,))
        self._check_entry_count(len(entries), entry_count)
        indices = entries[:, :2]
        if (invalid := (indices < 1) | (indices > shape) | (indices != np.floor(indices))).any():
            cause = f"expected a row from 1 to {shape[0]} and a column from 1 to {shape[1]}"
            raise self._build_error(cause, invalid.any(axis=1).argmax())
        rows, columns = indices.T.astype(np.int64) - 1
        values = self._restore_integers(entries)[:, 2] if entries.shape[1] == 3 else np.ones(len(entries))
        if is_pattern and (values != 1).any():
            cause = "this entry has a value, but the banner declares 'pattern'; change it to 'real'"
            raise self._build_error(cause, (values != 1).argmax())
        is_upper = (rows < columns) & bool(mirror_sign)
        rows, columns = np.where(is_upper, columns, rows), np.where(is_upper, rows, columns)
        values = np.where(is_upper, mirror_sign * values, values)
        if not keep_duplicates:
            unique = self._find_unique_entries(rows * shape[1] + columns, is_upper, values, is_pattern)
            rows, columns, values = rows[unique], columns[unique], values[unique]
        if mirror_sign:
            lower = rows != columns
            values = np.append(values, mirror_sign * values[lower])
            rows, columns = np.append(rows, columns[lower]), np.append(columns, rows[lower])
        if values.dtype == object:
            matrix = np.zeros(shape, object)
            matrix[rows, columns] = values
            return matrix
        return coo_array((values, (rows, columns)), shape=shape)

    def _restore_integers(self, rows: np.ndarray) -> np.ndarray:
        if not (self.keep_integers and (rows >= MAX_FLOAT_INTEGER).any()):
            return rows
        return np.array(list(map(parse_long_integer, self.text.split())), object).reshape(rows.shape)

    def _find_unique_entries(
        self, keys: np.ndarray, is_upper: np.ndarray, values: np.ndarray, is_pattern: bool
    ) -> np.ndarray:
        """Return a mask without the duplicates in a pattern, and without the second triangle of a matrix."""
        order = np.argsort(2 * keys + is_upper, kind="stable")
        duplicates = np.flatnonzero(np.diff(keys[order]) == 0)
        first, second = order[duplicates], order[duplicates + 1]
        conflicts = (is_upper[first] == is_upper[second]) | (values[first] != values[second])
        if not is_pattern and conflicts.any():
            cause = "this entry is listed twice, so its value is ambiguous; list it once"
            raise self._build_error(cause, np.maximum(first, second)[conflicts].min())
        unique = np.ones(len(keys), bool)
        unique[second] = False
        return unique

    def _parse_rows(self, widths: tuple[int, ...] | None) -> np.ndarray:
        """Return a row for each line. Every line has the same one of `widths`, unless that is None."""
        if not self.text or self.text.isspace():
            return np.zeros((0, 3))
        try:
            rows = np.loadtxt(io.StringIO(self.text), comments=None, ndmin=2)
            if np.isfinite(rows).all() and (widths is None or rows.shape[1] in widths):
                return rows
        except ValueError:
            pass
        lines = list(filter(None, map(str.split, self.text.split("\n"))))
        width = widths and (len(lines[0]) if len(lines[0]) in widths else widths[0])
        for index, words in enumerate(lines):
            for word in words:
                if not _NUMBER.fullmatch(word) or np.isinf(float(word)):
                    raise self._build_error(f"{quote_token(word)} is not a finite number", index)
            if width and len(words) != width:
                raise self._build_error(f"expected {width} numbers, not {len(words)}", index)
        return np.array(self.text.split(), float).reshape(-1, width or 1)

    def _check_entry_count(self, actual: int, declared: int) -> None:
        if actual != declared:
            cause = f"{declared} entries are declared, but there are {actual}"
            raise self.source.build_error(
                cause + ": the file may be truncated" * (actual < declared), self.size_line
            )

    def _build_error(self, cause: str, entry_index: Any) -> InputError:
        lines = [number for number, line in enumerate(self.text.split("\n"), self.size_line) if line.strip()]
        return self.source.build_error(cause, lines[entry_index])
