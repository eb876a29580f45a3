"""Progress on standard error: a bar on a terminal, an occasional plain line in a log."""

import logging
import sys
import time
from collections.abc import Iterable, Iterator

log = logging.getLogger("cnnpipe")
_SECONDS_BETWEEN_LINES = 15


def track[Item](items: Iterable[Item], total: int, unit: str) -> Iterator[Item]:
    if log.isEnabledFor(logging.INFO) and sys.stderr.isatty():
        from tqdm import tqdm

        class Bar(tqdm):  # type: ignore[type-arg]
            monitor_interval = 0  # The monitor is a thread, and a process with threads does not fork workers.

        yield from Bar(items, total=total, unit=f" {unit}", leave=False, delay=0.5, miniters=1)
        return
    last_line = time.monotonic()
    for done, item in enumerate(items, 1):
        if time.monotonic() - last_line > _SECONDS_BETWEEN_LINES:
            log.info(f"{done:,} of {total:,} {unit}")
            last_line = time.monotonic()
        yield item


def format_bytes(n_bytes: int) -> str:
    for unit, size in (("TB", 1e12), ("GB", 1e9), ("MB", 1e6), ("kB", 1e3)):
        if n_bytes >= size:
            return f"{n_bytes / size:.1f} {unit}"
    return f"{n_bytes} bytes"
