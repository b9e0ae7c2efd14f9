"""Time montecount against Ganak and ApproxMC, and rewrite the tables in docs/benchmarks.md."""

import itertools
import math
import random
import statistics
import tempfile
import timeit
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import click
import numpy as np
from matplotlib.figure import Figure
from peers import install_peer
from programs import (
    DEFAULT_PROGRAM,
    DOCS_DIRECTORY,
    PEERS,
    SINGLE_CORE_PROGRAM,
    format_cnf,
    read_suite,
    shared_directory_option,
    time_baseline,
    update_table,
    warm_caches,
)

import montecount as mc
from montecount.engines.rare_event.clause_count import ClauseCountScore

# Pairs of variable count and clauses per variable.
RANDOM_SIZES = [
    (120, 3.3),
    (120, 3.8),
    (150, 3.5),
    (180, 3.8),
    (200, 3.3),
    (240, 3.6),
    (300, 3.3),
    (300, 3.8),
]
RANDOM_TIMEOUT_SECONDS = 40
SUITE_TIMEOUT_SECONDS = 20
FRONTIER_TIMEOUT_SECONDS = 60
SCORE_TITLES = ["Within 20%", "Intervals that miss", "Wrong", "Not answered"]


@dataclass(frozen=True)
class BenchmarkRunner:
    shared_directory: Path
    core_count: int
    temporary_directory: Path

    def run_files(self, program, paths, timeout, seed=1):
        with ThreadPoolExecutor(max(1, self.core_count // program.core_count)) as pool:
            runs = list(pool.map(lambda path: program.run(path, timeout, seed), paths))
        for path, run in zip(paths, runs, strict=True):
            print(program.name, path, run, flush=True)
        return runs

    def load_instances(self, suite_name):
        return [
            instance | {"file": self.shared_directory / instance["args"][1]}
            for instance in read_suite(self.shared_directory, suite_name)
        ]

    def write_cnf(self, name, variable_count, clauses):
        path = self.temporary_directory / name
        path.write_text(format_cnf(variable_count, clauses))
        return path

    def shuffle_instance(self, instance):
        """Return a copy of `instance` with its variables, literals and clauses in random order."""
        formula = mc.CNF.read(instance["file"])
        rng = random.Random(1)
        permutation = [0, *rng.sample(range(1, formula.variables + 1), formula.variables)]
        clauses = [
            [
                permutation[literal] if literal > 0 else -permutation[-literal]
                for literal in rng.sample(clause, len(clause))
            ]
            for clause in formula.clauses
        ]
        path = self.write_cnf(instance["name"], formula.variables, rng.sample(clauses, len(clauses)))
        return instance | {"file": path}

    def score_program(self, program, instances):
        """Return the cells under `SCORE_TITLES`, and the seconds of each accurate run by instance name."""
        runs = self.run_files(program, [instance["file"] for instance in instances], SUITE_TIMEOUT_SECONDS)
        pairs = list(zip(instances, runs, strict=True))
        solve_times = {
            instance["name"]: run.seconds for instance, run in pairs if run.is_accurate(instance["log10"])
        }
        wrong_count = sum(run.is_wrong(instance["log10"]) for instance, run in pairs)
        miss_count = sum(
            run.excludes_count(instance["log10"]) for instance, run in pairs if instance["kind"] == "exact"
        )
        unsolved = ", ".join(
            instance["name"] for instance in instances if instance["name"] not in solve_times
        )
        checks = ["", "", ""] if program in PEERS else [miss_count, wrong_count, unsolved or "none"]
        return [f"{len(solve_times)} of {len(instances)}", *checks], solve_times


def plot_solve_times(solve_times, instance_count):
    """Save a plot of the number of instances that each program solves within a given time."""
    figure = Figure(figsize=(7, 4), layout="tight")
    axes = figure.subplots(subplot_kw={"xscale": "log", "xlabel": "seconds", "ylabel": "formulas within 20%"})
    for name, times in solve_times.items():
        axes.step(
            [*sorted(times.values()), SUITE_TIMEOUT_SECONDS + 1],
            [*range(1, len(times) + 1), len(times)],
            where="post",
            label=name,
        )
    axes.set(xlim=(0.1, 25), ylim=(0, instance_count))
    axes.set(xticks=[0.3, 1, 3, 10, 20], xticklabels=["0.3", "1", "3", "10", "20"])
    axes.legend()
    figure.savefig(DOCS_DIRECTORY / "competition.png", dpi=110)


def benchmark_competition(runner):
    instances = runner.load_instances("competition")
    table = [["Program", *SCORE_TITLES]]
    solve_times = {}
    for program in (DEFAULT_PROGRAM, SINGLE_CORE_PROGRAM, *PEERS):
        cells, solve_times[program.name] = runner.score_program(program, instances)
        table.append([program.name, *cells])
    plot_solve_times(solve_times, len(instances))
    solved_by_peers = set().union(*(solve_times[peer.name] for peer in PEERS))
    table.append(["Either peer", f"{len(solved_by_peers)} of {len(instances)}", "", "", ""])
    default_times = solve_times[DEFAULT_PROGRAM.name]
    slow_names = ", ".join(
        name
        for name, seconds in solve_times["Ganak"].items()
        if default_times.get(name, math.inf) > 2 * seconds + 1
    )
    return table, f"Where Ganak takes t seconds, the default took over 2t + 1 on: {slow_names or 'none'}."


def benchmark_suites(runner):
    suites = {
        name: [instance for instance in runner.load_instances(name) if instance.get("log10") is not None]
        for name in ("applications", "combinatorial")
    }
    suites["combinatorial, shuffled"] = [
        runner.shuffle_instance(instance) for instance in suites["combinatorial"]
    ]
    table = [["Suite", *SCORE_TITLES]]
    for name, instances in suites.items():
        cells, _ = runner.score_program(SINGLE_CORE_PROGRAM, instances)
        table.append([name, *cells])
    return table, ""


def benchmark_frontier(runner):
    """Run every instance with seed 1, and those that get a count again with seeds 2 and 3."""

    def run_instances(instances, seed):
        paths = [instance["file"] for instance in instances]
        return runner.run_files(SINGLE_CORE_PROGRAM, paths, FRONTIER_TIMEOUT_SECONDS, seed)

    instances = runner.load_instances("frontier")
    first_runs = run_instances(instances, 1)
    has_count = [run.has_count for run in first_runs]
    solved = list(itertools.compress(instances, has_count))
    runs_by_seed = [
        itertools.compress(first_runs, has_count),
        run_instances(solved, 2),
        run_instances(solved, 3),
    ]
    table = [["Formula", "Seed 1", "Seed 2", "Seed 3"]]
    for instance, *runs in zip(solved, *runs_by_seed, strict=True):
        cells = [f"{run.log10:.3f} in {run.seconds:.0f} s" if run.has_count else "a bound" for run in runs]
        table.append([instance["name"], *cells])
    return table, f"The other {len(instances) - len(solved)} get only bounds."


def benchmark_random_3sat(runner):
    timeout = RANDOM_TIMEOUT_SECONDS
    paths = []
    for seed, (variable_count, density) in enumerate(RANDOM_SIZES, 100):
        rng = random.Random(seed)
        clauses = [
            [rng.choice((variable, -variable)) for variable in rng.sample(range(1, variable_count + 1), 3)]
            for _ in range(round(variable_count * density))
        ]
        paths.append(runner.write_cnf(f"{seed}.cnf", variable_count, clauses))
    runs_by_program = [runner.run_files(program, paths, timeout) for program in (SINGLE_CORE_PROGRAM, *PEERS)]
    table = [["Variables", "Density", "montecount", "Ganak", "ApproxMC", "Ratio"]]
    ratios = []
    for size, *runs in zip(RANDOM_SIZES, *runs_by_program, strict=True):
        seconds, *peer_times = (run.seconds if run.has_count else timeout for run in runs)
        ratios.append(min(peer_times) / seconds)
        cells = [f"{run.seconds:.2f} s" if run.has_count else f"over {timeout} s" for run in runs]
        table.append([*size, *cells, f"{ratios[-1]:.1f}"])
    return table, f"The geometric mean of the ratios is {statistics.geometric_mean(ratios):.1f}."


def summarize_method(studies, method):
    """Return the median ratio to the exact count, the median relative error, and which runs find a model."""
    final_rows = [[row for row in study.rows if row["method"] == method][-1] for study in studies]
    ratios = [
        row["mean"] / study.summary["exact count"] for row, study in zip(final_rows, studies, strict=True)
    ]
    errors = [row["re"] for row in final_rows if row["re"] is not None]
    success_cell = "all" if all(row["found_min"] for row in final_rows) else "some" if errors else "none"
    error_cell = f"{statistics.median(errors):.2f}" if errors else ""
    return [f"{statistics.median(ratios):.2g}", error_cell, success_cell]


def benchmark_rare_event_methods(runner):
    table = [
        ["Formulas", "Method", "Median estimate over the exact count", "Median RE", "Runs that find a model"]
    ]
    for width, variable_count, clause_count in [(2, 100, 100), (2, 200, 200), (3, 40, 170), (3, 75, 325)]:
        formulas = (
            mc.CNF.random(width, variable_count, clause_count, seed=seed) for seed in itertools.count()
        )
        satisfiable = (formula for formula in formulas if mc.count(formula, require="exact"))
        studies = [
            mc.studies.methods(formula, runs=5, seed=1) for formula in itertools.islice(satisfiable, 3)
        ]
        label = f"{width}-SAT, {variable_count} × {clause_count}"
        table += [
            [label, method, *summarize_method(studies, method)] for method in ("ce", "pme", "pme/blocks")
        ]
    model = ClauseCountScore(mc.CNF.random(3, 100, 430, seed=1).compact_form[1])
    rng = np.random.default_rng(1)
    proposal = mc.Bernoulli(rng.random(100))
    seconds = min(timeit.repeat(lambda: model.sample_batch(proposal, 100_000, rng), number=10, repeat=2))
    baseline_seconds = time_baseline(runner.shared_directory, "ce", 100, 430)
    return table, (
        f"Sampling and scoring a million assignments of a 100 × 430 formula takes {1e3 * seconds:.0f} ms, "
        f"{baseline_seconds / seconds:.0f} times less than plain NumPy's {baseline_seconds} s."
    )


# The keys are the tables' markers in docs/benchmarks.md. A benchmark returns a table and its caption.
BENCHMARKS = {
    "random_3sat": benchmark_random_3sat,
    "competition": benchmark_competition,
    "suites": benchmark_suites,
    "frontier": benchmark_frontier,
    "textbook": benchmark_rare_event_methods,
}


@click.command(help=__doc__)
@click.argument("names", nargs=-1, type=click.Choice(list(BENCHMARKS)))
@shared_directory_option
@click.option("--cores", "core_count", default=2, help="The number of cores to use.")
def main(names, shared_directory, core_count):
    warm_caches()
    for peer in PEERS:
        install_peer(peer.name.lower())
    with tempfile.TemporaryDirectory() as temporary_directory:
        runner = BenchmarkRunner(shared_directory, core_count, Path(temporary_directory))
        for name in names or BENCHMARKS:
            update_table("benchmarks.md", name, *BENCHMARKS[name](runner))


if __name__ == "__main__":
    main()
