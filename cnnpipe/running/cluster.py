"""The same blocks on a dask.distributed cluster that shares the file system."""

import contextlib
import importlib
import logging
import pkgutil
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import cnnpipe
from cnnpipe.errors import CnnpipeError, missing_extra
from cnnpipe.running.progress import log

_CONNECT_SECONDS = 10


def map_on_cluster[Result](
    function: Callable[[str, int], Result], folder: str, numbers: Sequence[int], address: str
) -> Iterator[Result]:
    """Call function(folder, number) on the workers. Results come as they finish."""
    try:
        import distributed
    except ImportError as error:
        raise missing_extra("dask", "--scheduler") from error
    try:
        client = distributed.Client(address, timeout=_CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError) as error:
        raise CnnpipeError(f"no Dask scheduler answers at {address} ({error}); check the address") from error
    name, our_version = f"{function.__module__}:{function.__name__}", cnnpipe.__version__

    def fill_block(*arguments: object) -> Any:
        """Travels by value, so that the scheduler needs no cnnpipe and a worker without it can say so."""
        their_version = importlib.import_module("cnnpipe").__version__
        if their_version != our_version:
            raise ImportError(f"they have {their_version}, and this is {our_version}")
        return pkgutil.resolve_name(name)(*arguments)

    with _quiet_client(), client:
        try:
            if not client.nthreads():
                log.info(f"Waiting for workers to join {address}.")
                client.wait_for_workers(1)
            _require_same_python(client.get_versions(), address)
            futures = client.map(fill_block, [folder] * len(numbers), numbers, pure=False)
            for future in distributed.as_completed(futures, loop=client.loop):
                yield future.result()
        except ImportError as error:
            raise CnnpipeError(f"the workers of {address} need cnnpipe installed ({error})") from error
        except distributed.KilledWorker as error:
            raise CnnpipeError(f"the cluster at {address} lost a block ({error}); rerun to resume") from error
        except (OSError, distributed.CancelledError, distributed.client.ClosedClientError) as error:
            if getattr(error, "errno", None):  # A worker's own, such as a full disk. Dask's have no number.
                raise
            raise CnnpipeError(f"the scheduler at {address} stopped answering; rerun to resume") from error


@contextlib.contextmanager
def _quiet_client() -> Iterator[None]:
    """Dask logs tracebacks as it tries to reconnect. What matters comes as an error of its own."""
    client_log = logging.getLogger("distributed.client")
    was_disabled, client_log.disabled = client_log.disabled, True
    try:
        yield
    finally:
        client_log.disabled = was_disabled


def _require_same_python(versions: dict[str, Any], address: str) -> None:
    """Tasks travel as bytecode, which crashes any other release of Python."""

    def release(process: dict[str, Any]) -> str:
        return ".".join(process["host"]["python"].split(".")[:2])

    ours = release(versions["client"])
    for process in (versions["scheduler"], *versions["workers"].values()):
        if release(process) != ours:
            raise CnnpipeError(
                f"the cluster at {address} runs Python {release(process)}, and this is {ours}; use the same on both"
            )
