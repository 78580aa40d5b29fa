"""ONNX Runtime on one ready batch, again and again. Reports its images a second."""

import json
import math
import sys
import time

import numpy as np
import onnxruntime

job = json.loads(sys.argv[1])
options = onnxruntime.SessionOptions()
options.intra_op_num_threads = job["threads"]
provider = ("CPUExecutionProvider", dict[str, str]())
if job["device"] == "cuda":
    onnxruntime.preload_dlls()
    provider = ("CUDAExecutionProvider", {"use_tf32": "0"})
session = onnxruntime.InferenceSession(job["onnx"], options, providers=[provider])
if session.get_providers()[0] != provider[0]:
    sys.exit(f"ONNX Runtime could not start on {job['device']}.")
shape = job["batch"], 3, job["side"], job["side"]
inputs = {"images": np.random.default_rng(0).random(shape, np.float32)}

for _ in range(3):
    session.run(None, inputs)
batches, started = math.ceil(job["images"] / job["batch"]), time.perf_counter()
for _ in range(batches):
    session.run(None, inputs)
print(batches * job["batch"] / (time.perf_counter() - started))
