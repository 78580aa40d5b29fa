"""A card with the files it names found and hashed: all that is known before anything is loaded."""

import hashlib
import re
from pathlib import Path
from pkgutil import resolve_name

from pydantic import Field

from robustgate.errors import RobustgateError
from robustgate.models.class_files import read_class_file, title_hint, told_apart
from robustgate.models.isolation.imports import find_code, package_of, package_sha256
from robustgate.models.isolation.relocation import Relocation
from robustgate.models.onnx_parts import data_files
from robustgate.spec import zoo
from robustgate.spec.cards import Card, is_in_mlflow
from robustgate.spec.config import as_path, load_yaml, read_text, validate
from robustgate.spec.imagenet import imagenet_classes
from robustgate.spec.models import Code, Logged
from robustgate.spec.records import Record
from robustgate.spec.urls import is_url
from robustgate.storage import files
from robustgate.storage.credentials import strip_credentials

# A scheme of two letters or more, so that C:\cards\model.yaml stays a path.
_SCHEME = re.compile(r"[A-Za-z]\w+:")

# What `save_pretrained` writes, for a transformers model.
SAVED_CONFIG, SAVED_PROCESSOR = "config.json", "preprocessor_config.json"
SAVED_WEIGHTS = ("model.safetensors", "pytorch_model.bin")

# An earlier `init` wrote this above a mean and std that it had commented out.
_UNANSWERED = "# Unless the model normalises its input itself, give what it was trained with:"


class Declaration(Record):
    origin: str
    card: Card  # without the credentials in its URLs
    classes: tuple[str, ...] | None
    weights_path: str | None
    weights_sha256: str | None
    code: Code | None
    saved_folder: str | None = None  # of a transformers model that is not from the hub
    saved_sha256: str | None = None
    twin: "Declaration | None" = None
    label: str | None = None  # what to call a stored copy, whose source says nothing
    logged: Logged | None = None
    alias: str | None = None  # its card's source, if that is an alias in MLflow, which can be moved
    # With its credentials, so it is never written.
    url: str | None = Field(default=None, exclude=True, repr=False)
    root: Path = Field(default_factory=Path.cwd, exclude=True)  # absolute; the paths start from it
    relocate: Relocation | None = Field(default=None, exclude=True)
    weights_files: tuple[Path, ...] = Field(default=(), exclude=True)  # all that `sha256` pins
    describing_files: tuple[Path, ...] = Field(default=(), exclude=True)  # classes and configs

    @property
    def parts(self) -> tuple["Declaration", ...]:
        """Itself, and its twin if it has one."""
        return (self, self.twin) if self.twin else (self,)

    @property
    def torch_part(self) -> "Declaration":
        """Its twin if it has one, else itself."""
        return self.twin or self

    @property
    def has_factory(self) -> bool:
        return self.torch_part.code is not None

    @property
    def card_path(self) -> Path | None:
        """From the root. None for a bare source."""
        return card_path(self.origin)

    @property
    def file_title(self) -> str:
        """What messages call the file that has its weights."""
        if self.logged:
            return self.logged.uri
        return self.weights_path or self.card.file or self.card.source

    @property
    def can_be_corrected(self) -> bool:
        """Not so the card of a stored copy, or of another revision."""
        return not (self.label or self.relocate)

    @property
    def has_gradients(self) -> bool:
        return self.card.kind != "onnx" or self.twin is not None

    @property
    def sha256(self) -> str:
        """Changes with the card's meaning, or a local file that it names. See also `Code.files`."""
        code = self.code and self.code.sha256
        others = filter(None, (self.saved_sha256, self.twin and self.twin.sha256))
        return files.digest(self.card.digest(), self.classes, self.weights_sha256, code, *others)

    def as_built(self, code: Code | None) -> "Declaration":
        """With what a build of its factory has read, so that `sha256` covers all of that."""
        update = {"twin": self.twin.as_built(code)} if self.twin else {"code": code}
        return self.model_copy(update=update)

    def class_list(
        self, outputs: int | None, known: tuple[str, ...] | None = None
    ) -> tuple[str, ...]:
        """The card's classes, else the source's, else ImageNet's; checked against `outputs`."""
        classes = self.classes or known or imagenet_classes()
        if outputs in (None, len(classes)) or (outputs, len(classes)) == (1, 2):
            return classes
        if outputs == 1:
            raise RobustgateError(
                f"{self.origin} has one output. List two classes in a card: first the one that a "
                "low output means, then the one that a high output means."
            )
        if self.classes:
            raise RobustgateError(
                f"{self.origin} lists {len(classes):,} classes, but its source has {outputs:,} "
                "outputs. Name your own weights in the card, or correct the list."
                f"{title_hint(classes, outputs or 0)}"
            )
        raise RobustgateError(
            f"{self.origin} is not an ImageNet-1k classifier: it has {outputs:,} outputs. "
            "List its classes in a card."
        )


