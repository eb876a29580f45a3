"""The commands that make images and features."""

from typing import Any

import click

from cnnpipe.cli import options
from cnnpipe.cli.options import BANDS, COUNT, FRACTION, NOT_NEGATIVE, NUMBERS, PATH, POSITIVE, SIZE, choice
from cnnpipe.cli.program import command, print_path, run

loading = options.together(
    options.input_argument("source", required=False),
    click.option("--train", type=PATH, metavar="SOURCE", help="Training images."),
    click.option("--test", type=PATH, metavar="SOURCE", help="Test images."),
    click.option("--unlabeled", type=PATH, metavar="SOURCE", help="Images for learning features only."),
    options.labels,
    options.masks,
    options.level("0"),
    click.option("--pixels", type=COUNT, show_default="20000", help="Scenes: the most labelled pixels to train on."),
    click.option("--unlabeled-pixels", type=click.IntRange(min=0), help="Scenes: keep this many random pixels too."),
    options.globs,
    options.from_paths,
    options.bands,
    click.option("--size", type=SIZE, help="Bring every image to this size."),
    choice("--fit", "crop pad stretch", "How --size treats another aspect ratio.", default=None, show_default="crop"),
    click.option("--classes", metavar="A,B", help="Keep only these classes."),
    click.option("--limit", type=COUNT, help="Keep only the first so many images of each split."),
    options.sample,
    click.option("--holdout", type=FRACTION, help="Make this share of each class the test split."),
    click.option("--flip", is_flag=True, help="Add a mirrored copy of each training image."),
    options.seed,
    click.option(
        "--nodata", type=float, metavar="VALUE", help="Fill pixels of this value, or nan, with the band's mean."
    ),
    options.skip_bad,
    options.any_range,
    options.layout,
    options.together(*map(options.column, ("path", "label", "target", "split", "group"))),
)


@command("photos/ --size 64 --holdout 0.2")
@loading
@options.output("images.zarr")
@options.threads
def load_images(**arguments: Any) -> None:
    """Read images, with their labels and splits.

    A SOURCE is a folder of class folders, a folder of images, a CSV or TSV manifest, a .npy, .npz,
    .mat or Zarr array, or the official files of STL-10, CIFAR-10 or MNIST.
    """
    print_path(run("load_images", arguments))


@command("hf:facebook/dinov2-small --size 140")
@options.input_argument("source")
@click.option("--patch", type=SIZE, help="The patch size, where the file does not settle it.")
@choice("--order", "column-major row-major", "How optTheta was flattened, where it does not show.", default=None)
@click.option("--layer", multiple=True, metavar="NAME", help="Network: a layer to keep. Repeat it for several.")
@click.option("--size", type=SIZE, show_default="each image's own", help="Network: resize its input to this.")
@choice("--precision", "float32 int8", "Network: int8 nearly halves a transformer's time.")
@options.input_option("--images", "Network: fit its bands and their stretch to these training images.")
@click.option("--bands", type=BANDS, help="Network: the bands that it sees, counted from 1.")
@click.option("--mean", type=NUMBERS, help="Network: what to subtract from pixels in 0..1.")
@click.option("--deviation", type=NUMBERS, help="Network: what to divide them by then.")
@options.output("features.zarr")
@options.threads
def load_features(**arguments: Any) -> None:
    """Read features that were learned elsewhere.

    SOURCE is a pretrained network: hf:OWNER/MODEL, a model's folder, or a .safetensors or .onnx file.
    Or it is a .mat or .npz file, or a folder of .npy files, with optTheta, ZCAWhite and meanPatch,
    or with W and b.
    """
    print_path(run("load_features", arguments))


@command("--method kmeans --count 800 --patch 6")
@options.input_argument("maps", default="images.zarr")
@choice("--method", "autoencoder kmeans patches random", "How to learn.")
@click.option("--count", type=COUNT, default=400, help="How many features.")
@click.option("--patch", type=SIZE, default=8, help="The size of a patch.")
@click.option("--samples", type=COUNT, default=100_000, help="How many patches to learn from.")
@options.seed
@click.option("--epsilon", type=POSITIVE, default=0.1, help="Whitening's ε.")
@click.option("--iterations", type=COUNT, show_default="autoencoder 1000, kmeans 20", help="Optimizer steps.")
@click.option("--decay", type=NOT_NEGATIVE, show_default="0.003", help="Autoencoder: weight decay λ.")
@click.option("--sparsity", type=FRACTION, show_default="0.035", help="Autoencoder: mean activation ρ.")
@click.option("--sparsity-weight", type=NOT_NEGATIVE, show_default="5", help="Autoencoder: penalty weight β.")
@choice(
    "--activation",
    "threshold abs relu sigmoid",
    "Other methods: the activation.",
    default=None,
    show_default="threshold",
)
@click.option("--alpha", type=NOT_NEGATIVE, show_default="0.5", help="Other methods: the threshold α.")
@click.option(
    "--variance-floor", type=POSITIVE, show_default="10/255²", help="Other methods: added to each patch's variance."
)
@click.option(
    "--normalize/--no-normalize",
    default=None,
    show_default="normalize",
    help="Other methods: remove each patch's level and contrast, or keep them.",
)
@click.option("--scale", type=COUNT, help="Scenes: learn from the means of squares of this side.")
@options.output("features.zarr")
@options.threads
def learn_features(**arguments: Any) -> None:
    """Learn features from patches, without labels.

    It samples the training and unlabeled splits of MAPS (default: images.zarr), which may also be
    convolved or pooled maps.
    """
    print_path(run("learn_features", arguments))
