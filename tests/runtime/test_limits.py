"""Memory limits, signals, child processes and threads."""

import contextlib
import json
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import psutil
import pytest
from support.command_line import COMMAND, make_random_dimacs, run_command
from support.resumed_runs import FORMULA, OPTIONS, get_answer

import montecount as mc
from montecount.runtime.processes import WorkerProcess


@contextlib.contextmanager
def start_long_count(tmp_path, *options):
    """Start a count that would take hours and that runs solvers."""
    (tmp_path / "f.cnf").write_text(make_random_dimacs(400, 1650))
    with psutil.Popen(
        [*COMMAND, "cnf", tmp_path / "f.cnf", "--json", *options], stdout=subprocess.PIPE
    ) as process:
        try:
            yield process
        finally:
            with contextlib.suppress(psutil.NoSuchProcess):
                process.kill()


def test_memory_limit_includes_children(tmp_path):
    run_command("cnf", "-", "--time", "2", text=make_random_dimacs(400, 1650))  # Compiling needs more.
    peak_bytes = 0
    with start_long_count(tmp_path, "--memory", "300M", "--time", "5", "-e", "0.001") as process:
        while process.poll() is None:
            with contextlib.suppress(psutil.NoSuchProcess):
                peak_bytes = max(
                    peak_bytes, sum(member.memory_info().rss for member in [process, *process.children(True)])
                )
            time.sleep(0.02)
        assert json.loads(process.stdout.read())["status"]
    assert 100 << 20 < peak_bytes <= 300 << 20


def test_job_above_memory_limit_stops_run_with_reason():
    allocations = []

    def allocate_and_score(x):
        allocations.append(np.ones(1 << 19))
        time.sleep(0.01)
        return x.sum(axis=1)

    result = mc.count(mc.LevelSet(allocate_and_score, 200, 190), memory="100M", epsilon=1e-4, workers=1)
    assert "memory limit of 100 MiB" in result.reason
    assert len(allocations) < 60


@pytest.mark.parametrize("size", ["lots", "1K", "-2G", 5])
def test_invalid_memory_size_is_refused(size):
    with pytest.raises(mc.InputError, match="memory must be"):
        mc.count(FORMULA, memory=size)


def test_no_child_survives_sigkill(tmp_path):
    with start_long_count(tmp_path, "--method", "list") as process:
        while not (children := process.children(True)) or children[0].cpu_times().user < 0.3:
            time.sleep(0.05)
    _, alive = psutil.wait_procs(children, 5)
    assert [child for child in alive if child.status() != psutil.STATUS_ZOMBIE] == []


def test_progress_callback_stops_run():
    result = mc.count(FORMULA, epsilon=1e-4, progress=lambda result: result.status == "estimate", **OPTIONS)
    assert (result.status, result.converged) == ("estimate", False)
    assert "interrupted" in result.reason


def test_concurrent_calls_equal_sequential_calls():
    def count_with_seed(seed):
        return get_answer(mc.count(FORMULA, epsilon=0.1, seed=seed, exact=False))

    with ThreadPoolExecutor(3) as pool:
        assert list(pool.map(count_with_seed, range(3))) == list(map(count_with_seed, range(3)))


@pytest.mark.parametrize("should_kill", [False, True])
def test_replicate_process_does_not_change_answer_even_if_killed(should_kill):
    walks, options, observed_children = mc.Walks(300), {"epsilon": 0.01, "seed": 1}, set()

    def inspect_children(result):
        for child in WorkerProcess.list_open():
            observed_children.add(child)
            if should_kill and result.status == "estimate" and result.relative_error < 0.016:
                child.kill()

    single_worker_result = mc.count(walks, workers=1, **options)
    assert get_answer(mc.count(walks, workers=2, progress=inspect_children, **options)) == get_answer(
        single_worker_result
    )
    assert observed_children
