"""Times whole processes, and prints the rows of the table."""

import compileall
import io
import os
import shutil
import subprocess
import sys
import tarfile
import time
from pathlib import Path
from typing import NamedTuple

CNNPIPE = str(Path(sys.executable).with_name("cnnpipe"))
FIRST_RELEASE = "3ea8eed"
ROOT = Path(__file__).parent.parent
os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # The peers that use ONNX Runtime would report to its makers.

# A child's peak memory counts its parent's at the fork, so a small process starts each one.
_LAUNCHER = """
import contextlib, resource, subprocess, sys, time
start = time.perf_counter()
with contextlib.suppress(subprocess.TimeoutExpired):
    subprocess.run(sys.argv[2:], check=True, timeout=float(sys.argv[1]) or None)
print(time.perf_counter() - start, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
"""


class Run(NamedTuple):
    seconds: float
    megabytes: float = 0
    output: str = ""
    was_stopped: bool = False

    def __add__(self, other):
        return Run(self.seconds + other.seconds, max(self.megabytes, other.megabytes))

    def __str__(self):
        memory = f", {self.megabytes:,.0f} MB" if self.megabytes else ""
        return f"{'stopped at ' * self.was_stopped}{self.seconds:.3g} s{memory}"


def process(*command, most_seconds=0):
    launch = [sys.executable, "-c", _LAUNCHER, str(most_seconds), *map(str, command)]
    done = subprocess.run(launch, capture_output=True, text=True, env=os.environ | {"PYTHONPATH": str(ROOT)})
    if done.returncode:
        sys.exit(done.stderr)
    output, _, last = done.stdout.rstrip().rpartition("\n")
    seconds, kilobytes = map(float, last.split())
    return Run(seconds, kilobytes * 1024 / 1e6, output, 0 < most_seconds <= seconds)


def cnnpipe(*arguments, output=None, program=(CNNPIPE,), most_seconds=0):
    """An earlier output is removed first, since an up-to-date one would only be checked."""
    if output:
        shutil.rmtree(output, ignore_errors=True)
    return process(*program, *arguments, *(["-o", output] if output else []), most_seconds=most_seconds)


def released(*arguments, **settings):
    """The first release's command, from the repository's history."""
    if not Path("release").exists():
        archive = subprocess.run(
            ["git", "-C", ROOT, "archive", FIRST_RELEASE, "cnnpipe"], capture_output=True, check=True
        )
        with tarfile.open(fileobj=io.BytesIO(archive.stdout)) as files:
            files.extractall("release", filter="data")
        compileall.compile_dir("release", quiet=1)
    return cnnpipe(*arguments, program=("env", "PYTHONPATH=release", CNNPIPE), **settings)


def peer(name, *arguments, most_seconds=0):
    return process(sys.executable, "-m", f"benchmarks.peers.{name}", *arguments, most_seconds=most_seconds)


def in_process(function):
    start = time.perf_counter()
    function()
    return Run(time.perf_counter() - start)


def best(n_runs, measure):
    return min(measure() for _ in range(n_runs))


def print_header():
    print("| Work | cnnpipe | Peer | Its time | Ratio |\n| --- | --- | --- | --- | --- |", flush=True)


def print_row(work, ours, peer_name, theirs):
    ratio = theirs.seconds / ours.seconds
    print(f"| {work} | {ours} | {peer_name} | {theirs} | {'over ' * theirs.was_stopped}{ratio:.2f}× |", flush=True)
    return ratio
