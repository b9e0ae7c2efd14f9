"""Tables of probabilities, cut sets, matrices, knapsack items and cities, as spreadsheets save them."""

import io
import json
from fractions import Fraction

import numpy as np
import pytest
from scipy.io import mmwrite
from scipy.sparse import coo_array
from support.command_line import run_command
from support.input_files import write_input_file

import montecount as mc
from montecount.formats.cities import read_cities
from montecount.formats.knapsack import read_knapsack
from montecount.formats.matrices import read_matrix


@pytest.fixture
def write_file(tmp_path):
    def write(text, name="table.csv"):
        (tmp_path / name).write_text(text, encoding="utf-8")
        return tmp_path / name

    return write


def read_fault_tree(write_file, cut_sets, probabilities, **options):
    """Return the cut sets, with each event replaced by its probability."""
    tree = mc.DNF.read(write_file(cut_sets, "cuts.csv"), write_file(probabilities, "events.csv"), **options)
    return [[tree.file.weights[literal] for literal in term] for term in tree.terms]


@pytest.mark.parametrize(
    ("text", "options"),
    [
        ("Event,Probability (%)\nA,0.5\nB,0.2\n", {}),
        ("Event;Probability in percent\nA;0,5\nB;0,2 %\n", {}),
        ("Event,P [‰]\nA,5\nB,2\n", {}),
        ("Event,probability_ppm\nA,5000\nB,2000\n", {}),
        ("Event,Probability\n,%\nA,0.5\nB,0.2\n", {}),
        ("Event Probability (%)\nA 0.5\nB 0.2\n", {}),
        ("Komponente;Wert %\nA;0,5\nB;0,2\n", {}),
        ("Event,Failure rate,Failure prob.\nA,1e-6,0.005\nB,1e-6,0.002\n", {}),
        ("Event,Problem count,q\nA,1,0.005\nB,0,0.002\n", {}),
        ("No,Event,Probability\n1,A,0.005\n2,B,0.002\n", {}),
        ("Code,Event,Probability\nA,Pump,0.005\nB,Valve,0.002\n", {}),
        ('Event,Probability,Note\nA,0.005,"two\nlines"\nC,,\nB,0.002,\nTotal,0.007,\n', {}),
        ("Rows:,2\nEvent,Probability\nA,0.005\nB,0.002\n", {}),
        ("Event,Low (%),High (%)\nA,0.1,0.5\nB,0.1,0.2\n", {"column": "high"}),
        ("Event,Rate (per hour)\nA,0.005\nB,0.002\n", {"column": "2"}),
        ("A,0.1,0.005\nB,0.1,0.002\n", {"column": "3"}),
        ("Event,2024,2025\nA,0.1,0.005\nB,0.1,0.002\n", {"header": True, "column": "2025"}),
        ("A,0.005\nB,0.002\n", {"header": True}),
    ],
)
def test_probabilities_have_their_units_and_column(write_file, text, options):
    assert read_fault_tree(write_file, "A,B\n", text, **options) == [[Fraction(1, 200), Fraction(1, 500)]]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("A,n/a\nB,0.2\n", "line 1: 'n/a' is not a finite number"),
        ("Event,Probability\nA,n/a\nB,0.2\n", "line 2: 'n/a'"),
        ("Event,Probability\nA,unknown\nB,0.2\n", "line 2: 'unknown'"),
        ("A,unknown\nB,0.2\n", "line 1: the row of event 'A' gives no probability"),
        ("Event,Probability\nA,0.1\nB,\n", "line 3: the row of event 'B' gives no probability"),
        ("Event,Probability (x 1e-3)\nA,0.5\nB,0.2\n", "line 1: .* scales the numbers"),
        ("Event,Probability per 1000\nA,0.5\nB,0.2\n", "line 1: .* scales the numbers"),
        ("Event,Probability ×10⁻³\nA,0.5\nB,0.2\n", "line 1: .* scales the numbers"),
        ("Event,Failure rate\nA,0.5\nB,0.2\n", "line 1: .* --column 2"),
        ("Event,Success probability\nA,0.5\nB,0.2\n", "line 1: .* another quantity"),
        ("All in percent\nEvent,Probability\nA,0.5\nB,0.2\n", "line 1: the unit 'percent'"),
        ("Event,Probability,Unit\nA,0.5,%\nB,0.2,%\n", "line 2: the unit '%'"),
        ("Event,Low,High\nA,0.1,0.5\nB,0.1,0.2\n", "line 1: .* 'Low', 'High'; give --column"),
        ("Event,Prior prob,Posterior prob\nA,0.1,0.5\nB,0.1,0.2\n", "line 1: .* --column"),
        ("A,0.1,0.5\nB,0.1,0.2\n", "line 1: .* --column"),
        ("A 0.1 0.5\nB 0.1 0.2\n", "line 1: .* --column"),
        ("Event,Probability\nA,0,5\nB,0,2\n", "line 2: this row has 3 cells"),
        ("A,0.1\nB,2\n", r"line 2: .* outside \[0, 1\]"),
    ],
)
def test_errors_in_probabilities_name_their_file(write_file, text, message):
    with pytest.raises(mc.InputError, match=rf"^\S*events.csv: {message}"):
        read_fault_tree(write_file, "A,B\n", text)


