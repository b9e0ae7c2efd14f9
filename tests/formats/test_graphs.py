"""The graph readers: every format, and the rejection of malformed or ambiguous files."""

import random

import networkx as nx
import pytest
from support.input_files import write_input_file

import montecount as mc
from montecount.formats import graphs
from montecount.formats.graphs import read_edges, read_graph

TRIANGLE_METIS = "3 3\n2 3\n1 3\n1 2\n"


def read_text(tmp_path, text, name="graph.txt", **options):
    return read_edges(write_input_file(tmp_path, name, text), **options)


def list_edges(edges):
    return sorted({"-".join(sorted(str(edges.names[index]) for index in pair)) for pair in edges.pairs})


@pytest.mark.parametrize(
    ("text", "options", "vertex_count", "expected"),
    [
        ("Person,Friend\nAnna,Ben\n", {"header": True}, 2, ["Anna-Ben"]),
        ("Person,Friend\nAnna,Ben\n", {"header": False}, 4, ["Anna-Ben", "Friend-Person"]),
        ("Person,Friend,Years\nAnna,Ben,3\n", {}, 2, ["Anna-Ben"]),
        ("Anna,Ben\nBen,Cara\n", {}, 3, ["Anna-Ben", "Ben-Cara"]),
        ("a b\nc d\n", {}, 4, ["a-b", "c-d"]),
        ("source,target\nsource,a\n", {"header": False}, 3, ["a-source", "source-target"]),
        ("person,friend\n1,2\n2,3\n", {}, 3, ["1-2", "2-3"]),
        ("My small graph\nu v\n1 2\n2 3\n", {}, 3, ["1-2", "2-3"]),
        ("id,person,friend\n1,7,8\n2,8,9\n", {}, 3, ["7-8", "8-9"]),
        (",0,1\n0,7,8\n1,8,9\n2,9,8\n", {"header": True}, 3, ["7-8", "8-9"]),
        ("year,u,v\n2020,1,2\n2021,2,3\n", {}, 3, ["1-2", "2-3"]),
        ("person,friend\n1,2\n2,3\n3,1\n", {}, 3, ["1-2", "1-3", "2-3"]),
        ("Report,\n\nTarget,Source\nb,a\n", {}, 2, ["a-b"]),
        ("4 2\n1 2\n2 3\n", {"header": True}, 4, ["1-2", "2-3"]),
        ("4 2\n0 1\n1 2\n", {"input_format": "gset"}, 4, ["0-1", "1-2"]),
        ("4 2\n1 2\n2 3\n", {"header": False}, 4, ["1-2", "2-3", "2-4"]),
        ('1,"1,200"\n1200,3\n', {}, 3, ["1-1200", "1200-3"]),
        ("Ends,Ends\nsource,target\na,b\n", {"header": True}, 2, ["a-b"]),
        ("1 2\n2 3\n3\t4\n", {}, 4, ["1-2", "2-3", "3-4"]),
        ("1 2 3\n2 3 1\n3 1 2\n", {}, 3, ["1-2", "1-3", "2-3"]),
        ("1 2 0,5\n2 3 1,5\n", {}, 3, ["1-2", "2-3"]),
        ("1 2\t5\n2 3\t7\n", {}, 3, ["1-2", "2-3"]),
        ("1 2 # first, of two\n2 3\n", {}, 3, ["1-2", "2-3"]),
        ("1 2 5 1700000000\n2 3 5 1700000001\n", {"input_format": "edges"}, 3, ["1-2", "2-3"]),
        ('"New York" Rome\nRome "Le Mans"\n', {}, 3, ["Le Mans-Rome", "New York-Rome"]),
        ("New York\tRome\nRome\tLe Mans\n", {}, 3, ["Le Mans-Rome", "New York-Rome"]),
        ("Doe, Jo;Roe, Al\nRoe, Al;Poe, Ed\n", {}, 3, ["Doe, Jo-Roe, Al", "Poe, Ed-Roe, Al"]),
        ('"Doe, Jo",Al\nAl,Ed\n', {}, 3, ["Al-Doe, Jo", "Al-Ed"]),
        (",b,a,c\na,1,,0\nb,,1,1\nc,1,0,\n", {"input_format": "adjacency"}, 3, ["a-b", "b-c"]),
        ("0 1 0\n1 0 0\n0 0 0\n", {"input_format": "adjacency"}, 3, ["1-2"]),
        ("worker,task\n1,1\n2,1\n", {"input_format": "bipartite"}, 3, ["left:1-right:1", "left:2-right:1"]),
        ("% bip unweighted\n% 2 2 2\n1 1\n2 1\n", {}, 4, ["left:1-right:1", "left:2-right:1"]),
        ("% sym unweighted\n1 2 1 17\n2 3 1 18\n", {}, 3, ["1-2", "2-3"]),
        (
            "%%MatrixMarket matrix coordinate pattern general\n1 2 1\n1 2\n",
            {"input_format": "bipartite"},
            3,
            ["left:1-right:2"],
        ),
        ("%MatrixMarket matrix coordinate pattern symmetric\n4 4 2\n2 1\n3 2\n", {}, 4, ["1-2", "2-3"]),
        ("4 2\n2\n1 3\n2\n\n", {}, 4, ["1-2", "2-3"]),
        ("3 2 10 0\n1 2\n3 1 3\n1 2\n", {}, 3, ["1-2", "2-3"]),
        ("% title\n3 2 111 2\n1 5 5 2 9\n1 5 5 1 9 3 8\n1 5 5 2 8\n", {}, 3, ["1-2", "2-3"]),
        ("4 6\n2 3 4\n1 3 4\n1 2 4\n1 2 3\n", {}, 4, ["1-2", "1-3", "1-4", "2-3", "2-4", "3-4"]),
        (TRIANGLE_METIS, {"input_format": "metis"}, 3, ["1-2", "1-3", "2-3"]),
        ("p edge 4 4\ne 1 2\ne 2 3\n", {"input_format": "dimacs"}, 4, ["1-2", "2-3"]),
    ],
)
def test_graph_has_expected_edges(tmp_path, text, options, vertex_count, expected):
    edges = read_text(tmp_path, text, **options)
    assert (len(edges.names), list_edges(edges)) == (vertex_count, expected)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("Person,Friend\nAnna,Ben\nBen,Cara\n", "line 1: .* --header or --no-header"),
        ("u v\na b\nb c\n", "line 1: .* --header"),
        ("0,1\nAnna,Ben\nBen,Cara\n", "line 1: .* --header"),
        ("Graph 1\n1 2\n2 3\n", "line 1: .* --header"),
        ("source target\nsource a\na target\n", "line 1: .* --header"),
        ("4 2\n1 2\n2 3\n", "line 1: .* numbers of vertices and edges"),
        ("6 6\n2 3\n1 3\n1 2\n", "line 1: .* numbers of vertices and edges"),
        ("3 3 2\n1 2 1\n2 3 1\n", "line 1: .* numbers of vertices and edges"),
        ("0,1,0\n1,0,1\n0,1,0\n", "--input-format adjacency"),
        ("0 5 2\n5 0 7\n2 7 0\n", "--input-format adjacency"),
        (",a,b\na,0,1\nb,1,0\n", "--input-format adjacency"),
        ("a,b,c\n0,1,0\n1,0,1\n0,1,0\n", "--input-format adjacency"),
        ("1,1,0\n0,1,1\n1,0,1\n1,1,1\n", "--input-format adjacency"),
        ("1 2 3 4\n2 1 3 4\n", "line 1: .* more than two vertices"),
        ("1 2 3\n2 3\n3 4\n", "line 2: .* number or types of cells"),
        ("a,b,c\nb,d,c\nd,c,a\n", "line 1: .* more than two names"),
        ("Rome Paris\nParis Le Mans\n", "line 2: .* quote names"),
        ("Hall Lab\nHall Room 1\n", "line 2: .* quote names"),
        ("Room 1,2\nRoom 2,3\n", "line 1: .* quote names"),
        ("(0, 0),(0, 1)\n(0, 1),(1, 1)\n", "line 1: .* quote names"),
        ("source,target\nDoe, Jo,Al\n", "line 2: .* quote any name"),
        ("1;2\n2;1.000\n", "line 2: '1.000' could be vertex 1 or 1000"),
        ("1 2\n2,3\n3,4\n", "line 1: .* another separator"),
        ("Worker,T1,T2\nAnna,5,0\nBen,1,7\n", "labeled matrix"),
        ("1 -- 2\n2 -- 3\n", "line 1: '--' is not a vertex"),
        ("1,2\n2,,5\n", "line 2: expected two vertices"),
        ("1,2\n2,NaN\n", "line 2: 'NaN' is a missing value"),
        ("1,2\n2,3\nTotal,2\n", "line 3: this row is a total"),
        ("a,#b\n#b,c\na,c\n", "line 2: .* comment or an edge"),
        ("a,M\xfcller\na,M\xf6ller\n".encode("latin-1"), "line 1: .* UTF-8"),
        ("worker,task\n1,2\n2,1\n3,2\n", "--input-format bipartite"),
        ("worker,task\n1,2\n2,3\n", "--input-format bipartite"),
        ("cook,dish\n1,1\n2,3\n", "--input-format bipartite"),
        ("1 1\n1 2\n2 2\n3 1\n", "--input-format bipartite"),
        ("% asym unweighted\n1 2\n", "directed"),
        ("% sym unweighted\n% 2 3 3\n1 2\n", "truncated"),
        ("# Nodes: 3 Edges: 2\n1 2\n", "line 1: .* truncated"),
        (TRIANGLE_METIS, "--input-format metis"),
        ("p edge 4 4\ne 1 2\ne 2 3\n", "truncated; give --input-format dimacs"),
        ("p edge 3 1\ne 1 2\nf 2 3\n", "line 3: 'f'"),
        ("p cnf 3 1\n1 2 0\n", "formula"),
        ("3 1\n1 2 1\n2 3 1\n", "line 1: 1 edges are declared, but there are 2"),
    ],
)
def test_ambiguous_graph_is_rejected(tmp_path, text, message):
    with pytest.raises(mc.InputError, match=message):
        read_text(tmp_path, text)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("6 6\n2 3\n1 3\n1 2\n", "truncated"),
        ("3 1\n2\n1 3\n2\n", "1 edges are declared, but there are 2"),
        ("2 1\n2\n1\n1\n", "2 vertices are declared, but 3 lines follow"),
        ("2 1 1\n2 5\n1\n", "line 3: .* FMT = 001"),
        ("2 1 7\n2\n1\n", "line 1: expected the METIS header"),
    ],
)
def test_inconsistent_metis_is_rejected(tmp_path, text, message):
    with pytest.raises(mc.InputError, match=message):
        read_text(tmp_path, text, "g.graph")


