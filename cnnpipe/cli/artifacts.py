"""The commands that look at an artifact, or take it elsewhere."""

from typing import Any

import click

from cnnpipe.cli import options, reports
from cnnpipe.cli.options import COUNT, PATH
from cnnpipe.cli.program import command, print_path, run

_artifact = options.input_argument("artifact")


@command("pooled.zarr -o features.csv")
@_artifact
@click.option("-o", "--output", type=PATH, required=True, help="The .csv, .npy or .mat file to write.")
def export(**arguments: Any) -> None:
    """Write an artifact as CSV, .npy or MAT."""
    print_path(run("export", arguments))


@command("features.zarr -o filters.png")
@_artifact
@click.option("-o", "--output", type=PATH, required=True, help="The .png file to write.")
@click.option("--image", type=click.IntRange(min=0), default=0, help="Whose convolved or pooled maps, or which scene.")
@click.option("--bands", type=options.BANDS, help="The one, two or three bands to draw, counted from 1.")
@options.seed
def show(**arguments: Any) -> None:
    """Draw the picture that suits an artifact."""
    print_path(run("show", arguments))


@command("pooled.zarr --json")
@_artifact
@options.as_json
def info(as_json: bool, **arguments: Any) -> None:
    """Describe an artifact, or what it still lacks."""
    reports.echo(run("info", arguments), as_json, reports.description)


@command("pooled.zarr")
@_artifact
@click.option("--samples", type=COUNT, default=1000, help="How many values to recompute.")
@options.seed
@options.as_json
@options.threads
def verify(as_json: bool, **arguments: Any) -> None:
    """Check every chunk, and recompute some values.

    Random values of convolved or pooled maps are recomputed from the inputs, the slow way.
    """
    reports.echo(run("verify", arguments), as_json, reports.verification)
