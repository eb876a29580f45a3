"""Pairs of similar signatures, in time linear in their number.

Each round sorts the signatures by a random code that similar ones tend to share, and compares those that land close.
"""

from collections.abc import Iterator

import numpy as np

from cnnpipe.core.copies.signatures import LENGTH, symmetries
from cnnpipe.core.regions import Array, spans

_N_ROUNDS = 12
_CODE_BITS = 16
_WINDOW = 128  # Signatures that are compared each with each.
_BATCH = 32 * _WINDOW


def similar_pairs(signatures: Array, farthest: float) -> tuple[Array, Array]:
    """Pairs (pair, 2) whose distance, 1 − cosine, is under `farthest`, and those distances, the nearest first.

    A crowd of similar images gives enough pairs to connect it, not all of them.
    """
    rng, n_images = np.random.default_rng(0), len(signatures)
    keys, distances = [np.empty(0, np.intp)], [np.empty(0, np.float32)]
    for _ in range(_N_ROUNDS):
        orientations, codes = _coded(signatures, rng)
        order = np.argsort(codes, kind="stable")
        for members in (order[span] for span in spans(n_images, _BATCH)):
            upright = _oriented(signatures[members], orientations[members])
            for ones, others, apart in _close_in_windows(upright, farthest, rng):
                ends = np.sort([members[ones], members[others]], axis=0)
                keys.append(ends[0] * n_images + ends[1])
                distances.append(apart)
    found, apart = np.concatenate(keys), np.concatenate(distances)
    nearest_first = np.argsort(apart, kind="stable")
    distinct = nearest_first[np.sort(np.unique(found[nearest_first], return_index=True)[1])]
    return np.column_stack(np.divmod(found[distinct], n_images)), apart[distinct]


def _coded(signatures: Array, rng: np.random.Generator) -> tuple[Array, Array]:
    """The symmetry that best aligns each signature with a random direction, and its signs along others, so turned."""
    directions = rng.standard_normal((1 + _CODE_BITS, LENGTH), np.float32)
    turned = np.concatenate([(directions * signs)[:, order] for order, signs in symmetries()])
    orientations, codes = np.empty((2, len(signatures)), np.intp)
    for span in spans(len(signatures), _BATCH):
        projections = (signatures[span] @ turned.T).reshape(-1, len(turned) // len(directions), len(directions))
        orientations[span] = projections[:, :, 0].argmax(axis=1)
        bits = projections[np.arange(len(projections)), orientations[span], 1:] > 0
        codes[span] = bits @ 2 ** np.arange(_CODE_BITS)
    return orientations, codes


def _oriented(signatures: Array, orientations: Array) -> Array:
    """Of unit length, or zero."""
    upright = np.empty(signatures.shape, np.float32)
    for orientation, (order, signs) in enumerate(symmetries()):
        chosen = orientations == orientation
        upright[chosen] = signatures[chosen][:, order] * signs
    upright /= np.maximum(np.sqrt(np.vecdot(upright, upright)), 1)[:, None]
    return upright


def _close_in_windows(
    vectors: Array, farthest: float, rng: np.random.Generator
) -> Iterator[tuple[Array, Array, Array]]:
    """Each vector with the nearest in its window, and with any other that is close, which ties a crowd together."""
    windows = np.pad(vectors, [(0, -len(vectors) % _WINDOW), (0, 0)]).reshape(-1, _WINDOW, LENGTH)
    cosines = (windows @ windows.mT).reshape(-1, _WINDOW)
    everyone = np.arange(len(cosines))
    cosines[everyone, everyone % _WINDOW] = 0
    ones = np.flatnonzero(cosines.max(axis=1) > 1 - farthest)
    distances = np.maximum(1 - cosines[ones], 0)
    lots = (distances < farthest) * (1 + rng.random(distances.shape, np.float32))
    for partners in (distances.argmin(axis=1), lots.argmax(axis=1)):
        yield ones, ones - ones % _WINDOW + partners, distances[np.arange(len(ones)), partners]
