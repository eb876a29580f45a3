"""Predicts a number from 13-band, 16-bit TIFF tiles that it generates: python satellite_yield.py FOLDER

A field's yield follows how much of it is planted in rows. Its tiles share a group, so that no field
is on both sides of the test split or of a validation fold.
"""

import csv
import sys
from pathlib import Path

import numpy as np
import tifffile

import cnnpipe

N_FIELDS, TILES_A_FIELD, SIDE, N_BANDS = 60, 4, 32, 13

folder = Path(sys.argv[1])
(folder / "tiles").mkdir(parents=True, exist_ok=True)
rng = np.random.default_rng(0)
soil, crop = rng.uniform(800, 2500, N_BANDS), rng.uniform(-400, 900, N_BANDS)
y, x = np.indices((SIDE, SIDE))

with (folder / "tiles.csv").open("w", newline="") as file:
    manifest = csv.writer(file)
    manifest.writerow(["path", "target", "group"])
    for field in range(N_FIELDS):
        angle, light, field_cover = rng.uniform(0, np.pi), rng.uniform(0.7, 1.3), rng.uniform(0.1, 0.9)
        for tile in range(TILES_A_FIELD):
            cover = np.clip(field_cover + rng.normal(0, 0.08), 0, 1)
            rows = np.sin(1.4 * (x * np.cos(angle) + y * np.sin(angle))) * (x < cover * SIDE)
            pixels = light * (soil + rows[..., None] * crop) + rng.normal(0, 60, (SIDE, SIDE, N_BANDS))
            path = f"tiles/field{field}-{tile}.tif"
            bands = {"photometric": "minisblack", "planarconfig": "contig", "compression": "zlib"}
            tifffile.imwrite(folder / path, pixels.clip(0).astype(np.uint16), **bands)
            manifest.writerow([path, f"{2 + 6 * cover + rng.normal(0, 0.2):.2f}", f"field{field}"])

images = cnnpipe.load_images(folder / "tiles.csv", holdout=0.25, output=folder / "images.zarr")
features = cnnpipe.learn_features(images, method="patches", count=128, patch=3, output=folder / "features.zarr")
pooled = cnnpipe.extract(images, features=features, grid=1, output=folder / "pooled.zarr")
model = cnnpipe.train(pooled, output=folder / "model.zarr")
report = cnnpipe.evaluate(model, output=folder / "evaluation.zarr")
print(f"R² {report['r2']:.3f}, RMSE {report['rmse']:.3f} t/ha on {report['images']} tiles of unseen fields")
