"""Checksummed files that appear whole or not at all, flushed to disk.

Chunks of arrays too large for the page cache go straight to and from the disk. That costs no copy,
and lets the CPU work on another block meanwhile.
"""

import contextlib
import errno
import fcntl
import os
import secrets
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import google_crc32c
import numpy as np

from cnnpipe.core.buffers import PAGE, aligned_empty
from cnnpipe.core.regions import Array
from cnnpipe.errors import DamageError
from cnnpipe.running.threads import waiting_for_disk

TEMPORARY_SUFFIX = ".tmp"
_CHECKSUM_BYTES = 4
_DIRECT = getattr(os, "O_DIRECT", 0)


@contextlib.contextmanager
def replacing(path: Path, temporary: Path | None = None) -> Iterator[Path]:
    """A temporary path that is flushed and renamed to `path` if the block succeeds."""
    temporary = temporary or path.with_name(f".{path.name}.{secrets.token_hex(4)}{TEMPORARY_SUFFIX}")
    try:
        yield temporary
        flush(temporary)
        temporary.replace(path)
    finally:
        temporary.unlink(missing_ok=True)


def flush(path: Path) -> None:
    """Make a file's bytes, or a folder's names, survive a power cut."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        with waiting_for_disk():
            os.fsync(descriptor)
    except OSError as error:
        if error.errno != errno.EINVAL:  # Some network file systems cannot flush a folder.
            raise
    finally:
        os.close(descriptor)


def write_checked(path: Path, content: Array, direct: bool = False) -> int:
    """Write bytes and their CRC-32C, as Zarr's `crc32c` codec does. Returns the checksum."""
    checksum = int(google_crc32c.value(content))
    with replacing(path) as temporary, temporary.open("xb") as file:
        done = _transfer_directly(os.writev, file.fileno(), content) if direct else 0
        file.write(content[done:].data)
        file.write(checksum.to_bytes(_CHECKSUM_BYTES, "little"))
    return checksum


def read_checked(path: Path, direct: bool = False) -> tuple[Array, int]:
    """The bytes and the checksum of a file from `write_checked`."""
    try:
        with path.open("rb") as file:
            stored = aligned_empty([os.fstat(file.fileno()).st_size], np.uint8)
            done = _transfer_directly(os.readv, file.fileno(), stored) if direct else 0
            file.readinto(stored[done:].data)
    except FileNotFoundError, NotADirectoryError, IsADirectoryError:
        raise DamageError(f"{path} is missing") from None
    content, checksum = stored[:-_CHECKSUM_BYTES], int.from_bytes(stored[-_CHECKSUM_BYTES:].data, "little")
    if len(content) == 0 or google_crc32c.value(content) != checksum:
        raise DamageError(f"{path} is damaged: its checksum does not match")
    return content, checksum


def stored_checksum(path: Path) -> int:
    with path.open("rb", buffering=0) as file:
        file.seek(-_CHECKSUM_BYTES, os.SEEK_END)
        return int.from_bytes(file.read(), "little")


def _transfer_directly(transfer: Callable[[int, list[Any]], int], descriptor: int, content: Array) -> int:
    """Move the leading whole pages past the page cache, if the file system can. Returns the bytes moved."""
    flags = fcntl.fcntl(descriptor, fcntl.F_GETFL)
    try:
        fcntl.fcntl(descriptor, fcntl.F_SETFL, flags | _DIRECT)
        with waiting_for_disk():
            return transfer(descriptor, [content[: len(content) // PAGE * PAGE]])
    except OSError as error:
        if error.errno != errno.EINVAL:
            raise
        return 0
    finally:
        fcntl.fcntl(descriptor, fcntl.F_SETFL, flags)
