"""The stages' reports, as lines for people."""

import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, TypeAlias

import click

from cnnpipe.running.progress import format_bytes

Report: TypeAlias = dict[str, Any]

_MOST_MATRIX_CLASSES = 30
_FIGURES = "recall", "precision", "f1"


def echo(report: Report, as_json: bool, lines: Callable[[Report], Iterable[str]]) -> None:
    import json

    click.echo(json.dumps(report, indent=2) if as_json else "\n".join(lines(report)))


def _table(rows: Sequence[Sequence[object]]) -> Iterator[str]:
    widths = [max(len(str(cell)) for cell in column) for column in zip(*rows, strict=True)]
    for name, *cells in rows:
        yield "  ".join([str(name).ljust(widths[0]), *map(str.rjust, map(str, cells), widths[1:])])


def _field(name: str, value: object) -> str:
    return f"{name:<19}{value}"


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
    unit, keys = ("pixels", (*_FIGURES, "iou")) if "mean_iou" in report else ("images", _FIGURES)
    yield _field(unit.title(), f"{report['images']:,} ({report['split']})")
    if "rmse" in report:
        yield _field("R²", "-" if report["r2"] is None else f"{report['r2']:.4f}")
        yield _field("RMSE", f"{report['rmse']:.6g}")
        yield from _near_copies(report, "R²", "r2", ".4f")
        return
    low, high = map(_percent, report["accuracy_interval"])
    if "mean_iou" in report:
        yield _field("Mean IoU", f"{report['mean_iou']:.2%}")
    yield _field("Accuracy", f"{report['accuracy']:.2%} (95% confidence interval {low} to {high})")
    yield _field("Balanced accuracy", f"{report['balanced_accuracy']:.2%}")
    yield _field("Majority baseline", f"{report['majority_baseline']:.2%}")
    yield from _near_copies(report, "accuracy", "accuracy", ".2%")
    if report["unseen_classes"]:
        yield _field("Never trained on", ", ".join(report["unseen_classes"]))
    yield ""
    figures = [
        [name, row["images"], *(_percent(row[key]) for key in keys)] for name, row in report["per_class"].items()
    ]
    yield from _table([["Class", unit, *("recall", "precision", "F1", "IoU")[: len(keys)]], *figures])
    if len(classes := report["classes"]) <= _MOST_MATRIX_CLASSES:
        yield "\nConfusion matrix (a row for each true class, a column for each prediction)"
        yield from _table(
            [["", *classes], *([name, *row] for name, row in zip(classes, report["confusion"], strict=True))]
        )


def plan(report: Report) -> Iterator[str]:
    yield _field("Output", f"{report['output']}: {_shape(report['shape'])} {report['dtype']}")
    yield _field("Bytes", f"{report['bytes']:,} ({format_bytes(report['bytes'])})")
    yield _field("Files", f"{report['files']:,}")
    yield _field("Blocks", f"{report['blocks']:,} of {_shape(report['chunks'])}, {report['blocks_to_do']:,} to do")
    most, least = (-(-report[key] // 2**20) for key in ("memory", "least_memory"))
    yield _field("Memory", f"at most {most} MiB; it could run in {least} MiB")


def verification(report: Report) -> Iterator[str]:
    yield f"{report['path']}: all {report['chunks']:,} chunks are whole."
    if report["values"]:
        yield f"{report['values']:,} random values match the slow way to within {report['largest_error']:.1e}."
    elif report.get("inputs_gone"):
        yield "Its inputs are gone or have changed, so only the chunks were checked."


def _sizes(sizes: list[Any]) -> str:
    return ",".join(map(_shape, sizes)) if sizes and isinstance(sizes[0], list) else _shape(sizes)


def _pairs(values: Report) -> str:
    texts = (
        _pairs(value) if isinstance(value, dict) else f"{key} {_sizes(value) if isinstance(value, list) else value}"
        for key, value in values.items()
        if value is not None
    )
    return ", ".join(texts)


def _ranges(numbers: list[int]) -> str:
    runs = [[n for _, n in run] for _, run in itertools.groupby(enumerate(numbers), lambda pair: pair[1] - pair[0])]
    texts = [str(run[0]) if len(run) == 1 else f"{run[0]}-{run[-1]}" for run in runs]
    return ", ".join(texts[:12]) + (", …" if len(texts) > 12 else "")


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
    for name, array in report["arrays"].items():
        yield _field(f"  {name}", f"{_shape(array['shape'])} {array['dtype']} ({', '.join(array['dimensions'])})")
    if report.get("deferred"):
        yield _field("  data", f"{_shape(report['shape'])}, deferred: computed from the input when it is read")
    for key in ("splits", "classes", "layers", "parameters"):
        if value := report.get(key):
            yield _field(key.title(), _pairs(value) if isinstance(value, dict) else ", ".join(value))
    for recipe in report.get("recipes") or filter(None, [report.get("recipe")]):
        yield _field("Recipe", "; ".join(recipe))
    results = report.get("training") or report.get("report") or {"objective": report.get("objective")}
    if figures := {key: f"{value:.6g}" for key, value in results.items() if isinstance(value, float)}:
        yield _field("Results", _pairs(figures))
    if report["inputs"]:
        yield _field("Made from", ", ".join(record["path"] for record in report["inputs"].values()))
    yield _field("Hashes", f"recipe {report['recipe_hash']}, content {report['content_hash']}")
    yield from (_field("Out of date", message) for message in report["out_of_date"])
