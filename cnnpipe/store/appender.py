"""Writes the `data` of a maps artifact from images that arrive in order."""

import dataclasses

import numpy as np

from cnnpipe.core.buffers import aligned_empty
from cnnpipe.core.regions import Array, Shape, fit_block, whole
from cnnpipe.store import destination
from cnnpipe.store.chunks import Chunking
from cnnpipe.store.draft import Draft
from cnnpipe.store.maps import DIMENSIONS

_CHUNK_BYTES = 2**21  # Small, because every block of a later stage reads whole chunks.


class Appender:
    def __init__(self, draft: Draft, most_images: int, image_shape: Shape, dtype: np.dtype[np.generic]) -> None:
        rows, columns, n_channels = image_shape
        n_images, *size = fit_block((rows, columns), _CHUNK_BYTES // (n_channels * dtype.itemsize))
        self.batch_size = min(n_images, most_images, 1024)
        self._chunking = Chunking(
            (most_images, *image_shape), (self.batch_size, *size, n_channels), dtype.name, DIMENSIONS
        )
        destination.require_space(draft.path, self._chunking.n_bytes)
        self._draft, self._folder = draft, draft.array_folder("data")
        self._waiting = aligned_empty((self.batch_size, *image_shape), dtype)
        self._n_images = 0
        self._checksums: list[int] = []

    def append(self, images: Array) -> None:
        while len(images):
            filled = self._n_images % self.batch_size
            taken, images = images[: self.batch_size - filled], images[self.batch_size - filled :]
            self._n_images += len(taken)
            if len(taken) == self.batch_size:
                self._write(taken)
                continue
            self._waiting[filled : filled + len(taken)] = taken
            if self._n_images % self.batch_size == 0:
                self._write(self._waiting)

    def _write(self, images: Array) -> None:
        """The last images appended, which fill one chunk along the image axis."""
        region = slice(self._n_images - len(images), self._n_images), *whole(images.shape[1:])
        for number in self._chunking.chunks_meeting(region):
            values = images[:, *self._chunking.region(number)[1:]]
            self._checksums.append(self._chunking.write_chunk(self._folder, number, values))

    def close(self, full_scale: float) -> None:
        if filled := self._n_images % self.batch_size:
            self._write(self._waiting[:filled])
        attributes = {} if self._waiting.dtype.kind == "f" else {"scale_factor": 1 / full_scale}
        shape = self._n_images, *self._chunking.shape[1:]
        self._draft.register(
            "data", dataclasses.replace(self._chunking, shape=shape, attributes=attributes), self._checksums
        )
