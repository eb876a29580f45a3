"""The commands that turn maps into maps."""

from typing import Any

import click

from cnnpipe.cli import options, reports
from cnnpipe.cli.options import COUNT, POSITIVE, SIZE, SIZES, Decorator, choice, together
from cnnpipe.cli.program import command, print_path, run

_MAP = "map.tif"


def _convolving(**batch: Any) -> Decorator:
    return together(
        options.input_option("--features", "The features to apply.", default="features.zarr"),
        click.option("--batch", type=COUNT, help="Features in each block and chunk.", **batch),
        choice("--padding", "valid same full", "Zeros around the image."),
        click.option("--stride", type=SIZE, default=1, help="The step between patches."),
        choice("--dtype", "float32 float16 float64", "The stored type; float64 computes in plain NumPy."),
    )


def _pooling(prefix: str) -> Decorator:
    return together(
        click.option(f"{prefix}size", type=SIZE, help="Pool regions of this size; leftover edges are dropped."),
        click.option(f"{prefix}stride", type=SIZE, show_default="the size", help="The step between regions."),
        click.option("--grid", type=SIZES, show_default="3", help="Or pool this many cells, which cover the map."),
        click.option("--op", metavar="OP[,…]", default="mean", help="How to reduce a region: mean, max or statistics."),
        click.option("--power", type=POSITIVE, default=1.0, help="Raise pooled values to this power, 1 at most."),
        choice("--symmetry", "none mirror all", "Average over each image's mirror, or its eight turns and mirrors."),
        click.option(
            "--defer", is_flag=True, help="Store only the recipe; later stages compute the maps as they read."
        ),
    )


_running = together(
    options.threads,
    options.memory,
    options.part,
    options.scheduler,
    click.option("--dry-run", is_flag=True, help="Report the bytes, files, blocks and memory; write nothing."),
    options.as_json,
)


def _fill(stage: str, arguments: dict[str, Any]) -> None:
    if (as_json := arguments.pop("as_json")) and not arguments["dry_run"]:
        raise click.UsageError("--json goes with --dry-run.")
    result = run(stage, arguments)
    if arguments["dry_run"]:
        reports.echo(result, as_json, reports.plan)
    elif not arguments["part"]:
        print_path(result)


@command("--batch 50 --dtype float16")
@options.input_argument("maps", default="images.zarr")
@_convolving(default=50)
@options.output("convolved.zarr")
@_running
def convolve(**arguments: Any) -> None:
    """Apply every feature at every position.

    MAPS defaults to images.zarr. The output is large; an interrupted run resumes.
    """
    _fill("convolve", arguments)


@command("--size 19")
@options.input_argument("maps", default="convolved.zarr")
@_pooling("--")
@options.output("pooled.zarr")
@_running
def pool(**arguments: Any) -> None:
    """Take the mean or maximum over regions.

    MAPS defaults to convolved.zarr.
    """
    _fill("pool", arguments)


@command("--grid 3 --power 0.5")
@options.input_argument("maps", default="images.zarr")
@_convolving(show_default="all")
@_pooling("--pool-")
@click.option("--scale", type=COUNT, show_default="the features'", help="Scenes: first average squares of this side.")
@click.option("--smooth", type=COUNT, default=1, help="Scenes: average the features over squares of this side.")
@options.output("pooled.zarr")
@_running
def extract(**arguments: Any) -> None:
    """Convolve and pool in one pass.

    MAPS defaults to images.zarr. The large convolved maps are never stored.
    """
    _fill("extract", arguments)


@command("slide.svs -o map.tif")
@options.input_argument("source", nargs=-1, required=True)
@options.input_option("--model", "The model to apply.", default="model.zarr")
@click.option("--probabilities", is_flag=True, help="Write one band for each class's probability instead.")
@options.level("the model's")
@click.option("--step", type=SIZE, show_default="half a window", help="Whole-image models: the step between windows.")
@click.option("--window", type=SIZE, show_default="the training images'", help="Whole-image models: a window's size.")
@options.any_range
@options.globs
@options.layout
@click.option("-o", "--output", type=options.PATH, show_default=_MAP, help="The map to write, or a folder for several.")
@_running
def segment(**arguments: Any) -> None:
    """Give every pixel of a scene its class.

    A SOURCE is an image of any size, or a folder or manifest of them. The output is a .tif, .png or
    .zarr, or a folder for several scenes. An interrupted run resumes.
    """
    _fill("segment", arguments | {"output": arguments["output"] or _MAP})
