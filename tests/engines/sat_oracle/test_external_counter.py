"""The external counter, tested with a real counter and with faulty scripts."""

import itertools
import json
import math
import random
import shlex
import subprocess
import sys
from dataclasses import replace
from fractions import Fraction
from pathlib import Path

import networkx as nx
import psutil
import pytest
from support.oracles import (
    count_by_brute_force,
    encode_permutations,
    generate_k_sat,
    generate_mixed_case,
    run_steps,
)
from support.paths import TESTS

import montecount as mc
from montecount.core.exact_number import ExactNumber
from montecount.core.method import MethodAbortedError
from montecount.engines.sat_oracle.counter_output import parse_count

HEADER = "s SATISFIABLE;c s type mc;"
WEIGHTED_HEADER = "s SATISFIABLE;c s type wmc;"


@pytest.fixture
def real_counter():
    pytest.importorskip("tididi_cnf")
    return [sys.executable, str(TESTS / "mocks" / "tididi_counter.py")]


@pytest.fixture
def disable_engines(monkeypatch):
    monkeypatch.setattr("montecount.problems.cnf.planner._create_methods", lambda *_: [])


def write_counter(directory, source):
    (directory / "my counter.py").write_text(source)
    return shlex.join([sys.executable, str(directory / "my counter.py")])


def count_externally(formula, command):
    _, job = formula.get_external_counter(command)
    return run_steps(job.generator_function(*job.arguments))


@pytest.mark.parametrize("seed", range(16))
def test_real_counter_equals_brute_force(seed, real_counter):
    """The cases have XORs, weights and projections. A weighted variable is free, and one is assumed."""
    cases = map(generate_mixed_case, itertools.count(40 * seed + seed % 4, 4))
    case = next(case for case in cases if count_by_brute_force(**case | {"weights": None}) > 4)
    free_variable = case["variables"] + 1
    projection = case["show"]
    case |= {
        "variables": free_variable + 1,
        "show": projection and [*projection, free_variable, free_variable + 1],
    }
    case["clauses"] += [[free_variable + 1, -free_variable - 1]]
    case["weights"] |= (
        {free_variable: Fraction(1, 3), -free_variable: Fraction(5, 7)} if case["weights"] else {}
    )
    variable = (projection or [1])[0]
    expected, assumed = max(
        (3 * count_by_brute_force(**case | {"clauses": [*case["clauses"], [literal]]}), literal)
        for literal in (variable, -variable)
    )
    assert expected > 0
    count = count_externally(mc.CNF(**case).assuming([assumed]).scale_count(3), real_counter)
    assert abs(Fraction(count.value) - expected) <= expected * Fraction(count.error + 1e-25)
    assert count.error < 1e-12


@pytest.mark.parametrize("workers", [1, 2])
@pytest.mark.usefixtures("disable_engines")
def test_real_counter_supplies_result(workers, real_counter):
    formula = mc.CNF(encode_permutations(7), variables=60, weights={1: 0.5, -1: 1})
    result = mc.count(formula, assume=[50], external_counter=shlex.join(real_counter), workers=workers)
    assert (result.method, result.count) == ("external", str(13 * math.factorial(6) * 2**9))
    assert mc.count(formula, external_counter=real_counter, exact=False).status == "unknown"


def test_real_counter_counts_colorings(real_counter):
    assert count_externally(mc.Colorings(nx.petersen_graph(), 4), real_counter) == ExactNumber.from_rational(
        12960
    )


@pytest.mark.parametrize(
    ("output", "expected"),
    [
        (HEADER + "c o noise;c s log10-estimate 1.38021124171161;c s exact arb int 24", "24"),
        (HEADER + "c s exact double float 24.0;c s pac guarantees epsilon: 0 delta: 0;s mc 24", "24"),
        (HEADER + "c s exact arb int 1" + "0" * 5000, "1" + "0" * 5000),
        ("s UNSATISFIABLE;c s type mc;c s log10-estimate -inf;c s exact quadruple int 0", "0"),
        (WEIGHTED_HEADER + "c s exact arb frac 1/3", "0.3333333333"),
        (WEIGHTED_HEADER + "c s exact double prec-sci 1.23412e-05", "1.2341e-5"),
        (WEIGHTED_HEADER + "c s exact arb float 1.234567890123456789e-5000", "1.234568e-5000"),
        (WEIGHTED_HEADER + "c s log10-estimate -0.602059991327962;c s exact double float 0.25", "0.25"),
    ],
    ids=lambda text: text[-30:],
)
def test_exact_output_is_parsed(output, expected):
    amount = parse_count(output.split(";"), "wmc" if "wmc" in output else "mc", 20_000)
    assert replace(mc.count(mc.CNF([])), amount=amount).count == expected


