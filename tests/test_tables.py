"""Manifests and label tables, as spreadsheets save them."""

from pathlib import Path

import pytest

import cnnpipe
from tests.helpers import attributes, column, noise, read, refused, run, save_class_folders, save_picture

CLEAN = "path,label,split,group\nimg/a.png,café,train,g1\nimg/b.png,dog,test,g2\nimg/c.png,,train,\n"


@pytest.fixture(autouse=True)
def pictures(in_empty_folder):
    for seed, name in enumerate("abc"):
        save_picture(f"set/img/{name}.png", noise(4, 4, 3, seed=seed))


def as_r_writes(delimiter):
    """write.table leaves the column of row names out of the header."""
    header, *rows = (line.split(",") for line in CLEAN.splitlines())
    rows = [header, *([str(number), *cells] for number, cells in enumerate(rows, 1))]
    return "".join(delimiter.join(f'"{cell}"' if cell else "NA" for cell in cells) + "\n" for cells in rows)


def with_notes(delimiter, *notes):
    lines = zip(CLEAN.replace(",", delimiter).splitlines(), ["note", *notes], strict=True)
    return "".join(f"{line}{delimiter}{note}\n" for line, note in lines)


def load(text, encoding="utf-8", **options):
    Path("set/table.csv").write_bytes(text.encode(encoding))
    return cnnpipe.load_images("set/table.csv", **options)


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        (CLEAN, "utf-8"),
        (CLEAN.replace("\n", "\r\n"), "utf-8-sig"),
        (CLEAN.replace(",", "\t"), "utf-16"),
        ("sep=;\n" + CLEAN.replace(",", ";").replace("\n", "\r"), "utf-8"),
        ("Photos, 2026,,\n,,,\n" + CLEAN.replace("\n", ",,\n\n") + ",,,\n", "utf-8"),
        (CLEAN.replace("path,label", ' Path , "LABEL"').replace("train", " Train ").replace("/", "\\"), "utf-8"),
        (CLEAN.replace("png,,", "png,NA,").replace("test", "val"), "utf-8"),
        (CLEAN.replace("label", "Class").replace("img/a.png", "IMG/A").replace("b.png", "B.PNG"), "utf-8"),
        (CLEAN.replace("img/", "").replace(".png", ""), "utf-8"),
        (CLEAN.replace("img/", "C:\\Users\\me\\My photos\\"), "utf-8"),
        (CLEAN.replace("img/", "data/set/img/"), "utf-8"),
        (as_r_writes(" "), "utf-8"),
        (as_r_writes(","), "utf-8"),
        ('"",' + as_r_writes(","), "utf-8"),
        (as_r_writes("\t").replace('"', ""), "utf-8"),
        (with_notes("\t", '"5 inch', "", '6 inch"'), "utf-8"),
        (with_notes("\t", '"', '"', "x"), "utf-8"),
        (with_notes("\t", "x", "y", '"z'), "utf-8"),
        (with_notes(",", '"one,\ntwo, three, four, five, six"', '5" nail', ""), "utf-8"),
    ],
)
def test_a_manifest_in_any_dress(text, encoding):
    images = load(text, encoding)
    assert column(images, "id") == [f"set/img/{name}.png" for name in "abc"]
    assert column(images, "label") == ["café", "dog", ""]
    assert column(images, "split") == ["train", "test", "unlabeled"]
    assert column(images, "group") == ["g1", "g2", "set/img/c.png"]


