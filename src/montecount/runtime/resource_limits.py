"""The memory and cores that this process may use, inside a container or a SLURM job too.

psutil and `os.process_cpu_count` report the host's, and the kernel kills a process that exceeds its cgroup.
"""

import contextlib
import math
import os
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

import psutil

_PROCESS_DIRECTORY = Path("/proc/self")

# For cgroup v2 and v1: the file of a limit, the file of the usage, and the page cache's key in memory.stat.
_MEMORY_FILES = (
    ("memory.max", "memory.current", "file"),
    ("memory.high", "memory.current", "file"),
    ("memory.limit_in_bytes", "memory.usage_in_bytes", "total_cache"),
)


def get_available_memory() -> int:
    """Return the bytes that this process can still allocate."""
    free_byte_counts = [psutil.virtual_memory().available]
    for directory in _list_cgroup_directories("memory"):
        free_byte_counts += _read_free_memory(directory)
    megabytes_per_cpu = _read_integer_variable("SLURM_MEM_PER_CPU")
    job_cpu_count = (
        _read_integer_variable("SLURM_CPUS_PER_TASK") or _read_integer_variable("SLURM_CPUS_ON_NODE") or 1
    )
    if megabytes := _read_integer_variable("SLURM_MEM_PER_NODE") or megabytes_per_cpu * job_cpu_count:
        free_byte_counts.append((megabytes << 20) - psutil.Process().memory_info().rss)
    return max(0, min(free_byte_counts))


def get_core_count() -> int:
    """Return the number of cores that this process can keep busy."""
    counts = [
        os.process_cpu_count() or 1,
        *map(_read_integer_variable, ("SLURM_CPUS_PER_TASK", "SLURM_CPUS_ON_NODE")),
    ]
    for directory in _list_cgroup_directories("cpu"):
        for names in (["cpu.max"], ["cpu.cfs_quota_us", "cpu.cfs_period_us"]):
            with contextlib.suppress(OSError, ValueError):  # No limit is "max" in v2, and -1 in v1.
                quota, period = map(int, " ".join((directory / name).read_text() for name in names).split())
                counts.append(math.ceil(quota / period))
    return min(count for count in counts if count > 0)


def _read_integer_variable(name: str) -> int:
    """Return 0, which to SLURM means no limit, if the environment variable is not a number."""
    value = os.environ.get(name, "")
    return int(value) if value.isdecimal() else 0


def _read_free_memory(directory: Path) -> Iterator[int]:
    """Yield the free bytes under each limit. The kernel reclaims the page cache, except for tmpfs files."""
    for limit_name, usage_name, cache_key in _MEMORY_FILES:
        try:
            free_bytes = int((directory / limit_name).read_text())
        except OSError, ValueError:
            continue
        with contextlib.suppress(OSError, ValueError):
            usage = int((directory / usage_name).read_text())
            statistics = dict(map(str.split, (directory / "memory.stat").read_text().splitlines()))
            shared = int(statistics.get("total_shmem") or statistics.get("shmem") or 0)
            free_bytes -= max(0, usage - int(statistics.get(cache_key, 0)) + shared)
        yield free_bytes


def _list_cgroup_directories(controller: str) -> Iterator[Path]:
    """Yield the directory of this process's cgroup and of each ancestor, as all their limits apply."""
    try:
        memberships, mounts = (
            os.fsdecode((_PROCESS_DIRECTORY / name).read_bytes()).splitlines()
            for name in ("cgroup", "mountinfo")
        )
    except OSError:
        return
    for _, controllers, path in (line.split(":", 2) for line in memberships):
        for mount in mounts:
            root, mount_point = mount.split(" ")[3:5]
            filesystem, *_, options = mount.partition(" - ")[2].split(" ")
            is_v1 = filesystem == "cgroup" and controller in {*controllers.split(",")} & {*options.split(",")}
            if is_v1 or (filesystem == "cgroup2" and not controllers):
                group = PurePosixPath(path)  # A container mounts its own cgroup as the root.
                relative = group.relative_to(root) if group.is_relative_to(root) else PurePosixPath()
                yield from (Path(mount_point, ancestor) for ancestor in (relative, *relative.parents))
