"""A folder in which a stack's stages run, each once: what a run has finished, the next one skips."""

import contextlib
import inspect
import json
import logging
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

import cnnpipe
from cnnpipe.core.hashes import hash_of
from cnnpipe.errors import CnnpipeError
from cnnpipe.pipeline.pretrained import source_stamp
from cnnpipe.pipeline.stacks import Stack, Table, as_toml, references
from cnnpipe.running.progress import log
from cnnpipe.store.artifact import Artifact
from cnnpipe.store.files import replacing

_STACK_FILE, _FINISHED_FILE = "stack.toml", "cnnpipe-finished.json"
_RESOURCES = ("threads", "memory", "scheduler")  # They change no result.
_SHAPING = ("size", "fit", "bands", "flip")
_NOT_FOR_STACKS = (*_RESOURCES, "output", "part", "dry_run")


class Workshop:
    def __init__(
        self,
        folder: Path,
        stages: Mapping[str, Callable[..., Any]],
        loading: Mapping[str, Any],
        source_stamp: str,
        defaults: Mapping[str, Any],
    ) -> None:
        """`loading` is the user's sources and options, which override those of a load-images table.

        `source_stamp` changes whenever they would load anything else. `defaults` go to each stage that takes them.
        """
        if folder.exists() and not folder.is_dir():
            raise CnnpipeError(f"{folder} is a file, and fit needs a folder to work in; name another with --work")
        self.folder, self.source_stamp, self.defaults = folder, source_stamp, defaults
        self._stages, self.loading = stages, loading
        self._finished: dict[str, Any] = {}
        self._warned: set[tuple[str, int]] = set()
        self._checked: set[tuple[str, str]] = set()
        with contextlib.suppress(OSError, ValueError):  # Without the record, everything runs again.
            self._finished = dict(json.loads((folder / _FINISHED_FILE).read_bytes()))

    def path(self, name: str) -> Path:
        return self.folder / f"{name}.zarr"

    def check(self, stack: Stack) -> None:
        """Find a misspelled stage or setting before any work is done."""
        for name, table in stack.items():
            if table["stage"] not in self._stages:
                raise CnnpipeError(f"[{name}] has the stage '{table['stage']}'; use one of {', '.join(self._stages)}")
            known = self._keywords(table) - set(_NOT_FOR_STACKS)
            if unknown := table.keys() - known - {"stage"}:
                raise CnnpipeError(f"[{name}] sets {min(unknown)}, which is no setting of {table['stage']} in a stack")
            if missing := (known & {"maps", "features"}) - table.keys():
                raise CnnpipeError(f"[{name}] must say which earlier table gives its {min(missing)}")

    def run(self, stack: Stack, model: Path | None = None) -> None:
        """With `model`, the last table's artifact goes there."""
        paths = {name: self.path(name) for name in stack} | ({list(stack)[-1]: model} if model else {})
        for position, (name, table) in enumerate(stack.items(), 1):
            key = self._key(table, paths)
            if self._is_finished(name, key, paths[name]):
                continue
            log.info(f"[{position}/{len(stack)}] {table['stage']}: {paths[name]}")
            with contextlib.nullcontext() if table["stage"] == "load-images" else _only_progress(self._warned):
                self._stages[table["stage"]](**self._arguments(table, paths), output=paths[name])
            self._checked.add((name, key))
            self._record(name, [key, Artifact(paths[name]).content_hash])

    def remembered(self, name: str, depends_on: object, choose: Callable[[], Any]) -> Any:
        """A choice, as JSON, that is made again only if the sources or what it `depends_on` have changed."""
        key = hash_of([depends_on, self.source_stamp, self.defaults["seed"], cnnpipe.__version__])
        if self._finished.get(f"choice of {name}", [None])[0] != key:
            self._record(f"choice of {name}", [key, json.loads(json.dumps(choose()))])
        return self._finished[f"choice of {name}"][1]

    def require_stack_unedited(self) -> None:
        path = self.folder / _STACK_FILE
        if path.exists() and hash_of(path.read_bytes()) not in self._finished.get(_STACK_FILE, []):
            raise CnnpipeError(
                f"{path} is not as fit wrote it, and a search would replace it; run it with --stack {path}, or move it"
            )

    def write_stack(self, stack: Stack, remark: str) -> Path:
        """It gains the user's options that shape the images, so that it makes the same model alone."""
        shaping = {key: np.asarray(value).tolist() for key, value in self.loading.items() if key in _SHAPING}
        stack = {name: table | shaping if table["stage"] == "load-images" else table for name, table in stack.items()}
        path, content = self.folder / _STACK_FILE, as_toml(stack, remark).encode()
        # The earlier text stays known, since a kill may fall between the two writes.
        self._record(_STACK_FILE, [hash_of(content), *([hash_of(path.read_bytes())] if path.exists() else [])])
        with replacing(path) as temporary:
            temporary.write_bytes(content)
        return path

    def _keywords(self, table: Table) -> set[str]:
        return set(inspect.signature(self._stages[table["stage"]]).parameters)

    def _arguments(self, table: Table, paths: Mapping[str, Path]) -> dict[str, Any]:
        arguments = {key: value for key, value in self.defaults.items() if key in self._keywords(table)} | table
        for key, names in references(table).items():
            arguments[key] = [paths[name] for name in names] if isinstance(table[key], list) else paths[table[key]]
        return (arguments | dict(self.loading)) if arguments.pop("stage") == "load-images" else arguments

    def _key(self, table: Table, paths: Mapping[str, Path]) -> str:
        """Everything that a table's artifact follows from. Paths count too, since an artifact records its inputs'."""
        inputs = [paths[name] for names in references(table).values() for name in names]
        defaults = {key: self.defaults[key] for key in self._keywords(table) & self.defaults.keys() - set(_RESOURCES)}
        if table["stage"] == "load-images":  # The stamp covers the user's own options.
            table = {key: value for key, value in table.items() if key not in self.loading}
        made_from = [Artifact(path).content_hash for path in inputs] or self.source_stamp
        if table["stage"] == "load-features":
            made_from = hash_of([made_from, source_stamp(str(table.get("source")))])
        return hash_of([table, defaults, made_from, cnnpipe.__version__])

    def _is_finished(self, name: str, key: str, path: Path) -> bool:
        try:
            artifact = Artifact(path)
            is_recorded = self._finished.get(name) == [key, artifact.content_hash]
            if not is_recorded or not all(map(artifact.has_input, artifact.attributes["inputs"])):
                return False
            if (name, key) not in self._checked:
                for chunk in artifact.all_chunks():
                    artifact.read_chunk(*chunk)
                self._checked.add((name, key))
        except CnnpipeError:
            return False
        return True

    def _record(self, name: str, value: object) -> None:
        self._finished[name] = value
        self.folder.mkdir(parents=True, exist_ok=True)
        with replacing(self.folder / _FINISHED_FILE) as temporary:
            temporary.write_text(json.dumps(self._finished, indent=1))


@contextlib.contextmanager
def _only_progress(warned: set[tuple[str, int]]) -> Iterator[None]:
    """Twenty stages' notes would bury the few that matter. Progress lines pass, and each kind of warning once."""

    def passes(record: logging.LogRecord) -> bool:
        if record.levelno <= logging.INFO:
            return record.funcName == "track"
        is_new = (record.pathname, record.lineno) not in warned
        warned.add((record.pathname, record.lineno))
        return is_new

    log.addFilter(passes)
    try:
        yield
    finally:
        log.removeFilter(passes)
