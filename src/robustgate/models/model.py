"""A model that is ready to be measured: its ONNX file, exported once and kept in the cache."""

import logging
import os
import re
import uuid
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from robustgate.data.decoding import decode_pillow
from robustgate.data.sources import SAMPLE, open_source
from robustgate.errors import RobustgateError
from robustgate.models.checkpoints import pull_checkpoint
from robustgate.models.declarations import Declaration, declare
from robustgate.models.description_cache import LIBRARIES, read_facts, write_facts
from robustgate.models.onnx_operators import Operators, read_operators
from robustgate.models.preprocess import clean_input, to_batch
from robustgate.models.torch_model import TorchModel
from robustgate.spec.arrays import Batch
from robustgate.spec.models import Checkpoint, ModelInfo
from robustgate.storage.cache.in_use import cache_entry
from robustgate.storage.cache.writing import writing_to
from robustgate.storage.files import cache_home, digest, sha256_of, write_text
from robustgate.versions import export_version

logger = logging.getLogger(__name__)

SAMPLE_PHOTOS = 12  # as many as the export's parity check reads


@dataclass(frozen=True)
class Model:
    """It can be pickled, and used from any folder."""

    info: ModelInfo
    onnx: Path
    torch: TorchModel | None  # for an ONNX file, its twin

    @property
    def torch_sha256(self) -> str | None:
        """What attacks and the torch runtime depend on, beside the fingerprint. Made once."""
        return self.torch.sha256 if self.torch else None

    def operators(self) -> Operators:
        """Of the ONNX file, which must be unchanged. They show what a torch model does, too."""
        if sha256_of(self.onnx) != self.info.onnx_sha256:
            raise RobustgateError(f"{self.onnx} has changed since its export. Run again.")
        known = read_facts(_operators_key(self.info.onnx_sha256))
        return Operators(**known) if known else read_operators(self.onnx)


def has_plain_weights(model: TorchModel) -> bool:
    """Whether its export found that its weights file is its state dict, as safetensors."""
    return model.checkpoint.kind in LIBRARIES and bool(read_facts(_plain_weights_key(model)))


def _operators_key(onnx_sha256: str) -> str:
    return digest("operators", onnx_sha256, export_version())


def _plain_weights_key(model: TorchModel) -> str:
    return digest("plain weights", model.sha256, export_version())


def load_model(card: str | Declaration, root: Path = Path(), cache: Path | None = None) -> Model:
    """Pull and export a model.

    Args:
        card: a card's path, a source such as `timm:resnet18.a1_in1k`, or what `declare` gave,
            as for a model of another revision.
        root: the folder that a card's path starts from. A declaration knows its own.
        cache: where exports are kept. The user's cache by default.
    """
    declared = declare(card, root) if isinstance(card, str) else card
    cache = cache or cache_home()
    return export_model(*pull_checkpoint(declared, cache), cache)


def without_export(model: TorchModel) -> Model:
    """For comparing many networks in the torch runtime. With no file, it has no fingerprint of its
    own, so its results must be neither saved nor judged.
    """
    return Model(ModelInfo(**dict(model.checkpoint), onnx_sha256=""), Path(os.devnull), model)


def load_torch_model(
    card: str | Declaration, root: Path = Path(), cache: Path | None = None
) -> TorchModel:
    """As `load_model`, for a surrogate or a teacher, which is never exported."""
    declared = declare(card, root) if isinstance(card, str) else card
    _, torch_model, _ = pull_checkpoint(declared, cache)
    if torch_model is None:
        raise RobustgateError(
            f"{declared.origin} is an ONNX file, which has no gradients. "
            "Name the torch model that it was made from."
        )
    return torch_model


def built_sha256(declared: Declaration) -> str:
    """A hash of a card and its files, with all that its factory reads if it has one."""
    code = declared.torch_part.code
    if code is None or code.files:  # only a build notes files
        return declared.sha256
    return declared.as_built(load_torch_model(declared).checkpoint.code).sha256


def export_model(
    checkpoint: Checkpoint, torch_model: TorchModel | None, given: Path | None, cache: Path
) -> Model:
    """Export into the cache, unless an intact export of the same checkpoint is there.

    The first three arguments are what `pull_checkpoint` returns.
    """
    unused = {"name", "card_sha256", "weights", "twin", "label", "about", "logged"}
    inputs = checkpoint.model_dump(mode="json", exclude=unused)
    receipt = cache_entry("onnx", f"{digest(inputs, export_version())}.sha256", cache)
    onnx = None if checkpoint.runs_own_code else _kept_export(receipt, cache)
    if onnx is None:
        # Named by its content, so that no other run ever puts different bytes in its place.
        fresh = cache_entry("onnx", f"{uuid.uuid4().hex}.onnx.partial", cache)
        with writing_to(cache):
            try:
                _export(checkpoint, torch_model, given, fresh, cache)
                onnx = fresh.replace(cache_entry("onnx", f"{sha256_of(fresh)}.onnx", cache))
            finally:
                with suppress(OSError):
                    fresh.unlink()
            write_text(receipt, onnx.stem)
            write_facts(_operators_key(onnx.stem), read_operators(onnx)._asdict(), cache)
    return Model(ModelInfo(**dict(checkpoint), onnx_sha256=onnx.stem), onnx, torch_model)


def _kept_export(receipt: Path, cache: Path) -> Path | None:
    with suppress(FileNotFoundError):
        sha256 = receipt.read_bytes()
        if re.fullmatch(b"[0-9a-f]{64}", sha256):
            onnx = cache_entry("onnx", f"{sha256.decode()}.onnx", cache)
            if sha256_of(onnx) == onnx.stem:
                return onnx
        logger.warning("The export that %s names is damaged. Exporting it again.", receipt)
    return None


def _export(
    checkpoint: Checkpoint,
    torch_model: TorchModel | None,
    given: Path | None,
    onnx: Path,
    cache: Path,
) -> None:
    if given is not None:
        from robustgate.models.sources.onnx_files import adopt

        adopt(checkpoint, given, onnx)
        return
    assert torch_model is not None
    if torch_model.run(_export_torch, sample_batch(checkpoint), onnx):
        write_facts(_plain_weights_key(torch_model), {"plain": True}, cache)


def _export_torch(model: TorchModel, photos: Batch, onnx: Path) -> bool:
    """The imports are in here so that, for a `python:` model, only its own process pays for them.

    Returns what `has_plain_weights` is to say.
    """
    from robustgate.models.export import export_onnx
    from robustgate.models.weights import holds_state

    export_onnx(model.classifier.cpu(), photos, onnx, model.checkpoint)
    return model.checkpoint.kind in LIBRARIES and holds_state(model.weights, model.classifier.body)


def sample_batch(checkpoint: Checkpoint) -> Batch:
    """The sample photos, not the user's, so that changing the data exports nothing again."""
    sample = open_source(SAMPLE, root=Path(__file__).parent)  # the user may have a folder `sample`
    paths = [sample.files.root / file.path for file in sample.labelled()[:SAMPLE_PHOTOS]]
    photos = [decode_pillow(path.read_bytes()) for path in paths]
    return to_batch([clean_input(photo, checkpoint.preprocess) for photo in photos])
