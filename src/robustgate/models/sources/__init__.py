"""The kinds of model source. Each module has `describe`, and those with gradients have `build`."""

from pathlib import Path
from typing import Any, NamedTuple


class Description(NamedTuple):
    """What a source knows about its model. A card fills in or overrides the rest."""

    weights: Path | None  # None where the weights exist only in memory
    weights_sha256: str
    preprocess: dict[str, Any]
    outputs: int | None = None  # the number of classes, where it is fixed and known
    classes: tuple[str, ...] | None = None


# For a model that normalises its input itself.
UNNORMALISED = {"mean": (0, 0, 0), "std": (1, 1, 1)}