EVENTS = 'pump A,0.1\n"valve, main",0.2\n#3,0.3\n'


@pytest.mark.parametrize(
    ("text", "options"),
    [
        ('Event 1,Event 2,Remarks\npump A,"valve, main",see report\n#3,,pump A\n', {}),
        ("#;Comment;Cut set;Order\n1;checked;pump A * X;2\n2;;#3;1\n", {}),
        ('First,Second\npump A,"valve, main"\n#3,\n', {"header": True}),
        ('pump A,"valve, main"\n#3,\n', {"header": True}),
        ('ID,Event 1,Event 2,Probability\n1,pump A,"valve, main",0.02\n2,#3,,0.3\nTotal,,,0.32\n', {}),
    ],
)
def test_cut_sets_skip_remarks_and_keep_every_event(write_file, text, options):
    expected = [[Fraction(1, 10), Fraction(2, 10)], [Fraction(3, 10)]]
    assert read_fault_tree(write_file, text, EVENTS + "X,0.2\n", **options) == expected


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("First,Second\npump A,#3\n", "line 1: event 'First' .* --header"),
        ("Event 1,Initiator\npump A,flood\n", "line 2: event 'flood' has no probability in .*events.csv"),
        ("Order,Event 1,Event 2\n2,pump A,#3\n2,#3\n", "line 3: the order is 2"),
        ("ID,Event\n1,pump A\n2,\n", "line 3: this row has no event"),
    ],
)
def test_errors_in_cut_sets_name_their_file(write_file, text, message):
    with pytest.raises(mc.InputError, match=rf"^\S*cuts.csv: {message}"):
        read_fault_tree(write_file, text, EVENTS)


MATRIX = [[1.5, 1200], [3, 4]]
BANNER = "%%MatrixMarket matrix "


