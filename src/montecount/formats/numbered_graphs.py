"""Graph formats whose header counts the vertices and edges: DIMACS, Gset, METIS and KONECT."""

import io
import itertools
import re
from dataclasses import replace

import numpy as np

from montecount.formats.edges import Edges, parse_edge_weights
from montecount.formats.numbers import is_integer
from montecount.formats.source import Source, quote_token
from montecount.formats.table import MAX_ROWS, Row, Table, read_table

KONECT_BANNER = re.compile(r"\s*% *(sym|asym|bip) +\w+[ \t]*\n(?:% *(\d{1,18}) +(\d{1,18}) +(\d{1,18})\s)?")

# Comments, vertex weights, solutions, drawing parameters, and the terminals and length of a path.
_IGNORED_DIMACS_LINES = {"n", "s", "d", "v", "x", "t", "l"}
_GSET_HEADER = re.compile(r"([0-9]{1,7})[ \t]+([1-9][0-9]{0,9})[ \t]*\n(?=[0-9])")


def _parse_size_fields(source: Source, words: Row, line: int) -> tuple[int, int]:
    if len(words) != 2 or not all(map(is_integer, words)):
        raise source.build_error("expected the numbers of vertices and edges", line)
    if int(words[0]) > MAX_ROWS:
        raise source.build_error(f"{words[0]} vertices are above the limit of {MAX_ROWS}", line)
    return int(words[0]), int(words[1])


def _parse_vertices(table: Table, column: int, vertex_count: int, first_vertex: int = 1) -> np.ndarray:
    """Return the vertices in `column` as indices from 0."""
    cells, last_vertex = table.get_column(column), vertex_count + first_vertex - 1
    indices = {cell: int(cell) - first_vertex if is_integer(cell) else -1 for cell in set(cells)}
    vertices = np.fromiter(map(indices.__getitem__, cells), np.int64, len(cells))
    if len(invalid := np.flatnonzero((vertices < 0) | (vertices >= vertex_count))):
        cell = cells[invalid[0]]
        cause = f"{quote_token(cell)} is not a vertex from {first_vertex} to {last_vertex}"
        raise table.build_error(cause if cell else "an edge needs two vertices", invalid[0])
    return vertices


def _build_edges(table: Table, vertex_count: int, column: str | None = None, first_vertex: int = 1) -> Edges:
    pairs = np.column_stack([_parse_vertices(table, index, vertex_count, first_vertex) for index in (0, 1)])
    names = list(range(first_vertex, vertex_count + first_vertex))
    return Edges(names, pairs, lambda: parse_edge_weights(table, (0, 1), column))


def _describe_count_mismatch(declared_count: int, actual: int) -> str:
    return f"{declared_count} edges are declared, but there are {actual}" + ": the file may be truncated" * (
        actual < declared_count
    )


def is_symmetric_relation(pairs: np.ndarray) -> bool:
    """Return True if the reverse of every pair is listed as well."""
    keys, reversed_keys = np.sort(pairs @ [MAX_ROWS, 1]), np.sort(pairs @ [1, MAX_ROWS])
    return np.array_equal(keys, reversed_keys) or np.array_equal(np.unique(keys), np.unique(reversed_keys))


def _reject_extra_cells(table: Table) -> None:
    for index, row in enumerate(table.rows if table.width > 3 else ()):
        if any(row[3:]) and not row[3].startswith(("#", "%")) and not row[2].startswith(("#", "%")):
            raise table.build_error("expected two vertices and a weight, but the row has more cells", index)


