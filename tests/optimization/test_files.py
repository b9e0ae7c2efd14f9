"""Reading optimization problems from files."""

import itertools
import json

import numpy as np
import pytest
from support.optimization import (
    RECTANGLE_TSPLIB,
)
from support.paths import SHARED

import montecount as mc


@pytest.mark.parametrize(
    ("metric", "a", "b", "distance"),
    [
        ("EUC_2D", "0 0", "1.5 2", 3),  # Halves are rounded up.
        ("EUC_3D", "0 0 0", "1 2 2.2", 3),
        ("CEIL_2D", "0 0", "3 4.01", 6),
        ("MAN_2D", "0 0", "1.3 -1.3", 3),  # The sum is rounded, not its terms.
        ("MAN_3D", "0 0 0", "1.4 1.4 1.4", 4),
        ("MAX_2D", "0 0", "2.5 -1", 3),
        ("MAX_3D", "0 0 0", "1 2 -7.4", 7),
        ("ATT", "0 0", "10 0", 4),
        ("ATT", "0 0", "30 10", 10),
        ("GEO", "0 0", "0 0.59", 110),  # 59 minutes, at 111.32 km per degree.
        ("GEO", "0 -0.30", "0 0.30", 112),
        ("XRAY1", "350 0 0", "10 5 5", 2000),
        ("XRAY2", "0 0 0", "1 3 1", 200),
    ],
)
def test_tsplib_distances(write_input, metric, a, b, distance):
    text = f"TYPE : TSP\nDIMENSION : 2\nEDGE_WEIGHT_TYPE : {metric}\nNODE_COORD_SECTION\n1 {a}\n2 {b}"
    assert mc.optimize(mc.TSP.read(write_input(text))).best == 2 * distance


@pytest.mark.parametrize("layout", [*itertools.product(("UPPER", "LOWER"), ("", "DIAG"), ("ROW", "COL"))])
def test_tsplib_layouts(write_input, layout):
    triangle, diagonal, major_order = layout
    matrix = np.triu(np.arange(25).reshape(5, 5), 1)
    matrix += matrix.T
    cells = [(i, j) if major_order == "ROW" else (j, i) for i in range(5) for j in range(5)]
    entries = [matrix[i, j] for i, j in cells if (diagonal if i == j else (i < j) == (triangle == "UPPER"))]
    header = f"DIMENSION: 5\nEDGE_WEIGHT_TYPE: EXPLICIT\nEDGE_WEIGHT_FORMAT: {'_'.join(filter(None, layout))}"
    problem = mc.TSP.read(write_input(f"{header}\nEDGE_WEIGHT_SECTION\n{' '.join(map(str, entries))}"))
    assert (problem.compute_distances(*np.indices((5, 5))) == matrix).all()


@pytest.mark.parametrize(
    "text",
    [
        RECTANGLE_TSPLIB,
        "\ufeff" + RECTANGLE_TSPLIB.lower().replace("\n", "\r\n\r\n").replace(" ", "\t"),
        RECTANGLE_TSPLIB.replace("1 0 0\n2 3 4", "2 3.0e0 4\n1 0 0"),
        "0,0\n3,4\n0,4\n3,0",
        "1 0 0\n2 3 4\n3 0 4\n4 3 0\n",
        "Stops of 2024\n\nname;Y;X;demand\nA;0;0;5\nB;4,0;3,0;6\n;;;\nC;4;0;7\nD;0;3;1\n",
        'city,east,north\n"A, B",0,0\nC,3,4\nD,0,4\nE,3,0\n',
        "x,y,z\n0,0,0\n0,3,4\n0,0,4\n0,3,0\n",
    ],
)
def test_city_file_variants_give_same_tour(write_input, text):
    result = mc.optimize(mc.TSP.read(write_input(text)))
    assert result.best == 14
    assert result.solution in ([1, 3, 2, 4], [1, 4, 2, 3])


def test_latitude_and_longitude_use_great_circle_distance(write_input):
    assert mc.optimize(mc.TSP.read(write_input("lon,lat\n0,0\n90,0\n0,90"))).best == pytest.approx(
        30022.7, abs=0.1
    )


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("gset", "3 3\n1 2 2\n2 3 -1.5\n1 3 4\n"),
        ("list", "1 2 2\n2 3 -1.5\n1 3 4\n2 1 2\n"),
        ("headed", "Links\nId;Source;Target;Label;Weight\n7;1;2;;2\n8;2;3;u;-1,5\n9;1;3;;4\n"),
        ("networkx", "1 2 {'weight': 2}\n2 3 {'weight': -1.5, 'c': 7}\n1 3 {'weight': 4}\n"),
        ("dimacs", "p edge 3 3\ne 1 2 2\ne 2 3 -1.5\ne 1 3 4\n"),
        ("a.graph", "3 3 1\n2 2 3 4\n1 2 3 -1.5\n1 4 2 -1.5\n"),
        ("mtx", "%%MatrixMarket matrix coordinate real symmetric\n3 3 3\n2 1 2\n3 2 -1.5\n3 1 4\n"),
    ],
)
def test_weighted_graph_formats(write_input, name, text):
    result = mc.optimize(mc.MaxCut.read(write_input(text, name)))
    assert (result.best, result.solution) == (6, [1])


