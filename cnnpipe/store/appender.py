"""Writes an array from images that arrive in order, holding one chunk's worth at most."""

import dataclasses

import numpy as np

from cnnpipe.core.buffers import aligned_empty
from cnnpipe.core.regions import Array, Shape, fit_block, whole
from cnnpipe.store import destination
from cnnpipe.store.chunks import Chunking
from cnnpipe.store.draft import Draft
from cnnpipe.store.maps import DIMENSIONS

_CHUNK_BYTES = 2**21  # Small, because every block of a later stage reads whole chunks.


class ArrayAppender:
    """`chunking` has the most images that may come."""

    def __init__(self, draft: Draft, name: str, chunking: Chunking) -> None:
        destination.require_space(draft.path, chunking.n_bytes)
        self.batch_size = chunking.chunks[0]
        self._draft, self._name, self._chunking, self._folder = draft, name, chunking, draft.array_folder(name)
        self._waiting = aligned_empty((self.batch_size, *chunking.shape[1:]), chunking.dtype)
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

    def finish(self, **attributes: float) -> None:
        if filled := self._n_images % self.batch_size:
            self._write(self._waiting[:filled])
        shape = self._n_images, *self._chunking.shape[1:]
        chunking = dataclasses.replace(self._chunking, shape=shape, attributes=attributes)
        self._draft.register(self._name, chunking, self._checksums)


class ScoreAppender(ArrayAppender):
    """A value for each image and class."""

    def __init__(self, draft: Draft, name: str, n_images: int, n_classes: int) -> None:
        chunks = min(n_images, max(1, _CHUNK_BYTES // (8 * n_classes))), n_classes
        super().__init__(draft, name, Chunking((n_images, n_classes), chunks, "float64", ("image", "class")))


class Appender(ArrayAppender):
    """The `data` of a maps artifact."""

    def __init__(self, draft: Draft, most_images: int, image_shape: Shape, dtype: np.dtype[np.generic]) -> None:
        rows, columns, n_channels = image_shape
        n_images, *size = fit_block((rows, columns), _CHUNK_BYTES // (n_channels * dtype.itemsize))
        chunks = min(n_images, most_images, 1024), *size, n_channels
        super().__init__(draft, "data", Chunking((most_images, *image_shape), chunks, dtype.name, DIMENSIONS))

    def close(self, full_scale: float) -> None:
        self.finish(**({} if self._waiting.dtype.kind == "f" else {"scale_factor": 1 / full_scale}))
