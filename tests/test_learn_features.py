import numpy as np
import pytest
import scipy.optimize
from scipy.special import expit

import cnnpipe
from cnnpipe.core.learning.autoencoder import Network, Objective
from tests.helpers import attributes, chunk_files, load_array, noise, read, refused, run, stripes

METHODS = ["autoencoder", "kmeans", "patches", "random"]
SPLITS = np.repeat(["train", "test"], [60, 30])


def learn(method, maps="images.zarr", **options):
    quick = {"iterations": 300} if method == "autoencoder" else {}
    return cnnpipe.learn_features(maps, method=method, **{"count": 12, "patch": 4, "samples": 3000} | quick | options)


def objective(theta, z, n_features, decay=3e-3, beta=5, rho=0.035):
    """The value and gradient as the tutorial writes them."""
    w1, w2, b1, b2 = np.split(theta, np.cumsum([n_features * z.shape[1]] * 2 + [n_features]))
    w1, w2 = w1.reshape(n_features, -1), w2.reshape(-1, n_features)
    hidden = expit(z @ w1.T + b1)
    errors, mean = hidden @ w2.T + b2 - z, hidden.mean(axis=0)
    divergence = np.sum(rho * np.log(rho / mean) + (1 - rho) * np.log((1 - rho) / (1 - mean)))
    value = 0.5 * np.sum(errors**2) / len(z) + decay / 2 * (np.sum(w1**2) + np.sum(w2**2)) + beta * divergence
    deltas = (errors @ w2 + beta * ((1 - rho) / (1 - mean) - rho / mean)) * hidden * (1 - hidden)
    parts = deltas.T @ z / len(z) + decay * w1, errors.T @ hidden / len(z) + decay * w2, deltas.mean(0), errors.mean(0)
    return value, np.concatenate([part.ravel() for part in parts])


def test_the_gradient_matches_finite_differences():
    rng = np.random.default_rng(0)
    network = Network(*(rng.normal(size=shape) for shape in ((4, 6), 4, (6, 4), 6)))
    patches, target = rng.normal(size=(30, 6)), Objective(3e-3, 5, 0.035)
    for part, slopes in zip(network, target.gradient(network, patches), strict=True):
        for at in np.ndindex(part.shape):
            values = []
            for step in (1e-6, -2e-6, 1e-6):
                part[at] += step
                values.append(target.value(network, patches))
            assert slopes[at] == pytest.approx((values[0] - values[1]) / 2e-6, abs=1e-6)


def test_the_autoencoder_reaches_what_lbfgs_does():
    images = stripes(3000, side=4)[0]
    load_array(images)
    run("learn-features", "--count", 24, "--patch", 4)
    stored = {name: read("features.zarr", name) for name in ("weights", "decoder", "hidden_bias", "decoder_bias")}
    patches = images.reshape(3000, -1) / 255
    patches -= patches.mean(axis=0)
    variances, axes = np.linalg.eigh(patches.T @ patches / len(patches))
    whitening = (axes / np.sqrt(variances + 0.1)) @ axes.T
    np.testing.assert_allclose(read("features.zarr", "whitening"), whitening, atol=1e-4)

    theta = np.concatenate([values.ravel() for values in stored.values()])
    reached = objective(theta, patches @ whitening, 24)[0]
    start = np.random.default_rng(0).uniform(-0.2, 0.2, len(theta))
    best = scipy.optimize.minimize(
        objective, start, (patches @ whitening, 24), "L-BFGS-B", True, options={"maxiter": 400}
    )
    assert reached < 1.002 * best.fun
    assert attributes("features.zarr")["objective"] == pytest.approx(reached, rel=1e-4)


@pytest.mark.parametrize("method", METHODS)
def test_units_do_not_matter(method):
    images, labels = stripes(90)
    results = []
    for values in (images * 1.0, images / 255 / 40, images.astype(np.uint16) * 16, images * [1, 1e-4, 50] + [0, 7, 0]):
        load_array(values, labels=labels, split=SPLITS)
        learn(method, count=32)
        results.append(read(cnnpipe.extract()))
    cnnpipe.train()
    assert cnnpipe.evaluate()["accuracy"] > 0.75  # Chance is a third.
    for other in results[1:]:
        assert np.corrcoef(other.ravel(), results[0].ravel())[0, 1] > 0.99