def declare(model: str, root: Path = Path(), relocate: Relocation | None = None) -> Declaration:
    """Resolve a card's path from `root`, or a bare source such as `timm:resnet18.a1_in1k`.

    With `relocate`, `root` is in a copy of another revision, which alone may supply the model.
    """
    card, folder = _read_card(model, Path(), root)
    # Another revision's card cannot be corrected, and the change that corrects it must get through.
    if relocate is None and not _SCHEME.match(model):
        _require_normalisation(card, as_path(model), root)
    return _declare(strip_credentials(model), card, folder, root, relocate)


def _require_normalisation(card: Card, path: Path, root: Path) -> None:
    if card.preprocess.mean is None and _UNANSWERED in read_text(root / path, "card", Card.MAX_MIB):
        raise RobustgateError(
            f"{path} still has the preprocess that init guessed, with mean and std commented out. "
            "Give the ones that the model was trained with, or `mean: 0` and `std: 1` if it "
            "normalises its input itself. The size, the crop and the order of the classes were "
            "guesses too: correct any that differ from training."
        )


def local_files(model: str, root: Path = Path()) -> list[Path]:
    """The local files that a card or source names, from `root`, whether or not they exist.

    An ONNX file names its own external data, so ask again once a missing one has been fetched.
    """
    return _local_files(*_read_card(model, Path(), root), root)


def card_path(model: str) -> Path | None:
    return None if _SCHEME.match(model) else as_path(model)


def twin_card_path(model: str, root: Path = Path()) -> Path | None:
    """From `root`, whether or not it exists."""
    card, folder = _read_card(model, Path(), root)
    path = card_path(card.twin) if card.twin else None
    return path and folder / path


def possible_saved_folder(model: str, root: Path = Path()) -> Path | None:
    """From `root`. Until that folder is there, its name could be a hub repository's."""
    card, folder = _read_card(model, Path(), root)
    return folder / as_path(card.address) if card.kind == "transformers" else None


def _read_card(model: str, base: Path, root: Path) -> tuple[Card, Path]:
    """The card, and the folder that its paths start from."""
    if model.startswith(zoo.PREFIX):
        return zoo.card(model.removeprefix(zoo.PREFIX)), base
    if _SCHEME.match(model):
        return validate({"source": model}, Card, "The model"), base
    path = base / as_path(model)
    if not path.suffix and not (root / path).is_file():
        raise RobustgateError(
            f"'{model}' is neither a card nor a source. Write a card's path, such as "
            f"registry/{path.name}.yaml, or a source, such as timm:{path.name}."
        )
    card = load_yaml(root / path, Card, "model card")
    # A blank `weights:` would otherwise have the published weights judged in place of the user's.
    blank = sorted(key for key in card.model_fields_set if getattr(card, key) in (None, ""))
    given = card.preprocess.model_dump(exclude_unset=True)
    blank += [f"preprocess.{key}" for key, value in given.items() if value is None]
    if blank:
        raise RobustgateError(f"{path}: {blank[0]} is empty. Give it a value, or remove the line.")
    return card, path.parent


def _read_twin(card: Card, folder: Path, root: Path) -> tuple[str, Card, Path]:
    name = str(card.twin)
    origin = strip_credentials(name) if _SCHEME.match(name) else (folder / as_path(name)).as_posix()
    twin, twin_folder = _read_card(name, folder, root)
    _require_gradients(twin, origin)
    return origin, twin, twin_folder


def _require_gradients(twin: Card, origin: str) -> None:
    if twin.kind == "onnx" or twin.twin:
        raise RobustgateError(
            f"The twin {origin} is an ONNX file, which has no gradients to lend. "
            "Name the torch model that the file was made from."
        )


