"""How people write labels, splits and "unknown", in cells and in the names of files and folders."""

import decimal
import re
import unicodedata
from collections.abc import Collection
from typing import NamedTuple

from cnnpipe.errors import CnnpipeError

SPLIT_NAMES = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("test", "testing"), "test"),
    **dict.fromkeys(("val", "valid", "validation"), "val"),
    **dict.fromkeys(("unlabeled", "unlabelled"), "unlabeled"),
}
_SPLITS_IN_NAMES = {
    **SPLIT_NAMES,
    **dict.fromkeys(("eval", "evaluation", "holdout"), "test"),
    **dict.fromkeys(("dev", "validate"), "val"),
    **dict.fromkeys(("pred", "predict", "prediction", "inference"), "unlabeled"),
}
_FILLERS = r"sets?|data|dataset|splits?|images?|imgs?|jpe?gs?|pngs?|pics|pictures|photos|files|folder|dir|single"
# Lower-case "na" and capitalized "Nan" are words.
_UNKNOWN = {"", "NA", "N/A", "n/a", "N/a", "#N/A", "<NA>", "NaN", "nan", "NAN", "null", "NULL", "Null"}
_WRITTEN_AS_FLOAT = re.compile(r"-?([1-9]\d{0,99}|0)(\.0+|(\.\d+)?[eE][+-]\d\d)")
_FULL_WIDTH_NUMBER = re.compile("[\uff10-\uff19]{1,99}")


class Name(NamedTuple):
    """What a file's or folder's name says: seg_train_images is the split "train" and the words ("seg",)."""

    split: str
    words: tuple[str, ...]


def parse_name(name: str) -> Name:
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).casefold()
    spaced = re.sub(rf"(?<=[a-z])({_FILLERS})(?![a-z])", r" \1", spaced)
    words = [word for word in re.findall(r"[^\W\d_]+", spaced) if not re.fullmatch(_FILLERS, word)]
    splits = {_SPLITS_IN_NAMES[word] for word in words if word in _SPLITS_IN_NAMES}
    if len(splits) != 1:
        return Name("", tuple(words))
    return Name(splits.pop(), tuple(word for word in words if word not in _SPLITS_IN_NAMES))


def is_generic(name: str) -> bool:
    """Whether a folder's name, such as images or JPEGImages, only says that it holds pictures."""
    return bool(re.fullmatch(rf"(({_FILLERS})[ _-]?)+", name, re.IGNORECASE))


def is_missing(text: str) -> bool:
    """For cells that hold no free text, such as numbers."""
    return text.strip().upper() in _UNKNOWN


def clean_name(text: str) -> str:
    """pandas writes the class 1 as 1.0 once a column has a blank, and NumPy as 1.000e+00."""
    name = unicodedata.normalize("NFC", text.strip().strip("\0"))
    if _WRITTEN_AS_FLOAT.fullmatch(name) or _FULL_WIDTH_NUMBER.fullmatch(name):
        number = decimal.Decimal(name)
        return str(int(number)) if number == int(number) else name
    return name


def clean_label(text: str) -> str:
    return "" if text.strip() in _UNKNOWN else clean_name(text)


def clean_split(text: str, place: str) -> str:
    if is_missing(text):
        return ""
    if (name := text.strip().casefold()) not in SPLIT_NAMES:
        raise CnnpipeError(f"{place}: the split '{text}' is unknown; use train, test, val or unlabeled")
    return SPLIT_NAMES[name]


def minus_one_is_unlabeled(labels: Collection[str], known_classes: Collection[str] = ()) -> bool:
    """scikit-learn marks unlabeled images so. But −1 is a class beside one other, or beside other negative ones."""
    if "-1" not in labels or "-1" in known_classes:
        return False
    others = {*labels, *known_classes} - {"-1", ""}
    return len(others) != 1 and not any(re.fullmatch(r"-\d+", label) for label in others)


def require_distinct_spellings(labels: set[str]) -> None:
    """Cat and cat are probably one class, as are names spaced differently. Single letters may differ by case."""
    seen: dict[str, str] = {}
    for label in sorted(labels):
        plain = " ".join(label.casefold().split())
        if len(label) > 1 and seen.setdefault(plain, label) != label:
            raise CnnpipeError(
                f"the labels {seen[plain]!r} and {label!r} differ only in letter case or spacing; "
                "spell them alike, or give them different names"
            )
