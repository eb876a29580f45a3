"""The public functions, their docstrings, and the scikit-learn estimator."""

import doctest
import inspect
import os
import pickle
import re

import numpy as np
import pytest
from sklearn.base import clone
from sklearn.linear_model import RidgeClassifier
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import check_estimator

import cnnpipe
from cnnpipe.estimators import PatchFeatures
from tests.helpers import names, read, stripes

FUNCTIONS = [getattr(cnnpipe, name) for name in cnnpipe.__all__ if name.islower()]
IMAGES, LABELS = stripes(30)


@pytest.mark.parametrize("function", [*FUNCTIONS, PatchFeatures], ids=lambda function: function.__name__)
def test_a_docstring_gives_each_parameter_the_result_and_an_example(function):
    text = inspect.getdoc(function)
    headings = re.findall(r"^(\w[\w, ]*?)(?: : .*)?$", text[text.index("Parameters") :], re.MULTILINE)
    assert set(inspect.signature(function).parameters) <= set(", ".join(headings).split(", "))
    assert {"Attributes" if inspect.isclass(function) else "Returns", "Examples"} <= set(headings)
    assert doctest.DocTestParser().get_examples(text)


@pytest.mark.parametrize("name", ["load_images", "extract", "train", "evaluate", "predict", "info", "verify"])
def test_docstring_examples_run(pipeline, name):
    example = doctest.DocTestParser().get_doctest(
        getattr(cnnpipe, name).__doc__, {"cnnpipe": cnnpipe, "np": np}, name, "", 0
    )
    assert doctest.DocTestRunner().run(example).failed == 0


@pytest.mark.parametrize("function", FUNCTIONS, ids=lambda function: function.__name__)
def test_any_wrong_argument_is_a_cnnpipe_error(function):
    parameters = inspect.signature(function).parameters
    needed = {name: "a" for name, parameter in parameters.items() if parameter.default is parameter.empty}
    for name in parameters:
        for wrong in (object(), b"bytes", [None], 2j):
            with pytest.raises(cnnpipe.CnnpipeError, match=name.replace("_", "-")):
                function(**needed | {name: wrong})


@pytest.mark.parametrize(
    "arguments",
    [
        {"source": np.array([["a", "b"]] * 4, object).reshape(2, 2, 2), "layout": "nhw"},
        {"source": np.zeros((0, 8, 8, 3))},
        {"source": np.zeros(5)},
        {"source": np.zeros((2, 2, 2, 2, 2))},
        {"source": [np.zeros(3)]},
        {"source": []},
        {"source": IMAGES * 1j},
        {"source": IMAGES, "labels": LABELS[1:]},
        {"source": "photos", "labels": LABELS},
        {"train": IMAGES, "test": IMAGES, "labels": LABELS},
        {"train": IMAGES, "labels": {"test": LABELS}},
    ],
)
def test_arrays_that_are_no_images(arguments):
    with pytest.raises(cnnpipe.CnnpipeError):
        cnnpipe.load_images(**arguments)
    assert names() == []


@pytest.mark.parametrize(
    ("learning", "pooling"),
    [
        ({"method": "kmeans", "count": 12, "patch": (3, 4)}, {"grid": 2, "power": 0.5, "symmetry": "mirror"}),
        ({"method": "autoencoder", "count": 5, "iterations": 10}, {"pool_size": 3, "op": "max", "padding": "same"}),
    ],
)
def test_the_estimator_gives_the_stages_values(learning, pooling):
    estimator = pickle.loads(
        pickle.dumps(clone(PatchFeatures(**learning, **pooling, samples=2000, seed=3)).fit(IMAGES))
    )
    values = estimator.transform(IMAGES)
    assert names() == []
    cnnpipe.learn_features(cnnpipe.load_images(IMAGES), **learning, samples=2000, seed=3)
    np.testing.assert_array_equal(values, read(cnnpipe.extract(**pooling)).reshape(30, -1))
    assert len(estimator.get_feature_names_out()) == values.shape[1]


def test_the_estimator_has_the_stages_defaults():
    stages = cnnpipe.load_images, cnnpipe.learn_features, cnnpipe.extract
    defaults = {name: given.default for stage in stages for name, given in inspect.signature(stage).parameters.items()}
    assert PatchFeatures().get_params().items() <= defaults.items()


def test_the_estimator_takes_no_axis_for_another():
    estimator = PatchFeatures(method="patches", count=3, patch=3, samples=200, grid=1)
    channels_first = clone(estimator).fit_transform(IMAGES.transpose(0, 3, 1, 2))
    np.testing.assert_array_equal(channels_first, estimator.fit_transform(IMAGES))
    square = IMAGES[:, :8, :8]
    with pytest.raises(ValueError, match="must be 8x8x3, as in fit, and these are 8x3"):
        estimator.fit(square).transform(square[0])


def test_the_estimator_in_a_parallel_grid_search():
    model = make_pipeline(PatchFeatures(method="kmeans", patch=4, grid=1, samples=2000), RidgeClassifier())
    search = GridSearchCV(model, {"patchfeatures__count": [1, 16]}, cv=2, n_jobs=2).fit(IMAGES[..., 0], LABELS)
    assert search.best_params_ == {"patchfeatures__count": 16}
    assert search.score(stripes(30, seed=1)[0][..., 0], LABELS) > 0.9
    assert os.listdir() == []  # noqa: PTH208


@pytest.mark.filterwarnings("ignore:Skipping check")
def test_scikit_learns_own_checks():
    """Their two-axis inputs are one-row signals."""
    results = check_estimator(PatchFeatures(method="random", count=3, patch=1, normalize=False, any_range=True))
    assert sum(result["status"] == "passed" for result in results) > 30


def test_the_estimators_errors_name_its_parameters():
    with pytest.raises(ValueError, match="`pool_stride` moves"):
        PatchFeatures(pool_stride=2).fit(IMAGES)
