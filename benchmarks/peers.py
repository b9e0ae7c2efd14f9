"""Run the peers that have no build for this Python, on the older interpreter that `PEER_PYTHON` names."""

import json
import math
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import platformdirs

PEER_PYTHON = os.environ.get("PEER_PYTHON", "python3.13")
# Each package gets its own directory, because the wheels overwrite each other's files.
# ApproxMC is pinned because later versions drop free variables.
PACKAGES = {
    "ganak": ("pyganak", "2.9.0"),
    "approxmc": ("pyapproxmc", "4.1.24"),
    "unigen": ("pyunigen", "2.5.8"),
    "elkai": ("elkai", "2.0.1"),
}

sys.set_int_max_str_digits(0)


def install_packages(python, requirements, directory):
    """Install `requirements` for the interpreter `python` into `directory`, unless it exists."""
    if not directory.exists():
        subprocess.run(
            [python, "-m", "pip", "install", "-q", "--target", directory, *requirements], check=True
        )


def install_peer(peer):
    """Install `peer` if necessary, and return its directory."""
    requirement = "==".join(PACKAGES[peer])
    directory = platformdirs.user_cache_path("montecount-older-peers") / requirement
    install_packages(PEER_PYTHON, [requirement], directory)
    return directory


def run_peer(peer, timeout, **problem):
    """Run `peer` on `problem`, and return its value and the seconds measured in its process.

    The value is None if the peer exceeds `timeout` seconds or the memory limit.
    """
    process = subprocess.run(
        [PEER_PYTHON, Path(__file__).with_name("peer_process.py"), peer, PACKAGES[peer][0], str(timeout)],
        input=json.dumps(problem).encode(),
        capture_output=True,
        env=os.environ | {"PYTHONPATH": str(install_peer(peer))},
        check=False,
    )
    # A peer that fails to start must not be recorded as a timeout.
    if process.returncode > 0 and b"MemoryError" not in process.stderr:
        raise RuntimeError(process.stderr.decode())
    return json.loads(process.stdout) if process.stdout else (None, timeout)


def compute_log10_count(peer, cnf, timeout):
    """Return log10 of the count of `cnf` by `peer`, or None, and the seconds of the peer."""
    factor, formula = cnf.compact_form  # Factor out the free variables.
    if formula.weights and peer == "approxmc":
        return None, timeout
    problem = {"clauses": formula.list_clauses(), "variables": formula.variable_count}
    if formula.is_projected:
        problem["show"] = np.flatnonzero(formula.variable_kinds).tolist()
    if formula.weights:
        problem["weights"] = [(literal, float(weight)) for literal, weight in formula.weights.items()]
    count, seconds = run_peer(peer, timeout, **problem)
    is_in_range = count and count < math.inf
    return factor.log / math.log(10) + math.log10(count) if is_in_range else None, seconds
