"""The programs under test, and helpers that the benchmark scripts share."""

import compileall
import json
import math
import re
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path

import click
from peers import compute_log10_count

import montecount as mc

ROOT_DIRECTORY = Path(__file__).parents[1]
DOCS_DIRECTORY = ROOT_DIRECTORY / "docs"
MONTECOUNT_COMMAND = (sys.executable, "-m", "montecount")
_GRACE_SECONDS = 1  # Added to the timeout, so that montecount can print its result.

shared_directory_option = click.option(
    "--shared",
    "shared_directory",
    type=Path,
    default=ROOT_DIRECTORY.parent / "shared",
    help="The directory with the public suites.",
)


@dataclass(frozen=True)
class RunResult:
    seconds: float
    status: str = "unknown"
    log10: float | None = None
    log10_low: float | None = None
    log10_high: float | None = None

    @property
    def has_count(self):
        return self.status in ("exact", "guaranteed", "estimate")

    def is_accurate(self, expected_log10, relative_tolerance=0.2):
        return self.has_count and abs(self.log10 - expected_log10) <= math.log10(1 + relative_tolerance)

    def excludes_count(self, expected_log10, log10_margin=1e-6):
        """Return True if the interval, widened by `log10_margin`, does not contain `expected_log10`."""
        low = -math.inf if self.log10_low is None else self.log10_low
        high = math.inf if self.log10_high is None else self.log10_high
        return not low - log10_margin <= expected_log10 <= high + log10_margin

    def is_wrong(self, expected_log10):
        """Return True if the interval misses `expected_log10` by more than 20%."""
        return self.excludes_count(expected_log10, math.log10(1.2))


@dataclass(frozen=True)
class Program:
    """A configuration of montecount, timed as a whole process."""

    name: str
    core_count: int
    options: tuple[str, ...] = ()
    epsilon: float = 0.1

    def run(self, problem, timeout, seed=1):
        """Count `problem`: the path of a CNF file, or a list of command-line arguments."""
        arguments = problem if isinstance(problem, list) else ["cnf", problem]
        settings = f"--json -e {self.epsilon} --time {timeout} --seed {seed} --workers {self.core_count}"
        command = [*MONTECOUNT_COMMAND, *arguments, *settings.split(), *self.options]
        start_time = time.monotonic()
        try:
            process = subprocess.run(
                command, capture_output=True, timeout=timeout + _GRACE_SECONDS, check=False
            )
            output = json.loads(process.stdout or "{}")
        except subprocess.TimeoutExpired:
            output = {}
        fields = {
            name: output[name] for name in ("status", "log10", "log10_low", "log10_high") if name in output
        }
        return RunResult(time.monotonic() - start_time, **fields)


@dataclass(frozen=True)
class Peer:
    """Another model counter. Its timings exclude start-up and parsing."""

    name: str
    status: str
    core_count = 1

    def run(self, path, timeout, seed=1):
        log10, seconds = compute_log10_count(self.name.lower(), mc.CNF.read(path), timeout)
        return RunResult(seconds) if log10 is None else RunResult(seconds, self.status, log10)


DEFAULT_PROGRAM = Program("montecount, 2 cores", 2)
SINGLE_CORE_PROGRAM = Program("montecount --no-exact, 1 core", 1, ("--no-exact",))
PEERS = (Peer("Ganak", "exact"), Peer("ApproxMC", "guaranteed"))


def warm_caches():
    """Compile the bytecode, as pip does for a non-editable install, and the kernels."""
    compileall.compile_dir(Path(mc.__file__).parent, quiet=1)
    subprocess.run([*MONTECOUNT_COMMAND, "compile"], check=True, stdout=subprocess.DEVNULL)


def time_call(function, *arguments, **keywords):
    """Return the result of calling `function`, and the elapsed seconds."""
    start_time = time.perf_counter()
    result = function(*arguments, **keywords)
    return result, time.perf_counter() - start_time


def read_suite(shared_directory, name):
    return [
        json.loads(line) for line in (shared_directory / "suites" / f"{name}.jsonl").read_text().splitlines()
    ]


def time_baseline(shared_directory, *arguments):
    """Return the seconds that the unoptimized reference implementation of a method would take."""
    command = [sys.executable, shared_directory / "baseline", *map(str, arguments)]
    return float(subprocess.check_output(command).split()[0])


def format_clauses(clauses):
    """Return `clauses` as zero-terminated DIMACS lines."""
    return "".join(" ".join(map(str, [*clause, 0])) + "\n" for clause in clauses)


def format_cnf(variable_count, clauses):
    return f"p cnf {variable_count} {len(clauses)}\n" + format_clauses(clauses)


def format_row(cells):
    return "| " + " | ".join(map(str, cells)) + " |"


def format_header(titles):
    return format_row(titles) + "\n" + format_row(["---"] * len(titles))


def update_table(page, name, table, caption=""):
    """Replace the table marked `name` in docs/`page` by `table`, whose first row is the header."""
    text = "\n".join([format_header(table[0]), *map(format_row, table[1:]), "", caption]).strip()
    print(text, flush=True)
    path = DOCS_DIRECTORY / page
    path.write_text(re.sub(f"(?s)(<!-- {name} -->).*?(<!-- end -->)", rf"\1\n{text}\n\2", path.read_text()))
