"""The exercise's autoencoder in PyTorch, on patches.npy. Prints the objective on all the patches.

lbfgs ITERATIONS
adam STEPS BATCH RATE
"""

import math
import sys

import numpy as np
import torch

DECAY, SPARSITY_WEIGHT, SPARSITY, N_FEATURES = 3e-3, 5, 0.035, 400

raw = np.load("patches.npy") / 255
raw -= raw.mean(axis=0)
variances, axes = np.linalg.eigh(raw.T @ raw / len(raw))
patches = torch.from_numpy(raw @ (axes / np.sqrt(variances + 0.1)) @ axes.T).float()

torch.manual_seed(0)
encoder, decoder = torch.nn.Linear(raw.shape[1], N_FEATURES), torch.nn.Linear(N_FEATURES, raw.shape[1])
parameters = [*encoder.parameters(), *decoder.parameters()]
with torch.no_grad():
    encoder.bias.fill_(math.log(SPARSITY / (1 - SPARSITY)))


def objective(z):
    hidden = torch.sigmoid(encoder(z))
    mean = hidden.mean(0)
    divergence = SPARSITY * torch.log(SPARSITY / mean) + (1 - SPARSITY) * torch.log((1 - SPARSITY) / (1 - mean))
    size = encoder.weight.square().sum() + decoder.weight.square().sum()
    return 0.5 * (decoder(hidden) - z).square().sum() / len(z) + DECAY / 2 * size + SPARSITY_WEIGHT * divergence.sum()


def descend(optimizer, z):
    optimizer.zero_grad()
    value = objective(z)
    value.backward()
    return value


def lbfgs(iterations):
    settings = {"history_size": 20, "tolerance_grad": 0, "tolerance_change": 0, "line_search_fn": "strong_wolfe"}
    optimizer = torch.optim.LBFGS(parameters, max_iter=int(iterations), max_eval=10 * int(iterations), **settings)
    optimizer.step(lambda: descend(optimizer, patches))


def adam(steps, batch, rate):
    optimizer = torch.optim.Adam(parameters, fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, float(rate), total_steps=int(steps))
    for step in range(int(steps)):
        start = step * int(batch) % (len(patches) - int(batch))
        descend(optimizer, patches[start : start + int(batch)])
        optimizer.step()
        schedule.step()


{"lbfgs": lbfgs, "adam": adam}[sys.argv[1]](*sys.argv[2:])
with torch.no_grad():
    print(float(objective(patches)))
