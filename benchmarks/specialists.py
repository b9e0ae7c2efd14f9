"""Time the non-CNF problems against peers, and rewrite the tables in docs/benchmarks-families.md."""

import json
import math
import multiprocessing
import os
import random
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import click
import networkx as nx
import numpy as np
import platformdirs
import psutil
from peer_process import MEMORY_LIMIT_BYTES
from peers import compute_log10_count, install_packages
from programs import (
    MONTECOUNT_COMMAND,
    SINGLE_CORE_PROGRAM,
    format_clauses,
    read_suite,
    shared_directory_option,
    time_baseline,
    time_call,
    update_table,
    warm_caches,
)

import montecount as mc
from montecount.formats.graphs import read_graph

PEER_REQUIREMENTS = ["thewalrus==0.22.0", "graphillion==2.1", "pivoterpy==2.1.1"]
PEER_TIMEOUT_SECONDS = 30
COUNT_TIMEOUT_SECONDS = 20
SUITE_TIMEOUT_SECONDS = 20
SEEDS = (1, 2, 3)
COMPARISON_TITLES = ["Problem", "montecount", "Peer, exact", "Ratio", "Our error"]


def prepare_thewalrus(matrix):
    from thewalrus import perm

    perm(np.ones((5, 5)))  # Exclude JIT compilation from the timing.
    return lambda: perm(matrix.astype(float))


def prepare_graphillion(graph, endpoints=None):
    """Use breadth-first edge order, because the default order runs out of memory on a 12 × 12 grid."""
    from graphillion import GraphSet

    def count_subgraphs():
        GraphSet.set_universe(list(graph.edges), traversal="bfs", source=min(graph, key=graph.degree))
        return (GraphSet.paths(*endpoints) if endpoints else GraphSet.graphs(no_loop=True)).len()

    return count_subgraphs


def prepare_pivoterpy(graph, clique_size):
    import pivoterpy

    edges = list(nx.convert_node_labels_to_integers(graph).edges)

    def count_cliques():
        result = pivoterpy.pivoter(pivoterpy.from_edge_list(edges), min_k=clique_size, max_k=clique_size)
        return result.global_counts[clique_size]

    return count_cliques


def run_ganak(problem):
    return compute_log10_count("ganak", problem.to_cnf(), PEER_TIMEOUT_SECONDS)


def _run_peer_process(prepare_peer, arguments, peer_directory, connection):
    resource.setrlimit(resource.RLIMIT_AS, (MEMORY_LIMIT_BYTES, MEMORY_LIMIT_BYTES))
    sys.path.append(str(peer_directory))
    os.dup2(os.open(os.devnull, os.O_WRONLY), 1)  # Some peers log to stdout.
    compute_count = prepare_peer(*arguments)
    connection.send("ready")
    count, seconds = time_call(compute_count)
    connection.send((math.log10(count), seconds))


@dataclass(frozen=True)
class BenchmarkRunner:
    shared_directory: Path
    peer_directory: Path

    def run_peer(self, prepare_peer, *arguments):
        """Time the function that `prepare_peer(*arguments)` returns, in a child process.

        Return log10 of the count, or None if the peer exceeds its time or memory limit, and the seconds.
        """
        context = multiprocessing.get_context("spawn")
        connection, child_connection = context.Pipe()
        child = context.Process(
            target=_run_peer_process, args=(prepare_peer, arguments, self.peer_directory, child_connection)
        )
        child.start()
        child_connection.close()
        connection.recv()
        start_time = time.perf_counter()
        try:
            return (
                connection.recv() if connection.poll(PEER_TIMEOUT_SECONDS) else (None, PEER_TIMEOUT_SECONDS)
            )
        except EOFError:
            return None, time.perf_counter() - start_time
        finally:
            child.kill()
            child.join()

    def load_graph(self, name):
        return nx.Graph(read_graph(self.shared_directory / "data" / "graphs" / name, None)[1].tolist())


