"""The errors a user can cause. Each message names the file, the cause and the remedy."""

import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager


class CnnpipeError(Exception):
    """Bad input or a refused request. The command line prints it as one `Error:` line."""


class SettingError(CnnpipeError):
    """A message that names settings by their `keywords`, in backticks. It reads with them spelled as options."""

    def __init__(self, message: str) -> None:
        self.in_keywords = message
        super().__init__(re.sub(r"`(\w+)`", lambda keyword: "--" + keyword[1].replace("_", "-"), message))


class UsageError(SettingError):
    """Arguments that are wrong whatever the files hold."""


class BadImageError(SettingError):
    """One image cannot be used. `--skip-bad` passes over these."""


class DamageError(CnnpipeError):
    """A stored chunk or metadata file is missing, or is not what was written or first read."""


def missing_extra(extra: str, purpose: str) -> CnnpipeError:
    """This Python's pip finds cnnpipe installed, from wherever it came, and adds only what the extra names."""
    install = f'{sys.executable} -m pip install "cnnpipe[{extra}]"'
    return CnnpipeError(f"{purpose} needs the '{extra}' extra: run {install}")


@contextmanager
def about(subject: object) -> Iterator[None]:
    """Name the file in errors from code that only sees arrays."""
    try:
        yield
    except DamageError:
        raise
    except CnnpipeError as error:
        raise CnnpipeError(f"{subject}: {error}") from error
