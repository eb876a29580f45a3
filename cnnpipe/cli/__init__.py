"""The `cnnpipe` command. It imports nothing heavy until a command runs."""

from cnnpipe.cli import artifacts, maps, models, sources
from cnnpipe.cli.program import main

for command in (
    models.fit,
    sources.load_images,
    sources.load_features,
    sources.learn_features,
    maps.convolve,
    maps.pool,
    maps.extract,
    models.train,
    models.evaluate,
    models.predict,
    maps.segment,
    artifacts.export,
    artifacts.show,
    artifacts.info,
    artifacts.verify,
):
    main.add_command(command)

__all__ = ["main"]
