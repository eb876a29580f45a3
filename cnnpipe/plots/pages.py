"""Lays out pictures and text with Pillow. Each picture keeps its words in `info`, so that a PNG can carry them."""

import functools
import importlib.util
import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from PIL import Image, ImageDraw, ImageFont
from PIL.PngImagePlugin import PngInfo

type Font = ImageFont.FreeTypeFont | ImageFont.ImageFont

INK, FAINT_INK = "#111111", "#555555"
_MARGIN = 12
_LEAST_PAGE_WIDTH = 420
_WORDS = "Description"
_BREAKS = r"(?<=[ /])", r"(?<=[_-])|(?<=[a-z])(?=[A-Z])", ""  # Where a line may end, best first.


@functools.cache
def font(size: int) -> Font:
    """The charts' font if the `plot` extra is there, since Pillow's own has no accents, Greek or Cyrillic."""
    package = importlib.util.find_spec("matplotlib")
    if package is None or package.origin is None:
        return ImageFont.load_default(size)
    return ImageFont.truetype(Path(package.origin).parent / "mpl-data/fonts/ttf/DejaVuSans.ttf", size)


def _wrapped(words: str, width: int, face: Font) -> Iterator[str]:
    """Lines end between the parts of a name or a path where they can, and nothing is left out."""

    def fits(line: str) -> bool:
        return face.getlength(line.rstrip()) <= width

    pieces = [" ".join(words.split())]
    for boundary in _BREAKS:
        pieces = [part for piece in pieces for part in ([piece] if fits(piece) else re.split(boundary, piece))]
    line = ""
    for piece in pieces:
        if line and not fits(line + piece):
            yield line
            line = ""
        line += piece
    yield line


def text(words: str, width: int, size: int = 13, colour: str = INK) -> Image.Image:
    """As many lines as the words need at that width."""
    lines, line_height = list(_wrapped(words, width, font(size))), size + 4
    picture = Image.new("RGB", (width, line_height * len(lines)), "white")
    for number, line in enumerate(lines):
        ImageDraw.Draw(picture).text((0, number * line_height), line, colour, font(size))
    picture.info[_WORDS] = words
    return picture


def arranged(parts: Sequence[Image.Image], corners: Iterable[tuple[int, int]], margin: int = 0) -> Image.Image:
    """Each part at its (left, top), on white."""
    placed = list(zip(parts, corners, strict=True))
    width = max(left + part.width for part, (left, _) in placed)
    height = max(top + part.height for part, (_, top) in placed)
    picture = Image.new("RGB", (width + 2 * margin, height + 2 * margin), "white")
    for part, (left, top) in placed:
        picture.paste(part, (margin + left, margin + top))
    picture.info[_WORDS] = "\n".join(part.info[_WORDS] for part in parts if part.info.get(_WORDS))
    return picture


def starts(lengths: Iterable[int], gap: int) -> Iterator[int]:
    """Of things in a line."""
    start = 0
    for length in lengths:
        yield start
        start += length + gap


def beside(*parts: Image.Image, gap: int = _MARGIN) -> Image.Image:
    return arranged(parts, [(left, 0) for left in starts((part.width for part in parts), gap)])


def stacked(*parts: Image.Image, gap: int = 0) -> Image.Image:
    return arranged(parts, [(0, top) for top in starts((part.height for part in parts), gap)])


def page(body: Image.Image, title: str, *notes: str) -> Image.Image:
    """A title above the body, and the notes that are not empty below it."""
    width = max(body.width, _LEAST_PAGE_WIDTH)
    footer = [text(note, width, colour=FAINT_INK) for note in notes if note]
    return arranged([stacked(text(title, width, 16), body, *footer, gap=6)], [(0, 0)], _MARGIN)


def save(picture: Image.Image, path: Path) -> None:
    """With its words as the PNG's description, from which a file's name can be copied."""
    description = PngInfo()
    description.add_itxt(_WORDS, picture.info.get(_WORDS, ""))
    picture.save(path, "PNG", pnginfo=description)
