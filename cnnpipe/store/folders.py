"""The folders beside an output in which it is built, and the renames that publish it.

    NAME.partial-KEY              shared by every run that makes the content KEY
    NAME.partial-KEY.OWNER        one run's own: from the start, or claimed by a rename
    NAME.partial-KEY.OWNER.old    the artifact that it is replacing
    NAME.partial-file.OWNER       a plain file that one run is writing
    NAME.trash-TOKEN              being deleted

Renames are the only arbiter, since cluster file systems often lack locks. A folder is renamed to
trash before it is deleted, so that nobody can publish half of it.
"""

import contextlib
import errno
import glob
import os
import secrets
import shutil
import socket
import zlib
from collections.abc import Callable
from pathlib import Path

from cnnpipe.store.files import flush


def _host() -> str:
    return f"{zlib.crc32(socket.gethostname().encode()):08x}"


def _beside(output: Path, pattern: str) -> list[Path]:
    return sorted(output.parent.glob(glob.escape(output.name) + pattern))


def shared_folder(output: Path, key: str) -> Path:
    return output.with_name(f"{output.name}.partial-{key[:16]}")


def own_folder(output: Path, key: str) -> Path:
    return Path(f"{shared_folder(output, key)}.{_host()}-{os.getpid()}-{secrets.token_hex(2)}")


def claimed_folders(output: Path, key: str) -> list[Path]:
    return [path for path in _beside(output, f".partial-{key[:16]}.*") if path.suffix != ".old"]


def unfinished(output: Path) -> list[Path]:
    return _beside(output, ".partial-*")


def is_local(folder: Path) -> bool:
    return f".{_host()}-" in folder.name


def is_abandoned(folder: Path) -> bool:
    """Whether the folder's owner ran on this host and has ended."""
    if not is_local(folder):
        return False
    try:
        os.kill(int(folder.name.split("-")[-2]), 0)
    except OSError as error:
        return error.errno == errno.ESRCH
    return False


def discard(output: Path, folder: Path) -> None:
    with contextlib.suppress(FileNotFoundError):
        folder.rename(output.with_name(f"{output.name}.trash-{secrets.token_hex(4)}"))
    empty_trash(output)


def empty_trash(output: Path) -> None:
    for trash in _beside(output, ".trash-" + "[0-9a-f]" * 8):
        shutil.rmtree(trash, ignore_errors=True)


def size_of(folder: Path) -> int:
    total = 0
    for parent, _, names in os.walk(folder):
        for name in names:
            with contextlib.suppress(FileNotFoundError):  # A running job renames its files.
                total += Path(parent, name).stat().st_size
    return total


def swap_in(folder: Path, output: Path, require_replaceable: Callable[[], None]) -> None:
    """Put a whole artifact at its final path, in place of any earlier one."""
    old = Path(f"{folder}.old")
    os.utime(folder)
    while True:
        require_replaceable()
        with contextlib.suppress(FileNotFoundError):
            output.rename(old)
        try:
            folder.rename(output)
            break
        except OSError as error:
            if error.errno not in (errno.ENOTEMPTY, errno.EEXIST):
                with contextlib.suppress(OSError):
                    old.rename(output)
                raise
        finally:
            # If the path is taken, by this run or one that published in between, the old one can go.
            if output.exists():
                flush(output.parent)
                discard(output, old)


def finish_cut_swap(output: Path) -> None:
    """Complete a swap that was cut between its two renames."""
    for old in _beside(output, ".partial-*.old"):
        if not output.exists():
            with contextlib.suppress(OSError):
                old.with_suffix("").rename(output)