def read_dimacs(source: Source, text: str, is_explicit: bool) -> Edges:
    size_fields, header_line, rows, lines = None, 0, [], []
    for line, words in enumerate(map(str.split, text.lower().split("\n")), 1):
        if not words:
            continue
        if words[0] == "e" or words[0].isdecimal():
            if size_fields is None:
                raise source.build_error("an edge comes before the header 'p edge VERTICES EDGES'", line)
            rows.append(words[words[0] == "e" :])
            lines.append(line)
        elif words[0] == "p" and len(words) > 1:
            if words[1].endswith(("cnf", "dnf")):
                raise source.build_error("this is a formula, not a graph", line)
            if size_fields not in (None, new_size_fields := _parse_size_fields(source, words[2:], line)):
                raise source.build_error(f"this header differs from the one on line {header_line}", line)
            size_fields, header_line = new_size_fields, line
        elif words[0] == "a":
            raise source.build_error("an arc makes the graph directed", line)
        elif size_fields and words[0][0] not in "c#%" and words[0] not in _IGNORED_DIMACS_LINES:
            raise source.build_error(
                f"{quote_token(words[0])} is not a DIMACS line type; a comment starts with 'c'", line
            )
    if size_fields is None:
        raise source.build_error("no header 'p edge VERTICES EDGES'")
    _reject_extra_cells(table := Table(source, None, rows, lines, []))
    edges, declared_count = _build_edges(table, size_fields[0]), size_fields[1]
    if len(rows) < declared_count and not (is_explicit and 2 * len(rows) == declared_count):
        advice = "; give --input-format dimacs if the header counts each edge twice" * (
            2 * len(rows) == declared_count
        )
        raise source.build_error(_describe_count_mismatch(declared_count, len(rows)) + advice, header_line)
    if len(rows) > declared_count and not (
        len(rows) == 2 * declared_count and is_symmetric_relation(edges.pairs)
    ):
        source.emit_warning(
            f"{_describe_count_mismatch(declared_count, len(rows))}; using them all", header_line
        )
    return edges


def read_plain_gset(text: str) -> Edges | None:
    """Parse a regular file in bulk. Return None for any other, which `read_counted_edges` then validates."""
    header = _GSET_HEADER.match(text)
    if (
        header is None
        or text.encode().translate(None, b"0123456789+-.eE \t\n")
        or re.search(r"\+(?<![eE]\+)", text)
    ):
        return None
    try:
        rows = np.loadtxt(io.StringIO(text[header.end() :]), "(2,)i8,f8", comments=None, ndmin=1)
    except ValueError:
        return None
    pairs, weights, vertex_count = rows["f0"] - 1, rows["f1"], int(header[1])
    if len(rows) != int(header[2]) or not 0 <= pairs.min() <= pairs.max() < vertex_count:
        return None
    return (
        Edges(list(range(1, vertex_count + 1)), pairs, lambda: weights)
        if np.isfinite(weights).all()
        else None
    )


def read_counted_edges(table: Table, column: str | None = None) -> Edges:
    """Read a row `VERTICES EDGES` and a row for each edge, as in Gset. Vertices count from 1, or from 0."""
    if not table.rows:
        raise table.source.build_error("expected the numbers of vertices and edges")
    vertex_count, declared_count = _parse_size_fields(
        table.source, list(filter(None, table.rows[0])), table.lines[0]
    )
    body = table.slice_rows(1)
    _reject_extra_cells(body)
    first_vertex = 0 if any("0" in row[:2] for row in body.rows) else 1
    edges = _build_edges(body, vertex_count, column, first_vertex)
    if len(body.rows) != declared_count and not (
        len(body.rows) == 2 * declared_count and is_symmetric_relation(edges.pairs)
    ):
        advice = "give --input-format if the file is not Gset"
        raise table.build_error(f"{_describe_count_mismatch(declared_count, len(body.rows))}; {advice}", 0)
    return edges


