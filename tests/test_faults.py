"""Kills each stage at seeded random moments. CNNPIPE_KILLS=200 makes the long run."""

import os
import random
import shutil
import subprocess
import sys
import time
from pathlib import Path

import pytest

from tests.helpers import chunk_files, names, run, start

N_KILLS = int(os.environ.get("CNNPIPE_KILLS", 16))
WAYS = "between the renames", "any event", "the clock", "near the swap"
COMMANDS = [
    ("convolved.zarr", "convolve --batch 3 --stride 2"),
    ("pooled.zarr", "pool --size 4"),
    ("pooled.zarr", "extract --batch 6 --grid 2"),
    ("images.zarr", "load-images train.npz --holdout 0.2"),
    ("model.zarr", "train --decay 0.5"),
    ("evaluation.zarr", "evaluate --split train"),
    ("learned.zarr", "learn-features --method kmeans --count 4 --patch 3 -o learned.zarr"),
    ("features.zarr", "load-features exported.mat --patch 2x8"),
]

# Publishing lasts milliseconds, so a clock would seldom hit it. This kills before the nth change to the disk.
KILLER = """
import itertools, os, sys
from cnnpipe.cli import main

fatal, counter = int(sys.argv.pop(1)), itertools.count()
def count(event, arguments):
    if event in ("os.rename", "os.mkdir", "os.remove", "os.rmdir", "os.utime") and "cache" not in str(arguments[0]):
        if next(counter) == fatal:
            os.kill(os.getpid(), 9)
        os.write(2, f"event {event} {arguments}\\n".encode())
sys.addaudithook(count)
main()
"""


def run_until_event(number, command):
    done = subprocess.run([sys.executable, "-c", KILLER, str(number), *command], capture_output=True, text=True)
    return done.returncode, [line for line in done.stderr.splitlines() if line.startswith("event")]


def way_of(seed):
    """The first round kills every command between its renames. Later ones deal the ways out, shifted each round."""
    this_round = seed // len(COMMANDS)
    return WAYS[0] if this_round % 4 == 0 else WAYS[1 + (seed % len(COMMANDS) + this_round) % 3]


def test_the_default_length_reaches_every_way():
    assert {way_of(seed) for seed in range(2 * len(COMMANDS))} == set(WAYS)


@pytest.mark.parametrize("seed", range(N_KILLS))
def test_a_kill_leaves_nothing_the_old_or_the_new(pipeline, seed):
    rng, (output, command) = random.Random(seed), COMMANDS[seed % len(COMMANDS)]
    command = command.split()
    if command[0] == "load-features":
        run("export", "features.zarr", "-o", "exported.mat")
    old = chunk_files(output)
    shutil.copytree(".", "undisturbed", ignore=shutil.ignore_patterns("undisturbed"))
    began = time.perf_counter()
    _, events = run_until_event(-1, ["-C", "undisturbed", *command])
    seconds, new = time.perf_counter() - began, chunk_files(f"undisturbed/{output}")
    expected_names = sorted({*names(), output})
    assert new != old

    way = way_of(seed)
    if way == "the clock":
        with start(*command) as process:
            time.sleep(rng.uniform(0.3, 1) * seconds)
            process.kill()
    else:
        swap = next(at for at, event in enumerate(events) if "os.utime" in event) + 2
        fatal = {"between the renames": swap, "near the swap": swap + rng.randint(-4, 1)}.get(
            way, rng.randrange(len(events))
        )
        assert run_until_event(fatal, command)[0] == -9
    assert not Path(output).exists() or chunk_files(output) in (old, new)
    if way == "between the renames" and old:
        assert not Path(output).exists()
        run("verify", output)

    run(*command)
    assert chunk_files(output) == new
    run("verify", output)
    assert names() == expected_names
