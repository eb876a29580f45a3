"""Windows of a TIFF. tifffile finds and decodes the tiles or strips, and only those that a window meets."""

import functools
import math
from typing import Any

import numpy as np

from cnnpipe.core.regions import Array, Region, ceil_div, grid_cells, overlap, shape_of, within
from cnnpipe.formats.entries import require_sane_size

# A strip spans the image, so a whole row of windows must find its strips still decoded.
_KEPT_TILE_BYTES, _KEPT_STRIP_BYTES = 2**25, 2**27


class TiffWindows:
    """Pages of one size, whose samples are the bands in turn. Threads may share it, and it holds no file open."""

    def __init__(self, path: str, pages: list[Any], fill: float = 0) -> None:
        self._path, self._fill, self._layout = path, fill, pages[0].keyframe
        layout = self._layout
        n_planes, _, rows, columns, self._n_samples = layout.shaped
        self._dtype, self._decode = layout.dtype, layout.decode
        self._stored_dtype = self._dtype.newbyteorder(layout.parent.byteorder)
        self._planes = [(page, plane) for page in pages for plane in range(n_planes)]
        self.shape = rows, columns, len(self._planes) * self._n_samples
        self._is_raw = all(page.keyframe.is_final and page.is_contiguous for page in pages)
        self._piece = (layout.tilelength, layout.tilewidth) if layout.is_tiled else (layout.rowsperstrip, columns)
        if not self._is_raw:
            require_sane_size(f"A tile or strip of {path}", (*self._piece, self._n_samples))
        piece_bytes = math.prod(self._piece) * self._n_samples * self._dtype.itemsize
        n_kept = (_KEPT_TILE_BYTES if layout.is_tiled else _KEPT_STRIP_BYTES) // piece_bytes
        n_kept = max(n_kept, len(self._planes))
        self._decoded = functools.lru_cache(n_kept)(self._read_piece)
        self.held_bytes = 0 if self._is_raw else min(n_kept * piece_bytes, math.prod(self.shape) * self._dtype.itemsize)

    def read(self, window: Region) -> Array:
        """(row, column, band)"""
        values = np.empty((*shape_of(window), self.shape[2]), self._dtype)
        for plane in range(len(self._planes)):
            bands = values[..., plane * self._n_samples : (plane + 1) * self._n_samples]
            if self._is_raw:
                bands[:] = self._mapped(plane)[window]
                continue
            for piece in grid_cells(window, self._piece):
                shared = overlap(piece, window)
                decoded = self._decoded(plane, piece[0].start // self._piece[0], piece[1].start // self._piece[1])
                bands[within(shared, window)] = decoded[within(shared, piece)]
        return values

    def _mapped(self, plane: int) -> Array:
        """Mapping the file anew for each read keeps the pages already read out of this process's memory."""
        page, position = self._planes[plane]
        shape = *self.shape[:2], self._n_samples
        offset = page.dataoffsets[0] + position * math.prod(shape) * self._dtype.itemsize
        return np.memmap(self._path, self._stored_dtype, "r", offset, shape)

    def _read_piece(self, plane: int, row: int, column: int) -> Array:
        page, position = self._planes[plane]
        n_rows, n_columns = map(ceil_div, self.shape[:2], self._piece, strict=True)
        index = (position * n_rows + row) * n_columns + column
        if not page.databytecounts[index]:  # A sparse file leaves out the tiles that hold nothing.
            return np.full((*self._piece, self._n_samples), self._fill, self._dtype)
        with open(self._path, "rb") as file:  # noqa: PTH123 (faster than Path)
            file.seek(page.dataoffsets[index])
            content = file.read(page.databytecounts[index])
        decoded, _, _ = self._decode(content, index, jpegtables=page.jpegtables, jpegheader=self._layout.jpegheader)
        return np.asarray(decoded[0])
