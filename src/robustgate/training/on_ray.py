"""Training a study's runs as Ray tasks. As in an evaluation, the nodes need no shared disk."""

import logging
import os
import pickle
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import torch
from safetensors.torch import save_file

from robustgate.errors import RobustgateError
from robustgate.evaluation.columns import keep_columns
from robustgate.evaluation.executors.ray_cluster import (
    FolderContents,
    connect,
    contents_of,
    task_resources,
    write_contents,
)
from robustgate.evaluation.executors.ray_driver import RETRIES, collect
from robustgate.models.bundle import CARD, WEIGHTS, write_torch_card, write_twin
from robustgate.models.checkpoints import untrained_checkpoint
from robustgate.models.declarations import declare
from robustgate.models.devices import THREADS
from robustgate.models.isolation.imports import project_imports
from robustgate.models.model import load_torch_model
from robustgate.spec.recipes import Training
from robustgate.spec.run_config import Device
from robustgate.training.distributed import join_process_group
from robustgate.training.factory_code import load_code
from robustgate.training.folder import LOCK, RECORD, make_room
from robustgate.training.initial_weights import initial_body
from robustgate.training.jobs import Job, Photos
from robustgate.training.loop import fit, model_files
from robustgate.training.network import folded_state
from robustgate.versions import code_version

logger = logging.getLogger(__name__)

_CODE = ("training", "models", "data", "attacks")


def fit_all(jobs: Mapping[Path, Job], device: Device) -> None:
    """Each run's files come back as it finishes. A run whose node is lost starts again."""
    for folder, job in jobs.items():
        make_room(folder, model_files(untrained_checkpoint(job.model), load_code(job.model)[1]))
    ray, share = connect(), task_resources(device)
    task = ray.remote(num_cpus=share.cpus, num_gpus=share.gpus, max_retries=RETRIES)(_fit)
    photos: dict[str, Any] = {}
    running = {}
    try:
        for folder, job in jobs.items():
            key = job.start.data_sha256
            if key not in photos:
                manifest = keep_columns(job.photos.manifest, ())
                store = {photo.sha256: job.photos.read(photo) for photo in manifest.photos}
                photos[key] = ray.put(pickle.dumps(Photos(manifest, store)))
            order = job.start.model_dump_json(), _models(job), photos[key]
            running[task.remote(code_version(*_CODE), *order, device, share.cpus)] = folder
        while running:
            (done,), _ = ray.wait(list(running))
            folder, files = running.pop(done), collect(ray, done)
            _store(files, folder)
            logger.info("Trained %s; %d to go", folder, len(running))
    finally:
        for reference in running:
            with suppress(ConnectionError):
                ray.cancel(reference, force=True)


def _store(files: FolderContents, folder: Path) -> None:
    """In the order of a local run, so that a kill leaves a folder that the next run knows."""
    record = Training.model_validate_json(files[RECORD])
    model = {name: content for name, content in files.items() if name not in (RECORD, LOCK)}
    make_room(folder, model)
    record.model_copy(update={"weights_sha256": None}).write(folder / RECORD)
    write_contents(model, folder)
    record.write(folder / RECORD)


def _models(job: Job) -> FolderContents:
    """The model and its teacher, as cards that name nothing outside their own folders."""
    with TemporaryDirectory() as scratch:
        folder, checkpoint = Path(scratch, "model"), untrained_checkpoint(job.model)
        folder.mkdir()
        # A card for a saved transformers model cannot be without weights.
        weights = WEIGHTS if job.pretrained or checkpoint.kind == "transformers" else None
        if weights:
            with project_imports(checkpoint, job.model.root):
                save_file(folded_state(initial_body(job, checkpoint)), folder / weights)
        _, code = load_code(job.model)
        write_torch_card(checkpoint, folder, weights, code, name=checkpoint.name)
        if job.teacher:
            write_twin(load_torch_model(job.teacher), Path(scratch, "teacher"))
        return contents_of(Path(scratch))


def _fit(
    version: str,
    start: str,
    models: FolderContents,
    photos: bytes,
    device: Device,
    threads: int,
) -> FolderContents:
    if version != code_version(*_CODE):
        raise RobustgateError(
            "A node of the Ray cluster has other training code or libraries. Install the same "
            "robustgate and libraries on every node."
        )
    os.environ[THREADS] = str(threads)
    torch.set_num_threads(threads)
    with TemporaryDirectory() as scratch, join_process_group(device) as group:
        root = Path(scratch)
        write_contents(models, root)
        teacher = declare(CARD, root / "teacher") if (root / "teacher").exists() else None
        record, model = Training.model_validate_json(start), declare(CARD, root / "model")
        job = Job(record, model, model.classes or (), teacher, pickle.loads(photos))
        fit(job, root / "out", group)
        return contents_of(root / "out")
