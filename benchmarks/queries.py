"""Time sampling against UniGen, marginals against a count, and prepared queries against Ganak.

All runs use one core and warm caches.
"""

import re
import statistics

import click
import numpy as np
from peers import run_peer
from programs import format_header, format_row, shared_directory_option, time_call, warm_caches

import montecount as mc

SAMPLE_COUNT = 10_000
QUERY_COUNT = 20
TIMEOUT_SECONDS = 120
GANAK_TIMEOUT_SECONDS = 10
OPTIONS = {"seed": 1, "workers": 1, "exact": False}


def compare_with_peer(seconds, peer, timeout, **problem):
    """Return two cells: the time of `peer`, and its ratio to montecount's `seconds`."""
    value, peer_seconds = run_peer(peer, timeout, **problem)
    if value is None:
        return [f"over {timeout:.0f} s", f"over {timeout / seconds:.0f}"]
    return [f"{peer_seconds:.3g} s", f"{peer_seconds / seconds:.0f}"]


def benchmark_sampling(formula):
    samples, seconds = time_call(mc.sample, formula, SAMPLE_COUNT, time=TIMEOUT_SECONDS, **OPTIONS)
    peer_timeout = min(max(10, 11 * seconds), 60)
    peer_cells = compare_with_peer(
        seconds,
        "unigen",
        peer_timeout,
        clauses=formula.clauses,
        variables=formula.variables,
        sample_count=SAMPLE_COUNT,
    )
    return ["exact" if samples.exact else f"{samples.effective_size:.0f}", f"{seconds:.2f} s", *peer_cells]


def benchmark_marginals(formula):
    marginals, seconds = time_call(mc.marginals, formula, time=TIMEOUT_SECONDS, **OPTIONS)
    result, count_seconds = time_call(mc.count, formula, epsilon=0.01, time=max(10, seconds), **OPTIONS)
    time_prefix, ratio_prefix = ("", "") if result.converged else ("over ", "under ")
    return [
        marginals.status if marginals.converged else "not converged",
        f"{seconds:.2f} s",
        f"{time_prefix}{count_seconds:.2f} s",
        f"{ratio_prefix}{seconds / count_seconds:.1f}",
    ]


def benchmark_prepared_queries(formula):
    """Time queries with one evidence literal and new probabilities for the weighted variables, or for all."""
    prepared, preparation_seconds = time_call(mc.prepare, formula, **OPTIONS)
    rng = np.random.default_rng(1)
    weighted_variables = [
        literal for literal, weight in formula.weights.items() if literal > 0 and weight != 1
    ]
    variables = weighted_variables or range(1, formula.variables + 1)
    model = prepared.sample(1)[0] if prepared.compiled else mc.sample(formula, 1, **OPTIONS)[0]
    query_times = []
    for _ in range(QUERY_COUNT if prepared.compiled else 1):
        weights = dict(zip(variables, rng.uniform(0.3, 0.7, len(variables)).round(3).tolist(), strict=True))
        variable = int(rng.integers(formula.variables)) + 1
        evidence = variable if model[variable - 1] else -variable
        query_times.append(prepared.count(weights, [evidence]).seconds)
    query_seconds = statistics.median(query_times)

    # Repeat the last query without preparation.
    clauses = [*formula.clauses, [evidence]]
    weights |= {-variable: round(1 - weight, 3) for variable, weight in weights.items()}
    _, count_seconds = time_call(lambda: mc.count(mc.CNF(clauses, formula.variables, weights), **OPTIONS))
    peer_cells = compare_with_peer(
        query_seconds,
        "ganak",
        GANAK_TIMEOUT_SECONDS,
        clauses=clauses,
        variables=formula.variables,
        weights=[*weights.items()],
    )
    return [
        f"{preparation_seconds:.2f} s",
        f"{1000 * query_seconds:.2f} ms",
        f"{count_seconds:.2f} s",
        f"{count_seconds / query_seconds:.0f}",
        *peer_cells,
    ]


# By table name: the benchmark, glob patterns under data/cnf, and the column titles.
TABLES = {
    "samples": (
        benchmark_sampling,
        ["feature-models/*", "generated/ksat*"],
        ["Pool", "montecount", "UniGen", "Ratio"],
    ),
    "marginals": (
        benchmark_marginals,
        ["feature-models/*", "bayes/*", "generated/ksat*"],
        ["Status", "Marginals", "Count to 1%", "Ratio"],
    ),
    "prepared": (
        benchmark_prepared_queries,
        ["feature-models/*", "bayes/*"],
        ["Preparing", "A query", "A fresh count", "Ratio", "Ganak", "Ratio"],
    ),
}


@click.command(help=__doc__)
@click.argument("names", nargs=-1, type=click.Choice(list(TABLES)))
@shared_directory_option
@click.option(
    "--only", "name_pattern", default="", help="A regular expression that selects formulas by file name."
)
def main(names, shared_directory, name_pattern):
    warm_caches()
    mc.marginals(mc.CNF.random(3, 90, 270, seed=1), method="anneal", epsilon=0.1)  # Load the kernels.
    for name, (run_benchmark, patterns, titles) in TABLES.items():
        if names and name not in names:
            continue
        print("\n" + format_header(["Formula", *titles]))
        paths = [
            path for pattern in patterns for path in sorted(shared_directory.glob(f"data/cnf/{pattern}"))
        ]
        for path in paths:
            if re.search(name_pattern, path.name):
                try:
                    cells = run_benchmark(mc.CNF.read(path))
                except mc.SamplingError:
                    cells = ["declined"]
                print(format_row([path.name.removesuffix(".cnf.gz"), *cells]), flush=True)


if __name__ == "__main__":
    main()
