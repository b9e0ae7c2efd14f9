"""Edge lists: a table with two vertices, and optionally a weight, in each row."""

import itertools
import re
from dataclasses import replace

import numpy as np

from montecount.formats.edges import Edges, parse_edge_weights
from montecount.formats.numbered_graphs import read_counted_edges
from montecount.formats.numbers import MISSING_VALUE, SPREADSHEET_ERROR, is_integer, is_numeric, parse_float
from montecount.formats.source import Source, quote_token
from montecount.formats.table import (
    HEADER_ADVICE,
    INDEX_HEADING,
    MAX_PREAMBLE_ROWS,
    TOTAL_LABEL,
    Row,
    Table,
    TableOptions,
    is_title,
    is_value,
    normalize_name,
    read_table,
)

_ENDPOINT_HEADING = re.compile(
    r"(?i)(source|target|from|to|src|dst|dest(ination)?|origin)([ _]?(node|vertex))?([ _]?id)?"
    r"|(node|vertex)[ _]?[12ab]"
)
_SYMMETRIC_HEADINGS = re.compile(
    r"(?i)u v|i j|x y|a b|(.{2,}?)[ _]?[1a] \1[ _]?[2b]|start end|head tail|tail head"
)
_SIDE_HEADING = re.compile(
    r"(?i)(left|right|row|col(umn)?|worker|employee|applicant|agent|machine|task|job|user|customer|item|product"
    r"|student|project|course|author|paper|actor|movie|man|men|woman|women|boy|girl)s?(?![a-z])"
)
_FLOAT_NAME = re.compile(r"\d{1,15}\.0+|\d{1,15}(\.\d+)?[eE]\+\d\d?")
_GROUPED_NAME = re.compile(r"[1-9]\d{0,2}([,. ']\d{3})+")
_SNAP_SIZE_COMMENT = re.compile(r"(?i)# *nodes: *(\d{1,18}),? +edges: *(\d{1,18})")
_MATRIX_ADVICE = "give --input-format adjacency or --input-format edges"
_QUOTING_ADVICE = "quote names that contain a space or a separator"


def read_edge_list(source: Source, text: str, options: TableOptions, input_format: str | None) -> Edges:
    """`input_format` is "edges", "bipartite", or None, which rejects a file that may have another format."""
    table = read_table(source, text, any_comment=True)
    if re.search(r"\s[#%]", text) and table.delimiter is None:
        table = replace(table, rows=list(map(_remove_comment, table.rows)))
    if not table.rows:
        raise source.build_error("the file contains no edge")
    if input_format is None:
        _reject_adjacency_matrix(table)
    if options.header is not False and input_format is None and _starts_with_size_line(table):
        if options.header:
            return read_counted_edges(table, options.column)
        cause = "this row could be an edge, or the numbers of vertices and edges"
        raise table.build_error(f"{cause}; {HEADER_ADVICE}, or --input-format", 0)
    table = _split_header(table, options.header)
    if not table.rows:
        raise source.build_error("the file contains no edge")
    table.check_header_width()
    vertex_columns = _find_vertex_columns(table, options.column)
    first, second = map(table.get_column, vertex_columns)
    cells = list(itertools.chain.from_iterable(zip(first, second, strict=True)))
    names = {cell: _normalize_vertex(cell) for cell in dict.fromkeys(cells)}
    _check_names(table, cells, names)
    if input_format == "bipartite":
        cells = [side + names[cell] for side, cell in zip(itertools.cycle(["left:", "right:"]), cells)]
        names = {cell: cell for cell in cells}
    indices = {name: index for index, name in enumerate(dict.fromkeys(names.values()))}
    cell_indices = {cell: indices[name] for cell, name in names.items()}
    pairs = np.fromiter(map(cell_indices.__getitem__, cells), np.int64, len(cells)).reshape(-1, 2)
    edges = Edges(list(indices), pairs, lambda: parse_edge_weights(table, vertex_columns, options.column))
    if input_format is None:
        _check_extra_cells(table, edges, vertex_columns, options.column)
        _reject_shared_numbers(table, edges, vertex_columns)
        _check_comments(table, edges)
    return edges


def _remove_comment(row: Row) -> Row:
    return row[: next((index for index in range(2, len(row)) if row[index].startswith(("#", "%"))), len(row))]


def _normalize_vertex(cell: str) -> str:
    """Return the canonical vertex name: a spreadsheet may write 7 as 7.0 or 7E+00, and 1200 as 1,200."""
    if is_integer(cell):
        return cell
    cell = normalize_name(cell)
    if not cell[:1].isdecimal():
        return cell
    if _FLOAT_NAME.fullmatch(cell) and float(cell).is_integer():
        return str(int(float(cell)))
    return re.sub(r"\D", "", cell) if _GROUPED_NAME.fullmatch(cell) else cell


