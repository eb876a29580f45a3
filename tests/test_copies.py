"""Copies and near copies never flatter a score, and pictures that only look alike are left apart."""

import logging
import shutil

import numpy as np
import pytest
from PIL import Image

import cnnpipe
from cnnpipe.core.copies.clusters import count_copies, number_pictures
from cnnpipe.core.copies.signatures import LENGTH, signatures_of
from tests.helpers import DATA, attributes, chunk_files, column, load_array, needs_data, noise, read, run, save_picture


def pictures(count, seed=0):
    """Smooth and unrelated."""
    small = noise(count, 8, 8, 3, seed=seed)
    return np.array([Image.fromarray(image).resize((24, 24), Image.BICUBIC) for image in small])


def altered(images):
    return (0.7 * images + np.random.default_rng(0).uniform(0, 20, images.shape)).astype(np.uint8)


def numbered(images, labels=None):
    signatures = signatures_of(images) if images.ndim == 4 else images
    return number_pictures(1 + np.arange(len(images)), signatures, np.zeros(len(images)) if labels is None else labels)


def validated(**options):
    return attributes(cnnpipe.train("images.zarr", **options))["training"]["cross_validated_score"]


@pytest.mark.parametrize("loss", ["softmax", "ridge"])
@pytest.mark.parametrize("copy", [np.copy, altered])
def test_copies_share_a_fold(copy, loss, caplog):
    """The labels are arbitrary, so only a copy could give one away."""
    caplog.set_level(logging.INFO, "cnnpipe")
    load_array(np.concatenate([pictures(60), copy(pictures(60))]))
    assert validated(loss=loss) < 0.7
    assert "120 images, such as array.npz" in caplog.text


def test_identical_images_share_a_fold_where_there_are_no_signatures():
    load_array(np.tile(noise(60, 5, 5, 12), (2, 1, 1, 1)))
    assert not read("images.zarr", "signature").any()
    assert validated(loss="ridge") < 0.7


def test_copies_in_any_encoding_stay_on_one_side_of_a_holdout():
    for number, image in enumerate(pictures(20)):
        name = f"photos/c{number % 2}/{number}"
        save_picture(f"{name}-a.png", image)
        save_picture(f"{name}-b.jpg", Image.fromarray(altered(image)).resize((50, 50)), quality=70)
        save_picture(f"{name}-c.png", Image.fromarray(image[:, ::-1]).convert("L"))
        save_picture(f"{name}-d.bmp", np.rot90(image))
    message = run("load-images", "photos", "--size", 24, "--holdout", 0.3, "--flip").stderr
    assert "80 images, such as" in message
    names = [name.rsplit("-", 1)[0] for name in column("images.zarr", "id")]
    assert len(set(zip(names, column("images.zarr", "split"), strict=True))) == 20
    assert column("images.zarr", "split").count("test") == 24


def test_the_report_gives_the_score_without_near_copies():
    training, labels = pictures(40), np.arange(80) % 2
    tested = np.concatenate([altered(training[:10]), pictures(30, seed=1)])
    load_array(np.concatenate([training, tested]), labels=labels, split=np.repeat(["train", "test"], 40))
    cnnpipe.train("images.zarr", decay=0.01)
    printed = run("evaluate").stdout
    is_right = read("evaluation.zarr", "prediction") == read("evaluation.zarr", "label")
    assert is_right[:10].all()
    assert column("evaluation.zarr", "near_copy") == [True] * 10 + [False] * 30
    assert f"10 of training images; without them, the accuracy is {is_right[10:].mean():.2%}" in printed
    report = cnnpipe.evaluate(data=tested, labels=labels[40:])
    assert (report["near_copies"], report["accuracy_without_near_copies"]) == (10, is_right[10:].mean())
    shutil.rmtree("images.zarr")
    assert cnnpipe.evaluate(data=tested, labels=labels[40:])["near_copies"] is None


def test_a_test_image_links_no_training_images():
    images, splits = pictures(41), ["train"] * 40 + ["test"]
    images[1] = 0.6 * images[0] + 0.4 * images[1]
    weights = []
    for tested in (images[40].copy(), images[0] // 2 + images[1] // 2):
        images[40] = tested
        load_array(images, labels=np.arange(41) % 2, split=splits)
        weights.append(chunk_files(cnnpipe.train("images.zarr")))
    assert numbered(images)[1] == 0 != numbered(images[:40])[1]
    assert weights[0] == weights[1]


def test_a_crowd_of_lookalikes_is_no_copy_and_hides_none():
    """As under a fixed camera: every image is much the same, and two were saved twice."""
    rng, template = np.random.default_rng(0), pictures(1)
    crowd = template + rng.normal(0, 20, (300, 24, 24, 3))
    found = numbered(np.concatenate([crowd, 0.5 * crowd[:2]]))
    assert found.tolist() == [*range(300), 0, 1]
    two_kinds = np.repeat(pictures(2), 8, axis=0) + rng.normal(0, 5, (16, 24, 24, 3))
    assert count_copies(numbered(two_kinds, np.repeat([0, 1], 8))) == 0


def test_many_frames_of_one_picture_are_one_picture():
    frames = pictures(1, seed=1) + np.random.default_rng(0).normal(0, 3, (150, 24, 24, 3))
    assert numbered(np.concatenate([pictures(200), frames])).tolist() == [*range(200), *[200] * 150]


def test_copies_are_found_among_more_images_than_are_compared():
    rng = np.random.default_rng(0)
    signatures = rng.normal(0, 25, (20_000, LENGTH))
    signatures[-500:] = signatures[:500] + rng.normal(0, 3, (500, LENGTH))
    assert numbered(signatures.astype(np.int8)).tolist() == [*range(19_500), *range(500)]


@needs_data
def test_real_photographs_of_one_part_are_joined_and_real_tiles_are_not():
    def joined(source):
        cnnpipe.load_images(DATA / source, size=64)
        found = numbered(read("images.zarr", "signature"), read("images.zarr", "label"))
        return count_copies(found) / len(found), np.bincount(found).max()

    assert joined("few-labels/eurosat/train") == joined("few-labels/histology/train") == (0, 1)
    share, largest = joined("magnetic-tile")
    assert share > 0.85
    assert largest <= 18
