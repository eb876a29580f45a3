"""The sparse autoencoder with a sigmoid hidden layer and a linear decoder.

Its objective, over whitened patches z with reconstructions ẑ and mean hidden activations ρ̂:

    mean ½‖ẑ − z‖²  +  λ/2 · (‖W₁‖² + ‖W₂‖²)  +  β · Σⱼ KL(ρ ‖ ρ̂ⱼ)
"""

import functools
import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from cnnpipe.core.learning.patches import ParallelMap
from cnnpipe.core.regions import Array, spans

_BATCH = 1024
_BATCHES_A_STEP = 2
_PEAK_RATE = 0.06
_WARM_UP = 0.1
_MOMENTUM, _MEMORY = 0.9, 0.99


class Network(NamedTuple):
    encoder: Array  # W₁ (feature, input)
    hidden_bias: Array
    decoder: Array  # W₂ (input, feature)
    decoder_bias: Array

    def run(self, patches: Array) -> tuple[Array, Array]:
        """The hidden activations and the reconstruction errors."""
        hidden = patches @ (-self.encoder.T)
        hidden -= self.hidden_bias
        with np.errstate(over="ignore"):
            np.exp(hidden, out=hidden)
        hidden += 1
        np.reciprocal(hidden, out=hidden)
        return hidden, hidden @ self.decoder.T + self.decoder_bias - patches


@dataclass(frozen=True)
class Objective:
    decay: float  # λ
    sparsity_weight: float  # β
    sparsity: float  # ρ

    def value(self, network: Network, patches: Array) -> float:
        squares, activity = 0.0, np.zeros(len(network.hidden_bias))
        for rows in spans(len(patches), _BATCH):
            hidden, errors = network.run(patches[rows])
            squares += float(np.vdot(errors, errors))
            activity += hidden.sum(axis=0)
        rho, mean = self.sparsity, _inside_unit(activity / len(patches))
        divergence = rho * np.log(rho / mean) + (1 - rho) * np.log((1 - rho) / (1 - mean))
        size = np.square(network.encoder).sum() + np.square(network.decoder).sum()
        return float(0.5 * squares / len(patches) + 0.5 * self.decay * size + self.sparsity_weight * divergence.sum())

    def gradient(self, network: Network, patches: Array) -> Network:
        hidden, errors = network.run(patches)
        shares = np.full(len(patches), 1 / len(patches), patches.dtype)
        rho, mean = self.sparsity, _inside_unit(shares @ hidden)
        decoder = errors.T @ hidden / len(patches) + self.decay * network.decoder
        deltas = errors @ network.decoder
        deltas += self.sparsity_weight * ((1 - rho) / (1 - mean) - rho / mean)
        deltas *= hidden
        deltas *= np.subtract(1, hidden, out=hidden)
        encoder = deltas.T @ patches / len(patches) + self.decay * network.encoder
        return Network(encoder, shares @ deltas, decoder, shares @ errors)

    def n_useful_axes(self, whitened_variances: Array) -> int:
        """A sigmoid's slope is at most ¼, so an axis with variance under 4λ cannot repay its weights."""
        return max(1, int(np.count_nonzero(whitened_variances > 4 * self.decay)))


def _inside_unit(means: Array) -> Array:
    return np.clip(means, 1e-6, 1 - 1e-6)


def train(
    objective: Objective,
    patches: Array,
    n_features: int,
    n_steps: int,
    steps: Iterable[int],
    rng: np.random.Generator,
    parallel_map: ParallelMap,
) -> Network:
    """Adam, at a rate that rises and then falls to zero. `patches` are shuffled principal components."""
    encoder = (0.05 * rng.standard_normal((n_features, patches.shape[1])) * patches.std(axis=0)).astype(np.float32)
    resting = np.full(n_features, math.log(objective.sparsity / (1 - objective.sparsity)), np.float32)
    network = Network(encoder, resting, encoder.T.copy(), np.zeros(patches.shape[1], np.float32))
    means, squares = ([np.zeros_like(part) for part in network] for _ in range(2))
    first_rows = np.arange(_BATCHES_A_STEP * min(_BATCH, len(patches))).reshape(_BATCHES_A_STEP, -1)
    for step in steps:
        batches = patches[(first_rows + step * first_rows.size) % len(patches)]
        gradients = list(parallel_map(functools.partial(objective.gradient, network), batches))
        rate = _PEAK_RATE * min((step + 1) / (_WARM_UP * n_steps), (1 - step / n_steps) / (1 - _WARM_UP), 1)
        rate *= math.sqrt(1 - _MEMORY ** (step + 1)) / (1 - _MOMENTUM ** (step + 1))
        for part, mean, square, *slopes in zip(network, means, squares, *gradients, strict=True):
            slope = sum(slopes) / len(slopes)
            mean += (1 - _MOMENTUM) * (slope - mean)
            square += (1 - _MEMORY) * (slope * slope + 1e-16 - square)
            part -= rate * mean / np.sqrt(square)
            part[np.abs(part) < 1e-12] = 0  # Weights that decay into subnormals would slow every product.
    return network
