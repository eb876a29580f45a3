"""The same blocks on a dask.distributed cluster that shares the file system."""

import pkgutil
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeVar

from cnnpipe.errors import CnnpipeError, missing_extra
from cnnpipe.running.progress import log

Result = TypeVar("Result")

_CONNECT_SECONDS = 10


def map_on_cluster(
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
    name = f"{function.__module__}:{function.__name__}"

    def fill_block(*arguments: object) -> Any:
        """Travels by value, so that the scheduler needs no cnnpipe and a worker without it can say so."""
        return pkgutil.resolve_name(name)(*arguments)

    with client:
        if not client.nthreads():
            log.info(f"Waiting for workers to join {address}.")
        futures = client.map(fill_block, [folder] * len(numbers), numbers, pure=False)
        try:
            for future in distributed.as_completed(futures, loop=client.loop):
                yield future.result()
        except ImportError as error:
            raise CnnpipeError(f"the workers of {address} need cnnpipe installed ({error})") from error
        except (distributed.KilledWorker, distributed.CancelledError) as error:
            raise CnnpipeError(f"the cluster at {address} lost a block ({error}); rerun to resume") from error
