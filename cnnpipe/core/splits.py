"""Stratified, seeded splits that keep each group of images on one side."""

from collections.abc import Iterable, Iterator

import numpy as np

from cnnpipe.core.regions import Array


def number_in_order(names: Iterable[object]) -> Array:
    """0, 1, … by first appearance, so that what things are called does not matter."""
    numbers: dict[object, int] = {}
    return np.array([numbers.setdefault(name, len(numbers)) for name in names], np.intp)


def merge_groups(first: Array, second: Array) -> Array:
    """The finest grouping that keeps together whatever either numbering does."""
    # A union-find. Importing SciPy's would take a quarter of a small `train`.
    parents = list(range(first.max() + 1))

    def root(group: int) -> int:
        while parents[group] != group:
            parents[group] = parents[parents[group]]
            group = parents[group]
        return group

    met: dict[int, int] = {}
    for group, other in zip(first.tolist(), second.tolist(), strict=True):
        parents[root(group)] = root(met.setdefault(other, group))
    return number_in_order(map(root, first.tolist()))


def _strata(classes: Array, groups: Array, seed: int) -> Iterator[Array]:
    """The shuffled groups of each class. A mixed group counts under its rarest class."""
    rarity = np.argsort(np.argsort(np.bincount(classes), kind="stable"))
    stratum = np.full(groups.max() + 1, len(rarity))
    np.minimum.at(stratum, groups, rarity[classes])
    shuffled = np.random.default_rng(seed).permutation(len(stratum))
    ordered = shuffled[np.argsort(stratum[shuffled], kind="stable")]
    return iter(np.split(ordered, np.flatnonzero(np.diff(stratum[ordered])) + 1))


def assign_folds(classes: Array, groups: Array, n_folds: int, seed: int) -> Array:
    """Each image's fold. There are fewer folds only if there are fewer groups."""
    dealt = np.concatenate(list(_strata(classes, groups, seed)))
    folds: Array = (np.argsort(dealt) % n_folds)[groups]
    return folds


def hold_out(classes: Array, groups: Array, fraction: float, seed: int) -> Array:
    """Which images to test on. A class with two groups or more ends up on both sides."""
    sizes = np.bincount(groups)
    is_held = np.zeros(len(sizes), bool)
    for members in _strata(classes, groups, seed):
        if len(members) > 1:
            held_so_far = np.cumsum(sizes[members])
            n_held = 1 + np.abs(held_so_far[:-1] - fraction * held_so_far[-1]).argmin()
            is_held[members[:n_held]] = True
    held: Array = is_held[groups]
    return held


def draw_sample(classes: Array, targets: Array, count: int, seed: int) -> Array:
    """Which images to keep. Classes keep their shares and each gets one first; any targets keep their spread."""
    rng = np.random.default_rng(seed)
    shuffled = rng.permutation(len(classes))
    if count >= len(classes):
        return shuffled
    if not np.isnan(targets).all():
        by_target = shuffled[np.argsort(targets[shuffled], kind="stable")]
        return by_target[((np.arange(count) + rng.random()) * len(classes) / count).astype(np.intp)]

    by_class = shuffled[np.argsort(classes[shuffled], kind="stable")]
    sizes = np.bincount(classes)
    ranks = np.concatenate([np.arange(size) for size in sizes])
    # An image's turn comes when the sample has reached its place in its class.
    turns = (ranks + 0.5) / sizes[classes[by_class]] - (ranks == 0)
    return by_class[np.argsort(turns, kind="stable")[:count]]
