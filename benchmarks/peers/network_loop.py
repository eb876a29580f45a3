"""A bare ONNX Runtime loop over images.npy with graph.onnx, saving each layer's mean. It takes the batch size."""

import os
import sys

import numpy as np
import onnxruntime

MEAN, DEVIATION = np.array([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]], np.float32)[..., None, None]

batch_size, images = int(sys.argv[1]), np.load("images.npy", mmap_mode="r")
options = onnxruntime.SessionOptions()
options.intra_op_num_threads = len(os.sched_getaffinity(0))
options.add_free_dimension_override_by_name("row", images.shape[1])
options.add_free_dimension_override_by_name("column", images.shape[2])
session = onnxruntime.InferenceSession("graph.onnx", options)
rows = []
for start in range(0, len(images), batch_size):
    pixels = images[start : start + batch_size].transpose(0, 3, 1, 2).astype(np.float32, order="C") / 255
    layers = session.run(None, {"images": (pixels - MEAN) / DEVIATION})
    rows.append(np.hstack([maps.mean(axis=(2, 3)) for maps in layers]))
np.save("peer-pooled.npy", np.concatenate(rows))
