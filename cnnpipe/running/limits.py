"""The CPUs and memory that this job was given, which may be far less than the machine has."""

import math
import os
import re
from collections.abc import Iterator
from pathlib import Path

from cnnpipe.errors import CnnpipeError

_UNITS = {"": 1, "K": 2**10, "M": 2**20, "G": 2**30, "T": 2**40}
_MEMBERSHIPS = Path("/proc/self/cgroup")
_CGROUPS = Path("/sys/fs/cgroup")


def _cgroup_values(controller: str, name: str) -> Iterator[list[str]]:
    """The words of a control file, in this process's cgroup and each one above it."""
    for line in _MEMBERSHIPS.read_text().splitlines() if _MEMBERSHIPS.exists() else ():
        _, controllers, path = line.split(":", 2)
        if controller in controllers.split(","):
            for group in (Path(path), *Path(path).parents):
                file = _CGROUPS / controller / group.relative_to("/") / name
                if os.access(file, os.R_OK):
                    yield file.read_text().split()


def _slurm(name: str) -> int | None:
    value = os.environ.get(name, "")
    return int(value) or None if value.isdecimal() else None


def available_threads() -> int:
    affinity = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    version_1 = zip(_cgroup_values("cpu", "cpu.cfs_quota_us"), _cgroup_values("cpu", "cpu.cfs_period_us"), strict=False)
    shares = [*_cgroup_values("", "cpu.max"), *(quota + period for quota, period in version_1)]
    quotas = [math.ceil(int(quota) / int(period)) for quota, period in shares if quota.isdecimal()]
    return min(affinity, _slurm("SLURM_CPUS_PER_TASK") or affinity, *quotas)


def available_memory() -> int:
    limits = [os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")]
    for controller, name in (("", "memory.max"), ("memory", "memory.limit_in_bytes")):
        limits += [int(limit) for (limit,) in _cgroup_values(controller, name) if limit != "max"]
    if per_node := _slurm("SLURM_MEM_PER_NODE"):
        limits.append(per_node * 2**20)
    elif per_cpu := _slurm("SLURM_MEM_PER_CPU"):
        limits.append(per_cpu * 2**20 * (_slurm("SLURM_CPUS_ON_NODE") or _slurm("SLURM_CPUS_PER_TASK") or 1))
    return min(limits)


def memory_budget(memory: int | str | None) -> int:
    """Bytes from a count, from text such as "2G" (binary units, as in Slurm), or else the job's limit."""
    if memory is None:
        return available_memory()
    match = re.fullmatch(r"(\d+\.?\d*|\.\d+) *([KMGT]?)(I?B)?", str(memory).strip().upper())
    if not match:
        raise CnnpipeError(f"--memory {memory} is not a size; write it like 500M or 2G")
    return int(float(match[1]) * _UNITS[match[2]])


def require_memory(least: int, budget: int) -> None:
    if least > budget:
        raise CnnpipeError(
            f"this needs more than the {budget // 2**20} MiB of memory allowed; "
            f"the least that would do is --memory {math.ceil(least / 2**20)}M"
        )
