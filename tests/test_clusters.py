"""Schedulers' limits, job chains, callers with threads, and failures at start-up."""

import os
import resource
import subprocess
import sys
from pathlib import Path

import pytest

import cnnpipe
from cnnpipe.running import cluster, limits
from tests.helpers import ROOT, noise, read, save_class_folders, shell, start
from tests.test_batch_jobs import LOOPBACK


@pytest.fixture
def large_machine(monkeypatch):
    monkeypatch.setattr(os, "environ", {})
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(64))
    monkeypatch.setattr(limits, "_MEMBERSHIPS", Path("none"))


@pytest.mark.parametrize(
    ("variables", "expected"),
    [
        ("", 64),
        ("SLURM_CPUS_ON_NODE=2", 2),
        ("SLURM_JOB_CPUS_PER_NODE=6(x2)", 6),
        ("SLURM_CPUS_ON_NODE=8 SLURM_STEP_TASKS_PER_NODE=4(x2)", 2),
        ("SLURM_CPUS_ON_NODE=8 SLURM_CPUS_PER_TASK=4", 4),
        ("NCPUS=3", 3),
        ("PBS_NUM_PPN=4 PBS_NP=16", 4),
        ("NSLOTS=5", 5),
        ("LSB_DJOB_NUMPROC=7", 7),
        ("SLURM_CPUS_PER_TASK=8 OMP_NUM_THREADS=3,1", 3),
        ("OMP_NUM_THREADS=0 NSLOTS=many", 64),
    ],
)
def test_a_jobs_cpus(large_machine, variables, expected):
    os.environ.update(pair.split("=") for pair in variables.split())
    assert limits.available_threads() == expected


def test_the_memory_budget_is_the_least_limit(large_machine, monkeypatch):
    os.environ.update(SLURM_MEM_PER_NODE="900", SLURM_MEM_PER_CPU="200", SLURM_CPUS_PER_TASK="2")
    assert limits.memory_budget(None) == limits.memory_budget("8G") == 400 * 2**20
    assert limits.memory_budget("100M") == 100 * 2**20
    monkeypatch.setattr(resource, "getrlimit", lambda kind: (12345 if kind == resource.RLIMIT_AS else -1, -1))
    assert limits.memory_budget(None) == 12345


def test_every_slurm_job_needs_the_stage_before_to_succeed(tmp_path):
    Path("sbatch").write_text('#!/bin/sh\necho "$@" >> jobs\necho "$(wc -l < jobs);cluster"\n')
    Path("sbatch").chmod(0o755)
    printed = shell(ROOT / "examples/slurm/submit.sh", env=os.environ | {"PATH": f"{tmp_path}:{os.environ['PATH']}"})
    jobs = [job.split() for job in Path("jobs").read_text().splitlines()]
    needs = [next((word.split("=")[1] for word in job if word.startswith("--dependency")), "") for job in jobs]
    assert needs == ["", "afterany:1", "afterok:2", "afterany:3,afterok:2", "afterok:4", "afterok:5"]
    assert printed.stdout == "6\n"


def test_loading_beside_a_thread_that_multiplies_matrices():
    save_class_folders("photos", noise(40, 8, 8, 3), [0, 1] * 20)
    program = """
import os, threading, numpy as np, cnnpipe
os.register_at_fork(before=lambda: os._exit(9))  # A fork hangs only now and then.
done, square = threading.Event(), np.ones((300, 300))
def multiply():
    while not done.is_set():
        square @ square
threading.Thread(target=multiply).start()
try:
    cnnpipe.load_images("photos", threads=2)
finally:
    done.set()
"""
    shell(sys.executable, "-c", program)
    assert len(read("images.zarr")) == 40


@pytest.mark.parametrize("module", ["click", "numpy"])
def test_an_interrupt_during_start_up_is_quiet(module):
    """The module stands in for one that is being imported, and swallows exceptions as some do."""
    Path(f"{module}.py").write_text("import signal\ntry: signal.raise_signal(2)\nexcept BaseException: pass\n")
    program = """
import runpy, signal
signal.signal(signal.SIGINT, signal.default_int_handler)
runpy.run_module("cnnpipe", run_name="__main__")
"""
    assert shell(sys.executable, "-c", program, "train", code=130).stderr == ""


def test_kernels_compile_where_the_caller_has_turned_numba_off(tmp_path):
    program = """
import numba, numpy as np
from cnnpipe.core.buffers import as_number
assert as_number(np.full(64, 1.5, np.float16)).tolist() == [1.5] * 64
from cnnpipe.core.kernels.compiler import inlined, kernel
twice = inlined(lambda x: 2 * x)
assert kernel(lambda x: twice(x) + 1)(3) == 7
assert numba.config.DISABLE_JIT
"""
    Path("program.py").write_text(program)
    shell(sys.executable, "program.py", env=os.environ | {"NUMBA_DISABLE_JIT": "1", "NUMBA_CACHE_DIR": str(tmp_path)})


def test_a_cluster_with_another_python_is_refused():
    from distributed import LocalCluster, versions

    def join(address):
        return list(cluster.map_on_cluster(os.path.join, "folder", ["block"], address))

    with LocalCluster(n_workers=1, processes=False, protocol="tcp", **LOOPBACK) as local:
        (worker,), reported = local.workers.values(), versions.get_versions()
        worker.handlers["versions"] = lambda packages=None: reported
        assert join(local.scheduler_address) == ["folder/block"]
        reported["host"]["python"] = "3.9.1.final.0"
        with pytest.raises(cnnpipe.CnnpipeError, match=r"runs Python 3\.9, and this is 3\.1"):
            join(local.scheduler_address)


def test_a_scheduler_that_dies_gives_one_error(pipeline):
    program = f"""
import distributed
cluster = distributed.LocalCluster(n_workers=0, **{LOOPBACK})
print(cluster.scheduler_address, flush=True)
input()
"""
    with subprocess.Popen([sys.executable, "-c", program], stdin=-1, stdout=-1, text=True) as scheduler:
        process = start("pool", "--grid", 2, "--scheduler", scheduler.stdout.readline().strip())
        assert any("Waiting for workers" in line for line in process.stderr)
        scheduler.kill()
    message = process.communicate()[1]
    assert (process.returncode, message.count("\n")) == (1, 1)
    assert "stopped answering; rerun to resume" in message
