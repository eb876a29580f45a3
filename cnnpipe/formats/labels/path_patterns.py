"""What the user's globs and regular expressions say about an image's path."""

import fnmatch
import re
import unicodedata
from collections.abc import Callable, Sequence
from pathlib import Path

from cnnpipe.errors import UsageError


def _composed(text: str) -> str:
    """macOS stores accents apart from their letters, and keyboards type them together."""
    return unicodedata.normalize("NFC", text)


def glob_filter(include: Sequence[str], exclude: Sequence[str], root: Path) -> Callable[[str], bool]:
    """Whether to keep a path below `root`. A glob matches any run of the path's parts, in any letter case."""
    included, excluded = ([_compiled(glob, root) for glob in globs] for globs in (include, exclude))

    def keeps(path: str) -> bool:
        framed = f"/{_composed(path)}/"
        is_included = not included or any(glob.match(framed) for glob in included)
        return is_included and not any(glob.match(framed) for glob in excluded)

    return keeps


def _compiled(glob: str, root: Path) -> re.Pattern[str]:
    below_root = _composed(glob).removeprefix("./").removeprefix(f"{root}/").strip("/")
    # Leading folders are optional anyway, and a star also matches slashes.
    plain = re.sub(r"^(\*+/)+", "", below_root).replace("**/", "*")
    return re.compile(fnmatch.translate(f"*/{plain}/*"), re.IGNORECASE)


def as_pattern(text: object, option: str) -> re.Pattern[str]:
    if not isinstance(text, str) or not text:
        raise UsageError(f"{option} must be a regular expression, not {text!r}")
    try:
        return re.compile(_composed(text))
    except (re.error, OverflowError) as error:
        raise UsageError(f"{option} '{text}' is not a regular expression: {error}") from error


def captured(pattern: re.Pattern[str], image_id: str, root: Path) -> str:
    """What a pattern finds in the path below `root`, or else in the file's name or the whole id. Empty for nothing."""
    whole = _composed(image_id)
    below_root = whole.removeprefix(_composed(f"{root}/"))
    in_path = _search(pattern, below_root)
    if in_path and "/" not in in_path:
        return in_path
    return _search(pattern, whole.rpartition("/")[2]) or in_path or _search(pattern, whole)


def _search(pattern: re.Pattern[str], text: str) -> str:
    found = pattern.search(text)
    if found is None:
        return ""
    return "_".join(filter(None, found.groups())) if pattern.groups else found[0]