@pytest.mark.parametrize("method", METHODS)
def test_test_images_teach_nothing(method):
    images, labels = stripes(90)
    load_array(images, labels=labels, split=SPLITS)
    before = chunk_files(learn(method))
    load_array(np.concatenate([images[:60], noise(5, 16, 16, 3) // 9]), labels=labels[:65], split=SPLITS[:65])
    assert chunk_files(learn(method)) == before
    assert chunk_files(learn(method, seed=1)) != before


@pytest.mark.parametrize("method", METHODS)
def test_flat_patches_and_constant_channels(method):
    images = np.zeros((20, 12, 12, 3), np.float32)
    images[..., 1], images[:3, :4, :4, 0] = 5, noise(3, 4, 4)
    load_array(images)
    learn(method)
    assert np.isfinite(read(cnnpipe.extract())).all()
    assert cnnpipe.verify("pooled.zarr")["values"] == 1000


@pytest.mark.parametrize("activation", ["threshold", "abs", "relu"])
def test_contrast_normalized_features_by_hand(activation):
    signals = np.random.default_rng(0).normal(size=(6, 1, 50, 2))
    load_array(signals)
    run("learn-features", "--method", "kmeans", "--patch", "1x9", "--count", 5, "--activation", activation)
    stored = {
        name: read("features.zarr", name)
        for name in ("channel_mean", "channel_scale", "mean_patch", "whitening", "weights")
    }
    patch = ((signals[2, 0, 7:16] - stored["channel_mean"]) / stored["channel_scale"]).ravel()
    patch = (patch - patch.mean()) / np.sqrt(patch.var() + 10 / 255**2)
    z, alpha = (
        stored["weights"] @ stored["whitening"] @ (patch - stored["mean_patch"]),
        attributes("features.zarr")["alpha"],
    )
    expected = {"threshold": np.column_stack([z, -z]).ravel() - alpha, "abs": abs(z), "relu": z}[activation].clip(0)
    np.testing.assert_allclose(read(cnnpipe.convolve(batch=2))[2, 0, 7], expected, atol=1e-5)


def test_kmeans_finds_planted_directions():
    rng = np.random.default_rng(0)
    planted = np.linalg.qr(np.column_stack([np.ones(16), rng.normal(size=(16, 3))]))[0][:, 1:].T
    patches = planted[rng.integers(3, size=3000)] * rng.choice([-1, 1], (3000, 1)) + rng.normal(0, 0.02, (3000, 16))
    load_array(patches.reshape(-1, 4, 4, 1))
    assert np.abs(read(learn("kmeans", count=8, epsilon=10), "weights") @ planted.T).max(axis=0).min() > 0.99


def test_bad_requests():
    load_array(noise(4, 6, 6, 1))
    assert "--patch 6x6" in refused("learn-features")
    assert "does not apply" in run("learn-features", "--alpha", 1, code=2).stderr
    load_array(np.ones((4, 9, 9, 1)))
    assert "nothing to learn" in refused("learn-features")
    load_array(noise(2, 9, 9, 1), labels=[0, 1], split=["test"] * 2)
    assert "only test images" in refused("learn-features")


def test_kmeans_on_batches_comes_within_a_percent_of_scikit_learns_on_all_the_patches():
    from sklearn.cluster import KMeans

    from cnnpipe.core.learning.dictionaries import kmeans, random_directions

    rng = np.random.default_rng(0)
    patches = rng.laplace(size=(8000, 24)).astype(np.float32)
    theirs = KMeans(30, init="random", n_init=1, random_state=0).fit(patches).cluster_centers_
    ours = kmeans(patches, random_directions(30, 24, rng), False, range(20), map)

    def objective(centres):
        return np.mean((patches @ centres.T / np.linalg.norm(centres, axis=1)).max(axis=1) ** 2)

    assert objective(ours) > 0.99 * objective(theirs)
