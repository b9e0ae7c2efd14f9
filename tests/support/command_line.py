"""Running the command line in a subprocess."""

import random
import re
import subprocess
import sys

from support.oracles import generate_k_sat

COMMAND = [sys.executable, "-m", "montecount"]
SMALL_DIMACS = "p cnf 5 2\n1 2 0\n-1 3 0\n"


def run_command(*arguments, text=""):
    """Run montecount with `text` as standard input, and return (exit status, stdout, stderr)."""
    data = text.encode() if isinstance(text, str) else text
    process = subprocess.run([*COMMAND, *arguments], input=data, capture_output=True, check=False)
    stderr = re.sub("compiling kernels.*\n", "", process.stderr.decode())
    return process.returncode, process.stdout.decode(), stderr


def make_random_dimacs(variable_count, clause_count):
    """Return a seeded random 3-SAT formula in DIMACS format."""
    rows = (
        " ".join(map(str, [*clause, 0]))
        for clause in generate_k_sat(random.Random(1), variable_count, clause_count)
    )
    return f"p cnf {variable_count} {clause_count}\n" + "\n".join(rows)
