"""What `init` can find out about a model: from its own files, and then from the user's photos."""

import logging
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache
from typing import Any

import numpy as np

from robustgate.data.labels import match_labels
from robustgate.data.sources import SAMPLE, Source, open_source
from robustgate.errors import RobustgateError, gist
from robustgate.models.checkpoints import pull_checkpoint, source_module
from robustgate.models.declarations import Declaration
from robustgate.models.metadata import stated_classes, stated_preprocess
from robustgate.models.model import load_model
from robustgate.models.onnx_adapters import AmbiguousOutputError
from robustgate.models.sources import UNNORMALISED
from robustgate.project.init.trial import (
    NORMALISATIONS,
    Photos,
    Proof,
    Scorer,
    Settings,
    pick_photos,
    prove,
)
from robustgate.spec.cards import Preprocess, PreprocessChanges
from robustgate.spec.imagenet import imagenet_classes

logger = logging.getLogger(__name__)

_LARGEST_INPUT = 512  # photos that are all of one size up to this were made for a model


@dataclass
class Facts:
    """A key of `preprocess` that is in neither `known` nor `found` is not known at all."""

    known: Settings = field(default_factory=dict)  # the source gives these, so a card need not
    expected: Settings = field(default_factory=dict)  # the source's defaults, which may not hold
    found: Settings = field(default_factory=dict)  # stated in the file, or proved
    outputs: int | None = None
    classes: tuple[str, ...] | None = None
    classes_are_known: bool = False  # the source gives them
    proof: Proof = field(default_factory=Proof)
    photos: int = 0  # that the model was run on
    failure: str | None = None  # why it was not run

    @property
    def missing(self) -> list[str]:
        return Preprocess.missing(self.known | self.found)


def inspect_model(declared: Declaration, source: Source | None) -> Facts:
    """`source` has the user's photos, if they are at hand. Nothing of the user's is downloaded."""
    if not (declared.card.file or declared.saved_folder or declared.code):
        return Facts(known=dict.fromkeys(Preprocess.model_fields), classes_are_known=True)
    facts = _from_source(declared)
    labels = sorted({file.label for file in source.everything}) if source else []
    if declared.url:
        facts.failure = "its weights are at a URL"
        return facts
    try:
        _add_metadata(facts, declared)
        if facts.classes and not _name_the_labels(facts.classes, labels):
            facts.classes, facts.classes_are_known = None, False
        if facts.missing or not facts.classes:
            _add_trial(facts, declared, source or open_source(SAMPLE), is_sample=not source)
    except Exception as error:  # the user's model, which `doctor` reports on in full
        facts.failure = gist(error)
    return facts


def _from_source(declared: Declaration) -> Facts:
    kind, path = declared.card.kind, declared.root / (declared.weights_path or "")
    if kind in ("python", "torch") or (kind == "onnx" and declared.url):
        return Facts()
    try:
        described = source_module(kind).describe(declared, path)
    except AmbiguousOutputError:  # every command will ask for the card's `output`
        return Facts()
    given, classes = described.preprocess, described.classes
    if classes if kind == "onnx" else not declared.card.weights:  # our export, or a saved folder
        return Facts(given, {}, {}, described.outputs, classes, classes_are_known=bool(classes))
    if kind == "onnx":
        return Facts({"size": given["size"]} if "size" in given else {}, outputs=described.outputs)
    # Fine-tuning may change these. The crop and interpolation are the architecture's to say.
    expected = {key: given[key] for key in ("size", "mean", "std") if key in given}
    return Facts({key: given[key] for key in given.keys() - expected.keys()}, expected)


def _add_metadata(facts: Facts, declared: Declaration) -> None:
    card = declared.card
    if not (card.file and declared.weights_path) or facts.classes or card.kind == "torch":
        return
    if declared.card.kind == "onnx":
        from robustgate.models.sources.onnx_files import read_metadata
    else:
        from robustgate.models.weights import read_metadata

    metadata = read_metadata(declared.root / declared.weights_path, declared.weights_path)
    classes, facts.found = stated_classes(metadata), stated_preprocess(metadata)
    if classes and (facts.outputs is None or max(facts.outputs, 2) == len(classes)):
        facts.classes = classes
    if "size" in facts.known:
        facts.found.pop("size", None)
    if declared.card.kind in ("onnx", "python") and "mean" in facts.found:
        # The network itself may apply them, and only the photos can tell.
        facts.expected = {key: facts.found.pop(key) for key in UNNORMALISED}