def _has_numbered_vertices(rows: list[Row]) -> bool:
    cells = {cell for row in rows for cell in row[:2]}
    return bool(rows) and all(is_integer(_normalize_vertex(cell)) for cell in cells)


def _reject_adjacency_matrix(table: Table) -> None:
    width = len(table.rows[-1])
    # Below a header, and to the right of labels, the matrix is the last square of the table.
    for size in (width, width - 1):
        rows = table.rows[-size:]
        if not 2 <= size <= len(table.rows) <= size + MAX_PREAMBLE_ROWS or len(rows[0]) < 3:
            continue
        previous_row = table.rows[-size - 1] if len(table.rows) > size else []
        is_labeled = (
            [row[0] for row in rows] == previous_row[-size:]
            and size < len(rows[0])
            and not (len(previous_row) > size and is_numeric(previous_row[0]))
        )
        diagonal = [row[index - size] if len(row) >= size else "?" for index, row in enumerate(rows)]
        is_unlabeled = size == len(rows[0]) and len(table.rows) <= size + 1
        if is_labeled or (is_unlabeled and not any(parse_float(cell or "0") != 0 for cell in diagonal)):
            raise table.source.build_error(
                f"this could be an adjacency matrix or an edge list; {_MATRIX_ADVICE}"
            )


def _starts_with_size_line(table: Table) -> bool:
    """Return True if the first row could count the later rows' vertices and edges, even if truncated."""
    sizes, rows = list(filter(None, table.rows[0])), table.rows[1:]
    if not rows or not 2 <= len(sizes) <= 3 or not all(map(is_integer, sizes)):
        return False
    if len(sizes) == 3:  # The size line of a Matrix Market file without its banner.
        is_plausible = sizes[0] == sizes[1] and int(sizes[2]) == len(rows)
    else:
        vertex_count, edge_count = map(int, sizes)
        is_edge = edge_count != vertex_count and edge_count <= vertex_count + 1
        is_plausible = edge_count == len(rows) or (edge_count > len(rows) and not is_edge)
    return is_plausible and all(
        is_integer(cell) and int(cell) <= int(sizes[0]) for row in rows for cell in row[:2]
    )


def _find_endpoint_headings(row: Row) -> list[int]:
    return [index for index, cell in enumerate(row) if _ENDPOINT_HEADING.fullmatch(cell)]


def _split_header(table: Table, header: bool | None) -> Table:
    if header is False:
        return table
    rows = table.rows
    numbered_start = next(
        (index for index, row in enumerate(rows[:MAX_PREAMBLE_ROWS]) if any(map(is_value, row[:2]))), 0
    )
    is_numbered = numbered_start > 0 and _has_numbered_vertices(rows[numbered_start:])

    def is_edge(row: Row) -> bool:
        if is_numbered:
            return any(map(is_value, row[:2]))
        return not is_title(row) and len(row) == len(rows[-1]) and not (header and row is rows[0])

    index = table.find_known_header(lambda row: len(_find_endpoint_headings(row)) >= 2, is_edge)
    if index is None and is_numbered:
        return table.split_header(header, is_edge, lambda row: False)
    if index is not None:
        headings = {rows[index][column] for column in _find_endpoint_headings(rows[index])}
        is_reused = any(not headings.isdisjoint(row) for row in rows[index + 1 :])
        if header or not is_reused:
            return table.extract_header(0 if is_reused and not is_title(rows[0]) else index)
        raise table.build_error(
            f"this row could be a header, but its names recur as vertices; {HEADER_ADVICE}", index
        )
    title_count = len(list(itertools.takewhile(is_title, rows[: min(len(rows) - 1, MAX_PREAMBLE_ROWS)])))
    if header or _is_unrecognized_header(table.slice_rows(title_count)):
        return table.extract_header(title_count)
    return table


def _is_unrecognized_header(table: Table) -> bool:
    """Return whether the first row is a header. Raise `InputError` if it could also be an edge."""
    first_row, rows = table.rows[0], table.rows[1:]
    if not rows or len(first_row) < 2 or any(map(MISSING_VALUE.fullmatch, first_row[:2])):
        return False
    names = list(map(_normalize_vertex, first_row[:2]))
    if all(map(is_integer, names)) and any(is_integer(_normalize_vertex(cell)) for cell in rows[0][:2]):
        return False
    cells = {cell for row in rows for cell in row[:2]}
    other_names = set(map(_normalize_vertex, cells))
    has_weight = len(first_row) > 2 and (is_value(first_row[2]) or first_row[2].startswith("{"))
    if not other_names.isdisjoint(names):
        # 'Graph 1' above numbered vertices may be a title or an edge.
        if has_weight or not all(map(is_integer, other_names)):
            return False
    elif has_weight:
        return False
    elif len(first_row) > 2 and first_row[2] and all(len(row) > 2 and is_numeric(row[2]) for row in rows):
        return True
    elif not first_row[0] or INDEX_HEADING.fullmatch(first_row[0]):
        return len(first_row) > 2
    elif set(map(_get_name_pattern, names)) <= set(map(_get_name_pattern, other_names)) and " ".join(
        names
    ).lower() not in (
        "u v",
        "i j",
        "x y",
    ):
        return False
    raise table.build_error(
        f"{quote_token(' '.join(first_row[:2]))} could be a header or an edge; {HEADER_ADVICE}", 0
    )


