"""The kinds of model source. Each module has `describe`.

The torch ones have `build`, and those that a card can name have `blank`: the architecture with
random weights, drawn from torch's global generator. They also have `backbone`: the weights to
fine-tune from, whatever head they come with.
"""

from pathlib import Path
from typing import Any, NamedTuple


class Description(NamedTuple):
    """What a source knows about its model. A card fills in or overrides the rest."""

    weights: Path | None  # None where a factory makes the weights
    preprocess: dict[str, Any]
    outputs: int | None = None  # the number of classes, where it is fixed and known
    classes: tuple[str, ...] | None = None
    config: dict[str, Any] | None = None
    hub: tuple[str, str | None, str] | None = None  # the weights' repository, revision and file
    output: str | None = None  # of an ONNX file, where the scores are not in its first


# For a model that normalises its input itself.
UNNORMALISED = {"mean": (0, 0, 0), "std": (1, 1, 1)}
# The keys of `preprocess` that an export applies in its graph.
IN_THE_GRAPH = ("mean", "std", "channels")
