"""How pooling keeps accuracy up when test digits move by a few pixels: python shifted_digits.py FOLDER"""

import os
import sys
from pathlib import Path

import numpy as np
from digits import load_digits

import cnnpipe

SHIFTS = range(4)
GRIDS = (21, 3, 2, 1)  # The maps are 21×21, so the first does no pooling at all.

Path(sys.argv[1]).mkdir(parents=True, exist_ok=True)
os.chdir(sys.argv[1])
images, labels = (values[::2] for values in load_digits())  # Half of them show it as well.
is_test = np.arange(len(images)) % 5 == 0
np.savez("train.npz", images=images[~is_test], labels=labels[~is_test])
for shift in SHIFTS:
    moved = np.pad(images[is_test], [(0, 0), (shift, 0), (shift, 0)])[:, :28, :28]
    np.savez("test.npz", images=moved, labels=labels[is_test])
    cnnpipe.load_images(train="train.npz", test="test.npz", output=f"shift{shift}.zarr")
cnnpipe.learn_features("shift0.zarr", method="kmeans", count=24, activation="abs")

print("grid   " + "".join(f"shift {shift}  " for shift in SHIFTS))
for grid in GRIDS:
    cnnpipe.train(cnnpipe.extract("shift0.zarr", grid=grid), loss="ridge", decay=0.01)
    pooled = (cnnpipe.extract(f"shift{shift}.zarr", grid=grid, output="shifted.zarr") for shift in SHIFTS)
    print(f"{grid:<5}" + "".join(f"{cnnpipe.evaluate(data=maps)['accuracy']:9.1%}" for maps in pooled))
