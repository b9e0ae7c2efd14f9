"""Time several workers against one, and a cluster against threads.

A seeded run does the same work on any backend, so each ratio compares the times of identical runs.
The last figure is the utilization of a real scheduler with a thousand threads whose replicates sleep.
"""

import contextlib
import functools
import logging
import math
import time
from concurrent.futures import wait

import click
import networkx as nx
import numpy as np
from distributed import Client, LocalCluster
from programs import format_header, format_row, time_call

import montecount as mc
from montecount.core.job import Job
from montecount.core.method import Estimator, Method, TunedEstimator
from montecount.core.plan import Component, CountingPlan, Problem
from montecount.runtime.dask import Cluster

# By name: the problem and the method.
CASES = {
    "anneal": (mc.CNF.random(3, 200, 720, seed=1), "anneal"),
    "enumerate": (mc.CNF.random(3, 130, 480, seed=2), "enumerate"),
    "eliminate": (mc.IndependentSets(nx.grid_2d_graph(36, 36)), "eliminate"),
    "oracle": (mc.CNF.random(3, 120, 400, seed=1).showing("1-16"), "oracle"),
    "hash": (mc.CNF.random(3, 70, 230, seed=1), "hash"),
    "pme": (mc.LevelSet(lambda points: points.sum(axis=1), 100, 85), "pme"),
    "sequential": (
        mc.Permanent((np.random.default_rng(1).random((100, 100)) < 0.1) + np.eye(100)),
        "sequential",
    ),
    "walks": (mc.Walks(500), "auto"),
    "paths": (mc.Paths(nx.grid_2d_graph(18, 18), (0, 0), (17, 17)), "auto"),
}
EMPTY_TASK_COUNT = 2000
CALIBRATION_SECONDS = 7  # The length of the run from which epsilon is extrapolated.
THREAD_COUNT = 1000
SLEEP_SECONDS = 0.1
SIMULATED_ELAPSED_SECONDS = 300
UTILIZATION_SECONDS = 180
CLUSTER_OPTIONS = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "silence_logs": logging.ERROR}


class SleepingProblem(Problem, Method, Estimator):
    """A problem whose replicates sleep. Its pilot costs `SIMULATED_ELAPSED_SECONDS` per thread."""

    engine = "sleep"
    engines = (engine,)
    requires_cross_check = False
    is_exempt_from_cross_check = True

    def create_plan(self, request):
        yield 0.0
        return CountingPlan(components=[Component([self])])

    def run_pilot(self, context, rng):
        yield THREAD_COUNT * SIMULATED_ELAPSED_SECONDS
        return TunedEstimator(self, next_cost=math.inf)

    def run_replicate(self, rng):
        time.sleep(SLEEP_SECONDS)
        yield SLEEP_SECONDS
        return rng.normal(0, 0.3)


def time_count(problem, **options):
    return time_call(mc.count, problem, seed=1, exact=False, **options)


def run_empty_task(_):
    yield 0.0


def measure_task_overhead(client):
    """Return the seconds per empty task bundle. The client, scheduler and workers share the cores."""
    cluster = Cluster(client)
    start_time = time.monotonic()
    wait(cluster.submit_jobs([Job(run_empty_task, (None,))] * EMPTY_TASK_COUNT, [1.0] * EMPTY_TASK_COUNT))
    cluster.close()
    return (time.monotonic() - start_time) / EMPTY_TASK_COUNT


def measure_utilization(seconds):
    """Return the fraction of a run of `seconds` that the cluster's threads spend in replicates."""
    with start_cluster(THREAD_COUNT) as client:
        result = mc.count(SleepingProblem(), epsilon=1e-6, time=seconds, scheduler=client)
    return SLEEP_SECONDS * result.details["parts"][0][0]["replicates"] / seconds / THREAD_COUNT


@contextlib.contextmanager
def start_cluster(thread_count):
    """Yield a client of a two-worker cluster. An idle cluster uses CPU time, so start one per measurement."""
    with (
        LocalCluster(n_workers=2, threads_per_worker=thread_count // 2, **CLUSTER_OPTIONS) as cluster,
        Client(cluster) as client,
    ):
        yield client


def benchmark_case(name, target_seconds, worker_count):
    """Return the table row of `name`, with an epsilon that takes about `target_seconds` in parallel."""
    problem, method = CASES[name]
    calibration, _ = time_count(
        problem, method=method, epsilon=1e-6, time=CALIBRATION_SECONDS, workers=worker_count
    )
    epsilon = float(f"{calibration.relative_error * math.sqrt(CALIBRATION_SECONDS / target_seconds):.2g}")
    run_count = functools.partial(
        time_count, problem, method=method, epsilon=epsilon, time=100 * target_seconds
    )
    serial_result, serial_seconds = run_count(workers=1)
    parallel_result, parallel_seconds = run_count(workers=worker_count)
    with start_cluster(worker_count) as client:
        run_count(time=2, scheduler=client)  # Load the kernels on the workers.
        cluster_result, cluster_seconds = run_count(scheduler=client)
    is_reproducible = serial_result.log10 == parallel_result.log10 == cluster_result.log10
    return [
        name,
        epsilon,
        f"{serial_seconds:.1f} s",
        f"{parallel_seconds:.1f} s",
        f"{serial_seconds / parallel_seconds:.2f}",
        f"{cluster_seconds:.1f} s",
        f"{cluster_seconds / parallel_seconds - 1:+.0%}",
        "yes" if is_reproducible else "no",
    ]


@click.command(help=__doc__)
@click.argument("names", nargs=-1, type=click.Choice([*CASES, "threads"]))
@click.option(
    "--seconds", "target_seconds", default=20, help="The approximate duration of a run on all workers."
)
@click.option("--workers", "worker_count", default=2, help="The number of workers; it must be even.")
def main(names, target_seconds, worker_count):
    cluster_title = f"Cluster of {worker_count}"
    titles = [
        "Engine",
        "ε",
        "One worker",
        worker_count,
        "Ratio",
        cluster_title,
        "Its overhead",
        "Same digits",
    ]
    print(format_header(titles))
    for name in CASES:
        if not names or name in names:
            print(format_row(benchmark_case(name, target_seconds, worker_count)), flush=True)
    if not names or "threads" in names:
        with start_cluster(2) as client:
            print(f"\nA bundle costs {1000 * measure_task_overhead(client):.1f} ms.")
        print(f"{THREAD_COUNT} threads are {measure_utilization(UTILIZATION_SECONDS):.0%} busy.")


if __name__ == "__main__":
    main()
