from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from cnnpipe.core.recipe import Recipe
from cnnpipe.core.settings import Fit, LoadingSettings, SceneSettings
from cnnpipe.core.values import BandsLike, PathLike, SizeLike, as_amount, as_count
from cnnpipe.errors import CnnpipeError
from cnnpipe.formats.entries import require_sane_size
from cnnpipe.pipeline.arguments import public
from cnnpipe.pipeline.intake import quiet_decoders
from cnnpipe.pipeline.listing import list_entries
from cnnpipe.pipeline.loader import Loader
from cnnpipe.pipeline.scene_loader import SceneLoader
from cnnpipe.pipeline.scene_sources import Masks, list_scenes
from cnnpipe.pipeline.selection import Globs
from cnnpipe.pipeline.sources import Images, Labels
from cnnpipe.pipeline.summary import summarize, warn_about_splits
from cnnpipe.running.threads import limited_threads
from cnnpipe.store.draft import Draft
from cnnpipe.store.maps import publish_maps


@public
def load_images(
    source: Images | None = None,
    *,
    train: Images | None = None,
    test: Images | None = None,
    unlabeled: Images | None = None,
    labels: PathLike | Labels | Mapping[str, Labels] | None = None,
    masks: Masks | None = None,
    ignore: int | str | None = None,
    level: int | None = None,
    pixels: int | None = None,
    unlabeled_pixels: int | None = None,
    include: Globs | None = None,
    exclude: Globs | None = None,
    label_from: str | None = None,
    group_from: str | None = None,
    bands: BandsLike | None = None,
    size: SizeLike | None = None,
    fit: Fit | None = None,
    classes: str | Sequence[str | int] | None = None,
    limit: int | None = None,
    sample: int | None = None,
    holdout: float | None = None,
    flip: bool = False,
    seed: int = 0,
    nodata: float | None = None,
    skip_bad: bool = False,
    any_range: bool = False,
    layout: str | None = None,
    path_column: str | None = None,
    label_column: str | None = None,
    target_column: str | None = None,
    split_column: str | None = None,
    group_column: str | None = None,
    output: PathLike = "images.zarr",
    threads: int | None = None,
) -> Path:
    """Read images, with their labels and splits, into a maps artifact.

    Parameters
    ----------
    source : path, array or list of arrays, optional
        A folder, a manifest, an array file or a data set's official files; or (image, row, column[, channel]) values.
        Images without a split of their own are training images if they have labels, and otherwise unlabeled.
    train, test, unlabeled : path, array or list of arrays, optional
        A source for one split.
    labels : path, array or dict, optional
        A label table; or an array's labels, as {"train": …, "test": …} if there are two. Fractions are targets.
    masks : path or array, optional
        A mask, or a folder of masks named like their images. The images are then scenes, with a class for each pixel.
    ignore : int or str, optional
        The masks' value that means "no label", or "none".
    level : int, optional
        The level of the scenes' pyramids to read, where 0 is the finest.
    pixels : int, optional
        The most labelled pixels to keep for training (20,000). Three times as many are kept for testing.
    unlabeled_pixels : int, optional
        Keep this many random pixels too, for `train` with `self_train`.
    include, exclude : str or sequence, optional
        Keep only the images whose paths match one of these globs, or leave those out.
    label_from, group_from : str, optional
        A regular expression that finds each image's label, or its group, in its path.
    bands : int, str or sequence, optional
        Keep these bands in this order, counted from 1: (4, 3, 2) or "1-3,8".
    size : size, optional
        Bring every image to this size: 64, "48x64" or (48, 64).
    fit : {"crop", "pad", "stretch"}, optional
        How `size` treats another aspect ratio. The default is to crop.
    classes : str or sequence, optional
        Keep only these classes, and any unlabeled images.
    limit : int, optional
        Keep only the first so many images of each split.
    sample : int, optional
        Keep so many images of each split, drawn at random with each class in its share.
    holdout : float, optional
        Make this share of each class the test split.
    flip : bool
        Add a mirrored copy of each training image.
    seed : int
        Fixes the random choices.
    nodata : float, optional
        Fill pixels of this value, or NaN, with their band's mean.
    skip_bad : bool
        Skip and list the images that cannot be used, instead of stopping.
    any_range : bool
        Take images whose values look as if they were in other units than the others.
    layout : str, optional
        An array's axis order where it is unclear, from the letters n, h, w and c.
    path_column, label_column, target_column, split_column, group_column : str, optional
        A manifest's or label table's own names for its columns.
    output : path
        The maps to write.
    threads : int, optional
        The most threads that compute. By default, the CPUs that the job may use.

    Returns
    -------
    Path
        The maps' path.

    Examples
    --------
    >>> images = np.random.default_rng(0).integers(0, 256, (40, 32, 32, 3), np.uint8)
    >>> cnnpipe.load_images(images, labels=["cat", "dog"] * 20, holdout=0.2, output="pets.zarr")
    PosixPath('pets.zarr')
    """
    arguments = locals()
    settings = LoadingSettings.of(arguments)
    require_sane_size("--size", settings.size or (1, 1))
    holdout, seed = None if holdout is None else as_amount(holdout, "holdout", below=1), as_count(seed, "seed", 0)
    if scenes := list_scenes(arguments, Path(output)):
        draft = Draft(output, "load-images", source_files=scenes.files)
        with limited_threads(threads), quiet_decoders(), draft:
            loader = SceneLoader(scenes.pairs, SceneSettings.of(arguments), settings, scenes.reading)
            return loader.load(draft, holdout, seed)
    listing = list_entries(arguments)
    entries = listing.entries
    draft = Draft(output, "load-images", source_files=listing.files)
    if holdout and any(entry.split == "test" for entry in entries):
        raise CnnpipeError("the sources already have test images; drop --holdout, or load only the training images")

    with limited_threads(threads) as n_threads, quiet_decoders(), draft:
        loaded = Loader(draft, settings, skip_bad, holdout, seed, bool(flip), n_threads).load(entries)
        parameters = {"size": settings.size, "fit": fit or "crop", "holdout": holdout, "seed": seed, "flip": bool(flip)}
        peaks = float(np.median(loaded.columns["peak"])), float(loaded.columns["peak"].max())
        path = publish_maps(draft, loaded.columns, Recipe(loaded.loading), parameters, peaks=peaks)
    summarize(loaded, listing.reading)
    warn_about_splits(loaded.columns)
    return path
