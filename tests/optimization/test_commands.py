"""The optimization commands, run in a subprocess."""

import gzip
import json
import signal
import subprocess
import sys
import time

import numpy as np
import psutil
import pytest
from support.command_line import COMMAND, make_random_dimacs, run_command
from support.optimization import RECTANGLE_TSPLIB

import montecount as mc


@pytest.mark.parametrize(
    ("command", "text", "expected_lines", "expected_status"),
    [
        ("maxsat", "h 1 2 0\n3 -1 0\n4 -2 0\n1 -3 0\n", ["o 3", "s OPTIMUM FOUND", "v 100"], 30),
        ("maxsat", "h 1 0\nh -1 0\n", ["s UNSATISFIABLE"], 20),
        ("solve", "p cnf 2 2\n1 0\n-2 0\n", ["s SATISFIABLE", "v 1 -2 0"], 10),
        ("solve", "p cnf 1 2\n1 0\n-1 0\n", ["s UNSATISFIABLE"], 20),
    ],
)
def test_competition_output(command, text, expected_lines, expected_status):
    status, stdout, stderr = run_command(command, "-", "--format", "competition", text=text)
    assert (status, stdout.splitlines(), stderr) == (expected_status, expected_lines, "")


def test_small_tour_is_plotted_without_importing_numba(tmp_path):
    command = [sys.executable, "-X", "importtime", *COMMAND[1:], "tsp", "-", "--plot", tmp_path / "tour.svg"]
    process = subprocess.run(
        command, input=gzip.compress(RECTANGLE_TSPLIB.encode()), capture_output=True, check=True
    )
    assert process.stdout.startswith(b"length 14 (proven optimal)")
    assert b"numba" not in process.stderr.split()
    assert "4 cities" in (tmp_path / "tour.svg").read_text()


def test_invalid_input_prints_one_error_line():
    status, stdout, stderr = run_command("maxcut", "-", text="3 2\n1 2 1\n2 9 1\n")
    assert (status, stdout, stderr) == (2, "", "stdin: line 3: '9' is not a vertex from 1 to 3\n")


@pytest.mark.skipif(sys.platform == "win32", reason="Windows cannot send these signals.")
@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGTERM])
def test_signal_prints_best_solution_and_terminates_solver(write_input, signal_number):
    path = write_input(make_random_dimacs(150, 1500))
    with psutil.Popen([*COMMAND, "maxsat", path, "--json"], stdout=subprocess.PIPE) as process:
        while not (children := process.children()):
            time.sleep(0.02)
        process.send_signal(signal_number)
        result = json.load(process.stdout)
    satisfied_count = mc.CNF.read(path).score(np.array(result["solution"]) > 0)
    assert (result["best"], result["proven"], process.returncode) == (1500 - satisfied_count, False, 0)
    assert not any(child.is_running() for child in children)


def test_study_detects_tsplib_input(write_input):
    status, stdout, _ = run_command(
        "study", "methods", str(write_input(RECTANGLE_TSPLIB)), "--runs=2", "--iterations=1", "--csv"
    )
    assert (status, [row.split(",")[4] for row in stdout.splitlines()]) == (0, ["best", "14", "14"])
