"""The command group, and the mapping from exceptions to exit statuses."""

import contextlib
import importlib
import os
import sys
import time
from typing import Any

import click

from montecount.cli.execution import EXIT_INVALID_INPUT, EXIT_NO_ANSWER, print_error
from montecount.core.errors import InputError, SamplingError
from montecount.jit.compile_clock import COMPILE_CLOCK
from montecount.jit.decorators import compile_all

EXIT_BROKEN_PIPE = 141  # The status that a shell reports for a program terminated by SIGPIPE.
# Each of these modules defines a list `COMMANDS`.
_COMMAND_MODULES = ("formulas", "sampling", "optimization", "families", "studies")
_COMPILATION_NOTICE = "compiling kernels, which happens once and is not timed"


class _LazyGroup(click.Group):
    """A group that imports command modules only until it finds the requested command."""

    def get_command(self, ctx: click.Context, name: str) -> click.Command | None:
        for module_name in _COMMAND_MODULES:
            if name not in self.commands:
                for command in importlib.import_module(f"montecount.cli.{module_name}").COMMANDS:
                    self.add_command(command)
        return self.commands.get(name)

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except BrokenPipeError:  # Click would call sys.exit, which joins the worker threads.
            return EXIT_BROKEN_PIPE

    def list_commands(self, ctx: click.Context) -> list[str]:
        self.get_command(ctx, "")
        return super().list_commands(ctx)


@click.group(
    cls=_LazyGroup,
    context_settings={"help_option_names": ["-h", "--help"], "show_default": True, "max_content_width": 110},
)
@click.version_option(package_name="montecount", message="%(prog)s %(version)s")
def app() -> None:
    """Count solutions exactly or by Monte Carlo, with confidence intervals."""


@app.command(name="compile")
def compile_kernels() -> None:
    """Compile every kernel now, so that later runs load it from the cache."""
    start_time = time.monotonic()
    print(f"{compile_all()} kernels are ready after {time.monotonic() - start_time:.0f} s")


def run_app() -> None:
    """Run the command in `sys.argv`, and terminate the process with its exit status."""
    COMPILE_CLOCK.on_first_start = lambda: print_error(_COMPILATION_NOTICE)
    try:
        status = _run_command()
    except BrokenPipeError:
        status = EXIT_BROKEN_PIPE
    with contextlib.suppress(OSError):
        sys.stdout.flush()
    os._exit(status)  # Skip interpreter shutdown: a worker may still be running, and Numba unloads slowly.


def _run_command() -> int:
    """Run the command, print any error as one line, and return the exit status."""
    try:
        status = app(sys.argv[1:] or ["--help"], "montecount", standalone_mode=False) or 0
        sys.stdout.flush()
    except InputError as error:
        print_error(str(error))
        return EXIT_INVALID_INPUT
    except SamplingError as error:
        print_error(f"montecount: {error}")
        return EXIT_NO_ANSWER
    except click.ClickException as error:
        print_error(f"montecount: {error.format_message()}")
        return EXIT_INVALID_INPUT
    except BrokenPipeError:
        raise
    except OSError as error:
        print_error(f"montecount: {error}")
        return EXIT_INVALID_INPUT
    return status
