"""Time the optimizers against dwave-samplers, elkai and RC2, for the tables in docs/optimization.md."""

import json
import math
import statistics
import subprocess
import sys
from pathlib import Path

import click
import numpy as np
from peers import install_packages, run_peer
from programs import (
    DOCS_DIRECTORY,
    MONTECOUNT_COMMAND,
    format_row,
    read_suite,
    shared_directory_option,
    time_call,
    warm_caches,
)

import montecount as mc

PEER_REQUIREMENTS = ["dwave-samplers==1.8.0"]
TIMEOUT_SECONDS = 20
ANNEALING_SECONDS = 10
ELKAI_TIMEOUT_SECONDS = 600
SEEDS = (1, 2, 3)


def run_montecount(instance, seed, target=None):
    """Return the JSON result, with the seconds of the whole process. The run stops at `target` or a proof."""
    options = (
        f"--json --time {TIMEOUT_SECONDS} --seed {seed} --workers 1 --target {target or instance['best']}"
    )
    command = [*MONTECOUNT_COMMAND, instance["args"][0], instance["file"], *options.split()]
    output, seconds = time_call(subprocess.check_output, command)
    return json.loads(output) | {"seconds": seconds}


def summarize_runs(instance):
    """Run montecount with every seed, and return the cells that all tables share."""
    runs = [run_montecount(instance, seed) for seed in SEEDS]
    values = [run["best"] for run in runs]
    best_known = instance["best"]
    worst_value = max(values, key=lambda value: abs(value - best_known))
    success_rate = f"{values.count(best_known)} of {len(SEEDS)}"
    return [instance["name"], best_known, success_rate, worst_value, format_median_time(runs)]


def format_median_time(runs):
    return f"{statistics.median(run['seconds'] for run in runs):.1f} s"


def benchmark_maxcut(instance):
    """Compare with the better of two peer runs of `ANNEALING_SECONDS`: one long anneal, or ten short ones."""
    import dimod
    from dwave.samplers import SimulatedAnnealingSampler

    edges = np.loadtxt(instance["file"], skiprows=1)
    model = dimod.BQM({}, {(int(tail), int(head)): weight for tail, head, weight in edges}, 0, "SPIN")

    def run_annealer(sweep_count, read_count):
        samples = SimulatedAnnealingSampler().sample(
            model, num_sweeps=sweep_count, num_reads=read_count, seed=1
        )
        return round((edges[:, 2].sum() - samples.first.energy) / 2)

    # The difference of two timings excludes the fixed cost of a call.
    _, long_seconds = time_call(run_annealer, 21_000, 1)
    _, short_seconds = time_call(run_annealer, 1000, 1)
    sweep_budget = ANNEALING_SECONDS * 20_000 / (long_seconds - short_seconds)
    peer_cut, peer_seconds = max(
        time_call(run_annealer, round(sweep_budget / read_count), read_count) for read_count in (1, 10)
    )
    times = [run_montecount(instance, seed, peer_cut)["seconds"] for seed in SEEDS]
    return [
        *summarize_runs(instance),
        f"{peer_cut} in {peer_seconds:.1f} s",
        f"{statistics.median(times):.1f} s, {max(times):.1f} s",
    ]


def benchmark_tsp(instance):
    problem = mc.TSP.read(instance["file"])
    matrix = problem.compute_distances(*np.indices((len(problem),) * 2)).astype(int)
    tour, seconds = run_peer("elkai", ELKAI_TIMEOUT_SECONDS, matrix=matrix.tolist())
    return [*summarize_runs(instance), f"{matrix[tour[:-1], tour[1:]].sum()} in {seconds:.2f} s"]


def benchmark_maxsat(instance):
    """Compare with python-sat's RC2 script, run with the options of its MaxSAT Evaluation entry."""
    command = [
        sys.executable,
        "-m",
        "pysat.examples.rc2",
        "-a",
        "-x",
        "-m",
        "-l",
        "div",
        "-v",
        instance["file"],
    ]
    try:
        output, seconds = time_call(subprocess.check_output, command, timeout=TIMEOUT_SECONDS)
        cost = [line.split()[1] for line in output.decode().splitlines() if line.startswith("o ")][-1]
        peer_cell = f"{cost} in {seconds:.1f} s"
    except subprocess.TimeoutExpired:
        peer_cell = "nothing"
    proof_run = run_montecount(instance, SEEDS[0], target=-math.inf)
    proof_cell = format_median_time([proof_run]) if proof_run["proven"] else "none"
    return [*summarize_runs(instance), proof_cell, peer_cell]


BENCHMARKS = {"maxcut": benchmark_maxcut, "tsp": benchmark_tsp, "maxsat": benchmark_maxsat}


def update_row(name, cells):
    """Replace the table row that starts with `name` by `cells`."""
    path = DOCS_DIRECTORY / "optimization.md"
    new_line = format_row(cells) + "\n"
    print(new_line, end="", flush=True)
    lines = path.read_text().splitlines(keepends=True)
    path.write_text("".join(new_line if line.startswith(f"| {name} |") else line for line in lines))


@click.command(help=f"{__doc__} NAMES are commands or instances; by default, all.")
@click.argument("names", nargs=-1)
@shared_directory_option
@click.option(
    "--peers",
    "peer_directory",
    type=Path,
    default=Path(__file__).with_name(".venv-optimizers"),
    help="The directory of the peers. They are installed if it does not exist.",
)
def main(names, shared_directory, peer_directory):
    install_packages(sys.executable, PEER_REQUIREMENTS, peer_directory)
    warm_caches()
    sys.path.append(str(peer_directory))
    for instance in read_suite(shared_directory, "optimisation"):
        command, path = instance["args"][:2]
        if not names or instance["name"] in names or command in names:
            instance["file"] = shared_directory / path
            update_row(instance["name"], BENCHMARKS[command](instance))


if __name__ == "__main__":
    main()
