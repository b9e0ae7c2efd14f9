"""Code that the commands share around a run: signals, progress, warnings, results and exit statuses."""

import contextlib
import json
import signal
import sys
import threading
import time
import warnings
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from typing import Any

lazy from matplotlib.figure import Figure
lazy from rich.console import Console
lazy from rich.text import Text

import montecount
from montecount.cli.options import OutputOptions
from montecount.core.errors import InputError, InputWarning, SamplingError
from montecount.core.plan import Problem
from montecount.core.result import Result
from montecount.runtime.settings import Settings
lazy from montecount.cli.output import format_diagnostics, format_headline, format_summary
lazy from montecount.driver.loop import Driver
lazy from montecount.runtime.session import Session

EXIT_INVALID_INPUT = 2
EXIT_NO_ANSWER = 3
PLOT_DPI = 150
_PANEL_WIDTH_INCHES = 6.4
_PANEL_HEIGHT_INCHES = 4.4

ProblemLoader = Callable[[], Problem]


def count_problem(load_problem: ProblemLoader, settings: Settings, verbose: bool = False) -> Result:
    """Load and count a problem. If `verbose` is set, print each method's diagnostics to standard error."""
    with defer_warnings(), display_progress(_format_progress) as progress:
        result = Driver(create_session(settings), progress).count(load_problem)
    if verbose:
        for line in format_diagnostics(result):
            print(line, file=sys.stderr)
    return result


def create_session(settings: Settings) -> Session:
    """Return a session that stops on SIGINT or SIGTERM, with a timeout measured from process start."""
    return Session(settings, montecount._IMPORT_TIME, _install_stop_handlers())


def count_concurrently(loaders: list[tuple[str, ProblemLoader]], settings: Settings, as_json: bool) -> int:
    """Count the (file, loader) pairs concurrently, print the results in order, and return the exit status."""
    stop_event = _install_stop_handlers()
    thread_count = min(settings.workers, len(loaders))
    file_settings = replace(settings, workers=settings.workers // thread_count)

    def count_file(load_problem: ProblemLoader) -> Result:
        return Driver(Session(file_settings, time.monotonic(), stop_event)).count(load_problem)

    statuses = set()
    with defer_warnings(), ThreadPoolExecutor(thread_count) as executor:
        futures = [(file, executor.submit(count_file, loader)) for file, loader in loaders]
        for file, future in futures:
            try:
                result = future.result()
            except InputError as error:
                print_error(str(error) if str(error).startswith(file) else f"{file}: {error}")
                statuses.add(EXIT_INVALID_INPUT)
                continue
            if as_json:
                print(json.dumps({"file": file} | result.as_dict()), flush=True)
            else:
                print(escape_unprintable(f"{file}: {result}"), flush=True)
            statuses.add(get_exit_status(result))
    return EXIT_INVALID_INPUT if EXIT_INVALID_INPUT in statuses else max(statuses)


def _install_stop_handlers() -> threading.Event:
    """Return an event that SIGINT and SIGTERM set."""
    stop_event = threading.Event()
    for signal_number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(signal_number, lambda *_: stop_event.set())
    return stop_event


def report_result(
    result: Result, output: OutputOptions, sample_solution: Callable[[], Any] | None = None
) -> int:
    """Print `result`, save its plot if one was requested, and return the exit status."""
    print(json.dumps(result.as_dict()) if output.as_json else "\n".join(format_summary(result)), flush=True)
    save_plot(result, output, sample_solution)
    return get_exit_status(result)


def save_plot(
    result: Result, output: OutputOptions, sample_solution: Callable[[], Any] | None = None
) -> None:
    """Plot `result` to `output.plot`, if set. A second panel shows the return value of `sample_solution`."""
    if not output.plot:
        return
    panels = [result]
    if sample_solution:
        with contextlib.suppress(SamplingError):
            panels.append(sample_solution())
    figure = Figure(figsize=(_PANEL_WIDTH_INCHES * len(panels), _PANEL_HEIGHT_INCHES), layout="constrained")
    for panel, ax in zip(panels, figure.subplots(1, len(panels), squeeze=False)[0], strict=True):
        panel.plot(ax)
    figure.savefig(output.plot, dpi=PLOT_DPI)


def get_exit_status(result: Result) -> int:
    return 0 if result.answered else EXIT_NO_ANSWER


def print_error(message: str) -> None:
    """Print `message` to standard error as a single line."""
    print(escape_unprintable(message), file=sys.stderr)


def escape_unprintable(text: str) -> str:
    """Replace each unprintable character of `text` by its escape sequence."""
    return "".join(character if character.isprintable() else ascii(character)[1:-1] for character in text)


@contextlib.contextmanager
def defer_warnings() -> Iterator[None]:
    """Print warnings only after the block succeeds, so that invalid input prints nothing but its error."""
    with warnings.catch_warnings(record=True) as recorded_warnings:
        warnings.simplefilter("always", InputWarning)
        yield
    for warning in recorded_warnings:
        print_error(f"warning: {warning.message}")


@contextlib.contextmanager
def display_progress(format_result: Callable[[Any], str]) -> Iterator[Callable[[Any], None] | None]:
    """Yield a progress callback that displays `format_result(result)`, or None if stderr is no terminal."""
    if not sys.stderr.isatty():
        yield None
        return
    with Console(stderr=True).status("reading") as status:
        yield lambda result: status.update(Text(f"{result.seconds:.1f} s  {format_result(result)}"))


def _format_progress(result: Result) -> str:
    return "searching" if result.status == "unknown" else format_headline(result)
