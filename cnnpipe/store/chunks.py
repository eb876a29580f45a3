"""How one Zarr array lies on disk: uncompressed chunks with a checksum each, in one folder.

The `zarr` library reads what this writes. It is not used here because it copies each chunk, checksums
them all on one thread, and takes longer to import than a small stage takes to run.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from cnnpipe.core.buffers import aligned_empty
from cnnpipe.core.regions import Array, Region, Shape, ceil_div, grid_cells, overlap, shape_of, whole
from cnnpipe.errors import DamageError
from cnnpipe.store.files import read_checked, write_checked

_CACHED_BYTES = 2**30  # Larger arrays bypass the page cache.


@dataclass(frozen=True)
class Chunking:
    shape: Shape
    chunks: Shape
    dtype: str  # A Zarr data type, such as "float32" or "string".
    dimensions: tuple[str, ...]
    attributes: dict[str, Any] = field(default_factory=dict)

    @classmethod
    def parse(cls, metadata: dict[str, Any]) -> Chunking:
        chunks = metadata["chunk_grid"]["configuration"]["chunk_shape"]
        dimensions = tuple(metadata["dimension_names"])
        return cls(tuple(metadata["shape"]), tuple(chunks), metadata["data_type"], dimensions, metadata["attributes"])

    def metadata(self) -> dict[str, Any]:
        """The array's zarr.json."""
        encoding = {"name": "bytes", "configuration": {"endian": "little"}}
        return {
            "zarr_format": 3,
            "node_type": "array",
            "shape": self.shape,
            "data_type": self.dtype,
            "chunk_grid": {"name": "regular", "configuration": {"chunk_shape": self.chunks}},
            "chunk_key_encoding": {"name": "default", "configuration": {"separator": "."}},
            "fill_value": "" if self.dtype == "string" else 0,
            "codecs": [
                {"name": "vlen-utf8", "configuration": {}} if self.dtype == "string" else encoding,
                {"name": "crc32c"},
            ],
            "dimension_names": self.dimensions,
            "attributes": self.attributes,
        }

    @property
    def numpy_dtype(self) -> np.dtype[Any]:
        return np.dtype(object if self.dtype == "string" else self.dtype)

    @property
    def grid(self) -> Shape:
        return tuple(map(ceil_div, self.shape, self.chunks, strict=True))

    @property
    def n_chunks(self) -> int:
        return math.prod(self.grid)

    @property
    def chunk_bytes(self) -> int:
        return math.prod(self.chunks) * self.numpy_dtype.itemsize

    @property
    def n_bytes(self) -> int:
        """On disk, where chunks at the edges have the full size."""
        return self.n_chunks * (self.chunk_bytes + 4)

    def _index(self, number: int) -> list[int]:
        return [int(position) for position in np.unravel_index(number, self.grid)]

    def chunk_name(self, number: int) -> str:
        return ".".join(["c", *map(str, self._index(number))])

    def region(self, number: int) -> Region:
        cell = tuple(slice(i * step, (i + 1) * step) for i, step in zip(self._index(number), self.chunks, strict=True))
        return overlap(cell, whole(self.shape))

    def chunks_meeting(self, region: Region) -> Iterator[int]:
        for cell in grid_cells(region, self.chunks):
            index = [span.start // step for span, step in zip(cell, self.chunks, strict=True)]
            yield int(np.ravel_multi_index(index, self.grid))

    def write_chunk(self, folder: Path, number: int, values: Array) -> int:
        """Write the values of `region(number)`, and return their checksum."""
        if values.shape != self.chunks:
            full = np.empty(self.chunks, object) if self.dtype == "string" else aligned_empty(self.chunks, self.dtype)
            full.fill("" if self.dtype == "string" else 0)
            full[whole(values.shape)] = values
            values = full
        if self.dtype == "string":
            content = np.frombuffer(_strings().encode(values.astype(object)), np.uint8)
        else:
            content = np.ascontiguousarray(values, self.dtype).reshape(-1).view(np.uint8)
        return write_checked(folder / self.chunk_name(number), content, self.n_bytes > _CACHED_BYTES)

    def read_chunk(self, folder: Path, number: int, expected: int | None = None) -> tuple[Array, int]:
        """The values of `region(number)` and their checksum, which must be `expected` if that is given."""
        path = folder / self.chunk_name(number)
        content, checksum = read_checked(path, self.n_bytes > _CACHED_BYTES)
        if expected not in (None, checksum) or (self.dtype != "string" and len(content) != self.chunk_bytes):
            raise DamageError(f"{path} is damaged: it is not the chunk that was written")
        values = _strings().decode(content) if self.dtype == "string" else content.view(self.dtype)
        return values.reshape(self.chunks)[whole(shape_of(self.region(number)))], checksum


def _strings() -> Any:
    from numcodecs import VLenUTF8

    return VLenUTF8()
