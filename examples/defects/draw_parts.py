"""Draws brushed-metal parts, one in ten with a short scratch: python draw_parts.py FOLDER"""

import sys
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw

N_PARTS, SIDE, SCRATCH_LENGTH = 400, 96, 9

rng = np.random.default_rng(0)
for number in range(N_PARTS):
    metal = rng.uniform(110, 170) + rng.normal(0, 12, (SIDE, 1)) + rng.normal(0, 5, (SIDE, SIDE))
    picture = Image.fromarray(metal.clip(0, 255).astype(np.uint8))
    is_scratched = number % 10 == 0
    if is_scratched:
        start, angle = rng.uniform(12, SIDE - 12, 2), rng.uniform(0.5, 2.6)
        end = start + SCRATCH_LENGTH * np.array([np.cos(angle), np.sin(angle)])
        ImageDraw.Draw(picture).line([*start, *end], fill=int(metal.mean() - 45))
    folder = Path(sys.argv[1], "scratched" if is_scratched else "good")
    folder.mkdir(parents=True, exist_ok=True)
    picture.save(folder / f"part{number}.png")
