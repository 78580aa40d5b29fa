"""A card with the files it names found and hashed: all that is known before anything is loaded."""

import re
from importlib.machinery import PathFinder
from importlib.util import find_spec
from pathlib import Path

from robustgate import files
from robustgate.errors import RobustgateError
from robustgate.spec.cards import Card
from robustgate.spec.config import as_path, load_yaml, read_text, validate
from robustgate.spec.imagenet import imagenet_classes
from robustgate.spec.records import Record

# A scheme of two letters or more, so that C:\cards\model.yaml stays a path.
_SCHEME = re.compile(r"[A-Za-z]\w+:")


class Code(Record):
    """The module or package that a `python:` source comes from."""

    folder: str | None  # the folder to import it from; None if it is installed
    sha256: str


class Declaration(Record):
    origin: str
    card: Card
    classes: tuple[str, ...] | None
    weights_path: str | None
    weights_sha256: str | None
    code: Code | None

    @property
    def sha256(self) -> str:
        """Changes with the card's meaning, its class file, its local weights or its code."""
        code = self.code and self.code.sha256
        return files.digest(self.card.digest(), self.classes, self.weights_sha256, code)

    def class_list(
        self, outputs: int | None, known: tuple[str, ...] | None = None
    ) -> tuple[str, ...]:
        """The card's classes, else the source's, else ImageNet's; checked against `outputs`."""
        classes = self.classes or known or imagenet_classes()
        if outputs in (None, len(classes)):
            return classes
        if self.classes:
            raise RobustgateError(
                f"{self.origin} lists {len(classes):,} classes, but its source has {outputs:,} "
                "outputs. Name your own weights in the card, or correct the list."
            )
        raise RobustgateError(
            f"{self.origin} is not an ImageNet-1k classifier: it has {outputs:,} outputs. "
            "List its classes in a card."
        )


def has_gradients(source: str) -> bool:
    return not source.startswith("onnx:")


def declare(model: str) -> Declaration:
    """Resolve a card's path, or a bare source such as `timm:resnet18.a1_in1k`."""
    if _SCHEME.match(model):
        card, folder = validate({"source": model}, Card, "The model"), Path()
    elif not as_path(model).suffix and not as_path(model).is_file():
        name = as_path(model).name
        raise RobustgateError(
            f"'{model}' is neither a card nor a source. Write a card's path, such as "
            f"registry/{name}.yaml, or a source, such as timm:{name}."
        )
    else:
        card, folder = load_yaml(as_path(model), Card, "model card"), as_path(model).parent
    kind, _, address = card.source.partition(":")
    named = address if kind == "onnx" else card.weights
    weights = folder / as_path(named) if named else None
    if weights and not weights.is_file():
        raise RobustgateError(
            f"{model}: there is no weights file at {weights}. "
            "Give its path from the card's folder, or fetch it first (dvc pull, git lfs pull)."
        )
    return Declaration(
        origin=model,
        card=card,
        classes=_class_names(card, folder),
        weights_path=weights.as_posix() if weights else None,
        weights_sha256=files.sha256_of(weights) if weights else None,
        code=find_code(card.source, folder) if kind == "python" else None,
    )


def find_code(source: str, folder: Path) -> Code:
    """Look beside the card, in the current folder, then among installed packages."""
    top = re.split(r"[:.]", source)[1]
    PathFinder.invalidate_caches()
    for place in (folder, Path(), None):
        spec = PathFinder.find_spec(top, [str(place.absolute())]) if place else find_spec(top)
        if spec is not None:
            roots = map(Path, spec.submodule_search_locations or ())
            package = sorted(path for root in roots for path in root.rglob("*.py"))
            sources = [path for path in package or [Path(str(spec.origin))] if path.is_file()]
            sha256 = files.digest([files.sha256_of(path) for path in sources])
            return Code(folder=place and place.as_posix(), sha256=sha256)
    raise RobustgateError(
        f"{source}: there is no module {top}. Put it beside the card, or install it."
    )


def _class_names(card: Card, folder: Path) -> tuple[str, ...] | None:
    if not isinstance(card.classes, str):
        return card.classes
    path = folder / as_path(card.classes)
    names = [line.strip() for line in read_text(path, "class list").splitlines() if line.strip()]
    validate({"source": card.source, "classes": names}, Card, str(path))
    return tuple(names)
