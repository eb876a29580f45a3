"""Runs the command in a fork of a process that has done the imports, which are most of a small command's time."""

import multiprocessing
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import cnnpipe
from cnnpipe.__main__ import main

_FORKS = multiprocessing.get_context("forkserver")
_COMMANDS = [f"cnnpipe.commands.{name}" for name in cnnpipe.__all__ if name.islower()]
_LAZY_IMPORTS = ["cnnpipe.core.kernels.engine", "matplotlib.figure", "scipy.io", "scipy.linalg", "scipy.special"]
_FORKS.set_forkserver_preload(["pytest", "cnnpipe.cli", *_COMMANDS, *_LAZY_IMPORTS])


def _become_command(command, environment, output_paths):
    for descriptor, path in enumerate(output_paths, 1):
        os.dup2(os.open(path, os.O_WRONLY | os.O_CREAT), descriptor)
    os.environ.clear()
    os.environ.update(environment)
    sys.argv = command
    main()


def run_forked(commands, timeout):
    """All at once. Each gives a `CompletedProcess`."""
    with tempfile.TemporaryDirectory() as folder:
        started = []
        for number, command in enumerate(commands):
            output_paths = Path(folder, f"{number}.out"), Path(folder, f"{number}.err")
            process = _FORKS.Process(target=_become_command, args=(command, dict(os.environ), output_paths))
            process.start()
            started.append((command, process, output_paths))
        return [_finished(*run, timeout) for run in started]


def _finished(command, process, output_paths, timeout):
    process.join(timeout)
    process.kill()
    return subprocess.CompletedProcess(command, process.exitcode, *(path.read_text() for path in output_paths))
