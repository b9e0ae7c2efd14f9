"""Every reader returns a problem or raises a one-line `InputError` for a mutated file."""

import gzip
import random
import re
import warnings

import pytest

import montecount as mc
from montecount.formats import source
from montecount.formats.graphs import read_graph
from montecount.formats.matrices import read_matrix
from montecount.structures.graph import Graph

EVENTS = {"a": 0.1, "b": 0.2, "c": 0.3}
GRAPHML = (
    '<graphml xmlns="http://graphml.graphdrawing.org/xmlns"><key id="w" for="edge" attr.name="weight" '
    'attr.type="double"/><graph edgedefault="undirected">\n<node id="a"/>\n<node id="b"/>\n'
    '<edge source="a" target="b"><data key="w">2</data></edge>\n</graph></graphml>'
)
TSPLIB_HEADER = "NAME: x\nTYPE: TSP\nDIMENSION: 3\nEDGE_WEIGHT_TYPE: "


def read_graph_problem(path):
    return mc.Forests(Graph.from_pairs(*read_graph(path, None)))


def read_matrix_problem(path):
    return mc.Permanent(read_matrix(path))


SEED_CORPUS = {
    "a.cnf": (
        mc.CNF.read,
        "c 1 x\nc t pwmc\np cnf 4 3\nc p show 1 2 0\nc p weight 1 0.3 0\n1 -2 0\n3 4 0\nx1 2 0\n",
    ),
    "b.cnf": (
        mc.CNF.read,
        "p cnf 3 1\nc ind 1 2 0\nc MUST MULTIPLY BY 2**3\nw 1 1/3\nw 2 -1\n1 2 3 0\n%\n0\n",
    ),
    "a.dnf": (mc.DNF.read, "p dnf 3 2\nw 1 1/3\n1 2 0\n-3 0\n"),
    "cuts.csv": (lambda path: mc.DNF.read(path, EVENTS), "ID,Event 1,Event 2\n1,a,b\n2,-c,\n"),
    "events.csv": (lambda path: mc.DNF.read(path.with_name("ab"), path), "Event;Probability\na;0,1\nb;2%\n"),
    "a.edges": (read_graph_problem, "source,target\n1,2\n2,3\n3,1\n"),
    "a.graph": (read_graph_problem, "3 2 1\n2 5\n1 5 3 1\n2 1\n"),
    "b.edges": (read_graph_problem, '# Nodes: 3 Edges: 2\n(0, 0) "a b" {}\n(0, 0) c {}\n'),
    "c.edges": (read_graph_problem, "Title\nid;worker;task;cost\n1;1;3;0,5\n2;2;3;1\n3;2;4;1\n"),
    "metis.txt": (read_graph_problem, "3 2\n2\n1 3\n2\n"),
    "konect": (mc.MaxCut.read, "% bip positive\n% 2 2 1\n1 1 3\n2 1 4\n"),
    "adjacency": (lambda path: mc.MaxCut.read(path, "adjacency"), ",a,b,Sum\na,0,1,1\nb,1,,1\n"),
    "items.csv": (mc.Knapsack.read, "2,10\nweight (kg),value\n1,4\n2,5\n"),
    "a.col": (read_graph_problem, "c x\np edge 3 2\ne 1 2\ne 2 3\n"),
    "a.graphml": (read_graph_problem, GRAPHML),
    "g.mtx": (read_graph_problem, "%%MatrixMarket matrix coordinate pattern symmetric\n3 3 2\n2 1\n3 2\n"),
    "m.mtx": (read_matrix_problem, "%%MatrixMarket matrix array real general\n2 2\n1\n2\n3\n4.5\n"),
    "m.csv": (read_matrix_problem, "Title\n,a,b\nx,1,2\ny,3,4.5\n"),
    "items": (mc.Knapsack.read, "3 10\n1 4\n2 5\n3 6.5\n"),
    "gset": (mc.MaxCut.read, "3 2\n1 2 1\n2 3 -1\n"),
    "old.wcnf": (mc.MaxSAT.read, "p wcnf 2 2 9\n9 1 2 0\n3 -1 0\n"),
    "new.wcnf": (mc.MaxSAT.read, "c x\nh 1 2 0\n3 -1 0\n"),
    "a.tsp": (mc.TSP.read, TSPLIB_HEADER + "GEO\nNODE_COORD_SECTION\n1 0 0\n2 3.5 4\n3 1 1\nEOF\n"),
    "b.tsp": (
        mc.TSP.read,
        TSPLIB_HEADER + "EXPLICIT\nEDGE_WEIGHT_FORMAT: UPPER_ROW\nEDGE_WEIGHT_SECTION\n1 2\n3\nEOF\n",
    ),
    "points.csv": (mc.TSP.read, "name,x,y\na,0,0\nb,3,4\nc,1,1\n"),
}
PRINTABLE_TOKENS = '0 -0 -1 1 2 7 1e999 1e-999 nan inf 1/0 0x1 1_0 ² ٣ + - . , ; " % # p c w x h e'
MUTATION_TOKENS = [
    *PRINTABLE_TOKENS.split(),
    *" \n\r\t\0\x1c\x85\u2028\ufeff",
    "",
    "9" * 11,
    "9" * 20,
    "9" * 5000,
]


def mutate_text(text, rng):
    tokens = re.split(r"(\W)" if rng.random() < 0.5 else r"(\s)", text)
    for _ in range(rng.randint(1, 3)):
        index, length = rng.randrange(len(tokens) + 1), rng.choice([0, 1, 1, 1, 4, 100])
        tokens[index : index + length] = [
            rng.choice(MUTATION_TOKENS if rng.random() < 0.7 else [*tokens, ""])
        ]
    data = "".join(tokens).encode()
    return rng.choice([*[data] * 20, gzip.compress(data)[:-5], data.replace(b"1", b"\xff")])


@pytest.mark.parametrize("name", SEED_CORPUS)
def test_mutated_file_is_parsed_or_rejected(name, tmp_path):
    read_problem, text = SEED_CORPUS[name]
    path = tmp_path / name
    rng = random.Random(name)
    outcomes = set()
    (tmp_path / "ab").write_text("a,b\n")
    for data in [text.encode(), *(mutate_text(text, rng) for _ in range(300))]:
        path.write_bytes(data)
        with warnings.catch_warnings(action="ignore", category=mc.InputWarning):
            try:
                outcomes.add(bool(read_problem(path)))
            except mc.InputError as error:
                outcomes.add("\n" in str(error) and data)
            except Exception as error:
                pytest.fail(f"{error!r} on {data[:300]!r}")
    assert outcomes == {True, False}


def test_decompression_bomb_is_rejected_before_parsing(tmp_path, monkeypatch):
    monkeypatch.setattr(source, "MAX_CHARACTERS", 16 << 20)
    (tmp_path / "bomb.gz").write_bytes(gzip.compress(b"c\n" * (9 << 20)))
    with pytest.raises(mc.InputError, match="longer than the limit"):
        next(source.Source(tmp_path / "bomb.gz").read_blocks())
