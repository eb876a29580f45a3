"""Hashes that name content. Artifacts store them, so they must never change."""

import hashlib
import json

import numpy as np

from cnnpipe.core.regions import Array

FLAT_IMAGE = 0  # The pixel hash of a blank image, which is no evidence of having been seen before.


def hash_of(content: object) -> str:
    """A hash of bytes, or of anything that JSON can hold."""
    encoded = content if isinstance(content, bytes) else json.dumps(content, sort_keys=True).encode()
    return hashlib.sha256(encoded).hexdigest()[:32]


def hash_of_array(values: Array) -> str:
    return hashlib.sha256(np.ascontiguousarray(values).data).hexdigest()


def pixel_hash(image: Array) -> int:
    content = image.tobytes()
    if content.startswith(memoryview(content)[image.shape[2] * image.itemsize :]):
        return FLAT_IMAGE
    return int.from_bytes(hashlib.sha256(content).digest()[:8], "little")


def is_among(hashes: Array, known: Array) -> Array:
    """Which pixel hashes belong to images that are known."""
    found: Array = np.isin(hashes, known) & (hashes != FLAT_IMAGE)
    return found