def _get_name_pattern(name: str) -> str:
    """Return a pattern that is equal for systematic names, such as v1 and v27, or a and b."""
    return re.sub(r"\d+", "0", re.sub(r"^[a-z]$", "a", re.sub(r"^[A-Z]$", "A", name)))


def _find_vertex_columns(table: Table, value_heading: str | None) -> tuple[int, int]:
    columns = _find_endpoint_headings(table.header)
    if len(columns) > 2:
        cause = f"the vertices could be in any of the columns {table.describe_columns(columns)}"
        raise table.source.build_error(f"{cause}; rename all but two", table.header_line)
    if len(columns) < 2:
        columns = [
            index
            for index in range(table.width)
            if any(index < len(row) and row[index] for row in table.rows)
        ]
        if table.header and value_heading is not None:
            value_column = table.find_column(value_heading)
            columns = [index for index in columns if index != value_column]
        if table.header and len(columns) > 2 and INDEX_HEADING.fullmatch(table.get_heading(columns[0])):
            del columns[0]
        if [table.get_heading(index).lower() for index in columns[1:3]] in (["u", "v"], ["i", "j"]):
            del columns[0]
    if len(columns) < 2:
        raise table.build_error("expected two vertices, and optionally a weight", 0)
    return columns[0], columns[1]


