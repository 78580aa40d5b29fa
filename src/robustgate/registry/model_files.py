"""A version's files, which serve it and rebuild it.

    MLmodel, model.onnx, code/ for mlflow.pyfunc
    source/HASH/               the rest of the bundle, and model.json

A tag on MLflow's logged model names the source folder, and is set last. So a reader finds one whole
bundle or none, even while a better one is on its way.

A version that another tool registered keeps its own files untouched. Ours are then in a second
logged model, which a tag on the version names.
"""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory

from mlflow.entities import FileInfo, LoggedModel
from mlflow.entities.model_registry import ModelVersion
from mlflow.store.artifact.artifact_repo import ArtifactRepository
from pydantic import Field, ValidationError

from robustgate.errors import RobustgateError
from robustgate.models.bundle import write_bundle
from robustgate.models.declarations import declare
from robustgate.models.model import Model
from robustgate.registry.flavor import CODE, MLMODEL, ONNX, describes, save_flavor
from robustgate.registry.mlflow_helpers import MISSING, ignoring
from robustgate.registry.references import uri_of
from robustgate.registry.store import Store
from robustgate.spec.models import ModelInfo
from robustgate.spec.records import Record
from robustgate.storage.files import digest, sha256_of

# A version's source and a logged model's params cannot be edited, so this link can be trusted.
FINGERPRINT_PARAM = "fingerprint"
FINGERPRINT_TAG = "robustgate.fingerprint"
# On another tool's version: our logged model. It counts only if that has the version's source.
MODEL_TAG = "robustgate.model"
SOURCE_PARAM = "version_source_sha256"

_LOGGED_MODEL = "models:/m-"
_CONTENTS_TAG = "robustgate.contents"
_RECORD = "model.json"


class Contents(Record):
    sha256: str = Field(pattern="^[0-9a-f]{64}$")  # of the bundle's paths and bytes
    size: int
    has_gradients: bool

    @property
    def folder(self) -> str:
        return f"source/{self.sha256[:12]}"


def logged_uri(version: ModelVersion) -> str:
    """Of the logged model that has what was judged."""
    return str(version.tags.get(MODEL_TAG) or version.source)


def logged_model(store: Store, version: ModelVersion) -> LoggedModel:
    with ignoring(MISSING):
        return store.client.get_logged_model(logged_uri(version).removeprefix("models:/"))
    raise RobustgateError(
        f"The files of {uri_of(version)} have been deleted in MLflow. "
        "Delete that version too, and the next run will register the model again."
    )


def fingerprint_of(store: Store, version: ModelVersion) -> str | None:
    """None for a version that another tool registered, until it has been judged."""
    if not logged_uri(version).startswith(_LOGGED_MODEL):
        return None
    if version.tags.get(MODEL_TAG):
        with suppress(RobustgateError):  # ours has been deleted, and the next run stores it again
            own = logged_model(store, version).params
            return (
                own.get(FINGERPRINT_PARAM)
                if own.get(SOURCE_PARAM) == digest(version.source)
                else None
            )
        return None
    params = logged_model(store, version).params
    # Format 1 also allows a version that has its fingerprint only as a tag, and no bundle.
    tagged = version.tags.get(FINGERPRINT_TAG) if "onnx_sha256" in params else None
    return params.get(FINGERPRINT_PARAM) or tagged


def contents_of(store: Store, version: ModelVersion) -> Contents:
    if fingerprint_of(store, version) is None:
        raise RobustgateError(
            f"{uri_of(version)} was not registered by robustgate, so its preprocessing and classes "
            f"are unknown. {card_steps(store, version)}"
        )
    contents = _tagged(logged_model(store, version))
    if contents is None:
        raise _missing(store, version)
    return contents


def card_steps(store: Store, version: ModelVersion) -> str:
    return (
        f"Write a card with `source: {uri_of(version)}` and its classes and preprocess, name that "
        f"as the baseline in {store.params_file}, and run {store.repro}. From then on it needs no "
        "card."
    )


