"""Default memory and workers inside a container or a SLURM job, and the memory guard of concurrent runs."""

import contextlib
import os
from types import SimpleNamespace

import psutil
import pytest

from montecount.runtime import resource_limits
from montecount.runtime.processes import WorkerProcess
from montecount.runtime.session import Session
from montecount.runtime.settings import Settings

GIB = 1 << 30
V2_MOUNT = "1 0 0:1 {root} {directory} rw shared:4 - cgroup2 cgroup2 rw\n"
V1_MOUNTS = (
    "1 0 0:1 {root} {directory}/memory rw - cgroup cgroup rw,memory\n"
    "2 0 0:2 {root} {directory}/cpu rw - cgroup cgroup rw,cpu,cpuacct\n"
)
V1_MEMBERSHIP = "4:memory:/job/step\n3:cpu,cpuacct:/job/step\n0::/\n"


@pytest.fixture(autouse=True)
def large_host(tmp_path, monkeypatch):
    monkeypatch.setattr(resource_limits, "_PROCESS_DIRECTORY", tmp_path)
    monkeypatch.setattr(os, "process_cpu_count", lambda: 64)
    monkeypatch.setattr(psutil, "virtual_memory", lambda: SimpleNamespace(available=256 * GIB))
    for name in [name for name in os.environ if name.startswith("SLURM_")]:
        monkeypatch.delenv(name)


def write_cgroups(directory, membership, mounts, root, files):
    files = files | {"cgroup": membership, "mountinfo": mounts.format(root=root, directory=directory)}
    for name, content in files.items():
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).write_text(str(content))


@pytest.mark.parametrize(
    ("membership", "mounts", "root", "files", "expected_gib", "expected_cores"),
    [
        ("0::/\n", V2_MOUNT, "/", {"memory.max": "max\n", "cpu.max": "max 100000\n"}, 256, 64),
        ("0::/\n", V2_MOUNT, "/", {"memory.max": 2 * GIB, "cpu.max": "50000 100000\n"}, 2, 1),
        (
            "0::/job/step\n", V2_MOUNT, "/",
            {
                "job/step/memory.max": "max", "job/memory.max": 8 * GIB, "job/memory.current": 7 * GIB,
                "job/memory.stat": f"anon {2 * GIB}\nfile {5 * GIB}\nshmem {GIB}\n",
                "job/cpu.max": "400000 100000", "other/memory.max": GIB,
            },
            5, 4,
        ),
        (
            V1_MEMBERSHIP, V1_MOUNTS, "/",
            {
                "memory/memory.limit_in_bytes": 2**63 - 4096,
                "cpu/cpu.cfs_quota_us": -1, "cpu/cpu.cfs_period_us": 1000,
            },
            256, 64,
        ),
        (
            V1_MEMBERSHIP, V1_MOUNTS, "/job/step",
            {
                "memory/memory.limit_in_bytes": 3 * GIB,
                "cpu/cpu.cfs_quota_us": 2500, "cpu/cpu.cfs_period_us": 1000,
            },
            3, 3,
        ),
    ],
)  # fmt: skip
def test_cgroup_limits_apply(membership, mounts, root, files, expected_gib, expected_cores, tmp_path):
    write_cgroups(tmp_path, membership, mounts, root, files)
    assert resource_limits.get_available_memory() == expected_gib * GIB
    assert Settings.from_options().workers == expected_cores


@pytest.mark.parametrize(
    ("variables", "expected_gib", "expected_cores"),
    [
        ({"MEM_PER_NODE": 8192, "CPUS_ON_NODE": 16, "CPUS_PER_TASK": 4}, 8, 4),
        ({"MEM_PER_CPU": 2048, "CPUS_ON_NODE": 3}, 6, 3),
        ({"MEM_PER_NODE": 0, "CPUS_PER_TASK": ""}, 256, 64),
    ],
)
def test_slurm_limits_apply(variables, expected_gib, expected_cores, monkeypatch):
    monkeypatch.setattr(psutil.Process, "memory_info", lambda process: SimpleNamespace(rss=0))
    for name, value in variables.items():
        monkeypatch.setenv(f"SLURM_{name}", str(value))
    assert resource_limits.get_available_memory() == expected_gib * GIB
    assert Settings.from_options().workers == expected_cores


def test_default_limit_fits_a_small_container(tmp_path):
    write_cgroups(tmp_path, "0::/\n", V2_MOUNT, "/", {"memory.max": 400 << 20})
    memory = Session(Settings.from_options()).memory_guard
    assert "limit of 360 MiB" in memory.stop_reason
    assert (memory.worker_count, memory.fits_second_compiler) == (1, False)


@pytest.mark.parametrize("start_time", [None, 0.0])
def test_memory_guard_kills_only_solver_of_same_run(start_time, monkeypatch):
    kill_reasons = []
    owner, other = (Session(Settings(time=1e9, memory=8 * GIB), start_time) for _ in range(2))
    with owner.start_workers(), other.start_workers():
        child = owner.call_function(WorkerProcess)
        with contextlib.closing(child), monkeypatch.context() as patch:
            patch.setattr(WorkerProcess, "measure_memory", lambda child: 100 * GIB)
            patch.setattr(child, "kill", kill_reasons.append)
            other.memory_guard.enforce_limit(other.worker_pool, 0.0)
            assert not kill_reasons
            owner.memory_guard.enforce_limit(owner.worker_pool, 0.0)
    assert kill_reasons == ["it ran out of memory"]
