"""The `cnnpipe` command. It imports nothing heavy until a command runs."""

from cnnpipe.cli import inspecting, loading, mapping, modelling
from cnnpipe.cli.program import main

for command in (
    loading.load_images,
    loading.load_features,
    loading.learn_features,
    mapping.convolve,
    mapping.pool,
    mapping.extract,
    modelling.train,
    modelling.evaluate,
    modelling.predict,
    inspecting.export,
    inspecting.show,
    inspecting.info,
    inspecting.verify,
):
    main.add_command(command)

__all__ = ["main"]
