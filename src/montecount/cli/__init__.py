"""The command line: parse the arguments, call the library, and print the result."""

import gc
import os
import signal
import sys

lazy from montecount.cli.app import run_app

EXIT_INTERRUPTED = 130  # The status that a shell reports for a program terminated by SIGINT.
_GC_THRESHOLD_ALLOCATIONS = 200_000


def main() -> None:
    """Configure the process, run the command in `sys.argv`, and exit."""
    # This handler applies until a command has a result to print and installs another. KeyboardInterrupt is
    # unsuitable: raised inside an import, it can be converted to another exception or ignored.
    signal.signal(signal.SIGINT, lambda *_: os._exit(EXIT_INTERRUPTED))
    for stream_name, mode in (("stdin", "r"), ("stdout", "w"), ("stderr", "w")):
        # A closed standard descriptor would be reused by the next file that is opened.
        if getattr(sys, stream_name) is None:
            setattr(sys, stream_name, open(os.devnull, mode))  # noqa: SIM115
    # Together these two settings save 0.1 s of import time.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    gc.set_threshold(_GC_THRESHOLD_ALLOCATIONS)
    run_app()
