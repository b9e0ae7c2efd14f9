"""The output, exit statuses and signal handling of the commands."""

import gzip
import json
import signal
import subprocess
import sys
import time

import psutil
import pytest
from support.command_line import COMMAND, SMALL_DIMACS, make_random_dimacs, run_command
from support.paths import ROOT


def test_default_output_shows_count_and_status():
    status, stdout, stderr = run_command("cnf", "-", text=gzip.compress(SMALL_DIMACS.encode()))
    assert (status, stdout.splitlines()[0], stderr) == (0, "16", "")
    assert "exact" in stdout
    assert "4.00" in stdout


def test_json_output_and_verbose_diagnostics():
    status, stdout, stderr = run_command(
        "cnf", "-", "--json", "-v", "-e", "0.2", "--no-exact", text=make_random_dimacs(150, 450)
    )
    result = json.loads(stdout)
    assert (status, result["status"], result["converged"], result["epsilon"]) == (0, "estimate", True, 0.2)
    assert result["log10_low"] < result["log10"] < result["log10_high"]
    assert "gave the estimate" in stderr
    assert "gave the cross-check" in stderr


@pytest.mark.parametrize(
    ("output_format", "text", "expected_lines"),
    [
        (
            "competition",
            SMALL_DIMACS,
            ["s SATISFIABLE", "c s type mc", "c s log10-estimate 1.20411998265592", "c s exact arb int 16"],
        ),
        (
            "competition",
            "p cnf 1 1\n0",
            ["s UNSATISFIABLE", "c s type mc", "c s log10-estimate -inf", "c s exact arb int 0"],
        ),
        (
            "competition",
            "p cnf 1 1\nc p weight 1 1 0\n-1 0",
            ["s SATISFIABLE", "c s type wmc", "c s log10-estimate -inf", "c s exact double prec-sci 0"],
        ),
        ("approxmc", SMALL_DIMACS, ["s SATISFIABLE", "s mc 16"]),
    ],
)
def test_format_option_prints_expected_lines(output_format, text, expected_lines):
    assert run_command("cnf", "-", "--format", output_format, text=text)[1].splitlines() == expected_lines


def test_timeout_prints_no_count():
    status, stdout, _ = run_command(
        "cnf", "-", "--format", "approxmc", "--time", "0.5", text=make_random_dimacs(3000, 12600)
    )
    assert status == 3
    assert "s mc" not in stdout


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["cnf", "-"], "stdin: line 2: variable 9 is above"),
        (["cnf", "missing\n\x1b[2J.cnf"], "missing\\n\\x1b[2J.cnf: cannot be read"),
        (["cnf", "-", "-e", "-1"], "epsilon must be"),
        (["cnf", "-", "--method", "magic"], "magic"),
        (["cnf"], "FILE"),
        (["count"], "No such command"),
    ],
)
def test_invalid_input_prints_one_error_line(arguments, message):
    status, stdout, stderr = run_command(*arguments, text="p cnf 2 1\n9 0")
    assert (status, stdout, stderr.count("\n")) == (2, "", 1)
    assert message in stderr


def test_tiny_formulas_and_solver_processes_never_load_numba():
    script = (
        "import sys, montecount as mc, montecount.cli.app, montecount.engines.preprocessing.pipeline;"
        "from montecount.engines.sat_oracle import enumeration, hashing, oracle_beam;"
        "montecount.cli.app.app.list_commands(None);"
        "mc.count(mc.CNF([[1, 2]])); sys.exit('numba' in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", script], check=False).returncode == 0


def test_every_kernel_is_compiled_without_the_extras():
    script = "import sys; sys.modules['distributed'] = None; from montecount.cli import main; main()"
    stdout = subprocess.check_output([sys.executable, "-c", script, "compile"], text=True)
    sources = "".join(path.read_text() for path in (ROOT / "src").rglob("*.py"))
    assert stdout.startswith(f"{sources.splitlines().count('@kernel')} kernels are ready")


def test_cached_kernels_load_without_numba_registries():
    assert run_command("compile")[0] == 0
    script = "import sys, montecount.jit.decorators as jit; jit.compile_all();"
    script += "sys.exit('numba.np.arraymath' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", script], check=False).returncode == 0


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux ties a child's life to its parent's")
@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_signal_prints_partial_result_and_terminates_subprocesses(tmp_path, signal_number):
    (tmp_path / "hard.cnf").write_text(make_random_dimacs(400, 1700))
    arguments = ["cnf", tmp_path / "hard.cnf", "--json", "--method", "hash"]  # Its solver is a subprocess.
    process = psutil.Popen([*COMMAND, *arguments], stdout=subprocess.PIPE)
    while not (children := process.children()):
        assert process.poll() is None
        time.sleep(0.05)
    time.sleep(0.5)
    process.send_signal(signal_number)
    stdout, _ = process.communicate(timeout=30)
    assert signal_number == signal.SIGKILL or "interrupted" in json.loads(stdout)["reason"]
    _, alive = psutil.wait_procs(children, timeout=3)
    assert all(child.status() == psutil.STATUS_ZOMBIE for child in alive)


