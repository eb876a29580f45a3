"""The CPUs and memory that this job was given, which may be far less than the machine has."""

import math
import os
import re
import resource
from collections.abc import Iterator
from pathlib import Path

from cnnpipe.errors import CnnpipeError

_UNITS = {"": 1, "K": 2**10, "M": 2**20, "G": 2**30, "T": 2**40}
_MEMBERSHIPS = Path("/proc/self/cgroup")
_CGROUPS = Path("/sys/fs/cgroup")
# The user's own, then those of PBS Pro, Torque, Grid Engine and LSF.
_CPU_VARIABLES = "OMP_NUM_THREADS", "NCPUS", "PBS_NUM_PPN", "PBS_NP", "NSLOTS", "LSB_DJOB_NUMPROC"


def _cgroup_values(controller: str, name: str) -> Iterator[list[str]]:
    """The words of a control file, in this process's cgroup and each one above it."""
    for line in _MEMBERSHIPS.read_text().splitlines() if _MEMBERSHIPS.exists() else ():
        _, controllers, path = line.split(":", 2)
        if controller in controllers.split(","):
            for group in (Path(path), *Path(path).parents):
                file = _CGROUPS / controller / group.relative_to("/") / name
                if os.access(file, os.R_OK):
                    yield file.read_text().split()


def _count(variable: str) -> int | None:
    """The first number in a variable, some of which list one a node, as in "4(x2),2"."""
    match = re.match(r"\d+", os.environ.get(variable, "").strip())
    return int(match[0]) or None if match else None


def _slurm_cpus() -> int | None:
    """Without --cpus-per-task, the tasks that srun starts on a node share the job's CPUs there."""
    on_node = _count("SLURM_CPUS_ON_NODE") or _count("SLURM_JOB_CPUS_PER_NODE")
    n_tasks = _count("SLURM_STEP_TASKS_PER_NODE") or 1
    return _count("SLURM_CPUS_PER_TASK") or (on_node and max(1, on_node // n_tasks))


def available_threads() -> int:
    affinity = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    version_1 = zip(_cgroup_values("cpu", "cpu.cfs_quota_us"), _cgroup_values("cpu", "cpu.cfs_period_us"), strict=False)
    shares = [*_cgroup_values("", "cpu.max"), *(quota + period for quota, period in version_1)]
    quotas = [math.ceil(int(quota) / int(period)) for quota, period in shares if quota.isdecimal()]
    limits = [affinity, *quotas, _slurm_cpus(), *map(_count, _CPU_VARIABLES)]
    return min(filter(None, limits))


def available_memory() -> int:
    limits = [os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")]
    for controller, name in (("", "memory.max"), ("", "memory.high"), ("memory", "memory.limit_in_bytes")):
        limits += [int(limit) for (limit,) in _cgroup_values(controller, name) if limit != "max"]
    ulimits = [resource.getrlimit(kind)[0] for kind in (resource.RLIMIT_AS, resource.RLIMIT_DATA, resource.RLIMIT_RSS)]
    limits += [limit for limit in ulimits if limit != resource.RLIM_INFINITY]
    if per_node := _count("SLURM_MEM_PER_NODE"):
        limits.append(per_node * 2**20)
    if per_cpu := _count("SLURM_MEM_PER_CPU"):
        limits.append(per_cpu * 2**20 * (_slurm_cpus() or 1))
    return min(limits)


def memory_budget(memory: int | str | None) -> int:
    """Bytes from a count or from text such as "2G" (binary units, as in Slurm), and at most the job's limit."""
    if memory is None:
        return available_memory()
    match = re.fullmatch(r"(\d+\.?\d*|\.\d+) *([KMGT]?)(I?B)?", str(memory).strip().upper())
    if not match:
        raise CnnpipeError(f"--memory {memory} is not a size; write it like 500M or 2G")
    return min(int(float(match[1]) * _UNITS[match[2]]), available_memory())


def require_memory(least: int, budget: int) -> None:
    if least > budget:
        larger_job = ", in a job that is given as much" if least > available_memory() else ""
        raise CnnpipeError(
            f"this needs more than the {budget // 2**20} MiB of memory allowed; "
            f"the least that would do is --memory {math.ceil(least / 2**20)}M{larger_job}"
        )
