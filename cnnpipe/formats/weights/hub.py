"""Fetches a model's files from the Hugging Face Hub. Nothing else in cnnpipe uses the network."""

import contextlib
import sys
from pathlib import Path

from huggingface_hub import constants, snapshot_download
from huggingface_hub.errors import HfHubHTTPError, HFValidationError, LocalEntryNotFoundError
from huggingface_hub.utils.tqdm import disable_progress_bars

from cnnpipe.errors import CnnpipeError

CONFIGURATION_FILES = ["config.json", "preprocessor_config.json"]
WEIGHTS_FILE = "model.safetensors"


def fetch(name: str, files: list[str]) -> Path:
    """The cache's folder for OWNER/MODEL or OWNER/MODEL@REVISION, with those of the files that the model has."""
    repository, _, revision = name.partition("@")
    try:
        with contextlib.nullcontext() if sys.stderr.isatty() else disable_progress_bars():
            # One connection serves these few files. Opening more fails in httpcore2 2.19 under a very long timeout.
            return Path(snapshot_download(repository, revision=revision or None, allow_patterns=files, max_workers=1))
    except LocalEntryNotFoundError as error:
        wanted = " ".join([*CONFIGURATION_FILES, WEIGHTS_FILE])
        raise CnnpipeError(
            f"hf:{name} is not in the cache, {constants.HF_HUB_CACHE}, and could not be fetched. On a machine "
            f"that reaches the Hub, run: hf download {repository} {wanted} --local-dir FOLDER. Then copy FOLDER here, "
            f"and give its path in place of hf:{name}"
        ) from error
    except (HfHubHTTPError, HFValidationError) as error:
        cause = str(error).strip().partition("\n")[0]
        raise CnnpipeError(
            f"the Hub does not give hf:{name} ({cause}); check the name, which is hf:OWNER/MODEL, or run "
            "hf auth login if the model is private"
        ) from error
