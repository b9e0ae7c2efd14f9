"""Run a peer on the JSON problem from stdin, and print its value and elapsed seconds as JSON.

Usage: peer_process.py PEER PACKAGE TIMEOUT. This script runs on the older Python for which the peers have
wheels, so it does not import montecount.
"""

import importlib
import json
import os
import resource
import signal
import sys
import time

MEMORY_LIMIT_BYTES = 6 << 30


def count_with_ganak(pyganak, clauses, variables, weights=(), show=None):
    counter = pyganak.WeightedCounter() if weights else pyganak.Counter()
    counter.new_vars(variables)
    counter.add_clauses(clauses)
    if show:
        counter.set_sampling_set(show)
    for literal, weight in weights:
        counter.set_lit_weight(literal, weight)
    return counter.count()


def count_with_approxmc(pyapproxmc, clauses, variables, show=None):
    """Count with ApproxMC's defaults, ε = 0.8 and δ = 0.2. ApproxMC does not support weights."""
    counter = pyapproxmc.Counter(seed=1)
    counter.add_clauses([*clauses, [variables, -variables]])
    cell_size, xor_count = counter.count(show or list(range(1, variables + 1)))
    return cell_size << xor_count


def sample_with_unigen(pyunigen, clauses, variables, sample_count):
    """Request `sample_count` samples, and return the number produced."""
    sampler = pyunigen.Sampler()
    for clause in [*clauses, [variables, -variables]]:
        sampler.add_clause(clause)
    return len(sampler.sample(sample_count, list(range(1, variables + 1)))[2])


def solve_with_elkai(elkai, matrix):
    return elkai.DistanceMatrix(matrix).solve_tsp(runs=1)


ADAPTERS = {
    "ganak": count_with_ganak,
    "approxmc": count_with_approxmc,
    "unigen": sample_with_unigen,
    "elkai": solve_with_elkai,
}


def main(peer, package, timeout):
    sys.set_int_max_str_digits(0)
    output = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)  # Ganak logs to stdout, which would corrupt the JSON.
    library = importlib.import_module(package)
    problem = json.load(sys.stdin)
    resource.setrlimit(resource.RLIMIT_AS, (MEMORY_LIMIT_BYTES, MEMORY_LIMIT_BYTES))
    signal.setitimer(signal.ITIMER_REAL, float(timeout))  # The unhandled SIGALRM terminates the process.
    start_time = time.perf_counter()
    value = ADAPTERS[peer](library, **problem)
    json.dump([value, time.perf_counter() - start_time], output)
    output.flush()


if __name__ == "__main__":
    main(*sys.argv[1:])