def test_names_as_other_systems_and_spreadsheets_spell_them():
    files = ["set/img/cafe\u0301.png", "set/img/007.JPEG", "set/img/12.png", "set/img/A.png"]
    for file in files:
        save_picture(file, noise(4, 4, 3))
    assert column(load("path\nimg/caf\xe9.png\nimg/7.jpg\nimg/12.0\nimg/A\n"), "id") == files


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("path\nimg/a.png\nb.png\n", "set/b.png cannot be read"),
        ("path\nother/a.png\n", "set/other/a.png cannot be read"),
        ("path\nimg/a.jpg\n", "set/img/a.jpg cannot be read"),
        ("path\nimg/c\n", "could be set/img/c.jpg or set/img/c.png"),
        ("path\nimg/a\nimg/../img/a.png\n", "lines 2 and 3"),
        ('path,label\nimg/a.png,"5 inch\nimg/b.png,6"\n', "line 2: a quotation mark is never closed"),
        ('path,note\nimg/a.png,"5 inch\nimg/b.png,"6 inch\n', "line 2: a quotation mark is never closed"),
        ("path,label\nimg/a.png,#REF!\n", "line 2: the label is #REF!"),
        ("path,target\n1,2,5\n2,3,5\n", "line 2 has more cells"),
    ],
)
def test_no_row_takes_another_file_or_swallows_another_row(text, cause):
    save_picture("set/img/c.jpg", noise(4, 4, 3))
    with pytest.raises(cnnpipe.CnnpipeError, match=cause):
        load(text)


@pytest.mark.parametrize(
    "cells",
    [
        ("1,234.5", "12,000", "-2"),
        ("1.234,5", "12.000", "−2,0"),
        ("1\xa0234,5", "12\u202f000", "-2"),
        ("1'234.5", "1.2E+04", "-\uff12"),
    ],
)
def test_numbers_as_spreadsheets_show_them(cells):
    rows = [f"img/{name}.png\t{cell}\n" for name, cell in zip("abc", cells, strict=True)]
    assert column(load("".join(["path\ttarget\n", *rows])), "target") == [1234.5, 12000, -2]


@pytest.mark.parametrize(
    ("cells", "labels"),
    [
        (("1.0", "1.000000000000000000e+00", "\uff11"), ["1", "1", "1"]),
        (("1E3", "1.5", "01"), ["1E3", "1.5", "01"]),
        (("na", "None", "n/a"), ["na", "None", ""]),
        (("-1", "cat", "dog"), ["", "cat", "dog"]),
    ],
)
def test_labels_as_programs_write_them(cells, labels):
    rows = [f"img/{name}.png,{cell}\n" for name, cell in zip("abc", cells, strict=True)]
    assert column(load("".join(["path,label\n", *rows])), "label") == labels


def test_one_hot_columns_as_roboflow_writes_them():
    assert column(load("path, Cat, Dog\nimg/a.png, 0, 1\nimg/b.png, 1.0, 0.0\n"), "label") == ["Dog", "Cat"]
    assert column(load("path,blurred,dark\nimg/a.png,0,1\nimg/b.png,1,1\n"), "label") == ["", ""]


def test_other_column_names_and_decimal_commas():
    images = load("file;t/ha\nimg/a.png;1,5\nimg/b.png;-2\n", path_column="File", target_column="t/ha")
    assert column(images, "target") == [1.5, -2]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("file,label\nimg/a.png,x\n", "--path-column"),
        ("path,label\nimg/z.png,x\n", "z.png"),
        ("path,label\nimg/a.png,x,y\n", "line 2 has more cells"),
        ("path,label\nimg/a.png,x\nimg/a.png,y\n", "lines 2 and 3"),
        ("path,label\nimg/a.png,Cat\nimg/b.png,cat\n", "letter case"),
        ('path,target\nimg/a.png,"1,234"\n', "line 2: the target '1,234'"),
        ('path,label\nimg/a.png,"5 inch\nimg/b.png,x\nimg/c.png,y\n', "never closed"),
        ("path,split\nimg/a.png,dev\n", "'dev' is unknown"),
        ("path,label,target\nimg/a.png,x,1\n", "--target-column"),
        ("path,label\nimg/a.png,caf\xe9\n", "CSV UTF-8"),
    ],
)
def test_an_ambiguous_manifest_names_the_cause(text, cause):
    Path("set/table.csv").write_bytes(text.encode("cp1252"))
    assert cause in refused("load-images", "set/table.csv")


