"""Naming a version, and finding the one that a name stands for."""

import re
import unicodedata

from mlflow.entities.model_registry import ModelVersion

from robustgate.errors import RobustgateError, listing
from robustgate.registry.champion import read_champion_log
from robustgate.registry.mlflow_helpers import MISSING, all_pages, ignoring
from robustgate.registry.store import Store, first_champion_steps
from robustgate.spec.params import CHAMPION
from robustgate.spec.records import Record


class Registration(Record):
    """Where one set of results was recorded."""

    name: str
    version: int
    run_id: str
    results_sha256: str


def parse_uri(uri: str) -> tuple[str, int | str]:
    """The registered model's name, and a version's number or an alias."""
    match = re.fullmatch(r"models:/([^/@]+)(?:/([0-9]{1,9})|@([\w-]+))/?", uri)
    if not match:
        raise RobustgateError(
            f"'{uri}' does not name one version. Write models:/NAME/3 or models:/NAME@ALIAS."
        )
    return unicodedata.normalize("NFC", match[1]), match[3] or int(match[2])


def uri_of(version: ModelVersion) -> str:
    return f"models:/{version.name}/{version.version}"


def resolve(store: Store, name: str, which: int | str) -> ModelVersion:
    champion = read_champion_log(store, name).champion
    if which == CHAMPION and champion is None:
        steps = first_champion_steps(store.params_file)
        raise RobustgateError(f"{name} has no champion in MLflow at {store.address}. {steps}")
    if isinstance(which, str):
        # Asked for by itself, a missing alias gives the same error as a malformed request.
        aliases = store.client.get_registered_model(name).aliases | {CHAMPION: champion}
        if which not in aliases:
            known = sorted(alias for alias, number in aliases.items() if number)
            raise RobustgateError(
                f"{name} has no alias '{which}'. It has {listing(known) or 'none'}. "
                "Name one of its aliases or versions."
            )
        which = int(aliases[which])
    version = find_version(store, name, which)
    if version is None:
        raise RobustgateError(f"{name} has no version {which}. robustgate history lists them.")
    return version


def find_version(store: Store, name: str, number: int) -> ModelVersion | None:
    with ignoring(MISSING):
        return store.client.get_model_version(name, str(number))
    return None


def all_versions(store: Store, name: str, condition: str = "") -> list[ModelVersion]:
    """Oldest first. MLflow's filters cannot escape a quote, so a name that has one is left out."""
    conditions = [condition, "" if re.search(r"""['"`\\]""", name) else f"name = '{name}'"]
    found = all_pages(store.client.search_model_versions, " AND ".join(filter(None, conditions)))
    return sorted((v for v in found if v.name == name), key=lambda version: int(version.version))
