"""Runs on a real Dask cluster on the loopback interface."""

import json
import logging
import socket
import subprocess
import sys

import psutil
import pytest
from support.command_line import make_random_dimacs, run_command
from support.resumed_runs import FORMULA, OPTIONS, get_answer
from threadpoolctl import threadpool_info

import montecount as mc

distributed = pytest.importorskip("distributed")


@pytest.fixture(scope="module")
def client():
    with (
        distributed.LocalCluster(
            n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address="127.0.0.1:0"
        ) as cluster,
        distributed.Client(cluster, set_as_default=False) as dask_client,
    ):
        yield dask_client


def test_killed_worker_does_not_change_answer(client):
    remaining_pids, killed_pids = [next(iter(client.run(lambda: psutil.Process().pid).values()))], []

    def kill_worker(result):
        if result.status == "estimate" and remaining_pids:
            psutil.Process(remaining_pids[0]).kill()
            killed_pids.append(remaining_pids.pop())

    remote = mc.count(FORMULA, epsilon=0.01, scheduler=client, progress=kill_worker, time=200, **OPTIONS)
    assert killed_pids
    assert get_answer(remote) == get_answer(mc.count(FORMULA, epsilon=0.01, **OPTIONS | {"workers": 2}))


def test_user_function_runs_remotely_and_its_errors_propagate(client):
    offset = 0
    problem = mc.LevelSet(lambda x: x.sum(axis=1) + offset, 40, 34)
    assert get_answer(mc.count(problem, scheduler=client, **OPTIONS)) == get_answer(
        mc.count(problem, **OPTIONS)
    )
    with pytest.raises(mc.InputError, match="ZeroDivisionError"):
        mc.count(mc.LevelSet(lambda x: 1 // offset, 40, 34), scheduler=client)


def test_blas_uses_one_thread_despite_dask_environment(client):
    def score(x):
        thread_counts.update(
            library["num_threads"] for library in threadpool_info() if "numpy" in library["filepath"]
        )
        return x.sum(axis=1)

    thread_counts = set()
    mc.count(mc.LevelSet(score, 10, 7))
    assert thread_counts == {1}


def test_solvers_run_on_the_cluster_from_the_command_line(client):
    arguments = ["cnf", "-", "--json", "--no-exact", "--seed", "1", "--method", "hash", "-e", "0.5"]
    text, remote = make_random_dimacs(40, 120), ["--scheduler", client.scheduler.address]
    remote_fields, local_fields = (
        json.loads(run_command(*arguments, *extra_arguments, text=text)[1])
        for extra_arguments in (remote, [])
    )
    assert remote_fields["status"] == "guaranteed"
    assert remote_fields | {"seconds": 0} == local_fields | {"seconds": 0}


def test_unreachable_scheduler_prints_one_error_line():
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{unused.getsockname()[1]}"
        status, stdout, stderr = run_command("walks", "--steps", "50", "--scheduler", address)
    assert (status, stdout, stderr) == (2, "", f"no Dask scheduler answers at {address}\n")


@pytest.mark.parametrize("failure", ["kill", "suspend"])
def test_lost_scheduler_returns_current_answer(failure, caplog):
    caplog.set_level(logging.INFO, "montecount")
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        port = unused.getsockname()[1]
    script = f"""
import distributed, time
cluster = distributed.LocalCluster(
    1, 1, processes=False, protocol="tcp://", host="127.0.0.1", scheduler_port={port},
    dashboard_address="127.0.0.1:0",
)
print(flush=True)
time.sleep(300)
"""
    progress_calls = []

    def fail_scheduler(result):
        if result.answered:
            progress_calls.append(result)
            if len(progress_calls) == 1:
                getattr(server, failure)()
        return len(progress_calls) > 20 and failure == "suspend"

    with psutil.Popen([sys.executable, "-c", script], stdout=subprocess.PIPE) as server:
        try:
            server.stdout.readline()
            options = {"scheduler": f"tcp://127.0.0.1:{port}", "progress": fail_scheduler, "time": 200}
            result = mc.count(mc.LevelSet(lambda x: x.sum(axis=1), 40, 24), epsilon=1e-5, **OPTIONS | options)
        finally:
            server.kill()
    assert (result.answered, result.converged) == (True, False)
    assert ("scheduler was lost" if failure == "kill" else "interrupted") in result.reason
    assert ("scheduler was lost" in caplog.text) == (failure == "kill")
