"""Remembering what timm and torchvision say of a model, since importing them takes seconds.

Only the library's own constants are kept. The weights are found and hashed afresh each time.
"""

import json
import os
from collections.abc import Callable
from contextlib import suppress
from importlib.metadata import version
from pathlib import Path

from robustgate.models.declarations import Declaration
from robustgate.models.fetching import published_on_hub
from robustgate.models.sources import Description
from robustgate.storage.cache.in_use import cache_entry
from robustgate.storage.files import digest, sha256_of, write_json

LIBRARIES = ("timm", "torchvision")


def remembered(
    declared: Declaration, own: Path | None, describe: Callable[[], Description], cache: Path
) -> Description:
    card, folder = declared.card, Path(__file__).parent
    code = [folder / f"sources/{card.kind}_models.py", folder / "preprocess.py", Path(__file__)]
    key = digest(
        (card.source, own is None, bool(declared.classes)),
        (version(card.kind), [sha256_of(file) for file in code]),
        [os.environ.get(name) for name in ("TORCH_HOME", "XDG_CACHE_HOME")],
    )
    path = cache_entry("descriptions", f"{key}.json", cache)
    known = _read(path)
    if known:
        if known.hub and not own:  # the hub's cache may have moved on to a later revision
            repository, revision, name = known.hub
            own = published_on_hub(repository, revision, [name], declared.origin)
        weights = Path(own or str(known.weights))
        if weights.is_file():
            return known._replace(weights=weights)
    known = describe()
    fields = known._asdict() | {"weights": str(known.weights)}
    with suppress(OSError):  # a cache that cannot be written to is reported by its real work
        write_json(path, {"fields": fields, "seal": digest(path.name, fields)})
    return known


def _read(path: Path) -> Description | None:
    try:
        stored = json.loads(path.read_bytes())
        intact = stored["seal"] == digest(path.name, stored["fields"])
        return Description(**stored["fields"]) if intact else None
    except (OSError, ValueError, KeyError, TypeError):
        return None
