"""`montecount sample` and `montecount marginals`."""

import csv
import json
import sys
import time
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import click
import numpy as np

from montecount.cli import input_options, options
from montecount.cli.execution import create_session, defer_warnings, escape_unprintable, print_error
from montecount.cli.formulas import OptionValues, apply_condition_options
from montecount.core.plan import RARE_EVENT_ENGINES
from montecount.core.run_info import RUN_INFO_FIELDS
from montecount.formats.cnf import read_cnf
from montecount.formats.dnf import read_dnf
from montecount.formats.source import Source
from montecount.problems.cnf.problem import CNF
from montecount.problems.dnf import DNF
from montecount.problems.named_variables import NamedVariableProblem
from montecount.runtime.session import Session
from montecount.runtime.settings import Settings
from montecount.sampling.marginals import DEFAULT_EPSILON, estimate_marginals
from montecount.sampling.samples import Samples, stream_samples
from montecount.sampling.source import get_preliminary_settings

# A consumer that reads the samples more slowly blocks the writes. The blocked time is excluded from --time,
# since it would otherwise truncate the output.
_MIN_READER_BYTES_PER_SECOND = 20e6

_ENGINES = sorted({*CNF.engines}.difference(RARE_EVENT_ENGINES).union(DNF.engines))

_add_sampling_options = options.combine_decorators(
    click.argument("file"),
    options.probabilities,
    input_options.table,
    options.conditions,
    options.time,
    options.memory,
    options.seed,
    options.workers,
    click.option("--method", type=click.Choice(["auto", *_ENGINES]), default="auto", help="Sampling method."),
    options.no_exact,
    options.as_json,
)


@dataclass
class _FormulaInput:
    """The input options of a command. `load_formula` sets `formula`."""

    file: str
    probabilities: str | None
    header: bool | None
    column: str | None
    assume: OptionValues
    show: OptionValues
    formula: NamedVariableProblem = field(init=False)

    @classmethod
    def pop_from_arguments(cls, arguments: dict[str, Any]) -> _FormulaInput:
        """Remove the input options from `arguments`, and return them."""
        return cls(*map(arguments.pop, ("file", "probabilities", "header", "column", "assume", "show")))

    def load_formula(self) -> NamedVariableProblem:
        """Read the file as a table of cut sets, a DNF or a CNF, and apply --assume and --show."""
        source = Source(self.file)
        dimacs_header = None if self.probabilities else source.search_pattern(r"(?im)^[ \t]*p[ \t]+(\w+)")
        is_table = not dimacs_header and self.file.lower().endswith((".csv", ".tsv"))
        if self.probabilities or is_table or self.column is not None:
            self.formula = DNF.read(self.file, self.probabilities, header=self.header, column=self.column)
        elif dimacs_header and dimacs_header[1].lower() == "dnf":
            self.formula = DNF.from_parsed_file(read_dnf(source))
        else:
            self.formula = CNF.from_parsed_file(read_cnf(source))
        self.formula = apply_condition_options(self.formula, self.assume, self.show)
        return self.formula

    @property
    def projected_variables(self) -> list[int]:
        show = self.formula.show
        return list(range(1, self.formula.variables + 1)) if show is None else show


class _SampleWriter:
    """Writes blocks of samples to standard output as literals, CSV or JSON."""

    def __init__(self, formula_input: _FormulaInput, session: Session, as_csv: bool, as_json: bool) -> None:
        self._formula_input = formula_input
        self._session = session
        self._as_csv = as_csv
        self._as_json = as_json
        self.summary: str | None = None  # None until the header is written.

    def write_block(self, block: Samples, offset: int) -> None:
        if self.summary is None:
            self._write_header(block)
        text = _format_bits(np.asarray(block)) if self._as_csv else self._format_literals(np.asarray(block))
        start_time = time.monotonic()
        sys.stdout.buffer.write(text.removeprefix(b", ") if offset == 0 else text)
        blocked_seconds = time.monotonic() - start_time - len(text) / _MIN_READER_BYTES_PER_SECOND
        self._session.extend_timeout(max(0.0, blocked_seconds))

    def write_footer(self) -> None:
        if self._as_json and self.summary is not None:
            sys.stdout.buffer.write(b"]}\n")

    def _write_header(self, block: Samples) -> None:
        self.summary = f"{block.quality}; seed {block.seed}"
        if self._as_csv:
            csv.writer(sys.stdout, lineterminator="\n").writerow(
                [_escape_cell(str(name)) for name in block.columns]
            )
        elif self._as_json:
            fields: dict[str, Any] = {
                "exact": block.exact,
                "effective_size": None if block.exact else block.effective_size,
                "method": block.method,
                "seed": block.seed,
                "samples": [],
            }
            print(json.dumps(fields).removesuffix("]}"), end="")
        sys.stdout.flush()

    @cached_property
    def _template(self) -> np.ndarray:
        """The text of the model in which every variable is false."""
        literals = [f"-{variable}" for variable in self._formula_input.projected_variables]
        text = f", [{', '.join(literals)}]" if self._as_json else " ".join([*literals, "0\n"])
        return np.frombuffer(text.encode(), np.uint8)

    def _format_literals(self, rows: np.ndarray) -> bytes:
        """Return a copy of the template for each of `rows`, without the minus signs of its true variables."""
        characters = np.tile(self._template, (len(rows), 1))
        characters[:, np.flatnonzero(self._template == ord("-"))] = ~rows * np.uint8(ord("-"))
        return characters.tobytes().translate(None, b"\0")


