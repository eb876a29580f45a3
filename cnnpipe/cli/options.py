"""Arguments and options that several commands take."""

import functools
import os
import sys
from collections.abc import Callable
from typing import Any

import click

from cnnpipe.core.values import as_amount, as_bands, as_numbers, as_part, as_size, as_sizes
from cnnpipe.errors import CnnpipeError
from cnnpipe.running.limits import memory_budget

type Decorator = Callable[[Callable[..., None]], Callable[..., None]]


class Parsed(click.ParamType):  # type: ignore[type-arg]
    """Text that one of the API's own parsers reads, so that a mistake in it is a usage error."""

    def __init__(self, name: str, parse: Callable[[Any, str], Any]) -> None:
        self.name, self._parse = name, parse

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        try:
            return self._parse(value, param.name or "" if param else "")
        except CnnpipeError as error:
            raise click.UsageError(str(error), ctx) from error

    def get_metavar(self, param: click.Parameter, ctx: click.Context) -> str:
        return self.name


SIZE = Parsed("N|RxC", as_size)
SIZES = Parsed("N|RxC[,…]", as_sizes)
BANDS = Parsed("4,3,2", as_bands)
NUMBERS = Parsed("FLOAT[,…]", as_numbers)
COUNT = click.IntRange(min=1)
POSITIVE = Parsed("FLOAT", as_amount)
NOT_NEGATIVE = Parsed("FLOAT", functools.partial(as_amount, zero=True))
FRACTION = Parsed("FRACTION", functools.partial(as_amount, below=1))
PATH = click.Path(readable=False)


def together(*decorators: Decorator) -> Decorator:
    return lambda function: functools.reduce(lambda inner, decorate: decorate(inner), reversed(decorators), function)


def _piped_paths() -> list[str]:
    lines = [] if sys.stdin is None or sys.stdin.isatty() else sys.stdin.buffer.read().splitlines()
    paths = [os.fsdecode(line) for line in lines if line.strip()]
    if not paths:
        raise CnnpipeError("standard input gave no path for '-'; did the command before this one fail?")
    return paths


def read_dashes(context: click.Context, _parameter: click.Parameter, value: str | tuple[str, ...] | None) -> Any:
    """Replace - with the paths on standard input."""
    if context.resilient_parsing or value is None:
        return value
    given = [value] if isinstance(value, str) else value
    paths = [path for item in given for path in (_piped_paths() if item == "-" else [item])]
    if isinstance(value, str) and len(paths) > 1:
        raise CnnpipeError(f"standard input gave {len(paths)} paths for '-', and this takes one")
    return paths[0] if isinstance(value, str) else paths


def input_argument(name: str, **settings: Any) -> Decorator:
    return click.argument(name, type=PATH, callback=read_dashes, **settings)


def input_option(name: str, description: str, **settings: Any) -> Decorator:
    return click.option(name, type=PATH, callback=read_dashes, help=description, **settings)


def output(default: str) -> Decorator:
    return click.option("-o", "--output", type=PATH, default=default, help="Where to write.")


def choice(name: str, choices: str, description: str, **settings: Any) -> Decorator:
    """The first choice is the default, unless another is given."""
    settings = {"default": choices.split()[0]} | settings
    return click.option(name, type=click.Choice(choices.split()), help=description, **settings)


threads = click.option("--threads", type=COUNT, show_default="the job's CPUs", help="Threads to compute on.")
memory = click.option(
    "--memory",
    type=Parsed("SIZE", lambda value, _: memory_budget(value)),
    show_default="the job's limit",
    help="The most memory to use, such as 2G.",
)
part = click.option(
    "--part", type=Parsed("I/N", lambda value, _: as_part(value)), help="Do this share of the blocks, and exit."
)
scheduler = click.option("--scheduler", metavar="ADDRESS", help="Run the blocks on this Dask cluster.")
seed = click.option("--seed", type=click.IntRange(min=0), default=0, help="Fixes the random choices.")
as_json = click.option("--json", "as_json", is_flag=True, help="Print the report as JSON.")
labels = click.option("--labels", type=PATH, metavar="CSV", help="A table of id and label or target, which overrides.")
skip_bad = click.option("--skip-bad", is_flag=True, help="Skip and list images that cannot be used.")
any_range = click.option("--any-range", is_flag=True, help="Take images that seem to be in other units.")
layout = click.option("--layout", metavar="AXES", help="An array's axis order where it is unclear: nhwc, nchw, hwn…")
globs = together(
    click.option("--include", metavar="GLOB", multiple=True, help="Keep only the images whose paths match."),
    click.option("--exclude", metavar="GLOB", multiple=True, help="Leave out the images whose paths match."),
)
from_paths = together(
    click.option("--label-from", metavar="REGEX", help="Find each image's label in its path."),
    click.option("--group-from", metavar="REGEX", help="Find each image's group, such as its patient, in its path."),
)
bands = click.option("--bands", type=BANDS, help="Keep these bands in this order, counted from 1.")
sample = click.option("--sample", type=COUNT, help="Keep this many images of each split, drawn at random by class.")

masks = together(
    click.option("--masks", type=PATH, help="A mask or shapes, or a folder of them: the images are then scenes."),
    click.option("--ignore", metavar="VALUE|none", help="The masks' value that means no label."),
)


def level(default: str) -> Decorator:
    return click.option(
        "--level", type=click.IntRange(min=0), show_default=default, help="The level of a pyramid to read."
    )


def column(role: str) -> Decorator:
    return click.option(f"--{role}-column", metavar="NAME", show_default=role, help=f"The manifest's {role} column.")