def _declare(
    origin: str, card: Card, folder: Path, root: Path, relocate: Relocation | None
) -> Declaration:
    weights, saved = _weights_files(card, folder, root), _saved_folder(card, folder, root)
    for path in weights:
        _require(path, origin, root)
    configs = [root / path for path in _saved_configs(saved)]
    describing = [path for path in _describing_files(card, folder, root) if (root / path).is_file()]
    if relocate:
        for path in filter(None, (card_path(origin), *_local_files(card, folder, root))):
            relocate.require_own((root / path).absolute())
    _check_package_pin(card, origin)
    twin = _declare(*_read_twin(card, folder, root), root, relocate) if card.twin else None
    if twin:
        _require_gradients(twin.card, twin.origin)  # only now is a model in MLflow known
    declared = Declaration(
        origin=origin,
        card=card.without_credentials(),
        classes=read_classes(card, folder, root),
        weights_path=weights[0].as_posix() if weights else None,
        weights_sha256=joint_sha256([root / path for path in weights]),
        code=find_code(card.source, folder, root) if card.kind == "python" else None,
        saved_folder=saved and saved.as_posix(),
        saved_sha256=joint_sha256([path for path in configs if path.is_file()]),
        twin=twin,
        url=card.file if card.file and is_url(card.file) else None,
        root=root.absolute(),
        relocate=relocate,
        weights_files=tuple(weights),
        describing_files=tuple(describing),
    )
    if not is_in_mlflow(card.source):
        return declared
    # By name, since the registry is a layer above, and no other source may need MLflow.
    found: Declaration = resolve_name("robustgate.registry.logged_models:declare_logged")(declared)
    return found


def _check_package_pin(card: Card, origin: str) -> None:
    if card.package_sha256 is None:
        return
    package = package_of(card.source)
    if (installed := package_sha256(package)) != card.package_sha256:
        raise RobustgateError(
            f"{origin} pins the package {package} to {card.package_sha256}, but what is installed "
            f"hashes to {installed}. Install the version that it means, or update package_sha256."
        )


def _local_files(card: Card, folder: Path, root: Path) -> list[Path]:
    found = _weights_files(card, folder, root) + _describing_files(card, folder, root)
    if card.twin:
        found += _local_files(*_read_twin(card, folder, root)[1:], root)
    return found


def _describing_files(card: Card, folder: Path, root: Path) -> list[Path]:
    classes = [folder / as_path(card.classes)] if isinstance(card.classes, str) else []
    return _saved_configs(_saved_folder(card, folder, root)) + classes


def _saved_configs(saved: Path | None) -> list[Path]:
    return [saved / name for name in (SAVED_CONFIG, SAVED_PROCESSOR)] if saved else []


def _weights_files(card: Card, folder: Path, root: Path) -> list[Path]:
    if card.file is None:
        saved = _saved_folder(card, folder, root)
        choices = [saved / name for name in SAVED_WEIGHTS] if saved else []
        return [path for path in choices if (root / path).is_file()][:1] or choices[:1]
    if is_url(card.file) or is_in_mlflow(card.source):
        return []
    path = folder / as_path(card.file)
    return [path, *data_files(path, root)] if card.kind == "onnx" else [path]


def _saved_folder(card: Card, folder: Path, root: Path) -> Path | None:
    """As in transformers, a folder that exists is preferred to a repository of the same name."""
    if card.kind != "transformers":
        return None
    path = folder / as_path(card.address)
    return path if (root / path).is_dir() or card.address.startswith((".", "/", "~")) else None


def _require(path: Path, origin: str, root: Path) -> None:
    if (root / path).is_file():
        with (root / path).open("rb") as file:
            if file.read(64).startswith(b"version https://git-lfs"):
                raise RobustgateError(
                    f"{origin}: {path} is a Git LFS pointer, not weights. Run git lfs pull."
                )
        return
    pointers = (Path(f"{tracked}.dvc") for tracked in (path, *path.parents) if tracked.name)
    pointer = next((pointer for pointer in pointers if (root / pointer).is_file()), None)
    if pointer:
        remedy = f"DVC tracks it: run dvc pull {pointer}"
    else:
        remedy = "Give its path from the card's folder, or fetch it first (dvc pull, git lfs pull)."
    raise RobustgateError(f"{origin}: there is no weights file at {path}. {remedy}")


def joint_sha256(paths: list[Path]) -> str | None:
    """What `cat FILES | sha256sum` prints, so that a user can check a pin."""
    sha256 = hashlib.sha256()
    for path in paths:
        with path.open("rb") as file:
            hashlib.file_digest(file, lambda: sha256)
    return sha256.hexdigest() if paths else None


def read_classes(card: Card, folder: Path, root: Path) -> tuple[str, ...] | None:
    if not isinstance(card.classes, str):
        return card.classes
    path = folder / as_path(card.classes)
    names = told_apart(read_class_file(root / path))
    listed = validate({"source": card.source, "classes": names}, Card, str(path))
    assert isinstance(listed.classes, tuple)
    return listed.classes
