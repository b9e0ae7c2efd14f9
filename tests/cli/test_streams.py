"""Streamed samples, closed standard streams, and Ctrl-C during start-up."""

import json
import os
import subprocess
import sys

import numpy as np
import psutil
import pytest
from support.command_line import COMMAND, SMALL_DIMACS, run_command
from support.paths import ROOT

import montecount as mc

EXAMPLE_PATH = str(ROOT / "examples" / "car.cnf")
SAMPLE_ARGUMENTS = ["sample", EXAMPLE_PATH, "--seed", "1", "--workers", "1"]
posix_only = pytest.mark.skipif(os.name != "posix", reason="needs POSIX signals and descriptors")


@pytest.mark.parametrize("sample_count", [0, 1, 100_000])
def test_output_formats_match_library_samples(sample_count):
    expected = np.asarray(mc.sample(mc.CNF.read(EXAMPLE_PATH), sample_count, seed=1, workers=1))
    numbers = np.arange(1, expected.shape[1] + 1)
    literals = np.where(expected, numbers, -numbers).tolist()
    as_json, as_csv, plain = (
        run_command(*SAMPLE_ARGUMENTS, "-n", str(sample_count), *option)[1]
        for option in (["--json"], ["--csv"], [])
    )
    assert json.loads(as_json)["samples"] == literals
    assert as_csv.splitlines()[1:] == [",".join(map(str, row)) for row in expected.astype(int).tolist()]
    assert plain.splitlines() == [" ".join(map(str, [*row, 0])) for row in literals]


def test_three_million_samples_fit_the_memory_limit():
    run_command(*SAMPLE_ARGUMENTS)  # Compiling needs more memory.
    command = [*COMMAND, *SAMPLE_ARGUMENTS, "-n", "3000000", "--json", "--memory", "300M"]
    peak_bytes = 0
    row_count = -1  # The first bracket opens the list of rows.
    with psutil.Popen(command, stdout=subprocess.PIPE) as process:
        while data := process.stdout.read(1 << 20):
            peak_bytes = max(peak_bytes, process.memory_info().rss)
            row_count += data.count(b"[")
    assert (process.returncode, row_count) == (0, 3_000_000)
    assert 0 < peak_bytes <= 300 << 20


def test_interrupted_json_is_valid_and_reports_sample_count():
    with subprocess.Popen(
        [*COMMAND, *SAMPLE_ARGUMENTS, "-n", "100000000", "--json"],
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        bufsize=0,
    ) as process:
        start = process.stdout.read(1)
        process.terminate()
        rest, stderr = process.communicate()
    row_count = len(json.loads(start + rest)["samples"])
    assert process.returncode == 3
    assert f"only {row_count} of 100000000 samples" in stderr.decode()


def test_timeout_ends_the_output():
    process = subprocess.run(
        [*COMMAND, *SAMPLE_ARGUMENTS, "-n", "100000000", "--time", "2"],
        stdout=subprocess.DEVNULL,
        stderr=subprocess.PIPE,
    )
    assert process.returncode == 3
    assert b"the limit of 2 s passed" in process.stderr


@posix_only
@pytest.mark.parametrize(
    "arguments", [[*SAMPLE_ARGUMENTS, "-n", "1000"], ["cnf", EXAMPLE_PATH], ["marginals", EXAMPLE_PATH]]
)
def test_broken_pipe_ends_the_command_quietly(arguments):
    reader, writer = os.pipe()
    os.close(reader)
    process = subprocess.run([*COMMAND, *arguments], stdout=writer, stderr=subprocess.PIPE)
    os.close(writer)
    assert process.returncode == 141
    assert b"Error" not in process.stderr
    assert b"pipe" not in process.stderr


@posix_only
@pytest.mark.parametrize(("redirection", "line_count"), [(">&-", 0), ("2>&-", 3)])
def test_closed_descriptor_discards_its_output(redirection, line_count):
    command = ["sh", "-c", f'"$@" {redirection}', "sh", *COMMAND, *SAMPLE_ARGUMENTS, "-n", "3"]
    process = subprocess.run(command, capture_output=True)
    assert (process.returncode, process.stdout.count(b"\n")) == (0, line_count)


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs /dev/full")
def test_unwritten_output_is_an_error():
    with open("/dev/full", "w") as full_device:
        command = [*COMMAND, "cnf", "-", "--format", "approxmc"]
        process = subprocess.run(
            command, input=SMALL_DIMACS, stdout=full_device, stderr=subprocess.PIPE, text=True
        )
    assert (process.returncode, process.stderr) == (2, "montecount: [Errno 28] No space left on device\n")


@posix_only
@pytest.mark.parametrize("module", ["click", "numpy", "montecount.cli.formulas"])
def test_ctrl_c_during_an_import_is_quiet(module):
    script = f"""
import signal, sys
from montecount.cli import main

class Finder:
    def find_spec(self, name, *arguments):
        if name == {module!r}:
            signal.raise_signal(signal.SIGINT)

sys.meta_path.insert(0, Finder())
main()
"""
    process = subprocess.run([sys.executable, "-c", script, "cnf", EXAMPLE_PATH], capture_output=True)
    assert (process.returncode, process.stdout, process.stderr) == (130, b"", b"")
