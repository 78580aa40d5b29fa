"""A registered version as a card, so that it can be measured like any other model."""

import shutil
from pathlib import Path

from filelock import FileLock
from mlflow.entities.model_registry import ModelVersion

from robustgate.models.bundle import CARD
from robustgate.models.declarations import Declaration, declare
from robustgate.registry import model_files
from robustgate.registry.champion import read_champion_log
from robustgate.registry.mlflow_helpers import MISSING, all_pages, ignoring
from robustgate.registry.references import find_version, resolve, uri_of
from robustgate.registry.store import Store
from robustgate.storage.cache.in_use import cache_entry
from robustgate.storage.files import digest

# On the registered model: the last version to pass with nothing to compare it with.
FIRST_RELEASE_TAG = "robustgate.first_release"
# The same, if it did so under `baseline: first`, which disowns what came before.
DECLARED_FIRST_TAG = "robustgate.declared_first"


def read_releases(
    store: Store, name: str, *, declared_only: bool = False
) -> tuple[bool, str | None]:
    """Whether `name` has a champion, and the URI of its first release.

    That is the oldest champion that has not been deleted. Until there is one, it is the version
    that passed as a first release, so that skipping its promotion lets no later model do the same.
    """
    tags = None
    with ignoring(MISSING):
        tags = store.client.get_registered_model(name).tags
    if tags is None:
        return False, None
    log = read_champion_log(store, name)
    numbers = [number for change in log.changes for number in (change.previous, change.version)]
    tag = DECLARED_FIRST_TAG if declared_only else FIRST_RELEASE_TAG
    numbers += [log.champion or int(tags.get(tag, 0))]
    versions = (find_version(store, name, number) for number in numbers if number)
    return log.champion is not None, next((uri_of(found) for found in versions if found), None)


def is_first_champion(store: Store, model: Declaration) -> bool:
    """Whether it is the champion that another tool set, and was not judged as another model."""
    log = read_champion_log(store, model.card.name)
    if log.changes or not (log.champion and model.logged):
        return False
    version = resolve(store, log.name, log.champion)
    if digest(version.source) not in model.logged.sources:
        return False
    is_judged = model_files.fingerprint_of(store, version) is not None
    return not is_judged or model_files.judged_model(store, version).card_sha256 == model.sha256


def released_names(store: Store) -> list[str]:
    """The registered models that have a champion or a first release."""
    models = all_pages(store.client.search_registered_models)
    return [model.name for model in models if read_releases(store, model.name)[1]]


def declare_version(store: Store, name: str, which: int | str) -> Declaration:
    """A version, by its number or an alias, from MLflow alone.

    The store is always asked which version that is. Only its files come from the cache.
    """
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