NAMED_DIMACS = "c 1 USB\nc 2 =Wi,Fi\nc 3$ aux\np cnf 4 3\n1 2 0\n-3 1 0\n-4 0\n"


def test_assume_and_show_take_numbers_names_ranges_and_files(tmp_path):
    (tmp_path / "list").write_text("USB\r\n3\r\n")
    for options, expected in [
        (["--assume", "-1"], "1"),
        (["--assume", "USB", "--assume", "-=Wi,Fi"], "2"),
        (["--show", "named"], "3"),
        (["--show", "1-2,4"], "3"),
        (["--show", f"@{tmp_path / 'list'},2"], "5"),
    ]:
        assert run_command("cnf", "-", *options, text=NAMED_DIMACS)[1].split()[0] == expected
    assert run_command("cnf", "-", "--assume", "usb", text=NAMED_DIMACS) == (
        2,
        "",
        "no variable is named 'usb'; the nearest is 'USB'\n",
    )


def test_sample_and_marginals_print_expected_output():
    status, stdout, stderr = run_command("sample", "-", "-n", "200", "--show", "1,2,4", text=NAMED_DIMACS)
    assert (status, len(stdout.splitlines())) == (0, 200)
    assert set(stdout.splitlines()) == {"1 2 -4 0", "1 -2 -4 0", "-1 2 -4 0"}
    assert "exact" in stderr
    stdout = run_command("sample", "-", "--csv", "--assume", "-1", text=NAMED_DIMACS)[1]
    assert stdout == 'USB,"\'=Wi,Fi",aux,4\n0,1,0,0\n'
    assert run_command("marginals", "-", text=NAMED_DIMACS)[1].splitlines() == [
        "variable,name,probability,low,high",
        "1,USB,0.8,0.8,0.8",
        '2,"\'=Wi,Fi",0.6,0.6,0.6',
        "3,aux,0.4,0.4,0.4",
        "4,,0,0,0",
    ]
    assert run_command("sample", "-", text="p dnf 2 1\n1 -2 0\n")[1] == "1 -2 0\n"
    assert run_command("sample", "-", text="p cnf 1 2\n1 0 -1 0\n") == (
        3,
        "",
        "montecount: there is no solution\n",
    )


def test_invalid_file_does_not_stop_remaining_files(tmp_path):
    paths = [tmp_path / name for name in "abc"]
    for path, text in zip(paths, [SMALL_DIMACS, "p cnf 1 1\n2 0\n", NAMED_DIMACS], strict=True):
        path.write_text(text)
    status, stdout, stderr = run_command("cnf", *paths, "--json")
    assert [(row["file"], row["count"]) for row in map(json.loads, stdout.splitlines())] == [
        (str(paths[0]), "16"),
        (str(paths[2]), "5"),
    ]
    assert (status, stderr) == (2, f"{paths[1]}: line 2: variable 2 is above the header's 1\n")


def test_plots_are_saved_and_never_overwrite_the_input(tmp_path):
    assert run_command("walks", "--steps", "30", "--plot", tmp_path / "walk.png")[0] == 0
    assert (tmp_path / "walk.png").read_bytes().startswith(b"\x89PNG")
    status, _, stderr = run_command("cnf", tmp_path / "walk.png", "--plot", tmp_path / "walk.png")
    assert (status, "overwrite" in stderr) == (2, True)


FOUR_CYCLE = "a b\nb c\nc d\nd a\n"


@pytest.mark.parametrize(
    ("arguments", "text", "expected_count"),
    [
        ("dnf -", "p dnf 2 2\nw 1 1/3\n1 0\n2 0\n", "0.6666666667"),
        ("permanent -", "1,2\n3,4\n", "10"),
        ("permanent - --pattern", "1,-2\n3,4\n", "2"),
        ("matchings -", FOUR_CYCLE, "2"),
        ("independent-sets -", FOUR_CYCLE, "7"),
        ("colorings - --colors 3", FOUR_CYCLE, "18"),
        ("cliques - --size 3", FOUR_CYCLE + "a c\n", "2"),
        ("forests -", FOUR_CYCLE, "15"),
        ("paths - --source a --target b --max-length 2", FOUR_CYCLE, "1"),
        ("knapsack -", "3 10\n4\n5\n6\n", "6"),
        ("walks --steps 4", "", "100"),
    ],
)
def test_family_commands_print_expected_count(arguments, text, expected_count):
    status, stdout, stderr = run_command(*arguments.split(), "--json", text=text)
    assert (status, stderr) == (0, "")
    assert json.loads(stdout)["count"] == expected_count
