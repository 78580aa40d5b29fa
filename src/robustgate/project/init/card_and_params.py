"""The params and the card that `init` drafts for a user's own model and photos."""

import os
import re
import secrets
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from robustgate.data.sources import SAMPLE, Source, open_source, source_name
from robustgate.errors import RobustgateError, counted, listing
from robustgate.models.declarations import Declaration, declare
from robustgate.project.init.card import blanks, described, project_name, quoted
from robustgate.project.init.inspection import inspect_model
from robustgate.project.init.policies import PR_IMAGES
from robustgate.project.project import Project
from robustgate.spec.cards import BLANK, Card
from robustgate.spec.config import as_path, validate
from robustgate.spec.imagenet import imagenet_classes
from robustgate.spec.params import SHIPPED
from robustgate.spec.suites import BUILT_IN
from robustgate.spec.urls import is_url
from robustgate.storage.credentials import hide_credentials, strip_credentials

CARD = Path("registry/model.yaml")
_LEAST_FOR_A_CLASS = 5  # photos, on which one that is never predicted can block


@dataclass
class Draft:
    root: Path
    params_file: Path  # from the root, like the keys of `files`
    params: str
    full_suite: str = "full"
    has_gradients: bool = True  # of the model
    photos: Source | None = None  # where they are at hand
    images: int | None = None
    files: dict[Path, str] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)

    def set(self, **values: object) -> None:
        """Keeps each line's comment, in its column if the value leaves room."""
        for key, value in values.items():
            line = re.search(rf"(?m)^({key}: \S+ *)(#.*)?$", self.params)
            assert line is not None
            setting = f"{key}: {value if isinstance(value, int) else quoted(str(value))}  "
            new = setting.ljust(len(line[1])) + (line[2] or "")
            self.params = self.params.replace(line[0], new.rstrip(), 1)


def fill_in(
    own: Draft, model: str | None, weights: str | None, data: str | None, *, unlabelled: bool
) -> None:
    """Nothing is written, so a slip in an argument leaves nothing behind."""
    for text in filter(None, (model, weights, data)):
        if hide_credentials(text) != text:
            raise RobustgateError(
                f"{hide_credentials(text)} has credentials, which would be committed with the "
                "project. Give the URL without them."
            )
    if weights and not model:
        raise RobustgateError("--weights needs --model, such as timm:resnet18, to load them into.")
    if unlabelled and data in (None, SAMPLE):
        raise RobustgateError("--unlabelled needs --data, with photos of your own.")
    photos = _use_data(own, data, unlabelled=unlabelled) if data and data != SAMPLE else None
    labels = _labels(photos)
    if unlabelled or not (
        all(map(str.isdecimal, labels)) or set(labels) <= set(imagenet_classes())
    ):
        _leave_out_imagenet_sets(own)
    if model:
        own.set(model=_use_model(own, model, weights, photos).as_posix(), baseline=SHIPPED)
        own.params += f"project: {_new_id():<25}# marks its models in a shared MLflow\n"


def recall(own: Draft, project: Project) -> None:
    """What an existing project's params say of its model and photos."""
    params = project.params
    own.has_gradients = project.declare(params.model).has_gradients
    if not (source_name(params.data) or "://" in params.data):
        source = project.open_source(params.data)
        own.photos = source.without_labels() if params.unlabelled else source
        own.images = params.images


def _new_id() -> str:
    """It starts with a letter, so that YAML never reads it as a number."""
    return f"p{secrets.token_hex(6)}"


def _use_data(own: Draft, data: str, *, unlabelled: bool) -> Source | None:
    """Returns the photos, where they are at hand and have labels."""
    own.set(
        data=data if "://" in data else _portable(own, data), suite="pr", policy="gates/pr.yaml"
    )
    own.params += "unlabelled: true\n" * unlabelled
    source = open_source(data, root=own.root)
    if source_name(data) or "://" in data:  # listing these could mean a long download
        own.notes.append(
            f"{data} was not listed. If it has many more than {PR_IMAGES:,} photos, set images in "
            f"{own.params_file}."
        )
        return None
    own.photos = source.without_labels() if unlabelled else source
    enough = max(PR_IMAGES, _LEAST_FOR_A_CLASS * len(_labels(own.photos)))
    if len(own.photos.everything) >= 2 * enough:
        own.images = enough
        own.set(images=enough)
    return None if unlabelled else source


def _labels(photos: Source | None) -> list[str]:
    return sorted({file.label for file in photos.everything}) if photos else []


