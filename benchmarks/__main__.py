"""python -m benchmarks [GROUP...] prints a Markdown table. It works in a temporary folder under work/."""

import compileall
import contextlib
import logging
import sys
import tempfile

from benchmarks import everyday, learning, mapping, networks, scenes, untuned
from benchmarks.measuring import ROOT, print_header

GROUPS = {
    group.__name__: group
    for group in (
        mapping.exercise,
        mapping.first_release,
        mapping.shapes,
        mapping.deep_shapes,
        mapping.other_shapes,
        mapping.disk,
        learning.train,
        learning.train_large,
        learning.train_classes,
        learning.train_huge,
        learning.kmeans,
        learning.autoencoder,
        networks.network_extract,
        networks.network_fit,
        networks.network_stl10,
        scenes.scribbles,
        scenes.huge_scene,
        everyday.replay,
        everyday.jpegs,
        everyday.start_up,
        untuned.untuned_fit,
        untuned.untuned_segment,
        untuned.untuned_estimator,
    )
}

if unknown := set(sys.argv[1:]) - set(GROUPS):
    sys.exit(f"{', '.join(unknown)}: the groups are {', '.join(GROUPS)}")
compileall.compile_dir(ROOT / "cnnpipe", quiet=1)  # As pip does for an installed package, and did for the peers.
logging.disable(logging.WARNING)
(ROOT / "work").mkdir(exist_ok=True)
with tempfile.TemporaryDirectory(dir=ROOT / "work") as folder, contextlib.chdir(folder):
    print_header()
    for name in sys.argv[1:] or GROUPS:
        GROUPS[name]()