@pytest.mark.parametrize(
    ("text", "header"),
    [
        ('1.5,"1,200"\n3,4\n', None),
        ("1,5;1.200\n3;4\n", None),
        ("1,5;1\u202f200\n3;4\n", None),
        ("1.5\t1'200.00\n3\t4\n", None),
        ("1.5 1,200\n3 4\n", None),
        ("1,5 1200\n3 4,0\n", None),
        ("Plan, draft\n1,5;1200\n3;4,0\n", None),
        (",A,B,Total\nAnna,1.5,1200,1201.5\nBen,3,4,7\nTotal,4.5,1204,1208.5\n", None),
        (",A,B,Total\nx,1.5,1200,1201.5\ny,3,4,7\nTotal,4.5,1204,\n", None),
        ("A,B\n1.5,1200\n3,4\n", None),
        (",A,B\nAnna,1.5,1200\nBen,3,4\nSum,4.5,1204\n", None),
        (",0,1,All\n0,1.5,1200,1201.5\n1,3,4,7\nAll,4.5,1204,1208.5\n", None),
        ("A,B,Remarks\n1.5,1200,good\n3,4,\n", None),
        ('"V1" "V2"\n"1" 1.5 1200\n"2" 3 4\n', None),
        ("Worker,A (%),B\nAnna,150,1200\nBen,300,4\n", None),
        (",10,20\n10,1.5,1200\n20,3,4\n", True),
        ("2024,2025\n1.5,1200\n3,4\n", True),
        ("Title\n2024,2025\n1.5,1200\n3,4\n", True),
        (BANNER.lower() + "coordinate integer general\n2 2 4\n1 1 1.5\n1 2 12e2\n% x\n2 1 3\n2 2 4\n", None),
        (BANNER[1:].upper() + "ARRAY DOUBLE GENERAL\n\n2 2\n1.5 3\n1.2D+03\n4", None),
    ],
)
def test_matrix_has_expected_entries(write_file, text, header):
    assert coo_array(read_matrix(write_file(text), header=header)).toarray().tolist() == MATRIX


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('1,"1,200"\n3,4\n', "line 1: '1,200' could be 1200 or 1.200"),
        ("1;2\n3;1.200\n", "line 2: '1.200' could be 1200 or 1.200"),
        ("1,1,200\n3,4\n", "line 2: this row has 2 cells"),
        ("1,2,3\n3,4,7\n4,6,10\n", "line 3: .* sums of the others.* --no-header"),
        ("1,2,3\n3,4,7\n4,6,\n", "line 3: .* sums of the others"),
        (",A,B,Yht\nx,1,2,3\ny,3,4,7\nYht,4,6,10\n", "line 4: .* sums of the others"),
        (",A,B,Mean\nx,1,3,2\ny,3,5,4\nMean,2,4,3\n", "line 4: .* 'Mean' has the label of a total"),
        (",10,20\n10,1,2\n20,3,4\n", "line 1: .* labels or entries; give --header"),
        ("2024,2025\n1,2\n3,4\n", "square, not 3 by 2; give --header"),
        ("A,B,C\n1,2\n3,4\n", "the header has 3"),
        ("1,2\n3,n/a\n", "line 2: 'n/a'"),
        (",1,\n1,,\n,,\n", "zeros or padding"),
        (BANNER + "coordinate real general\n2 2 2\n1 1 1\n1 1 2\n", "line 4: this entry is listed twice"),
        (BANNER + "coordinate real symmetric\n2 2 2\n2 1 1\n1 2 3\n", "line 4: this entry is listed twice"),
        (BANNER + "coordinate pattern general\n2 2 1\n1 1 5\n", "line 3: .* 'pattern'"),
        (BANNER + "coordinate real general\n2 2 1\n1 1 5 7\n", "line 3: expected 3 numbers"),
        (BANNER + "coordinate real general\n2 2 1\n1 1 4,5\n", "line 3: '4,5'"),
        (BANNER + "coordinate real general\n2 2 1\n0 1 5\n", "line 3: expected a row from 1 to 2"),
        (BANNER + "coordinate real general\n2 2 2\n1 1 5\n", "line 2: .* truncated"),
        (BANNER + "coordinate real general\n2 2 1\n1 1 5\n2 2 5\n", "line 2: 1 entries are declared"),
        (BANNER + "coordinate complex general\n1 1 1\n1 1 5 0\n", "line 1: unsupported"),
    ],
)
def test_ambiguous_matrix_is_rejected(write_file, text, message):
    with pytest.raises(mc.InputError, match=message):
        read_matrix(write_file(text))


def test_no_header_keeps_a_matrix_that_looks_like_totals(write_file):
    assert read_matrix(write_file("1,2,3\n3,4,7\n4,6,10\n"), header=False)[-1].tolist() == [4, 6, 10]


@pytest.mark.parametrize(
    "body", ["pattern symmetric\n2 2 2\n2 1\n1 2", "real symmetric\n2 2 2\n2 1 1\n1 2 1"]
)
def test_entry_in_both_triangles_counts_once(write_file, body):
    assert read_matrix(write_file(f"{BANNER}coordinate {body}")).toarray().tolist() == [[0, 1], [1, 0]]