def _check_names(table: Table, cells: list[str], names: dict[str, str]) -> None:
    """Reject names that are missing values or fragments of a wrongly split row. `cells` has two per row."""
    text_names = [cell for cell, name in names.items() if not is_integer(name)]
    is_numbered = sum(not MISSING_VALUE.fullmatch(text_name) for text_name in text_names) == 0
    table.check_encoding(
        cells if any("\ufffd" in text_name for text_name in text_names) else [], cells_per_row=2
    )
    if any(map(is_integer, names)):
        for cell in (cell for cell in names if cell.endswith(".000") and _GROUPED_NAME.fullmatch(cell)):
            digits = cell[:-4]
            cause = f"{quote_token(cell)} could be vertex {digits} or {digits}000; write it without the point"
            raise table.build_error(cause, cells.index(cell) // 2)
    for text_name in text_names:
        if not text_name:
            cause = "expected two vertices, and optionally a weight"
        elif SPREADSHEET_ERROR.fullmatch(text_name):
            cause = f"{quote_token(text_name)} is a spreadsheet error value, not a vertex"
        elif is_numbered or text_name.lower() == "n/a":
            cause = f"{quote_token(text_name)} is a missing value, not a vertex"
        elif re.fullmatch(r"[-<>=|]+|\d+:", text_name):
            cause = f"{quote_token(text_name)} is not a vertex; write only two names and a weight in each row"
        elif _is_fragment(table, text_name):
            cause = f"{quote_token(text_name)} may be part of a name, or several; {_QUOTING_ADVICE}"
        elif (
            TOTAL_LABEL.fullmatch(text_name)
            and len(cells) > 4
            and cells.index(text_name) == len(cells) - 2
            and is_numeric(cells[-1])
        ):
            cause = "this row is a total, not an edge; delete it"
        else:
            continue
        raise table.build_error(cause, cells.index(text_name) // 2)
    if table.header and table.header in table.rows:
        raise table.build_error("this row repeats the header; delete it", table.rows.index(table.header))


def _is_fragment(table: Table, name: str) -> bool:
    if (
        name.count("(") != name.count(")")
        or name.count("[") != name.count("]")
        or "\n" in name
        or "\t" in name
    ):
        return True
    if table.delimiter is None and " " not in name:
        return bool(re.search('^[^(]*[,;]|^"|"$', name))
    return table.delimiter == "," and ";" in name


def _check_extra_cells(
    table: Table, edges: Edges, columns: tuple[int, int], value_heading: str | None
) -> None:
    """Check that the cells beside the vertices are unambiguously attributes of the edge."""
    if table.width == 2 or (table.delimiter and len(_find_endpoint_headings(table.header)) == 2):
        return
    labels = table.get_column(0)
    has_labels = table.header and len(set(labels)) == len(labels) > 1 and not any(map(is_numeric, labels))
    has_edge_ids = table.get_heading(0) and INDEX_HEADING.fullmatch(table.get_heading(0))
    if (
        has_labels
        and not has_edge_ids
        and all(is_numeric(cell or "0") for row in table.rows for cell in row[1:])
    ):
        raise table.source.build_error(f"this could be a labeled matrix or an edge list; {_MATRIX_ADVICE}")
    is_numbered = all(map(is_integer, edges.names))
    text_names = set() if is_numbered else {name for name in edges.names if not is_integer(name)}
    advice = "give --input-format edges to read only its first two cells, or another --input-format"
    start, first_shape = max(columns) + 1, None
    row_suffixes = [tuple(row[start:]) for row in table.rows]
    for suffix in dict.fromkeys(row_suffixes):
        extra_cells = list(filter(None, suffix))
        if extra_cells and extra_cells[0].startswith("{"):
            continue
        number_count = sum(map(is_value, extra_cells))
        shape = (number_count, 0 if is_numbered else len(extra_cells))
        first_shape = first_shape or shape
        if not text_names.isdisjoint(extra_cells) and table.header:
            cause = "more than two columns name vertices; name the two vertex columns 'source' and 'target'"
        elif table.header and table.delimiter:
            continue
        elif number_count > 1 and value_heading is None and not table.header:
            cause = f"this row has more than two vertices and a weight; {advice}"
        elif extra_cells and not is_value(extra_cells[0]) and not is_numbered and not table.header:
            cause = f"this row has more than two names; {_QUOTING_ADVICE}, or {advice}"
        elif shape != first_shape:
            cause = f"this row and line {table.lines[0]} differ in their number or types of cells"
            cause += f"; {_QUOTING_ADVICE}, or {advice}"
        else:
            continue
        raise table.build_error(cause, row_suffixes.index(suffix))


def _reject_shared_numbers(table: Table, edges: Edges, columns: tuple[int, int]) -> None:
    """Reject a list whose columns could number the two sides of a bipartite graph separately."""
    if not all(map(is_integer, edges.names)):
        return
    if len(edges.pairs) > 2 and set(edges.names) <= {"0", "1"}:
        raise table.source.build_error(f"the rows could be those of a matrix, or edges; {_MATRIX_ADVICE}")
    numbers = np.array(edges.names, np.int64)[edges.pairs]
    loop_count = np.count_nonzero(numbers[:, 0] == numbers[:, 1])
    starts = numbers.min(axis=0)
    headings = [table.get_heading(index) for index in columns]
    is_symmetric = len(_find_endpoint_headings(headings)) == 2 or _SYMMETRIC_HEADINGS.fullmatch(
        " ".join(headings)
    )
    if table.header and not is_symmetric:
        directed = set(map(tuple, edges.pairs.tolist()))
        reciprocal_count = sum(pair[::-1] in directed for pair in directed)
        has_side_headings = all(map(_SIDE_HEADING.match, headings)) and np.isin(*numbers.T).any()
        is_ambiguous = (
            loop_count
            or has_side_headings
            or (0 < reciprocal_count < len(directed) and starts[0] == starts[1])
        )
    else:
        is_ambiguous = loop_count > 1 and starts[0] == starts[1]
        is_ambiguous = is_ambiguous and all(len(np.unique(side)) == np.ptp(side) + 1 for side in numbers.T)
    if is_ambiguous:
        cause = "the two columns share numbers, which could name the same vertices or those of two sides"
        raise table.source.build_error(f"{cause}; give --input-format edges or --input-format bipartite")


def _check_comments(table: Table, edges: Edges) -> None:
    """Check the sizes in SNAP's comment, and that no comment is an edge of a vertex such as #tag."""
    advice = "give --input-format edges to ignore the comments"
    has_comment_prefix = bool(table.comments) and any(name.startswith(("#", "%")) for name in edges.names)
    for line, text in table.comments:
        if has_comment_prefix and re.match(r"[#%]\w", text):
            raise table.source.build_error(
                f"this line could be a comment or an edge; quote its names, or {advice}", line
            )
        if sizes := _SNAP_SIZE_COMMENT.match(text):
            vertex_count, edge_count = map(int, sizes.groups())
            if vertex_count != len(edges.names) or edge_count > len(edges.pairs):
                cause = (
                    f"{vertex_count} vertices and {edge_count} edges are declared, but there are"
                    f" {len(edges.names)} and {len(edges.pairs)}: the file may be truncated"
                )
                raise table.source.build_error(f"{cause}; {advice}", line)
