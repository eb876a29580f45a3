from pathlib import Path

import numpy as np
import pytest
import scipy.io
from scipy.special import expit

import cnnpipe
from tests.helpers import load_array, read, refused, run

RNG = np.random.default_rng(0)
W1, B1, WHITENING, MEAN = RNG.normal(size=(30, 36)), RNG.normal(size=30), RNG.normal(size=(36, 36)), RNG.normal(size=36)


def exercise_variables(order="F", decoder=W1.T):
    theta = np.concatenate([W1.ravel(order), decoder.ravel(order), B1, np.zeros(36)])
    return {"optTheta": theta, "ZCAWhite": WHITENING, "meanPatch": MEAN}


def assert_applies_as_matlab_would(patch_shape):
    patch = np.random.default_rng(1).random(patch_shape)
    convolved = cnnpipe.convolve(load_array(patch[None]), dtype="float64")
    expected = expit(W1 @ WHITENING @ (patch.ravel("F") - MEAN) + B1)
    np.testing.assert_allclose(read(convolved).ravel(), expected, atol=1e-12)


@pytest.mark.parametrize("order", "FC")
def test_the_flattening_order_is_detected(order):
    scipy.io.savemat("features.mat", exercise_variables(order))
    run("load-features", "features.mat")
    assert_applies_as_matlab_would((6, 6, 1))


def test_an_undecided_order_is_asked_for():
    np.savez("features.npz", **exercise_variables("C", decoder=RNG.normal(size=(36, 30))))
    assert "--order" in refused("load-features", "features.npz")
    run("load-features", "features.npz", "--order", "row-major", "--patch", "3x4")
    assert_applies_as_matlab_would((3, 4, 3))


@pytest.mark.parametrize("weights", [W1, W1.T])
def test_weights_and_bias(weights):
    scipy.io.savemat("features.mat", {"W": weights, "b": B1, "ZCAWhite": WHITENING, "meanPatch": MEAN})
    run("load-features", "features.mat", "--patch", "2x9")
    assert_applies_as_matlab_would((2, 9, 2))


@pytest.mark.parametrize(
    ("variables", "cause"),
    [
        ({"optTheta": np.ones(9), "ZCAWhite": WHITENING}, "meanPatch is missing"),
        (exercise_variables() | {"optTheta": np.ones(100)}, "fit no autoencoder"),
        (exercise_variables() | {"ZCAWhite": np.eye(3)}, "ZCAWhite must be 36x36"),
        ({"W": W1 * np.nan, "b": B1}, "NaN"),
        ({"W": W1[:, :35], "b": B1}, "--patch"),
    ],
)
def test_bad_files(variables, cause):
    scipy.io.savemat("features.mat", variables)
    message = refused("load-features", "features.mat")
    assert cause in message
    assert "features.mat" in message


def test_nothing_is_unpickled():
    class Trap:
        def __reduce__(self):
            return Path.touch, (Path("unpickled"),)

    np.savez("features.npz", W=np.array([Trap()]), b=B1)
    assert "pickled" in refused("load-features", "features.npz")
    assert "pickled" in refused("load-images", "features.npz")