@pytest.mark.parametrize("container", [np.array, coo_array])
@pytest.mark.parametrize(("symmetry", "sign"), [("general", 0), ("symmetric", 1), ("skew-symmetric", -1)])
def test_matrix_market_round_trips_scipy_output(tmp_path, container, symmetry, sign):
    matrix = np.random.default_rng(1).integers(0, 4, (5, 5)) / 4
    matrix = matrix + sign * matrix.T
    mmwrite(tmp_path / "m.mtx", container(matrix), symmetry=symmetry)
    assert (coo_array(read_matrix(tmp_path / "m.mtx")).toarray() == matrix).all()


@pytest.mark.parametrize(
    ("text", "options"),
    [
        ("2,5000\nweight,value\n1200,9\n5.5,9\n", {}),
        ("Weight (kg),Value\n2,5000\n1200,9\n5.5,9\n", {}),
        ("Items,Capacity\n2,5000\n9,1200\n9,5.5\n", {}),
        ("2.0,5000\n9,1200\n9,5.5\n", {}),
        ("2;5.000\n9;1.200\n9;5,5\n", {}),
        ("2 5,000\n9 1,200\n9 5.5\n", {}),
        ("2,5000,\nname,weight,value\nsaw,1200,9\naxe,5.5,9\n", {}),
        ("2,5000\nlength,price\n1200,9\n5.5,9\n", {"column": "length"}),
        ("2 5000\n1200 9 1\n5.5 9 1\n", {"column": "1"}),
    ],
)
def test_knapsack_has_expected_weights(write_file, text, options):
    assert read_knapsack(write_file(text), **options) == (["1200", "5.5"], "5000")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("2,10\nlength,price\n1,9\n5,9\n", "'length', 'price'; give --column"),
        ("2 10\n1 2 3\n4 5 6\n", "give --column"),
        ("2 5000\n1,200\n2,300\n", "line 1: .* separated as"),
        ("2 5,000\n9 1200\n9 5\n", "line 1: '5,000' could be"),
        ("3 10\n9 4\n9 5\n9 6\n4 5 6\n", "3 items are declared, but there are 4"),
        ("Items,Capacity (kg)\n1,5\nValue,Weight (g)\n9,400\n", "different units"),
    ],
)
def test_ambiguous_knapsack_is_rejected(write_file, text, message):
    with pytest.raises(mc.InputError, match=message):
        read_knapsack(write_file(text))


@pytest.mark.parametrize(
    ("text", "options", "metric"),
    [
        ("# lon,lat\n2,1\n4,3\n", {}, "GREAT-CIRCLE"),
        ("name,x,y\n#1,1,2\n#2,3,4\n", {}, "EUCLIDEAN"),
        ("lat;lon\n1,000;2,000\n3,000;4,000\n", {}, "GREAT-CIRCLE"),
        ("#,x,y\n1,1,2\n2,3,4\n", {}, "EUCLIDEAN"),
        ("x,y\nkm,km\n1,2\n3,4\n", {}, "EUCLIDEAN"),
        ("0,1\n1,2\n3,4\n", {"header": True}, "EUCLIDEAN"),
        ("x,y,lon,lat\n0,0,2,1\n0,0,4,3\n", {"column": "lon,lat"}, "GREAT-CIRCLE"),
        ("demand,east,north\n7,1,2\n9,3,4\n", {"column": "east,north"}, "EUCLIDEAN"),
    ],
)
def test_cities_have_expected_coordinates(write_file, text, options, metric):
    cities = read_cities(write_file(text), **options)
    assert (cities.metric, cities.values.tolist()) == (metric, [[1, 2], [3, 4]])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("x,y,lon,lat\n0,0,2,1\n", "give --column"),
        ("x (km),y (m)\n1,2\n", "one unit"),
        ("lat (rad),lon (rad)\n1,2\n", "degrees"),
        ("x,y,name\n1,2,A\n3,4,B\n4,6,Total\n", "line 4: this row is a total"),
        ("oops,5\n1,1\n2,2\n", "line 1: 'oops'"),
        ("A;1;2\nB,3,4\nC,5,6\n", "line 1: .* another separator"),
        ("Stadt,Ost,Nord\nA,,\nB,1,2\n", "line 2: the cell is empty"),
        ("x,y\n1,200,5\n3,400,6\n7,100,2\n", "line 2: this row has 3 cells"),
        ("DIMENSION: 2\nEDGE_DATA_SECTION\n1 2\n-1\n", "line 2: 'EDGE_DATA_SECTION' is not supported"),
    ],
)
def test_ambiguous_cities_are_rejected(write_file, text, message):
    with pytest.raises(mc.InputError, match=message):
        read_cities(write_file(text))