@pytest.mark.parametrize(
    ("text", "expected_best"),
    [
        ("p wcnf 2 4 9\n9 1 2 0\n3 -1 0\n10 -2 0\n2 0\n", 5),
        ("c new\r\nh 1 2 0\r\n\r\n3 -1 0\r\nH\t-2 0\r\n", 3),
        ("p wcnf 1 2\n9 1 0\n4 -1 0\n", 4),
        ("p cnf 1 3\n1 0 1 0\n-1 0\n", 1),
        (f"p wcnf 1 3 {2**64 - 1}\n{2**64 - 1} 1 0\n{2**63 - 1} -1 0\n{2**63 - 2} -1 0\n", 2**64 - 3),
        ("h 1 0\nh -1 0\n1 2 0\n", None),
        ("h 0\n", None),
    ],
)
def test_wcnf_formats(write_input, text, expected_best):
    result = mc.optimize(mc.MaxSAT.read(write_input(text)))
    assert (result.best, result.proven) == (expected_best, True)


@pytest.mark.parametrize(
    ("problem_class", "text", "message"),
    [
        (mc.MaxSAT, "", "empty"),
        (mc.MaxSAT, "h 1 0\n3 -1\n2 2 0\n", "line 2: no closing 0"),
        (mc.MaxSAT, "h 1 0\nc\n-3 1 0\n", "line 3: .* positive weight"),
        (mc.MaxSAT, "h 1 0\n0.5 1 0\n", "line 2: '0.5'"),
        (mc.MaxSAT, f"{2**63} 1 0\n", "line 1: .* limit"),
        (mc.MaxSAT, "h 999999999999 0\n", "line 1: .* limit"),
        (mc.MaxSAT, "p wcnf 2 2 5\n5 1 0\n1 3 0\n", "line 3: variable 3"),
        (mc.MaxSAT, "p wcnf 2 3 5\n5 1 0\n", "truncated"),
        (mc.MaxSAT, "p wcnf 1 1\nw 1 0.5 0\n1 0\n", "line 2: 'w'"),
        (mc.MaxCut, "3 2\n1 2 1\n2 3 x\n", "line 3: 'x' is not a finite number"),
        (mc.MaxCut, "3 2\n1 2 1\n2 3\n", "line 3: .* no weight"),
        (mc.MaxCut, "a b 1\nb a 2\n", "different weights"),
        (mc.MaxCut, "a;b;1,234\n", "line 1: '1,234' could be 1234 or 1.234"),
        (mc.TSP, "", "expected TSPLIB"),
        (mc.TSP, RECTANGLE_TSPLIB.replace("4 3 0\n", ""), "truncated"),
        (mc.TSP, RECTANGLE_TSPLIB.replace("4 3 0", "3 3 0"), "each number from 1 to 4 once"),
        (mc.TSP, RECTANGLE_TSPLIB.replace("3 0 4", "3 nan 4"), "line 6: 'nan'"),
        (mc.TSP, RECTANGLE_TSPLIB.replace(": 4", ": 99999999999"), "line 1: .* limit"),
        (mc.TSP, RECTANGLE_TSPLIB.replace("EUC_2D", "SPECIAL"), "'SPECIAL' is not one of"),
        (mc.TSP, "TYPE: CVRP\n" + RECTANGLE_TSPLIB, "line 1: the TYPE"),
        (mc.TSP, RECTANGLE_TSPLIB.replace("EOF", "FIXED_EDGES_SECTION\n1 2\n-1"), "fixed edges"),
        (mc.TSP, "0,oops\n1,1\n2,2\n", "line 1: 'oops'"),
        (mc.TSP, "5,0,0\n1,1,1\n7,2,2\n", "name them x, y"),
    ],
)
def test_malformed_files(write_input, problem_class, text, message):
    with pytest.raises(mc.InputError, match=message):
        problem_class.read(write_input(text))


@pytest.mark.skipif(not SHARED.exists(), reason="The public instances are absent.")
def test_public_instances_reach_their_best_known_values():
    for line in (SHARED / "suites" / "optimisation.jsonl").read_text().splitlines():
        if (row := json.loads(line))["name"] in ("G11", "ulysses22", "att48", "gr120", "ft53", "spot5-404"):
            problem_class = {"maxcut": mc.MaxCut, "tsp": mc.TSP, "maxsat": mc.MaxSAT}[row["args"][0]]
            problem = problem_class.read(SHARED / row["args"][1])
            assert mc.optimize(problem, target=row["best"], seed=1, workers=1).best == row["best"]


@pytest.mark.parametrize("text", ["x,y\n1,2\n#DIV/0!,5\n3,4\n", "#N/A,#N/A\n1,2\n3,4\n"])
def test_spreadsheet_error_cell_is_rejected(tmp_path, text):
    (tmp_path / "cities.csv").write_text(text)
    with pytest.raises(mc.InputError, match=r"'#.*' is not a finite number"):
        mc.TSP.read(tmp_path / "cities.csv")