def time_count(create_problem, epsilon, timeout=COUNT_TIMEOUT_SECONDS, seeds=SEEDS):
    """Return the result and seconds of the run with the median time, which includes `create_problem`."""

    def run_count(seed):
        return mc.count(create_problem(), epsilon=epsilon, time=timeout, seed=seed, workers=1, exact=False)

    runs = [time_call(run_count, seed) for seed in seeds]
    return sorted(runs, key=lambda run: run[1])[len(runs) // 2]


def compare_with_peer(name, create_problem, peer_run, epsilon=0.05):
    """Time montecount, and return a row under `COMPARISON_TITLES`. `peer_run` is (log10 or None, seconds)."""
    result, seconds = time_count(create_problem, epsilon)
    peer_log10, peer_seconds = peer_run
    prefix = "over " if peer_log10 is None else ""
    has_both_counts = peer_log10 is not None and result.answered
    error = f"{10 ** (result.log10 - peer_log10) - 1:+.1%}" if has_both_counts else ""
    ratio = f"{prefix}{format_number(peer_seconds / seconds)}" if result.converged else ""
    return [name, format_duration(result, seconds), f"{prefix}{format_number(peer_seconds)} s", ratio, error]


def compare_with_baseline(result, seconds, baseline_seconds):
    speedup = baseline_seconds / seconds
    return [format_duration(result, seconds), f"{format_number(baseline_seconds)} s", format_number(speedup)]


def format_number(number):
    return f"{number:.2g}" if number < 10 else f"{number:,.0f}"


def format_duration(result, seconds):
    if result.converged:
        suffix = ", exact" if result.status == "exact" else ""
        return f"{format_number(seconds)} s{suffix}"
    accuracy = f"±{10 ** (result.log10_high - result.log10) - 1:.0%}" if result.answered else "a bound"
    return f"{accuracy} in {seconds:.0f} s"


def shuffle_graph(graph):
    rng = random.Random(1)
    shuffled_graph = nx.Graph()
    shuffled_graph.add_nodes_from(rng.sample(list(graph), len(graph)))
    shuffled_graph.add_edges_from(rng.sample(list(graph.edges), len(graph.edges)))
    return shuffled_graph


def generate_grid(side):
    return shuffle_graph(nx.grid_2d_graph(side, side))


def generate_regular_graph(degree, vertex_count):
    return nx.random_regular_graph(degree, vertex_count, seed=1)


def benchmark_permanents(runner):
    rng = np.random.default_rng(1)
    generators = {
        "uniform": lambda size: rng.random((size, size)),
        "exponential": lambda size: rng.exponential(size=(size, size)),
        "half ones": lambda size: rng.random((size, size)) < 0.5,
        "ten ones a row": lambda size: rng.random((size, size)) < 10 / size,
    }
    yield COMPARISON_TITLES
    for kind, generate_matrix in generators.items():
        matrix = generate_matrix(28)
        peer_run = runner.run_peer(prepare_thewalrus, matrix)
        yield compare_with_peer(f"28 rows, {kind}", partial(mc.Permanent, matrix), peer_run, epsilon=0.01)
    for kind, generate_matrix in generators.items():
        row_count = 200 if kind == "ten ones a row" else 500
        run = time_count(partial(mc.Permanent, generate_matrix(row_count)), 0.01)
        yield [f"{row_count} rows, {kind}", format_duration(*run), "", "", ""]


def benchmark_paths(runner):
    yield COMPARISON_TITLES
    cases = {
        f"{side} × {side} grid": (generate_grid(side), (0, 0), (side - 1, side - 1))
        for side in (10, 11, 12, 13)
    }
    cases["Cubic, 120 vertices"] = (generate_regular_graph(3, 120), 0, 1)
    cases["G(24, 0.5)"] = (nx.gnp_random_graph(24, 0.5, 1), 0, 1)
    for name, (graph, *endpoints) in cases.items():
        peer_run = runner.run_peer(prepare_graphillion, graph, endpoints)
        yield compare_with_peer(name, partial(mc.Paths, graph, *endpoints), peer_run)


def benchmark_forests(runner):
    yield COMPARISON_TITLES
    graphs = {f"{side} × {side} grid": generate_grid(side) for side in (10, 11, 12)}
    graphs["Cubic, 80 vertices"] = generate_regular_graph(3, 80)
    graphs["G(20, 0.5)"] = nx.gnp_random_graph(20, 0.5, 1)
    for name, graph in graphs.items():
        yield compare_with_peer(name, partial(mc.Forests, graph), runner.run_peer(prepare_graphillion, graph))


def benchmark_cliques(runner):
    yield COMPARISON_TITLES
    cases = [
        ("email-Enron.txt.gz", 7),
        ("brock200_2.clq.gz", 10),
        ("keller4.clq.gz", 8),
        ("C125.9.clq.gz", 7),
    ]
    cases += [("facebook_combined.txt.gz", clique_size) for clique_size in (6, 30, 60)]
    for file_name, clique_size in cases:
        graph = shuffle_graph(runner.load_graph(file_name))
        name = f"{file_name.rsplit('.', 2)[0]}, size {clique_size}"
        peer_run = runner.run_peer(prepare_pivoterpy, graph, clique_size)
        yield compare_with_peer(name, partial(mc.Cliques, graph, clique_size), peer_run)


def benchmark_independent_sets(runner):
    yield COMPARISON_TITLES
    graphs = {f"{side} × {side} grid": generate_grid(side) for side in (14, 18, 24)}
    graphs |= {f"5-regular, {size} vertices": generate_regular_graph(5, size) for size in (90, 300)}
    for name, graph in graphs.items():
        create_problem = partial(mc.IndependentSets, graph)
        yield compare_with_peer(name, create_problem, run_ganak(create_problem()))


def benchmark_colorings(runner):
    yield COMPARISON_TITLES
    cases = [
        ("8 × 8 grid", generate_grid(8), 3),
        ("12 × 12 grid", generate_grid(12), 3),
        ("8 × 8 grid", generate_grid(8), 4),
        ("5-regular, 50 vertices", generate_regular_graph(5, 50), 4),
        ("sudoku9", shuffle_graph(runner.load_graph("sudoku9.col")), 9),
    ]
    for name, graph, color_count in cases:
        create_problem = partial(mc.Colorings, graph, color_count)
        yield compare_with_peer(f"{name}, {color_count} colors", create_problem, run_ganak(create_problem()))


def benchmark_dnf(runner):
    yield ["Width", "montecount", "Textbook method", "Ratio"]
    for width in (3, 13, 43):
        formula = mc.DNF(mc.CNF.random(width, 100_000, 100_000, seed=1).clauses)
        run = time_count(lambda formula=formula: formula, 0.1)
        baseline_seconds = time_baseline(runner.shared_directory, "dnf", 100_000, 100_000, width)
        yield [width, *compare_with_baseline(*run, baseline_seconds)]


def benchmark_large_dnf(runner):
    yield ["Width", "Time", "Peak memory", "Status"]
    variable_count, term_count = 10**5, 10**6
    command = [*MONTECOUNT_COMMAND, "dnf", "-", "--json", "-e", "0.1", "--workers", "1"]
    for width in (3, 13, 43):
        body = format_clauses(mc.CNF.random(width, variable_count, term_count, seed=1).clauses)
        data = f"p dnf {variable_count} {term_count}\n{body}".encode()
        peak_bytes = 0
        start_time = time.perf_counter()
        with tempfile.TemporaryFile() as file:
            file.write(data)
            file.seek(0)
            child = psutil.Popen(command, stdin=file, stdout=subprocess.PIPE)
            while child.poll() is None:
                peak_bytes = max(peak_bytes, child.memory_info().rss)
                time.sleep(0.005)
        seconds = time.perf_counter() - start_time
        status = json.loads(child.stdout.read())["status"]
        yield [width, f"{format_number(seconds)} s", f"{peak_bytes / 2**30:.2f} GB", status]


def benchmark_walks(runner):
    yield ["Steps", "ε", "montecount", "Textbook method", "Ratio"]
    for step_count in (79, 200):
        run = time_count(partial(mc.Walks, step_count), 0.01)
        baseline_seconds = time_baseline(runner.shared_directory, "walks", step_count)
        yield [step_count, 0.01, *compare_with_baseline(*run, baseline_seconds)]
    for step_count in (1000, 10_000):
        run = time_count(partial(mc.Walks, step_count), 0.05, timeout=60, seeds=SEEDS[:1])
        yield [f"{step_count:,}", 0.05, format_duration(*run), "", ""]


def benchmark_suite(runner):
    yield ["Command", "Within 5%", "Median time", "Longest time", "Wrong", "Not within 5%"]
    program = replace(SINGLE_CORE_PROGRAM, epsilon=0.03)
    runs_by_command = {}
    for instance in read_suite(runner.shared_directory, "families"):
        arguments = [
            runner.shared_directory / argument if argument.startswith("data/") else argument
            for argument in instance["args"]
        ]
        run = program.run(arguments, SUITE_TIMEOUT_SECONDS)
        runs_by_command.setdefault(arguments[0], []).append((instance, run))
    for command, pairs in runs_by_command.items():
        unsolved = [
            instance["name"] for instance, run in pairs if not run.is_accurate(instance["log10"], 0.05)
        ]
        times = [run.seconds for _, run in pairs]
        yield [
            command,
            f"{len(pairs) - len(unsolved)} of {len(pairs)}",
            f"{statistics.median(times):.1f} s",
            f"{max(times):.1f} s",
            sum(run.is_wrong(instance["log10"]) for instance, run in pairs),
            ", ".join(unsolved) or "none",
        ]


# The keys are the tables' markers in docs/benchmarks-families.md. A benchmark yields a header and then rows.
BENCHMARKS = {
    "suite": benchmark_suite,
    "permanents": benchmark_permanents,
    "paths": benchmark_paths,
    "forests": benchmark_forests,
    "cliques": benchmark_cliques,
    "independent_sets": benchmark_independent_sets,
    "colorings": benchmark_colorings,
    "dnf": benchmark_dnf,
    "large_dnf": benchmark_large_dnf,
    "walks": benchmark_walks,
}


@click.command(help=__doc__)
@click.argument("names", nargs=-1, type=click.Choice(list(BENCHMARKS)))
@shared_directory_option
@click.option(
    "--peers",
    "peer_directory",
    type=Path,
    default=platformdirs.user_cache_path("montecount-peers"),
    help="The directory of the peers. They are installed if it does not exist.",
)
def main(names, shared_directory, peer_directory):
    if hasattr(os, "sched_setaffinity"):
        os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
    warm_caches()
    install_packages(sys.executable, PEER_REQUIREMENTS, peer_directory)
    runner = BenchmarkRunner(shared_directory, peer_directory)
    for name in names or BENCHMARKS:
        update_table("benchmarks-families.md", name, list(BENCHMARKS[name](runner)))


if __name__ == "__main__":
    main()
