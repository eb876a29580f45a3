"""What every command shares: the working folder, messages, signals and exit codes."""

import atexit
import errno
import gc
import io
import logging
import os
import signal
import sys
from collections.abc import Callable
from typing import Any

import click

import cnnpipe
from cnnpipe.errors import CnnpipeError, UsageError
from cnnpipe.running.limits import available_threads
from cnnpipe.running.signals import exit_at_once_on_signals, exit_tidily_on_signals

_REMEDIES = dict.fromkeys((errno.ENOSPC, errno.EDQUOT, errno.EFBIG), "free some space and run this again")


class _Program(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(self.commands)

    def invoke(self, ctx: click.Context) -> Any:
        exit_at_once_on_signals()
        try:
            result = super().invoke(ctx)
            sys.stdout.flush()
        except UsageError as error:
            raise click.UsageError(str(error)) from error
        except CnnpipeError as error:
            raise click.ClickException(str(error)) from error
        except BrokenPipeError:
            os._exit(128 + signal.SIGPIPE)
        except OSError as error:
            remedy = _REMEDIES.get(error.errno or 0, "check the path and its permissions")
            place = f"{error.filename}: " if error.filename else ""
            raise click.ClickException(f"{place}{error.strerror or error}; {remedy}") from error
        except MemoryError as error:
            raise click.ClickException(f"out of memory ({error}); try a smaller --memory, or fewer values") from error
        return result


class _Formatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        return ("Warning: " if record.levelno >= logging.WARNING else "") + record.getMessage()


def _be_quiet(_context: click.Context, _parameter: click.Parameter, quiet: bool) -> None:
    if quiet:
        logging.disable(logging.INFO)


quiet_option = click.option(
    "-q", "--quiet", is_flag=True, expose_value=False, callback=_be_quiet, help="Print only warnings and errors."
)


@click.group(
    "cnnpipe",
    cls=_Program,
    context_settings={"help_option_names": ["-h", "--help"], "show_default": True, "max_content_width": 100},
    epilog="Example: cnnpipe convolve | cnnpipe pool - | cnnpipe train - | cnnpipe evaluate -",
)
@click.option("-C", "folder", type=click.Path(exists=True, file_okay=False), metavar="DIR", help="Work in DIR.")
@quiet_option
@click.version_option(cnnpipe.__version__, prog_name="cnnpipe")
def main(folder: str | None) -> None:
    """Learn patch features, convolve them over images, pool, and train a linear model.

    Each stage writes a Zarr artifact and prints its path. An input of - reads that path from
    standard input.
    """
    if folder:
        os.chdir(folder)
    if isinstance(sys.stdout, io.TextIOWrapper):  # Labels may be in any script, and batch jobs in any locale.
        sys.stdout.reconfigure(encoding="utf-8")
    handler = logging.StreamHandler()
    handler.setFormatter(_Formatter())
    log = logging.getLogger("cnnpipe")
    log.handlers, log.propagate = [handler], False
    log.setLevel(logging.INFO)


def command(example: str) -> Callable[[Callable[..., None]], click.Command]:
    def decorate(function: Callable[..., None]) -> click.Command:
        name = function.__name__.replace("_", "-")
        return quiet_option(click.command(name, epilog=f"\b\nExample:\n  cnnpipe {name} {example}")(function))

    return decorate


def run(stage: str, arguments: dict[str, Any]) -> Any:
    """Call a stage, having first sized the thread pools that its libraries start on import."""
    # The stages that fill blocks bring their own threads, and an idle BLAS thread spins.
    threads = "1" if "part" in arguments else str(arguments.get("threads") or available_threads())
    os.environ.update(OPENBLAS_NUM_THREADS=threads, MKL_NUM_THREADS=threads)  # OMP_NUM_THREADS is the user's.
    # Importing NumPy and Numba makes many lasting objects, and sweeping them would slow every start and exit.
    gc.set_threshold(200_000)
    atexit.register(gc.freeze)
    function = getattr(cnnpipe, stage)
    exit_tidily_on_signals()
    return function(**arguments)


def print_path(path: os.PathLike[str]) -> None:
    """Under -C the path is absolute, since the next command in a pipe may work elsewhere."""
    has_moved = click.get_current_context().find_root().params["folder"]
    click.echo(os.fsencode(os.path.abspath(path) if has_moved else path))  # noqa: PTH100
