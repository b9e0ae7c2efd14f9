"""`montecount cnf` and `montecount dnf`."""

import functools
import re
from collections.abc import Callable
from dataclasses import replace

import click

from montecount.cli import input_options, options
from montecount.cli.execution import (
    count_concurrently,
    count_problem,
    get_exit_status,
    report_result,
    save_plot,
)
from montecount.cli.output import format_approxmc, format_competition
from montecount.formats.source import Source
from montecount.problems.cnf.problem import CNF
from montecount.problems.dnf import DNF
from montecount.problems.named_variables import NamedVariableProblem
from montecount.runtime.settings import Settings

OptionValues = tuple[str, ...]  # The values of a repeatable option or argument.

_FORMATTERS = {"competition": format_competition, "approxmc": format_approxmc}
# Patterns that separate the items of a list, in the order in which they are applied.
_OPTION_SEPARATORS = (",", ";", r"\s")
_FILE_SEPARATORS = ("[,;\n]", r"\s")
_COMMENT_OR_TERMINATOR = r"(?m)^\s*#.*|\s0\s*$"


@click.command("cnf")
@click.argument("files", nargs=-1, required=True, metavar="FILE...")
@options.conditions
@options.add_counting_options(CNF.engines)
@click.option(
    "--format",
    "output_format",
    type=click.Choice(list(_FORMATTERS)),
    help="Use the output format of another counter.",
)
def count_cnf(
    files: OptionValues,
    assume: OptionValues,
    show: OptionValues,
    settings: Settings,
    output: options.OutputOptions,
    output_format: str | None,
) -> int:
    """Count the models of CNF formulas: plain, weighted, projected, or both.

    A FILE is in DIMACS format, and may be compressed; - is standard input.
    """
    if output_format and (output.as_json or len(files) > 1):
        raise click.UsageError("--format takes one file, and cannot be combined with --json")

    def load_formula(file: str) -> CNF:
        return apply_condition_options(CNF.read(file), assume, show)

    if not output_format:
        return _count_files(files, load_formula, settings, output)
    load_once = functools.cache(lambda: load_formula(files[0]))
    result = count_problem(load_once, settings, output.verbose)
    is_loaded = load_once.cache_info().currsize > 0
    task = load_once().task if is_loaded else "mc"
    sat_result = result
    if "w" in task and result == 0:  # A satisfiable formula can have a weighted count of 0.
        sat_settings = replace(settings, method="auto", checkpoint=None)
        sat_result = count_problem(load_once().to_decision_problem, sat_settings)
    is_satisfiable = None if sat_result.status == "unknown" else bool(sat_result)
    print(*_FORMATTERS[output_format](result, task, is_satisfiable), sep="\n")
    save_plot(result, output)
    return get_exit_status(result)


@click.command("dnf")
@click.argument("files", nargs=-1, required=True, metavar="FILE...")
@options.probabilities
@input_options.table
@options.conditions
@options.add_counting_options(DNF.engines)
def count_dnf(
    files: OptionValues,
    probabilities: str | None,
    header: bool | None,
    column: str | None,
    assume: OptionValues,
    show: OptionValues,
    settings: Settings,
    output: options.OutputOptions,
) -> int:
    """Count the models of DNF formulas; with weights, compute their probabilities."""

    def load_formula(file: str) -> DNF:
        formula = DNF.read(file, probabilities, header=header, column=column)
        return apply_condition_options(formula, assume, show)

    return _count_files(files, load_formula, settings, output)


def apply_condition_options[F: NamedVariableProblem](
    formula: F, assume: OptionValues, show: OptionValues
) -> F:
    """Condition `formula` on the values of --assume, and project it on those of --show."""
    formula = formula.assuming(_parse_items(assume, formula)) if assume else formula
    return formula.showing(_parse_items(show, formula)) if show else formula


def _parse_items(option_values: OptionValues, formula: NamedVariableProblem) -> list[str]:
    """Split `option_values` at commas, semicolons and whitespace, except within a variable name.

    An item `@FILE` expands to the items in that file.
    """
    names = set(formula.names.values())
    items = []

    def append_items(text: str, separators: tuple[str, ...]) -> None:
        if not separators or text in names or text.lstrip("-~!") in names:
            items.append(text)
            return
        is_top_level = separators == _OPTION_SEPARATORS
        for item in filter(None, map(str.strip, re.split(separators[0], text))):
            if is_top_level and item.startswith("@") and item not in names:
                file_text = re.sub(_COMMENT_OR_TERMINATOR, "", Source(item[1:]).read_text())
                append_items(file_text, _FILE_SEPARATORS)
            else:
                append_items(item, separators[1:])

    for value in option_values:
        append_items(value, _OPTION_SEPARATORS)
    return items


def _count_files(
    files: OptionValues,
    load_formula: Callable[[str], NamedVariableProblem],
    settings: Settings,
    output: options.OutputOptions,
) -> int:
    """Count each of `files`, print the results, and return the exit status."""
    if len(files) == 1:
        return report_result(count_problem(lambda: load_formula(files[0]), settings, output.verbose), output)
    if settings.checkpoint or output.plot:
        raise click.UsageError(f"--checkpoint and --plot take one file, not {len(files)}")
    return count_concurrently(
        [(file, functools.partial(load_formula, file)) for file in files], settings, output.as_json
    )


COMMANDS = [count_cnf, count_dnf]
