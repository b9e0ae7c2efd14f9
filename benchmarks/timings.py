"""Time every command and API function on three input sizes: python benchmarks/timings.py [ROW...]

Each cell is a whole process with one worker: its seconds, and its peak memory including child processes.
"""

import contextlib
import os
import sys
import tempfile
import time
from pathlib import Path

import networkx as nx
import numpy as np
import psutil
from programs import format_clauses, format_cnf, format_header, format_row, warm_caches

import montecount as mc

TIMEOUT_SECONDS = 15
KILL_TIMEOUT_SECONDS = 8 * TIMEOUT_SECONDS
RUN_OPTIONS = f"--seed 1 --workers 1 --time {TIMEOUT_SECONDS}"
COUNT_OPTIONS = f"{RUN_OPTIONS} -e 0.1 --no-exact"


def generate_random_cnf(variable_count, density=2.5):
    clause_count = int(density * variable_count)
    return format_cnf(variable_count, mc.CNF.random(3, variable_count, clause_count, seed=1).clauses)


def generate_feature_model(feature_count):
    """Return a feature tree with a few cross-tree constraints between nearby features."""
    rng = np.random.default_rng(1)
    clauses = [[1], *([-feature, max(1, feature // 4)] for feature in range(2, feature_count + 1))]
    clauses += [
        [-feature, int(rng.choice([-1, 1])) * min(feature_count, feature + int(rng.integers(1, 12)))]
        for feature in range(feature_count // 4, feature_count, 3)
    ]
    return format_cnf(feature_count, clauses)


def generate_dnf(size):
    """Return a DNF with `size` variables and `size` terms."""
    terms = mc.CNF.random(min(20, size // 2), size, size, seed=1).clauses
    return f"p dnf {size} {size}\n" + format_clauses(terms)


def generate_wcnf(variable_count):
    clauses = mc.CNF.random(3, variable_count, 6 * variable_count, seed=1).clauses
    return format_clauses([1 + index % 9, *clause] for index, clause in enumerate(clauses))


def format_edge_list(graph):
    return "\n".join(nx.generate_edgelist(nx.convert_node_labels_to_integers(graph), data=False))


def generate_regular_graph(vertex_count):
    return format_edge_list(nx.random_regular_graph(4, vertex_count, seed=1))


def generate_grid(vertex_count):
    side = round(vertex_count**0.5)
    return format_edge_list(nx.grid_2d_graph(side, side))


def generate_dense_graph(vertex_count):
    return format_edge_list(nx.gnp_random_graph(vertex_count, min(0.9, (30 / vertex_count) ** 0.5), seed=1))


def generate_table(row_count, column_count):
    rows = np.random.default_rng(1).random((row_count, column_count))
    return "\n".join(",".join(f"{value:.5f}" for value in row) for row in rows)


def generate_knapsack(item_count):
    weights = np.random.default_rng(1).integers(1, 10**12, item_count)
    return f"{item_count} {weights.sum() // 3}\n" + "\n".join(map(str, weights))


def build_python_arguments(statement):
    setup = f"import montecount as mc; options = dict(seed=1, workers=1, time={TIMEOUT_SECONDS})"
    return ["-c", f"{setup}; {statement}"]


# By row name: the command, in which N stands for the size; the input generator; three sizes; and their unit.
CASES = {
    "cnf, random": (f"cnf input {COUNT_OPTIONS}", generate_random_cnf, (10, 300, 3000), "variables"),
    "cnf, features": (f"cnf input {COUNT_OPTIONS}", generate_feature_model, (10, 5000, 50_000), "variables"),
    "dnf": (f"dnf input {COUNT_OPTIONS}", generate_dnf, (10, 20_000, 200_000), "terms"),
    "permanent": (
        f"permanent input {COUNT_OPTIONS}",
        lambda size: generate_table(size, size),
        (4, 100, 1000),
        "rows",
    ),
    "matchings": (f"matchings input {COUNT_OPTIONS}", generate_regular_graph, (8, 100, 1000), "vertices"),
    "independent-sets": (
        f"independent-sets input {COUNT_OPTIONS}",
        generate_regular_graph,
        (8, 300, 3000),
        "vertices",
    ),
    "colorings": (
        f"colorings input --colors 5 {COUNT_OPTIONS}",
        generate_regular_graph,
        (8, 100, 1000),
        "vertices",
    ),
    "cliques": (f"cliques input --size 5 {COUNT_OPTIONS}", generate_dense_graph, (8, 500, 5000), "vertices"),
    "forests": (f"forests input {COUNT_OPTIONS}", generate_regular_graph, (8, 100, 1000), "vertices"),
    "paths": (f"paths input --source 0 --target 7 {COUNT_OPTIONS}", generate_grid, (9, 64, 640), "vertices"),
    "knapsack": (f"knapsack input {COUNT_OPTIONS}", generate_knapsack, (5, 200, 2000), "items"),
    "walks": (f"walks --steps N {COUNT_OPTIONS}", str, (4, 300, 3000), "steps"),
    "sample": (
        f"sample input -n 1000 {RUN_OPTIONS}",
        generate_feature_model,
        (10, 5000, 50_000),
        "variables",
    ),
    "marginals": (f"marginals input {RUN_OPTIONS}", generate_feature_model, (10, 5000, 50_000), "variables"),
    "solve": (f"solve input {RUN_OPTIONS}", generate_random_cnf, (10, 20_000, 200_000), "variables"),
    "maxsat": (f"maxsat input {RUN_OPTIONS} --time 2", generate_wcnf, (5, 3000, 30_000), "variables"),
    "maxcut": (
        f"maxcut input {RUN_OPTIONS} --time 2",
        generate_regular_graph,
        (8, 10_000, 100_000),
        "vertices",
    ),
    "tsp": (
        f"tsp input {RUN_OPTIONS} --time 2",
        lambda size: generate_table(size, 2),
        (5, 10_000, 100_000),
        "cities",
    ),
    "generate": ("generate --variables N --clauses N", str, (10, 100_000, 1_000_000), "clauses"),
    "study phase-transition": (
        "study phase-transition --variables 50 --trials N --workers 1",
        str,
        (2, 20, 200),
        "trials",
    ),
    "study methods": ("study methods input", generate_random_cnf, (10, 30, 300), "variables"),
    "mc.count": (
        build_python_arguments(
            "exit(not mc.count(mc.CNF.read('input'), epsilon=0.1, exact=False, **options).converged)"
        ),
        generate_random_cnf,
        (10, 300, 3000),
        "variables",
    ),
    "mc.sample": (
        build_python_arguments("mc.sample(mc.CNF.read('input'), 1000, **options)"),
        generate_random_cnf,
        (10, 300, 3000),
        "variables",
    ),
    "mc.marginals": (
        build_python_arguments(
            "exit(not mc.marginals(mc.CNF.read('input'), epsilon=0.05, **options).converged)"
        ),
        generate_random_cnf,
        (10, 300, 3000),
        "variables",
    ),
    "mc.prepare, 100 queries": (
        build_python_arguments(
            "prepared = mc.prepare(mc.CNF.read('input'), **options); "
            "[prepared.count({2: 0.01 * percent}, [3]) for percent in range(100)]"
        ),
        generate_feature_model,
        (10, 5000, 50_000),
        "variables",
    ),
    "mc.solve": (
        build_python_arguments("mc.solve(mc.CNF.read('input'), **options)"),
        generate_random_cnf,
        (10, 20_000, 200_000),
        "variables",
    ),
    "mc.optimize": (
        build_python_arguments("mc.optimize(mc.MaxCut.read('input'), **options | dict(time=2))"),
        generate_regular_graph,
        (8, 10_000, 100_000),
        "vertices",
    ),
}


def measure_process(arguments, working_directory):
    """Run Python with `arguments`, and return a table cell. A dagger marks a failed or unconverged run."""
    environment = os.environ | {"OPENBLAS_NUM_THREADS": "1"}
    peak_bytes = 0
    with tempfile.TemporaryFile() as output:
        start_time = time.monotonic()
        process = psutil.Popen(
            [sys.executable, *arguments], cwd=working_directory, stdout=output, stderr=output, env=environment
        )
        while process.poll() is None and time.monotonic() - start_time < KILL_TIMEOUT_SECONDS:
            with contextlib.suppress(psutil.NoSuchProcess, psutil.TimeoutExpired):
                process_tree = [process, *process.children(recursive=True)]
                peak_bytes = max(peak_bytes, sum(member.memory_info().rss for member in process_tree))
            time.sleep(0.02)
        seconds = time.monotonic() - start_time
        if process.poll() is None:
            process.kill()
        output.seek(0)
        is_incomplete = process.wait() != 0 or b"wider than epsilon" in output.read(2000)
    marker = " †" if is_incomplete else ""
    return f"{seconds:.1f} s, {peak_bytes >> 20} MB{marker}"


def measure_command(command, generate_input, size):
    """Time `command`: a list of Python's arguments, or a string of montecount's."""
    arguments = (
        command
        if isinstance(command, list)
        else ["-m", "montecount", *command.replace("N", str(size)).split()]
    )
    with tempfile.TemporaryDirectory() as working_directory:
        Path(working_directory, "input").write_text(generate_input(size))
        return measure_process(arguments, working_directory)


def main(names):
    warm_caches()
    print(format_header(["Command", "Sizes", "Tiny", "Usual", "Ten times"]))
    for name in names:
        command, generate_input, sizes, unit = CASES[name]
        size_list = "; ".join(f"{size:,}" for size in sizes)
        cells = [measure_command(command, generate_input, size) for size in sizes]
        print(format_row([f"`{name}`", f"{size_list} {unit}", *cells]), flush=True)


if __name__ == "__main__":
    main(sys.argv[1:] or CASES)
