"""Graph files: format detection, and the readers of adjacency matrices and GraphML."""

import os
import re
from typing import Any

import numpy as np
lazy import networkx as nx
lazy from scipy.sparse import coo_array

from montecount.core.errors import InputError
from montecount.formats.source import Source, quote_token
lazy from montecount.formats.edge_list import read_edge_list
lazy from montecount.formats.edges import Edges
lazy from montecount.formats.matrices import read_dense_matrix
lazy from montecount.formats.matrix_market import is_matrix_market, read_matrix_market
lazy from montecount.formats.numbered_graphs import (
    KONECT_BANNER,
    build_bipartite_names,
    is_symmetric_relation,
    read_counted_edges,
    read_dimacs,
    read_konect,
    read_metis,
    read_plain_gset,
)
lazy from montecount.formats.table import Table, TableOptions, read_table

INPUT_FORMATS = ("adjacency", "bipartite", "dimacs", "edges", "graphml", "gset", "konect", "metis", "mtx")

_METIS_SUFFIXES = {".graph", ".mgraph", ".metis"}
_METIS_HEADER = re.compile(r"(?:\s*+%.*\n)*+\s*+(\d{1,8})[ \t]+\d+(?:[ \t]+[01]{1,3}(?:[ \t]+\d+)?)?[ \t]*\n")
_GSET_START = re.compile(
    r"(?:\s*+[#%].*\n)*+\s*+\d+[ \t]+\d+[ \t]*\n\s*\d+[ \t]+\d+[ \t]+[^\s#%{]+[ \t]*(\n|$)"
)


def read_graph(
    path: str | os.PathLike[str],
    input_format: str | None = None,
    *,
    header: bool | None = None,
    column: str | None = None,
) -> tuple[list[Any], np.ndarray]:
    return read_edges(path, input_format, header=header, column=column)[:2]


def read_edges(
    path: str | os.PathLike[str],
    input_format: str | None = None,
    *,
    header: bool | None = None,
    column: str | None = None,
) -> Edges:
    if input_format not in (None, *INPUT_FORMATS):
        raise InputError(f"input_format must be one of {', '.join(INPUT_FORMATS)}, not {input_format!r}")
    source = Source(path)
    text = source.read_text()
    detected = input_format or _detect_format(source, text, header)
    if column is not None and detected in ("adjacency", "dimacs", "metis", "mtx"):
        raise source.build_error(f"--column does not apply to the format {detected}")
    if detected == "gset" and column is None and (edges := read_plain_gset(text)):
        return edges
    if (
        input_format is None
        and detected in ("gset", "edges")
        and header is not False
        and (edges := _probe_metis(source, text))
    ):
        return edges
    match detected:
        case "adjacency":
            return _read_adjacency(source, text, header)
        case "bipartite" if is_matrix_market(source, text):
            return _build_bipartite(coo_array(read_matrix_market(source, text, keep_duplicates=True)))
        case "dimacs":
            return read_dimacs(source, text, is_explicit=input_format is not None)
        case "graphml":
            return _read_graphml(source, text, column)
        case "gset":
            return read_counted_edges(read_table(source, text, any_comment=True), column)
        case "konect":
            return read_konect(source, text, column)
        case "metis":
            return read_metis(source, text)
        case "mtx":
            return _build_symmetric(source, read_matrix_market(source, text, keep_duplicates=True), [])
    return read_edge_list(source, text, TableOptions(header, column), input_format)


def _detect_format(source: Source, text: str, header: bool | None) -> str:
    if is_matrix_market(source, text):
        return "mtx"
    if re.match(r"\s*<", text):
        return "graphml"
    if KONECT_BANNER.match(text):
        return "konect"
    if re.search(r"(?i)\n[ \t]*p[ \t]+[a-z]+[ \t]+\d+[ \t]+\d+", "\n" + text):
        return "dimacs"
    if _METIS_SUFFIXES.intersection(source.suffixes):
        return "metis"
    return "gset" if header is not False and _GSET_START.match(text) else "edges"