def test_tuple_names_round_trip_through_networkx(tmp_path):
    grid = nx.grid_2d_graph(3, 3)
    nx.set_edge_attributes(
        grid, {edge: {"c": "x, y", "weight": index} for index, edge in enumerate(grid.edges)}
    )
    edges = read_text(tmp_path, "\n".join(nx.generate_edgelist(grid)))
    assert list_edges(edges) == sorted(f"{first}-{second}" for first, second in grid.edges)
    assert edges.weights().tolist() == list(range(12))


def test_several_weight_columns_need_the_column_option(tmp_path):
    text = "source,target,length,cost\na,b,1,2\n"
    with pytest.raises(mc.InputError, match="'length', 'cost'; give --column"):
        read_text(tmp_path, text).weights()
    assert read_text(tmp_path, text, column="Cost").weights().tolist() == [2]


def test_bulk_gset_reader_agrees_with_row_by_row_reader(tmp_path, monkeypatch):
    def read_outcome(text):
        try:
            edges = read_text(tmp_path, text)
            return edges.names, edges.pairs.tolist(), edges.weights().tolist()
        except mc.InputError as error:
            return str(error)

    rng, texts = random.Random(1), []
    tokens = [
        "1.0",
        "1e0",
        "+1",
        "-1",
        "0",
        "01",
        "9",
        "1.5",
        "1_0",
        "nan",
        "1e999",
        "1 # c",
        "1#",
        "",
        "1\n1 2 1",
    ]
    for _ in range(300):
        cells = [rng.choice(tokens) if rng.random() < 0.2 else cell for cell in "121231"]
        texts.append("3 2\n{} {} {}\n{} {} {}\n".format(*cells))
    assert sum(graphs.read_plain_gset(text) is not None for text in texts) > 50
    expected = list(map(read_outcome, texts))
    monkeypatch.setattr(graphs, "read_plain_gset", lambda text: None)
    assert list(map(read_outcome, texts)) == expected