def _add_trial(facts: Facts, declared: Declaration, source: Source, *, is_sample: bool) -> None:
    photos, labels = pick_photos(source), sorted({file.label for file in source.everything})
    if not photos.labels:
        raise RobustgateError(f"no photo of {source.text} can be read")
    geometries = _geometries(facts, photos)
    size = geometries[0]["size"]
    load = _loader(declared, _class_counts(facts, labels), size)
    outputs = load(size)(np.zeros((2, 3, *size), np.float32)).shape[1]
    if not facts.classes and outputs == 1000 and _outputs(labels, imagenet_classes()):
        facts.classes, facts.classes_are_known = imagenet_classes(), True
    if facts.classes and len(facts.classes) != outputs:
        facts.classes = None
    known = _outputs(photos.labels, facts.classes) if facts.classes else None
    if not known and is_sample:
        raise RobustgateError("none of your photos are at hand")
    if not known and len(labels) != outputs:
        raise RobustgateError(f"it has {outputs:,} outputs, and the data {len(labels):,} labels")
    if not known and len(set(photos.labels)) < outputs:
        raise RobustgateError(f"{len(photos.labels)} photos cannot show all of its classes")
    logger.info("Trying the model on %d photos of %s", len(photos.labels), source.text)
    settled = facts.known | facts.found
    proof = facts.proof = prove(
        load, photos, known, geometries, _normalisations(facts), size_is_known="size" in settled
    )
    facts.photos = len(photos.labels)
    if proof.outputs is None:  # also where the photos contradict the file
        facts.classes, facts.classes_are_known = None, False
    elif not facts.classes:
        facts.classes = tuple(sorted(labels, key=proof.outputs.__getitem__))
    proved = (proof.geometry or {}) | (proof.normalisation or {})
    if not proof.size_is_best:
        proved.pop("size", None)
    facts.found |= {key: value for key, value in proved.items() if key not in settled}


def _name_the_labels(classes: tuple[str, ...], labels: list[str]) -> bool:
    if labels:
        return _outputs(labels, classes) is not None
    # ImageNet's are often saved as words, and its data sets are labelled with WordNet ids.
    return len(classes) != len(imagenet_classes()) or classes == imagenet_classes()


def _outputs(labels: list[str], classes: tuple[str, ...]) -> dict[str, int] | None:
    """None if they are not this model's labels."""
    with suppress(RobustgateError):
        return match_labels(labels, classes, "")
    return None


def _geometries(facts: Facts, photos: Photos) -> list[Settings]:
    given = {k: v for k, v in (facts.known | facts.found).items() if k not in UNNORMALISED}
    shapes = {pixels.shape[:2] for pixels in photos.pixels}
    own = [s for s in shapes if len(shapes) == 1 and min(s) >= 8 and max(s) <= _LARGEST_INPUT]
    sizes = [given["size"]] if "size" in given else [facts.expected.get("size"), *own]
    sizes = [PreprocessChanges(size=size).size for size in sizes if size] or [(224, 224)]
    geometries = []
    for size in dict.fromkeys(sizes):
        usual: list[Settings] = [{"crop": 0.875}, {"crop": 1, "mode": "squash"}]
        for crop in [{"crop": 1}] if size in own or "crop" in given else usual:
            geometries.append({"interpolation": "bilinear"} | crop | given | {"size": size})
    return geometries


def _normalisations(facts: Facts) -> list[Settings]:
    def only_those(settings: Settings) -> Settings:
        return {key: tuple(np.resize(settings[key], 3).tolist()) for key in UNNORMALISED}

    if "mean" in facts.found:
        return [only_those(facts.found)]
    if "mean" in facts.known:  # the loaded model applies them
        return [UNNORMALISED]
    first = only_those(UNNORMALISED | facts.expected)
    return [first, *(other for other in NORMALISATIONS if other != first)]


def _class_counts(facts: Facts, labels: list[str]) -> list[int]:
    """A network must be built with as many outputs as its weights have."""
    counts = (facts.outputs, len(facts.classes or ()), len(labels), len(imagenet_classes()))
    return list(dict.fromkeys(max(count, 2) for count in counts if count))


def _loader(declared: Declaration, counts: list[int], first: Any) -> Callable[[Any], Scorer]:
    """With the first of `counts` that the weights fit."""
    faults = []
    for count in counts:
        load = cache(lambda size, count=count: _scorer(declared, count, size))
        try:
            load(first)
        except RobustgateError as error:
            faults.append(error)
        else:
            return load
    raise faults[0]


def _scorer(declared: Declaration, count: int, size: tuple[int, int]) -> Scorer:
    """An ONNX file is run as it is judged. Exporting a torch model would take too long."""
    is_onnx = declared.card.kind == "onnx"
    plain = UNNORMALISED if declared.card.weights else {}
    preprocess = PreprocessChanges(size=size, crop=1, interpolation="bilinear", **plain)
    card = declared.card.model_copy(update={"preprocess": preprocess})
    classes = tuple(f"output {number}" for number in range(count))
    unnamed = declared.model_copy(update={"card": card, "classes": classes})
    if is_onnx:
        from robustgate.models.runtime import onnx_scorer

        return onnx_scorer(load_model(unnamed).onnx, "cpu")
    _, model, _ = pull_checkpoint(unnamed)
    assert model is not None
    return model.on("cpu").score
