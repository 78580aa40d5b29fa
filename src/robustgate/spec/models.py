"""What is known about a model once it has been pulled, and once it has been exported."""

from pathlib import Path
from typing import Any

from pydantic import Field, JsonValue

from robustgate.spec.cards import About, Preprocess
from robustgate.spec.records import Document, Record
from robustgate.storage import files


class Code(Record):
    """The code of a `python:` source, and what building the model read."""

    folder: str | None  # the folder to import it from; None if it is installed
    sha256: str
    # Each one's hash, by its path from the project's root; None if it was looked for and missing.
    files: dict[str, str | None] = Field(default_factory=dict)
    standalone: bool = False  # a stored copy's, which is given nothing of the present project

    def folders(self, root: Path) -> list[Path]:
        """Where its modules are looked for, in order."""
        if self.folder is None:
            return []
        places = [self.folder] if self.standalone else [self.folder, ".", "src"]
        return list(dict.fromkeys((root / place).resolve() for place in places))


class Logged(Record):
    """A model that the user's own code has logged in MLflow."""

    uri: str  # with a version's number in place of an alias
    alias: str | None = None  # that the card named it by
    version: int | None  # None if it has not been registered
    # Hashes of what a version of it may have as its source, which can hold a path or a password.
    sources: tuple[str, ...]
    model_id: str | None = None  # MLflow 3's
    run_id: str | None  # of its training


class Checkpoint(Document):
    """A card with everything that its source knows filled in."""

    name: str
    source: str
    card_sha256: str
    weights: str | None  # as the card gives it; None for the source's own
    weights_key: str | None
    weights_suffix: str | None  # timm reads a file by this; None where the weights are in no file
    weights_sha256: str
    preprocess: Preprocess
    classes: tuple[str, ...]
    code: Code | None = None
    config: dict[str, Any] | None = None  # a transformers model's architecture
    twin: "Checkpoint | None" = None
    label: str | None = None  # what to call a stored copy, whose source says nothing
    options: dict[str, JsonValue] = Field(default_factory=dict)  # for its constructor
    about: About | None = None
    output: str | None = None  # of an ONNX file, where the scores are not in its first
    trusted: bool = False  # it may be unpickled
    logged: Logged | None = None

    @property
    def kind(self) -> str:
        return self.source.partition(":")[0]

    @property
    def torch_model(self) -> "Checkpoint | None":
        """Where gradients come from: the model itself, or an ONNX file's twin."""
        return self.twin if self.kind == "onnx" else self

    @property
    def has_gradients(self) -> bool:
        return self.torch_model is not None

    @property
    def runs_own_code(self) -> bool:
        """The user's code may read or import things that no hash of ours covers."""
        return self.kind in ("python", "live") or self.trusted

    @property
    def title(self) -> str:
        source = self.logged.uri if self.logged else self.source
        return self.label or (f"{source} ({self.weights})" if self.weights else source)


class ModelInfo(Checkpoint):
    """A checkpoint and the ONNX file made from it."""

    onnx_sha256: str

    @property
    def fingerprint(self) -> str:
        """Two models with one fingerprint give the same answer for every photo."""
        return files.digest(self.onnx_sha256, self.preprocess.digest(), self.classes)
