"""Resuming, job arrays, races, Dask and budgets."""

import contextlib
import json
import os
import re
import resource
import shutil
import signal
import subprocess
import time
from pathlib import Path

import pytest

import cnnpipe
from cnnpipe.running import limits
from tests.helpers import (
    ROOT,
    chunk_files,
    load_array,
    load_filters,
    names,
    noise,
    peak_memory,
    read,
    refused,
    run,
    run_at_once,
    shell,
    start,
)

LOOPBACK = {"host": "127.0.0.1", "dashboard_address": None, "worker_dashboard_address": None, "silence_logs": 50}
SLOW = "convolve", "--batch", 1, "--dtype", "float64"  # 300 blocks, which last long enough to interrupt


@pytest.fixture(scope="module")
def undisturbed(tmp_path_factory):
    with contextlib.chdir(folder := tmp_path_factory.mktemp("blocks")):
        load_array(noise(12, 24, 24, 3))
        load_filters(300, (6, 6), 3)
        run(*SLOW, "-o", "expected.zarr")
    return folder


@pytest.fixture
def many_blocks(undisturbed, in_empty_folder):
    for name in ("images.zarr", "features.zarr"):
        shutil.copytree(undisturbed / name, name)
    return chunk_files(undisturbed / "expected.zarr")


def finished_blocks():
    return list(Path().glob("convolved.zarr.partial-*/data/c.*"))


def wait_until(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.002)


def finish_all(processes):
    return [(process.communicate()[1], process.returncode) for process in processes]


@pytest.mark.parametrize(("number", "code"), [(signal.SIGKILL, -9), (signal.SIGTERM, 143), (signal.SIGINT, 130)])
def test_a_rerun_does_only_the_missing_blocks(many_blocks, number, code):
    process = start(*SLOW, "--threads", 1, preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL))
    wait_until(lambda: len(finished_blocks()) >= 3)
    process.send_signal(number)
    assert "Traceback" not in process.communicate()[1]
    assert process.returncode == code
    damaged, *kept = finished_blocks()
    damaged.write_bytes(bytes(damaged.stat().st_size))
    inodes = {path.name: path.stat().st_ino for path in kept}
    assert f"{299 - len(kept)} of 300 blocks missing" in run("info", "convolved.zarr").stdout
    assert "unfinished" in refused("pool")
    assert f"Kept {len(kept)} of 300" in run(*SLOW).stderr
    assert chunk_files("convolved.zarr") == many_blocks
    assert all(Path("convolved.zarr/data", name).stat().st_ino == inode for name, inode in inodes.items())


def test_a_failed_write_keeps_the_finished_blocks(many_blocks):
    run(*SLOW, "--part", "1/2")
    full = run(*SLOW, code=1, preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (9000, 9000)))
    assert "free some space" in full.stderr
    assert "Kept 150 of 300" in run(*SLOW).stderr
    assert chunk_files("convolved.zarr") == many_blocks


def test_a_disk_that_fills_while_publishing_keeps_the_blocks(pipeline, monkeypatch):
    usage = shutil.disk_usage(".")
    with monkeypatch.context() as patch, pytest.raises(cnnpipe.CnnpipeError, match="free some space"):
        patch.setattr(shutil, "disk_usage", lambda _: usage._replace(free=0) if finished_blocks() else usage)
        cnnpipe.convolve(batch=5)
    assert "Kept 4 of 4" in run("convolve", "--batch", 5).stderr


def test_other_work_is_reported_and_left_alone(pipeline):
    run("convolve", "--stride", 2, "--batch", 8, "--part", "1/2")
    (other,) = Path().glob("*.partial-*")
    message = run("convolve", "--padding", "same", "--batch", 8).stderr
    assert re.search(rf"{other.name} holds [\d.]+ kB", message)
    assert "Kept" not in message
    assert len(finished_blocks()) == 2


@pytest.mark.parametrize("command", ["convolve --batch 3", "pool", "extract --batch 2"])
def test_eight_parts_at_once_equal_one_run(pipeline, command):
    run(*command.split(), "-o", "single.zarr")
    before, command = names(), [*command.split(), "-o", "parts.zarr"]
    parts = [[*command, "--part", f"{i % 8 + 1}/8", "--threads", i % 3 + 1, "--memory", f"{i + 1}G"] for i in range(9)]
    assert [done.returncode for done in run_at_once(parts)] == [0] * 9
    assert not Path("parts.zarr").exists()
    assert re.search(r"Kept (\d+) of \1 ", run(*command).stderr)
    assert chunk_files("parts.zarr") == chunk_files("single.zarr")
    run(*command, "--part", "1/8")
    assert names() == sorted([*before, "parts.zarr"])


@pytest.mark.parametrize(
    "commands", [["extract --grid 2"] * 4, ["extract --grid 1", "pool --grid 2"] * 2, ["train"] * 4]
)
def test_racing_runs_end_in_one_whole_artifact(pipeline, commands):
    expected = []
    for command in set(commands):
        run(*command.split(), "-o", "alone.zarr")
        expected.append(chunk_files("alone.zarr"))
    results = run_at_once([*command.split(), "-o", "raced.zarr"] for command in commands)
    assert all(done.returncode == 0 or "Error: another run" in done.stderr for done in results)
    assert chunk_files("raced.zarr") in expected
    run("verify", "raced.zarr")


