"""The stages' reports, as lines for people."""

import itertools
import json
import math
import textwrap
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import click

from cnnpipe.running.progress import format_bytes
from cnnpipe.running.text import count_table, listed, table

type Report = dict[str, Any]

_MOST_MATRIX_CLASSES, _MOST_RANGES = 30, 12
_NAME_WIDTH, _LINE_WIDTH = 19, 110


def echo(report: Report, as_json: bool, lines: Callable[[Report], Iterable[str]]) -> None:
    click.echo(json.dumps(report, indent=2) if as_json else "\n".join(lines(report)))


def _field(name: str, value: object) -> str:
    return f"{name:<{_NAME_WIDTH}}{value}"


def _shape(shape: Sequence[int]) -> str:
    return "x".join(map(str, shape))


def _percent(share: float | None) -> str:
    return "-" if share is None else f"{share:.1%}"


def _near_copies(report: Report, name: str, key: str, form: str) -> Iterator[str]:
    if report["near_copies"]:
        score = report[f"{key}_without_near_copies"]
        without = "" if score is None else f"; without them, the {name} is {score:{form}}"
        yield _field("Near copies", f"{report['near_copies']:,} of training images{without}")


def evaluation(report: Report) -> Iterator[str]:
    yield _field(_unit(report).title(), f"{report['images']:,} ({report['split']})")
    if "rmse" in report:
        yield from _regression_scores(report)
        return
    yield from _classification_scores(report)
    yield ""
    yield from _class_table(report)
    if len(report["classes"]) <= _MOST_MATRIX_CLASSES:
        yield "\nConfusion matrix (a row for each true class, a column for each prediction)"
        rows = [[name, *counts] for name, counts in zip(report["classes"], report["confusion"], strict=True)]
        yield from table([["", *report["classes"]], *rows])


def _unit(report: Report) -> str:
    return "pixels" if "mean_iou" in report else "images"


def _regression_scores(report: Report) -> Iterator[str]:
    yield _field("R²", "-" if report["r2"] is None else f"{report['r2']:.4f}")
    yield _field("RMSE", f"{report['rmse']:.6g}")
    yield from _near_copies(report, "R²", "r2", ".4f")


def _classification_scores(report: Report) -> Iterator[str]:
    if "mean_iou" in report:
        yield _field("Mean IoU", f"{report['mean_iou']:.2%}")
    low, high = report["accuracy_interval"]
    yield _field("Accuracy", f"{report['accuracy']:.2%} (95% confidence interval {low:.1%} to {high:.1%})")
    yield _field("Balanced accuracy", f"{report['balanced_accuracy']:.2%}")
    yield _field("Majority baseline", f"{report['majority_baseline']:.2%}")
    yield from _near_copies(report, "accuracy", "accuracy", ".2%")
    if report["unseen_classes"]:
        yield _field("Never trained on", listed(report["unseen_classes"]))


def _class_table(report: Report) -> Iterator[str]:
    headings = {"recall": "recall", "precision": "precision", "f1": "F1"}
    if "mean_iou" in report:
        headings["iou"] = "IoU"
    rows = [["Class", _unit(report), *headings.values()]]
    for name, figures in report["per_class"].items():
        shares = [_percent(figures[key]) for key in headings]
        rows.append([name, f"{figures['images']:,}", *shares])
    return table(rows)


def plan(report: Report) -> Iterator[str]:
    yield _field("Output", f"{report['output']}: {_shape(report['shape'])} {report['dtype']}")
    yield _field("Bytes", f"{report['bytes']:,} ({format_bytes(report['bytes'])})")
    yield _field("Files", f"{report['files']:,}")
    yield _field("Blocks", f"{report['blocks']:,} of {_shape(report['chunks'])}, {report['blocks_to_do']:,} to do")
    most, least = (math.ceil(report[key] / 2**20) for key in ("memory", "least_memory"))
    yield _field("Memory", f"at most {most} MiB; it could run in {least} MiB")