def test_corrected_labels_need_no_new_extraction(pipeline):
    ids, labels = column("pooled.zarr", "id"), column("pooled.zarr", "label")
    rows = [f"{name};{label.upper()}s\n" for name, label in zip(ids, labels, strict=True)]
    Path("labels.csv").write_text("".join(["ID;Label\n", *reversed(rows)]))
    expected = cnnpipe.evaluate()["confusion"]
    run("train", "--labels", "labels.csv")
    report = cnnpipe.evaluate()
    assert report["classes"] == ["ANTs", "BEEs", "COWs"]
    assert report["confusion"] == expected
    Path("labels.csv").write_text("id,label\nunknown.png,x\n")
    assert "no row of labels.csv matches" in refused("evaluate", "--labels", "labels.csv")


def test_a_label_table_says_what_it_changes(pipeline):
    assert "No such file" in refused("train", "--labels", "fixes.csv")
    Path("fixes.csv").write_text("id,label,group\ntrain.npz:0,bea,g\ntest.npz:0,ant,g\n")
    message = run("train", "--labels", "fixes.csv").stderr
    assert "changes 1 labels, and adds the classes bea" in message
    assert "such as 'g', have both training and test images" in message
    assert "has changed" not in run("evaluate").stderr
    Path("fixes.csv").write_text("id,label\ntrain.npz:0,bee\n")
    assert "fixes.csv has changed since model.zarr was trained" in run("evaluate").stderr


def test_labels_reach_unlabeled_images_and_mirrors():
    save_class_folders("more", noise(4, 4, 4, 3), "xxyy")
    cnnpipe.load_images(train="more", unlabeled="set/img", flip=True)
    Path("labels.csv").write_text("path,label\na.png,z\nx/0.png,\n")
    cnnpipe.train("images.zarr", labels="labels.csv")
    assert read("model.zarr", "classes").tolist() == ["x", "y", "z"]
    assert attributes("model.zarr")["training"]["images"] == 7


@pytest.mark.parametrize(
    ("header", "key"),
    [
        ("id,label", "{}"),
        ("image_id,class", "{}.0"),
        ("id,filename,label", "9,00{}.JPEG"),
        ("path,label", "C:\\Users\\me\\train\\00{}.jpg"),
        ("path,label", "/Volumes/disk/old name/00{}.jpg"),
    ],
)
def test_a_label_table_finds_the_images_that_its_writer_meant(header, key):
    for number in range(4):
        save_picture(f"k/train/00{number}.jpg", noise(4, 4, 3, seed=number))
        save_picture(f"k/test/00{number}.jpg", noise(4, 4, 3, seed=4 + number))
    rows = [f"{key.format(number)},{label}\n" for number, label in enumerate(["a", "b", "-1", "a"])]
    Path("trainLabels.csv").write_text("".join([f"{header}\n", *rows]))
    images = cnnpipe.load_images("k", labels="trainLabels.csv", threads=1)
    assert column(images, "label") == ["a", "b", "", "a", "", "", "", ""]


def test_a_label_table_for_another_split_matches_nothing():
    save_picture("train/1.jpg", noise(4, 4, 3))
    for key in ("test/1.jpg", "/home/me/test/1.jpg"):
        Path("labels.csv").write_text(f"path,breed\n{key},a\n")
        with pytest.raises(cnnpipe.CnnpipeError, match=r"no row of labels\.csv matches"):
            cnnpipe.load_images("train", labels="labels.csv", label_column="breed")


def test_a_table_sets_the_splits_at_loading_and_a_blank_label_trains_nothing():
    save_class_folders("photos", noise(4, 8, 8, 3), "aabb")
    for name in ("4", "5"):
        save_picture(f"photos/{name}.png", noise(8, 8, 3, seed=int(name)))
    Path("labels.csv").write_text("id,label,split\n1,a,test\n2,b,train\n4,,train\n5,b,\n")
    cnnpipe.load_images("photos", labels="labels.csv")
    splits = dict(zip(column("images.zarr", "id"), column("images.zarr", "split"), strict=True))
    by_number = [splits[name] for name in sorted(splits, key=lambda name: Path(name).stem)]
    assert by_number == ["train", "test", "train", "train", "unlabeled", "train"]


def test_a_no_break_space_makes_no_second_class():
    with pytest.raises(cnnpipe.CnnpipeError, match=r"'big cat' and 'big\\xa0cat' differ only"):
        cnnpipe.load_images(noise(2, 4, 4, 3), labels=["big cat", "big\xa0cat"])
