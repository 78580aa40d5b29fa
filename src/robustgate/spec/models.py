"""What is known about a model once it has been pulled, and once it has been exported."""

from robustgate import files
from robustgate.spec.cards import Preprocess
from robustgate.spec.declarations import Code, has_gradients
from robustgate.spec.records import Document


class Checkpoint(Document):
    """A card with everything that its source knows filled in."""

    name: str
    source: str
    card_sha256: str
    weights: str | None  # as the card gives it; None for the source's own
    weights_key: str | None
    weights_suffix: str | None  # timm reads a file by this; None where a factory makes the weights
    weights_sha256: str
    preprocess: Preprocess
    classes: tuple[str, ...]
    code: Code | None = None

    @property
    def has_gradients(self) -> bool:
        return has_gradients(self.source)

    @property
    def title(self) -> str:
        return f"{self.source} ({self.weights})" if self.weights else self.source


class Model(Checkpoint):
    """A checkpoint and the ONNX file made from it."""

    onnx_sha256: str

    @property
    def fingerprint(self) -> str:
        """Two models with one fingerprint give the same answer for every photo."""
        return files.digest(self.onnx_sha256, self.preprocess.digest(), self.classes)
