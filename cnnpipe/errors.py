"""The errors a user can cause. Each message names the file, the cause and the remedy."""

from collections.abc import Iterator
from contextlib import contextmanager


class CnnpipeError(Exception):
    """Bad input or a refused request. The command line prints it as one `Error:` line."""


class UsageError(CnnpipeError):
    """Arguments that are wrong whatever the files hold."""


class BadImageError(CnnpipeError):
    """One image cannot be used. `--skip-bad` passes over these."""


class DamageError(CnnpipeError):
    """A stored chunk or metadata file is missing, or is not what was written or first read."""


def missing_extra(extra: str, purpose: str) -> CnnpipeError:
    return CnnpipeError(
        f"{purpose} needs the '{extra}' extra: run pip install \".[{extra}]\" in cnnpipe's source folder"
    )


@contextmanager
def about(subject: object) -> Iterator[None]:
    """Name the file in errors from code that only sees arrays."""
    try:
        yield
    except DamageError:
        raise
    except CnnpipeError as error:
        raise CnnpipeError(f"{subject}: {error}") from error