def verification(report: Report) -> Iterator[str]:
    yield f"{report['path']}: all {report['chunks']:,} chunks are whole."
    if report["values"]:
        yield f"{report['values']:,} random values match the slow way to within {report['largest_error']:.1e}."
    elif report.get("inputs_gone"):
        yield "Its inputs are gone or have changed, so only the chunks were checked."


def _setting(value: object) -> str:
    if isinstance(value, float):
        return f"{value:.6g}"
    if not isinstance(value, list):
        return str(value)
    is_size = len(value) == 2 and all(isinstance(item, int) for item in value)
    return _shape(value) if is_size else ",".join(map(_setting, value))


def _pairs(values: Report) -> Iterator[str]:
    for key, value in values.items():
        if isinstance(value, dict):
            yield from _pairs(value)
        elif value is not None:
            yield f"{key} {_setting(value)}"


def _items(name: str, items: Iterable[str]) -> Iterator[str]:
    """A field of as many lines as it needs, which end between items."""
    unbroken = ", ".join(item.replace(" ", "\0") for item in items)
    lines = textwrap.wrap(unbroken, _LINE_WIDTH - _NAME_WIDTH, break_long_words=False, break_on_hyphens=False)
    return _lines(name, [line.replace("\0", " ") for line in lines])


def _lines(name: str, lines: Iterable[str]) -> Iterator[str]:
    return (_field("" if number else name, line) for number, line in enumerate(lines))


def _ranges(numbers: list[int]) -> str:
    """Such as "0-3, 7". Along a run, a number stays the same distance from its position."""
    texts = []
    for _, run in itertools.groupby(enumerate(numbers), lambda pair: pair[1] - pair[0]):
        first, *rest = (number for _, number in run)
        texts.append(f"{first}-{rest[-1]}" if rest else str(first))
    return ", ".join(texts[:_MOST_RANGES]) + (", …" if len(texts) > _MOST_RANGES else "")


def description(report: Report) -> Iterator[str]:
    if not report["complete"]:
        yield f"{report['path']} is unfinished; rerun its command, without --part, to publish it."
    else:
        yield f"{report['path']}: {report['kind']} from {report['stage']}, {format_bytes(report['bytes'])}"
        yield from _contents(report)
    for work in report["unfinished"]:
        yield _field("Unfinished", f"{work['folder']}, {format_bytes(work['bytes'])}")
        if "blocks" in work:
            missing = _ranges(work["missing"]) or "none"
            yield _field("", f"{work['blocks_missing']:,} of {work['blocks']:,} blocks missing: {missing}")


def _contents(report: Report) -> Iterator[str]:
    if report.get("deferred"):
        yield _field("  data", f"{_shape(report['shape'])}, deferred: computed from the input when it is read")
    for name, array in report["arrays"].items():
        yield _field(f"  {name}", f"{_shape(array['shape'])} {array['dtype']} ({', '.join(array['dimensions'])})")
    if "counts" in report:
        yield from _lines("Counts", count_table(report["counts"]))
    elif report.get("classes"):
        yield _field("Classes", listed(report["classes"]))
    yield from _items("Layers", report.get("layers", []))
    yield from _items("Parameters", _pairs(report["parameters"]))
    yield from _recipes(report)
    results = report.get("training") or report.get("report") or {"objective": report.get("objective")}
    yield from _items("Results", _pairs({key: value for key, value in results.items() if isinstance(value, float)}))
    yield from _items("Made from", [record["path"] for record in report["inputs"].values()])
    yield _field("Hashes", f"recipe {report['recipe_hash']}, content {report['content_hash']}")
    yield from (_field("Out of date", message) for message in report["out_of_date"])


def _recipes(report: Report) -> Iterator[str]:
    """A step a line. The loading that a model's recipes share is said once."""
    recipes = report.get("recipes") or [report.get("recipe", [])]
    if len(recipes) > 1 and len({recipe[0] for recipe in recipes}) == 1:
        yield _field("Input", recipes[0][0])
        recipes = [recipe[1:] or ["the pixels themselves"] for recipe in recipes]
    for number, recipe in enumerate(recipes, 1):
        steps = [step for description in recipe for step in description.split("; ")]
        yield from _lines(f"Recipe {number}" if len(recipes) > 1 else "Recipe", steps)