def upload(store: Store, logged: LoggedModel, files: Model) -> None:
    """Store the model's files, unless they are there.

    One ONNX file can arrive alone and later with its torch model, which then takes over.
    """
    repository, stored = store.files(logged.artifact_location), _tagged(logged)
    enough = stored and (stored.has_gradients or not files.info.has_gradients)
    if stored and enough and _all_there(repository, stored):
        return
    with TemporaryDirectory() as scratch:
        bundle, staged = Path(scratch, "bundle"), Path(scratch, "model")
        # Read back, since a card that is refused could be no baseline.
        declared = declare(str(write_bundle(files, bundle)))
        files.info.write(bundle / _RECORD)
        contents = Contents(
            sha256=_bundle_sha256(bundle),
            size=sum(path.stat().st_size for path in _files_in(bundle)),
            has_gradients=declared.has_gradients,
        )
        save_flavor(files.info, staged)
        (bundle / ONNX).replace(staged / ONNX)
        (staged / contents.folder).parent.mkdir()
        bundle.rename(staged / contents.folder)
        for path in _files_in(staged):  # one by one, since only then does MLflow write atomically
            folder = path.parent.relative_to(staged)
            repository.log_artifact(str(path), folder.as_posix() if folder.parts else None)
    store.client.set_logged_model_tags(logged.model_id, {_CONTENTS_TAG: contents.model_dump_json()})


def download(store: Store, version: ModelVersion, bundle: Path) -> None:
    """Write the version's bundle to a new folder, once it is proved to be the registered model."""
    contents, logged = contents_of(store, version), logged_model(store, version)
    repository = store.files(logged.artifact_location)
    if not _all_there(repository, contents):
        raise _missing(store, version)
    with TemporaryDirectory(".partial", f"{bundle.name}.", bundle.parent) as scratch:
        source, onnx, flavor = (
            Path(repository.download_artifacts(path, scratch))
            for path in (contents.folder, ONNX, MLMODEL)
        )
        onnx.rename(source / ONNX)
        if repository.list_artifacts(CODE):
            repository.download_artifacts(CODE, scratch)
        if not (is_bundle_of(store, version, source) and describes(flavor, _read_model(source))):
            raise RobustgateError(
                f"The files of {uri_of(version)} in MLflow are not the ones that were judged. "
                f"Restore {logged.artifact_location} from a backup; or empty it, make that model "
                f"the one in {store.params_file}, and run {store.repro}."
            )
        source.rename(bundle)


def is_bundle_of(store: Store, version: ModelVersion, bundle: Path) -> bool:
    """Whether a folder has the version's files, unchanged."""
    if _bundle_sha256(bundle) != contents_of(store, version).sha256:
        return False
    model = _read_model(bundle)
    registered = model.fingerprint == fingerprint_of(store, version)
    return registered and model.onnx_sha256 == sha256_of(bundle / ONNX)


def judged_model(store: Store, version: ModelVersion) -> ModelInfo:
    """What is on record for a version, with no download of its weights."""
    repository = store.files(logged_model(store, version).artifact_location)
    with TemporaryDirectory() as scratch:
        record = f"{contents_of(store, version).folder}/{_RECORD}"
        return _read_model(Path(repository.download_artifacts(record, scratch)).parent)


def _read_model(bundle: Path) -> ModelInfo:
    return ModelInfo.read(bundle / _RECORD, "")


def _bundle_sha256(bundle: Path) -> str:
    return digest({p.relative_to(bundle).as_posix(): sha256_of(p) for p in _files_in(bundle)})


def _files_in(folder: Path) -> list[Path]:
    """Python leaves compiled copies beside a factory that it imports."""
    paths = sorted(path for path in folder.rglob("*") if path.is_file())
    return [path for path in paths if "__pycache__" not in path.relative_to(folder).parts]


def _tagged(logged: LoggedModel) -> Contents | None:
    try:
        return Contents.model_validate_json(logged.tags.get(_CONTENTS_TAG, ""))
    except ValidationError:
        return None


def _all_there(repository: ArtifactRepository, contents: Contents) -> bool:
    """By sizes, which notices a file that is lost or cut short without downloading any."""
    top = {file.path: file.file_size or 0 for file in repository.list_artifacts(None)}
    rest = sum(file.file_size or 0 for file in _walk(repository, contents.folder))
    return bool(top.get(MLMODEL)) and top.get(ONNX, 0) + rest == contents.size


def _walk(repository: ArtifactRepository, folder: str) -> Iterator[FileInfo]:
    for entry in repository.list_artifacts(folder):
        yield from _walk(repository, entry.path) if entry.is_dir else [entry]


def _missing(store: Store, version: ModelVersion) -> RobustgateError:
    return RobustgateError(
        f"Files of {uri_of(version)} are missing from MLflow. Restore them from a backup; or make "
        f"that model the one in {store.params_file}, and run {store.repro} to store them again."
    )
