"""`train` and `learn-features` beside scikit-learn and PyTorch."""

import functools
import json

import numpy as np
from sklearn.cluster import KMeans

import cnnpipe as api
from benchmarks import inputs
from benchmarks.measuring import Run, best, cnnpipe, in_process, peer, print_row
from cnnpipe.core.learning import dictionaries
from cnnpipe.core.learning.patches import sample_patches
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

    for loss, peer_name in (("softmax", "`LogisticRegressionCV`"), ("ridge", "`RidgeClassifierCV`")):
        ours = best(n_runs, lambda loss=loss: cnnpipe("train", "--loss", loss, output="model.zarr"))
        decays = json.dumps([trial["decay"] for trial in _training()["cross_validation"]])
        validate = functools.partial(peer, "linear", "validate", loss, decays, most_seconds=max(60, 5 * ours.seconds))
        print_row(f"cross-validated {loss}, {name}", ours, peer_name, best(n_runs, validate))


def train():
    inputs.exercise()
    api.extract()
    _linear_rows("2,000×3,600", 2)


def train_large():
    inputs.many_rows()
    _linear_rows("50,000×3,200", 1)


def _patches():
    """The very patches that `learn-features` draws with its default seed."""
    inputs.exercise()
    images = MapsArtifact("images.zarr")
    chosen = np.flatnonzero(images["split"] != "test")
    return sample_patches(images.data, chosen, (8, 8), 100_000, np.random.default_rng(0))


def kmeans():
    patches = (_patches() / np.float32(255)).astype(np.float32)
    patches -= patches.mean(axis=0)
    centres = dictionaries.sampled_patches(patches, 400, np.random.default_rng(0))
    with standing_threads(None) as parallel_map:
        ours = best(10, lambda: in_process(lambda: dictionaries.kmeans_step(patches, centres, True, parallel_map)))

    def fitting(n):
        model = KMeans(400, init=patches[:400], n_init=1, max_iter=n, tol=0, copy_x=False)
        return best(2, lambda: in_process(lambda: model.fit(patches))).seconds

    print_row("one k-means iteration, 100,000×192", ours, "scikit-learn `KMeans`", Run((fitting(21) - fitting(1)) / 20))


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
