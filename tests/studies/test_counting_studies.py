"""The phase-transition study and the comparison of counting methods."""

import csv
import math
import random

import pytest
from support.command_line import run_command
from support.oracles import count_by_brute_force, generate_k_sat

import montecount as mc


def test_phase_transition_study_locates_threshold(tmp_path):
    table = mc.studies.phase_transition(sizes=[40], densities=[3, 4, 4.5, 5, 7], trials=100, seed=1)
    satisfiable_fractions, conflicts = table.column("satisfiable"), table.column("conflicts")
    assert (satisfiable_fractions[0], satisfiable_fractions[-1]) == (1, 0)
    assert 4.1 < table.summary["crossing of 1/2 at 40 variables"] < 4.7
    assert max(conflicts) > max(conflicts[0], conflicts[-1])
    assert table.column("bits")[0] == pytest.approx(1 + 3 * math.log2(7 / 8), abs=0.08)
    assert len(table.plot(tmp_path / "figure.svg").axes) == 3


def test_methods_study_writes_table_and_figure(tmp_path):
    clauses = generate_k_sat(random.Random(2), 18, 60)
    text = "p cnf 19 60\n" + "".join(f"{a} {b} {c} 0\n" for a, b, c in clauses)
    outputs = ["--csv", tmp_path / "table.csv", "--plot", tmp_path / "figure.png"]
    status, stdout, _ = run_command(
        "study", "methods", "-", "--iterations", "4", "--seed", "1", *outputs, text=text
    )
    rows = list(csv.DictReader((tmp_path / "table.csv").read_text().splitlines()))
    expected_count = count_by_brute_force(clauses, 19)
    assert (status, len(rows)) == (0, 12)
    assert f"exact count: {expected_count} (exact)" in stdout
    assert float(rows[7]["mean"]) == pytest.approx(expected_count, rel=0.1)
    assert int(rows[7]["found_max"]) <= expected_count
    assert (tmp_path / "figure.png").read_bytes().startswith(b"\x89PNG")


def test_study_rejects_invalid_output_paths_before_running(tmp_path):
    (tmp_path / "model.cnf").write_text("p cnf 1 0")
    for options in (
        ["--csv", tmp_path / "model.cnf"],
        ["--plot", "figure.doc"],
        ["--csv", tmp_path / "no" / "a.csv"],
    ):
        status, _, stderr = run_command("study", "methods", tmp_path / "model.cnf", *options)
        assert (status, stderr.count("\n"), (tmp_path / "model.cnf").read_text()) == (2, 1, "p cnf 1 0")
