"""The return type of the graph readers, and the parsing of edge weights."""

import re
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from montecount.formats.table import INDEX_HEADING, Table

_WEIGHT_HEADING = re.compile(r"(?i)weights?( ?[(\[].*)?")
_WEIGHT_ATTRIBUTE = r"""['"]{}['"]:\s*(?:np\.\w+\()?([^\s,)}}]+)"""


class Edges(NamedTuple):
    names: list[Any]
    pairs: np.ndarray  # The indices of each edge's vertices.
    weights: Callable[[], np.ndarray]  # Parsed on demand, since counting ignores them.


def parse_edge_weights(
    table: Table, vertex_columns: tuple[int, int], column: str | None = None
) -> np.ndarray:
    """Return the weight of the edge in each row of `table`: 1 if no column holds weights."""
    extra_columns = [
        index for index in range(max(table.width, len(table.header))) if index not in vertex_columns
    ]
    if extra_columns and any(cell.startswith("{") for cell in table.get_column(extra_columns[0])):
        return _parse_attributes(table, extra_columns[0], column or "weight")
    if column is not None:
        candidates = [table.find_column(column)]
    elif table.header:
        candidates = [
            index for index in extra_columns if _WEIGHT_HEADING.fullmatch(table.get_heading(index))
        ] or [
            index
            for index in table.find_numeric_columns()
            if index in extra_columns and not INDEX_HEADING.fullmatch(table.get_heading(index))
        ]
    else:
        nonempty_columns = [index for index in extra_columns if any(table.get_column(index))]
        candidates = [
            index for index in table.find_numeric_columns() if index in nonempty_columns
        ] or nonempty_columns[:1]
    if not candidates:
        return np.ones(len(table.rows))
    if len(candidates) > 1:
        cause = f"the weights could be in any of the columns {table.describe_columns(candidates)}"
        raise table.build_error(f"{cause}; give --column", 0)
    if "" in (cells := table.get_column(candidates[0])):
        raise table.build_error("this edge has no weight", cells.index(""))
    return table.parse_floats(candidates)[:, 0]


def _parse_attributes(table: Table, first_column: int, key: str) -> np.ndarray:
    """NetworkX writes a dictionary of attributes after the vertices."""
    pattern = re.compile(_WEIGHT_ATTRIBUTE.format(re.escape(key)))
    matches = [pattern.search(" ".join(row[first_column:])) for row in table.rows]
    if key != "weight" and not all(matches):
        raise table.build_error(f"this edge has no attribute {key!r}", matches.index(None))
    rows = [[match[1] if match else "1"] for match in matches]
    return Table(table.source, None, rows, table.lines, []).parse_floats([0])[:, 0]
