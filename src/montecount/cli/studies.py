"""`montecount generate` and `montecount study`."""

import functools
import re
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

import montecount
from montecount.cli import input_options, options
from montecount.cli.execution import defer_warnings
from montecount.core.errors import InputError
from montecount.formats.source import Source
from montecount.problems.cnf.random_ksat import generate_random_clauses
from montecount.runtime.settings import Settings
lazy from montecount import studies
lazy from montecount.studies import Table

_CLAUSES_PER_WRITE = 100_000  # Limits the size of the formatted text in memory.
_PROBLEM_CLASS_NAMES = {"cnf": "CNF", "maxsat": "MaxSAT", "maxcut": "MaxCut", "tsp": "TSP"}
_READ_KEYWORDS = {"maxcut": ("input_format", "header", "column"), "tsp": ("header", "column")}
# A pattern that identifies each problem type near the start of a file.
_DETECTION_PATTERNS = {
    "cnf": r"^ *(p +p?cnf|w|c p weight)\s",
    "maxsat": r"^ *(h|p +wcnf)\s",
    "tsp": r"^ *EDGE_WEIGHT_TYPE\b",
    "maxcut": r"^ *p +(edge|col)\s|\A\s*\d+ +\d+ *\n *\d+ +\d+ +(?!0\s)\S+ *$",
}


@click.command("generate")
@click.option("--k", default=3, help="Number of literals per clause.")
@click.option("--variables", "variable_count", type=int, required=True)
@click.option("--clauses", "clause_count", type=int, required=True)
@options.seed
def generate_formula(k: int, variable_count: int, clause_count: int, seed: int | None) -> None:
    """Print a random K-SAT formula in DIMACS format."""
    seed = Settings.from_options(seed).seed
    clauses = generate_random_clauses(k, variable_count, clause_count, seed)
    print(f"c random {k}-SAT, seed {seed}\np cnf {variable_count} {clause_count}")
    for start in range(0, clause_count, _CLAUSES_PER_WRITE):
        block = clauses[start : start + _CLAUSES_PER_WRITE]
        sys.stdout.write(("%d " * k + "0\n") * len(block) % tuple(block.ravel().tolist()))


@click.group(no_args_is_help=False)
def study() -> None:
    """Run experiments on random formulas and rare-event methods."""


def _add_table_output(command: Callable[..., Table]) -> Callable[..., None]:
    """Add --plot and --csv to a command that returns a table. Their paths are checked before it runs."""

    @options.plot
    @click.option(
        "--csv",
        type=options.OUTPUT_PATH,
        is_flag=False,
        flag_value="-",
        help="Write CSV to this file, or print it.",
    )
    @functools.wraps(command)
    def run_study(plot: Path | None, csv: Path | None, **arguments: Any) -> None:
        options.check_output_paths(arguments.get("file"), plot, csv)
        with defer_warnings():
            table = command(**{name: value for name, value in arguments.items() if value not in (None, ())})
        prints_csv = csv == Path("-")
        print(table.to_csv().rstrip() if prints_csv else table)
        if csv and not prints_csv:
            table.to_csv(csv)
        if plot:
            table.plot(plot)

    return run_study


@study.command("phase-transition")
@click.option("--k", default=3, help="Number of literals per clause.")
@click.option("--variables", "sizes", type=int, multiple=True, help="Number of variables; repeatable.")
@click.option("--density", "densities", type=float, multiple=True, help="Clauses per variable; repeatable.")
@click.option("--trials", type=int, help="Number of formulas per point.")
@options.seed
@options.workers
@_add_table_output
def study_phase_transition(**arguments: Any) -> Table:
    """Tabulate satisfiability, solver cost and model count of random K-SAT against clause density."""
    return studies.phase_transition(**arguments)


@study.command("methods")
@click.argument("file", required=False)
@click.option("--runs", default=10, help="Number of runs per method.")
@click.option(
    "--iterations", type=int, show_default="25, or 50 to optimize", help="Number of iterations per run."
)
@click.option(
    "--problem",
    type=click.Choice(list(_PROBLEM_CLASS_NAMES)),
    show_default="detected, otherwise cnf",
    help="The problem type of FILE.",
)
@input_options.graph
@options.rare_event
@options.seed
@_add_table_output
def compare_methods(file: str | None = None, problem: str | None = None, **arguments: Any) -> Table:
    """Compare CE and PME, per iteration, with the default counting or optimization method."""
    if file is None and problem not in (None, "cnf"):
        raise InputError(f"--problem {problem} needs a FILE")
    problem = problem or (_detect_problem_type(file) if file else "cnf")
    read_options = {name: arguments.pop(name) for name in _READ_KEYWORDS["maxcut"] if name in arguments}
    if unsupported := [name for name in read_options if name not in _READ_KEYWORDS.get(problem, ())]:
        raise InputError(f"--{unsupported[0].replace('_', '-')} does not apply to --problem {problem}")
    instance = getattr(montecount, _PROBLEM_CLASS_NAMES[problem]).read(file, **read_options) if file else None
    return montecount.studies.methods(instance, **arguments)


def _detect_problem_type(file: str) -> str:
    """Return the problem type of `file`. A pipe cannot be read twice, so its type is "cnf"."""
    if not Path(file).is_file():
        return "cnf"
    _, first_block = next(Source(file).read_blocks(), (1, ""))
    for problem_type, pattern in _DETECTION_PATTERNS.items():
        if re.search(pattern, first_block, re.IGNORECASE | re.MULTILINE):
            return problem_type
    return "cnf"


COMMANDS = [generate_formula, study]
