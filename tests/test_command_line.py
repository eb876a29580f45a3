import ast
import inspect
import json
import os
import pty
import re
import sys
from pathlib import Path

import pytest

import cnnpipe
from cnnpipe.cli import main
from tests.helpers import ROOT, refused, run, shell, start

WORKFLOW = (
    "fit load-images load-features learn-features convolve pool extract train evaluate predict segment "
    "export show info verify"
)
MAY_IMPORT = {
    "cli": {"running", "core"},
    "commands": {"pipeline", "formats", "plots", "store", "running", "core"},
    "pipeline": {"formats", "plots", "store", "running", "core"},
    "formats": {"core"},
    "plots": {"core"},
    "store": {"running", "core"},
    "running": set(),
    "core": set(),
}


def without(module, *arguments):
    """The command, as it runs where a module is not installed."""
    program = f"import sys; sys.modules['{module}'] = None; from cnnpipe.cli import main; main()"
    return shell(sys.executable, "-c", program, *arguments, code=1).stderr.splitlines()[-1]


def test_stages_chain_through_pipes(pipeline):
    expected = cnnpipe.evaluate()
    chain = "cnnpipe -q convolve | cnnpipe pool - --op max -q | cnnpipe train - -q | cnnpipe evaluate - --json"
    done = shell("bash", "-o", "pipefail", "-c", chain)
    assert json.loads(done.stdout) == expected
    assert done.stderr == ""
    assert "standard input gave no path" in refused("pool", "-", input="")


def test_working_in_another_folder(pipeline, tmp_path):
    assert run("-C", tmp_path, "pool", "-o", "new/a.zarr", cwd="/").stdout == f"{tmp_path}/new/a.zarr\n"


@pytest.mark.parametrize(
    "arguments",
    [
        "pool --size 0",
        "pool --size 3y3",
        "convolve --part 0/2",
        "convolve --memory lots",
        "train --decay nan",
        "load-images",
        "export a",
    ],
)
def test_wrong_usage_exits_2(arguments):
    assert run(*arguments.split(), code=2).stderr.count("Error:") == 1


def test_the_api_checks_its_arguments_too(pipeline):
    for options in (
        {"batch": 0},
        {"padding": "wrap"},
        {"stride": (1, 0)},
        {"dtype": "int8"},
        {"dtype": "big"},
        {"threads": 0},
    ):
        with pytest.raises(cnnpipe.CnnpipeError, match=f"--{next(iter(options))}"):
            cnnpipe.convolve(**options)


def test_a_closed_pipe_ends_quietly(pipeline):
    reader, writer = os.pipe()
    os.close(reader)
    process = start("predict", "test.npz", stdout=writer)
    assert (process.communicate()[1], process.returncode) == ("", 141)
    os.close(writer)


def test_a_terminal_is_never_asked_for_input(pipeline):
    ours, theirs = pty.openpty()
    assert "standard input" in refused("pool", "-", stdin=theirs)
    os.close(ours), os.close(theirs)


def test_help_version_and_completion():
    assert re.findall(r"^  ([a-z][a-z-]+)  ", run("--help").stdout, re.MULTILINE) == WORKFLOW.split()
    assert cnnpipe.__version__ in run("--version").stdout
    completing = {"_CNNPIPE_COMPLETE": "bash_complete", "COMP_WORDS": "cnnpipe convolve --pad", "COMP_CWORD": "2"}
    assert "--padding" in run(env=os.environ | completing).stdout
    assert shell(sys.executable, "-c", "import sys, cnnpipe.cli; print('numpy' in sys.modules)").stdout == "False\n"


@pytest.mark.parametrize("name", WORKFLOW.split())
def test_a_command_mirrors_its_function_and_is_documented(name):
    parameters = inspect.signature(getattr(cnnpipe, name.replace("-", "_"))).parameters
    options = {option.name: option for option in main.commands[name].params if option.name not in ("quiet", "as_json")}
    assert options.keys() == parameters.keys()
    manual = (ROOT / "docs/commands.md").read_text()
    for key, option in options.items():
        if isinstance(option.default, int | float | str):
            assert option.default == parameters[key].default
        assert not option.opts[-1].startswith("--") or any(
            flag in manual for flag in option.opts + option.secondary_opts
        )
    assert f"Example:\n    cnnpipe {name} " in run(name, "--help").stdout


def test_a_missing_extra_says_how_to_install_it(pipeline):
    Path("a.heic").write_bytes(b"\0\0\0\x18ftypheic")
    assert 'pip install "cnnpipe[plot]"' in without("matplotlib", "show", "model.zarr", "-o", "a.png")
    assert 'pip install "cnnpipe[dask]"' in without("distributed", "pool", "--scheduler", "tcp://127.0.0.1:1")
    assert 'pip install "cnnpipe[heic]"' in without("pillow_heif", "load-images", "a.heic", "--skip-bad")
    assert not list(Path().glob("*.partial-*"))


@pytest.mark.parametrize("package", MAY_IMPORT)
def test_imports_point_one_way(package):
    imported = set()
    for path in (ROOT / "cnnpipe" / package).rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.Import | ast.ImportFrom):
                imported |= {f"{getattr(node, 'module', '')}.{alias.name}".lstrip(".") for alias in node.names}
    assert {name.split(".")[1] for name in imported if name.startswith("cnnpipe.")} <= {
        package,
        "errors",
        "__version__",
        *MAY_IMPORT[package],
    }
    assert not {name.split(".")[0] for name in imported} & {"torch", "sklearn", "pickle"}


def test_only_networks_run_on_onnx_runtime():
    importers = [
        path for path in (ROOT / "cnnpipe").rglob("*.py") if re.search(r"(import|from) onnxruntime", path.read_text())
    ]
    assert importers == [ROOT / "cnnpipe/core/networks/graph.py"]
