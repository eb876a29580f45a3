"""python draw_scene.py FOLDER draws a made-up aerial scene, a few strokes on it, and every pixel's true class.

The classes are 1 water, 2 field, 3 forest and 4 town. Field and forest differ only in texture.
"""

import sys
from pathlib import Path

import numpy as np
from PIL import Image
from scipy import ndimage

COLOURS = np.array([(45, 80, 125), (85, 125, 65), (85, 125, 65), (150, 140, 135)])
STROKE_LENGTH, STROKES_A_CLASS = 40, 6


def draw(rows=480, columns=640, seed=0):
    rng = np.random.default_rng(seed)

    def smooth_noise(width):
        noise = ndimage.gaussian_filter(rng.normal(size=(rows, columns)), width, mode="wrap")
        return noise / noise.std()

    classes = np.argmax([smooth_noise(30) for _ in COLOURS], axis=0)
    classes[np.abs(smooth_noise(60)) < 0.05] = 0  # Rivers.
    roofs = rng.normal(size=(rows, columns))[np.arange(rows) // 6][:, np.arange(columns) // 6]
    textures = [2 * smooth_noise(3), 6 * smooth_noise((0.5, 8)), 22 * smooth_noise(1.5), 35 * roofs]
    light = np.choose(classes, textures) + 6 * smooth_noise(50)
    image = COLOURS[classes] + light[..., None] + rng.normal(0, 3, (rows, columns, 3))

    truth, strokes = (classes + 1).astype(np.uint8), np.zeros((rows, columns), np.uint8)
    for value in np.unique(truth):
        inner = ndimage.binary_erosion(truth == value, iterations=2)
        for row, column in rng.permutation(np.argwhere(inner))[:STROKES_A_CLASS]:
            line = slice(row, row + 2), slice(column, column + STROKE_LENGTH)
            strokes[line][inner[line]] = value
    return image.clip(0, 255).astype(np.uint8), truth, strokes


if __name__ == "__main__":
    image, truth, strokes = draw()
    for name, values in (("scene", image), ("strokes", strokes), ("truth", truth * (strokes == 0))):
        Image.fromarray(values).save(Path(sys.argv[1], f"{name}.png"))
