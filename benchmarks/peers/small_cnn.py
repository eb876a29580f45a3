"""A small CNN, trained on images.zarr for SECONDS on the CPU. Prints its test accuracy.

It gets batch normalization, mirrored and shifted copies, and a one-cycle rate that follows the clock.
"""

import sys
import time

import numpy as np
import torch
import zarr
from torch import nn

BATCH, PEAK_RATE, SHIFT = 64, 3e-3, 6

seconds, start = float(sys.argv[1]), time.perf_counter()
maps = zarr.open_group("images.zarr", mode="r")
images = torch.from_numpy(maps["data"][:]).permute(0, 3, 1, 2) / 64 - 2
classes, labels = np.unique(maps["label"][:], return_inverse=True)
is_train, labels = torch.from_numpy(maps["split"][:] == "train"), torch.from_numpy(labels)
padded, targets, side = nn.functional.pad(images[is_train], [SHIFT] * 4, "reflect"), labels[is_train], images.shape[2]


def block(n_in, n_out, stride=1):
    return nn.Sequential(nn.Conv2d(n_in, n_out, 3, stride, 1, bias=False), nn.BatchNorm2d(n_out), nn.ReLU(True))


torch.manual_seed(0)
layers = block(3, 32, 2), block(32, 32), nn.MaxPool2d(2), block(32, 64), nn.MaxPool2d(2), block(64, 128)
head = nn.MaxPool2d(2), block(128, 128), nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(128, len(classes))
network = nn.Sequential(*layers, *head).to(memory_format=torch.channels_last)
optimizer = torch.optim.AdamW(network.parameters(), weight_decay=0.05, fused=True)

while (progress := (time.perf_counter() - start) / seconds) < 1:
    optimizer.param_groups[0]["lr"] = PEAK_RATE * min(progress / 0.2, (1 - progress) / 0.8)
    chosen, corners = torch.randint(len(targets), [BATCH]), torch.randint(2 * SHIFT + 1, [BATCH, 2]).tolist()
    batch = torch.stack([padded[i, :, y : y + side, x : x + side] for i, (y, x) in zip(chosen, corners, strict=True)])
    batch[::2] = batch[::2].flip(3)
    scores = network(batch.contiguous(memory_format=torch.channels_last))
    optimizer.zero_grad()
    nn.functional.cross_entropy(scores, targets[chosen], label_smoothing=0.1).backward()
    optimizer.step()

with torch.inference_mode():
    predicted = torch.cat([network.eval()(part).argmax(1) for part in images[~is_train].split(200)])
print(float((predicted == labels[~is_train]).float().mean()))
