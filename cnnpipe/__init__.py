"""Learn patch features, convolve, pool and classify images. Each command is a function of its name."""

import importlib
from typing import TYPE_CHECKING, Any

from cnnpipe.errors import CnnpipeError

if TYPE_CHECKING:
    from cnnpipe.stages.convolve import convolve
    from cnnpipe.stages.evaluate import evaluate
    from cnnpipe.stages.export import export
    from cnnpipe.stages.extract import extract
    from cnnpipe.stages.info import info
    from cnnpipe.stages.learn_features import learn_features
    from cnnpipe.stages.load_features import load_features
    from cnnpipe.stages.load_images import load_images
    from cnnpipe.stages.pool import pool
    from cnnpipe.stages.predict import predict
    from cnnpipe.stages.show import show
    from cnnpipe.stages.train import train
    from cnnpipe.stages.verify import verify

__version__ = "0.1.0"
__all__ = [
    "CnnpipeError",
    "convolve",
    "evaluate",
    "export",
    "extract",
    "info",
    "learn_features",
    "load_features",
    "load_images",
    "pool",
    "predict",
    "show",
    "train",
    "verify",
]

if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        """Import a stage on first use, so that a command pays only for its own libraries."""
        if name not in __all__:
            raise AttributeError(f"module 'cnnpipe' has no attribute '{name}'")
        return getattr(importlib.import_module(f"cnnpipe.stages.{name}"), name)

    def __dir__() -> list[str]:
        return __all__
