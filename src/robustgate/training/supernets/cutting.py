"""Cutting a network out of a trained supernet: its share of the weights, and new batch norms."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import cached_property, lru_cache, partial
from pathlib import Path

import numpy as np
import torch
from safetensors.torch import save_file
from torch.optim.swa_utils import update_bn

from robustgate.data.decoding import decode_pillow
from robustgate.data.manifest import Photo
from robustgate.models.bundle import CARD, WEIGHTS, write_torch_card
from robustgate.models.classifier import Classifier
from robustgate.models.flops import count
from robustgate.models.model import Model, load_torch_model, without_export
from robustgate.models.network import build_body, full_precision
from robustgate.models.preprocess import clean_input, to_batch
from robustgate.models.torch_model import TorchModel
from robustgate.spec.arrays import Pixels
from robustgate.spec.cards import About, Preprocess
from robustgate.spec.models import Checkpoint
from robustgate.spec.run_config import Device
from robustgate.spec.supernets import NETWORK_FAMILIES, Architecture
from robustgate.storage.files import digest, replacing
from robustgate.training.jobs import Photos
from robustgate.training.network import folded_state
from robustgate.training.supernets.sharing import share
from robustgate.versions import code_version

_BATCH_SIZE = 64


class Supernet:
    """The one in a training's folder. Batch norms are estimated on the first of its `photos`."""

    def __init__(self, folder: Path, photos: Photos, images: int, device: Device) -> None:
        model = load_torch_model(CARD, folder)
        self.checkpoint, self.body = model.checkpoint, build_body(model).requires_grad_(False)
        self._photos, self._chosen = photos, photos.manifest.photos[:images]
        self._device, self._inputs = device, lru_cache(maxsize=2)(self._prepare)
        self._sha256 = digest(
            self.checkpoint.weights_sha256,
            [photo.sha256 for photo in self._chosen],
            code_version("training/supernets/cutting.py", "training/supernets/sharing.py"),
        )

    def preprocess(self, size: int) -> Preprocess:
        return self.checkpoint.preprocess.model_copy(update={"size": (size, size)})

    def describe(self, architecture: Architecture) -> Checkpoint:
        """Its `weights_sha256` is of what its weights are made from, so that none need be made."""
        own = {
            "options": architecture.layers.plain(),
            "preprocess": self.preprocess(architecture.size),
            "weights_sha256": digest(self._sha256, architecture.digest()),
            "about": About(family=NETWORK_FAMILIES[architecture.family], training="supernet"),
        }
        checkpoint = self.checkpoint.model_copy(update=own)
        about = count(self._inherit(architecture), checkpoint)
        return checkpoint.model_copy(update={"about": about})

    def cut(self, architecture: Architecture) -> Classifier:
        network = self._inherit(architecture).to(self._device)
        inputs = self._inputs(architecture.size)
        parts = np.array_split(inputs, max(len(inputs) // _BATCH_SIZE, 1))
        batches = (torch.from_numpy(to_batch(list(part))) for part in parts)
        with full_precision():
            update_bn(batches, network, torch.device(self._device))
        return network.cpu()

    def model(self, architecture: Architecture, name: str) -> Model:
        """For the torch runtime. It is cut out only if the cache lacks some of its rows."""
        checkpoint = self.describe(architecture).model_copy(update={"label": name})
        return without_export(_Uncut(checkpoint, None, cut=partial(self.cut, architecture)))

    def write_card(self, architecture: Architecture, folder: Path) -> None:
        with replacing(folder / WEIGHTS) as path:
            save_file(folded_state(self.cut(architecture).body), path)
        write_torch_card(self.describe(architecture), folder, WEIGHTS, {}, format_version=1)

    def _inherit(self, architecture: Architecture) -> Classifier:
        body, tensors = share(self.body, architecture, len(self.checkpoint.classes))
        copies = {n: t.clone(memory_format=torch.contiguous_format) for n, t in tensors.items()}
        body.load_state_dict(copies, assign=True)
        return Classifier(body, self.preprocess(architecture.size)).eval().requires_grad_(False)

    def _prepare(self, size: int) -> Pixels:
        """As clean photos are for an evaluation."""
        preprocess = self.preprocess(size)

        def prepare(photo: Photo) -> Pixels:
            pixels = decode_pillow(self._photos.read(photo), preprocess.background)
            return clean_input(pixels, preprocess)

        with ThreadPoolExecutor() as pool:
            return np.stack(list(pool.map(prepare, self._chosen)))


@dataclass(frozen=True)
class _Uncut(TorchModel):
    cut: Callable[[], Classifier] = field(kw_only=True)

    @cached_property
    def classifier(self) -> Classifier:
        return self.cut()
