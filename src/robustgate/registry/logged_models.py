"""Models that the user's own code has logged: `models:/NAME/3`, `models:/NAME@ALIAS`, `runs:/`."""

import shutil
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Literal, NamedTuple

import mlflow.models
from filelock import FileLock
from mlflow.entities.model_registry import ModelVersion
from mlflow.store.artifact.artifact_repo import ArtifactRepository

from robustgate.errors import RobustgateError, listing
from robustgate.models.declarations import Declaration, joint_sha256
from robustgate.models.onnx_parts import data_files
from robustgate.registry import model_files
from robustgate.registry.baseline import declare_version
from robustgate.registry.champion import read_champion_log
from robustgate.registry.flavor import MLMODEL
from robustgate.registry.mlflow_helpers import MISSING, all_pages, ignoring
from robustgate.registry.references import parse_uri, resolve, uri_of
from robustgate.registry.store import Store, open_store
from robustgate.spec.cards import Card
from robustgate.spec.models import Logged
from robustgate.storage.cache.in_use import cache_entry, cache_scratch
from robustgate.storage.cache.writing import is_intact, sign_folder
from robustgate.storage.files import digest, sha256_of


class LoggedFile(NamedTuple):
    """A copy of a model that the user's own code has logged in MLflow."""

    logged: Logged
    name: str  # of the registered model
    kind: Literal["onnx", "torch"]
    path: Path

    @property
    def sha256(self) -> str | None:
        return joint_sha256([self.path, *(data_files(self.path) if self.kind == "onnx" else ())])


def declare_logged(declared: Declaration) -> Declaration:
    """From here on it is an `onnx:` or `torch:` source, whose file is in the cache."""
    card, root, relocate = declared.card, declared.root, declared.relocate
    home = relocate.tree / root.resolve().relative_to(relocate.copy) if relocate else root
    found = _fetch(card, home)
    alias = {"alias": card.source if card.kind == "models" and "@" in card.source else None}
    if isinstance(found, Declaration):
        return found.model_copy(update=alias)
    logged, name, kind, path = found
    if kind != "onnx" and (card.twin or card.output):
        raise RobustgateError(
            f"{declared.origin} names a twin or an output, but {logged.uri} is a torch model, "
            "which needs neither. Remove them."
        )
    own = {
        "card": card.model_copy(update={"name": name, "source": f"{kind}:{logged.uri}"}),
        "logged": logged,
        "weights_path": path.as_posix(),
        "weights_sha256": found.sha256,
    }
    return declared.model_copy(update=own | alias)


def _fetch(card: Card, home: Path) -> LoggedFile | Declaration:
    """The file that a card's source names, or robustgate's own record of that version."""
    with open_store(home, create=False) as store:
        if card.kind == "runs" or (card.source.count("/") == 1 and "@" not in card.source):
            logged, files = _unregistered(store, card.source)
            return _cached(logged, _registered_name(store, card, logged), files)
        name, which = parse_uri(card.source)
        version = resolve(store, name, which)
        alias = which if isinstance(which, str) else None
        if _record_prevails(store, card, version, alias):
            return declare_version(store, name, which)
        return _cached(_of_version(version, alias), name, _files_of(store, version))


def require_unchanged(store: Store, version: ModelVersion) -> None:
    """Of a version that another tool registered. Its own files are what its servers load."""
    judged = model_files.logged_model(store, version).params["weights_sha256"]
    with TemporaryDirectory() as scratch:
        _files_of(store, version).download_artifacts("", scratch)
        if _file_in(Path(scratch), _of_version(version), version.name).sha256 != judged:
            raise RobustgateError(
                f"The files of {uri_of(version)} have changed since they were judged. Restore "
                "them, or log the model again as a new version."
            )


def _record_prevails(store: Store, card: Card, version: ModelVersion, alias: str | None) -> bool:
    """It does if the card adds nothing, or if an alias has moved on to a model that has shipped.

    The card was written for an earlier version, and might make this one a weaker baseline.
    """
    if model_files.fingerprint_of(store, version) is None:
        return False
    if card.model_dump(exclude_defaults=True).keys() <= {"name", "source"}:
        return True
    if (
        alias is None
        or int(version.version) not in read_champion_log(store, version.name).champions
    ):
        return False
    judged = model_files.judged_model(store, version).logged
    return judged is None or judged.alias != alias


