"""The DIMACS readers, and the validation of formulas."""

import bz2
import gzip
import lzma
from fractions import Fraction

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.input_files import write_input_file

import montecount as mc

PLAIN_DIMACS = "c a title\np cnf 4 2\n1 -2 0\n2 3 0\n"


def read_formula(directory, content, name="model.cnf"):
    return mc.CNF.read(write_input_file(directory, name, content))


@pytest.mark.parametrize(
    "content",
    [
        PLAIN_DIMACS.replace("\n", "\r\n"),
        PLAIN_DIMACS.replace("\n", "\r"),
        "\ufeff" + PLAIN_DIMACS,
        PLAIN_DIMACS.replace(" ", "\t"),
        PLAIN_DIMACS.replace("\n", "\n\n  "),
        PLAIN_DIMACS.upper(),
        PLAIN_DIMACS.rstrip(),
        PLAIN_DIMACS + "%\n0\n",
        "p cnf 4 2\n1\n-2 0 2\nc between\n+3 0",
        b"c caf\xe9\n" + PLAIN_DIMACS.encode(),
        *(module.compress(PLAIN_DIMACS.encode()) for module in (gzip, bz2, lzma)),
    ],
)
def test_encoding_and_whitespace_variants_are_equivalent(tmp_path, content):
    formula = read_formula(tmp_path, content)
    assert (formula.variables, formula.clauses) == (4, [[1, -2], [2, 3]])


@pytest.mark.parametrize(
    ("content", "task", "expected_count"),
    [
        ("p cnf 3 1\nc p show 1 0\nc p show 2 0\n1 2 3 0", "pmc", 4),
        ("p cnf 3 1\nc ind 1 0\n1 2 3 0", "pmc", 2),
        ("p pcnf 3 1 1\nvp 2 0\n1 2 3 0", "pmc", 2),
        ("c t pmc\np cnf 2 1\n1 2 0", "pmc", 1),
        ("p cnf 2 1\nc p weight 1 1/4 0\n1 2 0", "wmc", Fraction(5, 4)),
        ("p cnf 2 1\nc p weight 1 3 0\nc p weight -1 -1e1 0\n1 2 0", "wmc", -4),
        ("p cnf 2 1\nw 1 0.25\n1 2 0", "wmc", Fraction(5, 8)),
        ("p wcnf 2 1\nw 1 0.25 0\n1 2 0", "wmc", Fraction(3, 2)),
        ("p cnf 2 1\nc weights 2 3 5 7\n1 2 0", "wmc", 39),
        ("p cnf 2 1\nc p show 1 0\nc p weight 1 0.25 0\n1 0", "pwmc", Fraction(1, 4)),
        ("c t wpmc\np cnf 2 1\nc p show 1 0\nc p weight 1 0.25 0\n1 0", "pwmc", Fraction(1, 4)),
        (
            "p cnf 2 1\nc p show 1 0\nc p optshow 1 2 0\nc p weight 2 3 0\nc p weight -2 4 0\nx1 2 0",
            "pwmc",
            7,
        ),
        ("p cnf 2 1\nc p show 1 0\nc p optshow 1 2 0\nc p exist 0\nc red 1 2 0\nx1 2 0", "pmc", 2),
        ("c p edge 9 12\nc p cnf 9 0\np cnf 2 1\n1 2 0", "mc", 3),
        ("p cnf 6 2\nx1 2 3 4 5 6 0\n1 0", "mc", 16),
        ("p cnf 2 1\nc MUST MULTIPLY BY 2**3\n1 2 0", "mc", 24),
    ],
)
def test_dialect_has_expected_task_and_count(tmp_path, content, task, expected_count):
    formula = read_formula(tmp_path, content)
    assert (formula.task, mc.count(formula)) == (task, expected_count)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "no header"),
        ("1 2 0", "line 1: no header"),
        ("p cnf 2 1\n1 3 0", "line 2: variable 3 is above the header's 2"),
        ("p cnf 2 1\n\n1 two 0", "line 3: 'two' is not an integer"),
        ("p cnf 2 1\n1-2 0", "line 2: '1-2' is not an integer"),
        ("p cnf 2 1\n1 99999999999999999999 0", "line 2: variable 9+ is above"),
        ("p cnf 2 1\n1 2", "line 2: no closing 0"),
        ("p cnf 2 3\n1 2 0", "truncated"),
        ("p cnf 99999999999 0", "above the limit"),
        ("p cnf 2 0\nc p weight 1 0.2 0\nc p weight 1 0.3 0", "line 3: literal 1 already has"),
        ("p cnf 2 0\nc p weight 1 2 0", "line 2: .* needs a weight too"),
        ("p cnf 2 0\nc p weight 1 1e999999999 0", "exceeds the limit"),
        ("p cnf 2 0\nc p complex 1 0.6 0.8 0", "line 2: unknown line 'c p' 'complex'"),
        ("p cnf 2 0\nc MUST MULTIPLY BY 2 ** 3", "line 2: expected 'c MUST MULTIPLY BY"),
        ("p wcnf 2 1 9\n9 1 2 0", "MaxSAT"),
        (PLAIN_DIMACS.encode("utf-16"), "UTF-8"),
        (gzip.compress(PLAIN_DIMACS.encode())[:-9], "cannot be read"),
    ],
)
def test_error_names_file_and_cause(tmp_path, content, message):
    with pytest.raises(mc.InputError, match=f"model.cnf: .*{message}"):
        read_formula(tmp_path, content)


@pytest.mark.parametrize("line", ["c p weight 1 0.3 0", "c p show 1", "c ind 1 0", "c MUST MULTIPLY BY 4"])
def test_dnf_rejects_unsupported_directives(tmp_path, line):
    (tmp_path / "model.dnf").write_text(f"p dnf 2 1\n{line}\n1 0\n")
    with pytest.raises(mc.InputError, match=r"line 2: .* may change the count"):
        mc.DNF.read(tmp_path / "model.dnf")


def test_undeclared_clauses_are_kept_with_a_warning(tmp_path):
    with pytest.warns(mc.InputWarning, match="declares 1 clauses"):
        assert len(read_formula(tmp_path, "p cnf 2 1\n1 0\n2 0").clauses) == 2


@settings(derandomize=True, max_examples=300, deadline=None, database=None)
@given(
    st.lists(st.sampled_from([*"013cpxwt-./e%", "-2", "cnf", "show", "ind", "weight", "\n", "\nc p", "\0"]))
)
@pytest.mark.filterwarnings("ignore::montecount.InputWarning")
def test_arbitrary_text_is_counted_or_rejected_in_one_line(tmp_path_factory, tokens):
    try:
        outcome = mc.count(
            read_formula(tmp_path_factory.getbasetemp(), "p cnf 3 0\n" + " ".join(tokens))
        ).status
    except mc.InputError as error:
        outcome = "rejected" if str(error).isprintable() else error
    assert outcome in ("exact", "rejected")


@pytest.mark.parametrize(
    "keywords",
    [
        {"clauses": [[1, 0]]},
        {"clauses": [[1.5]]},
        {"clauses": [1, 2]},
        {"clauses": [[3]], "variables": 2},
        {"clauses": [], "show": [-1]},
        {"clauses": [], "weights": {1: float("nan")}},
        {"clauses": [], "weights": {1: 2}},
        {"clauses": [], "weights": {1: 0.5}, "show": [2]},
    ],
)
def test_invalid_constructor_arguments_are_rejected(keywords):
    with pytest.raises(mc.InputError):
        mc.CNF(**keywords)
