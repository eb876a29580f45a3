"""scikit-image's trainable segmentation: its multiscale features and a random forest of 100 trees, on every core.

Prints the mean IoU on a set's test scenes, the seconds to train, and the seconds to segment one more scene.
"""

import json
import os
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
from PIL import Image
from skimage.feature import multiscale_basic_features
from sklearn.ensemble import RandomForestClassifier

from benchmarks.scenes import mean_iou, pairs_in

THREADS = len(os.sched_getaffinity(0))


def features(image):
    return multiscale_basic_features(image, sigma_min=0.5, sigma_max=16, channel_axis=-1)


def train(folder):
    rows, labels = zip(*((features(image)[mask > 0], mask[mask > 0]) for image, mask in pairs_in(folder)), strict=True)
    forest = RandomForestClassifier(100, n_jobs=THREADS, random_state=0)
    return forest.fit(np.concatenate(rows), np.concatenate(labels)).set_params(n_jobs=1)


def segment(forest, image):
    """Batches that stay in cache are faster than the forest's own threads."""
    rows = features(image).reshape(image.shape[0] * image.shape[1], -1)
    with ThreadPoolExecutor(THREADS) as threads:
        batches = threads.map(forest.predict, np.array_split(rows, 1 + len(rows) // 2**14))
    return np.concatenate(list(batches)).reshape(image.shape[:2])


if __name__ == "__main__":
    folder, scene = Path(sys.argv[1]), np.asarray(Image.open(sys.argv[2]))
    start = time.perf_counter()
    forest = train(folder / "train")
    trained = time.perf_counter()
    segment(forest, scene)
    segmented = time.perf_counter()
    score = mean_iou(lambda image: segment(forest, image), folder / "test")
    print(json.dumps([score, trained - start, segmented - trained]))