def _of_version(version: ModelVersion, alias: str | None = None) -> Logged:
    return Logged(
        uri=uri_of(version),
        alias=alias,
        version=int(version.version),
        sources=(digest(version.source),),
        run_id=version.run_id or None,
    )


def _files_of(store: Store, version: ModelVersion) -> ArtifactRepository:
    location = store.client.get_model_version_download_uri(version.name, str(version.version))
    return store.files(location)


def _unregistered(store: Store, uri: str) -> tuple[Logged, ArtifactRepository]:
    """MLflow 3 keeps a run's models beside it, and MLflow 2 among its artifacts."""
    client = store.client
    with ignoring(MISSING):
        if uri.startswith("models:/"):
            models = [client.get_logged_model(uri.removeprefix("models:/"))]
        else:
            _, run_id, name = uri.rstrip("/").split("/", 2)
            run = client.get_run(run_id).info
            query = f"source_run_id = '{run.run_id}'"
            found = all_pages(client.search_logged_models, [run.experiment_id], query)
            models = [model for model in found if model.name == name]
            if not models:
                location = f"{run.artifact_uri}/{name}"
                sources = tuple(map(digest, (uri, location)))
                logged = Logged(uri=uri, version=None, sources=sources, run_id=run_id)
                return logged, store.files(location)
        if len(models) > 1:
            raise RobustgateError(
                f"{uri} was logged {len(models)} times. Name one: "
                f"{listing([model.model_uri for model in models])}."
            )
        (model,) = models
        sources = tuple(map(digest, (uri, model.model_uri, model.artifact_location)))
        logged = Logged(
            uri=uri,
            version=None,
            sources=sources,
            model_id=model.model_id,
            run_id=model.source_run_id,
        )
        return logged, store.files(model.artifact_location)
    raise RobustgateError(f"MLflow at {store.address} has no {uri}. Check its id.")


def _registered_name(store: Store, card: Card, logged: Logged) -> str:
    if "name" in card.model_fields_set or not logged.run_id:
        return card.name
    versions = all_pages(store.client.search_model_versions, f"run_id = '{logged.run_id}'")
    names = sorted({v.name for v in versions if digest(v.source) in logged.sources})
    if len(names) > 1:
        raise RobustgateError(
            f"{logged.uri} is registered as {listing(names)}. Say which in a card, such as "
            f"`name: {names[0]}`."
        )
    return names[0] if names else card.name


def _cached(logged: Logged, name: str, files: ArtifactRepository) -> LoggedFile:
    """By its MLmodel file, which has an id that is new each time a model is logged."""
    if not any(file.path.endswith(MLMODEL) for file in files.list_artifacts(None)):
        raise RobustgateError(
            f"There is no model at {logged.uri}. Check its name, and that this machine can read "
            "the store's artifacts."
        )
    with cache_scratch("versions") as scratch:
        described = sha256_of(Path(files.download_artifacts(MLMODEL, str(scratch))))
        folder = cache_entry("versions", digest(logged.sources, described))
        with FileLock(f"{folder}.lock"):
            if not is_intact(folder):
                files.download_artifacts("", str(scratch))
                sign_folder(scratch)
                shutil.rmtree(folder, ignore_errors=True)
                scratch.rename(folder)
    return _file_in(folder, logged, name)


def _file_in(folder: Path, logged: Logged, name: str) -> LoggedFile:
    flavours = mlflow.models.Model.load(folder / MLMODEL).flavors
    paths: dict[Path, Literal["onnx", "torch"]] = {}
    if "onnx" in flavours:
        paths[folder / flavours["onnx"]["data"]] = "onnx"
    elif "pytorch" in flavours:
        data = folder / flavours["pytorch"]["model_data"]
        paths = dict.fromkeys((data / "model.pt2", data / "model.pth"), "torch")
    for path, kind in paths.items():
        if path.is_file() and path.resolve().is_relative_to(folder.resolve()):
            return LoggedFile(logged, name, kind, path)
    raise RobustgateError(
        f"{logged.uri} has the flavours {listing(list(flavours))}, and no ONNX or PyTorch file. "
        "Log it with mlflow.onnx or mlflow.pytorch."
    )
