"""`montecount solve`, `maxsat`, `maxcut` and `tsp`."""

import functools
import json
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import click

import montecount
from montecount.cli import input_options, options
from montecount.cli.execution import (
    EXIT_NO_ANSWER,
    PLOT_DPI,
    create_session,
    defer_warnings,
    display_progress,
)
from montecount.cli.output import describe_run, format_fields
from montecount.runtime.settings import Settings
lazy from montecount.optimization.maxsat.problem import SAT
lazy from montecount.optimization.portfolio import SearchPortfolio
lazy from montecount.optimization.problem import OptimizationProblem
lazy from montecount.optimization.result import Optimum

COMMANDS: list[click.Command] = []

# The solution line and the exit status of the SAT Competition and the MaxSAT Evaluation.
_COMPETITION_STATUSES = {
    "optimal": ("s OPTIMUM FOUND", 30),
    "satisfiable": ("s SATISFIABLE", 10),
    "unsatisfiable": ("s UNSATISFIABLE", 20),
    "unknown": ("s UNKNOWN", 0),
}
_LITERALS_PER_LINE = 20
_LOADER_PARAMETERS = ("file", "input_format", "header", "column")


def _parse_number(text: str) -> int | float:
    """Parse `text` as an int if possible, which preserves all its digits, and otherwise as a float."""
    try:
        return int(text)
    except ValueError:
        return float(text)


_FORMAT_OPTION = click.option(
    "--format",
    "output_format",
    type=click.Choice(["competition"]),
    help="Use the competition's output format and exit statuses.",
)
_RUN_OPTIONS = [options.time, options.memory, options.seed, options.workers, options.as_json]
_SEARCH_OPTIONS = [
    click.option(
        "--target", type=_parse_number, metavar="VALUE", help="Stop when the objective reaches this value."
    ),
    click.option("--method", type=click.Choice(["auto", "ce", "pme"]), default="auto", help="Search method."),
    options.rare_event,
    options.plot,
]


def _register_command(
    name: str, *decorators: options.Decorator
) -> Callable[[Callable[..., OptimizationProblem]], None]:
    """Return a decorator that registers a problem loader as the command `name`, with `decorators`."""

    def register_loader(load_problem: Callable[..., OptimizationProblem]) -> None:
        @functools.wraps(load_problem)
        def run_command(**arguments: Any) -> int:
            loader_arguments = {key: arguments.pop(key) for key in _LOADER_PARAMETERS if key in arguments}
            options.check_output_paths(loader_arguments["file"], arguments.get("plot"))
            return _run_optimization(lambda: load_problem(**loader_arguments), **arguments)

        add_options = options.combine_decorators(click.argument("file"), *decorators)
        COMMANDS.append(click.command(name)(add_options(run_command)))

    return register_loader


def _run_optimization(
    load_problem: Callable[[], OptimizationProblem],
    as_json: bool,
    output_format: str | None = None,
    target: float | None = None,
    plot: Path | None = None,
    **arguments: Any,
) -> int:
    """Load and optimize a problem, print the result, and return the exit status."""
    if as_json and output_format:
        raise click.UsageError("--json cannot be combined with --format")
    settings = Settings.from_options(**arguments)
    with defer_warnings(), display_progress(lambda best: str(best or "searching")) as progress:
        result = SearchPortfolio(create_session(settings), target, progress).optimize_problem(load_problem)
    if as_json:
        lines = [json.dumps(result.as_dict())]
    else:
        lines = list(_format_competition(result) if output_format else _format_summary(result))
    text = "".join(f"{line}\n" for line in lines)
    sys.stdout.buffer.write(text.encode(sys.stdout.encoding, "backslashreplace"))
    sys.stdout.buffer.flush()  # Flush before plotting, which takes about a second.
    if plot:
        result.plot().savefig(plot, dpi=PLOT_DPI)
    if output_format:
        return _COMPETITION_STATUSES[result.status][1]
    return EXIT_NO_ANSWER if result.status == "unknown" else 0


def _format_summary(result: Optimum) -> Iterator[str]:
    yield str(result)
    solution = " ".join(map(_format_name, result.solution or ()))
    yield from format_fields(describe_run(result) | {"solution": solution})


def _format_name(name: object) -> str:
    """Return `name` as text, quoted if it contains a space or an unprintable character."""
    is_plain = not isinstance(name, str) or (name.isprintable() and " " not in name)
    return str(name) if is_plain else repr(name)


def _format_competition(result: Optimum) -> Iterator[str]:
    """Yield the competition's lines. The `v` lines contain one bit per variable, or literals for SAT."""
    if result and result.quantity:
        yield f"o {result.best}"
    yield _COMPETITION_STATUSES[result.status][0]
    if result.solution is not None and result.quantity:
        yield "v " + "".join("1" if literal > 0 else "0" for literal in result.solution)
    elif result.solution is not None:
        tokens = [*map(str, result.solution), "0"]
        for start in range(0, len(tokens), _LITERALS_PER_LINE):
            yield "v " + " ".join(tokens[start : start + _LITERALS_PER_LINE])


@_register_command("solve", *_RUN_OPTIONS, _FORMAT_OPTION)
def load_sat(file: str) -> OptimizationProblem:
    """Find a model of a CNF formula, or prove that there is none."""
    return SAT(montecount.CNF.read(file))


@_register_command("maxsat", *_RUN_OPTIONS, *_SEARCH_OPTIONS, _FORMAT_OPTION)
def load_maxsat(file: str) -> OptimizationProblem:
    """Minimize the weight of violated soft clauses. FILE is WCNF, in either format, or CNF."""
    return montecount.MaxSAT.read(file)


@_register_command("maxcut", input_options.graph, *_RUN_OPTIONS, *_SEARCH_OPTIONS)
def load_maxcut(
    file: str, input_format: str | None, header: bool | None, column: str | None
) -> OptimizationProblem:
    """Partition a graph's vertices in two, maximizing the weight of the cut edges."""
    return montecount.MaxCut.read(file, input_format, header=header, column=column)


@_register_command("tsp", input_options.table, *_RUN_OPTIONS, *_SEARCH_OPTIONS)
def load_tsp(file: str, header: bool | None, column: str | None) -> OptimizationProblem:
    """Find the shortest tour of a set of cities. FILE is TSPLIB, or a table of points."""
    return montecount.TSP.read(file, header=header, column=column)