def test_dask_survives_a_killed_worker(many_blocks):
    from distributed import Client, LocalCluster

    with LocalCluster(n_workers=2, threads_per_worker=1, **LOOPBACK) as cluster, Client(cluster) as client:
        victim = next(iter(client.run(os.getpid).values()))
        process = start(*SLOW, "--scheduler", cluster.scheduler_address)
        wait_until(lambda: len(finished_blocks()) >= 10)
        os.kill(victim, signal.SIGKILL)
        message, code = finish_all([process])[0]
        assert code == 0, message
    assert chunk_files("convolved.zarr") == many_blocks


def test_dask_workers_without_cnnpipe_get_one_error(pipeline):
    from distributed import LocalCluster

    hide_cnnpipe = "import sys\nsys.modules |= dict.fromkeys(n for n in ['cnnpipe', *sys.modules] if 'cnnpipe' in n)"
    with LocalCluster(n_workers=1, preload=[hide_cnnpipe], **LOOPBACK) as cluster:
        assert "need cnnpipe installed" in refused("extract", "--grid", 2, "--scheduler", cluster.scheduler_address)


def test_a_dry_run_writes_nothing_and_foretells_the_output(pipeline):
    before = names()
    plan = json.loads(run("convolve", "--batch", 6, "-o", "new.zarr", "--dry-run", "--json").stdout)
    assert names() == before
    run("convolve", "--batch", 6, "-o", "new.zarr")
    blocks = list(Path("new.zarr/data").glob("c.*"))
    assert (plan["blocks"], plan["bytes"]) == (len(blocks), sum(path.stat().st_size for path in blocks))
    assert plan["files"] == sum(path.is_file() for path in Path("new.zarr").rglob("*"))


@pytest.mark.parametrize(
    "command", ["convolve", "extract --pool-size 2", "extract --dtype float64 --stride 3", "pool images.zarr"]
)
@pytest.mark.parametrize("shape", [(150, 64, 64, 3), (1, 700, 900, 3)], ids=str)
def test_the_least_memory_that_is_named_is_enough(command, shape):
    load_array(noise(*shape))
    load_filters(64, (8, 8), 3)
    least = re.search(r"--memory (\d+)M", refused(*command.split(), "--memory", "10M"))[1]
    assert peak_memory(*command.split(), "--memory", f"{least}M", "--threads", 8) < int(least) * 2**20


def test_the_jobs_own_limits_are_the_defaults(pipeline, monkeypatch, tmp_path):
    assert "least that would do" in refused("extract", env=os.environ | {"SLURM_MEM_PER_NODE": "50"})
    monkeypatch.setenv("SLURM_CPUS_PER_TASK", "1")
    assert limits.available_threads() == 1
    Path("cgroup/job/step").mkdir(parents=True)
    Path("cgroup/job/memory.max").write_text("123456789\n")
    Path("cgroup/job/step/memory.max").write_text("max\n")
    Path("membership").write_text("0::/job/step\n")
    monkeypatch.setattr(limits, "_CGROUPS", tmp_path / "cgroup")
    monkeypatch.setattr(limits, "_MEMBERSHIPS", tmp_path / "membership")
    assert limits.available_memory() == 123456789

    monkeypatch.delenv("SLURM_CPUS_PER_TASK")
    Path("cgroup/cpu/job").mkdir(parents=True)
    for folder, quota in (("cpu", -1), ("cpu/job", 50_000)):
        Path("cgroup", folder, "cpu.cfs_quota_us").write_text(f"{quota}\n")
        Path("cgroup", folder, "cpu.cfs_period_us").write_text("100000\n")
    Path("membership").write_text("3:cpu,cpuacct:/job\n")
    assert limits.available_threads() == 1


def test_jobs_with_no_home_to_write_in_share_one_cold_kernel_cache(pipeline, tmp_path):
    """CNNPIPE_JOBS=16 makes the long run."""
    n_jobs = int(os.environ.get("CNNPIPE_JOBS", 2))
    Path("temporary").mkdir()
    unwritable = dict.fromkeys(("HOME", "XDG_CACHE_HOME", "NUMBA_CACHE_DIR"), "/dev/null/nowhere")
    environment = os.environ | unwritable | {"TMPDIR": str(tmp_path / "temporary")}
    results = finish_all([start("convolve", "--batch", 8, "-o", f"{n}.zarr", env=environment) for n in range(n_jobs)])
    assert [code for _, code in results] == [0] * n_jobs
    assert "Compiling kernels" in results[0][0]
    assert all(chunk_files(f"{n}.zarr") == chunk_files("convolved.zarr") for n in range(n_jobs))
    assert "Compiling" not in run("extract", "--grid", 2, env=environment).stderr
    smallest = min(Path("temporary").rglob("*.nbc"), key=lambda path: path.stat().st_size)
    smallest.write_bytes(smallest.read_bytes()[:50])
    assert "Compiling" in run("extract", env=environment).stderr
    assert not list((ROOT / "cnnpipe").rglob("*.nbc"))


@pytest.mark.slurm
def test_the_pipeline_as_slurm_job_arrays():
    load_array(noise(60, 24, 24, 3), labels=[0, 1] * 30, split=["train"] * 40 + ["test"] * 20)
    load_filters(420, (6, 6), 3)
    expected = read(cnnpipe.pool(cnnpipe.convolve(output="one.zarr"), output="one-pooled.zarr"))
    shell(ROOT / "examples/slurm/submit.sh", "--cpus-per-task=1", "--mem=900M")
    wait_until(lambda: time.sleep(1) or not subprocess.check_output(["squeue", "--noheader"]))
    assert "Accuracy" in Path("report.txt").read_text()
    assert "Kept 9 of 9" in next(Path().glob("convolve-publish-*.log")).read_text()
    assert chunk_files("convolved.zarr") == chunk_files("one.zarr")
    assert (read("pooled.zarr") == expected).all()