@pytest.mark.parametrize(
    ("name", "text", "vertex_count"),
    [
        ("g.txt", "1 2\n2 3\n", 3),
        ("g.txt", "# a comment\n1\t2\n\n2\t3\n3\t2", 3),
        ("g.csv", "\ufeffSource,Target\r\n1,2\r\n2,3\r\n", 3),
        ("g.csv", 'from;to;weight\n"1";"2";0,5\n2;3;7\n;;\n', 3),
        ("g.txt", "1 2 {'weight': 3}\n2 3 {}\n", 3),
        ("g.csv", "source,target,note\n1.0,2,first\n2.00E+00,3,second\n", 3),
        ("g.col", "c title\np edge 4 2\ne 1 2\ne 2 3\ns 5\n", 4),
        ("g.col", "P EDGE 4 2\nE 1 2\nE 2 3\n", 4),
        ("g.txt", "4 2\n1 2 1\n2 3 -1\n", 4),
        ("g.graph", "% title\n4 2\n2\n1 3\n2\n\n", 4),
        ("g.graph", "4 2 011\n5 2 9\n5 1 9 3 8\n5 2 8\n5\n", 4),
        ("g.mtx", "%%MatrixMarket matrix coordinate pattern symmetric\n4 4 2\n2 1\n3 2\n", 4),
        ("g.graphml", "\n".join(nx.generate_graphml(nx.Graph([(1, 2), (2, 3)]))), 3),
    ],
)
def test_every_graph_format_is_parsed(tmp_path, name, text, vertex_count):
    names, pairs = read_graph(write_input_file(tmp_path, name, text))
    assert len(names) == vertex_count
    assert {"".join(sorted(str(names[index]) for index in pair)) for pair in pairs} == {"12", "23"}


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("g.txt", "", "no edge"),
        ("g.txt", "1 2\n3\n", "line 2: expected two vertices"),
        ("g.csv", "1,2\n#N/A,3\n3,4\n", "line 2: '#N/A' is a spreadsheet error value"),
        ("g.csv", "#REF!,#REF!\n1,2\n3,4\n", "line 1: '#REF!'"),
        ("g.col", "p edge 2 1\ne 1 3\n", "line 2: '3' is not a vertex"),
        ("g.col", "p edge 3 3\ne 1 3\n", "truncated"),
        ("g.col", "p sp 3 1\na 1 3 1\n", "directed"),
        ("g.col", "p edge 99999999999 0\n", "limit"),
        ("g.graph", "3 1\n2\n3\n", "one of its endpoints"),
        ("g.mtx", "%%MatrixMarket matrix coordinate pattern general\n2 2 1\n1 2\n", "directed"),
        ("g.graphml", "<graphml", "GraphML"),
    ],
)
def test_malformed_graph_raises_input_error(tmp_path, name, text, message):
    with pytest.raises(mc.InputError, match=message):
        read_graph(write_input_file(tmp_path, name, text))
