"""Tables and lists for people, which stay short however many classes there are."""

import collections
from collections.abc import Iterator, Mapping, Sequence

_MOST_ROWS, _ROWS_AT_EACH_END = 20, 5
_MOST_NAMES = 12


def table(rows: Sequence[Sequence[object]]) -> Iterator[str]:
    """The first column is aligned to the left, and the others to the right."""
    texts = [[str(cell) for cell in row] for row in rows]
    name_width, *widths = (max(map(len, column)) for column in zip(*texts, strict=True))
    for name, *cells in texts:
        yield "  ".join([name.ljust(name_width), *map(str.rjust, cells, widths, strict=True)]).rstrip()


def listed(names: Sequence[str]) -> str:
    n_more = len(names) - _MOST_NAMES
    return ", ".join(names[:_MOST_NAMES]) + (f" and {n_more:,} more" if n_more > 0 else "")


def count_table(counts: Mapping[str, Mapping[str, int]]) -> Iterator[str]:
    """A row for each class, from its count in each split. Of many, only the largest and the smallest have rows."""
    splits = [split for split in ("train", "test", "unlabeled") if any(split in row for row in counts.values())]

    def row(title: str, labels: Sequence[str]) -> list[str]:
        totals: collections.Counter[str] = collections.Counter()
        for label in labels:
            totals.update(counts[label])
        return [title, *(f"{totals[split]:,}" for split in splits)]

    classes = [label for label in counts if label]
    if len(classes) <= _MOST_ROWS:
        heading, rows = "class", [row(label, [label]) for label in classes]
    else:
        by_size = sorted(classes, key=lambda label: -sum(counts[label].values()))
        between = by_size[_ROWS_AT_EACH_END:-_ROWS_AT_EACH_END]
        heading = "class, largest first"
        rows = [row(label, [label]) for label in by_size[:_ROWS_AT_EACH_END] + by_size[-_ROWS_AT_EACH_END:]]
        rows.insert(_ROWS_AT_EACH_END, row(f"({len(between):,} more classes)", between))
    if classes and "" in counts:
        rows.append(row("(no label)", [""]))
    return table([[heading if classes else "", *splits], *rows, row("(all)", list(counts))])
