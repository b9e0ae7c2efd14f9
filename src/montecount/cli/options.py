"""Options that several commands take."""

import functools
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import click

from montecount.core.errors import InputError
from montecount.runtime.settings import OPTION_NAMES, Settings

Command = Callable[..., Any]
Decorator = Callable[[Command], Command]

_IMAGE_SUFFIXES = (".png", ".pdf", ".svg", ".jpg", ".jpeg", ".eps")


class OutputOptions(NamedTuple):
    as_json: bool
    verbose: bool
    plot: Path | None


def check_output_paths(input_path: str | None, plot_path: Path | None, csv_path: Path | None = None) -> None:
    """Raise `InputError` for an unusable output path. Call this before a run, so that no result is lost."""
    for path in filter(None, (plot_path, csv_path)):
        if not path.parent.is_dir():
            raise InputError(f"{path}: the directory {path.parent} does not exist")
        if input_path and path.resolve() == Path(input_path).resolve():
            raise InputError(f"{path}: this output path would overwrite the input")
    if plot_path and plot_path.suffix.lower() not in _IMAGE_SUFFIXES:
        raise InputError(f"{plot_path}: the --plot path must end in one of {', '.join(_IMAGE_SUFFIXES)}")


def combine_decorators(*decorators: Decorator) -> Decorator:
    """Return a decorator that is equivalent to stacking `decorators`, with the first outermost."""

    def decorate_command(command: Command) -> Command:
        for decorator in reversed(decorators):
            command = decorator(command)
        return command

    return decorate_command


OUTPUT_PATH = click.Path(dir_okay=False, writable=True, path_type=Path)
plot = click.option("--plot", type=OUTPUT_PATH, help="Save the figure, as PNG, PDF or SVG.")
seed = click.option("--seed", type=int, show_default="random", help="Random seed, to reproduce a run.")
workers = click.option("--workers", type=int, show_default="all", help="Number of cores to use.")
time = click.option("--time", default=Settings.time, help="Timeout in seconds, including reading the input.")
memory = click.option(
    "--memory", metavar="SIZE", show_default="half of what is available", help="Memory limit, such as 2G."
)
delta = click.option(
    "-d", "--delta", default=Settings.delta, help="Probability that the interval misses the true value."
)
no_exact = click.option("--no-exact", is_flag=True, help="Disable the external exact counter.")
as_json = click.option("--json", "as_json", is_flag=True, help="Print the result as JSON.")
conditions = combine_decorators(
    click.option(
        "--assume", multiple=True, metavar="LITERAL", help="Fix a literal, such as -7 or NAME. Repeatable."
    ),
    click.option(
        "--show", multiple=True, metavar="VARIABLES", help="Project on these: 1-32,NAME,@FILE, or named."
    ),
)
probabilities = click.option(
    "--probabilities", metavar="TABLE", help="The events' probabilities; FILE is then a table of cut sets."
)
rare_event = combine_decorators(
    click.option("--rho", type=float, help="Elite fraction, which sets the next level (ce, pme, splitting)."),
    click.option("--alpha", type=float, help="Smoothing factor of each density update (ce, pme)."),
    click.option("--samples", type=int, help="Sample size of the rare-event methods."),
)


def add_counting_options(engines: tuple[str, ...]) -> Decorator:
    """Return a decorator that adds the counting options, and passes them on as `settings` and `output`."""
    add_options = combine_decorators(
        click.option(
            "-e",
            "--epsilon",
            default=Settings.epsilon,
            help="Stop once the interval is within a factor 1 + this of the estimate.",
        ),
        delta,
        time,
        memory,
        seed,
        workers,
        click.option(
            "--method", type=click.Choice(["auto", *engines]), default="auto", help="Counting method."
        ),
        rare_event,
        click.option(
            "--require",
            type=click.Choice(["exact", "guaranteed"]),
            help="Use only methods that can give this status.",
        ),
        no_exact,
        click.option(
            "--external-counter",
            metavar="COMMAND",
            help="Also run this exact counter on formulas. It must use the Model Counting "
            "Competition's formats.",
        ),
        click.option("--checkpoint", metavar="FILE", help="Save the run to this file, and resume from it."),
        click.option("--scheduler", metavar="ADDRESS", help="Run on this Dask cluster."),
        as_json,
        plot,
        click.option("-v", "--verbose", is_flag=True, help="Print each method's outcome to standard error."),
    )

    def decorate_command(command: Command) -> Command:
        @functools.wraps(command)
        def run_with_settings(no_exact: bool, **arguments: Any) -> Any:
            arguments["exact"] = not no_exact
            setting_values = {name: arguments.pop(name) for name in OPTION_NAMES}
            output = OutputOptions(*map(arguments.pop, OutputOptions._fields))
            input_paths = [
                *arguments.get("files", ()),
                arguments.get("file") or arguments.get("graph"),
                setting_values["checkpoint"],
            ]
            for input_path in input_paths:
                check_output_paths(input_path, output.plot)
            settings = Settings.from_options(**setting_values)
            return command(settings=settings, output=output, **arguments)

        return add_options(run_with_settings)

    return decorate_command
