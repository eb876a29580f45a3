import collections
from pathlib import Path
from typing import Any

from cnnpipe.core.values import PathLike
from cnnpipe.pipeline.arguments import public
from cnnpipe.pipeline.stored_scenes import changed_sources
from cnnpipe.pipeline.summary import class_counts
from cnnpipe.store import folders
from cnnpipe.store.artifact import Artifact
from cnnpipe.store.draft import JOB_FILE
from cnnpipe.store.features import FeaturesArtifact
from cnnpipe.store.maps import MapsArtifact
from cnnpipe.store.models import ModelArtifact
from cnnpipe.store.resumable import WorkFolder
from cnnpipe.store.scenes import ScenesArtifact

_INTERNAL = ("checksums", "metadata_files", "recipe", "recipes", "deferred")


@public
def info(artifact: PathLike) -> dict[str, Any]:
    """Describe an artifact, and any unfinished work towards it, without reading its data.

    Parameters
    ----------
    artifact : path
        Any artifact, or the path that one is being built for.

    Returns
    -------
    dict
        Its kind, arrays, parameters, recipe and inputs, what is out of date, and the blocks that are missing.

    Examples
    --------
    >>> cnnpipe.info("pooled.zarr")["kind"]
    'maps'
    """
    path = Path(artifact)
    folders.finish_cut_swap(path.resolve())
    is_work_folder = (path / JOB_FILE).is_file()
    unfinished = [
        _describe_work(folder) for folder in ([path] if is_work_folder else folders.unfinished(path.resolve()))
    ]
    if unfinished and (is_work_folder or not path.exists()):
        return {"path": str(path), "complete": False, "unfinished": unfinished}

    opened = Artifact(path)
    described: dict[str, Any] = {"path": str(path), "complete": True}
    described |= {key: value for key, value in opened.attributes.items() if key not in _INTERNAL}
    if opened.kind in ("maps", "scenes"):
        described |= _describe_maps(MapsArtifact(path))
    elif opened.kind == "features" and "step" in opened.attributes:
        described["recipe"] = [FeaturesArtifact(path).step.describe()]
    elif opened.kind == "model":
        described["recipes"] = [recipe.describe() for recipe in ModelArtifact(path).recipes]
    described["arrays"] = {
        name: {"shape": list(x.shape), "dtype": x.dtype, "chunks": list(x.chunks), "dimensions": list(x.dimensions)}
        for name, x in opened.chunkings.items()
        if not name.startswith("recipe/")
    }
    changes = changed_sources(ScenesArtifact(path)) if opened.kind == "scenes" else opened.stale_inputs()
    return described | {"bytes": folders.size_of(path), "out_of_date": changes, "unfinished": unfinished}


def _describe_maps(maps: MapsArtifact) -> dict[str, Any]:
    counts = class_counts(maps["label"], maps["split"])
    return {
        "shape": list(maps.chunking.shape),
        "deferred": maps.is_deferred,
        "splits": dict(collections.Counter(maps["split"])),
        "classes": {label: sum(by_split.values()) for label, by_split in counts.items() if label},
        "counts": counts,
        "recipe": maps.recipe.describe(),
    }


def _describe_work(folder: Path) -> dict[str, Any]:
    described: dict[str, Any] = {"folder": folder.name, "bytes": folders.size_of(folder)}
    try:
        work, _ = WorkFolder.read(folder)
    except OSError, ValueError, LookupError, TypeError:  # It has no blocks, or was just published.
        return described
    missing = work.missing()
    return described | {"blocks": work.chunking.n_chunks, "blocks_missing": len(missing), "missing": missing}
