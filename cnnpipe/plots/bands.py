"""Which of an image's bands are drawn, and how their values become colours."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from cnnpipe.core.regions import Array
from cnnpipe.errors import SettingError
from cnnpipe.plots.sheets import is_signal, stretched

_PERCENTILES = 0.5, 99.5
_WELL_EXPOSED = 0.6  # A picture in 0..1 whose highlights reach this needs no stretch.
_MID_TONE, _LEAST_GAMMA = 0.4, 0.5
_COLOURS = {1: "grey", 2: "magenta and green", 3: "red, green and blue"}
_TRACE_COLOURS = {1: "blue", 2: "blue and orange", 3: "blue, orange and green"}


def _usual_bands(n_bands: int, is_8_bit: bool) -> tuple[int, ...]:
    """Those most likely to be red, green and blue, counted from 1. Sensors list theirs by rising wavelength."""
    if n_bands <= 3 or (is_8_bit and n_bands == 4):  # A photograph, perhaps with infrared after its colours.
        return (1, 2, 3)[:n_bands]
    if n_bands <= 10:
        return 3, 2, 1
    if n_bands < 28:  # The first is a deep blue, which shows mostly haze.
        return 4, 3, 2
    return n_bands // 4 + 1, n_bands // 7 + 1, n_bands // 14 + 1


@dataclass(frozen=True)
class Bands:
    """Up to three bands to draw, of those that are held. Both are numbered as in the source files."""

    drawn: tuple[int, ...]
    held: tuple[int, ...]

    @classmethod
    def choose(cls, asked: Sequence[int], held: Sequence[int], is_8_bit: bool = False) -> Bands:
        if len(asked) > 3:
            raise SettingError(f"a picture shows one, two or three `bands`, not {len(asked)}; write them like 4,3,2")
        if absent := [band for band in asked if band not in held]:
            are_all = list(held) == list(range(1, len(held) + 1))
            choices = f"1 to {len(held)}" if are_all else ",".join(map(str, held))
            raise SettingError(f"there is no band {absent[0]} to draw; choose `bands` from {choices}")
        usual = [held[position - 1] for position in _usual_bands(len(held), is_8_bit)]
        return cls(tuple(asked or usual), tuple(held))

    @property
    def channels(self) -> list[int]:
        return [self.held.index(band) for band in self.drawn]

    def describe(self, shape: Sequence[int]) -> str:
        """Nothing for a grey or colour picture that is drawn as such."""
        if self.drawn == self.held and self.held in ((1,), (1, 2, 3)):
            return ""
        colours = (_TRACE_COLOURS if is_signal(shape) else _COLOURS)[len(self.drawn)]
        noun = "Band" if len(self.drawn) == 1 else "Bands"
        return f"{noun} {', '.join(map(str, self.drawn))} as {colours}."


def exposed(images: Array, is_photograph: bool) -> tuple[Array, str]:
    """Images (image, row, column, band) in 0..1, and what was done. They share one stretch, so that they compare."""
    if is_signal(images.shape[1:]):
        return stretched(images), "All the traces share one scale."
    pixels = images.reshape(-1, images.shape[3])
    lows, highs = np.percentile(pixels, _PERCENTILES, axis=0)
    if is_photograph or (pixels.min() >= 0 and pixels.max() <= 1 and highs.min() >= _WELL_EXPOSED):
        return images, ""
    is_sparse = lows == highs  # A few specks on an empty field.
    lows, highs = np.where(is_sparse, pixels.min(axis=0), lows), np.where(is_sparse, pixels.max(axis=0), highs)
    bands = [stretched(images[..., band], lows[band], highs[band]) for band in range(len(lows))]
    linear = np.stack(bands, axis=3)
    note = f"Each band is stretched between its percentiles {_PERCENTILES[0]} and {_PERCENTILES[1]}"
    median = float(np.median(linear))
    if not 0 < median < _MID_TONE:
        return linear, f"{note}."
    gamma = max(_LEAST_GAMMA, math.log(_MID_TONE) / math.log(median))  # Clouds and roofs would leave the rest dark.
    return linear**gamma, f"{note}, with a gamma of {gamma:.2f}."
