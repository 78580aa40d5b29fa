"""A registered version as a card, so that it can be measured like any other model."""

import shutil
from pathlib import Path

from filelock import FileLock
from mlflow.entities.model_registry import ModelVersion

from robustgate.models.bundle import CARD
from robustgate.models.declarations import Declaration, declare
from robustgate.registry import model_files
from robustgate.registry.references import parse_uri, resolve
from robustgate.registry.store import Store, open_store
from robustgate.spec.params import CHAMPION
from robustgate.storage.cache.in_use import cache_entry


def declare_version(baseline: str, name: str, home: Path, params_file: Path) -> Declaration:
    """`champion` (of the registered model `name`), or a `models:/` URI, from MLflow alone.

    The store is always asked which version that is. Only its files come from the cache.
    """
    name, which = (name, CHAMPION) if baseline == CHAMPION else parse_uri(baseline)
    with open_store(home, params_file, create=False) as store:
        version = resolve(store, name, which)
        declared = declare(str(_cached_bundle(store, version) / CARD))
    alias = f" ({which})" if isinstance(which, str) else ""
    # The stored card has the name that the model had then, and MLflow can rename one.
    card = declared.card.model_copy(update={"name": version.name})
    label = f"{version.name} v{version.version}{alias}"
    return declared.model_copy(update={"card": card, "label": label})


def _cached_bundle(store: Store, version: ModelVersion) -> Path:
    bundle = cache_entry("versions", model_files.contents_of(store, version).sha256)
    bundle.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(f"{bundle}.lock"):
        if not model_files.is_bundle_of(store, version, bundle):
            shutil.rmtree(bundle, ignore_errors=True)
            model_files.download(store, version, bundle)
    return bundle