def _probe_metis(source: Source, text: str) -> Edges | None:
    """Return the graph if the text is valid METIS with a line for each vertex, and not an edge list."""
    header = _METIS_HEADER.match(text)
    if header is None:
        return None
    body = re.sub(r"(?m)^[ \t]*%.*\n", "", text[header.end() :]) if "%" in text else text[header.end() :]
    if not body.rstrip().count("\n") < int(header[1]) <= body.count("\n") + 1:
        return None
    try:
        edges = read_metis(source, text)
    except InputError:
        return None
    if (edges.pairs[:, 0] == edges.pairs[:, 1]).any():  # METIS itself allows no loops.
        return None
    widths = {len(line.split()) for line in [header[0].rstrip().rpartition("\n")[2], *body.split("\n")]} - {0}
    if widths in ({2}, {3}):
        raise source.build_error(
            "this is valid both as METIS and as an edge list; give --input-format metis or edges"
        )
    return edges


def _read_adjacency(source: Source, text: str, header: bool | None) -> Edges:
    values, row_labels, column_labels = read_dense_matrix(source, text, header)
    labels = row_labels or column_labels
    if len(set(labels)) != len(labels):
        raise source.build_error("two vertices have the same label")
    if row_labels and set(row_labels) == set(column_labels):
        column_indices = {label: index for index, label in enumerate(column_labels)}
        values = values[:, [column_indices[label] for label in row_labels]]
    elif row_labels and column_labels and not any(map(_is_generated_label, column_labels)):
        label = next(label for label in row_labels if label not in column_labels)
        raise source.build_error(
            f"the row {quote_token(label)} has no column, so this is not an adjacency matrix"
        )
    return _build_symmetric(source, values, labels)


def _is_generated_label(label: str) -> bool:
    """Return True for a label that pandas or R generates for a matrix without labels."""
    return bool(re.fullmatch(r"[VX]?\d+", label))


def _build_symmetric(source: Source, matrix: Any, names: list[Any]) -> Edges:
    matrix = coo_array(matrix)
    row_count, column_count = matrix.shape
    if row_count != column_count:
        advice = "give --input-format bipartite if its rows and columns are the two sides"
        raise source.build_error(f"the matrix is {row_count} by {column_count}, not square; {advice}")
    pairs, weights = np.column_stack(matrix.nonzero()).astype(np.int64), matrix.data[matrix.data != 0]
    if not is_symmetric_relation(pairs):
        raise source.build_error("the matrix is not symmetric, so the graph is directed")
    return Edges(names or list(range(1, row_count + 1)), pairs, lambda: weights)


def _build_bipartite(matrix: Any) -> Edges:
    pairs = np.column_stack(matrix.nonzero()) + np.array([0, matrix.shape[0]])
    return Edges(build_bipartite_names(*matrix.shape), pairs, lambda: matrix.data[matrix.data != 0])


def _read_graphml(source: Source, text: str, column: str | None) -> Edges:
    try:
        graph = nx.parse_graphml(text.lstrip())
    except Exception as error:  # NetworkX propagates many exception types.
        raise source.build_error(f"not valid GraphML: {error}") from None
    if graph.is_directed():
        raise source.build_error("the graph is directed")
    if len(re.findall(r"<graph[\s>]", text)) > 1:
        raise source.build_error("the file contains multiple or nested graphs; save one flat graph")
    attribute = column or "weight"
    default = graph.graph.get("edge_default", {}).get(attribute, "" if column else 1)
    edges = list(nx.convert_node_labels_to_integers(graph).edges(data=attribute, default=default))
    weights = Table(source, None, [[str(edge[2])] for edge in edges], [], [], [attribute])
    return Edges(list(graph), np.array([edge[:2] for edge in edges]), lambda: weights.parse_floats([0])[:, 0])