def read_metis(source: Source, text: str) -> Edges:
    """Parse METIS. Line i lists the neighbors of vertex i, so a blank line is an isolated vertex."""
    lines = [
        (line_number, line.split())
        for line_number, line in enumerate(text.split("\n"), 1)
        if line.lstrip()[:1] != "%"
    ]
    (header_line, header), *adjacency_lines = list(itertools.dropwhile(lambda line: not line[1], lines)) or [
        (1, [])
    ]
    vertex_count, declared_count = _parse_size_fields(source, header[:2], header_line)
    flags, constraint_count = (*header[2:3], "0")[0].zfill(3), (*header[3:4], "0")[0]
    if len(header) > 4 or not re.fullmatch("[01]{3}", flags) or not is_integer(constraint_count):
        raise source.build_error("expected the METIS header 'VERTICES EDGES [FMT [NCON]]'", header_line)
    has_size, has_weights, has_edge_weights = (flag == "1" for flag in flags)
    prefix_length = has_size + has_weights * max(1, int(constraint_count))  # METIS reads NCON = 0 as 1.
    stride, line_count = 1 + has_edge_weights, len(adjacency_lines)
    while adjacency_lines and not adjacency_lines[-1][1]:
        adjacency_lines.pop()
    if len(adjacency_lines) > vertex_count or (prefix_length and len(adjacency_lines) < vertex_count):
        cause = f"{vertex_count} vertices are declared, but {len(adjacency_lines)} lines follow"
        raise source.build_error(f"{cause}; give --input-format if the file is not METIS", header_line)
    rows, line_numbers = [], []
    for vertex, (line, words) in enumerate(adjacency_lines, 1):
        if len(words) < prefix_length or (len(words) - prefix_length) % stride:
            raise source.build_error(f"this line does not have the weights that FMT = {flags} declares", line)
        name, starts = str(vertex), range(prefix_length, len(words), stride)
        rows += [[name, *words[start : start + stride]] for start in starts]
        line_numbers += [line] * len(starts)
    edges = _build_edges(Table(source, None, rows, line_numbers, []), vertex_count)
    if not is_symmetric_relation(edges.pairs):
        cause = "an edge is listed at only one of its endpoints"
        advice = (
            "the file may be truncated"
            if len(adjacency_lines) < vertex_count
            else "a blank line counts as a vertex"
        )
        raise source.build_error(f"{cause}; {advice}")
    loop_count = np.count_nonzero(edges.pairs[:, 0] == edges.pairs[:, 1])
    # With a line for every vertex, a header that counts both directions cannot hide a truncation.
    counts_twice = len(rows) == declared_count and len(adjacency_lines) == vertex_count <= line_count
    if not len(rows) - loop_count <= 2 * declared_count <= len(rows) + loop_count and not counts_twice:
        raise source.build_error(_describe_count_mismatch(declared_count, len(rows) // 2), header_line)
    return edges


def read_konect(source: Source, text: str, column: str | None) -> Edges:
    """Parse KONECT. `% bip` numbers each side from 1. A second comment gives the edge and vertex counts."""
    banner, table = KONECT_BANNER.match(text), read_table(source, text, any_comment=True)
    if banner is None or banner[1] == "asym":
        cause = "the graph is directed" if banner else "expected '% sym' or '% bip'"
        raise source.build_error(
            f"{cause}; give --input-format edges to read its rows as undirected edges", 1
        )
    table = replace(table, rows=[row[:3] for row in table.rows]) if column is None else table  # Timestamps.
    if banner[2] and int(banner[2]) != len(table.rows):
        raise source.build_error(_describe_count_mismatch(int(banner[2]), len(table.rows)), 2)
    limits = [
        _parse_size_fields(source, [size, "0"], 2)[0] if size else MAX_ROWS for size in banner.group(3, 4)
    ]
    pairs = np.column_stack([_parse_vertices(table, index, limits[index]) for index in (0, 1)])
    sizes = limits if banner[2] else (pairs.max(axis=0, initial=-1) + 1).tolist()
    names: list[int] | list[str] = list(range(1, max(sizes) + 1))
    if banner[1] == "bip":
        names = build_bipartite_names(*sizes)
        pairs[:, 1] += sizes[0]
    return Edges(names, pairs, lambda: parse_edge_weights(table, (0, 1), column))


def build_bipartite_names(left_count: int, right_count: int) -> list[str]:
    sides = ("left", left_count), ("right", right_count)
    return [f"{side}:{number}" for side, count in sides for number in range(1, count + 1)]
