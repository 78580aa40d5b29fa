"""The zoo: cards for public ImageNet weights, which `zoo:NAME` stands for."""

from functools import cache
from pathlib import Path

from robustgate.errors import RobustgateError, nearest
from robustgate.spec.cards import About, Card
from robustgate.spec.config import load_yaml
from robustgate.spec.models import Checkpoint

PREFIX = "zoo:"

# Where a wheel has them, and where a checkout does.
_PACKED = Path(__file__).with_name("zoo_cards")
_FOLDER = _PACKED if _PACKED.is_dir() else Path(__file__).parents[3] / "registry/zoo"


def names() -> list[str]:
    return sorted(path.stem for path in _FOLDER.glob("*.yaml"))


@cache
def card(name: str) -> Card:
    if name not in names():
        hint = f"Did you mean '{match}'? " if (match := nearest(name, names())) else ""
        raise RobustgateError(f"The zoo has no card '{name}'. {hint}robustgate zoo lists them.")
    return load_yaml(_FOLDER / f"{name}.yaml", Card, "model card")


def about(model: Checkpoint) -> About:
    """From its card, or its twin's, or the zoo's card for the same published weights."""
    if (found := model.about) is None and model.twin:
        found = about(model.twin)
    if found is None and model.weights is None:
        found = next((c.about for c in map(card, names()) if c.source == model.source), None)
    if found and found.size not in (None, model.preprocess.size):
        return found.model_copy(update={"flops": None, "size": None})
    return found or About()
