"""Predicts a folder by the separate stages, with the features that `fit` left in model.work/."""

import sys
import tomllib
from pathlib import Path

import cnnpipe

stack = tomllib.loads(Path("model.work/stack.toml").read_text())
for name, table in stack.items():
    stage, output = table.pop("stage"), f"staged/{name}.zarr"
    if stage == "load-images":
        cnnpipe.load_images(sys.argv[1], **table, output=output)
    elif stage in ("pool", "extract"):
        features = {"features": f"model.work/{table['features']}.zarr"} if "features" in table else {}
        getattr(cnnpipe, stage)(**table | features | {"maps": f"staged/{table['maps']}.zarr"}, output=output)
cnnpipe.predict([f"staged/{name}.zarr" for name in stack["model"]["maps"]], output="staged.csv")