@pytest.mark.parametrize(
    ("arguments", "text", "field", "expected"),
    [
        ("permanent - --header", "7,8\n1,2\n3,4\n", "count", "10"),
        ("knapsack - --column size", "2,5\nsize,price\n4,1\n5,1\n", "count", "3"),
        ("forests - --no-header", "Person,Friend\nAnna,Ben\n", "count", "4"),
        ("maxcut - --column b", "source,target,a,b\n1,2,5,7\n", "best", 7),
        ("tsp - --header --column 1,3", "7,8,9\n0,9,0\n3,9,4\n", "best", 10),
    ],
)
def test_commands_take_table_options(arguments, text, field, expected):
    status, output, errors = run_command(*arguments.split(), "--json", text=text)
    assert (status, errors) == (0, "")
    assert json.loads(output)[field] == expected


@pytest.mark.parametrize(
    ("command", "expected"), [("dnf", "0.25"), ("marginals", "2,B,0.1"), ("sample", "1 ")]
)
def test_fault_tree_commands_take_table_options(write_file, command, expected):
    cut_sets, events = (
        write_file("First\nA\n", "cuts.csv"),
        write_file("Event,Low,High\nA,0.1,0.25\nB,0.9,0.15\n"),
    )
    arguments = [str(cut_sets), "--probabilities", str(events), "--header", "--column", "High"]
    status, output, _ = run_command(command, *arguments)
    assert status == 0
    assert expected in output


@pytest.mark.parametrize(
    "text",
    [
        "1,2.5\n0,4\n",
        "\ufeff1;2,5\r\n;4\r\n;\r\n",
        "1\t2.5\n0\t4",
        " 1  2.5\n 0  4\n",
        "My matrix,\nA,B\n1,2.5\n0,4\n",
        ",a,b\nx,1,2.5\ny,0,4\n",
        ",0,1\n0,1,2.5\n1,0,4\n",
        "0,1\n1,2.5\n0,4\n",
        '"1","2,5",\n"0","4",\n',
    ],
)
def test_spreadsheet_matrix_variants_are_equivalent(tmp_path, text):
    assert read_matrix(write_input_file(tmp_path, "m.csv", text)).tolist() == [[1, 2.5], [0, 4]]


def test_numpy_files_are_read_but_never_unpickled(tmp_path):
    plain, pickled = io.BytesIO(), io.BytesIO()
    np.save(plain, np.eye(2))
    np.save(pickled, np.eye(2, dtype=object))
    assert read_matrix(write_input_file(tmp_path, "m.npy", plain.getvalue())).tolist() == [[1, 0], [0, 1]]
    with pytest.raises(mc.InputError, match="not a valid array"):
        read_matrix(write_input_file(tmp_path, "m.npy", pickled.getvalue()))


@pytest.mark.parametrize(
    "text", ["3 10\n9 4\n9 5\n9 6\n", "Items\n3,10\n4\n5\n6", "3 10\n9 4\n9 5\n9 6\n1 0 1\n"]
)
def test_knapsack_layouts_are_equivalent(tmp_path, text):
    assert read_knapsack(write_input_file(tmp_path, "k.txt", text)) == (["4", "5", "6"], "10")
