from pathlib import Path

from PIL import Image

from cnnpipe.core.values import BandsLike, PathLike, as_bands, as_count
from cnnpipe.errors import CnnpipeError, UsageError
from cnnpipe.pipeline.arguments import public
from cnnpipe.pipeline.intake import quiet_decoders
from cnnpipe.pipeline.mistakes import draw_evaluation
from cnnpipe.pipeline.pictures import draw_features, draw_images, draw_maps
from cnnpipe.pipeline.scene_pictures import draw_map, draw_scene, scene_behind
from cnnpipe.plots import charts, pages
from cnnpipe.store.artifact import Artifact
from cnnpipe.store.destination import plain_file
from cnnpipe.store.features import FeaturesArtifact
from cnnpipe.store.maps import MapsArtifact
from cnnpipe.store.scenes import ScenesArtifact


@public
def show(
    artifact: PathLike, *, output: PathLike, image: int = 0, bands: BandsLike | None = None, seed: int = 0
) -> Path:
    """Draw the picture that suits an artifact.

    Parameters
    ----------
    artifact : path
        Maps, scenes, features, a model, an evaluation, or a map that `segment` wrote.
    output : path
        The .png file to write.
    image : int
        Whose convolved or pooled maps to draw, or which scene, counted from 0.
    bands : int, str or sequence, optional
        One, two or three bands of images, scenes or filters to draw, counted from 1, as in "8,4,3". By default, those
        most likely to be red, green and blue.
    seed : int
        Picks the images of a contact sheet.

    Returns
    -------
    Path
        The picture's path.

    Examples
    --------
    >>> cnnpipe.show("features.zarr", output="filters.png")
    PosixPath('filters.png')
    """
    source, path = Path(artifact), Path(output)
    if path.suffix.lower() != ".png":
        raise CnnpipeError(f"show writes PNG files, and {path} is not named so; use -o {path.stem}.png")
    asked = () if bands is None else as_bands(bands, "bands")
    with plain_file(path, [source, *scene_behind(source)], 2**22) as temporary, quiet_decoders():
        pages.save(_draw(source, image, asked, as_count(seed, "seed", least=0)), temporary)
    return path


def _draw(source: Path, image: int, bands: tuple[int, ...], seed: int) -> Image.Image:
    kind = "segmentation" if source.is_file() else Artifact.as_input(source).kind
    match kind:
        case "features":
            return draw_features(FeaturesArtifact(source), bands)
        case "maps":
            maps = MapsArtifact(source)
            return draw_maps(maps, image, bands, seed) if maps.recipe.steps else draw_images(maps, bands, seed)
        case "evaluation":
            return draw_evaluation(Artifact(source), bands)
        case "scenes":
            return draw_scene(ScenesArtifact(source), image, bands)
        case "segmentation":
            return draw_map(source, bands)
    if bands:
        raise UsageError(f"`bands` applies to images, scenes and filters, and {source} is a model")
    model = Artifact(source)
    training, decay = model.attributes["training"], model.attributes["parameters"]["decay"]
    return charts.training_curves(training, decay, model["weights"])