def _leave_out_imagenet_sets(own: Draft) -> None:
    """For the nightly run, since ImageNet-A, -O and -R need a model with ImageNet's classes."""
    text = BUILT_IN["full"].read_text(encoding="utf-8")
    families = text[text.index("format_version") : text.index("\ndataset:")]
    own.full_suite = "gates/suites/full.yaml"
    own.files[Path(own.full_suite)] = f"# The full suite, less ImageNet-A, -O and -R.\n{families}"


def _use_model(own: Draft, model: str, weights: str | None, photos: Source | None) -> Path:
    suffix = as_path(model).suffix.lower()
    if suffix in (".yaml", ".yml"):
        if weights:
            raise RobustgateError(
                f"{model} is a card, so name the weights in it, not in --weights."
            )
        own.has_gradients = declare(model, own.root).has_gradients
        return Path(_portable(own, model))
    if suffix == ".pt2" and not model.startswith("torch:"):
        model = f"torch:{model}"
    if not model.startswith("torch:") and suffix in (
        ".pt",
        ".pth",
        ".ckpt",
        ".safetensors",
        ".bin",
    ):
        raise RobustgateError(
            f"{strip_credentials(model)} has weights, but does not say what network they are for. "
            "Give it as --weights, with a --model such as timm:resnet18 or python:MODULE:FACTORY."
        )
    if suffix == ".onnx" and not model.startswith("onnx:"):
        model = f"onnx:{model}"
    declared = declare(model, own.root)
    if declared.label:
        raise RobustgateError(
            f"robustgate has judged {model} already. Write a card with only `source: {model}`, "
            "and give that as --model."
        )
    validate({"source": model, "weights": weights}, Card, "The model")
    if weights and not is_url(weights) and not (own.root / as_path(weights)).is_file():
        raise RobustgateError(f"There is no weights file at {weights}. Check the path.")
    if (own.root / CARD).exists():
        raise RobustgateError(f"{CARD} exists already. Give it as --model, or rename it.")
    own.has_gradients = declared.has_gradients
    declared = _with_weights(declared, weights) if weights else declared
    own.files[CARD] = "".join(f"{line}\n" for line in _card(own, declared, photos))
    return CARD


def _with_weights(declared: Declaration, weights: str) -> Declaration:
    place = {"url": weights} if is_url(weights) else {"weights_path": as_path(weights).as_posix()}
    card = declared.card.model_copy(update={"weights": weights})
    return declared.model_copy(update={"card": card, "weights_sha256": None, **place})


def _card(own: Draft, declared: Declaration, photos: Source | None) -> Iterator[str]:
    card, weights = declared.card, declared.card.weights
    is_local = declared.saved_folder or (card.is_whole_model and declared.weights_files)
    source = f"{card.kind}:{_from_card(own, card.address)}" if is_local else card.source
    source = declared.logged.uri if declared.logged else source
    is_named = declared.logged and (
        declared.logged.version or card.name != Card.model_fields["name"].default
    )
    yield "format_version: 1"
    name = card.name if is_named else project_name(own.root)
    yield f"name: {quoted(name)}  # the registered model in MLflow"
    yield f"source: {quoted(source)}"
    if weights:
        yield f"weights: {quoted(weights if is_url(weights) else _from_card(own, weights))}"
    if declared.url:
        yield "# sha256: ...  # the pipeline needs it; robustgate doctor prints it"
    facts = inspect_model(declared, photos)
    yield from described(facts, _labels(photos))
    if (
        weights
        and card.kind == "torchvision"
        and card.address.startswith(("googlenet", "inception"))
    ):
        yield "# options: {transform_input: true}  # if it was fine-tuned; otherwise false"
    if card.kind == "onnx":
        yield "# twin: float.yaml  # the torch model that it was made from, to lend gradients"
    if keys := blanks(facts):
        cause = facts.failure or f"{counted(facts.photos, 'photo')} did not prove them"
        own.notes.append(
            f"{CARD} has {BLANK} for {listing(keys, limit=6)}: the model does not state them, and "
            f"init could not find them out ({cause}). Fill them in from your training code. Until "
            "then, every command refuses the card."
        )


def _portable(own: Draft, text: str) -> str:
    """A path inside the project is written from its root, so that it holds in another clone."""
    path = as_path(text)
    return path.relative_to(own.root).as_posix() if path.is_relative_to(own.root) else text


def _from_card(own: Draft, text: str) -> str:
    path = as_path(_portable(own, text))
    return (path if path.is_absolute() else Path(os.path.relpath(path, CARD.parent))).as_posix()
