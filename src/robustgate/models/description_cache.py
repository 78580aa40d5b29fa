"""Remembering facts about a model that take seconds to find, because of the imports they need.

Of what timm and torchvision say of a model, only the library's own constants are kept. The weights
are found and hashed afresh each time.
"""

import json
import os
from collections.abc import Callable
from contextlib import suppress
from importlib.metadata import version
from pathlib import Path
from typing import Any

from robustgate.models.declarations import Declaration
from robustgate.models.fetching import published_on_hub
from robustgate.models.sources import Description
from robustgate.storage.cache.in_use import cache_entry
from robustgate.storage.files import cache_home, digest, sha256_of, write_json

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
    if fields := read_facts(key, cache):
        known = Description(**fields)
        if known.hub and not own:  # the hub's cache may have moved on to a later revision
            repository, revision, name = known.hub
            own = published_on_hub(repository, revision, [name], declared.origin)
        weights = Path(own or str(known.weights))
        if weights.is_file():
            return known._replace(weights=weights)
    known = describe()
    write_facts(key, known._asdict() | {"weights": str(known.weights)}, cache)
    return known


def read_facts(key: str, cache: Path | None = None) -> dict[str, Any] | None:
    """None unless they are as `write_facts` left them."""
    try:
        # Asking for an entry that is not there would leave a trace of it.
        ((cache or cache_home()) / "descriptions" / f"{key}.json").stat()
        path = cache_entry("descriptions", f"{key}.json", cache)
        stored = json.loads(path.read_bytes())
        intact = stored["seal"] == digest(path.name, stored["fields"])
        return dict(stored["fields"]) if intact else None
    except (OSError, ValueError, KeyError, TypeError):
        return None


def write_facts(key: str, fields: dict[str, Any], cache: Path | None = None) -> None:
    """`key` is a hash of all that the facts depend on."""
    path = cache_entry("descriptions", f"{key}.json", cache)
    with suppress(OSError):  # a cache that cannot be written to is reported by its real work
        write_json(path, {"fields": fields, "seal": digest(path.name, fields)})
