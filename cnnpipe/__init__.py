"""Learn patch features, convolve, pool and classify images. Each command is a function of its name."""

import importlib
from typing import TYPE_CHECKING, Any

from cnnpipe.errors import CnnpipeError

if TYPE_CHECKING:
    from cnnpipe.commands.convolve import convolve
    from cnnpipe.commands.evaluate import evaluate
    from cnnpipe.commands.export import export
    from cnnpipe.commands.extract import extract
    from cnnpipe.commands.fit import fit
    from cnnpipe.commands.info import info
    from cnnpipe.commands.learn_features import learn_features
    from cnnpipe.commands.load_features import load_features
    from cnnpipe.commands.load_images import load_images
    from cnnpipe.commands.pool import pool
    from cnnpipe.commands.predict import predict
    from cnnpipe.commands.segment import segment
    from cnnpipe.commands.show import show
    from cnnpipe.commands.train import train
    from cnnpipe.commands.verify import verify

__version__ = "0.2.0"
__all__ = [
    "CnnpipeError",
    "convolve",
    "evaluate",
    "export",
    "extract",
    "fit",
    "info",
    "learn_features",
    "load_features",
    "load_images",
    "pool",
    "predict",
    "segment",
    "show",
    "train",
    "verify",
]

if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        """Import a stage on first use, so that a command pays only for its own libraries."""
        if name not in __all__:
            raise AttributeError(f"module 'cnnpipe' has no attribute '{name}'")
        return getattr(importlib.import_module(f"cnnpipe.commands.{name}"), name)

    def __dir__() -> list[str]:
        return __all__
