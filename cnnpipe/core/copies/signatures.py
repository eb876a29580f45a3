"""A few numbers an image, whose cosine is near 1 between copies: the low frequencies of its brightness.

Maps artifacts store them, so they must never change.
"""

import functools

import numpy as np

from cnnpipe.core.regions import Array, spans

_N_FREQUENCIES = 16
_DOWN, _ACROSS = np.array([(u, v) for u in range(_N_FREQUENCIES) for v in range(_N_FREQUENCIES - u)][1:]).T
LENGTH = len(_DOWN)

# Horizons, gradients and letterbox bars run right across a picture, and unrelated pictures share them.
_WEIGHTS = np.where(_DOWN * _ACROSS, 1, 0.25)
_LUMA = np.array([[0.299], [0.587], [0.114]], np.float32)  # As a grey copy of a photograph is made.
_FEWEST_PIXELS = 64  # Smaller images resemble each other by chance.
_ROUNDING = 1e-5  # Of the mean brightness.
_CACHED_VALUES = 2**16


def signatures_of(images: Array) -> Array:
    """(image, LENGTH) int8, from (image, row, column, channel). Zeros for an image that is flat or tiny."""
    n_images, n_rows, n_columns, n_channels = images.shape
    if n_rows * n_columns < _FEWEST_PIXELS:
        return np.zeros((n_images, LENGTH), np.int8)
    lines, dtype = images.reshape(n_images, n_rows, -1), np.result_type(images, np.float32)
    profiles = np.zeros((n_images, _N_FREQUENCIES, lines.shape[2]), dtype)
    for some in spans(n_images, _CACHED_VALUES // lines[0].size):
        for rows in spans(n_rows, _CACHED_VALUES // lines.shape[2]):
            profiles[some] += _waves(n_rows)[:, rows] @ lines[some, rows].astype(dtype, copy=False)
    brightness = _LUMA if n_channels == 3 else np.ones((n_channels, 1), np.float32)
    spectra = profiles @ np.kron(_waves(n_columns).T, brightness)
    weighted = spectra[:, _DOWN, _ACROSS] * _WEIGHTS
    peaks = np.abs(weighted).max(axis=1, keepdims=True)
    is_flat = peaks <= _ROUNDING * np.abs(spectra[:, :1, 0])
    signatures: Array = np.rint(127 * weighted / np.where(is_flat, np.inf, peaks)).astype(np.int8)
    return signatures


@functools.cache
def _waves(length: int) -> Array:
    """(frequency, position): the cosine transform's first waves, or as many as the length can hold."""
    frequencies = np.arange(_N_FREQUENCIES)[:, None]
    waves = np.cos(np.pi * frequencies * (np.arange(length) + 0.5) / length)
    waves[0] = np.sqrt(0.5)
    return np.where(frequencies < length, waves, 0).astype(np.float32)


def symmetries() -> list[tuple[Array, Array]]:
    """For each of the eight turns and mirrors, the order and the signs that it gives a signature."""
    as_is, transposed = np.arange(LENGTH), np.lexsort((_DOWN, _ACROSS))
    mirrors = [np.float32(down**_DOWN * across**_ACROSS) for down in (1, -1) for across in (1, -1)]
    return [(order, np.asarray(signs)) for order in (as_is, transposed) for signs in mirrors]