@pytest.mark.parametrize(
    ("task", "output", "cause"),
    [
        ("mc", HEADER + "c s approx arb int 24", "approximate"),
        ("mc", HEADER + "c s heuristic arb int 24", "approximate"),
        ("mc", HEADER + "c s exact arb int 24;c s pac guarantees epsilon: 0.8 delta: 0.2", "approximate"),
        ("mc", "s SATISFIABLE;s mc 24", "c s type mc"),
        ("mc", "s UNKNOWN;c s type mc;c s exact arb int 24", "s SATISFIABLE"),
        ("mc", "", "s SATISFIABLE"),
        ("pmc", HEADER + "c s exact arb int 24", "c s type pmc"),
        ("wmc", HEADER + "c s exact arb int 24", "c s type wmc"),
        ("mc", HEADER + "c s exact arb int 2x4", "no valid line"),
        ("mc", HEADER + "c s exact arb int -24", "no valid line"),
        ("mc", HEADER + "c s exact arb frac 1/0", "no valid line"),
        ("mc", HEADER + "c s exact arb log10 2", "no valid line"),
        ("mc", HEADER + "c s exact arb int 24;c s exact arb int 25", "each other"),
        ("mc", HEADER + "c s log10-estimate 2.38;c s exact arb int 24", "logarithm"),
        ("mc", HEADER + "c s exact arb int 0", "contradicts"),
        ("mc", "s UNSATISFIABLE;c s type mc;c s exact arb int 24", "contradicts"),
        ("mc", HEADER + "c s exact arb float 2.5", "every digit"),
        ("mc", HEADER + "c s exact arb prec-sci 1.23e+10", "every digit"),
        ("mc", HEADER + f"c s exact double int {2**60}", "every digit"),
        ("mc", HEADER + f"c s exact arb int {2**101}", "above"),
        ("wmc", WEIGHTED_HEADER + "c s exact double float 0", "contradicts"),
        ("wmc", WEIGHTED_HEADER + "c s exact double float inf", "no valid line"),
        ("wmc", WEIGHTED_HEADER + "c s exact double float 4.9406564584e-324", "range"),
        ("wmc", WEIGHTED_HEADER + "c s exact double float 0.000012", "relative error"),
    ],
)
def test_inexact_or_malformed_output_is_rejected(task, output, cause):
    with pytest.raises(MethodAbortedError, match=cause):
        parse_count(output.split(";"), task, 100)


@pytest.mark.usefixtures("disable_engines")
def test_output_is_ignored_after_nonzero_exit_status(tmp_path):
    command = write_counter(
        tmp_path, f"print(*{(HEADER + 'c s exact arb int 24').split(';')}, sep='\\n'); exit(1)"
    )
    with pytest.warns(mc.InputWarning, match="status 1"):
        result = mc.count(mc.CNF(encode_permutations(7)), external_counter=command)
    assert (result.status, result.details["rival"]["outcome"]) == ("unknown", "it exited with status 1")


@pytest.mark.skipif(
    sys.platform != "linux", reason="only Linux terminates a child process when its parent is killed"
)
@pytest.mark.parametrize("stop_reason", ["timeout", "terminate", "kill"])
def test_counter_process_tree_terminates_with_run(tmp_path, stop_reason):
    pid_file = tmp_path / "record"
    command = write_counter(
        tmp_path,
        "import os, subprocess, sys; child = subprocess.Popen(['sleep', '100'])\n"
        f"print(os.getpid(), child.pid, sys.argv[1], file=open({str(pid_file)!r}, 'w'), flush=True)\n"
        "child.wait()",
    )
    clauses = generate_k_sat(random.Random(1), 400, 1700)
    (tmp_path / "hard.cnf").write_text(
        "p cnf 400 1700\n" + "".join(f"{a} {b} {c} 0\n" for a, b, c in clauses)
    )
    arguments = ["cnf", tmp_path / "hard.cnf", "--json", "--workers", "1", "--external-counter", command]
    if stop_reason == "timeout":
        arguments += ["--time", "5"]
    process = subprocess.Popen([sys.executable, "-m", "montecount", *arguments], stdout=subprocess.PIPE)
    while not (pid_file.exists() and pid_file.read_text()):
        with pytest.raises(subprocess.TimeoutExpired):
            process.wait(0.05)
    *pids, input_path = pid_file.read_text().split()
    processes = [psutil.Process(int(pid)) for pid in pids]
    getattr(process, stop_reason, lambda: None)()
    output, _ = process.communicate(timeout=120)
    _, alive = psutil.wait_procs(processes, timeout=2)
    assert all(survivor.status() == psutil.STATUS_ZOMBIE for survivor in alive)
    if stop_reason != "kill":
        assert json.loads(output)["status"] != "exact"
        assert not Path(input_path).exists()


@pytest.mark.parametrize("command", ["no-such-counter --verb 0", "", "'unclosed", 7])
def test_invalid_command_is_rejected_before_counting(command):
    with pytest.raises(mc.InputError, match="external_counter"):
        mc.count(mc.CNF([[1]]), external_counter=command)
