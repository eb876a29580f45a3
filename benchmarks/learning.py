"""`train` and `learn-features` beside scikit-learn and PyTorch."""

import functools
import json
import shutil

import numpy as np
from sklearn.cluster import KMeans

import cnnpipe as api
from benchmarks import inputs
from benchmarks.measuring import Run, best, cnnpipe, in_process, peer, print_row, released
from cnnpipe.core.learning import dictionaries
from cnnpipe.core.learning.patches import Whitening, sample_patches
from cnnpipe.running.threads import standing_threads
from cnnpipe.store.maps import MapsArtifact

DECAY = 1e-4
ADAM_RATE = 0.06


def _training():
    return api.info("model.zarr")["training"]


def _linear_rows(name, n_runs):
    plain = "--decay", DECAY, "--no-standardize", "--no-intercept"
    ours = best(n_runs, lambda: cnnpipe("train", *plain, output="model.zarr"))
    seconds, solver, tolerance = json.loads(peer("linear", "tune", DECAY, _training()["objective"]).output)
    theirs = best(n_runs, lambda: peer("linear", "fit", DECAY, solver, tolerance))
    print_row(f"one softmax fit, {name}", ours, f"scikit-learn `{solver}`", theirs)
    fitting = best(n_runs, lambda: in_process(lambda: api.train(decay=DECAY, standardize=False, intercept=False)))
    print_row("  through the Python API, reading and writing included", fitting, "its `fit` alone", Run(seconds))

    for loss in ("softmax", "ridge"):
        _validation_rows(name, loss, n_runs)


def _validation_rows(name, loss, n_runs, tolerances=(1e-3,)):
    ours = best(n_runs, lambda: cnnpipe("train", "--loss", loss, output="model.zarr"))
    decays = json.dumps([trial["decay"] for trial in _training()["cross_validation"]])
    for tolerance in tolerances:
        arguments = "linear", "validate", loss, decays, _training()["folds"], tolerance
        validate = functools.partial(peer, *arguments, most_seconds=max(60, 5 * ours.seconds))
        peer_name = "`RidgeClassifierCV`" if loss == "ridge" else f"`LogisticRegressionCV`, tol={tolerance:g}"
        print_row(f"cross-validated {loss}, {name}", ours, peer_name, best(n_runs, validate))


def train():
    inputs.exercise()
    api.extract()
    _linear_rows("2,000×3,600", 2)


def train_large():
    inputs.many_rows()
    _linear_rows("50,000×3,200", 1)


def train_classes(shapes=((5000, 2, 256), (8000, 3, 64))):
    """Numbers of two and three digits. At 1e-3, scikit-learn stops far from the minimum; 1e-4 is its default."""
    inputs.many_rows()
    digits = MapsArtifact("pooled.zarr")
    values, labels, rng = digits["data"].reshape(len(digits), -1), digits["label"], np.random.default_rng(0)
    by_digit = [np.flatnonzero(labels == str(digit)) for digit in range(10)]
    for n_rows, n_digits, n_values in shapes:
        numbers, columns = np.arange(n_rows) % 10**n_digits, rng.permutation(values.shape[1])[:n_values]
        places = [[rng.choice(by_digit[digit]) for digit in numbers // 10**place % 10] for place in range(n_digits)]
        rows = np.hstack([values[np.ix_(drawn, columns)] for drawn in places])
        shutil.rmtree("pooled.zarr")
        inputs.load(rows[:, None, None], numbers, "pooled.zarr")
        _validation_rows(f"{n_rows:,}×{rows.shape[1]:,}, {10**n_digits:,} classes", "softmax", 1, (1e-3, 1e-4))


def train_huge(n_filters=928, memory="16G"):
    """Beside one fit by the first release, at the decay chosen. That release makes the maps, so that both read them."""
    inputs.clear()
    images, labels = inputs.many_images()
    np.savez("digits.npz", images=images, labels=labels)
    released("load-images", "digits.npz")
    released("learn-features", "--method", "kmeans", "--patch", 6, "--count", n_filters)
    released("extract", "--grid", 4, "--power", 0.5)
    ridge = "train", "--loss", "ridge", "--memory", memory
    ours = cnnpipe(*ridge, output="model.zarr")
    decay = api.info("model.zarr")["parameters"]["decay"]
    theirs = released(*ridge, "--decay", decay, output="fixed.zarr", most_seconds=2.5 * ours.seconds)
    print_row(f"cross-validated ridge, {len(images):,}×{32 * n_filters:,}", ours, "one fit by cnnpipe 0.1.0", theirs)


def _patches():
    """The very patches that `learn-features` draws with its default seed."""
    inputs.exercise()
    images = MapsArtifact("images.zarr")
    chosen = np.flatnonzero(images["split"] != "test")
    return sample_patches(images.data, chosen, (8, 8), 100_000, np.random.default_rng(0))


def kmeans():
    """Twenty steps of each. The objective is the patches' mean squared projection on their nearest centres."""
    patches = _patches() / np.float32(255)
    patches -= patches.mean(axis=1, keepdims=True)
    patches /= np.sqrt(patches.var(axis=1, keepdims=True) + 10 / 255**2)
    patches = Whitening.measure(patches, 0.1).components(patches)
    start = dictionaries.random_directions(400, patches.shape[1], np.random.default_rng(0))

    def objective(centres):
        return np.mean((patches @ (centres / np.linalg.norm(centres, axis=1, keepdims=True)).T).max(axis=1) ** 2)

    model = KMeans(400, init="random", n_init=1, max_iter=20, random_state=0, copy_x=False)
    theirs = best(2, lambda: in_process(lambda: model.fit(patches)))
    with standing_threads(None) as parallel_map:
        cluster = functools.partial(dictionaries.kmeans, patches, start, False, range(20), parallel_map)
        ours, reached = best(2, lambda: in_process(cluster)), objective(cluster())
    peer_name = f"scikit-learn `KMeans`, to {objective(model.cluster_centers_):.2f}"
    print_row(f"k-means, 100,000×192, to a mean squared projection of {reached:.2f}", ours, peer_name, theirs)


def autoencoder():
    np.save("patches.npy", _patches())
    ours = best(2, lambda: cnnpipe("learn-features", output="learned.zarr"))
    objective = api.info("learned.zarr")["objective"]
    # The batch and the rate are the best of a search. The steps are the fewest that reach the same objective.
    runs = (peer("autoencoder", "adam", n_steps, 2048, ADAM_RATE) for n_steps in range(700, 3000, 100))
    adam = next(run for run in runs if float(run.output) <= objective)
    for name, theirs in (("Adam", adam), ("L-BFGS, 400 iterations", peer("autoencoder", "lbfgs", 400))):
        peer_name = f"PyTorch {name}, to {float(theirs.output):.4f}"
        print_row(f"the autoencoder, to an objective of {objective:.4f}", ours, peer_name, theirs)
