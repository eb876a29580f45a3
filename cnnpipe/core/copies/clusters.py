"""Which images are copies of one picture, and which only look alike.

Similarity alone cannot tell: all handwritten ones are similar, and so is everything under a fixed camera. Copies
form a cluster that stands apart from the other images, and is a small part of its class.
"""

import collections
import math
from dataclasses import dataclass

import numpy as np

from cnnpipe.core.copies.neighbours import similar_pairs
from cnnpipe.core.hashes import FLAT_IMAGE
from cnnpipe.core.regions import Array
from cnnpipe.core.splits import number_in_order

# Distances are 1 − cosine. Unrelated pictures begin to meet between these two, so a cluster needs one sure link.
_SURE, _FARTHEST = 0.06, 0.1
_GAP = 4  # A cluster stands apart if the next image is this many times farther than its own are from each other.
_MOST_LOOSE_COPIES = 18  # So few are copies without such a gap, if nothing else is near them.
_LEAST_DISTANCE = 5e-4  # The signatures' rounding.


def number_pictures(pixel_hashes: Array, signatures: Array, labels: Array) -> Array:
    """A number an image, which copies share. Identical images always do, unless they are blank."""
    identical = number_in_order(
        -index if value == FLAT_IMAGE else value for index, value in enumerate(pixel_hashes.tolist())
    )
    firsts = np.unique(identical, return_index=True)[1]
    compared = firsts[signatures[firsts].any(axis=1)]
    pictures = np.arange(len(identical))
    pictures[compared] = compared[_number_near_copies(signatures[compared], number_in_order(labels[compared]))]
    return number_in_order(pictures[firsts[identical]])


def count_copies(pictures: Array) -> int:
    """The images that share their picture with another."""
    return int(np.count_nonzero(np.bincount(pictures)[pictures] > 1))


@dataclass
class _Cluster:
    members: list[int]
    shortest_link: float = math.inf
    longest_link: float = 0.0


def _number_near_copies(signatures: Array, classes: Array) -> Array:
    """Link the nearest pairs first, and keep the largest clusters on the way that look like copies."""
    numbers, class_sizes = np.arange(len(classes)), np.bincount(classes)

    def keep_if_copies(cluster: _Cluster, next_distance: float, is_whole: bool) -> None:
        stands_apart = next_distance > _GAP * max(cluster.longest_link, _LEAST_DISTANCE)
        is_few = is_whole and len(cluster.members) <= _MOST_LOOSE_COPIES
        if cluster.shortest_link < _SURE and (stands_apart or is_few):
            counts = collections.Counter(classes[cluster.members].tolist())
            if all(count <= max(2, class_sizes[number] / 2) for number, count in counts.items()):
                numbers[cluster.members] = cluster.members[0]

    pairs, distances = similar_pairs(signatures, _FARTHEST)
    cluster_of = {image: _Cluster([image]) for image in np.unique(pairs).tolist()}
    for (one, other), distance in zip(pairs, distances, strict=True):
        smaller, larger = sorted((cluster_of[one], cluster_of[other]), key=lambda cluster: len(cluster.members))
        if smaller is not larger:
            keep_if_copies(smaller, distance, is_whole=False)
            keep_if_copies(larger, distance, is_whole=False)
            cluster_of |= dict.fromkeys(smaller.members, larger)
            larger.members += smaller.members
            larger.shortest_link = min(larger.shortest_link, smaller.shortest_link, distance)
            larger.longest_link = distance
    for image, cluster in cluster_of.items():
        if image == cluster.members[0]:
            keep_if_copies(cluster, _FARTHEST, is_whole=True)
    return numbers
