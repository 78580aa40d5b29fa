"""What a weights file or an ONNX file says of its own classes and preprocessing.

No standard covers this, so these are the keys and the forms that training tools use.
"""

import ast
import json
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any

from robustgate.errors import RobustgateError
from robustgate.models.class_files import told_apart
from robustgate.spec.cards import Card, PreprocessChanges

_CLASS_KEYS = (
    *("class_to_idx", "idx_to_class", "id2label", "label2id"),
    *("classes", "class_names", "label_names", "names", "labels"),
)
_PREPROCESS_KEYS = {
    "size": ("input_size", "img_size", "image_size", "imgsz"),
    "crop": ("crop_pct",),
    "mode": ("crop_mode",),
    "interpolation": ("interpolation",),
    "mean": ("mean", "image_mean"),
    "std": ("std", "image_std"),
}
# Where timm, Lightning and others keep a run's settings, beside its weights.
_SECTIONS = ("args", "hyper_parameters", "config", "pretrained_cfg", "meta")


def stated_classes(metadata: Mapping[Any, Any]) -> tuple[str, ...] | None:
    """In the order of the outputs."""
    for value in _values(metadata, _CLASS_KEYS):
        with suppress(ValueError, TypeError):
            card = Card(source="onnx:model", classes=tuple(map(str, told_apart(_in_order(value)))))
            return tuple(card.classes or ())
    return None


def stated_preprocess(metadata: Mapping[Any, Any]) -> dict[str, Any]:
    """By a card's keys. A value that a card could not hold, such as a mean of 128, is left out."""
    found = {
        key: value
        for key, names in _PREPROCESS_KEYS.items()
        for value in list(_values(metadata, names))[:1]
    }
    if isinstance(found.get("size"), list | tuple):
        found["size"] = found["size"][-2:]  # timm's starts with the channels
    stated: dict[str, Any] = {}
    for keys in (("size",), ("crop",), ("mode",), ("interpolation",), ("mean", "std")):
        with suppress(ValueError, TypeError, KeyError):
            valid = PreprocessChanges(**{key: found[key] for key in keys})
            stated |= valid.model_dump(exclude_none=True)
    return stated


def require_order(listed: Sequence[str] | None, stated: Sequence[str] | None, file: str) -> None:
    """A card may rename a file's classes, but not put the same names in another order."""
    if listed and stated and sorted(listed) == sorted(stated):
        for output, (ours, theirs) in enumerate(zip(listed, stated, strict=True)):
            if ours != theirs:
                raise RobustgateError(
                    f"{file} says that its output {output} is '{theirs}', but its card has "
                    f"'{ours}' there. List the card's classes in the file's order; or, if the file "
                    "is wrong, save it again with the right names."
                )


def _values(metadata: Mapping[Any, Any], keys: Sequence[str]) -> Iterator[Any]:
    sections = (_parsed(metadata.get(name)) for name in _SECTIONS)
    for section in (metadata, *(getattr(one, "__dict__", None) or one for one in sections)):
        if isinstance(section, Mapping):
            yield from (_parsed(section[key]) for key in keys if section.get(key) is not None)


def _parsed(value: object) -> object:
    """ONNX and safetensors hold only text, which is JSON or what Python's `str` gave."""
    for parse in (json.loads, ast.literal_eval) if isinstance(value, str) else ():
        with suppress(ValueError, TypeError, SyntaxError, RecursionError, MemoryError):
            return parse(str(value))
    return value


def _in_order(value: Any) -> tuple[str, ...]:
    if isinstance(value, str):
        value = [name.strip() for name in value.strip().split("\n" if "\n" in value else ",")]
    if isinstance(value, Mapping):
        by_name = all(type(number) is int for number in value.values())
        names = {n: name for name, n in value.items()} if by_name else value
        numbered = {int(number): name for number, name in names.items()}
        value = [numbered.get(number) for number in range(len(value))]
    if not isinstance(value, list | tuple) or not all(isinstance(name, str) for name in value):
        raise TypeError("not a list of names")
    return tuple(value)
