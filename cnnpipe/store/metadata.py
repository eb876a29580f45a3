"""The root metadata, which vouches for every other file of an artifact and for itself."""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path, PurePosixPath
from typing import Any

from cnnpipe.core.hashes import hash_of
from cnnpipe.errors import CnnpipeError, DamageError
from cnnpipe.store.chunks import Chunking

FORMAT_VERSION = 2
METADATA = "zarr.json"


def pack_checksums(checksums: Sequence[int]) -> str:
    return "".join(f"{checksum:08x}" for checksum in checksums)


def unpack_checksum(packed: str, number: int) -> int:
    return int(packed[8 * number : 8 * number + 8], 16)


def metadata_files(chunkings: Mapping[str, Chunking], attributes: dict[str, Any]) -> dict[str, bytes]:
    """Every metadata file of an artifact by its path, the root's last."""
    group = {"zarr_format": 3, "node_type": "group", "attributes": {}}
    nodes = {str(parent): group for name in chunkings for parent in PurePosixPath(name).parents[:-1]}
    nodes |= {name: chunking.metadata() for name, chunking in chunkings.items()}
    files = {f"{name}/{METADATA}": json.dumps(nodes[name], indent=1).encode() for name in sorted(nodes)}
    hashes = {path: hash_of(content) for path, content in files.items()}
    root: dict[str, Any] = group | {"attributes": attributes | {"metadata_files": hashes}}
    root["attributes"]["metadata_hash"] = hash_of(root)
    return files | {METADATA: json.dumps(root, indent=1).encode()}


def peek(path: Path) -> dict[str, Any]:
    """The unchecked root attributes, or nothing if this is no artifact."""
    try:
        attributes = json.loads((path / METADATA).read_bytes())["attributes"]
    except OSError, ValueError, LookupError, TypeError, RecursionError:
        return {}
    return attributes if isinstance(attributes, dict) and "format_version" in attributes else {}


def read_metadata(path: Path) -> tuple[dict[str, Any], dict[str, Chunking]]:
    """The root attributes and each array's chunking, checked."""
    root_file = path / METADATA
    try:
        root = json.loads(root_file.read_bytes())
        attributes = root["attributes"]
        version, stored_hash = attributes["format_version"], attributes.pop("metadata_hash")
    except FileNotFoundError, NotADirectoryError, ValueError, LookupError, TypeError, AttributeError, RecursionError:
        raise CnnpipeError(
            f"{path} is not a cnnpipe artifact, or {root_file} is missing or damaged; "
            "artifacts are the folders that load-images, load-features and the later stages write"
        ) from None
    if isinstance(version, int) and version > FORMAT_VERSION:
        raise CnnpipeError(
            f"{root_file} has format version {version}, and this cnnpipe reads up to version {FORMAT_VERSION}; "
            "upgrade cnnpipe"
        )
    if hash_of(root) != stored_hash:
        raise DamageError(f"{root_file} has been altered; rerun the stage that made it")

    chunkings = {}
    for name, expected in attributes["metadata_files"].items():
        content = (path / name).read_bytes() if (path / name).is_file() else b""
        if hash_of(content) != expected:
            raise DamageError(f"{path / name} is missing or has been altered; rerun {attributes['stage']}")
        if (metadata := json.loads(content))["node_type"] == "array":
            chunkings[name.removesuffix(f"/{METADATA}")] = Chunking.parse(metadata)
    return attributes, chunkings
