"""The text of the card that `init` drafts. What is not known is left as a blank, never guessed."""

import json
import re
import unicodedata
from collections.abc import Iterator
from pathlib import Path

from ruamel.yaml import YAML

from robustgate.project.git import ask_git
from robustgate.project.init.inspection import Facts
from robustgate.spec.cards import BLANK, Card, Preprocess

_MOST_LABELS_SHOWN = 200


def quoted(text: str) -> str:
    """As YAML, in quotes only where it would otherwise be read as something else."""
    plain = re.fullmatch(r"[\w./][\w./@+-]*(:[\w./@+-]+)*", text)
    return text if plain and YAML(typ="safe").load(text) == text else json.dumps(text)


def project_name(root: Path) -> str:
    """The repository's name, then the project's folder in it, in letters that MLflow can use."""
    top = Path(ask_git(root, "rev-parse", "--show-toplevel") or root).resolve()
    # A clone may be in a folder of any name, such as /app, but its origin stays the same.
    origin = re.split(r"[/\\:]", ask_git(root, "remote", "get-url", "origin").rstrip("/"))[-1]
    parts = (origin.removesuffix(".git") or top.name, *root.relative_to(top).parts)
    text = unicodedata.normalize("NFC", "-".join(parts))
    name = re.sub(r"[^\w.]+", "-", text)[-200:].strip("-.") or "model"
    # Every card that has no name of its own shares the default one.
    return f"{name}-model" if name == Card.model_fields["name"].default else name


def blanks(facts: Facts) -> list[str]:
    return ["classes"] * (not facts.classes and not facts.classes_are_known) + facts.missing


def described(facts: Facts, labels: list[str]) -> Iterator[str]:
    """The lines for `classes` and `preprocess`, each with what it rests on."""
    if facts.proof.outputs:
        right = facts.proof.right
        yield f"# init ran the model on {facts.photos} photos, and it was right on {right}."
        yield "# A value below that the model's file does not state was shown by those photos."
    if "classes" in blanks(facts):
        yield f"classes: {BLANK}  # a name for each output, in the model's order: a list or a file"
        if 1 < len(labels) <= _MOST_LABELS_SHOWN:
            yield f"# torchvision's ImageFolder would order your labels {_listed(sorted(labels))}"
    elif not facts.classes_are_known:
        yield f"classes: {_listed(facts.classes)}"
    if facts.found or facts.missing:
        yield "preprocess:"
    for key in Preprocess.model_fields:
        if key in facts.found:
            yield f"  {key}: {_listed(facts.found[key])}"
        elif key in facts.missing:
            default = facts.expected.get(key)
            hint = f"; the source's own is {_listed(default)}" if default else ""
            yield f"  {key}: {BLANK}  # as in training{hint}"


def _listed(value: object) -> str:
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(_listed, value))}]"
    return quoted(value) if isinstance(value, str) else f"{value:.6g}"
