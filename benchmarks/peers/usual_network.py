"""The usual script: DINOv2 in transformers at 224 pixels, the class token, and scikit-learn's ridge.

FOLDER BATCH   prints the test accuracy on FOLDER/train/CLASS/ and FOLDER/test/CLASS/
tune           prints the fastest batch size
"""

import sys
import time
from pathlib import Path

import numpy as np
import tifffile
import torch
from PIL import Image, ImageOps
from sklearn.linear_model import RidgeClassifierCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from transformers import Dinov2Model

SIZE = 224
MEAN, DEVIATION = torch.tensor([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]])[..., None, None]
SENTINEL_RGB = [3, 2, 1]


def read_pictures(paths, is_training):
    if paths[0].suffix != ".tif":
        return [Image.open(path).convert("RGB") for path in paths]
    tiles = np.stack([tifffile.imread(path)[..., SENTINEL_RGB] for path in paths])
    low, high = np.percentile(tiles[is_training], [2, 98], axis=(0, 1, 2))
    return list(map(Image.fromarray, (255 * (tiles - low) / (high - low)).clip(0, 255).astype(np.uint8)))


@torch.inference_mode()
def class_tokens(model, pictures, batch_size):
    tokens = []
    for start in range(0, len(pictures), batch_size):
        batch = np.stack([ImageOps.fit(picture, (SIZE, SIZE)) for picture in pictures[start : start + batch_size]])
        pixels = torch.from_numpy(batch).permute(0, 3, 1, 2) / 255
        tokens.append(model((pixels - MEAN) / DEVIATION).pooler_output.numpy().copy())
    return np.concatenate(tokens)


def fastest_batch_size(model):
    pictures = [Image.effect_noise((SIZE, SIZE), 64).convert("RGB")] * 32

    def seconds(batch_size):
        start = time.perf_counter()
        class_tokens(model, pictures, batch_size)
        return time.perf_counter() - start

    class_tokens(model, pictures[:4], 4)
    return min((1, 2, 4, 8, 16, 32), key=seconds)


def accuracy(model, folder, batch_size):
    paths = sorted(Path(folder).glob("*/*/*.*"))
    labels = np.array([path.parent.name for path in paths])
    is_training = np.array([path.parents[1].name == "train" for path in paths])
    tokens = class_tokens(model, read_pictures(paths, is_training), batch_size)
    ridge = make_pipeline(StandardScaler(), RidgeClassifierCV(np.logspace(-1, 5, 13)))
    return ridge.fit(tokens[is_training], labels[is_training]).score(tokens[~is_training], labels[~is_training])


dinov2 = Dinov2Model.from_pretrained("facebook/dinov2-small").eval()
print(fastest_batch_size(dinov2) if sys.argv[1] == "tune" else accuracy(dinov2, sys.argv[1], int(sys.argv[2])))