@click.command("sample")
@click.option("-n", "sample_count", default=1, help="Number of samples.")
@click.option(
    "--csv", "as_csv", is_flag=True, help="Print a table of 0 and 1, with a header of variable names."
)
@_add_sampling_options
def sample_models(sample_count: int, as_csv: bool, as_json: bool, no_exact: bool, **arguments: Any) -> int:
    """Sample models of a CNF or DNF, uniformly or by weight: one per line, as literals followed by 0."""
    if as_csv and as_json:
        raise click.UsageError("--json cannot be combined with --csv")
    formula_input = _FormulaInput.pop_from_arguments(arguments)
    session = create_session(get_preliminary_settings(Settings.from_options(**arguments)))
    writer = _SampleWriter(formula_input, session, as_csv, as_json)
    with defer_warnings():
        try:
            stream_samples(session, formula_input.load_formula, sample_count, writer.write_block)
        finally:
            writer.write_footer()
    if not as_json:
        print_error(f"{sample_count} samples, {writer.summary}")
    return 0


@click.command("marginals")
@click.option("-e", "--epsilon", default=DEFAULT_EPSILON, help="Absolute error tolerance of every marginal.")
@options.delta
@_add_sampling_options
def compute_marginals(as_json: bool, no_exact: bool, **arguments: Any) -> int:
    """Print the marginal probabilities of a CNF or DNF, as CSV. 0 and 1 appear only when proven."""
    formula_input = _FormulaInput.pop_from_arguments(arguments)
    settings = Settings.from_options(**arguments)
    with defer_warnings():
        result = estimate_marginals(
            create_session(get_preliminary_settings(settings)),
            formula_input.load_formula,
            settings.epsilon,
            settings.delta,
        )
    names = formula_input.formula.names
    headings = ["variable", "name", "probability", "low", "high"]
    rows = zip(
        formula_input.projected_variables,
        result.probability.tolist(),
        result.low.tolist(),
        result.high.tolist(),
        strict=True,
    )
    if as_json:
        fields = ("status", "converged", "epsilon", "delta", *RUN_INFO_FIELDS)
        records = [
            dict(zip(headings, (variable, names.get(variable), *values), strict=True))
            for variable, *values in rows
        ]
        print(json.dumps({name: getattr(result, name) for name in fields} | {"marginals": records}))
        return 0
    writer = csv.writer(sys.stdout, lineterminator="\n")
    writer.writerow(headings)
    for variable, *values in rows:
        writer.writerow([variable, _escape_cell(names.get(variable, "")), *map(_format_probability, values)])
    summary = f"{result.status}, by {result.method}; seed {result.seed}"
    print_error(f"{summary}; {result.reason}" if result.reason else summary)
    return 0


def _escape_cell(name: str) -> str:
    """Return `name` as a CSV cell that a spreadsheet cannot evaluate as a formula."""
    prefix = "'" if name.startswith(("=", "+", "-", "@")) else ""
    return prefix + escape_unprintable(name)


def _format_probability(value: float) -> str:
    """Format `value` with 10 significant digits, or with all its digits if it would round up to 1."""
    rounded = f"{value:.10g}"
    return repr(value) if rounded == "1" and value < 1 else rounded


def _format_bits(rows: np.ndarray) -> bytes:
    """Return the Boolean matrix `rows` as CSV lines of 0 and 1."""
    characters = np.full((len(rows), max(1, 2 * rows.shape[1])), ord(","), np.uint8)
    characters[:, :-1:2] = rows + np.uint8(ord("0"))
    characters[:, -1] = ord("\n")
    return characters.tobytes()


COMMANDS = [sample_models, compute_marginals]
