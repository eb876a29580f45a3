"""The commands that fit and apply a model."""

import sys
from typing import Any

import click

from cnnpipe.cli import options, reports, sources
from cnnpipe.cli.options import COUNT, PATH, Parsed, choice
from cnnpipe.cli.program import command, print_path, run
from cnnpipe.core.values import as_amount

_balance = click.option("--balance", is_flag=True, help="Weight the classes equally.")
_DECAY = Parsed("auto|FLOAT", lambda value, option: value if value == "auto" else as_amount(value, option, zero=True))


@command("photos --holdout 0.2")
@sources.loading
@_balance
@click.option("--network", type=PATH, metavar="SOURCE", help="Build on a pretrained network: hf:OWNER/MODEL or a path.")
@choice("--precision", "float32 int8", "The network's.", default=None, show_default="int8 for DINOv2, else float32")
@click.option("--stack", type=PATH, metavar="FILE", help="Run this stack file, with no search.")
@click.option("--work", type=PATH, metavar="DIR", show_default="model.work", help="Where the stages write.")
@options.output("model.zarr")
@options.threads
@options.memory
@options.scheduler
def fit(**arguments: Any) -> None:
    """Go from labelled images to a model.

    It takes the sources and options of load-images, and chooses everything else by validation on the
    training split. A second run skips what is finished.
    """
    print_path(run("fit", arguments))


@command("--decay 1e-4 --no-standardize --no-intercept")
@options.input_argument("maps", nargs=-1)
@click.option("--decay", type=_DECAY, default="auto", help="The weight decay λ; auto cross-validates.")
@click.option("--max-decay", type=options.POSITIVE, help="The strongest decay that auto may choose.")
@click.option("--standardize/--no-standardize", default=True, help="Scale each input to unit variance.")
@click.option("--intercept/--no-intercept", default=True, help="Fit an unpenalized intercept.")
@click.option("--max-iter", type=COUNT, default=500, help="The most iterations of a fit.")
@choice("--loss", "softmax ridge", "What to minimize.", default=None, show_default="softmax; ridge for targets")
@_balance
@click.option("--calibrate", is_flag=True, help="Let a ridge classifier give probabilities.")
@click.option("--self-train", is_flag=True, help="Learn from the unlabeled rows too, as the model labels them.")
@options.labels
@options.seed
@options.output("model.zarr")
@options.threads
@options.memory
def train(maps: list[str], **arguments: Any) -> None:
    """Fit a linear model to the training split.

    MAPS defaults to pooled.zarr. Several maps of the same images are joined.
    """
    print_path(run("train", arguments | ({"maps": maps} if maps else {})))


@command("--json")
@options.input_argument("model", default="model.zarr")
@options.input_option(
    "--data",
    "The maps, or labelled raw images, to score; repeat it for joined maps.",
    multiple=True,
    show_default="the model's own",
)
@choice("--split", "test train all", "Which labelled images to score.")
@options.labels
@options.masks
@click.option("--skip-seen", is_flag=True, help="Leave out images that the model was trained on.")
@options.globs
@options.from_paths
@options.skip_bad
@options.any_range
@options.layout
@options.together(*map(options.column, ("path", "label", "target", "split", "group")))
@options.as_json
@options.output("evaluation.zarr")
@options.threads
@options.memory
def evaluate(as_json: bool, **arguments: Any) -> None:
    """Score a model, and print the report.

    MODEL defaults to model.zarr.
    """
    reports.echo(run("evaluate", arguments | {"data": arguments["data"] or None}), as_json, reports.evaluation)


@command("new-photos/ -o predictions.csv")
@options.input_argument("source", nargs=-1, required=True)
@options.input_option("--model", "The model to apply.", default="model.zarr")
@click.option("--probabilities", is_flag=True, help="Add a column with each class's probability.")
@options.globs
@options.skip_bad
@options.any_range
@options.layout
@options.column("path")
@click.option("-o", "--output", type=PATH, show_default="standard output", help="The CSV file to write.")
@options.threads
def predict(output: Any, **arguments: Any) -> None:
    """Apply a model to new images, as CSV.

    A SOURCE is anything that load-images reads, or maps from the model's recipe. With -, paths come
    from standard input, one a line.
    """
    to_file = output not in (None, "-")
    run("predict", arguments | {"output": output if to_file else sys.stdout})
    if to_file:
        print_path(output)
