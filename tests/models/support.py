"""From a card to its files and its logits, and a server to fetch weights from."""

import threading
from contextlib import contextmanager
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import numpy as np

from robustgate.models.bundle import write_bundle
from robustgate.models.checkpoints import pull_checkpoint
from robustgate.models.declarations import declare
from robustgate.models.model import export_model
from robustgate.models.predictor import Predictor
from robustgate.storage.files import cache_home
from tests.support import write

PREPROCESS = "preprocess: {size: 32, crop: 1, interpolation: bilinear}\n"


IMAGES = np.random.default_rng(0).random((3, 3, 32, 32), np.float32)


FACTORY_START = """
import os, sys
from pathlib import Path
import torch

def read(name):
    return float(open(name).read())

class Constant(torch.nn.Module):
    def __init__(self, value):
        super().__init__()
        self.value = float(value)

    def forward(self, images):
        return images.mean((2, 3)) + self.value
"""


def write_factory(folder, code):
    """card.yaml and net.py, in which `code` defines `build`."""
    write(folder / "net.py", f"{FACTORY_START}\n{code}\n")
    write(folder / "card.yaml", f"source: python:net:build\nclasses: [r, g, b]\n{PREPROCESS}")
    return folder


def value_of(torch_model):
    """What its `Constant` adds."""
    return torch_model.on("cpu").score(np.zeros_like(IMAGES[:1]))[0, 0]


def pulled(card):
    return pull_checkpoint(declare(str(card)))


def logits(files, images=IMAGES):
    return Predictor(files, "onnx", "cpu").logits(images)


def exported(card):
    return export_model(*pulled(card), cache_home())


def rebuilt(files, folder):
    """The model as a bundle gives it, once that has been moved."""
    card = write_bundle(files, folder / "bundle")
    again = exported(card.parent.rename(folder / "moved") / card.name)
    assert again.info.fingerprint == files.info.fingerprint
    assert again.info.has_gradients == files.info.has_gradients
    return again


@contextmanager
def serving(folder, allowed=lambda request: True):
    """Yields the server's host and port, and the list of paths that it has been asked for."""
    asked = []

    class Handler(SimpleHTTPRequestHandler):
        def do_GET(self):
            asked.append(self.path)
            super().do_GET() if allowed(self) else self.send_error(403)

        def log_message(self, *parts):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), partial(Handler, directory=folder)) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        try:
            yield f"127.0.0.1:{server.server_port}", asked
        finally:
            server.shutdown()
